"""`adapt`: from a model and two domains to an adapter."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

from msgspec.structs import replace

from sourceward._api.adapter import Adapter
from sourceward._api.domains import with_target
from sourceward._api.labels import GivenLabels, LabelArguments
from sourceward._errors import AbsentColumnError, InputError, names_in, warn
from sourceward._evaluation.evidence import NO_LABELS
from sourceward._evaluation.labelled import unusable_because
from sourceward._evaluation.metrics import resolve_metric
from sourceward._fitting.auto import choose_automatically
from sourceward._fitting.class_notes import with_class_order_checked
from sourceward._fitting.finishing import finish
from sourceward._fitting.greedy import choose_all, choose_greedily
from sourceward._io.request import Request
from sourceward._models.black_box import BlackBox, open_black_box, warn_unless_faithful
from sourceward._models.callers import Caller, caller_of
from sourceward._models.inference import Hints
from sourceward._problem.candidates import (
    Columns,
    Cost,
    MapSettings,
    asked_for,
    fit_table_map,
    seed_of,
)
from sourceward._problem.problem import Choice, Problem, Supervision
from sourceward._problem.settings import Wishes
from sourceward._profiles.domain import Domain, read_domain, rows_of
from sourceward._results.findings import Evidence
from sourceward._running import progress
from sourceward._serving.binding import expected_by, with_settled_levels
from sourceward._steps.plan import BlockOutput
from sourceward._tables.schema import Name
from sourceward._transport.levels import Unseen
from sourceward._transport.numbers import Tails

TRIAL_ROWS = 1_000


def adapt(
    model: Any,
    source: Any,
    target: Any,
    *,
    labeled: tuple[Any, Any] | None = None,
    groups: Any = None,
    sample_weight: Any = None,
    strategy: str = "auto",
    columns: Columns = None,
    categorical: Sequence[Name] | None = None,
    ignore: Sequence[Name] | None = None,
    blocks: Mapping[str, Sequence[Name]] | None = None,
    metric: Any = None,
    task: str | None = None,
    classes: Sequence[Any] | None = None,
    pos_label: Any = None,
    threshold: float | None = None,
    output_name: str | None = None,
    max_calls: int = 8,
    inputs_only: bool = False,
    align_scores: bool = False,
    positive_share: float | str | None = None,
    p: int = 1,
    tails: Tails = "clip",
    costs: Mapping[Name, Cost] | None = None,
    unseen: Unseen = "keep",
    block_output: BlockOutput = "draw",
    random_state: Any = 0,
) -> Adapter:
    """Make a frozen model work on a new domain.

    Parameters
    ----------
    model : estimator, booster, torch module, ONNX session, callable or None
        It is only ever called, on copies of rows. With None, only maps are fitted.
    source, target : table, path, iterator of batches, Spark DataFrame or Profile
        Rows like those that the model was trained on, and rows of the new domain.
    labeled : (rows, y), optional
        Target rows and their outcomes. `y` may be the name of a column of `rows`.
    groups, sample_weight : array or column name, optional
        For the labelled rows: which belong together, and how much each counts.
    strategy : {"auto", "all", "greedy"}
        "auto" repairs changes of measurement, then learns from any labels. "all" maps every
        column. "greedy" adds columns while they help on the labelled rows.
    columns : {"all", "numeric", "categorical"} or list, optional
        The columns that may be mapped. Dates and durations are mapped only if listed.
    categorical : list, optional
        Number columns that hold codes.
    ignore : list, optional
        Source columns that the model does not read, such as ids and the label. Needed only if
        the model does not name its own.
    blocks : dict, optional
        A name for each group of columns that is one category, such as a one-hot block.
    metric : str or callable, optional
        A scikit-learn scorer or its name, or `metric(y_true, predictions)`; higher is better.
        The default is average precision, accuracy or R², by task.
    task : {"binary", "multiclass", "multilabel", "regression"}, optional
        Needed only where the model's answers do not show it.
    classes : list, optional
        The classes in the order of the model's scores, if the model does not name them.
    pos_label : optional
        The class of interest of a binary model. The default is its last.
    threshold : float, optional
        The score from which the class of interest is chosen. The default is the model's own rule.
    output_name : str, optional
        The output of an ONNX model that holds its scores, if it has several that could.
    max_calls : int
        The most model calls that one row may cost when served.
    inputs_only : bool
        Change nothing but the rows, so that `model(transform(rows))` is the whole result.
    align_scores : bool
        Give the scores the source's distribution, so that thresholds keep their alert rates.
    positive_share : float or "estimate", optional
        Shift a binary model's probabilities to this share of positives in the target.
    p, tails, costs, unseen, block_output
        How the maps are made; see `TransportMap`.
    random_state : int or None
        Seeds the samples, the resamples and the draws.

    Returns
    -------
    Adapter

    Examples
    --------
    >>> import numpy as np, sourceward as sw
    >>> celsius = np.random.default_rng(0).normal(20, 5, (500, 1)).round()
    >>> adapted = sw.adapt(lambda rows: rows[:, 0] > 25, celsius, celsius * 1.8 + 32)
    >>> adapted.predict([[68.0], [86.0]])
    array([False,  True])
    """
    wishes = Wishes(strategy, max_calls, inputs_only, align_scores, positive_share)
    labels = LabelArguments.of(labeled, groups, sample_weight)
    if labels is None and strategy == "greedy":
        raise InputError("`strategy='greedy'` needs labels. Give them with `labeled=(rows, y)`.")
    if labels is not None and model is None:
        raise InputError("Labels can only be used with a model. Give one, or leave the labels out.")
    seed = seed_of(random_state)
    settings = MapSettings(columns, p, tails, costs or {}, unseen, block_output, seed)
    caller = None if model is None else caller_of(model, output_name)

    ignored = names_in("ignore", ignore)
    if labels and isinstance(labels.y, str):
        ignored.append(labels.y)
    codes = names_in("categorical", categorical)
    expected = expected_by(caller, categorical=codes, ignored=ignored)
    request = Request("source", expected, blocks or {}, sample_seed=seed)
    old, new = _domains(_source(source, request, caller), target, request, settings)
    given = labels.read(old.profile) if labels else None

    progress("Fitting the maps")
    candidates, obstacles = fit_table_map(old.profile, new.profile, settings)
    box = None
    if caller is not None:
        hints = Hints(task, classes, given and given.y)
        box = open_black_box(caller, candidates.schema, rows_of(old, TRIAL_ROWS), hints)
        output = box.output.with_positive(pos_label).with_threshold(threshold)
        box = dataclasses.replace(box, output=replace(output, name=output_name))
        warn_unless_faithful(box, source)
    wishes.check_fits(box.output if box else None)
    problem = Problem(old, new, settings, candidates, wishes.calls, inputs_only, box)
    supervision, unused = _supervision(box, metric, given, seed)
    choice = _choose(strategy, problem, supervision)
    if unused:
        choice = dataclasses.replace(choice, evidence=Evidence(f"{unused} No gain is claimed."))
    if supervision:
        choice = with_class_order_checked(choice, supervision, is_named=classes is not None)
    return Adapter(finish(problem, supervision, choice, obstacles, wishes), model, box)


def _source(data: Any, request: Request, caller: Caller | None) -> Domain:
    source = read_domain(data, request)
    if caller is None:
        return source
    schema = with_settled_levels(source.profile.schema, caller, source.profile)
    return dataclasses.replace(source, profile=replace(source.profile, schema=schema))


def _domains(old: Domain, target: Any, request: Request, settings: MapSettings) -> list[Domain]:
    asked_for(old.profile.schema, settings.columns)  # Its errors need no hint to ignore a column.
    try:
        return with_target(old, target, settings.columns, settings.seed)
    except AbsentColumnError as error:
        if request.expected.columns is not None:
            raise
        raise InputError(f"{error} If it is no feature, name it in `ignore=`.") from None


def _supervision(
    box: BlackBox | None, metric: Any, given: GivenLabels | None, seed: int
) -> tuple[Supervision | None, str | None]:
    """What the labels can teach, or else the reason why those that were given cannot."""
    scorer = resolve_metric(metric, box.output) if box else None
    if not (box and scorer and given):
        return None, None
    labelled = given.encoded(box.output, seed)
    if obstacle := unusable_because(labelled.outcomes, box.output):
        warn(reason := f"{obstacle} The labels were not used.")
        return None, reason
    return Supervision(box, labelled, scorer), None


def _choose(strategy: str, problem: Problem, supervision: Supervision | None) -> Choice:
    if strategy == "auto":
        return choose_automatically(problem, supervision)
    if strategy == "all":
        return choose_all(problem, supervision)
    if supervision is not None:
        return choose_greedily(problem, supervision)
    reasons = dict.fromkeys(problem.candidates.maps, "there are no usable labels to choose by")
    return Choice(problem.candidates.only([]), 1, reasons, NO_LABELS)

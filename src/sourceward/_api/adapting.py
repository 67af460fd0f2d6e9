"""`adapt`: from a model and two domains to an adapter."""

import os
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from typing import Any, get_args

from msgspec.structs import replace

from sourceward import __version__
from sourceward._api import score_columns
from sourceward._api.adapter import Adapter
from sourceward._api.domains import labelled_request, read_domains
from sourceward._api.labels import (
    LabelArguments,
    source_label_argument,
    with_encoded_labels,
)
from sourceward._api.pairs import PairArguments
from sourceward._api.refusals import refuse_foreign_columns
from sourceward._data.domain import rows_of
from sourceward._data.request import Carried, check_times, read_times
from sourceward._data.schema import Name
from sourceward._errors import InputError, check_choice, names_in
from sourceward._fit.aims import settle_aim
from sourceward._fit.evidence import Validation
from sourceward._fit.metrics import check_metric, resolve_metric
from sourceward._fit.pipeline import fit
from sourceward._fit.repair.pairs.agreement import with_agreement
from sourceward._fit.scorer import FEWEST_DESCRIBED, Scorer, open_scorer
from sourceward._fit.sealing import public_plan, sealed
from sourceward._fit.settings import BlockOutput, Columns, Cost, Settings, idle_notes, seed_of
from sourceward._fit.sites.pipeline import fit_sites
from sourceward._fit.transports import check_not_empty
from sourceward._io.inputs import Profile, paths_among
from sourceward._io.repairs_file import read_repairs
from sourceward._models.caller import ScoreColumn
from sourceward._models.inference import Hints
from sourceward._models.libraries import caller_of
from sourceward._models.outputs import Task
from sourceward._runtime.binding import request_for
from sourceward._runtime.fitted import Fitted, Stamp
from sourceward._runtime.maps import Tails, Unseen
from sourceward._runtime.saving import is_saved
from sourceward._runtime.serving import warn_of_unreadable

_LISTS_OF_NAMES = "columns", "categorical", "ignore", "blocks", "classes"


def adapt(
    model: Any,
    source: Any,
    target: Any,
    *,
    repairs: Any = None,
    paired: tuple[Any, Any] | None = None,
    labeled: tuple[Any, Any] | None = None,
    groups: Any = None,
    sample_weight: Any = None,
    time: str | None = None,
    by: str | None = None,
    source_labels: Any = None,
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
    batch_size: int | None = None,
    max_model_rows: int | None = None,
    inputs_only: bool = False,
    align_scores: bool = False,
    positive_share: float | str | None = None,
    p: int = 1,
    tails: Tails = "clip",
    costs: Mapping[Name, Cost] | None = None,
    unseen: Unseen = "keep",
    block_output: BlockOutput = "draw",
    random_state: Any = 0,
    force: bool = False,
) -> Adapter:
    """Make a frozen model work on a new domain.

    Parameters
    ----------
    model : estimator, booster, torch module, ONNX session, callable, ScoreColumn or None
        It is only ever called, on copies of rows. With None, only maps are fitted.
    source, target : table, path, iterator of batches, Spark DataFrame or Profile
        Rows like those that the model was trained on, and rows of the new domain. With a
        `ScoreColumn`, the source may be None.
    repairs : dict or path, optional
        For some of the model's columns, one of `sourceward.repairs` or a list of them, to apply
        in that order; or a TOML file of them. The strategy decides only the other columns, and
        those that have only a `From`.
        With `by`, a column may have a dict from sites to repairs, in which None is all others.
    paired : (old, new), optional
        The same entities as the old system gave them and as the new one does, row by row. From
        about 20 of them, each column's origin and exact repair are learned. They are never saved.
    labeled : (rows, y), optional
        Target rows and their outcomes. `y` may be the name of a column of `rows`.
    groups, sample_weight : array or column name, optional
        For the labelled rows: which belong together, and how much each counts.
    time : str, optional
        A column of the target and the labelled rows, of dates or of numbers that grow with time.
        A correction is then tested going forward, and its interval is for the next period. A feed
        that broke on some date is fitted from the rows since. Served rows need no such column.
    by : str, optional
        A column of the target, the labelled rows and served rows that names each row's site; the
        model need not read it. Each site gets its own repairs, and a correction is partly shared.
    source_labels : array or column name, optional
        The source's outcomes. With `labeled`, they let a correction learn interactions.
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
        The default is average precision, accuracy or R², by task. For a regression that does not
        say what it estimates, the metric says it: "r2" for the mean, or such as
        "neg_pinball_loss_0.9" for a quantile. A function gets 0/1 truth and the positive class's
        probability if the task is binary, classes if it is multiclass, and otherwise the values.
        It is called once a resample, which can take minutes under "greedy".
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
        The most model calls that one row may cost when served. Only "all" and "greedy" use more
        than one, to average draws of mapped levels.
    batch_size : int, optional
        The most rows in one call of the model, in the fit and when the adapter serves.
    max_model_rows : int, optional
        The most rows that the fit may send to the model, from 1,000 up. Optional work is dropped
        first, and a note says which.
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
    force : bool
        Go on where the rows contradict what was given: a declared repair of a column that is
        sound already, or labels that run against the model.

    Returns
    -------
    Adapter

    Raises
    ------
    SourcewardError
        If a column that the model needs is absent and no other is surely it, the error's
        `suggestions` hold the whole proposal, as `repairs` takes it.

    Notes
    -----
    `p`, `tails`, `costs` and `block_output` shape transport maps, so they matter only where one
    is made. "all" and "greedy" make them. "auto" with labels tries them, and may use none. "auto"
    without labels makes one only for a declared `Transport` or a sensor that was recalibrated
    along a curve. A setting that had no effect is named in the adapter's `notes`.

    References
    ----------
    Zhang, Germain, Kessaci and Biernacki, "Target to Source Coordinate-wise Adaptation of
    Pre-trained Models", ECML PKDD 2020.

    Examples
    --------
    >>> import numpy as np, sourceward as sw
    >>> celsius = np.random.default_rng(0).normal(20, 5, (500, 1)).round()
    >>> adapted = sw.adapt(lambda rows: rows[:, 0] > 25, celsius, celsius * 1.8 + 32)
    >>> adapted.predict([[68.0], [86.0]])
    array([False,  True])
    """
    changed = _changed_settings(locals())
    if task is not None:
        check_choice("task", task, get_args(Task))
    check_metric(metric)
    seed = seed_of(random_state)
    scored = model.column if isinstance(model, ScoreColumn) else None
    settings = Settings(
        strategy, max_calls, inputs_only, align_scores, positive_share,
        columns, p, tails, costs or {}, unseen, block_output, seed, time, by,
        scored, source is not None, force, batch_size, max_model_rows, is_saved=True,
    )  # fmt: skip
    times = None if time is None else Carried("time", time, read_times)
    labels = LabelArguments.of(labeled, groups, sample_weight, times)
    old_labels = source_label_argument(source, source_labels)
    if labels is None and strategy == "greedy":
        raise InputError("`strategy='greedy'` needs labels. Give them with `labeled=(rows, y)`.")
    if (labels or old_labels) and model is None:
        raise InputError("Labels can only be used with a model. Give one, or leave the labels out.")
    pairs = PairArguments.of(paired)
    inputs = paths_among(
        source, target, repairs, labels and labels.rows, *(pairs.tables if pairs else ())
    )
    repairs = read_repairs(repairs) if isinstance(repairs, str | os.PathLike) else repairs
    if scored is not None:
        score_columns.check_options(settings, repairs, names_in("ignore", ignore))
    if source is None and (scored is None or old_labels):
        raise InputError(
            "The source is None. Only a ScoreColumn can do without one, and then "
            "without `source_labels=`."
        )
    caller = None if model is None or scored is not None else caller_of(model, output_name)

    outcome = [labels.y] if labels and isinstance(labels.y, str) else []
    outcome += old_labels.columns if old_labels else []
    outcome += pairs.keys if pairs else ()
    request = request_for(caller, "source").but(
        categorical=names_in("categorical", categorical),
        ignored=[*names_in("ignore", ignore), *outcome],
        must_hold=_must_hold(ignore, source, target, labels),
        blocks=blocks or {},
        sample_seed=seed,
        carried=old_labels,
    )
    besides = [*(labels.column_names if labels else ()), *filter(None, [time])]
    if source is None:
        request = request.but(ignored=[*request.ignored, *besides], carried=times)
    domains = read_domains(source, target, request, caller, settings, repairs, pairs, besides)
    old, new, declared = domains.source, domains.target, domains.declared
    schema, like = old.profile.schema, labelled_request(domains, settings)
    given = labels.read(like, new.profile.schema) if labels else None
    if given and time is not None:
        check_times(time, given.carried, new.carried)
    fitting = fit if by is None else fit_sites
    scorer, validation = None, None
    if model is not None:
        check_not_empty(old.profile, "source")
        hints = Hints(task, classes, given and given.y)
        if caller is None:
            rows = rows_of(new, FEWEST_DESCRIBED)
            box = score_columns.scores_as_a_model(str(scored), schema, new, rows, hints, given)
            scorer = Scorer(box, old.profile)
        else:
            scorer = open_scorer(caller, old, source, hints, settings)
        output = scorer.output.with_positive(pos_label).with_threshold(threshold)
        scorer.output = replace(output, name=output_name)
        old = with_encoded_labels(old, scorer.output) if old_labels else old
        labelled = given and scorer.affordable(given.encoded(scorer.output, seed), settings)
        settle_aim(scorer, metric, old)
        judged_by = resolve_metric(metric, scorer.output), scorer.output, seed, classes is not None
        validation = Validation(labelled, *judged_by) if labelled else None
    settings.check_fits(scorer.output if scorer else None)
    fitted = fitting(old, new, settings, declared, scorer, validation)
    if given:
        warn_of_unreadable(fitted.plan, given.rows)
    if pairs and domains.run:
        arriving = pairs.new_rows(
            labelled_request(domains, settings, "new rows of the pairs"), fitted.plan.arriving
        )
        fitted = with_agreement(
            fitted, domains.run, arriving, scorer, *public_plan(fitted, old, new)
        )
    fitted = stamped(fitted, changed, labels.y if labels and isinstance(labels.y, str) else None)
    fitted, obstacle = sealed(fitted, old, new, scorer, idle_notes(changed, fitted))
    refuse_foreign_columns(fitted, declared)
    return Adapter(fitted, model, scorer.model if scorer else None, inputs, obstacle)


def stamped(fitted: Fitted, settings: Mapping[str, Any], label: str | None) -> Fitted:
    """With the day, the release and the `settings`. Those that hold data are only named."""

    def in_words(name: str, value: Any) -> str:
        is_names = name in _LISTS_OF_NAMES and isinstance(value, list | tuple | dict)
        is_plain = is_names or isinstance(value, str | int | float)
        return repr(value) if is_plain and name != "repairs" else "given"

    told = {name: in_words(name, value) for name, value in settings.items() if name != "labeled"}
    findings = replace(fitted.findings, label=label, settings=told)
    today = datetime.now(UTC).date().isoformat()
    return replace(fitted, findings=findings, stamp=Stamp(today, __version__))


def _changed_settings(arguments: Mapping[str, Any]) -> dict[str, Any]:
    def is_default(value: Any, default: Any) -> bool:
        return value is default or (isinstance(value, str | int) and value == default)

    defaults = (adapt.__kwdefaults__ or {}).items()
    return {name: arguments[name] for name, old in defaults if not is_default(arguments[name], old)}


def _must_hold(ignore: Any, source: Any, target: Any, labels: LabelArguments | None) -> list[Name]:
    """A misspelt id would be learned from. One that only other rows hold is no slip."""
    if isinstance(source, Profile) or any(map(is_saved, paths_among(source))):
        return []  # It may have been made without them.
    others = (getattr(rows, "columns", ()) for rows in (target, labels and labels.rows))
    elsewhere = {name for own in others for name in own if isinstance(name, str)}
    elsewhere.update(labels.column_names if labels else ())
    return [name for name in names_in("ignore", ignore) if source is None or name not in elsewhere]

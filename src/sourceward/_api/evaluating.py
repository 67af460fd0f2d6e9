"""`Adapter.evaluate`."""

from typing import Any

import numpy as np

from sourceward._api.labels import LabelArguments
from sourceward._data import paired
from sourceward._data.domain import synthetic_rows
from sourceward._data.levels import Levels, factorize
from sourceward._data.privacy import identifiers, neutral_names
from sourceward._data.request import Carried
from sourceward._data.table import Table
from sourceward._errors import InputError, InputTypeError, listed, warn
from sourceward._fit.baseline import baseline_notes, unadapted_scores
from sourceward._fit.contradiction import contradiction, contradicts, direction
from sourceward._fit.labelled import Labelled, with_copies_grouped
from sourceward._fit.metrics import Metric, resolve_metric
from sourceward._io.batches import serving_request
from sourceward._operation.comparison import Evaluation, check_groups, compare
from sourceward._runtime.fitted import ROWS_TO_DESCRIBE, Evidence, Fitted
from sourceward._runtime.mended import Mended
from sourceward._runtime.serving import Predictor, warn_of_other_sites, warn_of_unreadable

_MISMATCHED = "These rows are not in the form that the adapter is for, so it is not judged."


def evaluate(
    fitted: Fitted, predictor: Predictor, labels: LabelArguments, metric: Any
) -> Evaluation:
    plan, model = predictor.plan, predictor.model
    resolved, notes = _metric(metric, fitted, predictor)
    given = labels.read(serving_request(fitted).but(role="labelled rows"), plan.arriving)
    warn_of_unreadable(plan, given.rows)
    mended = predictor.watch.mended(given.rows, harmless_too=True) if predictor.watch else []
    if mended:
        notes.append(_in_the_sources_form(mended))
        warn(notes[-1])
    by = None if given.carried is None else factorize(given.carried)
    if plan.sites:
        warn_of_other_sites(plan, sites := given.rows.sites(plan.sites.column))
        by = by or factorize(np.array([*sites.names, None], dtype=object)[sites.codes])
    if by is not None and given.carried is not None:
        check_groups(by)
    if by is not None:
        private = identifiers(by.names).difference(plan.sites.names if plan.sites else ())
        by = Levels(by.codes, neutral_names(by.names, private, "group"))
    labelled = Labelled(given.rows, given.outcomes(model.output))
    is_amount = model.output.score_column is not None and not model.output.link.classifies
    if is_amount and set(np.unique(labelled.outcomes.y).tolist()) == {0, 1}:
        raise InputError(
            f"Column {model.output.score_column!r} was taken for an amount, but the labels are 0 "
            "and 1. Fit again with labels, or with `task='binary'`."
        )
    known = plan.arriving.select(
        [n for n in dict.fromkeys(plan.origins.values()) if n is not None], "the rows"
    )
    like_target = synthetic_rows(known, fitted.arriving_summaries, ROWS_TO_DESCRIBE)
    labelled, copies = with_copies_grouped(labelled, known, like_target)
    frozen, is_bare = unadapted_scores(plan, model, given.rows)
    notes += [*copies, *baseline_notes(plan, is_bare)]
    adapted = predictor.scores(given.rows)
    is_spoiled = any(found.n_spoiled for found in mended)
    is_judged = predictor.watch and not is_spoiled and not np.array_equal(adapted, frozen)
    is_contradicted = is_judged and contradicts(labelled.outcomes, adapted, model.output)
    # If they agree with the frozen model, it is the adapter that is at fault.
    if is_contradicted and direction(labelled.outcomes, frozen, model.output) <= 0:
        raise contradiction(model.output, is_assumed=False)
    result = compare(frozen, adapted, labelled.outcomes, by, resolved, model.output, notes)
    if not is_spoiled:
        return result
    overall = Evidence(_MISMATCHED, resolved.name, result.overall.n_labels)
    return Evaluation(overall, {}, tuple(notes), _is_mismatched=True)


def _in_the_sources_form(mended: list[Mended]) -> str:
    advice = " To see what the repairs do to them, pass `force=True`."
    return (
        f"In the labelled rows, {listed(dict.fromkeys(found.column for found in mended))} is in "
        "the source's units or codes, and not in the fitted target's. If they are from before the "
        "feed broke, use later ones. If the feed has been mended, fit again."
    ) + advice * any(found.n_spoiled for found in mended)


def grouping(rows: Any, by: Any) -> Carried | None:
    if by is None or isinstance(by, str):
        return None if by is None else Carried("by", by, _level_names)
    if (values := np.asarray(paired(rows, by, "groups in `by=`"))).ndim != 1:
        raise InputTypeError("`by=` takes the name of one column, or a value for each row.")
    return Carried("by", values)


def _level_names(table: Table, name: str) -> np.ndarray:
    if table.column_type(name).kind in ("number", "category"):
        levels = table.levels(name)
    else:
        cells = table.column(table.column_type(name)).to_pandas()
        levels = factorize(cells.astype(str).mask(cells.isna()).to_numpy(object))
    return np.array([*levels.names, None], dtype=object)[levels.codes]


def _metric(given: Any, fitted: Fitted, predictor: Predictor) -> tuple[Metric, list[str]]:
    """The one that the adapter was fitted by, if its name is enough to compute it again."""
    output = predictor.model.output
    if given is not None:
        return resolve_metric(given, output), []
    name = fitted.findings.evidence.metric
    try:
        return resolve_metric(name, output), []
    except InputError:
        note = f"The fit was judged by {name!r}, which is not saved. To use it, pass `metric=`."
        return resolve_metric(None, output), [note]

"""The columns that a correction may learn from: never the label itself, nor a row's number."""

import numpy as np

from sourceward._data.column_profile import NumberProfile
from sourceward._data.privacy import is_counted_out
from sourceward._data.schema import Name, Schema
from sourceward._data.table import Table
from sourceward._data.table_profile import is_identifier
from sourceward._errors import listed, warn
from sourceward._fit.loss import Loss
from sourceward._fit.problem import Problem
from sourceward._fit.scorer import Scorer
from sourceward._value import Floats

MAX_USABLE_COLUMNS = 1_000
# The share of the labels' variance that a copy of them explains, and that no feature does.
COPY_OF_THE_LABEL = 0.98
SAME_ORDER = 0.999
ROWS_A_VALUE = 5
MOSTLY_DISTINCT, FEWEST_ROWS = 0.99, 100
# A counter may skip numbers, as in a sample of a table's rows, but amounts lie much farther apart.
WIDEST_STEP = 3


def usable_columns(
    problem: Problem, scorer: Scorer, rows: Table, loss: Loss
) -> tuple[list[Name], list[str]]:
    """With the most shifted first, and notes. `rows` are the labelled ones, repaired."""
    source, target = problem.shown
    varied = [
        name
        for name, kind in source.schema.features.items()
        if name in problem.asked and kind in ("number", "category")
        and target[name].n_distinct + bool(target[name].missing) > 1
        and not is_identifier(name, source, target) and not is_counted_out(target[name])
        and name != problem.settings.time  # Later rows have other times.
    ]  # fmt: skip
    names = sorted(varied, key=lambda name: -problem.shifts[name])[:MAX_USABLE_COLUMNS]
    labels, counters, schema = [], [], problem.plan.schema
    is_unread = not scorer.output.score_column
    for name in names:
        if _gives_away(rows, schema, name, loss) and not (reads := scorer.reads(rows, name)):
            labels.append(name)
            is_unread &= reads is not None
        elif (step := _step_of_counter(problem, name)) and (
            step <= WIDEST_STEP or not scorer.reads(rows, name)
        ):
            counters.append(name)
    notes = []
    if labels:
        unread = ", and the model does not read it" * is_unread
        notes.append(
            f"Column {listed(labels)} gives the label away{unread}, so the correction does not "
            "use it. If it is no feature, name it in `ignore=`."
        )
        warn(notes[0])
    if counters:
        notes.append(
            f"Column {listed(counters)} looks like a row's number, so the correction does not "
            "use it."
        )
    return [name for name in names if name not in {*labels, *counters}], notes


def _gives_away(rows: Table, schema: Schema, name: Name, loss: Loss) -> bool:
    is_number = schema.features[name] == "number"
    cells = rows.floats(name) if is_number else rows.feature_levels(name, schema).codes
    codes = np.unique(cells, return_inverse=True)[1]
    # Within a group, a value repeats with its label whatever the column is.
    at = np.unique(loss.outcomes.groups * len(codes) + codes, return_index=True)[1]
    codes, y = codes[at], loss.y[at]
    sizes = np.bincount(codes)
    for truth in (_ranks(column) for column in y.T if np.ptp(column)):
        if 1 < len(sizes) <= len(codes) / ROWS_A_VALUE:
            errors = truth - (np.bincount(codes, truth) / sizes)[codes]
            if errors.var() < (1 - COPY_OF_THE_LABEL) * truth.var():
                return True
        elif is_number and len(sizes) > 1 and _rank_correlation(codes, truth) > SAME_ORDER:
            return True
    return False


def _ranks(cells: np.ndarray) -> Floats:
    _, codes, sizes = np.unique(cells, return_inverse=True, return_counts=True)
    return (np.cumsum(sizes) - sizes / 2)[codes]


def _rank_correlation(codes: np.ndarray, ranks: Floats) -> float:
    return abs(np.corrcoef(_ranks(codes), ranks)[0, 1])


def _step_of_counter(problem: Problem, name: Name) -> float | None:
    """The usual gap between its values, if they are whole and no two rows share one."""
    summary, sample = problem.target.profile[name], problem.target.sample
    if not (isinstance(summary, NumberProfile) and summary.whole) or sample is None:
        return None
    values = np.unique(sample.floats(name))
    if len(values) < max(MOSTLY_DISTINCT * sample.n_rows, FEWEST_ROWS):
        return None
    return float(np.nanmedian(np.diff(values))) * sample.n_rows / problem.target.profile.n_rows

"""Labelled rows that are copies of each other, as a join or an oversampling leaves them."""

from dataclasses import replace

import numpy as np

from sourceward._data.schema import Schema
from sourceward._data.table import Table
from sourceward._fit.labelled import Index, Labelled, Outcomes

# Copies share their label. Rows that are only alike often differ in it.
AGREEMENT = 0.95
# In a target with fewer distinct rows than this, equal rows are to be expected.
FEW_DISTINCT = 200
NOTABLE_SHARE = 0.05


def with_copies_grouped(
    labelled: Labelled, schema: Schema, target: Table
) -> tuple[Labelled, list[str]]:
    """Copies are then held out together, and weigh as much in all as the distinct rows would.

    `target` holds some rows of the kind that were labelled.
    """
    outcomes = labelled.outcomes
    kinds = _kinds_of_rows(labelled.rows, schema)
    if labelled.times is not None:
        kinds = _refined(kinds, labelled.times)
    sizes = np.bincount(kinds)
    if len(sizes) == len(outcomes):
        return labelled, []
    labels = np.unique(outcomes.y, axis=0, return_inverse=True)[1].ravel()
    firsts = np.unique(_refined(kinds, labels), return_index=True)[1]
    agreement = np.mean(np.bincount(kinds[firsts])[sizes > 1] == 1)
    if agreement < AGREEMENT or _has_few_kinds(target, schema):
        return labelled, []
    share = len(sizes) / len(outcomes)
    grouped = Outcomes(outcomes.y, outcomes.weights * share, _joined(outcomes.groups, kinds))
    note = (
        f"{len(outcomes) - len(sizes):,} of the {len(outcomes):,} labelled rows repeat another. "
        "Copies were not counted as further evidence."
    )
    return replace(labelled, outcomes=grouped), [note] * (1 - share >= NOTABLE_SHARE)


def _has_few_kinds(rows: Table, schema: Schema) -> bool:
    return _kinds_of_rows(rows, schema).max() < min(FEW_DISTINCT, rows.n_rows / 2)


def _kinds_of_rows(rows: Table, schema: Schema) -> Index:
    """A code for each row, which equal rows share."""
    kinds, rows = np.zeros(rows.n_rows, np.intp), rows.by_column()
    for column in schema.columns:
        if column.kind == "category":
            kinds = _refined(kinds, rows.column(column).codes)
        elif column.kind != "other":
            is_time = column.kind == "time"
            kinds = _refined(kinds, rows.microseconds(column) if is_time else rows.column(column))
        if kinds.max() == rows.n_rows - 1:
            break
    return kinds


def _refined(kinds: Index, cells: np.ndarray) -> Index:
    codes = np.unique(cells, return_inverse=True)[1]
    return np.unique(kinds * len(cells) + codes, return_inverse=True)[1]


def _joined(groups: Index, others: Index) -> Index:
    """The coarsest grouping that keeps both together."""
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    count = len(groups)
    links = coo_array((np.ones(count), (groups, count + others)), (2 * count, 2 * count))
    return np.unique(connected_components(links)[1][groups], return_inverse=True)[1]

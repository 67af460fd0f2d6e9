"""Target rows with known outcomes, and the ways of splitting and resampling them."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sourceward._data.levels import Levels
from sourceward._data.schema import Schema
from sourceward._data.table import Table
from sourceward._errors import InputError
from sourceward._models.outputs import Output
from sourceward._value import Floats

Index = NDArray[np.intp]
MAX_USED_LABELS = 20_000

# Copies share their label. Rows that are only alike often differ in it.
AGREEMENT = 0.95
# In a target with fewer distinct rows than this, equal rows are to be expected.
FEW_DISTINCT = 200
NOTABLE_SHARE = 0.05


@dataclass(frozen=True)
class Outcomes:
    """`y` holds class codes, or a matrix of indicators or values. `groups` counts from 0."""

    y: NDArray[Any]
    weights: Floats
    groups: Index

    def __len__(self) -> int:
        return len(self.y)

    def take(self, rows: Index) -> "Outcomes":
        groups = np.unique(self.groups[rows], return_inverse=True)[1]
        return Outcomes(self.y[rows], self.weights[rows], groups)

    def sample(self, rows: Index, seed: int) -> Index:
        """Those of these rows that have weight, or as many of them as are ever used."""
        used = rows[self.weights[rows] > 0]
        if len(used) <= MAX_USED_LABELS:
            return used
        return np.sort(np.random.default_rng(seed).choice(used, MAX_USED_LABELS, replace=False))

    @property
    def n_groups(self) -> int:
        return int(self.groups.max(initial=-1)) + 1

    def resampled_weights(self, resamples: int, seed: int) -> Floats:
        """Bootstrap resamples of whole groups, one a row, as weights of the rows."""
        count = self.n_groups
        drawn = np.random.default_rng(seed).integers(count, size=(resamples, count), dtype=np.int32)
        counts = np.array([np.bincount(groups, minlength=count) for groups in drawn])
        return np.asarray(counts[:, self.groups] * self.weights)

    def folds(self, count: int, seed: int) -> list[tuple[Index, Index]]:
        """(training rows, held-out rows). Groups stay whole, and outcomes are dealt evenly."""
        outcome = self.y.reshape(len(self), -1)[:, 0].astype(np.float64)
        by_group = np.bincount(self.groups, outcome) / np.bincount(self.groups)
        order = np.lexsort((np.random.default_rng(seed).random(self.n_groups), by_group))
        fold = (np.argsort(order) % count)[self.groups]
        return [(np.flatnonzero(fold != at), np.flatnonzero(fold == at)) for at in np.unique(fold)]


@dataclass(frozen=True)
class Labelled:
    rows: Table
    outcomes: Outcomes
    times: Any = None
    sites: Levels | None = None

    def take(self, rows: Index) -> "Labelled":
        """With weights whose mean is 1."""
        some = self.outcomes.take(rows)
        weights = some.weights / some.weights.mean() if len(rows) else some.weights
        times = None if self.times is None else self.times[rows]
        outcomes = Outcomes(some.y, weights, some.groups)
        return Labelled(self.rows.take(rows), outcomes, times, self.sites and self.sites[rows])


def encode_outcomes(labels: Any, output: Output) -> NDArray[Any]:
    labels = np.asarray(labels)
    if output.classes:
        if labels.ndim == 2 and labels.shape[1] == 1:
            labels = labels[:, 0]
        if labels.ndim != 1:
            raise InputError(f"Give one class for each labelled row; got shape {labels.shape}.")
        return np.asarray(output.class_codes(labels, "The labels hold"))
    try:
        values = labels.astype(np.float64).reshape(len(labels), -1)
    except (TypeError, ValueError) as error:
        raise InputError(
            f"The task is {output.task}, so labels must be numbers: {error}"
        ) from error
    if values.shape[1] == 1 and output.quantiles and output.quantile is None:
        values = np.tile(values, output.width)
    if values.shape[1] != output.width:
        raise InputError(
            f"The model gives {output.width} outputs, but the labels have {values.shape[1]}."
        )
    if not np.isfinite(values).all():
        raise InputError("Some labels are infinite. Drop those rows.")
    if output.link.classifies and not np.isin(values, (0, 1)).all():
        raise InputError("The task is multilabel, so each label must be 0 or 1. Or pass `task=`.")
    return values


def as_scores(y: Floats, output: Output) -> Floats:
    """Encoded outcomes, with a column for each of the model's scores."""
    return np.eye(len(output.classes))[y.astype(int)][:, -output.width :] if output.classes else y


def unusable_because(outcomes: Outcomes, output: Output) -> str | None:
    if outcomes.n_groups < 10:
        unit = "labelled rows" if outcomes.n_groups == len(outcomes) else "groups of labelled rows"
        return f"There are only {outcomes.n_groups} {unit}, and at least 10 are needed."
    if (outcomes.y != outcomes.y[0]).any():
        return None
    if not output.link.has_positive:
        return f"All {len(outcomes):,} labels are the same."
    absent = output.classes[1 - outcomes.y[0]]
    return (
        f"None of the {len(outcomes):,} labels is {absent!r}, "
        "and both positive and negative rows are needed."
    )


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

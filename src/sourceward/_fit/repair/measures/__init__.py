"""Named facts about a column, before or after a candidate repair. None of them decides anything.

The judge knows a measure by its name, so a change to what one means needs `make judge`. A measure
that cannot be had, as a relation cannot from profiles, is NaN.
"""

from collections.abc import Mapping, Sequence

import numpy as np

from sourceward._value import Floats

# Each has one entry for each of the columns, or candidates, that were measured together.
Measures = dict[str, Floats]


def stacked(rows: Sequence[Mapping[str, float]]) -> Measures:
    return {name: np.array([row[name] for row in rows], float) for name in (rows or [{}])[0]}


def taken(measures: Measures, rows: object) -> Measures:
    return {name: values[rows] for name, values in measures.items()}  # type: ignore[call-overload]


def joined(parts: Sequence[Measures]) -> Measures:
    return {name: np.concatenate([part[name] for part in parts]) for name in (parts or [{}])[0]}


def row_means(matrix: Floats) -> Floats:
    """Of the entries that are not NaN, or NaN if all are."""
    is_known = ~np.isnan(matrix)
    counts = is_known.sum(axis=-1)
    return np.where(is_known, matrix, 0).sum(axis=-1) / np.where(counts, counts, np.nan)


def normal_scores(ranks: Floats) -> Floats:
    """The normal quantiles, cut off where samples run out of rows."""
    from scipy.special import ndtri

    return ndtri(np.clip(ranks, 1e-3, 1 - 1e-3))

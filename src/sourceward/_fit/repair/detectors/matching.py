"""Which of the source's levels each of the target's is, by its share and by the other columns."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from sourceward._data.column_profile import LevelProfile
from sourceward._data.levels import level_name, positions
from sourceward._data.schema import Name
from sourceward._data.table_profile import effective_rows
from sourceward._fit.repair.detectors.detector import Inspection
from sourceward._fit.repair.detectors.relations import Relations
from sourceward._value import Floats

# How far a level moves between domains anyway, as a share of the variety among levels: in the same
# population, and in a shifted one.
DRIFTS = (0.005, 0.15)
# The same, for a really new level that is akin to an old one.
KINSHIP = 0.5
# The variance of the log shares of unrelated levels.
SHARE_VARIETY = 1.0
# Heavy tails, so that one trait that truly moved cannot outvote the rest.
_DEGREES = 4
MOST_TRAITS = 8

# For some of the new levels, by their places, the old ones that they are.
Pairs = dict[int, int]


@dataclass(frozen=True)
class Support:
    """The log odds that each new level (a row) is each old one, rather than some unrelated level.

    `family` is the part of each row's that a really new level could earn too.
    """

    shares: Floats
    traits: Floats
    family: Any = 0.0

    @property
    def total(self) -> Floats:
        return self.shares + self.traits


def level_profiles(inspection: Inspection, name: Name) -> tuple[LevelProfile, LevelProfile]:
    """Of the source and the target. A number column's values count as its levels."""
    found = []
    for domain in (inspection.problem.source, inspection.problem.target):
        summary = domain.profile[name]
        if not isinstance(summary, LevelProfile):
            names = tuple(str(level_name(value)) for value in summary.values.tolist())
            summary = LevelProfile(names, summary.weights, summary.missing)
        found.append(summary)
    return found[0], found[1]


def supports(
    inspection: Inspection, name: Name, new: Sequence[str], old: Sequence[str]
) -> list[Support]:
    """One for each of `DRIFTS`."""
    problem, (source, target) = inspection.problem, level_profiles(inspection, name)
    rows = [effective_rows(domain.profile, name) for domain in (problem.source, problem.target)]
    before, after = source.shares_of(old), target.shares_of(new)
    noise = 1 / (after[:, None] * rows[1]) + 1 / (before * rows[0])
    gaps = np.log(after[:, None] / before)
    unrelated = _surprise(
        np.log(after[:, None]) - np.log(before).mean(), SHARE_VARIETY + np.log(before).var() + noise
    )
    traits = _Traits(inspection.relations, problem.plan.schema, name, new, old)
    found = [
        Support(
            unrelated - _surprise(gaps, 2 * drift * SHARE_VARIETY + noise), traits.support(drift)
        )
        for drift in (*DRIFTS, KINSHIP)
    ]
    # Levels come in families, so a new one is often somewhat like an old one. That proves nothing.
    family = np.maximum(
        np.logaddexp.reduce(found.pop().total, axis=1, keepdims=True) - math.log(len(old)), 0
    )
    return [Support(support.shares, support.traits, family) for support in found]


def pairing(support: Floats) -> tuple[float, Pairs, Floats]:
    """The evidence for some pairing of rows with columns, the best one, and each pair's chance.

    The evidence is the mean likelihood of all pairings, so the search among them is paid for. That
    is a matrix's permanent, in Bethe's approximation at Sinkhorn's scaling.
    """
    from scipy.optimize import linear_sum_assignment
    from scipy.special import xlogy

    size = max(support.shape)
    square = np.zeros((size, size))
    square[: support.shape[0], : support.shape[1]] = support
    # No pairing is ruled out altogether, or a row or column could come to nothing.
    chances = np.exp(np.maximum(square - square.max(axis=1, keepdims=True), -60))
    for _ in range(40):
        chances /= chances.sum(axis=0)
        chances /= chances.sum(axis=1, keepdims=True)
    rows, columns = linear_sum_assignment(square, maximize=True)
    summed = (chances * square - xlogy(chances, chances) + xlogy(1 - chances, 1 - chances)).sum()
    evidence = max(summed, square[rows, columns].sum()) - math.lgamma(size + 1)
    best = {
        i: j
        for i, j in zip(rows.tolist(), columns.tolist(), strict=True)
        if i < support.shape[0] and j < support.shape[1]
    }
    return float(evidence), best, chances


def summed(support: Floats, pairs: Pairs) -> float:
    return float(sum(support[pair] for pair in pairs.items()))


def _surprise(gap: Floats, variance: Any) -> Floats:
    """The negative log density of a Student t distribution, up to a constant."""
    return (_DEGREES + 1) / 2 * np.log1p(gap**2 / (_DEGREES * variance)) + np.log(variance) / 2


class _Traits:
    """A level's traits are the other columns' means over its rows, along the few independent
    directions in which the source's levels differ."""

    def __init__(
        self, relations: Relations, schema: Any, name: Name, new: Sequence[str], old: Sequence[str]
    ) -> None:
        self._shape = len(new), len(old)
        self._variety = np.zeros(0)
        if name not in relations:
            return
        own = relations.spans[name]
        levels = relations.source_rows.feature_levels(name, schema)
        everyone, counts = _means(relations.source, levels.codes, len(levels.names))
        everyone[:, own] = 0
        # The precision of the other columns alone, by Schur's complement.
        precision = relations.precision
        solved = precision @ everyone.T
        solved -= precision[:, own] @ np.linalg.solve(precision[own, own], solved[own])
        weights = np.sqrt(counts / counts.sum())
        variances, vectors = np.linalg.eigh(weights[:, None] * (everyone @ solved) * weights)
        chance = (np.sqrt(len(precision)) + np.sqrt(len(counts))) ** 2 / counts.sum()
        kept = np.flatnonzero(variances > 1.5 * chance)[-MOST_TRAITS:]
        directions = solved @ (weights[:, None] * vectors[:, kept]) / np.sqrt(variances[kept])
        # Directions that were picked for their variety overstate it.
        real = 1 - chance / variances[kept] / 2
        self._variety = variances[kept] * real
        places = levels.places(positions(old), -1, -1)
        before, self._old_rows = _means(relations.source @ directions, places, len(old))
        self._before = before * real
        places = relations.target_rows.feature_levels(name, schema).places(positions(new), -1, -1)
        after, self._new_rows = _means(relations.target @ directions, places, len(new))
        # Against the target's own mean, which survives a shift of the other columns; and against
        # the source's, which survives a change in the levels' shares.
        self._views = after, after + relations.means @ directions

    def support(self, drift: float) -> Floats:
        if not len(self._variety):
            return np.zeros(self._shape)
        noise = 1 / self._new_rows[:, None, None]
        variance = drift * self._variety + noise + 1 / self._old_rows[:, None]
        found = [
            (
                _surprise(after[:, None], self._variety + noise)
                - _surprise(after[:, None] - self._before, variance)
            ).sum(axis=2)
            for after in self._views
        ]
        return np.mean(found, axis=0)


def _means(matrix: Floats, places: Any, size: int) -> tuple[Floats, Floats]:
    """Over the rows at each place, and their number. A place of -1 is left out."""
    from scipy.sparse import csr_array

    rows = np.flatnonzero(places >= 0)
    counts = np.maximum(np.bincount(places[rows], minlength=size), 0.5)
    sums = csr_array((np.ones(len(rows)), (places[rows], rows)), (size, len(places))) @ matrix
    return sums / counts[:, None], counts

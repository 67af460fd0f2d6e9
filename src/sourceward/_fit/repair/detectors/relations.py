"""What the other columns say of a column.

A change of population moves related columns together. A change of measurement moves one alone.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from sourceward._data.column_profile import LevelProfile
from sourceward._data.domain import rows_of
from sourceward._data.levels import positions
from sourceward._data.schema import Name
from sourceward._data.table import Table
from sourceward._data.table_profile import TableProfile
from sourceward._fit.problem import Problem
from sourceward._fit.repair.detectors.evidence import (
    EDGE,
    FEW_VALUES,
    FEWEST_ROWS,
    MOST,
    normal_scores,
)
from sourceward._runtime.steps import RowStep, Run
from sourceward._value import Floats

ROWS = 3_000
MAX_WITNESSES = 200
# Nearly collinear witnesses would get huge weights, which no real shift respects.
RIDGE = 0.05
# A rare level is not scaled up to unit variance, or a few rows would sway everything.
LEAST_DEVIATION = 0.2


@dataclass(frozen=True)
class Prediction:
    """Of a column from the others. `correlation` is how good it is in the source."""

    weights: Floats
    correlation: float


class Relations:
    """Ridge regressions between the columns' normal scores, fitted on the source.

    Each domain is scored by its own ranks, so a witness in the wrong units still orders the rows.
    Where each witness lies on the source's scale is kept apart, in `means`.
    """

    def __init__(self, problem: Problem, maps: Mapping[Name, RowStep]) -> None:
        self._problem = problem
        self.spans: dict[Name, slice] = {}
        self.means = np.zeros(0)
        domains = problem.source, problem.target
        names = _witnesses(problem)
        if len(names) < 2 or any(
            d.sample is None or d.sample.n_rows < FEWEST_ROWS for d in domains
        ):
            return
        self.source_rows, self.target_rows = (rows_of(domain, ROWS) for domain in domains)
        fixed = {name: step for name, step in maps.items() if name in names}
        mapped = problem.transports.with_maps(fixed).finish(self.target_rows)
        parts = []
        for name in names:
            parts.append(_scored(problem, name, self.source_rows, mapped, is_mapped=name in fixed))
            start = max((span.stop for span in self.spans.values()), default=0)
            self.spans[name] = slice(start, start + len(parts[-1][2]))
        self.source, self.target, self.means = (
            np.hstack(side) for side in zip(*parts, strict=True)
        )
        rows, width = self.source.shape
        self._covariance = self.source.T @ self.source / rows
        self.precision = np.linalg.inv(self._covariance + (RIDGE + width / rows) * np.eye(width))
        self._predictions: dict[Name, Prediction] = {}

    def __contains__(self, name: Name) -> bool:
        return name in self.spans

    def prediction(self, name: Name) -> Prediction:
        if name not in self._predictions:
            # A row of the precision matrix holds one column's regression on all the others.
            at = self.spans[name].start
            weights = -self.precision[at] / self.precision[at, at]
            weights[self.spans[name]] = 0
            variances = self._covariance[at, at] * (weights @ self._covariance @ weights)
            explained = (self._covariance[at] @ weights) ** 2 / max(variances, 1e-12)
            optimism = 2 * (1 - explained) * len(weights) / len(self.source)
            self._predictions[name] = Prediction(weights, np.sqrt(max(explained - optimism, 0)))
        return self._predictions[name]

    def predicted(self, name: Name) -> Floats:
        """For each of the target's rows, about the target's own mean."""
        return self.target @ self.prediction(name).weights

    def correlation(self, name: Name, scores: Floats | None = None) -> float:
        """Between the prediction and the column in the target, or `scores` in its place."""
        scores = self.target[:, self.spans[name].start] if scores is None else scores
        return correlation(scores, self.predicted(name))

    def expected_mean(self, name: Name, moved: Mapping[Name, float]) -> float:
        """Where the others put the column, if those in `moved` had these means."""
        weights = self.prediction(name).weights
        changes = (
            weights[self.spans[n].start] * (_believed(mean) - self.means[self.spans[n].start])
            for n, mean in moved.items()
            if n in self.spans
        )
        return float(weights @ self.means + sum(changes))

    def admit(self, step: RowStep) -> None:
        """From now on, a witness is as this step leaves it."""
        if (span := self.spans.get(step.column)) is not None:
            plan = self._problem.plan
            rows = self.target_rows.with_columns(
                step.changes(self.target_rows, Run(plan.schema, plan.row_hash))
            )
            _, self.target[:, span], self.means[span] = _scored(
                self._problem, step.column, self.source_rows, rows, is_mapped=True
            )

    def place(self, name: Name, mean: float, scores: Floats | None = None) -> None:
        """From now on, a witness has this mean, and orders the rows by `scores`."""
        if name in self.spans:
            self.means[self.spans[name].start] = _believed(mean)
            if scores is not None:
                self.target[:, self.spans[name].start] = standardised(scores[:, None])[:, 0]


def _believed(mean: float) -> float:
    """A witness that is wholly out of range says nothing of the population."""
    return mean if abs(mean) < EDGE * MOST else 0.0


def _witnesses(problem: Problem) -> list[Name]:
    """On a wide table, the most and the least shifted."""
    by_shift = sorted(problem.transports, key=lambda name: -problem.shifts[name])
    half = MAX_WITNESSES // 2
    return list(dict.fromkeys(by_shift[:half] + by_shift[-half:]))


def _scored(
    problem: Problem, name: Name, old_rows: Table, new_rows: Table, is_mapped: bool
) -> tuple[Floats, Floats, Floats]:
    source, target = problem.source.profile, problem.target.profile
    old = encoded(old_rows, name, source)
    if isinstance(source[name], LevelProfile):
        new, deviations = (
            encoded(new_rows, name, source),
            np.maximum(old.std(axis=0), LEAST_DEVIATION),
        )
        means = (new.mean(axis=0) - old.mean(axis=0)) / deviations * new.any()
        return (old - old.mean(axis=0)) / deviations, (new - new.mean(axis=0)) / deviations, means
    old, placed = normal_scores(old), normal_scores(encoded(new_rows, name, source))
    own = placed if is_mapped else normal_scores(encoded(new_rows, name, target))
    mean = column_means(placed) - column_means(old)
    return standardised(old), standardised(own), np.array([_believed(mean[0])])


def encoded(
    table: Table, name: Name, profile: TableProfile, levels: Sequence[str] | None = None
) -> Floats:
    """A number column as its ranks in `profile`; a category as indicators of its common levels."""
    summary = profile[name]
    if isinstance(summary, LevelProfile):
        common = summary.compressed(FEW_VALUES).names if levels is None else levels
        places = table.feature_levels(name, profile.schema).places(positions(common), -1, -1)
        return (places[:, None] == np.arange(len(common))).astype(np.float64)
    return summary.ranks(table.measured(profile.schema.types[name]))[:, None]


def column_means(matrix: Floats) -> Floats:
    return np.nansum(matrix, axis=0) / np.maximum(np.isfinite(matrix).sum(axis=0), 1)


def standardised(matrix: Floats) -> Floats:
    """Missing cells get the mean."""
    centred = matrix - column_means(matrix)
    return np.nan_to_num(centred) / np.maximum(np.sqrt(column_means(centred**2)), LEAST_DEVIATION)


def correlation(first: Floats, second: Floats) -> float:
    """Of two vectors that are centred already."""
    return float(first @ second) / max(float(np.linalg.norm(first) * np.linalg.norm(second)), 1e-12)

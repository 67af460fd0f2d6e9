"""Whether a column still agrees with the others.

A change of population moves related columns together. A change of measurement moves one alone.
"""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass

import numpy as np

from sourceward._profiles.domain import Domain, rows_of
from sourceward._profiles.levels import LevelProfile
from sourceward._profiles.numbers import NumberProfile
from sourceward._profiles.table_profile import TableProfile
from sourceward._tables.levels import positions
from sourceward._tables.schema import Name
from sourceward._tables.table import Table
from sourceward._value import Floats

ROWS = 5_000
MAX_WITNESSES = 200
LEVELS_A_WITNESS = 12


@dataclass(frozen=True)
class RankPrediction:
    """`explained` is the share of the column's variance that the others explain in the source."""

    source: NumberProfile
    values: Floats
    expected_ranks: Floats
    explained: float

    def error(self, repair: Callable[[Floats], Floats] | None = None) -> float:
        """The mean squared gap between the column's ranks and those that the others predict."""
        gaps = (
            self.source.ranks(repair(self.values) if repair else self.values) - self.expected_ranks
        )
        return float(gaps @ gaps / max(len(gaps), 1)) + 1e-6


class Consistency:
    """Predicts a column's rank in the source from the witness columns, by ridge regression."""

    def __init__(self, source: Domain, target: Domain, witnesses: Sequence[Name]) -> None:
        self._profile = source.profile
        self._source_rows, self.rows = rows_of(source, ROWS), rows_of(target, ROWS)
        parts = [encoded(self._source_rows, name, self._profile) for name in witnesses]
        ends = np.cumsum([part.shape[1] for part in parts])
        self._spans = {
            n: slice(e - p.shape[1], e) for n, p, e in zip(witnesses, parts, ends, strict=True)
        }
        self._mean = column_means(np.hstack(parts))
        self._source = np.nan_to_num(np.hstack(parts) - self._mean)
        ridge = 1 + ROWS / 6_000 + len(self._mean) / 12
        self._scatter = self._source.T @ self._source
        self._inverse = np.linalg.inv(self._scatter + ridge * np.eye(len(self._mean)))
        self._target = np.zeros((self.rows.n_rows, len(self._mean)))
        self._fits: dict[Name, tuple[Floats, float]] = {}
        self.update(self.rows, witnesses)

    def update(self, rows: Table, names: Collection[Name]) -> None:
        """Take these columns of the target from `rows`, which hold their repairs."""
        for name in set(names) & set(self._spans):
            span = self._spans[name]
            self._target[:, span] = np.nan_to_num(
                encoded(rows, name, self._profile) - self._mean[span]
            )

    def prediction(self, name: Name) -> RankPrediction:
        if name not in self._fits:
            self._fits[name] = self._fit(name)
        weights, explained = self._fits[name]
        values = self.rows.measured(self._profile.schema.types[name])
        filled = np.flatnonzero(np.isfinite(values))
        # Sorted values are ranked several times faster.
        filled = filled[np.argsort(values[filled])]
        expected = np.clip(0.5 + self._target @ weights, 0, 1)
        return RankPrediction(self._profile[name], values[filled], expected[filled], explained)

    def _fit(self, name: Name) -> tuple[Floats, float]:
        ranks = np.nan_to_num(encoded(self._source_rows, name, self._profile)[:, 0] - 0.5)
        moments = ranks @ self._source
        if name in self._spans:
            # A row of the inverse scatter holds one column's regression on all the others.
            at = self._spans[name].start
            weights = -self._inverse[at] / self._inverse[at, at]
            weights[at] = 0
        else:
            weights = self._inverse @ moments
        optimism = 1 + 2 * len(weights) / len(ranks)
        left = ranks @ ranks - 2 * weights @ moments + weights @ self._scatter @ weights
        return weights, float(1 - left * optimism / max(ranks @ ranks, 1e-9))


def encoded(
    table: Table, name: Name, profile: TableProfile, levels: Sequence[str] | None = None
) -> Floats:
    """A number column as its ranks in `profile`; a category as indicators of its common levels."""
    summary = profile[name]
    if isinstance(summary, LevelProfile):
        common = summary.compressed(LEVELS_A_WITNESS).names if levels is None else levels
        places = table.feature_levels(name, profile.schema).places(positions(common), -1, -1)
        return (places[:, None] == np.arange(len(common))).astype(np.float64)
    return summary.ranks(table.measured(profile.schema.types[name]))[:, None]


def column_means(matrix: Floats) -> Floats:
    return np.nansum(matrix, axis=0) / np.maximum(np.isfinite(matrix).sum(axis=0), 1)

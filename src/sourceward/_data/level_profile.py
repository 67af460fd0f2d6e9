"""The distribution of one categorical column."""

from collections.abc import Sequence
from functools import cached_property
from itertools import compress
from typing import Any

import numpy as np
from msgspec.structs import replace

from sourceward._data.levels import Levels, positions
from sourceward._value import Floats, Value, require

MAX_LEVELS = 200_000
IDENTIFIER_LEVELS_A_ROW, IDENTIFIER_FEWEST_LEVELS = 0.5, 50


class LevelProfile(Value, frozen=True, tag="levels"):
    """Level names in sorted order, and the weight of each.

    `unlisted` is the weight of levels that are not named: rare ones in a summary that was saved,
    or all of them, past `MAX_LEVELS`.
    """

    names: tuple[str, ...]
    weights: Floats
    missing: float
    unlisted: float = 0.0

    def __post_init__(self) -> None:
        require(len(self.names) == len(self.weights), "lengths differ")
        require((self.weights > 0).all(), "a weight is not positive")
        require(min(self.missing, self.unlisted) >= 0, "a weight is negative")

    @cached_property
    def position(self) -> dict[str, int]:
        return positions(self.names)

    @property
    def total(self) -> float:
        return float(self.weights.sum() + self.unlisted)

    @property
    def missing_share(self) -> float:
        return self.missing / (self.total + self.missing) if self.missing else 0.0

    @property
    def n_distinct(self) -> int:
        return len(self.names)

    @property
    def shares(self) -> Floats:
        return self.weights / (self.total or 1.0)

    def shares_of(self, names: Sequence[str]) -> Floats:
        at = np.array([self.position.get(name, -1) for name in names], dtype=np.intp)
        return np.append(self.shares, 0.0)[at]

    @property
    def is_mostly_unlisted(self) -> bool:
        return self.unlisted > self.total / 2

    def looks_like_identifiers(self, n_rows: int) -> bool:
        """Whether there are too many levels for these rows, as with ids and free text."""
        filled = n_rows * (1 - self.missing_share)
        most = max(IDENTIFIER_FEWEST_LEVELS, IDENTIFIER_LEVELS_A_ROW * filled)
        return self.is_mostly_unlisted or self.n_distinct > most

    def without(self, dropped: Any) -> "LevelProfile":
        """The distribution of the other cells, given a mask of `names`."""
        names = tuple(compress(self.names, ~dropped))
        return LevelProfile(names, self.weights[~dropped], self.missing, self.unlisted)

    def compressed(self, most: int) -> "LevelProfile":
        """Only the `most` commonest levels named."""
        if len(self.names) <= most:
            return self
        kept = np.sort(np.argsort(-self.weights, kind="stable")[:most])
        names, weights = tuple(self.names[at] for at in kept), self.weights[kept]
        return LevelProfile(names, weights, self.missing, max(self.total - float(weights.sum()), 0))


def profile_levels(
    levels: Levels, weights: Floats | None = None, kernels: Any = None
) -> LevelProfile:
    if kernels and weights is None:
        kernels.count_levels(levels.codes, counts := np.zeros(len(levels.names) + 1, np.int64))
    else:
        counts = np.bincount(np.add(levels.codes, 1, dtype=np.intp), weights, len(levels.names) + 1)
    return _sorted_profile(levels.names, counts[1:].astype(np.float64), float(counts[0]))


def merge_levels(parts: Sequence[LevelProfile]) -> LevelProfile:
    missing = sum(part.missing for part in parts)
    if any(part.unlisted > MAX_LEVELS and not part.names for part in parts):
        return LevelProfile((), np.zeros(0), missing, sum(part.total for part in parts))
    position = positions(list(dict.fromkeys(name for part in parts for name in part.names)))
    weights = np.zeros(len(position))
    for part in parts:
        weights[[position[name] for name in part.names]] += part.weights
    merged = _sorted_profile(list(position), weights, missing)
    return replace(merged, unlisted=merged.unlisted + sum(part.unlisted for part in parts))


def _sorted_profile(names: Sequence[str], weights: Floats, missing: float) -> LevelProfile:
    present = np.flatnonzero(weights)
    if len(present) > MAX_LEVELS:
        return LevelProfile((), np.zeros(0), missing, float(weights.sum()))
    order = sorted(present.tolist(), key=names.__getitem__)
    return LevelProfile(tuple([names[at] for at in order]), weights[order], missing)

"""The distribution of one column, of numbers or of levels, and the distances between two.

Profiles can be merged, so a table is summarised a batch at a time.
"""

from collections.abc import Sequence
from functools import cached_property, lru_cache
from itertools import compress
from typing import Any

import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from sourceward._data.levels import Levels, positions
from sourceward._value import Floats, Value, require

EXACT_VALUES = 16_384
COMPRESSED_KNOTS = 4_096
# Larger numbers count as infinite. They are markers, and their squares would overflow.
LARGEST = 1e150
STRIDE = 32

MAX_LEVELS = 200_000
IDENTIFIER_LEVELS_A_ROW, IDENTIFIER_FEWEST_LEVELS = 0.5, 50


class NumberProfile(Value, frozen=True, tag="numbers"):
    """Sorted values, the weight at each, and the weight between each and the one before.

    While there are at most `EXACT_VALUES` distinct values, `between` is None and the profile is
    exact. Compression keeps a subset of the values with the distribution function unchanged at
    each, and spreads the rest evenly between them. `missing` includes infinities.
    """

    values: Floats
    weights: Floats
    missing: float
    whole: bool
    between: Floats | None = None

    def __post_init__(self) -> None:
        values, gaps = self.values, self.weights if self.between is None else self.between
        require(len(values) == len(self.weights) == len(gaps), "lengths differ")
        require(self.missing >= 0, "a weight is negative")
        if len(values):
            require(not np.count_nonzero(~(values[1:] > values[:-1])), "values are not sorted")
            require(values[0] >= -LARGEST and values[-1] <= LARGEST, "a value is out of range")
            are_positive = self.is_untied or (self.weights.min() > 0 and gaps.min() >= 0)
            require(are_positive, "a weight is not positive")

    @property
    def gaps(self) -> Floats:
        return np.zeros(len(self.values)) if self.between is None else self.between

    @cached_property
    def total(self) -> float:
        if self.is_untied:
            return float(len(self.values))
        return float(self.weights.sum() + (0.0 if self.between is None else self.between.sum()))

    @cached_property
    def is_untied(self) -> bool:
        """Every value is one row's. Its ranks then depend on their number alone, and are shared."""
        distinct = self.weights if self.weights.strides[0] else self.weights[:1]
        return self.between is None and not np.count_nonzero(distinct != 1)

    @property
    def missing_share(self) -> float:
        return self.missing / (self.total + self.missing) if self.missing else 0.0

    @property
    def n_distinct(self) -> int:
        return len(self.values)

    def rank_intervals(self) -> tuple[Floats, Floats]:
        """F(v-) and F(v) of each value v."""
        if self.between is None:
            steps = self._steps()
            return steps[:-1], steps[1:]
        upper = np.cumsum(self.weights + self.between)
        lower = np.concatenate([[0.0], upper[:-1]]) + self.between
        return lower / upper[-1], upper / upper[-1]

    def _steps(self) -> Floats:
        """Of an exact profile: 0, then F(v) of each value v."""
        if self.is_untied and len(self.values):
            return _even_steps(len(self.values))
        steps = np.zeros(len(self.weights) + 1)
        np.cumsum(self.weights, out=steps[1:])
        return steps / steps[-1]

    def rank_interval_of(self, points: NDArray[Any]) -> tuple[Floats, Floats]:
        """F(x-) and F(x) at any points."""
        reached = np.searchsorted(self.values, points, side="right")
        before = np.maximum(reached - 1, 0)
        if self.between is None:
            steps = self._steps()
            return steps[reached - (self.values[before] == points)], steps[reached]
        lower, upper = self.rank_intervals()
        after = np.minimum(before + 1, len(self.values) - 1)
        start, width = self.values[before], self.values[after] - self.values[before]
        past = np.clip(points, start, self.values[after]) - start
        way = np.divide(past, width, out=np.zeros(len(points)), where=width > 0)
        at_most = upper[before] + way * (lower[after] - upper[before])
        at_most = np.where(points < self.values[0], 0.0, at_most)
        return np.where(points == start, lower[before], at_most), at_most

    def ranks(self, points: NDArray[Any]) -> Floats:
        """Mid-ranks in [0, 1]; NaN stays NaN."""
        below, at_most = self.rank_interval_of(points)
        return np.where(np.isnan(points), np.nan, (below + at_most) / 2)

    def quantiles(self, ranks: Any) -> Floats:
        """The lowest value whose rank reaches each of `ranks`."""
        lower, upper = self.rank_intervals()
        # The allowance keeps a rank that is exactly on a step from rounding past it.
        at = np.minimum(np.searchsorted(upper, np.asarray(ranks) - 1e-12), len(upper) - 1)
        if self.between is None:
            return self.values[at]
        before = np.maximum(at - 1, 0)
        gap = lower[at] - upper[before]
        short = np.divide(lower[at] - ranks, gap, out=np.zeros(len(at)), where=gap > 0)
        found = self.values[at] - np.clip(short, 0, 1) * (self.values[at] - self.values[before])
        return np.rint(found) if self.whole else np.asarray(found)

    @cached_property
    def spread(self) -> float:
        """The width of the narrowest central range, of 90% or more, that is not a point."""
        widths = np.diff(self.quantiles(np.array([0.05, 0.95, 0.005, 0.995, 0, 1])))[::2]
        return float(next((width for width in widths if width > 0), 0.0))

    def without(self, dropped: NDArray[np.bool_]) -> "NumberProfile":
        """The distribution of the other cells, given a mask of `values`."""
        if not dropped.any():
            return self
        gaps = None
        if self.between is not None and not dropped.all():
            reached = np.cumsum(self.between)[~dropped]
            gaps = np.diff(reached, prepend=reached[0])
        values, weights = self.values[~dropped], self.weights[~dropped]
        return NumberProfile(values, weights, self.missing, self.whole, gaps)

    def compressed(self, knots: int = COMPRESSED_KNOTS, refinements: int = 2) -> "NumberProfile":
        if len(self.values) <= knots:
            return self
        if self.is_untied and not refinements:
            places = _compressed_places(len(self.values), knots)
            kept = self.values[places.values.astype(np.intp)]
            return NumberProfile(kept, places.weights, self.missing, self.whole, places.between)
        return self._compressed(knots, refinements)

    def _compressed(self, knots: int, refinements: int) -> "NumberProfile":
        lower, upper = self.rank_intervals()
        at = np.minimum(np.searchsorted(upper, rank_grid(knots)), len(upper) - 1)
        is_kept = np.zeros(len(upper), bool)
        is_kept[at] = is_kept[-1] = True
        kept = np.flatnonzero(is_kept)
        # Ties, clusters and voids are interpolated badly, and in a long chain of merges their
        # errors would add up. So each gap also keeps the value that it would misplace most.
        for _ in range(refinements):
            error = np.abs(
                np.subtract(self._subset(kept).rank_interval_of(self.values), (lower, upper))
            ).max(axis=0)
            gap = np.cumsum(is_kept) - 1
            worst = error == np.maximum.reduceat(error, kept)[gap]
            notable = error > np.sqrt(upper * (1 - lower)) / knots / 4
            is_kept[np.flatnonzero(worst & notable)[:knots]] = True
            kept = np.flatnonzero(is_kept)
        return self._subset(kept)

    def _subset(self, kept: NDArray[Any]) -> "NumberProfile":
        lower, upper = self.rank_intervals()
        between = (lower[kept] - np.concatenate([[0.0], upper[kept[:-1]]])) * self.total
        return NumberProfile(
            self.values[kept], self.weights[kept], self.missing, self.whole, np.maximum(between, 0)
        )


@lru_cache(maxsize=8)
def _ones(rows: int) -> Floats:
    return np.broadcast_to(1.0, rows)


@lru_cache(maxsize=8)
def _even_steps(rows: int) -> Floats:
    steps = np.arange(rows + 1) / rows
    steps.flags.writeable = False
    return steps


@lru_cache(maxsize=8)
def _compressed_places(rows: int, knots: int) -> NumberProfile:
    return NumberProfile(np.arange(float(rows)), np.ones(rows), 0.0, True)._compressed(knots, 0)


@lru_cache(maxsize=8)
def _shared_steps(rows: int, other_rows: int) -> tuple[Any, Any, Floats]:
    """The stretches of ranks in which two untied profiles each hold one value: the places of
    those values, and each stretch's length."""
    ends = np.union1d(np.arange(rows + 1) * other_rows, np.arange(other_rows + 1) * rows)
    return ends[:-1] // other_rows, ends[:-1] // rows, np.diff(ends) / ends[-1]


def rank_grid(knots: int) -> Floats:
    """Ranks from 0 to 1 whose spacing shrinks towards both tails."""
    return np.sin(np.linspace(0, np.pi / 2, knots)) ** 2


def profile_numbers(values: NDArray[Any], weights: Floats | None = None) -> NumberProfile:
    if weights is None:
        return profile_sorted(np.sort(values))
    usable = (np.abs(values.astype(np.float64)) <= LARGEST) & (weights > 0)
    distinct, at = np.unique(values[usable].astype(np.float64), return_inverse=True)
    summed = np.bincount(at, weights[usable]).astype(np.float64)
    exact = NumberProfile(distinct, summed, float(weights[~usable].sum()), are_whole(distinct))
    return _bounded(exact)


def profile_sorted(ordered: NDArray[Any]) -> NumberProfile:
    """From unweighted values in ascending order, NaN last, in time linear or better."""
    if ordered.dtype.kind != "f":
        ordered = ordered.astype(np.float64)
    finite = ordered
    if len(ordered) and not (float(ordered[0]) >= -LARGEST and float(ordered[-1]) <= LARGEST):
        largest = ordered.dtype.type(min(LARGEST, float(np.finfo(ordered.dtype).max)))
        finite = ordered[ordered.searchsorted(-largest) : ordered.searchsorted(largest, "right")]
    missing = float(len(ordered) - len(finite))
    probe = finite[:: max(len(finite) // (2 * EXACT_VALUES), 1)]
    changes = np.count_nonzero(probe[1:] != probe[:-1])
    if changes == len(finite) - 1 < EXACT_VALUES:
        finite = finite.astype(np.float64, copy=bool(missing))
        return NumberProfile(finite, _ones(len(finite)), missing, are_whole(finite))
    if changes < EXACT_VALUES:
        starts = np.flatnonzero(np.concatenate([[len(finite) > 0], finite[1:] != finite[:-1]]))
        distinct = finite[starts].astype(np.float64)
        counts = np.diff(starts, append=len(finite)).astype(np.float64)
        return _bounded(NumberProfile(distinct, counts, missing, are_whole(distinct)))
    knots = np.unique(finite[np.rint(rank_grid(COMPRESSED_KNOTS) * (len(finite) - 1)).astype(int)])
    first, past = finite.searchsorted(knots), finite.searchsorted(knots, "right")
    return NumberProfile(
        knots.astype(np.float64),
        (past - first).astype(np.float64),
        missing,
        are_whole(knots) and are_whole(finite),
        (first - np.concatenate([[0], past[:-1]])).astype(np.float64),
    )


def merge_numbers(parts: Sequence[NumberProfile]) -> NumberProfile:
    """The distribution functions add up, at the union of the parts' values."""
    values = np.unique(np.concatenate([part.values for part in parts]))
    weights, between = np.zeros(len(values)), np.zeros(len(values))
    # Among the tiniest numbers, a slope would overflow.
    power = min(int(np.frexp(np.abs(values).max(initial=0))[1]), 0)
    for part in parts:
        weights[np.searchsorted(values, part.values)] += part.weights
        if part.between is not None:
            scaled = np.ldexp(values, -power), np.ldexp(part.values, -power)
            between[1:] += np.diff(np.interp(*scaled, np.cumsum(part.between)))
    exact = all(part.between is None for part in parts)
    missing, whole = sum(part.missing for part in parts), all(part.whole for part in parts)
    gaps = None if exact else np.maximum(between, 0)
    return _bounded(NumberProfile(values, weights, missing, whole, gaps))


def _bounded(profile: NumberProfile) -> NumberProfile:
    return profile.compressed() if len(profile.values) > EXACT_VALUES else profile


def are_whole(values: NDArray[Any]) -> bool:
    if len(values) and float(values[0]) % 1 > 0:
        return False
    return all((some == np.rint(some)).all() for some in (values[:8], values))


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


Summary = NumberProfile | LevelProfile


def distance(first: Summary, second: Summary) -> float:
    """Kolmogorov-Smirnov distance for numbers, total variation for levels: 0 to 1."""
    if not (first.total and second.total):
        return 0.0
    if isinstance(first, NumberProfile) and isinstance(second, NumberProfile):
        # Against an exact profile, the widest gap lies just before or at one of its values.
        if exact := [profile for profile in (first, second) if profile.between is None]:
            fewer = min(exact, key=lambda profile: profile.n_distinct)
            other = second if fewer is first else first
            at = _near_the_widest_gap(fewer, other)
            own = [ranks[at] for ranks in fewer.rank_intervals()]
            gaps = np.subtract(own, other.rank_interval_of(fewer.values[at]))
            return float(np.abs(gaps).max())
        points = np.concatenate([first.values, second.values])
        gaps = np.subtract(first.rank_interval_of(points), second.rank_interval_of(points))
        return float(np.abs(gaps).max())
    assert isinstance(first, LevelProfile) and isinstance(second, LevelProfile)
    common = np.minimum(first.shares, second.shares_of(first.names)).sum()
    common += min(first.unlisted / first.total, second.unlisted / second.total)
    return float(max(1 - common, 0.0))


def _near_the_widest_gap(exact: NumberProfile, other: NumberProfile) -> Any:
    """Places among the exact profile's values. Distribution functions only rise, so their gaps at
    every `STRIDE`th value bound those between."""
    if exact.n_distinct < 32 * STRIDE or other.between is not None:
        return slice(None)
    ours = exact._steps()[::STRIDE]
    theirs = other._steps()[other.values.searchsorted(exact.values[::STRIDE])]
    ours, theirs = (np.concatenate([own[: len(theirs)], [1.0]]) for own in (ours, theirs))
    bounds = np.maximum(ours[1:] - theirs[:-1], theirs[1:] - ours[:-1])
    starts = STRIDE * (bounds >= np.abs(ours - theirs).max()).nonzero()[0]
    return np.minimum((starts[:, None] + np.arange(STRIDE + 1)).ravel(), exact.n_distinct - 1)


def chance_distance(summary: Summary, rows: float, other_rows: float, risk: float) -> float:
    """A distance that two samples of one distribution exceed with probability under `risk`.

    This is the Dvoretzky-Kiefer-Wolfowitz bound for numbers. For levels, McDiarmid's inequality
    gives the same margin, above the expected total variation.
    """
    noise = 1 / max(rows, 1) + 1 / max(other_rows, 1)
    margin = np.sqrt(noise * np.log(2 / risk) / 2)
    if isinstance(summary, LevelProfile):
        margin += np.minimum(np.sqrt(noise * summary.shares / (2 * np.pi)), summary.shares).sum()
        margin += np.count_nonzero(summary.shares * rows < 1.5) / max(rows, 1)
    return float(margin)


def wasserstein(first: NumberProfile, second: NumberProfile) -> float:
    """The area between two distribution functions, in the column's units."""
    if first.is_untied and second.is_untied:
        ours, theirs, lengths = _shared_steps(first.n_distinct, second.n_distinct)
        return float(np.abs(first.values[ours] - second.values[theirs]) @ lengths)
    if first.between is None and second.between is None:
        points = np.concatenate([first.values, second.values])
        order = np.argsort(points, kind="stable")  # It merges the two runs in one pass.
        moved = np.concatenate([first.weights / first.total, second.weights / -second.total])
        return float(np.abs(np.cumsum(moved[order[:-1]])) @ np.diff(points[order]))
    points = np.union1d(first.values, second.values)
    middles = points[:-1] / 2 + points[1:] / 2
    gaps = first.rank_interval_of(middles)[1] - second.rank_interval_of(middles)[1]
    return float(np.abs(gaps) @ np.diff(points))

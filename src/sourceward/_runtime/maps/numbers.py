"""Monotone maps of number columns."""

import math
from bisect import bisect_right
from functools import cached_property
from typing import Any, Literal

import numpy as np

from sourceward._compiled.knot_index import KnotIndex, index_knots
from sourceward._data.number_profile import LARGEST, NumberProfile
from sourceward._data.table import Numbers
from sourceward._value import Floats, Value, require

Tails = Literal["clip", "linear"]


class NumberMap(Value, frozen=True, tag="numbers"):
    """Piecewise linear through (knots, images), with `tail_slope` beyond them.

    `plain`, `compiled` and `one` do the same arithmetic in the same order, so that a value's image
    does not depend on the size of its batch.
    """

    knots: Floats
    images: Floats
    tail_slope: float = 0.0
    whole: bool = False

    def __post_init__(self) -> None:
        require(len(self.knots) == len(self.images) > 0, "lengths differ")
        require((self.knots[1:] > self.knots[:-1]).all(), "knots are not sorted")
        rising = (self.images[1:] >= self.images[:-1]).all() and self.tail_slope >= 0
        require(rising, "a map is not monotone")

    @cached_property
    def segments(self) -> Floats:
        """Row j is (start, image of start, slope) for values that j knots are at or below.

        A last row closes the table: no value reaches its start, and no image its image.
        """
        with np.errstate(over="ignore", invalid="ignore"):
            slopes = np.nan_to_num(np.diff(self.images) / np.diff(self.knots))
        return np.column_stack(
            [
                np.concatenate([self.knots[:1], self.knots, [np.nan]]),
                np.concatenate([self.images[:1], self.images, [np.inf]]),
                np.concatenate([[self.tail_slope], slopes, [self.tail_slope, 0]]),
            ]
        )

    @cached_property
    def bounds(self) -> tuple[float, float]:
        """What values are clipped to first."""
        return (-math.inf, math.inf) if self.tail_slope else (self.knots[0], self.knots[-1])

    def __call__(self, values: Numbers) -> Floats:
        images = np.empty(len(values))
        self.plain(values, images)
        return images

    def plain(self, values: Numbers, out: Numbers) -> None:
        clipped = np.clip(np.asarray(values, dtype=np.float64), *self.bounds)
        at = np.searchsorted(self.knots, clipped, side="right")
        starts, images, slopes = self.segments.T
        with np.errstate(over="ignore"):
            mapped = np.minimum(images[at] + slopes[at] * (clipped - starts[at]), images[at + 1])
            out[:] = np.floor(mapped + 0.5) if self.whole else mapped

    def compiled(self, values: Numbers, out: Numbers) -> None:
        from sourceward._compiled import kernels

        kernels.map_numbers(values, out, self.segments, *self.bounds, self.whole, *self._index)

    def one(self, value: float) -> float:
        if math.isnan(value):
            return value
        knots, segments = self._lists
        clipped = min(max(value, self.bounds[0]), self.bounds[1])
        at = bisect_right(knots, clipped)
        start, image, slope = segments[at]
        mapped = float(min(image + slope * (clipped - start), segments[at + 1][1]))
        return float(math.floor(mapped + 0.5)) if self.whole and math.isfinite(mapped) else mapped

    @cached_property
    def _index(self) -> KnotIndex:
        return index_knots(self.knots)

    @cached_property
    def _lists(self) -> tuple[list[float], list[Any]]:
        return self.knots.tolist(), self.segments.tolist()


def fit_number_map(
    source: NumberProfile, target: NumberProfile, p: int = 1, tails: Tails = "clip"
) -> NumberMap:
    """Send each target value to the barycentre of the source quantiles that its ranks cover.

    The barycentre is their median for p=1 and their mean for p=2.
    """
    lower, upper = target.rank_intervals()
    knots = target.values
    if target.between is not None:
        knots, lower, upper = _with_tie_edges(target, lower, upper)
    images = source.quantiles((lower + upper) / 2) if p == 1 else _means(source, lower, upper)
    images = np.maximum.accumulate(images)
    inside_flat_run = np.zeros(len(images), dtype=bool)
    inside_flat_run[1:-1] = images[:-2] == images[2:]
    slope = source.spread / target.spread if tails == "linear" and target.spread else 0.0
    kept = ~inside_flat_run
    return NumberMap(knots[kept], images[kept], min(slope, LARGEST), source.whole and p == 1)


def _with_tie_edges(target: NumberProfile, lower: Floats, upper: Floats) -> tuple[Floats, ...]:
    """Add a knot on each side of a heavy tie.

    Compression dropped the tie's neighbours. Without these knots they would be interpolated
    towards the middle of the tie's ranks, far from their own.
    """
    values, gaps = target.values, target.gaps
    heavy = np.flatnonzero(target.weights > 2 * target.weights.min())
    left, right = heavy[gaps[heavy] > 0], heavy[np.append(gaps, 0)[heavy + 1] > 0]
    edges = np.concatenate(
        [
            values[left] - (values[left] - values[left - 1]) * 1e-6,
            values[right] + (values[right + 1] - values[right]) * 1e-6,
        ]
    )
    ranks = np.concatenate([lower[left], upper[right]])
    knots, first = np.unique(np.concatenate([values, edges]), return_index=True)
    return knots, np.concatenate([lower, ranks])[first], np.concatenate([upper, ranks])[first]


def _means(source: NumberProfile, lower: Floats, upper: Floats) -> Floats:
    """The mean of the source's quantile function over each rank interval.

    The rank axis is cut wherever either side has a step. The quantile function is linear on each
    piece, so its value at the middle is its mean there.
    """
    cuts = np.unique(np.concatenate([*source.rank_intervals(), lower, upper]))
    middles, widths = (cuts[:-1] + cuts[1:]) / 2, np.diff(cuts)
    owner = np.minimum(np.searchsorted(upper, middles), len(upper) - 1)
    widths = np.where(middles >= lower[owner], widths, 0)
    medians = source.quantiles((lower + upper) / 2)
    excess = np.bincount(owner, widths * (source.quantiles(middles) - medians[owner]), len(upper))
    spans = upper - lower
    return medians + np.divide(excess, spans, out=np.zeros(len(spans)), where=spans > 0)

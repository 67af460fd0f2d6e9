"""Monotone maps of number columns."""

import math
from bisect import bisect_right
from functools import cached_property
from typing import Any, Literal

import numpy as np

from sourceward._compiled import KnotIndex, index_knots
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

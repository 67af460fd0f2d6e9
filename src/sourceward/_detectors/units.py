"""Straight-line conversions that could explain a number column's shift, from profiles alone."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from sourceward._profiles.numbers import NumberProfile
from sourceward._transport.numbers import NumberMap
from sourceward._value import Floats

# Length, mass, volume, speed, time, storage, pressure, energy, and common laboratory units.
_FACTORS = (
    *(10.0**power for power in (1, 2, 3, 4, 5, 6, 9)),
    *(2.54, 25.4, 30.48, 1 / 0.3048, 1.609344, 1.852, 1 / 0.45359237, 28.349523125, 3.785411784),
    *(3.6, 7.0, 12.0, 24.0, 60.0, 365.0, 3600.0, 86400.0, 1024.0, 1024.0**2),
    *(33.8639, 7.50062, 14.5038, 6.89476, 4.184, 18.0, 38.67, 88.4),
)
_KNOWN = (
    *((scale, 0.0) for factor in _FACTORS for scale in (factor, 1 / factor)),
    *((1.8, 32.0), (1 / 1.8, -32 / 1.8), (1.0, 273.15), (1.0, -273.15)),
)
# Mean gaps in rank: below the first a shift is too small to judge; below the second a fit is close.
SMALL_MISMATCH, CLOSE_MISMATCH = 0.08, 0.02
_RANKS = (np.arange(200) + 0.5) / 200
_HEAVY_TIE = 0.05
_ENOUGH_ON_GRID = 0.9
_MOST_DECIMALS = 4


@dataclass(frozen=True)
class Conversion:
    """target = scale * source + offset."""

    scale: float
    offset: float = 0.0

    def undo(self, values: Floats) -> Floats:
        return (values - self.offset) / self.scale

    def as_map(self, whole: bool) -> NumberMap:
        # Anchored where the source is zero, which must come out exactly: trees split there.
        return NumberMap(np.array([self.offset]), np.zeros(1), 1 / self.scale, whole)

    @property
    def stretch(self) -> float:
        return max(self.scale, 1 / self.scale)

    def rounded(self) -> "Conversion":
        """For showing an estimate, with no more digits than it deserves."""
        stretch = float(f"{self.stretch:.3g}")
        return Conversion(stretch if self.scale > 1 else 1 / stretch, float(f"{self.offset:.3g}"))

    def __str__(self) -> str:
        scale = f"{'x' if self.scale > 1 else '/'} {float(f'{self.stretch:.4g}'):,.10g}"
        offset = f"{'+' if self.offset > 0 else '-'} {abs(self.offset):.5g}"
        if self.scale == 1:
            return f"an offset of {self.offset:+.5g}"
        return f"{scale} {offset}" if self.offset else scale


UNCHANGED = Conversion(1.0)


class Grid(NamedTuple):
    """Nearly all values are whole steps from `origin`."""

    step: float
    origin: float


class ColumnPair:
    """One number column in both domains.

    A marker that both hold often, zero or a negative code below all else, would hide the rest of
    the column. `source` and `target` leave markers out; the `full_` profiles do not.
    """

    def __init__(self, source: NumberProfile, target: NumberProfile) -> None:
        self.full_source, self.full_target = source, target
        old, new = (p.values[p.weights >= _HEAVY_TIE * p.total] for p in (source, target))
        shared = np.intersect1d(old, new)
        self._markers = shared[(shared == 0) | (shared == source.values[0]) & (shared < 0)]
        self.source, self.target = (
            _without(profile, self._markers) for profile in (source, target)
        )
        self._mismatches: dict[Conversion, float] = {}
        self._old, self._new = self.source.quantiles(_RANKS), self.target.quantiles(_RANKS)
        # Wide enough for float32's rounding.
        self._new_bounds = self._new + np.outer([-2e-7, 2e-7], np.abs(self._new))

    def keeps_markers(self, conversion: Conversion) -> bool:
        return bool((conversion.undo(self._markers) == self._markers).all())

    def mismatch(self, conversion: Conversion) -> float:
        """The mean gap in rank, 0 to 0.5, between the source and the target converted back."""
        if conversion not in self._mismatches:
            self._mismatches[conversion] = self._measured_mismatch(conversion)
        return self._mismatches[conversion]

    def _measured_mismatch(self, conversion: Conversion) -> float:
        low, high = self._undone(conversion)
        below, at_most = self.source.rank_interval_of(low)[0], self.source.rank_interval_of(high)[1]
        return float(np.maximum(np.maximum(below - _RANKS, _RANKS - at_most), 0).mean())

    def familiar(self, conversion: Conversion) -> float:
        """The share of the target that lands on values of the source, once converted back."""
        low, high = self._undone(conversion)
        held = self.source.values
        nearest = held.take(held.searchsorted(low), mode="clip")
        return np.count_nonzero((low <= nearest) & (nearest <= high)) / len(low)

    def _undone(self, conversion: Conversion) -> tuple[Floats, Floats]:
        """Bounds of each target quantile, converted back."""
        low, high = conversion.undo(self._new_bounds)
        return low, high

    @cached_property
    def outside(self) -> float:
        """The larger share of one domain that lies beyond all but the other's rarest values."""

        def beyond(profile: NumberProfile, values: Floats) -> float:
            low, high = profile.quantiles(np.array([0.005, 0.995]))
            return float(np.mean((values < low) | (values > high)))

        return max(beyond(self.source, self._new), beyond(self.target, self._old))

    @property
    def continues_the_source(self) -> bool:
        """Whether the target starts where the source stops, as a counter or a year does."""
        old, new = self.full_source.values, self.full_target.values
        span = old[-1] - old[0]
        unevenness = np.abs(self._old - np.linspace(old[0], old[-1], len(_RANKS))).mean() / span
        adjacent = abs(new[0] - old[-1]) <= max(0.05 * span, np.diff(old).min() * 1.01)
        return bool(adjacent and (unevenness < 0.15 or len(old) <= 5))

    @cached_property
    def known(self) -> list[Conversion]:
        """The well-known conversions that would put the target's middle in the source's range."""
        low, high = self.source.quantiles(np.array([0.01, 0.99]))
        scales, offsets = np.array(_KNOWN).T
        middles = (self._new[len(_RANKS) // 2] - offsets) / scales
        near = (middles >= low - 1e-6 * abs(low)) & (middles <= high + 1e-6 * abs(high))
        return list(
            filter(self.keeps_markers, (Conversion(*_KNOWN[at]) for at in np.flatnonzero(near)))
        )

    @cached_property
    def fitted(self) -> list[Conversion]:
        """A scale, an offset, and both, each fitted to the bulk of the two distributions."""
        old, new = self._old[10:-10], self._new[10:-10]
        same_sign = np.sign(old) * np.sign(new) > 0
        found = [Conversion(1.0, float(np.median(new - old)))]
        if same_sign.mean() > 0.5:
            found.insert(0, Conversion(float(np.median(new[same_sign] / old[same_sign]))))
        if np.ptp(old) and np.ptp(new):
            scale = float(np.abs(new - np.median(new)).mean() / np.abs(old - np.median(old)).mean())
            found.append(Conversion(scale, float(np.median(new - scale * old))))
        return [c for c in found if 1e-100 < c.scale < 1e100 and self.keeps_markers(c)]

    @cached_property
    def _grids(self) -> tuple[Grid, Grid] | None:
        old, new = _grid(self.full_source), _grid(self.full_target)
        return (old, new) if old and new else None

    @cached_property
    def between_grids(self) -> Conversion | None:
        """The conversion from the grid of the source's values to the target's, if both have one."""
        if self._grids is None:
            return None
        old, new = self._grids
        scale = 1.0 if abs(new.step / old.step - 1) < 1e-4 else float(f"{new.step / old.step:.9g}")
        aligned = new.origin - scale * old.origin
        if _is_whole(aligned / new.step):
            return Conversion(scale)
        gap = np.median(self._new - scale * self._old)
        return Conversion(scale, float(aligned + np.rint((gap - aligned) / new.step) * new.step))

    @property
    def same_grid(self) -> bool:
        return self.between_grids == UNCHANGED


def _without(profile: NumberProfile, markers: Floats) -> NumberProfile:
    marked = np.isin(profile.values, markers)
    return profile if marked.all() else profile.without(marked)


def _grid(profile: NumberProfile) -> Grid | None:
    origin = float(profile.values[profile.weights.argmax()])
    others = profile.values != origin
    offsets, weights = profile.values[others] - origin, profile.weights[others]
    if not len(offsets):
        return None
    for decimals in range(_MOST_DECIMALS + 1):
        scaled = offsets * 10**decimals
        on_grid = _is_whole(scaled, 1e-3) & (np.abs(scaled) < 2**40) & (np.abs(scaled) > 0.5)
        if weights[on_grid].sum() >= 0.99 * weights.sum():
            return Grid(
                float(np.gcd.reduce(np.rint(scaled[on_grid]).astype(np.int64))) / 10**decimals,
                origin,
            )
    if profile.between is not None:
        return None
    gaps, support = np.diff(profile.values), np.minimum(profile.weights[1:], profile.weights[:-1])
    order = np.argsort(gaps)
    step = gaps[order[np.searchsorted(np.cumsum(support[order]), 0.2 * support.sum())]]
    steps = np.rint(offsets / step)
    near = (steps != 0) & (np.abs(steps) < 200) & _is_whole(offsets / step, 0.05)
    if not near.any():
        return None
    # Refitting the step over many of them removes the rounding in a single gap.
    step = np.abs(offsets[near]).sum() / np.abs(steps[near]).sum()
    on_grid = weights[_is_whole(offsets / step)].sum() / weights.sum()
    return Grid(float(step), origin) if on_grid >= _ENOUGH_ON_GRID else None


def _is_whole(values: Any, tolerance: float = 0.01) -> Any:
    return np.abs(values - np.rint(values)) < tolerance

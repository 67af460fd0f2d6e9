"""The grid that a column's values lie on. A true repair lands on it, and a false one by chance."""

import math
import statistics
from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np

from sourceward._data.column_profile import NumberProfile
from sourceward._fit.repair.detectors.evidence import FEWEST_CELLS, HINT, MANY, NEARLY_ALL, PROOF
from sourceward._value import Floats

# Wide enough for float32's rounding.
PRECISION = 2e-7
# The same for float64, after a few operations.
FINE_PRECISION = 1e-13
# Two steps are one if they agree to this part, since a step is read from rounded values.
STEP_SLACK = 0.01
# At even ranks, a counter's values could all be multiples of 2 or 5 by chance.
_TESTED_RANKS = np.sort(np.sqrt(np.arange(100) * 1000 + 2) % 1)


class Resolution:
    """`values` is a sample of the distinct ones. Zero is left out, since it is on every grid."""

    def __init__(self, profile: NumberProfile) -> None:
        self._profile = profile
        found = profile.values[profile.rank_intervals()[1].searchsorted(_TESTED_RANKS)]
        self.values = found[np.append(True, found[1:] != found[:-1]) & (found != 0)]

    @cached_property
    def rounding(self) -> float:
        """The largest of 1, 2 or 5 times a power of ten that divides the values; or 0."""
        if not len(self.values):
            return 0.0
        typical = statistics.median(np.abs(self.values).tolist())
        top = math.floor(math.log10(typical))
        is_narrow = (
            self.values == self.values.astype(np.float32)
        ).all() and not self._profile.whole
        digits, precision = (6, PRECISION) if is_narrow else (13, 1e-14)
        steps = np.outer(10.0 ** np.arange(top, top - digits, -1), [5, 2, 1]).ravel()
        counts = self.values / steps[:, None]
        divides = np.abs(counts - np.rint(counts)) <= precision * np.abs(counts)
        found = steps[divides.sum(axis=1) / len(self.values) >= NEARLY_ALL]
        return float(found[0]) if len(found) else 0.0

    def rounding_at(self, values: Floats) -> Floats:
        """Coarser for large values, where the column is kept to so many significant digits."""
        return np.maximum(
            self.rounding, 10 ** (np.floor(np.log10(np.abs(values))) + 1 - self._digits)
        )

    @cached_property
    def _digits(self) -> int:
        if len(self.values) < FEWEST_CELLS:
            return 17
        leading = self.values / 10 ** np.floor(np.log10(np.abs(self.values)))
        counts = leading * 10.0 ** np.arange(6)[:, None]
        is_whole = np.abs(counts - np.rint(counts)) <= PRECISION * np.abs(counts) / 2
        enough = np.flatnonzero(is_whole.mean(axis=1) >= NEARLY_ALL)
        return int(enough[0]) + 1 if len(enough) else 17

    @cached_property
    def step(self) -> float:
        """The gap that nearly all gaps between values are multiples of, round or not; or 0."""
        gaps = np.diff(self._profile.values)
        if not len(gaps) or self._profile.between is not None:
            return self.rounding
        held = np.minimum(self._profile.weights[1:], self._profile.weights[:-1])
        few = (1 - NEARLY_ALL) * held.sum()
        if self._profile.is_untied:
            small = np.partition(gaps, at := math.ceil(few) - 1)[at]
        else:
            order = np.argsort(gaps)
            small = gaps[order[np.cumsum(held[order]).searchsorted(few)]]
        counts = np.rint(gaps / small)
        fits = (counts > 0) & (np.abs(gaps / small - counts) < STEP_SLACK)
        if held @ fits < NEARLY_ALL * held.sum():
            return self.rounding
        return float(f"{gaps[fits].sum() / counts[fits].sum():.9g}")

    def share_on_grid(self, values: Floats) -> float | None:
        """None if there is no grid, or one so fine that any values are on it."""
        if not (self.step and len(self.values) and len(values)):
            return None
        counts = (values - self.values[len(self.values) // 2]) / self.step
        slack = STEP_SLACK + PRECISION * np.abs(values) / self.step
        is_on = np.abs(counts - np.rint(counts)) <= slack
        return float(is_on.mean()) if np.median(slack) < MANY else None

    def landing(
        self, low: Floats, high: Floats, precision: float = PRECISION
    ) -> tuple[float, float]:
        """The evidence that these intervals were drawn round values of this column, and the share
        that hold one."""
        slack = precision * np.abs(high)
        low, high = low - slack, high + slack
        held = self._profile.values
        at = held.searchsorted(low).clip(max=len(held) - 1)
        is_seen = (low <= held[at]) & (held[at] <= high)
        inside = (high >= held[0]) & (low <= held[-1])
        wider = (at - 2).clip(min=0), (at + 2).clip(max=len(held) - 1)
        spacing = (held[wider[1]] - held[wider[0]]) / np.maximum(wider[1] - wider[0], 1)
        spacing = spacing if len(held) > 1 else np.abs(high)
        found = [_coincidence(is_seen, (high - low) / spacing, inside)]
        if self.rounding:
            on_grid = np.floor(high / self.rounding) >= np.ceil(low / self.rounding)
            found.append(_coincidence(on_grid, (high - low) / self.rounding, inside | True))
        return max(evidence for evidence, _ in found), max(share for _, share in found)


def _coincidence(hits: Any, chances: Floats, counted: Any) -> tuple[float, float]:
    """The log likelihood ratio of aiming at the values half of the time, against never."""
    if not counted.any():
        return 0.0, 0.0
    ratios = 0.5 + 0.5 * hits / np.clip(chances, 1e-9, 1)
    share = float(hits[counted].mean())
    return float(np.clip(np.log(ratios[counted]).sum(), 0, PROOF)) * share, share


def coincidence(
    source: Resolution, target: Resolution, repair: Callable[[Floats], Floats], values: Floats
) -> tuple[float, float]:
    """The credit for how a repair of some of the target's `values` meets the source's grid, and
    the share of them that land on it."""
    if not len(values):
        return 0.0, 1.0

    def landing(precision: float) -> tuple[float, float]:
        doubt = np.maximum(target.rounding_at(values) / 2 * (1 - 1e-6), precision * np.abs(values))
        ends = np.sort([repair(values - doubt), repair(values + doubt)], axis=0)
        return source.landing(ends[0], ends[1], precision)

    evidence, share = landing(PRECISION)
    # Anything lands on a grid that is finer than float32, unless float64 is demanded.
    if share >= NEARLY_ALL and 0 < source.rounding < 10 * PRECISION * np.median(
        np.abs(source.values)
    ):
        evidence, share = landing(FINE_PRECISION)
    steps = np.abs(repair(values + target.step) - repair(values))
    is_same_step = source.step and np.allclose(steps, source.step, rtol=STEP_SLACK, atol=0)
    return evidence + HINT * bool(is_same_step), share

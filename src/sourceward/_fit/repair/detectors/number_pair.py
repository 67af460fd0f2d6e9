"""One number column in both domains, and how well any values fit the source's."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any

import numpy as np

from sourceward._data.column_profile import NumberProfile
from sourceward._data.schema import Name
from sourceward._data.table_profile import effective_rows
from sourceward._fit.problem import Problem
from sourceward._fit.repair.detectors.codes import share_of, shared_codes
from sourceward._fit.repair.detectors.evidence import (
    CLEAR,
    EDGE,
    FAULT,
    FEW_VALUES,
    NEARLY_ALL,
    TAIL,
    normal_scores,
)
from sourceward._fit.repair.detectors.resolution import (
    PRECISION,
    STEP_SLACK,
    Resolution,
    coincidence,
)
from sourceward._value import Floats

RANKS = (np.arange(300) + 0.5) / 300
# The width of the central 90% of a normal distribution.
_DEVIATIONS_IN_SPREAD = 3.29


class Scale:
    """Turns values into standard deviations of one distribution, through its ranks.

    Past its ends they grow as a logarithm, so that a factor of 1,000 is not a million times worse
    than a factor of 10.
    """

    def __init__(self, profile: NumberProfile) -> None:
        values = profile.values
        self.deviation = profile.spread / _DEVIATIONS_IN_SPREAD or abs(values[0]) or 1.0
        gaps = (values[1] - values[0], values[-1] - values[-2]) if len(values) > 1 else (0, 0)
        margins = np.minimum(gaps, self.deviation) / 2 + PRECISION * np.abs(values[[0, -1]])
        self.low, self.high = values[0] - margins[0], values[-1] + margins[1]
        self._values = values
        is_untied = profile.is_untied
        self._scores = (
            _untied_scores(len(values)) if is_untied else _scores(*profile.rank_intervals())
        )

    def __call__(self, values: Floats) -> Floats:
        past = values - np.clip(values, self.low, self.high)
        with np.errstate(over="ignore"):
            beyond = np.sign(past) * np.log1p(np.minimum(np.abs(past) / self.deviation, 1e300))
        knots = np.concatenate([[self.low], self._values, [self.high]])
        return np.interp(values, knots, self._scores) + beyond

    def outside(self, values: Floats) -> float:
        return 1 - np.count_nonzero((self.low <= values) & (values <= self.high)) / len(values)


def _scores(lower: Floats, upper: Floats) -> Floats:
    return np.concatenate([[-EDGE], normal_scores((lower + upper) / 2), [EDGE]])


@lru_cache(maxsize=8)
def _untied_scores(rows: int) -> Floats:
    return _scores(np.arange(rows) / rows, np.arange(1, rows + 1) / rows)


@dataclass(frozen=True)
class NumberPair:
    """`source` and `target` leave out the `codes` that both hold, and zero if both hold many.

    `rows` is the number of cells left in the smaller.
    """

    source: NumberProfile
    target: NumberProfile
    codes: tuple[float, ...]
    keeps_zero: bool
    rows: float

    @staticmethod
    def of(problem: Problem, name: Name) -> "NumberPair":
        old, new = problem.source.profile, problem.target.profile
        rows = effective_rows(old, name), effective_rows(new, name)
        return NumberPair.between(old[name], new[name], *rows)

    @staticmethod
    def between(old: NumberProfile, new: NumberProfile, *rows: float) -> "NumberPair":
        codes = shared_codes(old, new)
        # A zero that is common in both means "none", and would hide the rest of the column.
        keeps_zero = min(share_of(old, 0), share_of(new, 0)) >= 1 - NEARLY_ALL
        marks = [*codes, *[0.0] * keeps_zero]
        masks = [np.isin(profile.values, marks) for profile in (old, new) if marks]
        if not marks or any(mask.all() for mask in masks):
            return NumberPair(old, new, (), False, min(rows))
        source, target = old.without(masks[0]), new.without(masks[1])
        left = min(rows[0] * source.total / old.total, rows[1] * target.total / new.total)
        return NumberPair(source, target, codes, keeps_zero, left)

    @cached_property
    def old(self) -> Floats:
        return self.source.quantiles(RANKS)

    @cached_property
    def new(self) -> Floats:
        return self.target.quantiles(RANKS)

    @cached_property
    def scale(self) -> Scale:
        return Scale(self.source)

    @cached_property
    def old_scores(self) -> Floats:
        return self.scale(self.old)

    def gaps(self, values: Floats) -> Floats:
        """From each of the source's quantiles to that of these values, in standard deviations."""
        if len(values) == len(RANKS):
            expected = self.old_scores
        else:
            expected = np.interp(
                (np.arange(len(values)) + 0.5) / len(values), RANKS, self.old_scores
            )
        return np.nan_to_num(self.scale(np.sort(values)) - expected, nan=EDGE)

    @cached_property
    def misfit(self) -> float:
        return float(np.square(self.gaps(self.new)).mean())

    @cached_property
    def outside(self) -> float:
        return self.scale.outside(self.new)

    @cached_property
    def covered(self) -> float:
        """The share of the source's cells that lie among the central 90% of the target's."""
        low, high = self.new[[len(RANKS) // 20, -len(RANKS) // 20]]
        return float(np.mean((low <= self.old) & (self.old <= high)))

    @cached_property
    def resolutions(self) -> tuple[Resolution, Resolution]:
        return Resolution(self.source), Resolution(self.target)

    @cached_property
    def same_step(self) -> bool:
        old, new = self.resolutions
        return bool(old.step) and math.isclose(old.step, new.step, rel_tol=STEP_SLACK)

    @cached_property
    def same_grid(self) -> bool:
        """Also if neither has one. No conversion can then be told by where it lands."""
        old, new = self.resolutions
        return old.rounding == new.rounding and (self.same_step or old.step == new.step)

    @cached_property
    def _grids(self) -> dict[int, bool]:
        """For each side with a grid to test, whether most of the other's values are on it."""
        old, new = self.resolutions
        shares = old.share_on_grid(new.values), new.share_on_grid(old.values)
        return {side: share >= 0.5 for side, share in enumerate(shares) if share is not None}

    @property
    def is_written_alike(self) -> bool:
        """There is a grid, and it is kept. Another population keeps it; a conversion seldom."""
        old, new = self.resolutions
        tests = self._grids.values()
        return all(tests) and bool(tests or (old.rounding and new.rounding))

    @property
    def is_regridded(self) -> bool:
        """A few values can seem to have any grid, by chance."""
        counts = self.source.n_distinct, self.target.n_distinct
        return any(counts[side] > FEW_VALUES and not is_on for side, is_on in self._grids.items())

    def coincidence(
        self, repair: Callable[[Floats], Floats], among: Any = None
    ) -> tuple[float, float]:
        """`among` picks the values that the repair changes."""
        values = self.resolutions[1].values
        return coincidence(*self.resolutions, repair, values[among(values)] if among else values)

    def lands_by_itself(self, repair: Callable[[Floats], Floats]) -> bool:
        """Whether the repair would put the source's own values on its grid, beyond chance."""
        old = self.resolutions[0]
        credit, share = coincidence(old, old, repair, old.values)
        return share >= NEARLY_ALL and credit > CLEAR

    @cached_property
    def could_count(self) -> bool:
        """Whether the source is spread as a counter, an id or a date is."""
        return self.source.n_distinct <= FEW_VALUES or _is_even(self.old)

    def as_later(self, values: Floats) -> float:
        """The cost of the account that these values go on from the source, as a counter or a date
        does. It grows with the pause between the two, and with how much longer the second lasts."""
        low, high = self.source.values[[0, -1]]
        starts_late = values[0] >= self.old[-len(RANKS) // 10] and values[-1] > self.scale.high
        is_even = self.target.n_distinct <= FEW_VALUES or _is_even(values)
        if not (high > low and starts_late and self.could_count and is_even):
            return math.inf
        pause, length = max(values[0] - high, 0) / (high - low), np.ptp(values) / (high - low)
        return FAULT + TAIL * math.log((1 + pause) * max(length, 1))

    def is_possible(self, values: Floats) -> bool:
        """Whether they keep a sign that both domains have, and the top of a share or percentage."""
        low, high = self.source.values[[0, -1]]
        top = next(
            (top for top in (1, 100) if NEARLY_ALL * top <= high <= top and low >= 0), math.inf
        )
        keeps_sign = min(low, self.target.values[0]) < 0 or values.min() >= 0
        return bool(keeps_sign and values.max() <= top * (1 + PRECISION))


def _is_even(quantiles: Floats) -> bool:
    """A normal distribution's middle half takes a quarter of its range, and an even one's half."""
    first, third = quantiles[len(quantiles) // 4], quantiles[3 * len(quantiles) // 4]
    return bool(third - first > (quantiles[-1] - quantiles[0]) * 0.4)

"""Tell which form a batch's cells are in: the broken one that was fitted, or the source's.

One Celsius cell looks like a Fahrenheit one, but many need not. The danger is a broken batch from
another season, which may lie just where the source does. So position alone proves nothing: the
cells must be impossible in the broken form, or be written as the source's are, or have its shape.

The sound form is the source's and the repaired target's. A batch is mended on any of four grounds.
A tenth of its cells are impossible: they would be spared, or are codes that only the source uses.
Or the places at which its digits end favour the sound form, and it has moved from the broken one.
Or it is as near to the sound form as chance allows, and far from it once repaired. Or its cells lie
in the sound range, most would be put outside it, and their spread is nearer to the sound one as
they stand. Writing that favours the broken form overrules the last two.
"""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from sourceward._data.column_profile import LevelProfile, NumberProfile, distance
from sourceward._data.levels import Levels
from sourceward._data.privacy import real_values
from sourceward._runtime.steps import Ranges, within
from sourceward._runtime.summaries import fitting_range
from sourceward._value import Floats

FEWEST_CELLS = 10
# Comparing distributions needs more cells, and more again if they are autocorrelated.
FEWEST_INDEPENDENT, FEWEST_IN_A_RUN, MOST_AUTOCORRELATION = 50, 150, 0.35
# The significance level of a distance between distributions.
RISK = 1e-3
# This share and number of cells that the broken feed cannot give prove that it was mended.
IMPOSSIBLE_SHARE, IMPOSSIBLE_CELLS = 0.1, 5
# If so little of the source lies in the broken range, the cells there are taken to be broken.
RARE_OVERLAP = 0.01
# The most cells of neither form that a served batch may hold, for each cell that is spared.
MOST_STRAYS = 0.05
# Distances between distributions, from 0 to 1: at which two are alike, and clearly are not.
ALIKE, APART = 0.1, 0.2
# A log Bayes factor that is decisive, and the least that an average value must add to it.
DECISIVE, EACH = 7.0, 0.4
# The precision of a value is measured from the hundreds down to this many decimals.
MOST_DECIMALS = 5


def _chance(n_cells: int) -> float:
    """The Dvoretzky-Kiefer-Wolfowitz bound on the distance of a sample from its distribution."""
    return math.sqrt(math.log(2 / RISK) / 2 / n_cells)


def _has_impossible(is_impossible: Any) -> bool:
    count = np.count_nonzero(is_impossible)
    return bool(count >= max(IMPOSSIBLE_SHARE * len(is_impossible), IMPOSSIBLE_CELLS))


def in_range_of(cells: Floats, summary: NumberProfile) -> Any:
    return within(cells, (tuple(summary.values[[0, -1]]),))


def _can_show_a_shape(cells: Any) -> bool:
    """`cells` are in the batch's order. One or two runs of equal cells were filtered or sorted."""
    if np.count_nonzero(np.diff(cells)) < 2:
        return False
    if not FEWEST_INDEPENDENT <= len(cells) < FEWEST_IN_A_RUN:
        return len(cells) >= FEWEST_IN_A_RUN
    ranks = np.searchsorted(np.sort(cells), cells)
    ranks = ranks - ranks.mean()
    return bool(ranks[1:] @ ranks[:-1] < MOST_AUTOCORRELATION * (ranks @ ranks))


def _has_the_sources_shape(
    distances: tuple[float, float, float], drift: float, n_cells: int
) -> bool:
    """`distances` are to the sound form, as the cells stand and once repaired, and to the broken.

    `drift` is that between the source and the repaired target. A column that has drifted once may
    drift onto the source by chance, so it must match more closely and be hurt more.
    """
    (as_is, repaired, moved), chance = distances, _chance(n_cells)
    is_near = as_is <= max(ALIKE - drift / 2, 0) + chance / 2
    is_hurt = repaired >= max(APART + chance / 2, 2 * as_is + ALIKE + drift)
    return is_near and is_hurt and moved > chance + ALIKE


@dataclass(frozen=True)
class NumberForms:
    """`sound` summarises the source and the repaired target. No broken cell is `impossible`."""

    broken: NumberProfile
    sound: tuple[NumberProfile, ...]
    impossible: Ranges

    def may_be_mended(self, cells: Floats) -> bool:
        """A quick test, which most honest batches fail."""
        known = np.sort(cells[np.isfinite(cells)])
        if len(known) < FEWEST_CELLS:
            return False
        if self.impossible and _has_impossible(within(known, self.impossible)):
            return True
        low, high = self._fitting
        return (
            bool(low <= known[len(known) // 2] <= high) and _distance(self._steps[0], known) > ALIKE
        )

    def are_mended(self, cells: Floats, repaired: Floats, by_shape: bool) -> bool:
        is_known = np.isfinite(cells)
        x, y = np.sort(cells[is_known]), np.sort(repaired[is_known & np.isfinite(repaired)])
        if self.impossible and _has_impossible(within(x, self.impossible)):
            return True
        writing = self._writing(x)
        if writing < -DECISIVE / 2 or not len(y):
            return False
        moved, *distances = (_distance(steps, x) for steps in self._steps)
        as_is, after = min(distances), min(_distance(steps, y) for steps in self._steps[1:])
        is_nearer = as_is < max(after, moved)
        if writing > DECISIVE and is_nearer and moved > _chance(len(x)) / 2 + ALIKE:
            return True
        if not by_shape:
            return False
        is_thrown_out = np.mean(self._beyond(y) > 0) >= 0.5
        drift = 0.0 if is_thrown_out else self._drift
        has_shape = _has_the_sources_shape((as_is, after, moved), drift, len(x))
        spread = self._lead_in_spread(x, y)
        if has_shape and spread > -0.01 and _can_show_a_shape(cells[is_known]):
            return True
        is_inside = np.mean(self._beyond(x) > 0) <= 0.05
        return bool(
            is_thrown_out and is_inside and moved > APART and spread > APART + 2 / len(x) ** 0.5
        )

    def spoiled(self, cells: Floats, served: Floats) -> Any:
        """The cells of a mended batch that would be changed, and are not plainly still broken."""
        with np.errstate(invalid="ignore"):
            is_changed = np.isfinite(cells) & ~(np.abs(served - cells) <= 1e-6 * np.abs(cells))
        if all(summary.whole for summary in self.sound):
            is_changed &= served != np.floor(cells + 0.5)
        source, broken = self.sound[0], self.broken
        is_broken = within(cells, (fitting_range(broken),)) & (self._beyond(cells) > 0)
        overlap = (source.weights + source.gaps)[
            in_range_of(source.values, broken)
        ].sum() / source.total
        could_be_sound = within(cells, (fitting_range(source),)) & (overlap > RARE_OVERLAP)
        is_broken |= in_range_of(cells, broken) & ~could_be_sound
        return is_changed & ~is_broken

    def are_strays(self, cells: Floats, served: Floats, is_spoiled: Any) -> bool:
        """Whether the spoiled cells are few beside the spared ones, and unlike any the source held.

        They fit neither form, so nothing says that they would be better off as they stand.
        """
        is_spared = np.isclose(served, cells, 1e-6, 0) & (cells != 0)
        are_few = np.count_nonzero(is_spoiled) <= MOST_STRAYS * np.count_nonzero(is_spared)
        return bool(are_few and not in_range_of(cells[is_spoiled], self.sound[0]).any())

    @cached_property
    def _steps(self) -> list[tuple[Floats, Floats, Floats]]:
        """For the broken form and then the sound ones: each kept value v, F(v-) and F(v)."""
        return [(s.values, *s.rank_intervals()) for s in (self.broken, *self.sound)]

    @cached_property
    def _drift(self) -> float:
        return distance(self.sound[0], self.sound[-1])

    @cached_property
    def _ends(self) -> tuple[float, float]:
        return min(s.values[0] for s in self.sound), max(s.values[-1] for s in self.sound)

    @cached_property
    def _fitting(self) -> tuple[float, float]:
        lows, highs = zip(*map(fitting_range, self.sound), strict=True)
        return min(lows), max(highs)

    def _beyond(self, cells: Floats) -> Floats:
        """How far each cell is outside all sound values, allowing for float32."""
        low, high = self._ends
        return np.maximum(np.maximum(low - cells, cells - high) - 1e-6 * np.abs(cells), 0)

    def _lead_in_spread(self, x: Floats, y: Floats) -> float:
        """How much nearer, in logarithms, the spread of `x` is to a sound one than that of `y`.

        Another season moves a column, but leaves its spread about as it was.
        """
        ranks = np.array([0.1, 0.9])
        widths = np.array([np.ptp(s.quantiles(ranks)) for s in self.sound])
        own = [np.ptp(np.quantile(cells, ranks)) for cells in (x, y)]
        if not (widths.all() and all(own)):
            return 0.0
        as_is, after = (np.abs(np.log(width / widths)).min() for width in own)
        return float(after - as_is)

    def _writing(self, cells: Floats) -> float:
        """The log Bayes factor, sound against broken, of where the distinct values' digits end."""
        factors = self._factors[_last_digits(np.unique(cells[cells != 0]))]
        return float(factors.sum()) if len(factors) and abs(factors.mean()) >= EACH else 0.0

    @cached_property
    def _factors(self) -> Floats:
        def shares(summary: NumberProfile) -> Floats:
            values = real_values(summary)
            places = _last_digits(values[values != 0])
            counts = np.bincount(places, minlength=MOST_DECIMALS + 4)
            # A few values say little of how later ones will be written.
            return (counts + 1) / (counts.sum() + len(counts))

        if any(len(real_values(s)) < s.n_distinct / 2 for s in (self.broken, self.sound[0])):
            return np.zeros(MOST_DECIMALS + 4)  # Its values were rounded to be saved.
        factors = np.log(np.max([shares(s) for s in self.sound], axis=0) / shares(self.broken))
        return np.where(np.abs(factors) < 1, 0, factors)  # Smaller factors are sampling noise.


def _last_digits(values: Floats) -> Any:
    """0 for a multiple of 100, 1 for one of 10, and so on, up to one past `MOST_DECIMALS`."""
    scaled = np.clip(values, -1e100, 1e100)[:, None] * 10.0 ** np.arange(-2, MOST_DECIMALS + 1)
    is_whole = np.abs(scaled - np.rint(scaled)) <= np.minimum(2e-7 * np.abs(scaled), 1e-3)
    return np.c_[is_whole, np.ones(len(values), bool)].argmax(axis=1)


def _distance(steps: tuple[Floats, Floats, Floats], ordered: Floats) -> float:
    """The Kolmogorov-Smirnov distance, at the values where a small summary is exact."""
    values, below, at_most = steps
    slack = 2.0**-23 * np.abs(values)
    gaps = (
        ordered.searchsorted(values - slack) / len(ordered) - below,
        ordered.searchsorted(values + slack, "right") / len(ordered) - at_most,
    )
    return float(np.abs(gaps).max())


@dataclass(frozen=True)
class LevelForms:
    """The same for levels."""

    broken: LevelProfile
    sound: tuple[LevelProfile, ...]
    impossible: frozenset[str]

    def may_be_mended(self, cells: Levels) -> bool:
        """A quick test, which most honest batches fail."""
        known = cells[cells.codes >= 0]
        if len(known.codes) < FEWEST_CELLS:
            return False
        if self._has_impossible(known):
            return True
        # Shares that drifted in fitting may drift back with the season, which proves nothing.
        least = _chance(len(known.codes)) + ALIKE
        return self._drift <= APART and _variation(self.broken, known) > least

    def are_mended(self, cells: Levels, repaired: Levels, by_shape: bool) -> bool:
        known = cells[cells.codes >= 0]
        if self._has_impossible(known):
            return True
        if not (by_shape and _can_show_a_shape(known.codes)):
            return False
        as_is, after = (min(_variation(s, own) for s in self.sound) for own in (known, repaired))
        distances = as_is, after, _variation(self.broken, known)
        return _has_the_sources_shape(distances, self._drift, len(known.codes))

    def _has_impossible(self, known: Levels) -> bool:
        places = dict.fromkeys(self.impossible, 1)
        return bool(places) and _has_impossible(known.places(places, 0, 0))

    @cached_property
    def _drift(self) -> float:
        return distance(*self.sound)

    def spoiled(self, cells: Levels, served: Levels) -> Any:
        is_sound = cells.places(dict.fromkeys(self.sound[0].names, 1), 0, 0) > 0
        same = served.recoded(cells.names, keep_others=False).codes == cells.codes
        return is_sound & ~same

    def are_strays(self, cells: Levels, served: Levels, is_spoiled: Any) -> bool:
        return False


def _variation(summary: LevelProfile, cells: Levels) -> float:
    """The total variation distance."""
    counts = np.bincount(cells.codes[cells.codes >= 0], minlength=len(cells.names))
    return float(
        1 - np.minimum(counts / max(counts.sum(), 1), summary.shares_of(cells.names)).sum()
    )

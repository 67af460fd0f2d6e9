"""How a column's numbers are written: their digits, and the grid that they lie on.

Another population is written as the source is. A conversion seldom is, until it is undone.
"""

from typing import NamedTuple

import numpy as np

from sourceward._data.column_profile import NumberProfile
from sourceward._fit.repair.measures import row_means
from sourceward._value import Floats

# Wide enough for float32's rounding.
PRECISION = 2e-7
# A number with this many significant digits counts as not rounded, since float32 has no more.
ALL_DIGITS = 7
# Two steps are one if they agree to this part, since a step is read from rounded values.
STEP_SLACK = 0.01
# Stray cells must not hide a grid.
STRAYS = 0.05
# At even ranks, a counter's values could all be multiples of 2 or 5 by chance.
_SAMPLED_RANKS = np.sort(np.sqrt(np.arange(32) * 1000 + 2) % 1)
SAMPLED = len(_SAMPLED_RANKS)


def sampled_values(profile: NumberProfile) -> Floats:
    """Values that cells hold, from all over the range. Zero is NaN, since it is on every grid."""
    values = profile.values[profile.rank_intervals()[1].searchsorted(_SAMPLED_RANKS)]
    return np.where(values == 0, np.nan, values)


class Writing(NamedTuple):
    """Each field has an entry for each row of sampled values.

    Attributes
    ----------
    digits, most_digits
        The mean number of significant digits, and the most but for strays.
    place, finest
        The mean power of ten at which a value's digits end, and the lowest but for strays.
    fives
        The share of values whose last digit is 5, as prices and halves have it.
    """

    digits: Floats
    most_digits: Floats
    place: Floats
    finest: Floats
    fives: Floats

    @staticmethod
    def of(values: Floats) -> "Writing":
        sizes = np.abs(np.where(values == 0, np.nan, values))
        power = np.floor(np.log10(sizes * (1 + PRECISION)))
        counts = (sizes / 10**power)[..., None] * 10.0 ** np.arange(ALL_DIGITS)
        is_whole = np.abs(counts - np.rint(counts)) <= PRECISION / 2 * counts
        is_whole[..., -1] = True
        ends = is_whole.argmax(axis=-1)
        last = np.rint(np.take_along_axis(counts, ends[..., None], -1)[..., 0]) % 10
        digits = ends + 1 + 0 * power
        place = power + 1 - digits
        finest, most = (_past_strays(side) for side in (place, -digits))
        fives = row_means((last == 5) + 0 * power)
        return Writing(row_means(digits), -most, row_means(place), finest, fives)

    def rounding_errors(self, values: Floats) -> Floats:
        """How far each value may be from the one that was rounded to it."""
        by_digits = np.floor(np.log10(np.abs(values))) + 1 - self.most_digits[..., None]
        return 10 ** np.maximum(self.finest[..., None], by_digits) / 2 * (1 - 1e-6)


def _past_strays(values: Floats) -> Floats:
    """The lowest in each row but for a few."""
    at = (STRAYS * (~np.isnan(values)).sum(axis=-1)).astype(int)
    return np.take_along_axis(np.sort(values, axis=-1), at[..., None], -1)[..., 0]


def decimal_step(profile: NumberProfile) -> float:
    """The power of ten to which the values are rounded, or 0 if they are not."""
    with np.errstate(all="ignore"):
        writing = Writing.of(sampled_values(profile))
    return float(10**writing.finest) if writing.most_digits < ALL_DIGITS else 0.0


def grid_step(profile: NumberProfile) -> float:
    """The gap that nearly all gaps between values are multiples of, round or not; or 0."""
    gaps = np.diff(profile.values)
    if len(gaps) and profile.between is None:
        held = np.minimum(profile.weights[1:], profile.weights[:-1])
        order = np.argsort(gaps)
        small = gaps[order[np.cumsum(held[order]).searchsorted(STRAYS * held.sum())]]
        counts = np.rint(gaps / small)
        fits = (counts > 0) & (np.abs(gaps / small - counts) < STEP_SLACK)
        if held @ fits >= (1 - STRAYS) * held.sum():
            return float(f"{gaps[fits].sum() / counts[fits].sum():.9g}")
    return decimal_step(profile)


def landing(hits: Floats, chances: Floats) -> Floats:
    """The mean log likelihood ratio of aiming at a grid half of the time, against never."""
    return row_means(np.log(0.5 + 0.5 * hits / np.clip(chances, 1e-3, 1)))

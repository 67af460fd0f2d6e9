"""A profile is saved to be shared, so the values that could name a person stay out of it."""

from collections.abc import Collection

import numpy as np
from msgspec.structs import replace

from sourceward._profiles.distances import Summary
from sourceward._profiles.levels import IDENTIFIER_FEWEST_LEVELS, LevelProfile
from sourceward._profiles.numbers import NumberProfile
from sourceward._profiles.table_profile import TableProfile
from sourceward._tables.schema import Name

# Record numbers are long and hardly repeat. Shorter ones, like a row counter, name nobody.
LEAST_RECORD_NUMBER, MOST_ROWS_A_NUMBER = 10_000, 1.1
BLURRED_TOGETHER = 5


def without_identifiers(profile: TableProfile, spared: Collection[Name]) -> TableProfile:
    summaries, hidden = [], set()
    for name, kind in profile.schema.features.items():
        summary: Summary | None = profile[name]
        if isinstance(summary, LevelProfile) and name not in spared:
            if summary.looks_like_identifiers(profile.n_rows):
                summary = summary.compressed(0)
                hidden.add(name)
        elif kind == "number" and _are_record_numbers(profile[name], profile):
            summary = _blurred(profile[name])
        summaries.append(summary)
    columns = tuple(
        replace(c, levels=None) if c.name in hidden else c for c in profile.schema.columns
    )
    return replace(
        profile, schema=replace(profile.schema, columns=columns), summaries=tuple(summaries)
    )


def _are_record_numbers(summary: NumberProfile, profile: TableProfile) -> bool:
    if not summary.whole or summary.n_distinct <= IDENTIFIER_FEWEST_LEVELS:
        return False
    is_blurred = (summary.values != np.rint(summary.values)).any()
    rows_a_number = summary.weights.mean() * profile.n_rows / profile.weight
    is_long = LEAST_RECORD_NUMBER <= summary.values[-1] < 2**64
    return bool(is_long and rows_a_number <= MOST_ROWS_A_NUMBER and not is_blurred)


def _blurred(summary: NumberProfile) -> NumberProfile:
    """The distribution, at fractions between the numbers. They may be amounts, and be mapped."""
    values, total = summary.values, summary.total
    at = np.arange(BLURRED_TOGETHER - 1, len(values) - BLURRED_TOGETHER, BLURRED_TOGETHER)
    low, high = (
        end + (end - inner) / BLURRED_TOGETHER
        for end, inner in (values[[0, BLURRED_TOGETHER]], values[[-1, -1 - BLURRED_TOGETHER]])
    )
    low = max(low, 0) if values[0] > 0 else low
    knots = np.floor(np.r_[low - 0.5, (values[at] + values[at + 1]) / 2, high]) + 0.5
    knots, first = np.unique(knots, return_index=True)
    lower, upper = summary.rank_intervals()
    ranks = np.r_[0, (upper[at] + lower[at + 1]) / 2, 1][first]
    # A knot needs some weight of its own.
    weights = np.full(len(knots), total * 1e-15)
    return NumberProfile(knots, weights, summary.missing, True, np.diff(ranks, prepend=0) * total)

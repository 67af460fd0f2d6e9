"""A profile is saved to be shared, so the values that could name a person stay out of it."""

from collections.abc import Collection

import numpy as np
from msgspec.structs import replace

from sourceward._profiles.distances import Summary
from sourceward._profiles.numbers import NumberProfile, merge_numbers
from sourceward._profiles.table_profile import TableProfile
from sourceward._tables.schema import Name

# A column names people if most of its cells hold values that only a few rows share.
FEW_ROWS, FEWEST_VALUES = 5, 20
# Shorter numbers, like a row counter, name nobody. Longer ones are no integers.
RECORD_NUMBERS = 10_000, 2**64
BLURRED_TOGETHER = 5


def without_identifiers(profile: TableProfile, spared: Collection[Name]) -> TableProfile:
    summaries, types = [], dict(profile.schema.types)
    few = FEW_ROWS * profile.weight / max(profile.n_rows, 1)
    for name, kind in profile.schema.features.items():
        summary = profile[name]
        if kind == "category" and name not in spared and name in types:
            is_hidden = _is_mostly_rare(summary, few)
            summary = summary.compressed(0) if is_hidden else summary
            # A dtype lists the levels of the whole table that these rows were picked from.
            if is_hidden or len(types[name].levels or ()) > max(profile.n_rows, FEWEST_VALUES):
                types[name] = replace(types[name], levels=None)
        elif kind == "number" and _are_long_integers(summary) and _is_mostly_rare(summary, few):
            summary = _with_rare_values_blurred(summary, few)
        summaries.append(summary)
    schema = replace(profile.schema, columns=tuple(types.values()))
    return replace(profile, schema=schema, summaries=tuple(summaries))


def _is_mostly_rare(summary: Summary, few: float) -> bool:
    """The commonest value is set aside, since it may stand for all the unknown ones."""
    weights = np.sort(summary.weights)[:-1]
    rare = weights[weights <= few]
    return len(rare) >= FEWEST_VALUES and rare.sum() > weights.sum() / 2


def _are_long_integers(summary: NumberProfile) -> bool:
    values = summary.values
    is_whole = len(values) and (values == np.rint(values)).all()
    return bool(is_whole and RECORD_NUMBERS[0] <= values[-1] < RECORD_NUMBERS[1])


def _with_rare_values_blurred(summary: NumberProfile, few: float) -> NumberProfile:
    is_common = summary.weights > few
    blurred = _blurred(summary.without(is_common))
    common = NumberProfile(summary.values[is_common], summary.weights[is_common], 0.0, True)
    return merge_numbers([blurred, common])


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

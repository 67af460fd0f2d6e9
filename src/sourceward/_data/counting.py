"""The profile of a long column without sorting it: knots from a sample, then one counting pass."""

from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sourceward._compiled.knot_index import index_knots
from sourceward._data.number_profile import (
    COMPRESSED_KNOTS,
    EXACT_VALUES,
    LARGEST,
    NumberProfile,
    are_whole,
    merge_numbers,
    profile_numbers,
    rank_grid,
)
from sourceward._value import Floats, Integers

# Shorter columns are sorted, which then costs no more than sampling and indexing do.
LEAST_ROWS = 2**19
SAMPLE_ROWS = 2**16
# A sample says little about the cells beyond this rank at either end, so those are all sorted.
TAIL = 0.001


def profile_long_column(values: NDArray[Any], kernels: Any) -> NumberProfile:
    """Every cell is counted, so the sample decides only how evenly the knots lie."""
    if len(values) < LEAST_ROWS or values.dtype not in (np.float32, np.float64):
        return profile_numbers(values)
    sample = _sorted_sample(values)
    if len(sample) < SAMPLE_ROWS / 2:  # Mostly missing cells, which sort quickly.
        return profile_numbers(values)
    knots = sample[np.concatenate([[True], sample[1:] != sample[:-1]])]
    may_be_exact = len(knots) <= EXACT_VALUES
    if not may_be_exact:
        # Twice as many as are kept, so that chance leaves no gap wider than a sort's.
        ranks = rank_grid(2 * COMPRESSED_KNOTS)
        ranks = ranks[(ranks >= TAIL) & (ranks <= 1 - TAIL)]
        knots = np.unique(sample[(ranks * (len(sample) - 1)).astype(int)])
    if kernels:
        at, between, rest = _counted(values, knots, may_be_exact, kernels)
    else:
        at, between, rest = _counted_by_sorting(values, knots, may_be_exact)
    is_whole = are_whole(knots) and (may_be_exact or are_whole(values[~np.isnan(values)]))
    gaps = None if may_be_exact else np.concatenate([[0.0], between])
    counted = NumberProfile(knots, at.astype(np.float64), 0.0, is_whole, gaps)
    merged = merge_numbers([counted, profile_numbers(rest)])
    return merged if may_be_exact else merged.compressed(refinements=1)


@cache
def _places() -> Floats:
    """One at random in each stretch of the rows, so that no period in them misleads the sample."""
    return (np.arange(SAMPLE_ROWS) + np.random.default_rng(0).random(SAMPLE_ROWS)) / SAMPLE_ROWS


def _sorted_sample(values: NDArray[Any]) -> Floats:
    sample = np.sort(values[(_places() * len(values)).astype(np.intp)]).astype(np.float64)
    return sample[sample.searchsorted(-LARGEST) : sample.searchsorted(LARGEST, "right")]


def _counted(
    values: NDArray[Any], knots: Floats, only_at_knots: bool, kernels: Any
) -> tuple[Integers, Integers, NDArray[Any]]:
    """The number of cells at each knot and between each two, and the cells that are left."""
    counts = np.zeros(2 * len(knots) + 2, np.min_scalar_type(len(values)))
    rest = np.empty_like(values)
    left = kernels.count_at_knots(values, counts, rest, only_at_knots, *index_knots(knots))
    return counts[3::2], counts[2:-2:2], rest[:left]


def _counted_by_sorting(
    values: NDArray[Any], knots: Floats, only_at_knots: bool
) -> tuple[Integers, Integers, NDArray[Any]]:
    ordered, own = np.sort(values), knots.astype(values.dtype)
    first, past = ordered.searchsorted(own), ordered.searchsorted(own, "right")
    counted = np.column_stack([first, past]).ravel() if only_at_knots else [first[0], past[-1]]
    return past - first, first[1:] - past[:-1], np.concatenate(np.split(ordered, counted)[::2])

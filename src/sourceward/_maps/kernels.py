"""Compiled twins of the maps' NumPy code. Importing this loads numba, so small jobs never do."""

from collections.abc import Callable
from typing import Any

import numba
import numpy as np
from numba import uint64

from sourceward._maps import dice

_LONGEST_SCAN = 8


def _compiled(function: Callable[..., Any]) -> Any:
    try:
        return numba.njit(nogil=True, cache=True)(function)
    except RuntimeError:  # No folder for the cache can be written.
        return numba.njit(nogil=True)(function)


_scramble = numba.njit(inline="always")(dice.scramble)
_roll = numba.njit(inline="always")(dice.roll)


@_compiled
def map_numbers(
    values: Any, out: Any, segments: Any, low: float, high: float, whole: bool,
    first: Any, centre: float, floor: float, shift: int, side: int,
) -> None:  # fmt: skip
    floor_bits = np.float64(floor).view(np.int64)
    one = uint64(1)
    for row in range(len(values)):
        value: Any = np.float64(values[row])
        if value != value:
            out[row] = value
            continue
        value = min(max(value, low), high)
        offset = value - centre
        away: Any = min(
            (np.float64(abs(offset) + floor).view(np.int64) - floor_bits) >> shift, side - 1
        )
        cell = uint64(side + (away ^ -np.int64(offset < 0)))
        at, past = uint64(first[cell]), uint64(first[cell + one])
        while past - at > _LONGEST_SCAN:
            middle = (at + past) >> one
            if value >= segments[middle + one, 0]:
                at = middle + one
            else:
                past = middle
        # One step without a branch settles most values, and is never mispredicted.
        at += uint64(value >= segments[at + one, 0])
        while value >= segments[at + one, 0]:
            at += one
        image = segments[at, 1] + segments[at, 2] * (value - segments[at, 0])
        image = min(image, segments[at + one, 1])
        out[row] = np.floor(image + 0.5) if whole else image


@_compiled
def add_number_key(
    values: Any, total: Any, low: float, high: float, scale: float, multiplier: int
) -> None:
    for row in range(len(values)):
        value = np.float64(values[row])
        step = np.int64((min(max(value, low), high) - low) * scale) + 1 if value == value else 0
        total[row] += step * multiplier


@_compiled
def add_level_key(codes: Any, total: Any, terms: Any) -> None:
    for row in range(len(codes)):
        total[row] += terms[codes[row]]


@_compiled
def scramble_keys(total: Any) -> None:
    for row in range(len(total)):
        total[row] = _scramble(total[row])


@_compiled
def draw_levels(
    codes: Any, keys: Any, out: Any, multiplier: int, offset: int,
    starts: Any, stops: Any, limits: Any, destinations: Any,
) -> None:  # fmt: skip
    one = uint64(1)
    for row in range(len(codes)):
        rolled = _roll(keys[row], multiplier, offset)
        at = uint64(starts[codes[row]])
        options = uint64(stops[codes[row]]) - at
        while options > 2:
            half = options >> one
            at += half * uint64(rolled >= limits[at + half - one])
            options -= half
        out[row] = destinations[at + uint64(rolled >= limits[at])]

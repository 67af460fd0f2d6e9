"""Compiled twins of the maps' NumPy code. Importing this loads numba, so small jobs never do."""

from collections.abc import Callable
from typing import Any

import numba
import numpy as np
from numba import uint64

from sourceward._compiled.hashing import MODULUS, scramble

_RUN = 512


def _compiled(function: Callable[..., Any]) -> Any:
    try:
        return numba.njit(nogil=True, cache=True)(function)
    except RuntimeError:  # No folder for the cache can be written.
        return numba.njit(nogil=True)(function)


_scramble = numba.njit(inline="always")(scramble)


@_compiled
def map_numbers(
    values: Any, out: Any, segments: Any, low: float, high: float, whole: bool,
    first: Any, starts: Any, centre: float, floor: float, shift: int, side: int,
) -> None:  # fmt: skip
    """In short runs: finding cells is a pass of its own so that it compiles to vector code."""
    one, table = uint64(1), segments.ravel()
    clipped, cells = np.empty(_RUN), np.empty(_RUN, np.uint64)
    for start in range(0, len(values), _RUN):
        run, written = values[start : start + _RUN], out[start : start + _RUN]
        _find_cells(run, clipped, cells, low, high, centre, floor, shift, side)
        for row in range(len(run)):
            value, cell = clipped[row], cells[row]
            at = uint64(first[cell])
            # Most cells hold one knot or none, so one step without a branch settles them.
            at += uint64(value >= starts[at + one])
            if value >= starts[at + one]:
                past = uint64(first[cell + one])
                while at < past:
                    middle = (at + past) >> one
                    at, past = (
                        (middle + one, past) if value >= starts[middle + one] else (at, middle)
                    )
            at *= uint64(3)
            image = table[at + one] + table[at + uint64(2)] * (value - table[at])
            ceiling = table[at + uint64(4)]
            clipped[row] = ceiling if image > ceiling else image
        if whole:
            for row in range(len(run)):
                clipped[row] = np.floor(clipped[row] + 0.5)
        for row in range(len(run)):
            written[row] = clipped[row]


@_compiled
def _find_cells(
    values: Any, clipped: Any, cells: Any, low: float, high: float,
    centre: float, floor: float, shift: int, side: int,
) -> None:  # fmt: skip
    floor_bits, by, last = np.float64(floor).view(np.uint64), uint64(shift & 63), uint64(side - 1)
    for row in range(len(values)):
        value: Any = np.float64(values[row])
        value = low if value < low else value
        value = high if value > high else value
        offset = value - centre
        away: Any = min((np.float64(abs(offset) + floor).view(np.uint64) - floor_bits) >> by, last)
        clipped[row], cells[row] = value, last - away if offset < 0 else uint64(side) + away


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
        rolled = np.int64(
            (uint64(keys[row]) * uint64(multiplier) + uint64(offset)) % uint64(MODULUS)
        )
        at = uint64(starts[codes[row]])
        # The likeliest options come first, so two steps without a branch settle most rows.
        at += uint64(rolled >= limits[at])
        at += uint64(rolled >= limits[at])
        if rolled >= limits[at]:
            last = uint64(stops[codes[row]]) - one
            while at < last:
                middle = (at + last) >> one
                at, last = (middle + one, last) if rolled >= limits[middle] else (at, middle)
        out[row] = destinations[at]

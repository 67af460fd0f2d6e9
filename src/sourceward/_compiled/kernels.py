"""Importing this loads numba, so small jobs never do.

Each loop goes in short runs and several passes. A pass then compiles to vector code, or to code
without the branches that the compiler would otherwise merge and the processor mispredict.
"""

from collections.abc import Callable
from typing import Any

import numba
import numpy as np
from numba import uint64

from sourceward._compiled import MODULUS, scramble

_RUN = 512


def _compiled(function: Callable[..., Any]) -> Any:
    try:
        return numba.njit(nogil=True, cache=True)(function)
    except RuntimeError:  # No folder for the cache can be written.
        return numba.njit(nogil=True)(function)


def _inlined(function: Callable[..., Any]) -> Any:
    return numba.njit(inline="always")(function)


_scramble = _inlined(scramble)


@_compiled
def map_numbers(
    values: Any, out: Any, segments: Any, low: float, high: float, whole: bool,
    first: Any, starts: Any, centre: float, floor: float, shift: int, side: int,
) -> None:  # fmt: skip
    one, table = uint64(1), segments.ravel()
    clipped, cells, places = np.empty(_RUN), np.empty(_RUN, np.uint64), np.empty(_RUN, np.uint64)
    for start in range(0, len(values), _RUN):
        run, written = values[start : start + _RUN], out[start : start + _RUN]
        _find_cells(run, clipped, cells, low, high, centre, floor, shift, side)
        _guess_places(clipped, cells, places, len(run), first, starts)
        for row in range(len(run)):
            value, at = clipped[row], places[row]
            if value >= starts[at + one]:
                at = _searched(value, at, uint64(first[cells[row] + one]), starts)
            at *= uint64(3)
            image = table[at + one] + table[at + uint64(2)] * (value - table[at])
            ceiling = table[at + uint64(4)]
            image = ceiling if image > ceiling else image
            written[row] = np.floor(image + 0.5) if whole else image


@_compiled
def count_at_knots(
    values: Any, counts: Any, rest: Any, only_at_knots: bool,
    first: Any, starts: Any, centre: float, floor: float, shift: int, side: int,
) -> int:  # fmt: skip
    """`counts[2k + 1]` is of the k-th knot, from 1, and `counts[2k]` of the gap after it.

    Cells that are not counted go to `rest`, and their number is returned.
    """
    one, left, low, high = uint64(1), 0, starts[0], starts[-2]
    wide, cells, places = np.empty(_RUN), np.empty(_RUN, np.uint64), np.empty(_RUN, np.uint64)
    for start in range(0, len(values), _RUN):
        run = values[start : start + _RUN]
        _find_cells(run, wide, cells, -np.inf, np.inf, centre, floor, shift, side)
        _guess_places(wide, cells, places, len(run), first, starts)
        for row in range(len(run)):
            value, at = wide[row], places[row]
            if value >= starts[at + one]:
                at = _searched(value, at, uint64(first[cells[row] + one]), starts)
            is_knot = value == starts[at]
            if (value >= low) & (value <= high) & (is_knot >= only_at_knots):
                counts[at + at + uint64(is_knot)] += 1
            else:
                rest[left] = value
                left += 1
    return left


@_compiled
def _guess_places(values: Any, cells: Any, places: Any, rows: int, first: Any, starts: Any) -> None:
    """Most cells hold one knot or none, so one step without a branch settles them."""
    for row in range(rows):
        at = uint64(first[cells[row]])
        places[row] = at + uint64(values[row] >= starts[at + uint64(1)])


@_inlined
def _searched(value: float, at: Any, past: Any, starts: Any) -> Any:
    one = uint64(1)
    while at < past:
        middle = (at + past) >> one
        at, past = (middle + one, past) if value >= starts[middle + one] else (at, middle)
    return at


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
    guide: Any, shift: int, limits: Any, destinations: Any,
) -> None:  # fmt: skip
    """`guide[code, roll >> shift]` is the first option that such a roll can take."""
    one, modulus, low_bits = uint64(1), uint64(MODULUS), uint64(2**32 - 1)
    factor, by, rolls = uint64(multiplier) & low_bits, uint64(shift & 63), np.empty(_RUN, np.uint64)
    for start in range(0, len(codes), _RUN):
        run, own = codes[start : start + _RUN], keys[start : start + _RUN]
        written = out[start : start + _RUN]
        for row in range(len(run)):
            # The modulus is 2**31 - 1, so a remainder is the sum of the 31-bit parts.
            total = (uint64(own[row]) & low_bits) * factor + uint64(offset)
            total = (total & modulus) + (total >> uint64(31))
            rolls[row] = total - modulus if total >= modulus else total
        for row in range(len(run)):
            rolled, part = np.int64(rolls[row]), rolls[row] >> by
            at = uint64(guide[run[row], part])
            while rolled >= limits[at]:
                at += one
            written[row] = destinations[at]


@_compiled
def count_levels(codes: Any, counts: Any) -> None:
    for row in range(len(codes)):
        counts[uint64(codes[row] + 1)] += 1


@_compiled
def copy_cells(cells: Any, into: Any) -> None:
    for row in range(cells.shape[0]):
        for column in range(cells.shape[1]):
            into[row, column] = cells[row, column]

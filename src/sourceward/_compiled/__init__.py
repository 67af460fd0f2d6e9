"""When to use the compiled loops of `kernels`, and what they share with their NumPy twins.

Each kernel gives exactly the answer of its NumPy code. Both use the arithmetic of the row hash
that is defined here. Importing this module does not load numba.
"""

import sys
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from sourceward._errors import is_installed
from sourceward._value import Floats, Integers

# Loading numba and its cache takes about as long as NumPy needs for this many cells.
CELLS_TO_LOAD_KERNELS = 2_000_000
ROWS_TO_USE_KERNELS = 5_000
# The `gain` of the kernels that copy and count, which NumPy also does fairly quickly.
SMALL_GAIN = 0.1

MODULUS = 2**31 - 1
SCRAMBLE_ADDEND = 1_013_904_223

CELLS_A_SIDE = 16_384


def kernels_for(rows: int, columns: int, gain: float = 1.0) -> Any:
    """The module of kernels, or None for a job that is too small to be worth it.

    `gain` is what they save on a cell, as a share of what they save in mapping one.
    """
    cells = rows * columns * gain
    loaded = "sourceward._compiled.kernels" in sys.modules
    if rows < ROWS_TO_USE_KERNELS or not (loaded or cells >= CELLS_TO_LOAD_KERNELS):
        return None
    if not is_installed("numba"):
        return None
    from sourceward._compiled import kernels

    return kernels


def scramble(total: Any) -> Any:
    """Mix a row's sum into its key. Like `roll`, it takes integers, arrays and expressions."""
    key = total % MODULUS
    key = (key * key + SCRAMBLE_ADDEND) % MODULUS
    return (key * key + SCRAMBLE_ADDEND) % MODULUS


def roll(key: Any, multiplier: int, offset: int) -> Any:
    return (key * multiplier + offset) % MODULUS


class KnotIndex(NamedTuple):
    """A table that takes a number straight to the few knots near it.

    The high bits of a float grow with its logarithm. Taken of the distance from a centre, they make
    cells that are narrow where knots crowd and wide in the tails. `first[c]` knots lie in cells
    before c. `starts` is the knots, padded as a map's segments are.
    """

    first: NDArray[np.uint16]
    starts: Floats
    centre: float
    floor: float
    shift: int
    side: int


def index_knots(knots: Floats) -> KnotIndex:
    side = int(min(CELLS_A_SIDE, 64 * len(knots)))
    centres = {float(knots[len(knots) // 2]), float(knots[0]), float(knots[-1]), 0.0}
    grids = (
        _grid(knots, centre, share, side) for centre in sorted(centres) for share in (0.01, 0.5)
    )
    cells, centre, floor, shift = min(grids, key=lambda grid: _crowding(grid[0]))
    first: Any = np.zeros(2 * side + 1, np.uint16 if len(knots) < 2**16 else np.uint32)
    np.cumsum(np.bincount(cells, minlength=2 * side), out=first[1:], dtype=first.dtype)
    return KnotIndex(
        first, np.concatenate([knots[:1], knots, [np.nan]]), centre, floor, shift, side
    )


def _grid(
    knots: Floats, centre: float, share: float, side: int
) -> tuple[Integers, float, float, int]:
    """Each knot's cell, if cells are about even as far out as the nearest `share` of the knots."""
    with np.errstate(over="ignore"):
        offsets = knots - centre
        sizes = np.abs(offsets)
        nearest = min(len(knots) - 1, 1 + int(len(knots) * share))
        floor = float(np.partition(sizes, nearest)[nearest]) or 1.0
        steps = (sizes + floor).view(np.int64) - np.float64(floor).view(np.int64)
    shift = int(steps.max() // side).bit_length()
    away = np.minimum(steps >> shift, side - 1)
    return side + np.where(offsets < 0, -1 - away, away), centre, floor, shift


def _crowding(cells: Integers) -> int:
    """Grows with the number of knots that share a cell, and with how many do."""
    return sum(int(np.count_nonzero(cells[k:] == cells[:-k])) for k in (1, 2, 4, 8, 16, 32))

"""Compiled twins of the loops over many rows. Each gives the very answer of its NumPy code."""

import sys
from typing import Any

# Loading numba and its cache takes about as long as NumPy needs for this many cells.
CELLS_TO_LOAD_KERNELS = 2_000_000
ROWS_TO_USE_KERNELS = 5_000
# Copying and counting are fairly quick in NumPy too.
SMALL_GAIN = 0.1


def kernels_for(rows: int, columns: int, gain: float = 1.0) -> Any:
    """The module of kernels, or None for a job that is too small to be worth it.

    `gain` is what they save on a cell, as a share of what they save in mapping one.
    """
    cells = rows * columns * gain
    loaded = "sourceward._compiled.kernels" in sys.modules
    if rows < ROWS_TO_USE_KERNELS or not (loaded or cells >= CELLS_TO_LOAD_KERNELS):
        return None
    from sourceward._compiled import kernels

    return kernels

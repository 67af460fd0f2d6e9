"""Ranges of cells that a repair spares, because they are sound as they stand."""

from collections.abc import Sequence
from functools import reduce
from numbers import Real
from typing import Any

import numpy as np

from sourceward._errors import InputError
from sourceward._runtime.steps.expressions import Constant, Expression, choose

# Each is a lowest and a highest value, both included.
Ranges = tuple[tuple[float, float], ...]


def within(cells: Any, ranges: Ranges) -> Any:
    """For an array of cells or one cell. A missing one is within no range."""
    return reduce(
        np.logical_or, ((low <= cells) & (cells <= high) for low, high in ranges), np.False_
    )


def if_within(
    cell: Expression, ranges: Ranges, then: Expression, otherwise: Expression
) -> Expression:
    """The same choice as `within` makes, for exports."""
    tests = [is_between(cell, low, high) for low, high in ranges]
    return if_any(tests, then, otherwise)


def if_any(tests: Sequence[Expression], then: Expression, otherwise: Expression) -> Expression:
    if not tests:
        return otherwise
    return choose(reduce(lambda a, b: a.combined("either", b), tests), then, otherwise)


def is_between(cell: Expression, low: float, high: float) -> Expression:
    is_high_enough = Constant("number", low).combined("at_most", cell)
    return choose(is_high_enough, cell, Constant("number", None)).combined("at_most", high)


def checked_ranges(given: Any, repair: str) -> Ranges:
    def is_range(pair: Any) -> bool:
        is_pair = isinstance(pair, list | tuple) and len(pair) == 2
        return (
            is_pair
            and all(isinstance(end, Real) for end in pair)
            and -1e300 < pair[0] <= pair[1] < 1e300
        )

    if not (isinstance(given, list | tuple) and all(map(is_range, given))):
        raise InputError(
            f"{repair}'s spare must be a list of (lowest, highest) pairs; got {given!r}."
        )
    return tuple((float(low), float(high)) for low, high in given)

"""NumPy's arithmetic, on engines that raise an error where it gives an infinity or a zero.

An operation is guarded only if the ranges of its operands let it go wrong.
"""

import math
import sys
from typing import NamedTuple

import numpy as np

from sourceward._export.sql_dialects import Dialect
from sourceward._export.sql_nodes import Split, Switch, native
from sourceward._runtime.expressions import Choice, Constant, Entry, Expression, Operation

LARGEST, SMALLEST = sys.float_info.max, math.ulp(0.0)
# From here up, every double is a whole number.
ALL_WHOLE = 2.0**52


class Range(NamedTuple):
    """A node's finite values are from `low` to `high`, and none but 0 is smaller than `least`."""

    low: float = -LARGEST
    high: float = LARGEST
    least: float = SMALLEST
    has_zero: bool = True

    @property
    def size(self) -> float:
        return max(-self.low, self.high)


class Arithmetic:
    """It must be shown each node after that node's parts."""

    def __init__(self, dialect: Dialect) -> None:
        self._dialect = dialect
        self._ranges: dict[Expression, Range] = {}

    def guarded(self, node: Expression) -> Expression:
        if node.type != "number":
            return node
        parts = [self._ranges.get(part, Range()) for part in node.parts]
        found = _range(node, parts)
        if isinstance(node, Operation):
            node = self._operation(node, parts, found)
        low, high = max(found.low, -LARGEST), min(found.high, LARGEST)
        self._ranges[node] = Range(low, high, max(found.least, SMALLEST), found.has_zero)
        return node

    def _operation(self, node: Operation, parts: list[Range], result: Range) -> Expression:
        dialect, operands = self._dialect, node.operands
        if node.operator == "floor" and dialect.floors_to_integers and result.size >= ALL_WHOLE:
            whole = "CASE WHEN ABS({0}) < {1} THEN CAST(FLOOR({0}) AS {double}) ELSE {0} END"
            return native("number", whole, operands[0], ALL_WHOLE)
        overflows = dialect.raises_on_overflow and result.size > LARGEST
        if node.operator in ("add", "subtract") and overflows:
            sign = "+" if node.operator == "add" else "-"
            total = (
                f"CASE WHEN SIGN({{0}}) = {sign}SIGN({{1}}) AND ABS({{0}}) > {{2}} - ABS({{1}}) "
                f"THEN {{0}} * {{infinity}} ELSE {{0}} {sign} {{1}} END"
            )
            return native("number", total, *operands, LARGEST)
        underflows = dialect.raises_on_underflow and not result.least
        if node.operator not in ("multiply", "divide") or not (overflows or underflows):
            return node
        if isinstance(operands[1], Constant):
            factor = parts[1].size if node.operator == "multiply" else 1 / parts[1].size
            over, under = repr(LARGEST / factor), repr(SMALLEST / factor)
        elif node.operator == "multiply":
            over = f"CASE WHEN ABS({{1}}) > 1 THEN {LARGEST!r} / ABS({{1}}) ELSE {{infinity}} END"
            under = f"{SMALLEST!r} / LEAST(GREATEST(ABS({{1}}), {SMALLEST!r}), 1)"
        else:  # Only the links divide by a cell, and they bound it.
            return node
        first = (
            "CASE "
            + f"WHEN ABS({{0}}) >= {over} THEN {{0}} * {{infinity}} " * overflows
            + f"WHEN ABS({{0}}) <= {under} THEN 0 " * underflows
            + "ELSE {0} END"
        )
        sign = "*" if node.operator == "multiply" else "/"
        return native("number", f"({first} {sign} {{1}})", *operands)


def _range(node: Expression, parts: list[Range]) -> Range:
    """An infinite end means that the node may overflow, and a `least` of 0 that it may vanish."""
    if isinstance(node, Constant | Entry):
        values = node.values if isinstance(node, Entry) else np.array([node.value or 0], float)
        least = np.abs(values[values != 0]).min(initial=LARGEST)
        return Range(float(values.min()), float(values.max()), float(least), not values.all())
    if isinstance(node, Choice | Switch):
        return _any_of(parts[1:])
    if isinstance(node, Split):
        return _any_of(parts[len(node.limits) :])
    return _result(node.operator, parts[0], parts[-1]) if isinstance(node, Operation) else Range()


def _any_of(parts: list[Range]) -> Range:
    lows, highs, leasts, zeros = zip(*parts, strict=True)
    return Range(min(lows), max(highs), min(leasts), any(zeros))


def _result(operator: str, first: Range, second: Range) -> Range:
    least = min(first.least, second.least)
    if operator == "subtract":
        operator, second = "add", second._replace(low=-second.high, high=-second.low)
    if operator == "add":
        # What is left when two numbers cancel is at least the last bit of either.
        least = max([least, *(part.least for part in (first, second) if not part.has_zero)])
        return Range(first.low + second.low, first.high + second.high, least * 2.0**-54)
    if operator == "divide" and (second.low > 0 or second.high < 0):
        inverse = Range(1 / second.high, 1 / second.low, 1 / second.size)
        operator, second = "multiply", inverse
    if operator == "multiply":
        ends = [a * b for a in first[:2] for b in second[:2]]
        return Range(min(ends), max(ends), first.least * second.least)
    if operator in ("least", "greatest"):
        pick = min if operator == "least" else max
        return Range(pick(first.low, second.low), pick(first.high, second.high), least)
    if operator == "floor":
        return Range(first.low - 1, first.high, 1.0)
    if operator == "log":
        return Range(math.log(SMALLEST), math.log(LARGEST), 2.0**-54)
    if operator == "exp" and first.size < math.log(LARGEST):
        return Range(math.exp(first.low), math.exp(first.high), math.exp(first.low), False)
    return Range()

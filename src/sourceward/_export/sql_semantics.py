"""Make an engine name levels as Python does, and compute as NumPy does.

A table's column types and collations are not known when the query is written, and need not be the
source's. So the query asks for a column's type, and reads it through text, which every type can be
cast to.

Some engines raise an error where NumPy gives an infinity or a zero. Interval arithmetic finds the
operations where that can happen, and only those are guarded.
"""

import dataclasses
import math
import re
import sys
from typing import NamedTuple

import numpy as np

from sourceward._data.levels import TRUTH_WORDS, level_name, level_number, names_a_number
from sourceward._data.schema import Name
from sourceward._export.sql_dialects import Dialect, Storage
from sourceward._export.sql_nodes import Split, Stored, Switch, native
from sourceward._runtime.expressions import (
    Arriving,
    Choice,
    Constant,
    Entry,
    Expression,
    Lookup,
    Operation,
    choose,
    lookup,
)

EXACT_INTEGERS = 2.0**53

LARGEST, SMALLEST = sys.float_info.max, math.ulp(0.0)
# From here up, every double is a whole number.
ALL_WHOLE = 2.0**52


def read(cell: Arriving, dialect: Dialect) -> Expression:
    column = cell.column
    if cell.type == "text":
        holds_words = cell.levels and not any(map(names_a_number, cell.levels))
        return Stored("text", column.name) if holds_words else _as_level(cell, dialect)
    if column.kind == "number" and not cell.is_flag:
        return _from_text_too(Stored("number", column.name), column.name, dialect)
    # Codes and flags may be stored as booleans.
    words = TRUTH_WORDS if column.dtype == "bool" else {"true": "True", "false": "False"}
    word = native("text", "LOWER(TRIM({0}))", Stored("text", column.name))
    truths = tuple(Constant("number", level_number(truth)) for truth in words.values())
    number = _from_text_too(_as_double(column.name, dialect), column.name, dialect)
    return Switch("number", word, list(words), truths, number)


def parsed(text: Expression, column: Name, dialect: Dialect) -> Expression:
    """A word stops the query, as it stops `transform`."""
    if not dialect.casts_words_to_null:
        return text.converted("number")
    cause = f"Column {column!r} holds numbers in the source. Mend or declare the cell that holds "
    number = f"COALESCE(CAST({{1}} AS DOUBLE), IF({{1}} IS NULL, NULL, {dialect.error}))"
    return native("number", number, cause, text)


def named(number: Expression, column: Name, dialect: Dialect) -> Expression:
    """As `level_name` does. Each engine has its own ideas of exponents and of trailing zeros."""
    spelled = native(
        "text",
        "CASE WHEN ABS({0}) = {infinity} THEN CASE WHEN {0} > 0 THEN 'inf' ELSE '-inf' END "
        f"WHEN ABS({{0}}) >= {2.0**63!r} THEN {dialect.huge} "
        f"WHEN {{0}} <> FLOOR({{0}}) THEN {dialect.fraction} "
        "ELSE CAST(CAST({0} AS {integer}) AS {text}) END",
        number,
    )
    if dialect.name in ("spark", "snowflake"):
        cause = f"Column {column!r} holds a number that {dialect.name} cannot spell in full."
        spelled = native("text", "COALESCE({0}, {1})", spelled, _error(cause, number, dialect))
    return choose(number.is_missing(), Constant("text", None), spelled)


def with_other_spellings(node: Lookup, dialect: Dialect) -> Lookup:
    """A look-up that also knows what its levels become in columns of other types."""
    cell = node.operand
    if not isinstance(cell, Arriving):
        return node
    kept = {
        level: [(0, level if cell.type == "text" else level_number(level))]
        for level in node.kept_levels
    }
    others = {
        other: options
        for level, options in (kept | node.options).items()
        for other in _other_spellings(cell, level, dialect)
    }
    operand = _as_typed(cell, node, dialect) if cell.column.kind == "number" else cell
    return dataclasses.replace(node, operand=operand, options=others | node.options)


def _from_text_too(number: Expression, name: Name, dialect: Dialect) -> Expression:
    if not dialect.casts_words_to_null:
        return number
    is_text = native("truth", "(TYPEOF({0}) = 'string')", Stored("text", name, is_cast=False))
    return choose(is_text, parsed(Stored("text", name), name, dialect), number)


def _as_typed(cell: Arriving, node: Lookup, dialect: Dialect) -> Expression:
    """A float32's -9.9 is the -9.9 that was typed."""
    codes = [level_number(level) for level in node.options if names_a_number(level)]
    narrowed = {_narrowed(code): code for code in codes}
    typed = {repr(float(own)): code for own, code in narrowed.items() if float(own) != code}
    if not typed or cell.type == "text" or "float32" not in dialect.is_stored_as:
        return cell
    is_narrow = _is_stored_as(cell.column.name, dialect, "float32")
    return choose(is_narrow, lookup(cell, typed, cell), cell)


def _other_spellings(cell: Arriving, level: str, dialect: Dialect) -> list[str]:
    others = []
    if cell.type == "text":
        is_code = cell.column.is_integer and level.lstrip("-").isdigit()
        others += [f"{level}.0"] if is_code else []
        others += [level.lower()] if level in ("True", "False") else []
        # A cast drops the spaces that CHAR(n) pads with.
        others += [level.rstrip(" ")] if dialect.name == "postgres" else []
    elif cell.column.dtype == "float32" and names_a_number(level):
        narrow = _narrowed(level_number(level))
        others += [str(narrow).removesuffix(".0"), str(level_name(float(narrow)))]
    return [text for text in others if text != level and text not in cell.levels]


def _narrowed(number: float) -> np.float32:
    with np.errstate(over="ignore"):
        return np.float32(number)


def _as_level(cell: Arriving, dialect: Dialect) -> Expression:
    name, text = cell.column.name, Stored("text", cell.column.name)
    kinds = list(dialect.is_stored_as)
    number = choose(
        _is_stored_as(name, dialect, *kinds), _as_double(name, dialect), Constant("number", None)
    )
    level = named(number, name, dialect)
    if any(re.fullmatch(r"-?\d{16,99}", code) and int(code) != float(code) for code in cell.levels):
        cause = f"Column {name!r} holds long codes as floats, which lose their last digits."
        level = choose(_is_long(number), _error(cause, number, dialect), level)
    is_decimal = _is_stored_as(name, dialect, "decimal")
    digits = native("text", "REGEXP_REPLACE({0}, '[.]0*$', '')", text)
    level = choose(native("truth", "({0} AND {1})", is_decimal, _is_long(number)), digits, level)
    level = choose(_is_stored_as(name, dialect, *kinds), level, text)
    return _with_known_zeros(cell, level, dialect)


def _is_long(number: Expression) -> Expression:
    return native("truth", "(ABS({0}) >= {1} AND ABS({0}) < {infinity})", number, EXACT_INTEGERS)


def _with_known_zeros(cell: Arriving, level: Expression, dialect: Dialect) -> Expression:
    """A fit on decimals knows them as Python writes those, such as 1.50."""
    known = sorted(filter(names_a_number, cell.levels), key=lambda name: (len(name), name))
    plain = {name: str(level_name(level_number(name))) for name in known}
    padded = {name: name for name in known if "." in name and name != plain[name]}
    if not padded:
        return level
    text = Stored("text", cell.column.name)
    by_value = lookup(level, {plain[name]: name for name in reversed(known)}, text)
    is_decimal = _is_stored_as(cell.column.name, dialect, "decimal")
    return choose(is_decimal, lookup(text, padded, by_value), level)


def _as_double(name: Name, dialect: Dialect) -> Expression:
    column = Stored("text", name, is_cast=False)
    wide = native("number", dialect.any_as_double, column)
    if dialect.float32_as_double is None:
        return wide
    narrow = native("number", dialect.float32_as_double, column)
    return choose(_is_stored_as(name, dialect, "float32"), narrow, wide)


def _is_stored_as(name: Name, dialect: Dialect, *kinds: Storage) -> Expression:
    """A new node each time: engines settle it before they run, unless it comes from a subquery."""
    tests = " OR ".join(dialect.is_stored_as[kind] for kind in kinds)
    return native("truth", f"({tests})", Stored("text", name, is_cast=False))


def _error(cause: str, number: Expression, dialect: Dialect) -> Expression:
    shown = native("text", "CAST({0} AS {text})", number)
    return native("text", dialect.error, f"{cause} Store it as text. It holds ", shown)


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
        else:  # Whatever divides by a cell bounds it first.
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

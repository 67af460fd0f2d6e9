"""Expressions as SQL. Names and levels enter it only as sqlglot nodes, which quote them.

A table's column types and collations are not known when the query is written, and need not be the
source's. So levels are read through text, which every type can be cast to.
"""

from collections.abc import Callable
from functools import reduce, singledispatchmethod
from itertools import pairwise
from typing import Any

import numpy as np
from sqlglot import exp

from sourceward._errors import InputError
from sourceward._steps.expressions import (
    Arriving,
    Choice,
    Constant,
    Entry,
    Expression,
    Lookup,
    Operation,
    Piecewise,
    Type,
)
from sourceward._tables.levels import TRUTH_WORDS, level_name, level_number, names_a_number
from sourceward._tables.schema import Name

BRANCHES_A_CASE = 16
_TYPES = {
    "number": exp.DataType.Type.DOUBLE,
    "integer": exp.DataType.Type.BIGINT,
    "text": exp.DataType.Type.TEXT,
}
_BINARY = {
    "add": exp.Add, "subtract": exp.Sub, "multiply": exp.Mul, "modulo": exp.Mod,
    "at_most": exp.LTE, "equal": exp.EQ, "either": exp.Or, "divide": exp.Div,
}  # fmt: skip
_FUNCTIONS = {"floor": exp.Floor, "exp": exp.Exp, "log": exp.Ln}
# Collations under which only identical texts are equal. Spark's cast to STRING gives one itself.
_EXACT_COLLATIONS = {
    "duckdb": exp.to_identifier("binary", quoted=True),
    "postgres": exp.to_identifier("C", quoted=True),
    "snowflake": exp.Literal.string(""),
}


class SqlRenderer:
    def __init__(self, dialect: str) -> None:
        self.dialect = dialect
        self._helpers: dict[Expression, str] = {}

    def identifier(self, name: Name) -> Any:
        text = str(name)
        forbidden = {"spark": ["${"], "bigquery": ["`", "\\", "\n"]}.get(self.dialect, [])
        too_long = self.dialect == "postgres" and len(text.encode()) > 63
        if not text or too_long or any(mark in text for mark in ["\0", *forbidden]):
            raise InputError(f"{text!r} cannot be a name in {self.dialect}. Rename it.")
        return exp.Identifier(this=text, quoted=True)

    def column(self, name: Name) -> Any:
        return exp.Column(this=self.identifier(name))

    def as_helper(self, node: Expression) -> Any:
        """The node as a named column, by which it is rendered from now on."""
        value = self.render(node)
        value = value if node.type == "truth" else _cast(value, node.type)
        self._helpers[node] = name = f"sourceward_{len(self._helpers)}"
        return exp.alias_(value, self.identifier(name), copy=False)

    def render(self, node: Expression) -> Any:
        return self.column(self._helpers[node]) if node in self._helpers else self._rendered(node)

    @singledispatchmethod
    def _rendered(self, node: Expression) -> Any:
        raise NotImplementedError

    @_rendered.register
    def _constant(self, node: Constant) -> Any:
        return self._literal(node.value, node.type)

    @_rendered.register
    def _arriving(self, node: Arriving) -> Any:
        column = node.column
        if node.type == "text" or (column.kind == "number" and not node.is_flag):
            return _cast(self.column(column.name), node.type)
        # Codes and flags may be stored as booleans.
        words = TRUTH_WORDS if column.dtype == "bool" else {"true": "True", "false": "False"}
        truths = [
            exp.If(this=exp.Literal.string(w), true=_number(t == "True")) for w, t in words.items()
        ]
        text = _cast(self.column(column.name), "text")
        word = exp.Lower(this=exp.Trim(this=text.copy()))
        return exp.Case(this=word, ifs=truths, default=_cast(text, "number"))

    @_rendered.register
    def _operation(self, node: Operation) -> Any:
        if node.operator == "is_missing":
            return self._is_missing(node.operands[0])
        first, *others = map(self.render, node.operands)
        if node.operator in _BINARY:
            return exp.Paren(this=_BINARY[node.operator](this=first, expression=others[0]))
        if node.operator in ("least", "greatest"):
            return (exp.Least if node.operator == "least" else exp.Greatest)(
                this=first, expressions=others
            )
        function = _FUNCTIONS.get(node.operator)
        return _cast(function(this=first) if function else first, node.type)

    @_rendered.register
    def _choice(self, node: Choice) -> Any:
        return _case(
            [(self.render(node.test), self.render(node.then))], self.render(node.otherwise)
        )

    @_rendered.register
    def _piecewise(self, node: Piecewise) -> Any:
        segments = node.map.segments

        def piece(at: int) -> Any:
            start, image, slope = segments[at]
            if not slope:
                return _number(image)
            offset = exp.Paren(
                this=exp.Sub(this=self.render(node.operand), expression=_number(start))
            )
            return exp.Add(
                this=_number(image), expression=exp.Mul(this=_number(slope), expression=offset)
            )

        def is_before(at: int) -> Any:
            return exp.LT(this=self.render(node.operand), expression=_number(segments[at, 0]))

        is_one_line = len(node.map.knots) == 1
        return _cast(_search(int(is_one_line), len(segments) - 1, is_before, piece), "number")

    @_rendered.register
    def _entry(self, node: Entry) -> Any:
        def is_before(at: int) -> Any:
            return self.render(node.place) < at

        found = _search(0, len(node.values), is_before, lambda at: _number(node.values[at]))
        return _cast(found, "number")

    @_rendered.register
    def _lookup(self, node: Lookup) -> Any:
        def drawn(options: list[tuple[int, Any]]) -> Any:
            *others, last = (self._literal(result, node.type) for _, result in options)
            draws = (
                [self.render(node.draw) < limit for limit, _ in options[:-1]] if node.draw else []
            )
            return _case(list(zip(draws, others, strict=True)), last)

        operand, is_text = node.operand, node.operand.type == "text"
        kept = {
            level: [(0, level if is_text else level_number(level))] for level in node.kept_levels
        }
        respelled = {
            other: options
            for level, options in (kept | node.options).items()
            for other in self._other_spellings(operand, level)
        }
        branches = [
            exp.If(
                this=self._string(level) if is_text else _number(level_number(level)),
                true=drawn(options),
            )
            for level, options in (respelled | node.options).items()
            if is_text or names_a_number(level)
        ]
        compared = self._exact(self.render(operand)) if is_text else self.render(operand)
        otherwise = self.render(node.otherwise)
        found = exp.Case(this=compared, ifs=branches, default=otherwise) if branches else otherwise
        missing = (self._is_missing(operand), self._literal(node.missing, node.type))
        return _cast(_case([missing], found), node.type)

    def _other_spellings(self, cell: Expression, level: str) -> list[str]:
        """What a level may become in a column of another type, unless that is a level too."""
        if not isinstance(cell, Arriving):
            return []
        others = []
        if cell.type == "text":
            others += [f"{level}.0"] if level.lstrip("-").isdigit() else []
            others += [level.lower()] if level in ("True", "False") else []
            # A cast drops the spaces that CHAR(n) pads with.
            others += [level.rstrip(" ")] if self.dialect == "postgres" else []
        elif cell.column.dtype == "float32" and names_a_number(level):
            narrow = np.float32(level_number(level))
            others += [str(narrow).removesuffix(".0"), str(level_name(float(narrow)))]
        return [text for text in others if text != level and text not in cell.levels]

    def _exact(self, text: Any) -> Any:
        if self.dialect == "bigquery":  # Bytes have no collation.
            return exp.cast(exp.cast(text, "varbinary"), "text")
        collation = _EXACT_COLLATIONS.get(self.dialect)
        return (
            exp.Collate(this=text, expression=collation.copy())
            if collation
            else _cast(text, "text")
        )

    def _is_missing(self, cell: Expression) -> Any:
        is_null = exp.Is(this=self.render(cell), expression=exp.Null())
        if cell.type != "number":
            return is_null
        nan = _cast(exp.Literal.string("NaN"), "number")
        value = self.render(cell)
        is_nan = (
            exp.IsNan(this=value)
            if self.dialect == "bigquery"
            else exp.EQ(this=value, expression=nan)
        )
        return exp.Paren(this=exp.Or(this=is_null, expression=is_nan))

    def _literal(self, value: Any, kind: Type) -> Any:
        if value is None:
            return _cast(exp.Null(), kind)
        if kind == "text":
            return self._string(value)
        return exp.Literal.number(int(value)) if kind == "integer" else _number(value)

    def _string(self, level: str) -> Any:
        if "\0" in level:
            raise InputError(f"SQL cannot hold the level {level!r}. Remove its NUL character.")
        # Spark expands ${...} before it parses, even inside quotes.
        pieces = level.replace("${", "$\0{").split("\0") if self.dialect == "spark" else [level]
        literals: list[Any] = [exp.Literal.string(piece) for piece in pieces]
        return reduce(lambda left, right: exp.DPipe(this=left, expression=right), literals)


def _search(
    first: int, past: int, is_before: Callable[[int], Any], result: Callable[[int], Any]
) -> Any:
    """Nested CASEs that give the `result` of the place, in this range, at which a row falls."""
    if past - first == 1:
        return result(first)
    starts = list(range(first, past, -((first - past) // BRANCHES_A_CASE)))
    branches = [
        (is_before(stop), _search(start, stop, is_before, result))
        for start, stop in pairwise(starts)
    ]
    return _case(branches, _search(starts[-1], past, is_before, result))


def _case(branches: list[tuple[Any, Any]], otherwise: Any) -> Any:
    ifs = [exp.If(this=test, true=value) for test, value in branches]
    return exp.Case(ifs=ifs, default=otherwise) if ifs else otherwise


def _number(value: float) -> Any:
    """With an exponent, which makes it a double and not a decimal, so that no digit is lost."""
    digits = repr(abs(float(value)))
    literal = exp.Literal(this=digits if "e" in digits else f"{digits}e0", is_string=False)
    return exp.Paren(this=exp.Neg(this=literal)) if value < 0 else literal


def _cast(value: Any, kind: Type) -> Any:
    return exp.Cast(this=value, to=exp.DataType(this=_TYPES[kind]))

"""How a query names, reads and writes cells.

A table's column types and collations are not known when the query is written, and need not be the
source's. So levels are read through text, which every type can be cast to.
"""

from functools import reduce
from typing import Any

import numpy as np
from sqlglot import exp

from sourceward._errors import InputError
from sourceward._export.support import Spelled, arrives_as, has_long_codes, leaves_as, read_features
from sourceward._profiles.numbers import NumberProfile
from sourceward._results.fitted import Fitted
from sourceward._tables.levels import TRUTH_WORDS
from sourceward._tables.schema import Name

# Collations under which only identical texts are equal. Spark's cast to STRING gives one itself.
_EXACT_COLLATIONS = {
    "duckdb": exp.to_identifier("binary", quoted=True),
    "postgres": exp.to_identifier("C", quoted=True),
    "snowflake": exp.Literal.string(""),
}


class Cells:
    def __init__(self, fitted: Fitted, dialect: str) -> None:
        self._fitted, self._types, self._dialect = fitted, fitted.schema.types, dialect
        read = read_features(fitted)
        self._long = {name for name in read if has_long_codes(fitted, name)}
        self._arrivals: dict[Name, Spelled] = {
            name: "text" if name in self._long else arrives_as(fitted, name) for name in read
        }
        self._spellings: dict[tuple[Name, str], list[str]] = {}
        for column in fitted.schema.columns:
            for text, level in column.spellings.items():
                self._spellings.setdefault((column.name, level), []).append(text)
        self._flags = {
            column.name
            for column in fitted.findings.columns
            if isinstance(column.target, NumberProfile) and set(column.target.values) <= {0, 1}
        }

    def identifier(self, name: Name) -> Any:
        text = str(name)
        forbidden = {"spark": ["${"], "bigquery": ["`", "\\", "\n"]}.get(self._dialect, [])
        too_long = self._dialect == "postgres" and len(text.encode()) > 63
        if not text or too_long or any(mark in text for mark in ["\0", *forbidden]):
            raise InputError(f"{text!r} cannot be a name in {self._dialect}. Rename it.")
        return exp.Identifier(this=text, quoted=True)

    def column(self, name: Name) -> Any:
        return exp.Column(this=self.identifier(name))

    def double(self, name: Name) -> Any:
        """A number column, or one of codes. Either may be stored as booleans."""
        column = self._types[name]
        if column.kind == "number" and name not in self._flags:
            return _as_double(self.column(name))
        words = TRUTH_WORDS if column.dtype == "bool" else {"true": "True", "false": "False"}
        truths = [
            exp.If(this=exp.Literal.string(word), true=number(truth == "True"))
            for word, truth in words.items()
        ]
        word = exp.Lower(this=exp.Trim(this=self._text(name)))
        return exp.Case(this=word, ifs=truths, default=_as_double(self._text(name)))

    def is_missing(self, name: Name) -> Any:
        is_null = self.column(name).is_(exp.Null())
        if self._arrivals[name] != "number":
            return is_null
        if self._dialect == "bigquery":
            return exp.or_(is_null, exp.IsNan(this=self.double(name)))
        return exp.or_(is_null, self.double(name).eq(_as_double(exp.Literal.string("NaN"))))

    def by_level(self, name: Name, values: dict[str, Any], otherwise: Any) -> Any:
        """Chooses among `values` by the level that a cell holds."""
        is_text = self._arrivals[name] == "text"
        others = {
            other: value.copy()
            for level, value in values.items()
            for other in self.other_spellings(name, level)
        }
        branches = [
            exp.If(this=self._string(level) if is_text else number(_code(level)), true=value)
            for level, value in (others | values).items()
        ]
        compared = self._text(name) if is_text else self.double(name)
        if is_text and (collation := _EXACT_COLLATIONS.get(self._dialect)):
            compared = exp.Collate(this=compared, expression=collation.copy())
        elif is_text and self._dialect == "bigquery":  # Bytes have no collation.
            compared = exp.cast(exp.cast(compared, "varbinary"), "text")
        return exp.Case(this=compared, ifs=branches, default=otherwise)

    def other_spellings(self, name: Name, level: str) -> list[str]:
        """What a level may become in a column of another type, unless that is a level too."""
        column, others = self._types[name], []
        if self._arrivals[name] == "text":
            others += self._spellings.get((name, level), [])
            others += [f"{level}.0"] if level.lstrip("-").isdigit() else []
            others += [level.lower()] if level in ("True", "False") else []
            # A cast drops the spaces that CHAR(n) pads with.
            others += [level.rstrip(" ")] if self._dialect == "postgres" else []
        elif column.dtype == "float32":
            others.append(str(np.float32(level)).removesuffix(".0"))
        return [text for text in others if text not in self._fitted.seen_levels[name]]

    def leaving(self, name: Name, level: str) -> Any:
        """A level of the source, in the source's type."""
        spelled = leaves_as(self._types[name])
        if spelled == "text":
            return self._string(level)
        if spelled == "bool":
            return exp.Boolean(this=level == "True")
        return whole(int(level)) if name in self._long else number(float(level))

    def kept(self, name: Name) -> Any:
        """The cell as it is, in the source's type; None if that holds only the source's levels."""
        column = self._types[name]
        if name in self._long:
            kind = "decimal(20, 0)" if column.dtype == "uint64" else "bigint"
            return exp.cast(self.column(name), kind)
        if leaves_as(column) == "bool":
            return None
        return self._text(name) if leaves_as(column) == "text" else self.double(name)

    def _text(self, name: Name) -> Any:
        return exp.cast(self.column(name), "text")

    def _string(self, level: str) -> Any:
        if "\0" in level:
            raise InputError(f"SQL cannot hold the level {level!r}. Remove its NUL character.")
        # Spark expands ${...} before it parses, even inside quotes.
        pieces = level.replace("${", "$\0{").split("\0") if self._dialect == "spark" else [level]
        literals: list[Any] = [exp.Literal.string(piece) for piece in pieces]
        return reduce(lambda left, right: exp.DPipe(this=left, expression=right), literals)


def case(branches: list[tuple[Any, Any]], otherwise: Any) -> Any:
    ifs = [exp.If(this=test, true=value) for test, value in branches]
    return exp.Case(ifs=ifs, default=otherwise) if ifs else otherwise


def number(value: float) -> Any:
    """With an exponent, which makes it a double and not a decimal, so that no digit is lost."""
    digits = repr(abs(float(value)))
    literal = exp.Literal(this=digits if "e" in digits else f"{digits}e0", is_string=False)
    return exp.Paren(this=exp.Neg(this=literal)) if value < 0 else literal


def whole(value: int) -> Any:
    return exp.Literal.number(int(value))


def _as_double(value: Any) -> Any:
    return exp.Cast(this=value, to=exp.DataType(this=exp.DataType.Type.DOUBLE))


def _code(level: str) -> float:
    return float({"True": "1", "False": "0"}.get(level, level))

"""The maps as one SELECT. Names and levels enter it only as sqlglot nodes, which quote them."""

import itertools
from collections.abc import Sequence
from functools import reduce
from typing import Any

import sqlglot
from sqlglot import exp

from sourceward._adapter.recipe import Recipe
from sourceward._errors import InputError, check_choice, warn
from sourceward._export.support import Spelled, arrives_as, check_exportable, leaves_as
from sourceward._maps.dice import SCRAMBLE_ADDEND, SIDES
from sourceward._maps.levels import LevelMap
from sourceward._maps.numbers import NumberMap
from sourceward._tables.schema import Name

DIALECTS = ("duckdb", "postgres", "spark", "bigquery", "snowflake")
MAX_BRANCHES = 100_000
BRANCHES_A_CASE, READABLE_BRANCHES = 16, 200
LARGE_BYTES = 1_000_000
_DRAWS_NOTE = (
    "-- Stochastic levels are drawn from a hash of the row, exactly as transform draws them.\n"
)


def to_sql(recipe: Recipe, table: str, dialect: str, keep: Sequence[str]) -> str:
    dialect = "postgres" if dialect == "postgresql" else dialect
    check_choice("dialect", dialect, DIALECTS)
    check_exportable(recipe)
    maps = recipe.inputs.maps.values()
    size = sum(len(m.knots if isinstance(m, NumberMap) else m.shares) for m in maps)
    if size > MAX_BRANCHES:
        raise InputError(
            f"The maps have {size:,} pieces; the limit for SQL is {MAX_BRANCHES:,}. "
            "Map fewer columns, or export ONNX."
        )
    query = _Query(recipe, dialect).select(table, keep)
    text = query.sql(
        dialect,
        copy=False,
        pretty=size <= READABLE_BRANCHES,
        unsupported_level=sqlglot.ErrorLevel.RAISE,
    )
    if len(text.encode()) > LARGE_BYTES:
        warn(
            f"The query is {len(text) / 1e6:.1f} MB, which {dialect} may refuse or plan slowly. "
            "Map fewer columns, or export ONNX."
        )
    return f"{_DRAWS_NOTE}{text}\n" if recipe.inputs.stochastic else f"{text}\n"


class _Query:
    def __init__(self, recipe: Recipe, dialect: str) -> None:
        self._recipe, self._inputs, self._dialect = recipe, recipe.inputs, dialect

    def select(self, table: str, keep: Sequence[str]) -> Any:
        parts = table.split(".")
        if not all(parts) or len(parts) > 3:
            raise InputError(f"table must be a name, or up to three joined by dots; got {table!r}.")
        names = map(self._identifier, reversed(parts))
        rows: Any = exp.Table(**dict(zip(("this", "db", "catalog"), names, strict=False)))
        # Each step of the hash is a subquery, so that its text is not repeated where it is used.
        for helpers in self._hash_steps() if self._inputs.stochastic else ():
            added = (
                exp.alias_(value, self._identifier(name), copy=False)
                for name, value in helpers.items()
            )
            inner = exp.select(exp.Star(), *added, copy=False).from_(rows, copy=False)
            rows = (inner.offset(0, copy=False) if self._dialect == "postgres" else inner).subquery(
                "hashed", copy=False
            )
        columns = [
            exp.alias_(self._mapped(name), self._identifier(name), copy=False)
            if name in self._inputs.maps
            else self._column(name)
            for name in [
                *(name for name in keep if name not in self._inputs.schema.types),
                *self._inputs.schema.names,
            ]
        ]
        return exp.select(*columns, copy=False).from_(rows, copy=False)

    def _mapped(self, name: Name) -> Any:
        column_map = self._inputs.maps[name]
        return (
            self._numbers(name, column_map)
            if isinstance(column_map, NumberMap)
            else self._levels(name, column_map)
        )

    def _numbers(self, name: Name, number_map: NumberMap) -> Any:
        segments = number_map.segments

        def piece(at: int) -> Any:
            start, image, slope = segments[at]
            if not slope:
                return _number(image)
            offset = exp.Paren(this=exp.Sub(this=self._double(name), expression=_number(start)))
            return exp.Add(
                this=_number(image), expression=exp.Mul(this=_number(slope), expression=offset)
            )

        def search(first: int, past: int) -> Any:
            if past - first == 1:
                return piece(first)
            starts = list(range(first, past, -((first - past) // BRANCHES_A_CASE)))
            branches = [
                (
                    exp.LT(this=self._double(name), expression=_number(segments[stop, 0])),
                    search(start, stop),
                )
                for start, stop in itertools.pairwise(starts)
            ]
            return _case(branches, search(starts[-1], past))

        is_one_line = len(number_map.knots) == 1
        value: Any = exp.cast(search(int(is_one_line), len(segments) - 1), "double", copy=False)
        if number_map.whole:
            value = exp.Floor(this=exp.Add(this=value, expression=_number(0.5)))
        unmapped = self._is_missing(name)
        if (marker := self._inputs.schema.types[name].missing_marker) is not None:
            unmapped = exp.or_(unmapped, self._double(name).eq(_number(marker)))
        value = _case([(unmapped, self._double(name))], value)
        if self._inputs.schema.types[name].dtype != "float32":
            return value
        if self._dialect in ("bigquery", "snowflake"):
            warn(
                f"{self._dialect} has no 32-bit float, "
                f"so {name!r} is not rounded to one as in transform."
            )
        return exp.cast(value, "float", copy=False)

    def _levels(self, name: Name, level_map: LevelMap) -> Any:
        arrives, leaves = arrives_as(self._recipe, name), leaves_as(self._inputs.schema.types[name])
        images = {}
        for at, origin in enumerate(level_map.origins):
            *others, last = range(*level_map.starts[at : at + 2])

            def image(option: int) -> Any:
                return self._level(level_map.images[level_map.destinations[option]], leaves)

            draws = [
                (
                    exp.LT(
                        this=self._column(self._roll(name)), expression=_whole(level_map.limits[o])
                    ),
                    image(o),
                )
                for o in others
            ]
            images[origin] = _case(draws, image(last))
        keeps = level_map.unseen == "keep" and arrives == leaves
        respelled = self._inputs.schema.types[name].spellings.values()
        for level in respelled if keeps else level_map.images:
            images.setdefault(level, self._level(level, leaves))
        otherwise = (
            self._level(level_map.images[0], leaves)
            if level_map.unseen == "most_frequent"
            else exp.Null()
        )
        mapped = self._by_level(name, images, self._compared(name, arrives) if keeps else otherwise)
        missing = (
            self._is_missing(name) if arrives == "number" else self._column(name).is_(exp.Null())
        )
        return _case([(missing, exp.Null())], mapped)

    def _by_level(self, name: Name, values: dict[str, Any], otherwise: Any) -> Any:
        arrives = arrives_as(self._recipe, name)
        spellings = self._inputs.schema.types[name].spellings.items()
        values = values | {text: values[to].copy() for text, to in spellings if to in values}
        if arrives == "text":  # Codes in a float column are cast to text as 3.0.
            values = {
                f"{k}.0": v.copy() for k, v in values.items() if k.lstrip("-").isdigit()
            } | values
        branches = [
            exp.If(this=self._level(level, arrives), true=value) for level, value in values.items()
        ]
        return exp.Case(this=self._compared(name, arrives), ifs=branches, default=otherwise)

    def _hash_steps(self) -> list[dict[str, Any]]:
        dice, total = self._inputs.dice, _whole(self._inputs.dice.constant("start"))
        for column, multiplier in zip(dice.columns, dice.multipliers, strict=True):
            if column.levels is not None:
                step = self._by_level(
                    column.name,
                    {level: _whole(at + 1) for at, level in enumerate(column.levels)},
                    _whole(0),
                )
            else:
                inside = exp.Least(
                    this=exp.Greatest(
                        this=self._double(column.name), expressions=[_number(column.low)]
                    ),
                    expressions=[_number(column.high)],
                )
                scaled = exp.Mul(
                    this=exp.Paren(this=exp.Sub(this=inside, expression=_number(column.low))),
                    expression=_number(column.scale),
                )
                step = _case(
                    [(self._is_missing(column.name), _whole(0))],
                    exp.cast(exp.Floor(this=scaled), "bigint") + 1,
                )
            total = total + exp.cast(step, "bigint", copy=False) * _whole(multiplier)
        keys = [f"sourceward_key_{at}" for at in range(3)]
        steps = [{keys[0]: total % SIDES}]
        for before, after in itertools.pairwise(keys):
            steps.append(
                {after: (self._column(before) * self._column(before) + SCRAMBLE_ADDEND) % SIDES}
            )
        throws = {name: dice.throw(name) for name in self._inputs.stochastic}
        return [
            *steps,
            {
                self._roll(n): (self._column(keys[-1]) * m + o) % SIDES
                for n, (m, o) in throws.items()
            },
        ]

    def _roll(self, name: Name) -> str:
        return f"sourceward_roll_{self._inputs.stochastic.index(name)}"

    def _is_missing(self, name: Name) -> Any:
        nan = exp.cast(exp.Literal.string("NaN"), "double")
        is_nan = (
            exp.IsNan(this=self._double(name))
            if self._dialect == "bigquery"
            else self._double(name).eq(nan)
        )
        return exp.or_(self._column(name).is_(exp.Null()), is_nan)

    def _compared(self, name: Name, arrives: Spelled) -> Any:
        return exp.cast(
            self._column(name), {"text": "text", "number": "double", "bool": "boolean"}[arrives]
        )

    def _double(self, name: Name) -> Any:
        return exp.Cast(this=self._column(name), to=exp.DataType(this=exp.DataType.Type.DOUBLE))

    def _level(self, level: str, spelled: Spelled) -> Any:
        if spelled != "text":
            return exp.Boolean(this=level == "True") if spelled == "bool" else _number(float(level))
        if "\0" in level:
            raise InputError(f"SQL cannot hold the level {level!r}. Remove its NUL character.")
        # Spark expands ${...} before it parses, even inside quotes.
        pieces = level.replace("${", "$\0{").split("\0") if self._dialect == "spark" else [level]
        literals: list[Any] = [exp.Literal.string(piece) for piece in pieces]
        return reduce(lambda left, right: exp.DPipe(this=left, expression=right), literals)

    def _column(self, name: Name) -> Any:
        return exp.Column(this=self._identifier(name))

    def _identifier(self, name: Name) -> Any:
        text = str(name)
        forbidden = {"spark": ["${"], "bigquery": ["`", "\\", "\n"]}.get(self._dialect, [])
        too_long = self._dialect == "postgres" and len(text.encode()) > 63
        if not text or too_long or any(mark in text for mark in ["\0", *forbidden]):
            raise InputError(f"{text!r} cannot be a name in {self._dialect}. Rename it.")
        return exp.Identifier(this=text, quoted=True)


def _case(branches: list[tuple[Any, Any]], otherwise: Any) -> Any:
    return (
        exp.Case(ifs=[exp.If(this=test, true=value) for test, value in branches], default=otherwise)
        if branches
        else otherwise
    )


def _number(value: float) -> Any:
    """With an exponent, which makes it a double and not a decimal, so that no digit is lost."""
    digits = repr(abs(float(value)))
    literal = exp.Literal(this=digits if "e" in digits else f"{digits}e0", is_string=False)
    return exp.Paren(this=exp.Neg(this=literal)) if value < 0 else literal


def _whole(value: int) -> Any:
    return exp.Literal.number(int(value))

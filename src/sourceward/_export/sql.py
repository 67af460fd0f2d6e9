"""The maps as one SELECT. Names and levels enter it only as sqlglot nodes, which quote them."""

import itertools
from collections.abc import Sequence
from typing import Any

import sqlglot
from sqlglot import exp

from sourceward._errors import InputError, check_choice, warn
from sourceward._export.sql_cells import Cells, case, number, whole
from sourceward._export.support import check_exportable
from sourceward._results.fitted import Fitted
from sourceward._tables.schema import Name
from sourceward._transport.levels import LevelMap
from sourceward._transport.numbers import NumberMap
from sourceward._transport.row_hash import SCRAMBLE_ADDEND, MODULUS, SPLITTER

DIALECTS = ("duckdb", "postgres", "spark", "bigquery", "snowflake")
MAX_BRANCHES = 100_000
BRANCHES_A_CASE, READABLE_BRANCHES = 16, 200
LARGE_BYTES = 1_000_000
BIGQUERY_VIEW_CHARACTERS, BIGQUERY_CHARACTERS, BIGQUERY_COLUMNS = 256_000, 1_024_000, 10_000
_ROWS = "sourceward_rows"
_DRAWS_NOTE = (
    "-- Stochastic levels are drawn from a hash of the row, exactly as transform draws them.\n"
)


def to_sql(fitted: Fitted, table: str, dialect: str, keep: Sequence[str]) -> str:
    dialect = "postgres" if dialect == "postgresql" else dialect
    check_choice("dialect", dialect, DIALECTS)
    check_exportable(fitted)
    maps = fitted.inputs.maps.values()
    size = sum(len(m.knots if isinstance(m, NumberMap) else m.shares) for m in maps)
    if size > MAX_BRANCHES:
        raise InputError(
            f"The maps have {size:,} pieces; the limit for SQL is {MAX_BRANCHES:,}. "
            "Map fewer columns, or export ONNX."
        )
    query = _Query(fitted, dialect).select(table, keep)
    text = query.sql(
        dialect,
        copy=False,
        pretty=size <= READABLE_BRANCHES,
        unsupported_level=sqlglot.ErrorLevel.RAISE,
    )
    text = f"{_DRAWS_NOTE}{text}\n" if fitted.inputs.stochastic else f"{text}\n"
    if excess := _excess(text, len(query.expressions), dialect):
        warn(f"{excess} Map fewer columns, or export ONNX.")
    return text


def _excess(text: str, n_columns: int, dialect: str) -> str | None:
    if dialect != "bigquery":
        slow = f"The query is {len(text) / 1e6:.1f} MB, which {dialect} may refuse or plan slowly."
        return slow if len(text.encode()) > LARGE_BYTES else None
    for size, unit, limit, what in (
        (n_columns, "columns", BIGQUERY_COLUMNS, "a result"),
        (len(text), "characters", BIGQUERY_CHARACTERS, "a query"),
        (len(text), "characters", BIGQUERY_VIEW_CHARACTERS, "a view"),
    ):
        if size > limit:
            return f"The query has {size:,} {unit}, and BigQuery allows {limit:,} in {what}."
    return None


class _Query:
    def __init__(self, fitted: Fitted, dialect: str) -> None:
        self._inputs, self._dialect, self._cells = fitted.inputs, dialect, Cells(fitted, dialect)

    def select(self, table: str, keep: Sequence[str]) -> Any:
        parts = table.split(".") if isinstance(table, str) else [""]
        if not all(parts) or len(parts) > 3:
            raise InputError(f"table must be a name, or up to three joined by dots; got {table!r}.")
        names = map(self._cells.identifier, reversed(parts))
        rows: Any = exp.Table(**dict(zip(("this", "db", "catalog"), names, strict=False)))
        # Under its own name, BigQuery would take a column named as the table for the whole row.
        rows.set("alias", exp.TableAlias(this=exp.to_identifier(_ROWS)))
        # Each step of the hash is a subquery, so that its text is not repeated where it is used.
        for helpers in self._hash_steps() if self._inputs.stochastic else ():
            added = (
                exp.alias_(value, self._cells.identifier(name), copy=False)
                for name, value in helpers.items()
            )
            inner = exp.select(exp.Star(), *added, copy=False).from_(rows, copy=False)
            rows = (inner.offset(0, copy=False) if self._dialect == "postgres" else inner).subquery(
                _ROWS, copy=False
            )
        columns = [
            exp.alias_(self._mapped(name), self._cells.identifier(name), copy=False)
            if name in self._inputs.maps
            else self._cells.column(name)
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
                return number(image)
            offset = exp.Paren(
                this=exp.Sub(this=self._cells.double(name), expression=number(start))
            )
            return exp.Add(
                this=number(image), expression=exp.Mul(this=number(slope), expression=offset)
            )

        def search(first: int, past: int) -> Any:
            if past - first == 1:
                return piece(first)
            starts = list(range(first, past, -((first - past) // BRANCHES_A_CASE)))
            branches = [
                (
                    exp.LT(this=self._cells.double(name), expression=number(segments[stop, 0])),
                    search(start, stop),
                )
                for start, stop in itertools.pairwise(starts)
            ]
            return case(branches, search(starts[-1], past))

        is_one_line = len(number_map.knots) == 1
        value: Any = exp.cast(search(int(is_one_line), len(segments) - 1), "double", copy=False)
        if number_map.whole:
            value = exp.Floor(this=exp.Add(this=value, expression=number(0.5)))
        unmapped = self._cells.is_missing(name)
        if (marker := self._inputs.schema.types[name].missing_marker) is not None:
            unmapped = exp.or_(unmapped, self._cells.double(name).eq(number(marker)))
        value = case([(unmapped, self._cells.double(name))], value)
        if self._inputs.schema.types[name].dtype != "float32":
            return value
        if self._dialect in ("bigquery", "snowflake"):
            warn(
                f"{self._dialect} has no 32-bit float, "
                f"so {name!r} is not rounded to one as in transform."
            )
        return exp.cast(value, "float", copy=False)

    def _levels(self, name: Name, level_map: LevelMap) -> Any:
        cells, images = self._cells, {}
        for at, origin in enumerate(level_map.origins):
            *others, last = range(*level_map.starts[at : at + 2])

            def image(option: int) -> Any:
                return cells.leaving(name, level_map.images[level_map.destinations[option]])

            roll = cells.column(self._roll(name)) if others else None
            draws = [(roll < whole(level_map.limits[option]), image(option)) for option in others]
            images[origin] = case(draws, image(last))
        kept = cells.kept(name) if level_map.unseen == "keep" else None
        for level in level_map.images:
            if level not in images and (kept is None or cells.other_spellings(name, level)):
                images[level] = cells.leaving(name, level)
        if level_map.unseen == "most_frequent":
            kept = cells.leaving(name, level_map.images[0])
        mapped = cells.by_level(name, images, exp.Null() if kept is None else kept)
        return case([(cells.is_missing(name), exp.Null())], mapped)

    def _hash_steps(self) -> list[dict[str, Any]]:
        row_hash, total = self._inputs.row_hash, whole(self._inputs.row_hash.constant("start"))
        for column, multiplier in zip(row_hash.columns, row_hash.multipliers, strict=True):
            if column.levels is not None:
                step = self._cells.by_level(
                    column.name,
                    {level: whole(at + 1) for at, level in enumerate(column.levels)},
                    whole(0),
                )
            else:
                inside: Any = exp.Least(
                    this=exp.Greatest(
                        this=self._cells.double(column.name), expressions=[number(column.low)]
                    ),
                    expressions=[number(column.high)],
                )
                if column.narrow:
                    split = inside * number(SPLITTER)
                    inside = exp.Paren(this=split - (split - inside))
                scaled = exp.Mul(
                    this=exp.Paren(this=exp.Sub(this=inside, expression=number(column.low))),
                    expression=number(column.scale),
                )
                step = case(
                    [(self._cells.is_missing(column.name), whole(0))],
                    exp.cast(exp.Floor(this=scaled), "bigint") + 1,
                )
            total = total + exp.cast(step, "bigint", copy=False) * whole(multiplier)
        keys = [f"sourceward_key_{at}" for at in range(3)]
        steps = [{keys[0]: total % MODULUS}]
        for before, after in itertools.pairwise(keys):
            steps.append(
                {
                    after: (
                        self._cells.column(before) * self._cells.column(before) + SCRAMBLE_ADDEND
                    )
                    % MODULUS
                }
            )
        by_column = {name: row_hash.coefficients(name) for name in self._inputs.stochastic}
        return [
            *steps,
            {
                self._roll(n): (self._cells.column(keys[-1]) * m + o) % MODULUS
                for n, (m, o) in by_column.items()
            },
        ]

    def _roll(self, name: Name) -> str:
        return f"sourceward_roll_{self._inputs.stochastic.index(name)}"

"""A plan as two SELECTs: its row steps, and then its score steps."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import sqlglot
from sqlglot import exp

from sourceward._errors import InputError, check_choice, listed, warn
from sourceward._export.lowering import lowered, nodes_in, warn_of_rows_alone
from sourceward._export.sql_renderer import SqlRenderer
from sourceward._export.sql_scores import columns_before_maps, prediction_cells
from sourceward._results.fitted import Fitted
from sourceward._steps.expressions import (
    Arriving,
    Choice,
    Constant,
    Entry,
    Expression,
    Lookup,
    Operation,
    Piecewise,
)
from sourceward._tables.schema import ColumnType, Name

DIALECTS = ("duckdb", "postgres", "spark", "bigquery", "snowflake")
MAX_BRANCHES = 100_000
READABLE_BRANCHES = 200
LARGE_BYTES = 1_000_000
BIGQUERY_VIEW_CHARACTERS, BIGQUERY_CHARACTERS, BIGQUERY_COLUMNS = 256_000, 1_024_000, 10_000
_ROWS = "sourceward_rows"
_DRAWS_NOTE = (
    "-- Stochastic levels are drawn from a hash of the row, exactly as transform draws them.\n"
)
_SECOND_QUERY = "Give the model's scores to a second query, which `score=` writes."


def to_sql(fitted: Fitted, table: str, dialect: str, keep: Sequence[str], score: Any) -> str:
    dialect = "postgres" if dialect == "postgresql" else dialect
    check_choice("dialect", dialect, DIALECTS)
    rows, plan, renderer = lowered(fitted), fitted.plan, SqlRenderer(dialect)
    if score is None and fitted.output:
        score = fitted.output.score_column
    if score is not None:
        predictions = prediction_cells(fitted, rows, score)
        if taken := [name for name in keep if name in predictions]:
            raise InputError(f"The query writes a column {listed(taken)} itself. Do not keep it.")
        classes = fitted.output.classes if fitted.output else ()
        flags = {"prediction"} if classes and isinstance(classes[0], bool) else set()
        outputs = [
            (cell, _type_of(name, cell, name in flags)) for name, cell in predictions.items()
        ]
        return _select(table, keep, outputs, renderer)
    warn_of_rows_alone(plan, _SECOND_QUERY)
    cells, types = rows.repaired.cells, plan.schema.types
    repaired = [(cells.get(column.name), column) for column in plan.schema.columns]
    passed_on = [(rows.prepared[n], own) for n, own in columns_before_maps(fitted, rows).items()]
    kept = dict.fromkeys([*keep, *([plan.sites.column.name] if plan.sites else [])])
    text = _select(table, [n for n in kept if n not in types], [*repaired, *passed_on], renderer)
    return f"{_DRAWS_NOTE}{text}" if plan.stochastic else text


def _type_of(name: str, cell: Expression, is_flag: bool) -> ColumnType:
    dtype: Any = {"number": "float64", "integer": "int64", "text": "text"}[cell.type]
    return ColumnType(name, "category", "bool" if is_flag else dtype)


def _select(
    table: str,
    keep: Sequence[Name],
    outputs: Sequence[tuple[Expression | None, ColumnType]],
    renderer: SqlRenderer,
) -> str:
    """An output with no expression is the table's own column."""
    cells = [cell for cell, _ in outputs if cell is not None]
    size = sum(map(_branches, nodes_in(cells)))
    if size > MAX_BRANCHES:
        raise InputError(
            f"The query would have {size:,} pieces; the limit for SQL is {MAX_BRANCHES:,}. "
            "Adapt fewer columns, or export ONNX."
        )
    rows = _with_helpers(_table(table, renderer), cells, renderer)
    columns = [renderer.column(name) for name in keep]
    columns += (
        renderer.column(column.name) if cell is None else _output(cell, column, renderer)
        for cell, column in outputs
    )
    text = (
        exp.select(*columns, copy=False)
        .from_(rows, copy=False)
        .sql(
            renderer.dialect,
            copy=False,
            pretty=size <= READABLE_BRANCHES,
            unsupported_level=sqlglot.ErrorLevel.RAISE,
        )
    )
    if excess := _excess(text, len(columns), renderer.dialect):
        warn(f"{excess} Adapt fewer columns, or export ONNX.")
    return f"{text}\n"


def _branches(node: Expression) -> int:
    if isinstance(node, Entry):
        return len(node.values)
    if isinstance(node, Lookup):
        return sum(map(len, node.options.values()))
    return len(node.map.knots) if isinstance(node, Piecewise) else int(isinstance(node, Choice))


def _table(name: str, renderer: SqlRenderer) -> Any:
    parts = name.split(".") if isinstance(name, str) else [""]
    if not all(parts) or len(parts) > 3:
        raise InputError(f"table must be a name, or up to three joined by dots; got {name!r}.")
    names = dict(
        zip(("this", "db", "catalog"), map(renderer.identifier, reversed(parts)), strict=False)
    )
    # Under its own name, BigQuery would take a column named as the table for the whole row.
    return exp.Table(**names, alias=exp.TableAlias(this=exp.to_identifier(_ROWS)))


def _with_helpers(rows: Any, cells: Sequence[Expression], renderer: SqlRenderer) -> Any:
    """A node whose text would be repeated becomes a column of a subquery, one for each depth."""
    nodes = list(nodes_in(cells))
    uses = Counter(part for node in nodes for part in node.parts) + Counter(cells)
    for node in nodes:
        if isinstance(node, Lookup | Piecewise):  # These repeat their operands in each branch.
            uses.update([node.operand, *filter(None, [getattr(node, "draw", None)])])
        elif isinstance(node, Entry):
            uses.update(node.parts)
        elif isinstance(node, Operation) and node.operator == "is_missing":
            uses.update(node.operands)
    depths: dict[Expression, int] = {}
    layers: dict[int, list[Any]] = {}
    for node in nodes:
        depths[node] = max((depths[part] for part in node.parts), default=0)
        if uses[node] > 1 and not isinstance(node, Arriving | Constant):
            depths[node] += 1
            layers.setdefault(depths[node], []).append(renderer.as_helper(node))
    for depth in sorted(layers):
        inner = exp.select(exp.Star(), *layers[depth], copy=False).from_(rows, copy=False)
        # PostgreSQL would otherwise write each helper out again wherever it is used.
        inner = inner.offset(0, copy=False) if renderer.dialect == "postgres" else inner
        rows = inner.subquery(_ROWS, copy=False)
    return rows


def _output(cell: Expression, column: ColumnType, renderer: SqlRenderer) -> Any:
    """In the source's type. A column that is only renamed keeps its own."""
    value = (
        renderer.column(cell.column.name)
        if isinstance(cell, Arriving)
        else _typed(cell, column, renderer)
    )
    return exp.alias_(value, renderer.identifier(column.name), copy=False)


def _typed(cell: Expression, column: ColumnType, renderer: SqlRenderer) -> Any:
    value = renderer.render(cell)
    if column.dtype == "bool":
        return exp.NEQ(this=exp.Paren(this=value), expression=exp.Literal.number(0))
    if cell.type == "integer":
        return exp.cast(value, "bigint", copy=False)
    if cell.type == "text":  # Long codes are computed as text.
        kind = {"text": "text", "uint64": "decimal(20, 0)"}.get(column.dtype, "bigint")
        return exp.cast(value, kind, copy=False)
    is_narrow = column.dtype == "float32" and column.kind == "number"
    if is_narrow and renderer.dialect in ("bigquery", "snowflake"):
        warn(
            f"{renderer.dialect} has no 32-bit float, "
            f"so {column.name!r} is not rounded to one as in transform."
        )
    return exp.cast(value, "float" if is_narrow else "double", copy=False)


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

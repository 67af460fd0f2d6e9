"""A plan as two SELECTs: its row steps, and then its score steps."""

from collections.abc import Sequence
from typing import Any

from sourceward._data.schema import ColumnType, Name
from sourceward._errors import InputError, check_choice, listed, warn
from sourceward._export.lowering import Lowered, check_rows_alone, lowered, nodes_in
from sourceward._export.sql_dialects import DIALECTS, Dialect
from sourceward._export.sql_limits import check_columns, check_distinct, check_length, table_parts
from sourceward._export.sql_nodes import Stored, columns_in, native
from sourceward._export.sql_renderer import SqlRenderer, for_engine
from sourceward._export.sql_scores import columns_before_maps, prediction_cells, score_names
from sourceward._export.sql_select import select
from sourceward._runtime.expressions import (
    Arriving,
    Choice,
    Entry,
    Expression,
    Lookup,
    Piecewise,
)
from sourceward._runtime.fitted import Fitted

MAX_BRANCHES = 100_000
READABLE_BRANCHES = 200
_DRAWS_NOTE = (
    "-- Stochastic levels are drawn from a hash of the row, exactly as transform draws them.\n"
)

# A column of the result. With no expression, it is the table's own.
Output = tuple[Expression | None, ColumnType]


def to_sql(fitted: Fitted, table: str, dialect: str, keep: Sequence[str], score: Any) -> str:
    dialect = "postgres" if dialect == "postgresql" else dialect
    check_choice("dialect", dialect, DIALECTS)
    rows, plan, engine = lowered(fitted), fitted.plan, DIALECTS[dialect]
    score_column = fitted.output.score_column if fitted.output else None
    score = score_column if score is None else score
    kept = list(dict.fromkeys([*keep, *([plan.sites.column.name] if plan.sites else [])]))
    kept = [name for name in kept if name not in plan.schema.types]
    if score is None:
        check_rows_alone(fitted)
        text = _query(table, kept, _model_rows(fitted, rows), engine)
        text = f"{_DRAWS_NOTE}{text}" if plan.stochastic else text
    else:
        predictions = prediction_cells(fitted, rows, score)
        if taken := [name for name in keep if name in predictions]:
            raise InputError(f"The query writes a column {listed(taken)} itself. Do not keep it.")
        if not score_column:  # The scores stand beside all the columns of the first query.
            scores = score_names(score)
            first = [column.name for _, column in _model_rows(fitted, rows)]
            check_distinct([*first, *scores], engine)
        classes = fitted.output.classes if fitted.output else ()
        flags = {"prediction"} if classes and isinstance(classes[0], bool) else set()
        outputs = [
            (cell, _type_of(name, cell, name in flags)) for name, cell in predictions.items()
        ]
        text = _query(table, list(dict.fromkeys(keep)), outputs, engine)
    check_length(text, engine)
    if score is None and plan.score_steps:
        warn(
            "This query gives the model's rows, but the adapter changes its scores too. Give the "
            "model's scores to a second query, which `score=` writes."
        )
    return text


def _model_rows(fitted: Fitted, rows: Lowered) -> list[Output]:
    repaired = [(rows.repaired.cells.get(column.name), column) for column in fitted.schema.columns]
    passed_on = [(rows.prepared[n], own) for n, own in columns_before_maps(fitted, rows).items()]
    return [*repaired, *passed_on]


def _type_of(name: str, cell: Expression, is_flag: bool) -> ColumnType:
    dtype: Any = {"number": "float64", "integer": "int64", "text": "text"}[cell.type]
    return ColumnType(name, "category", "bool" if is_flag else dtype)


def _query(table: str, keep: Sequence[Name], outputs: Sequence[Output], dialect: Dialect) -> str:
    names = [*keep, *(column.name for _, column in outputs)]
    cells: list[Expression] = [Stored("text", name, is_cast=False) for name in keep]
    cells += (_output(cell, column, dialect) for cell, column in outputs)
    size = sum(map(_branches, nodes_in(cells)))
    if size > MAX_BRANCHES:
        raise InputError(
            f"The query would have {size:,} pieces; the limit for SQL is {MAX_BRANCHES:,}. "
            "Adapt fewer columns, or export ONNX."
        )
    cells = for_engine(cells, dialect)
    check_columns(columns_in(cells), names, dialect)
    renderer = SqlRenderer(dialect, is_pretty=size <= READABLE_BRANCHES)
    by_name = dict(zip(map(str, names), cells, strict=True))
    return f"{renderer.text(select(table_parts(table, dialect), by_name, renderer))}\n"


def _branches(node: Expression) -> int:
    if isinstance(node, Entry):
        return len(node.values)
    if isinstance(node, Lookup):
        return sum(map(len, node.options.values()))
    return len(node.map.knots) if isinstance(node, Piecewise) else int(isinstance(node, Choice))


def _output(cell: Expression | None, column: ColumnType, dialect: Dialect) -> Expression:
    """In the source's type. A column that is only renamed keeps its own."""
    if cell is None or isinstance(cell, Arriving):
        return Stored("text", (cell.column if cell else column).name, is_cast=False)
    if column.dtype == "bool":
        return native("truth", "({0}) <> 0", cell)
    if cell.type == "number" and (column.kind, column.dtype) == ("number", "float32"):
        return native("number", dialect.float32, cell)
    if cell.type == "text" and column.dtype == "uint64":  # Long codes are computed as text.
        digits = "NUMERIC" if dialect.name == "bigquery" else "DECIMAL(20, 0)"
        return native("integer", f"CAST({{0}} AS {digits})", cell)
    if cell.type == "number":
        return native("number", "CAST({0} AS {double})", cell)
    if column.dtype == "text":
        return native("text", "CAST({0} AS {text})", cell)
    return native("integer", "CAST({0} AS {integer})", cell)

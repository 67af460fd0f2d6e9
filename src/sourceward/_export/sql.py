"""A plan as two SELECTs.

The first runs the row steps and gives the model's rows. The second takes those with the model's
scores, runs the score steps, and gives the adapter's predictions.
"""

import dataclasses
from collections.abc import Sequence
from functools import cache
from typing import Any

from msgspec.structs import replace

from sourceward._data.schema import ColumnType, Name
from sourceward._errors import InputError, InputTypeError, check_choice, listed, warn
from sourceward._export.lowering import (
    Lowered,
    check_one_call,
    check_rows_alone,
    class_of,
    lowered,
    lowered_scores,
    nodes_in,
)
from sourceward._export.sql_dialects import (
    DIALECTS,
    Dialect,
    check_columns,
    check_distinct,
    check_length,
    table_parts,
)
from sourceward._export.sql_nodes import Stored, columns_in, native
from sourceward._export.sql_renderer import SqlRenderer, for_engine, select
from sourceward._models.outputs import Output
from sourceward._runtime.expressions import (
    Arriving,
    Choice,
    Constant,
    Entry,
    Expression,
    Lookup,
    Piecewise,
    ScoreScope,
    choose,
)
from sourceward._runtime.fitted import Fitted
from sourceward._runtime.steps.parse import ParseNumbers

MAX_BRANCHES = 100_000
READABLE_BRANCHES = 200
_DRAWS_NOTE = (
    "-- Stochastic levels are drawn from a hash of the row, exactly as transform draws them.\n"
)

# A column of the result. With no expression, it is the table's own.
Selected = tuple[Expression | None, ColumnType]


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
        predictions = _prediction_cells(fitted, rows, score)
        if taken := [name for name in keep if name in predictions]:
            raise InputError(f"The query writes a column {listed(taken)} itself. Do not keep it.")
        if not score_column:  # The scores stand beside all the columns of the first query.
            scores = _score_names(score)
            first = [column.name for _, column in _model_rows(fitted, rows)]
            check_distinct([*first, *scores], engine)
        classes = fitted.output.classes if fitted.output else ()
        flags = {"prediction"} if classes and isinstance(classes[0], bool) else set()
        outputs = [
            (cell, _type_of(name, cell, name in flags)) for name, cell in predictions.items()
        ]
        text = _query(table, list(dict.fromkeys(keep)), outputs, engine)
    check_length(text, engine)
    steps = (step for route in plan.routes for step in route.row_steps if score is None)
    if emptied := [s.column for s in steps if isinstance(s, ParseNumbers) and s.empties]:
        warn(
            f"The fit met cells of {listed(dict.fromkeys(emptied))} that cannot be read as "
            "numbers. The query gives NULL for such cells, and cannot count them. Watch them "
            "with `check`."
        )
    if score is None and plan.score_steps:
        warn(
            "This query gives the model's rows, but the adapter changes its scores too. Give the "
            "model's scores to a second query, which `score=` writes."
        )
    return text


def _model_rows(fitted: Fitted, rows: Lowered) -> list[Selected]:
    def cell(column: ColumnType) -> Expression | None:
        is_flag = column.dtype == "bool"  # It may be stored in words.
        return rows.repaired[column.name] if is_flag else rows.repaired.cells.get(column.name)

    repaired = [(cell(column), column) for column in fitted.schema.columns]
    passed_on = [(rows.prepared[n], own) for n, own in _columns_before_maps(fitted, rows).items()]
    return [*repaired, *passed_on]


def _type_of(name: str, cell: Expression, is_flag: bool) -> ColumnType:
    dtype: Any = {"number": "float64", "integer": "int64", "text": "text"}[cell.type]
    return ColumnType(name, "category", "bool" if is_flag else dtype)


def _query(table: str, keep: Sequence[Name], outputs: Sequence[Selected], dialect: Dialect) -> str:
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
    if cell is None or (
        isinstance(cell, Arriving) and (column.dtype, cell.type) != ("bool", "number")
    ):
        return Stored("text", (cell.column if cell else column).name, is_cast=False)
    if column.dtype == "bool":
        return native(
            "truth", "({0}) <> 0", choose(cell.is_missing(), Constant(cell.type, None), cell)
        )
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


def _columns_before_maps(fitted: Fitted, rows: Lowered) -> dict[Name, ColumnType]:
    """The columns that a correction reads before a map, a fill or a rounding changes them, each
    with the column in which the first query passes that on."""
    plan, found = fitted.plan, {}
    for name in (name for step in plan.score_steps for name in step.prepared_columns):
        cell = rows.prepared[name]
        is_rounded = plan.schema.types[name].dtype == "float32" and not isinstance(cell, Arriving)
        if cell is not rows.repaired[name] or is_rounded:
            header = f"sourceward_before_{plan.schema.names.index(name)}"
            computed = ColumnType(header, "category", "text" if cell.type == "text" else "float64")
            found[name] = (
                replace(cell.column, name=header) if isinstance(cell, Arriving) else computed
            )
    return found


def _prediction_cells(fitted: Fitted, rows: Lowered, score: Any) -> dict[str, Expression]:
    """Under the names that `predict_file` writes. A row with no score gets no prediction."""
    output = fitted.output
    if output is None:
        raise InputError("This adapter was fitted without a model, so it has no score to correct.")
    check_one_call(fitted.plan, output)
    given = [Arriving("number", ColumnType(n, "number", "float64")) for n in _names(score, output)]
    before = _columns_before_maps(fitted, rows)

    @cache
    def as_written(name: Name) -> Expression:
        if name not in rows.repaired.cells:
            return rows.repaired[name]
        column, levels = fitted.schema.types[name], fitted.seen_levels.get(name, ())
        return Arriving(rows.repaired.type_of(name), column, levels)

    passed_on = {
        name: Arriving(rows.prepared[name].type, column, getattr(rows.prepared[name], "levels", ()))
        for name, column in before.items()
    }
    repaired = dataclasses.replace(rows.repaired, arriving=as_written, cells={})
    prepared = dataclasses.replace(repaired, cells=dict(passed_on))
    site = rows.site
    if isinstance(site, Arriving) and site.column.name in fitted.plan.adapted:
        raise InputError(
            f"Column {site.column.name!r} names the sites and is repaired too, so the second query "
            "could not tell them. Fit again with a copy of it for `by=`."
        )
    scope = ScoreScope(output, prepared, repaired, site)
    frozen: Sequence[Expression] = given
    if output.to_logit is not None:
        frozen = scope.from_links([given[0] * output.to_logit[1] + output.to_logit[0]])
    scores = lowered_scores(fitted.plan, frozen, scope)
    kinds: dict[str, Sequence[Expression]] = {}
    if output.scores_decide or not output.link.has_threshold:
        kinds["prediction"] = [class_of(code, output) for code in scope.decisions(scores)]
    if output.form != "value":
        offset = float(output.form == "probability")
        turned = scores if output.positive else [score * -1.0 + offset for score in scores]
        kinds["probability" if output.form == "probability" else "score"] = turned
    is_missing = given[0].is_missing()
    for other in given[1:]:
        is_missing = is_missing.combined("either", other.is_missing())
    suffixes = output.classes or range(output.width)
    return {
        kind if len(cells) == 1 else f"{kind}_{suffixes[at]}": choose(
            is_missing, Constant(found.type, None), found
        )
        for kind, cells in kinds.items()
        for at, found in enumerate(cells)
    }


def _score_names(score: Any) -> list[str]:
    names = [score] if isinstance(score, str) else score
    if not (isinstance(names, list | tuple) and all(isinstance(name, str) for name in names)):
        raise InputTypeError(f"`score=` takes a column's name, or a list of them; got {score!r}.")
    return list(names)


def _names(score: Any, output: Output) -> list[str]:
    names = _score_names(score)
    if len(names) != output.width:
        wanted = (
            f"one column, with the model's score for class {output.classes[-1]!r}"
            if output.link.has_positive
            else f"{output.width} columns, one for each of the model's scores, in its order"
        )
        raise InputError(f"`score=` must name {wanted}; got {len(names)}.")
    return names

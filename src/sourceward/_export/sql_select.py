"""Expressions as one SELECT, in which nothing is computed twice."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from sqlglot import exp

from sourceward._export.lowering import nodes_in
from sourceward._export.sql_nodes import Array, Stored, columns_in, unused_prefix
from sourceward._export.sql_renderer import SqlRenderer, column, identifier
from sourceward._runtime.expressions import Constant, Expression, Operation

# PostgreSQL compiles this many operands in less time than it takes to run them.
QUICK_TO_COMPILE = 100
_POSTGRES_SYSTEM_COLUMNS = {"tableoid", "xmin", "cmin", "xmax", "cmax", "ctid"}
# The subquery makes PostgreSQL prepare a row of VALUES once, and without its JIT compiler. The
# volatile function keeps the planner from merging the row into the SELECT.
_UNCOMPILED = "0 IN (SELECT 0 WHERE CLOCK_TIMESTAMP() IS NULL)"
_LEAVES = Stored | Constant | Array

Layers = list[list[Expression]]


def select(table: Sequence[str], outputs: Mapping[str, Expression], renderer: SqlRenderer) -> Any:
    cells, dialect = list(outputs.values()), renderer.dialect
    nodes = list(nodes_in(cells))
    read = columns_in(cells)
    prefix = unused_prefix([*read, *outputs])
    names = dict(zip(("this", "db", "catalog"), map(identifier, reversed(table)), strict=False))
    # Under its own name, BigQuery would take a column named as the table for the whole row.
    alias = f"{prefix}rows"
    rows: Any = exp.Table(**names, alias=exp.TableAlias(this=exp.to_identifier(alias)))
    is_postgres = dialect.name == "postgres"
    if is_postgres and _POSTGRES_SYSTEM_COLUMNS.intersection(read):
        rows = exp.select(exp.Star()).from_(rows).subquery(alias)  # This hides the system's own.
    size = len(read) + sum(len(node.parts) for node in nodes)
    is_lateral = is_postgres and size > QUICK_TO_COMPILE
    layers = _layers(nodes, cells, holds_cells=is_lateral)
    # Naming the columns leaves out the table's others, which a helper could be mistaken for.
    carried: list[Any] = list(map(column, read))
    joins: list[Any] = []
    if is_lateral:
        rows = exp.select(*carried, copy=False).from_(rows, copy=False).subquery(alias, copy=False)
        joins = _joins(layers, prefix, renderer)
    for layer in () if is_lateral else layers:
        helpers = _helpers(layer, prefix, renderer)
        added = (exp.alias_(value, identifier(name), copy=False) for name, value in helpers.items())
        inner = exp.select(*carried, *added, copy=False).from_(rows, copy=False)
        # PostgreSQL would otherwise write each helper out again wherever it is used.
        inner = inner.offset(0, copy=False) if is_postgres else inner
        rows, carried = inner.subquery(alias, copy=False), [exp.Star()]
    columns = (_named(renderer.render(cell), name) for name, cell in outputs.items())
    query = exp.select(*columns, copy=False).from_(rows, copy=False)
    query.set("joins", joins)
    return query


def _layers(nodes: list[Expression], cells: list[Expression], holds_cells: bool) -> Layers:
    """The nodes whose text would be repeated. Those of a layer read only the earlier layers."""
    uses = Counter(part for node in nodes for part in node.parts) + Counter(cells)
    uses.update(cells if holds_cells else ())
    for node in nodes:
        if isinstance(node, Operation) and node.operator == "is_missing":
            uses.update(part for part in node.operands if part.type == "number")
    depths: dict[Expression, int] = {}
    layers: dict[int, list[Expression]] = {}
    for node in nodes:
        depths[node] = max((depths[part] for part in node.parts), default=0)
        if uses[node] > 1 and not isinstance(node, _LEAVES):
            depths[node] += 1
            layers.setdefault(depths[node], []).append(node)
    return [layers[depth] for depth in sorted(layers)]


def _helpers(nodes: Sequence[Expression], prefix: str, renderer: SqlRenderer) -> dict[str, Any]:
    """The nodes as named values. From now on they are rendered by those names."""
    found = {}
    for node in nodes:
        name = f"{prefix}{len(renderer.helpers)}"
        found[name], renderer.helpers[node] = renderer.typed(node), name
    return found


def _joins(layers: Layers, prefix: str, renderer: SqlRenderer) -> list[Any]:
    """For PostgreSQL, whose JIT compiler would take minutes over a long SELECT list. Lateral rows
    also pass no columns on, so its limit on a list holds for each by itself."""
    width = renderer.dialect.table_columns or 0
    joins: list[Any] = []
    for nodes in (layer[at : at + width] for layer in layers for at in range(0, len(layer), width)):
        name = f"{prefix}step_{len(joins)}"
        helpers = _helpers(nodes, prefix, renderer) | {f"{name}_no_jit": exp.Var(this=_UNCOMPILED)}
        row = exp.Values(expressions=[exp.Tuple(expressions=list(helpers.values()))])
        alias = exp.TableAlias(this=identifier(name), columns=list(map(identifier, helpers)))
        lateral = exp.Lateral(this=exp.Subquery(this=row), alias=alias)
        joins.append(exp.Join(this=lateral, kind="CROSS"))
    return joins


def _named(value: Any, name: str) -> Any:
    is_own = isinstance(value, exp.Column) and value.name == name
    return value if is_own else exp.alias_(value, identifier(name), copy=False)

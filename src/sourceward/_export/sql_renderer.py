"""Expressions as one SELECT, in which nothing is computed twice.

Names and levels enter it only as sqlglot nodes, which quote them.
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from functools import reduce, singledispatchmethod
from itertools import pairwise
from typing import Any

import sqlglot
from sqlglot import exp
from sqlglot.generator import Generator

from sourceward._data.schema import Name
from sourceward._errors import InputError
from sourceward._export.lowering import column_behind, nodes_in, rewritten
from sourceward._export.sql_dialects import Dialect
from sourceward._export.sql_nodes import (
    BRANCHES_A_CASE,
    LONG_ARRAY,
    Array,
    Native,
    Split,
    Stored,
    Switch,
    columns_in,
    unused_prefix,
)
from sourceward._export.sql_parsing import from_text
from sourceward._export.sql_search import entry, looked_up, piecewise
from sourceward._export.sql_semantics import Arithmetic, named, parsed, read, with_other_spellings
from sourceward._runtime.expressions import (
    Arriving,
    Choice,
    Constant,
    Entry,
    Expression,
    Lookup,
    Operation,
    Parsed,
    Piecewise,
    Type,
)

_TYPES = {
    "number": exp.DataType.Type.DOUBLE,
    "integer": exp.DataType.Type.BIGINT,
    "text": exp.DataType.Type.TEXT,
}
_BINARY = {
    "add": exp.Add, "subtract": exp.Sub, "multiply": exp.Mul, "modulo": exp.Mod,
    "at_most": exp.LTE, "equal": exp.EQ, "either": exp.Or, "divide": exp.Div,
}  # fmt: skip
_FUNCTIONS = {"floor": exp.Floor, "exp": exp.Exp, "log": exp.Ln, "sqrt": exp.Sqrt}

# PostgreSQL compiles this many operands in less time than it takes to run them.
QUICK_TO_COMPILE = 100
_POSTGRES_SYSTEM_COLUMNS = {"tableoid", "xmin", "cmin", "xmax", "cmax", "ctid"}
# The subquery makes PostgreSQL prepare a row of VALUES once, and without its JIT compiler. The
# volatile function keeps the planner from merging the row into the SELECT.
_UNCOMPILED = "0 IN (SELECT 0 WHERE CLOCK_TIMESTAMP() IS NULL)"
# It gives no row. DuckDB takes an Arrow stream for one row, and would hold that side of a join in
# memory and give its rows in another order.
_MANY_ROWS_EXPECTED = "RANGE(10000) WHERE range < 0"
_LEAVES = Stored | Constant | Array

Layers = list[list[Expression]]


def for_engine(cells: Sequence[Expression], dialect: Dialect) -> list[Expression]:
    """The same values, from nodes that `SqlRenderer` can render."""

    def read_from_text(node: Expression) -> Expression:
        return from_text(node, dialect) if isinstance(node, Parsed) else node

    def with_spellings(node: Expression) -> Expression:
        if isinstance(node, Operation) and (node.type, node.operands[0].type) == ("text", "number"):
            return named(node.operands[0], column_behind(node), dialect)
        if isinstance(node, Operation) and (node.type, node.operands[0].type) == ("number", "text"):
            return parsed(node.operands[0], column_behind(node), dialect)
        return with_other_spellings(node, dialect) if isinstance(node, Lookup) else node

    def as_stored(node: Expression) -> Expression:
        return read(node, dialect) if isinstance(node, Arriving) else node

    def searched(node: Expression) -> Expression:
        if isinstance(node, Piecewise):
            return piecewise(node, dialect)
        return looked_up(node, dialect) if isinstance(node, Lookup) else node

    def indexed(node: Expression) -> Expression:
        if isinstance(node, Entry):
            return entry(node.place, node.values.tolist(), node.type, dialect)
        return node

    guarded = Arithmetic(dialect).guarded
    changes = read_from_text, with_spellings, as_stored, searched, guarded, indexed
    return reduce(rewritten, changes, list(cells))


class SqlRenderer:
    """A node in `helpers` is rendered as the column of that name."""

    def __init__(self, dialect: Dialect, is_pretty: bool) -> None:
        self.dialect, self._is_pretty = dialect, is_pretty
        self.helpers: dict[Expression, str] = {}
        self._inline = sqlglot.Dialect.get_or_raise(dialect.name).generator()

    def text(self, query: Any) -> str:
        return query.sql(
            self.dialect.name,
            copy=False,
            pretty=self._is_pretty,
            unsupported_level=sqlglot.ErrorLevel.RAISE,
        )

    def render(self, node: Expression) -> Any:
        return _column(self.helpers[node]) if node in self.helpers else self._rendered(node)

    def typed(self, node: Expression) -> Any:
        """A bare constant would take whatever type the engine gives its literal."""
        value = self.render(node)
        is_typed = node.type == "truth" or isinstance(node, Native) or isinstance(value, exp.Cast)
        return value if is_typed else _cast(value, node.type)

    @singledispatchmethod
    def _rendered(self, node: Expression) -> Any:
        raise NotImplementedError

    @_rendered.register
    def _constant(self, node: Constant) -> Any:
        return self._literal(node.value, node.type)

    @_rendered.register
    def _stored(self, node: Stored) -> Any:
        return _cast(_column(node.name), node.type) if node.is_cast else _column(node.name)

    @_rendered.register
    def _native(self, node: Native) -> Any:
        operands = (self._written(self.render(operand)) for operand in node.operands)
        return self._verbatim(self.dialect.filled(node.template, *operands))

    @_rendered.register
    def _array(self, node: Array) -> Any:
        dialect = self.dialect
        if not node.holds_numbers:
            entries = (self._written(self._literal(value, node.type)) for value in node.values)
            return self._verbatim(dialect.array.format(",".join(entries)))
        numbers, kind = _packed(node, dialect)
        template = dialect.packed or dialect.array
        return self._verbatim(template.format(numbers, type=kind))

    @_rendered.register
    def _operation(self, node: Operation) -> Any:
        if node.operator == "is_missing":
            return self._is_missing(node.operands[0])
        first, *others = map(self.render, node.operands)
        if node.operator in _BINARY:
            kind = _BINARY[node.operator]
            is_chain = kind in (exp.Add, exp.Or) and isinstance(first.unnest(), kind)
            if kind is exp.Or:
                others = [others[0].unnest()]
            first = first.unnest() if is_chain or kind is exp.Or else first
            return exp.Paren(this=kind(this=first, expression=others[0]))
        if node.operator in ("least", "greatest"):
            # sqlglot's own nodes may be written as a CASE, which repeats each operand.
            return exp.Anonymous(this=node.operator.upper(), expressions=[first, *others])
        function = _FUNCTIONS.get(node.operator)
        return _cast(function(this=first) if function else first, node.type)

    @_rendered.register
    def _choice(self, node: Choice) -> Any:
        # PostgreSQL would add up trees' leaves as decimals, and integers in 32 bits.
        is_bare = isinstance(node.then, Constant) and node.type != "text"
        then = self.typed(node.then) if is_bare else self.render(node.then)
        test, otherwise = self.render(node.test).unnest(), self.render(node.otherwise)
        if self.dialect.name == "spark":  # Its parser runs out of memory on many nested CASEs.
            return exp.Anonymous(this="IF", expressions=[test, then, otherwise])
        return _case([(test, then)], otherwise)

    @_rendered.register
    def _switch(self, node: Switch) -> Any:
        branches = [
            exp.If(this=self._literal(key, node.operand.type), true=self.render(result))
            for key, result in zip(node.keys, node.results, strict=True)
        ]
        operand, otherwise = self.render(node.operand), self.render(node.otherwise)
        return exp.Case(this=operand, ifs=branches, default=otherwise)

    @_rendered.register
    def _split(self, node: Split) -> Any:
        def is_before(at: int) -> Any:
            limit = self._literal(node.limits[at - 1], node.operand.type)
            return exp.LT(this=self.render(node.operand), expression=limit)

        def search(first: int, past: int) -> Any:
            if past - first == 1:
                return self.render(node.results[first])
            starts = list(range(first, past, -((first - past) // BRANCHES_A_CASE)))
            branches = [(is_before(stop), search(start, stop)) for start, stop in pairwise(starts)]
            return _case(branches, search(starts[-1], past))

        return _cast(search(0, len(node.results)), node.type)

    def _is_missing(self, cell: Expression) -> Any:
        is_null = exp.Is(this=self.render(cell), expression=exp.Null())
        if cell.type != "number":
            return is_null
        nan = _cast(exp.Literal.string("NaN"), "number")
        value = self.render(cell)
        is_nan = (
            exp.IsNan(this=value)
            if self.dialect.name == "bigquery"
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
        is_spark = self.dialect.name == "spark"
        pieces = level.replace("${", "$\0{").split("\0") if is_spark else [level]
        literals: list[Any] = [exp.Literal.string(piece) for piece in pieces]
        return reduce(lambda left, right: exp.DPipe(this=left, expression=right), literals)

    def _written(self, value: Any) -> str:
        return self._inline.generate(value, copy=False)

    def _verbatim(self, text: str) -> Any:
        # A line break here is within a name or a level, which must not be indented.
        kept = text.replace("\n", Generator.SENTINEL_LINE_BREAK) if self._is_pretty else text
        return exp.Var(this=kept)


def _identifier(name: Name) -> Any:
    return exp.Identifier(this=str(name), quoted=True)


def _column(name: Name) -> Any:
    return exp.Column(this=_identifier(name))


def _case(branches: list[tuple[Any, Any]], otherwise: Any) -> Any:
    return exp.Case(
        ifs=[exp.If(this=test, true=then) for test, then in branches], default=otherwise
    )


def _digits(value: float) -> str:
    """With an exponent, which makes it a double and not a decimal, so that no digit is lost."""
    digits = repr(float(value))
    return digits if "e" in digits else f"{digits}e0"


def _packed(array: Array, dialect: Dialect) -> tuple[str, str]:
    """The entries between commas, and their type."""
    if array.type == "integer":
        return ",".join(str(int(value)) for value in array.values), dialect.integer
    return ",".join(map(_digits, array.values)), dialect.double


def _number(value: float) -> Any:
    if abs(value) == float("inf"):
        return _cast(exp.Literal.string("Infinity" if value > 0 else "-Infinity"), "number")
    literal = exp.Literal(this=_digits(abs(value)), is_string=False)
    return exp.Neg(this=literal) if value < 0 else literal


def _cast(value: Any, kind: Type) -> Any:
    return exp.Cast(this=value, to=exp.DataType(this=_TYPES[kind]))


def select(table: Sequence[str], outputs: Mapping[str, Expression], renderer: SqlRenderer) -> Any:
    cells, dialect = list(outputs.values()), renderer.dialect
    nodes = list(nodes_in(cells))
    read = columns_in(cells)
    prefix = unused_prefix([*read, *outputs])
    names = dict(zip(("this", "db", "catalog"), map(_identifier, reversed(table)), strict=False))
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
    carried: list[Any] = list(map(_column, read))
    joins: list[Any] = []
    arrays = [node for node in nodes if isinstance(node, Array) and node.holds_numbers]
    arrays = [array for array in arrays if len(array.values) >= LONG_ARRAY]
    if dialect.joins_arrays and arrays:
        rows = _beside_arrays(rows, read, arrays, prefix, renderer).subquery(alias, copy=False)
        carried = [exp.Star()]
    if is_lateral:
        rows = exp.select(*carried, copy=False).from_(rows, copy=False).subquery(alias, copy=False)
        joins = _joins(layers, prefix, renderer)
    for layer in () if is_lateral else layers:
        helpers = _helpers(layer, prefix, renderer)
        added = (
            exp.alias_(value, _identifier(name), copy=False) for name, value in helpers.items()
        )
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


def _beside_arrays(
    rows: Any, read: Sequence[Name], arrays: Sequence[Array], prefix: str, renderer: SqlRenderer
) -> Any:
    """The rows, with a column for each distinct array, by which it is rendered from now on."""
    names: dict[tuple[str, str], str] = {}
    for array in arrays:
        packed = _packed(array, renderer.dialect)
        renderer.helpers[array] = names.setdefault(packed, f"{prefix}array_{len(names)}")
    # Read from VALUES, the texts are not folded into constants.
    texts = ", ".join(f"'{numbers}'" for numbers, _ in names)
    split = (f"CAST(STRING_SPLIT({n}, ',') AS {kind}[]) AS {n}" for (_, kind), n in names.items())
    columns = ", ".join(names.values())
    one_row = f"(SELECT {', '.join(split)} FROM (VALUES ({texts})) AS {prefix}texts({columns}))"
    nulls = exp.select(*(exp.Null() for _ in read)).from_(exp.Var(this=_MANY_ROWS_EXPECTED))
    table = exp.union(exp.select(*map(_column, read)).from_(rows), nulls, distinct=False)
    joined = exp.select(exp.Star()).from_(table.subquery(f"{prefix}table"))
    joined.set("joins", [exp.Join(this=exp.Var(this=one_row), kind="CROSS")])
    return joined


def _joins(layers: Layers, prefix: str, renderer: SqlRenderer) -> list[Any]:
    """For PostgreSQL, whose JIT compiler would take minutes over a long SELECT list. Lateral rows
    also pass no columns on, so its limit on a list holds for each by itself."""
    width = renderer.dialect.table_columns or 0
    joins: list[Any] = []
    for nodes in (layer[at : at + width] for layer in layers for at in range(0, len(layer), width)):
        name = f"{prefix}step_{len(joins)}"
        helpers = _helpers(nodes, prefix, renderer) | {f"{name}_no_jit": exp.Var(this=_UNCOMPILED)}
        row = exp.Values(expressions=[exp.Tuple(expressions=list(helpers.values()))])
        alias = exp.TableAlias(this=_identifier(name), columns=list(map(_identifier, helpers)))
        lateral = exp.Lateral(this=exp.Subquery(this=row), alias=alias)
        joins.append(exp.Join(this=lateral, kind="CROSS"))
    return joins


def _named(value: Any, name: str) -> Any:
    is_own = isinstance(value, exp.Column) and value.name == name
    return value if is_own else exp.alias_(value, _identifier(name), copy=False)

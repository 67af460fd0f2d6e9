"""Maps and look-ups in SQL.

A long one is searched in arrays, since an engine tries a CASE's branches one by one, and compiles
each.
"""

import json
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from sourceward._compiled import MODULUS
from sourceward._data.levels import level_number, names_a_number
from sourceward._export.sql_dialects import Dialect
from sourceward._export.sql_nodes import (
    BRANCHES_A_CASE,
    LONG_ARRAY,
    Array,
    Split,
    Switch,
    columns_in,
    native,
    unused_prefix,
)
from sourceward._runtime.expressions import (
    Constant,
    Entry,
    Expression,
    Lookup,
    Piecewise,
    Type,
    choose,
)
from sourceward._value import Floats, Integers

Options = list[tuple[int, Any]]

# So many knots of a grid's cell are tried in turn, since most rows stop at the first or second.
TRIED_IN_TURN = 7
# In cells. It is far more than an engine's arithmetic can differ from NumPy's.
CELL_SLACK = 1e-6


class Grid(NamedTuple):
    """With d = x - centre, the cell of x is the nearest to d / (|d| + width) * scale + offset.

    At least `first[cell]` knots are at or below such an x, and at most `further[cell]` more.
    """

    centre: float
    width: float
    scale: float
    offset: float
    first: Integers
    further: Integers


def piecewise(node: Piecewise, dialect: Dialect) -> Expression:
    line, cell = node.map, node.operand
    starts, images, slopes = line.segments[:-1].T

    def piece(at: int) -> Expression:
        image = Constant("number", images[at])
        return image + (cell - starts[at]) * slopes[at] if slopes[at] else image

    if len(line.knots) == 1:
        return piece(0)
    if dialect.entry is None:
        return Split("number", cell, line.knots.tolist(), tuple(map(piece, range(len(starts)))))
    clipped = cell.clipped(line.knots[0], line.knots[-1])
    inside = cell if line.tail_slope else clipped
    if dialect.joins_arrays and (grid := _grid(line.knots)):
        at = _rank_by_grid(inside, clipped, starts.tolist(), grid, dialect)
    else:
        at = _rank(cell, line.knots.tolist(), dialect)
    past = inside - Entry("number", at, starts)
    return Entry("number", at, images) + past * Entry("number", at, slopes)


def entry(place: Expression, values: Sequence[Any], kind: Type, dialect: Dialect) -> Expression:
    if dialect.entry is None:
        return _split(place, range(1, len(values)), values, kind)
    if dialect.name == "postgres" and (kind == "text" or None in values):
        # It would walk such an array from its start.
        found = native("text", "(CAST({0} AS JSONB) ->> CAST({1} AS INT))", _json(values), place)
        return found.converted(kind)
    return native(kind, dialect.entry, Array(kind, values), place)


def looked_up(node: Lookup, dialect: Dialect) -> Expression:
    cell, is_text = node.operand, node.operand.type == "text"
    options: dict[Any, Options] = {
        level if is_text else level_number(level): own
        for level, own in node.options.items()
        if is_text or names_a_number(level)
    }
    compared = native("text", dialect.exact, cell) if is_text else cell
    if not options:
        found = node.otherwise
    elif len(options) <= BRANCHES_A_CASE or dialect.entry is None:
        results = tuple(_drawn(node, own, dialect) for own in options.values())
        found = Switch(node.type, compared, list(options), results, node.otherwise)
    else:
        keys = sorted(options)
        place, is_unknown = _place(compared, keys, dialect)
        # Places count from 1.
        listed = [options[keys[0]][:1], *(options[key] for key in keys)]
        found = choose(is_unknown, node.otherwise, _drawn_at(place, node, listed, dialect))
    return choose(cell.is_missing(), Constant(node.type, node.missing), found)


def _drawn(node: Lookup, options: Options, dialect: Dialect) -> Expression:
    limits, results = zip(*options, strict=True)
    if node.draw is None or len(options) == 1:
        return Constant(node.type, results[-1])
    if len(options) <= BRANCHES_A_CASE or dialect.entry is None:
        return _split(node.draw, limits[:-1], results, node.type)
    return entry(_rank(node.draw, limits[:-1], dialect), results, node.type, dialect)


def _drawn_at(
    place: Expression, node: Lookup, options: list[Options], dialect: Dialect
) -> Expression:
    """All options stand in one sorted list, in which a row's level and draw are searched."""
    results = [result for own in options for _, result in own]
    if node.draw is not None:
        limits = [
            at * MODULUS + limit
            for at, own in enumerate(options)
            for limit in (*(limit for limit, _ in own[:-1]), MODULUS)
        ]
        place = _rank(place * MODULUS + node.draw, limits[:-1], dialect)
    return entry(place, results, node.type, dialect)


def _place(cell: Expression, keys: list[Any], dialect: Dialect) -> tuple[Expression, Expression]:
    """A cell's place among the sorted keys, and whether it has none."""
    if dialect.name == "postgres" and cell.type == "text":
        places = _json({key: at for at, key in enumerate(keys, 1)})
        found = native("integer", "CAST(CAST({0} AS JSONB) ->> {1} AS BIGINT)", places, cell)
        return found, found.is_missing()
    place = _rank(cell, keys, dialect)
    key = entry(place, [keys[0], *keys], cell.type, dialect)
    return place, native("truth", "({0} <> {1})", cell, key)


def _rank(cell: Expression, ordered: Sequence[Any], dialect: Dialect) -> Expression:
    """How many of `ordered` are at or below the cell."""
    if dialect.rank:
        found = f"CAST({dialect.rank} AS {{integer}})"
        return native("integer", found, Array(cell.type, ordered), cell)
    if len(ordered) < BRANCHES_A_CASE:
        return _split(cell, ordered, range(len(ordered) + 1), "integer")
    if dialect.name == "spark":
        return _by_a_loop(cell, ordered)
    stride = 2 ** len(ordered).bit_length() // BRANCHES_A_CASE
    count = _rank(cell, ordered[stride - 1 :: stride], dialect)
    while stride > 1:  # An entry past the end is NULL, and counts as above the cell.
        middle = entry(count, ordered[stride // 2 - 1 :: stride], cell.type, dialect)
        step = "(2 * {0} + CASE WHEN {1} <= {2} THEN 1 ELSE 0 END)"
        count, stride = native("integer", step, count, middle, cell), stride // 2
    return count


def _grid(knots: Floats) -> Grid | None:
    """Of a few grids with a cell for each knot, the one whose cells are least crowded."""
    if len(knots) < LONG_ARRAY or np.abs(knots).max() > 1e300:
        return None
    grids, cells = [], np.arange(len(knots) + 1)
    for centre in np.quantile(knots, [0, 0.1, 0.25, 0.5, 0.75, 0.9, 1]).tolist():
        distances = np.abs(knots - centre)
        for width in np.quantile(distances, [0.25, 0.5, 0.75]).tolist():
            squashed = (knots - centre) / (distances + width)
            scale = float(len(knots) / (squashed[-1] - squashed[0]))
            offset = float(-squashed[0] * scale)
            places = squashed * scale + offset
            first = np.searchsorted(places, cells - 0.5 - CELL_SLACK)
            further = np.searchsorted(places, cells + 0.5 + CELL_SLACK) - first
            grids.append(Grid(centre, width, scale, offset, first, further))
    return min(grids, key=lambda grid: np.square(grid.further).sum())


def _rank_by_grid(
    cell: Expression, clipped: Expression, starts: list[float], grid: Grid, dialect: Dialect
) -> Expression:
    """As `_rank` among `starts[1:]`, in about three look-ups where halving takes twelve."""
    nearest = "CAST(({0} - {1}) / (ABS({0} - {1}) + {2}) * {3} + {4} AS {integer})"
    place = native("integer", nearest, clipped, *grid[:4])
    count = entry(place, grid.first.tolist(), "integer", dialect)
    knots, most = Array("number", starts), int(grid.further.max())

    def reaches(step: int) -> str:  # Past the end it is NULL.
        return f"{(dialect.entry or '').format('{1}', f'{{0}} + {step}')} <= {{2}}"

    for bit in reversed(range(TRIED_IN_TURN.bit_length(), most.bit_length())):
        halving = f"({{0}} + CASE WHEN {reaches(2**bit)} THEN {2**bit} ELSE 0 END)"
        count = native("integer", halving, count, knots, cell)
    more = str(min(most, TRIED_IN_TURN))
    for step in reversed(range(min(most, TRIED_IN_TURN))):
        more = f"CASE WHEN {reaches(step + 1)} THEN {more} ELSE {step} END"
    return native("integer", f"({{0}} + {more})", count, knots, cell)


def _by_a_loop(cell: Expression, ordered: Sequence[Any]) -> Expression:
    """With a subquery for each halving, Spark would double a filter on the result at each."""
    steps = ", ".join(str(2**bit) for bit in reversed(range(len(ordered).bit_length())))
    prefix = unused_prefix(columns_in([cell]))
    n, step = f"{prefix}n", f"{prefix}step"
    loop = (
        f"CAST(AGGREGATE(ARRAY({steps}), 0, ({n}, {step}) -> "
        f"IF(GET({{0}}, {n} | {step}) <= {{1}}, {n} | {step}, {n})) AS BIGINT)"
    )
    return native("integer", loop, Array(cell.type, [ordered[0], *ordered]), cell)


def _split(cell: Expression, limits: Sequence[Any], results: Sequence[Any], kind: Type) -> Split:
    return Split(kind, cell, limits, tuple(Constant(kind, result) for result in results))


def _json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"))

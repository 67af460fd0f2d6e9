"""A plan's steps as expressions. What cannot be exported exactly is refused."""

import dataclasses
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache
from typing import Any

from sourceward._compiled import roll, scramble
from sourceward._data.column_profile import NumberProfile
from sourceward._data.levels import level_value
from sourceward._data.schema import ColumnType, Name
from sourceward._errors import InputError, listed, warn
from sourceward._models.outputs import Output
from sourceward._runtime.expressions import (
    Arriving,
    Constant,
    Expression,
    Scope,
    Scores,
    ScoreScope,
    Type,
    choose,
    lookup,
    one_of,
)
from sourceward._runtime.fitted import Fitted
from sourceward._runtime.maps import KeyColumn, to_24_bits
from sourceward._runtime.plan import Plan
from sourceward._runtime.steps import Stage
from sourceward._runtime.steps.transport import Relabel

ONE_CALL = "Fit again with `max_calls=1`, or with `inputs_only=True`."


@dataclasses.dataclass(frozen=True)
class Lowered:
    """From the arriving cells: the model's columns once prepared and repaired, and the site."""

    prepared: Scope
    repaired: Scope
    site: Expression | None = None


def lowered(fitted: Fitted) -> Lowered:
    plan = fitted.plan
    _check_exportable(plan)

    @cache
    def type_of(name: Name) -> Type:
        column = plan.schema.types[name]
        is_text = column.dtype == "text" or has_long_codes(column, fitted.seen_levels.get(name, ()))
        return "text" if is_text else "number"

    arriving = cache(lambda name: arriving_cell(fitted, name))
    routes = [_through(route, arriving, type_of) for route in plan.routes]
    if plan.sites is None:
        return routes[0]
    site, fallback = arriving(plan.sites.column.name), routes[0].repaired
    places = dict(zip(plan.sites.names, plan.sites.taken.tolist(), strict=True))
    taken = lookup(site, places, Constant("integer", 0), missing=0)

    def routed(name: Name) -> Expression:
        @cache
        def typed(cell: Expression) -> Expression:
            return dataclasses.replace(fallback, cells={name: cell}).as_the_models(name)

        return one_of([typed(route.repaired[name]) for route in routes], taken)

    repaired = dataclasses.replace(fallback, cells={name: routed(name) for name in plan.adapted})
    return Lowered(repaired, repaired, site)


def lowered_scores(plan: Plan, scores: Scores, scope: ScoreScope) -> Scores:
    for step in plan.score_steps:
        scores = step.lower(scores, scope)
    return scores


def class_of(code: Expression, output: Output) -> Expression:
    """The class that a code stands for. Indicators and values stand for themselves."""
    if not output.classes:
        return code
    first = output.classes[0]
    kind: Type = (
        "text" if isinstance(first, str) else "integer" if isinstance(first, int) else "number"
    )
    return one_of([Constant(kind, label) for label in output.classes], code)


def _through(
    plan: Plan, arriving: Callable[[Name], Expression], type_of: Callable[[Name], Type]
) -> Lowered:
    @cache
    def key() -> Expression:
        return _row_key(plan, prepared)

    scope = Scope(
        plan.schema,
        arriving,
        type_of,
        lambda name: roll(key(), *plan.row_hash.coefficients(name)),
        {name: Constant(type_of(name), None) for name in plan.absent},
    )
    for stage in Stage:
        for step in plan.steps_at(stage):
            scope.cells[step.column] = step.lower(scope)
        if stage == Stage.PREPARE:
            typed = {s.column: scope.as_the_models(s.column) for s in plan.steps_at(stage)}
            prepared = dataclasses.replace(scope, cells=scope.cells | typed)
            scope.cells |= {n: cell for n, cell in typed.items() if not _is_relabelled(plan, n)}
    return Lowered(prepared, scope)


def arriving_cell(fitted: Fitted, name: Name) -> Arriving:
    """It is text unless its type can hold all the levels that fitting saw in it."""
    column, levels = fitted.plan.arriving.types[name], fitted.arriving_levels.get(name, ())
    is_text = column.dtype == "text" or has_long_codes(column, levels)
    is_text = is_text or any(level_value(level, column.dtype) is None for level in levels)
    # The words that it is there for may be too rare to have been saved.
    is_text = is_text or any(_is_relabelled(route, name) for route in fitted.plan.routes)
    summary = fitted.arriving_summaries.get(name)
    is_flag = isinstance(summary, NumberProfile) and set(summary.values) <= {0, 1}
    return Arriving("text" if is_text else "number", column, levels, is_flag)


def _is_relabelled(plan: Plan, name: Name) -> bool:
    """Such a column may hold words until its last step."""
    return name in plan.maps and isinstance(plan.maps[name].as_repair(plan.schema), Relabel)


def has_long_codes(column: ColumnType, levels: Iterable[str]) -> bool:
    """Whether a column holds integer codes that a double cannot tell apart."""
    codes = (level_value(level, column.dtype) for level in levels)
    return column.is_integer and any(abs(code or 0) >= 2**53 for code in codes)


def nodes_in(roots: Iterable[Expression]) -> Iterator[Expression]:
    """Each node once, after all its parts."""
    done: set[Expression] = set()
    stack = [(root, False) for root in reversed(list(roots))]
    while stack:
        node, is_ready = stack.pop()
        if is_ready and node not in done:
            done.add(node)
            yield node
        elif node not in done:
            stack += [(node, True), *((part, False) for part in reversed(node.parts))]


def rewritten(
    roots: Sequence[Expression], change: Callable[[Expression], Expression]
) -> list[Expression]:
    """With each node replaced by what `change` makes of it, once its parts have been replaced."""
    done: dict[Expression, Expression] = {}

    def replaced(value: Any) -> Any:
        if isinstance(value, tuple):
            return tuple(map(replaced, value))
        return done.get(value, value) if isinstance(value, Expression) else value

    for node in nodes_in(roots):
        is_stale = any(done[part] is not part for part in node.parts)
        fields = {name: replaced(value) for name, value in vars(node).items()} if is_stale else {}
        done[node] = change(dataclasses.replace(node, **fields) if fields else node)
    return [done[root] for root in roots]


def column_behind(node: Expression) -> Name:
    """The arriving column to name in an error about this node."""
    return next((n.column.name for n in nodes_in([node]) if isinstance(n, Arriving)), "")


def _row_key(plan: Plan, prepared: Scope) -> Expression:
    row_hash = plan.row_hash
    total: Expression = Constant("integer", row_hash.constant("start"))
    for column, multiplier in zip(row_hash.columns, row_hash.multipliers, strict=True):
        total = total + _key_step(column, prepared) * multiplier
    return scramble(total)


def _key_step(column: KeyColumn, prepared: Scope) -> Expression:
    zero = Constant("integer", 0)
    if column.levels is not None:
        places = {level: at + 1 for at, level in enumerate(column.levels)}
        return lookup(prepared[column.name], places, zero, missing=0)
    cell = prepared.as_number(column.name)
    inside = cell.clipped(column.low, column.high)
    steps = ((to_24_bits(inside) if column.narrow else inside) - column.low) * column.scale
    return choose(cell.is_missing(), zero, steps.floor().converted("integer") + 1)


def check_one_call(plan: Plan, output: Output | None) -> None:
    """For an export that gives the scores too."""
    if plan.calls > 1:
        raise InputError(
            f"The adapter calls the model {plan.calls} times a row, and an export calls it once. "
            f"{ONE_CALL}"
        )
    if plan.score_steps and output is not None and output.form == "vote":
        raise InputError("The model gives classes and no scores, so an export cannot correct them.")


def check_rows_alone(fitted: Fitted) -> None:
    """For an export that stops at the model's rows, which it gives once."""
    plan = fitted.plan
    if plan.score_steps:
        check_one_call(plan, None)
    elif plan.draws > 1 and fitted.output is not None:
        raise InputError(
            f"The adapter's predictions average {plan.draws} draws of {listed(plan.stochastic)}, "
            f"and an export makes one. {ONE_CALL}"
        )
    elif plan.draws > 1:  # With no model there are no predictions, and the rows are right.
        warn(
            f"The export makes one draw of {listed(plan.stochastic)}, as transform does. Given a "
            f"model, this adapter would average {plan.draws} draws. {ONE_CALL}"
        )


def _check_exportable(plan: Plan) -> None:
    read = dict.fromkeys(plan.adapted if plan.sites else plan.maps)
    if plan.score_steps:  # A correction may read any block.
        read |= dict.fromkeys(plan.schema.block_columns)
    for route in (route for route in plan.routes if route.stochastic):
        read |= dict.fromkeys(column.name for column in route.row_hash.columns)
    if odd := [
        n for n in read if n in plan.schema.block_columns or plan.schema.features[n] == "time"
    ]:
        raise InputError(
            f"{listed(odd)} is a block or a time, and those cannot be exported. Fit again without "
            "it."
        )

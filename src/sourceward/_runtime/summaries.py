"""What steps do to a column, worked out from its summary with no row at hand.

That gives the distribution that the steps leave, and the cells that a found repair should spare,
since feeds get mended. A cell is spared if it fits the source as it stands, and its repair would
put it far beyond all that either domain held. Sparing a broken cell is a silent error, while
repairing a sound one is caught with its batch, so "far" errs on the side of repairing.
"""

import dataclasses
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, cast

import numpy as np
from msgspec.structs import replace

from sourceward._data.column_profile import (
    LARGEST,
    LevelProfile,
    NumberProfile,
    Summary,
    profile_levels,
    profile_numbers,
)
from sourceward._data.domain import Domain
from sourceward._data.levels import Levels
from sourceward._data.privacy import real_values
from sourceward._data.schema import ColumnType, Name, Schema, as_numbers
from sourceward._data.table import ColumnTable, LazyTable, Table
from sourceward._data.table_profile import TableProfile, unmarked
from sourceward._errors import InputError
from sourceward._runtime.fitted import Fitted
from sourceward._runtime.plan import Plan
from sourceward._runtime.steps import Ranges, RowStep, Run, Stage
from sourceward._runtime.steps.convert import Function, Linear
from sourceward._runtime.steps.recode import Replace
from sourceward._runtime.steps.rename import Rename
from sourceward._runtime.steps.transport import MapLevels, MapNumbers
from sourceward._value import Floats

# Later cells may pass a column's ends by at least this many of its widths.
LEAST_WIDTHS = 3.0
# On a ratio scale, they may also be nearer to zero by at least this factor.
LEAST_FACTOR = 2.5
TRIED_POINTS = 200
# The fewest distinct values from which a column's precision is judged.
FEWEST_WRITTEN = 30

Test = Callable[[Floats], Any]


def as_read(plan: Plan, arriving: Domain) -> Domain:
    """With each column that the plan reads from text, or from several, in its origin's place."""
    if not plan.readers:
        return arriving
    profile, sample = arriving.profile, arriving.sample
    types, summaries = dict(profile.schema.types), dict(profile.by_name)
    rows, cells = sample and plan.as_read(sample), dict[Name, Any]()
    for name, steps in plan.readers.items():
        origin, *others = plan.inputs_of(name)
        types[origin] = as_numbers(origin) if steps else types[origin]
        column = replace(types[origin], name=name)
        if rows is not None:
            cells[origin] = rows.column(column)
        is_listed = not getattr(profile[origin], "unlisted", 0)
        if is_listed and not others:
            summaries[origin] = summary_after(steps, profile[origin], plan, column)
        elif rows is None:
            raise InputError(
                f"Column {name!r} is read from text or from several columns, which a profile "
                "does not show in full. Give the rows themselves."
            )
        else:
            weights = np.full(rows.n_rows, profile.weight / max(rows.n_rows, 1))
            summaries[origin] = _profiled(cells[origin], weights)
    schema = replace(profile.schema, columns=tuple(types.values()))
    read = sample and LazyTable(schema, lambda n: sample.column(types[n]), sample.n_rows, cells)
    profile = replace(profile, schema=schema, summaries=tuple(summaries.values()))
    return dataclasses.replace(arriving, profile=profile, sample=read)


def _profiled(cells: Any, weights: Floats) -> Any:
    is_levels = isinstance(cells, Levels)
    return profile_levels(cells, weights) if is_levels else profile_numbers(cells, weights)


def prepared_profile(plan: Plan, arriving: TableProfile) -> TableProfile:
    """The profile that the rows would have under the model's schema, from theirs `as_read`."""
    summaries = []
    for name, kind in plan.schema.features.items():
        origin = plan.origins.get(name, name)
        steps = plan.steps_once_read(name, Stage.PREPARE)
        if origin is None:
            empty = (
                profile_levels(Levels(np.zeros(0, int), []))
                if kind == "category"
                else profile_numbers(np.zeros(0))
            )
            summaries.append(replace(empty, missing=arriving.weight))
        else:
            summary = arriving[origin]
            summaries.append(summary_after(steps, summary, plan) if steps else summary)
    return replace(arriving, schema=plan.schema, summaries=tuple(summaries))


def summary_after(
    steps: Sequence[RowStep], summary: Summary, plan: Plan, column: ColumnType | None = None
) -> Summary:
    """Each of the summary's values goes through the steps as one weighted row. The result is of
    the model's type, unless it is of that `column`."""
    column = column or plan.schema.types[steps[0].column]
    if isinstance(summary, LevelProfile) and not summary.names and summary.unlisted:
        if column.kind == "category":
            return summary
        raise InputError(
            f"Column {column.name!r} has too many different texts to be repaired as levels. "
            "Give it as numbers."
        )
    table, weights = _as_rows(summary, column.name)
    for step in steps:
        table = table.with_columns(step.changes(table, Run(plan.schema, plan.row_hash)))
    after = _profiled(table.column(column), weights)
    return cast(Summary, unmarked(replace(after, missing=after.missing + summary.missing), column))


def _as_rows(summary: Summary, name: Name) -> tuple[Table, Any]:
    if isinstance(summary, LevelProfile):
        column, cells = (
            ColumnType(name, "category", "text"),
            Levels(np.arange(summary.n_distinct), summary.names),
        )
        return ColumnTable(
            Schema("pandas", (column,)), {name: cells}, summary.n_distinct
        ), summary.weights
    # What lies between two kept values counts as the later one, so no value is made up.
    schema = Schema("pandas", (ColumnType(name, "number", "float64"),))
    return ColumnTable(
        schema, {name: summary.values}, summary.n_distinct
    ), summary.weights + summary.gaps


def mapped_summary(step: RowStep, summary: Any, plan: Plan) -> Summary:
    """The distribution after a map. For levels, the one that its draws have on average."""
    if not isinstance(step, MapLevels):
        values = summary.quantiles((np.arange(2_000) + 0.5) / 2_000)
        table = ColumnTable(plan.schema, {step.column: values}, len(values))
        images = step.changes(table, Run(plan.schema, plan.row_hash))[step.column]
        return profile_numbers(np.clip(images, -LARGEST, LARGEST))
    levels = step.map
    arriving = summary.shares_of(levels.origins)[levels.owners] * levels.shares
    shares: Any = np.bincount(levels.destinations, arriving, len(levels.images))
    staying = np.array([name not in levels.origin_position for name in levels.images])
    shares = shares + summary.shares_of(levels.images) * staying
    held = np.flatnonzero(shares)
    names = tuple(levels.images[at] for at in held)
    return LevelProfile(names, shares[held], 0.0, max(1 - shares.sum(), 0))


def with_sound_cells_spared(fitted: Fitted) -> Fitted:
    """It reads only what is saved, so it also serves files from before repairs spared any."""
    plan = fitted.plan
    if fitted.findings.strategy != "auto" or not plan.adapted:
        return fitted
    if plan.sites is None:
        return replace(fitted, plan=_sparing(plan, fitted, [fitted]))
    taking: list[list[Fitted]] = [[] for _ in plan.routes]
    for name, site in fitted.by_site.items():
        taking[plan.sites.taken[plan.sites.position[name]]].append(site)
    routes = [_sparing(r, fitted, own) for r, own in zip(plan.routes, taking, strict=True)]
    sites = replace(plan.sites, routes=tuple(route.as_route for route in routes))
    return replace(fitted, plan=replace(plan, row_steps=routes[0].row_steps, sites=sites))


def sound_ranges(step: RowStep | None, source: Any, arrived: Sequence[Any]) -> Ranges:
    """The cells that `step` should spare. `arrived` summarises what it was given in fitting.

    A cell is spared if it lies within one width of the source's range, and the step would put it
    beyond the reach of both domains. Heavy tails reach farther. Under a plain factor, a column of
    one sign keeps it, and comes only a little nearer to zero than it was seen to.

    Without a step, or for one that is no formula, only those summaries say what a broken cell is.
    """
    if not all(isinstance(s, NumberProfile) and s.n_distinct for s in (source, *arrived)):
        return ()
    formula = as_formula(step)
    if formula is None:
        tests = [_within_reach(summary.values, summary, False) for summary in arrived]
        return _ranges(source, lambda cells: _any(tests, cells)) if tests else ()
    keeps_zero = isinstance(formula, Linear) and not formula.offset
    with np.errstate(all="ignore"):
        tests = [
            _within_reach(source.values, source, keeps_zero),
            *(_within_reach(formula(s.values), s, keeps_zero) for s in arrived),
        ]
        return _ranges(source, lambda cells: _any(tests, formula(cells)))


def fitting_range(summary: NumberProfile) -> tuple[float, float]:
    """Where a cell passes for one of these: within a width of them, and not near to vanishing."""
    low, high = summary.values[[0, -1]].tolist()
    width = high - low
    return (
        max(low - width, low / 2) if low >= 0 else low - width,
        min(high + width, high / 2) if high <= 0 else high + width,
    )


def sparing_none(step: Any) -> Any:
    step = replace(step, spare_fractions=()) if isinstance(step, Linear) else step
    return replace(step, spare=None) if hasattr(step, "spare") else step


def as_formula(step: RowStep | None) -> Linear | Function | None:
    if isinstance(step, Linear | Function):
        return replace(sparing_none(step), whole=False)
    if isinstance(step, MapNumbers) and len(step.map.knots) == 1 and step.map.tail_slope:
        scale = step.map.tail_slope  # Format versions 1 and 2 hold conversions in this way.
        return Linear(step.column, scale, float(step.map.images[0] - step.map.knots[0] * scale))
    return None


def _sparing(plan: Plan, fitted: Fitted, targets: Sequence[Fitted]) -> Plan:
    """`targets` are the findings of the rows that this plan was fitted on."""
    sources: Mapping[Name, Any] = fitted.source_summaries
    # A correction that reads a column before its map would misread the cells that are spared.
    read_early = {name for step in fitted.plan.score_steps for name in step.prepared_columns}
    read_early |= {own.column for step in fitted.plan.score_steps for own in step.row_steps}
    exchanges = _exchanges(plan, sources, targets)

    def sparing(step: Any) -> RowStep:
        name = step.column
        if name in plan.declared or getattr(step, "spare", ()) is not None:
            return step
        if isinstance(step, Rename):
            return replace(step, spare=exchanges.get(name, ()))
        if plan.schema.features[name] != "number":
            return step
        # A cell that one formula spared would still be changed by the next.
        own = plan.steps_once_read(name, Stage.PREPARE, Stage.MAP)
        # Nor is a cell in the source's units while it is written with another.
        has_unit = any(u for s in plan.readers.get(name, ()) for u, *_ in getattr(s, "units", ()))
        if has_unit or sum(not isinstance(s, Replace) for s in own) > 1:
            return replace(step, spare=())
        if isinstance(step, MapNumbers):
            prepared = [target.prepared_summaries[name] for target in targets]
            ranges = () if name in read_early else sound_ranges(step, sources[name], prepared)
            return replace(step, spare=ranges)
        arrived = [_before(step, plan, target) for target in targets]
        if isinstance(step, Linear) and _undoes_minor_units(step, sources[name], arrived):
            step = replace(step, spare_fractions=_ranges(sources[name], _is_never))
        return replace(step, spare=sound_ranges(step, sources[name], arrived))

    return replace(plan, row_steps=tuple(map(sparing, plan.row_steps)))


def _undoes_minor_units(step: Linear, source: Any, arrived: Sequence[Any]) -> bool:
    """Whether the broken cells count the source's last digit, as cents do, and so are whole."""
    is_plain = not (step.offset or step.whole or step.spares_some) and 1e-6 < step.scale < 0.5
    if not (is_plain and arrived and all(isinstance(s, NumberProfile) for s in (source, *arrived))):
        return False

    def are_whole(values: Floats) -> bool:
        return len(values) >= FEWEST_WRITTEN and np.allclose(values, np.rint(values), 2e-7, 0)

    sound = real_values(source)
    is_counted = are_whole(sound / step.scale) and not are_whole(sound)
    return is_counted and all(s.whole or are_whole(real_values(s)) for s in arrived)


def _is_never(cells: Floats) -> Any:
    return np.zeros(len(cells), bool)


def _before(step: RowStep, plan: Plan, target: Fitted) -> Any:
    """The column's summary as the step gets it, with any missing codes already taken out."""
    chain = plan.steps_once_read(step.column, Stage.PREPARE)
    earlier = chain[: chain.index(step)]
    summary = target.arriving_summaries[cast(Name, plan.origins[step.column])]
    return summary_after(earlier, summary, plan) if earlier and summary else summary


def _exchanges(
    plan: Plan, sources: Mapping[Name, Any], targets: Sequence[Fitted]
) -> dict[Name, tuple[tuple[Name, float, float], ...]]:
    """For number columns that change places, the cells that show a row to be in order."""
    found = {}
    for step in plan.steps_at(Stage.NAME):
        ring = [step.column]
        while (origin := plan.origins.get(ring[-1])) is not None and origin not in ring:
            ring.append(origin)
        are_numbers = all(plan.schema.features.get(name) == "number" for name in ring)
        is_a_ring = origin == step.column and len(ring) > 1
        if (
            not (is_a_ring and are_numbers)
            or plan.readers.keys() & set(ring)
            or set(ring) & set(plan.told)
        ):
            continue
        found[step.column] = tuple(
            (name, low, high)
            for heir, name in sorted(zip(ring, [*ring[1:], ring[0]], strict=True), key=str)
            for low, high in sound_ranges(
                None, sources[name], [sources[heir], *(t.arriving_summaries[name] for t in targets)]
            )
        )
    return found


def _within_reach(values: Floats, summary: NumberProfile, keeps_zero: bool) -> Test:
    """Whether a later cell could be this, where the cells so far were `values`.

    `summary` gives the weight of each. The heavier the tails, the farther they may reach.
    """
    is_known = np.isfinite(values)
    if not is_known.any():
        return lambda cells: np.ones(len(cells), bool)
    order = np.argsort(values[is_known])
    ordered, weights = values[is_known][order], (summary.weights + summary.gaps)[is_known][order]

    def quantiles(kept: Any, *ranks: float) -> Floats:
        running = np.cumsum(weights[kept])
        return ordered[kept][np.searchsorted(running, np.array(ranks) * running[-1])]

    low, high = ordered[[0, -1]]
    widths = np.diff(quantiles(slice(None), 0.25, 0.75, 0.05, 0.95, 0, 1))[::2]
    bulk = next((width for width in widths if width > 0), None)
    if bulk is None:
        return lambda cells: np.ones(len(cells), bool)
    margin = (high - low) * max(LEAST_WIDTHS, 2 * math.sqrt((high - low) / bulk))
    sign, least = 1 if low >= 0 else -1, 0.0
    keeps_sign = keeps_zero and (low >= 0 or high <= 0)
    # A summary that skips the values next to zero does not say how small they get.
    skips_some = summary.between is not None and (ordered == 0).any() and not summary.whole
    if keeps_sign and not skips_some:
        sizes, middle = np.abs(ordered[ordered != 0]), abs(quantiles(ordered != 0, 0.5)[0])
        smallest = min(sizes.min(), 1.0) if summary.whole and not low * high else sizes.min()
        skew = middle / smallest
        least = smallest / max(LEAST_FACTOR, min(skew, 2 * math.sqrt(skew)))

    def test(cells: Floats) -> Any:
        is_near = (low - margin <= cells) & (cells <= high + margin)
        return is_near & ((sign * cells >= least) | (cells == 0)) if keeps_sign else is_near

    return test


def _any(tests: Sequence[Test], cells: Floats) -> Any:
    return np.any([test(cells) for test in tests], axis=0)


def _ranges(source: NumberProfile, could_be_broken: Test) -> Ranges:
    """The runs of round numbers that fit the source and cannot be broken."""
    low, high = fitting_range(source)
    if not high - low > 1e-100:
        return ()
    places = 2 - math.floor(math.log10(high - low))
    even = np.linspace(low, high, TRIED_POINTS).round(places)
    sizes = np.array(
        [float(f"{size:.2g}") for size in np.geomspace(1e-6, 1, TRIED_POINTS) * max(-low, high)]
    )
    points = np.unique(np.r_[even, sizes, -sizes, 0.0])
    points = points[(even[0] <= points) & (points <= even[-1])] + 0.0
    edges = np.flatnonzero(np.diff(np.r_[0, ~could_be_broken(points), 0]))
    return tuple(
        (float(points[first]), float(points[past - 1]))
        for first, past in edges.reshape(-1, 2)
        if past - first > 1
    )

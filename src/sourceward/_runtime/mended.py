"""Watch served batches for a feed that has been mended, which its repairs would break again."""

import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any

import numpy as np
from msgspec.structs import replace

from sourceward._data.column_profile import LevelProfile, NumberProfile, distance
from sourceward._data.levels import canonical_name, level_name, level_number, names_a_number
from sourceward._data.schema import Name, Schema
from sourceward._data.table import ColumnTable, LazyTable, Table, rows_by_code
from sourceward._errors import MendedFeedError, listed, warn
from sourceward._runtime.fitted import Fitted
from sourceward._runtime.forms import FEWEST_CELLS, LevelForms, NumberForms
from sourceward._runtime.plan import Plan
from sourceward._runtime.steps import RowStep, Run, Stage
from sourceward._runtime.steps.recode import Replace
from sourceward._runtime.steps.transport import MapLevels, Transport
from sourceward._runtime.summaries import (
    as_formula,
    mapped_summary,
    sound_ranges,
    sparing_none,
    summary_after,
)

EXAMINED_ROWS = 500
# A batch's ends are examined too, since a feed may be mended within it. Every further look may
# mislead, so only the ends of a long batch are judged by their shape.
STRETCHES, LONG_STRETCH, SHORTEST_STRETCH = 10, 200, 30
# A smaller shift may be a change of population, which can reverse with no feed being mended.
LEAST_SHIFT_OF_A_MAP = 0.5


@dataclass(frozen=True)
class Mended:
    """A column that arrives in the source's form. Its repairs would change `n_spoiled` cells."""

    column: Name
    n_spoiled: int
    n_rows: int
    are_strays: bool
    site: str | None = None


@dataclass(frozen=True)
class RepairedColumn:
    """`own` is the arriving column in which the model's would be, had the feed been mended."""

    name: Name
    own: Name
    plan: Plan
    forms: Any

    def mended(self, table: Table) -> Mended | None:
        is_read = self.name in self.plan.readers
        cells = self._cells(
            *((self.plan.as_read(table), self.name) if is_read else (table, self.own))
        )
        if not any(self._is_mended(cells[at], table, at) for at in _stretches(table.n_rows)):
            return None
        served = self._cells(self.plan.apply(table), self.name)
        spoiled = self.forms.spoiled(cells, served)
        are_strays = self.forms.are_strays(cells, served, spoiled)
        return Mended(self.name, int(np.count_nonzero(spoiled)), table.n_rows, are_strays)

    def _is_mended(self, cells: Any, table: Table, rows: Any) -> bool:
        if not self.forms.may_be_mended(cells):
            return False
        origin, column = self.plan.origins[self.name], self.plan.schema.types[self.name]
        given = cells if origin == self.own else self._cells(table, origin)[rows]
        n_rows = len(getattr(given, "codes", given))
        repaired: Table = ColumnTable(Schema("pandas", (column,)), {self.name: given}, n_rows)
        run = Run(self.plan.schema, self.plan.row_hash, np.arange(n_rows))
        for step in self._steps:
            repaired = repaired.with_columns(step.changes(repaired, run))
        is_all = n_rows == min(table.n_rows, EXAMINED_ROWS)
        by_shape = is_all or table.n_rows >= STRETCHES * LONG_STRETCH
        return bool(self.forms.are_mended(cells, self._cells(repaired, self.name), by_shape))

    def _cells(self, table: Table, name: Any) -> Any:
        column = self._types[name]
        return table.measured(column) if column.kind == "number" else table.column(column)

    @cached_property
    def _types(self) -> Mapping[Name, Any]:
        column = self.plan.schema.types[self.name]
        names: Any = self.name, self.own, self.plan.origins[self.name]
        return {name: replace(column, name=name) for name in names}

    @cached_property
    def _steps(self) -> list[RowStep]:
        return list(map(sparing_none, _steps_of_cells(self.plan, self.name)))


class Watch:
    """The repaired columns of an adapter, and of each of its sites."""

    def __init__(self, fitted: Fitted) -> None:
        self._fitted = fitted

    def mended(self, table: Table, harmless_too: bool = False) -> list[Mended]:
        """`table` holds arriving rows. Unless `harmless_too`, only columns that would be hurt."""
        if table.n_rows < FEWEST_CELLS or not self._fitted.plan.adapted:
            return []
        found = (
            dataclasses.replace(verdict, site=site)
            for site, columns, rows in self._by_site(table, harmless_too)
            for column in columns
            if (verdict := column.mended(rows))
        )
        return [verdict for verdict in found if verdict.n_spoiled or harmless_too]

    def refuse_if_mended(self, table: Table) -> None:
        self._refuse_returned_columns(table)
        found = self.mended(table)
        if proven := [verdict for verdict in found if not verdict.are_strays]:
            raise MendedFeedError(
                f"{in_words(proven)} Either the feed has been mended, or these rows were "
                "transformed already. Give rows as they arrive, or fit again on the feed as it is "
                "now. To repair them all the same, pass `force=True`."
            )
        if found:
            warn(
                f"Column {listed(dict.fromkeys(v.column for v in found))} is in the source's form, "
                "and was spared but for a few cells that fit neither form, which were repaired. If "
                "the feed has been mended, fit again."
            )

    def _refuse_returned_columns(self, table: Table) -> None:
        plan = self._fitted.plan
        for name in (n for n in plan.absent if n in table.names and n not in plan.arriving.types):
            if table.n_rows and (table.levels(name).codes >= 0).any():
                raise MendedFeedError(
                    f"Column {name!r} was absent in fitting, so the adapter would overwrite its "
                    "cells with predicted ones. If the feed now has it, fit again. To overwrite "
                    "them, drop the column or pass `force=True`."
                )

    def _by_site(
        self, table: Table, harmless_too: bool
    ) -> Iterator[tuple[str | None, Sequence[RepairedColumn], Table]]:
        columns, sites = self._all if harmless_too else self._harmful, self._fitted.plan.sites
        if sites is None:
            yield None, columns[None], table
            return
        if not any(columns.values()):
            return
        levels = table.sites(sites.column)
        whole = LazyTable.of(table, self._fitted.plan.arriving)
        for site, rows in zip(
            levels.names, rows_by_code(levels.codes, len(levels.names)), strict=True
        ):
            if len(rows) >= FEWEST_CELLS and (own := columns.get(site, columns[None])):
                yield site, own, whole.take(rows)

    @cached_property
    def _all(self) -> dict[str | None, list[RepairedColumn]]:
        """By site. None stands for any other, which is taken to be like the first that was
        given the same repairs."""
        fitted, fallback = self._fitted, self._fitted.plan.routes[0]
        if fitted.plan.sites is None:
            return {None: _repaired_columns(fitted)}
        found: dict[str | None, Any] = {n: _repaired_columns(s) for n, s in fitted.by_site.items()}
        alike = {
            column.name: column
            for own in reversed(found.values())
            for column in own
            if column.plan.repairs_of(column.name) == fallback.repairs_of(column.name)
        }
        return found | {None: [dataclasses.replace(c, plan=fallback) for c in alike.values()]}

    @cached_property
    def _harmful(self) -> dict[str | None, list[RepairedColumn]]:
        """Without those whose repairs change none of the source's levels, as a renaming does."""

        def can_hurt(column: RepairedColumn) -> bool:
            changed = (level for step in column._steps for level in step.expected_levels)
            source = column.forms.sound[0]
            return isinstance(source, NumberProfile) or not source.position.keys().isdisjoint(
                changed
            )

        return {site: list(filter(can_hurt, own)) for site, own in self._all.items()}


def in_words(found: Sequence[Mended]) -> str:
    first = found[0]
    names = listed(dict.fromkeys(each.column for each in found))
    where = "" if first.site is None else f" at site {first.site!r}"
    return (
        f"Column {names} holds values in the source's form{where}, and not in the form that the "
        f"repairs are for. They would spoil {first.n_spoiled:,} of {first.n_rows:,} cells."
    )


def _repaired_columns(fitted: Fitted) -> list[RepairedColumn]:
    plan, found = fitted.plan, []
    for name in plan.adapted:
        summaries = fitted.source_summaries[name], fitted.prepared_summaries[name]
        if column := repaired_column(plan, name, *summaries, fitted.arriving_summaries):
            found.append(column)
    return found


def repaired_column(
    plan: Plan, name: Name, source: Any, prepared: Any, arriving: Mapping[Name, Any]
) -> RepairedColumn | None:
    """None if a mended feed could not be told, or would come to no harm."""
    origin, steps = plan.origins.get(name), _steps_of_cells(plan, name)
    own = name if name in arriving and name not in plan.readers else origin
    if (
        name not in plan.schema.types
        or origin is None
        or own is None
        or not (steps or own != origin)
    ):
        return None
    broken, step = arriving[own], plan.maps.get(name)
    if plan.arriving.types[own].kind == "category" and name not in plan.readers:
        broken = broken if isinstance(broken, LevelProfile) else None  # It is another's text.
    is_comparable = type(broken) is type(arriving[origin]) is type(source) is type(prepared)
    if plan.schema.features[name] not in ("number", "category") or not is_comparable:
        return None
    if not all(summary.n_distinct for summary in (source, broken, prepared)):
        return None
    is_a_map = step is not None and step.as_repair(plan.schema) == Transport()
    if is_a_map and distance(source, broken) < LEAST_SHIFT_OF_A_MAP:
        return None
    if formula := as_formula(step):
        prepared = summary_after([formula], prepared, plan)
    elif step:
        prepared = mapped_summary(step, prepared, plan)
    sound: Any = source, prepared
    codes = _codes_of_the_source_alone(steps, broken, plan.schema.types[name])
    if isinstance(source, LevelProfile):
        return RepairedColumn(name, own, plan, LevelForms(broken, sound, codes))
    if own != origin:
        impossible = sound_ranges(None, source, [broken])
    elif codes:
        impossible = tuple((code, code) for code in map(level_number, codes))
    else:
        impossible = _impossible_numbers(steps, source, broken, plan)
    if is_a_map:  # Its images are the source's own values.
        sound = sound[:1]
    return RepairedColumn(name, own, plan, NumberForms(broken, sound, impossible))


def _steps_of_cells(plan: Plan, name: Name) -> list[RowStep]:
    return plan.steps_once_read(name, Stage.PREPARE, Stage.MAP)


def _impossible_numbers(steps: Sequence[RowStep], source: Any, broken: Any, plan: Plan) -> Any:
    """A chain of several conversions is judged by what arrived alone."""
    at = next((at for at, step in enumerate(steps) if not isinstance(step, Replace)), None)
    if at is None:
        return ()
    arrived = summary_after(steps[:at], broken, plan) if at else broken
    return sound_ranges(steps[at] if at == len(steps) - 1 else None, source, [arrived])


def _codes_of_the_source_alone(
    steps: Sequence[RowStep], broken: Any, column: Any
) -> frozenset[str]:
    """The values that others are recoded to, and that the broken feed does not use itself."""
    if len(steps) != 1 or getattr(broken, "between", None) is not None:
        return frozenset()
    if isinstance(step := steps[0], MapLevels) and not step.map.is_stochastic:
        images = {step.map.images[at] for at in step.map.destinations}
    elif isinstance(step, Replace):
        images = set(filter(None, step.names.values()))
    else:
        return frozenset()
    is_number = isinstance(broken, NumberProfile)
    used = map(level_name, broken.values) if is_number else broken.names
    taken = {canonical_name(str(name), column) for name in (*step.expected_levels, *used)}
    unused = {canonical_name(name, column) for name in images} - taken
    return frozenset(filter(names_a_number, unused) if is_number else unused)


@lru_cache(maxsize=16)
def _stretches(n_rows: int) -> list[Any]:
    """The rows to examine together. They are drawn at random, since rows often come in cycles."""
    spans, length = [(0, n_rows)], max(n_rows // STRETCHES, min(LONG_STRETCH, n_rows // 2))
    if length >= SHORTEST_STRETCH:
        spans += [(0, length), (n_rows - length, length)]
    random = np.random.default_rng(0)
    return [
        start + random.choice(n, EXAMINED_ROWS, replace=False)
        if n > EXAMINED_ROWS
        else slice(start, start + n)
        for start, n in spans
    ]

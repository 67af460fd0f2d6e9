"""When a column of the feed breaks or is mended, and what repairs it needs from then on.

A single fit can only compare the target with the source. In service there is a nearer witness: the
rows that came just before, once they are repaired. A column is searched only if it has left those,
and a repair is applied only if it brings the column back to them.
"""

import dataclasses
import warnings
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import compress
from typing import Any

from msgspec.structs import replace

from sourceward._data.column_profile import LevelProfile, chance_distance
from sourceward._data.domain import Domain
from sourceward._data.privacy import FEW_ROWS
from sourceward._data.schema import Name
from sourceward._data.table_profile import TableProfile, effective_rows, profile_table
from sourceward._deployment.context import Context
from sourceward._deployment.jumps import ABRUPT, Jumps, apart
from sourceward._errors import SourcewardError
from sourceward._fit.finishing import finish
from sourceward._fit.repair.dates import lost_dates
from sourceward._fit.repair.declared import Declared, Found
from sourceward._fit.repair.examination import Examination
from sourceward._fit.repair.findings import Finding
from sourceward._fit.repair.measures.names import spelling_key
from sourceward._fit.repair.parsing import with_parsers
from sourceward._fit.repair.search import Repairs, find_repairs
from sourceward._fit.repair.verdicts import verdicts
from sourceward._runtime.fitted import Fitted
from sourceward._runtime.mended import Watch
from sourceward._runtime.plan import Plan
from sourceward._runtime.steps import Repair
from sourceward._runtime.steps.fill import Fill
from sourceward._runtime.steps.parse import Parse
from sourceward._runtime.steps.rename import From, Keep

# A column has moved from this distance, on the scale from 0 to 1, if chance would not move it so.
MOVED, RISK = 0.08, 0.001
# A repair that neither judge is sure of is applied if it takes a column from so far to so near.
FAR, NEAR = 0.7, 0.25
# A repair is dead if the column is nearer by this much without it.
NEARER = 0.2

_SOUND = "it has not broken in service"
_AS_BEFORE = "it is read as it was before"
_AS_DECLARED = "it arrives under the name that was declared"
_IN_LINE = "that brings it back to where it was just before"


@dataclass(frozen=True)
class Column:
    """What a stretch does with one of the model's columns. It may have a `suggestion` besides.

    A From alone leaves its column open to the search: then only its `origin_is_declared`.
    """

    chain: Sequence[Repair] = ()
    reason: str = _SOUND
    is_declared: bool = False
    suggestion: Sequence[Repair] = ()
    is_troubled: bool = False
    is_estimate: bool = False
    origin_is_declared: bool = False

    @staticmethod
    def under_declared_name(chain: Sequence[Repair]) -> "Column":
        return Column(chain, _AS_DECLARED, origin_is_declared=True)

    @property
    def is_unrepaired(self) -> bool:
        return bool(self.suggestion or self.is_troubled)

    @property
    def declared(self) -> Sequence[Repair]:
        if self.is_declared:
            return self.chain
        return self.chain[:1] if self.origin_is_declared else ()

    def as_read(self, plan: Plan, name: Name) -> "Column":
        """Without the repairs that a search could find again."""
        if not (chain := reading_of(plan, name)):
            return Column()
        return (
            self.under_declared_name(chain)
            if self.origin_is_declared
            else Column(chain, _AS_BEFORE)
        )

    def is_like(self, other: "Column") -> bool:
        return (list(self.chain), self.is_unrepaired) == (list(other.chain), other.is_unrepaired)


Columns = dict[Name, Column]


def columns_of(stretch: Fitted) -> Columns:
    renamed = {*stretch.plan.told} - {*stretch.plan.declared}
    return {
        own.name: Column(
            stretch.plan.repairs_of(own.name),
            own.reason,
            own.name in stretch.plan.declared,
            own.suggestion.repairs if own.suggestion else (),
            own.troubled,
            own.estimated,
            own.name in renamed,
        )
        for own in stretch.findings.columns
    }


def found_by(repairs: Repairs) -> Columns:
    plan, reasons, suggestions = repairs.plan, repairs.reasons, repairs.suggestions
    estimated, renamed = repairs.estimated, {*plan.told} - {*plan.declared}
    return {
        name: Column(
            plan.repairs_of(name),
            reasons.get(name, _SOUND),
            name in plan.declared,
            suggestions[name].repairs if name in suggestions else (),
            name in repairs.troubled,
            name in estimated,
            name in renamed,
        )
        for name in plan.schema.features
    }


def reading_of(plan: Plan, name: Name) -> list[Repair]:
    """The first of a column's repairs, without which the model could not be given it at all."""
    chain, origin = plan.repairs_of(name), plan.origins.get(name, name)
    if Parse() in chain:
        return chain[: chain.index(Parse()) + 1]
    if name not in plan.schema.types:
        return []
    wanted, arriving = plan.schema.types[name], origin is not None and plan.arriving.types[origin]
    is_swapped = origin != name and origin in plan.schema.types
    is_retyped = not arriving or (arriving.kind, arriving.dtype) != (wanted.kind, wanted.dtype)
    if is_retyped and not is_swapped:
        return chain
    return [repair for repair in chain if isinstance(repair, From) and not is_swapped]


def searched(
    context: Context,
    reference: Domain,
    rows: Domain,
    columns: Columns,
    open_names: Collection[Name] = (),
) -> Repairs:
    """Only the `open_names` may get more repairs than `columns` gives them."""
    given = {name: own.declared for name, own in columns.items() if own.declared}
    found = {
        name: (own.chain, Found(own.reason, is_settled=name not in open_names))
        for name, own in columns.items()
        if not own.is_declared and (len(own.chain) > len(own.declared) or name not in open_names)
    }
    declared = Declared(context.state.schema, given).with_found(found)
    with warnings.catch_warnings(action="ignore"):
        declared = with_parsers(declared, reference, rows, None)
        return find_repairs(reference, rows, context.settings, declared)


def fitted_stretch(context: Context, rows: Domain, columns: Columns) -> Fitted:
    """The adapter that does just this, and knows these rows as its target."""
    unsaid = {n: dataclasses.replace(c, reason="") for n, c in columns.items() if not c.chain}
    repairs = searched(context, context.source, rows, columns | unsaid)
    for name, own in columns.items():
        if own.is_unrepaired:
            state = "suggested" if own.suggestion else "left"
            repairs.record(
                [Finding(name, state, own.reason, own.suggestion, is_troubled=own.is_troubled)]
            )
    # A file's other spellings are repaired in any case, and then the search says why.
    kept = (n for n, own in columns.items() if own.chain or not repairs.plan.repairs_of(n))
    repairs.restate({n: columns[n].reason for n in kept if not columns[n].is_declared})
    repairs.chances |= {name: 1.0 for name, own in columns.items() if own.is_unrepaired}
    with warnings.catch_warnings(action="ignore"):
        return context.sealed(finish(repairs.plan, repairs, context.scorer, None), rows)


def first_columns(context: Context, rows: Domain, declared: Declared) -> Columns:
    """Where there are no earlier rows, as a single fit would decide."""
    return found_by(find_repairs(context.source, rows, context.settings, declared))


@dataclass(frozen=True)
class Comparison:
    """New `rows`, as they arrive, beside the `recent` ones once those are repaired."""

    context: Context
    rows: Domain
    recent: Domain

    @cached_property
    def jumps(self) -> Jumps:
        return Jumps(self.context.source.profile, self.recent.profile, self.context.state.jumps)

    def through(self, plan: Plan) -> Domain:
        schema, sample = self.context.state.schema, self.rows.sample
        assert sample is not None
        if not plan.adapted:
            return self.rows
        repaired = plan.apply(sample).compact(schema)
        return Domain(profile_table(repaired, schema), repaired)

    def revised(self, stretch: Fitted, earlier: Domain) -> Columns | None:
        """None if the rows need what the `stretch` does. `earlier` ones are as they arrived."""
        columns, plan = columns_of(stretch), stretch.plan
        assert self.rows.sample is not None
        arriving, repaired = moved_columns(earlier, self.rows), self.through(plan)
        moved = {
            name
            for name, own in columns.items()
            if Keep() not in own.chain and arriving.intersection(_inputs(plan, name))
        }
        unusual = {n for n in moved if self.jumps.is_unusual(n, repaired.profile[n])}
        dead = {own.column for own in Watch(stretch).mended(self.rows.sample, harmless_too=True)}
        suspects = dead | {n for n in moved if self._may_be_dead(plan, n, repaired)}
        suspects.update(name for name in unusual if columns[name].is_unrepaired)
        suspects.update(
            n
            for n, own in columns.items()
            if not own.is_declared and self._is_respelled(n, repaired.profile[n])
        )
        suspects.update(lost_dates(self.context.source.profile, repaired.profile, moved))
        if others := unusual - suspects:
            found = verdicts(Examination(self.recent, repaired), others, ())
            suspects.update(name for name, own in found.items() if own.is_named)
        suspects.update(o for n in list(suspects) if (o := plan.origins.get(n)) in plan.renames)
        if not suspects:
            return None
        bare = columns | {name: columns[name].as_read(plan, name) for name in suspects}
        revised = self.decided(bare, suspects, {name: columns[name] for name in suspects - dead})
        return None if all(revised[name].is_like(columns[name]) for name in suspects) else revised

    def _is_respelled(self, name: Name, cells: Any) -> bool:
        """No season does that, so even a few such cells call for a search."""
        source = self.context.source.profile[name]
        if not (isinstance(cells, LevelProfile) and isinstance(source, LevelProfile)):
            return False
        is_new = [
            n not in source.position and n not in self.recent.profile[name].position
            for n in cells.names
        ]
        new = [
            n
            for n, count in compress(zip(cells.names, cells.weights, strict=True), is_new)
            if count > FEW_ROWS
        ]
        return bool(new) and not set(map(spelling_key, new)).isdisjoint(
            map(spelling_key, source.names)
        )

    def _may_be_dead(self, plan: Plan, name: Name, repaired: Domain) -> bool:
        chain, reading = plan.repairs_of(name), reading_of(plan, name)
        # A fill hides what arrives, and half of an exchange cannot be tried by itself.
        if chain == reading or any(isinstance(r, Fill | From) for r in chain[len(reading) :]):
            return chain != reading
        dropped = plan.by_column[name][len(reading) :]
        steps = tuple(step for step in plan.row_steps if all(step is not own for own in dropped))
        without = self.through(replace(plan, row_steps=steps)).profile[name]
        return self._gap(name, without) < self._gap(name, repaired.profile[name]) - NEARER

    def decided(self, bare: Columns, suspects: Collection[Name], so_far: Columns) -> Columns:
        """The `bare` columns, with what each suspect needs. It may need what it did `so_far`."""
        by_source, by_recent = (
            found_by(searched(self.context, reference, self.rows, bare, suspects))
            for reference in (self.context.source, self.recent)
        )
        by_recent = {
            n: dataclasses.replace(c, reason=_as_recent(c.reason)) for n, c in by_recent.items()
        }
        unrepaired = self.through(searched(self.context, self.context.source, self.rows, bare).plan)
        found = dict(bare)
        for name in suspects:
            cells = unrepaired.profile[name]
            views = (View(own, name, bare[name].chain) for own in (by_source, by_recent))
            found[name] = self._decision(name, bare, cells, so_far.get(name, Column()), *views)
        return {
            name: dataclasses.replace(own, origin_is_declared=bare[name].origin_is_declared)
            for name, own in _with_whole_exchanges(found, bare).items()
        }

    def _decision(
        self, name: Name, bare: Columns, cells: Any, so_far: Column, source: "View", recent: "View"
    ) -> Column:
        base, is_abrupt = list(bare[name].chain), self.jumps.is_abrupt(name, cells)

        def after(columns: Columns) -> Any:
            profile = self._under(bare | columns)
            return cells if profile is None else profile[name]

        gap = self._gap(name, cells)
        if list(so_far.chain) not in ([], base) and Fill() not in so_far.chain:
            left = self._gap(name, after({name: so_far}))
            if left < gap - NEARER or (is_abrupt and left < FAR):
                return so_far
        # Earlier rows that were broken are no witness, whether or not that was seen.
        usual = self.context.source.profile[name]
        is_nearer = apart(usual, cells) <= apart(usual, self.recent.profile[name])
        if so_far.is_unrepaired or (is_nearer and not source.is_named):
            is_applied = source.is_sure and (source.is_exact or is_abrupt)
            return source.column if is_applied else source.unapplied
        options: list[Any] = []
        are_agreed = source.is_named and recent.is_named
        for view in (own for own in (source, recent) if own.chain != base):
            repaired, is_filled = after(view.columns), Fill() in view.chain
            left = self._gap(name, repaired)
            is_back = left < gap / 2 or is_filled or self._is_respelled(name, cells)
            is_back |= self.jumps.size(name, repaired) < self.jumps.size(name, cells) / ABRUPT
            if view.is_sure and view.is_exact:
                is_applied = (is_back or view is source) and (are_agreed or is_abrupt)
            elif view.is_sure:
                is_applied = is_back and (is_abrupt or (source.is_sure and recent.is_sure))
            else:
                is_applied = is_abrupt and are_agreed and not is_filled and left < NEAR < FAR < gap
            if is_applied:
                # Constants that are fitted to the earlier feed keep its real drift, but pile up.
                rank = not view.is_sure, not view.is_exact, left > NEAR, len(options)
                options.append((rank, view.applied))
        if options:
            return min(options)[1]
        if are_agreed or (recent.is_named and is_abrupt):
            return (source if are_agreed else recent).unapplied
        return bare[name]

    def _under(self, columns: Columns) -> TableProfile | None:
        try:
            return self.through(
                searched(self.context, self.context.source, self.rows, columns).plan
            ).profile
        except SourcewardError:  # A repair needs cells that these rows lack.
            return None

    def _gap(self, name: Name, cells: Any) -> float:
        return apart(self.recent.profile[name], cells)


@dataclass(frozen=True)
class View:
    """What one search `found` in a column, beyond the repairs that it was given as its `base`."""

    found: Columns
    name: Name
    base: Sequence[Repair]

    @property
    def column(self) -> Column:
        return self.found[self.name]

    @property
    def is_sure(self) -> bool:
        return list(self.column.chain) != list(self.base)

    @property
    def is_named(self) -> bool:
        return self.is_sure or self.column.is_unrepaired

    @property
    def is_exact(self) -> bool:
        return not self.column.is_estimate

    @property
    def chain(self) -> list[Repair]:
        own = self.column
        return list(own.chain) if self.is_sure else [*own.chain, *own.suggestion]

    @property
    def columns(self) -> Columns:
        """With its chain, and those of any columns that it changed places with."""
        partners = {n: own for n, own in self.found.items() if _is_exchanged(own.chain, self.found)}
        return partners | {self.name: Column(self.chain)}

    @property
    def applied(self) -> Column:
        return (
            self.column if self.is_sure else Column(self.chain, f"{self.column.reason}; {_IN_LINE}")
        )

    @property
    def unapplied(self) -> Column:
        if not self.is_sure:
            return self.column
        reason = f"{self.column.reason}; but the earlier rows do not bear that out"
        return Column(self.base, reason, suggestion=self.chain[len(self.base) :])


def _inputs(plan: Plan, name: Name) -> Iterable[Name]:
    return plan.inputs_of(name) if name in plan.origins else [name]


def moved_columns(earlier: Domain, rows: Domain, least: float = MOVED) -> set[Name]:
    counts = effective_rows(earlier.profile), effective_rows(rows.profile)
    return {
        name
        for name in rows.profile.schema.features
        if (gap := apart(old := earlier.profile[name], rows.profile[name])) > least
        and gap > min(chance_distance(old, *counts, RISK), FAR)
    }


def _as_recent(reason: str) -> str:
    return reason.replace("the source", "the earlier feed")


def _is_exchanged(chain: Sequence[Repair], columns: Collection[Name]) -> bool:
    return any(isinstance(repair, From) and repair.column in columns for repair in chain)


def _with_whole_exchanges(found: Columns, bare: Columns) -> Columns:
    """Columns that changed places stand or fall together."""
    origins = {
        name: own.chain[0].column  # type: ignore[attr-defined]
        for name, own in found.items()
        if _is_exchanged(own.chain, found) and own.chain != bare[name].chain
    }
    if set(origins) == set(origins.values()):
        return found
    return found | {n: Column(bare[n].chain, found[n].reason, is_troubled=True) for n in origins}

"""Take new rows into the store, and give each batch the stretch that it belongs to."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any

import numpy as np
from msgspec.structs import replace

from sourceward._api.domains import TargetReader, target_request
from sourceward._data import concatenate
from sourceward._data.domain import Domain
from sourceward._data.levels import names_a_number
from sourceward._data.request import Request
from sourceward._data.schema import Name, Schema, respelled_headers
from sourceward._data.table import Table
from sourceward._deployment.context import Context, domain_of
from sourceward._deployment.folder import new_name
from sourceward._deployment.intake import Arrival, read_rows, refuse_other_rows
from sourceward._deployment.keys import places_in
from sourceward._deployment.records import HASH, Rows
from sourceward._deployment.state import Batch, Event
from sourceward._deployment.stretches import (
    FAR,
    NEARER,
    Column,
    Columns,
    Comparison,
    columns_of,
    first_columns,
    fitted_stretch,
    found_by,
    moved_columns,
    searched,
)
from sourceward._errors import InputError, SourcewardError, listed
from sourceward._fit.repair.breaks import dates_of_jumps
from sourceward._fit.repair.declared import Declared
from sourceward._fit.repair.second_look import stale_repairs
from sourceward._fit.splitters import time_name
from sourceward._io.batches import serving_request
from sourceward._io.inputs import can_be_read_again, headers_of
from sourceward._runtime.fitted import Fitted, Suggestion
from sourceward._runtime.mended import Watch
from sourceward._runtime.steps import Repair
from sourceward._runtime.steps.parse import Parse
from sourceward._runtime.steps.rename import From
from sourceward._value import Floats

# Smaller batches wait, and are examined together.
EXAMINED_ROWS = 100
RECENT_ROWS, MOST_EXAMINED = 1_000, 5_000
MOST_PERIODS = 60
# Numbers in text are written otherwise if the share that is plain, or unreadable, moves so far.
REWRITTEN = 0.25

Reading = tuple[Arrival | None, Schema, Declared | None]


@dataclass
class Receiver:
    """`events` and `notes` gather what it finds."""

    context: Context
    n_rows: int = 0
    is_behind: bool = False
    events: list[Event] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    def receive(self, data: Any) -> None:
        arrival, schema, declared = self._read(data)
        if arrival is None or (rows := self._new_rows(arrival, schema)) is None:
            return
        share = arrival.n_rows / len(arrival.rows)
        for part in _periods(rows, schema):
            self._add(part, schema, declared, arrival, round(len(part) * share))
            declared = None

    def declare(self) -> None:
        """Read the newest stretch again by the repairs that were just declared, if they fit it."""
        context, state = self.context, self.context.state
        if state.declared is None or not (own := self._batches_of(state.stretch)):
            return
        stretch, declared = context.stretch(own[-1]), self._declared()
        columns = columns_of(stretch)
        revised = columns | {
            n: c.as_read(stretch.plan, n) for n, c in columns.items() if c.is_declared
        }
        revised |= {n: Column(chain, is_declared=True) for n, chain in declared.given.items()}
        chains = Declared(state.schema, {n: c.chain for n, c in revised.items() if c.chain})
        rows = self._arrived(own, MOST_EXAMINED)
        if chains.arriving_schema().types.keys() - stretch.plan.arriving.types.keys():
            return
        with suppress(SourcewardError):
            problem = searched(context, context.source, rows, revised).problem
            before = searched(context, context.source, rows, columns).problem.shifts
            is_worse = any(problem.shifts[name] > before[name] + NEARER for name in declared.given)
            if context.settings.force or not is_worse:
                self.read_again(own, fitted_stretch(context, rows, revised))
                context.change(declared=None)

    def read_again(self, batches: Sequence[Batch], stretch: Fitted) -> None:
        context = self.context
        name = context.folder.put_adapter(new_name("stretches", context.step, "json"), stretch)
        for batch in batches:
            context.change_batch(batch, stretch=name)
        named = [n for n, own in columns_of(stretch).items() if own.is_unrepaired]
        broken = tuple(name for name in context.state.broken if name in named)
        context.change(stretch=name, is_outdated=True, broken=broken)

    # Reading

    def _declared(self) -> Declared:
        state = self.context.state
        if state.declared is not None:
            given = {name: Suggestion("", entries).repairs for name, entries in state.declared}
        else:
            columns = (
                columns_of(self.context.folder.adapter(state.stretch)) if state.stretch else {}
            )
            given = {str(name): own.declared for name, own in columns.items() if own.declared}  # type: ignore[misc]
        return Declared.of(given, state.schema)

    def _read(self, data: Any) -> Reading:
        """With how the rows had to be read, if that is not as the newest stretch reads them."""
        context, state = self.context, self.context.state
        awaited = context.labels(state.waiting).hashes if state.waiting else np.zeros(0, np.uint64)
        is_known = state.stretch and state.declared is None
        data = data if is_known or can_be_read_again(data) else list(data)  # A survey reads it too.

        def read(request: Request, declared: Declared | None) -> Reading:
            assert request.like is not None
            return read_rows(data, request, state.options, awaited), request.like, declared

        if is_known:
            stretch = context.folder.adapter(str(state.stretch))
            try:
                found = (
                    None if _has_returned(stretch, data) else read(serving_request(stretch), None)
                )
                if found and not (
                    can_be_read_again(data) and self._is_rewritten(stretch, found[0])
                ):
                    return found
            except InputError:
                if not can_be_read_again(data):
                    raise
        target, declared = self._surveyed(data)
        request = target_request("rows", context.source.profile, declared)
        schema = target.profile.schema
        request = request.but(like=schema, columns=schema.names, types=schema.types, optional=())
        return read(request, declared)

    def _is_rewritten(self, stretch: Fitted, arrival: Arrival | None) -> bool:
        plan, earlier = stretch.plan, self._batches_of(self.context.state.stretch)
        if not (plan.parses and arrival and earlier):
            return False

        def shares(rows: Table) -> Floats:
            unreadable = {step.column: sum(own.values()) for step, own in plan.unreadable(rows)}
            found = []
            for name in (name for name, steps in plan.readers.items() if steps):
                texts = rows.levels(plan.inputs_of(name)[0])
                is_plain = np.array([*map(names_a_number, texts.names), False])[texts.codes]
                found += [is_plain.mean(), unreadable.get(name, 0) / rows.n_rows]
            return np.array(found)

        tables = self.context.rows(earlier[-1]).table, arrival.rows.table
        old, new = (shares(rows.take(slice(RECENT_ROWS))) for rows in tables)
        return bool(np.abs(new - old).max() > REWRITTEN and len(arrival.rows) >= EXAMINED_ROWS)

    def _surveyed(self, data: Any) -> tuple[Domain, Declared]:
        """A declared repair of an earlier form of the feed must not stop this one."""
        context, options, declared = self.context, self.context.state.options, self._declared()
        barred = [options.key, *filter(None, [options.label]), *options.settings.get("ignore", ())]
        reader = TargetReader(data, context.source, context.settings, barred)
        try:
            found = reader.read(declared, None, may_be_ignored=False)
        except InputError as error:
            if context.state.declared is not None or not declared.given:
                raise
            try:
                found = reader.read(Declared(declared.schema, {}), None, may_be_ignored=False)
            except InputError:
                raise error from None
        return found.target, found.declared

    def _new_rows(self, arrival: Arrival, schema: Schema) -> Rows | None:
        context, rows, state = self.context, arrival.rows, self.context.state
        has_dates = rows.times.dtype.kind == "M"
        if state.has_dates not in (None, has_dates):
            raise InputError(
                f"Column {state.options.time!r} held {'numbers' if has_dates else 'dates'} in "
                "earlier rows. Give it the same type in all."
            )
        context.change(has_dates=has_dates)
        is_new = np.ones(len(rows), bool)
        for batch in state.batches:
            places = places_in(
                context.folder.table(batch.rows, [HASH])[HASH].to_numpy(), rows.hashes
            )
            if len(at := np.flatnonzero(places >= 0)):
                types = context.stretch(batch).plan.arriving.types
                shared = [c.name for c in schema.columns if types.get(c.name, c).kind == c.kind]
                common = schema.select([name for name in shared if name in types], "the rows")
                old = context.rows(batch).take(places[at])
                refuse_other_rows(rows.take(at), old, common, state.options.key, batch.period)
                is_new[at] = False
        if any(batch.digest == f"{arrival.digest:x}" for batch in state.batches):
            is_new[:] = False
        if not is_new.all():
            self.notes.append(
                f"{np.sum(~is_new):,} of the rows had come before, and were passed over."
            )
        return rows.take(np.flatnonzero(is_new)) if is_new.any() else None

    # Stretches

    def _add(
        self, rows: Rows, schema: Schema, declared: Declared | None, arrival: Arrival, n_rows: int
    ) -> None:
        context, state = self.context, self.context.state
        number, start = state.n_batches + 1, float(rows.times.min().astype(float))
        period = _period_name(rows.times) if state.options.time else str(number)
        is_late = bool(state.batches) and start < state.batches[-1].start
        self.is_behind = is_late  # Periods come in order, so this holds if all were late.
        if len(state.batches) >= state.options.keep_batches and start < state.batches[0].start:
            self.notes.append(
                f"Period {period} is older than all that is kept, and was passed over."
            )
            return
        name = context.folder.put_table(new_name("rows", number), rows.to_arrow(schema))
        today = datetime.now(UTC).date().isoformat()
        about = period, start, n_rows, len(rows), f"{arrival.digest:x}", today, name
        batch = Batch(number, *about, state.stretch or "")
        self.n_rows += n_rows
        context.change(n_batches=number)
        domain = domain_of(rows.table.take(slice(MOST_EXAMINED * 4)), schema, arrival.spellings)
        if is_late:
            batch = replace(
                batch, stretch=self._of_its_time(batch, domain, declared), is_examined=True
            )
        elif declared is not None:
            self._begin([batch], domain, self._of_another_form(domain, declared))
            batch = replace(
                batch, stretch=str(context.state.stretch), is_examined=len(rows) >= EXAMINED_ROWS
            )
            context.change(declared=None)
        batches = sorted([*context.state.batches, batch], key=lambda own: (own.start, own.number))
        context.change(batches=tuple(batches))
        if not (is_late or declared):
            self._examine(arrival.spellings)

    def _of_its_time(self, batch: Batch, rows: Domain, declared: Declared | None) -> str:
        """Late rows say nothing of the feed as it is now, and may be in any of its forms."""
        context, state = self.context, self.context.state
        nearest = sorted(state.batches, key=lambda own: abs(own.start - batch.start))
        alike = [
            b
            for b in nearest
            if context.stretch(b).plan.arriving.names == rows.profile.schema.names
        ]
        recent = self._repaired(nearest[:1], RECENT_ROWS)
        if alike:
            stretch, earlier = context.stretch(alike[0]), self._arrived(alike[:1], RECENT_ROWS)
            is_enough = batch.n_kept >= EXAMINED_ROWS
            columns = (
                Comparison(context, rows, recent).revised(stretch, earlier) if is_enough else None
            )
            if columns is None:
                return alike[0].stretch
        else:
            columns = first_columns(context, rows, declared or self._declared())
        name = new_name("stretches", context.step, "json")
        return context.folder.put_adapter(name, fitted_stretch(context, rows, columns))

    def _of_another_form(self, rows: Domain, declared: Declared) -> Columns:
        """For the first rows, or the first under other names, types or declared repairs."""
        context, state = self.context, self.context.state
        bare = dict.fromkeys(state.schema.features, Column())
        bare |= {n: Column(declared.chains[n], own.reason) for n, own in declared.found.items()}
        bare |= {n: Column.under_declared_name(declared.chains[n]) for n in declared.given}
        bare |= {n: Column(declared.chains[n], is_declared=True) for n in declared.closed}
        if state.declared is not None and not context.settings.force:
            stale = stale_repairs(searched(context, context.source, rows, bare).problem)
            if stale:
                raise InputError(
                    f"Column {listed(stale)} is in the source's form as it arrives, and its "
                    "declared repair would spoil it. Declare the repairs without that one."
                )
        if rows.profile.n_rows < EXAMINED_ROWS:
            return bare
        examined = [batch for batch in state.batches if batch.is_examined]
        if not examined:
            return found_by(searched(context, context.source, rows, bare, bare))
        so_far = columns_of(context.stretch(examined[-1]))
        so_far = {
            n: c for n, c in so_far.items() if not c.is_declared and _starts_alike(c, bare[n])
        }
        suspects = [name for name, own in bare.items() if not own.is_declared]
        recent = self._repaired(examined, RECENT_ROWS)
        return Comparison(context, rows, recent).decided(bare, suspects, so_far)

    def _examine(self, spellings: Mapping[Name, dict[str, str]]) -> None:
        context, state = self.context, self.context.state
        own = self._batches_of(state.stretch) or [state.batches[-1]]
        new, old = ([b for b in own if b.is_examined == is_old] for is_old in (False, True))
        stretch, newest = context.stretch(new[-1]), context.rows(new[-1]).table
        is_small = sum(batch.n_kept for batch in new) < EXAMINED_ROWS
        if (len(new) > 1 or is_small) and self._may_be_mended(stretch, newest, old):
            new, old = new[-1:], [*old, *new[:-1]]
        elif is_small:
            return
        rows = self._arrived(new, MOST_EXAMINED, spellings)
        if old:
            comparison = Comparison(context, rows, self._repaired(old, RECENT_ROWS))
            columns = comparison.revised(stretch, self._arrived(old, RECENT_ROWS))
        else:
            # The rows that any repairs were found in have been forgotten, or have expired.
            bare = {
                name: own if own.is_declared else own.as_read(stretch.plan, name)
                for name, own in columns_of(stretch).items()
            }
            columns = found_by(searched(context, context.source, rows, bare, bare))
        if columns is not None:
            self._begin(new, rows, columns, is_first=not old)
        if old:
            stretch = context.folder.adapter(str(context.state.stretch))
            jumps = comparison.jumps.remembering(comparison.through(stretch.plan).profile)
            # A break, or its mending, is not how a column usually moves.
            named = {*context.state.broken, *(event.column for event in self.events)}
            context.change(
                jumps=state.jumps | {n: own for n, own in jumps.items() if n not in named}
            )
        for batch in own:
            context.change_batch(batch, is_examined=True)

    def _may_be_mended(self, stretch: Fitted, newest: Table, old: Sequence[Batch]) -> bool:
        """A dead repair spoils sound rows, so even a few of them must not wait."""
        if not stretch.plan.adapted:
            return False
        newest = newest.take(slice(MOST_EXAMINED))
        if (is_proven := bool(Watch(stretch).mended(newest))) or not old:
            return is_proven
        earlier, rows = self._arrived(old, RECENT_ROWS), domain_of(newest, stretch.plan.arriving)
        inputs = {n for name in stretch.plan.adapted for n in stretch.plan.inputs_of(name)}
        return bool(inputs & moved_columns(earlier, rows, FAR))

    def _begin(
        self, batches: Sequence[Batch], rows: Domain, columns: Columns, is_first: bool = False
    ) -> None:
        context, state = self.context, self.context.state
        before = context.folder.adapter(state.stretch) if state.stretch and not is_first else None
        stretch = fitted_stretch(context, rows, columns)
        self.read_again(batches, stretch)
        if before is None:
            return
        old, broken = columns_of(before), list(context.state.broken)
        for name, own in columns_of(stretch).items():
            if not own.is_like(old[name]):
                is_sound = not (own.chain or own.is_unrepaired)
                self.events.append(
                    Event("mend" if is_sound else "break", str(name), batches[0].number)
                )
                broken += [str(name)] * own.is_unrepaired
        context.change(broken=tuple(dict.fromkeys(broken)))

    def _batches_of(self, stretch: str | None) -> list[Batch]:
        return [batch for batch in self.context.state.batches if batch.stretch == stretch]

    def _arrived(self, batches: Sequence[Batch], most: int, spellings: Any = None) -> Domain:
        schema = self.context.stretch(batches[-1]).plan.arriving
        parts = [
            rows
            for _, rows in self.context.latest_rows(
                batches, max(most, min(batches[-1].n_kept, MOST_EXAMINED))
            )
        ]
        return domain_of(concatenate(parts, schema), schema, spellings)

    def _repaired(self, batches: Sequence[Batch], least: int) -> Domain:
        most = max(least, min(batches[-1].n_kept, MOST_EXAMINED))
        rows = self.context.repaired(self.context.latest_rows(batches, most))
        return domain_of(rows, self.context.state.schema)


def _has_returned(stretch: Fitted, data: Any) -> bool:
    """Whether a column that is filled, since it was absent, is in the rows again."""
    absent = stretch.plan.absent
    if not absent or not can_be_read_again(data):
        return False
    headers = headers_of(data)
    return bool({*headers, *respelled_headers(headers, absent)} & set(absent))


def _starts_alike(column: Column, bare: Column) -> bool:
    def origins(chain: Sequence[Repair]) -> list[Repair]:
        return [repair for repair in chain if isinstance(repair, From | Parse)]

    return origins(column.chain) == origins(bare.chain)


def _periods(rows: Rows, schema: Schema) -> Iterator[Rows]:
    """Each time by itself, if they are few. Otherwise the rows part only where the feed jumps."""
    edges = np.unique(rows.times)
    if len(edges) > min(len(rows) / EXAMINED_ROWS, MOST_PERIODS):
        some = rows.take(slice(4 * MOST_EXAMINED))
        jumps = dates_of_jumps(some.table, some.times, schema, None)
        edges = np.array([edges[0], *(date for date, _ in jumps)])
    # A few rows from far ahead, as by a slip in a date, would make all later ones look late.
    while len(edges) > 1 and np.sum(rows.times >= edges[-1]) < min(EXAMINED_ROWS, len(rows) / 20):
        edges = edges[:-1]
    places = np.searchsorted(edges, rows.times, "right") - 1
    return (rows.take(np.flatnonzero(places == at)) for at in range(len(edges)))


def _period_name(times: Any) -> str:
    ends = np.array([times.min(), times.max()])
    if times.dtype.kind == "M" and ends[1] - ends[0] > np.timedelta64(12, "h"):
        ends = ends.astype("datetime64[D]")
    return " to ".join(dict.fromkeys(map(time_name, ends)))

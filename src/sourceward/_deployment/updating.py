"""The order of an update."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from typing import Any

import numpy as np
from msgspec.structs import replace

from sourceward._deployment.challenger import Decision, Trial
from sourceward._deployment.changes import column_changes, correction_change
from sourceward._deployment.context import Context
from sourceward._deployment.folder import version_name
from sourceward._deployment.intake import read_labels
from sourceward._deployment.labels import join_labels, keep_waiting, served_scores
from sourceward._deployment.outlook import Forecaster
from sourceward._deployment.receiving import Receiver
from sourceward._deployment.records import Labels
from sourceward._deployment.state import Action, Batch, Outlook, Score, State, Step, are_alike
from sourceward._deployment.stretches import columns_of
from sourceward._deployment.suggestions import settle_suggestions
from sourceward._errors import listed
from sourceward._runtime.fitted import Fitted

FORECAST_ROWS = 3_000
# A forecast is alarming if its interval lies below the lowest quarter of so many earlier ones.
USUAL_BATCHES, FEWEST_USUAL = 12, 4


@dataclass
class Update:
    """`changes` may start with what the user has just changed."""

    context: Context
    changes: list[str] = field(default_factory=list)
    action: Action = "kept"

    def run(self, rows: Any = None, labels: Any = None) -> Step:
        context, first = self.context, self.context.folder.state()
        self._expire()
        given = None if labels is None else self._read(labels)
        receiver = Receiver(context)
        receiver.declare()
        if rows is not None:
            receiver.receive(rows)
        n_labels, n_unjoined = join_labels(context, given, bool(receiver.n_rows))
        notes, alerts = receiver.notes, list[str]()
        if n_unjoined:
            notes.append(f"{n_unjoined:,} labels have no row in the store, and wait for theirs.")
        alerts += _of_the_store(first, context.state, receiver, n_unjoined)
        if are_alike(context.state, first) and not self.changes:
            return self._repeated(notes, alerts)
        if n_labels:
            settle_suggestions(context, receiver)
        champion = context.folder.version(first.in_service)
        decision = Decision() if context.state.is_held else Trial(context).decide(bool(n_labels))
        self._put_in_service(decision, champion)
        forecaster = Forecaster(context)
        outlook = self._outlook(forecaster)
        context.change(errors=forecaster.errors or context.state.errors)
        if outlook.interval and receiver.n_rows:
            context.change_batch(context.state.batches[-1], forecast=outlook.value)
        alerts += [*filter(None, [decision.alert]), *self._alerts(first, receiver, outlook)]
        if context.state.declared is not None and context.state.batches:
            notes.append("The declared repairs do not fit the stored rows, and wait for the next.")
        batches = context.state.batches
        scores = tuple(map(_score, set(batches).difference(first.batches)))
        self._expire()
        step = Step(
            context.step, _now().isoformat(timespec="seconds"), self.action,
            context.state.in_service, outlook, tuple(self.changes), tuple(alerts), tuple(notes),
            receiver.n_rows, n_labels, batches[-1].number if batches else None,
            tuple(receiver.events),
            tuple(sorted(scores, key=lambda own: own.batch)),
        )  # fmt: skip
        context.change(n_steps=step.number)
        context.folder.commit(context.state, step)
        return step

    def _read(self, labels: Any) -> Labels | None:
        context = self.context
        found = read_labels(labels, context.state.options, context.output, context.step)
        context.label = found and found[1]
        return found and found[0]

    def _repeated(self, notes: Sequence[str], alerts: Sequence[str]) -> Step:
        """Nothing is recorded. A job that is run again hears the same alerts."""
        context, state = self.context, self.context.state
        last = context.folder.step(state.n_steps) if state.n_steps else None
        outlook = last.outlook if last else self._outlook(Forecaster(context))
        notes = (*notes, "Nothing was new, so nothing changed.")
        step = Step(
            state.n_steps, _now().isoformat(timespec="seconds"), "kept", state.in_service, outlook
        )
        alerts = [*(last.alerts if last else ()), *alerts]
        return replace(step, alerts=tuple(dict.fromkeys(alerts)), notes=notes)

    def _put_in_service(self, decision: Decision, champion: Fitted) -> None:
        context = self.context
        if decision.fitted is not None:
            old, number = context.state.in_service, context.state.n_versions + 1
            context.folder.put_adapter(version_name(number), decision.fitted)
            context.change(n_versions=number, in_service=number)
            batch, rows = context.latest_rows(context.state.batches, FORECAST_ROWS)[-1]
            scores = (served_scores(context, batch, rows, own) for own in (old, number))
            told = column_changes(champion, decision.fitted)
            told += [
                *filter(None, [decision.why]),
                *correction_change(champion, decision.fitted, *scores),
            ]
            self.changes += told or ["The adapter now knows these rows as its target."]
            self.action = decision.action
        for batch in (batch for batch in context.state.batches if batch.version is None):
            context.change_batch(batch, version=context.state.in_service)

    def _outlook(self, forecaster: Forecaster) -> Outlook:
        context, batches = self.context, self.context.state.batches
        newest = [b for b in batches if b.start == batches[-1].start and b.n_kept]
        newest = newest if context.state.options.time else newest[-1:]
        if not newest:
            return Outlook("There are no rows to forecast for.", context.metric.name)
        parts = context.latest_rows(newest, FORECAST_ROWS)
        in_service = ((replace(b, version=context.state.in_service), rows) for b, rows in parts)
        scores = np.vstack([served_scores(context, batch, rows) for batch, rows in in_service])
        return forecaster.outlook(scores, sum(batch.n_rows for batch in newest))

    def _alerts(self, first: State, receiver: Receiver, outlook: Outlook) -> list[str]:
        context, state, found = self.context, self.context.state, []
        columns = columns_of(context.folder.adapter(state.stretch)) if state.stretch else {}
        is_first = not any(b.is_examined for b in first.batches) and not first.n_versions > 1
        new = {event.column for event in receiver.events if event.kind == "break"}
        new |= set(map(str, columns)) if is_first and state.stretch != first.stretch else set()
        repaired = [
            n for n, c in columns.items() if str(n) in new and len(c.chain) > len(c.declared)
        ]
        if repaired:
            found.append(
                f"Confirm the repair of {listed(repaired)}, since a real change can look like a "
                "fault."
            )
        named = {*state.broken, *new}
        if broken := [n for n, own in columns.items() if str(n) in named and own.is_unrepaired]:
            found.append(
                f"Column {listed(broken)} looks broken, and has no repair. Have the feed checked, "
                "and declare a repair, or Keep() if it is sound."
            )
        old = columns_of(context.folder.adapter(first.stretch)) if first.stretch else {}
        before = [name for name, own in old.items() if own.declared]
        moved = {event.column for event in receiver.events}
        if lost := [n for n in before if str(n) in moved and not columns[n].declared]:
            found.append(
                f"The declared repair of {listed(lost)} no longer fits the feed, and was dropped."
            )
        if state.is_held and state.is_outdated:
            found.append(
                f"Version {state.in_service} is held, but the feed or the settings have changed "
                "since. Lift the hold to follow them."
            )
        usual = [b.forecast for b in state.batches[:-1] if b.forecast is not None][-USUAL_BATCHES:]
        if (
            outlook.interval
            and len(usual) >= FEWEST_USUAL
            and outlook.interval[1] < np.quantile(usual, 0.25)
        ):
            found.append(f"The forecast is well below the usual {np.median(usual):.3f}.")
        return found

    def _expire(self) -> None:
        context, options = self.context, self.context.state.options
        oldest = (_now() - timedelta(options.keep_days)).date().isoformat()
        kept = [b for b in context.state.batches[-options.keep_batches :] if b.arrived >= oldest]
        context.change(batches=tuple(kept))
        if context.state.waiting:
            waiting = context.labels(context.state.waiting)
            first = max(waiting.steps.min(), context.step - options.keep_batches)
            while first < context.step and context.folder.step(first).at < oldest:
                first += 1
            if (waiting.steps < first).any():
                keep_waiting(context, waiting.take(np.flatnonzero(waiting.steps >= first)))


def _of_the_store(first: State, state: State, receiver: Receiver, n_unjoined: int) -> list[str]:
    """Alerts that rows or labels keep coming in a way that makes no use of them."""
    found, batches = [], state.batches
    if receiver.is_behind:
        was_behind = max(first.batches, key=lambda own: own.number) != first.batches[-1]
        if was_behind or not receiver.n_rows or batches[0].number > first.n_batches:
            found.append(
                f"The rows are from before period {batches[-1].period}, so they do not count as "
                f"the feed of today. If they are new, mend column {state.options.time!r}, which "
                "must grow with time, and forget any keys that were dated too late."
            )
    if n_unjoined and first.waiting and len(batches) > 1 and not any(b.labels for b in batches):
        found.append(
            "No label has met its row. Check their keys, and that `keep_batches` and `keep_days` "
            "keep a row until its label comes."
        )
    return found


def _score(batch: Batch) -> Score:
    about = batch.number, batch.period, batch.start, batch.n_rows, batch.version or 0
    return Score(*about, batch.n_labels, batch.frozen, batch.served)


def _now() -> datetime:
    return datetime.now(UTC)

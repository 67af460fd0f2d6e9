"""A frozen model, called on tables."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from sourceward._data import as_table
from sourceward._data.records import RecordTable
from sourceward._data.schema import Schema
from sourceward._data.table import Table
from sourceward._errors import InputError, ModelError, SourcewardError, is_installed, listed
from sourceward._models.caller import Call, Caller, Shortcut
from sourceward._models.inference import (
    Hints,
    are_scores_of_classes,
    infer_output,
    with_decision_rule,
)
from sourceward._models.outputs import Output, as_array
from sourceward._value import Floats

# The most cells that one call gets, so that a copy of the rows stays small.
CELLS_A_CALL = 4_000_000
EXAMINED_ROWS, CONTROL_ROWS = 200, 10


@dataclass(frozen=True)
class BlackBox:
    """`accepted` are some rows that the model is known to take."""

    caller: Caller
    schema: Schema
    output: Output
    shortcut: Shortcut | None = None
    accepted: Table | None = None

    def with_shortcut(self, rows: Table, usual: Any = None) -> "BlackBox":
        """If the model has one, and it gives these rows exactly the `usual` call's answers."""
        if shortcut := Shortcut.of(self.caller, self.schema):
            with suppress(Exception):  # Whatever is wrong, the usual call says it better.
                usual = self._raw_scores(rows) if usual is None else usual
                if np.array_equal(_metered(self.caller, shortcut, rows), usual):
                    return replace(self, shortcut=shortcut)
        return self

    def _raw_scores(self, table: Table) -> Any:
        if self.shortcut is not None:
            with suppress(Exception):  # The usual call then says what is wrong.
                return _metered(self.caller, self.shortcut, table)
        return _answer(self.caller, self.caller.scores, table, self.schema)

    @property
    def rows_a_call(self) -> int:
        return max(CELLS_A_CALL // len(self.schema.columns), 1_000)

    def scores(self, table: Table) -> Floats:
        parts = [self.output.scores(self._raw_scores(p), p.n_rows) for p in self.chunks(table)]
        return np.concatenate(parts) if parts else np.zeros((0, self.output.width))

    def scores_if_accepted(self, table: Table) -> Floats | None:
        """For rows that are only tried, such as unrepaired ones. None if the model refuses them.

        Only a refusal is passed over: an error that comes again, from a model that still takes
        other rows. Any other is the model failing, and is raised.
        """
        try:
            return self.scores(table)
        except InputError:  # The source's types cannot hold these rows, so it was not called.
            return None
        except ModelError as error:
            if isinstance(error.__cause__, OSError | MemoryError) or not self._refuses(table):
                raise
            self.caller.refusals.add(type(error.__cause__ or error).__name__)
            return None

    def _refuses(self, table: Table) -> bool:
        try:
            self.scores(table)
        except ModelError:
            if self.accepted is not None:
                self.scores(self.accepted)
            return True
        return False

    def own_labels(self, table: Table) -> Any:
        """Classes by the model's own rule, whatever that is."""
        return self._joined(self.caller.labels or self.caller.scores, table)

    def own_scores(self, table: Table) -> Floats:
        """Its scores in its own shape, with none of their columns derived from another."""
        parts = (as_array(self._raw_scores(part), part.n_rows) for part in self.chunks(table))
        raw = np.concatenate(list(parts))
        self.output.scores(raw, table.n_rows)  # For its checks.
        return raw.astype(np.float64)

    def own_predictions(self, table: Table) -> Floats:
        own = self.caller.own_scale
        return self.own_scores(table) if own is None else self._joined(own.predict, table)

    def as_own_predictions(self, scores: Floats) -> Floats:
        own, shaped = self.caller.own_scale, self.output.own_form(scores)
        return shaped if own is None else own.from_scores(shaped)

    def _joined(self, call: Call, table: Table) -> Any:
        parts = self.chunks(table)
        return np.concatenate(
            [as_array(_answer(self.caller, call, p, self.schema), p.n_rows) for p in parts]
        )

    def chunks(self, table: Table) -> Iterator[Table]:
        step = self.rows_a_call
        for start in range(0, table.n_rows, step):
            yield table if table.n_rows <= step else table.take(slice(start, start + step))


def open_black_box(
    caller: Caller, schema: Schema, rows: Table, hints: Hints, repeats: Any = slice(None)
) -> tuple[BlackBox, Floats]:
    """Try the model on some rows, to learn what its answers mean.

    `repeats` indexes the rows as often as they occur. The scores that are returned follow it.
    """
    raw, labels = as_array(_answer(caller, caller.scores, rows, schema), rows.n_rows), None
    if caller.labels is not None and caller.method != "predict":
        labels = as_array(_answer(caller, caller.labels, rows, schema), rows.n_rows)
        if labels.dtype.kind == "f" and (labels % 1).any():
            labels = None  # Its predict gives scores too.
        elif caller.rule == "unknown" and not are_scores_of_classes(caller, raw, labels):
            caller, raw, labels = by_labels_alone(caller), labels, None
    answers, labels = raw[repeats], None if labels is None else labels[repeats]
    output = infer_output(caller, answers, hints, labels)
    scores = output.scores(answers, len(answers))
    output, some = (
        with_decision_rule(output, caller, scores, labels),
        rows.take(slice(CONTROL_ROWS)),
    )
    return BlackBox(caller, schema, output, accepted=some).with_shortcut(rows, raw), scores


def by_labels_alone(caller: Caller) -> Caller:
    scores = caller.labels or caller.scores
    return replace(caller, scores=scores, method="predict", form="vote", threshold=None)


def refuse_unless_faithful(
    box: BlackBox, source: Any, n_rows: int, scores: Callable[[Table], Floats]
) -> None:
    """The model must answer the source's own rows as it does the copies that `scores` sends."""
    if (
        not hasattr(source, "iloc")
        or box.schema.container != "pandas"
        or not set(box.schema.names) <= set(source)
    ):
        return
    given = source[box.schema.names].iloc[: min(n_rows, box.caller.meter.batch_size or n_rows)]
    rebuilt = as_table(given).model_input(box.schema)
    if rebuilt.equals(given):
        return
    # A box for the source's own frame, which it passes on as it is.
    caller = replace(box.caller, scores=lambda _: box.caller.scores(given.copy()), refusals=set())
    bare, rows = BlackBox(caller, box.schema, box.output), as_table(given)
    own = bare.scores_if_accepted(rows)
    if own is None:  # It needs the types that it declares, so there is nothing to compare.
        return
    if not np.allclose(own, scores(rows), rtol=1e-5) and np.array_equal(own, bare.scores(rows)):
        retyped = [name for name in given if given[name].dtype != rebuilt[name].dtype]
        cause = (
            f"Column {listed(retyped)} reaches it in another dtype than the source's. "
            "Convert it to numbers, text or categories."
            if retyped
            else "Does it read the index? Make that a column."
        )
        raise ModelError(
            f"The model answers differently inside the adapter than on the source. {cause}"
        )


def _metered(caller: Caller, call: Callable[[Table], Any], table: Table) -> Any:
    """Every row that reaches a model passes here."""
    caller.meter.count(table.n_rows)
    step = caller.meter.batch_size
    if step is None or table.n_rows <= step:
        return call(table)
    batches = (table.take(slice(at, at + step)) for at in range(0, table.n_rows, step))
    return np.concatenate([as_array(call(batch), batch.n_rows) for batch in batches])


def _answer(caller: Caller, call: Call, table: Table, schema: Schema) -> Any:
    return _metered(caller, lambda batch: _answer_once(caller, call, batch, schema), table)


def _answer_once(caller: Caller, call: Call, table: Table, schema: Schema) -> Any:
    rows: Any
    lacks_frames = schema.container == "pandas" and not is_installed("pandas")
    shortcut = Shortcut.of(caller, schema) if lacks_frames and call is caller.scores else None
    if shortcut and not caller.own_scale:  # The fingerprint then shows that it answers alike.
        call, rows = shortcut, table
    elif lacks_frames and caller.takes_any_table:
        rows = RecordTable(schema, {c.name: table.column(c) for c in schema.columns}, table.n_rows)
    else:
        rows = table.model_input(schema)
    for name in caller.inputs.objects if hasattr(rows, "iloc") else ():
        if name in rows and any(isinstance(cell, str) for cell in rows[name].iloc[:EXAMINED_ROWS]):
            raise InputError(
                f"The model knows the levels of {name!r} as Python objects, but these rows hold "
                "text, which it takes for new levels. Give pandas frames with those objects."
            )
    try:
        return call(rows)
    except SourcewardError:
        raise
    except Exception as error:
        raise ModelError(
            f"The model raised {type(error).__name__} on {table.n_rows:,} rows: {error}\n"
            "Check that it is fitted, and that it takes these rows' columns, types and levels."
        ) from error

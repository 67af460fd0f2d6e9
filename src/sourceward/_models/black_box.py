"""A frozen model, called on tables."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from sourceward._errors import ModelError, SourcewardError
from sourceward._models.callers import Call, Caller
from sourceward._models.inference import Hints, infer_output, with_decision_rule
from sourceward._models.outputs import Output, as_array
from sourceward._saved import Floats
from sourceward._tables.schema import Schema
from sourceward._tables.table import Table

# The most cells that one call gets, so that a copy of the rows stays small.
CELLS_A_CALL = 4_000_000


@dataclass(frozen=True)
class BlackBox:
    caller: Caller
    schema: Schema
    output: Output

    @property
    def rows_a_call(self) -> int:
        return max(CELLS_A_CALL // len(self.schema.columns), 1_000)

    def scores(self, table: Table) -> Floats:
        parts = [
            self.output.scores(
                _answer(self.caller, self.caller.scores, part, self.schema), part.n_rows
            )
            for part in self.chunks(table)
        ]
        return np.vstack(parts) if parts else np.zeros((0, self.output.width))

    def own_labels(self, table: Table) -> Any:
        """Classes by the model's own rule, whatever that is."""
        call = self.caller.labels or self.caller.scores
        parts = self.chunks(table)
        return np.concatenate(
            [as_array(_answer(self.caller, call, p, self.schema), p.n_rows) for p in parts]
        )

    def chunks(self, table: Table) -> Iterator[Table]:
        step = self.rows_a_call
        for start in range(0, table.n_rows, step):
            yield table if table.n_rows <= step else table.take(slice(start, start + step))


def open_black_box(caller: Caller, schema: Schema, rows: Table, hints: Hints) -> BlackBox:
    """Try the model on some rows, to learn what its answers mean."""
    raw, labels = as_array(_answer(caller, caller.scores, rows, schema), rows.n_rows), None
    if caller.labels is not None and caller.method != "predict":
        labels = as_array(_answer(caller, caller.labels, rows, schema), rows.n_rows)
        if labels.dtype.kind == "f" and (labels % 1).any():
            labels = None  # Its predict gives scores too.
    output = infer_output(caller, raw, hints, labels)
    scores = output.scores(raw, rows.n_rows)
    if output.classes and labels is not None and labels.size == rows.n_rows:
        output = with_decision_rule(output, scores, labels)
    return BlackBox(caller, schema, output)


def _answer(caller: Caller, call: Call, table: Table, schema: Schema) -> Any:
    rows = table.model_input(schema, caller.keeps_new_levels)
    try:
        return call(rows)
    except SourcewardError:
        raise
    except Exception as error:
        raise ModelError(
            f"The model raised {type(error).__name__} on {table.n_rows:,} rows: {error}\n"
            "Check that it is fitted, and that the source has the columns and types it takes."
        ) from error

"""Call a booster on a plain matrix. Building a frame, and its taking that apart, cost far more."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from sourceward._data.levels import positions
from sourceward._data.schema import ColumnType, Schema
from sourceward._data.table import Table
from sourceward._models.callers import Call, Caller


@dataclass(frozen=True)
class Shortcut:
    """`codes` gives each level's number, for the columns that the model knows as categories."""

    call: Call
    schema: Schema
    codes: dict[Any, dict[str, int]]
    takes_new_levels: bool

    @staticmethod
    def of(
        caller: Caller, schema: Schema, rows: Table, usual: Callable[[Table], Any]
    ) -> "Shortcut | None":
        """None unless it answers these rows exactly as the `usual` call does."""
        if caller.on_matrix is None or schema.is_positional or caller.inputs.objects:
            return None
        known = caller.inputs.types
        if not all(_is_plain(column, known.get(column.name)) for column in schema.columns):
            return None
        codes = {c.name: positions(c.levels) for c in schema.columns if c.levels is not None}
        found = Shortcut(caller.on_matrix, schema, codes, not caller.inputs.refuses_new_levels)
        try:
            return found if np.array_equal(found(rows), usual(rows)) else None
        except Exception:  # Whatever is wrong, the usual call says it better.
            return None

    def __call__(self, table: Table) -> Any:
        matrix = np.empty((table.n_rows, len(self.schema.columns)), order="F")
        for at, column in enumerate(self.schema.columns):
            matrix[:, at] = self._cells(table, column)
        return self.call(matrix)

    def _cells(self, table: Table, column: ColumnType) -> Any:
        if (codes := self.codes.get(column.name)) is None:
            cells = table.numbers(column.name)
            if column.dtype != "float32":
                return cells
            with np.errstate(over="ignore"):
                return cells.astype(np.float32)
        levels = table.column(column)
        may_fail = not (self.takes_new_levels or all(name in codes for name in levels.names))
        if may_fail and levels.places(codes, -1, 0).min() < 0:
            raise KeyError(column.name)  # The usual call gives the model's own error.
        numbers = [*(codes.get(name, np.nan) for name in levels.names), np.nan]
        return numbers[levels.codes[0]] if table.n_rows == 1 else np.array(numbers)[levels.codes]


def _is_plain(column: ColumnType, declared: ColumnType | None) -> bool:
    """A number, or a category whose levels are the model's own, in its order."""
    if column.kind == "number":
        return True
    has_levels = column.kind == "category" and bool(column.levels) and column.dtype == "text"
    return has_levels and declared is not None and declared.levels == column.levels

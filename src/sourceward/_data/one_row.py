"""One row as Python's own values, since NumPy's cost for each call would be most of its scoring."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from sourceward._data.levels import MISSING, Levels, canonical_name, cell_number, level_name
from sourceward._data.schema import Name, Schema
from sourceward._data.table import Cell, LazyTable, Numbers, Table

_PRESENT, _ABSENT = np.zeros(1, np.int32), np.full(1, MISSING, np.int32)


class OneRow(LazyTable):
    """It holds each column among its `cells`, or else among the `columns` that steps wrote."""

    def __init__(
        self, schema: Schema, cells: Mapping[Name, Cell], columns: Mapping[Name, Any]
    ) -> None:
        super().__init__(schema, lambda name: _as_column(cells[name]), 1, columns)
        self._cells, self._written = cells, columns

    @staticmethod
    def read(row: Mapping[Name, Any], schema: Schema) -> "OneRow | None":
        """Of the schema's columns alone. None if a cell needs the care that a frame's would get."""
        if schema.model_names or not row.keys() >= schema.types.keys():
            return None
        cells: dict[Name, Cell] = {}
        for name, column in schema.types.items():
            cell, is_number = row[name], column.kind == "number"
            if type(cell) is (float if is_number else str if column.dtype == "text" else None):
                cells[name] = cell
            elif isinstance(cell, int) and abs(cell) > 2**53:  # A float would lose its last digits.
                return None
            elif is_number and isinstance(cell, float | int | np.floating | None):
                cells[name] = cell_number(cell, name)
            elif column.kind != "category":
                return None
            elif (level := level_name(cell)) is None:
                cells[name] = None
            elif isinstance(cell, str if column.dtype == "text" else int):
                cells[name] = canonical_name(level, column)
            else:
                return None
        return OneRow(schema, cells, {})

    def first_cell(self, name: Name, schema: Schema) -> Cell:
        if name in self._cells:
            held, wanted = self._schema.types[name], schema.types[name]
            if held is wanted or (held.kind, held.dtype) == (wanted.kind, wanted.dtype):
                return self._cells[name]
        return super().first_cell(name, schema)

    def with_columns(self, changes: Mapping[Name, Numbers | Levels]) -> Table:
        cells = {name: cell for name, cell in self._cells.items() if name not in changes}
        return OneRow(self._schema, cells, {**self._written, **changes})

    def with_cells(self, changes: Mapping[Name, Cell]) -> Table:
        columns = {name: own for name, own in self._written.items() if name not in changes}
        return OneRow(self._schema, {**self._cells, **changes}, columns)


def _as_column(cell: Cell) -> Numbers | Levels:
    if isinstance(cell, float):
        return np.array([cell])
    return Levels(_ABSENT, ()) if cell is None else Levels(_PRESENT, (cell,))

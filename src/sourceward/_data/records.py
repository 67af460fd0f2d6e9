"""One row, as a dict holds it, without the cost of a frame around it."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from sourceward._data.levels import MISSING, Levels, canonical_name, cell_number, level_name
from sourceward._data.schema import Name, Schema
from sourceward._data.table import ColumnTable, Table

_PRESENT, _ABSENT = np.zeros(1, np.int32), np.full(1, MISSING, np.int32)


def record_table(row: Mapping[Name, Any], schema: Schema) -> Table | None:
    """Of the schema's columns alone. None if a cell needs the care that a frame's would get."""
    if schema.model_names or not row.keys() >= schema.types.keys():
        return None
    columns: dict[Name, Any] = {}
    for column in schema.columns:
        cell = row[column.name]
        if isinstance(cell, int) and abs(cell) > 2**53:  # A float would lose its last digits.
            return None
        if column.kind == "number" and isinstance(cell, float | int | np.floating | None):
            columns[column.name] = np.array([cell_number(cell, column.name)])
        elif column.kind != "category":
            return None
        elif (name := level_name(cell)) is None:
            columns[column.name] = Levels(_ABSENT, ())
        elif isinstance(cell, str if column.dtype == "text" else int):
            columns[column.name] = Levels(_PRESENT, (canonical_name(name, column),))
        else:
            return None
    return ColumnTable(schema, columns, 1)

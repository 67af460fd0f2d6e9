"""Cut a table into parts by a code for each row, and put changed columns together again."""

from collections.abc import Callable, Mapping, Sequence
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sourceward._data.levels import MISSING, Levels
from sourceward._data.schema import Name, Schema
from sourceward._data.table import ColumnTable, Numbers, Rows, Table

Index = NDArray[np.intp]


def rows_by_code(codes: NDArray[Any], count: int) -> list[Index]:
    """The rows that have each code from 0 up. Those with a negative one are in none."""
    # NumPy sorts short integers by counting.
    order = np.argsort(codes.astype(np.int16 if count < 2**15 else np.intp), kind="stable")
    ends = np.cumsum(np.bincount(np.maximum(codes, -1) + 1, minlength=count + 1)).tolist()
    return [order[start:end] for start, end in pairwise(ends)]


class _OnDemand(dict[Name, Any]):
    def __init__(self, read: Callable[[Name], Any], known: Mapping[Name, Any]) -> None:
        super().__init__(known)
        self.read = read

    def __missing__(self, name: Name) -> Any:
        return self.setdefault(name, self.read(name))


class LazyTable(ColumnTable):
    """Reads a column when it is first wanted, so a part costs only the columns that change."""

    def __init__(
        self,
        schema: Schema,
        read: Callable[[Name], Any],
        n_rows: int,
        known: Mapping[Name, Any] | None = None,
    ) -> None:
        self._schema, self._read, self._columns = schema, read, _OnDemand(read, known or {})
        self.names, self.n_rows, self.container = schema.names, n_rows, schema.container

    @staticmethod
    def of(table: Table, schema: Schema) -> "LazyTable":
        return LazyTable(schema, lambda name: table.column(schema.types[name]), table.n_rows)

    def take(self, rows: Rows) -> Table:
        at = np.arange(self.n_rows)[rows] if isinstance(rows, slice) else rows

        def read(name: Name) -> Any:
            cells = self._columns[name]
            return cells[at] if isinstance(cells, np.ndarray | Levels) else cells.take(at)

        return LazyTable(self._schema, read, len(at))

    def with_columns(self, changes: Mapping[Name, Numbers | Levels]) -> Table:
        return LazyTable(self._schema, self._read, self.n_rows, {**self._columns, **changes})


def scattered(pieces: Sequence[tuple[Index | slice, Any]], n_rows: int) -> Numbers | Levels:
    """One column from the cells of some rows each. Later pieces are written over earlier ones."""
    if not isinstance(pieces[0][1], Levels):
        numbers = np.empty(n_rows, np.result_type(*{cells.dtype for _, cells in pieces}))
        for rows, cells in pieces:
            numbers[rows] = cells
        return numbers
    codes, position = np.empty(n_rows, np.int32), dict[str, int]()
    for rows, cells in pieces:
        places = [position.setdefault(name, len(position)) for name in cells.names]
        codes[rows] = np.array([*places, MISSING], np.int32)[cells.codes]
    return Levels(codes, list(position))

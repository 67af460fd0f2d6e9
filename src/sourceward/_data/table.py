"""The interface that every stage reads rows through, and the tables of plain columns.

`ColumnTable` holds columns that are already read. A `LazyTable` reads them on demand, so that a
table can be cut into parts and put together again cheaply.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import pairwise
from typing import Any

import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from sourceward._data import building
from sourceward._data.levels import (
    MISSING,
    Levels,
    block_levels,
    factorize,
    parsed_numbers,
)
from sourceward._data.schema import ColumnType, Container, Name, Schema, placed
from sourceward._errors import InputError, require_columns
from sourceward._running import map_threaded

Numbers = NDArray[Any]
Rows = NDArray[np.intp] | slice
# Writes the image of its first argument into its second, which may be the same array.
NumberFunction = Callable[[Numbers, Numbers], None]

Index = NDArray[np.intp]
# A number, with NaN if it is missing; or the name of a level, with None.
Cell = float | str | None


class Table(ABC):
    """Immutable rows. Methods that change something return another table."""

    names: list[Name]
    n_rows: int
    container: Container = "pandas"

    @abstractmethod
    def column_type(self, name: Name) -> ColumnType: ...

    @abstractmethod
    def numbers(self, name: Name) -> Numbers:
        """Integers or floats, NaN where missing; times in microseconds. Never write to it."""

    @abstractmethod
    def take(self, rows: Rows) -> "Table": ...

    @abstractmethod
    def with_columns(self, changes: Mapping[Name, Numbers | Levels]) -> "Table": ...

    @abstractmethod
    def renamed(self, origins: Mapping[Name, Name | None]) -> "Table":
        """With these columns taken from their origins, all at once. None gives an empty one."""

    def with_headers(self, known: Iterable[Name]) -> "Table":
        """With the known names in place of headers that differ in case or spacing alone."""
        return self

    @abstractmethod
    def native(self, schema: Schema) -> Any:
        """All columns, in the container that the rows came in."""

    def levels(self, name: Name) -> Levels:
        return factorize(self.numbers(name))

    def holds_numbers(self, name: Name) -> bool:
        """Whether the column is stored as numbers, and not as text or levels."""
        return self.column_type(name).kind == "number"

    def column(self, column: ColumnType) -> Any:
        """Numbers, `Levels`, or an Arrow array for what is neither."""
        if column.kind == "category":
            return self._levels_as(column)
        return self.numbers(column.name)

    def microseconds(self, column: ColumnType) -> Numbers:
        times = self.column(column)
        return times if isinstance(times, np.ndarray) else building.microseconds(times)

    def floats(self, name: Name) -> NDArray[np.float64]:
        return np.asarray(self.numbers(name), dtype=np.float64)

    def measured(self, column: ColumnType) -> NDArray[np.float64]:
        """Floats, with NaN also where the model's own mark of a missing cell stands."""
        cells, marker = self.floats(column.name), column.missing_marker
        return cells if marker is None else np.where(cells == marker, np.nan, cells)

    def feature_levels(self, name: Name, schema: Schema) -> Levels:
        if members := schema.block_columns.get(name):
            return block_levels(np.column_stack([self.floats(member) for member in members]))
        return self._levels_as(schema.types[name])

    def first_cell(self, name: Name, schema: Schema) -> Cell:
        if name in schema.types and schema.types[name].kind != "category":
            return float(self.numbers(name)[0])
        levels = self.feature_levels(name, schema)
        return None if levels.codes[0] < 0 else levels.names[levels.codes[0]]

    def sites(self, column: ColumnType) -> Levels:
        """A model may read its sites as numbers, but each is still known by its name."""
        return self.column(column) if column.kind == "category" else self.levels(column.name)

    def _levels_as(self, column: ColumnType) -> Levels:
        levels = self.levels(column.name)
        names = levels.names if max(map(len, levels.names), default=0) > 15 else ()
        long = [n for n in names if len(n) > 15 and n.isdecimal() and int(n[:30]) >= 2**53]
        if long and "float" not in column.dtype and "float" in self.column_type(column.name).dtype:
            raise InputError(
                f"Column {column.name!r} holds codes as long as {long[0]} as floats, which lose "
                "their last digits. Give them as integers or as text."
            )
        return levels.spelled_as(column)

    def schema(self) -> Schema:
        if not self.names:
            raise InputError(
                f"The table has 0 feature(s) (shape=({self.n_rows}, 0)) while a minimum of 1 is "
                "required."
            )
        return Schema(self.container, tuple(self.column_type(name) for name in self.names))

    def matched(self, schema: Schema, where: str) -> "Table":
        """This table, once it is known to hold the schema's columns."""
        require_columns(schema.types, self.names, where)
        return self

    def by_column(self) -> "Table":
        """The same rows, laid out so that whole columns are quick to read."""
        return self

    def compact(self, schema: Schema) -> "Table":
        """Only the schema's columns, in a form that is quick to slice and change."""
        columns = {column.name: self.column(column) for column in schema.columns}
        return ColumnTable(schema, columns, self.n_rows)

    def map_numbers(self, functions: Mapping[Name, NumberFunction], schema: Schema) -> "Table":
        def mapped(name: Name) -> Numbers:
            values = self.numbers(name)
            narrow = values.dtype == np.float32 and schema.types[name].dtype == "float32"
            images = np.empty(len(values), np.float32 if narrow else np.float64)
            functions[name](values, images)
            return images

        images = map_threaded(mapped, functions, self.n_rows * len(functions))
        return self.with_columns(dict(zip(functions, images, strict=True)))

    def model_input(self, schema: Schema) -> Any:
        """A copy of the schema's columns alone, in the source's container, order and dtypes."""
        columns = [self.column(column) for column in schema.columns]
        return building.container_of(schema, columns)


class ColumnTable(Table):
    """Columns already read from their container."""

    def __init__(self, schema: Schema, columns: Mapping[Name, Any], n_rows: int) -> None:
        self._schema, self._columns = schema, columns
        self.names, self.n_rows, self.container = list(columns), n_rows, schema.container

    def column_type(self, name: Name) -> ColumnType:
        return self._schema.types[name]

    def column(self, column: ColumnType) -> Any:
        values = self._columns[column.name]
        is_coded = isinstance(values, Levels)
        is_as_read = column.dtype == self.column_type(column.name).dtype or not is_coded
        return (
            values
            if is_coded == (column.kind == "category") and is_as_read
            else super().column(column)
        )

    def holds_numbers(self, name: Name) -> bool:
        return isinstance(self._columns[name], np.ndarray)

    def numbers(self, name: Name) -> Numbers:
        values = self._columns[name]
        if isinstance(values, Levels):
            column = self.column_type(name)
            is_coded = column.kind == "category" and column.dtype != "text"
            return (
                building.level_numbers(values, column) if is_coded else parsed_numbers(values, name)
            )
        return values if isinstance(values, np.ndarray) else building.microseconds(values)

    def levels(self, name: Name) -> Levels:
        values = self._columns[name]
        return values if isinstance(values, Levels) else factorize(values)

    def take(self, rows: Rows) -> Table:
        at = np.arange(self.n_rows)[rows]
        columns = {
            name: values[at] if isinstance(values, np.ndarray | Levels) else values.take(at)
            for name, values in self._columns.items()
        }
        return ColumnTable(self._schema, columns, len(at))

    def with_columns(self, changes: Mapping[Name, Numbers | Levels]) -> Table:
        return ColumnTable(self._schema, {**self._columns, **changes}, self.n_rows)

    def renamed(self, origins: Mapping[Name, Name | None]) -> Table:
        columns, types = {}, []
        for new, old in placed(self.names, origins).items():
            columns[new] = np.full(self.n_rows, np.nan) if old is None else self._columns[old]
            empty = ColumnType(new, "number", "float64")
            types.append(empty if old is None else replace(self.column_type(old), name=new))
        return ColumnTable(Schema(self.container, tuple(types)), columns, self.n_rows)

    def native(self, schema: Schema) -> Any:
        return self.model_input(schema)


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

"""The interface that every stage reads rows through."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from sourceward._data import building
from sourceward._data.levels import Levels, block_levels, factorize, parsed_numbers
from sourceward._data.names import placed
from sourceward._data.schema import ColumnType, Container, Name, Schema
from sourceward._errors import InputError, require_columns
from sourceward._running import map_threaded

Numbers = NDArray[Any]
Rows = NDArray[np.intp] | slice
# Writes the image of its first argument into its second, which may be the same array.
NumberFunction = Callable[[Numbers, Numbers], None]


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

    def sites(self, column: ColumnType) -> Levels:
        """A model may read its sites as numbers, but each is still known by its name."""
        return self.column(column) if column.kind == "category" else self.levels(column.name)

    def _levels_as(self, column: ColumnType) -> Levels:
        levels = self.levels(column.name)
        long = [n for n in levels.names if len(n) > 15 and n.isdecimal() and int(n[:30]) >= 2**53]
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

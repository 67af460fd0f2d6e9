"""The interface that every stage reads rows through."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sourceward._errors import InputError, require_columns
from sourceward._running import map_threaded
from sourceward._tables import building
from sourceward._tables.levels import Levels, block_levels, factorize
from sourceward._tables.schema import ColumnType, Container, Name, Schema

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
    def native(self, schema: Schema) -> Any:
        """All columns, in the container that the rows came in."""

    def levels(self, name: Name) -> Levels:
        return factorize(self.numbers(name))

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

    def _levels_as(self, column: ColumnType) -> Levels:
        levels = self.levels(column.name)
        # Codes are about equally long, so a few tell.
        long = [name for name in levels.names[:8] if name.isdecimal() and int(name[:30]) >= 2**53]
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

    def model_input(self, schema: Schema, keep_new_levels: bool = False) -> Any:
        """A copy of the schema's columns alone, in the source's container, order and dtypes."""
        columns = [self.column(column) for column in schema.columns]
        return building.container_of(schema, columns, keep_new_levels)


class ColumnTable(Table):
    """Columns already read from their container."""

    def __init__(self, schema: Schema, columns: Mapping[Name, Any], n_rows: int) -> None:
        self._schema, self._columns = schema, columns
        self.names, self.n_rows, self.container = list(columns), n_rows, schema.container

    def column_type(self, name: Name) -> ColumnType:
        return self._schema.types[name]

    def column(self, column: ColumnType) -> Any:
        as_read = column.kind == self.column_type(column.name).kind and not column.spellings
        return self._columns[column.name] if as_read else super().column(column)

    def numbers(self, name: Name) -> Numbers:
        values = self._columns[name]
        if isinstance(values, Levels):
            return building.level_numbers(values, self.column_type(name))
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

    def native(self, schema: Schema) -> Any:
        return self.model_input(schema, keep_new_levels=True)


def concatenate(tables: list[Table], schema: Schema) -> Table:
    """The rows of several tables, each already matched to the schema."""
    if len(tables) == 1:
        return tables[0]
    n_rows = sum(table.n_rows for table in tables)
    if all(table.container == "sparse" for table in tables):
        import scipy.sparse

        from sourceward._tables.matrices import SparseTable

        stacked = scipy.sparse.vstack([table.native(schema) for table in tables])
        return SparseTable(stacked, schema.names)
    columns = {c.name: _joined([table.column(c) for table in tables]) for c in schema.columns}
    return ColumnTable(schema, columns, n_rows)


def _joined(parts: list[Any]) -> Any:
    if isinstance(parts[0], Levels):
        names: list[str] = []
        codes = []
        for part in parts:
            recoded = part.recoded(names, keep_others=True)
            names = list(recoded.names)
            codes.append(recoded.codes)
        return Levels(np.concatenate(codes), names)
    if isinstance(parts[0], np.ndarray):
        return np.concatenate(parts)
    import pyarrow as pa

    return pa.concat_arrays([part.cast(parts[0].type) for part in parts])

"""Column maps, applied together to the rows of a table."""

import math
import sys
from collections.abc import Iterable, Mapping
from functools import cached_property
from typing import Any, Literal

import numpy as np
from msgspec.structs import replace

from sourceward._errors import InputError, require_columns
from sourceward._running import map_threaded
from sourceward._saved import Integers, Value, require
from sourceward._tables.levels import block_vectors, canonical_name, level_name, level_value
from sourceward._tables.schema import ColumnType, Name, Schema
from sourceward._tables.table import NumberFunction, Numbers, Table
from sourceward._transport.levels import LevelMap
from sourceward._transport.numbers import NumberMap
from sourceward._transport.row_hash import RowHash, roll

# Loading numba and its cache takes about as long as NumPy needs for this many cells.
CELLS_TO_LOAD_KERNELS = 2_000_000
ROWS_TO_USE_KERNELS = 5_000

BlockOutput = Literal["draw", "mean"]
ColumnMap = NumberMap | LevelMap


class FeatureMap(Value, frozen=True):
    name: Name
    map: NumberMap | LevelMap


class TableMap(Value, frozen=True):
    schema: Schema
    features: tuple[FeatureMap, ...]
    row_hash: RowHash
    block_output: BlockOutput = "draw"

    def __post_init__(self) -> None:
        kinds = self.schema.features
        uses = [(f.name, isinstance(f.map, LevelMap)) for f in self.features]
        uses += [(column.name, column.levels is not None) for column in self.row_hash.columns]
        for name, as_levels in uses:
            fits = ("category",) if as_levels else ("number", "time")
            require(kinds.get(name) in fits, f"the map of {name!r} does not fit its column")

    @cached_property
    def maps(self) -> dict[Name, ColumnMap]:
        return {feature.name: feature.map for feature in self.features}

    @cached_property
    def stochastic(self) -> list[Name]:
        averaged = self.schema.block_columns if self.block_output == "mean" else {}
        return [
            name
            for name, column_map in self.maps.items()
            if isinstance(column_map, LevelMap)
            and column_map.is_stochastic
            and name not in averaged
        ]

    def with_maps(self, maps: Mapping[Name, ColumnMap]) -> "TableMap":
        return replace(self, features=tuple(FeatureMap(*item) for item in maps.items()))

    def only(self, names: Iterable[Name]) -> "TableMap":
        return self.with_maps({name: self.maps[name] for name in names})

    def apply(self, table: Table, draw: int = 0, draws: int = 1) -> Table:
        """The mapped rows of a table that is matched to the schema."""
        kernels = _kernels_for(table.n_rows, len(self.maps))
        keys = self.row_hash.keys(table, self.schema, kernels) if self.stochastic else None
        functions = {
            name: self._sparing_marker(name, column_map.compiled if kernels else column_map.plain)
            for name, column_map in self.maps.items()
            if isinstance(column_map, NumberMap)
        }
        levels = self._level_changes(table, keys, draw, draws, kernels)
        return table.map_numbers(functions, self.schema).with_columns(levels)

    def changes(
        self, table: Table, keys: Integers | None, draw: int, draws: int
    ) -> dict[Name, Any]:
        """The columns that `apply` would replace."""
        numbers: dict[Name, Any] = {}
        for name, column_map in self.maps.items():
            if isinstance(column_map, NumberMap):
                numbers[name] = np.empty(table.n_rows)
                self._sparing_marker(name, column_map.plain)(table.numbers(name), numbers[name])
        return numbers | self._level_changes(table, keys, draw, draws, None)

    def _sparing_marker(self, name: Name, function: NumberFunction) -> NumberFunction:
        marker = self.schema.types[name].missing_marker

        def sparing(values: Numbers, out: Numbers) -> None:
            marked = values == marker
            function(values, out)
            out[marked] = marker

        return function if marker is None else sparing

    @property
    def changed_columns(self) -> list[Name]:
        return [c for name in self.maps for c in self.schema.block_columns.get(name, (name,))]

    def _level_changes(
        self, table: Table, keys: Integers | None, draw: int, draws: int, kernels: Any
    ) -> dict[Name, Any]:
        def changes(name: Name) -> dict[Name, Any]:
            return self._drawn(table, name, keys, self.row_hash.coefficients(name, draw, draws), kernels)

        names = [name for name, column_map in self.maps.items() if isinstance(column_map, LevelMap)]
        parts = map_threaded(changes, names, table.n_rows * len(names))
        return {name: values for part in parts for name, values in part.items()}

    def _drawn(
        self, table: Table, name: Name, keys: Any, coefficients: tuple[int, int], kernels: Any
    ) -> dict[Name, Any]:
        level_map, members = self.maps[name], self.schema.block_columns.get(name)
        assert isinstance(level_map, LevelMap)
        levels = table.feature_levels(name, self.schema)
        if members is None:
            return {name: level_map.apply(levels, name, keys, coefficients, kernels)}
        if self.block_output == "mean":
            vectors = level_map.mean_vectors(levels, name, len(members))
        else:
            drawn = level_map.apply(levels, name, keys, coefficients, kernels)
            vectors = block_vectors(drawn.names, len(members))[drawn.codes]
        incomplete = levels.codes < 0
        for at, member in enumerate(members if incomplete.any() else ()):
            vectors[incomplete, at] = table.floats(member)[incomplete]
        return dict(zip(members, vectors.T, strict=True))

    @cached_property
    def maps_single_cells(self) -> bool:
        """Whether `apply_to_record` covers every column that this map reads."""
        kinds = self.schema.features
        is_plain = not (self.schema.blocks or self.schema.model_names)
        return is_plain and all(kinds[name] != "time" for name in self.maps)

    def apply_to_record(self, record: Mapping[Name, Any]) -> dict[Name, Any]:
        """One row, without the cost of building a table around it."""
        require_columns(self.schema.types, record, "the row")
        cells = {name: _number(record[name], name) for name in self._number_inputs}
        levels = {
            name: _level(record[name], self.schema.types[name]) for name in self._level_inputs
        }
        key = self.row_hash.key_of(cells | levels) if self.stochastic else 0
        mapped = dict(record)
        for name, column_map in self.maps.items():
            column = self.schema.types[name]
            if isinstance(column_map, LevelMap):
                level = levels[name]
                image = column_map.one(level, name, roll(key, *self.row_hash.coefficients(name)))
                if level is not None:
                    mapped[name] = None if image is None else level_value(image, column.dtype)
            elif not (math.isnan(cells[name]) or cells[name] == column.missing_marker):
                mapped[name] = column.cell(column_map.one(cells[name]))
        return mapped

    @cached_property
    def _number_inputs(self) -> list[Name]:
        return self._inputs_of_kind("number")

    @cached_property
    def _level_inputs(self) -> list[Name]:
        return self._inputs_of_kind("category")

    def _inputs_of_kind(self, kind: str) -> list[Name]:
        read = [*self.maps, *(column.name for column in self.row_hash.columns)]
        return [name for name in dict.fromkeys(read) if self.schema.features[name] == kind]


def _kernels_for(rows: int, columns: int) -> Any:
    loaded = "sourceward._transport.kernels" in sys.modules
    if rows < ROWS_TO_USE_KERNELS or not (loaded or rows * columns >= CELLS_TO_LOAD_KERNELS):
        return None
    from sourceward._transport import kernels

    return kernels


def _level(cell: Any, column: ColumnType) -> str | None:
    name = level_name(cell)
    return name and canonical_name(name, column)


def _number(cell: Any, name: Name) -> float:
    try:
        return float(cell)
    except (TypeError, ValueError, OverflowError):
        if level_name(cell) is None:
            return math.nan
        raise InputError(
            f"Column {name!r} holds numbers in the source, but here it holds {cell!r}. "
            "Give one number a column, or pass a dataframe for several rows."
        ) from None

"""Dataframes, read through narwhals."""

import copy
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from itertools import islice
from typing import Any, cast

import narwhals.stable.v2 as nw
import numpy as np

from sourceward._data import building
from sourceward._data.levels import MISSING, Levels, factorize, level_name, parsed_numbers
from sourceward._data.schema import (
    ColumnType,
    Container,
    Dtype,
    Kind,
    Name,
    Schema,
    Storage,
    check_width,
    placed,
    respelled_headers,
)
from sourceward._data.table import Numbers, Rows, Table
from sourceward._errors import InputError, InputTypeError, listed, require_columns
from sourceward._running import map_threaded

# Past this, reading a column costs far more than asking for it, and a copy is worth freeing.
REMEMBERED_ROWS = 100_000
_CONTAINERS: dict[str, Container] = {"pandas": "pandas", "polars": "polars", "pyarrow": "arrow"}
_TIMES: dict[Any, Dtype] = {nw.Datetime: "datetime", nw.Date: "date", nw.Duration: "duration"}
# What pandas infers that a column of Python objects holds.
OBJECT_TYPES: dict[str, tuple[Kind, Dtype]] = {
    "floating": ("number", "float64"),
    "mixed-integer-float": ("number", "float64"),
    "decimal": ("number", "float64"),
    "integer": ("number", "int64"),
    "boolean": ("category", "bool"),
    "date": ("time", "date"),
    "datetime": ("time", "datetime"),
    "timedelta": ("time", "duration"),
}


def is_frame(data: Any) -> bool:
    return nw.dependencies.is_into_dataframe(data)


class FrameTable(Table):
    def __init__(self, frame: Any) -> None:
        headers = getattr(frame, "column_names", None) or list(frame.columns)
        check_width(len(headers))
        if repeated := [name for name, count in Counter(headers).items() if count > 1]:
            raise InputError(f"Column {listed(repeated)} appears more than once. Rename one.")
        self._frame = nw.from_native(frame, eager_only=True)
        if self._frame.implementation.value not in _CONTAINERS:
            raise InputTypeError(f"Convert this {type(frame).__name__} to pandas, Polars or Arrow.")
        if odd := [name for name in headers if not isinstance(name, str | int)]:
            raise InputError(f"Column names must be text or integers; rename {listed(odd)}.")
        self.container = _CONTAINERS[self._frame.implementation.value]
        self.names, self.n_rows = list(headers), len(self._frame)
        self._headers: dict[Name, Any] = dict(zip(self.names, headers, strict=True))
        self._changes: dict[Name, Any] = {}
        self._read: dict[tuple[str, Any], Any] = {}

    def matched(self, schema: Schema, where: str) -> Table:
        # A source without names is matched by the model's names, or else by position.
        if schema.is_positional and not set(schema.names) <= set(self.names):
            if schema.model_names and set(schema.model_names) <= set(self.names):
                places = dict(zip(schema.model_names, schema.names, strict=True))
                return self._known_as([places.get(name, name) for name in self.names])
            if len(self.names) == len(schema.columns):
                return self._known_as(schema.names)
        table = (
            self if self._headers.keys() >= schema.types.keys() else self.with_headers(schema.types)
        )
        require_columns(schema.types, table.names, where)
        return table

    def with_headers(self, known: Iterable[Name]) -> Table:
        origins = respelled_headers(self.names, known)
        return self.renamed(origins) if origins else self

    def renamed(self, origins: Mapping[Name, Name | None]) -> Table:
        layout, frame = placed(self.names, origins), self._frame.to_native()
        cells = {
            self._headers.get(new, new): np.full(self.n_rows, np.nan)
            if old is None
            else frame[self._headers[old]]
            for new, old in layout.items()
        }
        if self.container == "pandas":
            rebuilt = type(frame)(cells, index=frame.index, copy=False)
        else:
            rebuilt = (
                type(frame).from_pydict(cells) if self.container == "arrow" else type(frame)(cells)
            )
        table = FrameTable(rebuilt)._known_as(list(layout))
        table._changes = {
            new: self._changes[old] for new, old in layout.items() if old in self._changes
        }
        return table

    def _known_as(self, names: list[Name]) -> "FrameTable":
        """Under other names, while the frame keeps its headers."""
        renamed = copy.copy(self)
        renamed.names = names
        renamed._headers = dict(zip(names, self._headers.values(), strict=True))
        return renamed

    def column_type(self, name: Name) -> ColumnType:
        series = self._series(name)
        if self.container == "pandas" and series.to_native().dtype == object:
            return object_type(name, series.to_native())
        if series.dtype in (nw.Categorical, nw.Enum):
            return self._categorical_type(name, series)
        kind, dtype = _kind_and_dtype(series.dtype)
        zone = self._arrow(name).type.tz if getattr(series.dtype, "time_zone", None) else None
        native = series.to_native()
        # pandas marks a missing cell with NA in its nullable dtypes, and with NaN in the others.
        nullable = type(getattr(getattr(native, "dtype", None), "na_value", None)).__name__
        storage: Storage = "nullable" if nullable == "NAType" and kind != "time" else "default"
        unit: Any = getattr(series.dtype, "time_unit", "us")
        return ColumnType(name, kind, dtype, storage, time_zone=zone, time_unit=unit)

    def _categorical_type(self, name: Name, series: Any) -> ColumnType:
        storage: Storage = "default"
        if self.container == "pandas" and series.to_native().dtype == "category":
            categories = series.to_native().cat.categories
            storage = "object" if categories.dtype == object else "default"
            dtype = object_type(name, categories).dtype
            levels = [level_name(level) for level in categories]
        else:
            if self.container == "polars":  # It converts every row to name the same levels.
                arrow = series.to_native().unique(maintain_order=True).to_arrow()
            else:
                arrow = self._arrow(name)
            dtype = _kind_and_dtype(
                nw.from_native(_chunked(arrow.dictionary), series_only=True).dtype
            )[1]
            levels = [level_name(level) for level in arrow.dictionary.to_pylist()]
        return ColumnType(
            name,
            "category",
            "text" if dtype in (*_TIMES.values(), "other") else dtype,
            storage,
            tuple(level for level in dict.fromkeys(levels) if level is not None),
            nw.is_ordered_categorical(series),
        )

    def holds_numbers(self, name: Name) -> bool:
        changed = self._changes.get(name)
        return super().holds_numbers(name) if changed is None else not isinstance(changed, Levels)

    def numbers(self, name: Name) -> Numbers:
        if name in self._changes:
            values = self._changes[name]
            return parsed_numbers(values, name) if isinstance(values, Levels) else values
        return self._remembered(self._stored_numbers, name)

    def _remembered(self, read: Callable[[Name], Any], name: Name) -> Any:
        """The steps, the model and a correction each ask for a column. Asking a frame is slow."""
        if self.n_rows > REMEMBERED_ROWS:
            return read(name)
        if (key := (read.__name__, self._headers[name])) not in self._read:
            self._read[key] = read(name)
        return self._read[key]

    def _stored_numbers(self, name: Name) -> Numbers:
        if self.container == "pandas":
            native = self._frame.to_native()[self._headers[name]]
            if isinstance(native.dtype, np.dtype) and native.dtype.char in "fdbhilqBHILQ":
                return np.asarray(native.to_numpy())
        series = self._series(name)
        if series.dtype.is_float() or series.dtype.is_integer():
            values = series.to_numpy()
            return values if values.dtype.kind in "iuf" else series.cast(nw.Float64).to_numpy()
        if self.column_type(name).kind == "time":
            return building.microseconds(self._arrow(name))
        return parsed_numbers(self.levels(name), name)

    def levels(self, name: Name) -> Levels:
        if name in self._changes:
            values = self._changes[name]
            return values if isinstance(values, Levels) else factorize(values)
        return self._remembered(self._stored_levels, name)

    def _stored_levels(self, name: Name) -> Levels:
        if self.container == "pandas":
            native = _plain_pandas(self._frame.to_native()[self._headers[name]])
            if (categories := getattr(native.dtype, "categories", None)) is not None:
                return Levels.of(native.array.codes, categories.tolist())
            try:
                return factorize(native)
            except TypeError as error:
                raise InputTypeError(f"Column {name!r} holds lists or dicts. Drop it.") from error
        series = self._series(name)
        is_coded = self.container == "polars" and series.dtype in (nw.Categorical, nw.Enum)
        if is_coded and (levels := _polars_levels(series.to_native())):
            return levels
        try:
            encoded = self._arrow(name).dictionary_encode()
        except NotImplementedError as error:
            raise InputTypeError(
                f"Column {name!r} is of type {series.dtype}, which cannot be read as levels here. "
                "Convert it to text, or give a pandas frame."
            ) from error
        codes = encoded.indices.cast("int32")
        codes = codes.fill_null(MISSING) if codes.null_count else codes
        return Levels.of(codes.to_numpy(), encoded.dictionary.to_pylist())

    def column(self, column: ColumnType) -> Any:
        if column.kind in ("time", "other") and column.name not in self._changes:
            cells = self._arrow(column.name)
            if column.kind == "other":
                return cells
            _refuse_other_clock(cells, column)
            return building.times_like(cells, column)
        return super().column(column)

    def take(self, rows: Rows) -> Table:
        taken = copy.copy(self)
        taken._frame = (
            self._gatherable()[rows] if isinstance(rows, np.ndarray) else self._frame[rows]
        )
        taken._changes = {name: values[rows] for name, values in self._changes.items()}
        taken.n_rows, taken._read = len(taken._frame), {}
        return taken

    def _gatherable(self) -> Any:
        """Arrow cannot pick rows out of its view and run-end types."""
        if self.container != "arrow":
            return self._frame
        table = self._frame.to_native()
        for at, field in enumerate(table.schema):
            if str(field.type).startswith(("string_view", "binary_view", "run_end")):
                table = table.set_column(at, field.name, _plain_arrow(table.column(at)))
        return nw.from_native(table, eager_only=True)

    def with_columns(self, changes: Mapping[Name, Numbers | Levels]) -> Table:
        changed = copy.copy(self)
        changed._changes = {**self._changes, **changes}
        return changed

    def native(self, schema: Schema) -> Any:
        changes = dict(self._changes)
        if self.container == schema.container != "arrow":
            # Models that read category codes need the source's levels, mapped or not.
            for column in schema.columns:
                if column.levels is not None and column.name not in changes:
                    changes[column.name] = self.levels(column.name)
        frame = self._frame.to_native()
        parts = map_threaded(
            lambda n: self._built(changes[n], schema.types[n]), changes, self.n_rows * len(changes)
        )
        built = {self._headers[name]: part for name, part in zip(changes, parts, strict=True)}
        if self.container == "polars":
            return frame.with_columns(series.alias(header) for header, series in built.items())
        if self.container == "arrow":
            import pyarrow as pa

            cells = [built.get(header, frame[header]) for header in frame.column_names]
            fields = [
                pa.field(f.name, built[f.name].type) if f.name in built else f for f in frame.schema
            ]
            return pa.table(cells, schema=pa.schema(fields))
        columns = {h: built[h] if h in built else frame[h].copy() for h in frame.columns}
        for series in built.values():
            series.index = frame.index
        rebuilt = type(frame)(columns, copy=False)
        rebuilt.columns, rebuilt.attrs = frame.columns, copy.deepcopy(frame.attrs)
        return rebuilt

    def model_input(self, schema: Schema) -> Any:
        def cells(column: ColumnType) -> Any:
            values = self.column(column)
            is_plain = schema.is_positional or column.kind != "number"
            exact = None if is_plain else self._with_long_integers(values, column)
            return values if exact is None else exact

        return building.container_of(schema, list(map(cells, schema.columns)))

    def _built(self, values: Any, column: ColumnType) -> Any:
        if column.kind == "time":
            own = self._arrow(column.name).type
            values = building.arrow_array(values, column)
            values = values.cast(own, safe=False) if own.id == values.type.id else values
        elif (exact := self._with_long_integers(values, column)) is not None:
            values = exact
        elif self.container != "pandas" and column.kind == "number" and building.has_nan(values):
            values = self._keeping_nan(values, column)
        build = {"pandas": building.pandas_series, "polars": building.polars_series}
        return build.get(self.container, building.arrow_array)(values, column)

    def _with_long_integers(self, values: Any, column: ColumnType) -> Any:
        """Steps work in floats. The cells that they leave alone get their last digits back."""
        if column.kind != "number" or column.dtype not in ("int64", "uint64"):
            return None
        if values.dtype.kind != "f" or not (np.abs(values) >= 2**53).any():
            return None
        if not self.column_type(column.name).is_integer:
            return None
        import pyarrow as pa
        import pyarrow.compute as pc

        own = self._arrow(column.name)
        is_same = own.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False) == values
        if not (is_same & (np.abs(values) >= 2**53)).any():
            return None
        try:
            others = pa.array(values, mask=is_same | np.isnan(values)).cast(own.type)
        except pa.ArrowInvalid as error:
            raise InputError(
                f"Column {column.name!r} holds integers too long for floats, and its repair gives "
                "cells that integers cannot hold. If they are codes, name it in `categorical=`."
            ) from error
        return pc.if_else(is_same, own, others)

    def _keeping_nan(self, values: Numbers, column: ColumnType) -> Any:
        """Arrow and Polars tell NaN from null, so each stays what it was."""
        import pyarrow as pa

        series = self._series(column.name)
        if column.is_integer or not series.dtype.is_float():
            return values
        were_nan = np.isnan(series.to_numpy()) & ~series.is_null().to_numpy()
        nulls = np.isnan(values) & ~were_nan
        return pa.array(values.astype(column.dtype), mask=nulls) if were_nan.any() else values

    def _series(self, name: Name) -> Any:
        series = self._frame.get_column(self._headers[name])
        if self.container == "polars":
            return series
        native = series.to_native()
        plain = _plain_arrow(native) if self.container == "arrow" else _plain_pandas(native)
        return series if plain is native else nw.from_native(plain, series_only=True)

    def _arrow(self, name: Name) -> Any:
        import pyarrow as pa

        native = self._series(name).to_native()
        array = native.to_arrow() if self.container == "polars" else native
        array = pa.array(array) if self.container == "pandas" else array
        if not isinstance(array, pa.ChunkedArray):
            return array
        return array.chunk(0) if array.num_chunks == 1 else array.combine_chunks()


def _refuse_other_clock(times: Any, column: ColumnType) -> None:
    """A time with no zone is in UTC only where the other side is."""
    is_moment = str(times.type).startswith(("timestamp", "date")) or "string" in str(times.type)
    if column.dtype == "duration" or not is_moment or times.null_count == len(times):
        return
    zone = getattr(times.type, "tz", None)
    if bool(zone) == bool(column.time_zone) or (zone or column.time_zone) in ("UTC", "Etc/UTC"):
        return
    cause, fix = (
        (
            "names no zone in the source, but here it has one",
            "Convert it to the source's local time and drop the zone",
        )
        if zone
        else (
            f"is in the zone {column.time_zone} in the source, but here it names no zone",
            "Add its zone",
        )
    )
    raise InputError(
        f"Column {column.name!r} {cause}. {fix} or, for a file, say which zone is meant with "
        "`TableFile(path, time_zone=...)`."
    )


def _plain_pandas(series: Any) -> Any:
    """The same cells, in a dtype that all of pandas' and narwhals' operations take."""
    if series.dtype.name.startswith("Sparse"):
        return series.sparse.to_dense()
    if (kind := getattr(series.dtype, "pyarrow_dtype", None)) is not None:
        import pyarrow as pa

        cells = pa.chunked_array(pa.array(series))
        if (plain := _plain_arrow(cells)) is not cells or pa.types.is_dictionary(kind):
            return plain.to_pandas()
    return series.astype("float32") if series.dtype == np.float16 else series


def _plain_arrow(cells: Any) -> Any:
    """The same cells, in a type that all of Arrow's and narwhals' operations take."""
    import pyarrow as pa

    kind = cells.type
    if pa.types.is_run_end_encoded(kind):
        import pyarrow.compute as pc

        return _plain_arrow(pc.run_end_decode(cells))
    if pa.types.is_decimal(kind) and kind.bit_width != 128:
        return cells.cast(pa.string()).cast(pa.float64())
    wider = {
        "string_view": pa.large_string(),
        "binary_view": pa.large_binary(),
        "halffloat": pa.float32(),
    }
    return cells.cast(wider[str(kind)]) if str(kind) in wider else cells


def _polars_levels(series: Any) -> Levels | None:
    """By Polars' own codes, since its conversion to Arrow costs several times the mapping.

    Categorical columns share one list of levels, so this is None if that outgrows the rows.
    """
    codes, categories = series.to_physical(), series.dtype.categories
    if (count := (codes.max() or 0) + 1) > len(codes) // 16:
        return None
    if series.null_count():
        codes = codes.cast(int).fill_null(MISSING)
    plain = codes.to_numpy()
    signed = plain.view(np.int32) if plain.dtype == np.uint32 else plain.astype(np.int32)
    return Levels.of(signed, list(islice(categories, count)))


def object_type(name: Name, values: Any) -> ColumnType:
    import pandas as pd

    inferred = pd.api.types.infer_dtype(values, skipna=True)
    kind, dtype = OBJECT_TYPES.get(inferred, ("category", "text"))
    if inferred == "mixed" and any(isinstance(cell, list | dict | np.ndarray) for cell in values):
        kind, dtype = "other", "other"
    # scikit-learn's encoders take None and NaN for different levels.
    has_none = kind == "category" and any(
        cell is None for cell in np.asarray(values)[np.asarray(pd.isna(values))][:1]
    )
    return ColumnType(name, kind, dtype, "object_with_none" if has_none else "object")


def _kind_and_dtype(dtype: Any) -> tuple[Kind, Dtype]:
    if dtype in (nw.Float32, nw.Float64) or (dtype.is_integer() and "128" not in str(dtype)):
        return "number", cast(Dtype, str(dtype).lower())
    if dtype.is_numeric():
        return "number", "float64"
    if dtype == nw.Boolean:
        return "category", "bool"
    if dtype == nw.String:
        return "category", "text"
    return (
        ("time", _TIMES[dtype.base_type()]) if dtype.base_type() in _TIMES else ("other", "other")
    )


def _chunked(array: Any) -> Any:
    import pyarrow as pa

    return pa.chunked_array([array])

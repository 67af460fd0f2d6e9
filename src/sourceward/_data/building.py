"""From plain columns back to a library's own, in the source's dtypes."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from sourceward._data.levels import Levels, level_value
from sourceward._data.schema import ColumnType, Schema
from sourceward._errors import InputError, import_extra, is_installed, listed


def container_of(schema: Schema, columns: Sequence[Any]) -> Any:
    pairs = [(_widened(c, cells), cells) for c, cells in zip(schema.columns, columns, strict=True)]
    if schema.container == "pandas":
        import pandas as pd

        series = {c.name: pandas_series(values, c) for c, values in pairs}
        return pd.DataFrame(series, copy=True)
    if schema.container == "polars":
        polars = import_extra("polars", "polars")
        return polars.DataFrame([polars_series(values, c) for c, values in pairs])
    if schema.container == "arrow":
        import pyarrow as pa

        return pa.table({c.name: arrow_array(values, c) for c, values in pairs})
    matrix = np.column_stack([numpy_column(values, column) for column, values in pairs])
    if schema.container == "sparse":
        import scipy.sparse

        return scipy.sparse.csr_matrix(matrix)
    return matrix


def pandas_series(values: Any, column: ColumnType) -> Any:
    import pandas as pd

    if isinstance(values, Levels) and column.levels is not None:
        codes, typed = _dictionary(values, column)
        typed = [getattr(level, "level", level) for level in typed]
        categories = pd.Index(typed, dtype=object if column.storage == "object" else None)
        dtype = pd.CategoricalDtype(categories, ordered=column.ordered)
        return pd.Series(pd.Categorical.from_codes(codes, dtype=dtype, validate=False), copy=False)
    if isinstance(values, Levels) and column.storage.startswith("object"):
        return pd.Series(_level_objects(values, column), dtype=object, copy=False)
    if column.kind == "number" and not isinstance(values, np.ndarray):
        return _pandas_integers(values, column)
    if column.kind == "number" and column.storage != "nullable":
        return pd.Series(_narrowed(values, column, allow_missing=False), copy=False)
    if is_installed("pyarrow") or column.kind not in ("number", "category"):
        series = arrow_array(values, column).to_pandas()
    else:
        has_gaps = column.dtype == "bool" and values.codes.min(initial=0) < 0
        series = pd.Series(
            _level_objects(values, column) if has_gaps else numpy_column(values, column)
        )
    if column.storage == "nullable":
        names = {"text": "string", "bool": "boolean"}
        flavour = names.get(column.dtype, column.dtype.capitalize().replace("Ui", "UI"))
        fractional = series.dtype.kind == "f" and (series.dropna() % 1).any()
        return series.astype("Float64" if column.is_integer and fractional else flavour)
    return series


def _pandas_integers(cells: Any, column: ColumnType) -> Any:
    """From Arrow's integers that are too long for floats."""
    import pandas as pd

    if not cells.null_count and column.storage != "nullable":
        return cells.to_pandas()
    nullable = pd.UInt64Dtype() if str(cells.type) == "uint64" else pd.Int64Dtype()
    return cells.to_pandas(types_mapper={cells.type: nullable}.get)


def polars_series(values: Any, column: ColumnType) -> Any:
    import polars as pl

    if isinstance(values, Levels) and column.levels is not None and column.dtype == "text":
        codes, typed = _dictionary(values, column)
        dtype = pl.Enum(typed) if column.ordered else pl.Categorical
        at = pl.from_arrow(_arrow_codes(codes, np.uint32))
        return pl.Series(str(column.name), typed, dtype=dtype).gather(at)
    return pl.Series(str(column.name), arrow_array(values, column))


def arrow_array(values: Any, column: ColumnType) -> Any:
    import pyarrow as pa

    if isinstance(values, Levels):
        codes, typed = _dictionary(values, column)
        numeric = column.dtype[:3] in ("flo", "int", "uin", "boo")
        dictionary = pa.array(typed, pa.from_numpy_dtype(column.dtype) if numeric else pa.string())
        if column.levels is None:
            return dictionary.take(_arrow_codes(codes))
        return pa.DictionaryArray.from_arrays(
            _arrow_codes(codes), dictionary, ordered=column.ordered, safe=False
        )
    if not isinstance(values, np.ndarray):
        return values
    mask = np.isnan(values) if has_nan(values) else None
    if column.kind == "time":
        ticks = pa.array(np.rint(np.nan_to_num(values)).astype(np.int64), mask=mask)
        if column.dtype == "duration":
            return _in_source_unit(ticks.cast(pa.duration("us")), column)
        moments = ticks.cast(pa.timestamp("us", column.time_zone))
        if column.dtype == "date":
            return moments.cast(pa.date32(), safe=False)
        return _in_source_unit(moments, column)
    return pa.array(_narrowed(values, column, allow_missing=True), mask=mask)


def numpy_column(values: Any, column: ColumnType) -> NDArray[Any]:
    if not isinstance(values, Levels):
        plain = values if isinstance(values, np.ndarray) else microseconds(values)
        return _narrowed(plain, column, allow_missing=False)
    if column.dtype == "text":
        return _level_objects(values, column)
    return _narrowed(level_numbers(values, column), column, allow_missing=False)


def level_numbers(values: Levels, column: ColumnType) -> NDArray[np.float64]:
    return _level_objects(values, column).astype(np.float64)


def microseconds(times: Any) -> NDArray[np.float64]:
    import pyarrow as pa

    if pa.types.is_duration(times.type):
        times = times.cast(pa.duration("us"), safe=False)
    else:
        times = times.cast(pa.timestamp("us", getattr(times.type, "tz", None)), safe=False)
    return np.asarray(times.cast(pa.int64()).to_numpy(zero_copy_only=False), dtype=np.float64)


def times_like(times: Any, column: ColumnType) -> Any:
    """An Arrow array as the source's kind of time, in the source's zone and unit."""
    import pyarrow as pa

    if times.null_count == len(times):
        return pa.nulls(len(times), _time_type(column))
    if pa.types.is_integer(times.type) or pa.types.is_floating(times.type):
        raise InputError(
            f"Column {column.name!r} holds times in the source, but here it holds numbers, whose "
            "unit is unknown. Convert them to times."
        )
    zone = getattr(times.type, "tz", None)
    if times.type.id == _time_type(column).id and zone == column.time_zone:
        return _in_source_unit(times, column)
    try:
        return arrow_array(microseconds(times), column)
    except pa.ArrowException as error:
        raise InputError(f"Column {column.name!r} must hold times: {error}") from error


def has_nan(values: NDArray[Any]) -> bool:
    return bool(len(values) and np.isnan(values.min()))


def holds_exactly(values: NDArray[Any], dtype: Any) -> bool:
    """Whether an integer dtype can take these numbers without changing any."""
    with np.errstate(invalid="ignore"):
        return bool((values.astype(dtype) == values).all())


def _in_source_unit(times: Any, column: ColumnType) -> Any:
    """Times in the source's unit, unless that would round them."""
    import pyarrow as pa

    try:
        return times.cast(_time_type(column))
    except pa.ArrowInvalid:
        return times


def _time_type(column: ColumnType) -> Any:
    import pyarrow as pa

    if column.dtype == "duration":
        return pa.duration(column.time_unit)
    if column.dtype == "date":
        return pa.date32()
    return pa.timestamp(column.time_unit, column.time_zone)


def _narrowed(values: NDArray[Any], column: ColumnType, allow_missing: bool) -> NDArray[Any]:
    """Numbers in the source's dtype, unless that would change them."""
    if "float" in column.dtype:
        return values.astype(column.dtype, copy=False)
    if not column.is_integer or values.dtype == column.dtype:
        return values
    filled = np.where(np.isnan(values), 0, values) if allow_missing else values
    return filled.astype(column.dtype) if holds_exactly(filled, column.dtype) else values


def _widened(column: ColumnType, values: Any) -> ColumnType:
    """A new code may be a number that the source's integers cannot hold."""
    if not (isinstance(values, Levels) and column.is_integer):
        return column
    unfit = _unfit_levels(values, column)
    for dtype in ("int64", "float64") if unfit else ():
        if all(level_value(name, dtype) is not None for name in unfit):
            return replace(column, dtype=dtype)
    return column


def _unfit_levels(values: Levels, column: ColumnType) -> list[str]:
    """Those that occur, and that the column's dtype cannot hold."""
    unfit = [at for at, n in enumerate(values.names) if level_value(n, column.dtype) is None]
    return [values.names[at] for at in np.intersect1d(unfit, values.codes)] if unfit else []


def _typed_levels(values: Levels, column: ColumnType) -> list[Any]:
    typed = [level_value(name, column.dtype) for name in values.names]
    if any(value is None for value in typed) and (unfit := _unfit_levels(values, column)):
        raise InputError(
            f"Column {column.name!r} is of type {column.dtype} in the source, which cannot hold "
            f"{listed(unfit, 3)}. Correct those cells, or say what they stand for with Recode or "
            "Missing in `repairs=`."
        )
    return typed


def _level_objects(values: Levels, column: ColumnType) -> NDArray[Any]:
    typed = _typed_levels(values, column)
    missing = None if column.storage == "object_with_none" else np.nan
    objects = [*(missing if value is None else value for value in typed), missing]
    return np.fromiter(objects, dtype=object)[values.codes]


def _dictionary(values: Levels, column: ColumnType) -> tuple[Any, list[Any]]:
    """Codes into typed levels, the source's first."""
    if column.levels is not None:
        values = values.recoded(column.levels, keep_others=True)
    if column.dtype == "text":
        return values.codes, list(values.names)
    held = Levels.of(values.codes, _typed_levels(values, column))
    return held.codes, [level_value(name, column.dtype) for name in held.names]


def _arrow_codes(codes: Any, dtype: Any = np.int32) -> Any:
    import pyarrow as pa

    complete = codes.min(initial=0) >= 0
    return pa.array(codes.astype(dtype, copy=False), mask=None if complete else codes < 0)

"""Arrow's cells for the formats that lack its types: as they are, or as text that loses nothing."""

import datetime
import math
from decimal import Decimal
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from sourceward._errors import InputError
from sourceward._io.cells import as_text

_TEXT_EXTENSIONS = ("arrow.json", "arrow.uuid")


def plain_cells(column: Any, name: str) -> list[Any]:
    """Python's values, of the types that JSON has, and dates."""
    column = flat_column(column, name, keep_nested=True)
    kind = column.type
    try:
        cells = column.to_pylist()
    except (OverflowError, ValueError) as error:  # Python's years run from 1 to 9999.
        if pa.types.is_nested(kind):
            raise InputError(f"Column {name!r} holds a time that only Parquet can.") from error
        return column.cast(pa.string()).to_pylist()
    if pa.types.is_nested(kind):
        return [_plain(cell, kind, name) for cell in cells]
    if pa.types.is_floating(kind) and not pc.all(pc.is_finite(column), min_count=0).as_py():
        return [cell if cell is None or math.isfinite(cell) else _word(cell) for cell in cells]
    return cells


def flat_column(column: Any, name: str, keep_nested: bool = False) -> Any:
    """In a type that Arrow writes to CSV, and that can be read back."""
    kind = column.type
    if pa.types.is_dictionary(kind):
        return flat_column(column.cast(kind.value_type), name, keep_nested)
    if isinstance(kind, pa.BaseExtensionType):
        return _text_column(_plain(cell, kind, name) for cell in column.to_pylist())
    if pa.types.is_duration(kind):
        spelled = column.to_pandas().astype(object).map(str, na_action="ignore")
        return pa.array(spelled.where(spelled.notna(), None).tolist(), pa.string())
    if pa.types.is_nested(kind):
        return column if keep_nested else _text_column(plain_cells(column, name))
    if pa.types.is_float16(kind):
        return column.cast(pa.float32())
    if "binary" in str(kind) or kind in (pa.string_view(), pa.time64("ns")):
        try:
            return column.cast(pa.string())
        except pa.ArrowInvalid as error:
            raise _not_text(name) from error
    return column


def _text_column(cells: Any) -> Any:
    return pa.array([cell if cell is None else as_text(cell) for cell in cells], pa.string())


def _plain(cell: Any, kind: Any, name: str) -> Any:
    if cell is None:
        return None
    if isinstance(kind, pa.BaseExtensionType):
        if kind.extension_name not in _TEXT_EXTENSIONS:
            raise InputError(
                f"Column {name!r} is of type {kind.extension_name}, which only Parquet can hold. "
                "Write Parquet."
            )
        return str(cell)
    if pa.types.is_struct(kind):
        return {f.name: _plain(cell[f.name], f.type, name) for f in kind}
    if pa.types.is_map(kind):
        pairs = [[_plain(k, kind.key_type, name), _plain(v, kind.item_type, name)] for k, v in cell]
        named = {key: value for key, value in pairs if isinstance(key, str)}
        return named if len(named) == len(pairs) else pairs
    if isinstance(cell, list):
        return [_plain(item, kind.value_type, name) for item in cell]
    if isinstance(cell, bytes):
        try:
            return cell.decode()
        except UnicodeError as error:
            raise _not_text(name) from error
    if isinstance(cell, float) and not math.isfinite(cell):
        return _word(cell)
    return json_cell(cell)


def json_cell(cell: Any) -> Any:
    """Text for what JSON has no type for."""
    if isinstance(cell, Decimal):
        return f"{cell:f}"
    is_time = isinstance(cell, datetime.date | datetime.time | datetime.timedelta)
    return str(cell) if is_time else cell


def _word(number: float) -> str:
    """JSON and xlsx have no NaN or infinity."""
    return "NaN" if math.isnan(number) else str(number)


def _not_text(name: str) -> InputError:
    return InputError(f"Column {name!r} holds bytes that are not text. Write Parquet.")

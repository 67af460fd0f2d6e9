"""Write batches to a file, which appears only once the last is in."""

import datetime
import io
import json
import math
from collections.abc import Iterable, Iterator
from decimal import Decimal
from functools import reduce
from itertools import chain
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from sourceward._atomic import atomic_path
from sourceward._errors import InputError, import_extra, warn
from sourceward._io.table_file import format_suffix
from sourceward._locations import FilePath, locate

XLSX_ROWS, XLSX_COLUMNS, XLSX_CHARACTERS = 1_048_575, 16_384, 32_767
TEXT_SUFFIXES = (".csv", ".tsv")


def write_batches(destination: FilePath, batches: Iterable[Any]) -> int:
    """Returns the number of rows. `batches` must give at least one Arrow table."""
    path = locate(destination)
    suffix, zipped = format_suffix(path), path.suffix.lower() == ".gz"
    writers = {".csv": _csv, ".tsv": _tsv, ".jsonl": _json_lines, ".ndjson": _json_lines}
    writers |= {} if zipped else {".parquet": _parquet, ".xlsx": _xlsx}
    if suffix not in writers:
        raise InputError(
            f"Cannot write {destination}: end its name in .csv, .tsv or .jsonl (each also with "
            ".gz), .parquet or .xlsx."
        )
    sizes: list[int] = []

    def counted() -> Iterator[Any]:
        for batch in batches:
            sizes.append(len(batch))
            yield batch if suffix == ".parquet" else _in_text_where_needed(batch)

    with atomic_path(destination) as unfinished:
        remaining = counted()
        first = next(remaining)
        with pa.output_stream(unfinished, compression="gzip" if zipped else None) as stream:
            try:
                writers[suffix](stream, first.schema, chain([first], remaining))
            except (
                pa.ArrowInvalid,
                pa.ArrowTypeError,
                pa.ArrowNotImplementedError,
                OverflowError,
            ) as error:
                raise InputError(
                    f"Cannot write {destination}: {error}. Try another format."
                ) from error
    return sum(sizes)


def _in_text_where_needed(batch: Any) -> Any:
    """Only Parquet has durations and bytes. Elsewhere they are text that can be read back."""
    for at, field in enumerate(batch.schema):
        cells = batch.column(at)
        if pa.types.is_duration(field.type):
            spelled = cells.to_pandas().astype(object).map(str, na_action="ignore")
            batch = batch.set_column(
                at, field.name, pa.array(spelled.where(spelled.notna(), None).tolist(), pa.string())
            )
        elif "binary" in str(field.type).partition("<")[0] or field.type == pa.string_view():
            try:
                batch = batch.set_column(at, field.name, cells.cast(pa.string()))
            except pa.ArrowInvalid as error:
                raise InputError(
                    f"Column {field.name!r} holds bytes that are not text. Write Parquet."
                ) from error
    return batch


def _with_empty_rows_marked(batch: Any) -> Any:
    """A blank row is skipped on reading, so one of its numbers is written as NaN."""
    if not all(column.null_count for column in batch.columns):
        return batch
    is_empty = reduce(pc.and_, map(pc.is_null, batch.columns))
    if not pc.any(is_empty).as_py():
        return batch
    for at, field in enumerate(batch.schema):
        if pa.types.is_floating(field.type):
            marked = pc.if_else(is_empty, pa.scalar(math.nan, field.type), batch.column(at))
            return batch.set_column(at, field.name, marked)
    warn("Some rows have no cell at all, and a reader will skip them. Add an id, or write Parquet.")
    return batch


def _parquet(stream: Any, schema: Any, batches: Iterable[Any]) -> None:
    import pyarrow.parquet as pq

    # Dictionary-encoding floats takes most of the time and saves nothing.
    encoded = [field.name for field in schema if not pa.types.is_floating(field.type)]
    with pq.ParquetWriter(stream, schema, use_dictionary=encoded) as writer:
        for batch in batches:
            writer.write_table(batch.cast(schema))


def _csv(stream: Any, schema: Any, batches: Iterable[Any], separator: str = ",") -> None:
    import pyarrow.csv

    for field in schema:
        if pa.types.is_nested(field.type):
            raise InputError(f"Column {field.name!r} holds lists, which CSV cannot. Write Parquet.")
    for at, batch in enumerate(batches):
        options = pyarrow.csv.WriteOptions(include_header=at == 0, delimiter=separator)
        if len(schema) == 1 and batch.column(0).null_count:  # A blank line would be no row.
            batch = pa.table([batch.column(0).cast(pa.string()).fill_null("")], schema.names)
        pyarrow.csv.write_csv(_with_empty_rows_marked(batch), stream, options)


def _tsv(stream: Any, schema: Any, batches: Iterable[Any]) -> None:
    _csv(stream, schema, batches, "\t")


def _json_lines(stream: Any, schema: Any, batches: Iterable[Any]) -> None:
    for batch in batches:
        for row in batch.to_pylist():
            cells = {name: _finite(cell) for name, cell in row.items()}
            stream.write(json.dumps(cells, ensure_ascii=False, default=str).encode() + b"\n")


def _finite(cell: Any) -> Any:
    """JSON and xlsx have no NaN or infinity."""
    if isinstance(cell, float) and not math.isfinite(cell):
        return None if math.isnan(cell) else str(cell)
    return cell


def _xlsx(stream: Any, schema: Any, batches: Iterable[Any]) -> None:
    openpyxl = import_extra("openpyxl", "xlsx")
    held, rows = [], 0
    for batch in batches:
        held.append(_with_empty_rows_marked(batch))
        rows += len(batch)
        if rows > XLSX_ROWS or len(schema) > XLSX_COLUMNS:
            raise InputError(
                f"An xlsx sheet holds {XLSX_ROWS:,} rows by {XLSX_COLUMNS:,} columns. "
                "Write Parquet."
            )
    book = openpyxl.Workbook(write_only=True)
    sheet = book.create_sheet()

    def cell(value: Any, name: str) -> Any:
        value = _finite(value)
        inexact = isinstance(value, int | Decimal) and not -(10**15) < value < 10**15
        if isinstance(
            value, datetime.date
        ):  # Its calendar starts in 1900, and counts milliseconds.
            inexact = value.year <= 1900 or bool(getattr(value, "microsecond", 0) % 1_000)
        if inexact or isinstance(value, list | dict) or getattr(value, "tzinfo", None):
            value = str(value)
        if not isinstance(value, str):
            return value
        if len(value) > XLSX_CHARACTERS or openpyxl.cell.cell.ILLEGAL_CHARACTERS_RE.search(value):
            raise InputError(f"Column {name!r} holds text that xlsx cannot store. Write CSV.")
        text = openpyxl.cell.WriteOnlyCell(sheet, value)
        text.data_type = "s"  # Otherwise a leading = makes a formula.
        return text

    try:
        sheet.append([cell(name, name) for name in schema.names])
        for row in (row for batch in held for row in batch.to_pylist()):
            cells = [cell(value, name) for name, value in row.items()]
            is_blank = all(value is None for value in cells)
            sheet.append([value and "NaN" for value in row.values()] if is_blank else cells)
    finally:
        # Through memory, since openpyxl leaves its archive open if a write fails.
        book.save(archive := io.BytesIO())
    stream.write(archive.getbuffer())

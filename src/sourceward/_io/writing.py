"""Write batches to a file, which appears only once the last is in."""

import datetime
import io
import math
import zipfile
from collections.abc import Iterable, Iterator
from decimal import Decimal
from functools import reduce
from itertools import chain
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from sourceward._errors import InputError, import_extra
from sourceward._io.cells import Spelled, as_json, as_text
from sourceward._io.raw import Batch, Record
from sourceward._io.spelled_out import flat_column, json_cell, plain_cells
from sourceward._io.table_file import format_suffix
from sourceward._locations import FilePath, atomic_path, locate

XLSX_ROWS, XLSX_COLUMNS, XLSX_CHARACTERS = 1_048_575, 16_384, 32_767
TEXT_SUFFIXES = (".csv", ".tsv")
_SHEET = "xl/worksheets/sheet1.xml"
_JSON_TYPES = {str, int, float, bool, type(None)}


def write_batches(destination: FilePath, batches: Iterable[Batch]) -> int:
    """Returns the number of rows. `batches` must give at least one."""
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

    def counted() -> Iterator[Batch]:
        for batch in batches:
            sizes.append(len(batch.table))
            yield batch

    with atomic_path(destination) as unfinished:
        remaining = counted()
        first = next(remaining)
        with pa.output_stream(unfinished, compression="gzip" if zipped else None) as stream:
            try:
                writers[suffix](stream, chain([first], remaining))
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


def _parquet(stream: Any, batches: Iterable[Batch]) -> None:
    import pyarrow.parquet as pq

    tables = map(_with_nested_types, batches)
    schema = (first := next(tables)).schema
    # Dictionary-encoding floats takes most of the time and saves nothing.
    encoded = [field.name for field in schema if not pa.types.is_floating(field.type)]
    with pq.ParquetWriter(stream, schema, use_dictionary=encoded) as writer:
        for table in chain([first], tables):
            writer.write_table(table.cast(schema))


def _with_nested_types(batch: Batch) -> Any:
    table, rows = batch.table, list(batch.records or ()) if batch.nested else []
    for name, kind in batch.nested.items():
        cells = [row.get(name) for row in rows]
        if kind == pa.string():
            cells = [cell if cell is None else as_json(cell) for cell in cells]
        table = table.set_column(table.column_names.index(name), name, pa.array(cells, kind))
    return table


def _csv(stream: Any, batches: Iterable[Batch], separator: str = ",") -> None:
    import pyarrow.csv

    for at, batch in enumerate(batches):
        names = batch.table.column_names
        columns = list(map(flat_column, batch.table.columns, names))
        if all(column.null_count for column in columns):
            # Quotes tell a row of missing cells from a blank line, and from padding.
            is_empty = reduce(pc.and_, map(pc.is_null, columns))
            if pc.any(is_empty).as_py():
                columns[0] = pc.if_else(is_empty, "", columns[0].cast(pa.string()))
        options = pyarrow.csv.WriteOptions(include_header=at == 0, delimiter=separator)
        pyarrow.csv.write_csv(pa.table(columns, names), stream, options)


def _tsv(stream: Any, batches: Iterable[Batch]) -> None:
    _csv(stream, batches, "\t")


def _records(batch: Batch) -> Iterable[Record]:
    if batch.records is not None:
        return batch.records
    names = batch.table.column_names
    rows = zip(*map(plain_cells, batch.table.columns, names), strict=True)
    return (dict(zip(names, row, strict=True)) for row in rows)


def _json_lines(stream: Any, batches: Iterable[Batch]) -> None:
    for batch in batches:
        for row in _records(batch):
            cells = {n: c if type(c) in _JSON_TYPES else json_cell(c) for n, c in row.items()}
            stream.write(as_json(cells) + b"\n")


def _xlsx(stream: Any, batches: Iterable[Batch]) -> None:
    openpyxl = import_extra("openpyxl", "xlsx")
    held, n_rows = [], 0
    for batch in batches:
        held.append(batch)
        n_rows += len(batch.table)
        if n_rows > XLSX_ROWS or batch.table.num_columns > XLSX_COLUMNS:
            raise InputError(
                f"An xlsx sheet holds {XLSX_ROWS:,} rows by {XLSX_COLUMNS:,} columns. "
                "Write Parquet."
            )
    book, names = openpyxl.Workbook(write_only=True), held[0].table.column_names
    sheet = book.create_sheet()

    def cell(value: Any, name: str) -> Any:
        if not _fits_a_sheet(value):
            value = as_text(json_cell(value))
        if not isinstance(value, str | float):
            return value
        text = value if isinstance(value, str) else repr(value)  # openpyxl drops the 17th digit.
        if len(text) > XLSX_CHARACTERS or openpyxl.cell.cell.ILLEGAL_CHARACTERS_RE.search(text):
            raise InputError(f"Column {name!r} holds text that xlsx cannot store. Write CSV.")
        made = openpyxl.cell.WriteOnlyCell(sheet, text)
        made.data_type = "s" if isinstance(value, str) else "n"  # A leading = is no formula.
        return made

    try:
        sheet.append([cell(name, name) for name in names])
        for row in chain.from_iterable(map(_records, held)):
            values = [row.get(name) for name in names]
            if all(value in (None, "") for value in values):
                values[0] = ""  # A stored cell tells a row from a blank line.
            sheet.append(list(map(cell, values, names)))
    finally:
        # Through memory, since openpyxl leaves its archive open if a write fails.
        book.save(archive := io.BytesIO())
    stream.write(_with_carriage_returns(archive).getbuffer())


def _with_carriage_returns(archive: io.BytesIO) -> io.BytesIO:
    """openpyxl writes them bare, which XML reads as line feeds."""
    with zipfile.ZipFile(archive) as old:
        if b"\r" not in old.read(_SHEET):
            return archive
        with zipfile.ZipFile(escaped := io.BytesIO(), "w") as new:
            for part in old.infolist():
                markup = old.read(part)
                new.writestr(
                    part, markup.replace(b"\r", b"&#13;") if part.filename == _SHEET else markup
                )
    return escaped


def _fits_a_sheet(value: Any) -> bool:
    """Its numbers have 15 digits. Its times start in 1900, count milliseconds and have no zone."""
    if isinstance(value, int | Decimal):
        return -(10**15) < value < 10**15 and len(Decimal(value).as_tuple().digits) <= 15
    if isinstance(value, Spelled):
        return math.isfinite(value) and not value.is_rounded
    if isinstance(value, datetime.date | datetime.time):
        is_fine = getattr(value, "microsecond", 0) % 1_000 or getattr(value, "nanosecond", 0)
        is_far = getattr(value, "year", 2000) <= 1900
        return not (is_fine or is_far or getattr(value, "tzinfo", None))
    return not isinstance(value, list | dict)

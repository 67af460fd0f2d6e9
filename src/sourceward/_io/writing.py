"""Write batches to a file, which appears only once the last is in.

Columns that only pass through are written as they were stored. Where a format lacks one of Arrow's
types, its cells become text that loses nothing.
"""

import datetime
import io
import json
import math
import zipfile
from collections.abc import Collection, Iterable, Iterator, Mapping
from decimal import Decimal
from functools import reduce
from itertools import chain
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from sourceward._errors import InputError, import_extra
from sourceward._io.raw import Batch, Record
from sourceward._io.records import Spelled, as_json, as_text
from sourceward._io.table_file import format_suffix
from sourceward._locations import FilePath, atomic_path, locate

XLSX_ROWS, XLSX_COLUMNS, XLSX_CHARACTERS = 1_048_575, 16_384, 32_767
TEXT_SUFFIXES = (".csv", ".tsv")
_SHEET = "xl/worksheets/sheet1.xml"
_JSON_TYPES = {str, int, float, bool, type(None)}

_TEXT_EXTENSIONS = ("arrow.json", "arrow.uuid")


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


def passed_on(
    table: Any,
    stored: Batch,
    keys: Mapping[str, str],
    kept: Collection[str],
    read: Mapping[str, Any],
    headers: Mapping[str, str],
) -> Batch:
    """The batch to write.

    `keys` gives the table's name for each key of the stored records. The `kept` columns only pass
    through. `read` gives, for those whose text was read, what each cell would be written as.
    `headers` gives the name to write, where that is not the table's.
    """
    fields = [stored.table.field(f.name) if f.name in kept else f for f in table.schema]
    columns = [stored.table[n] if n in kept else table[n] for n in table.column_names]
    headers = {name: header for name, header in headers.items() if name in kept}
    fields = [f.with_name(headers.get(f.name, f.name)) for f in fields]
    notes = _pandas_dtypes(stored.table, {headers.get(name, name) for name in kept})
    whole = pa.table(columns, schema=pa.schema(fields, notes))
    if stored.records is None:
        return Batch(whole)
    is_plain = {n: _are_same(stored.table[n], cells) for n, cells in read.items()}
    nested = {keys[key]: kind for key, kind in stored.nested.items() if keys.get(key) in kept}
    nested = {headers.get(name, name): kind for name, kind in nested.items()}
    keys = {key: headers.get(name, name) for key, name in keys.items()}

    def records() -> Iterator[Record]:
        worked = {n: _plain_cells(table[n], n) for n in table.column_names if n not in kept}
        for at, record in enumerate(stored.records or ()):
            row = {keys[key]: cell for key, cell in record.items() if key in keys}
            for name, cells in worked.items():
                if name in is_plain and is_plain[name][at]:
                    continue
                if name in row or cells[at] is not None:  # An absent key stays absent.
                    row[name] = cells[at]
            yield row

    return Batch(whole, records(), nested)


def _are_same(stored: Any, written: Any) -> Any:
    stored = stored.cast(pa.string())
    both_missing = pc.and_(pc.is_null(stored), pc.is_null(written))
    return pc.coalesce(pc.equal(stored, written), both_missing).to_numpy()


def _pandas_dtypes(stored: Any, kept: Collection[str]) -> dict[str, str] | None:
    """Without its own notes, pandas reads integers with gaps as floats, which round long ones."""
    if not (notes := stored.schema.pandas_metadata):
        return None
    columns = [c for c in notes["columns"] if c.get("field_name") == c["name"] in kept]
    plain = {"columns": columns, "index_columns": [], "column_indexes": [], "attributes": {}}
    return {"pandas": json.dumps(notes | plain)}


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
        columns = list(map(_flat_column, batch.table.columns, names))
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
    rows = zip(*map(_plain_cells, batch.table.columns, names), strict=True)
    return (dict(zip(names, row, strict=True)) for row in rows)


def _json_lines(stream: Any, batches: Iterable[Batch]) -> None:
    for batch in batches:
        for row in _records(batch):
            cells = {n: c if type(c) in _JSON_TYPES else _json_cell(c) for n, c in row.items()}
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
            value = as_text(_json_cell(value))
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


def _plain_cells(column: Any, name: str) -> list[Any]:
    """Python's values, of the types that JSON has, and dates."""
    column = _flat_column(column, name, keep_nested=True)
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


def _flat_column(column: Any, name: str, keep_nested: bool = False) -> Any:
    """In a type that Arrow writes to CSV, and that can be read back."""
    kind = column.type
    if pa.types.is_dictionary(kind):
        return _flat_column(column.cast(kind.value_type), name, keep_nested)
    if isinstance(kind, pa.BaseExtensionType):
        return _text_column(_plain(cell, kind, name) for cell in column.to_pylist())
    if pa.types.is_duration(kind):
        spelled = column.to_pandas().astype(object).map(str, na_action="ignore")
        return pa.array(spelled.where(spelled.notna(), None).tolist(), pa.string())
    if pa.types.is_nested(kind):
        return column if keep_nested else _text_column(_plain_cells(column, name))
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
    return _json_cell(cell)


def _json_cell(cell: Any) -> Any:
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

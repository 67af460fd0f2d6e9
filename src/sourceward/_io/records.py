"""The formats in which each cell has its own type: JSON Lines, and one sheet of an xlsx workbook.

A first pass finds the Arrow type that holds all of a column's cells. The records are kept beside
the table, so that cells which only pass through can be written as they were read.
"""

import dataclasses
import datetime
import io
import json
import math
import re
import warnings
import zipfile
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator
from contextlib import closing
from dataclasses import dataclass, field
from decimal import Decimal
from itertools import islice
from pathlib import Path
from typing import Any

import msgspec
import pyarrow as pa

from sourceward._data.request import Request
from sourceward._data.schema import check_width, header_key
from sourceward._errors import InputError, SourcewardError, import_extra, listed
from sourceward._io.raw import (
    HEADER_SEARCH_ROWS,
    Batch,
    RawFile,
    Record,
    batch_rows,
    checked_names,
    find_header,
    header_search_rows,
    opened,
)
from sourceward._io.stray_rows import is_padding, unread
from sourceward._locations import Location, local_copy

# Readers of Parquet limit how deep a type may be.
DEEPEST = 16
_ARROW_TYPES = {
    frozenset[Any](kinds): kind
    for kinds, kind in (
        ({bool}, pa.bool_()),
        ({int}, pa.int64()),
        ({"long"}, pa.int64()),
        ({int, "long"}, pa.int64()),
        ({float}, pa.float64()),
        ({int, float}, pa.float64()),
        ({datetime.datetime}, pa.timestamp("us")),
        ({datetime.timedelta}, pa.duration("us")),
    )
}

MAX_UNPACKED_BYTES = 2**30
MAX_CELLS = 50_000_000
# openpyxl's streaming reader shows neither of these beside the cells' values.
_FORMULA = re.compile(
    rb"<(?:\w+:)?c\b([^>]*)>\s*<(?:\w+:)?f\b(?:[^>]*/>|[^>]*>[^<]*</[^>]*>)\s*(?:<(?:\w+:)?v>([^<]*))?"
)
_MERGED = re.compile(rb'<(?:\w+:)?mergeCell ref="([A-Z]+\d+:[A-Z]+\d+)"')
_EMPTY_TEXT = re.compile(rb'<c r="[A-Z]+(\d+)"[^>]* t="inlineStr" ?(?:/>|></c>)')

# A row's filled cells by column, or None where the sheet stores no cell, not even an empty one.
Row = dict[int, Any] | None


class Spelled(float):
    """A number of JSON that Python would write otherwise, such as 1.10, 1E5 or NaN."""

    text: str

    def __str__(self) -> str:
        return self.text

    @property
    def is_rounded(self) -> bool:
        """Whether it has more digits, or a larger exponent, than any float is written with."""
        exact = Decimal(self.text)
        digits = "".join(map(str, exact.as_tuple().digits)).strip("0")
        return exact.is_finite() and (
            len(digits) > 17 or math.isinf(self) or bool(exact) > bool(self)
        )


def _json_number(text: str) -> float:
    if repr(number := float(text)) == text:
        return number
    spelled = Spelled(text)
    spelled.text = text
    return spelled


def _unknown(cell: Any) -> Any:
    return msgspec.Raw(cell.text.encode()) if isinstance(cell, Spelled) else str(cell)


as_json = msgspec.json.Encoder(enc_hook=_unknown).encode


def as_text(cell: Any) -> str:
    return as_json(cell).decode() if isinstance(cell, list | dict) else str(cell)


@dataclass
class Shape:
    """What all the cells of a column hold, or all those in one place of its objects and lists."""

    kinds: set[Any] = field(default_factory=set)
    # By key, or under None for the items of lists.
    inner: dict[str | None, "Shape"] = field(default_factory=dict)

    def add(self, cell: Any, depth: int = 0) -> None:
        kind: Any = type(cell)
        if cell is None:
            return
        if kind is int and abs(cell) > 2**53:
            kind = "long" if -(2**63) <= cell < 2**63 else "digits"
        elif kind is Spelled:
            kind = "digits" if cell.is_rounded else float
        elif kind is list or kind is dict:
            if depth == DEEPEST or len(self.kinds) > 1:
                kind = list if depth < DEEPEST else "deep"
            elif kind is list:
                items = self.inner.setdefault(None, Shape())
                for item in cell:
                    items.add(item, depth + 1)
            else:
                kind = tuple(cell)  # Objects share a type only if their keys are the same.
                for key, item in cell.items():
                    self.inner.setdefault(key, Shape()).add(item, depth + 1)
        self.kinds.add(kind)

    @property
    def flat_type(self) -> Any:
        """Text, unless another plain type holds every cell."""
        return _ARROW_TYPES.get(frozenset(self.kinds), pa.string())

    @property
    def exact_type(self) -> Any:
        """None if no type holds every cell."""
        if self.kinds <= {str}:
            return pa.string() if self.kinds else pa.null()
        inner = {key: shape.exact_type for key, shape in self.inner.items()}
        if not inner or len(self.kinds) > 1 or any(kind is None for kind in inner.values()):
            return _ARROW_TYPES.get(frozenset(self.kinds))
        return pa.list_(inner[None]) if None in inner else pa.struct(inner)


def open_json_lines(path: Location, known: Collection[object]) -> RawFile:
    """With `known` names, the keys of other columns stay as each line spells them."""
    forgiven = set(map(header_key, known))
    # The first spelling of each key stands for those that differ from it in case or spacing.
    spellings: dict[str, str] = {}
    names: dict[str, str] = {}

    def records() -> Iterator[Record]:
        with opened(path) as stream:
            lines = io.TextIOWrapper(io.BufferedReader(stream), encoding="utf-8-sig")
            for number, line in enumerate(lines, 1):
                if line.strip():
                    yield named(_json_record(line, number), number)

    def named(record: Record, number: int) -> Record:
        for key in [key for key in record if key not in names]:
            first = spellings.setdefault(header_key(key), key)
            is_own = first in record or (forgiven and header_key(key) not in forgiven)
            names[key] = (key if is_own else first).strip()
            check_width(len(names))
        renamed = {names[key]: cell for key, cell in record.items()}
        if len(renamed) < len(record):
            raise InputError(f"line {number} spells a key in two ways. Keep one, or rename one.")
        return renamed

    raw = _from_records(records, [])  # It reads every line, and so meets every key.
    return dataclasses.replace(raw, headers=list(names), has_notes=False)


def _json_record(line: str, number: int) -> Record:
    try:
        record = _DECODER.decode(line)
    except (ValueError, RecursionError) as error:
        raise InputError(
            f"line {number} is not JSON ({error}). Put one object on each line."
        ) from error
    if not isinstance(record, dict):
        raise InputError(f"line {number} is not a JSON object. Put one object on each line.")
    return record


def _without_repeats(pairs: list[tuple[str, Any]]) -> Record:
    if len(record := dict(pairs)) < len(pairs):
        raise ValueError("a key appears twice")
    return record


_DECODER = json.JSONDecoder(
    object_pairs_hook=_without_repeats, parse_float=_json_number, parse_constant=_json_number
)


def _from_records(
    records: Callable[[], Iterator[Record]], names: list[str], marks_missing: bool = True
) -> RawFile:
    """Columns of one type keep it. Mixed ones become text, to be typed like a CSV column."""
    shapes = defaultdict(Shape, {name: Shape() for name in names})
    for record in records():
        for name, cell in record.items():
            shapes[name].add(cell)
    if not checked_names(list(shapes)):
        raise InputError("it is empty. It needs some rows.")
    schema = pa.schema([(name, shape.flat_type) for name, shape in shapes.items()])
    texts = [field.name for field in schema if field.type == pa.string()]
    # A sheet's cells are no JSON, and are written as it shows them.
    mixed = [name for name in texts if marks_missing and shapes[name].kinds - {str}]
    types = {name: shapes[name].exact_type for name in mixed}
    nested = {name: pa.string() if kind is None else kind for name, kind in types.items()}

    def batches() -> Iterator[Batch]:
        remaining = records()
        while rows := list(islice(remaining, batch_rows(4 * len(shapes)))):
            table = pa.table([_column(rows, field) for field in schema], schema=schema)
            yield Batch(table, rows, nested)

    return RawFile(schema, batches, texts, marks_missing=marks_missing)


def _column(records: list[Record], field: Any) -> Any:
    cells = [record.get(field.name) for record in records]
    if field.type == pa.string():
        cells = [cell if cell is None or type(cell) is str else as_text(cell) for cell in cells]
    return pa.array(cells, field.type)


def open_workbook(
    path: Location, request: Request, sheet: str | None, header_row: int | None
) -> RawFile:
    known = request.expected_names
    try:
        with local_copy(path) as file:
            rows, merged, last_stated = _read_sheet(file, known, sheet)
    except (SourcewardError, OSError):
        raise
    except Exception as error:  # A damaged archive fails in whichever parser meets it first.
        raise InputError(f"it is damaged, or not a workbook ({error}). Save it again.") from error
    width = max((max(row) for row in rows if row), default=0) + 1
    opening = [
        [str((row or {}).get(at, "")) for at in range(width)]
        for row in rows[: header_search_rows(header_row)]
    ]
    at = find_header(opening, known, header_row)
    names = checked_names(opening[at])
    continued = set[int]()
    for column, top, _, bottom in merged:
        if at + 1 < top <= len(rows) and column - 1 in (first := rows[top - 1] or {}):
            continued.update(range(top, min(bottom, len(rows))))
            for row in filter(None, rows[top:bottom]):
                row[column - 1] = first[column - 1]
    used = {n: names[n] for n in sorted(set[int]().union(*filter(None, rows[at:])))}
    below = [row for n, row in enumerate(rows) if n > at and (row or n not in continued)]
    data = _data_rows(below, used, request, last_stated - (len(rows) - len(below)))
    raw = _from_records(
        lambda: ({name: (row or {}).get(n) for n, name in used.items()} for row in data),
        list(used.values()),
        marks_missing=False,
    )
    return dataclasses.replace(raw, headers=opening[at])


def _data_rows(rows: list[Row], names: dict[int, str], request: Request, least: int) -> list[Row]:
    """Without the padding below the first `least`, or the blank lines among rows that have ids."""
    filled = [row for row in rows if row]
    full = {name: at for at, name in names.items() if all(at in row for row in filled)}
    has_ids = any(len({r[full[n]] for r in filled}) == len(filled) for n in unread(full, request))
    end = max([0, least, *(at + 1 for at, row in enumerate(rows) if row)])
    last = max((at + 1 for at, row in enumerate(rows) if row is not None), default=0)
    rows, below = (
        [r for r in part if r is not None or not has_ids] for part in (rows[:end], rows[end:last])
    )
    return rows if is_padding(len(below), full if all(rows) else (), request) else rows + below


def _read_sheet(
    path: Path, known: Collection[object], name: str | None
) -> tuple[list[Row], list[Any], int]:
    """The rows, the merged ranges, and the last row with an empty text, as pandas writes a gap."""
    openpyxl = import_extra("openpyxl", "xlsx")
    with zipfile.ZipFile(path) as archive, warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="openpyxl")  # About styles and extensions.
        if sum(part.file_size for part in archive.infolist()) > MAX_UNPACKED_BYTES:
            raise InputError("it unpacks to over the limit of 1 GB. Save it as CSV or Parquet.")
        with (
            path.open("rb") as file,
            closing(openpyxl.load_workbook(file, True, data_only=True)) as book,
        ):
            for sheet in book.worksheets:
                sheet.reset_dimensions()  # Some writers record a wrong size, which cuts rows off.
            sheet = _chosen_sheet(book, known, name)
            rows = _filled_cells(sheet)
            markup = archive.read(sheet._worksheet_path)
        settings = b"".join(
            archive.read(n) for n in archive.namelist() if n.endswith("workbook.xml")
        )
    _refuse_uncomputed(markup, b'fullCalcOnLoad="1"' in settings)
    merged = [openpyxl.utils.range_boundaries(ref.decode()) for ref in _MERGED.findall(markup)]
    return rows, merged, max(map(int, _EMPTY_TEXT.findall(markup)), default=0)


def _filled_cells(sheet: Any) -> list[Row]:
    rows: list[Row] = []
    cells = 0
    for row in sheet.iter_rows(values_only=True):
        filled = {at: cell for at, cell in enumerate(row) if cell not in (None, "")}
        rows.append(filled if row else None)
        if (cells := cells + len(row) + 1) > MAX_CELLS:
            raise InputError(f"it has over {MAX_CELLS:,} cells. Save it as CSV or Parquet.")
    return rows


def _refuse_uncomputed(markup: bytes, wants_calculation: bool) -> None:
    """A program that writes formulas stores no result for them, or a zero in its place."""
    formulas = _FORMULA.findall(markup)
    uncomputed = [tag for tag, value in formulas if not value and b't="str"' not in tag]
    if wants_calculation and all(value == b"0" for _, value in formulas):
        uncomputed = [tag for tag, _ in formulas]
    if uncomputed:
        place = re.search(rb'\br="(\w+)"', uncomputed[0])
        raise InputError(
            f"{f'cell {place[1].decode()}' if place else 'a cell'} holds a formula with no stored "
            "result. Open the workbook in a spreadsheet program and save it, which computes them."
        )


def _chosen_sheet(book: Any, known: Collection[object], name: str | None) -> Any:
    named = [sheet for sheet in book.worksheets if sheet.title.casefold() == str(name).casefold()]
    if name is not None and named:
        return named[0]
    cells = {}
    for sheet in book.worksheets:
        opening = islice(sheet.iter_rows(values_only=True), HEADER_SEARCH_ROWS)
        cells[sheet] = {header_key(cell) for row in opening for cell in row if cell is not None}
    filled = [sheet for sheet in cells if cells[sheet]] or book.worksheets[:1]
    if name is not None and len(filled) > 1:
        raise InputError(f"it has no sheet {name!r}. Its sheets are {listed(book.sheetnames)}.")
    fitting = [sheet for sheet in filled if {header_key(n) for n in known} <= cells[sheet]]
    if len(fitting or filled) > 1:
        raise InputError(
            f"it has the sheets {listed(book.sheetnames)}. "
            "Choose one with `TableFile(path, sheet=...)`."
        )
    return (fitting or filled)[0]

"""One sheet of an xlsx workbook."""

import dataclasses
import re
import warnings
import zipfile
from collections.abc import Collection
from contextlib import closing
from itertools import islice
from pathlib import Path
from typing import Any

from sourceward._data.request import Request
from sourceward._data.schema import header_key
from sourceward._errors import InputError, SourcewardError, import_extra, listed
from sourceward._io.empty_rows import is_padding, unread
from sourceward._io.raw import (
    HEADER_SEARCH_ROWS,
    RawFile,
    checked_names,
    find_header,
    header_search_rows,
)
from sourceward._io.records import from_records
from sourceward._locations import Location, local_copy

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
    raw = from_records(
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

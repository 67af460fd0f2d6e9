"""Formats in which each cell has its own type: xlsx and JSON Lines."""

import datetime
import io
import json
from collections.abc import Callable, Collection, Iterator
from itertools import islice
from pathlib import Path
from typing import Any

import pyarrow as pa

from sourceward._errors import InputError, import_extra, listed
from sourceward._files.raw import (
    HEADER_SEARCH_ROWS,
    RawFile,
    batch_rows,
    checked_names,
    find_header,
    header_key,
)

Record = dict[str, Any]

_ARROW_TYPES = {
    frozenset({bool}): pa.bool_(),
    frozenset({int}): pa.int64(),
    frozenset({float}): pa.float64(),
    frozenset({int, float}): pa.float64(),
    frozenset({datetime.datetime}): pa.timestamp("us"),
}


def open_json_lines(path: Path) -> RawFile:
    def records() -> Iterator[Record]:
        with pa.input_stream(path) as stream:
            lines = io.TextIOWrapper(io.BufferedReader(stream), encoding="utf-8-sig")
            for number, line in enumerate(lines, 1):
                if line.strip():
                    yield _json_record(line, number)

    return _from_records(records, [])


def _json_record(line: str, number: int) -> Record:
    try:
        record = json.loads(line)
    except (ValueError, RecursionError) as error:
        raise InputError(
            f"line {number} is not JSON ({error}). Put one object on each line."
        ) from error
    if not isinstance(record, dict):
        raise InputError(f"line {number} is not a JSON object. Put one object on each line.")
    return {name.strip(): cell for name, cell in record.items()}


def open_workbook(
    path: Path, known: Collection[object], sheet: str | None, header_row: int | None
) -> RawFile:
    openpyxl = import_extra("openpyxl", "xlsx")
    book = openpyxl.load_workbook(path, read_only=True, data_only=True)
    try:
        rows = list(_chosen_sheet(book, known, sheet).iter_rows(values_only=True))
    finally:
        book.close()
    opening = [_texts(row) for row in rows[:HEADER_SEARCH_ROWS]]
    at = find_header(opening, known, header_row)
    names = checked_names(opening[at] + [""] * (max(map(len, rows)) - len(opening[at])))
    filled = [
        {name: cell for name, cell in zip(names, row, strict=False) if cell not in (None, "")}
        for row in rows[at + 1 :]
    ]
    used = {name for record in filled for name in record} | {cell.strip() for cell in opening[at]}
    return _from_records(lambda: filter(None, filled), [n for n in names if n in used])


def _texts(row: tuple[Any, ...]) -> list[str]:
    return ["" if cell is None else str(cell) for cell in row]


def _chosen_sheet(book: Any, known: Collection[object], name: str | None) -> Any:
    if name in book.sheetnames:
        return book[name]
    cells = {}
    for sheet in book.worksheets:
        sheet.reset_dimensions()  # Some writers record a wrong size, which would cut rows off.
        opening = islice(sheet.iter_rows(values_only=True), HEADER_SEARCH_ROWS)
        cells[sheet] = {header_key(cell) for row in opening for cell in row if cell is not None}
    filled = [sheet for sheet in cells if cells[sheet]] or book.worksheets[:1]
    fitting = [sheet for sheet in filled if {header_key(n) for n in known} <= cells[sheet]]
    if len(fitting or filled) > 1:
        raise InputError(
            f"it has the sheets {listed(book.sheetnames)}. "
            "Choose one with `TableFile(path, sheet=...)`."
        )
    return (fitting or filled)[0]


def _from_records(records: Callable[[], Iterator[Record]], names: list[str]) -> RawFile:
    """Columns of one type keep it. Mixed ones become text, to be typed like a CSV column."""
    kinds: dict[str, set[type]] = {name: set() for name in names}
    for record in records():
        for name, cell in record.items():
            seen = kinds.setdefault(name, set())
            if cell is not None:
                seen.add(str if type(cell) is int and abs(cell) >= 2**63 else type(cell))
    checked_names(list(kinds))
    schema = pa.schema([(n, _ARROW_TYPES.get(frozenset(k), pa.string())) for n, k in kinds.items()])

    def batches() -> Iterator[Any]:
        remaining = records()
        while batch := list(islice(remaining, batch_rows(4 * len(kinds)))):
            yield pa.table([_column(batch, field) for field in schema], schema=schema)

    texts = [field.name for field in schema if field.type == pa.string()]
    return RawFile(schema, batches, texts)


def _column(records: list[Record], field: Any) -> Any:
    cells = [record.get(field.name) for record in records]
    if field.type == pa.string():
        cells = [cell if cell is None else _text(cell) for cell in cells]
    return pa.array(cells, field.type)


def _text(cell: Any) -> str:
    return json.dumps(cell, ensure_ascii=False) if isinstance(cell, list | dict) else str(cell)

"""Rows in which each cell has its own type, and JSON Lines, which holds such rows."""

import datetime
import io
import json
from collections.abc import Callable, Iterator
from itertools import islice
from typing import Any

import pyarrow as pa

from sourceward._errors import InputError
from sourceward._io.raw import (
    RawFile,
    batch_rows,
    checked_names,
    opened,
)
from sourceward._locations import Location
from sourceward._tables.names import header_key
from sourceward._tables.schema import check_width

Record = dict[str, Any]

_ARROW_TYPES = {
    frozenset({bool}): pa.bool_(),
    frozenset({int}): pa.int64(),
    frozenset({float}): pa.float64(),
    frozenset({int, float}): pa.float64(),
    frozenset({datetime.datetime}): pa.timestamp("us"),
    frozenset({datetime.timedelta}): pa.duration("us"),
}


def open_json_lines(path: Location) -> RawFile:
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
            names[key] = (key if first in record else first).strip()
            check_width(len(names))
        renamed = {names[key]: cell for key, cell in record.items()}
        if len(renamed) < len(record):
            raise InputError(f"line {number} spells a key in two ways. Keep one, or rename one.")
        return renamed

    return from_records(records, [])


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


_DECODER = json.JSONDecoder(object_pairs_hook=_without_repeats)


def from_records(
    records: Callable[[], Iterator[Record]], names: list[str], marks_missing: bool = True
) -> RawFile:
    """Columns of one type keep it. Mixed ones become text, to be typed like a CSV column."""
    kinds: dict[str, set[type]] = {name: set() for name in names}
    for record in records():
        for name, cell in record.items():
            seen = kinds.setdefault(name, set())
            if cell is not None:
                seen.add(str if type(cell) is int and abs(cell) >= 2**63 else type(cell))
    if not checked_names(list(kinds)):
        raise InputError("it is empty. It needs some rows.")
    schema = pa.schema([(n, _ARROW_TYPES.get(frozenset(k), pa.string())) for n, k in kinds.items()])

    def batches() -> Iterator[Any]:
        remaining = records()
        while batch := list(islice(remaining, batch_rows(4 * len(kinds)))):
            yield pa.table([_column(batch, field) for field in schema], schema=schema)

    texts = [field.name for field in schema if field.type == pa.string()]
    return RawFile(schema, batches, texts, marks_missing=marks_missing)


def _column(records: list[Record], field: Any) -> Any:
    cells = [record.get(field.name) for record in records]
    if field.type == pa.string():
        cells = [cell if cell is None else _text(cell) for cell in cells]
    return pa.array(cells, field.type)


def _text(cell: Any) -> str:
    return json.dumps(cell, ensure_ascii=False) if isinstance(cell, list | dict) else str(cell)

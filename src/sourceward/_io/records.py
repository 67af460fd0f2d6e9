"""Rows in which each cell has its own type, and JSON Lines, which holds such rows."""

import dataclasses
import io
import json
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator
from itertools import islice
from typing import Any

import pyarrow as pa

from sourceward._data.schema import check_width, header_key
from sourceward._errors import InputError
from sourceward._io.cells import Shape, as_text, json_number
from sourceward._io.raw import (
    Batch,
    RawFile,
    Record,
    batch_rows,
    checked_names,
    opened,
)
from sourceward._locations import Location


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

    raw = from_records(records, [])  # It reads every line, and so meets every key.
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
    object_pairs_hook=_without_repeats, parse_float=json_number, parse_constant=json_number
)


def from_records(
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

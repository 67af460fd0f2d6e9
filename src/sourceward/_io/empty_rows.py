"""Tell a row whose cells are all missing from the padding that spreadsheets leave below a table."""

from collections.abc import Collection, Iterable, Iterator
from functools import reduce
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from sourceward._data.request import Request
from sourceward._data.schema import header_key


def is_padding(n_rows: int, full: Collection[str], request: Request) -> bool:
    """Of the empty rows after the last filled one. `full` are the columns with no gap above."""
    gappy = set(map(header_key, request.gappy))
    proof = [name for name in full if header_key(name) not in gappy]
    # Where only its place ties a prediction to a row, one empty row is likelier a row.
    return bool(proof if n_rows > 1 else unread(proof, request))


def unread(names: Collection[str], request: Request) -> list[str]:
    if any(isinstance(name, int) for name in request.columns or ()):
        return [name for name in names if name in request.also]
    read = set(map(header_key, request.columns or ()))
    return [name for name in names if header_key(name) not in read]


def without_padding(tables: Iterable[Any], request: Request, are_lines: bool) -> Iterator[Any]:
    """Tables of text, in which "" is an empty cell in quotes. A row with one is never padding.

    `are_lines` says that there is one column, so that an empty row is only a blank line.
    """
    held, gaps, schema = 0, set[str](), None
    for table in tables:
        schema, end = table.schema, _end_of_filled_rows(table)
        if end:
            rows = pa.concat_tables([_empty(schema, held), table[:end]]) if held else table[:end]
            gaps.update(name for name in schema.names if rows[name].null_count)
            held = 0
            yield rows
        held += len(table) - end
    if held and schema:
        full = set(schema.names) - gaps
        if not is_padding(held + are_lines, full, request):
            yield _empty(schema, held)


def _end_of_filled_rows(table: Any) -> int:
    def is_filled(rows: Any) -> Any:
        blanks = (pc.fill_null(pc.utf8_is_space(column), True) for column in rows.columns)
        return pc.invert(reduce(pc.and_, blanks))

    if not len(table) or is_filled(table[-1:])[0].as_py():
        return len(table)
    filled = pc.indices_nonzero(is_filled(table))
    return filled[-1].as_py() + 1 if len(filled) else 0


def _empty(schema: Any, n_rows: int) -> Any:
    return pa.table([pa.nulls(n_rows, pa.string())] * len(schema), schema=schema)

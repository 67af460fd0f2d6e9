"""Arrow's CSV reader lets an open quote swallow the rows after it. Python's has a strict mode."""

import csv
import io
import re
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any

import pyarrow.compute as pc

from sourceward._errors import InputError
from sourceward._io.raw import MISSING_WORDS

BLOCK_BYTES = 2**22
_NUMBER = re.compile(r"[a-z]{0,3}[-+.]?\d[\d.,:/e+-]*")


def check_quotes(open_rows: Callable[[], Any], separator: str, width: int, above: int) -> bool:
    """Refuse unbalanced quotes. Returns whether any quote stands behind a space."""
    has_quotes = is_padded = False
    padding = re.compile(rb'[\n%b] +"' % re.escape(separator).encode())
    with open_rows() as stream:
        for block in iter(partial(stream.read, BLOCK_BYTES), b""):
            if b'"' in block:
                has_quotes, is_padded = True, is_padded or bool(padding.search(block))
    if has_quotes:
        with open_rows() as stream:
            text = io.TextIOWrapper(io.BufferedReader(stream), "utf-8", "surrogateescape", "")
            _read_strictly(text, separator, width, above)
    return is_padded


def unquoted(cells: Any) -> Any:
    """Arrow takes a quote behind a space for part of the cell."""
    padded = r'^ +"((?:[^"]|"")*)" *$'
    is_padded = pc.match_substring_regex(cells, padded)
    if not pc.any(is_padded).as_py():
        return cells
    inner = pc.replace_substring(pc.replace_substring_regex(cells, padded, r"\1"), '""', '"')
    return pc.if_else(is_padded, inner, cells)


def _read_strictly(lines: Iterable[str], separator: str, width: int, above: int) -> None:
    trailing = re.compile(rf'" +(?=[{re.escape(separator)}\r\n]|$)')
    record: list[str] = []

    def trimmed() -> Iterator[str]:
        for line in lines:
            record.append(line)
            yield trailing.sub('"', line) if '" ' in line else line

    reader = csv.reader(trimmed(), delimiter=separator, skipinitialspace=True, strict=True)
    # The limit is the whole process's. A cell may be as long as one of Arrow's blocks.
    limit = csv.field_size_limit(max(csv.field_size_limit(), BLOCK_BYTES))
    try:
        for _ in reader:
            if len(record) > 1 < width and _are_rows(record, separator, width):
                raise InputError(
                    f"a quote joins lines {above + reader.line_num - len(record) + 1:,} to "
                    f"{above + reader.line_num:,} into one row, but each looks like a row of its "
                    "own. If it is, double or remove the quotes. If they are one row, give the "
                    "table as Parquet or as a frame."
                )
            record.clear()
    except csv.Error as error:
        raise InputError(
            f"line {above + reader.line_num - len(record) + 1:,} has a quote that is not closed "
            f"where its cell ends: {record[0].rstrip()[:80]!r}. Remove it, or put the cell in "
            "quotes and double those inside."
        ) from error
    finally:
        csv.field_size_limit(limit)


def _are_rows(lines: list[str], separator: str, width: int) -> bool:
    """A cell of several lines can have a row's separators by chance, but seldom its numbers."""
    rows = [line.split(separator) for line in lines if line.strip()]
    if len(rows) < 2 or any(len(cells) != width for cells in rows):
        return False
    kinds = [
        {bool(_NUMBER.fullmatch(cell)) for cell in cells if cell not in MISSING_WORDS}
        for column in zip(*rows, strict=True)
        for cells in [[cell.strip().strip('"').lower() for cell in column]]
    ]
    return {True} in kinds or {True, False} not in kinds

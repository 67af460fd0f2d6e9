"""Arrow's CSV reader lets an open quote swallow the rows after it. Python's has a strict mode."""

import csv
import io
import re
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any

import pyarrow.compute as pc

from sourceward._errors import InputError, warn

BLOCK_BYTES = 2**22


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
    return pc.if_else(is_padded, pc.if_else(pc.equal(inner, ""), None, inner), cells)


def _read_strictly(lines: Iterable[str], separator: str, width: int, above: int) -> None:
    trailing = re.compile(rf'" +(?=[{re.escape(separator)}\r\n]|$)')
    record: list[str] = []

    def trimmed() -> Iterator[str]:
        for line in lines:
            record.append(line)
            yield trailing.sub('"', line) if '" ' in line else line

    reader = csv.reader(trimmed(), delimiter=separator, skipinitialspace=True, strict=True)
    # The limit is the whole process's. A cell may be as long as one of Arrow's blocks.
    limit, is_told = csv.field_size_limit(max(csv.field_size_limit(), BLOCK_BYTES)), width == 1
    try:
        for _ in reader:
            spans_rows = len(record) > 1 and all(n.count(separator) == width - 1 for n in record)
            if spans_rows and not is_told:
                is_told = True
                warn(
                    f"Lines {above + reader.line_num - len(record) + 1:,} to "
                    f"{above + reader.line_num:,} are read as one row, because a quote joins them, "
                    "but each looks like a row of its own. If it is, double or remove the quotes."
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

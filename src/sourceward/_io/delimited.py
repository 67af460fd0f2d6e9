"""CSV and TSV, read as text so that no cell is reinterpreted before its type is known."""

import csv
import io
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import partial
from itertools import islice
from typing import Any

import charset_normalizer
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from sourceward._data.levels import MISSING_WORDS
from sourceward._data.request import Request
from sourceward._errors import InputError
from sourceward._io.raw import (
    NAME_THE_HEADER,
    Batch,
    RawFile,
    checked_names,
    find_header,
    header_search_rows,
    opened,
)
from sourceward._io.stray_rows import without_padding
from sourceward._locations import Location

SEPARATORS = ",;\t|"
OPENING_BYTES = 8 * 2**20
BLOCK_BYTES = 4 * 2**20
BLOCKS_A_BATCH = 6

QUOTE_BLOCK_BYTES = 2**22
_NUMBER = re.compile(r"[a-z]{0,3}[-+.]?\d[\d.,:/e+-]*")


def open_delimited(
    path: Location, request: Request, encoding: str | None, header_row: int | None
) -> RawFile:
    encoding = encoding or _encoding(path)
    with _utf8(path, encoding) as stream:
        opening = stream.read(OPENING_BYTES).decode(errors="surrogateescape")
    lines = io.StringIO(opening, newline="").readlines()
    most = header_search_rows(header_row)
    separator = max(SEPARATORS, key=lambda mark: _regularity(_records(lines, mark, most)))
    records = _records(lines, separator, most)
    at = find_header([cells for cells, _ in records], request.expected_names, header_row)
    header, n_lines = records[at]
    names = checked_names(header)
    named = [name for name, cell in zip(names, header, strict=True) if cell.strip()]
    # A separator at the end of every line makes columns that have no name and no cells.
    kept = [
        name
        for column, name in enumerate(names)
        if name in named or any("".join(c[column : column + 1]).strip() for c, _ in records[at:])
    ] if len(named) < len(names) else names  # fmt: skip
    skipped = "".join(lines[:n_lines]).encode(errors="surrogateescape")

    def below_header() -> Any:
        stream = _utf8(path, encoding)
        stream.read(len(skipped))
        return stream

    is_padded = _check_quotes(below_header, separator, len(names), n_lines)

    # With one column, a blank line is a missing cell, unless each line ends twice, in \r\r\n.
    are_lines = len(names) == 1 and not opening.startswith(
        "\r\r\n", len("".join(lines[:n_lines])) - 1
    )

    def tables() -> Iterator[Any]:
        with below_header() as stream:
            for table in _rows(stream, names, separator, n_lines, are_lines):
                table = pa.table(list(map(_unquoted, table.columns)), names) if is_padded else table
                _refuse_unnamed_cells(table, kept)
                yield table.select(kept)

    def batches() -> Iterator[Batch]:
        for table in without_padding(tables() if len(lines) > n_lines else (), request, are_lines):
            yield Batch(pa.table(list(map(_without_empty_text, table.columns)), kept))

    schema = pa.schema([(name, pa.string()) for name in kept])
    spelled = _as_spelled(header, lines[records[at - 1][1] if at else 0 : n_lines], separator)
    return RawFile(schema, batches, kept, separator, marks_missing=False, headers=spelled)


def _as_spelled(header: list[str], lines: list[str], separator: str) -> list[str]:
    """With the spaces that lead its cells, unless they stand before a quote."""
    cells = next(csv.reader((line.removeprefix("\ufeff") for line in lines), delimiter=separator))
    return cells if [c.strip() for c in cells] == [c.strip() for c in header] else header


def _encoding(path: Location) -> str:
    with opened(path) as stream:
        opening = stream.read(OPENING_BYTES)
    if len(opening) == OPENING_BYTES and b"\0" not in opening:
        opening = opening.rpartition(b"\n")[0]
    allowed = ["utf_8", "utf_16", "utf_16_le", "utf_16_be", "utf_32", "cp1252"]
    matches = charset_normalizer.from_bytes(opening, cp_isolation=allowed, threshold=100)
    # Valid UTF-8 is that, however odd its symbols look: it is all but never valid by chance.
    sure = (m for m in matches if m.bom or (m.encoding == "utf_8" and b"\0" not in opening[:99]))
    match = next(sure, None) or next((m for m in matches if m.chaos <= 0.5), None)
    if match is None:
        raise InputError(
            "it is not text in a known encoding. Name one with `TableFile(path, encoding=...)`."
        )
    return match.encoding


def _utf8(path: Location, encoding: str) -> Any:
    return pa.transcoding_input_stream(opened(path), encoding, "utf-8")


def _records(lines: list[str], separator: str, most: int) -> list[tuple[list[str], int]]:
    """The first records, each with the number of lines read up to its end."""
    unmarked = (line.removeprefix("\ufeff") for line in lines)
    reader = csv.reader(unmarked, delimiter=separator, skipinitialspace=separator != "\t")
    records = []
    with suppress(csv.Error):  # A very long cell, or an open quote, which is refused later.
        for cells in islice(reader, most):
            records.append((cells, reader.line_num))
    return records


def _regularity(records: list[tuple[list[str], int]]) -> tuple[int, int]:
    """How many records share the commonest width, and that width. One column counts least."""
    widths = Counter(len(cells) for cells, _ in records if len(cells) > 1)
    width, count = widths.most_common(1)[0] if widths else (1, 0)
    lone = sum(len(cells) == 1 for cells, _ in records)
    return (count, width) if count >= lone / 2 else (0, -count)


def _rows(
    stream: Any, names: list[str], separator: str, above: int, are_lines: bool
) -> Iterator[Any]:
    ragged = []

    def on_ragged(row: Any) -> str:
        if not row.text.strip(f'{separator} \t"\x1a'):
            return "skip"
        ragged.append(row)
        return "error"

    try:
        reader = pyarrow.csv.open_csv(
            stream,
            pyarrow.csv.ReadOptions(column_names=names, block_size=BLOCK_BYTES, use_threads=False),
            pyarrow.csv.ParseOptions(
                delimiter=separator,
                newlines_in_values=True,
                ignore_empty_lines=not are_lines,
                invalid_row_handler=on_ragged,
            ),
            pyarrow.csv.ConvertOptions(
                column_types=dict.fromkeys(names, pa.string()),
                null_values=[""],
                strings_can_be_null=True,
                quoted_strings_can_be_null=False,
            ),
        )
        while blocks := list(islice(reader, BLOCKS_A_BATCH)):
            yield pa.Table.from_batches(blocks).combine_chunks()
    except pa.ArrowInvalid as error:
        if ragged:
            row = ragged[0]
            raise InputError(
                f"row {row.number + above} has {row.actual_columns} cells, but the header has "
                f"{row.expected_columns}: {row.text[:80]!r}. Correct or remove that row. If the "
                f"header is not in line {above}, {NAME_THE_HEADER}"
            ) from error
        raise InputError(
            f"{error}. If it is not UTF-8 throughout, name its encoding with "
            "`TableFile(path, encoding=...)`."
        ) from error


def _refuse_unnamed_cells(table: Any, kept: list[str]) -> None:
    for name in set(table.column_names).difference(kept):
        cells = pc.utf8_trim_whitespace(table[name])
        if len(found := cells.filter(pc.not_equal(cells, ""))):
            raise InputError(
                f"its column {table.column_names.index(name) + 1} has no name, but holds "
                f"{found[0].as_py()[:80]!r}. Name the column, or correct that row."
            )


def _without_empty_text(cells: Any) -> Any:
    is_empty = pc.equal(cells, "")
    return pc.if_else(is_empty, None, cells) if pc.any(is_empty).as_py() else cells


def _check_quotes(open_rows: Callable[[], Any], separator: str, width: int, above: int) -> bool:
    """Refuse unbalanced quotes. Returns whether any quote stands behind a space.

    Arrow's reader lets an open quote swallow the rows after it. Python's has a strict mode.
    """
    has_quotes = is_padded = False
    padding = re.compile(rb'[\n%b] +"' % re.escape(separator).encode())
    with open_rows() as stream:
        for block in iter(partial(stream.read, QUOTE_BLOCK_BYTES), b""):
            if b'"' in block:
                has_quotes, is_padded = True, is_padded or bool(padding.search(block))
    if has_quotes:
        with open_rows() as stream:
            text = io.TextIOWrapper(io.BufferedReader(stream), "utf-8", "surrogateescape", "")
            _read_strictly(text, separator, width, above)
    return is_padded


def _unquoted(cells: Any) -> Any:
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
    limit = csv.field_size_limit(max(csv.field_size_limit(), QUOTE_BLOCK_BYTES))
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

"""CSV and TSV, read as text so that no cell is reinterpreted before its type is known."""

import csv
import io
from collections import Counter
from collections.abc import Collection, Iterator
from contextlib import suppress
from functools import reduce
from itertools import islice
from typing import Any

import charset_normalizer
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from sourceward._errors import InputError
from sourceward._io.quotes import check_quotes, unquoted
from sourceward._io.raw import HEADER_SEARCH_ROWS, RawFile, checked_names, find_header, opened
from sourceward._locations import Location

SEPARATORS = ",;\t|"
OPENING_BYTES = 8 * 2**20
BLOCK_BYTES = 4 * 2**20
BLOCKS_A_BATCH = 6


def open_delimited(
    path: Location, known: Collection[object], encoding: str | None, header_row: int | None
) -> RawFile:
    encoding = encoding or _encoding(path)
    with _utf8(path, encoding) as stream:
        opening = stream.read(OPENING_BYTES).decode(errors="surrogateescape")
    lines = io.StringIO(opening, newline="").readlines()
    separator = max(SEPARATORS, key=lambda mark: _regularity(_records(lines, mark)))
    records = _records(lines, separator)
    at = find_header([cells for cells, _ in records], known, header_row)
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

    is_padded = check_quotes(below_header, separator, len(names), n_lines)

    def batches() -> Iterator[Any]:
        with below_header() as stream:
            for table in (
                _rows(stream, names, kept, separator, n_lines) if len(lines) > n_lines else ()
            ):
                yield pa.table([unquoted(c) for c in table.columns], kept) if is_padded else table

    schema = pa.schema([(name, pa.string()) for name in kept])
    return RawFile(schema, batches, kept, separator, marks_missing=False)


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


def _records(lines: list[str], separator: str) -> list[tuple[list[str], int]]:
    """The first records, each with the number of lines read up to its end."""
    unmarked = (line.removeprefix("\ufeff") for line in lines)
    reader = csv.reader(unmarked, delimiter=separator, skipinitialspace=separator != "\t")
    records = []
    with suppress(csv.Error):  # A very long cell, or an open quote, which is refused later.
        for cells in islice(reader, HEADER_SEARCH_ROWS):
            records.append((cells, reader.line_num))
    return records


def _regularity(records: list[tuple[list[str], int]]) -> tuple[int, int]:
    """How many records share the commonest width, and that width. One column counts least."""
    widths = Counter(len(cells) for cells, _ in records if len(cells) > 1)
    width, count = widths.most_common(1)[0] if widths else (1, 0)
    lone = sum(len(cells) == 1 for cells, _ in records)
    return (count, width) if count >= lone / 2 else (0, -count)


def _rows(
    stream: Any, names: list[str], kept: list[str], separator: str, above: int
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
                delimiter=separator, newlines_in_values=True, invalid_row_handler=on_ragged
            ),
            pyarrow.csv.ConvertOptions(
                column_types=dict.fromkeys(names, pa.string()),
                null_values=[""],
                strings_can_be_null=True,
                # In a file of one column, only its quotes tell a missing cell from a blank line.
                quoted_strings_can_be_null=len(names) > 1,
                include_columns=kept,
            ),
        )
        while blocks := list(islice(reader, BLOCKS_A_BATCH)):
            table = _without_blank_rows(pa.Table.from_batches(blocks).combine_chunks())
            if len(names) == 1:
                table = pa.table([pc.if_else(pc.equal(table[0], ""), None, table[0])], names)
            yield table
    except pa.ArrowInvalid as error:
        if ragged:
            row = ragged[0]
            raise InputError(
                f"row {row.number + above} has {row.actual_columns} cells, but the header has "
                f"{row.expected_columns}: {row.text[:80]!r}. Correct or remove that row."
            ) from error
        if "UTF8" in str(error):
            raise InputError(
                "it is not UTF-8 throughout. Name its encoding with "
                "`TableFile(path, encoding=...)`."
            ) from error
        if "Empty CSV" not in str(error):
            raise


def _without_blank_rows(table: Any) -> Any:
    def blank(column: Any) -> Any:
        return pc.fill_null(pc.utf8_is_space(column), True)

    if not pc.any(blank(table.column(0))).as_py():
        return table
    return table.filter(pc.invert(reduce(pc.and_, map(blank, table.columns))))

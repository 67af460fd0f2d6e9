"""What the readers of each format have in common."""

import re
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any

from sourceward._data.levels import MISSING_WORDS
from sourceward._data.schema import MAX_COLUMNS, header_key
from sourceward._errors import InputError, listed
from sourceward._locations import Location, Url

BATCH_CELLS = 4_000_000
HEADER_SEARCH_ROWS = 200
YEARS = range(1800, 2201)
NAME_THE_HEADER = "give the header's row with `TableFile(path, header_row=...)`."
_FIGURE = re.compile(r"[-+]?\.?\d[\d.,:/ TZe+-]*$")


Record = dict[str, Any]


@dataclass(frozen=True)
class Batch:
    """An Arrow table. Where each cell has its own type, `records` holds the rows exactly.

    `nested` then gives the type that Parquet is to store a column of objects, lists or mixed cells
    in: text stands for JSON.
    """

    table: Any
    records: Iterable[Record] | None = None
    nested: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class RawFile:
    """Batches of a file's cells as they are stored.

    `untyped` names the text columns whose format does not say that they are text. A format
    `is_typed` if it fixes each column's type, and `marks_missing` if it tells a missing cell from
    an empty text. `lacking` gives, for a column that only some of a folder's files have, one that
    does not. `headers` are the names as the file spells them, with any spaces around them.
    A format `has_notes` if people write remarks below its rows.
    """

    schema: Any
    batches: Callable[[], Iterator[Batch]]
    untyped: Collection[str]
    separator: str | None = None
    is_typed: bool = False
    marks_missing: bool = True
    lacking: Mapping[str, Location] = field(default_factory=dict)
    headers: Sequence[str] = ()
    has_notes: bool = True


def seekable(path: Location) -> Any:
    """What Arrow reads a file from without going through Python."""
    return path.open() if isinstance(path, Url) else path


def opened(path: Location) -> Any:
    """A stream of a file's bytes. Arrow itself would take .GZ for uncompressed."""
    import pyarrow as pa

    return pa.input_stream(seekable(path), "gzip" if path.suffix.lower() == ".gz" else None)


def batch_rows(width: int) -> int:
    return max(BATCH_CELLS // max(width, 1), 256)


def rebatched(tables: Iterable[Any]) -> Iterator[Any]:
    """Small Arrow tables joined, so that work done once a batch stays a small share."""
    import pyarrow as pa

    held: list[Any] = []
    rows = 0
    for table in tables:
        held.append(table)
        rows += len(table)
        if 2 * rows >= batch_rows(table.num_columns):
            yield pa.concat_tables(held)
            held, rows = [], 0
    if held:
        yield pa.concat_tables(held)


def header_search_rows(header_row: int | None) -> int:
    return HEADER_SEARCH_ROWS + max(header_row or 0, 0)


def find_header(rows: Sequence[Sequence[str]], known: Collection[object], row: int | None) -> int:
    """The index of the header, past any titles and notes above it."""
    # An array's columns are known by their places, which any row of small numbers would match.
    keys = {header_key(name) for name in known if isinstance(name, str)}
    matches = [len(keys & {header_key(cell) for cell in cells}) for cells in rows]
    if 2 * max(matches, default=0) > len(keys) > 1:
        return matches.index(max(matches))
    filled = [{at for at, cell in enumerate(cells) if cell.strip()} for cells in rows]
    if not any(filled):
        raise InputError("it is empty. It needs a header and some rows.")
    if row is not None:
        if not 0 < row <= len(rows) or not filled[row - 1]:
            what = "is blank" if 0 < row <= len(rows) else "is not there"
            raise InputError(
                f"`header_row=` names row {row}, which {what}. Give the row of the columns' "
                "names, counting from 1 with blank lines included."
            )
        return row - 1
    uses = Counter(at for columns in filled for at in columns)
    in_use = {at for at, count in uses.items() if 2 * count > sum(map(bool, filled))}
    # pandas leaves the header of its index column blank.
    needed = in_use - {0} if len(in_use) > 1 else in_use
    at = next((at for at, columns in enumerate(filled) if columns and needed <= columns), None)
    names = [cell.strip() for cell in rows[at or 0] if cell.strip()]
    numbers = [name for name in names if re.fullmatch(r"-?[\d.,]+", name)]
    counting = names == [str(number) for number in range(len(names))]
    if at is None or (2 * len(numbers) > len(names) and not (counting or _are_years(numbers))):
        raise InputError(f"no row names all its columns. Add the names, or {NAME_THE_HEADER}")
    below = next((n for n in range(at + 2, len(rows)) if _starts_a_table(rows, filled, n)), None)
    if below is None or list(rows[below]) == list(rows[at]):
        return at
    # One row of facts, as about a place or a query, is no table to work on.
    if sum(map(bool, filled[at:below])) <= 2 < sum(map(bool, filled[below:])):
        return below + find_header(rows[below:], known, None)
    raise InputError(
        f"it has one table from row {at + 1} and another from row {below + 1}. Keep one or, if "
        f"the last holds the data, {NAME_THE_HEADER}"
    )


def _starts_a_table(rows: Sequence[Sequence[str]], filled: Sequence[set[int]], at: int) -> bool:
    """Whether a row after a blank one holds distinct words, some of them above numbers."""
    names = {column: rows[at][column].strip() for column in filled[at]}
    under = [n for n in range(at + 1, min(at + 6, len(rows))) if filled[n]]
    if filled[at - 1] or len(under) < 2 or len(set(names.values())) < max(len(names), 2):
        return False
    if not all(re.search(r"[^\W\d]", name) and not _FIGURE.match(name) for name in names.values()):
        return False
    above_figures = [
        name
        for column, name in names.items()
        if any(_FIGURE.match(rows[n][column].strip()) for n in under if column in filled[n])
    ]
    return any(name.lower() not in MISSING_WORDS for name in above_figures) and all(
        filled[n] - {0} <= filled[at] for n in under
    )


def _are_years(cells: Sequence[str]) -> bool:
    """Years in order, as head the columns of a time series."""
    if len(cells) < 2 or not all(cell.isdecimal() and int(cell) in YEARS for cell in cells):
        return False
    steps = {int(later) - int(cell) for cell, later in pairwise(cells)}
    return min(steps) > 0 or max(steps) < 0


def checked_names(cells: Sequence[str]) -> list[str]:
    """Column names without stray spaces. Blank ones are numbered, as pandas does."""
    if len(cells) > MAX_COLUMNS:
        raise InputError(f"it has {len(cells):,} columns; the limit is {MAX_COLUMNS:,}.")
    names = [cell.strip() or f"Unnamed: {at}" for at, cell in enumerate(cells)]
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise InputError(f"column {listed(repeated)} appears more than once. Rename one.")
    return names

"""Rows of a file that are not data, and would pass for extreme or empty ones.

Repeated headers, totals and closing notes are refused. The padding that spreadsheets leave below a
table is dropped, but a row whose cells are all missing is kept.
"""

import math
import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from functools import reduce
from itertools import islice
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sourceward._data.levels import level_key
from sourceward._data.request import Request
from sourceward._data.schema import header_key
from sourceward._errors import InputError

FOOTER_ROWS = 5
SUMMED_COLUMNS = 20
# With fewer terms, a cell is too easily their sum by chance.
FEWEST_TERMS = 8
_TOTAL = r"\s*((grand |sub ?)?totals?|summe|gesamt|totale|totaal)\s*(:.*|\(.*\))?\s*"
_STATISTIC = (
    r"(all|overall|sum|count|average|avg\.?|mean|median|std\.?|st\.? ?dev\.?|standard deviation"
    r"|variance|minimum|maximum|mittelwert|durchschnitt|moyenne|promedio|gemiddelde)"
    r"\s*(:.*|\(.*\))?|(min|max)(\.|\s*:.*|\s*\(.*\))"
)
# These are also people's names, so the row's numbers decide.
_EXTREMES = ("min", "max")
_END = r"\W*(end|eof|end of \w+)\W*"
_FIX = "Remove it or, if it is data, move it up."


def refuse_repeated_header(batch: Any) -> None:
    """Files that were joined end to end keep each one's header."""
    first, names = batch.column(0), batch.column_names
    if len(names) == 1 or first.type != pa.string():
        return
    at = pc.index(pc.is_in(first, pa.array([names[0], f"\ufeff{names[0]}"])), True).as_py()
    if at >= 0 and [str(column[at].as_py()).strip() for column in batch.columns[1:]] == names[1:]:
        raise InputError("its header appears again among the rows. Remove the repeats.")


def refuse_subtotals(batch: Any, known_levels: Collection[str]) -> None:
    """Where no level is known, a plain Total may be one."""
    if (first := batch.column(0)).type != pa.string():
        return
    pattern = f"^{_TOTAL}$" if known_levels else r"^\s*(grand |sub[ -]?)totals?\s*:?\s*$"
    totals = pc.unique(first.filter(pc.match_substring_regex(first, pattern, ignore_case=True)))
    if new := [label for label in totals.to_pylist() if not _is_known(label, known_levels)]:
        raise InputError(
            f"a row labelled {new[0]!r} looks like a row of totals. Remove such rows or, if they "
            "are data, give the table as Parquet or as a frame."
        )


def refuse_footer(
    last_rows: Any, known_levels: Mapping[str, Collection[str]], has_notes: bool
) -> bool:
    """A closing row with a label such as Total or Mean, or with a note and nothing else.

    Returns whether the last row is labelled Max or Min, and so must be judged by its numbers.
    """
    counts = np.sum([pc.is_valid(column).to_numpy() for column in last_rows.columns], axis=0)
    rows, counts = last_rows.filter(counts > 0), counts[counts > 0]
    start, is_extreme = max(len(rows) - FOOTER_ROWS, 1), False
    full = {name for name in rows.column_names if not rows[name][:start].null_count}
    is_closing = True  # No row of data has followed.
    for at in reversed(range(start, len(rows))):
        row = rows[at : at + 1].to_pylist()[0]
        filled = [name for name, cell in row.items() if cell is not None]
        label, is_complete = row[filled[0]], full.issubset(filled)
        known = known_levels.get(filled[0], ())
        # In a format without notes, a row with only a text is data: it holds no totals.
        may_be_stray = has_notes or len(filled) > 1
        if may_be_stray and isinstance(label, str) and not _is_known(label, known):
            word, above = label.strip().lower(), rows[filled[0]][:at]
            is_unique = pc.sum(pc.equal(rows[filled[0]], label)).as_py() == 1
            if re.fullmatch(_TOTAL, word) and (is_unique or known):
                raise InputError(f"a last row, {label!r}, looks like a row of totals. {_FIX}")
            if is_unique and is_closing:
                is_named = word in _EXTREMES and is_complete and _is_like(label, above)
                if re.fullmatch(_STATISTIC, word) or (word in _EXTREMES and not is_named):
                    raise InputError(f"a last row, {label!r}, looks like a summary. {_FIX}")
                is_extreme |= is_named and at == len(rows) - 1
            is_words = len(filled) == 1 < len(row) - 1 and re.search(r"[^\W\d]", label)
            is_note = is_words and is_unique and _ends_in_notes(counts)
            if is_note and (re.fullmatch(_END, word) or not _is_like(label, above)):
                raise InputError(f"a last row, {label[:80]!r}, looks like a note. {_FIX}")
        is_closing &= not is_complete
    return is_extreme


def _is_known(label: str, levels: Collection[str]) -> bool:
    return label in levels or level_key(label) in map(level_key, levels)


def _is_like(label: str, above: Any) -> bool:
    """Whether a cell is one more of the ids or names above it."""

    def form(text: str) -> set[str]:
        return set(re.sub(r"\d", "0", re.sub(r"[^\W\d]", "a", text.strip())))

    cells = above.drop_null()[-200:].to_pylist()
    words = max((len(cell.split()) for cell in cells), default=0)
    are_ids = 2 * len(set(cells)) > len(cells) or bool(re.search(r"\d", label))
    return are_ids and len(label.split()) <= words and form(label) in map(form, cells)


def _ends_in_notes(filled_cells: Any) -> bool:
    """Whether the rows with only one cell are the last ones, and no others."""
    is_lone = filled_cells == 1
    return bool(is_lone[-is_lone.sum() :].all() and not is_lone.all())


class RunningTotals:
    """Finds a last row that holds the sums or the extremes of those above."""

    def __init__(self) -> None:
        self._sums: dict[str, tuple[float, int]] = {}
        self._last: dict[str, float | None] = {}
        self._ranges: dict[str, tuple[float, float]] = {}

    def add(self, batch: Any) -> None:
        numbers = (
            f.name
            for f in batch.schema
            if pa.types.is_floating(f.type) or pa.types.is_integer(f.type)
        )
        for name in islice(numbers, SUMMED_COLUMNS if len(batch) else 0):
            cells = batch[name].cast(pa.float64(), safe=False)
            total, terms = self._sums.get(name, (0.0, 0))
            self._sums[name] = (
                total + pc.sum(cells, min_count=0).as_py(),
                terms + pc.sum(pc.not_equal(cells, 0), min_count=0).as_py(),
            )
            ends = [*pc.min_max(cells[:-1]).as_py().values(), self._last.get(name)]
            ends += self._ranges.get(name, ())
            if finite := [end for end in ends if end is not None and not math.isnan(end)]:
                self._ranges[name] = min(finite), max(finite)
            self._last[name] = cells[-1].as_py()

    def refuse_extremes(self) -> None:
        reached = [
            not low < last < high
            for name, (low, high) in self._ranges.items()
            if (last := self._last[name]) is not None and low < high
        ]
        if 2 * sum(reached) > len(reached):
            raise InputError(
                f"its last row looks like a summary: it holds the extremes of the others. {_FIX}"
            )

    def refuse_total(self) -> None:
        filled = {name: last for name, last in self._last.items() if last and math.isfinite(last)}
        sums = [
            name
            for name, last in filled.items()
            for total, terms in [self._sums[name]]
            if terms > FEWEST_TERMS and math.isclose(total - last, last, rel_tol=1e-5)
        ]
        # Amounts of both signs can add up to one of their own size by chance.
        stands_out = any(abs(filled[name]) > max(map(abs, self._ranges[name])) for name in sums)
        if stands_out and 2 * len(sums) >= len(filled):
            raise InputError(
                f"its last row looks like a row of totals: its {sums[0]!r} is the sum of the "
                f"others. {_FIX}"
            )


def is_padding(n_rows: int, full: Collection[str], request: Request) -> bool:
    """Of the empty rows after the last filled one. `full` are the columns with no gap above."""
    gappy = set(map(header_key, request.gappy))
    proof = [name for name in full if header_key(name) not in gappy]
    # Without an id column, predictions are matched by position, so a single empty row is kept.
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

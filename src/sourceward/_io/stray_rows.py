"""Rows of a report that are not data, and would pass for extreme or empty ones."""

import math
import re
from collections.abc import Collection, Mapping
from itertools import islice
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sourceward._errors import InputError, warn

FOOTER_ROWS = 5
SUMMED_COLUMNS = 20
# With fewer terms, a cell is too easily their sum by chance.
FEWEST_TERMS = 8
_TOTAL = r"\s*((grand |sub ?)?totals?|summe|gesamt|totale|totaal)\s*(:.*|\(.*\))?\s*"
# These may also be a name or a level, so they are only warned of.
_STATISTIC = re.compile(r"(all|sum|average|avg|mean|median|count|min|max)\s*(:.*|\(.*\))?", re.I)
_FIX = "Remove it or, if it is data, move it up."


def refuse_repeated_header(batch: Any) -> None:
    """Files that were joined end to end keep each one's header."""
    first, names = batch.column(0), batch.column_names
    if len(names) == 1 or first.type != pa.string():
        return
    at = pc.index(pc.is_in(first, pa.array([names[0], f"\ufeff{names[0]}"])), True).as_py()
    if at >= 0 and [str(column[at].as_py()).strip() for column in batch.columns[1:]] == names[1:]:
        raise InputError("its header appears again among the rows. Remove the repeats.")


def warn_of_subtotals(batch: Any, known_levels: Collection[str]) -> None:
    first = batch.column(0)
    if known_levels and first.type == pa.string():
        levels = pc.unique(first)
        totals = levels.filter(pc.match_substring_regex(levels, f"^{_TOTAL}$", ignore_case=True))
        if new := [label for label in totals.to_pylist() if label not in known_levels]:
            warn(f"Rows labelled {new[0]!r} look like totals, but are read as data. Remove them.")


def refuse_footer(last_batch: Any, known_levels: Mapping[str, Collection[str]]) -> None:
    """A closing row with a label such as Total, or with a note and nothing else."""
    doubtful = None
    for row in reversed(last_batch.slice(max(len(last_batch) - FOOTER_ROWS, 1)).to_pylist()):
        filled = [(name, cell) for name, cell in row.items() if cell is not None]
        name, label = filled[0] if filled else ("", None)
        if not isinstance(label, str) or label in (known := known_levels.get(name, ())):
            continue
        is_unique = pc.sum(pc.equal(last_batch[name], label)).as_py() == 1
        if re.fullmatch(_TOTAL, label, re.IGNORECASE) and (is_unique or known):
            raise InputError(f"a last row, {label!r}, looks like a row of totals. {_FIX}")
        is_words = len(filled) == 1 < len(row) - 1 and re.search(r"[^\W\d]", label)
        is_note = is_words and _ends_in_notes(last_batch)
        if is_note and is_unique and re.search(r":|\S+\s+\S+\s+\S", label):
            raise InputError(f"a last row, {label[:80]!r}, looks like a note. {_FIX}")
        if is_unique and (is_note or _STATISTIC.fullmatch(label.strip())):
            doubtful = label
    if doubtful:
        warn(
            f"A last row, {doubtful!r}, may be a footer, but is read as data. If it is one, remove "
            "it."
        )


def _ends_in_notes(batch: Any) -> bool:
    """Whether the rows with only one cell are the last ones, and no others."""
    is_lone = np.sum([pc.is_valid(column).to_numpy() for column in batch.columns], axis=0) <= 1
    return bool(is_lone[-is_lone.sum() :].all() and not is_lone.all())


class RunningTotals:
    """Finds a last row that is the sum of those above, whatever it is labelled."""

    def __init__(self) -> None:
        self._sums: dict[str, tuple[float, int, float]] = {}
        self._last: dict[str, float | None] = {}

    def add(self, batch: Any) -> None:
        numbers = (
            f.name
            for f in batch.schema
            if pa.types.is_floating(f.type) or pa.types.is_integer(f.type)
        )
        for name in islice(numbers, SUMMED_COLUMNS if len(batch) else 0):
            cells = batch[name].cast(pa.float64(), safe=False)
            total, terms, largest = self._sums.get(name, (0.0, 0, 0.0))
            self._sums[name] = (
                total + pc.sum(cells, min_count=0).as_py(),
                terms + pc.sum(pc.not_equal(cells, 0), min_count=0).as_py(),
                max(
                    largest, abs(self._last.get(name) or 0), pc.max(pc.abs(cells[:-1])).as_py() or 0
                ),
            )
            self._last[name] = cells[-1].as_py()

    def refuse_total(self) -> None:
        filled = {name: last for name, last in self._last.items() if last and math.isfinite(last)}
        sums = [
            name
            for name, last in filled.items()
            for total, terms, _ in [self._sums[name]]
            if terms > FEWEST_TERMS and math.isclose(total - last, last, rel_tol=1e-5)
        ]
        # Amounts of both signs can add up to one of their own size by chance.
        stands_out = any(abs(filled[name]) > self._sums[name][2] for name in sums)
        if stands_out and 2 * len(sums) >= len(filled):
            raise InputError(
                f"its last row looks like a row of totals: its {sums[0]!r} is the sum of the "
                f"others. {_FIX}"
            )

"""Give text columns their types: the known ones, or else what all their cells show."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from sourceward._errors import InputError, listed
from sourceward._files.spelling import (
    PLAIN_NUMBER,
    Appearance,
    names_a_zone,
    parse_booleans,
    parse_dates,
    parse_durations,
    parse_numbers,
)
from sourceward._tables.levels import by_key, level_key
from sourceward._tables.schema import ColumnType, Name


@dataclass(frozen=True)
class TextColumn:
    """Reads one column of text. `style` is its decimal mark or its date order.

    `spellings` gathers the cells that were taken for a known level spelled otherwise.
    """

    type: ColumnType
    style: str = "."
    known_levels: Collection[str] = field(default_factory=tuple)
    spellings: dict[str, str] = field(default_factory=dict)

    def read(self, cells: Any, rows_before: int) -> Any:
        cells = cells.cast(pa.string())
        if self.type.dtype == "text":
            return self._levels(cells)
        if self.type.dtype == "bool":
            expected, (values, bad) = "true or false", parse_booleans(cells)
        elif self.type.dtype == "duration":
            expected, (values, bad) = "a duration, such as 01:30:00,", parse_durations(cells)
        elif self.type.kind == "time":
            expected, (values, bad) = "a date", parse_dates(cells, self.style)
            if self.type.time_zone and names_a_zone(cells):
                values = values.cast(pa.timestamp("us", "UTC"))
        else:
            expected, (values, bad) = "a number", parse_numbers(cells, self.style)
        if bad is None or (at := pc.index(bad, True).as_py()) < 0:
            return values
        if self.type.kind == "category":
            return self._levels(cells)  # Codes that arrive renamed are new levels, not errors.
        raise InputError(
            f"column {self.type.name!r} has {cells[at].as_py()!r} in data row "
            f"{rows_before + at + 1:,}, where {expected} is expected. Correct it or leave it "
            "empty. If the column holds codes, name it in `categorical=`."
        )

    def as_written(self, cells: Any, values: Any) -> Any:
        """For writing back an unchanged column: its own text, wherever that is plain."""
        if self.type.kind == "time" or self.type.dtype == "bool":
            return cells
        if self.type.dtype == "text":
            return values if self.known_levels else cells
        plain = pc.match_substring_regex(cells, PLAIN_NUMBER, ignore_case=True)
        return pc.if_else(pc.and_(plain, self.style == "."), cells, values.cast(cells.type))

    def _levels(self, cells: Any) -> Any:
        encoded = cells.combine_chunks().dictionary_encode()
        names = [self._respelled(name) for name in encoded.dictionary.to_pylist()]
        return pa.array(names, pa.string()).take(encoded.indices)

    def _respelled(self, cell: str) -> str | None:
        if cell in self._known:
            return cell
        name = cell.strip()
        if self._known and name not in self._known:
            name = self._by_key.get(level_key(name), name)
        if name in self._known and self.type.dtype == "text":
            self.spellings[cell] = name
        return name or None

    @cached_property
    def _known(self) -> frozenset[str]:
        return frozenset(self.known_levels)

    @cached_property
    def _by_key(self) -> dict[str, str]:
        return by_key(self._known, level_key)


def inferred_type(name: Name, seen: Appearance, is_category: bool) -> ColumnType:
    if seen.filled and seen.booleans == seen.filled:
        return ColumnType(name, "category", "bool")
    if seen.numbers == seen.filled and not (seen.has_codes or seen.are_grades):
        if is_category:
            return ColumnType(name, "category", "float64" if seen.has_fractions else "int64")
        return ColumnType(name, "number", "float64")
    if seen.dates == seen.filled and not is_category:
        return ColumnType(name, "time", "datetime")
    few_strays = 0 < len(seen.other_examples) <= 5 and len(seen.number_examples) > 10
    if few_strays and seen.numbers >= 0.8 * seen.filled and not (is_category or seen.has_codes):
        raise InputError(
            f"column {name!r} holds numbers, but also {listed(sorted(seen.other_examples))}. "
            "Correct those cells or leave them empty. If it holds codes, "
            "name it in `categorical=`."
        )
    return ColumnType(name, "category", "text")


def decimal_mark(
    name: Name, looks: Mapping[Name, Appearance], given: str | None, separator: str | None
) -> str:
    seen = looks[name]
    mark = _settled(name, looks, (".", ",")) or given
    example = seen.ambiguous_number
    if mark is None and example and ("," in example or separator == ";"):
        raise InputError(
            f"column {name!r} has {example!r}, where the mark may be a decimal one or may separate "
            "thousands. Say which with `TableFile(path, decimal='point')` or `decimal='comma'`."
        )
    return mark or "."


def date_order(name: Name, looks: Mapping[Name, Appearance], given: str | None) -> str:
    order = _settled(name, looks, ("dmy", "mdy")) or given
    if order is None and (example := looks[name].ambiguous_date):
        raise InputError(
            f"column {name!r} has {example!r}, where the day or the month may come first. "
            "Say which with `TableFile(path, date_order='dmy')` or `date_order='mdy'`."
        )
    return order or "mdy"


def _settled(name: Name, looks: Mapping[Name, Appearance], styles: tuple[str, str]) -> str | None:
    """The style that this column proves, or else the one that the file's other columns agree on."""
    own = {style: cell for style, cell in looks[name].proofs.items() if style in styles}
    if len(own) > 1:
        raise InputError(f"column {name!r} mixes two spellings: {listed(own.values())}. Use one.")
    shown = set(own) or {s for seen in looks.values() for s in seen.proofs if s in styles}
    return shown.pop() if len(shown) == 1 else None

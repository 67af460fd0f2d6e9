"""Give text columns their types: the known ones, or else what all their cells show."""

import unicodedata
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from sourceward._errors import InputError, listed, warn
from sourceward._io.request import Purpose
from sourceward._io.spelling import (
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

    Each choice holds for the whole file, so that all its batches get one type. `as_levels` keeps
    text where the known type cannot hold it, `is_whole` keeps every digit of long integers, and
    `blank` is what an empty cell stands for. `spellings` gathers the cells that were taken for a
    known level spelled otherwise.
    """

    type: ColumnType
    style: str = "."
    known_levels: Collection[str] = field(default_factory=tuple)
    as_levels: bool = False
    is_whole: bool = False
    blank: str | None = None
    spellings: dict[str, str] = field(default_factory=dict)

    def read(self, cells: Any, rows_before: int) -> Any:
        cells = cells.cast(pa.string())
        if self.as_levels:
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
            whole = pa.uint64() if self.type.dtype == "uint64" else pa.int64()
            kind = whole if self.is_whole else pa.float64()
            expected = "a number"
            values, bad = parse_numbers(cells, self.style, self.type.percent, kind)
        if bad is None or (at := pc.index(bad, True).as_py()) < 0:
            return values
        raise InputError(
            f"column {self.type.name!r} has {cells[at].as_py()!r} in data row "
            f"{rows_before + at + 1:,}, where {expected} is expected. Correct it or leave it "
            "empty. If the column holds codes, name it in `categorical=`. If that is a word for a "
            "missing cell, a fit can be told so in `repairs=`."
        )

    def as_written(self, cells: Any, values: Any) -> Any:
        """For writing back an unchanged column: its own text, wherever that is plain."""
        cells = cells.cast(pa.string())
        if self.type.kind == "time" or self.type.dtype == "bool":
            return cells
        if self.as_levels:
            if not self.known_levels:
                return cells
            is_level = pc.is_in(values, pa.array(self._known, pa.string()))
            return pc.if_else(pc.or_(is_level, pc.is_null(values)), values, cells)
        plain = pc.match_substring_regex(cells, PLAIN_NUMBER, ignore_case=True)
        return pc.if_else(pc.and_(plain, self.style == "."), cells, values.cast(cells.type))

    def _levels(self, cells: Any) -> Any:
        encoded = cells.combine_chunks().dictionary_encode()
        names = [self._respelled(name) for name in encoded.dictionary.to_pylist()]
        if not self._known - {""}:
            names = _without_lookalikes(names)
        levels = pa.array(names, pa.string()).take(encoded.indices)
        return levels if self.blank is None else levels.fill_null(self.blank)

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


def _without_lookalikes(names: list[str | None]) -> list[str | None]:
    """A level with a no-break space or a split accent is its plain twin, if the file has that."""
    present = set(names)

    def plain(name: str) -> str:
        twin = unicodedata.normalize("NFC", name).replace("\u00a0", " ").replace("\u202f", " ")
        return twin if twin in present else name

    return [name if name is None or name.isascii() else plain(name) for name in names]


def inferred_type(name: Name, seen: Appearance, is_category: bool) -> ColumnType:
    if seen.filled and seen.booleans == seen.filled:
        return ColumnType(name, "category", "bool")
    are_levels = seen.has_codes or seen.are_grades or (is_category and seen.percentages)
    if seen.numbers == seen.filled and not are_levels:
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


def holds_levels(column: ColumnType, seen: Appearance | None, known: Collection[str]) -> bool:
    """Codes that arrive renamed are new levels, not errors, and stay as a frame would hold them."""
    if column.kind != "category" or seen is None:
        return column.dtype == "text"
    if column.dtype == "bool":
        return seen.answers < seen.filled or not set(known) <= {"True", "False", ""}
    return (
        column.dtype == "text"
        or seen.numbers + seen.booleans < seen.filled
        or bool(seen.percentages)
    )


def decimal_mark(
    name: Name,
    looks: Mapping[Name, Appearance],
    given: str | None,
    separator: str | None,
    is_whole: bool,
) -> str:
    """`is_whole` says that the column held only whole numbers where it is known from."""
    seen = looks[name]
    mark, example = _settled(name, looks, (".", ",")), seen.ambiguous_number
    # Where counts are expected, only the column's own cells can prove that 1.234 is a fraction.
    is_doubtful = is_whole and example and (mark or ".") in example and mark not in seen.proofs
    if is_doubtful or mark is None:
        mark = given
    if mark is None and example and (is_doubtful or "," in example or separator == ";"):
        raise InputError(
            f"column {name!r} has {example!r}, where the mark may be a decimal one or may separate "
            "thousands. Say which with `TableFile(path, decimal='point')` or `decimal='comma'`."
        )
    return mark or "."


def percent_reading(column: ColumnType, seen: Appearance, given: Any, purpose: Purpose) -> Any:
    """Whether 12% is 12 or 0.12: as said, as in fitting, or in fitting as it is written."""
    if not seen.percentages or given or column.percent:
        return given if seen.percentages and given else column.percent
    choice = (
        "`TableFile(path, percent='points')` reads 12% as 12, and `percent='fraction'` as 0.12."
    )
    if purpose == "serve" or seen.percentages < seen.numbers:
        where = "unlike in fitting" if purpose == "serve" else "but not in every cell"
        raise InputError(
            f"column {column.name!r} has percent signs, {where}. Say how to read them: {choice}"
        )
    if purpose == "fit":
        warn(
            f"Column {column.name!r} has percent signs, which are dropped. Is that how the model "
            f"knows it? {choice}"
        )
    return "points"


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

"""Give text columns their types: the known ones, or else what all their cells show.

This also settles what the cells leave unsaid: a decimal mark, the scale of a percentage, and a
date's order, zone and century. Where that is ambiguous, the file is refused.
"""

import datetime
import math
import unicodedata
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sourceward._data.column_profile import NumberProfile
from sourceward._data.levels import TRUTH_WORDS, by_key, level_key
from sourceward._data.schema import ColumnType, Name, Percent
from sourceward._errors import InputError, NumberTextError, listed
from sourceward._io.spelling import (
    BOOLEANS,
    PLAIN_NUMBER,
    Appearance,
    missing_words,
    parse_booleans,
    parse_dates,
    parse_durations,
    parse_numbers,
)

# Percentages are read by the source if one reading is within this factor of its typical size.
LIKE_THE_SOURCE = 3.0

_YEAR_MICROSECONDS = 365.2425 * 86_400e6
# A two-digit year is read if one century brings it within FAR years of the known dates, and no
# other within NEAR.
NEAR, FAR = 10, 30


@dataclass(frozen=True)
class TextColumn:
    """Reads one column of text. `style` is its decimal mark or its date order.

    Each choice holds for the whole file, so that all its batches get one type. `as_levels` keeps
    text where the known type cannot hold it, `kind` is Arrow's type for numbers and times, and
    `blank` is what an empty cell stands for. `spellings` gathers the cells that were taken for a
    known level spelled otherwise.
    """

    type: ColumnType
    style: str = "."
    known_levels: Collection[str] = field(default_factory=tuple)
    as_levels: bool = False
    kind: Any = field(default_factory=pa.float64)
    centuries: Mapping[str, int] = field(default_factory=dict)
    blank: str | None = None
    spellings: dict[str, str] = field(default_factory=dict)

    def read(self, cells: Any, rows_before: int) -> Any:
        cells = cells.cast(pa.string())
        if self.as_levels and self.type.dtype == "bool":
            is_gap = pc.and_not(missing_words(cells), pc.is_in(cells, self._known_cells))
            cells = pc.if_else(is_gap, None, cells)
        if self.as_levels:
            return self._levels(cells)
        if self.type.dtype == "bool":
            expected, (values, bad) = "true or false", parse_booleans(cells)
        elif self.type.dtype == "duration":
            expected, (values, bad) = "a duration, such as 01:30:00,", parse_durations(cells)
        elif self.type.kind == "time":
            expected = "a date"
            values, bad = parse_dates(cells, self.style, self.centuries, self.kind)
        else:
            expected, (values, bad) = "a number", self._numbers(cells)
        if bad is None or (at := pc.index(bad, True).as_py()) < 0:
            return values
        raise (NumberTextError if self.type.kind == "number" else InputError)(
            f"column {self.type.name!r} has {cells[at].as_py()!r} in data row "
            f"{rows_before + at + 1:,}, where {expected} is expected. Correct it or leave it "
            "empty. If the column holds codes, name it in `categorical=`. If that is a word for a "
            "missing cell or a number in text, a fit can be told so in `repairs=`."
        )

    def _numbers(self, cells: Any) -> tuple[Any, Any]:
        try:
            return parse_numbers(cells, self.style, self.type.percent, self.kind)
        except pa.ArrowInvalid as error:
            raise InputError(
                f"column {self.type.name!r} has an integer that {self.kind} cannot hold ({error}). "
                "Correct it or, if the column holds codes, give them as text in the source."
            ) from error

    def as_written(self, cells: Any, values: Any) -> Any:
        """For writing back an unchanged column: its own text, wherever that is plain."""
        cells = cells.cast(pa.string())
        if self.type.kind == "time" or self.type.dtype == "bool":
            return cells
        if self.as_levels:
            if not self.known_levels:
                return cells
            is_level = pc.is_in(values, self._known_cells)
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
    def _known_cells(self) -> Any:
        return pa.array(self._known, pa.string())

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


def integer_type(column: ColumnType, seen: Appearance, mark: str) -> Any:
    """Arrow's type for numbers that are all integers, where they must keep every digit."""
    if mark in seen.fractional or column.percent:
        if column.is_integer and seen.has_long_integers:
            raise InputError(
                f"column {column.name!r} has both fractions and integers too long for a float. "
                "A spreadsheet may have rounded some, as to 1.2E+17. Export them in full."
            )
        return None
    if column.is_integer:
        return pa.uint64() if column.dtype == "uint64" and seen.has_long_integers else pa.int64()
    is_long = column.kind == "number" and seen.has_long_integers
    return pa.int64() if is_long and not seen.overflows else None


def percent_reading(
    column: ColumnType, seen: Appearance, mark: str, known: NumberProfile | None
) -> Percent:
    """Whether 12% is 12 or 0.12, where the size of the `known` numbers shows it."""
    is_mixed = seen.percentages < seen.numbers
    if known is not None and not is_mixed:
        points = parse_numbers(pa.array(seen.some_percentages), mark, "points", pa.float64())[0]
        cells = points.drop_null().to_numpy()
        ratio = _typical(cells, np.ones(len(cells))) / _typical(
            known.values, known.weights + known.gaps
        )
        readings: dict[Percent, float] = {"points": ratio, "fraction": ratio / 100}
        for reading, size in readings.items():
            if 1 / LIKE_THE_SOURCE <= size <= LIKE_THE_SOURCE:
                return reading
    why = "but not in every cell" if is_mixed else "and nothing shows how the model knows them"
    raise InputError(
        f"column {column.name!r} has percent signs, {why}. Say how to read them: "
        "`TableFile(path, percent='points')` reads 12% as 12, and `percent='fraction'` as 0.12."
    )


def _typical(values: Any, weights: Any) -> float:
    """The median size of those that are not zero."""
    if not (used := values != 0).any():
        return math.nan
    sizes = np.abs(values[used])
    return float(np.quantile(sizes, 0.5, weights=weights[used], method="inverted_cdf"))


def refuse_other_words(column: ColumnType, seen: Appearance, known: Collection[str]) -> None:
    """A word among booleans that no repair expects would reach the model as a missing cell."""
    expected = {*map(level_key, known), *BOOLEANS, *TRUTH_WORDS}
    cells = seen.other_examples | seen.number_examples
    if words := sorted(cell for cell in cells if level_key(cell) not in expected):
        raise InputError(
            f"column {column.name!r} holds booleans in the source, but here it holds "
            f"{listed(words, 3)}. Correct those cells, or fit again with a Recode in `repairs=`."
        )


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


def time_type(column: ColumnType, seen: Appearance, given_zone: str | None) -> Any:
    """Arrow's type for the cells as they are written, with a zone only if they name one."""
    unit = "ns" if seen.has_nanoseconds and column.time_unit == "ns" else "us"
    offsets = [minutes for minutes in seen.offsets if minutes is not None]
    if offsets and None in seen.offsets:
        if any(offsets) or given_zone or column.time_zone not in (None, "UTC"):
            raise InputError(
                f"column {column.name!r} has times with a zone, such as "
                f"{seen.offsets[offsets[0]].upper()!r}, and without, such as "
                f"{seen.offsets[None].upper()!r}. Give each its offset."
            )
    elif len(offsets) > 1:  # Local times, as across a change of the clocks. They are not UTC's.
        return pa.timestamp(unit, "+00:00")
    if not any(offsets):
        return pa.timestamp(unit, "UTC" if offsets else None)
    hours, minutes = divmod(abs(offsets[0]), 60)
    return pa.timestamp(unit, f"{'-' if offsets[0] < 0 else '+'}{hours:02}:{minutes:02}")


def on_the_sources_clock(cells: Any, column: ColumnType, zone: str) -> Any:
    """Whichever of the cells and the source names no zone is on the clock of `zone`."""
    if pa.types.is_date(cells.type) and column.time_zone:
        cells = cells.cast(pa.timestamp("us"))
    if not pa.types.is_timestamp(cells.type) or bool(cells.type.tz) == bool(column.time_zone):
        return cells
    if cells.type.tz:
        return pc.local_timestamp(cells.cast(pa.timestamp(cells.type.unit, zone)))
    try:
        return pc.assume_timezone(cells, zone)
    except pa.ArrowInvalid as error:
        raise InputError(
            f"column {column.name!r} has a time that the clocks skip or show twice ({error}). "
            "Give each time its offset."
        ) from error


def check_zone(zone: str) -> None:
    try:
        pc.local_timestamp(pa.array([0], pa.timestamp("s", zone or "?")))
    except pa.ArrowInvalid as error:
        raise InputError(
            f"`time_zone=` must name a zone, such as Europe/Paris or UTC; got {zone!r}."
        ) from error


def centuries(column: ColumnType, seen: Appearance, known: NumberProfile | None) -> dict[str, int]:
    """By the dates of earlier rows. With none known, a file's are taken to be recent."""
    first = last = datetime.date.today().year - 10.0
    if known is not None:
        first, last = 1970 + known.values[[0, -1]] / _YEAR_MICROSECONDS
    found = {}
    for digits, example in seen.short_years.items():
        years = (100 * century + int(digits) for century in range(17, 23))
        (gap, year), (next_gap, _), *_ = sorted((max(first - y, y - last, 0), y) for y in years)
        if gap > FAR or next_gap <= NEAR:
            raise InputError(
                f"column {column.name!r} has {example!r}, whose century is unclear. Write its "
                "years with four digits."
            )
        found[digits] = year // 100
    return found

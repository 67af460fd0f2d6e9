"""How numbers, dates and booleans are spelled in text cells."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from sourceward._data.levels import MISSING_WORDS

MISSING_NUMBERS = pa.array(MISSING_WORDS)
BOOLEANS = {"true": True, "false": False, "yes": True, "no": False, "1": True, "0": False}

PLAIN_NUMBER = r"^[+-]?((\d+\.?\d*|\.\d+)(e[+-]?\d+)?|inf|infinity)$"
_GROUPED = r"^[+-]?[1-9]\d{{0,2}}([{group}]\d{{2,3}})*[{group}]\d{{3}}(\{mark}\d*)?$"
_SPACES = " '’\u00a0\u202f"
_WITH_MARK = {
    ".": PLAIN_NUMBER + "|" + _GROUPED.format(group="," + _SPACES, mark="."),
    ",": PLAIN_NUMBER.replace(r"\.", ",") + "|" + _GROUPED.format(group="." + _SPACES, mark=","),
}
_CURRENCY = r"[\s\x{a0}]*[$€£¥][\s\x{a0}]*"
_ACCOUNTANTS_MINUS = r"^\((\d[\d.,' ]*)\)$|^(\d[\d.,' ]*)-$"
_CODE = r"^(0\d+|[+-]?\d{16,})$"
_LONG = r"^[+-]?(\d{16,}|\d{1,3}([.,' ]\d{3}){5,})([.,]0{1,2})?$"
_GAP = r"[\s\x{a0}\x{202f}]*"
_ZONE = _GAP + r"(z|utc|gmt|(utc|gmt)? ?[+-]\d{1,2}(:?\d\d)?( utc)?)"
# A zone's name, such as EST, is left out: the same letters stand for several zones.
_CLOCK = rf"([t ,]+\d{{1,2}}([:.]\d\d){{1,2}}([.,]\d+)?({_GAP}[ap]\.?m\.?)?({_ZONE})?)?$"
_DAY_OR_MONTH = r"(0[1-9]|[12]\d|3[01])"
_DAY_AND_MONTH = r"^(?P<first>\d{1,2})[-/.](?P<second>\d{1,2})[-/.](?:\d{4}|\d{2})\b"
_MONTH_NAME = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_DATE = (
    r"^(\d{4}[-/.]\d{1,2}[-/.]\d{1,2}|\d{1,2}[-/.]\d{1,2}[-/.]\d{4}|\d{1,2}/\d{1,2}/\d{2}"
    rf"|{_DAY_OR_MONTH}\.{_DAY_OR_MONTH}\.\d{{2}}|\d{{1,2}}[ -]{_MONTH_NAME}[ -]\d{{2,4}}"
    rf"|{_MONTH_NAME} \d{{1,2}},? \d{{4}}){_CLOCK}"
)
_HAS_ZONE = rf"\d[t ,]+\d{{1,2}}[:.].*{_ZONE}$"
_OFFSET = r"(?P<offset>[+-]\d{1,2}(?::?\d\d)?)(?: utc)?$"
_BEFORE_YEAR = r"^\d{1,2}[-/. ](?:\d{1,2}|[a-z]+\.?)[-/. ]"
_SHORT_YEAR = rf"{_BEFORE_YEAR}(?P<year>\d\d)(?:\D|$)"
_PLAINER_CLOCKS = (
    (r"[\s\x{a0}\x{202f}]+", " "),
    (r"(\d ?[ap])\.m\.?", r"\1m"),
    (r"([+-]\d\d:?\d\d) utc$", r"\1"),
    (r"(\d[t ,]+\d{1,2})\.(\d\d)\.(\d\d)", r"\1:\2:\3"),
    (r"(\d[t ,]+\d{1,2})\.(\d\d)", r"\1:\2"),
    # pandas would read GMT+2 as POSIX does, as two hours behind.
    (r" ?(?:utc|gmt) ?([+-])", r" \1"),
    (r" ([+-])(\d)(:?\d\d)?$", r" \10\2\3"),
)
_ENOUGH_EXAMPLES = 12
_ENOUGH_PERCENTAGES = 2_000


@dataclass
class Appearance:
    """What a whole column's cells look like, gathered a batch at a time."""

    filled: int = 0
    numbers: int = 0
    dates: int = 0
    booleans: int = 0
    answers: int = 0
    percentages: int = 0
    has_codes: bool = False
    has_long_integers: bool = False
    overflows: bool = False
    has_nanoseconds: bool = False
    has_late_minus: bool = False
    has_several_digits: bool = False
    number_examples: set[str] = field(default_factory=set)
    other_examples: set[str] = field(default_factory=set)
    some_percentages: list[str] = field(default_factory=list)
    # The decimal marks with which some cell is no integer.
    fractional: set[str] = field(default_factory=set)
    # A date for each offset from UTC in minutes, or None for no zone; and for each two-digit year.
    offsets: dict[int | None, str] = field(default_factory=dict)
    short_years: dict[str, str] = field(default_factory=dict)
    # For each decimal mark or date order, a cell that can only be read that way.
    proofs: dict[str, str] = field(default_factory=dict)
    ambiguous_number: str | None = None
    ambiguous_date: str | None = None

    @property
    def are_grades(self) -> bool:
        """Single digits, some written as 2- or (2), which on such a scale is not negative."""
        return self.has_late_minus and not self.has_several_digits

    @property
    def has_fractions(self) -> bool:
        return bool(self.fractional)

    def observe(self, cells: Any) -> None:
        counted = pc.value_counts(normal := pc.drop_null(_normalised(cells)))
        texts, counts = counted.field("values"), counted.field("counts")

        def count(mask: Any) -> int:
            return int(pc.sum(pc.filter(counts, mask)).as_py() or 0)

        def examples(mask: Any, most: int = 1) -> list[str]:
            return list(pc.filter(texts, mask)[:most].to_pylist())

        bare = pc.utf8_rtrim(texts, "% ")
        point, comma = (pc.match_substring_regex(bare, _WITH_MARK[mark]) for mark in ".,")
        number = pc.or_(point, comma)
        self.filled += int(pc.sum(counts).as_py() or 0)
        self.numbers += count(number)
        self.booleans += count(pc.is_in(texts, pa.array(["true", "false"])))
        self.answers += count(pc.is_in(texts, pa.array(BOOLEANS)))
        if found_percentages := count(is_percent := pc.and_(number, pc.ends_with(texts, "%"))):
            self.percentages += found_percentages
            if len(self.some_percentages) < _ENOUGH_PERCENTAGES:
                rows = pc.filter(normal, pc.is_in(normal, pc.filter(texts, is_percent)))
                self.some_percentages += rows[:: len(rows) // _ENOUGH_PERCENTAGES + 1].to_pylist()
        self.has_codes |= bool(examples(pc.match_substring_regex(texts, _CODE)))
        if not self.has_several_digits:
            self.has_several_digits = bool(examples(pc.match_substring_regex(texts, r"\d.*\d")))
            late = pc.match_substring_regex(cells, _ACCOUNTANTS_MINUS)
            self.has_late_minus |= bool(pc.any(late).as_py())
        for mark in {".", ","} - self.fractional:
            if examples(pc.match_substring_regex(texts, rf"\{mark}\d*[1-9]|e|inf")):
                self.fractional.add(mark)
        if len(long := pc.filter(texts, pc.match_substring_regex(texts, _LONG))):
            self.has_long_integers = True
            try:
                pc.cast(pc.replace_substring_regex(long, r"[.,]0{1,2}$|[^-\d]", ""), pa.int64())
            except pa.ArrowInvalid:
                self.overflows = True
        for kept, mask in (
            (self.number_examples, number),
            (self.other_examples, pc.invert(number)),
        ):
            kept.update(examples(mask, _ENOUGH_EXAMPLES) if len(kept) < _ENOUGH_EXAMPLES else ())
        for mark, only in ((".", pc.and_not(point, comma)), (",", pc.and_not(comma, point))):
            if found := examples(only):
                self.proofs[mark] = found[0]
        marked = pc.and_(pc.and_(point, comma), pc.match_substring_regex(bare, "[.,]"))
        self.ambiguous_number = next(iter(examples(marked)), self.ambiguous_number)
        if self.numbers < self.filled:
            dates = pc.match_substring_regex(texts, _DATE)
            self.dates += count(dates)
            self._observe_order(dates := pc.filter(texts, dates))
            self._observe_clocks(dates)

    def _observe_clocks(self, dates: Any) -> None:
        def first_of_each(parts: Any) -> Iterator[tuple[str, str]]:
            for part in pc.unique(parts).to_pylist():
                yield part, dates[pc.index(parts, part).as_py()].as_py()

        has_zone = pc.match_substring_regex(dates, _HAS_ZONE)
        offsets = pc.struct_field(pc.extract_regex(dates, _OFFSET), 0).fill_null("+0")
        for offset, date in first_of_each(pc.if_else(has_zone, offsets, "")):
            self.offsets.setdefault(_minutes(offset) if offset else None, date)
        years = pc.struct_field(pc.extract_regex(dates, _SHORT_YEAR), "year").fill_null("")
        self.short_years |= {year: date for year, date in first_of_each(years) if year}
        self.has_nanoseconds |= bool(pc.any(pc.match_substring_regex(dates, r"\.\d{7}")).as_py())

    def _observe_order(self, dates: Any) -> None:
        parts = pc.extract_regex(dates, _DAY_AND_MONTH)
        found = parts.is_valid()
        for text, part in zip(
            dates.filter(found).to_pylist(), parts.filter(found).to_pylist(), strict=True
        ):
            first, second = int(part["first"]), int(part["second"])
            if max(first, second) > 12:
                self.proofs["dmy" if first > 12 else "mdy"] = text
            elif first != second:
                self.ambiguous_date = text


def _minutes(offset: str) -> int:
    digits = offset[1:].replace(":", "")
    hours, minutes = (digits[:-2], digits[-2:]) if len(digits) > 2 else (digits, "0")
    return (60 * int(hours) + int(minutes)) * (-1 if offset[0] == "-" else 1)


def parse_numbers(cells: Any, mark: str, percent: str | None, kind: Any) -> tuple[Any, Any]:
    """Numbers of Arrow's type `kind`, and a mask of cells that are neither numbers nor missing."""
    if mark == "." and not (pa.types.is_integer(kind) and _has_hexadecimal(cells)):
        try:
            return pc.cast(cells, kind), None
        except pa.ArrowInvalid:
            pass
    texts = _normalised(cells)
    for word, digit in (("^true$", "1"), ("^false$", "0")):
        texts = pc.replace_substring_regex(texts, word, digit)
    bare = pc.utf8_rtrim(texts, "% ") if percent else texts
    valid = pc.match_substring_regex(bare, _WITH_MARK[mark])
    ungrouped = pc.replace_substring_regex(bare, f"[{_SPACES}{'.' if mark == ',' else ','}]", "")
    plain = pc.if_else(valid, pc.replace_substring(ungrouped, ",", "."), None)
    if percent == "fraction":  # By an exponent, since dividing would round a second time.
        hundredths = pc.binary_join_element_wise(plain, "e-2", "")
        plain = pc.if_else(pc.ends_with(texts, "%"), hundredths, plain)
    if pa.types.is_integer(kind):
        plain = pc.replace_substring_regex(plain, r"^\+|\.0*$", "")
    return pc.cast(plain, kind), pc.invert(valid)


def _has_hexadecimal(cells: Any) -> bool:
    """Arrow would read 0x10 as 16."""
    return bool(pc.any(pc.match_substring(cells, "x", ignore_case=True)).as_py())


def missing_words(cells: Any) -> Any:
    return pc.is_null(_normalised(cells))


def parse_booleans(cells: Any) -> tuple[Any, Any]:
    texts = _normalised(cells)
    values = pa.array(BOOLEANS.values()).take(pc.index_in(texts, pa.array(BOOLEANS)))
    return values, pc.and_(pc.is_null(values), pc.is_valid(texts))


def parse_dates(cells: Any, order: str, centuries: Mapping[str, int], kind: Any) -> tuple[Any, Any]:
    """Times of Arrow's type `kind`. `centuries` gives the first digits of each two-digit year."""
    import pandas as pd

    texts = _normalised(cells)
    rewrite = r"\2/\1/\3" if order == "dmy" else r"\1/\2/\3"
    month_first = pc.replace_substring_regex(texts, r"^(\d{1,2})[-/.](\d{1,2})[-/.](\d+)", rewrite)
    for century in set(centuries.values()):
        years = "|".join(year for year, own in centuries.items() if own == century)
        short = rf"({_BEFORE_YEAR})((?:{years})(?:\D|$))"
        month_first = pc.replace_substring_regex(month_first, short, rf"\1{century}\2")
    for written, plain in _PLAINER_CLOCKS:
        month_first = pc.replace_substring_regex(month_first, written, plain)
    dated = pc.if_else(pc.match_substring_regex(texts, _DATE), pc.utf8_upper(month_first), None)
    parsed = pd.to_datetime(dated.to_pandas(), format="mixed", utc=True, errors="coerce")
    values = pa.array(parsed).cast(kind, safe=False)
    return values, pc.and_(pc.is_null(values), pc.is_valid(texts))


def parse_durations(cells: Any) -> tuple[Any, Any]:
    import pandas as pd

    texts = _normalised(cells)
    # A bare number names no unit. pandas would drop a decimal comma, and read P1M as a minute.
    spelled = pc.if_else(
        pc.match_substring_regex(texts, PLAIN_NUMBER + r"|^[^a-z:]*$|\d,\d|^-?p[^t]*[ym]"),
        None,
        cells,
    )
    parsed = pd.to_timedelta(spelled.to_pandas(), errors="coerce")
    values = pa.array(parsed).cast(pa.duration("us"), safe=False)
    return values, pc.and_(pc.is_null(values), pc.is_valid(texts))


def _normalised(cells: Any) -> Any:
    """Trimmed, in lower case, with plain signs and no currency; null where marked as missing."""
    texts = pc.utf8_lower(pc.utf8_trim_whitespace(cells))
    amounts = pc.replace_substring(pc.replace_substring_regex(texts, _CURRENCY, ""), "\u2212", "-")
    amounts = pc.replace_substring_regex(amounts, _ACCOUNTANTS_MINUS, r"-\1\2")
    texts = pc.if_else(pc.equal(amounts, ""), texts, amounts)
    return pc.if_else(pc.is_in(texts, MISSING_NUMBERS), None, texts)

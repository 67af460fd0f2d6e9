"""Numbers that arrive in text, such as "23.4 kmpl", "3,438" and "$1,200.50"."""

import math
from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass, field
from functools import cached_property
from typing import Any, ClassVar

import numpy as np

from sourceward._data.levels import MISSING_WORDS, FractionName, Levels
from sourceward._data.numerals import MARKS, Decimal, cut, forms_of, is_doubtful, plainer, unit_key
from sourceward._data.schema import ColumnType, Name, Schema
from sourceward._data.table import Table
from sourceward._errors import InputError, check_choice, listed
from sourceward._runtime.expressions import Expression, Parsed, Scope
from sourceward._runtime.steps import Fitting, Repair, RowStep, Run
from sourceward._runtime.steps.convert import finite_number
from sourceward._value import Floats, require

# The fit and the watch for a mended feed each read the same texts again.
REMEMBERED_TEXTS = 250_000


class ParseNumbers(RowStep, frozen=True, tag="parse"):
    """Each of `units` has a scale and an offset, which bring them all to one. "" is no unit.

    Any other cell becomes a missing one. Where nothing could say so, as in SQL, it stops the work
    instead, unless the fit met and reported such cells, which is what `empties` records.
    It `doubts` the marks that the fit never met, and reads no cell such as 14.514 with one.
    """

    decimal: Decimal = "point"
    units: tuple[tuple[str, float, float], ...] = (("", 1.0, 0.0),)
    empties: bool = False
    doubts: str = ""

    kinds: ClassVar[tuple[str, ...]] = ("number",)

    def __post_init__(self) -> None:
        require(self.units and all(scale for _, scale, _ in self.units), "a scale is zero")
        require(set(self.doubts) <= set(MARKS.values()), "a mark is unknown")

    @cached_property
    def forms(self) -> dict[str, tuple[float, float]]:
        signed = [(*own, a, b) for unit, a, b in self.units for own in forms_of(unit)]
        # A form that is one unit as it stands is not another with a minus.
        signed.sort(key=lambda own: own[1])
        return {form: (sign * scale, offset) for form, sign, scale, offset in signed}

    def number(self, text: str) -> float | None:
        """NaN for a word that marks a missing cell, and None if it cannot be read."""
        if isinstance(text, FractionName):
            bare = self.forms.get("#")
            return bare and float(text) * bare[0] + bare[1]
        if self.doubts and is_doubtful(text, self.decimal, self.doubts):
            return None
        if (found := cut(text, self.decimal)) and (known := self.forms.get(found[1])):
            return found[0] * known[0] + known[1]
        return math.nan if plainer(text).strip(" ") in MISSING_WORDS else None

    @cached_property
    def _remembered(self) -> dict[str, float | None]:
        return {}

    def numbers(self, levels: Levels) -> tuple[Floats, Any]:
        """For each level and then for a missing cell: its number, and whether it is unreadable."""
        known = self._remembered if len(self._remembered) < REMEMBERED_TEXTS else {}

        def read(text: str) -> float | None:
            if isinstance(text, FractionName):  # It equals a text that may mean another number.
                return self.number(text)
            return known[text] if text in known else known.setdefault(text, self.number(text))

        found = list(map(read, levels.names))
        is_unreadable = np.array([*(number is None for number in found), False])
        return np.array([*found, None], np.float64), is_unreadable

    def _texts(self, table: Table) -> Levels | None:
        """None for a column that holds numbers already, whose point is no separator."""
        is_plain = table.holds_numbers(self.column) and "#" in self.forms
        return None if is_plain else table.levels(self.column)

    def changes(self, table: Table, run: Run) -> dict[Name, Any]:
        if (levels := self._texts(table)) is None:
            scale, offset = self.forms["#"]
            return {self.column: table.floats(self.column) * scale + offset}
        return {self.column: self.numbers(levels)[0][levels.codes]}

    def unreadable(self, table: Table) -> dict[str, int]:
        """How many cells hold each text that cannot be read, with the commonest first."""
        if (levels := self._texts(table)) is None:
            return {}
        codes, counts = np.unique(
            levels.codes[self.numbers(levels)[1][levels.codes]], return_counts=True
        )
        return {
            levels.names[codes[at]]: int(counts[at]) for at in np.argsort(-counts, kind="stable")
        }

    def lower(self, scope: Scope) -> Expression:
        cell = scope[self.column].converted("text")
        return Parsed("number", cell, self.decimal, self.forms, self.empties, self.doubts)

    def describe(self) -> str:
        told = "numbers are read from its text" + ", with a decimal comma" * (
            self.decimal == "comma"
        )
        named = [own for own in self.units if own[0]]
        main = next((unit for unit, *rest in named if rest == [1, 0]), None)
        others = [unit for unit, *rest in named if rest != [1, 0]]
        told += f", in {main!r}" * bool(main)
        return told + f", and those in {listed(others, 3)} are converted" * bool(others)

    def as_repair(self, schema: Schema) -> Repair:
        return self.as_parse()

    def as_parse(self) -> "Parse":
        units = {unit: (scale, offset) if offset else scale for unit, scale, offset in self.units}
        is_unsettled = len(self.doubts) == len(MARKS)
        return Parse(decimal=None if is_unsettled else self.decimal, units=units)


@dataclass(frozen=True, repr=False)
class Parse(Repair):
    """Read numbers from text, such as "23.4 kmpl", "3,438" or "$1,200.50".

    The fit settles the decimal mark and learns the units. Cells in several, such as "1.2 kg" and
    "800 g", are brought to the one that is nearest to the source's. A cell that cannot be read
    becomes a missing one, and a warning counts those. Any two `Parse` are equal.

    Parameters
    ----------
    decimal : {"point", "comma"}, optional
        The decimal mark, where neither the cells nor the source show it.
    units : dict, optional
        What to multiply the numbers of each unit by, or a pair of that and an offset. "" is for
        numbers with no unit. It is needed for those that have no fixed ratio, such as currencies.

    Examples
    --------
    >>> Parse(units={"$": 1, "€": 1.08})
    Parse(units={'$': 1.0, '€': 1.08})
    """

    _: KW_ONLY
    decimal: Decimal | None = field(default=None, compare=False)
    units: Mapping[str, Any] | None = field(default=None, compare=False)

    _stage, _kinds = ParseNumbers.stage, ParseNumbers.kinds

    def __post_init__(self) -> None:
        check_choice("decimal", self.decimal, [*MARKS, None])
        given = {} if self.units is None else self.units
        if not (isinstance(given, Mapping) and all(isinstance(unit, str) for unit in given)):
            raise InputError(f"Parse's units must be a dict from texts to factors; got {given!r}.")
        object.__setattr__(self, "units", {u: _factor(u, own) for u, own in given.items()} or None)

    @property
    def _factors(self) -> dict[str, tuple[float, float]]:
        given = (self.units or {}).items()
        return {unit_key(u): own if isinstance(own, tuple) else (own, 0.0) for u, own in given}

    def _step(self, column: Name, fitting: Fitting) -> RowStep:
        units = tuple((unit, *own) for unit, own in (self._factors or {"": (1.0, 0.0)}).items())
        return ParseNumbers(column, self.decimal or "point", units)

    def _arriving(self, after: ColumnType) -> ColumnType:
        return ColumnType(after.name, "category", "text")


def _factor(unit: str, given: Any) -> Any:
    is_pair = isinstance(given, list | tuple) and len(given) == 2
    what = f"Parse's factor for {unit!r}"
    scale, offset = (finite_number(own, what) for own in (given if is_pair else (given, 0)))
    if not scale:
        raise InputError(f"{what} must not be zero, which would erase those cells.")
    return (scale, offset) if offset else scale

"""Settle how a column's numbers are written in text: their decimal mark, and their units.

A guess here would be a silent misread. So what neither the cells nor the source settle is refused,
and a unit that cannot be brought to the others is never dropped.
"""

import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations, islice
from typing import Any

import numpy as np
from msgspec.structs import replace

from sourceward._data.column_profile import LevelProfile, NumberProfile, profile_numbers
from sourceward._data.levels import Levels
from sourceward._data.numerals import (
    MARKS,
    Decimal,
    cut,
    forms_of,
    is_doubtful,
    plainer,
    unit_in,
    unit_key,
)
from sourceward._data.schema import Name
from sourceward._errors import InputError, listed
from sourceward._fit.repair.stated_units import Units, header_units, stated, units_of_cells
from sourceward._fit.repair.units import conversion
from sourceward._runtime.steps.parse import Parse, ParseNumbers
from sourceward._value import Floats

# So large a share of the cells may be spelled with the other mark, and so large in other units.
STRAY_MARKS, STRAY_UNITS = 0.02, 0.1
# Two sizes are alike within this factor. The readings of a mark are 1,000 apart.
ALIKE = 10.0
_MULTIPLES = {
    "k": 1e3, "thousand": 1e3, "lakh": 1e5, "m": 1e6, "mn": 1e6, "million": 1e6, "crore": 1e7,
    "b": 1e9, "bn": 1e9, "billion": 1e9,
}  # fmt: skip

# These bound a number or give its sign, so they are no unit.
_QUALIFIER = re.compile(r"[<>≤≥]|^(dr|cr)[.]?$")

Factors = dict[str, tuple[float, float]]


class UnreadableText(InputError):
    """The texts do not settle which numbers they are."""


@dataclass(frozen=True)
class Written:
    """The texts of one of the model's columns, which arrives as `origin`.

    `then` is what its later repairs make of a number, after which it should be like the `source`.
    """

    name: Name
    origin: Name
    texts: LevelProfile
    source: NumberProfile | None = None
    then: Callable[[Floats], Floats] = np.asarray

    def settled(self, parse: Parse) -> ParseNumbers:
        decimal = parse.decimal or self._decimal(parse)
        factors = self._factors(decimal, parse._factors)
        step = ParseNumbers(self.name, decimal, _as_units(factors))
        unread = self.unreadable(step)
        with_digits = {text: n for text, n in unread.items() if self._cuts[decimal][text]}
        if sum(with_digits.values()) > STRAY_UNITS * self.texts.total:
            read = [text for text in self._commonest if text not in unread][:1]
            raise UnreadableText(
                f"Column {self.origin!r} holds {listed([*read, *with_digits], 4)}, which cannot "
                "all be read as numbers in one unit. Say what each unit is worth with "
                "Parse(units={...}) in `repairs=`, or put a Recode of those cells before Parse."
            )
        if unread and len(unread) == self.texts.n_distinct:
            raise UnreadableText(
                f"Column {self.origin!r} holds {listed(unread, 3)}, and no number that Parse could "
                "read. Give their values with Recode in `repairs=`."
            )
        doubts = "" if parse.decimal else self._unmet_marks(decimal)
        return ParseNumbers(self.name, decimal, step.units, bool(unread), doubts)

    def _unmet_marks(self, decimal: Decimal) -> str:
        """Whole numbers show no decimal mark, and small ones no mark at all."""
        cuts = [own for own in self._cuts[decimal].values() if own]
        if not all(number.is_integer() for number, _ in cuts):
            return ""
        met = {m for m in MARKS.values() for t in self._commonest if re.search(rf"\d[{m}]\d", t)}
        if any(is_doubtful(text, decimal, MARKS[decimal]) for text in self._commonest):
            return ""
        return MARKS[decimal] if met else "".join(MARKS.values())

    def unreadable(self, step: ParseNumbers) -> dict[str, float]:
        """The weight of each text that the step cannot read, with the commonest first."""
        return {text: n for text, n in self._commonest.items() if step.number(text) is None}

    def as_numbers(self, step: ParseNumbers) -> NumberProfile:
        each = step.numbers(Levels(np.zeros(0, int), self.texts.names))[0][:-1]
        found = profile_numbers(each, self.texts.weights)
        return replace(found, missing=found.missing + self.texts.missing)

    @property
    def number_share(self) -> float:
        """Of the cells that hold anything but a word for a missing one."""
        bare = ParseNumbers(self.name)
        held = {text: n for text, n in self._commonest.items() if self._cuts["point"][text]}
        words = sum(n for text, n in self.unreadable(bare).items() if text not in held)
        return sum(held.values()) / ((sum(held.values()) + words) or 1)

    @cached_property
    def _commonest(self) -> dict[str, float]:
        order = np.argsort(-self.texts.weights, kind="stable").tolist()
        return {self.texts.names[at]: float(self.texts.weights[at]) for at in order}

    @cached_property
    def _header(self) -> Units:
        """The unit of bare numbers, if the target's own header states it."""
        return stated(self.name, self.origin).target[:1]

    @cached_property
    def _cuts(self) -> dict[Decimal, dict[str, Any]]:
        return {mark: {text: cut(text, mark) for text in self._commonest} for mark in MARKS}

    def _decimal(self, parse: Parse) -> Decimal:
        only: dict[Decimal, dict[str, float]] = {"point": {}, "comma": {}}
        both, unmarked = [], dict[float, float]()
        for text, weight in self._commonest.items():
            cuts = {mark: self._cuts[mark][text] for mark in MARKS}
            fits = [m for m, own in cuts.items() if own and not re.search(r"#[.,']?\d", own[1])]
            if len(fits) == 1:
                only[fits[0]][text] = weight
            elif fits and cuts["point"] != cuts["comma"]:
                both.append(text)
            elif fits and 0 < cuts["point"][0] < 1_000:
                unmarked[cuts["point"][0]] = unmarked.get(cuts["point"][0], 0) + weight
        rarer, usual = sorted(MARKS, key=lambda mark: (sum(only[mark].values()), mark == "point"))
        if sum(only[rarer].values()) > STRAY_MARKS * sum(only[usual].values()):
            examples = (next(iter(own)) for own in only.values())
            raise UnreadableText(
                f"Column {self.origin!r} mixes two spellings of numbers: {listed(examples)}. Use "
                "one, or declare a Parse for each site."
            )
        if only[usual] or not both:
            return usual
        fitting = [mark for mark in MARKS if self._fits_the_source(mark, parse, both)]
        grouping = {mark for text in both for mark in MARKS if MARKS[mark] not in text}
        # Hundreds with no mark lead up to thousands. A 2 among 1.735 may have lost its zeros.
        usual_size = _size(np.array([min(self._cuts[m][own][0] for m in MARKS) for own in both]))
        leads_up = max(unmarked, default=0) > ALIKE * usual_size
        are_many = sum(unmarked.values()) >= max(3, STRAY_UNITS * self.texts.total)
        if len(grouping) == 1 and are_many and leads_up:
            fitting = list(grouping if len(fitting) != 1 else grouping.intersection(fitting))
        if len(fitting) != 1:
            raise UnreadableText(
                f"Column {self.origin!r} has {both[0]!r}, where the mark may be a decimal one or "
                "may separate thousands, and the source does not settle it. Say which with "
                "Parse(decimal='point') or Parse(decimal='comma') in `repairs=`."
            )
        return fitting[0]

    def _fits_the_source(self, mark: Decimal, parse: Parse, texts: list[str]) -> bool:
        """Whether these cells could be the source's, in any units that what is stated allows."""
        if self.source is None or not self.source.total:
            return False
        step = ParseNumbers(self.name, mark, _as_units(self._factors(mark, parse._factors)))
        numbers = np.array([step.number(text) for text in texts[:200]], float)
        units = stated(self.name, self.origin, units_read_by(step))
        readings = [own.inverse()(numbers) for own in units.conversions if units.target]
        if not (all(units) and readings) or {*units.source} & {*units.target}:
            readings.append(numbers)
        if self.then is not np.asarray:
            readings = [self.then(numbers)]
        sizes = np.abs(self.source.quantiles(np.linspace(0.01, 0.99, 50)))
        return any(
            np.mean(np.abs(np.log((sizes[sizes > 0]) / _size(own))) < np.log(ALIKE)) > 0.1
            for own in readings
            if sizes.any() and _size(own)
        )

    def _by_unit(self, decimal: Decimal) -> dict[str, dict[str, float]]:
        """The texts that have each unit, with the commonest unit first."""
        by_form: dict[str, dict[str, float]] = {}
        for text, weight in self._commonest.items():
            if own := self._cuts[decimal][text]:
                by_form.setdefault(own[1], {})[text] = weight
        found: dict[str, dict[str, float]] = {}
        for form, texts in by_form.items():
            unit = unit_in(form)
            # In ID-7 the dash is no minus, unless ID7 comes too. In USD -7 it is one.
            is_joined = re.search(r"[^\W\d]-#", form) and form.replace("-#", "#") not in by_form
            if is_joined and not re.search(r" -\d", plainer(next(iter(texts)))):
                unit = form.replace("#", "")
            if form in dict(forms_of(unit)):
                found.setdefault(unit, {}).update(texts)
        return dict(sorted(found.items(), key=lambda item: -sum(item[1].values())))

    def _factors(self, decimal: Decimal, given: Factors) -> Factors:
        """What brings each unit to one. Those that nothing does are left out."""
        by_unit = self._by_unit(decimal)
        meanings = {unit: self._meaning(unit, texts, decimal) for unit, texts in by_unit.items()}
        numbers = {unit: self._numbers(texts, decimal) for unit, texts in by_unit.items()}
        if given:
            meanings |= {u: units_of_cells(u, self.name) for u in given if u not in meanings}
            return {
                u: own for first in given for u, own in _like(first, given[first], meanings).items()
            } | given
        if multiples := self._multiples(numbers):
            return multiples
        weights = Counter({unit: sum(texts.values()) for unit, texts in by_unit.items()})
        main = next((unit for unit in by_unit if unit and not _QUALIFIER.search(unit)), "")
        is_usual = weights[main] > weights.total() / 2 or _is_currency(main)
        header = self._header
        # A rare word may be anything, and one with digits is the rest of a date or of a range.
        if not main or not (meanings[main] or (is_usual and not re.search(r"\d", main))):
            return {"": (1.0, 0.0)}
        found = _like(main, (1.0, 0.0), meanings)
        if header and (with_bare := _like(main, (1.0, 0.0), meanings | {"": header})).get(""):
            found = with_bare
        elif len(set(found.values())) == 1 and is_usual and _are_alike(numbers, main):
            found[""] = 1.0, 0.0
        elif weights[""] > sum(weights[unit] for unit in found):
            return {"": (1.0, 0.0)}
        return self._nearest_to_the_source(found, numbers, meanings)

    def _meaning(self, unit: str, texts: Iterable[str], decimal: Decimal) -> Units:
        """pint minds the case, which a form has lost."""
        pattern = re.compile(r"\s*".join(map(re.escape, unit)), re.IGNORECASE)
        spelled: dict[str, list[str]] = {}
        for text in texts if unit else ():
            if own := pattern.search(text):
                spelled.setdefault(own[0], []).append(text)
        found = {units_of_cells(own, self.name): cells for own, cells in spelled.items()}
        found.pop((), None)
        for pair in combinations(found, 2):
            # Nm and nm may be one unit that was typed in two ways, if their numbers are alike.
            sizes = [_size(self._numbers(found[own], decimal)) for own in pair]
            way = conversion(pair[0][0], pair[1][0])
            if (way and (way.scale, way.offset) != (1, 0)) or max(sizes) > ALIKE / 2 * min(sizes):
                raise UnreadableText(
                    f"Column {self.origin!r} holds {listed(found[own][0] for own in pair)}, whose "
                    "units differ only in case, which Parse cannot tell. Bring them to one unit."
                )
        return next(iter(found)) if len(found) == 1 else ()

    def _multiples(self, numbers: Mapping[str, Floats]) -> Factors:
        """As in $1.2k and $3M. An m is metres, and a K kelvins, unless the rest shows otherwise."""
        parts = {u: (u[:1], u[1:]) if _is_currency(u[:1]) else ("", u) for u in numbers}
        signs = [sign for sign, _ in parts.values() if sign]
        words = {
            u: word.removesuffix("s")
            for u, (sign, word) in parts.items()
            if sign in ("", *signs[:1])
        }
        used = set(words.values()) & _MULTIPLES.keys()
        is_clear = signs or used - {"m", "b"}
        if not (used and is_clear) or ("k" in used and units_of_cells("k", self.name)):
            return {}
        known = _MULTIPLES | {"": 1.0}
        bare = dict.fromkeys(["", *signs[:1]], (1.0, 0.0))
        found = {unit: known[word] for unit, word in words.items() if word in known}
        if not signs and self.source is not None and self.source.total:
            most = ALIKE**2 * np.abs(self.source.values).max()
            found = {
                unit: size
                for unit, size in found.items()
                if words[unit] not in ("m", "b") or _size(self.then(numbers[unit] * size)) <= most
            }
        return bare | {unit: (size, 0.0) for unit, size in found.items()}

    def _numbers(self, texts: Iterable[str], decimal: Decimal) -> Floats:
        return np.array([self._cuts[decimal][text][0] for text in islice(texts, 500)])

    def _nearest_to_the_source(
        self, factors: Factors, by_unit: Mapping[str, Floats], meanings: Any
    ) -> Factors:
        """The same, in whichever of the units the model's column is most likely in."""
        if len(set(factors.values())) < 2 or self.source is None or not self.source.total:
            return factors
        main = next(iter(factors))
        numbers, usual = (
            by_unit[main],
            _size(self.source.quantiles(np.linspace(0, 1, 50))),
        )

        def misfit(unit: str) -> tuple[bool, float]:
            own = _size(self.then((numbers - factors[unit][1]) / factors[unit][0]))
            is_stated = bool({*meanings.get(unit, ())} & {*header_units(self.name)[0]})
            return not is_stated, abs(np.log((own or 1) / (usual or 1)))

        best = min(filter(None, factors), key=misfit)
        known = meanings | {"": self._header}
        return {u: own for u, own in _like(best, (1.0, 0.0), known).items() if u in factors}


def _like(first: str, factor: tuple[float, float], meanings: Mapping[str, Units]) -> Factors:
    """The factors of the units that can be brought to the first, given its own."""
    found = {first: factor}
    for unit, meaning in meanings.items():
        stems = {own.rstrip(".").removesuffix("s") for own in (unit, first)}
        is_plural = len(stems) == 1 and all(stems) and not (meaning and meanings[first])
        if is_plural or meaning == meanings[first] != ():
            found[unit] = factor
        elif len(meaning) == len(meanings[first]) == 1:
            way = conversion(meanings[first][0], meaning[0])
            if way and not way.is_reciprocal:
                found[unit] = way.scale * factor[0], way.offset * factor[0] + factor[1]
    return found


def _are_alike(numbers: Mapping[str, Floats], main: str) -> bool:
    """Whether numbers with no unit could be in that one, as 0.12 could not among 12%."""
    bare, marked = (_size(numbers.get(unit, np.zeros(0))) for unit in ("", main))
    return not (bare and marked) or _is_currency(main) or 1 / ALIKE < bare / marked < ALIKE


def _as_units(factors: Factors) -> tuple[tuple[str, float, float], ...]:
    return tuple((unit_key(unit), *own) for unit, own in factors.items())


def _is_currency(unit: str) -> bool:
    return len(unit) == 1 and unicodedata.category(unit) == "Sc"


def _size(numbers: Floats) -> float:
    """The median of those that are not zero, or else zero."""
    sizes = np.abs(numbers[np.isfinite(numbers) & (numbers != 0)])
    return float(np.median(sizes)) if len(sizes) else 0.0


def units_read_by(step: ParseNumbers) -> Units:
    """Those that its numbers come out in, if the cells state them."""
    own = (units_of_cells(unit, step.column) for unit, *factor in step.units if factor == [1, 0])
    return next(filter(None, own), ())

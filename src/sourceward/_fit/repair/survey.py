"""The target as it is published, beside the columns that the model takes.

A fit reads the target under the model's names and types. Where that cannot be done, the target is
first read as it stands, to find which column is which, and how each is to be read.
"""

from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from msgspec.structs import replace

from sourceward._data.column_profile import NumberProfile
from sourceward._data.domain import Domain
from sourceward._data.levels import Levels, factorize, level_name, names_a_number
from sourceward._data.numerals import Decimal
from sourceward._data.schema import ColumnType, Name, as_numbers, header_key, respelled_headers
from sourceward._data.table import ColumnTable, LazyTable
from sourceward._data.table_profile import conform, profile_table
from sourceward._errors import listed
from sourceward._fit.repair import reasons
from sourceward._fit.repair.declared import Declared, Found
from sourceward._fit.repair.examination import Examination
from sourceward._fit.repair.judge import APPLIED, NAMED, shipped_judge
from sourceward._fit.repair.matching import BY_NAME, BY_TIES, Match, matches
from sourceward._fit.repair.measures.levels import FEW_VALUES
from sourceward._fit.repair.measures.names import MISSING_WORDS, spelling_key
from sourceward._fit.repair.parsing import texts_of
from sourceward._fit.repair.texts import UnreadableText, Written
from sourceward._fit.repair.units import words_of
from sourceward._runtime.steps import Repair
from sourceward._runtime.steps.fill import Fill
from sourceward._runtime.steps.parse import Parse, ParseNumbers
from sourceward._runtime.steps.recode import Recode
from sourceward._runtime.steps.rename import From

# A column of text is taken for one of numbers if this share of its cells hold one.
MOSTLY = 0.5
_NO_MATCH = "no column of the target is likely to be it, so it would be predicted from the others"
_NEGATIONS = {"no", "non", "not", "without"}

Reading = tuple[list[Repair], Found | None]


@dataclass(frozen=True)
class Survey:
    """`target` is as it stands. Its `barred` columns, such as the label, are no features."""

    source: Domain
    target: Domain
    declared: Declared
    barred: Collection[Name] = ()
    decimal: Decimal | None = None

    @cached_property
    def present(self) -> dict[Name, Name]:
        """The target's header for each of the model's columns that arrives where it is expected."""
        wanted = {name: own.name for name, own in self.declared.arriving_types().items()}
        headers = self.target.profile.schema.names
        known = dict(zip(headers, headers, strict=True)) | respelled_headers(
            headers, wanted.values()
        )
        return {name: known[origin] for name, origin in wanted.items() if origin in known}

    @cached_property
    def absent(self) -> list[Name]:
        optional, wanted = set(self.declared.optional), self.declared.arriving_types()
        return [name for name in wanted if name not in self.present and name not in optional]

    @property
    def can_be_completed(self) -> bool:
        """A From that names no column is a slip. Blocks and sites' repairs are the user's."""
        at_sites = {name for chains in self.declared.at_sites.values() for name in chains}
        features = self.declared.schema.features
        return all(
            self.declared.inputs_of(name) == [name] and name in features and name not in at_sites
            for name in self.absent
        )

    @cached_property
    def usable(self) -> list[Name]:
        barred = set(map(header_key, self.barred)) - set(map(header_key, self.present.values()))
        return [n for n in self.target.profile.schema.features if header_key(n) not in barred]

    @cached_property
    def matches(self) -> dict[Name, list[Match]]:
        taken = {header_key(n) for name in self.present for n in self.declared.inputs_of(name)}
        spare = [name for name in self.usable if header_key(name) not in taken]
        features = self.declared.schema.features
        present = {name: own for name, own in self.present.items() if name in features}
        target = self._with_numbers(spare, present) if self.absent else self.target
        return matches(self.source, target, self.absent, spare, present)

    def written(self, origin: Name, name: Name | None = None) -> Written | None:
        """Of a column of text that mostly holds numbers."""
        if self.target.profile.schema.types[origin].dtype != "text":
            return None
        old = None if name is None else self.source.profile[name]
        source = old if isinstance(old, NumberProfile) else None
        found = Written(
            origin if name is None else name, origin, texts_of(self.target, origin), source
        )
        return found if found.number_share >= MOSTLY else None

    def _with_numbers(self, spare: Sequence[Name], present: Mapping[Name, Name]) -> Domain:
        """With the numbers that are in text, unless the model takes such texts as its levels."""
        profile, sample, old = self.target.profile, self.target.sample, self.source.profile
        known = {spelling_key(n) for a in self.absent for n in getattr(old[a], "names", ())[:300]}
        numbers = [own for name, own in present.items() if isinstance(old[name], NumberProfile)]
        types, summaries, cells = dict(profile.schema.types), dict(profile.by_name), {}
        for name in (*spare, *numbers):
            if not (written := self.written(name)):
                continue
            common = written.texts.compressed(50)
            if (
                name in spare
                and common.shares @ [spelling_key(n) in known for n in common.names] > 0.3
            ):
                continue
            with suppress(UnreadableText):
                step = parser_of(written, self.decimal)
                summaries[name] = written.as_numbers(step)
                types[name] = as_numbers(name)
                if sample is not None:
                    cells[name] = step.numbers(levels := sample.levels(name))[0][levels.codes]
        schema = replace(profile.schema, columns=tuple(types.values()))
        rows = sample and LazyTable(schema, lambda n: sample.column(types[n]), sample.n_rows, cells)
        return Domain(replace(profile, schema=schema, summaries=tuple(summaries.values())), rows)

    def completed(self, names: Collection[Name] | None = None) -> dict[Name, Any]:
        """The chain, and why, of each of these columns that cannot be read as it is declared."""
        found = {}
        for name in self.declared.schema.features if names is None else names:
            best = next(iter(self.matches.get(name, ())), None)
            if name in self.present:
                found[name] = self.read_from(name, self.present[name])
            elif best and best.chance >= NAMED:
                found[name] = self.read_from(name, best.origin, best)
            elif name in self.matches:
                nearest = (
                    f"; the nearest is {best.origin!r}" if best and best.chance > NAMED / 4 else ""
                )
                found[name] = [Fill()], Found(_NO_MATCH + nearest, is_sure=False, is_settled=True)
        return {name: own for name, own in found.items() if own[1]}

    def read_from(self, name: Name, origin: Name, match: Match | None = None) -> Reading:
        given = list(self.declared.given.get(name, ()))
        start = [From(origin)] if match else [r for r in given if isinstance(r, From)]
        later = [repair for repair in given if not isinstance(repair, From)]
        wanted = (
            self.declared.arriving_types()[name] if name in self.declared.schema.types else None
        )
        is_open = not any(name in chains for chains in self.declared.at_sites.values())
        reading, how = list[Repair](), None
        if wanted and wanted.kind == "number" and is_open:
            reading, how = self._as_numbers(name, origin)
        parts = list(filter(None, [match and _matched(match), how]))
        if match and self.source.profile[name].n_distinct == 2 and _is_negated(name, origin):
            parts.append(Found("but one name may say the opposite of the other", is_sure=False))
        if not parts:
            return given, None
        # Nothing is added to declared repairs, but it may be proposed.
        is_sure = all(part.is_sure for part in parts) and not later
        is_bare = bool(match and not {BY_NAME, BY_TIES} & set(match.grounds))
        found = Found("; ".join(part.reason for part in parts), is_sure, rests_on_values=is_bare)
        return [*start, *reading, *later], found

    def _as_numbers(self, name: Name, origin: Name) -> Reading:
        texts, old = self.target.profile[origin], self.source.profile[name]
        if self.target.profile.schema.types[origin].dtype != "text" or not texts.total:
            return [], None
        if not (written := self.written(origin, name)):
            is_short = isinstance(old, NumberProfile) and old.n_distinct <= FEW_VALUES
            return (
                self._from_words(name, origin)
                if is_short and texts.n_distinct <= 2 * FEW_VALUES
                else ([], None)
            )
        are_plain = all(map(_is_plain, written.texts.names))
        try:
            step = written.settled(Parse(decimal=self.decimal))
        except UnreadableText:
            # As in a file, 1.234 is in doubt only where whole numbers are expected.
            if are_plain and not (isinstance(old, NumberProfile) and old.whole):
                return [], None
            raise
        unread = written.unreadable(step)
        if step.decimal == "point" and are_plain:
            return [], None
        # Among plain numbers, a stray word is more likely a slip than a way of writing them.
        is_bare = step.decimal == "point" and all(
            _is_plain(text) or text in unread for text in written.texts.names
        )
        is_sure = not is_bare or all(spelling_key(text) in MISSING_WORDS for text in unread)
        strays = f", but for {listed(unread, 3)}, which would be missing" * (not is_sure)
        return [Parse()], Found(step.describe() + strays, is_sure)

    def _from_words(self, name: Name, origin: Name) -> Reading:
        """For a few numbers, such as a flag or a grade."""
        levels = self.target.profile[origin].names
        values = {
            str(level_name(value)): value for value in self.source.profile[name].values.tolist()
        }
        keys = {level: spelling_key(level) for level in levels}
        images: dict[str, Any] = {n: values[key] for n, key in keys.items() if key in values}
        images |= {n: None for n, key in keys.items() if key in MISSING_WORDS and n not in images}
        chance = 1.0
        if len(images) < len(levels):
            if self.target.sample is None or not self.source.profile[name].whole:
                return [], None
            examination = self.examination({name: self.target.sample.levels(origin)}, [name])
            guesses = best_pairings(examination, name) if name in examination.levels else {}
            chances = [guesses.get(n, (None, 0.0))[1] for n in levels if n not in images]
            images = {n: values.get(str(guesses.get(n, [None])[0])) for n in levels} | images
            chance = min(chances)
        told = f"arrives in words: {reasons.pairs(images := _as_written(images))}"
        told += f" ({reasons.percent(chance, 99)} sure)" * (chance < 1)
        return [Recode(images)], Found(told, chance >= APPLIED)

    def examination(self, cells: Mapping[Name, Any], as_levels: Sequence[Name]) -> Examination:
        """Of the target's sample with these `cells` under the model's names. The columns that
        arrive as expected are witnesses. Those `as_levels` are levels on both sides."""
        sample, profile = self.target.sample, self.source.profile
        assert sample is not None
        texts = {name: ColumnType(name, "category", "text") for name in as_levels}
        schema = replace(profile.schema, blocks=(), model_names=())
        known = {
            n: sample.column(self.target.profile.schema.types[o]) for n, o in self.present.items()
        }
        known = {n: own for n, own in known.items() if n not in self.declared.chains} | dict(cells)
        types = {
            n: texts.get(n, own) for n, own in schema.types.items() if n in profile.schema.features
        }
        columns: dict[Name, Any] = {}
        for name, own in known.items():
            kind = types[name].kind if name in types else None
            if kind == "category" and isinstance(own, np.ndarray | Levels):
                columns[name] = own if isinstance(own, Levels) else factorize(own)
            elif kind == "number" and isinstance(own, np.ndarray):
                columns[name] = own
        schema = replace(schema, container="pandas", columns=tuple(types[name] for name in columns))
        rows = ColumnTable(schema, columns, sample.n_rows)
        source = Domain(conform(profile, schema, "the source"), self.source.sample)
        return Examination(source, Domain(profile_table(rows, schema), rows))


def parser_of(written: Written, decimal: Decimal | None) -> ParseNumbers:
    """With a point, if nothing settles the mark. That only serves to compare columns."""
    try:
        return written.settled(Parse(decimal=decimal))
    except UnreadableText:
        return written.settled(Parse(decimal="point"))


def best_pairings(examination: Examination, name: Name) -> dict[str | None, tuple[Any, float]]:
    """For a column that is known to be broken: each level's likeliest image, and its chance."""
    with np.errstate(all="ignore"):
        pairings, measures = examination.pairings(name)
    chances = shipped_judge()["right_pairing"].chances(measures).tolist() if pairings else []
    ranked = sorted(zip(pairings, chances, strict=True), key=lambda pair: pair[1])
    found = {pairing.new: (pairing.old, chance) for pairing, chance in ranked}
    spellings = examination.levels[name].spellings
    return found | {own: found[first] for own, first in spellings.items() if first in found}


def _matched(match: Match) -> Found:
    *others, last = match.grounds or [""]
    going_by = f", going by {' and '.join(filter(None, [', '.join(others), last]))}" * bool(last)
    told = f"arrives as {match.origin!r}{going_by} ({reasons.percent(match.chance, 99)} sure)"
    return Found(told, match.chance >= APPLIED)


def _is_negated(name: Name, origin: Name) -> bool:
    """Of a flag, whose values cannot show that."""
    first, second = (_NEGATIONS.isdisjoint(words_of(own)[:-1]) for own in (name, origin))
    return first != second


def _is_plain(text: str) -> bool:
    is_special = text.strip().lower().lstrip("+-") in ("nan", "inf")
    return is_special or (names_a_number(text) and "_" not in text)


def _as_written(images: Mapping[str, float | None]) -> dict[str, Any]:
    return {level: int(v) if v is not None and v.is_integer() else v for level, v in images.items()}

"""Codes that changed their meaning: 0 and 1 became 1 and 2, or an encoder was fitted again."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from sourceward._data.column_profile import LevelProfile
from sourceward._data.levels import level_value
from sourceward._data.schema import Name
from sourceward._data.table_profile import effective_rows
from sourceward._fit.repair.detectors.detector import Detector, Finding, Inspection
from sourceward._fit.repair.detectors.evidence import (
    CLEAR,
    FAULT,
    FEW_VALUES,
    FEWEST_CELLS,
    MANY,
    MOST,
    NOTABLE,
    SURE,
    TRACE,
    clustering,
)
from sourceward._fit.repair.detectors.level_names import is_numeral
from sourceward._fit.repair.detectors.matching import (
    Pairs,
    Support,
    level_profiles,
    pairing,
    summed,
    supports,
)
from sourceward._runtime.steps.recode import Recode, Replace
from sourceward._runtime.steps.transport import Transport
from sourceward._value import Scalar

# Longer lists are not searched.
MOST_LEVELS = 60
# Larger numbers are years and amounts, which move on.
LARGEST_CODE = 100
# The price of the account that the levels kept their meaning, but all their relations changed.
UPHEAVAL = 2 * FAULT


class Recoding(Detector):
    order = 70

    def find(self, inspection: Inspection) -> Iterator[Finding]:
        tried = (_CodeList.of(inspection, name) for name in _short_lists(inspection))
        is_stale = False
        for codes in sorted(filter(None, tried), key=lambda codes: -codes.evidence):
            # A recoded column makes those that go with it look recoded too, until it is repaired.
            if is_stale and codes.evidence > -FAULT:
                codes = _CodeList(inspection, codes.name, codes.old, codes.new)
            for finding in _verdict(codes):
                if codes.could_be_recoded:
                    yield finding
                    inspection.suspected.add(codes.name)
                # Reported or not, a column that reads otherwise must not accuse the others.
                if levels := finding.facts.get("levels"):
                    inspection.relations.admit(Replace(codes.name, tuple(levels.items())))
                    is_stale = True


def _short_lists(inspection: Inspection) -> Iterator[Name]:
    profiles = inspection.problem.source.profile, inspection.problem.target.profile
    for name in inspection.of_kind("number", suspected_too=True):
        if all(p[name].whole and p[name].n_distinct <= FEW_VALUES for p in profiles):
            yield name
    for name in inspection.of_kind("category", suspected_too=True):
        if all(p[name].n_distinct <= MOST_LEVELS for p in profiles):
            yield name


class _Reading(NamedTuple):
    """A pairing of the codes, and its likelihood less its price."""

    fit: float
    pairs: Pairs
    support: Support


@dataclass(frozen=True)
class _CodeList:
    """One column's codes in the source (`old`) and in the target (`new`)."""

    inspection: Inspection
    name: Name
    old: list[str]
    new: list[str]

    @staticmethod
    def of(inspection: Inspection, name: Name) -> "_CodeList | None":
        source, target = level_profiles(inspection, name)
        old, new = _in_order(source), _in_order(target)
        if len(old) != len(new):  # A code of a few rows has no traits, and stays as it is.
            rows = target.shares_of(new) * effective_rows(inspection.problem.target.profile, name)
            new = [code for code, count in zip(new, rows, strict=True) if count >= FEWEST_CELLS]
        codes = _CodeList(inspection, name, old, new)
        if codes.are_numbers:
            is_worth_trying = max(abs(float(code)) for code in (*old, *new)) <= LARGEST_CODE
        else:
            is_worth_trying = codes.unknown <= 1 - MANY
        return codes if new and is_worth_trying else None

    @cached_property
    def profiles(self) -> tuple[LevelProfile, LevelProfile]:
        return level_profiles(self.inspection, self.name)

    @cached_property
    def are_numbers(self) -> bool:
        return all(map(is_numeral, [*self.old, *self.new]))

    @cached_property
    def unknown(self) -> float:
        return float(1 - self.profiles[1].shares_of(self.old).sum())

    @cached_property
    def gone(self) -> float:
        return float(1 - self.profiles[0].shares_of(self.new).sum())

    @cached_property
    def kept(self) -> Pairs:
        return {i: self.old.index(code) for i, code in enumerate(self.new) if code in self.old}

    @cached_property
    def supports(self) -> list[Support]:
        return supports(self.inspection, self.name, self.new, self.old)

    @cached_property
    def readings(self) -> list[_Reading]:
        """The best comes first."""
        found = [reading for support in self.supports for reading in self._readings(support)]
        return sorted(found, key=lambda reading: -reading.fit)

    def _readings(self, support: Support) -> Iterator[_Reading]:
        size = len(self.old)
        if self.are_numbers and size == len(self.new):
            # Counting from one and not from zero, or the other way, is the commonest change of all.
            base = 0.0 if {self.old[0], self.new[0]} == {"0", "1"} else FAULT
            places = np.arange(size)
            orders = [(0.0, places), (1.0, places[::-1])]
            if size > 2:  # A cycle, such as the days of the week, may also start elsewhere.
                orders += [(math.log(size), np.roll(places, turn)) for turn in places[1:]]
            for price, order in orders:
                pairs = dict(enumerate(order.tolist()))
                yield _Reading(summed(support.total, pairs) - base - price, pairs, support)
        evidence, pairs, _ = pairing(support.total)
        # A number column is usually in an order that no encoder chose.
        yield _Reading(evidence - FAULT * (1 + (self._is_ordered and size > 2)), pairs, support)

    @cached_property
    def evidence(self) -> float:
        as_named = max(summed(support.total, self.kept) for support in self.supports)
        as_named -= FAULT * (self.unknown > NOTABLE)
        return self.readings[0].fit - max(as_named, -UPHEAVAL)

    @cached_property
    def moved(self) -> Pairs:
        return {i: j for i, j in self.readings[0].pairs.items() if self.kept.get(i) != j}

    @property
    def is_another_list(self) -> bool:
        """Common codes have gone, and those that remain go with other things than they did."""
        _, pairs, support = self.readings[0]
        if not (self.are_numbers and _has_gaps(self.old) and self.gone >= NOTABLE):
            return False
        as_named = max(summed(other.traits, self.kept) for other in self.supports)
        return as_named < 0 < summed(support.traits, pairs)

    @property
    def is_impossible(self) -> bool:
        """As they came: some codes are unknown, or they go with the wrong things."""
        _, pairs, support = self.readings[0]
        if self.unknown > TRACE and any(i not in self.kept for i in self.moved):
            return True
        return summed(support.traits, pairs) - summed(support.traits, self.kept) > SURE

    @property
    def could_be_recoded(self) -> bool:
        """An encoder can move a few numbers. Words move only together, and none comes or goes."""
        is_shuffled = self.share(self.moved) > 0.5 and max(self.unknown, self.gone) < TRACE
        return self.are_numbers or is_shuffled

    @property
    def shares_moved_too(self) -> bool:
        """Relations alone can mislead: in any one month, each weekday has its own weather."""
        _, pairs, support = self.readings[0]
        return summed(support.shares, pairs) - summed(support.shares, self.kept) > SURE

    @property
    def could_be_further(self) -> bool:
        """Other months, or the next grades: numbers that are mostly new, or moved on in order.

        Counting from one and not from zero is too common a fault to be taken for that, unless the
        column is a count, which is one higher a year later.
        """
        places = [j for _, j in sorted(self.readings[0].pairs.items())]
        is_rebased = {self.old[0], self.new[0]} == {"0", "1"} and not self._thins_out
        return not is_rebased and (self.unknown > 0.5 or places == sorted(places))

    @property
    def _thins_out(self) -> bool:
        """As counts do towards their top, and a long list of codes has no reason to."""
        return len(self.old) > FEW_VALUES / 2 and self.profiles[0].shares_of(self.old)[-1] < TRACE

    def certain(self) -> Pairs:
        """Levels that are alike can be told apart by nothing, and stay a suggestion."""
        fit, pairs, support = self.readings[0]
        chances = pairing(support.total)[2]
        has_rivals = any(r.pairs != pairs and r.fit > fit - CLEAR for r in self.readings)
        wrong = sum(self.share([i]) * (1 - chances[i, j]) for i, j in self.moved.items())
        is_guessed = has_rivals and wrong > NOTABLE * self.share(self.moved)
        if not is_guessed and summed(support.traits, pairs) >= 0:
            return self.moved
        found = {
            i: j for i, j in self.moved.items() if chances[i, j] > MOST and support.traits[i, j] > 0
        }
        # No code may be poured into one that is left as it came.
        while blocked := [i for i, j in found.items() if self._is_taken(j, found)]:
            found = {i: j for i, j in found.items() if i not in blocked}
        return found

    def _is_taken(self, old: int, leaving: Pairs) -> bool:
        return any(j == old and i not in leaving for i, j in self.kept.items())

    def share(self, places: Any) -> float:
        return float(self.profiles[1].shares_of([self.new[i] for i in places]).sum())

    def facts(self, moved: Pairs) -> dict[str, Any]:
        _, pairs, support = self.readings[0]
        schema = self.inspection.problem.plan.schema
        dtype = "int64" if self._is_ordered else schema.types[self.name].dtype
        commonest = sorted(moved, key=lambda i: -self.share([i]))
        bases = {"shares": support.shares, "relations": support.traits}
        return {
            "levels": {
                _typed(self.new[i], dtype): _typed(self.old[moved[i]], dtype) for i in commonest
            },
            "share": self.share(moved),
            "by": [
                by for by, part in bases.items() if summed(part, pairs) > summed(part, self.kept)
            ],
        }

    @property
    def _is_ordered(self) -> bool:
        return self.inspection.problem.plan.schema.features[self.name] == "number"


def _verdict(codes: _CodeList) -> Iterator[Finding]:
    name, inspection = codes.name, codes.inspection
    if not codes.are_numbers and codes.kept.keys().isdisjoint(codes.moved):
        return  # New words for old ones are a renaming.
    least = -clustering(len(inspection.faulty - {name}), len(inspection.problem.asked))
    is_suspect = codes.evidence > least or codes.is_another_list
    if not is_suspect or codes.share(codes.moved) < MANY:
        if codes.are_numbers and codes.unknown >= NOTABLE and _has_gaps(codes.new):
            unknown = [code for code in codes.new if code not in codes.old]
            facts: dict[str, Any] = {
                "unknown": unknown,
                "share": codes.unknown,
                "doubt": "new_levels",
            }
            yield Finding(name, "unknown_codes", facts, suggested=[Transport()])
        return
    is_likely = not codes.could_be_further if codes.are_numbers else codes.shares_moved_too
    certain = codes.certain() if codes.evidence > SURE and codes.is_impossible and is_likely else {}
    if certain:
        facts = codes.facts(certain)
        yield Finding(name, "recoded", facts, Replace(name, tuple(facts["levels"].items())))
    if rest := {i: j for i, j in codes.moved.items() if i not in certain}:
        facts = codes.facts(rest)
        facts["doubt"] = "unsure" if codes.is_impossible else "population"
        yield Finding(name, "recoded", facts, suggested=[Recode(facts["levels"])])


def _in_order(profile: LevelProfile) -> list[str]:
    are_numbers = all(map(is_numeral, profile.names))
    return sorted(profile.names, key=float) if are_numbers else list(profile.names)


def _has_gaps(codes: list[str]) -> bool:
    """Counts and months that merely reach further have none."""
    return bool((np.diff([float(code) for code in codes]) > 2).any())


def _typed(level: str, dtype: Any) -> Scalar:
    value = level_value(level, dtype)
    return value if isinstance(value, Scalar) else level

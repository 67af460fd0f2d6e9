"""The one search: measure every column, propose repairs for the suspects, and judge them.

A broken column makes those that go with it look broken too. So the surest verdicts are settled
first, and the other columns are judged again with those repaired or left out.
"""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from sourceward._data.column_profile import distance
from sourceward._data.levels import Levels, level_number
from sourceward._data.schema import Name
from sourceward._fit.repair.candidate_measures import are_alike
from sourceward._fit.repair.examination import Examination
from sourceward._fit.repair.judge import (
    APPLIED,
    NAMED,
    SUSPECTED,
    candidate_chances,
    pairing_chances,
    preferences,
    revised,
    shipped_judge,
)
from sourceward._fit.repair.measures import Measures
from sourceward._fit.repair.measures.levels import level_cells
from sourceward._fit.repair.proposers import Candidate
from sourceward._fit.repair.proposers.groups import MOST_EXCHANGED, cycles
from sourceward._fit.repair.proposers.pairings import Pairing
from sourceward._value import Floats

ROUNDS = 4
# Candidates are compared with those of up to so many other columns. On a wide table, further
# columns get candidates only if they look broken by themselves.
PROPOSED_AT_ONCE = 50
# Columns with a weaker correlation than this hardly sway each other's verdicts.
WEAK_TIE = 0.15
MOST_OPTIONS = 3
# On tables that were left out, a formula this likely vouched for others as much as a sure one did.
VOUCHES = 0.6


@dataclass(frozen=True)
class Measured:
    """One entry of some measures."""

    measures: Measures
    at: int

    def __getitem__(self, name: str) -> float:
        return float(self.measures[name][self.at]) if name in self.measures else np.nan


@dataclass(frozen=True)
class Option:
    """A judged repair: a `candidate` for numbers, pairs of `levels`, or only an `origin`.

    `is_exact` says that a formula's constants are the true ones, and no estimates. `closeness` is
    how nearly it is expected to restore the column, from 0 to 1.
    """

    chance: float
    measured: Measured
    candidate: Candidate | None = None
    levels: Mapping[str | None, str | None] = field(default_factory=dict)
    origin: Name | None = None
    partners: tuple[Name, ...] = ()
    is_exact: bool = False
    closeness: float = 1.0

    @property
    def is_estimate(self) -> bool:
        code = self.candidate and self.candidate.code
        return code == "curve" or (code in ("converted", "two_units") and not self.is_exact)

    @property
    def keeps_order(self) -> bool:
        own = self.candidate
        is_formula = own is not None and own.code in ("converted", "curve") and not own.replaced
        return is_formula and self.measured["after_direction"] > 0


@dataclass(frozen=True)
class Verdict:
    """`sure` is the repair to apply, and `doubtful` are others, the best first.

    For levels, the doubtful pairs are those that the sure ones leave.
    """

    name: Name
    chance: float
    measured: Measured
    sure: Option | None = None
    doubtful: Sequence[Option] = ()

    @cached_property
    def broken(self) -> float:
        """A repair that is right shows that the column is broken."""
        return max([self.chance, *(o.chance for o in (self.sure, *self.doubtful) if o)])

    @property
    def exchange(self) -> Option | None:
        first = self.sure or next(iter(self.doubtful), None)
        return first if first and first.origin is not None else None

    @property
    def is_named(self) -> bool:
        return self.broken >= NAMED


def verdicts(
    examination: Examination, names: Collection[Name], repairable: Collection[Name]
) -> dict[Name, Verdict]:
    """On those of `names` that can be examined. Only the `repairable` ones get options."""
    found: dict[Name, Verdict] = {}
    waiting = [n for n in (examination.numbers | examination.levels) if n in names]
    unsettled = set(waiting)
    with np.errstate(all="ignore"):
        for turn in range(ROUNDS):
            settled = (found[name].sure for name in found.keys() - unsettled)
            found |= _judged(examination, waiting, repairable, [own for own in settled if own])
            if turn == ROUNDS - 1 or not (waiting := _settle(examination, unsettled, found)):
                break
    return _with_agreed_exchanges(found)


def _with_agreed_exchanges(found: Mapping[Name, Verdict]) -> dict[Name, Verdict]:
    """An exchange stands only as the first option of all its columns, from the same round."""

    def agreed(verdict: Verdict) -> Verdict:
        if not (exchange := verdict.exchange):
            return verdict
        ring = [found[name] for name in exchange.partners]
        offers = {own.exchange and (own.exchange.partners, own.exchange.chance) for own in ring}
        if len(offers) == 1:
            return replace(verdict, chance=max(own.chance for own in ring))
        others = [option for option in verdict.doubtful if option is not exchange]
        return replace(verdict, sure=None, doubtful=others)

    return {name: agreed(verdict) for name, verdict in found.items()}


def _judged(
    examination: Examination,
    names: Sequence[Name],
    repairable: Collection[Name],
    settled: Sequence[Option],
) -> dict[Name, Verdict]:
    """`settled` are the sure repairs of earlier rounds."""
    numbers = _columns(examination.of_numbers, "broken_numbers", examination.numbers, names)
    levels = _columns(examination.of_levels, "broken_levels", examination.levels, names)

    def suspects(among: Mapping[Name, Verdict]) -> list[Name]:
        found = (n for n, own in among.items() if own.chance >= SUSPECTED and n in repairable)
        ranked = sorted(found, key=lambda name: -among[name].chance)
        return [n for at, n in enumerate(ranked) if at < PROPOSED_AT_ONCE or among[n].is_named]

    tried = suspects(numbers)
    for start in range(0, len(tried), PROPOSED_AT_ONCE):
        some = [numbers[name] for name in tried[start:][:PROPOSED_AT_ONCE]]
        numbers |= _with_candidates(examination, some, settled)
    for name in suspects(levels):
        levels[name] = _with_pairings(examination, levels[name])
    levels |= _exchanged_levels(examination, [levels[name] for name in suspects(levels)])

    # A formula serves values that were never seen, so it is preferred to a table of codes.
    def standing(verdict: Verdict) -> tuple[Any, ...]:
        best = max((option.chance for option in verdict.doubtful), default=0)
        return (True,) if verdict.sure else (False, verdict.is_named, best)

    kept = {
        n: own for n, own in levels.items() if not numbers.get(n, own).exchange or n not in numbers
    }
    return numbers | {n: max(numbers.get(n, v), v, key=standing) for n, v in kept.items()}


def _columns(measure: Any, question: str, known: Collection[Name], names: Sequence[Name]) -> Any:
    if not (names := [name for name in names if name in known]):
        return {}
    measures = measure(names)
    chances = shipped_judge()[question].chances(measures).tolist()
    return {n: Verdict(n, chances[at], Measured(measures, at)) for at, n in enumerate(names)}


def _with_candidates(
    examination: Examination, suspects: Sequence[Verdict], settled: Sequence[Option]
) -> dict[Name, Verdict]:
    candidates, measures = examination.candidates([verdict.name for verdict in suspects])
    if not candidates:
        return {}
    judge, places = shipped_judge(), dict[Name, int]()
    columns = np.array([places.setdefault(own.column.name, len(places)) for own in candidates])
    broken, right = candidate_chances(judge, measures, columns)
    rings: dict[tuple[Name, ...], list[int]] = {}
    for at in (at for at, own in enumerate(candidates) if own.origin is not None):
        rings.setdefault(candidates[at].partners, []).append(at)
    right = _judged_together(candidates, columns, rings, right, settled)
    liked, close, exact = preferences(judge, measures, right)
    exact = _with_one_truth(candidates, exact, right)
    liked, found = _with_whole_exchanges(candidates, rings, right, liked), {}
    for verdict in (verdict for verdict in suspects if verdict.name in places):
        own = np.flatnonzero(columns == places[verdict.name])
        options: dict[Any, Option] = {}
        for at in own[np.argsort(-liked[own], kind="stable")][: np.sum(liked[own] >= 0)].tolist():
            candidate, measured = candidates[at], Measured(measures, at)
            # Another is only worth a test on labels if it would do something else.
            is_monotone = candidate.code in ("converted", "curve")
            kind = measured["after_direction"] > 0 if is_monotone else candidate.code
            is_exact = bool(min(exact[at], right[at]) >= APPLIED)
            ring = candidate.origin, candidate.partners
            chance, closeness = float(right[at]), float(close[at])
            option = Option(chance, measured, candidate, {}, *ring, is_exact, closeness)
            options.setdefault(kind, option)
        ranked = list(options.values())[:MOST_OPTIONS]
        sure = ranked[0] if ranked and ranked[0].chance >= APPLIED else None
        chance = float(revised(verdict.chance, broken[own[0]]))
        found[verdict.name] = replace(
            verdict, chance=chance, sure=sure, doubtful=_sequels(sure, ranked) if sure else ranked
        )
    return found


def _judged_together(
    candidates: Sequence[Candidate],
    columns: Any,
    rings: Mapping[Any, list[int]],
    alone: Floats,
    settled: Sequence[Option],
) -> Floats:
    """The chances, once the members of each group have heard each other.

    A formula that is likely in one column takes some doubt off the same formula in another.
    The columns of an exchange are views of one event, and one may see more of it than the rest.
    """
    earlier = {option.candidate: option.chance for option in settled if option.candidate}
    everyone, chances = [*candidates, *earlier], np.r_[alone, [*earlier.values()]]
    is_formula = np.array([candidate.code == "converted" for candidate in everyone])
    likely = np.flatnonzero(is_formula & (chances >= VOUCHES))
    is_elsewhere = columns[:, None] != np.r_[columns, [-1] * len(earlier)][likely]
    are_fellows = are_alike(everyone, likely)[: len(alone)] & is_elsewhere
    vouched = (are_fellows * chances[likely]).max(axis=1, initial=0)
    together = alone + (1 - alone) * alone * vouched
    for members in rings.values():
        together[members] = (alone[members].mean() + alone[members].max()) / 2
    return together


def _with_one_truth(candidates: Sequence[Candidate], exact: Floats, right: Floats) -> Floats:
    """The chances of having the true constants, which a column's formulas must share out."""
    claims: dict[Name, dict[Any, float]] = {own.column.name: {} for own in candidates}
    for candidate, claim in zip(candidates, (exact * right).tolist(), strict=True):
        if formula := candidate.facts.get("formula"):
            own, key = claims[candidate.column.name], formula.constants
            own[key] = max(own.get(key, 0), claim)
    totals = {name: max(sum(own.values()), 1) for name, own in claims.items()}
    return exact / [totals[candidate.column.name] for candidate in candidates]


def _sequels(sure: Option, others: Sequence[Option]) -> list[Option]:
    """If only a code is surely repaired, the conversions of the other cells stay in doubt."""
    if not sure.candidate or sure.candidate.code != "missing_code":
        return []
    return [
        replace(option, candidate=replace(own, replaced={}))
        for option in others
        if (own := option.candidate) and own.steps and own.replaced == sure.candidate.replaced
        if option.chance >= NAMED
    ]


def _with_whole_exchanges(
    candidates: Sequence[Candidate], rings: Mapping[Any, list[int]], right: Floats, liked: Floats
) -> Floats:
    """The preferences, with each exchange first for all of its columns, or else negative."""
    liked, alone = liked.copy(), dict[Name, float]()
    for candidate, own in zip(candidates, liked.tolist(), strict=True):
        if candidate.origin is None:
            alone[candidate.column.name] = max(alone.get(candidate.column.name, 0), own)
    for ring, places in sorted(rings.items(), key=lambda item: -liked[item[1]].mean()):
        rivals = [alone.get(name, 0) for name in ring]
        # A sure repair of one of them is never given up for a doubtful exchange.
        wins = liked[places].mean() > np.mean(rivals) and int(liked[places[0]]) >= max(rivals) // 1
        wins &= right[places[0]] >= NAMED / 2
        liked[places] = 3 if wins else -1
        alone |= dict.fromkeys(ring if wins else (), 99.0)
    return liked


def _with_pairings(examination: Examination, verdict: Verdict) -> Verdict:
    pairings, measures = examination.pairings(verdict.name)
    if not pairings:
        return verdict
    chances, best = pairing_chances(shipped_judge(), measures), dict[str | None, int]()
    for at in np.argsort(-chances, kind="stable").tolist():
        best.setdefault(pairings[at].new, at)
    shares, least = measures["pair_share"], NAMED * max(verdict.chance, NAMED)
    best = {new: at for new, at in best.items() if chances[at] >= least}
    if any(pairings[at].old is None for at in best.values()):
        best.pop(None, None)  # A value for blank cells would reach the newly missing ones too.
    parts: dict[bool, list[int]] = {True: [], False: []}
    for chain in _chains(best, pairings):
        chance = np.average(chances[chain], weights=shares[chain] + 1e-9)
        # No code may be poured into one that is left as it came.
        moved = {pairings[at].new for at in chain}
        is_closed = all(
            measures["pair_has_come"][at] or pairings[at].old in moved
            or measures["pair_partner_stays"][at] == 0
            for at in chain
        )  # fmt: skip
        parts[bool(chance >= APPLIED)] += chain * is_closed

    def option(places: list[int]) -> Iterator[Option]:
        if places := sorted(places, key=lambda at: -shares[at]):
            chance = float(np.average(chances[places], weights=shares[places] + 1e-9))
            yield Option(
                chance, Measured(measures, places[0]), levels=dict(pairings[at] for at in places)
            )

    return replace(verdict, sure=next(option(parts[True]), None), doubtful=[*option(parts[False])])


def _chains(chosen: Mapping[str | None, int], pairings: Sequence[Pairing]) -> list[list[int]]:
    """Pairs stand or fall together if one takes the name that another leaves."""
    chains = {new: [at] for new, at in chosen.items()}
    for new, at in chosen.items():
        other = chains.get(pairings[at].old)
        if other is not None and other is not chains[new]:
            other += chains[new]
            chains |= {pairings[place].new: other for place in other}
    return list({id(chain): chain for chain in chains.values()}.values())


def _exchanged_levels(examination: Examination, suspects: Sequence[Verdict]) -> dict[Name, Verdict]:
    """An exchange is as likely as that each column is broken, and sound once read from the next."""
    types = examination.source.profile.schema.types
    barred = {*examination.numbers, *examination.fixed}
    tried = [v for v in suspects if v.is_named and v.name not in barred]
    columns = [examination.levels[verdict.name] for verdict in tried[:MOST_EXCHANGED]]
    if len(columns) < 2:
        return {}
    costs = np.array([[distance(to.source, own.target) for own in columns] for to in columns])
    costs += [[types[a.name].dtype != types[b.name].dtype for b in columns] for a in columns]
    found: dict[Name, Verdict] = {}
    for cycle in cycles(costs):
        moves = list(zip(cycle, (*cycle[1:], cycle[0]), strict=True))
        ring = tuple(columns[at].name for at in cycle)
        if found.keys() & set(ring) or any(
            costs[move] > costs[move[0], move[0]] / 2 for move in moves
        ):
            continue
        after = examination.of_exchanged_levels([(columns[i], columns[j]) for i, j in moves])
        sound = 1 - shipped_judge()["broken_levels"].chances(after)
        chance = float(np.mean(sound * [tried[at].broken for at in cycle]))
        for to, origin in moves:
            option = Option(chance, tried[to].measured, origin=columns[origin].name, partners=ring)
            sure, doubtful = (option, []) if chance >= APPLIED else (None, [option])
            found[columns[to].name] = replace(tried[to], sure=sure, doubtful=doubtful)
    return found


def _settle(
    examination: Examination, unsettled: set[Name], found: Mapping[Name, Verdict]
) -> list[Name]:
    """Settle the verdicts that do not lean on a surer one, and let the witnesses say so.

    Returns the columns that are to be judged again, since one that they go with has changed.
    """
    relations, settled = examination.relations, dict[Name, Verdict]()
    named = [v for name, v in found.items() if name in unsettled and v.is_named]
    for verdict in sorted(named, key=lambda own: (own.sure is None, -own.broken)):
        swaying = (
            other
            for other in settled.values()
            if not (other.sure and other.sure.keeps_order and verdict.sure)
        )
        if all(relations.tie(verdict.name, o.name, not o.sure) < WEAK_TIE for o in swaying):
            ring = verdict.exchange.partners if verdict.exchange else [verdict.name]
            settled |= {name: found[name] for name in ring if name in unsettled}
    unsettled.difference_update(settled)
    heard = {n: _cells(examination, n, v.sure) for n, v in settled.items() if n in relations}
    changed = [name for name, cells in heard.items() if cells is not None or relations.hears(name)]
    again = [
        name
        for name in relations.spans
        if name in unsettled and any(relations.tie(name, own, False) >= WEAK_TIE for own in changed)
    ]
    for name in changed:
        relations.dismiss(name) if heard[name] is None else relations.hear(name, heard[name])
    return again


def _cells(examination: Examination, name: Name, option: Option | None) -> Any:
    if option is None:
        return None
    cells = examination.relations.cells(name if option.origin is None else option.origin)
    if option.candidate:
        return option.candidate.of_rows(cells)
    spellings, arrived = examination.levels[name].spellings, level_cells(cells)
    names = [spellings.get(level, level) for level in arrived.names]
    images = [option.levels.get(level, level) for level in (*names, None)]
    if isinstance(cells, Levels):
        return Levels.of(np.arange(len(images))[arrived.codes], images)
    return np.array([np.nan if n is None else level_number(n) for n in images])[arrived.codes]

"""For each of the model's columns, the arriving column and the rule that reproduce its old cells.

Rules are fitted twice. The first fit shows which pairs are mispaired, since those miss in many
columns at once, and the second leaves them out.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from sourceward._data.column_profile import NumberProfile, profile_numbers
from sourceward._data.levels import factorize, level_number
from sourceward._data.numerals import MARKS
from sourceward._data.schema import Name
from sourceward._data.table import Table
from sourceward._errors import InputError
from sourceward._fit.repair.declared import Found
from sourceward._fit.repair.judge import APPLIED, NAMED
from sourceward._fit.repair.pairs.codes import cut_rules, table_rules
from sourceward._fit.repair.pairs.formulas import NumberRules
from sourceward._fit.repair.pairs.rules import New, Old, Rule, Trial, as_names
from sourceward._fit.repair.pairs.settling import Fit, settled
from sourceward._fit.repair.survey import Survey
from sourceward._fit.repair.texts import UnreadableText, units_read_by
from sourceward._running import progress
from sourceward._runtime.steps import Repair
from sourceward._runtime.steps.parse import Parse
from sourceward._value import Floats, Integers

FOLDS, SCREENED, COMPARED_ROWS = 5, 3, 1_000
# The prior chances that a column comes from where it is expected, and that a pair is mispaired.
AS_EXPECTED, MISPAIRED = 0.98, 0.1
# The prior chance that the right column has no rule at all, as when it has lost its cells.
NO_RULE = 0.1
# The prior odds of an origin that feeds another column too, against one that is spare.
SHARED = 0.1
MOST_MISPAIRED = 0.4
# A rule proves its origin if it reproduces this share. Otherwise that may be only a relative.
PROVEN = 0.9


class ParallelRun(NamedTuple):
    """`found` holds each column's chain and why. `fits` are of the columns that were learned."""

    old: Table
    is_paired: Any
    fits: Mapping[Name, Fit]
    found: Mapping[Name, tuple[Sequence[Repair], Found]]


def parallel_run(survey: Survey, old: Table, new: Table, seed: int) -> ParallelRun:
    progress("Learning from the pairs")
    with np.errstate(all="ignore"):
        search, everyone = _Search(survey, old, new), np.arange(old.n_rows)
        first = {
            name: search.best(name, everyone, PROVEN - 1.5 * MISPAIRED, {})
            for name in search.columns
        }
        is_paired = _well_paired(
            [_held_out(fit, everyone, seed) for fit in first.values() if fit and fit.saving > 0],
            old.n_rows,
        )
        rows = np.flatnonzero(is_paired)
        taken = {fit.new.origin: n for n, fit in first.items() if fit and fit.chance >= APPLIED}
        fits = {name: search.best(name, rows, PROVEN, taken) for name in first}
        fits = {name: fit and search.with_a_fallback(fit, rows) for name, fit in fits.items()}
        tested = {
            name: fit._replace(held_out=_held_out(fit, rows, seed))
            for name, fit in fits.items()
            if fit and fit.chance >= NAMED
        }
        found = settled(survey, tested, rows)
    others = [name for name in survey.declared.schema.features if name not in found]
    return ParallelRun(old, is_paired, tested, survey.completed(others) | found)


@dataclass(frozen=True)
class _Search:
    survey: Survey
    old: Table
    new: Table

    @cached_property
    def columns(self) -> dict[Name, Old]:
        """Declared repairs are not learned again, and neither are times or blocks."""
        profile, declared = self.survey.source.profile, self.survey.declared
        closed = {*declared.closed, *(n for own in declared.at_sites.values() for n in own)}
        found = {}
        for name, kind in profile.schema.features.items():
            if (
                name in closed
                or name not in profile.schema.types
                or len(declared.inputs_of(name)) > 1
            ):
                continue
            column = profile.schema.types[name]
            if kind == "number":
                found[name] = Old(column, profile[name], self.old.measured(column))
            elif kind == "category":
                found[name] = Old(column, profile[name], as_names(self.old.column(column)))
        return found

    @cached_property
    def origins(self) -> list[Name]:
        kinds = self.survey.target.profile.schema.features
        return [
            n
            for n in self.survey.usable
            if n in self.new.names and kinds[n] in ("number", "category")
        ]

    @cached_property
    def readings(self) -> Any:
        return cache(lambda origin: list(self._readings(origin)))

    def _readings(self, origin: Name) -> Iterator[New]:
        """Where the cells leave the decimal mark in doubt, the pairs choose."""
        summary, levels = self.survey.target.profile[origin], self.new.levels(origin)
        if isinstance(summary, NumberProfile):
            yield New(origin, summary, as_names(levels), self.new.floats(origin), summary)
            return
        yield New(origin, summary, as_names(levels))
        if self.survey.target.profile.schema.types[origin].dtype != "text":
            own = profile_numbers(np.array([*map(level_number, summary.names)]), summary.weights)
            yield New(origin, summary, as_names(levels), self.new.floats(origin), own)
        if (written := self.survey.written(origin)) is None:
            return
        for mark in (self.survey.decimal, *MARKS):
            try:
                step = written.settled(Parse(decimal=mark))
            except UnreadableText:
                continue
            numbers, spread = step.numbers(levels)[0][levels.codes], written.as_numbers(step)
            reading, units = [Parse(decimal=mark, units=step.as_parse().units)], units_read_by(step)
            yield New(origin, summary, as_names(levels), numbers, spread, reading, units)
            if mark == self.survey.decimal:
                return

    @cached_property
    def _dependence(self) -> Floats:
        """Between each old column and each new one, the correlation of how alike two rows are."""
        first, second = np.random.default_rng(0).integers(self.old.n_rows, size=(2, COMPARED_ROWS))
        first, second = first[first != second], second[first != second]

        def alike(cells: Any) -> Floats:
            if cells.dtype == object:
                codes = factorize(cells).codes
                found = 1.0 * (codes[first] == codes[second])
            else:
                ranks = np.searchsorted(np.sort(cells), cells)
                found = -1.0 * np.abs(ranks[first] - ranks[second])
            return (found - found.mean()) / (found.std() or 1)

        old = np.array([alike(column.cells) for column in self.columns.values()])
        sides = [
            [
                alike(o.names if o.numbers is None else o.numbers)
                for o in (self.readings(n)[0], self.readings(n)[-1])
            ]
            for n in self.origins
        ]
        return np.einsum("ir,jkr->ijk", old, np.array(sides), optimize=True).max(axis=2)

    def priors(self, name: Name, taken: Mapping[Name, Name]) -> dict[Name, float]:
        """The chance of each origin that is worth a trial, before the pairs are heard. `taken`
        gives the column that some origins are known to feed."""
        survey = self.survey
        if name in survey.declared.given or not self.origins:
            return {n: 1.0 for n in [survey.present.get(name)] if n in self.origins}
        likely = {m.origin: m.chance for m in survey.matches.get(name, ())[:SCREENED]}
        likely |= {survey.present[name]: AS_EXPECTED} if name in survey.present else {}
        weights = np.array([1 if taken.get(n, name) == name else SHARED for n in self.origins])
        # Half of the doubt is left for a column that arrives nowhere.
        rest = max(1 - sum(likely.values()), 1 - AS_EXPECTED) / 2 * weights / max(weights.sum(), 1)
        dependence = self._dependence[self._places[name]]
        tried = {*np.argsort(-dependence)[:SCREENED], *np.lexsort((-dependence, -weights))[:2]}
        found = {n: likely.get(n, 0) + rest[at] for at, n in enumerate(self.origins)}
        listed = {*likely, *(self.origins[at] for at in tried)}
        return {n: found[n] for n in sorted(found, key=lambda n: -found[n]) if n in listed}

    @cached_property
    def _places(self) -> dict[Name, int]:
        return {name: at for at, name in enumerate(self.columns)}

    def best(
        self, name: Name, rows: Integers, proven: float, taken: Mapping[Name, Name]
    ) -> Fit | None:
        """With the posterior chance that its origin is the right one."""
        priors, fits, odds = self.priors(name, taken), list[Fit](), []
        for origin, prior in priors.items():
            fits.append(fit := self._fit(name, origin, rows))
            odds.append(np.log(prior) + np.logaddexp(fit.saving + np.log(1 / NO_RULE - 1), 0))
            # No other column could do better than one that is expected and reproduces them all.
            if prior > APPLIED and fit.saving > 0 and fit.reproduced_share(rows) >= proven:
                break
        if not fits:
            return None
        # A column that arrives nowhere is as one that has no rule.
        nowhere = np.log(max(1 - sum(priors.values()), 1e-3))
        fit = fits[int(np.argmax(odds))]
        chance = float(np.exp(max(odds) - np.logaddexp.reduce([nowhere, *odds])))
        if fit.reproduced_share(rows) < proven:
            chance = min(chance, max(float(priors[fit.new.origin]), NAMED))
        # What arrives under the column's own name is given up only for what is sure.
        for own in fits:
            if own.new.origin == self.survey.present.get(name) and (chance < APPLIED or own is fit):
                return own._replace(chance=1.0)
        return fit._replace(chance=chance)

    def _fit(self, name: Name, origin: Name, rows: Integers) -> Fit:
        old, readings = self.columns[name], self.readings(origin)
        fits = (Fit(old, new, *best) for new in readings if (best := best_rule(old, new, rows)))
        return max(fits, key=lambda fit: fit.saving, default=Fit(old, readings[0]))

    def with_a_fallback(self, fit: Fit, rows: Integers) -> Fit:
        """A new system may keep one thing in either of two columns."""
        new = fit.new
        gaps = rows[pd.isna(new.names[rows]) & ~pd.isna(fit.old.names[rows])]
        if new.numbers is None or len(gaps) < 2 or fit.old.type.name in self.survey.declared.given:
            return fit
        for other in (self.readings(name)[-1] for name in self.origins if name != new.origin):
            marks = [[parse.decimal for parse in own.reading] for own in (new, other)]
            if other.numbers is None or np.isfinite(other.numbers[gaps]).sum() < 2:
                continue
            # Both must be read alike, and neither may be another column of the model's.
            is_alike = marks[0] == marks[1] or {*marks[0], *marks[1]} == {"point"}
            is_alike = is_alike and (new.units == other.units or not (new.units and other.units))
            is_spare = other.origin not in self.survey.present.values()
            if not (is_alike and is_spare):
                continue
            is_gap = pd.isna(new.names)
            names, numbers = (
                np.where(is_gap, other.names, new.names),
                np.where(is_gap, other.numbers, new.numbers),
            )
            reading = new.reading or other.reading
            joined = replace(
                new, names=names, numbers=numbers, reading=reading, others=(other.origin,)
            )
            best = best_rule(fit.old, joined, rows, "formula")
            if best and best[1] > fit.saving + np.log(len(self.origins) / MISPAIRED):
                return fit._replace(new=joined, rule=best[0], saving=best[1])
        return fit


def best_rule(
    old: Old, new: New, rows: Integers, kind: str | None = None
) -> tuple[Rule, float] | None:
    """With what it saves. Only one of that `kind` of rule is fitted, if one is given."""
    rules: list[Rule] = []
    if new.numbers is not None and old.is_number and kind in (None, "same", "formula", "curve"):
        rules += NumberRules(old, new, rows)
    if kind in (None, "cut"):
        rules += cut_rules(old, new, rows)
    if not new.reading and kind in (None, "table", "shuffled"):
        rules += table_rules(old, new, rows)
    return max(((rule, rule.saving(rows)) for rule in rules), key=lambda own: own[1], default=None)


def _held_out(fit: Fit, rows: Integers, seed: int) -> Trial:
    """Of all the pairs. Each of these rows is tried by a rule that was fitted without it."""
    everyone = np.arange(len(fit.old.cells))
    if fit.rule is None:
        nothing = np.zeros(len(everyone), bool)
        return Trial(fit.old.cells, nothing, nothing, np.ones(len(everyone)), nothing)
    found = Trial(*map(np.array, fit.rule.trial(everyone)))
    folds = np.array_split(np.random.default_rng(seed).permutation(rows), FOLDS)
    for fold in folds if fit.rule.cost > 0 else ():
        if best := best_rule(fit.old, fit.new, np.setdiff1d(rows, fold), fit.rule.kind):
            for whole, part in zip(found, best[0].trial(fold), strict=True):
                whole[fold] = part
        else:
            found.hit[fold] = found.reproduced[fold] = found.known[fold] = False
    return found


def _well_paired(trials: Sequence[Trial], n_rows: int) -> Any:
    """Which pairs are more likely of one entity than of two, by expectation and maximisation."""
    chances = np.ones(n_rows)
    for _ in range(5):
        odds = np.full(n_rows, np.log((1 - MISPAIRED) / MISPAIRED))
        for trial in trials:
            weights = chances * trial.known
            missed = (weights @ ~trial.hit + 0.5) / (weights.sum() + 1)
            odds += np.log((1 - missed) * trial.hit / trial.chances + missed) * trial.known
        chances = 1 / (1 + np.exp(-odds))
    if not trials or np.mean(chances < 0.5) > MOST_MISPAIRED:
        raise InputError(
            "The old and the new rows of `paired=` do not seem to be of the same entities, since "
            "next to nothing in one follows from the other. Join them by their key, so that they "
            "go row by row."
        )
    return chances >= 0.5

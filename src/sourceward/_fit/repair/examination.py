"""Measure the columns of two domains, and the candidates that are proposed for them."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from sourceward._data.column_profile import LARGEST, LevelProfile
from sourceward._data.domain import Domain
from sourceward._data.schema import Name
from sourceward._data.table_profile import effective_rows, is_identifier
from sourceward._fit.repair.candidate_measures import against_others, among_rivals, by_themselves
from sourceward._fit.repair.measures import (
    Measures,
    joined,
    levels,
    numbers,
    stacked,
    taken,
)
from sourceward._fit.repair.measures.levels import LevelColumn
from sourceward._fit.repair.measures.numbers import NumberColumn
from sourceward._fit.repair.measures.relations import MAX_WITNESSES, RELATION_MEASURES, Relations
from sourceward._fit.repair.proposers import Candidate, proposers
from sourceward._fit.repair.proposers.pairings import Pairing, propose_pairings
from sourceward._fit.repair.stated_units import Stated, header_units
from sourceward._value import Floats

# So many columns are measured in one go, which bounds the memory.
AT_ONCE = 500


class Examination:
    """Both domains have the source's schema. The columns in `left_out` are not even witnesses.

    A short list of whole numbers is both among the `numbers` and among the `levels`. A column's
    units are read from its name, unless they are `stated`. One in `fixed` changes places with none.
    """

    def __init__(
        self,
        source: Domain,
        target: Domain,
        left_out: Collection[Name | None] = (),
        stated: Mapping[Name, Stated] | None = None,
        fixed: Collection[Name] = (),
    ) -> None:
        self.source, self.target, self.fixed = source, target, fixed
        self.numbers: dict[Name, NumberColumn] = {}
        self.levels: dict[Name, LevelColumn] = {}
        profiles = source.profile, target.profile
        rows = effective_rows(profiles[0]), effective_rows(profiles[1])
        for name, kind in source.profile.schema.features.items():
            old, new = (profile[name] for profile in profiles)
            if kind not in ("number", "category") or name in left_out or old.n_distinct < 2:
                continue
            if not isinstance(old, LevelProfile):
                units = (stated or {}).get(name) or Stated(header_units(name)[0])
                column = NumberColumn.of(name, old, new, rows)
                self.numbers[name] = replace(column, stated=units) if any(units) else column
                if levels.may_be_codes(old, new):
                    codes = levels.as_levels(old), levels.as_levels(new)
                    self.levels[name] = LevelColumn(name, *codes, rows, holds_numbers=True)
            elif not is_identifier(name, *profiles):
                self.levels[name] = LevelColumn.of(name, old, new, rows)
        self._places = [
            {name: at for at, name in enumerate(s)} for s in (self.numbers, self.levels)
        ]
        self._proposed: dict[Name, tuple[list[Candidate], Measures]] = {}

    @cached_property
    def _alone(self) -> tuple[Measures, Measures]:
        """Of the numbers and of the levels, each column by itself."""
        columns, parts = list(self.numbers.values()), []
        for start in range(0, len(columns), AT_ONCE):
            some = columns[start : start + AT_ONCE]
            as_is = numbers.reading_measures(some, numbers.probes(some))
            parts.append(numbers.column_measures(some) | as_is)
        return joined(parts), levels.column_measures(list(self.levels.values()))

    @cached_property
    def _moved(self) -> dict[Name, tuple[float, float, float]]:
        """Each column's shift, how far it is written otherwise, and its share of unknown cells."""
        found = {}
        for places, measures in reversed(list(zip(self._places, self._alone, strict=True))):
            for name, at in places.items():
                shift, rewritten, outside = (
                    measures[n][at] for n in ("shift", "rewritten", "outside")
                )
                found[name] = shift, min(rewritten, 1.0), outside
        return found

    @cached_property
    def _all_moved(self) -> Floats:
        return np.nan_to_num(np.array(list(self._moved.values())))

    @cached_property
    def relations(self) -> Relations:
        """On a wide table, the witnesses are the most and the least shifted columns."""
        names = [name for name in self.source.profile.schema.features if name in self._moved]
        by_shift = sorted(names, key=lambda name: np.nan_to_num(self._moved[name][0]))
        chosen = {*by_shift[: MAX_WITNESSES // 2], *by_shift[-MAX_WITNESSES // 2 :]}
        moved = {name: self._moved[name][:2] for name in names if name in chosen}
        return Relations(self.source, self.target, moved)

    def of_numbers(self, names: Sequence[Name]) -> Measures:
        found = taken(self._alone[0], [self._places[0][name] for name in names])
        rows = stacked(
            [self._of_rows(n, v) for n, v in zip(names, found["spike_value"], strict=True)]
        )
        # A feed from another country has other units in many columns.
        everyone, own = (np.nan_to_num(m["units_gain"]).clip(0, 2) for m in (self._alone[0], found))
        found["others_units_gain"] = everyone.sum() - own
        found["others_units_loss"] = np.sum(self._alone[0]["units_gain"] < -1) - 1.0 * (
            found["units_gain"] < -1
        )
        for name in ("stretch", "spread_change", "drift_size", "shape"):
            usual = _of_the_others(np.nan_to_num(self._alone[0][name]), found[name], 0.7)
            found[f"{name}_lead"] = np.log((found[name] + 0.03) / (usual + 0.03))
        return found | rows | self._among_others(names)

    def of_levels(self, names: Sequence[Name]) -> Measures:
        found = taken(self._alone[1], [self._places[1][name] for name in names])
        return found | self._among_others(names)

    def of_exchanged_levels(self, moves: Sequence[tuple[LevelColumn, LevelColumn]]) -> Measures:
        """Of each first column, read from the second. Their relations are taken as unknown."""
        read = [LevelColumn.of(to.name, to.source, own.target, to.rows) for to, own in moves]
        found = self._among_others([column.name for column in read])
        found |= dict.fromkeys(RELATION_MEASURES, np.full(len(read), np.nan))
        return found | levels.column_measures(read)

    def _of_rows(self, name: Name, spike: float) -> dict[str, float]:
        """Stuck cells are on any rows. Those of a real spike are alike in the other columns."""
        found: dict[str, Any] = dict.fromkeys(
            ("infinite", "spike_rows_gap", "spike_rows_spread"), np.nan
        )
        samples, relations = (self.source.sample, self.target.sample), self.relations
        if all(sample is not None and sample.n_rows for sample in samples):
            old, new = (
                np.mean(np.abs(sample.floats(name)) > LARGEST) if sample and profile.missing else 0
                for sample, profile in zip(samples, self.numbers[name].whole, strict=True)
            )
            found["infinite"] = new - old
        if name in relations and 5 <= (at := relations.cells(name) == spike).sum() < len(at) - 5:
            predicted = relations.predicted(name)[0]
            own = relations.target[at.argmax(), relations.spans[name].start]
            found["spike_rows_gap"] = predicted[at].mean() / predicted.std() * np.sign(own)
            found["spike_rows_spread"] = predicted[at].std() / predicted[~at].std()
        return found

    def _among_others(self, names: Sequence[Name]) -> Measures:
        """A table in which everything moved excuses more."""
        found, everyone = self.relations.measures(names), self._all_moved
        own, n_others = np.nan_to_num([self._moved[name] for name in names]), len(everyone) - 1
        for word, rank in (("least", 0.1), ("usual", 0.5), ("large", 0.8), ("largest", 1.0)):
            found[f"others_{word}_shift"] = _of_the_others(everyone[:, 0], own[:, 0], rank)
        means = (everyone.sum(axis=0) - own) / n_others
        found |= {"others_rewritten": means[:, 1], "others_outside": means[:, 2]}
        are_plain = [(rows[:, 1] > 0.6) & (rows[:, 2] > 0.9) for rows in (everyone, own)]
        found["others_plainly_broken"] = are_plain[0].sum() - 1.0 * are_plain[1]
        lost = found["agreement_lost"]
        usual = _of_the_others(self.relations.agreements_lost, lost, 0.7)
        found["agreement_lost_lead"] = np.log((lost.clip(0) + 0.03) / (usual.clip(0) + 0.03))
        found["shift_lead"] = own[:, 0] - found["others_large_shift"]
        return found | {"n_others": np.full(len(names), np.log1p(n_others))}

    def candidates(self, names: Sequence[Name]) -> tuple[list[Candidate], Measures]:
        """For these number columns, of which the likeliest to be broken come first."""
        columns, kinds = [self.numbers[name] for name in names], proposers()
        fresh = {
            column.name: [candidate for kind in kinds for candidate in kind.propose(column)]
            for column in columns
            if column.name not in self._proposed
        }
        measures, start = by_themselves([c for own in fresh.values() for c in own]), 0
        for name, own in fresh.items():
            self._proposed[name] = own, taken(measures, slice(start, start := start + len(own)))
        alone = [candidate for name in names for candidate in self._proposed[name][0]]
        shared = [c for kind in kinds for c in kind.propose_together(columns, alone)]
        shared = [c for c in shared if c.origin is None or set(c.partners).isdisjoint(self.fixed)]
        if not (found := [*alone, *shared]):
            return [], {}
        parts = [*(self._proposed[name][1] for name in names), by_themselves(shared)]
        after = joined([part for part in parts if part]) | against_others(found, self.relations)
        places = np.array([names.index(candidate.column.name) for candidate in found])
        before = taken(self.of_numbers(names), places)
        after |= among_rivals(found, places, before, after)
        return found, before | {f"after_{name}": values for name, values in after.items()}

    def pairings(self, name: Name) -> tuple[list[Pairing], Measures]:
        column = self.levels[name]
        if not column.new:
            return [], {}
        found, measures = propose_pairings(column, self.relations)
        before = taken(self.of_levels([name]), [0] * len(found))
        return found, before | {f"pair_{name}": values for name, values in measures.items()}


def _of_the_others(everyone: Floats, own: Floats, rank: float) -> Floats:
    """For each of `own`, that quantile of `everyone` but itself."""
    ordered = np.append(np.sort(everyone), [np.nan] * 2)
    at = round(rank * max(len(everyone) - 2, 0))
    return ordered[at + (ordered[at] >= own)]

"""Both domains, as the steps found so far leave them."""

import dataclasses
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from operator import is_not

from msgspec.structs import replace

from sourceward._data.column_profile import chance_distance, distance
from sourceward._data.domain import Domain, rows_of
from sourceward._data.privacy import Privacy
from sourceward._data.schema import Name
from sourceward._data.table import Table
from sourceward._data.table_profile import TableProfile, effective_rows
from sourceward._errors import InputError
from sourceward._fit.filling import fit_fill
from sourceward._fit.settings import Settings
from sourceward._fit.transports import Transports, asked_for
from sourceward._runtime.plan import Plan
from sourceward._runtime.steps import RowStep
from sourceward._runtime.steps.recode import declared_levels
from sourceward._runtime.summaries import as_read, prepared_profile

# On wider tables, the model is tried with only this many of the most shifted columns.
MAX_TRIED_COLUMNS = 300
# The chance that any column of two like domains is taken for shifted.
SHIFT_RISK = 0.01
REPAIRED_ROWS = 4_000


@dataclass(frozen=True)
class Problem:
    """`plan` holds the steps that name and prepare the `arriving` rows, and no later ones.

    `must_map` are the columns whose maps the user declared. `maps` are given once they are chosen.
    A parallel run has shown all that the `settled` columns need.
    """

    source: Domain
    arriving: Domain
    settings: Settings
    plan: Plan
    must_map: Collection[Name] = ()
    maps: Mapping[Name, RowStep] | None = None
    settled: Collection[Name] = ()

    def after(self, steps: Sequence[RowStep]) -> "Problem":
        # All that is ever found in a closed column is how a file spelled what arrives in it.
        closed = {*self.plan.declared, *self.settled}
        before = [step for step in steps if step.column in closed]
        later = [step for step in steps if step.column not in closed]
        plan = replace(self.plan, row_steps=(*before, *self.plan.row_steps, *later))
        return dataclasses.replace(self, plan=plan) if steps else self

    @cached_property
    def as_read(self) -> Domain:
        """The arriving rows, with numbers read from their text and parts joined."""
        return as_read(self.plan, self.arriving)

    @cached_property
    def target(self) -> Domain:
        """The arriving rows once prepared, under the model's schema."""
        profile, sample = self.as_read.profile, self.arriving.sample
        if not self.plan.row_steps and self.plan.arriving_schema is None:
            return self.arriving
        prepared = sample and self.plan.prepare(sample).compact(self.plan.schema)
        return Domain(prepared_profile(self.plan, profile), prepared)

    @cached_property
    def repaired_rows(self) -> Table | None:
        if self.maps is None or self.target.sample is None:
            return None
        plan = Plan(self.plan.schema, self.plan.row_hash, tuple(self.maps.values()))
        return plan.finish(rows_of(self.target, REPAIRED_ROWS))

    @property
    def seed(self) -> int:
        return self.settings.seed

    @cached_property
    def asked(self) -> set[Name]:
        asked = asked_for(self.plan.schema, self.settings.columns) | set(self.must_map)
        return asked - {self.settings.score_column}

    @cached_property
    def privacy(self) -> Privacy:
        steps = (s for s in self.plan.row_steps if s.column in self.plan.declared)
        profiles = [self.source.profile, self.target.profile]
        profiles += [] if self.target is self.arriving else [self.as_read.profile]
        coded = self.settings.coded
        coded |= {name for name, origin in self.plan.origins.items() if origin in coded}
        return Privacy(profiles, declared_levels(steps), coded)

    @cached_property
    def shown(self) -> tuple[TableProfile, TableProfile]:
        """What may be saved of the source and the target. All that is saved is fitted to these."""
        return self.privacy.shown(self.source.profile), self.privacy.shown(self.target.profile)

    @cached_property
    def transports(self) -> Transports:
        profiles = self.source.profile, self.target.profile
        shown = self.shown if self.settings.is_saved else profiles
        return Transports(profiles, shown, self.settings, self.asked, self.plan.declared)

    @property
    def obstacles(self) -> dict[Name, str]:
        return self.transports.obstacles

    def transport(self, column: Name) -> RowStep:
        if column not in self.transports:
            raise InputError(f"Column {column!r} cannot be transported: {self.obstacles[column]}.")
        return self.transports[column]

    def fill(self, column: Name) -> RowStep:
        return fit_fill(column, self.source, self.shown, self.repaired_rows, self.seed)

    @cached_property
    def undeclared(self) -> list[Name]:
        """The mappable columns that are the fit's to decide."""
        declared = {*self.plan.declared, *self.settled}
        return [name for name in self.transports if name not in declared]

    @cached_property
    def shifts(self) -> dict[Name, float]:
        source, target = self.source.profile, self.target.profile
        # Most columns are the very same after a step, and a wide table has many.
        known = self.arriving.memory.setdefault("shifts", {})
        for name, old in source.by_name.items():
            if old and any(map(is_not, known.get(name, [None]), (old, target[name]))):
                known[name] = old, target[name], distance(old, target[name])
        return {name: 0.0 if source[name] is None else known[name][2] for name in source.by_name}

    @cached_property
    def chance_shifts(self) -> dict[Name, float]:
        """For each mappable column, the shift that chance alone could give."""
        profiles, names = (self.source.profile, self.target.profile), self.transports
        rows = {name: [effective_rows(profile, name) for profile in profiles] for name in names}
        return {
            n: chance_distance(profiles[0][n], rows[n][0], rows[n][1], SHIFT_RISK / len(names))
            for n in names
        }

    def is_shifted(self, name: Name) -> bool:
        return self.shifts[name] > self.chance_shifts[name]

    @cached_property
    def most_shifted(self) -> list[Name]:
        """The undeclared columns worth a model call, in the table's order."""
        ranked = sorted(self.undeclared, key=lambda name: -self.shifts[name])
        chosen = set(ranked[:MAX_TRIED_COLUMNS])
        return [name for name in self.undeclared if name in chosen]

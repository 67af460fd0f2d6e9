"""All that an adapter knows. It holds no model."""

from functools import cached_property

from sourceward._models.outputs import Output
from sourceward._profiles.distances import Summary
from sourceward._profiles.levels import LevelProfile
from sourceward._profiles.synthetic import synthetic_rows
from sourceward._profiles.table_profile import SUMMARY_TYPES
from sourceward._results.findings import Findings
from sourceward._steps.plan import Plan
from sourceward._steps.step import Repair
from sourceward._steps.transport import MapLevels
from sourceward._tables.schema import Name, Schema
from sourceward._tables.table import Table
from sourceward._value import Floats, Value, require

PROBE_ROWS = 32
# The rows whose scores are kept as quantiles, for the report and for `check`.
ROWS_TO_DESCRIBE = 3_000


class Fitted(Value, frozen=True):
    """`fingerprint` is the model's scores for `probe_rows`, by which it is recognised."""

    plan: Plan
    findings: Findings
    output: Output | None = None
    fingerprint: Floats | None = None

    def __post_init__(self) -> None:
        kinds = {n: {SUMMARY_TYPES[kind]} for n, kind in self.schema.features.items()}
        found = {c.name: {type(c.source), type(c.target)} for c in self.findings.columns}
        require(found == kinds, "the findings do not match the columns")
        require(set(self.plan.absent) <= set(self.plan.adapted), "an absent column is not filled")
        for step in self.plan.score_steps:
            step.check(self.schema, self.output.width if self.output else 0)

    @property
    def schema(self) -> Schema:
        return self.plan.schema

    @property
    def repairs(self) -> dict[Name, list[Repair]]:
        steps = self.plan.by_column
        return {name: [step.as_repair(self.schema) for step in steps[name]] for name in steps}

    @property
    def suggestions(self) -> dict[Name, list[Repair]]:
        """Each with the column's repairs that are in force, which declaring it would replace."""
        in_force = self.repairs
        return {
            column.name: sorted(
                [*in_force.get(column.name, ()), *column.suggestion.repairs],
                key=lambda repair: repair._stage,
            )
            for column in self.findings.columns
            if column.suggestion
        }

    @cached_property
    def source_summaries(self) -> dict[Name, Summary | None]:
        return {column.name: column.source for column in self.findings.columns}

    @cached_property
    def arriving_summaries(self) -> dict[Name, Summary | None]:
        """Of the fitted target, by arriving column."""
        origins = ((self.plan.origins.get(c.name, c.name), c) for c in self.findings.columns)
        return {name: c.arriving or c.target for name, c in origins if name is not None}

    @cached_property
    def seen_levels(self) -> dict[Name, set[str]]:
        """By the model's column, every prepared level that fitting saw, as far as it was kept."""
        known = {}
        for column in self.findings.columns:
            if isinstance(column.source, LevelProfile) and isinstance(column.target, LevelProfile):
                levels = {*column.source.names, *column.target.names}
                if isinstance(step := self.plan.maps.get(column.name), MapLevels):
                    levels.update(step.map.origins, step.map.images)
                if declared := self.schema.types.get(column.name):
                    levels.update(declared.levels or ())
                known[column.name] = levels
        return known

    @cached_property
    def arriving_levels(self) -> dict[Name, set[str]]:
        """The same by arriving column, with the levels that its steps were made for."""
        known = {}
        for name, origin in self.plan.origins.items():
            if origin is not None and self.plan.arriving.types[origin].kind == "category":
                own = getattr(self.arriving_summaries.get(origin), "names", ())
                known[origin] = self.plan.expected_levels(origin).union(
                    own, self.seen_levels.get(name, ())
                )
        return known

    def probe_rows(self) -> Table:
        return synthetic_rows(self.schema, self.source_summaries, PROBE_ROWS)

"""All that an adapter knows. It holds no model."""

from functools import cached_property
from typing import Any

import numpy as np
from msgspec.structs import replace

from sourceward._data.column_profile import LevelProfile, Summary
from sourceward._data.domain import synthetic_rows
from sourceward._data.schema import Name, Schema
from sourceward._data.table import Table
from sourceward._data.table_profile import SUMMARY_TYPES
from sourceward._models.outputs import Output
from sourceward._runtime.findings import ColumnFinding, Findings
from sourceward._runtime.steps.keep import Keep
from sourceward._runtime.steps.plan import Plan
from sourceward._runtime.steps.step import Repair
from sourceward._runtime.steps.transport import MapLevels
from sourceward._value import Floats, Value, require

PROBE_ROWS = 32
# The rows whose scores are kept as quantiles, for the report and for `check`.
ROWS_TO_DESCRIBE = 3_000


class Stamp(Value, frozen=True):
    """The day of a fit in UTC, and the release that made it. With no time of day, runs of one
    fit on one day save the same file."""

    date: str
    version: str


class Fitted(Value, frozen=True):
    """`fingerprint` is the model's scores for `probe_rows`, by which it is recognised. If the
    model refused some of those, `probed` lists the others.

    The findings of the `sites` leave out the source, which the pooled ones hold.
    """

    plan: Plan
    findings: Findings
    output: Output | None = None
    fingerprint: Floats | None = None
    sites: dict[str, Findings] | None = None
    stamp: Stamp | None = None
    probed: tuple[int, ...] | None = None

    def __post_init__(self) -> None:
        kinds = {n: {SUMMARY_TYPES[kind]} for n, kind in self.schema.features.items()}
        found = {c.name: {type(c.source), type(c.target)} for c in self.findings.columns}
        require(found == kinds, "the findings do not match the columns")
        require(set(self.plan.absent) <= set(self.plan.adapted), "an absent column is not filled")
        for step in self.plan.score_steps:
            step.check(self.schema, self.output.width if self.output else 0)
        require(set(self.probed or ()) <= set(range(PROBE_ROWS)), "a probed row is unknown")
        names = self.plan.sites.names if self.plan.sites else ()
        require(set(self.sites or names) == set(names), "the findings do not match the sites")
        for site in (self.sites or {}).values():
            found = {c.name: {type(c.target)} for c in site.columns}
            require(found == kinds, "a site's findings do not match the columns")

    @property
    def schema(self) -> Schema:
        return self.plan.schema

    @cached_property
    def by_site(self) -> dict[str, "Fitted"]:
        """Each site's row steps and findings."""
        pooled = {column.name: column for column in self.findings.columns}

        def completed(column: ColumnFinding) -> ColumnFinding:
            whole = pooled[column.name]
            return replace(column, source=whole.source, effect=whole.effect)

        def at(site: str, own: Findings) -> Fitted:
            findings = replace(own, columns=tuple(map(completed, own.columns)))
            return Fitted(self.plan.route_of(site), findings, self.output)

        return {site: at(site, own) for site, own in (self.sites or {}).items()}

    @property
    def repairs(self) -> dict[Name, Any]:
        """A column whose repairs differ between sites has a dict of them. None is all others."""
        usual = _chains(self.plan.routes[0])
        found: dict[Name, Any] = dict(usual)
        for site in self.sites or ():
            own = _chains(self.plan.route_of(site))
            for name in (name for name in usual | own if own.get(name) != usual.get(name)):
                found[name] = _by_site(found.get(name)) | {site: own.get(name, [Keep()])}
        return found

    @property
    def suggestions(self) -> dict[Name, Any]:
        """Each with the column's repairs that are in force, which declaring it would replace."""
        in_force, found = self.repairs, dict[Name, Any]()
        for site, own in self.by_site.items():
            for name, chain in own.suggestions.items():
                found[name] = _by_site(found.get(name, in_force.get(name))) | {site: chain}
        return found | {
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
    def prepared_summaries(self) -> dict[Name, Summary | None]:
        """Of the fitted target, by the model's column, before any map."""
        return {column.name: column.target for column in self.findings.columns}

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
                for route in self.plan.routes:
                    if isinstance(step := route.maps.get(column.name), MapLevels):
                        levels.update(step.map.origins, step.map.images)
                if declared := self.schema.types.get(column.name):
                    levels.update(declared.levels or ())
                known[column.name] = levels
        return known

    @cached_property
    def arriving_levels(self) -> dict[Name, set[str]]:
        """The same by arriving column, with the levels that its steps were made for."""
        known: dict[Name, set[str]] = {}
        pairs = dict.fromkeys(pair for route in self.plan.routes for pair in route.origins.items())
        for name, origin in pairs:
            if origin is not None and self.plan.arriving.types[origin].kind == "category":
                own = getattr(self.arriving_summaries.get(origin), "names", ())
                known[origin] = self.plan.expected_levels(origin).union(
                    own, self.seen_levels.get(name, ()), known.get(origin, ())
                )
        if (sites := self.plan.sites) and sites.column.kind == "category":
            known[sites.column.name] = {*known.get(sites.column.name, ()), *sites.names}
        return known

    def probe_rows(self) -> Table:
        rows = synthetic_rows(self.schema, self.source_summaries, PROBE_ROWS)
        return rows if self.probed is None else rows.take(np.array(self.probed))


def _chains(plan: Plan) -> dict[Name, list[Repair]]:
    return {name: plan.repairs_of(name) for name in plan.by_column}


def _by_site(entry: Any) -> dict[str | None, list[Repair]]:
    return entry if isinstance(entry, dict) else {None: entry} if entry else {}

"""All that an adapter knows: its plan, and the findings that say what was decided and why.

It holds no model. The findings serve the report and the checks, and their quantiles of the scores
give the alert rate at any threshold.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

import numpy as np
from msgspec.structs import replace

from sourceward._data.column_profile import LevelProfile, NumberProfile, Summary
from sourceward._data.domain import synthetic_rows
from sourceward._data.schema import Name, Schema
from sourceward._data.table import Table
from sourceward._data.table_profile import SUMMARY_TYPES
from sourceward._models.outputs import Output
from sourceward._runtime.intervals import Errors
from sourceward._runtime.plan import Plan
from sourceward._runtime.steps import Repair, repair_kinds
from sourceward._runtime.steps.rename import Keep
from sourceward._runtime.steps.transport import MapLevels
from sourceward._value import Floats, Value, require

# The reason of a column that needed nothing, which reports list last.
UNSHIFTED = "no shift beyond chance"

PROBE_ROWS = 32
# The most rows whose scores are kept as quantiles, for the report and for `check`.
ROWS_TO_DESCRIBE = 3_000

# The alert rates that the report gives thresholds for.
USUAL_RATES = (0.01, 0.05, 0.1, 0.25)


class PeriodGain(Value, frozen=True):
    """One period's labelled rows, scored by what was learned from earlier ones.

    Attributes
    ----------
    period : str
    n_labels : int
    before, after, gain : float
    """

    period: str
    n_labels: int
    before: float
    after: float

    @property
    def gain(self) -> float:
        return self.after - self.before


class Evidence(Value, frozen=True):
    """What the labelled rows say about the gain.

    Attributes
    ----------
    statement : str
        The finding in plain words.
    metric : str or None
    n_labels : int
    before, after : float or None
        The frozen model's score, and the adapted one on rows that took no part in the choice.
    gain : float or None
    interval : (float, float) or None
        A 90% interval for the gain; with ``time=``, for the next period's. The figures are None
        where the labels cannot tell.
    periods : tuple
        With ``time=``, each period that was tested, with its `period`, `n_labels`, `before`,
        `after` and `gain`. The overall `before` and `after` are their means.
    repaired : float or None
        The score with the repairs alone, if the scores are corrected too.
    n_positives : int or None
        For a binary model, how many labels are of the class of interest.
    """

    statement: str
    metric: str | None = None
    n_labels: int = 0
    before: float | None = None
    after: float | None = None
    interval: tuple[float, float] | None = None
    periods: tuple[PeriodGain, ...] = ()
    repaired: float | None = None
    n_positives: int | None = None

    @property
    def gain(self) -> float | None:
        return None if self.before is None or self.after is None else self.after - self.before


class Step(Value, frozen=True):
    """One step of greedy selection.

    Attributes
    ----------
    column : str, int or None
        The column tried, or None for the starting point.
    score : float
        The score on the labelled rows with it.
    wins : float
        The share of bootstrap resamples in which it beat the step before.
    kept : bool
    """

    column: Name | None
    score: float
    wins: float
    kept: bool


class Suggestion(Value, frozen=True):
    """Repairs that are not applied. Each entry is a kind's word and its arguments."""

    reason: str
    entries: tuple[tuple[str, Any], ...]

    def __post_init__(self) -> None:
        for word, _ in self.entries:
            require(word in repair_kinds(), f"unknown step `{word}`")
        require(self.repairs, "a suggestion is empty")

    @staticmethod
    def of(reason: str, repairs: Iterable[Repair]) -> "Suggestion":
        return Suggestion(reason, tuple((type(r).__name__.lower(), r._to_saved()) for r in repairs))

    @property
    def repairs(self) -> list[Repair]:
        return [repair_kinds()[word]._from_toml(value) for word, value in self.entries]


class ColumnFinding(Value, frozen=True):
    """`shift` is a distance from 0 to 1. `effect` is how far its map moves scores on average.

    `target` is the column once prepared. If a repair did that, `arriving` is as it was read.
    `broken` is the judge's chance that it arrived broken, if it was judged. It is `troubled` if
    that is likely, and nothing that is known to help restores it. It is `estimated` if the
    constants of a repair that was found, or suggested, are not known to be the true ones.
    """

    name: Name
    adapted: bool
    reason: str
    shift: float
    effect: float | None
    source: NumberProfile | LevelProfile | None
    target: NumberProfile | LevelProfile | None
    wasserstein: float | None = None
    arriving: NumberProfile | LevelProfile | None = None
    suggestion: Suggestion | None = None
    broken: float | None = None
    troubled: bool = False
    estimated: bool = False


class Curve(Value, frozen=True):
    chart: Literal["scores", "precision_recall", "calibration"]
    label: str
    x: Floats
    y: Floats

    def __post_init__(self) -> None:
        require(len(self.x) == len(self.y), "lengths differ")


class Reproduction(Value, frozen=True):
    """Of so many `tested` pairs, those whose old cell the repairs give. No pair shows the values of
    the `unshown` share of the target's cells."""

    name: Name
    reproduced: int
    tested: int
    unshown: float | None = None


class Agreement(Value, frozen=True):
    """What a parallel run showed. Only `same_in_all_pairs` counts the pairs that look mispaired.

    An answer is the same if its class is, or if an amount is within the `tolerance`, as
    `close_scores` are. Unless it `is_held_out`, the repairs were fitted on these very pairs.
    """

    n_pairs: int
    n_mispaired: int
    columns: tuple[Reproduction, ...]
    same_answers: float | None = None
    same_in_all_pairs: float | None = None
    close_scores: float | None = None
    tolerance: float | None = None
    is_held_out: bool = False


class Findings(Value, frozen=True):
    """`n_scored` rows are behind the chart of the target's scores. The fit sent `model_rows`.

    `label` names the outcome's column. `settings` are those not left at their defaults, as text.
    """

    strategy: str
    source_rows: float
    target_rows: float
    columns: tuple[ColumnFinding, ...]
    evidence: Evidence
    selection_path: tuple[Step, ...] = ()
    notes: tuple[str, ...] = ()
    charts: tuple[Curve, ...] = ()
    n_scored: int | None = None
    model_rows: int | None = None
    agreement: Agreement | None = None
    label: str | None = None
    settings: dict[str, str] | None = None


class Stamp(Value, frozen=True):
    """The day of a fit in UTC, and the release that made it. With no time of day, runs of one
    fit on one day save the same file."""

    date: str
    version: str


class Fitted(Value, frozen=True):
    """`fingerprint` is the model's scores for `probe_rows`, by which it is recognised. If the
    model refused some of those, `probed` lists the others. A call holds up to `batch_size` rows.

    The findings of the `sites` leave out the source, which the pooled ones hold. A regression
    that was fitted with labels has its `errors`.
    """

    plan: Plan
    findings: Findings
    output: Output | None = None
    fingerprint: Floats | None = None
    sites: dict[str, Findings] | None = None
    stamp: Stamp | None = None
    probed: tuple[int, ...] | None = None
    batch_size: int | None = None
    errors: Errors | None = None

    def __post_init__(self) -> None:
        kinds = {n: {SUMMARY_TYPES[kind]} for n, kind in self.schema.features.items()}
        found = {c.name: {type(c.source), type(c.target)} for c in self.findings.columns}
        require(found == kinds, "the findings do not match the columns")
        require(set(self.plan.absent) <= set(self.plan.adapted), "an absent column is not filled")
        for step in self.plan.score_steps:
            step.check(self.schema, self.output.width if self.output else 0)
        require(set(self.probed or ()) <= set(range(PROBE_ROWS)), "a probed row is unknown")
        require(self.batch_size is None or self.batch_size > 0, "the batch size is out of range")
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
        for route in self.plan.routes:
            for name, inputs in ((name, route.inputs_of(name)) for name in route.origins):
                # A file's 1,000 must not be taken for another spelling of the level 1.
                if inputs and not route.readers.get(name):
                    own = getattr(self.arriving_summaries.get(inputs[0]), "names", ())
                    for origin in (n for n in inputs if route.arriving.types[n].kind == "category"):
                        if origin not in known:
                            known[origin] = self.plan.expected_levels(origin)
                        known[origin].update(own, self.seen_levels.get(name, ()))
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


@dataclass(frozen=True)
class Thresholds:
    """The target's scores at the same `ranks`. A row alerts from the threshold up."""

    ranks: Floats
    frozen: Floats
    adapted: Floats

    @staticmethod
    def of_charts(charts: Sequence[Curve]) -> "Thresholds | None":
        curves = {curve.label: curve for curve in charts if curve.chart == "scores"}
        if not {"target", "adapted"} <= curves.keys():
            return None
        return Thresholds(curves["target"].y, curves["target"].x, curves["adapted"].x)

    def covers(self, threshold: float) -> bool:
        return bool(self.frozen[0] < threshold <= self.frozen[-1])

    def rates(self, threshold: float) -> tuple[float, float]:
        """The shares of rows that alert, frozen and adapted."""
        return 1 - self._rank(self.frozen, threshold), 1 - self._rank(self.adapted, threshold)

    def matching(self, threshold: float) -> float:
        return float(np.interp(self._rank(self.frozen, threshold), self.ranks, self.adapted))

    def usual(self) -> list[float]:
        """The frozen model's thresholds for the usual rates."""
        found = np.interp(1 - np.array(USUAL_RATES), self.ranks, self.frozen).tolist()
        return list(filter(self.covers, dict.fromkeys(found)))

    def _rank(self, scores: Floats, threshold: float) -> float:
        """The share of rows below it. Where scores tie, that is the start of the tie."""
        at = int(np.searchsorted(scores, threshold))
        if at in (0, len(scores)):
            return float(at > 0)
        return float(np.interp(threshold, scores[at - 1 : at + 1], self.ranks[at - 1 : at + 1]))

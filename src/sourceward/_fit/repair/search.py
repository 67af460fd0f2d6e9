"""Run the detectors after the declared repairs, and keep their verdicts."""

import dataclasses
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from msgspec.structs import replace

from sourceward._data.domain import Domain
from sourceward._data.schema import Name, Schema
from sourceward._fit.problem import Problem
from sourceward._fit.repair.declared import Declared
from sourceward._fit.repair.detectors import detectors
from sourceward._fit.repair.detectors.detector import Finding, Inspection
from sourceward._fit.repair.detectors.no_source import without_a_source
from sourceward._fit.repair.detectors.reasons import sentence
from sourceward._fit.settings import Settings
from sourceward._fit.transports import check_sizes
from sourceward._running import progress
from sourceward._runtime.fitted import Step, Suggestion
from sourceward._runtime.maps import RowHash
from sourceward._runtime.plan import Plan
from sourceward._runtime.steps import Repair, RowStep, Stage
from sourceward._value import Floats


@dataclass
class Repairs:
    """What is decided about the rows, and why. The earliest steps are in `problem.plan`.

    Only rows from `since` on are fitted. `doubt` says why labels that were given are not used.
    Where greedy selection chose maps, `path` holds its steps, and `held_out` the labelled rows'
    scores under choices made without them.
    """

    problem: Problem
    maps: dict[Name, RowStep] = field(default_factory=dict)
    last_steps: list[RowStep] = field(default_factory=list)
    suggested: dict[Name, Finding] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    faults_left: dict[Name, Suggestion] = field(default_factory=dict)
    since: Any = None
    doubt: str | None = None
    draws: int = 1
    path: tuple[Step, ...] = ()
    held_out: Floats | None = None
    _of_strategy: dict[Name, str] = field(default_factory=dict)
    _waiting: list[tuple[Name, Repair]] = field(default_factory=list)
    _applied: dict[Name, list[str]] = field(default_factory=dict)
    _left_alone: dict[Name, str] = field(default_factory=dict)

    @property
    def suggestions(self) -> dict[Name, Suggestion]:
        found = {n: Suggestion.of(sentence(f), f.suggested) for n, f in self.suggested.items()}
        return found | self.faults_left

    @property
    def reasons(self) -> dict[Name, str]:
        told = {name: list(sentences) for name, sentences in self._applied.items()}
        for name, finding in self.suggested.items():
            told.setdefault(name, []).append(sentence(finding))
        found = {name: "; ".join(sentences) for name, sentences in told.items()}
        return self._left_alone | found | self._of_strategy

    @property
    def plan(self) -> Plan:
        return self.plan_with()

    @property
    def is_shifted(self) -> bool:
        """A feed that needed a repair is from elsewhere, even if no shift is left in it. So is any
        feed of a model whose source is not known."""
        problem = self.problem
        is_moved = any(map(problem.is_shifted, problem.transports))
        return is_moved or bool(self.plan.adapted) or not problem.settings.has_source

    def changes(self, name: Name) -> bool:
        return name in {
            *self.problem.plan.adapted,
            *self.maps,
            *(s.column for s in self.last_steps),
        }

    def plan_with(self, more: Sequence[RowStep] = ()) -> Plan:
        """All the repairs so far, and these steps too."""
        plan = self.problem.plan
        plan = plan.with_steps([*self.maps.values(), *more, *self.last_steps])
        if not plan.stochastic:
            return plan
        return replace(plan, row_hash=self.problem.transports.row_hash, draws=self.draws)

    def plan_trying(self, names: Iterable[Name]) -> Plan:
        """With these columns' transports too."""
        return self.plan_with([self.problem.transports[n] for n in names if n not in self.maps])

    def transport(self, names: Iterable[Name], reasons: Mapping[Name, str]) -> None:
        """A strategy's reason stands for a column that it maps, or that no detector repaired."""
        for name in names:
            self.maps.setdefault(name, self.problem.transports[name])
            self.suggested.pop(name, None)
        repaired = {*self.problem.plan.adapted} - self.maps.keys()
        self._of_strategy |= {name: why for name, why in reasons.items() if name not in repaired}

    def record(self, findings: Iterable[Finding]) -> None:
        early: list[RowStep] = []
        for finding in findings:
            name, step = finding.column, finding.step
            if name is None:
                self.notes.append(sentence(finding))
            elif finding.suggested:
                self.suggested[name] = finding
            elif step is None:
                self._left_alone[name] = sentence(finding)
            else:
                self._applied.setdefault(name, []).append(sentence(finding))
                self.suggested.pop(name, None)
                self._drop_swaps_with(name)
                self._waiting += [(name, repair) for repair in finding.then]
                if step.stage == Stage.MAP:
                    self.maps[name] = step
                else:
                    (early if step.stage < Stage.MAP else self.last_steps).append(step)
        self.problem = self.problem.after(early)

    def _drop_swaps_with(self, name: Name) -> None:
        for other in [n for n, f in self.suggested.items() if f.facts.get("origin") == name]:
            del self.suggested[other]
            self._drop_swaps_with(other)

    def complete(self, declared: Declared) -> None:
        """Fit the last steps, which read the other columns as repaired."""
        is_settled = self.problem.settings.strategy == "auto"
        problem = dataclasses.replace(self.problem, maps=self.maps) if is_settled else self.problem
        self.record(
            [Finding(n, None, step=repair._step(n, problem)) for n, repair in self._waiting]
        )
        self.last_steps += declared.steps(problem, Stage.COMPLETE)


def find_repairs(
    source: Domain,
    arriving: Domain,
    settings: Settings,
    declared: Declared,
    trusts: Callable[[RowStep], bool] | None = None,
) -> Repairs:
    """A found step that it does not `trust` is only suggested."""
    check_sizes(source.profile, arriving.profile)
    progress("Fitting the maps")
    problem = _with_declared_steps(source, arriving, settings, declared)
    repairs = Repairs(problem, {step.column: step for step in declared.steps(problem, Stage.MAP)})
    for name in declared.found:
        found = Finding(name, "other_name", {"origin": problem.plan.origins[name]})
        repairs._applied[name] = [sentence(found)]
    if not settings.has_source:
        repairs.record(without_a_source(problem))
        return repairs
    inspection = Inspection(problem, repairs.maps)
    for detector in detectors():
        if settings.strategy == "auto" or detector.any_strategy:
            # A ratio of extreme values may overflow, and then fails whichever test it is for.
            with np.errstate(all="ignore"):
                findings = list(detector.find(inspection))
            if settings.score_column is not None:
                findings = [_suggested(f, "scored", problem.plan.schema) for f in findings]
            elif trusts and not detector.any_strategy:
                findings = [
                    _suggested(f, "few_rows", problem.plan.schema)
                    if f.step and not trusts(f.step)
                    else f
                    for f in findings
                ]
            repairs.record(findings)
            if repairs.problem is not inspection.problem:
                inspection = Inspection(repairs.problem, repairs.maps)
            inspection.suspected = set(repairs.suggested)
    repairs.complete(declared)
    return repairs


def _suggested(finding: Finding, doubt: str, schema: Schema) -> Finding:
    if finding.step is None:
        return finding
    facts, repairs = {**finding.facts, "doubt": doubt}, [finding.step.as_repair(schema)]
    return Finding(finding.column, finding.code, facts, suggested=[*repairs, *finding.then])


def _with_declared_steps(
    source: Domain, arriving: Domain, settings: Settings, declared: Declared
) -> Problem:
    bare = Plan(source.profile.schema, RowHash(settings.seed))
    steps = declared.steps(Problem(source, arriving, settings, bare), Stage.NAME, Stage.PREPARE)
    schema = arriving.profile.schema  # It also says how the target's percentages were read.
    is_own = declared.arriving_schema() is declared.schema and schema.names == bare.schema.names
    plan = Plan(
        schema if is_own else bare.schema,
        bare.row_hash,
        tuple(steps),
        arriving_schema=None if is_own else schema,
        declared=tuple(name for name in declared.chains if name not in declared.found),
    )
    return Problem(source, arriving, settings, plan, declared.columns_at(Stage.MAP))

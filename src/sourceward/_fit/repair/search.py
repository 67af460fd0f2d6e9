"""Search for repairs after the declared ones, and keep what is found."""

import dataclasses
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from msgspec.structs import replace

from sourceward._data.domain import Domain
from sourceward._data.schema import Name
from sourceward._fit.problem import Problem
from sourceward._fit.repair import reasons
from sourceward._fit.repair.declared import Declared
from sourceward._fit.repair.findings import Finding, judged, respellings, without_a_source
from sourceward._fit.settings import Settings
from sourceward._fit.transports import check_sizes
from sourceward._running import progress
from sourceward._runtime.fitted import Step, Suggestion
from sourceward._runtime.maps import RowHash
from sourceward._runtime.plan import Plan
from sourceward._runtime.steps import Repair, RowStep, Stage
from sourceward._runtime.steps.fill import Fill
from sourceward._runtime.steps.rename import Rename
from sourceward._runtime.steps.transport import Transport
from sourceward._value import Floats

# Whether these repairs of a column may be applied.
Trust = Callable[[Name, Sequence[Repair]], bool]


@dataclass
class Repairs:
    """What is decided about the rows, and why. The earliest steps are in `problem.plan`.

    Only rows from `since` on are fitted. `doubt` says why labels that were given are not used.
    Where greedy selection chose maps, `path` holds its steps, and `held_out` the labelled rows'
    scores under choices made without them. `chances` are the judge's, that each column is broken.
    """

    problem: Problem
    maps: dict[Name, RowStep] = field(default_factory=dict)
    last_steps: list[RowStep] = field(default_factory=list)
    suggested: dict[Name, Finding] = field(default_factory=dict)
    doubtful: list[Finding] = field(default_factory=list)
    troubled: set[Name] = field(default_factory=set)
    chances: dict[Name, float] = field(default_factory=dict)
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
    _estimated: set[Name] = field(default_factory=set)

    @property
    def suggestions(self) -> dict[Name, Suggestion]:
        found = {n: Suggestion.of(f.reason, self.repairs_of(f)) for n, f in self.suggested.items()}
        return found | self.faults_left

    @property
    def estimated(self) -> set[Name]:
        """The columns with a repair, applied or suggested, that is an estimate."""
        return self._estimated | {name for name, own in self.suggested.items() if own.is_estimate}

    @property
    def reasons(self) -> dict[Name, str]:
        told = {name: list(sentences) for name, sentences in self._applied.items()}
        for name, finding in self.suggested.items():
            lead = "only suggested: " * (name in told)
            told.setdefault(name, []).append(lead + finding.reason)
        for name in self.troubled & told.keys() & self._left_alone.keys():
            told[name].append(self._left_alone[name])
        plan = self.problem.plan
        for name in set(plan.told).difference(plan.declared):
            lead = f"declared: {plan.renames[name].describe()}"
            told[name] = [lead, *told.get(name, filter(None, [self._left_alone.get(name)]))]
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
        plan = self.problem.plan
        return name in {
            *(s.column for s in plan.row_steps if s.changes_cells and _is_a_change(s, plan)),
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
        """A strategy's reason stands for a column that it maps, or that has no other repair."""
        for name in names:
            self.maps.setdefault(name, self.problem.transports[name])
            self.suggested.pop(name, None)
        repaired = {*self.problem.plan.adapted} - self.maps.keys()
        self._of_strategy |= {name: why for name, why in reasons.items() if name not in repaired}

    def restate(self, reasons: Mapping[Name, str]) -> None:
        """In place of all that would be said of these columns."""
        self._of_strategy |= reasons

    def repairs_of(self, finding: Finding) -> list[Repair]:
        schema = self.problem.plan.schema
        return [r if isinstance(r, Repair) else r.as_repair(schema) for r in finding.chain]

    def fitted(self, finding: Finding) -> Finding:
        """With steps in place of the repairs of its chain, so that it can be tried."""
        early = [s for s in finding.chain if isinstance(s, RowStep) and s.stage < Stage.MAP]
        problem = self.problem.after(early) if Transport() in finding.chain else self.problem
        steps = (
            r._step(finding.column, problem) if isinstance(r, Repair) else r for r in finding.chain
        )
        return dataclasses.replace(finding, chain=list(steps))

    def record(self, findings: Iterable[Finding]) -> None:
        steps: list[RowStep] = []
        for finding in findings:
            name = finding.column
            if finding.state == "applied":
                self._applied.setdefault(name, []).append(finding.reason)
                self.suggested.pop(name, None)
                self.troubled.discard(name)
                self._estimated |= {name} if finding.is_estimate else set()
                self._left_alone.pop(name, None)
                self._waiting += [(name, r) for r in finding.chain if isinstance(r, Repair)]
                steps += [step for step in finding.chain if isinstance(step, RowStep)]
            elif finding.state == "suggested":
                self.suggested[name] = finding
            elif finding.state == "refuted":
                self.suggested.pop(name, None)
                self._left_alone[name] = finding.reason
            elif finding.state == "doubtful":
                self.doubtful.append(finding)
            else:
                self._left_alone[name] = finding.reason
            self.troubled |= {name} if finding.is_troubled else set()
        self.maps |= {step.column: step for step in steps if step.stage == Stage.MAP}
        self.last_steps += [step for step in steps if step.stage > Stage.MAP]
        self.problem = self.problem.after([step for step in steps if step.stage < Stage.MAP])

    def complete(self, declared: Declared) -> None:
        """Fit the maps of prepared columns, and then the fills, which read all as repaired."""
        for name, repair in self._waiting:
            if repair._stage == Stage.MAP:
                self.maps[name] = repair._step(name, self.problem)
        is_settled = self.problem.settings.strategy == "auto"
        problem = dataclasses.replace(self.problem, maps=self.maps) if is_settled else self.problem
        for name, repair in self._waiting:
            if repair._stage > Stage.MAP:
                self.last_steps.append(step := repair._step(name, problem))
                self._applied[name] += [step.describe()] * (repair == Fill())
        self.last_steps += declared.steps(problem, Stage.COMPLETE)


def _is_a_change(step: RowStep, plan: Plan) -> bool:
    """To be read from a spare column, or from text, is none."""
    if isinstance(step, Rename):
        return step.origin in plan.schema.types or step.column in plan.declared
    return step not in plan.readers.get(step.column, ())


def find_repairs(
    source: Domain,
    arriving: Domain,
    settings: Settings,
    declared: Declared,
    trusts: Trust | None = None,
) -> Repairs:
    """A found repair that it does not `trust` is only suggested."""
    check_sizes(source.profile, arriving.profile)
    progress("Fitting the maps")
    problem = with_declared_steps(source, arriving, settings, declared)
    repairs = _as_declared(problem, declared)
    if not settings.has_source:
        repairs.record(without_a_source(problem))
        return repairs
    is_scored = settings.score_column is not None
    spelled = list(respellings(problem))
    repairs.record(f.only_suggested(reasons.SCORED) if is_scored else f for f in spelled)
    if settings.strategy == "auto":
        findings, chances = judged(repairs.problem)
        # A respelling that is only suggested explains the column already.
        findings = [finding for finding in findings if finding.column not in repairs.suggested]
        if is_scored:
            findings = [finding.only_suggested(reasons.SCORED) for finding in findings]
        elif trusts:
            findings = [
                f if trusts(f.column, repairs.repairs_of(f)) else f.only_suggested(reasons.FEW_ROWS)
                for f in findings
            ]
        if spelled and (exchanges := [f for f in findings if f.is_an_applied_exchange]):
            # Spellings go with the cells, to the column that now reads them.
            (repairs := _as_declared(problem, declared)).record(exchanges)
            repairs.record(respellings(repairs.problem))
            findings = [finding for finding in findings if not finding.is_an_applied_exchange]
        repairs.record(findings)
        repairs.chances = chances | {n: float(n in problem.plan.adapted) for n in problem.settled}
        repairs.notes += [reasons.NO_ROWS] * (source.sample is None or arriving.sample is None)
    troubles = ((name, found.trouble) for name, found in declared.found.items())
    repairs.record(Finding(name, "left", text, is_troubled=True) for name, text in troubles if text)
    repairs.notes += declared.notes
    repairs.complete(declared)
    return repairs


def _as_declared(problem: Problem, declared: Declared) -> Repairs:
    repairs = Repairs(problem, {step.column: step for step in declared.steps(problem, Stage.MAP)})
    for name, found in declared.found.items():
        repairs._applied[name] = [found.reason] * bool(found.reason)
    return repairs


def with_declared_steps(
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
        declared=tuple(declared.closed),
    )
    settled = {name for name, found in declared.found.items() if found.is_settled}
    return Problem(source, arriving, settings, plan, declared.transported, settled=settled)

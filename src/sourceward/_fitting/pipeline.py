"""The order of a fit: declared repairs, detectors, the strategy, and then the description."""

import dataclasses
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from sourceward._detectors import detectors
from sourceward._detectors.detector import Finding, Inspection
from sourceward._detectors.reasons import sentence
from sourceward._errors import warn
from sourceward._evaluation.labelled import Labelled, unusable_because
from sourceward._evaluation.metrics import resolve_metric
from sourceward._evaluation.supervision import Supervision
from sourceward._fitting.auto import choose_automatically
from sourceward._fitting.baseline import REPAIRED_BASELINE, frozen_scores
from sourceward._fitting.choice import Choice
from sourceward._fitting.class_notes import with_class_order_checked
from sourceward._fitting.declared import Declared
from sourceward._fitting.finishing import finish, whole_plan
from sourceward._fitting.greedy import choose_all, choose_greedily
from sourceward._models.black_box import BlackBox
from sourceward._problem.candidates import check_sizes
from sourceward._problem.problem import Problem
from sourceward._problem.scorer import Scorer
from sourceward._problem.settings import Settings
from sourceward._profiles.domain import Domain
from sourceward._results.findings import Evidence
from sourceward._results.fitted import Fitted
from sourceward._running import progress
from sourceward._steps.plan import Plan
from sourceward._steps.step import RowStep, Stage
from sourceward._tables.schema import Name
from sourceward._transport.row_hash import RowHash

_STRATEGIES: dict[str, Callable[..., Choice]] = {
    "auto": choose_automatically,
    "all": choose_all,
    "greedy": choose_greedily,
}


@dataclass
class Repairs:
    """What is settled before any label is used. The earliest steps are in `problem.plan`."""

    problem: Problem
    maps: dict[Name, RowStep] = field(default_factory=dict)
    last_steps: list[RowStep] = field(default_factory=list)
    reasons: dict[Name, str] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)


def fit(
    source: Domain,
    arriving: Domain,
    settings: Settings,
    declared: Declared,
    model: BlackBox | None = None,
    labelled: Labelled | None = None,
    metric: Any = None,
    names_classes: bool = False,
) -> Fitted:
    """`labelled` holds rows as they arrive. `names_classes` if the user named the classes."""
    settings.check_fits(model.output if model else None)
    resolved = model and resolve_metric(metric, model.output)
    repairs = find_repairs(source, arriving, settings, declared)
    problem, scorer, supervision, unused = repairs.problem, None, None, None
    if model and resolved:
        completion = Plan(problem.plan.schema, RowHash(settings.seed), tuple(repairs.last_steps))
        scorer = Scorer(model, completion)
        if labelled and (obstacle := unusable_because(labelled.outcomes, model.output)):
            warn(unused := f"{obstacle} The labels were not used.")
        elif labelled:
            frozen, is_bare = frozen_scores(scorer, problem.plan, labelled.rows)
            repairs.notes += [] if is_bare else [REPAIRED_BASELINE]
            rows = problem.plan.prepare(labelled.rows)
            supervision = Supervision(scorer, Labelled(rows, labelled.outcomes), resolved, frozen)

    choice = _STRATEGIES[settings.strategy](problem, repairs.maps, supervision)
    # A strategy's reason stands for a column that it maps, or that no detector repaired.
    repaired = {*problem.plan.adapted} - choice.maps.maps.keys()
    reasons = repairs.reasons | {n: why for n, why in choice.reasons.items() if n not in repaired}
    choice = dataclasses.replace(choice, reasons=reasons, notes=[*repairs.notes, *choice.notes])
    if unused:
        choice = dataclasses.replace(choice, evidence=Evidence(f"{unused} No gain is claimed."))
    if supervision:
        choice = with_class_order_checked(choice, supervision, is_named=names_classes)
    return finish(
        problem, scorer, supervision, choice, whole_plan(problem, choice, repairs.last_steps)
    )


def find_repairs(
    source: Domain, arriving: Domain, settings: Settings, declared: Declared
) -> Repairs:
    check_sizes(source.profile, arriving.profile)
    progress("Fitting the maps")
    problem = _with_declared_steps(source, arriving, settings, declared)
    repairs = Repairs(problem, {step.column: step for step in declared.steps(problem, Stage.MAP)})
    inspection = Inspection(problem, repairs.maps)
    for detector in detectors():
        if settings.strategy == "auto" or detector.any_strategy:
            # A ratio of extreme values may overflow, and then fails whichever test it is for.
            with np.errstate(over="ignore", invalid="ignore"):
                findings = list(detector.find(inspection))
            if early := _record(findings, repairs):
                repairs.problem = repairs.problem.after(early)
                inspection = Inspection(repairs.problem, repairs.maps)
    repairs.last_steps += declared.steps(repairs.problem, Stage.COMPLETE)
    return repairs


def _with_declared_steps(
    source: Domain, arriving: Domain, settings: Settings, declared: Declared
) -> Problem:
    bare = Plan(source.profile.schema, RowHash(settings.seed))
    steps = declared.steps(Problem(source, arriving, settings, bare), Stage.NAME, Stage.PREPARE)
    schema = arriving.profile.schema  # It also says how the target's percentages were read.
    is_own = declared.arriving_schema() is declared.schema and len(schema.columns) == len(
        bare.schema.columns
    )
    plan = Plan(
        schema if is_own else bare.schema,
        bare.row_hash,
        tuple(steps),
        arriving_schema=None if is_own else schema,
        declared=tuple(declared.chains),
    )
    return Problem(source, arriving, settings, plan, declared.columns_at(Stage.MAP))


def _record(findings: list[Finding], repairs: Repairs) -> list[RowStep]:
    """Returns the steps that change what later detectors see."""
    early: list[RowStep] = []
    repaired = set(repairs.problem.plan.adapted)
    for finding in findings:
        if finding.column is None:
            repairs.notes.append(sentence(finding))
        elif finding.step or finding.column not in repaired:
            repairs.reasons[finding.column] = sentence(finding)
        if (step := finding.step) and step.stage == Stage.MAP:
            repairs.maps[step.column] = step
        elif step:
            (early if step.stage < Stage.MAP else repairs.last_steps).append(step)
    return early

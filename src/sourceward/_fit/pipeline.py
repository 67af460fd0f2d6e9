"""The order of a fit: declared repairs, detectors, the strategy, and then the description."""

import dataclasses
from collections.abc import Callable
from typing import Any

from sourceward._data.domain import Domain
from sourceward._fit.auto import choose_automatically, corrects
from sourceward._fit.choice import Choice
from sourceward._fit.contradiction import class_order_notes
from sourceward._fit.evidence import Supervision
from sourceward._fit.finishing import finish, whole_plan
from sourceward._fit.labelled import Labelled
from sourceward._fit.metrics import Metric
from sourceward._fit.problem import Problem
from sourceward._fit.repair.breaks import find_breaks
from sourceward._fit.repair.declared import Declared
from sourceward._fit.repair.greedy import choose_all, choose_greedily
from sourceward._fit.repair.search import find_repairs
from sourceward._fit.repair.second_look import faults_left, refuse_stale_repairs
from sourceward._fit.scorer import Scorer
from sourceward._fit.settings import Settings
from sourceward._fit.vetting import scorer_after, supervise, vet_repairs
from sourceward._models.black_box import BlackBox
from sourceward._runtime.fitted import Evidence, Fitted
from sourceward._runtime.plan import Plan
from sourceward._runtime.steps import RowStep

SOURCE_LABELS_UNUSED = (
    "`source_labels=` had no effect. The source's labels only serve a correction of the scores, "
    "which needs labelled rows of the target and the strategy 'auto'."
)
_STRATEGIES: dict[str, Callable[..., Choice]] = {
    "auto": choose_automatically,
    "all": choose_all,
    "greedy": choose_greedily,
}


@dataclasses.dataclass(frozen=True)
class Decision:
    """Only rows from `since` on were fitted. `refusal` says why labels that were given mislead.

    `own_rows` are one site's, of all those that the problem holds.
    """

    problem: Problem
    scorer: Scorer | None
    supervision: Supervision | None
    choice: Choice
    plan: Plan
    since: Any
    own_rows: Domain
    refusal: str | None

    @property
    def is_shifted(self) -> bool:
        problem = self.problem
        return bool(self.plan.adapted) or any(map(problem.is_shifted, problem.transports))


def fit(
    source: Domain,
    arriving: Domain,
    settings: Settings,
    declared: Declared,
    model: BlackBox | None = None,
    labelled: Labelled | None = None,
    metric: Metric | None = None,
    names_classes: bool = False,
) -> Fitted:
    """`labelled` holds rows as they arrive. `names_classes` if the user named the classes."""
    found = decide(source, arriving, settings, declared, model, labelled, metric)
    choice, supervision = found.choice, found.supervision
    is_corrected = supervision and settings.strategy == "auto" and not settings.inputs_only
    if source.carried is not None and not is_corrected:
        choice = dataclasses.replace(choice, notes=[*choice.notes, SOURCE_LABELS_UNUSED])
    if supervision:
        repaired = None if choice.correction else choice.held_out
        if repaired is None:
            repaired = supervision.scorer.scores(choice.maps.finish(supervision.labelled.rows))
        notes = class_order_notes(supervision, repaired, names_classes, settings.force)
        choice = dataclasses.replace(choice, notes=[*choice.notes, *notes])
    return finish(found.problem, found.scorer, supervision, choice, found.plan)


def decide(
    source: Domain,
    arriving: Domain,
    settings: Settings,
    declared: Declared,
    model: BlackBox | None,
    labelled: Labelled | None,
    metric: Metric | None,
    trusts: Callable[[RowStep], bool] | None = None,
) -> Decision:
    """For a whole target, or for one site, whose correction is left to be learned with others."""
    breaks = find_breaks(source, arriving, settings, declared)
    arriving, labelled, notes = breaks.rows_since(arriving, labelled)
    repairs = find_repairs(source, arriving, settings, declared, trusts)
    refuse_stale_repairs(repairs.problem)
    repairs.notes += notes
    supervision = doubt = refusal = None
    if model and metric and labelled:
        if settings.by is not None and corrects(settings, model):
            refusal = vet_repairs(repairs, model, labelled, metric)
        else:
            supervision, doubt = supervise(repairs, model, labelled, metric)
    repairs.suggested |= {n: f for n, f in breaks.suggested.items() if not repairs.changes(n)}
    problem, scorer = repairs.problem, scorer_after(repairs, model) if model else None

    scorer = supervision.scorer if supervision else scorer
    choice = _STRATEGIES[settings.strategy](problem, repairs.maps, supervision)
    # A strategy's reason stands for a column that it maps, or that no detector repaired.
    repaired = {*problem.plan.adapted} - choice.maps.maps.keys()
    reasons = repairs.reasons | {n: why for n, why in choice.reasons.items() if n not in repaired}
    chosen = choice.maps.maps.keys() - repairs.maps.keys()
    suggestions = {n: found for n, found in repairs.suggestions.items() if n not in chosen}
    suggestions |= faults_left(repairs, declared)
    notes = [*repairs.notes, *choice.notes]
    choice = dataclasses.replace(choice, reasons=reasons, notes=notes, suggestions=suggestions)
    if doubt and not supervision:
        choice = dataclasses.replace(choice, evidence=Evidence(f"{doubt} No gain is claimed."))
    plan = whole_plan(problem, choice, repairs.last_steps)
    return Decision(problem, scorer, supervision, choice, plan, breaks.since, arriving, refusal)

"""The order of a fit: declared repairs, detectors, the strategy, and then the description."""

import dataclasses
from collections.abc import Callable
from typing import Any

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
from sourceward._fitting.repairs import find_repairs
from sourceward._fitting.suggestions import try_suggestions
from sourceward._models.black_box import BlackBox
from sourceward._problem.scorer import Scorer
from sourceward._problem.settings import Settings
from sourceward._profiles.domain import Domain
from sourceward._results.findings import Evidence
from sourceward._results.fitted import Fitted
from sourceward._steps.plan import Plan
from sourceward._transport.row_hash import RowHash

_STRATEGIES: dict[str, Callable[..., Choice]] = {
    "auto": choose_automatically,
    "all": choose_all,
    "greedy": choose_greedily,
}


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
    resolved = model and resolve_metric(metric, model.output, model.caller.quantile)
    repairs = find_repairs(source, arriving, settings, declared)
    scorer = supervision = unused = None
    if model and labelled and (obstacle := unusable_because(labelled.outcomes, model.output)):
        warn(unused := f"{obstacle} The labels were not used.")
        labelled = None
    if model and resolved and labelled:
        try_suggestions(repairs, model, labelled, resolved)
    problem = repairs.problem
    if model and resolved:
        completion = Plan(problem.plan.schema, RowHash(settings.seed), tuple(repairs.last_steps))
        scorer = Scorer(model, completion)
        if labelled:
            frozen, is_bare = frozen_scores(scorer, problem.plan, labelled.rows)
            repairs.notes += [] if is_bare else [REPAIRED_BASELINE]
            rows = problem.plan.prepare(labelled.rows)
            supervision = Supervision(scorer, Labelled(rows, labelled.outcomes), resolved, frozen)

    choice = _STRATEGIES[settings.strategy](problem, repairs.maps, supervision)
    # A strategy's reason stands for a column that it maps, or that no detector repaired.
    repaired = {*problem.plan.adapted} - choice.maps.maps.keys()
    reasons = repairs.reasons | {n: why for n, why in choice.reasons.items() if n not in repaired}
    chosen = choice.maps.maps.keys() - repairs.maps.keys()
    suggestions = {n: found for n, found in repairs.suggestions.items() if n not in chosen}
    notes = [*repairs.notes, *choice.notes]
    choice = dataclasses.replace(choice, reasons=reasons, notes=notes, suggestions=suggestions)
    if unused:
        choice = dataclasses.replace(choice, evidence=Evidence(f"{unused} No gain is claimed."))
    if supervision:
        choice = with_class_order_checked(choice, supervision, is_named=names_classes)
    return finish(
        problem, scorer, supervision, choice, whole_plan(problem, choice, repairs.last_steps)
    )

"""The order of a fit: declared repairs, detectors, the strategy, and then the description."""

import dataclasses
from collections.abc import Callable
from typing import Any

from sourceward._evaluation.labelled import Labelled
from sourceward._evaluation.metrics import resolve_metric
from sourceward._fitting.auto import choose_automatically
from sourceward._fitting.breaks import find_breaks
from sourceward._fitting.choice import Choice
from sourceward._fitting.class_notes import with_class_order_checked
from sourceward._fitting.declared import Declared
from sourceward._fitting.finishing import finish, whole_plan
from sourceward._fitting.greedy import choose_all, choose_greedily
from sourceward._fitting.repairs import find_repairs
from sourceward._fitting.supervising import scorer_after, supervise
from sourceward._models.black_box import BlackBox
from sourceward._problem.settings import Settings
from sourceward._profiles.domain import Domain
from sourceward._results.findings import Evidence
from sourceward._results.fitted import Fitted

_SOURCE_LABELS_UNUSED = (
    "The source's labels were not used. They only serve a correction of the scores, which needs "
    "labelled rows of the target and the strategy 'auto'."
)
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
    breaks = find_breaks(source, arriving, settings, declared)
    arriving, labelled, notes = breaks.rows_since(arriving, labelled)
    repairs = find_repairs(source, arriving, settings, declared)
    repairs.notes += notes
    supervision = doubt = None
    if model and resolved and labelled:
        supervision, doubt = supervise(repairs, model, labelled, resolved)
    repairs.suggested |= {n: f for n, f in breaks.suggested.items() if not repairs.changes(n)}
    problem, scorer = repairs.problem, scorer_after(repairs, model) if model else None
    corrects = supervision and settings.strategy == "auto" and not settings.inputs_only
    if source.carried is not None and not corrects:
        repairs.notes.append(_SOURCE_LABELS_UNUSED)

    choice = _STRATEGIES[settings.strategy](problem, repairs.maps, supervision)
    # A strategy's reason stands for a column that it maps, or that no detector repaired.
    repaired = {*problem.plan.adapted} - choice.maps.maps.keys()
    reasons = repairs.reasons | {n: why for n, why in choice.reasons.items() if n not in repaired}
    chosen = choice.maps.maps.keys() - repairs.maps.keys()
    suggestions = {n: found for n, found in repairs.suggestions.items() if n not in chosen}
    notes = [*repairs.notes, *choice.notes]
    choice = dataclasses.replace(choice, reasons=reasons, notes=notes, suggestions=suggestions)
    if doubt and not supervision:
        choice = dataclasses.replace(choice, evidence=Evidence(f"{doubt} No gain is claimed."))
    if supervision:
        choice = with_class_order_checked(choice, supervision, is_named=names_classes)
    return finish(
        problem, scorer, supervision, choice, whole_plan(problem, choice, repairs.last_steps)
    )

"""The order of a fit: repair the rows, correct the scores, and describe the result."""

from msgspec.structs import replace

from sourceward._data.domain import Domain
from sourceward._fit.baseline import baseline_notes, unadapted_scores
from sourceward._fit.contradiction import class_order_notes
from sourceward._fit.correct.learning import learn_correction
from sourceward._fit.correct.maps import try_maps
from sourceward._fit.evidence import Scored, Validation
from sourceward._fit.finishing import finish, suggesting_repairs
from sourceward._fit.repair.breaks import find_breaks
from sourceward._fit.repair.declared import Declared
from sourceward._fit.repair.greedy import map_all, map_greedily, map_surely
from sourceward._fit.repair.search import Repairs, Trust, find_repairs
from sourceward._fit.repair.second_look import faults_left, refuse_stale_repairs
from sourceward._fit.repair.suggestions import try_suggestions
from sourceward._fit.scorer import Scorer
from sourceward._fit.settings import Settings
from sourceward._fit.vetting import vetted, vetted_at_a_site
from sourceward._models.caller import MEAN, UNKNOWN
from sourceward._runtime.fitted import Fitted
from sourceward._runtime.plan import Plan

MAX_CORRECTED_SCORES = 50


def fit(
    source: Domain,
    target: Domain,
    settings: Settings,
    declared: Declared,
    scorer: Scorer | None = None,
    validation: Validation | None = None,
) -> Fitted:
    repairs, validation = repair(source, target, settings, declared, scorer, validation)
    plan, scored = repairs.plan, None
    if scorer and validation:
        plan, scored = correct(plan, repairs, scorer, validation, repairs.is_shifted)
    return finish(plan, repairs, scorer, scored)


def repair(
    source: Domain,
    target: Domain,
    settings: Settings,
    declared: Declared,
    scorer: Scorer | None,
    validation: Validation | None,
    trusts: Trust | None = None,
) -> tuple[Repairs, Validation | None]:
    """For a whole target or for one site. With the labelled rows that may still be used."""
    breaks = find_breaks(source, target, settings, declared)
    target, validation = breaks.rows_since(target, validation)
    repairs = find_repairs(source, target, settings, declared, trusts)
    if not declared.is_tested:
        refuse_stale_repairs(repairs.problem)
    repairs.since, repairs.notes = breaks.since, repairs.notes + breaks.notes
    if scorer and validation:
        if settings.by is not None and corrects(settings, scorer):
            validation = vetted_at_a_site(repairs, validation)
        else:
            validation = vetted(repairs, scorer, validation)
    if scorer and validation:
        try_suggestions(repairs, scorer, validation)
    repairs.record(found for found in breaks.findings if not repairs.changes(found.column))
    repairs.faults_left = faults_left(repairs, declared)
    _choose_maps(repairs, scorer, validation)
    return repairs, validation


def correct(
    plan: Plan, repairs: Repairs, scorer: Scorer, validation: Validation, is_shifted: bool
) -> tuple[Plan, Scored]:
    """The plan with any correction, and the labelled rows' scores by which it is judged."""
    settings, rows = repairs.problem.settings, validation.labelled.rows
    with suggesting_repairs(repairs):
        frozen, is_bare = unadapted_scores(plan, scorer, rows)
        held_out = repairs.held_out
        if held_out is None:
            held_out = plan.scores(scorer.scores, scorer.output, rows)
    scorer.reserved.pop("labels", None)
    on_order = class_order_notes(validation, scorer.model.caller, held_out, settings.force)
    notes, repaired = _aim_notes(settings, scorer), held_out
    if corrects(settings, scorer):
        step, held_out, notes = learn_correction(plan, repairs, scorer, validation, is_shifted)
        plan = replace(plan, score_steps=(step,) if step else ())
    repairs.notes += [*baseline_notes(plan, is_bare), *notes, *on_order]
    return plan, Scored(validation, frozen, held_out, repaired if plan.score_steps else None)


def corrects(settings: Settings, scorer: Scorer) -> bool:
    """Whether labels go into a correction of the scores."""
    return _may_change_scores(settings, scorer) and not _other_aim(scorer)


def _choose_maps(repairs: Repairs, scorer: Scorer | None, validation: Validation | None) -> None:
    settings = repairs.problem.settings
    if settings.strategy == "all":
        map_all(repairs)
    elif settings.strategy == "greedy":
        map_greedily(repairs, scorer, validation)
    elif scorer and validation and not _may_change_scores(settings, scorer):
        map_surely(repairs, scorer, validation)
    elif scorer and validation and corrects(settings, scorer) and settings.by is None:
        try_maps(repairs, scorer, validation)


def _may_change_scores(settings: Settings, scorer: Scorer) -> bool:
    is_narrow = scorer.output.width <= MAX_CORRECTED_SCORES
    return settings.strategy == "auto" and not settings.inputs_only and is_narrow


def _other_aim(scorer: Scorer) -> str | None:
    """What a regression was trained for, if no correction could keep that."""
    aim, output = scorer.model.caller.aim, scorer.output
    if output.quantiles:
        return None if output.quantile else "several quantiles"
    is_other = aim not in (MEAN, UNKNOWN) and not output.link.classifies
    return f"the objective {aim!r}" if is_other else None


def _aim_notes(settings: Settings, scorer: Scorer) -> list[str]:
    if not (_may_change_scores(settings, scorer) and (aim := _other_aim(scorer))):
        return []
    return [
        f"The model was trained for {aim}, so it aims at neither the mean nor one quantile. "
        "A correction would change that aim, so there is none."
    ]

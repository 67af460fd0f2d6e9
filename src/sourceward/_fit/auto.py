"""The default strategy: on top of the repairs, learn what any labels can teach."""

from collections.abc import Collection, Mapping
from dataclasses import replace

from sourceward._data.schema import Name
from sourceward._fit.choice import Choice
from sourceward._fit.correct.correcting import corrected
from sourceward._fit.evidence import NO_LABELS, Supervision, estimate_gain
from sourceward._fit.problem import Problem
from sourceward._fit.repair.greedy import greedy_selection
from sourceward._fit.settings import Settings
from sourceward._models.black_box import BlackBox
from sourceward._models.caller import MEAN, UNKNOWN
from sourceward._runtime.steps import RowStep

MAX_CORRECTED_SCORES = 50
# Greedy selection keeps a column on an even chance. A default must be surer than that.
SURE_WINS = 0.9


def corrects(settings: Settings, model: BlackBox) -> bool:
    """Whether labels go into a correction of the scores, and not into a choice of maps."""
    is_possible = model.output.width <= MAX_CORRECTED_SCORES and not _other_aim(model)
    return settings.strategy == "auto" and not settings.inputs_only and is_possible


def _other_aim(model: BlackBox) -> str | None:
    """What a regression was trained for, if no correction could keep that."""
    aim, output = model.caller.aim, model.output
    if output.quantiles:
        return None if output.quantile else "several quantiles"
    is_other = aim not in (MEAN, UNKNOWN) and not output.link.classifies
    return f"the objective {aim!r}" if is_other else None


def is_elsewhere(problem: Problem, shifted: Collection[Name]) -> bool:
    """A feed that needed a repair is from elsewhere, even if no shift is left in it.

    So is a model whose source is not known.
    """
    if not problem.settings.has_source:
        return True
    return bool(shifted or problem.plan.adapted)


def choose_automatically(
    problem: Problem, repairs: Mapping[Name, RowStep], supervision: Supervision | None
) -> Choice:
    """`repairs` are the maps that were declared, or that the detectors found."""
    label_free = Choice(problem.transports.with_maps(repairs), 1, {}, NO_LABELS)
    if supervision is None:
        return label_free
    shifted = {*filter(problem.is_shifted, problem.transports), *repairs}
    if problem.settings.inputs_only or supervision.scorer.output.width > MAX_CORRECTED_SCORES:
        candidates = [name for name in problem.most_shifted if name in shifted]
        return greedy_selection(problem, supervision, repairs, candidates, 1, SURE_WINS)
    if aim := _other_aim(supervision.scorer.model):
        scores = supervision.scorer.scores(label_free.maps.finish(supervision.labelled.rows))
        note = (
            f"The model was trained for {aim}, so it aims at neither the mean nor one quantile. "
            "A correction would change that aim, so there is none."
        )
        evidence = estimate_gain(supervision, scores, problem.seed)
        return replace(label_free, evidence=evidence, notes=[note], held_out=scores)
    return corrected(problem, supervision, shifted, label_free, is_elsewhere(problem, shifted))

"""The default strategy: on top of the repairs, learn what any labels can teach."""

from collections.abc import Collection, Mapping
from dataclasses import replace

import numpy as np

from sourceward._corrections.design import Design
from sourceward._corrections.learning import Learner
from sourceward._evaluation.evidence import NO_LABELS, cross_fitted, estimate_gain
from sourceward._evaluation.labelled import Index
from sourceward._evaluation.supervision import Supervision
from sourceward._fitting.choice import Choice
from sourceward._fitting.class_notes import unlabelled_classes
from sourceward._fitting.greedy import greedy_selection
from sourceward._problem.problem import Problem
from sourceward._running import progress
from sourceward._steps.step import RowStep
from sourceward._tables.schema import Name
from sourceward._value import Floats

EVIDENCE_FOLDS, EVIDENCE_FOLDS_FOR_MANY, MANY_LABELS = 5, 2, 4_000
MAX_CORRECTED_SCORES = 50
# Greedy selection keeps a column on an even chance. A default must be surer than that.
SURE_WINS = 0.9

_EXTENTS = {
    "none": "Left-out labelled rows did not back a correction of the scores, so there is none.",
    "recalibration": "The labels recalibrate the scores. They did not back a fuller correction.",
}


def choose_automatically(
    problem: Problem, repairs: Mapping[Name, RowStep], supervision: Supervision | None
) -> Choice:
    """`repairs` are the maps that were declared, or that the detectors found."""
    label_free = Choice(problem.candidates.with_maps(repairs), 1, {}, NO_LABELS)
    if supervision is None:
        return label_free
    shifted = {*filter(problem.is_shifted, problem.candidates.maps), *repairs}
    if problem.settings.inputs_only or supervision.scorer.output.width > MAX_CORRECTED_SCORES:
        candidates = [name for name in problem.most_shifted if name in shifted]
        return greedy_selection(problem, supervision, repairs, candidates, 1, SURE_WINS)
    return _corrected(problem, supervision, shifted, label_free)


def _corrected(
    problem: Problem, supervision: Supervision, shifted: Collection[Name], label_free: Choice
) -> Choice:
    progress("Learning from the labels")
    scorer, rows, outcomes = (
        supervision.scorer,
        supervision.labelled.rows,
        supervision.labelled.outcomes,
    )
    design = Design(problem, scorer, label_free.maps, shifted, fallback=rows)
    features = design.features(rows)
    # A feed that needed a declared repair is from elsewhere, even if no shift is left in it.
    is_elsewhere = bool(shifted) or not set(problem.plan.declared).isdisjoint(problem.plan.adapted)
    learner = Learner(features, outcomes, scorer.output, shifted=is_elsewhere)
    learned = learner.learn(np.arange(len(outcomes)))
    repaired = scorer.scores(label_free.maps.finish(rows))

    is_amount = not scorer.output.link.classifies and min(repaired.min(), outcomes.y.min()) >= 0
    floor = float(min(repaired.min(), outcomes.y[outcomes.y > 0].min()) / 10) if is_amount else None

    def scores_learned_from(training: Index) -> Floats:
        links = learner.learn(training, learned.extent).links(features)
        return scorer.output.from_links(links if floor is None else np.maximum(links, floor))

    held_out, correction = repaired, None
    if learned.extent != "none":
        progress("Estimating the gain")
        folds = EVIDENCE_FOLDS if len(outcomes) < MANY_LABELS else EVIDENCE_FOLDS_FOR_MANY
        held_out = cross_fitted(supervision, scores_learned_from, folds, problem.seed)
        correction = design.correction(
            learned.intercept, learned.slope, learned.blend, learned.terms, floor
        )
    remarks = [
        _EXTENTS.get(learned.extent),
        unlabelled_classes(supervision) if correction else None,
    ]
    return replace(
        label_free,
        correction=correction,
        evidence=estimate_gain(supervision, held_out, problem.seed),
        notes=list(filter(None, remarks)),
        held_out=held_out,
    )

"""The default strategy: repair changes of measurement, then learn what any labels can teach."""

from dataclasses import replace

import numpy as np

from sourceward._corrections.design import Design
from sourceward._corrections.learning import Learner
from sourceward._detectors.measurement import Repairs, repair_measurement
from sourceward._evaluation.evidence import NO_LABELS, cross_fitted, estimate_gain
from sourceward._evaluation.labelled import Index
from sourceward._fitting.class_notes import unlabelled_classes
from sourceward._fitting.greedy import greedy_selection
from sourceward._problem.problem import Choice, Problem, Supervision
from sourceward._running import progress
from sourceward._saved import Floats

EVIDENCE_FOLDS, EVIDENCE_FOLDS_FOR_MANY, MANY_LABELS = 5, 2, 4_000
MAX_CORRECTED_SCORES = 50
# Greedy selection keeps a column on an even chance. A default must be surer than that.
SURE_WINS = 0.9

_EXTENTS = {
    "none": "Left-out labelled rows did not back a correction of the scores, so there is none.",
    "recalibration": "The labels recalibrate the scores. They did not back a fuller correction.",
}


def choose_automatically(problem: Problem, supervision: Supervision | None) -> Choice:
    repairs = repair_measurement(problem)
    inputs = problem.candidates.with_maps(repairs.maps)
    label_free = Choice(inputs, 1, repairs.reasons, NO_LABELS, notes=repairs.notes)
    if supervision is None:
        return label_free
    if problem.inputs_only or supervision.box.output.width > MAX_CORRECTED_SCORES:
        shifted = [name for name in problem.most_shifted if name in repairs.shifted]
        more = greedy_selection(problem, supervision, repairs.maps, shifted, 1, SURE_WINS)
        return replace(more, reasons=repairs.reasons | more.reasons, notes=repairs.notes)
    return _corrected(problem, supervision, repairs, label_free)


def _corrected(
    problem: Problem, supervision: Supervision, repairs: Repairs, label_free: Choice
) -> Choice:
    progress("Learning from the labels")
    box, rows, outcomes = supervision.box, supervision.labelled.rows, supervision.labelled.outcomes
    design = Design(problem, box, repairs, fallback=rows)
    features = design.features(rows)
    learner = Learner(features, outcomes, box.output, shifted=bool(repairs.shifted))
    learned = learner.learn(np.arange(len(outcomes)))
    frozen, repaired = box.scores(rows), box.scores(label_free.inputs.apply(rows))

    is_amount = box.output.task == "regression" and min(repaired.min(), outcomes.y.min()) >= 0
    floor = float(min(repaired.min(), outcomes.y[outcomes.y > 0].min()) / 10) if is_amount else None

    def scores_learned_from(training: Index) -> Floats:
        links = learner.learn(training, learned.extent).links(features)
        return box.output.from_links(links if floor is None else np.maximum(links, floor))

    held_out, correction = repaired, None
    if learned.extent != "none":
        progress("Estimating the gain")
        folds = EVIDENCE_FOLDS if len(outcomes) < MANY_LABELS else EVIDENCE_FOLDS_FOR_MANY
        held_out = cross_fitted(supervision, scores_learned_from, folds, problem.settings.seed)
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
        evidence=estimate_gain(supervision, frozen, held_out, problem.settings.seed),
        notes=[*repairs.notes, *filter(None, remarks)],
        held_out=(frozen, held_out),
    )

"""From a choice to a finished fitted: the score map, the findings and the fingerprint."""

import dataclasses

import numpy as np
from msgspec.structs import replace

from sourceward._errors import InputError, warn
from sourceward._evaluation.evidence import estimate_gain
from sourceward._fitting import score_maps
from sourceward._fitting.charts import score_charts
from sourceward._fitting.class_share import ClassShare
from sourceward._fitting.describing import describe
from sourceward._models.outputs import HIDDEN_THRESHOLD
from sourceward._problem.candidates import with_respellings
from sourceward._problem.problem import Choice, Problem, Supervision
from sourceward._problem.settings import Wishes
from sourceward._profiles.domain import rows_of
from sourceward._profiles.sampling import SAMPLE_ROWS
from sourceward._results.fitted import Fitted, Scoring
from sourceward._saved import Floats
from sourceward._serving.binding import fingerprint_of
from sourceward._tables.schema import Name
from sourceward._transport.numbers import NumberMap
from sourceward._transport.row_hash import RowHash

ROWS_TO_DESCRIBE = 3_000
_HIGHEST_SCORE = (
    "The model does not always choose the class with its highest score. The adapter does."
)


def finish(
    problem: Problem,
    supervision: Supervision | None,
    choice: Choice,
    obstacles: dict[Name, str],
    wishes: Wishes,
) -> Fitted:
    inputs, respelled = with_respellings(
        choice.inputs, problem.source.profile, problem.settings.unseen
    )
    choice = dataclasses.replace(choice, inputs=inputs, reasons=choice.reasons | respelled)
    if not _draws_levels(choice) and any(column.narrow for column in inputs.row_hash.columns):
        # Unused keys would make the file need a later version of the format.
        choice = dataclasses.replace(choice, inputs=replace(inputs, row_hash=RowHash(inputs.row_hash.seed)))
    draws = choice.draws if choice.inputs.stochastic else 1
    scoring, box = Scoring(choice.inputs, draws, choice.correction), problem.box
    if box is None:
        return Fitted(scoring, describe(problem, choice, wishes.strategy, obstacles))

    most = SAMPLE_ROWS if wishes.maps_scores else ROWS_TO_DESCRIBE
    source = None if problem.source.sample is None else box.scores(rows_of(problem.source, most))
    frozen = adapted = None
    if problem.target.sample is not None:
        rows = rows_of(problem.target, most)
        frozen = box.scores(rows)
        adapted = scoring.scores(box, rows) if choice.inputs.maps or choice.correction else frozen

    notes = [*box.caller.notes, *choice.notes]
    held_out, evidence = choice.held_out, choice.evidence
    has_chances = (box.output.task, box.output.form) == ("binary", "probability")
    suspects_share = wishes.strategy == "auto" and supervision is None and has_chances
    if wishes.maps_scores:
        score_map, note = _score_map(problem, supervision, choice, wishes, source, adapted)
        scoring, notes = replace(scoring, score_map=score_map), [*notes, note]
        if adapted is not None:
            adapted = score_maps.mapped_scores(score_map, box.output, adapted)
        if supervision and held_out:
            held_out = held_out[0], score_maps.mapped_scores(score_map, box.output, held_out[1])
            evidence = estimate_gain(supervision, *held_out, problem.settings.seed)
    elif suspects_share and source is not None and adapted is not None:
        share = ClassShare(problem, choice.inputs, source[:, 0], adapted[:, 0])
        notes += filter(None, [share.suspicion(box.output.positive)])

    if scoring.changes_output and not box.output.scores_decide:
        notes.append(_HIGHEST_SCORE if box.output.task == "multiclass" else HIDDEN_THRESHOLD)
    final = dataclasses.replace(choice, notes=notes, evidence=evidence)
    charts = score_charts(box.output, (source, frozen, adapted), supervision, held_out)
    findings = replace(describe(problem, final, wishes.strategy, obstacles), charts=charts)
    fitted = Fitted(scoring, findings, box.output)
    return replace(fitted, fingerprint=fingerprint_of(fitted, box))


def _draws_levels(choice: Choice) -> bool:
    views = choice.correction.view_maps(choice.inputs) if choice.correction else []
    return any(maps.stochastic for maps in (choice.inputs, *views))


def _score_map(
    problem: Problem,
    supervision: Supervision | None,
    choice: Choice,
    wishes: Wishes,
    source: Floats | None,
    target: Floats | None,
) -> tuple[NumberMap, str]:
    assert problem.box is not None
    output, share, basis = problem.box.output, wishes.positive_share, "as given"
    by_labels = share == "estimate" and supervision is not None
    needs_source = wishes.align_scores or (share == "estimate" and not by_labels)
    if target is None or (needs_source and source is None):
        raise InputError(
            "Changing the scores' distribution needs whole rows to score, which a profile does "
            f"not hold. Give rows of the {'target' if target is None else 'source'}."
        )
    if source is not None and wishes.align_scores:
        return score_maps.alignment(output, source, target)
    if by_labels and supervision is not None:
        outcomes = supervision.labelled.outcomes
        basis = "as among the labelled rows, if those are a random sample"
        share = float(np.average(outcomes.y == output.positive, weights=outcomes.weights))
    elif share == "estimate" and source is not None:
        estimate = ClassShare(problem, choice.inputs, source[:, 0], target[:, 0])
        share = estimate.after if output.positive else 1 - estimate.after
        basis = "as estimated without labels, if the model is calibrated on the source"
        if not estimate.explains_columns:
            basis = (
                "a doubtful estimate: the columns moved in ways that no change of share explains"
            )
            warn(f"A share of {share:.1%} is {basis}. Give the share itself, or some labels.")
    return score_maps.share_correction(output, share, target, basis)

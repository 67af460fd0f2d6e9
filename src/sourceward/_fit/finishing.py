"""From a choice to a finished adapter: the score map, the findings and the fingerprint."""

import dataclasses
from collections.abc import Sequence
from itertools import islice

import numpy as np
from msgspec.structs import replace

from sourceward._data.domain import SAMPLE_ROWS, rows_of
from sourceward._data.table import Table
from sourceward._errors import InputError, ModelError
from sourceward._fit import score_maps
from sourceward._fit.charts import moved_alert_rate, score_charts
from sourceward._fit.choice import Choice
from sourceward._fit.describing import describe
from sourceward._fit.evidence import Supervision, estimate_gain
from sourceward._fit.problem import Problem
from sourceward._fit.score_maps import ClassShare
from sourceward._fit.scorer import Scorer, refusal_notes, unadapted_scores
from sourceward._models.outputs import HIDDEN_THRESHOLD, Output
from sourceward._runtime.fitted import ROWS_TO_DESCRIBE, Fitted, Thresholds
from sourceward._runtime.maps import RowHash
from sourceward._runtime.plan import Plan
from sourceward._runtime.serving import Predictor
from sourceward._runtime.steps import RowStep
from sourceward._runtime.steps.correction import MapScores
from sourceward._value import Floats

_HIGHEST_SCORE = (
    "The model does not always choose the class with its highest score. The adapter does."
)


def whole_plan(problem: Problem, choice: Choice, last_steps: Sequence[RowStep]) -> Plan:
    corrections = (choice.correction,) if choice.correction else ()
    steps = (*problem.plan.row_steps, *choice.maps.row_steps, *last_steps)
    draws_levels = any(
        s.is_stochastic for s in (*steps, *(s for c in corrections for s in c.row_steps))
    )
    return replace(
        problem.plan,
        row_hash=choice.maps.row_hash if draws_levels else RowHash(problem.seed),
        row_steps=steps,
        score_steps=corrections,
        draws=choice.draws if choice.maps.stochastic else 1,
    )


def finish(
    problem: Problem,
    scorer: Scorer | None,
    supervision: Supervision | None,
    choice: Choice,
    plan: Plan,
) -> Fitted:
    if scorer is None:
        return Fitted(plan, describe(problem, None, choice, plan.routes[0]))
    settings, model, output = problem.settings, scorer.model, scorer.output
    most = SAMPLE_ROWS if settings.maps_scores else ROWS_TO_DESCRIBE
    source = model.scores(rows_of(problem.source, most)) if _has_source_scores(problem) else None
    # Thresholds will have to be found again, and they often lie far out in a tail.
    most = SAMPLE_ROWS if choice.correction and output.link.has_positive else most
    frozen = adapted = None
    if problem.arriving.sample is not None:
        rows = rows_of(problem.arriving, most)
        frozen, adapted = _target_scores(plan, scorer, rows, choice)

    notes = [*model.caller.notes, *choice.notes]
    held_out, evidence = choice.held_out, choice.evidence
    suspects_share = supervision is None and output.gives_one_chance and not plan.sites
    if settings.maps_scores:
        step, note = _score_map(problem, supervision, choice, output, source, adapted)
        plan, notes = replace(plan, score_steps=(*plan.score_steps, step)), [*notes, note]
        if adapted is not None:
            adapted = step.mapped(adapted, output)
        if supervision and held_out is not None:
            held_out = step.mapped(held_out, output)
            evidence = estimate_gain(supervision, held_out, problem.seed)
    elif suspects_share and source is not None and adapted is not None:
        maps = choice.maps
        if settings.strategy == "all":  # Its maps have removed the signal.
            maps, bare = maps.only(()), scorer.scores(rows_of(problem.target, most))
        share = ClassShare(
            problem, maps, source[:, 0], (adapted if maps is choice.maps else bare)[:, 0]
        )
        notes += filter(None, [share.suspicion(output.positive)])
    if plan.score_steps and not output.scores_decide:
        notes.append(HIDDEN_THRESHOLD if output.link.has_threshold else _HIGHEST_SCORE)

    charts = score_charts(output, (source, frozen, adapted), supervision, held_out)
    if choice.correction and not settings.align_scores:
        notes += filter(None, [moved_alert_rate(output, Thresholds.of_charts(charts))])
    final = dataclasses.replace(choice, notes=notes, evidence=evidence)
    findings = describe(problem, scorer, final, plan.routes[0])
    notes = [*findings.notes, *refusal_notes(model)]
    return Fitted(plan, replace(findings, charts=charts, notes=tuple(notes)), output)


def _target_scores(
    plan: Plan, scorer: Scorer, rows: Table, choice: Choice
) -> tuple[Floats, Floats]:
    """Frozen and adapted. A model that refuses even the repaired rows could not be served."""
    try:
        frozen = None if scorer.completion.adapted else scorer.remembered(rows)
        frozen = unadapted_scores(plan, scorer.model, rows)[0] if frozen is None else frozen
        is_changed = plan.adapted or plan.score_steps
        return frozen, Predictor(plan, scorer.model).scores(rows) if is_changed else frozen
    except (ModelError, InputError) as error:
        if not choice.suggestions:
            raise
        suggested = {name: own.repairs for name, own in islice(choice.suggestions.items(), 5)}
        raise type(error)(
            f"{error}\nThe target may need these in `repairs=`, which were not sure enough to be "
            f"applied: {suggested}"
        ) from error


def _has_source_scores(problem: Problem) -> bool:
    column, source = problem.settings.score_column, problem.source
    is_scored = column is None or not source.profile[column].missing
    return source.sample is not None and problem.settings.has_source and is_scored


def _score_map(
    problem: Problem,
    supervision: Supervision | None,
    choice: Choice,
    output: Output,
    source: Floats | None,
    target: Floats | None,
) -> tuple[MapScores, str]:
    settings = problem.settings
    share, basis = settings.positive_share, "as given"
    by_labels = share == "estimate" and supervision is not None
    needs_source = settings.align_scores or (share == "estimate" and not by_labels)
    if target is None or (needs_source and source is None):
        role = "target" if target is None else "source"
        raise InputError(
            f"Changing the scores' distribution needs the {role} as whole rows, "
            + ("with their scores." if output.score_column else "and not as a profile.")
        )
    if source is not None and settings.align_scores:
        return score_maps.alignment(output, source, target)
    if by_labels and supervision is not None:
        outcomes = supervision.labelled.outcomes
        basis = "as among the labelled rows, if those are a random sample"
        share = float(np.average(outcomes.y == output.positive, weights=outcomes.weights))
    elif share == "estimate" and source is not None:
        estimate = ClassShare(problem, choice.maps, source[:, 0], target[:, 0])
        share = estimate.after if output.positive else 1 - estimate.after
        basis = "as estimated without labels, if the model is calibrated on the source"
        if not estimate.explains_columns:
            raise InputError(
                "The share of positives cannot be estimated, since the columns moved in ways that "
                "no change of share explains. Give `positive_share=` the share itself, or give "
                "some labels."
            )
    return score_maps.share_correction(output, share, target, basis)

"""Learn a correction of the scores from labels, and ship it only if held-out rows back it."""

from collections.abc import Collection
from dataclasses import replace

from sourceward._corrections.blending import Blending
from sourceward._corrections.design import Design
from sourceward._corrections.guard import Form, backed_extents, forms
from sourceward._corrections.losses import Loss
from sourceward._evaluation.evidence import estimate_gain, is_worse
from sourceward._evaluation.supervision import Supervision
from sourceward._fitting.choice import Choice
from sourceward._fitting.class_notes import unlabelled_classes
from sourceward._problem.problem import Problem
from sourceward._running import progress
from sourceward._tables.schema import Name
from sourceward._value import Floats

_UNBACKED = "Left-out labelled rows did not back a correction of the scores, so there is none."
_RECALIBRATED = "The labels recalibrate the scores. They did not back a fuller correction."


def corrected(
    problem: Problem, supervision: Supervision, shifted: Collection[Name], label_free: Choice
) -> Choice:
    """The first candidate that both the guard and the metric accept, from the boldest down."""
    progress("Learning from the labels")
    scorer, rows, seed = supervision.scorer, supervision.labelled.rows, problem.seed
    design = Design(problem, scorer, label_free.maps, shifted, fallback=rows)
    loss = Loss.of(supervision.labelled.outcomes, scorer.output, scorer.model.caller.quantile)
    # A feed that needed a declared repair is from elsewhere, even if no shift is left in it.
    is_elsewhere = bool(shifted) or not set(problem.plan.declared).isdisjoint(problem.plan.adapted)
    repaired = scorer.scores(label_free.maps.finish(rows))
    blending = Blending(supervision, _floor(repaired, loss), seed)
    verdict = _UNBACKED

    def judged(choice: Choice, held_out: Floats, *notes: str | None) -> Choice:
        evidence = estimate_gain(supervision, held_out, seed)
        return replace(choice, evidence=evidence, held_out=held_out, notes=[*filter(None, notes)])

    for form in forms(design.features(rows), design.views, problem.settings.calls, loss):
        mapped = _with_adopted_maps(label_free, problem, form)
        for extent in backed_extents(form.lesson, loss, is_elsewhere):
            progress("Estimating the gain")
            blend = blending.across_folds(form, extent)
            if blend is None and not form.adopted:
                continue
            held_out = blend.held_out if blend else scorer.scores(mapped.maps.finish(rows))
            if is_worse(supervision, held_out, repaired, seed):
                name = supervision.metric.name.replace("_", " ")
                verdict = f"A correction made {name} worse on held-out rows, so there is none."
            elif blend is None:
                return judged(mapped, held_out, _UNBACKED)
            else:
                correction = design.correction(blend.learned, form.views, blending.floor)
                notes = _RECALIBRATED if extent == "recalibration" else None, blend.note
                choice = replace(mapped, correction=correction)
                return judged(choice, held_out, *notes, unlabelled_classes(supervision))
    return judged(label_free, repaired, verdict)


def _with_adopted_maps(choice: Choice, problem: Problem, form: Form) -> Choice:
    if form.adopted is None:
        return choice
    names = form.adopted.mapped
    subject = "it" if len(names) == 1 else f"the {len(names):,} shifted columns together"
    reason = (
        f"mapping {subject} predicted left-out labelled rows better, by {form.advantage:.1f} "
        "standard errors"
    )
    maps = choice.maps.viewed(problem.candidates.only(names).maps, keeps_found=True)
    return replace(choice, maps=maps, reasons=choice.reasons | dict.fromkeys(names, reason))


def _floor(scores: Floats, loss: Loss) -> float | None:
    """Counts and prices must not go negative."""
    if loss.logistic or min(scores.min(), loss.y.min()) < 0:
        return None
    return float(min(scores.min(), loss.y[loss.y > 0].min()) / 10)

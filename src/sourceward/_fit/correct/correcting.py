"""Learn a correction of the scores from labels, and ship it only if held-out rows back it."""

from collections.abc import Collection, Sequence
from dataclasses import replace

import numpy as np
from msgspec import structs

from sourceward._data.schema import Name
from sourceward._data.table import Table
from sourceward._fit.aims import refuse_if_a_quantile_fits
from sourceward._fit.choice import Choice
from sourceward._fit.contradiction import unlabelled_classes
from sourceward._fit.correct.additive import Design, Learned, usable_columns
from sourceward._fit.correct.blending import Blend, Blending
from sourceward._fit.correct.forward import LASTING, ForwardBlending
from sourceward._fit.correct.guard import Form, backed_extents, bars, forms, mildness_of
from sourceward._fit.correct.leaks import leaking_columns
from sourceward._fit.correct.learning import Extent
from sourceward._fit.correct.losses import Loss
from sourceward._fit.correct.trees import MAX_SCORES, Retraining
from sourceward._fit.evidence import Supervision, estimate_gain, is_worse
from sourceward._fit.problem import Problem
from sourceward._models.caller import UNKNOWN
from sourceward._running import progress
from sourceward._runtime.steps.correction import Correction, SiteCorrection
from sourceward._value import Floats

_DID_NOT_LAST = "What earlier periods taught did not hold in later ones, so there is no correction."
_UNBACKED = "Left-out labelled rows did not back a correction of the scores, so there is none."
_RECALIBRATED = "The labels recalibrate the scores. They did not back a fuller correction."
_REACHES_OTHERS = (
    "The shared part of the correction also helped sites that were left out of it, so sites "
    "without labels get that part."
)
_STAYS_AT_HOME = (
    "Leaving whole sites out did not back the shared part of the correction, so sites without "
    "labels get none."
)


def corrected(
    problem: Problem,
    supervision: Supervision,
    shifted: Collection[Name],
    label_free: Choice,
    is_elsewhere: bool,
) -> Choice:
    """The first candidate that both the guard and the metric accept, from the boldest down."""
    progress("Learning from the labels")
    scorer, rows, seed = supervision.scorer, supervision.labelled.rows, problem.seed
    loss = Loss.of(supervision.labelled.outcomes, scorer.output, scorer.output.quantile)
    repaired_rows = label_free.maps.finish(rows)
    repaired, usable = scorer.scores(repaired_rows), usable_columns(problem)
    if scorer.model.caller.aim == UNKNOWN and not scorer.output.link.classifies:
        refuse_if_a_quantile_fits(supervision.labelled.outcomes, repaired)
    leaks, notes = leaking_columns(problem, scorer, rows, loss, usable)
    usable = [name for name in usable if name not in leaks]
    if problem.source.carried is not None and (why := _no_trees_because(loss, usable)):
        notes.append(f"The source's labels were not used, since {why}.")
    design = Design(problem, scorer, label_free.maps, shifted, usable, fallback=rows)
    verdict, floor = _UNBACKED, _floor(repaired, loss)

    def judged(choice: Choice, held_out: Floats, *more: str | None) -> Choice:
        evidence, told = estimate_gain(supervision, held_out, seed), [*filter(None, more), *notes]
        return replace(choice, evidence=evidence, held_out=held_out, notes=told)

    features, calls = design.features(rows, supervision.labelled.sites), problem.settings.calls
    calls = 1 if scorer.model.caller.refusals else calls  # It may refuse a view's rows too.
    mildness = mildness_of(problem.shifts.values())
    for form in forms(features, design.views, calls, loss, mildness, supervision.forward_splits):
        progress("Estimating the gain")
        mapped = _with_adopted_maps(label_free, problem, form)
        finished = mapped.maps.finish(rows) if form.adopted else repaired_rows
        trees = _retraining(problem, scorer.completion.finish(finished), loss, usable)
        shared = supervision, loss, trees, floor, bars(is_elsewhere, loss)[0], seed
        if supervision.periods and supervision.forward_splits:
            blending: Blending = ForwardBlending(*shared, LASTING, supervision.periods)
        else:
            blending = Blending(*shared, LASTING if supervision.periods else 1.0)
        for extent, blend in blending.blends(form, backed_extents(form.lesson, loss, is_elsewhere)):
            if blend is None:
                if extent != "none":
                    verdict = _DID_NOT_LAST
                if extent != "none" or not form.adopted:
                    continue
            held_out = blend.held_out if blend else scorer.scores(finished)
            if is_worse(supervision, held_out, repaired, seed):
                name = supervision.metric.name.replace("_", " ")
                verdict = f"A correction made {name} worse on held-out rows, so there is none."
            elif blend is None:
                return judged(mapped, held_out, verdict)
            else:
                step, reach = _step(design, form, extent, blend, blending)
                accounts = _account(extent, blend), blend.note, unlabelled_classes(supervision)
                return judged(replace(mapped, correction=step), held_out, *accounts, reach)
    return judged(label_free, repaired, verdict)


def _step(
    design: Design, form: Form, extent: Extent, blend: Blend, blending: Blending
) -> tuple[Correction | SiteCorrection, str | None]:
    """With a note on how far it reaches, if there are sites."""
    share, sites = blend.trees_share, blending.supervision.labelled.sites
    learned = Learned.mixed([blend.learned], [1 - share])
    learned = replace(learned, slope=learned.slope - share)
    forests = tuple(forest.scaled(share) for forest in blend.forests)
    step = structs.replace(design.correction(learned, form.views, blending.floor), forests=forests)
    if sites is None:
        return step, None
    taught = np.unique(sites.codes)
    reaches = blending.holds_at_other_sites(form, extent, blend)
    own = replace(learned, departures=learned.departures[taught])
    at_sites = design.at_sites(step, own, [sites.names[at] for at in taught], reaches)
    return at_sites, _REACHES_OTHERS if reaches else _STAYS_AT_HOME


def _account(extent: Extent, blend: Blend) -> str | None:
    if blend.forests:
        return (
            f"Small trees, fitted on the source's labels and the target's, make "
            f"{blend.trees_share:.0%} of the score, and the model makes the rest."
        )
    return _RECALIBRATED if extent == "recalibration" else None


def _no_trees_because(loss: Loss, usable: Sequence[Name]) -> str | None:
    if loss.quantile:
        return "trees would aim at the mean, and the model aims at a quantile"
    if loss.y.shape[1] > MAX_SCORES:
        return f"the model gives over {MAX_SCORES} scores a row"
    return None if usable else "no column can be learned from"


def _retraining(
    problem: Problem, labelled: Table, loss: Loss, usable: Sequence[Name]
) -> Retraining | None:
    rows, y = problem.source.sample, problem.source.carried
    if rows is None or y is None or _no_trees_because(loss, usable):
        return None
    return Retraining(
        rows, y, labelled, loss, problem.plan.schema, usable, problem.seed, problem.privacy
    )


def _with_adopted_maps(choice: Choice, problem: Problem, form: Form) -> Choice:
    if form.adopted is None:
        return choice
    names = form.adopted.mapped
    subject = "it" if len(names) == 1 else f"the {len(names):,} shifted columns together"
    reason = (
        f"mapping {subject} predicted left-out labelled rows better, by {form.advantage:.1f} "
        "standard errors"
    )
    maps = choice.maps.viewed(problem.transports.only(names).maps, keeps_found=True)
    return replace(choice, maps=maps, reasons=choice.reasons | dict.fromkeys(names, reason))


def _floor(scores: Floats, loss: Loss) -> float | None:
    """Counts and prices must not go negative."""
    if loss.logistic or min(scores.min(), loss.y.min()) < 0:
        return None
    return float(min(scores.min(), loss.y[loss.y > 0].min()) / 10)

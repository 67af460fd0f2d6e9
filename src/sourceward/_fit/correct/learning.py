"""Learn a correction from the labels, and ship it only if held-out rows back it."""

import numpy as np

from sourceward._fit.aims import refuse_if_a_quantile_fits
from sourceward._fit.contradiction import unlabelled_classes
from sourceward._fit.correct import additive, trees  # noqa: F401  (Each defines a candidate.)
from sourceward._fit.correct.candidate import (
    AnyCorrection,
    Candidate,
    TrainingSet,
    with_shared,
)
from sourceward._fit.correct.columns import usable_columns
from sourceward._fit.correct.selector import select
from sourceward._fit.correct.sites import at_sites
from sourceward._fit.evidence import Scored, Validation
from sourceward._fit.loss import Loss
from sourceward._fit.problem import Problem
from sourceward._fit.repair.search import Repairs
from sourceward._fit.scorer import Scorer, described_rows, spread
from sourceward._fit.splitters import ForwardInTime
from sourceward._models.caller import UNKNOWN
from sourceward._running import progress
from sourceward._runtime.plan import Plan
from sourceward._value import Floats

# The z-score that a correction must exceed. It is 0 after a large shift, where one is expected.
BAR_WITHOUT_A_SHIFT, BAR_AFTER_A_MILD_SHIFT = 2.5, 1.5
# The mean distance of the most shifted columns, from where a shift is mild to where it is large.
MOST_SHIFTED, MILD_TO_LARGE = 3, (0.1, 0.4)

_UNBACKED = "Left-out labelled rows did not back a correction of the scores, so there is none."
_DID_NOT_LAST = "What earlier periods taught did not hold in later ones, so there is no correction."


def learn_correction(
    plan: Plan, repairs: Repairs, scorer: Scorer, validation: Validation, is_shifted: bool
) -> tuple[AnyCorrection | None, Floats, list[str]]:
    """The step, if any; the labelled rows' held-out scores; and notes.

    `plan` is for the labelled rows. With sites, `repairs` has none, and its target is repaired.
    """
    progress("Learning from the labels")
    data, notes = _training_set(plan, repairs, scorer, validation)
    repaired, is_timed = scorer.scores(data.repaired), validation.labelled.times is not None
    candidates = [one for kind in Candidate.__subclasses__() for one in kind.propose(data)]
    selection = select(candidates, data, is_timed)
    if selection.z_score <= _bar(repairs.problem, is_shifted):
        is_forward = isinstance(data.splitter, ForwardInTime)
        return None, repaired, [_DID_NOT_LAST if is_forward else _UNBACKED, *notes]

    floor = _floor(repaired, data.loss)
    bounded = (links if floor is None else links.clip(floor) for links in selection.by_split)
    held_out = validation.pooled([scorer.output.from_links(links) for links in bounded])
    if Scored(validation, repaired, held_out).is_worse:
        name = validation.metric.name.replace("_", " ")
        verdict = f"A correction made {name} worse on held-out rows, so there is none."
        return None, repaired, [verdict, *notes]

    step = with_shared(selection.fit(data, np.arange(len(repaired))), floor=floor)
    told = [one.note(w) for one, w in zip(candidates, selection.shapes, strict=True) if w]
    if is_timed:
        told.append(
            f"The correction is kept at {selection.shapes.sum():.0%} of what the labels alone "
            "would make it, since part of what one period teaches is gone by the next."
        )
    told.append(unlabelled_classes(validation))
    if data.sites:
        step, reach = at_sites(step, selection, data, validation)
        told.append(reach)
    return step, held_out, [*filter(None, told), *notes]


def _training_set(
    plan: Plan, repairs: Repairs, scorer: Scorer, validation: Validation
) -> tuple[TrainingSet, list[str]]:
    problem, labelled, output = repairs.problem, validation.labelled, scorer.output
    prepared = (plan.apply if plan.sites else plan.prepare)(labelled.rows).compact(plan.schema)
    repaired, loss = repairs.plan.finish(prepared), Loss.of(labelled.outcomes, output)
    scores = scorer.scores(repaired)
    if scorer.model.caller.aim == UNKNOWN and not loss.logistic:
        refuse_if_a_quantile_fits(labelled.outcomes, scores)
    columns, notes = usable_columns(problem, scorer, repaired, loss)
    n_rows = described_rows(problem.target)
    has_rows = problem.target.sample is not None and scorer.affords(n_rows)
    unlabelled = spread(problem.target, n_rows) if has_rows else prepared
    data = TrainingSet(
        problem,
        prepared,
        repaired,
        output.links(scores),
        loss,
        validation.splitter,
        labelled.sites,
        columns,
        unlabelled,
        output.links(scorer.scores(repairs.plan.finish(unlabelled))),
    )
    if problem.source.carried is not None and (why := trees.obstacle_to_trees(data)):
        notes.append(f"The source's labels were not used, since {why}.")
    return data, notes


def _bar(problem: Problem, is_shifted: bool) -> float:
    if not is_shifted:
        return BAR_WITHOUT_A_SHIFT
    shift = np.mean(sorted(problem.shifts.values())[-MOST_SHIFTED:])
    return float(np.interp(shift, MILD_TO_LARGE, (BAR_AFTER_A_MILD_SHIFT, 0)))


def _floor(scores: Floats, loss: Loss) -> float | None:
    """Counts and prices must not go negative."""
    if loss.logistic or min(scores.min(), loss.y.min()) < 0:
        return None
    return float(min(scores.min(), loss.y[loss.y > 0].min()) / 10)

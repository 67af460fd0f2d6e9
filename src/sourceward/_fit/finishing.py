"""Finish a fit: score both domains, map the scores if asked, and describe the result."""

import dataclasses
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice

import numpy as np
from msgspec.structs import replace

from sourceward._data.domain import SAMPLE_ROWS, Domain
from sourceward._data.table import Table
from sourceward._errors import InputError, ModelError
from sourceward._fit.baseline import unadapted_scores
from sourceward._fit.charts import moved_alert_rate, score_charts
from sourceward._fit.describing import describe, effects
from sourceward._fit.evidence import Scored
from sourceward._fit.problem import Problem
from sourceward._fit.repair.search import Repairs
from sourceward._fit.score_maps import ClassShare, score_map
from sourceward._fit.scorer import FEWEST_DESCRIBED, FEWEST_SCORED, Scorer, described_rows, spread
from sourceward._models.outputs import HIDDEN_THRESHOLD
from sourceward._runtime.fitted import Fitted, Thresholds
from sourceward._runtime.plan import Plan
from sourceward._value import Floats

ROWS_FOR_A_SHARE = 8_000

_HIGHEST_SCORE = (
    "The model does not always choose the class with its highest score. The adapter does."
)
_SOURCE_LABELS_UNUSED = (
    "`source_labels=` had no effect. The source's labels only serve a correction of the scores, "
    "which needs labelled rows of the target and the strategy 'auto'."
)


def finish(plan: Plan, repairs: Repairs, scorer: Scorer | None, scored: Scored | None) -> Fitted:
    if scorer is None:
        return Fitted(plan, describe(repairs, {}, plan.routes[0]))
    problem, settings, output = repairs.problem, repairs.problem.settings, scorer.output
    notes, is_corrected = [*scorer.model.caller.notes, *repairs.notes], bool(plan.score_steps)
    could_correct = scored and settings.strategy == "auto" and not settings.inputs_only
    notes += [_SOURCE_LABELS_UNUSED] * (problem.source.carried is not None and not could_correct)
    with suggesting_repairs(repairs):
        frozen, adapted = _target_scores(plan, problem, scorer)
    source = _source_scores(problem, scorer)

    if settings.maps_scores:
        outcomes = scored.validation.labelled.outcomes if scored else None
        step, note = score_map(repairs, outcomes, output, source, adapted)
        plan, notes = replace(plan, score_steps=(*plan.score_steps, step)), [*notes, note]
        adapted = None if adapted is None else step.mapped(adapted, output)
        scored = scored and dataclasses.replace(scored, adapted=step.mapped(scored.adapted, output))
    elif not scored and output.gives_one_chance and not plan.sites:
        notes += _share_notes(repairs, scorer) if source is not None and adapted is not None else []
    if plan.score_steps and not output.scores_decide:
        notes.append(HIDDEN_THRESHOLD if output.link.has_threshold else _HIGHEST_SCORE)
    charts = score_charts(output, (source, frozen, adapted), scored)
    if is_corrected and not settings.align_scores:
        notes += filter(None, [moved_alert_rate(output, Thresholds.of_charts(charts))])

    measured = {} if output.score_column else effects(repairs, scorer)
    findings = describe(dataclasses.replace(repairs, notes=notes), measured, plan.routes[0])
    findings = replace(
        findings,
        evidence=scored.evidence if scored else findings.evidence,
        charts=charts,
        n_scored=None if adapted is None else len(adapted),
    )
    return Fitted(plan, findings, output, errors=scored.errors if scored else None)


@contextmanager
def suggesting_repairs(repairs: Repairs) -> Iterator[None]:
    """A model that refuses even the repaired rows cannot be served. A suggestion may help."""
    try:
        yield
    except (ModelError, InputError) as error:
        if not repairs.suggestions:
            raise
        suggested = {name: own.repairs for name, own in islice(repairs.suggestions.items(), 5)}
        raise type(error)(
            f"{error}\nThe target may need these in `repairs=`, which were not sure enough to be "
            f"applied: {suggested}"
        ) from error


def _target_scores(
    plan: Plan, problem: Problem, scorer: Scorer
) -> tuple[Floats | None, Floats | None]:
    """Frozen and adapted."""
    target = problem.arriving
    scorer.reserved.pop("labels", None)
    scorer.reserved.pop("target", None)
    if target.sample is None:
        return None, None
    wanted = described_rows(target)
    if plan.score_steps and scorer.output.link.has_positive:
        # Thresholds will have to be found again, and they often lie far out in a tail.
        wanted = 2 * int(np.clip(target.profile.n_rows // 3, FEWEST_DESCRIBED, SAMPLE_ROWS // 2))
    # A map of the scores needs as many rows of the source.
    cost = plan.draws + bool(plan.adapted) + problem.settings.maps_scores
    rows = _sample(problem, target, scorer, wanted, cost)
    return unadapted_scores(plan, scorer, rows)[0], plan.scores(scorer.scores, scorer.output, rows)


def _source_scores(problem: Problem, scorer: Scorer) -> Floats | None:
    column, source = problem.settings.score_column, problem.source
    is_scored = column is None or not source.profile[column].missing
    if source.sample is None or not (problem.settings.has_source and is_scored):
        return None
    return scorer.scores(_sample(problem, source, scorer, described_rows(source)))


def _sample(problem: Problem, domain: Domain, scorer: Scorer, wanted: int, cost: int = 1) -> Table:
    assert domain.sample is not None
    is_free = problem.settings.score_column is not None
    wanted = SAMPLE_ROWS if problem.settings.maps_scores or is_free else wanted
    wanted = min(wanted, domain.sample.n_rows)
    use = "the map of the scores" if problem.settings.maps_scores else "the charts and thresholds"
    allowed = scorer.allowance(wanted, f"the rows behind {use}", cost)
    return spread(domain, max(allowed, FEWEST_SCORED))


def _share_notes(repairs: Repairs, scorer: Scorer) -> list[str]:
    """A change is looked for on the rows that are scored already, and measured on more."""
    problem, plan, note = repairs.problem, repairs.plan, None
    plan = plan.only(()) if problem.settings.strategy == "all" else plan  # Maps hide the change.
    usual = described_rows(problem.source), described_rows(problem.target)
    for sizes in (usual, (ROWS_FOR_A_SHARE, ROWS_FOR_A_SHARE)):
        rows = spread(problem.source, sizes[0]), plan.finish(spread(problem.target, sizes[1]))
        if not scorer.affords(
            sum(map(scorer.unscored, rows)), "the search for a changed share of positives"
        ):
            break
        source, target = (scorer.nearest_scores(own)[:, 0] for own in rows)
        note = ClassShare(problem, plan, source, target).suspicion(scorer.output.positive)
        if note is None:
            break
    return [note] if note else []

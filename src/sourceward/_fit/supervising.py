"""Check the labelled rows, let them test the suggested repairs, and ready them for a strategy."""

from dataclasses import replace

from sourceward._data.domain import rows_of
from sourceward._errors import warn
from sourceward._fit.baseline import baseline_notes, unadapted_scores
from sourceward._fit.copies import with_copies_grouped
from sourceward._fit.labelled import Labelled, unusable_because
from sourceward._fit.likeness import foreignness, in_other_units, unlikeness
from sourceward._fit.metrics import Metric
from sourceward._fit.repair.search import Repairs
from sourceward._fit.repair.stale import in_the_sources_form
from sourceward._fit.repair.suggestions import try_suggestions
from sourceward._fit.scorer import Scorer
from sourceward._fit.supervision import Supervision
from sourceward._models.black_box import BlackBox
from sourceward._runtime.fitted import ROWS_TO_DESCRIBE
from sourceward._runtime.maps import RowHash
from sourceward._runtime.plan import Plan


def scorer_after(repairs: Repairs, model: BlackBox) -> Scorer:
    problem = repairs.problem
    completion = Plan(problem.plan.schema, RowHash(problem.seed), tuple(repairs.last_steps))
    return Scorer(model, completion, problem.source.profile)


def supervise(
    repairs: Repairs, model: BlackBox, labelled: Labelled, metric: Metric
) -> tuple[Supervision | None, str | None]:
    """Or None, and why the labels are not used. `labelled` holds rows as they arrive."""

    def as_repaired() -> tuple[Supervision, bool]:
        scorer, plan = scorer_after(repairs, model), repairs.problem.plan
        # Under the other strategies, maps that are yet to be chosen may be what the model needs.
        is_settled, maps = repairs.problem.settings.strategy == "auto", repairs.problem.candidates
        whole = repairs.plan_with(
            [] if is_settled else [maps[n] for n in repairs.problem.undeclared]
        )
        frozen, is_bare = unadapted_scores(whole, model, labelled.rows)
        if is_bare and not (plan.adapted or repairs.last_steps):
            scorer.remember(labelled.rows, frozen)
        prepared = replace(labelled, rows=plan.prepare(labelled.rows))
        return Supervision(scorer, prepared, metric, frozen), is_bare

    if obstacle := unusable_because(labelled.outcomes, model.output):
        return _unused(obstacle)
    arriving = repairs.problem.arriving
    labelled, notes = with_copies_grouped(
        labelled, arriving.profile.schema, rows_of(arriving, ROWS_TO_DESCRIBE)
    )
    if obstacle := unusable_because(labelled.outcomes, model.output):
        return _unused(" ".join([*notes, obstacle]))
    if early := in_the_sources_form(repairs, labelled.rows):
        return _unused(in_other_units(early))
    supervision, is_bare = as_repaired()
    if unlike := unlikeness(repairs, supervision):
        if unlike.disqualifying:
            return _unused(unlike.sentence)
        warn(unlike.sentence)
        notes.append(unlike.sentence)
    if repairs.suggested:
        try_suggestions(repairs, model, labelled, metric)
        supervision, is_bare = as_repaired()
    repairs.notes += [*notes, *baseline_notes(repairs.problem.plan, is_bare)]
    return replace(supervision, is_typical=not unlike), None


def vet_repairs(
    repairs: Repairs, model: BlackBox, labelled: Labelled, metric: Metric
) -> str | None:
    """Let a site's labels test its suggestions. Gives the reason, if they must not be used."""
    plan = repairs.problem.plan
    if not (plan.adapted or repairs.maps or repairs.last_steps or repairs.suggested):
        return None
    early = in_the_sources_form(repairs, labelled.rows)
    if (
        sentence := in_other_units(early)
        if early
        else foreignness(repairs, plan.prepare(labelled.rows))
    ):
        return f"{sentence} The labels were not used."
    if not unusable_because(labelled.outcomes, model.output):
        try_suggestions(repairs, model, labelled, metric)
    return None


def _unused(obstacle: str) -> tuple[None, str]:
    warn(sentence := f"{obstacle} The labels were not used.")
    return None, sentence

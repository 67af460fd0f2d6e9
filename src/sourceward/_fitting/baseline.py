"""What the adapted model is compared with."""

from msgspec.structs import replace

from sourceward._errors import SourcewardError, listed
from sourceward._models.black_box import BlackBox
from sourceward._problem.scorer import Scorer
from sourceward._steps.plan import Plan
from sourceward._steps.step import Stage
from sourceward._tables.table import Table
from sourceward._value import Floats

_REPAIRED_BASELINE = (
    "The model cannot score the rows as they arrive, so the gain is counted from its score with "
    "the repairs, and leaves out what those are worth."
)


def baseline_notes(plan: Plan, is_bare: bool) -> list[str]:
    """Where "the frozen model on these rows" is not a thing that the user could run."""
    if not is_bare:
        return [_REPAIRED_BASELINE]
    note = (
        "Gains and alert rates are counted from the frozen model's scores with "
        f"{listed(plan.absent)} left empty."
    )
    return [note] * bool(plan.absent)


def frozen_scores(scorer: Scorer, early: Plan, arriving: Table) -> tuple[Floats, bool]:
    """The bare model's scores for rows as they arrive, only renamed; and whether it could."""
    if not (early.row_steps or early.absent or scorer.completion.adapted):
        return scorer.scores(arriving), True
    try:
        return scorer.model.scores(_as_told(early).named(arriving)), True
    except SourcewardError:
        if not (early.adapted or scorer.completion.adapted):
            raise
        return scorer.scores(early.prepare(arriving)), False


def unadapted_scores(plan: Plan, model: BlackBox, arriving: Table) -> tuple[Floats, bool]:
    """The same, from a finished plan."""
    if plan.sites:
        try:
            return model.scores(_as_told(plan).apply(arriving)), True
        except SourcewardError:
            return model.scores(plan.apply(arriving)), False
    completion = Plan(plan.schema, plan.row_hash, tuple(plan.steps_at(Stage.COMPLETE)))
    return frozen_scores(Scorer(model, completion), plan, arriving)


def _as_told(plan: Plan) -> Plan:
    """Only its renamings. Columns found to be swapped reach the bare model as they are."""
    told = tuple(
        step
        for step in plan.steps_at(Stage.NAME)
        if step.column in plan.declared or plan.origins[step.column] not in plan.schema.types
    )
    sites = plan.sites and replace(
        plan.sites, routes=tuple(_as_told(r).as_route for r in plan.routes)
    )
    return replace(plan, row_steps=told, sites=sites)

"""What the adapted model is compared with."""

from msgspec.structs import replace

from sourceward._data.table import Table
from sourceward._errors import InputError, listed
from sourceward._fit.scorer import Scorer
from sourceward._models.black_box import BlackBox
from sourceward._runtime.plan import Plan
from sourceward._runtime.steps import Stage
from sourceward._value import Floats


def baseline_notes(plan: Plan, is_bare: bool) -> list[str]:
    """Where "the frozen model on these rows" is not a thing that the user could run."""
    if not is_bare:
        return [
            "The model cannot score the rows as they arrive, so the gain is counted from its score "
            "with the repairs, and leaves out what those are worth."
        ]
    note = (
        "Gains and alert rates are counted from the frozen model's scores with "
        f"{listed(plan.absent)} left empty."
    )
    return [note] * bool(plan.absent)


def unadapted_scores(plan: Plan, model: BlackBox | Scorer, arriving: Table) -> tuple[Floats, bool]:
    """The bare model's scores for rows as they arrive, only renamed; and whether it could give
    those. If it could not, they are its scores for the repaired rows."""
    if not plan.adapted:
        return model.scores(plan.apply(arriving)), True
    try:
        told = _as_told(plan).apply(arriving)
    except InputError:  # Words arrive where the model takes numbers.
        return model.scores(plan.apply(arriving)), False
    scores = model.scores_if_accepted(told)
    return (model.scores(plan.apply(arriving)), False) if scores is None else (scores, True)


def _as_told(plan: Plan) -> Plan:
    """Only its renamings and readings of text. Columns found to be swapped stay as they are."""
    told = tuple(
        step
        for step in plan.steps_at(Stage.NAME)
        if step.column in plan.told or plan.origins[step.column] not in plan.schema.types
    )
    numbers = (name for name in plan.readers if plan.schema.features[name] == "number")
    told += tuple(step for name in numbers for step in plan.readers[name])
    sites = plan.sites and replace(
        plan.sites, routes=tuple(_as_told(r).as_route for r in plan.routes)
    )
    return replace(plan, row_steps=told, sites=sites)

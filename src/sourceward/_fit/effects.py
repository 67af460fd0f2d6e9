"""A column's effect: how far switching its repair or map on or off moves the scores, on average."""

import numpy as np

from sourceward._data.schema import Name
from sourceward._data.table import Table
from sourceward._errors import InputError
from sourceward._fit.problem import MAX_TRIED_COLUMNS, Problem
from sourceward._fit.repair.search import Repairs
from sourceward._fit.scorer import Scorer, described_rows, spread
from sourceward._fit.trials import Trials
from sourceward._running import progress
from sourceward._runtime.plan import Plan
from sourceward._runtime.steps import Stage
from sourceward._value import Floats

FEW_ADAPTED = 50
# The columns share out about as many rows as describe the target, but each has at least so many.
FEWEST_ROWS = 30
_WORK = "the columns' effects on the scores"


def effects(repairs: Repairs, scorer: Scorer) -> dict[Name, float]:
    progress("Measuring each column's effect on the model")
    plan, found = repairs.plan, effects_of_maps(repairs, scorer)
    names = [n for n in plan.adapted if n in plan.declared or n not in plan.maps]
    rows = spread(repairs.problem.arriving, _n_rows(repairs.problem))
    for name in names[:MAX_TRIED_COLUMNS]:
        is_tried = scorer.affords(2 * rows.n_rows, _WORK)
        if is_tried and (effect := _of_steps(scorer, plan, rows, name)) is not None:
            found[name] = effect
    return found


def effects_of_maps(repairs: Repairs, scorer: Scorer) -> dict[Name, float]:
    """The other chosen maps stay on, since one broken column can saturate the model and hide the
    rest. If there are many, that costs too much, and each column is mapped alone.
    """
    problem, chosen = repairs.problem, repairs.maps
    repaired = set(repairs.plan.adapted).difference(chosen)
    names = [name for name in dict.fromkeys([*problem.transports, *chosen]) if name not in repaired]
    names = sorted(names, key=lambda n: (n not in chosen, -problem.shifts[n]))[:MAX_TRIED_COLUMNS]
    n_rows = _n_rows(problem)
    if not names or not scorer.affords((len(names) + 2) * n_rows, _WORK):
        return {}
    trials = Trials(scorer, repairs.plan_trying(names), spread(problem.target, n_rows), draws=1)
    adapted = frozenset(chosen if len(chosen) <= FEW_ADAPTED else ())
    base, toggled = trials.scores(adapted), trials.scores_of([adapted ^ {name} for name in names])
    return {n: _moved(base, scores) for n, scores in zip(names, toggled, strict=True)}


def _n_rows(problem: Problem) -> int:
    return max(described_rows(problem.target) // (len(problem.transports) + 2), FEWEST_ROWS)


def _of_steps(scorer: Scorer, plan: Plan, arriving: Table, name: Name) -> float | None:
    """None where the model cannot take the column as it arrives."""
    column = plan.schema.types.get(name)
    if column is None or all(step.stage == Stage.NAME for step in plan.by_column[name]):
        return None
    repaired = plan.apply(arriving)
    try:
        unrepaired = repaired.with_columns({name: plan.named(arriving).column(column)})
    except InputError:  # It arrives as text, where the model takes numbers.
        return None
    before = scorer.scores_if_accepted(unrepaired)
    return None if before is None else _moved(scorer.scores(repaired), before)


def _moved(scores: Floats, others: Floats) -> float:
    return float(np.abs(scores - others).mean())

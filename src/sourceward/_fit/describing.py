"""Turn repairs into findings: each column's verdict, shift and effect on the model.

A column's effect is how far switching its repair or map on or off moves the scores, on average.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np

from sourceward._data.column_profile import LevelProfile, NumberProfile, distance, wasserstein
from sourceward._data.schema import Name
from sourceward._data.table import Table
from sourceward._data.table_profile import effective_rows
from sourceward._errors import InputError
from sourceward._fit.evidence import NO_LABELS
from sourceward._fit.problem import MAX_TRIED_COLUMNS, Problem
from sourceward._fit.repair.search import Repairs
from sourceward._fit.scorer import Scorer, described_rows, spread
from sourceward._fit.trials import Trials
from sourceward._running import progress
from sourceward._runtime.fitted import ColumnFinding, Evidence, Findings
from sourceward._runtime.plan import Plan
from sourceward._runtime.steps import Stage
from sourceward._runtime.steps.recode import Respell
from sourceward._value import Floats

KEPT_KNOTS = 65
KEPT_LEVELS = 2_000
NOTABLY_MISSING, NOTABLY_FARTHER, FAR_APART = 0.2, 0.1, 0.75

FEW_ADAPTED = 50
# The columns share out about as many rows as describe the target, but each has at least so many.
FEWEST_ROWS = 30
# Every trial sends whole rows, so on a very wide table fewer columns are tried.
MOST_CELLS = 10_000_000
_WORK = "the columns' effects on the scores"


def describe(
    repairs: Repairs,
    effects: Mapping[Name, float],
    plan: Plan,
    site_reasons: Mapping[Name, str] | None = None,
) -> Findings:
    """For a site, `site_reasons` say why columns have no map, and the source is left out."""
    problem, suggestions = repairs.problem, repairs.suggestions
    source, target = problem.source.profile, problem.target.profile
    score_column = problem.settings.score_column
    is_a_site = site_reasons is not None
    reasons = {**(site_reasons or problem.obstacles), **repairs.reasons}
    notes, columns = list(repairs.notes), []
    adapted, declared = set(plan.adapted), set(plan.declared)
    explained, estimated = {*suggestions, *repairs.troubled}, repairs.estimated
    for name in source.schema.features:
        old, new = (profile[name] for profile in problem.shown)
        kept = [None if is_a_site else _small(old), _small(new)]
        measurable = all(isinstance(summary, NumberProfile) and summary.total for summary in kept)
        origin = _prepared_from(problem, name)
        arriving = None if origin is None else problem.as_read.profile[origin]
        if name == score_column:
            reasons[name] = "it holds the model's scores"
        elif name in declared:
            reasons[name] = _declared_reason(plan, name, arriving, target[name])
            if name in suggestions:
                reasons[name] += f"; {suggestions[name].reason}"
        elif name not in explained and not any(
            step.stage == Stage.COMPLETE for step in plan.by_column.get(name, ())
        ):
            reasons[name] += _missing_remark(source[name], target[name])
        if (
            name in declared
            and type(arriving) is type(source[name])
            and name not in plan.maps
            and arriving
        ):
            before, after = distance(source[name], arriving), problem.shifts[name]
            notes += _harm_notes(name, before, after, name in suggestions)
        columns.append(
            ColumnFinding(
                name,
                name in adapted,
                reasons[name],
                problem.shifts[name],
                effects.get(name),
                kept[0],
                kept[1],
                wasserstein(source[name], target[name]) if measurable else None,
                None
                if origin is None
                else _small(problem.privacy.summary(problem.as_read.profile, origin)),
                suggestions.get(name),
                repairs.chances.get(name),
                name in repairs.troubled,
                name in estimated,
            )
        )
    columns.sort(key=lambda column: (-(column.effect or 0), not column.adapted, -column.shift))
    rows = effective_rows(source) * problem.settings.has_source, effective_rows(target)
    evidence = Evidence(f"{repairs.doubt} No gain is claimed.") if repairs.doubt else NO_LABELS
    return Findings(
        problem.settings.strategy, *rows, tuple(columns), evidence, repairs.path, tuple(notes)
    )


def _prepared_from(problem: Problem, name: Name) -> Name | None:
    """The column as it arrives, if anything prepared it."""
    steps = problem.plan.steps_once_read(name, Stage.PREPARE)
    if name not in problem.plan.declared:
        steps = [step for step in steps if not isinstance(step, Respell)]
    return problem.plan.origins[name] if steps else None


def _declared_reason(plan: Plan, name: Name, arriving: Any, prepared: Any) -> str:
    reason = "declared: " + "; ".join(step.describe() for step in plan.by_column[name])
    is_alike = (
        type(arriving) is type(prepared) and arriving and arriving.missing == prepared.missing
    )
    is_idle = is_alike and distance(arriving, prepared) < 1e-12
    return reason + " (which leaves the fitted target's distribution as it was)" * bool(is_idle)


def _harm_notes(name: Name, before: float, after: float, is_explained: bool) -> list[str]:
    if after > before + NOTABLY_FARTHER:
        result = f"moves it away from the source: its shift grows from {before:.2f} to {after:.2f}"
    elif after > FAR_APART and not is_explained:
        result = f"leaves it far from the source: its shift is {after:.2f}, on a scale from 0 to 1"
    else:
        return []
    return [
        f"The declared repair of {name!r} {result}. Check that it goes from the target's values to "
        "the source's."
    ]


def _missing_remark(source: Any, target: Any) -> str:
    if (
        source is None
        or not target.total
        or abs(target.missing_share - source.missing_share) < NOTABLY_MISSING
    ):
        return ""
    return (
        f" ({target.missing_share:.0%} missing, against {source.missing_share:.0%} in the source)"
    )


def _small(summary: Any) -> Any:
    if isinstance(summary, LevelProfile):
        return summary.compressed(KEPT_LEVELS)
    return summary and summary.compressed(KEPT_KNOTS, refinements=0)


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
    n_rows, width = _n_rows(problem), len(problem.plan.schema.columns)
    most = min(max(MOST_CELLS // (n_rows * width), FEW_ADAPTED), MAX_TRIED_COLUMNS)
    names = sorted(names, key=lambda n: (n not in chosen, -problem.shifts[n]))[:most]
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
    if column is None or not plan.steps_once_read(name, Stage.PREPARE, Stage.MAP, Stage.COMPLETE):
        return None
    repaired = plan.apply(arriving)
    try:
        unrepaired = repaired.with_columns({name: plan.as_read(arriving).column(column)})
    except InputError:  # It arrives as text, where the model takes numbers.
        return None
    before = scorer.scores_if_accepted(unrepaired)
    return None if before is None else _moved(scorer.scores(repaired), before)


def _moved(scores: Floats, others: Floats) -> float:
    return float(np.abs(scores - others).mean())

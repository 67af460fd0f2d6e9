"""Turn a choice into findings: each column's verdict, shift and effect on the model."""

from typing import Any

import numpy as np

from sourceward._data.column_profile import LevelProfile, NumberProfile, distance, wasserstein
from sourceward._data.domain import rows_of
from sourceward._data.schema import Name
from sourceward._data.table import Table
from sourceward._data.table_profile import effective_rows
from sourceward._errors import InputError
from sourceward._fit.choice import Choice
from sourceward._fit.problem import MAX_TRIED_COLUMNS, Problem
from sourceward._fit.scorer import Scorer
from sourceward._fit.trials import Trials
from sourceward._running import progress
from sourceward._runtime.fitted import ColumnFinding, Findings
from sourceward._runtime.plan import Plan
from sourceward._runtime.steps import Stage
from sourceward._runtime.steps.recode import Respell
from sourceward._value import Floats

KEPT_KNOTS = 65
KEPT_LEVELS = 2_000
NOTABLY_MISSING, NOTABLY_FARTHER, FAR_APART = 0.2, 0.1, 0.75
FEW_ADAPTED = 50
EFFECT_ROWS = 500
EFFECT_CELLS = 30_000_000


def describe(
    problem: Problem, scorer: Scorer | None, choice: Choice, plan: Plan, is_a_site: bool = False
) -> Findings:
    """A site's choice has every column's reason, and its findings leave out the source."""
    source, target = problem.source.profile, problem.target.profile
    score_column = problem.settings.score_column
    effects = _effects(problem, scorer, choice.maps, plan) if scorer and not score_column else {}
    reasons = ({} if is_a_site else problem.obstacles) | choice.reasons
    notes, columns = list(choice.notes), []
    adapted, declared = set(plan.adapted), set(plan.declared)
    for name in source.schema.features:
        old, new = (profile[name] for profile in problem.shown)
        kept = [None if is_a_site else _small(old), _small(new)]
        measurable = all(isinstance(summary, NumberProfile) and summary.total for summary in kept)
        origin = _prepared_from(problem, name)
        arriving = None if origin is None else problem.arriving.profile[origin]
        if name == score_column:
            reasons[name] = "it holds the model's scores"
        elif name in declared:
            reasons[name] = _declared_reason(plan, name, arriving, target[name])
            if name in choice.suggestions:
                reasons[name] += f"; {choice.suggestions[name].reason}"
        elif name not in choice.suggestions and not any(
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
            notes += _harm_notes(name, before, after, name in choice.suggestions)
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
                else _small(problem.privacy.summary(problem.arriving.profile, origin)),
                choice.suggestions.get(name),
            )
        )
    columns.sort(key=lambda column: (-(column.effect or 0), not column.adapted, -column.shift))
    rows = effective_rows(source) * problem.settings.has_source, effective_rows(target)
    return Findings(
        problem.settings.strategy, *rows, tuple(columns), choice.evidence, choice.path, tuple(notes)
    )


def _prepared_from(problem: Problem, name: Name) -> Name | None:
    """The column as it arrives, if anything prepared it."""
    steps = problem.plan.by_column.get(name, [])
    if name not in problem.plan.declared:
        steps = [step for step in steps if not isinstance(step, Respell)]
    return problem.plan.origins[name] if any(s.stage == Stage.PREPARE for s in steps) else None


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


def _effects(problem: Problem, scorer: Scorer, chosen: Plan, plan: Plan) -> dict[Name, float]:
    """How far switching each column's repair or map on or off moves the scores, on average."""
    progress("Measuring each column's effect on the model")
    early = [n for n in plan.adapted if n in plan.declared or n not in plan.maps][
        :MAX_TRIED_COLUMNS
    ]
    effects = _of_maps(problem, scorer, chosen, set(early).difference(plan.maps))
    rows = rows_of(problem.arriving, EFFECT_ROWS) if early else None
    for name in early:
        if rows is not None and (effect := _of_steps(scorer, plan, rows, name)) is not None:
            effects[name] = effect
    return effects


def _of_maps(
    problem: Problem, scorer: Scorer, chosen: Plan, others: set[Name]
) -> dict[Name, float]:
    """The other chosen maps stay on, since one broken column can saturate the model and hide the
    rest. If there are many, that costs too much, and each column is mapped alone.
    """
    ranked = sorted(
        dict.fromkeys([*problem.transports, *chosen.maps]),
        key=lambda name: (name not in chosen.maps, -problem.shifts[name]),
    )
    names = [name for name in ranked if name not in others][:MAX_TRIED_COLUMNS]
    if not names:
        return {}
    maps = problem.transports.with_maps(
        {name: chosen.maps.get(name) or problem.transports[name] for name in names}
    )
    n_rows = min(EFFECT_ROWS, max(EFFECT_CELLS // (len(names) * len(maps.schema.columns)), 20))
    trials = Trials(scorer, maps, rows_of(problem.target, n_rows), draws=1)
    adapted = frozenset(chosen.maps if len(chosen.maps) <= FEW_ADAPTED else ())
    base, toggled = trials.scores(adapted), trials.scores_of([adapted ^ {name} for name in names])
    return {n: _moved(base, scores) for n, scores in zip(names, toggled, strict=True)}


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
    before = scorer.model.scores_if_accepted(unrepaired)
    return None if before is None else _moved(scorer.model.scores(repaired), before)


def _moved(scores: Floats, others: Floats) -> float:
    return float(np.abs(scores - others).mean())

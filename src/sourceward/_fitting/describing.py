"""Turn a choice into findings: each column's verdict, shift and effect on the model."""

from typing import Any

import numpy as np

from sourceward._problem.problem import MAX_TRIED_COLUMNS, Choice, Problem
from sourceward._problem.trials import Trials
from sourceward._profiles.distances import wasserstein
from sourceward._profiles.domain import rows_of
from sourceward._profiles.levels import LevelProfile
from sourceward._profiles.numbers import NumberProfile
from sourceward._profiles.table_profile import effective_rows, is_identifier
from sourceward._results.findings import ColumnFinding, Findings
from sourceward._running import progress
from sourceward._tables.schema import Name

KEPT_KNOTS = 65
KEPT_LEVELS = 2_000
NOTABLY_MISSING = 0.2
FEW_ADAPTED = 50
EFFECT_ROWS = 500
EFFECT_CELLS = 30_000_000


def describe(
    problem: Problem, choice: Choice, strategy: str, obstacles: dict[Name, str]
) -> Findings:
    source, target = problem.source.profile, problem.target.profile
    effects, reasons = _effects(problem, choice), obstacles | choice.reasons
    columns = []
    for name in source.schema.features:
        private = is_identifier(name, source, target)
        kept = [
            _small(profile[name], private and is_identifier(name, profile))
            for profile in (source, target)
        ]
        measurable = all(isinstance(summary, NumberProfile) and summary.total for summary in kept)
        columns.append(
            ColumnFinding(
                name,
                name in choice.inputs.maps,
                reasons[name] + _missing_remark(source[name], target[name]),
                problem.shifts[name],
                effects.get(name),
                kept[0],
                kept[1],
                wasserstein(source[name], target[name]) if measurable else None,
            )
        )
    columns.sort(key=lambda column: (-(column.effect or 0), not column.adapted, -column.shift))
    rows = effective_rows(source), effective_rows(target)
    return Findings(
        strategy, *rows, tuple(columns), choice.evidence, choice.path, tuple(choice.notes)
    )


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


def _small(summary: Any, private: bool) -> Any:
    if isinstance(summary, LevelProfile):
        return summary.compressed(0 if private else KEPT_LEVELS)
    return summary and summary.compressed(KEPT_KNOTS, refinements=0)


def _effects(problem: Problem, choice: Choice) -> dict[Name, float]:
    """How far switching each column's map on or off moves some target rows' scores, on average.

    The other chosen maps stay on, since one broken column can saturate the model and hide the
    rest. If there are many, that costs too much, and each column is mapped alone.
    """
    maps = problem.candidates.with_maps(problem.candidates.maps | choice.inputs.maps)
    ranked = sorted(
        maps.maps, key=lambda name: (name not in choice.inputs.maps, -problem.shifts[name])
    )
    # Other spellings are read as the source's whether or not their map is on.
    respelled = {column.name for column in maps.schema.columns if column.spellings}
    names = [name for name in ranked if name not in respelled][:MAX_TRIED_COLUMNS]
    if problem.box is None or not names:
        return {}
    progress("Measuring each column's effect on the model")
    n_rows = min(EFFECT_ROWS, max(EFFECT_CELLS // (len(names) * len(maps.schema.columns)), 20))
    trials = Trials(problem.box, maps.only(names), rows_of(problem.target, n_rows), draws=1)
    few = len(choice.inputs.maps) <= FEW_ADAPTED
    adapted = frozenset(choice.inputs.maps if few else ()) - respelled
    chosen, toggled = trials.scores(adapted), trials.scores_of([adapted ^ {name} for name in names])
    return {n: float(np.abs(s - chosen).mean()) for n, s in zip(names, toggled, strict=True)}

"""A column that has been emptied, or that holds one value in every row."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from sourceward._data.column_profile import NumberProfile
from sourceward._data.schema import Name
from sourceward._data.table_profile import effective_rows, is_identifier
from sourceward._fit.repair.detectors.codes import as_written, looks_like_a_code, share_of
from sourceward._fit.repair.detectors.detector import Detector, Finding, Inspection
from sourceward._fit.repair.detectors.evidence import (
    CLEAR,
    FEW_VALUES,
    MANY,
    NEARLY_ALL,
    PROOF,
    SURE,
)
from sourceward._fit.repair.detectors.missing_codes import gaps_have_meaning
from sourceward._runtime.steps.fill import Fill, Impute
from sourceward._runtime.steps.recode import Missing, Replace

# Each costs a fit of small trees. Past this many, the table is of another kind, not broken.
MOST_FILLED = 10
# On real tables, fills that explained less of a column than this gained nothing on average.
GOOD_FILL = 0.6


class DeadColumns(Detector):
    order = 25

    def find(self, inspection: Inspection) -> Iterator[Finding]:
        problem = inspection.problem
        source, target, plan = problem.source.profile, problem.target.profile, problem.plan
        dead = {}
        for name, column in plan.schema.types.items():
            is_open = (
                name in problem.asked
                and name not in plan.declared
                and name not in inspection.suspected
            )
            if is_open and column.kind in ("number", "category") and source[name].n_distinct > 1:
                found = _only_value(source[name], target[name])
                # By chance, all of a few rows can hold a common value.
                if (
                    found
                    and not is_identifier(name, source)
                    and effective_rows(target) * found[1] > PROOF + math.log(len(plan.schema.types))
                ):
                    dead[name] = found
        for name, (value, evidence) in dead.items():
            yield from _verdict(inspection, name, value, evidence, len(dead) <= MOST_FILLED)


def _only_value(source: Any, target: Any) -> tuple[float | None, float] | None:
    """The value, or None for missing; and the evidence that its rarity in the source gives.

    One level in every row is no fault: a target is often one site, product or month.
    """
    if target.missing_share >= NEARLY_ALL:
        value, share = None, source.missing_share
    elif isinstance(target, NumberProfile) and target.n_distinct == 1:
        value = float(target.values[0])
        share = share_of(source, value)
    else:
        return None
    # What most of the source's rows hold is no sign of a fault, even in every row of the target.
    return (value, -math.log(max(share, 1e-6))) if share < 1 - MANY else None


def _verdict(
    inspection: Inspection, name: Name, value: float | None, evidence: float, may_fill: bool
) -> Iterator[Finding]:
    problem = inspection.problem
    source, target = problem.source.profile[name], problem.target.profile[name]
    facts: dict[str, Any] = {"share": target.missing_share, "usual": math.exp(-evidence)}
    is_filler = value is None or value == 0 or looks_like_a_code(value)
    if not is_filler and _is_a_period(source, value):
        return
    code, plain = ("emptied", []) if value is None else ("constant", [as_written(value)])
    facts["codes"] = plain
    # A flag that is off in every row is what one site, year or product looks like.
    is_flag = value is not None and source.n_distinct == 2
    # So is a value that a part of the source really holds, such as no spending without a card.
    is_impossible = not is_flag and evidence > (CLEAR if value is None else SURE)
    fill = Fill()._step(name, problem) if may_fill and is_filler and is_impossible else None
    # A model that has seen missing cells reads a meaning into them, so any fill beats none.
    misleads = value is None and gaps_have_meaning(problem.source.profile, name)
    if isinstance(fill, Impute) and fill.trees and (misleads or (fill.skill or 0) >= GOOD_FILL):
        if plain:
            yield Finding(name, code, facts, Replace(name, ((plain[0], None),)), then=[Fill()])
        else:
            yield Finding(name, "filled", facts | {"fill": fill.describe()}, fill)
    else:
        facts["doubt"] = "population" if fill is None else "no_skill"
        yield Finding(name, code, facts, suggested=[*map(Missing, plain), Fill()])


def _is_a_period(source: NumberProfile, value: Any) -> bool:
    """One year, month or grade among a few, or the one that comes next."""
    span = source.values[-1] - source.values[0]
    is_near = source.values[0] <= value <= source.values[-1] + 2 * span
    return bool(
        source.whole
        and is_near
        and (
            source.n_distinct <= FEW_VALUES
            or (np.ptp(np.diff(source.values)) == 0 and value > source.values[-1])
        )
    )

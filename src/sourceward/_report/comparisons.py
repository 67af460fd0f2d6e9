"""A number column before and after its repair, as histograms and as a few values."""

import math
from typing import Any

import numpy as np

from sourceward._data.column_profile import NumberProfile
from sourceward._data.schema import Name
from sourceward._runtime.plan import Plan
from sourceward._runtime.steps import Run, Stage
from sourceward._runtime.steps.recode import Replace
from sourceward._value import Floats

BINS = 20
# The outer half percents are left out, so that a stray cell does not flatten a chart.
CHARTED_RANKS = np.linspace(0.005, 0.995, 1_980)
EXAMPLE_RANKS = np.array([0.05, 0.25, 0.5, 0.75, 0.95])
MOST_CODES = 3
# Two distributions share an axis only if each takes this much of it.
LEGIBLE = 0.25


def histograms(source: Floats, target: Any, adapted: Any) -> list[dict[str, Any]]:
    """Each entry is one chart, with its `edges` and the share in each bin for some of the sides.

    Either of `target` and `adapted` may be None.
    """
    seen = {"target": target} if adapted is None else {"adapted": adapted}
    charts = [] if adapted is None or target is None else [{"target": target}]
    compared = {"source": source, **seen}
    whole = np.ptp(np.concatenate(list(compared.values())))
    if all(np.ptp(cells) >= LEGIBLE * whole or not np.ptp(cells) for cells in compared.values()):
        charts.append(compared)
    else:
        charts += [seen, {"source": source}]
    return [_binned(sides) for sides in charts]


def _binned(sides: dict[str, Floats]) -> dict[str, Any]:
    cells = np.concatenate(list(sides.values()))
    low, high = cells.min(), cells.max()
    if (cells == np.rint(cells)).all() and max(-low, high) < 2**50:
        width = math.ceil((high - low + 1) / BINS)  # As many whole numbers in each bin.
        edges = np.arange(low - 0.5, high + width, width)
    else:
        margin = 0 if high - low > 1e-9 * abs(high) else abs(high) / 10
        edges = np.linspace(low - margin, high + margin, BINS + 1)
    shares = {side: np.histogram(own, edges)[0] / len(own) for side, own in sides.items()}
    return {"edges": edges.tolist()} | {side: own.tolist() for side, own in shares.items()}


def examples(plan: Plan, name: Name, arriving: NumberProfile) -> list[dict[str, float | None]]:
    """Values from the target's summary, and what the model gets for each. None is a missing cell.

    Where the cells may not be saved, the summary holds round numbers near them.
    """
    steps = [s for s in plan.by_column.get(name, ()) if s.stage in (Stage.PREPARE, Stage.MAP)]
    if not steps or plan.schema.features[name] != "number":
        return []
    at = np.minimum(
        arriving.rank_intervals()[1].searchsorted(EXAMPLE_RANKS), arriving.n_distinct - 1
    )
    replaced = [old for step in steps if isinstance(step, Replace) for old, _ in step.pairs]
    codes = [
        float(old) for old in replaced if isinstance(old, int | float) and old in arriving.values
    ]
    found, run = [], Run(plan.schema, plan.row_hash)
    for value in sorted({*arriving.values[at].tolist(), *codes[:MOST_CODES]}):
        cell: Any = value
        for step in steps:
            if (cell := step.on_cell(cell, run)) is NotImplemented:
                return []
        is_number = cell is not None and math.isfinite(cell := float(cell))
        found.append({"before": value, "after": cell if is_number else None})
    return found

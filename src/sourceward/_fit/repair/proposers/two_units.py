"""A column in which some cells are in the source's units and the rest in others."""

import math
from collections.abc import Iterator

import numpy as np

from sourceward._fit.repair.measures.numbers import NumberColumn
from sourceward._fit.repair.proposers import FEW, Candidate, Proposer, misfits
from sourceward._fit.repair.proposers.formulas import ESTIMATED, KNOWN, Formula, rounded
from sourceward._runtime.steps.convert import Linear
from sourceward._value import Floats

SHORTLIST = 3


class TwoUnits(Proposer):
    def propose(self, column: NumberColumn) -> Iterator[Candidate]:
        old, new = (np.sort(np.abs(cells[cells != 0])) for cells in (column.old, column.new))
        if min(column.source.n_distinct, column.target.n_distinct, len(old), len(new)) < 5:
            return
        # The top of a mixture is the larger unit's, and its bottom is the smaller's.
        ends = np.quantile(old, [0.02, 0.98]) / np.quantile(new, [0.02, 0.98])
        fitted = [Formula("", rounded(end, 3), n_fitted=1, rarity=ESTIMATED) for end in ends]
        formulas = [
            f
            for f in (*KNOWN, *fitted)
            if 0 < f.scale < 1e200
            and (f.offset or not 1 / 1.5 < f.scale < 1.5)
            and not (f.offset and column.keeps_zero)
        ]
        scales, offsets = np.array([(f.scale, f.offset) for f in formulas]).T[:, :, None]
        others = np.sort(np.abs((old - offsets) / scales), axis=1)
        are_larger = np.median(others, axis=1) > np.median(old)
        # Midway between the two units' ends, on a log scale.
        lines = np.sqrt(np.where(are_larger, old[-1] * others[:, 0], old[0] * others[:, -1]))
        lines = np.where(are_larger, np.maximum(lines, old[-3]), np.minimum(lines, old[2]))
        reached = np.where(
            are_larger[:, None],
            np.abs(column.new) > lines[:, None],
            np.abs(column.new) < lines[:, None],
        )
        images = np.sort(np.where(reached, column.new * scales + offsets, column.new), axis=1)
        shares = (reached & (column.new != 0)).mean(axis=1)
        costs = misfits(column, images[:, FEW]) + _apart(column, reached, scales, offsets)
        costs += [formula.rarity / 50 for formula in formulas]
        costs[(shares == 0) | reached.all(axis=1)] = math.inf
        for at in np.argsort(costs, kind="stable")[: min(SHORTLIST, np.isfinite(costs).sum())]:
            formula, line, is_larger = formulas[at], rounded(lines[at], 3), bool(are_larger[at])
            above, below = (line, None) if is_larger else (None, line)
            step = Linear(
                column.name, formula.scale, formula.offset, False, column.codes, above, below
            )
            facts = {"formula": formula, "share": shares[at], "line": line, "is_larger": is_larger}
            yield Candidate(
                column, "two_units", facts, steps=(step,), n_fitted=formula.n_fitted,
                rarity=formula.rarity,
            )  # fmt: skip


def _apart(column: NumberColumn, reached: Floats, scales: Floats, offsets: Floats) -> Floats:
    """How far the middle of the converted cells lies from the source's. They may be few."""
    places = np.abs(np.cumsum(reached, axis=1) - reached.sum(axis=1, keepdims=True) / 2 - 0.25)
    middles = column.new[np.where(reached, places, np.inf).argmin(axis=1)]
    scores = column.scores(np.append(middles * scales[:, 0] + offsets[:, 0], np.median(column.old)))
    return np.nan_to_num(np.abs(scores[:-1] - scores[-1]), nan=np.inf) / 4

"""A column in which some cells are in the source's units and the rest in others."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from sourceward._fit.repair.measures.numbers import NumberColumn
from sourceward._fit.repair.proposers import FEW, Candidate, Proposer, misfits
from sourceward._fit.repair.proposers.formulas import ESTIMATED, Formula, known_formulas, rounded
from sourceward._runtime.steps.convert import Linear
from sourceward._value import Floats

# So many of the powers of ten are proposed, and so many of all the formulas.
SHORTLIST = 2
# Where the two units overlap, at most this share of the source may lie past the line between them.
MOST_MISTAKEN = 0.05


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
            for f in (*known_formulas(), *fitted)
            if 0 < f.scale < 1e200
            and (f.offset or not 1 / 1.5 < f.scale < 1.5)
            and not (f.offset and column.keeps_zero)
        ]
        scales, offsets = np.array([(f.scale, f.offset) for f in formulas]).T[:, :, None]
        others = np.sort(np.abs((old - offsets) / scales), axis=1)
        are_larger = np.median(others, axis=1) > np.median(old)
        lines = _lines(old, others, are_larger)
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
        ranked = np.argsort(costs, kind="stable")[: np.isfinite(costs).sum()].tolist()
        tens = [at for at in ranked if formulas[at].kind == "power of ten"]
        for at in dict.fromkeys([*tens[:SHORTLIST], *ranked[:SHORTLIST]]):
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


def _lines(old: Floats, others: Floats, are_larger: Floats) -> Floats:
    """For each row of sizes in another unit, the size that best parts them from the source's.

    Converting a sound cell counts as twice as bad as leaving a broken one.
    """
    signs = np.where(are_larger, 1, -1)[:, None]
    own, theirs = (np.sort(signs * np.log(sizes + 1e-300), axis=1) for sizes in (old, others))
    tops = own[:, ::-1][:, : int(MOST_MISTAKEN * len(old)) + 1]
    mistaken = (own[:, None] > tops[:, :, None]).sum(axis=2)
    missed = (theirs[:, None] <= tops[:, :, None]).sum(axis=2)
    each, best = np.arange(len(own)), (2 * mistaken + missed).argmin(axis=1)
    top, first = tops[each, best], np.minimum(missed[each, best], len(old) - 1)
    following = np.where(own > top[:, None], own, np.inf).min(axis=1)
    # Midway to the next size of either unit, on a log scale.
    return np.exp(signs[:, 0] * (top + np.minimum(theirs[each, first], following).clip(top)) / 2)


def _apart(column: NumberColumn, reached: Any, scales: Floats, offsets: Floats) -> Floats:
    """How far the converted cells' middle lies from the others'. No change of population parts
    them, and they may be too few to sway the fit of the whole column."""
    middles = []
    for part in (reached & (column.new != 0), ~reached & (column.new != 0)):
        places = np.abs(np.cumsum(part, axis=1) - part.sum(axis=1, keepdims=True) / 2 - 0.25)
        middles.append(column.new[np.where(part, places, np.inf).argmin(axis=1)])
    middles[0] = middles[0] * scales[:, 0] + offsets[:, 0]
    converted, kept = column.scores(np.array(middles))
    return np.nan_to_num(np.abs(converted - kept), nan=np.inf) / 2

"""Faults of several columns at once: a factor that they share, and an exchange of places."""

import math
from collections.abc import Iterator, Sequence
from itertools import combinations

import numpy as np

from sourceward._fit.repair.measures.numbers import RANKS, NumberColumn
from sourceward._fit.repair.proposers import FEW, Candidate, Proposer, misfits
from sourceward._fit.repair.proposers.formulas import ESTIMATED, Formula, candidate, rounded
from sourceward._value import Floats

# Estimates of one factor lie within this of each other on a log scale, where populations differ.
SAME_FACTOR = 0.3
MOST_EXCHANGED, MOST_EXCHANGES = 24, 12


class SharedFactors(Proposer):
    def propose_together(
        self, columns: Sequence[NumberColumn], alone: Sequence[Candidate]
    ) -> Iterator[Candidate]:
        own = {
            c.column: math.log(formula.scale)
            for c in alone
            if (formula := c.facts.get("formula")) and formula.kind == "factor"
            and formula.scale > 0 and not c.replaced
        }  # fmt: skip
        logs = np.array(list(own.values()))
        for column, log in own.items():
            is_near = np.abs(logs - log) < min(SAME_FACTOR, abs(log) / 3)
            if is_near.sum() > 1:
                scale = rounded(math.exp(np.median(logs[is_near])), 4)
                partners = tuple(c.name for c, near in zip(own, is_near, strict=True) if near)
                formula = Formula("shared", scale, n_fitted=1, rarity=ESTIMATED)
                yield candidate(column, formula, partners=partners)


class Exchanges(Proposer):
    def propose_together(
        self, columns: Sequence[NumberColumn], alone: Sequence[Candidate]
    ) -> Iterator[Candidate]:
        wholes = [
            NumberColumn(c.name, *c.whole, c.whole, c.rows) for c in columns if c.target.total
        ][:MOST_EXCHANGED]
        if len(wholes) < 2:
            return
        arriving = np.array([column.target.quantiles(RANKS[FEW]) for column in wholes])
        costs = np.minimum([misfits(column, arriving) for column in wholes], 50)
        for cycle in cycles(costs):
            partners = tuple(wholes[at].name for at in cycle)
            for to, origin in zip(cycle, (*cycle[1:], cycle[0]), strict=True):
                own, other = wholes[to], wholes[origin]
                column = NumberColumn.of(own.name, own.source, other.target, own.rows)
                facts = {"origin": other.name}
                yield Candidate(column, "swapped", facts, other.name, partners=partners)


def cycles(costs: Floats) -> list[tuple[int, ...]]:
    """Rings of columns in which each would be read from the next, at little more than its cost.

    `costs[i, j]` is the misfit of the target's column j as the source's column i.
    """
    from scipy.optimize import linear_sum_assignment

    heirs, found = linear_sum_assignment(costs - 0.1 * np.eye(len(costs)))[1].tolist(), []
    for start in range(len(heirs)):
        cycle = [start]
        while heirs[cycle[-1]] > start:
            cycle.append(heirs[cycle[-1]])
        if len(cycle) > 1 and heirs[cycle[-1]] == start:
            found.append(tuple(cycle))
    extra = costs + costs.T - costs.diagonal() - costs.diagonal()[:, None]
    pairs = sorted(combinations(range(len(costs)), 2), key=lambda pair: extra[pair])
    found += [pair for pair in pairs if extra[pair] < 0.5 and pair not in found]
    return found[:MOST_EXCHANGES]

"""The judge turns measures into probabilities. It is learnt, by `make judge`.

It is a few sums of small trees, which `judge.json` holds as plain numbers:

| Question | Is the chance that |
|---|---|
| `broken_numbers`, `broken_levels` | a column is broken, going by its own measures |
| `right_candidate` | a candidate is right, if its column is broken |
| `broken_given_candidate` | a column is broken, going by its best candidate's measures too |
| `right_pairing` | a new level stands for that old one, if its column is broken |
| `close_candidate` | a candidate that is right leaves no error to speak of |
| `exact_candidate` | a candidate that is right has the true constants |
| `like_column` | a spare column of the target is that absent one, going by the two alone |
| `same_column` | the same, going by the rivals of both too |
"""

from collections.abc import Mapping
from functools import cache, cached_property
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
import numpy as np

from sourceward._fit.repair.measures import Measures, taken
from sourceward._runtime.steps.fill import Stack, Tree
from sourceward._value import Floats, Integers

PATH = Path(__file__).with_name("judge.json")

# A repair is applied from the first of these chances that it is right, and a column is named from
# the second that it is broken.
APPLIED, NAMED = 0.8, 0.35
# Below this chance that a column is broken, the time to propose repairs for it is saved.
SUSPECTED = 0.02


class Forest(msgspec.Struct, frozen=True, dict=True):
    """The log odds are the sum of the trees' answers.

    A tree has the `features`, `values` and `missing_left` of a `Tree`, level by level.
    """

    measures: tuple[str, ...]
    trees: tuple[tuple[list[int], list[float], list[int]], ...]

    def chances(self, measures: Measures) -> Floats:
        from scipy.special import expit

        return expit(self._stack.summed(as_matrix(measures, self.measures), 0.0))

    @cached_property
    def _stack(self) -> Stack:
        trees = []
        for features, values, missing_left in (map(np.array, tree) for tree in self.trees):
            left = 2 * np.cumsum(features >= 0) - 1
            trees.append(Tree(features, values, left, left + 1, missing_left))
        return Stack(trees)


Judge = Mapping[str, Forest]


@cache
def shipped_judge() -> Judge:
    return msgspec.json.decode(PATH.read_bytes(), type=dict[str, Forest])


class Chances(NamedTuple):
    """Of candidates: that each one's column is broken, and that it is also right."""

    broken: Floats
    right: Floats


def candidate_chances(judge: Judge, measures: Measures, columns: Integers) -> Chances:
    """`columns` numbers each candidate's column, from zero."""
    if_broken = judge["right_candidate"].chances(measures)
    best = best_of_each(if_broken, columns)
    broken = judge["broken_given_candidate"].chances(taken(measures, best))[columns]
    return Chances(broken, broken * if_broken)


def pairing_chances(judge: Judge, measures: Measures) -> Floats:
    """That each pair's column is broken, and that the pair is also right."""
    return judge["broken_levels"].chances(measures) * judge["right_pairing"].chances(measures)


def match_chances(judge: Judge, measures: Measures, rows: Integers, columns: Integers) -> Floats:
    """That each pair is one column. `rows` number the absent ones, and `columns` the spare."""
    alone = judge["like_column"].chances(measures)
    chances = judge["same_column"].chances(measures | rivalry(alone, rows, columns))
    # At most one pair of a column is right, so two that look sure are each only half so.
    totals = (np.bincount(side, chances)[side] for side in (rows, columns))
    return np.asarray(chances / np.maximum(*totals).clip(1))


def rivalry(alone: Floats, rows: Integers, columns: Integers) -> Measures:
    """Each pair's log odds by itself, and against the pairs that share a column with it.

    The odds among all one-to-one matchings come from belief propagation: Williams and Lau,
    "Approximate evaluation of marginal association probabilities with belief propagation", 2014.
    """
    odds = (alone + 1e-5) / (1 - alone + 1e-3)

    def of_the_others(values: Floats, groups: Integers) -> Floats:
        return 1 + (np.bincount(groups, values)[groups] - values).clip(0)

    free = np.ones(len(odds))
    for _ in range(30):
        free = 1 / of_the_others(odds / of_the_others(odds * free, rows), columns)
    return {
        "odds_alone": np.log(odds),
        "odds_in_row": np.log(odds / of_the_others(odds, rows)),
        "odds_in_column": np.log(odds / of_the_others(odds, columns)),
        "odds_together": np.log(odds * free / of_the_others(odds * free, rows)),
    }


def revised(alone: Any, given: Any) -> Any:
    """A column's chance of being broken. The two forests err in different ways, so both count."""
    return (alone + given) / 2


def best_of_each(values: Floats, groups: Integers) -> Integers:
    """For each group from zero up, the place of its largest value."""
    order = np.lexsort((-values, groups))
    return order[np.flatnonzero(np.diff(groups[order], prepend=-1))]


def preferences(judge: Judge, measures: Measures, right: Floats) -> tuple[Floats, Floats, Floats]:
    """Of a column's candidates, the one with the most is chosen. With how close each is expected
    to come, and its chance of having the true constants."""
    close, exact = (judge[f"{what}_candidate"].chances(measures) for what in ("close", "exact"))
    exact *= measures["after_n_fitted"] == 0
    return (right >= APPLIED) + right * (1 + 3 * close + exact) / 5, close, exact


def as_matrix(measures: Measures, names: tuple[str, ...]) -> Floats:
    """Rounded, so that another machine's last digits seldom cross a split."""
    return np.column_stack([measures[name] for name in names]).clip(-1e6, 1e6).round(6)

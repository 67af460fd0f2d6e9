"""Boosted trees on the source's outcomes and the target's, which can learn interactions.

A flag tells the domains apart, so the trees share what the two have in common. Only the target's
side of a split on that flag is kept.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from msgspec.structs import replace
from scipy.special import logit

from sourceward._data.privacy import Privacy
from sourceward._data.schema import Name, Schema
from sourceward._data.table import Table
from sourceward._fit.boosting import boost, on_used_features
from sourceward._fit.correct.candidate import Candidate, TrainingSet
from sourceward._fit.labelled import Index
from sourceward._fit.splitters import HALF_LIFE
from sourceward._runtime.steps.correction import Correction, Forest, Term
from sourceward._runtime.steps.fill import Tree
from sourceward._value import Floats

LEARNING_RATE, FEATURES_A_SPLIT = 0.2, 0.5
TARGET_WEIGHT = 5.0
BINS, MAX_LEVELS, MAX_INPUTS = 63, 200, 150
# A level's mean outcome is drawn towards the overall mean, as by so many rows.
PRIOR_ROWS = 20
# Each score needs trees of its own.
MAX_SCORES = 10


class BoostedTrees(Candidate):
    """They stand in for the model's score, so their step takes that away by a slope of -1."""

    def __init__(self, data: TrainingSet) -> None:
        super().__init__(data)
        problem = data.problem
        assert problem.source.sample is not None
        given = data.repaired, problem.plan.schema, data.columns, problem.privacy
        self._source_y = problem.source.carried
        self._inputs = [_Inputs(problem.source.sample, y, *given) for y in self._source_y.T]

    @classmethod
    def propose(cls, data: TrainingSet) -> Sequence[Candidate]:
        return [] if data.problem.source.carried is None or obstacle_to_trees(data) else [cls(data)]

    def fit(self, rows: Index) -> Correction:
        loss, n_source = self.data.loss, len(self._source_y)
        recency = 0.5 ** (self.data.splitter.ages(rows) / HALF_LIFE)
        weights = np.r_[np.ones(n_source), TARGET_WEIGHT * loss.outcomes.weights[rows] * recency]
        used, y = np.r_[:n_source, n_source + rows], np.r_[self._source_y, loss.y[rows]]
        forests = tuple(
            self._forest(inputs, np.c_[inputs.bins[used], used >= n_source], truth, weights)
            for inputs, truth in zip(self._inputs, y.T, strict=True)
        )
        return Correction(np.zeros(len(forests)), -np.ones(len(forests)), forests=forests)

    def note(self, weight: float) -> str:
        return (
            f"Small trees, fitted on the source's labels and the target's, make {weight:.0%} of "
            "the score, and the model makes the rest."
        )

    def _forest(self, inputs: "_Inputs", bins: Floats, y: Floats, weights: Floats) -> Forest:
        logistic, mean = self.data.loss.logistic, np.average(y, weights=weights)
        start = float(logit(np.clip(mean, 1 / len(y), 1 - 1 / len(y))) if logistic else mean)
        rounds = boost(
            bins,
            y,
            weights,
            start,
            logistic=logistic,
            learning_rate=LEARNING_RATE,
            max_features=FEATURES_A_SPLIT,
            seed=self.data.problem.seed,
        )
        used, trees = on_used_features([_for_the_target(tree, inputs.edges) for tree in rounds])
        return Forest(tuple(inputs.columns[at] for at in used), trees, start)


def obstacle_to_trees(data: TrainingSet) -> str | None:
    if data.loss.quantile:
        return "trees would aim at the mean, and the model aims at a quantile"
    if data.links.shape[1] > MAX_SCORES:
        return f"the model gives over {MAX_SCORES} scores a row"
    return None if data.columns else "no column can be learned from"


class _Inputs:
    """Each column as a number, and its bin for the source's rows and then the labelled ones."""

    def __init__(
        self,
        source: Table,
        y: Floats,
        labelled: Table,
        schema: Schema,
        names: Sequence[Name],
        privacy: Privacy,
    ) -> None:
        columns = [
            name
            if schema.features[name] == "number"
            else _mean_outcomes(source, y, schema, name, privacy)
            for name in names
        ]
        cells = [
            np.concatenate([Forest.cells(c, t, schema) for t in (source, labelled)])
            for c in columns
        ]
        edges = list(map(_edges, cells))
        bins = np.column_stack(
            [
                np.where(np.isnan(c), np.nan, np.searchsorted(e, c))
                for c, e in zip(cells, edges, strict=True)
            ]
        )
        known = np.nan_to_num(bins[: len(y)], nan=-1)
        strength = np.abs((y - y.mean()) @ known) / (known.std(axis=0) + 1e-9)
        kept = np.sort(np.argsort(-strength, kind="stable")[:MAX_INPUTS])
        self.columns: list[Name | Term] = [columns[at] for at in kept]
        self.edges, self.bins = [edges[at] for at in kept], bins[:, kept]


def _mean_outcomes(source: Table, y: Floats, schema: Schema, name: Name, privacy: Privacy) -> Term:
    """In this order, one split parts the levels as well as any set of them would."""
    levels = source.feature_levels(name, schema)
    counts = np.bincount(levels.codes.astype(np.intp) + 1, minlength=len(levels.names) + 1)[1:]
    counts *= [name in schema.block_columns or privacy.allows(level) for level in levels.names]
    commonest = np.argsort(-counts, kind="stable")[: min(np.count_nonzero(counts), MAX_LEVELS)]
    term = Term(name, None, tuple(str.__str__(levels.names[at]) for at in commonest), np.zeros(0))
    places = term.look_up(source, schema, np.arange(term.n_entries, dtype=float)).astype(np.intp)
    sums, sizes = (np.bincount(places, each, term.n_entries) for each in (y, None))
    return replace(term, values=(sums + PRIOR_ROWS * y.mean()) / (sizes + PRIOR_ROWS))


def _edges(cells: Floats) -> Floats:
    """Halfway between neighbouring values, so that no rounding of a cell can change its side."""
    known = np.sort(cells[np.isfinite(cells)])
    values = np.unique(known)
    above = np.arange(1, len(values))
    if len(values) > BINS:
        above = np.searchsorted(values, known[np.arange(1, BINS) * len(known) // BINS])
        above = np.unique(above.clip(1))
    return values[above - 1] / 2 + values[above] / 2


def _for_the_target(tree: Tree, edges: Sequence[Floats]) -> Tree:
    """With values in place of bins, and each split on the domain replaced by its right branch."""
    made: list[list[Any]] = []

    def copy(at: int) -> int:
        feature, place = tree.features[at], len(made)
        if feature == len(edges):
            return copy(tree.right[at])
        made.append([-1, tree.values[at], -1, -1, 0])
        if feature >= 0:
            # The largest threshold parts missing cells from all others.
            cuts = np.append(edges[feature], np.finfo(float).max)
            cut = cuts[int(min(tree.values[at], len(cuts) - 1))]
            children = copy(tree.left[at]), copy(tree.right[at])
            made[place] = [feature, cut, *children, tree.missing_left[at]]
        return place

    copy(0)
    features, values, left, right, missing_left = zip(*made, strict=True)
    whole = (np.array(part, np.int64) for part in (left, right, missing_left))
    return Tree(np.array(features, np.int64), np.array(values, np.float64), *whole)

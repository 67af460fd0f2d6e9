"""Small trees fitted on the source's outcomes and the target's, to blend with the model."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from msgspec.structs import replace

from sourceward._data.privacy import Privacy
from sourceward._data.schema import Name, Schema
from sourceward._data.table import Table
from sourceward._fit.correct.losses import Loss
from sourceward._fit.labelled import Index
from sourceward._runtime.steps.correction import Forest, Term
from sourceward._runtime.steps.fill import Tree
from sourceward._value import Floats

BOOSTING = {
    "max_iter": 80,
    "max_leaf_nodes": 15,
    "max_depth": 8,
    "learning_rate": 0.08,
    "l2_regularization": 5.0,
    "max_features": 0.6,
    "early_stopping": False,
}
TARGET_WEIGHT = 5.0
BINS, MAX_LEVELS, MAX_INPUTS = 63, 200, 150
# A level's mean outcome is drawn towards the overall mean, as by so many rows.
PRIOR_ROWS = 20
# Each score needs trees of its own.
MAX_SCORES = 10


class Retraining:
    """`source` and `labelled` are rows as the model gets them, and `y` is the source's outcomes."""

    def __init__(
        self,
        source: Table,
        y: Floats,
        labelled: Table,
        loss: Loss,
        schema: Schema,
        names: Sequence[Name],
        seed: int,
        privacy: Privacy,
    ) -> None:
        self._source_y, self._loss, self._seed = y, loss, seed
        self._labelled, self._schema = labelled, schema
        self._inputs = [_Inputs(source, truth, labelled, schema, names, privacy) for truth in y.T]

    def forests(self, rows: Index, recency: Floats | float = 1.0) -> list[Forest]:
        """One for each score, from the source and these labelled rows."""
        n_source = len(self._source_y)
        own = TARGET_WEIGHT * self._loss.outcomes.weights[rows] * recency
        weights, y = np.r_[np.ones(n_source), own], np.r_[self._source_y, self._loss.y[rows]]
        used = np.r_[:n_source, n_source + rows]
        return [
            self._boosted(inputs, np.c_[inputs.bins[used], used >= n_source], truth, weights)
            for inputs, truth in zip(self._inputs, y.T, strict=True)
        ]

    def links(self, forests: Sequence[Forest], rows: Index) -> Floats:
        some = self._labelled.take(rows)
        return np.column_stack([forest.links(some, self._schema) for forest in forests])

    def _boosted(self, inputs: "_Inputs", bins: Floats, y: Floats, weights: Floats) -> Forest:
        from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor

        logistic = self._loss.logistic
        if not np.ptp(y):
            return Forest((), (), float((2 * y[0] - 1) * np.log(len(y)) if logistic else y[0]))
        kind = HistGradientBoostingClassifier if logistic else HistGradientBoostingRegressor
        # A column with no value at all cannot be binned.
        bins = np.where(np.isnan(bins).all(axis=0), 0, bins)
        model = kind(**BOOSTING, random_state=self._seed).fit(bins, y, sample_weight=weights)
        # scikit-learn has no public view of these trees. A test holds them equal to its answers.
        trees = [_as_data(round_[0].nodes, inputs.edges) for round_ in model._predictors]
        used = np.setdiff1d(np.concatenate([tree.features for tree in trees]), [-1])
        renumbered = (
            replace(t, features=np.where(t.features < 0, -1, np.searchsorted(used, t.features)))
            for t in trees
        )
        start = float(model._baseline_prediction.item())
        return Forest(tuple(inputs.columns[at] for at in used), tuple(renumbered), start)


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


def _as_data(nodes: Any, edges: Sequence[Floats]) -> Tree:
    """For target rows alone, so a split by domain gives way to its right branch."""
    made: list[list[Any]] = []

    def copy(at: int) -> int:
        node = nodes[at]
        if not node["is_leaf"] and node["feature_idx"] == len(edges):
            return copy(node["right"])
        place = len(made)
        made.append([-1, node["value"], -1, -1, 0])
        if not node["is_leaf"]:
            # An infinite threshold parts missing cells from all others.
            cuts = np.append(edges[node["feature_idx"]], np.finfo(float).max)
            cut = cuts[int(min(node["num_threshold"], len(cuts) - 1))]
            children = copy(node["left"]), copy(node["right"])
            made[place] = [node["feature_idx"], cut, *children, node["missing_go_to_left"]]
        return place

    copy(0)
    features, values, left, right, missing_left = zip(*made, strict=True)
    whole = (np.array(part, np.int64) for part in (left, right, missing_left))
    return Tree(np.array(features, np.int64), np.array(values, np.float64), *whole)

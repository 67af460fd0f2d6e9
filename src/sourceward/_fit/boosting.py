"""Fit small decision trees with scikit-learn, and keep them as plain data."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from msgspec.structs import replace
from scipy.special import expit

from sourceward._runtime.steps.fill import Tree
from sourceward._value import Floats, Integers

MAX_TREES, DEPTH, ROWS_A_LEAF = 40, 4, 10
# Each tree is grown on a sample, so that its cost does not grow with the rows.
ROWS_A_TREE = 3_200
L2_PENALTY = 5.0


def boost(
    matrix: Floats,
    y: Floats,
    weights: Floats,
    start: float,
    *,
    logistic: bool,
    learning_rate: float,
    max_features: float = 1.0,
    seed: int,
) -> Iterator[Tree]:
    """Newton boosting of the squared error or the log loss, one tree at a time.

    With gradients g and curvatures h, a tree is fitted to -g / h with weights h, and each leaf
    answers -learning_rate * sum(g) / (sum(h) + L2_PENALTY).

    Parameters
    ----------
    matrix : (rows, features), with NaN for a missing cell
    y, weights : (rows,)
    start : the link that the trees are added to
    max_features : the share of the features that each split may choose from

    References
    ----------
    Chen and Guestrin, "XGBoost: A scalable tree boosting system", KDD 2016, section 2.2.
    """
    from sklearn.tree import DecisionTreeRegressor

    random, cells = np.random.default_rng(seed), matrix.astype(np.float32)
    chances = np.minimum(ROWS_A_TREE * weights / weights.sum(), 1)
    links, spread = np.full(len(y), start), float(y.std()) or 1.0
    for _ in range(MAX_TREES):
        mean = expit(links) if logistic else links
        curvature = np.maximum(mean * (1 - mean), 1e-3) if logistic else np.ones(len(y))
        rows = np.flatnonzero(random.random(len(y)) < chances)
        grown = DecisionTreeRegressor(
            max_depth=DEPTH,
            min_samples_leaf=ROWS_A_LEAF,
            max_features=max_features,
            random_state=int(random.integers(2**31)),
        ).fit(
            cells[rows],
            ((y - mean) / curvature / spread)[rows],
            (weights * curvature)[rows] / chances[rows],
        )
        leaves, n_nodes = grown.apply(cells), grown.tree_.node_count
        descent, hessian = (
            np.bincount(leaves, weights * v, n_nodes) for v in (y - mean, curvature)
        )
        answers = learning_rate * descent / (hessian + L2_PENALTY)
        links = links + answers[leaves]
        yield as_tree(grown.tree_, answers)


def as_tree(nodes: Any, answers: Floats) -> Tree:
    """From the `tree_` of a scikit-learn estimator, and an answer for each of its nodes."""
    is_leaf = nodes.children_left < 0
    # scikit-learn parts missing cells from all others by an infinite threshold.
    thresholds = np.nan_to_num(nodes.threshold)
    return Tree(
        np.where(is_leaf, -1, nodes.feature).astype(np.int64),
        np.where(is_leaf, answers, thresholds).astype(np.float64),
        nodes.children_left.astype(np.int64),
        nodes.children_right.astype(np.int64),
        np.where(is_leaf, 0, nodes.missing_go_to_left).astype(np.int64),
    )


def on_used_features(trees: Sequence[Tree]) -> tuple[Integers, tuple[Tree, ...]]:
    """The features that some tree reads, and the trees with those numbered from 0."""
    used = np.setdiff1d(np.concatenate([tree.features for tree in trees]), [-1])
    return used, tuple(
        replace(t, features=np.where(t.features < 0, -1, np.searchsorted(used, t.features)))
        for t in trees
    )

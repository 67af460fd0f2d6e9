"""Fit small decision trees with scikit-learn, and keep them as plain data."""

from typing import Any

import numpy as np

from sourceward._runtime.steps.fill import MAX_DEPTH, Tree
from sourceward._value import Floats

MAX_TREES, BOOSTED_DEPTH, LEARNING_RATE = 40, 4, 0.25
# Rounds that may pass without a better score on the held-out rows.
PATIENCE = 5
LEVEL_LEAVES, ROWS_A_LEAF = 48, 10
# A tree must beat the commonest level by this many standard errors, in a sign test.
CHANCE_DEVIATIONS = 2


def boosted_trees(
    matrix: Floats, y: Floats, held_out: Any, seed: int
) -> tuple[float, list[Tree], float]:
    """A start and the trees to add to it, with the share of held-out variance that they explain."""
    from sklearn.tree import DecisionTreeRegressor

    start, spread = float(y[~held_out].mean()), float(y.std()) or 1.0
    residuals = (y - start) / spread
    trees: list[Tree] = []
    errors = [np.square(residuals[held_out]).mean()]
    while len(trees) < MAX_TREES and len(trees) - np.argmin(errors) < PATIENCE:
        tree = DecisionTreeRegressor(
            max_depth=BOOSTED_DEPTH, min_samples_leaf=ROWS_A_LEAF, random_state=seed
        )
        nodes = tree.fit(matrix[~held_out], residuals[~held_out]).tree_
        trees.append(_as_data(nodes, nodes.value[:, 0, 0] * LEARNING_RATE * spread))
        residuals = residuals - trees[-1].predict(matrix) / spread
        errors.append(np.square(residuals[held_out]).mean())
    best = int(np.argmin(errors))
    return start, trees[:best], float(1 - errors[best] / errors[0]) if errors[0] else 0.0


def classifying_tree(
    matrix: Floats, codes: Any, held_out: Any, seed: int
) -> tuple[list[Tree], float]:
    """A tree of codes and its held-out accuracy; or none, where the commonest code does as well."""
    from sklearn.tree import DecisionTreeClassifier

    model = DecisionTreeClassifier(
        max_depth=MAX_DEPTH,
        max_leaf_nodes=LEVEL_LEAVES,
        min_samples_leaf=ROWS_A_LEAF,
        random_state=seed,
    ).fit(matrix[~held_out], codes[~held_out])
    tree = _as_data(model.tree_, model.classes_[model.tree_.value[:, 0].argmax(axis=1)])
    is_right = tree.predict(matrix[held_out]) == codes[held_out]
    wins = is_right.astype(int) - (codes[held_out] == np.bincount(codes).argmax())
    is_better = wins.sum() > CHANCE_DEVIATIONS * np.sqrt(np.count_nonzero(wins))
    return [tree] * bool(is_better), float(is_right.mean())


def _as_data(nodes: Any, answers: Floats) -> Tree:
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

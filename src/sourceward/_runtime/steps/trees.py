"""Small decision trees as plain data."""

from collections.abc import Callable, Sequence

import numpy as np
from msgspec.structs import astuple

from sourceward._runtime.steps.expressions import Constant, Expression, choose
from sourceward._value import Floats, Integers, Value, require

MAX_DEPTH = 12
# Of rows times trees: few enough to stay in the processor's cache.
CELLS_AT_ONCE = 2**14


class Tree(Value, frozen=True):
    """Node 0 is the root. Where `features` is -1 it is a leaf, and `values` holds its answer.

    Otherwise a row goes to `left` if that feature is at most `values`, and else to `right`. If the
    feature is missing, it goes left where `missing_left` is 1.
    """

    features: Integers
    values: Floats
    left: Integers
    right: Integers
    missing_left: Integers

    def __post_init__(self) -> None:
        parts = self.features, self.values, self.left, self.right, self.missing_left
        require(len({len(part) for part in parts}) == 1 and len(self.values), "lengths differ")
        depths = np.zeros(len(self.values), int)
        for at in np.flatnonzero(self.features >= 0):
            children = [self.left[at], self.right[at]]
            require(at < min(children) and max(children) < len(depths), "a branch leads nowhere")
            depths[children] = np.maximum(depths[children], depths[at] + 1)
        require(depths.max() <= MAX_DEPTH, "a tree is too deep")

    def predict(self, matrix: Floats) -> Floats:
        nodes, rows = np.zeros(len(matrix), np.intp), np.arange(len(matrix))
        while len(rows := rows[self.features[nodes[rows]] >= 0]):
            at = nodes[rows]
            cells = matrix[rows, self.features[at]]
            goes_left = np.where(np.isnan(cells), self.missing_left[at], cells <= self.values[at])
            nodes[rows] = np.where(goes_left, self.left[at], self.right[at])
        return self.values[nodes]

    def lower(
        self, features: Sequence[Expression], leaf: Callable[[float], Constant], at: int = 0
    ) -> Expression:
        if self.features[at] < 0:
            return leaf(float(self.values[at]))
        cell = features[self.features[at]]
        goes_left = cell.combined("at_most", self.values[at])  # Never true of a missing cell.
        if self.missing_left[at]:
            goes_left = cell.is_missing().combined("either", goes_left)
        branches = (self.lower(features, leaf, child[at]) for child in (self.left, self.right))
        return choose(goes_left, *branches)


class Stack:
    """Trees whose nodes lie in one array, so that every tree takes each step down at once."""

    def __init__(self, trees: Sequence[Tree]) -> None:
        sizes = [len(tree.values) for tree in trees]
        self._roots = np.cumsum(sizes) - sizes
        features, self._values, left, right, missing_left = (
            np.concatenate(part) for part in zip(*map(astuple, trees), strict=True)
        )
        self._is_leaf, offsets = features < 0, np.repeat(self._roots, sizes)
        own = np.arange(len(features))  # A leaf leads to itself.
        children = np.where(self._is_leaf, own, np.array([right, left]) + offsets)
        self._children, self._features = children.T.ravel(), np.maximum(features, 0)
        self._missing_left = missing_left > 0

    def summed(self, matrix: Floats, start: float) -> Floats:
        """Added in the trees' order, whatever the size of the batch."""
        total, step = np.empty(len(matrix)), max(CELLS_AT_ONCE // len(self._roots), 1)
        for first in range(0, len(matrix), step):
            answers = self._answers(np.ascontiguousarray(matrix[first : first + step]))
            answers[0] += start
            total[first : first + step] = np.cumsum(answers, axis=0)[-1]
        return total

    def _answers(self, matrix: Floats) -> Floats:
        nodes = np.repeat(self._roots[:, None], len(matrix), axis=1)
        starts, has_gaps = np.arange(len(matrix)) * matrix.shape[1], np.isnan(matrix).any()
        while not self._is_leaf.take(nodes).all():
            cells = matrix.take(starts + self._features.take(nodes))
            goes_left = cells <= self._values.take(nodes)
            if has_gaps:
                goes_left |= np.isnan(cells) & self._missing_left.take(nodes)
            nodes = self._children.take(2 * nodes + goes_left)
        return self._values.take(nodes)

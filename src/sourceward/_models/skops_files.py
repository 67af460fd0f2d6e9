"""skops files, which hold no code.

skops does not trust scikit-learn's trees, whose nodes are indices that are used unchecked. They are
data, like a booster's file, so they are let in once their indices have been checked.
"""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from sourceward._errors import InputError, import_extra, listed

_TREE = "sklearn.tree._tree.Tree"
_BOOSTED_TREE = "sklearn.ensemble._hist_gradient_boosting.predictor.TreePredictor"


def load_skops(path: Path, trusted: bool) -> Any:
    skops = import_extra("skops.io", "skops")
    unknown = skops.get_untrusted_types(file=path)
    if not trusted and (others := [kind for kind in unknown if kind not in (_TREE, _BOOSTED_TREE)]):
        raise InputError(
            f"{path} uses {listed(others)}, which skops does not trust by default. "
            "If you trust whoever made it, pass --trust-model."
        )
    model = skops.load(path, trusted=unknown)
    if not all(_sound_trees(model, 0, set())):
        raise InputError(f"{path} is damaged: a tree points outside itself. Save the model again.")
    return model


def _sound_trees(node: Any, width: int, visited: set[int]) -> Iterator[bool]:
    """For each tree inside `node`, whether it leads only to its own later nodes and columns."""
    if id(node) in visited:
        return
    visited.add(id(node))
    kind, parts = f"{type(node).__module__}.{type(node).__name__}", getattr(node, "__dict__", {})
    if kind == _TREE:
        splits = node.children_left != -1
        yield _is_sound(splits, node.children_left, node.children_right, node.feature, width)
    elif kind == _BOOSTED_TREE:
        nodes = node.nodes
        yield _is_sound(
            nodes["is_leaf"] == 0, nodes["left"], nodes["right"], nodes["feature_idx"], width
        )
    for child in _children(node):
        yield from _sound_trees(child, parts.get("n_features_in_", width), visited)


def _children(node: Any) -> Iterable[Any]:
    if isinstance(node, np.ndarray):
        return node.flat if node.dtype == object else ()
    if isinstance(node, list | tuple):
        return node
    return (node if isinstance(node, dict) else getattr(node, "__dict__", {})).values()


def _is_sound(splits: Any, left: Any, right: Any, column: Any, width: int) -> bool:
    at = np.flatnonzero(splits)
    children = np.array([left[at], right[at]])
    leads_on = ((children > at) & (children < len(splits))).all()
    return bool(len(splits) and leads_on and ((column[at] >= 0) & (column[at] < width)).all())

"""Models from files and from import paths, for the command line."""

import importlib
import re
import sys
from collections.abc import Iterable, Iterator
from functools import reduce
from pathlib import Path
from typing import Any

import numpy as np

from sourceward._errors import InputError, SourcewardError, import_extra, listed
from sourceward._locations import local_copy, locate
from sourceward._models.boosters import catboost_from_file
from sourceward._models.onnx import whole_graph

PICKLE_SUFFIXES = (".pkl", ".pickle", ".joblib", ".sav")
_FORMATS = "a LightGBM, XGBoost, CatBoost, ONNX or skops file, or module:attribute"

_TREE = "sklearn.tree._tree.Tree"
_BOOSTED_TREE = "sklearn.ensemble._hist_gradient_boosting.predictor.TreePredictor"


def load_model(reference: str, trusted: bool) -> Any:
    path = locate(reference)
    try:
        if path.is_file() and path.suffix.lower() == ".onnx":
            # A local graph stays in its files, which may be larger than one graph can be.
            graph = str(path) if isinstance(path, Path) else whole_graph(path)
            return import_extra("onnxruntime", "onnx").InferenceSession(graph)
        if path.is_file():
            with local_copy(path) as file:
                return _from_file(file, trusted)
        if re.fullmatch(r"[\w.]+:[\w.]+", reference):
            return _from_module(*reference.replace(".py:", ":").split(":"))
    except SourcewardError:
        raise
    except Exception as error:
        raise InputError(
            f"Cannot load the model {reference}: {str(error).partition('Stack trace')[0].strip()}"
        ) from error
    raise InputError(f"There is no file {reference}. --model takes {_FORMATS}.")


def _from_module(module: str, attribute: str) -> Any:
    sys.path.insert(0, str(Path.cwd()))
    return reduce(getattr, attribute.split("."), importlib.import_module(module))


def _from_file(path: Path, trusted: bool) -> Any:
    with path.open("rb") as file:
        opening = file.read(64)
    suffix = path.suffix.lower()
    if suffix in PICKLE_SUFFIXES or opening.startswith(b"\x80"):
        if not trusted:
            raise InputError(
                f"{path} is a pickle, and loading one runs the code in it. "
                "If you trust whoever made it, pass --trust-model."
            )
        import joblib

        return joblib.load(path)
    if opening.startswith(b"tree"):
        # From text: the native reader crashes on Windows line ends.
        text = re.sub(r"(?m)^tree_sizes=.*\n", "", path.read_text(encoding="utf-8"))
        return import_extra("lightgbm", "lightgbm").Booster(model_str=text)
    if opening.startswith(b"CBM1") or re.match(rb'{\s*"(ctr_data|features_info)"', opening):
        file_format = "cbm" if opening.startswith(b"CBM1") else "json"
        return catboost_from_file(import_extra("catboost", "catboost"), str(path), file_format)
    if suffix == ".skops":
        return _load_skops(path, trusted)
    if opening.lstrip().startswith(b"{"):
        return import_extra("xgboost", "xgboost").Booster(model_file=bytearray(path.read_bytes()))
    raise InputError(f"{path} is not a model file that is known here. --model takes {_FORMATS}.")


def _load_skops(path: Path, trusted: bool) -> Any:
    """A skops file, which holds no code.

    skops does not trust scikit-learn's trees, whose nodes are indices that are used unchecked.
    They are data, like a booster's file, so they are let in once their indices have been checked.
    """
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

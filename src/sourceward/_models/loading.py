"""Models from files and from import paths, for the command line."""

import importlib
import re
import sys
from functools import reduce
from pathlib import Path
from typing import Any

from sourceward._errors import InputError, SourcewardError, import_extra
from sourceward._locations import local_copy, locate
from sourceward._models.callers import catboost
from sourceward._models.onnx_files import whole_graph
from sourceward._models.skops_files import load_skops

PICKLE_SUFFIXES = (".pkl", ".pickle", ".joblib", ".sav")
_FORMATS = "a LightGBM, XGBoost, CatBoost, ONNX or skops file, or module:attribute"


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
        return catboost.from_file(import_extra("catboost", "catboost"), str(path), file_format)
    if suffix == ".skops":
        return load_skops(path, trusted)
    if opening.lstrip().startswith(b"{"):
        return import_extra("xgboost", "xgboost").Booster(model_file=bytearray(path.read_bytes()))
    raise InputError(f"{path} is not a model file that is known here. --model takes {_FORMATS}.")

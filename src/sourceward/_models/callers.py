"""How each library's models take rows, and what they say about their own columns."""

import json
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from msgspec.structs import replace

from sourceward._errors import InputTypeError, ModelError
from sourceward._tables import as_table, is_sparse
from sourceward._tables.building import numpy_column
from sourceward._tables.levels import level_name
from sourceward._tables.schema import ColumnType, Dtype, Name

Call = Callable[[Any], Any]


@dataclass
class Caller:
    """A model's ways of answering.

    `scores` gives its richest output. `labels` gives classes, if it has a method for that.
    `columns` and `types` are what the model itself declares, where it does.
    """

    scores: Call
    labels: Call | None = None
    method: str = "call"
    classes: Any = None
    task: str | None = None
    columns: list[Name] | None = None
    types: dict[Name, ColumnType] = field(default_factory=dict)
    levels: dict[Name, tuple[str, ...]] = field(default_factory=dict)
    keeps_new_levels: bool = False

    def declare(self, types: dict[Name, ColumnType], by_dtype: bool = True) -> "Caller":
        """`by_dtype` says that the model needs a categorical dtype with just these levels."""
        self.levels = {name: column.levels for name, column in types.items() if column.levels}
        self.types = types if by_dtype else {n: replace(c, levels=None) for n, c in types.items()}
        return self


def caller_of(model: Any) -> Caller:
    """Recognises libraries by class names, so that none has to be imported."""
    lineage = {(kind.__module__.split(".")[0], kind.__name__) for kind in type(model).__mro__}
    if ("lightgbm", "Booster") in lineage:
        objective = str(model.params.get("objective", ""))
        return _with_lightgbm_columns(Caller(model.predict, task=_task_of(objective)), model)
    if ("xgboost", "Booster") in lineage:
        return _xgboost_booster(model)
    if ("catboost", "CatBoost") in lineage:
        return _catboost(model)
    if ("torch", "Module") in lineage:
        return Caller(lambda rows: _run_torch(model, rows))
    if ("onnxruntime", "InferenceSession") in lineage:
        return _onnx(model)
    if hasattr(model, "predict") or hasattr(model, "predict_proba"):
        caller = _estimator(model)
        if ("sourceward", "FeatureAbsenceClassifier") in lineage and caller.classes is not None:
            caller.columns, caller.types = (
                model._encoding.schema.names,
                model._encoding.schema.types,
            )
        if ("lightgbm", "LGBMModel") in lineage and model.__sklearn_is_fitted__():
            return _with_lightgbm_columns(caller, model.booster_)
        if ("xgboost", "XGBModel") in lineage and model.__sklearn_is_fitted__():
            return caller.declare(_xgboost_types(model.get_booster()))
        return caller
    if callable(model):
        return Caller(model)
    raise InputTypeError(
        f"model must have a predict method or be callable; got {type(model).__name__}."
    )


def _estimator(model: Any) -> Caller:
    classes = getattr(model, "classes_", None)
    last = model.steps[-1][1] if hasattr(model, "steps") else model
    by_pairs = getattr(last, "decision_function_shape", None) == "ovo" and len(last.classes_) > 2
    richer = ["predict_proba"] + ["decision_function"] * (classes is not None and not by_pairs)
    method = next((name for name in richer if hasattr(model, name)), "predict")
    names = getattr(model, "feature_names_in_", None)
    return Caller(
        _by_label(getattr(model, method), classes),
        getattr(model, "predict", None) if method != "predict" or classes is not None else None,
        method,
        classes,
        "multilabel"
        if isinstance(classes, list) and np.ndim(classes[0])
        else "regression"
        if classes is None and _is_regressor(model)
        else None,
        None if names is None else [str(name) for name in names],
    ).declare(_encoder_types(model), by_dtype=False)


def _by_label(method: Call, classes: Any) -> Call:
    """scikit-learn's multilabel forests give a matrix for each label, of the classes it showed."""

    def scores(rows: Any) -> Any:
        answer = method(rows)
        if not (isinstance(answer, list) and answer and np.ndim(answer[0]) == 2):
            return answer
        if not all(np.isin(shown, (0, 1)).all() for shown in classes):
            raise ModelError(
                "A model with several outputs must give 0 or 1 for each. Adapt them one by one."
            )
        return np.column_stack(
            [m @ (np.asarray(shown) == 1) for m, shown in zip(answer, classes, strict=True)]
        )

    return scores if isinstance(classes, list) else method


def _is_regressor(model: Any) -> bool:
    try:
        return bool(model.__sklearn_tags__().estimator_type == "regressor")
    except AttributeError:
        return False


def _encoder_types(step: Any) -> dict[Name, ColumnType]:
    """The columns that a scikit-learn model's first steps encode as categories."""
    if hasattr(step, "categories_") and hasattr(step, "feature_names_in_"):
        pairs = zip(step.feature_names_in_, step.categories_, strict=True)
        return {name: _category(name, levels.tolist()) for name, levels in pairs}
    if steps := getattr(step, "steps", None):
        types = _encoder_types(steps[0][1])
        names = getattr(step, "feature_names_in_", ())
        # After an imputer the encoder sees no names, but the same columns.
        later = next((s.categories_ for _, s in steps[1:2] if hasattr(s, "categories_")), ())
        if not types and hasattr(steps[0][1], "statistics_") and len(later) == len(names):
            return {n: _category(n, v.tolist()) for n, v in zip(names, later, strict=True)}
        return types
    parts = [part for _, part, _ in getattr(step, "transformers_", ())]
    if (inner := getattr(step, "_preprocessor", None)) is not None:
        parts.append(inner)
    return {name: kind for part in parts for name, kind in _encoder_types(part).items()}


def _category(name: Name, levels: list[Any]) -> ColumnType:
    known = [level for level in levels if level_name(level) is not None]
    kinds = {type(level) for level in known}
    by_type: dict[type, Dtype] = {int: "int64", float: "float64", bool: "bool"}
    dtype = by_type.get(kinds.pop(), "text") if len(kinds) == 1 else "text"
    names = tuple(dict.fromkeys(str(level_name(level)) for level in known))
    return ColumnType(name, "category", dtype, levels=names)


def _task_of(objective: str) -> str | None:
    if re.search("binary|cross_entropy|xentropy", objective):
        return "binary"
    if re.search("multi|softmax", objective):
        return "multiclass"
    return "regression" if objective and "logistic" not in objective else None


def _real_names(names: list[str] | None, placeholder: str) -> list[Name] | None:
    made_up = not names or all(re.fullmatch(placeholder, name) for name in names)
    return None if made_up else list(names or ())


def _with_lightgbm_columns(caller: Caller, booster: Any) -> Caller:
    names = booster.feature_name()
    caller.columns = _real_names(names, r"Column_\d+|\d+")
    found = re.search(
        r"\[categorical_feature: ([\d,]+)\]", booster.model_to_string(num_iteration=1)
    )
    categorical = [names[int(at)] for at in found[1].split(",")] if found else []
    levels = booster.pandas_categorical or []
    if caller.columns and len(levels) == len(categorical):
        categories = {n: _category(n, v) for n, v in zip(categorical, levels, strict=True)}
        caller.declare({name: _number(name) for name in names} | categories)
    return caller


def _number(name: Name, dtype: Dtype = "float64") -> ColumnType:
    return ColumnType(name, "number", dtype)


def _xgboost_booster(booster: Any) -> Caller:
    import xgboost

    def scores(rows: Any) -> Any:
        return booster.predict(xgboost.DMatrix(rows, enable_categorical=True))

    objective = json.loads(booster.save_config())["learner"]["objective"]["name"]
    columns = _real_names(booster.feature_names, r"\d+")
    return Caller(scores, task=_task_of(objective), columns=columns).declare(
        _xgboost_types(booster)
    )


def _xgboost_types(booster: Any) -> dict[Name, ColumnType]:
    if not (booster.feature_names and booster.feature_types):
        return {}
    kinds = dict(zip(booster.feature_names, booster.feature_types, strict=True))
    stored = {}
    if "c" in kinds.values() and hasattr(booster, "get_categories"):
        stored = dict(booster.get_categories(export_to_arrow=True).to_arrow() or ())
    return {
        name: _category(name, [] if stored.get(name) is None else stored[name].to_pylist())
        if kind == "c"
        else _number(name)
        for name, kind in kinds.items()
    }


def _catboost(model: Any) -> Caller:
    classes = getattr(model, "classes_", None)
    caller = Caller(model.predict, task="regression")
    if classes is not None and len(classes):
        caller = Caller(
            lambda rows: model.predict(rows, prediction_type="Probability"),
            model.predict if hasattr(model, "predict_proba") else None,
            "predict_proba",
            classes,
        )
    caller.columns = _real_names(model.feature_names_, r"\d+")
    codes = model.get_cat_feature_indices()
    for at, name in enumerate(caller.columns or ()):
        caller.types[name] = ColumnType(name, "category", "text") if at in codes else _number(name)
    # It reads levels by name, and refuses a missing one.
    caller.keeps_new_levels = True
    return caller


def _matrix(rows: Any) -> Any:
    if is_sparse(rows):
        raise ModelError("This model takes dense input. Convert the rows with toarray() first.")
    return np.asarray(rows.to_numpy() if hasattr(rows, "to_numpy") else rows)


def _run_torch(module: Any, rows: Any) -> Any:
    import torch

    weight = next(module.parameters(), torch.zeros(()))
    tensor = torch.tensor(
        _matrix(rows).astype(np.float64), dtype=weight.dtype, device=weight.device
    )
    # Dropout and batch statistics would make a row's result depend on its batch.
    training = [part for part in module.modules() if part.training]
    if training:
        module.eval()
    try:
        with torch.no_grad():
            return module(tensor).cpu().double().numpy()
    finally:
        for part in training:
            part.training = True


_ONNX_DTYPES: dict[str, Dtype] = {
    "tensor(float)": "float32",
    "tensor(double)": "float64",
    "tensor(int64)": "int64",
    "tensor(int32)": "int32",
    "tensor(bool)": "bool",
    "tensor(string)": "text",
}


def _onnx(session: Any) -> Caller:
    inputs, outputs = session.get_inputs(), session.get_outputs()
    dtypes = {spec.name: _ONNX_DTYPES.get(spec.type, "float32") for spec in inputs}

    def feed(rows: Any) -> dict[str, Any]:
        if len(inputs) == 1:
            return {
                name: _matrix(rows).astype(dtype.replace("text", "O"))
                for name, dtype in dtypes.items()
            }
        table = as_table(rows)
        return {spec.name: _onnx_input(table, spec, dtypes[spec.name]) for spec in inputs}

    def scores(rows: Any) -> Any:
        result = session.run([outputs[-1].name], feed(rows))[0]
        if not isinstance(result, list):
            return result
        caller.classes = np.array(list(result[0]))
        return np.array([list(row.values()) for row in result])

    caller = Caller(scores)
    if len(outputs) == 2 and "label" in outputs[0].name.lower():
        caller.labels = lambda rows: session.run([outputs[0].name], feed(rows))[0]
    if len(inputs) > 1:
        caller.columns = list(dtypes)
        caller.types = {
            name: ColumnType(name, "category" if dtype in ("text", "bool") else "number", dtype)
            for name, dtype in dtypes.items()
        }
    return caller


def _onnx_input(table: Any, spec: Any, dtype: Dtype) -> Any:
    name = next((n for n in table.names if spec.name == re.sub(r"\W", "_", str(n))), spec.name)
    if dtype == "text":
        cells = numpy_column(table.levels(name), ColumnType(name, "category", "text"))
        values = np.where(cells == cells, cells, "")
    else:
        values = table.numbers(name).astype(dtype)
    return values[:, None] if len(spec.shape) == 2 else values

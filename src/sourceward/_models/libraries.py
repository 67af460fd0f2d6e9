"""Recognise a model's library, and give the `Caller` for it.

torch modules and MLflow's generic models need little, and are called from here.
"""

import os
import threading
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np

from sourceward._errors import InputError, InputTypeError, ModelError, SourcewardError
from sourceward._models import estimators, onnx
from sourceward._models.boosters import (
    catboost_model,
    lightgbm_booster,
    lightgbm_on_matrix,
    with_catboost_columns,
    with_lightgbm_booster,
    with_xgboost_wrapper,
    xgboost_booster,
    xgboost_on_matrix,
)
from sourceward._models.caller import Call, Caller, dense_matrix, number_type

_ON_MATRIX = {"lightgbm": lightgbm_on_matrix, "xgboost": xgboost_on_matrix}

_LOCK = threading.Lock()

_NUMBERS = {"double": "float64", "float": "float32", "integer": "int32", "long": "int64"}


def caller_of(model: Any, output_name: str | None = None) -> Caller:
    """Recognises libraries by class names, so that none has to be imported."""
    if isinstance(model, type):
        raise InputTypeError(f"model is the class {model.__name__}. Give a fitted instance of it.")
    try:
        caller = _by_library(model, output_name)
        caller.aim = estimators.aim_of(model)
        # A subclass may do more than its booster does.
        on_matrix = _ON_MATRIX.get(type(model).__module__.split(".")[0])
        caller.on_matrix = on_matrix(model) if on_matrix else None
        return caller
    except SourcewardError:
        raise
    except Exception as error:
        cause = str(error).partition("\n")[0]
        raise ModelError(f"The model cannot be read: {cause}\nCheck that it is fitted.") from error


def _by_library(model: Any, output_name: str | None) -> Caller:
    lineage = _lineage(model)
    if ("onnxruntime", "InferenceSession") in lineage:
        return onnx.session(model, output_name)
    if output_name is not None:
        raise InputError("`output_name=` names an output of an ONNX model. Leave it out.")
    if ("lightgbm", "Booster") in lineage:
        return lightgbm_booster(model)
    if ("xgboost", "Booster") in lineage:
        return xgboost_booster(model)
    if ("catboost", "CatBoost") in lineage:
        return catboost_model(model)
    if ("torch", "Module") in lineage:
        return _torch_module(model)
    if ("mlflow", "PyFuncModel") in lineage:
        return _mlflow_model(model)
    if hasattr(model, "predict") or hasattr(model, "predict_proba"):
        caller = estimators.estimator(model)
        for reader in estimators.readers(model):
            caller = _with_declared_columns(caller, reader, is_bare=reader is model)
        return caller
    if callable(model):
        return Caller(model)
    advice = " Load the file with its own library first." * isinstance(model, str | os.PathLike)
    raise InputTypeError(
        f"model must have a predict method or be callable; got {type(model).__name__}.{advice}"
    )


def _with_declared_columns(caller: Caller, reader: Any, is_bare: bool) -> Caller:
    lineage = _lineage(reader)
    if ("sourceward", "FeatureAbsenceClassifier") in lineage and hasattr(reader, "classes_"):
        schema = reader._encoding.schema
        caller.inputs.columns, caller.inputs.types = schema.names, schema.types
    if ("lightgbm", "LGBMModel") in lineage and reader.__sklearn_is_fitted__():
        return with_lightgbm_booster(caller, reader.booster_)
    if ("xgboost", "XGBModel") in lineage and reader.__sklearn_is_fitted__():
        return with_xgboost_wrapper(caller, reader, is_bare)
    if ("catboost", "CatBoost") in lineage and reader.is_fitted():
        return with_catboost_columns(caller, reader)
    return caller


def _lineage(model: Any) -> set[tuple[str, str]]:
    return {(kind.__module__.split(".")[0], kind.__name__) for kind in type(model).__mro__}


def _torch_module(model: Any) -> Caller:
    return Caller(partial(_torch_scores, model), takes_any_table=True)


def _torch_scores(model: Any, rows: Any) -> Any:
    # Dropout and batch statistics would make a row's result depend on its batch. The lock keeps
    # one thread from switching them on again while another is still scoring.
    with _LOCK:
        if training := [part for part in model.modules() if getattr(part, "training", False)]:
            with suppress(NotImplementedError):  # An exported graph has its mode built in.
                model.eval()
            try:
                return _forward(model, rows)
            finally:
                for part in training:
                    part.training = True
    return _forward(model, rows)


def _forward(model: Any, rows: Any) -> Any:
    import torch

    weight = next((w for w in model.parameters() if w.is_floating_point()), torch.zeros(()))
    cells = dense_matrix(rows).astype(np.float64)
    with torch.no_grad():
        answer = model(torch.tensor(cells, dtype=weight.dtype, device=weight.device))
    if not isinstance(answer, torch.Tensor):
        raise ModelError(
            f"The module returns a {type(answer).__name__}, and does not say which part is the "
            "score. Wrap it in a module that returns that part alone."
        )
    return answer.cpu().double().numpy()


def _mlflow_model(model: Any) -> Caller:
    """MLflow refuses any column that is not of its signature's type, so numbers are cast to it."""
    caller, signature = estimators.estimator(model), model.metadata.get_input_schema()
    if signature is None or signature.is_tensor_spec() or not signature.has_input_names():
        return caller
    if all(spec.required and isinstance(spec.name, str) for spec in signature.inputs):
        caller.inputs.columns = signature.input_names()
    kinds = {spec.name: getattr(spec.type, "name", "") for spec in signature.inputs}
    dtypes = {name: _NUMBERS[kind] for name, kind in kinds.items() if kind in _NUMBERS}
    caller.inputs.types = {name: number_type(name) for name in dtypes}
    caller.scores = _in_dtypes(caller.scores, dtypes)
    return caller


def _in_dtypes(call: Call, dtypes: dict[Any, str]) -> Call:
    """Fractions and missing cells in an integer column are left for the model to refuse."""

    def cast(cells: Any, dtype: str) -> Any:
        if "float" in dtype:
            return cells.astype(dtype)
        whole, limits = cells.round(), np.iinfo(dtype)
        # A conversion may miss a whole number by its last digit.
        fits = ((whole - cells).abs() < 1e-9) & whole.between(limits.min, limits.max)
        return whole.astype(dtype) if fits.all() and not cells.hasnans else cells

    def called(rows: Any) -> Any:
        for name in filter(dtypes.__contains__, rows.columns if hasattr(rows, "iloc") else ()):
            if rows[name].dtype.kind in "fiu":
                rows[name] = cast(rows[name], dtypes[name])
        return call(rows)

    return called

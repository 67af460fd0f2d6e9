"""How to call each library's models."""

import os
from typing import Any

from sourceward._errors import InputError, InputTypeError, ModelError, SourcewardError
from sourceward._models.callers import catboost, estimators, lightgbm, mlflow, onnx, torch, xgboost
from sourceward._models.callers.caller import Call, Caller
from sourceward._models.callers.objectives import aim_of

__all__ = ["Call", "Caller", "caller_of"]


def caller_of(model: Any, output_name: str | None = None) -> Caller:
    """Recognises libraries by class names, so that none has to be imported."""
    if isinstance(model, type):
        raise InputTypeError(f"model is the class {model.__name__}. Give a fitted instance of it.")
    try:
        caller = _by_library(model, output_name)
        caller.aim = aim_of(model)
        # A subclass may do more than its booster does.
        library = {"lightgbm": lightgbm, "xgboost": xgboost}.get(
            type(model).__module__.split(".")[0]
        )
        caller.on_matrix = library.on_matrix(model) if library else None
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
        return lightgbm.booster(model)
    if ("xgboost", "Booster") in lineage:
        return xgboost.booster(model)
    if ("catboost", "CatBoost") in lineage:
        return catboost.any_model(model)
    if ("torch", "Module") in lineage:
        return torch.module(model)
    if ("mlflow", "PyFuncModel") in lineage:
        return mlflow.pyfunc(model)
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
        return lightgbm.with_booster(caller, reader.booster_)
    if ("xgboost", "XGBModel") in lineage and reader.__sklearn_is_fitted__():
        return xgboost.with_wrapper(caller, reader, is_bare)
    if ("catboost", "CatBoost") in lineage and reader.is_fitted():
        return catboost.with_columns(caller, reader)
    return caller


def _lineage(model: Any) -> set[tuple[str, str]]:
    return {(kind.__module__.split(".")[0], kind.__name__) for kind in type(model).__mro__}

"""How to call each library's models."""

from typing import Any

from sourceward._errors import InputTypeError
from sourceward._models.callers import boosters, estimators, networks
from sourceward._models.callers.caller import Call, Caller

__all__ = ["Call", "Caller", "caller_of"]


def caller_of(model: Any) -> Caller:
    """Recognises libraries by class names, so that none has to be imported."""
    lineage = _lineage(model)
    if ("lightgbm", "Booster") in lineage:
        return boosters.lightgbm_booster(model)
    if ("xgboost", "Booster") in lineage:
        return boosters.xgboost_booster(model)
    if ("catboost", "CatBoost") in lineage:
        return boosters.catboost_model(model)
    if ("torch", "Module") in lineage:
        return networks.torch_module(model)
    if ("onnxruntime", "InferenceSession") in lineage:
        return networks.onnx_session(model)
    if hasattr(model, "predict") or hasattr(model, "predict_proba"):
        return _with_declared_columns(estimators.estimator(model), estimators.unwrapped(model))
    if callable(model):
        return Caller(model)
    raise InputTypeError(
        f"model must have a predict method or be callable; got {type(model).__name__}."
    )


def _with_declared_columns(caller: Caller, reader: Any) -> Caller:
    lineage = _lineage(reader)
    if ("sourceward", "FeatureAbsenceClassifier") in lineage and hasattr(reader, "classes_"):
        caller.columns, caller.types = reader._encoding.schema.names, reader._encoding.schema.types
    if ("lightgbm", "LGBMModel") in lineage and reader.__sklearn_is_fitted__():
        return boosters.with_lightgbm_columns(caller, reader.booster_)
    if ("xgboost", "XGBModel") in lineage and reader.__sklearn_is_fitted__():
        return boosters.with_xgboost_columns(caller, reader.get_booster())
    return caller


def _lineage(model: Any) -> set[tuple[str, str]]:
    return {(kind.__module__.split(".")[0], kind.__name__) for kind in type(model).__mro__}

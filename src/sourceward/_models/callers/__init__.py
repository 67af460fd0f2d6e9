"""How to call each library's models."""

from typing import Any

from sourceward._errors import InputTypeError
from sourceward._models.callers import boosters, estimators, networks
from sourceward._models.callers.caller import Call, Caller

__all__ = ["Call", "Caller", "caller_of"]


def caller_of(model: Any) -> Caller:
    """Recognises libraries by class names, so that none has to be imported."""
    lineage = {(kind.__module__.split(".")[0], kind.__name__) for kind in type(model).__mro__}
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
        caller = estimators.estimator(model)
        if ("sourceward", "FeatureAbsenceClassifier") in lineage and caller.classes is not None:
            schema = model._encoding.schema
            caller.columns, caller.types = schema.names, schema.types
        if ("lightgbm", "LGBMModel") in lineage and model.__sklearn_is_fitted__():
            return boosters.with_lightgbm_columns(caller, model.booster_)
        if ("xgboost", "XGBModel") in lineage and model.__sklearn_is_fitted__():
            return boosters.with_xgboost_columns(caller, model.get_booster())
        return caller
    if callable(model):
        return Caller(model)
    raise InputTypeError(
        f"model must have a predict method or be callable; got {type(model).__name__}."
    )

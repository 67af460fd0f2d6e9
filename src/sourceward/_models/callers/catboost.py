"""CatBoost."""

import json
from typing import Any

from sourceward._data.levels import ANY_LEVELS
from sourceward._data.schema import ColumnType
from sourceward._errors import ModelError
from sourceward._models.callers.caller import Caller, number_type, real_names
from sourceward._models.callers.decision_rules import rule_of

_CLASSIFYING = {
    "Logloss": "binary",
    "CrossEntropy": "binary",
    "Focal": "binary",
    "MultiClass": "multiclass",
    "MultiClassOneVsAll": "multiclass",
    "MultiLogloss": "multilabel",
    "MultiCrossEntropy": "multilabel",
}


def from_file(catboost: Any, path: str, file_format: str) -> Any:
    """In the wrapper that fits its loss, since only that applies the link and the threshold."""
    model = catboost.CatBoost().load_model(path, file_format)
    if _loss(model):
        is_classifier = _task(model) != "regression"
        model = catboost.CatBoostClassifier() if is_classifier else catboost.CatBoostRegressor()
        model.load_model(path, file_format)
    return model


def any_model(model: Any) -> Caller:
    task = _task(model)
    caller = Caller(model.predict, task=task)
    if task != "regression":
        caller.scores = lambda rows: model.predict(rows, prediction_type="Probability")
        caller.method, caller.form = "predict_proba", "probability"
        caller.classes = model.classes_ if task != "multilabel" and len(model.classes_) else None
        if hasattr(model, "predict_proba"):
            caller.labels = model.predict
            caller.rule, caller.threshold = rule_of(model, caller.method)
    return with_columns(caller, model)


def with_columns(caller: Caller, model: Any) -> Caller:
    inputs = caller.inputs
    inputs.columns = real_names(model.feature_names_) or inputs.columns
    inputs.codes = model.get_cat_feature_indices()
    texts, vectors = model.get_text_feature_indices(), model.get_embedding_feature_indices()
    for at, name in enumerate(inputs.columns or ()):
        if at in inputs.codes or at in texts:
            inputs.types[name] = ColumnType(name, "category", "text")
            inputs.levels[name] = ANY_LEVELS
        elif at not in vectors:
            inputs.types[name] = number_type(name)
    return caller


def _loss(model: Any) -> str:
    """Empty for a sum of models, which keeps no parameters."""
    settings = json.loads(dict(model.get_metadata()).get("params") or "{}")
    return settings.get("loss_function", {}).get("type", "")


def _task(model: Any) -> str:
    if not model.is_fitted():
        raise ModelError("The model is not fitted.")
    by_classes = {0: "regression", 2: "binary"}.get(len(model.classes_), "multiclass")
    return _CLASSIFYING.get(_loss(model), by_classes)

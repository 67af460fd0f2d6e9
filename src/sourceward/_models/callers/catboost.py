"""CatBoost."""

from typing import Any

import numpy as np
from scipy.special import logit

from sourceward._models.callers.caller import Caller, OwnScale, number_type, real_names
from sourceward._tables.schema import ColumnType

_CLASSIFYING = {
    "Logloss": "binary",
    "CrossEntropy": "binary",
    "Focal": "binary",
    "MultiClass": "multiclass",
    "MultiClassOneVsAll": "multiclass",
    "MultiLogloss": "multilabel",
    "MultiCrossEntropy": "multilabel",
}


def from_file(catboost: Any, path: str) -> Any:
    """In the wrapper that fits its loss, since only that applies the link and the threshold."""
    is_classifier = _task(catboost.CatBoost().load_model(path)) != "regression"
    model = catboost.CatBoostClassifier() if is_classifier else catboost.CatBoostRegressor()
    model.load_model(path)
    return model


def any_model(model: Any) -> Caller:
    task = _task(model)
    caller = Caller(model.predict, task=task)
    if task != "regression":
        caller.scores = lambda rows: model.predict(rows, prediction_type="Probability")
        caller.method, caller.form = "predict_proba", "probability"
        caller.classes = model.classes_ if task != "multilabel" and len(model.classes_) else None
        if hasattr(model, "predict_proba"):
            caller.labels, caller.rule = model.predict, "exact"
            if task == "binary" and model.get_probability_threshold() != 0.5:
                caller.threshold = model.get_probability_threshold()
        else:
            caller.own_scale = OwnScale(model.predict, lambda chances: _margins(chances, model))
    return with_columns(caller, model)


def with_columns(caller: Caller, model: Any) -> Caller:
    inputs = caller.inputs
    inputs.columns = real_names(model.feature_names_)
    inputs.codes = model.get_cat_feature_indices()
    texts, vectors = model.get_text_feature_indices(), model.get_embedding_feature_indices()
    for at, name in enumerate(inputs.columns or ()):
        if at in inputs.codes or at in texts:
            inputs.types[name] = ColumnType(name, "category", "text")
            # It refuses a missing level, so a file's empty cell was an empty text in training.
            inputs.levels[name] = ("",)
        elif at not in vectors:
            inputs.types[name] = number_type(name)
    inputs.keeps_new_levels = True
    return caller


def _loss(model: Any) -> str:
    return str(model.get_all_params().get("loss_function", "")).partition(":")[0]


def _task(model: Any) -> str:
    if not model.is_fitted():
        return "regression"  # Calling it gives the error.
    by_classes = {0: "regression", 2: "binary"}.get(len(model.classes_), "multiclass")
    return _CLASSIFYING.get(_loss(model), by_classes)


def _margins(chances: Any, model: Any) -> Any:
    bounded = chances.clip(1e-300, 1 - 1e-16)
    if _loss(model) == "MultiClass":
        return np.log(bounded) - np.log(bounded).mean(axis=1, keepdims=True)
    return logit(bounded[:, 1] if _task(model) == "binary" else bounded)

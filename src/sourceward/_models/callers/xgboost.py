"""XGBoost's boosters and wrappers."""

import json
from functools import partial
from typing import Any

import numpy as np

from sourceward._models.callers import xgboost_levels
from sourceward._models.callers.caller import (
    Call,
    Caller,
    category_type,
    number_type,
    real_names,
    with_both_classes,
)
from sourceward._models.links import Form

_CLASSIFYING: dict[str, tuple[str, Form]] = {
    "binary:logistic": ("binary", "probability"),
    "binary:logitraw": ("binary", "margin"),
    "binary:hinge": ("binary", "vote"),
    "multi:softprob": ("multiclass", "probability"),
    "multi:softmax": ("multiclass", "probability"),
}
# XGBClassifier takes whatever its booster gives for a probability, even a margin.
_WRAPPERS_THRESHOLD = 0.5


def booster(model: Any) -> Caller:
    """One that a wrapper saved answers as the wrapper did. Any other answers as it does itself."""
    import xgboost
    from scipy.special import softmax

    wrapper = json.loads(model.attr("scikit_learn") or "{}").get("_estimator_type")
    best, rounds = int(model.attr("best_iteration") or -1) + 1, model.num_boosted_rounds()

    def predict(rows: Any, output_margin: bool = False) -> Any:
        names = {"feature_names": model.feature_names, "feature_types": model.feature_types}
        is_frame = hasattr(rows, "columns")
        matrix = xgboost.DMatrix(rows, enable_categorical=True, **({} if is_frame else names))
        return model.predict(
            matrix, output_margin=output_margin, iteration_range=(0, best if wrapper else 0)
        )

    caller, objective = Caller(predict), _objective(model)
    if wrapper in (None, "classifier") and objective in _CLASSIFYING:
        caller.task, caller.form = _CLASSIFYING[objective]
    elif wrapper == "regressor" or objective != "reg:logistic":
        caller.task = "regression"
    if objective == "multi:softmax":
        caller.scores = lambda rows: softmax(predict(rows, output_margin=True), axis=1)
        caller.labels, caller.rule = predict, "exact"
    if wrapper == "classifier" and objective == "binary:logitraw":
        caller.threshold = _WRAPPERS_THRESHOLD
    if not wrapper and 0 < best < rounds:
        caller.notes.append(
            f"The booster stopped early, and was at its best after {best:,} of {rounds:,} rounds. "
            "It is scored with all of them, as by its own predict. To use the best, load it into "
            "XGBClassifier or XGBRegressor."
        )
    caller.inputs.columns = real_names(model.feature_names)
    return _with_columns(caller, model)


def with_wrapper(caller: Caller, model: Any, is_bare: bool) -> Caller:
    """`is_bare` says that no other estimator stands between the caller and the wrapper."""
    objective = _objective(model.get_booster())
    if caller.classes is None and objective.startswith("rank:"):
        caller.task = "regression"
    if is_bare and caller.classes is not None and objective == "binary:logitraw":
        caller.scores, caller.method = partial(model.predict, output_margin=True), "call"
        caller.form, caller.threshold = "margin", _WRAPPERS_THRESHOLD
    if caller.inputs.columns and not real_names(list(map(str, caller.inputs.columns))):
        caller.inputs.columns = None  # A frame's integer names, which it keeps as text.
    if model.missing is not None and np.isfinite(model.missing):
        caller.inputs.markers = {None: float(model.missing)}
    return _with_columns(caller, model.get_booster())


def on_matrix(model: Any) -> Call:
    is_wrapper, classifies = hasattr(model, "get_booster"), hasattr(model, "classes_")
    missing = model.missing if is_wrapper and model.missing is not None else np.nan
    stops_early = is_wrapper or model.attr("scikit_learn")

    def predict(rows: Any) -> Any:
        own = model.get_booster() if is_wrapper else model
        rounds = int(own.attr("best_iteration") or -1) + 1 if stops_early else 0
        answer = own.inplace_predict(
            rows, iteration_range=(0, rounds), missing=missing, validate_features=False
        )
        return with_both_classes(answer) if classifies else answer

    return predict


def _objective(model: Any) -> str:
    return json.loads(model.save_config())["learner"]["objective"]["name"]


def _with_columns(caller: Caller, model: Any) -> Caller:
    inputs, names = caller.inputs, model.feature_names or ()
    inputs.refuses_new_levels = inputs.absent_is_missing = True
    inputs.codes = [at for at, kind in enumerate(model.feature_types or ()) if kind == "c"]
    stored = xgboost_levels.stored_levels(model) if inputs.codes else {}
    if names and model.feature_types:
        categories = {
            names[at]: category_type(names[at], xgboost_levels.readable(stored.get(names[at])))
            for at in inputs.codes
        }
        inputs.declare({name: number_type(name) for name in names} | categories)
        inputs.settle = partial(xgboost_levels.settled, model, stored)
    return caller.taking_gaps_in_flags()

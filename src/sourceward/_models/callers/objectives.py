"""What a regression model estimates, read from whatever finally predicts."""

import json
import re
from typing import Any

import numpy as np

from sourceward._models.callers.decision_rules import decider

# A quantile for each of its answers; MEAN or UNKNOWN; or the name of an objective that is neither.
Aim = tuple[float, ...] | str
MEAN, UNKNOWN = "mean", "unknown"

_OF_MEDIANS = ("absolute_error", "regression_l1", "reg:absoluteerror", "mae")
_OF_THE_USER = ("", "custom", "pythonuserdefinedperobject")
# scikit-learn's wrappers whose answer is that of their members, or an average of those.
_MEMBERS = {
    "AdaBoostRegressor": "estimators_",
    "BaggingRegressor": "estimators_",
    "MultiOutputRegressor": "estimators_",
    "RANSACRegressor": "estimator_",
    "RegressorChain": "estimators_",
    "StackingRegressor": "final_estimator_",
    "TransformedTargetRegressor": "regressor_",
    "VotingRegressor": "estimators_",
}


def aim_of(model: Any) -> Aim:
    model = decider(model)
    lineage = [(kind.__module__.partition(".")[0], kind.__name__) for kind in type(model).__mro__]
    libraries, parts = {library for library, _ in lineage}, getattr(model, "__dict__", {})
    if "lightgbm" in libraries:
        return _of_lightgbm(getattr(model, "booster_", model))
    if "xgboost" in libraries:
        return UNKNOWN if callable(parts.get("objective")) else _of_xgboost(model)
    if "catboost" in libraries:
        return _of_catboost(model)
    wrapper = next((n for lib, n in lineage if lib == "sklearn" and _MEMBERS.get(n) in parts), None)
    if wrapper is None:
        return _of_estimator(model, is_known=lineage[0][0] == "sklearn")
    members = parts[_MEMBERS[wrapper]]
    aims = set(map(aim_of, members if isinstance(members, list) else [members]))
    aim = aims.pop() if len(aims) == 1 else UNKNOWN
    if wrapper == "TransformedTargetRegressor" and isinstance(aim, tuple) and _falls(model):
        return tuple(round(1 - quantile, 6) for quantile in aim)
    return aim


def _falls(model: Any) -> bool:
    """Whether its transform of the outcome reverses their order."""
    transformer = model.transformer_
    low, high = transformer.inverse_transform(np.tile([[0.25], [0.5]], transformer.n_features_in_))
    return bool(np.all(high < low))


def _of_lightgbm(booster: Any) -> Aim:
    text = booster.model_to_string(num_iteration=1)
    objective, alpha = (
        re.search(r"(?m)^objective=(\S+)", text),
        re.search(r"\[alpha: (\S+)\]", text),
    )
    return _aim(objective[1] if objective else "", alpha and alpha[1])


def _of_xgboost(model: Any) -> Aim:
    booster = model.get_booster() if hasattr(model, "get_booster") else model
    objective = json.loads(booster.save_config())["learner"]["objective"]
    alpha = objective.get("quantile_loss_param", {}).get("quantile_alpha", "")
    return _aim(objective["name"], alpha.strip("[]() "))


def _of_catboost(model: Any) -> Aim:
    loss = json.loads(dict(model.get_metadata()).get("params") or "{}").get("loss_function", {})
    return _aim(loss.get("type", ""), loss.get("params", {}).get("alpha", 0.5))


def _of_estimator(model: Any, is_known: bool) -> Aim:
    """Another library's estimator may name its loss as scikit-learn's do, or say nothing."""
    settings = getattr(model, "__dict__", {})
    is_linear = type(model).__name__ == "QuantileRegressor"
    loss = "quantile" if is_linear else settings.get("loss", settings.get("criterion"))
    aim = _aim(str(loss), settings.get("quantile", settings.get("alpha")))
    return aim if is_known or aim != MEAN else UNKNOWN


def _aim(objective: str, alpha: Any) -> Aim:
    name, levels = objective.lower(), str(alpha).replace(" ", "").split(",")
    if name in _OF_MEDIANS:
        return (0.5,)
    if "quantile" in name and all(re.fullmatch(r"[\d.eE-]+", level) for level in levels):
        return tuple(round(float(level), 6) for level in levels)
    if re.search("quantile|expectile|mape", name):
        return objective
    return UNKNOWN if name in _OF_THE_USER else MEAN

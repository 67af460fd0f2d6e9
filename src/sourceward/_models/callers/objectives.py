"""What a regression model estimates, where its library says that this is not the mean."""

import json
import re
from typing import Any

# A quantile, or the name of an objective whose aim is neither that nor the mean.
Aim = float | str | None

_OF_MEDIANS = ("absolute_error", "regression_l1", "reg:absoluteerror", "mae")


def of_lightgbm(text: str, objective: str) -> Aim:
    alpha = re.search(r"\[alpha: (\S+)\]", text)
    return _aim(objective, alpha and alpha[1])


def of_xgboost(booster: Any) -> Aim:
    objective = json.loads(booster.save_config())["learner"]["objective"]
    alpha = objective.get("quantile_loss_param", {}).get("quantile_alpha", "")
    return _aim(objective["name"], alpha.strip("[]() "))


def of_catboost(model: Any) -> Aim:
    loss = json.loads(dict(model.get_metadata()).get("params") or "{}").get("loss_function", {})
    return _aim(loss.get("type", ""), loss.get("params", {}).get("alpha", 0.5))


def of_estimator(model: Any) -> Aim:
    settings = getattr(model, "__dict__", {})
    is_linear = type(model).__name__ == "QuantileRegressor"
    loss = "quantile" if is_linear else settings.get("loss", settings.get("criterion"))
    return _aim(str(loss), settings.get("quantile", settings.get("alpha")))


def _aim(objective: str, alpha: Any) -> Aim:
    name = objective.lower()
    if name in _OF_MEDIANS:
        return 0.5
    if "quantile" in name and re.fullmatch(r"[\d.eE-]+", str(alpha)):
        return round(float(alpha), 6)
    return objective if re.search("quantile|expectile|mape", name) else None

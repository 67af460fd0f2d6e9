"""How a scikit-learn classifier chooses a class, read from the estimator that does the choosing."""

import re
from typing import Any, Literal, cast

import numpy as np

# Whether a classifier is known to choose by its scores: exactly, all but at the boundary, or not.
Rule = Literal["exact", "approximate", "unknown"]
# The modules whose `predict` takes the class with the highest score.
_PLAIN = re.compile(
    r"(lightgbm|xgboost)\.sklearn|sourceward\..*absence|sklearn\.(calibration|discriminant_analysis"
    r"|gaussian_process|linear_model|naive_bayes|neural_network|svm|tree|ensemble\._(?!iforest)).*"
)
# Attributes that hold the estimator which answers for the whole.
_DELEGATES = {
    "FrozenEstimator": "estimator",
    "ImportanceWeightedClassifier": "estimator_",
    "RFE": "estimator_",
    "RFECV": "estimator_",
    "SelfTrainingClassifier": "estimator_",
    "StackingClassifier": "final_estimator_",
}


def decider(model: Any) -> Any:
    parts = getattr(model, "__dict__", {})
    is_frozen = type(model).__name__ == "FrozenEstimator"  # It passes on any attribute.
    if not is_frozen and _home_of_predict(model).partition(".")[0] not in (
        "sklearn",
        "imblearn",
        "sourceward",
    ):
        return model
    if steps := parts.get("steps"):
        return decider(steps[-1][1])
    inner = _DELEGATES.get(type(model).__name__, "best_estimator_")
    return decider(parts[inner]) if inner in parts else model


def rule_of(model: Any, method: str) -> tuple[Rule, float | None]:
    """Also the threshold that the last class's score, from `method`, must exceed, if it has one."""
    model = decider(model)
    home = _home_of_predict(model)
    if home.endswith("._classification_threshold"):
        return _stated_threshold(model, method)
    if home == "catboost.core" and hasattr(model, "predict_proba"):
        cut = model.get_probability_threshold() if len(model.classes_) <= 2 else 0.5
        return "exact", None if cut == 0.5 else cut
    if home.startswith("sklearn.svm._base"):
        return "approximate", None  # It decides by pairwise margins, which its scores only follow.
    return "exact" if _PLAIN.fullmatch(home) else "unknown", None


def _stated_threshold(model: Any, method: str) -> tuple[Rule, float | None]:
    if model.response_method not in ("auto", method):
        return "unknown", None
    is_chance = method == "predict_proba"
    if hasattr(model, "best_threshold_"):
        scorer = getattr(
            model, "_curve_scorer", None
        )  # Only it knows the class that was tuned for.
        if not hasattr(scorer, "_get_pos_label"):
            return "unknown", None
        cut, positive = model.best_threshold_, cast(Any, scorer)._get_pos_label()
    else:
        cut, positive = model.threshold, model.pos_label
    cut = 0.5 * is_chance if isinstance(cut, str) else float(cut)
    # The positive class is chosen at the threshold itself too.
    if positive is None or positive == getattr(model, "estimator_", model.estimator).classes_[-1]:
        return "approximate", float(np.nextafter(cut, -np.inf))
    return "approximate", 1 - cut if is_chance else -cut


def _home_of_predict(model: Any) -> str:
    owners = (kind for kind in type(model).__mro__ if "predict" in vars(kind))
    is_replaced = "predict" in getattr(model, "__dict__", {})
    return "" if is_replaced else next((kind.__module__ for kind in owners), "")

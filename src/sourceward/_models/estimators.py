"""Models with scikit-learn's methods, read through the wrappers and ensembles around them.

The steps that see the rows first say what the columns are. The estimator that finally predicts says
how a class is chosen, or what a regression estimates.
"""

import json
import re
from collections.abc import Iterator
from numbers import Real
from typing import Any, cast

import numpy as np

from sourceward._data.schema import ColumnType, Name
from sourceward._errors import ModelError
from sourceward._models.caller import MEAN, UNKNOWN, Aim, Call, Caller, Inputs, Rule, category_type

_ENSEMBLES = "Voting", "Stacking", "OneVsRest", "MultiOutput"
_WRAPPED = {
    "FixedThresholdClassifier": "estimator_",
    "FrozenEstimator": "estimator",
    "ImportanceWeightedClassifier": "estimator_",
    "TransformedTargetRegressor": "regressor_",
    "TunedThresholdClassifierCV": "estimator_",
}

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


def estimator(model: Any) -> Caller:
    classes, last = getattr(model, "classes_", None), _decider(model)
    if _estimator_type(model) == "outlier_detector" and hasattr(model, "decision_function"):
        classes = np.array([-1, 1])
    is_pairwise = getattr(last, "decision_function_shape", None) == "ovo"
    by_pairs = is_pairwise and len(getattr(last, "classes_", ())) > 2
    method = "predict"
    if hasattr(model, "predict_proba"):
        method = "predict_proba"
    elif hasattr(model, "decision_function") and classes is not None and not by_pairs:
        method = "decision_function"
    gives_labels = method != "predict" or classes is not None
    rule, threshold = rule_of(model, method)
    return Caller(
        _by_label(getattr(model, method), classes),
        getattr(model, "predict", None) if gives_labels else None,
        method,
        classes,
        _declared_task(model, classes),
        rule=rule,
        threshold=threshold,
        inputs=_inputs(model),
    )


def readers(model: Any) -> list[Any]:
    """The estimators inside searches, calibrations and ensembles that get the rows unchanged."""
    parts, kind = getattr(model, "__dict__", {}), type(model).__name__
    if calibrated := parts.get("calibrated_classifiers_"):
        return readers(calibrated[0].estimator)
    if len(steps := _steps(model)) == 1:
        return readers(steps[0])
    if kind.startswith(_ENSEMBLES) and "estimators_" in parts:
        members = parts["estimators_"][: None if kind.startswith(("Voting", "Stacking")) else 1]
        return [reader for member in members for reader in readers(member)]
    inner = _WRAPPED.get(kind, "best_estimator_")
    if kind == "FixedThresholdClassifier" and inner not in parts:  # Around a fitted model.
        inner = "estimator"
    return readers(parts[inner]) if inner in parts else [model]


def _steps(model: Any) -> list[Any]:
    steps = (step for _, step in getattr(model, "__dict__", {}).get("steps", ()))
    return [step for step in steps if not isinstance(step, str | None)]


def _by_label(method: Call, classes: Any) -> Call:
    """scikit-learn's multilabel forests give a matrix for each label, of the classes it showed."""

    def scores(rows: Any) -> Any:
        answer = method(rows)
        if not (isinstance(answer, list) and answer and np.ndim(answer[0]) == 2):
            return answer
        if not all(np.isin(shown, (0, 1)).all() for shown in classes):
            raise ModelError(
                "A model with several outputs must give 0 or 1 for each. Adapt them one by one."
            )
        return np.column_stack(
            [m @ (np.asarray(shown) == 1) for m, shown in zip(answer, classes, strict=True)]
        )

    return scores if isinstance(classes, list) else method


def _declared_task(model: Any, classes: Any) -> str | None:
    if classes is not None:
        return "multilabel" if isinstance(classes, list) and np.ndim(classes[0]) else None
    return "regression" if _estimator_type(model) == "regressor" else None


def _estimator_type(model: Any) -> str | None:
    try:
        return model.__sklearn_tags__().estimator_type
    except AttributeError:
        return None


def _inputs(model: Any) -> Inputs:
    named = (getattr(each, "feature_names_in_", None) for each in (model, *readers(model)[:1]))
    names = next((own for own in named if own is not None), None)
    inputs = Inputs(None if names is None else [str(n) for n in names])
    steps = (
        found
        for reader in readers(model)
        for found in _first_steps(reader, list(range(_width(reader))), inputs.columns or [])
    )
    types: dict[Name, ColumnType] = {}
    codes: list[int] = []
    for step, places in steps:
        columns = [inputs.columns[at] if inputs.columns else at for at in places]
        if len(categories := getattr(step, "categories_", ())) == len(places):
            codes += places
            pairs = zip(columns, categories, strict=True) if inputs.columns else ()
            for name, levels in pairs:
                types[name] = category_type(name, levels.tolist())
                if not isinstance(levels[0], str | Real | np.bool_ | None):
                    inputs.objects.append(name)
        marker = getattr(step, "missing_values", None)
        if isinstance(marker, Real) and np.isfinite(float(marker)):
            inputs.markers |= dict.fromkeys(columns, float(marker))
    inputs.codes = codes
    return inputs.declare(types, by_dtype=False)


def _width(model: Any) -> int:
    return getattr(next(iter(_steps(model)), model), "n_features_in_", 0)


def _first_steps(
    step: Any, places: list[int], names: list[Name]
) -> Iterator[tuple[Any, list[int]]]:
    """The steps that see the model's columns as they come, each with the places of its own."""
    if steps := _steps(step):
        yield from _first_steps(steps[0], places, names)
        # After an imputer the next step sees the same columns, if none was dropped or added.
        for later in steps[1:2] if hasattr(steps[0], "statistics_") else ():
            if _width(later) == len(places):
                yield from _first_steps(later, places, names)
    elif hasattr(step, "transformer_list"):
        for _, part in step.transformer_list:
            yield from _first_steps(part, places, names)
    elif hasattr(step, "transformers_"):
        own_names = [names[at] for at in places] if names else []
        for _, part, chosen in step.transformers_:
            yield from _first_steps(
                part, [places[at] for at in _places(chosen, own_names, len(places))], names
            )
    elif (inner := getattr(step, "_preprocessor", None)) is not None:
        yield from _first_steps(inner, places, names)
    else:
        yield step, places


def _places(chosen: Any, names: list[Name], width: int) -> list[int]:
    """The columns that a ColumnTransformer's selector picks: by name, place, mask or slice."""
    import pandas as pd

    places = pd.Series(range(width), index=names or None)
    first = (
        chosen.start or chosen.stop
        if isinstance(chosen, slice)
        else next(iter(np.ravel(chosen)), 0)
    )
    picker = chosen if isinstance(chosen, slice) else list(np.ravel(chosen))
    return (places.loc if isinstance(first, str) else places.iloc)[picker].tolist()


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


def _decider(model: Any) -> Any:
    parts = getattr(model, "__dict__", {})
    is_frozen = type(model).__name__ == "FrozenEstimator"  # It passes on any attribute.
    if not is_frozen and _home_of_predict(model).partition(".")[0] not in (
        "sklearn",
        "imblearn",
        "sourceward",
    ):
        return model
    if steps := parts.get("steps"):
        return _decider(steps[-1][1])
    inner = _DELEGATES.get(type(model).__name__, "best_estimator_")
    return _decider(parts[inner]) if inner in parts else model


def rule_of(model: Any, method: str) -> tuple[Rule, float | None]:
    """Also the threshold that the last class's score, from `method`, must exceed, if it has one."""
    model = _decider(model)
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


def aim_of(model: Any) -> Aim:
    model = _decider(model)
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

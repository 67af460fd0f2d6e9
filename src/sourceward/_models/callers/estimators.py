"""Models with scikit-learn's methods."""

from typing import Any

import numpy as np

from sourceward._errors import ModelError
from sourceward._models.callers.caller import Call, Caller, category_type
from sourceward._tables.schema import ColumnType, Name

_WRAPPED = {
    "FixedThresholdClassifier": "estimator_",
    "FrozenEstimator": "estimator",
    "ImportanceWeightedClassifier": "estimator_",
    "TransformedTargetRegressor": "regressor_",
    "TunedThresholdClassifierCV": "estimator_",
}


def estimator(model: Any) -> Caller:
    classes = getattr(model, "classes_", None)
    last = model.steps[-1][1] if hasattr(model, "steps") else model
    by_pairs = getattr(last, "decision_function_shape", None) == "ovo" and len(last.classes_) > 2
    method = "predict"
    if hasattr(model, "predict_proba"):
        method = "predict_proba"
    elif hasattr(model, "decision_function") and classes is not None and not by_pairs:
        method = "decision_function"
    gives_labels = method != "predict" or classes is not None
    names = getattr(model, "feature_names_in_", None)
    return Caller(
        _by_label(getattr(model, method), classes),
        getattr(model, "predict", None) if gives_labels else None,
        method,
        classes,
        _declared_task(model, classes),
        None if names is None else [str(name) for name in names],
    ).declare(_encoder_types(unwrapped(model)), by_dtype=False)


def unwrapped(model: Any) -> Any:
    """The estimator inside searches, calibrations and thresholds, which hand it the rows as is."""
    parts = getattr(model, "__dict__", {})
    if calibrated := parts.get("calibrated_classifiers_"):
        return unwrapped(calibrated[0].estimator)
    if len(parts.get("steps", ())) == 1:
        return unwrapped(parts["steps"][0][1])
    inner = _WRAPPED.get(type(model).__name__, "best_estimator_")
    return unwrapped(parts[inner]) if inner in parts else model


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
    try:
        return "regression" if model.__sklearn_tags__().estimator_type == "regressor" else None
    except AttributeError:
        return None


def _encoder_types(step: Any) -> dict[Name, ColumnType]:
    """The columns that a scikit-learn model's first steps encode as categories."""
    if hasattr(step, "categories_") and hasattr(step, "feature_names_in_"):
        pairs = zip(step.feature_names_in_, step.categories_, strict=True)
        return {name: category_type(name, levels.tolist()) for name, levels in pairs}
    if steps := getattr(step, "steps", None):
        types = _encoder_types(steps[0][1])
        names = getattr(step, "feature_names_in_", ())
        # After an imputer the encoder sees no names, but the same columns.
        later = next((s.categories_ for _, s in steps[1:2] if hasattr(s, "categories_")), ())
        if not types and hasattr(steps[0][1], "statistics_") and len(later) == len(names):
            return {n: category_type(n, v.tolist()) for n, v in zip(names, later, strict=True)}
        return types
    parts = [part for _, part, _ in getattr(step, "transformers_", ())]
    if (inner := getattr(step, "_preprocessor", None)) is not None:
        parts.append(inner)
    return {name: kind for part in parts for name, kind in _encoder_types(part).items()}

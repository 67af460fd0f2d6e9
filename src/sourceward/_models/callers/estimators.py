"""Models with scikit-learn's methods."""

from collections.abc import Iterator
from numbers import Real
from typing import Any

import numpy as np

from sourceward._data.schema import ColumnType, Name
from sourceward._errors import ModelError
from sourceward._models.callers.caller import Call, Caller, Inputs, category_type
from sourceward._models.callers.decision_rules import decider, rule_of

_ENSEMBLES = "Voting", "Stacking", "OneVsRest", "MultiOutput"
_WRAPPED = {
    "FixedThresholdClassifier": "estimator_",
    "FrozenEstimator": "estimator",
    "ImportanceWeightedClassifier": "estimator_",
    "TransformedTargetRegressor": "regressor_",
    "TunedThresholdClassifierCV": "estimator_",
}


def estimator(model: Any) -> Caller:
    classes, last = getattr(model, "classes_", None), decider(model)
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

"""LightGBM, XGBoost and CatBoost."""

import json
import re
from itertools import combinations, islice
from typing import Any

from msgspec.structs import replace

from sourceward._models.callers.caller import Call, Caller, category_type, number_type
from sourceward._tables.schema import ColumnType, Name

MAX_CHOICES = 10_000


def _task_of(objective: str) -> str | None:
    if re.search("binary|cross_entropy|xentropy", objective):
        return "binary"
    if re.search("multi|softmax", objective):
        return "multiclass"
    return "regression" if objective and "logistic" not in objective else None


def _real_names(names: list[str] | None, placeholder: str) -> list[Name] | None:
    made_up = not names or all(re.fullmatch(placeholder, name) for name in names)
    return None if made_up else list(names or ())


def with_lightgbm_columns(caller: Caller, booster: Any) -> Caller:
    names = booster.feature_name()
    caller.columns = _real_names(names, r"Column_\d+|\d+")
    caller.mangles_names = True
    header = booster.model_to_string(num_iteration=1)
    found = re.search(r"\[categorical_feature: ([\d,]+)\]", header)
    unordered = [int(at) for at in found[1].split(",")] if found else []
    levels = booster.pandas_categorical or []
    places = _with_ordered_columns(unordered, [len(known) for known in levels], header)
    if caller.columns and len(levels) == len(places):
        categories = {
            names[at]: replace(category_type(names[at], known), ordered=at not in unordered)
            for at, known in zip(places, levels, strict=True)
        }
        caller.declare({name: number_type(name) for name in names} | categories)
    return _taking_gaps_in_flags(caller)


def _with_ordered_columns(unordered: list[int], sizes: list[int], header: str) -> list[int]:
    """The places of all categorical dtypes, whose numbers of levels are `sizes`.

    LightGBM records an ordered one as a number, so it is known only by the range of its codes.
    """
    ranges = header.partition("feature_infos=")[2].partition("\n")[0].split()
    spans = {f"[0:{size - 1}]" for size in sizes}
    candidates = [at for at, span in enumerate(ranges) if span in spans]
    choices = combinations(candidates, max(len(sizes) - len(unordered), 0))
    fitting = [
        places
        for places in (sorted([*unordered, *choice]) for choice in islice(choices, MAX_CHOICES))
        if all(
            at in unordered or ranges[at] == f"[0:{size - 1}]"
            for at, size in zip(places, sizes, strict=False)
        )
    ]
    return fitting[0] if len(fitting) == 1 and next(choices, None) is None else unordered


def with_xgboost_columns(caller: Caller, booster: Any) -> Caller:
    return _taking_gaps_in_flags(caller.declare(_xgboost_types(booster)))


def _taking_gaps_in_flags(caller: Caller) -> Caller:
    """pandas holds booleans with a missing cell as objects, which these libraries refuse."""

    def as_numbers(call: Call) -> Call:
        def called(rows: Any) -> Any:
            dtypes = dict(rows.dtypes) if hasattr(rows, "iloc") else {}
            objects = [name for name, dtype in dtypes.items() if dtype.name == "object"]
            return call(rows.astype(dict.fromkeys(objects, float)) if objects else rows)

        return called

    caller.scores = as_numbers(caller.scores)
    caller.labels = caller.labels and as_numbers(caller.labels)
    return caller


def xgboost_booster(booster: Any) -> Caller:
    import xgboost

    def scores(rows: Any) -> Any:
        return booster.predict(xgboost.DMatrix(rows, enable_categorical=True))

    objective = json.loads(booster.save_config())["learner"]["objective"]["name"]
    columns = _real_names(booster.feature_names, r"\d+")
    return with_xgboost_columns(Caller(scores, task=_task_of(objective), columns=columns), booster)


def _xgboost_types(booster: Any) -> dict[Name, ColumnType]:
    if not (booster.feature_names and booster.feature_types):
        return {}
    kinds = dict(zip(booster.feature_names, booster.feature_types, strict=True))
    stored = {}
    if "c" in kinds.values() and hasattr(booster, "get_categories"):
        stored = dict(booster.get_categories(export_to_arrow=True).to_arrow() or ())
    return {
        name: category_type(name, [] if stored.get(name) is None else stored[name].to_pylist())
        if kind == "c"
        else number_type(name)
        for name, kind in kinds.items()
    }


def catboost_model(model: Any) -> Caller:
    classes = getattr(model, "classes_", None)
    caller = Caller(model.predict, task="regression")
    if classes is not None and len(classes):
        caller = Caller(
            lambda rows: model.predict(rows, prediction_type="Probability"),
            model.predict if hasattr(model, "predict_proba") else None,
            "predict_proba",
            classes,
        )
    caller.columns = _real_names(model.feature_names_, r"\d+")
    codes = model.get_cat_feature_indices()
    for at, name in enumerate(caller.columns or ()):
        caller.types[name] = (
            ColumnType(name, "category", "text") if at in codes else number_type(name)
        )
    # It reads levels by name, and refuses a missing one.
    caller.keeps_new_levels = True
    return caller


def lightgbm_booster(booster: Any) -> Caller:
    objective = str(booster.params.get("objective", ""))
    return with_lightgbm_columns(Caller(booster.predict, task=_task_of(objective)), booster)

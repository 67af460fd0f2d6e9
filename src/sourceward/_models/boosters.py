"""How to call LightGBM, CatBoost and XGBoost, and what their models say of their columns.

LightGBM is read from its model's text, which a live booster and a saved one give alike.
"""

import json
import re
from collections.abc import Sequence
from functools import partial
from itertools import accumulate, combinations, islice, pairwise
from typing import Any

import numpy as np
from msgspec.structs import replace

from sourceward._data.levels import ANY_LEVELS
from sourceward._data.schema import ColumnType, Name
from sourceward._errors import ModelError
from sourceward._models.caller import (
    Call,
    Caller,
    OwnScale,
    category_type,
    number_type,
    real_names,
    with_both_classes,
)
from sourceward._models.estimators import rule_of
from sourceward._models.outputs import Form

MAX_CHOICES = 10_000
_LIGHTGBM_TASKS = {
    "binary": "binary",
    "cross_entropy": "binary",
    "cross_entropy_lambda": "binary",
    "multiclass": "multiclass",
    "multiclassova": "multiclass",
}

_CATBOOST_TASKS = {
    "Logloss": "binary",
    "CrossEntropy": "binary",
    "Focal": "binary",
    "MultiClass": "multiclass",
    "MultiClassOneVsAll": "multiclass",
    "MultiLogloss": "multilabel",
    "MultiCrossEntropy": "multilabel",
}

_XGBOOST_TASKS: dict[str, tuple[str, Form]] = {
    "binary:logistic": ("binary", "probability"),
    "binary:logitraw": ("binary", "margin"),
    "binary:hinge": ("binary", "vote"),
    "multi:softprob": ("multiclass", "probability"),
    "multi:softmax": ("multiclass", "probability"),
}
# XGBClassifier takes whatever its booster gives for a probability, even a margin.
_WRAPPERS_THRESHOLD = 0.5

_GIVE_THE_DTYPE = (
    "Give the source as a frame or Parquet file with the categorical dtype of training."
)


def lightgbm_booster(model: Any) -> Caller:
    caller = with_lightgbm_booster(Caller(model.predict), model)
    objective = _lightgbm_objective(model.model_to_string(num_iteration=1))
    if objective in _LIGHTGBM_TASKS:
        caller.task, caller.form = _LIGHTGBM_TASKS[objective], "probability"
    if objective == "cross_entropy_lambda":  # It predicts an intensity, -log(1 - probability).
        intensity = caller.scores
        caller.scores = lambda rows: -np.expm1(-intensity(rows))
        caller.own_scale = OwnScale(
            intensity, lambda chance: -np.log1p(-chance.clip(max=1 - 1e-16))
        )
    return caller


def with_lightgbm_booster(caller: Caller, model: Any) -> Caller:
    text, names, inputs = (
        model.model_to_string(num_iteration=1),
        model.feature_name(),
        caller.inputs,
    )
    if caller.classes is None and _lightgbm_objective(text) not in (*_LIGHTGBM_TASKS, "custom"):
        caller.task = "regression"
    inputs.columns, inputs.mangles_names = real_names(names, r"Column_\d+|\d+"), True
    if "[zero_as_missing: 1]" in text and "[use_missing: 1]" in text:
        inputs.markers = {None: 0.0}
    # Each column is described by its range, as in [0:3], or by its codes, as in -1:0:2:1.
    infos = text.partition("feature_infos=")[2].partition("\n")[0].split()
    listed = re.search(r"\[categorical_feature: ([\d,]+)\]", text)
    codes = {at for at, info in enumerate(infos) if info != "none" and info[0] != "["}
    inputs.codes = sorted(codes.union(map(int, listed[1].split(",")) if listed else ()))
    levels = model.pandas_categorical or []
    places = _places_of_dtypes(list(inputs.codes), [len(known) for known in levels], infos)
    if inputs.columns and places is not None:
        categories = {
            names[at]: replace(category_type(names[at], known), ordered=at not in inputs.codes)
            for at, known in zip(places, levels, strict=True)
        }
        inputs.declare({name: number_type(name) for name in names} | categories)
    return caller.taking_gaps_in_flags()


def lightgbm_on_matrix(model: Any) -> Call:
    if not hasattr(model, "booster_"):
        return model.predict
    threads = {"num_threads": model.n_jobs} if (model.n_jobs or 0) > 0 else {}
    classifies = hasattr(model, "classes_")

    def predict(rows: Any) -> Any:
        answer = model.booster_.predict(rows, **threads)
        return with_both_classes(answer) if classifies else answer

    return predict


def _lightgbm_objective(text: str) -> str:
    found = re.search(r"(?m)^objective=(\S+)", text)
    return found[1] if found else "custom"


def _places_of_dtypes(codes: list[int], sizes: list[int], infos: list[str]) -> list[int] | None:
    """Where the categorical dtypes were, whose numbers of levels are `sizes`, if that is certain.

    LightGBM keeps their levels but not their columns. Its categorical features may also have been
    plain integers, and it records an ordered dtype as a number, known only by its codes' range.
    """

    def fits(at: int, size: int) -> bool:
        if at not in codes:
            return infos[at] == f"[0:{size - 1}]"
        return infos[at] == "none" or max(map(int, infos[at].split(":"))) < size

    spans = {f"[0:{size - 1}]" for size in sizes}
    ranged = [at for at, info in enumerate(infos) if info in spans]
    for sure, possible in ((codes, ranged), ([], sorted([*codes, *ranged]))):
        if len(sure) > len(sizes):
            continue
        choices = combinations(possible, len(sizes) - len(sure))
        fitting = [
            places
            for places in (sorted([*sure, *choice]) for choice in islice(choices, MAX_CHOICES))
            if all(map(fits, places, sizes))
        ]
        if fitting:
            return fitting[0] if len(fitting) == 1 and next(choices, None) is None else None
    return None


def catboost_from_file(catboost: Any, path: str, file_format: str) -> Any:
    """In the wrapper that fits its loss, since only that applies the link and the threshold."""
    model = catboost.CatBoost().load_model(path, file_format)
    if _catboost_loss(model):
        is_classifier = _catboost_task(model) != "regression"
        model = catboost.CatBoostClassifier() if is_classifier else catboost.CatBoostRegressor()
        model.load_model(path, file_format)
    return model


def catboost_model(model: Any) -> Caller:
    task = _catboost_task(model)
    caller = Caller(model.predict, task=task)
    if task != "regression":
        caller.scores = lambda rows: model.predict(rows, prediction_type="Probability")
        caller.method, caller.form = "predict_proba", "probability"
        caller.classes = model.classes_ if task != "multilabel" and len(model.classes_) else None
        if hasattr(model, "predict_proba"):
            caller.labels = model.predict
            caller.rule, caller.threshold = rule_of(model, caller.method)
    return with_catboost_columns(caller, model)


def with_catboost_columns(caller: Caller, model: Any) -> Caller:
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


def _catboost_loss(model: Any) -> str:
    """Empty for a sum of models, which keeps no parameters."""
    settings = json.loads(dict(model.get_metadata()).get("params") or "{}")
    return settings.get("loss_function", {}).get("type", "")


def _catboost_task(model: Any) -> str:
    if not model.is_fitted():
        raise ModelError("The model is not fitted.")
    by_classes = {0: "regression", 2: "binary"}.get(len(model.classes_), "multiclass")
    return _CATBOOST_TASKS.get(_catboost_loss(model), by_classes)


def xgboost_booster(model: Any) -> Caller:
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

    caller, objective = Caller(predict), _xgboost_objective(model)
    if wrapper in (None, "classifier") and objective in _XGBOOST_TASKS:
        caller.task, caller.form = _XGBOOST_TASKS[objective]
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
    return _with_xgboost_columns(caller, model)


def with_xgboost_wrapper(caller: Caller, model: Any, is_bare: bool) -> Caller:
    """`is_bare` says that no other estimator stands between the caller and the wrapper."""
    objective = _xgboost_objective(model.get_booster())
    if caller.classes is None and objective.startswith("rank:"):
        caller.task = "regression"
    if is_bare and caller.classes is not None and objective == "binary:logitraw":
        caller.scores, caller.method = partial(model.predict, output_margin=True), "call"
        caller.form, caller.threshold = "margin", _WRAPPERS_THRESHOLD
    if caller.inputs.columns and not real_names(list(map(str, caller.inputs.columns))):
        caller.inputs.columns = None  # A frame's integer names, which it keeps as text.
    if model.missing is not None and np.isfinite(model.missing):
        caller.inputs.markers = {None: float(model.missing)}
    return _with_xgboost_columns(caller, model.get_booster())


def xgboost_on_matrix(model: Any) -> Call:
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


def _xgboost_objective(model: Any) -> str:
    return json.loads(model.save_config())["learner"]["objective"]["name"]


def _with_xgboost_columns(caller: Caller, model: Any) -> Caller:
    inputs, names = caller.inputs, model.feature_names or ()
    inputs.refuses_new_levels = inputs.absent_is_missing = True
    inputs.codes = [at for at, kind in enumerate(model.feature_types or ()) if kind == "c"]
    stored = _stored_levels(model) if inputs.codes else {}
    if names and model.feature_types:
        categories = {
            names[at]: category_type(names[at], _readable_levels(stored.get(names[at])))
            for at in inputs.codes
        }
        inputs.declare({name: number_type(name) for name in names} | categories)
        inputs.settle = partial(_settled_levels, model, stored)
    return caller.taking_gaps_in_flags()


def _stored_levels(booster: Any) -> dict[Name, Any]:
    """The levels of XGBoost's categories in the order of their codes, as an Arrow array a column.

    Releases before 3.1 store none. Releases 3.1 and 3.2 count a name's characters but keep that
    many bytes, so past the first name that is not ASCII they are cut in the wrong places, and the
    last are lost. In both cases the source's levels have to supply what is missing.
    """
    if not hasattr(booster, "get_categories"):
        return {}
    pairs = booster.get_categories(export_to_arrow=True).to_arrow() or ()
    return {name: levels for name, levels in pairs if levels is not None and len(levels)}


def _readable_levels(stored: Any) -> list[Any]:
    """The levels, or none if they may be cut wrongly."""
    is_text = stored is not None and str(stored.type).endswith("string")
    return (
        []
        if stored is None or (is_text and not _parts(stored)[1].isascii())
        else stored.to_pylist()
    )


def _settled_levels(
    booster: Any, stored: dict[Name, Any], column: ColumnType, seen: Sequence[str]
) -> ColumnType:
    if column.name in stored:
        return replace(column, levels=_restored_levels(column, seen, *_parts(stored[column.name])))
    if column.levels:
        return column
    if column.dtype in ("text", "bool") or _were_renumbered(booster, column.name, seen):
        raise ModelError(
            f"The model does not record the order of the levels of {column.name!r}, and a wrong "
            f"one would change its scores. {_GIVE_THE_DTYPE}"
        )
    return replace(column, levels=None)


def _parts(stored: Any) -> tuple[list[int], bytes]:
    _, offsets, data = stored.buffers()
    ends = np.frombuffer(offsets, np.int32)[: len(stored) + 1].tolist()
    return ends, b"" if data is None else data.to_pybytes()[: ends[-1]]


def _restored_levels(
    column: ColumnType, seen: Sequence[str], ends: list[int], data: bytes
) -> tuple[str, ...]:
    def stores_alike(levels: Sequence[str]) -> bool:
        lengths = [0, *accumulate(map(len, levels))]
        return lengths == ends and "".join(levels).encode().startswith(data)

    if column.levels and stores_alike(column.levels):
        return column.levels
    spans, unused = list(pairwise(ends)), sorted({*seen, *(column.levels or ())})
    by_bytes = tuple(data[start:stop].decode(errors="replace") for start, stop in spans)
    if any(not level.isascii() and level in unused for level in by_bytes):
        return by_bytes
    whole = data.decode(errors="ignore")
    found = [whole[start:stop] for start, stop in spans if stop <= len(whole)]
    unused = [level for level in unused if level not in set(found)]
    for start, stop in spans[len(found) :]:
        rest = data[len("".join(found).encode()) :]
        fitting = [n for n in unused if len(n) == stop - start and n.encode().startswith(rest)]
        if len(fitting) != 1:
            raise ModelError(
                f"XGBoost did not store the levels of {column.name!r} whole, because some are not "
                f"ASCII, and the source does not show their order. {_GIVE_THE_DTYPE}"
            )
        found.append(fitting[0])
        unused.remove(fitting[0])
    return tuple(found)


def _were_renumbered(booster: Any, name: Name, seen: Sequence[str]) -> bool:
    """Whether the trees split on a dtype's codes, 0, 1, ..., and not on the numbers themselves."""
    learner = json.loads(booster.save_raw("json"))["learner"]["gradient_booster"]
    place, used = booster.feature_names.index(name), set()
    for tree in learner.get("gbtree", learner)["model"].get("trees", ()):
        parts = (tree[f"categories_{part}"] for part in ("nodes", "segments", "sizes"))
        for node, start, size in zip(*parts, strict=True):
            if tree["split_indices"][node] == place:
                used.update(tree["categories"][start : start + size])
    return not set(map(str, used)) <= set(seen) and max(used) < len(seen)

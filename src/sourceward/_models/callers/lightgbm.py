"""LightGBM, read from its model's text, which a live booster and a saved one give alike."""

import re
from itertools import combinations, islice
from typing import Any

import numpy as np
from msgspec.structs import replace

from sourceward._models.callers.caller import (
    Call,
    Caller,
    OwnScale,
    category_type,
    number_type,
    real_names,
    with_both_classes,
)

MAX_CHOICES = 10_000
_CLASSIFYING = {
    "binary": "binary",
    "cross_entropy": "binary",
    "cross_entropy_lambda": "binary",
    "multiclass": "multiclass",
    "multiclassova": "multiclass",
}


def booster(model: Any) -> Caller:
    caller = with_booster(Caller(model.predict), model)
    objective = _objective(model.model_to_string(num_iteration=1))
    if objective in _CLASSIFYING:
        caller.task, caller.form = _CLASSIFYING[objective], "probability"
    if objective == "cross_entropy_lambda":  # It predicts an intensity, -log(1 - probability).
        intensity = caller.scores
        caller.scores = lambda rows: -np.expm1(-intensity(rows))
        caller.own_scale = OwnScale(
            intensity, lambda chance: -np.log1p(-chance.clip(max=1 - 1e-16))
        )
    return caller


def with_booster(caller: Caller, model: Any) -> Caller:
    text, names, inputs = (
        model.model_to_string(num_iteration=1),
        model.feature_name(),
        caller.inputs,
    )
    if caller.classes is None and _objective(text) not in (*_CLASSIFYING, "custom"):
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


def on_matrix(model: Any) -> Call:
    if not hasattr(model, "booster_"):
        return model.predict
    threads = {"num_threads": model.n_jobs} if (model.n_jobs or 0) > 0 else {}
    classifies = hasattr(model, "classes_")

    def predict(rows: Any) -> Any:
        answer = model.booster_.predict(rows, **threads)
        return with_both_classes(answer) if classifies else answer

    return predict


def _objective(text: str) -> str:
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

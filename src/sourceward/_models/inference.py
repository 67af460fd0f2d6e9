"""Work out what a model's answers mean, from the model, its answers and any labels."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, cast, get_args

import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from sourceward._errors import InputError, ModelError, check_choice, listed
from sourceward._models.callers import Caller
from sourceward._models.classes import named_classes, unnamed_classes
from sourceward._models.outputs import Form, Output, Task
from sourceward._tables.levels import level_name


@dataclass(frozen=True)
class Hints:
    """What the user said of the model's answers: their task, their classes, and some labels."""

    task: str | None = None
    classes: Sequence[Any] | None = None
    y: Any = None


def infer_output(caller: Caller, raw: NDArray[Any], hints: Hints, own_labels: Any = None) -> Output:
    """`own_labels` are the classes that the model chose for the rows of `raw`, if it can."""
    task, y = hints.task, hints.y
    if task is not None:
        check_choice("task", task, get_args(Task))
    width = raw.shape[1] if raw.ndim == 2 else 0
    if raw.dtype.kind == "f" and not np.isfinite(raw).all():
        raise ModelError("The model returned NaN or infinity. Check that it accepts these rows.")
    labels = np.zeros(0) if y is None else np.asarray(y)
    declared = named_classes(caller, hints.classes)
    if own_labels is not None and own_labels.size > len(own_labels):
        task = task or ("multilabel" if np.isin(own_labels, (0, 1)).all() else None)
        own_labels = None
    task = task or _task(caller, raw, declared, labels)
    form = _form(caller, raw, task)
    classes: list[Any] = []
    if task in ("binary", "multiclass"):
        count = 2 if task == "binary" else width
        classes = declared or unnamed_classes(raw, form, count, labels, own_labels)
        if len(classes) < 2 or (task == "binary" and max(len(classes), width) > 2):
            raise InputError(f"The task is {task}, but the model gives {len(classes)} classes.")
        if form != "vote" and len(classes) != max(width, 2):
            raise ModelError(
                f"The model has {len(classes)} classes, but gives {width or 1} scores."
            )
        task = "binary" if len(classes) == 2 else "multiclass"
        if hints.classes is not None:
            _check_named(classes, raw if form == "vote" else own_labels)
    elif hints.classes is not None:
        raise InputError(f"`classes=` names a classifier's classes, but the task is {task}.")
    columns = {"binary": 1, "multiclass": len(classes)}.get(task, width or 1)
    predicts_labels = task != "regression" and (caller.labels is not None or form == "vote")
    return Output(cast(Task, task), form, columns, width, predicts_labels, tuple(classes))


def _check_named(classes: list[Any], chosen: Any) -> None:
    own = set() if chosen is None else set(chosen.ravel().tolist())
    if not set(map(level_name, own)) <= set(map(level_name, classes)):
        raise InputError(
            f"The model gives classes of its own, such as {listed(own)}. "
            "Leave `classes=` out, and give the labels as those."
        )


def with_decision_rule(output: Output, scores: Any, labels: Any) -> Output:
    """Find out how a model that does not choose its highest score decides."""
    decided = output.class_codes(np.ravel(labels), "The model predicted", ModelError)
    if (decided == output.decisions(scores)).all():
        return output
    below, above = scores[decided == 0, 0], scores[decided == 1, 0]
    edges = [below.max(initial=-np.inf), above.min(initial=np.inf)]
    if output.task != "binary" or edges[0] >= edges[1]:
        return replace(output, scores_decide=False)
    cut = np.mean(edges) if np.isfinite(edges).all() else min(edges, key=abs) - 1e-9 * len(above)
    return replace(output, threshold=float(cut))


def _is_hard(caller: Caller, raw: NDArray[Any]) -> bool:
    has_richer_method = caller.labels is not None and caller.method != "predict"
    if caller.method in ("predict_proba", "decision_function") or has_richer_method:
        return False
    if raw.dtype.kind != "f" or caller.classes is not None:
        return True
    return bool((raw == np.rint(raw)).all() and len(np.unique(raw)) <= 20 and raw.size > 40)


def _is_probability(raw: NDArray[Any]) -> bool:
    return bool(raw.min() >= 0 and raw.max() <= 1 + 1e-6)


def _task(caller: Caller, raw: NDArray[Any], classes: list[Any], labels: NDArray[Any]) -> str:
    wide = raw.ndim == 2 and raw.shape[1] > 1
    if caller.task in ("regression", "multilabel"):
        return caller.task
    names = {level_name(label) for label in labels.ravel().tolist()}
    measured = labels.dtype.kind == "f" and len(names) > 2 and bool((labels % 1 > 0).any())
    if measured and not classes:
        return "regression"
    if _is_hard(caller, raw):
        many = len({level_name(label) for label in raw.ravel().tolist()}) > 100
        if many and raw.dtype.kind in "iuf" and not classes:
            return "regression"
        return "multilabel" if wide else "multiclass"
    if not wide:
        two_labels = 0 < len(names) <= 2
        unit = _is_probability(raw) and len(names) <= 2
        return "binary" if classes or caller.task or two_labels or unit else "regression"
    if labels.ndim == 2 and labels.shape[1] > 1:
        return "multilabel" if len(names) <= 2 else "regression"
    if _is_probability(raw) and not np.allclose(raw.sum(axis=1), 1, atol=1e-3):
        return "multiclass" if caller.task == "multiclass" or labels.size else "multilabel"
    # Scores without bounds are passed on as they are, unless something shows them to be logits.
    is_classifier = classes or caller.task or caller.labels or labels.size or _is_probability(raw)
    return "multiclass" if is_classifier else "regression"


def _form(caller: Caller, raw: NDArray[Any], task: str) -> Form:
    if task == "regression":
        return "value"
    one_hot = task != "multilabel" and raw.ndim == 2 and raw.shape[1] > 1
    if _is_hard(caller, raw) and not one_hot:
        return "vote"
    return (
        "probability" if caller.method != "decision_function" and _is_probability(raw) else "margin"
    )

"""Work out a model's task, form of scores and classes, from its answers and any labels."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, cast, get_args

import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from sourceward._data.levels import level_name
from sourceward._errors import InputError, InputTypeError, ModelError, check_choice, listed
from sourceward._models.caller import Caller
from sourceward._models.outputs import Form, Output, Task, are_probabilities

# One-against-rest margins pick the model's class except at ties of its pairwise votes.
MOSTLY = 0.8

MAX_CLASSES = 1_000
NAME_THEM = "Name them in the order of the model's scores, with `classes=`."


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
    declared = _named_classes(caller, hints.classes)
    if own_labels is not None and own_labels.size > len(own_labels):
        task = task or ("multilabel" if np.isin(own_labels, (0, 1)).all() else None)
        own_labels = None
    if task is None and own_labels is not None and caller.task is None and raw.dtype.kind == "f":
        # It chooses one class a row, whatever its scores add up to.
        task = "multiclass" if width > 1 or len(declared) > 2 else "binary"
    task = task or _task(caller, raw, declared, labels)
    form = _form(caller, raw, task)
    classes: list[Any] = []
    if task in ("binary", "multiclass"):
        count = 2 if task == "binary" else width
        classes = declared or _unnamed_classes(raw, form, count, labels, own_labels)
        if len(classes) < 2 or (task == "binary" and max(len(classes), width) > 2):
            raise InputError(f"The task is {task}, but the model gives {len(classes)} classes.")
        if form != "vote" and len(classes) != max(width, 2):
            raise ModelError(
                f"The model has {len(classes)} classes, but gives {width or 1} scores."
            )
        task = "binary" if len(classes) == 2 else "multiclass"
        if task == "binary" and declared and own_labels is not None and form == "margin":
            classes = _in_order_of_choices(classes, raw, own_labels)
        if hints.classes is not None:
            _check_named(classes, raw if form == "vote" else own_labels)
    elif hints.classes is not None:
        raise InputError(f"`classes=` names a classifier's classes, but the task is {task}.")
    columns = {"binary": 1, "multiclass": len(classes)}.get(task, width or 1)
    predicts_labels = task != "regression" and (caller.labels is not None or form == "vote")
    output = Output(cast(Task, task), form, columns, width, predicts_labels, tuple(classes))
    if task == "regression":
        return replace(output, quantiles=caller.quantiles)
    # ONNX's converters put some margins in reverse. The class of interest stays the original's.
    is_reversed = task == "binary" and caller.sorts_classes and hints.classes is None
    return replace(output, positive=0) if is_reversed and classes[0] > classes[1] else output


def _check_named(classes: list[Any], chosen: Any) -> None:
    own = set() if chosen is None else set(chosen.ravel().tolist())
    if not set(map(level_name, own)) <= set(map(level_name, classes)):
        raise InputError(
            f"The model gives classes of its own, such as {listed(own)}. "
            "Leave `classes=` out, and give the labels as those."
        )


def with_decision_rule(output: Output, caller: Caller, scores: Any, labels: Any) -> Output:
    """A threshold is taken from the model or not at all. Rows can only show that it has one."""
    if caller.threshold is not None and output.link.has_positive:
        return replace(output, threshold=caller.threshold)
    expected = len(scores) if output.classes else scores.size
    is_comparable = labels is not None and labels.size == expected
    if not output.link.classifies or not is_comparable or caller.rule == "approximate":
        return output
    return replace(output, scores_decide=follows_scores(output, scores, labels))


def follows_scores(output: Output, scores: Any, labels: Any) -> bool:
    """Whether the model chose each class by its scores, near ties aside."""
    if not output.classes:
        margins = np.where(np.reshape(labels, scores.shape), 1, -1) * (scores - output.cut)
        return bool((margins >= -1e-6).all())
    chosen = output.class_codes(np.ravel(labels), "The model predicted", ModelError)
    by_class = np.c_[np.full(len(scores), output.cut), scores] if output.width == 1 else scores
    return bool((by_class[np.arange(len(chosen)), chosen] >= by_class.max(axis=1) - 1e-6).all())


def are_scores_of_classes(caller: Caller, raw: NDArray[Any], labels: NDArray[Any]) -> bool:
    """Margins between pairs of classes, or distances, do not rise with the class chosen."""
    if raw.ndim < 2 or raw.shape[1] < 3 or labels.size != len(raw) or are_probabilities(raw):
        return True
    chosen = labels.ravel()
    if caller.classes is not None:
        names = np.asarray(caller.classes)
        return len(names) == raw.shape[1] and (names[raw.argmax(axis=1)] == chosen).mean() > MOSTLY
    winners = [np.bincount(raw[chosen == label].argmax(axis=1)) for label in np.unique(chosen)]
    are_distinct = len({counts.argmax() for counts in winners}) == len(winners)
    return are_distinct and sum(counts.max() for counts in winners) > MOSTLY * len(raw)


def _is_hard(caller: Caller, raw: NDArray[Any]) -> bool:
    if caller.form is not None:
        return caller.form == "vote"
    has_richer_method = caller.labels is not None and caller.method != "predict"
    if caller.method in ("predict_proba", "decision_function") or has_richer_method:
        return False
    if raw.dtype.kind != "f" or caller.classes is not None:
        return True
    return bool((raw == np.rint(raw)).all() and len(np.unique(raw)) <= 20 and raw.size > 40)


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
        unit = are_probabilities(raw) and len(names) <= 2
        return "binary" if classes or caller.task or two_labels or unit else "regression"
    if labels.ndim == 2 and labels.shape[1] > 1:
        return "multilabel" if len(names) <= 2 else "regression"
    if are_probabilities(raw) and not np.allclose(raw.sum(axis=1), 1, atol=1e-3):
        return "multiclass" if caller.task == "multiclass" or labels.size else "multilabel"
    # Scores without bounds are passed on as they are, unless something shows them to be logits.
    is_classifier = classes or caller.task or caller.labels or labels.size or are_probabilities(raw)
    return "multiclass" if is_classifier else "regression"


def _form(caller: Caller, raw: NDArray[Any], task: str) -> Form:
    if task == "regression":
        return "value"
    if caller.form is not None:
        return caller.form
    one_hot = task != "multilabel" and raw.ndim == 2 and raw.shape[1] > 1
    if _is_hard(caller, raw) and not one_hot:
        return "vote"
    return (
        "probability"
        if caller.method != "decision_function" and are_probabilities(raw)
        else "margin"
    )


def _named_classes(caller: Caller, given: Sequence[Any] | None) -> list[Any]:
    """Those that the model or the user names, or none."""
    named = caller.classes is not None and len(caller.classes) and not np.ndim(caller.classes[0])
    own = list(np.asarray(caller.classes).tolist()) if named else []
    if given is None:
        return own
    if np.ndim(given) != 1 or len(set(_names(given)) - {None}) != len(given):
        raise InputTypeError(f"`classes=` must be a list of different classes; got {given!r}.")
    if own and _names(own) != _names(given):
        raise InputError(
            f"The model names its own classes, {listed(own, 10)}. Leave `classes=` out."
        )
    return own or list(np.asarray(given).tolist())


def _unnamed_classes(
    raw: NDArray[Any], form: Form, count: int, labels: NDArray[Any], own_labels: Any
) -> list[Any]:
    """By the model's own choices; else the labels' classes, sorted, if all show; else 0, 1, ..."""
    given = {label for label in labels.ravel().tolist() if level_name(label) is not None}
    if form == "vote":
        return _of_votes(raw, given)
    positional = list(range(count))
    if own_labels is not None:
        return _by_own_labels(_by_class(raw, form), own_labels.ravel(), given)
    met = sorted(given, key=lambda label: (isinstance(label, str), label))
    if len(met) == count and (met != positional or isinstance(met[0], bool)):
        return met
    if not given <= {*positional, *map(str, positional)}:
        raise InputError(
            f"The labels hold {listed(met, 10)}, but the model does not say which of its "
            f"{count} classes each is. {NAME_THEM}"
        )
    return positional


def _in_order_of_choices(classes: list[Any], margins: NDArray[Any], chosen: Any) -> list[Any]:
    """Two named classes, reversed if the model always chooses the one with the lower margin."""
    lowest = np.asarray(classes)[_by_class(margins, "margin").argmin(axis=1)]
    is_two_sided = margins.ndim == 2 and margins.shape[1] == 2
    return classes[::-1] if is_two_sided and (lowest == chosen.ravel()).all() else classes


def _by_class(raw: NDArray[Any], form: Form) -> NDArray[Any]:
    if raw.ndim == 2 and raw.shape[1] > 1:
        return raw
    return np.c_[-raw if form == "margin" else 1 - raw, raw]


def _by_own_labels(scores: NDArray[Any], chosen: NDArray[Any], given: set[Any]) -> list[Any]:
    """Each class that the model chose takes the score that was high when it did."""
    from scipy.optimize import linear_sum_assignment

    seen, count = sorted(set(chosen.tolist())), scores.shape[1]
    means = [scores[chosen == label].mean(axis=0) for label in seen]
    places = linear_sum_assignment(means, maximize=True)[1].tolist()
    others = [label for label in _with_alike(set(seen), given) if label not in seen]
    are_places = chosen.dtype.kind in "iuf" and places == seen
    if are_places and (set(others) <= set(range(count)) or len(seen) == count):
        return list(range(count))
    if len(seen) + len(others) != count:
        raise InputError(f"Of the model's {count} classes, {listed(seen)} show. {NAME_THEM}")
    found = dict(zip(places, seen, strict=True))
    return [found[at] if at in found else others.pop(0) for at in range(count)]


def _of_votes(raw: NDArray[Any], given: set[Any]) -> list[Any]:
    seen = set(raw.ravel().tolist())
    if len(seen) > MAX_CLASSES:
        raise ModelError(f"The model gives over {MAX_CLASSES:,} labels. Pass `task='regression'`.")
    return _with_alike(set(np.array([0, 1], raw.dtype).tolist()) if seen <= {0, 1} else seen, given)


def _with_alike(seen: set[Any], given: set[Any]) -> list[Any]:
    is_text = isinstance(min(seen), str)
    return sorted(seen.union(label for label in given if isinstance(label, str) == is_text))


def _names(classes: Sequence[Any]) -> list[str | None]:
    return [level_name(label) for label in classes]

"""Which class each of a model's scores is for."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sourceward._data.levels import level_name
from sourceward._errors import InputError, InputTypeError, ModelError, listed
from sourceward._models.callers import Caller
from sourceward._models.links import Form

MAX_CLASSES = 1_000
NAME_THEM = "Name them in the order of the model's scores, with `classes=`."


def named_classes(caller: Caller, given: Sequence[Any] | None) -> list[Any]:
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


def unnamed_classes(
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


def in_order_of_choices(classes: list[Any], margins: NDArray[Any], chosen: Any) -> list[Any]:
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

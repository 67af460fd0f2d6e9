"""Which class each of a model's scores is for."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sourceward._errors import InputError, InputTypeError, ModelError, listed
from sourceward._models.callers import Caller
from sourceward._models.outputs import Form
from sourceward._tables.levels import level_name

MAX_CLASSES = 1_000
NAME_THEM = "Name them in the order of the model's scores, with classes (--classes)."


def named_classes(caller: Caller, given: Sequence[Any] | None) -> list[Any]:
    """Those that the model or the user names, or none."""
    named = caller.classes is not None and len(caller.classes) and not np.ndim(caller.classes[0])
    own = list(np.asarray(caller.classes).tolist()) if named else []
    if given is None:
        return own
    if np.ndim(given) != 1 or len(set(_names(given)) - {None}) != len(given):
        raise InputTypeError(f"classes must be a list of different classes; got {given!r}.")
    if own and _names(own) != _names(given):
        raise InputError(f"The model names its own classes, {listed(own, 10)}. Leave classes out.")
    return own or list(np.asarray(given).tolist())


def unnamed_classes(
    raw: NDArray[Any], form: Form, count: int, labels: NDArray[Any], own_labels: Any
) -> list[Any]:
    """0, 1, ... or else the classes met, sorted as scikit-learn sorts them."""
    given = {label for label in labels.ravel().tolist() if level_name(label) is not None}
    if form == "vote":
        return _of_votes(raw, given)
    positional = list(range(count))
    if own_labels is not None and not _are_places(own_labels, raw):
        if len(met := _with_alike(set(own_labels.ravel().tolist()), given)) != count:
            raise InputError(f"Of the model's classes, only {listed(met)} show. {NAME_THEM}")
        return met
    met = sorted(given, key=lambda label: (isinstance(label, str), label))
    is_named = len(met) == count and (met != positional or isinstance(met[0], bool))
    if is_named and own_labels is None:
        return met
    if not given <= {*positional, *map(str, positional)}:
        raise InputError(
            f"The labels hold {listed(met, 10)}, but the model does not say which of its "
            f"{count} classes each is. {NAME_THEM}"
        )
    return positional


def _are_places(own_labels: NDArray[Any], raw: NDArray[Any]) -> bool:
    """Whether a model's labels are the places of their scores."""
    if own_labels.dtype.kind not in "iuf":
        return False
    if raw.ndim == 1 or raw.shape[1] == 1:
        return bool(np.isin(own_labels, (0, 1)).all())
    chosen = own_labels.ravel()
    in_range = np.isin(chosen, range(raw.shape[1])).all()
    return bool(in_range and np.mean(chosen == raw.argmax(axis=1)) > 0.5)


def _of_votes(raw: NDArray[Any], given: set[Any]) -> list[Any]:
    seen = set(raw.ravel().tolist())
    if len(seen) > MAX_CLASSES:
        raise ModelError(f"The model gives over {MAX_CLASSES:,} labels. Pass task='regression'.")
    return _with_alike(set(np.array([0, 1], raw.dtype).tolist()) if seen <= {0, 1} else seen, given)


def _with_alike(seen: set[Any], given: set[Any]) -> list[Any]:
    is_text = isinstance(min(seen), str)
    return sorted(seen.union(label for label in given if isinstance(label, str) == is_text))


def _names(classes: Sequence[Any]) -> list[str | None]:
    return [level_name(label) for label in classes]

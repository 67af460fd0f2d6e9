"""What the labelled rows show about the model's classes."""

from typing import Any

import numpy as np

from sourceward._data.table import rows_by_code
from sourceward._errors import InputError, listed
from sourceward._fit.contradiction import contradicts
from sourceward._fit.supervision import Supervision
from sourceward._models.inference import NAME_THEM
from sourceward._models.outputs import Output
from sourceward._value import Floats


def class_order_notes(
    supervision: Supervision, repaired: Floats, is_named: bool, force: bool
) -> list[str]:
    """Labels that contradict the `repaired` scores are refused, at any one site too."""
    labelled, output = supervision.labelled, supervision.scorer.output
    is_assumed = not is_named and _order_is_assumed(supervision)
    parts: dict[str | None, Any] = {None: np.arange(len(repaired))}
    if sites := labelled.sites:
        parts |= zip(sites.names, rows_by_code(sites.codes, len(sites.names)), strict=True)
    for site, rows in parts.items():
        if (
            len(rows)
            and not force
            and contradicts(labelled.outcomes.take(rows), repaired[rows], output)
        ):
            raise contradiction(output, is_assumed, site)
    note = (
        "The model does not name its classes, so its scores were taken to be for "
        f"{listed(output.classes, 10)}. Is that order wrong? {NAME_THEM}"
    )
    return [note] * is_assumed


def contradiction(output: Output, is_assumed: bool, site: str | None = None) -> InputError:
    how = (
        "fit far better with its classes in another order"
        if output.classes
        else "fall as its answers rise"
    )
    fix = (
        f"Its classes were taken to be {listed(output.classes, 10)}. {NAME_THEM}"
        if is_assumed
        else "Check that they are coded as its own were, and that no column arrives reversed."
    )
    return InputError(
        f"The labels{'' if site is None else f' of site {site!r}'} contradict the model: even on "
        f"repaired rows, they {how}. {fix} If the relation really has turned, pass `force=True`."
    )


def _order_is_assumed(supervision: Supervision) -> bool:
    """Labels that count from 0 need no assumption, nor does a model that gives classes."""
    caller, output = supervision.scorer.model.caller, supervision.scorer.output
    if not output.classes or output.predicts_labels or caller.classes is not None:
        return False
    are_places = list(output.classes) == list(range(len(output.classes)))
    return not (are_places and supervision.labelled.outcomes.y.min() == 0)


def unlabelled_classes(supervision: Supervision) -> str | None:
    classes, met = supervision.scorer.output.classes, set(supervision.labelled.outcomes.y.flat)
    if not (absent := [label for code, label in enumerate(classes) if code not in met]):
        return None
    return (
        f"No labelled row is of class {listed(absent)}, so the correction takes it to be rare. "
        "That is right only if the labelled rows are a random sample of the target."
    )

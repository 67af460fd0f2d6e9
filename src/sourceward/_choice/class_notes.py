"""What the labelled rows show about the model's classes."""

import numpy as np

from sourceward._choice.problem import Supervision
from sourceward._errors import listed
from sourceward._models.classes import NAME_THEM

# Another order of the classes must get this much more of the rows right.
CLEARLY_BETTER = 0.25


def assumed_order(supervision: Supervision) -> str | None:
    """For classes that nobody named: a note, unless the labels plainly count from 0."""
    output, y = supervision.box.output, supervision.labelled.outcomes.y
    if not output.classes or output.form == "vote":
        return None
    if list(output.classes) == list(range(len(output.classes))) and y.min() == 0:
        return None
    return (
        "The model does not name its classes, so its scores were taken to be for "
        f"{listed(output.classes, 10)}, in that order. Is that wrong? {NAME_THEM}"
    )


def order_is_contradicted(supervision: Supervision) -> bool:
    """Whether the frozen model is useless with its classes in this order, and good in another."""
    from scipy.optimize import linear_sum_assignment

    output, y = supervision.box.output, supervision.labelled.outcomes.y
    chances = output.class_probabilities(supervision.box.scores(supervision.labelled.rows))
    # Against its own mean, a rare class is chosen as readily as a common one.
    chosen = (chances / np.maximum(chances.mean(axis=0), 1e-12)).argmax(axis=1)
    counts = np.zeros((len(output.classes),) * 2)
    np.add.at(counts, (y, chosen), 1)
    met = np.flatnonzero(counts.sum(axis=1))
    recalls = counts[met] / counts[met].sum(axis=1, keepdims=True)
    assumed, best = recalls[range(len(met)), met], recalls[linear_sum_assignment(-recalls)]
    is_useless = assumed.mean() <= 1 / len(met) + 0.05
    return bool(is_useless and best.mean() > assumed.mean() + CLEARLY_BETTER)


def unlabelled_classes(supervision: Supervision) -> str | None:
    classes, met = supervision.box.output.classes, set(supervision.labelled.outcomes.y.flat)
    if not (absent := [label for code, label in enumerate(classes) if code not in met]):
        return None
    return (
        f"No labelled row is of class {listed(absent)}, so the correction takes it to be rare. "
        "That is right only if the labelled rows are a random sample of the target."
    )

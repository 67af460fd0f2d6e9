"""What the labelled rows show about the model's classes."""

from dataclasses import replace

import numpy as np

from sourceward._errors import listed, warn
from sourceward._evaluation.supervision import Supervision
from sourceward._fitting.choice import Choice
from sourceward._models.classes import NAME_THEM
from sourceward._results.findings import Evidence

# Another order of the classes must get this much more of the rows right.
CLEARLY_BETTER = 0.25


def with_class_order_checked(choice: Choice, supervision: Supervision, is_named: bool) -> Choice:
    """A correction would learn away a wrong order of the classes, and count that as a gain."""
    is_assumed = not is_named and _order_is_assumed(supervision)
    notes = list(choice.notes)
    if is_assumed:
        notes.append(
            "The model does not name its classes, so its scores were taken to be for "
            f"{listed(supervision.scorer.output.classes, 10)}. Is that order wrong? {NAME_THEM}"
        )
    if not _order_is_contradicted(supervision):
        return replace(choice, notes=notes)
    doubt = "The labels fit the frozen model far better with its classes in another order."
    if not is_assumed:
        return replace(
            choice, notes=[f"{doubt} Check that they are coded as its own were.", *notes]
        )
    warn(f"{doubt} {NAME_THEM}")
    evidence = Evidence(f"{doubt} No gain is claimed.")
    return replace(choice, notes=notes, evidence=evidence, held_out=None)


def _order_is_assumed(supervision: Supervision) -> bool:
    """Labels that count from 0 need no assumption, nor does a model that gives classes."""
    caller, output = supervision.scorer.model.caller, supervision.scorer.output
    if not output.classes or output.predicts_labels or caller.classes is not None:
        return False
    are_places = list(output.classes) == list(range(len(output.classes)))
    return not (are_places and supervision.labelled.outcomes.y.min() == 0)


def _order_is_contradicted(supervision: Supervision) -> bool:
    """Whether the frozen model is useless with its classes in this order, and good in another."""
    from scipy.optimize import linear_sum_assignment

    output, y = supervision.scorer.output, supervision.labelled.outcomes.y
    if not output.classes:
        return False
    chances = output.class_probabilities(supervision.frozen)
    # Against its own mean, a rare class is chosen as readily as a common one.
    chosen = (chances / np.maximum(chances.mean(axis=0), 1e-12)).argmax(axis=1)
    counts = np.zeros((len(output.classes),) * 2)
    np.add.at(counts, (y, chosen), 1)
    met = np.flatnonzero(counts.sum(axis=1))
    recalls = counts[met] / counts[met].sum(axis=1, keepdims=True)
    assumed, best = recalls[range(len(met)), met], recalls[linear_sum_assignment(-recalls)]
    is_useless = assumed.mean() <= 1 / len(met) + 0.05
    noise = np.sqrt((1 / counts[met].sum(axis=1)).sum()) / len(met)
    return bool(is_useless and best.mean() - assumed.mean() > max(CLEARLY_BETTER, 3 * noise))


def unlabelled_classes(supervision: Supervision) -> str | None:
    classes, met = supervision.scorer.output.classes, set(supervision.labelled.outcomes.y.flat)
    if not (absent := [label for code, label in enumerate(classes) if code not in met]):
        return None
    return (
        f"No labelled row is of class {listed(absent)}, so the correction takes it to be rare. "
        "That is right only if the labelled rows are a random sample of the target."
    )

"""Labels that run against the model, as they do when they are coded the other way round.

A correction would learn to turn the scores over, and count that as a gain.
"""

import dataclasses
from typing import Any

import numpy as np

from sourceward._data.table import rows_by_code
from sourceward._errors import InputError, listed
from sourceward._fit.evidence import Validation
from sourceward._fit.labelled import Index, Outcomes
from sourceward._models.caller import Caller
from sourceward._models.inference import NAME_THEM
from sourceward._models.outputs import Output
from sourceward._value import Floats

CHANCE_DEVIATIONS = 3
# The least rank correlation with the labels that shows a direction. It is 2 AUC - 1 for a class.
CLEAR_CORRELATION = 0.2
RARE = 1 / 3
# Another order of the classes must get this much more of the rows right.
CLEARLY_BETTER = 0.25


def contradicts(outcomes: Outcomes, scores: Floats, output: Output) -> bool:
    if output.width > 1 and output.classes:
        return _fits_another_order(outcomes.y, output.class_probabilities(scores))
    if direction(outcomes, scores, output) < 0:
        return True
    if output.width > 1:
        return _has_a_reversed_output(outcomes, scores, output)
    is_mirrored = output.gives_one_chance and _mirrors(outcomes, float(scores.mean()))
    return is_mirrored and _concordance(outcomes, scores, output)[1] < 0


def direction(outcomes: Outcomes, scores: Floats, output: Output) -> int:
    """1 if the outcomes clearly rise with their scores, -1 if they clearly fall, and else 0."""
    strength, deviations = _concordance(outcomes, scores, output)
    is_clear = abs(strength) > CLEAR_CORRELATION and abs(deviations) > CHANCE_DEVIATIONS
    return int(np.sign(strength)) if is_clear else 0


def _has_a_reversed_output(outcomes: Outcomes, scores: Floats, output: Output) -> bool:
    least = CHANCE_DEVIATIONS + np.log10(output.width)  # One of many may fall by chance.
    each = (
        _concordance(dataclasses.replace(outcomes, y=outcomes.y[:, at]), scores[:, [at]], output)
        for at in range(output.width)
    )
    return any(strength < -CLEAR_CORRELATION and size < -least for strength, size in each)


def _concordance(outcomes: Outcomes, scores: Floats, output: Output) -> tuple[float, float]:
    """Somers' D for classes, or Spearman's correlation for amounts; and that in standard errors."""
    from scipy.stats import rankdata

    y = outcomes.y.reshape(len(outcomes), -1)
    y = np.eye(output.width)[y[:, 0]] if output.width > 1 and output.classes else y
    ours, theirs = (rankdata(each, axis=0) / len(y) for each in (scores, y))
    ours, theirs = ours - ours.mean(axis=0), theirs - theirs.mean(axis=0)
    shared, sizes = (ours * theirs).sum(), np.square(theirs).sum(axis=0)
    noise = np.sqrt(np.square(ours).sum(axis=0) @ sizes / outcomes.n_groups)
    return shared / max(sizes.sum(), 1e-12), shared / max(noise, 1e-12)


def _mirrors(outcomes: Outcomes, expected: float) -> bool:
    """Whether the class that the model takes for rare is by far the commoner one.

    A few labels of a rare class say little of the ranking, but they show this.
    """
    share = float(np.average(outcomes.y, weights=outcomes.weights))
    expected, share = (expected, share) if expected < 0.5 else (1 - expected, 1 - share)
    margin = CHANCE_DEVIATIONS * np.sqrt(0.25 / outcomes.n_groups)
    return bool(expected < RARE and share > max(1 - RARE, 0.5 + margin))


def _fits_another_order(y: Index, chances: Floats) -> bool:
    """Whether the model is useless for some of its classes, and good if they change places."""
    from scipy.optimize import linear_sum_assignment

    # Against its own mean, a rare class is chosen as readily as a common one.
    chosen = (chances / np.maximum(chances.mean(axis=0), 1e-12)).argmax(axis=1)
    counts = np.zeros((chances.shape[1],) * 2)
    np.add.at(counts, (y, chosen), 1)
    met = np.flatnonzero(counts.sum(axis=1))
    recalls = counts[met] / counts[met].sum(axis=1, keepdims=True)
    places = linear_sum_assignment(-recalls)[1]
    assumed, best = recalls[range(len(met)), met], recalls[range(len(met)), places]

    def gain_clearly(which: Any) -> bool:
        is_useless = assumed[which].mean() <= 1 / len(met) + 0.05
        noise = np.sqrt((1 / counts[met[which]].sum(axis=1)).sum()) / which.sum()
        least = max(CLEARLY_BETTER, CHANCE_DEVIATIONS * noise)
        return bool(is_useless and (best - assumed)[which].mean() > least)

    # A shift may send one class's rows to another, but hardly most of that one's rows back.
    gains = (best > assumed + CLEARLY_BETTER / 2) & (best == recalls.max(axis=1))
    exchanged = gains & np.isin(places, met[gains]) & np.isin(met, places[gains])
    parts = np.ones(len(met), bool), exchanged
    return any(part.sum() > 1 and gain_clearly(part) for part in parts)


def class_order_notes(
    validation: Validation, caller: Caller, repaired: Floats, force: bool
) -> list[str]:
    """Labels that contradict the `repaired` scores are refused, at any one site too."""
    labelled, output = validation.labelled, validation.output
    is_assumed = not validation.names_classes and _order_is_assumed(validation, caller)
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


def _order_is_assumed(validation: Validation, caller: Caller) -> bool:
    """Labels that count from 0 need no assumption, nor does a model that gives classes."""
    output = validation.output
    if not output.classes or output.predicts_labels or caller.classes is not None:
        return False
    are_places = list(output.classes) == list(range(len(output.classes)))
    return not (are_places and validation.labelled.outcomes.y.min() == 0)


def unlabelled_classes(validation: Validation) -> str | None:
    classes, met = validation.output.classes, set(validation.labelled.outcomes.y.flat)
    if not (absent := [label for code, label in enumerate(classes) if code not in met]):
        return None
    return (
        f"No labelled row is of class {listed(absent)}, so the correction takes it to be rare. "
        "That is right only if the labelled rows are a random sample of the target."
    )

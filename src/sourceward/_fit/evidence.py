"""Estimate a gain from labelled rows that took no part in choosing what is measured."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from msgspec import structs

from sourceward._fit.gain import in_words, measure_gain, shortage, verdict
from sourceward._fit.labelled import Index
from sourceward._fit.next_period import forecast_gain
from sourceward._fit.supervision import Supervision
from sourceward._runtime.fitted import Evidence
from sourceward._value import Floats

# Resampling rows leaves out how much the choice itself varies with the labels.
WIDENING = 1.2
ROUNDING = 1e-12

NO_LABELS = Evidence("No labels were used, so no gain is claimed.")


def cross_fitted(
    supervision: Supervision, choose: Callable[[Index], Floats], folds: int, seed: int
) -> Floats:
    """Each row's scores under a choice made without it. `choose` scores all the rows."""
    if supervision.forward_splits:
        held_out = supervision.frozen.copy()
        for earlier, own in supervision.forward_splits:
            held_out[own] = choose(earlier)[own]
        return held_out
    splits = supervision.labelled.outcomes.folds(folds, seed)
    scores = [choose(training) for training, _ in splits]
    output = supervision.scorer.output
    if output.link.has_positive and output.form != "vote":
        scores = _on_one_scale(scores)
    held_out = np.empty_like(scores[0])
    for (_, held), found in zip(splits, scores, strict=True):
        held_out[held] = found[held]
    return held_out


def _on_one_scale(scores: list[Floats]) -> list[Floats]:
    """Folds calibrate differently, and ranking their rows together would count that as error."""
    ordered = [np.sort(found[:, 0]) for found in scores]
    common = np.mean(ordered, axis=0)
    return [common[np.searchsorted(own, found)] for own, found in zip(ordered, scores, strict=True)]


def estimate_gain(supervision: Supervision, adapted: Floats, seed: int) -> Evidence:
    evidence = _on_labelled_rows(supervision, adapted, seed)
    if supervision.is_typical or evidence.before is None or evidence.after is None:
        return evidence
    change = in_words(supervision.metric, evidence.before, evidence.after, evidence.interval)
    statement = (
        "The labelled rows are unlike the target, so no gain is claimed for it. "
        f"On those rows alone, {change}."
    )
    return structs.replace(evidence, statement=statement)


def _on_labelled_rows(supervision: Supervision, adapted: Floats, seed: int) -> Evidence:
    if supervision.periods and supervision.forward_splits:
        return forecast_gain(supervision, supervision.periods, adapted, seed)
    outcomes, metric = supervision.labelled.outcomes, supervision.metric
    output = supervision.scorer.output
    gain = measure_gain(supervision.frozen, adapted, outcomes, metric, output, seed)
    if isinstance(gain, str):
        return Evidence(f"Too few labels to tell: {gain}.", metric.name, len(outcomes))
    if supervision.periods and gain.resampled.any():
        statement = (
            "The labelled rows are of one period, which cannot tell what the next will bring. "
            f"On rows held out within it, {in_words(metric, gain.before, gain.after, None)}."
        )
        return Evidence(statement, metric.name, len(outcomes), gain.before, gain.after)
    interval = gain.interval(WIDENING)
    change, opening = in_words(metric, gain.before, gain.after, interval), verdict(interval)
    statement = f"On {len(outcomes):,} labelled rows, {change}."
    if opening:
        statement = (
            f"{opening}On {len(outcomes):,} labelled rows, each held out from the choice, "
            f"{change}. This holds for rows like the labelled ones. Later rows may differ."
        )
    return Evidence(statement, metric.name, len(outcomes), gain.before, gain.after, interval)


def is_worse(supervision: Supervision, new: Floats, old: Floats, seed: int) -> bool:
    """By any amount under a metric that the user chose, and otherwise beyond chance."""
    outcomes, metric = supervision.labelled.outcomes, supervision.metric
    gains = [
        metric(new[rows], outcomes.take(rows)) - metric(old[rows], outcomes.take(rows))
        for rows in supervision.tested_parts
        if not shortage(outcomes.take(rows), supervision.scorer.output)
    ] or [metric(new, outcomes) - metric(old, outcomes)]
    if not np.mean(gains) < -ROUNDING:
        return False
    if not metric.is_default:
        return True
    interval = estimate_gain(replace(supervision, frozen=old), new, seed).interval
    return interval is not None and interval[1] < 0

"""Estimate a gain from labelled rows that took no part in choosing what is measured."""

from collections.abc import Callable

import numpy as np

from sourceward._evaluation.labelled import Index
from sourceward._evaluation.supervision import Supervision
from sourceward._results.findings import Evidence
from sourceward._value import Floats

CONFIDENCE = 0.9
# Resampling rows leaves out how much the choice itself varies with the labels.
WIDENING = 1.2
FEWEST_LABELS = 30
FEWEST_OF_A_CLASS = 5

NO_LABELS = Evidence("No labels were used, so no gain is claimed.")


def cross_fitted(
    supervision: Supervision, choose: Callable[[Index], Floats], folds: int, seed: int
) -> Floats:
    """Each row's scores under a choice made without it. `choose` scores all the rows."""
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
    outcomes, metric, frozen = supervision.labelled.outcomes, supervision.metric, supervision.frozen
    if shortage := _shortage(supervision):
        return Evidence(f"Too few labels to tell: {shortage}.", metric.name, len(outcomes))
    before, after = metric(frozen, outcomes), metric(adapted, outcomes)
    resamples = 1_000 if metric.is_quick and len(outcomes) <= 2_000 else 200
    weights = outcomes.resampled_weights(resamples, seed)
    gains = metric.weighted(adapted, outcomes.y, weights)
    gains -= metric.weighted(frozen, outcomes.y, weights)
    gains = gains[np.isfinite(gains)]
    if len(gains) < resamples / 2 or not np.isfinite([before, after]).all():
        return Evidence(
            "Too few labels to tell: the metric is undefined.", metric.name, len(outcomes)
        )
    low, high = np.quantile(gains, [(1 - CONFIDENCE) / 2, (1 + CONFIDENCE) / 2])
    gain = after - before
    low = float(gain - WIDENING * max(gain - low, 0))
    high = float(gain + WIDENING * max(high - gain, 0))
    name = metric.name.replace("_", " ")
    if low == high == 0:
        statement = f"On {len(outcomes):,} labelled rows, {name} stays at {before:.3f}."
        return Evidence(statement, metric.name, len(outcomes), before, after, (low, high))
    sign = "better" if low > 0 else "worse" if high < 0 else None
    verdict = (
        f"The adapted model is {sign}." if sign else "These labels cannot tell a gain from a loss."
    )
    statement = (
        f"{verdict} On {len(outcomes):,} labelled rows, each held out from the choice, "
        f"{name} goes from {before:.3f} to {after:.3f}: a gain of "
        f"{gain:+.3f} ({CONFIDENCE:.0%} interval {low:+.3f} to {high:+.3f})."
    )
    return Evidence(statement, metric.name, len(outcomes), before, after, (low, high))


def _shortage(supervision: Supervision) -> str | None:
    outcomes, output = supervision.labelled.outcomes, supervision.scorer.output
    if outcomes.n_groups < FEWEST_LABELS:
        unit = "rows" if outcomes.n_groups == len(outcomes) else "groups"
        return f"there are {outcomes.n_groups} {unit}, and an estimate needs {FEWEST_LABELS}"
    for code, label in enumerate(output.classes if output.link.has_positive else ()):
        if (count := len(np.unique(outcomes.groups[outcomes.y == code]))) < FEWEST_OF_A_CLASS:
            return (
                f"only {count} are {label!r}, "
                f"and an estimate needs {FEWEST_OF_A_CLASS} of each class"
            )
    return None

"""What a regression aims at, where it does not say: the mean, or a quantile.

A correction moves the scores towards that aim, so a wrong one ruins the model and calls it a gain.
"""

from typing import Any

import numpy as np
from msgspec.structs import replace

from sourceward._data.domain import Domain
from sourceward._errors import InputError
from sourceward._fit.labelled import Outcomes
from sourceward._fit.metrics import PINBALL, Metric, resolve_metric
from sourceward._fit.scorer import FEWEST_SCORED, Scorer, described_rows, spread_places
from sourceward._models.caller import MEAN, UNKNOWN, Aim
from sourceward._value import Floats

# In deviations of the errors: a bias that is too small to matter, and one beyond any quantile.
SMALL_BIAS, HUGE_BIAS = 0.15, 3.5
CHANCE_DEVIATIONS = 3
# Quantiles nearer to the median than this are hardly ever aimed at.
LEAST_TILT = 0.13
USUAL_QUANTILES = np.r_[0.01, 0.025, np.arange(1, 20) / 20, 0.975, 0.99]
PROBED_OUTCOMES = 1_000


def settle_aim(scorer: Scorer, metric: Any, source: Domain) -> None:
    """For a regression that does not state one: by the metric, or else by the source's labels."""
    output, caller = scorer.output, scorer.model.caller
    if caller.aim != UNKNOWN or output.link.classifies:
        return
    if metric is not None:
        caller.aim = aim_of_metric(resolve_metric(metric, output), output.width)
    is_scored = output.score_column is None or not source.profile[output.score_column].missing
    if caller.aim == UNKNOWN and source.carried is not None and source.sample and is_scored:
        n_rows = max(scorer.allowance(described_rows(source)), FEWEST_SCORED)
        rows = spread_places(source.sample.n_rows, n_rows)
        caller.aim = aim_on_the_source(
            source.carried[rows], scorer.scores(source.sample.take(rows))
        )
    scorer.output = replace(output, quantiles=caller.quantiles)


def aim_of_metric(metric: Metric, width: int) -> Aim:
    """By the constant that it scores best, on outcomes that are skewed one way and then the other.

    A quantile has the same rank in both. Any other loss is left to veto a correction of the mean.
    """
    skewed = 1 - np.log1p(-(np.arange(PROBED_OUTCOMES) + 0.5) / PROBED_OUTCOMES)
    first, second = (_best_rank(metric, y, width) for y in (skewed, 10 - skewed[::-1]))
    if first is None or second is None:
        return UNKNOWN
    return (
        (round(first, 2),) * width
        if abs(first - second) < 0.005 and 0.005 < first < 0.995
        else MEAN
    )


def _best_rank(metric: Metric, y: Floats, width: int) -> float | None:
    """None if the metric cannot tell constants apart, as one of ranks cannot."""
    outcomes = Outcomes(np.tile(y[:, None], width), np.ones(len(y)), np.arange(len(y)))

    def score(at: int) -> float:
        return metric(np.full(outcomes.y.shape, y[at]), outcomes)

    low, high = 0, len(y) - 1
    if not np.ptp([score(low), score(high // 2), score(high)]) > 1e-9:
        return None
    while low < high:
        middle = (low + high) // 2
        low, high = (middle + 1, high) if score(middle + 1) > score(middle) else (low, middle)
    return (low + 0.5) / len(y)


def aim_on_the_source(y: Floats, scores: Floats) -> Aim:
    """Where a model was trained, its errors show its aim. Both are shaped (rows, outputs)."""
    bias, covered, noise = _errors(y, scores, np.ones(len(y)))
    if (bias <= max(SMALL_BIAS, CHANCE_DEVIATIONS * noise)).all():
        return MEAN
    nearest = USUAL_QUANTILES[np.abs(covered[:, None] - USUAL_QUANTILES).argmin(axis=1)]
    is_one_aim = np.ptp(nearest) == 0 and (bias < HUGE_BIAS).all()
    return tuple(nearest.round(3).tolist()) if is_one_aim else UNKNOWN


def refuse_if_a_quantile_fits(outcomes: Outcomes, scores: Floats) -> None:
    """In the target, a quantile looks just like a mean that needs a correction."""
    bias, covered, noise = _errors(outcomes.y, scores, outcomes.weights)
    is_biased = (bias > max(SMALL_BIAS, CHANCE_DEVIATIONS * noise)) & (bias < HUGE_BIAS)
    tilt = np.abs(covered - 0.5)
    is_usual = 0.5 - tilt + CHANCE_DEVIATIONS * noise**2 >= USUAL_QUANTILES[0]
    fits = is_biased & is_usual & ((tilt > LEAST_TILT) | (tilt < noise))
    if fits.any():
        share = float(covered[fits.argmax()])
        quantile = USUAL_QUANTILES[np.abs(share - USUAL_QUANTILES).argmin()]
        raise InputError(
            f"The model does not say what it estimates, and {share:.0%} of the labels are at or "
            "below its answers. It may be a mean that needs a correction, or a quantile that "
            f"needs none. Say which, with `metric='r2'` or `metric='{PINBALL}_{quantile:g}'`, or "
            "let `source_labels=` show it."
        )


def _errors(y: Floats, scores: Floats, weights: Floats) -> tuple[Floats, Floats, float]:
    """The size of each output's bias in deviations, the share of outcomes at or below its scores,
    and the standard error of such a bias."""
    errors = y - scores
    bias = np.average(errors, axis=0, weights=weights)
    deviation = np.sqrt(np.average(np.square(errors - bias), axis=0, weights=weights))
    noise = float(np.sqrt(weights @ weights) / weights.sum())
    return np.abs(bias) / (deviation + 1e-300), np.average(errors <= 0, 0, weights), noise

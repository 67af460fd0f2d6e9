"""The gain of each period that was tested going forward, and from those, of the next one."""

import numpy as np

from sourceward._fit.gain import CONFIDENCE, Gain, in_words, measure_gain
from sourceward._fit.periods import Periods
from sourceward._fit.supervision import Supervision
from sourceward._runtime.fitted import Evidence, PeriodGain
from sourceward._value import Floats

# In periods. A gain grows as the labels gather and the model ages, so recent ones say most.
HALF_LIFE = 3.0


def forecast_gain(
    supervision: Supervision, periods: Periods, adapted: Floats, seed: int
) -> Evidence:
    outcomes, metric = supervision.labelled.outcomes, supervision.metric
    gains, measured, shortage = [], [], ""
    for _, rows in periods.splits:
        old, new, name = (
            supervision.frozen[rows],
            adapted[rows],
            periods.names[periods.index[rows[0]]],
        )
        gain = measure_gain(old, new, outcomes.take(rows), metric, supervision.scorer.output, seed)
        if isinstance(gain, str):
            shortage = f"in period {name}, {gain}"
        else:
            gains.append(gain)
            measured.append(PeriodGain(name, len(rows), gain.before, gain.after))
    if not gains:
        advice = "Label more rows, or give `time=` longer periods."
        return Evidence(f"Too few labels to tell: {shortage}. {advice}", metric.name, len(outcomes))
    weights = 0.5 ** (np.arange(len(gains))[::-1] / HALF_LIFE)
    weights /= weights.sum()
    before, after = map(float, weights @ np.array([(gain.before, gain.after) for gain in gains]))
    interval = _prediction_interval(gains, weights) if len(gains) > 1 else None
    change = in_words(metric, before, after, None)
    if interval is None:
        statement = (
            f"In period {measured[0].period}, scored by what was learned before it, {change}. "
            "One period cannot tell what the next will bring."
        )
    elif interval == (0, 0):
        statement = f"Over {len(gains)} periods, {in_words(metric, before, after, interval)}."
    else:
        low, high = interval
        outlook = "The next period may bring a gain or a loss."
        if not low <= 0 <= high:
            sign = "better" if low > 0 else "worse"
            outlook = f"The adapted model should be {sign} in the next period."
        statement = (
            f"{outlook} Over {len(gains)} periods, each scored by what was learned before it, "
            f"{change} on average, with recent periods counting more. The {CONFIDENCE:.0%} "
            f"interval for the next period is {low:+.3f} to {high:+.3f}, if it differs from these "
            "as they do from each other."
        )
    return Evidence(statement, metric.name, len(outcomes), before, after, interval, tuple(measured))


def _prediction_interval(gains: list[Gain], weights: Floats) -> tuple[float, float]:
    """Student's, for one more period. A few periods can agree by chance, but never beyond noise."""
    from scipy.stats import t

    sizes, noise = [gain.size for gain in gains], np.mean([gain.resampled.var() for gain in gains])
    variance = max(np.var(sizes, ddof=1), noise) * (1 + weights @ weights)
    margin = t.ppf((1 + CONFIDENCE) / 2, len(gains) - 1) * np.sqrt(variance)
    return float(weights @ sizes - margin), float(weights @ sizes + margin)

"""How much better some scores are than others on the same rows, and how sure that is."""

from dataclasses import dataclass

import numpy as np

from sourceward._fit.labelled import Outcomes
from sourceward._fit.metrics import Metric
from sourceward._models.outputs import Output
from sourceward._value import Floats

CONFIDENCE = 0.9
FEWEST_LABELS = 30
FEWEST_OF_A_CLASS = 5


@dataclass(frozen=True)
class Gain:
    """`resampled` holds the gain on each bootstrap resample."""

    before: float
    after: float
    resampled: Floats

    @property
    def size(self) -> float:
        return self.after - self.before

    def interval(self, widening: float = 1.0) -> tuple[float, float]:
        low, high = np.quantile(self.resampled, [(1 - CONFIDENCE) / 2, (1 + CONFIDENCE) / 2])
        return (
            float(self.size - widening * max(self.size - low, 0)),
            float(self.size + widening * max(high - self.size, 0)),
        )


def measure_gain(
    old: Floats, new: Floats, outcomes: Outcomes, metric: Metric, output: Output, seed: int
) -> Gain | str:
    """Or the reason why these labels are too few to tell."""
    if lack := shortage(outcomes, output):
        return lack
    before, after = metric(old, outcomes), metric(new, outcomes)
    resamples = 1_000 if metric.is_quick and len(outcomes) <= 2_000 else 200
    weights = outcomes.resampled_weights(resamples, seed)
    gains = metric.weighted(new, outcomes.y, weights) - metric.weighted(old, outcomes.y, weights)
    gains = gains[np.isfinite(gains)]
    if len(gains) < resamples / 2 or not np.isfinite([before, after]).all():
        return "the metric is undefined"
    return Gain(before, after, gains)


def in_words(
    metric: Metric, before: float, after: float, interval: tuple[float, float] | None
) -> str:
    name = metric.name.replace("_", " ")
    if before == after and interval == (0, 0):
        return f"{name} stays at {before:.3f}"
    change = f"{name} goes from {before:.3f} to {after:.3f}: a gain of {after - before:+.3f}"
    if interval is None:
        return change
    return f"{change} ({CONFIDENCE:.0%} interval {interval[0]:+.3f} to {interval[1]:+.3f})"


def verdict(interval: tuple[float, float]) -> str:
    low, high = interval
    if low == high == 0:
        return ""
    if low <= 0 <= high:
        return "These labels cannot tell a gain from a loss. "
    return f"The adapted model is {'better' if low > 0 else 'worse'}. "


def shortage(outcomes: Outcomes, output: Output) -> str | None:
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

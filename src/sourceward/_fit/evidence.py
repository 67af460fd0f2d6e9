"""Estimate a gain, and how sure it is, from labelled rows that took no part in the fit."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from msgspec import structs

from sourceward._fit.labelled import Index, Labelled, Outcomes
from sourceward._fit.metrics import Metric
from sourceward._fit.scorer import Scorer
from sourceward._fit.splitters import Periods
from sourceward._models.outputs import Output
from sourceward._runtime.fitted import Evidence, PeriodGain
from sourceward._value import Floats

CONFIDENCE = 0.9
FEWEST_LABELS = 30
FEWEST_OF_A_CLASS = 5

# Resampling rows leaves out how much the choice itself varies with the labels.
WIDENING = 1.2
ROUNDING = 1e-12

NO_LABELS = Evidence("No labels were used, so no gain is claimed.")

# In periods. A gain grows as the labels gather and the model ages, so recent ones say most.
HALF_LIFE = 3.0


@dataclass(frozen=True)
class Supervision:
    """`labelled` holds prepared rows. `frozen` is the bare model's scores for them as they came.

    Unless `is_typical`, the labelled rows are known to be unlike the target.
    """

    scorer: Scorer
    labelled: Labelled
    metric: Metric
    frozen: Floats
    is_typical: bool = True

    @cached_property
    def periods(self) -> Periods | None:
        return None if self.labelled.times is None else Periods.of(self.labelled.times)

    @property
    def forward_splits(self) -> list[tuple[Index, Index]]:
        return self.periods.splits if self.periods else []

    @property
    def tested_parts(self) -> list[Index]:
        """The rows that evidence comes from: each period that is tested, or else all together."""
        return [own for _, own in self.forward_splits] or [np.arange(len(self.frozen))]

    @property
    def tested(self) -> Index:
        return np.concatenate(self.tested_parts)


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

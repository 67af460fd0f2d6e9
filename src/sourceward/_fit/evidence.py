"""Estimate a gain, and how sure it is, from labelled rows that took no part in the fit."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from msgspec import structs

from sourceward._fit.conformal import errors_of, gives_intervals
from sourceward._fit.labelled import Index, Labelled, Outcomes
from sourceward._fit.metrics import Metric
from sourceward._fit.splitters import ForwardInTime, Splitter, fading, splitter_for
from sourceward._models.outputs import Output
from sourceward._runtime.fitted import Evidence, PeriodGain
from sourceward._runtime.intervals import Errors
from sourceward._value import Floats

CONFIDENCE = 0.9
FEWEST_LABELS, FEWEST_OF_A_CLASS = 30, 5
# Resampling rows leaves out how much the fit itself varies with the labels.
WIDENING = 1.2
# Before any period is seen, a gain is expected to move by these multiples of its size. It rises
# more readily than it falls, since the labels gather and the model ages.
EXPECTED_FALL, EXPECTED_RISE = 0.5, 1.5

NO_LABELS = Evidence("No labels were used, so no gain is claimed.")


@dataclass(frozen=True)
class Validation:
    """The labelled rows as they arrive, and how a fit is judged on them.

    Unless `is_typical`, they are known to be unlike the target. `names_classes` says that the user
    gave the order of the model's classes.
    """

    labelled: Labelled
    metric: Metric
    output: Output
    seed: int
    names_classes: bool = False
    is_typical: bool = True

    @cached_property
    def splitter(self) -> Splitter:
        return splitter_for(self.labelled, self.seed)

    def take(self, rows: Index) -> "Validation":
        return replace(self, labelled=self.labelled.take(rows))

    def pooled(self, by_split: Sequence[Floats]) -> Floats:
        """Each row's score by the split that held it out, from each split's scores of all rows."""
        is_ranked = self.output.link.has_positive and self.output.form != "vote"
        if is_ranked and not isinstance(self.splitter, ForwardInTime):
            # Folds calibrate differently, and ranking their rows together would count as error.
            ordered = [np.sort(scores[:, 0]) for scores in by_split]
            common = np.mean(ordered, axis=0)
            by_split = [common[at] for at in map(np.searchsorted, ordered, by_split)]
        pooled = by_split[0].copy()
        for split, scores in zip(self.splitter.splits, by_split, strict=True):
            pooled[split.held_out] = scores[split.held_out]
        return pooled


@dataclass(frozen=True)
class Scored:
    """The labelled rows' scores, shaped (rows, scores). `adapted` are those of held-out rows.

    `repaired` are those with no correction, if there is one.
    """

    validation: Validation
    frozen: Floats
    adapted: Floats
    repaired: Floats | None = None

    @property
    def tested(self) -> Index:
        return np.concatenate(self.validation.splitter.blocks)

    def gain_on(self, rows: Index) -> "Gain | str":
        own = self.validation
        given = own.labelled.outcomes.take(rows), own.metric, own.output, own.seed
        return measure_gain(self.frozen[rows], self.adapted[rows], *given)

    @cached_property
    def evidence(self) -> Evidence:
        validation, splitter = self.validation, self.validation.splitter
        if isinstance(splitter, ForwardInTime):
            found = _for_the_next_period(self, splitter)
        else:
            found = _for_like_rows(self)
        output, y = validation.output, validation.labelled.outcomes.y
        n_positives = int(np.sum(y == output.positive)) if output.link.has_positive else None
        found = structs.replace(found, repaired=self._of_repairs(found), n_positives=n_positives)
        if validation.is_typical or found.before is None or found.after is None:
            return found
        change = in_words(validation.metric, found.before, found.after, found.interval)
        statement = (
            "The labelled rows are unlike the target, so no gain is claimed for it. "
            f"On those rows alone, {change}."
        )
        return structs.replace(found, statement=statement)

    def _of_repairs(self, found: Evidence) -> float | None:
        """On the same rows as its other figures, and with the same weights."""
        if self.repaired is None or found.gain is None:
            return None
        own, blocks = self.validation, [self.tested]
        if isinstance(forward := own.splitter, ForwardInTime):
            named = {forward.periods.names[forward.periods.index[b[0]]]: b for b in forward.blocks}
            blocks = [named[period.period] for period in found.periods]
        each = [own.metric(self.repaired[b], own.labelled.outcomes.take(b)) for b in blocks]
        mean = float(np.average(each, weights=fading(len(each))))
        return mean if np.isfinite(mean) else None

    @property
    def errors(self) -> Errors | None:
        """Those of each period count half as much as the next one's."""
        if not gives_intervals(self.validation.output):
            return None
        rows, outcomes = self.tested, self.validation.labelled.outcomes
        weights = outcomes.weights[rows] * 0.5 ** self.validation.splitter.ages(rows)
        return errors_of(self.adapted[rows, 0], outcomes.y[rows, 0], weights)

    @property
    def is_worse(self) -> bool:
        """By any amount under a metric that the user chose, and otherwise beyond chance."""
        outcomes, metric = self.validation.labelled.outcomes, self.validation.metric
        blocks = self.validation.splitter.blocks
        blocks = [b for b in blocks if not shortage(outcomes.take(b), self.validation.output)]
        before, after = (
            np.mean([metric(scores[rows], outcomes.take(rows)) for rows in blocks or [self.tested]])
            for scores in (self.frozen, self.adapted)
        )
        if not after < before - 1e-12:
            return False
        return not metric.is_default or (self.evidence.interval or (0, 0))[1] < 0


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
    resamples = 500 if metric.is_quick and len(outcomes) <= 2_000 else 200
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


def _for_like_rows(scored: Scored) -> Evidence:
    labelled, metric = scored.validation.labelled, scored.validation.metric
    gain, n_labels = scored.gain_on(scored.tested), len(labelled.outcomes)
    if isinstance(gain, str):
        return Evidence(f"Too few labels to tell: {gain}.", metric.name, n_labels)
    if labelled.times is not None and gain.resampled.any():
        statement = (
            "The labelled rows are of one period, which cannot tell what the next will bring. "
            f"On rows held out within it, {in_words(metric, gain.before, gain.after, None)}."
        )
        return Evidence(statement, metric.name, n_labels, gain.before, gain.after)
    interval = gain.interval(WIDENING)
    change, opening = in_words(metric, gain.before, gain.after, interval), verdict(interval)
    statement = f"On {n_labels:,} labelled rows, {change}."
    if opening:
        statement = (
            f"{opening}On {n_labels:,} labelled rows, each held out from the choice, "
            f"{change}. This holds for rows like the labelled ones. Later rows may differ."
        )
    return Evidence(statement, metric.name, n_labels, gain.before, gain.after, interval)


def _for_the_next_period(scored: Scored, forward: ForwardInTime) -> Evidence:
    outcomes, metric = scored.validation.labelled.outcomes, scored.validation.metric
    gains, measured, shortage = [], [], ""
    for rows in forward.blocks:
        name, gain = forward.periods.names[forward.periods.index[rows[0]]], scored.gain_on(rows)
        if isinstance(gain, str):
            shortage = f"in period {name}, {gain}"
        else:
            gains.append(gain)
            measured.append(PeriodGain(name, len(rows), gain.before, gain.after))
    if not gains:
        advice = "Label more rows, or give `time=` longer periods."
        return Evidence(f"Too few labels to tell: {shortage}. {advice}", metric.name, len(outcomes))
    weights = fading(len(gains)) / fading(len(gains)).sum()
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
    """For the next period's gain, under a random-effects model of the k periods' gains g.

    With v the bootstrap's variance of each, and m = sum(w g), the margin is

        t_k sqrt(tau^2 (1 + sum(w^2)) + sum(w^2 v))

    The variance between periods, tau^2, is that of g less the part that the few labels cause, but
    at least half of v. One further period, of the expected size, keeps a few from agreeing by luck.

    References
    ----------
    Higgins, Thompson and Spiegelhalter, "A re-evaluation of random-effects meta-analysis",
    Journal of the Royal Statistical Society A 172(1), 2009.
    """
    from scipy.stats import t

    sizes, noise = np.array([(gain.size, gain.resampled.var()) for gain in gains]).T
    count, mean = len(gains), weights @ sizes
    seen = max(sizes.var(ddof=1) - noise.mean(), noise.mean() / 2)
    between = ((count - 1) * seen + (mean * np.array([EXPECTED_FALL, EXPECTED_RISE])) ** 2) / count
    deviations = np.sqrt(between * (1 + weights @ weights) + weights**2 @ noise)
    fall, rise = t.ppf((1 + CONFIDENCE) / 2, count) * deviations
    return float(mean - fall), float(mean + rise)

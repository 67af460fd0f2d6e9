"""Forecast the metric on the newest rows, from their scores and from the late labels.

Scores *imply* a metric: the one that they would get if outcomes were drawn as they say. For a
classifier, that is the confidence-based estimate. For a regression, the draws take their errors
from the late labels. With I for what is implied, and G for the gap to what the labels then showed,

    forecast = I(labelled periods) + TRUST * (I(today) - I(labelled periods)) + G

where the labelled periods fade, and G is shrunk by its noise. The interval holds that noise, the
noise of today's outcomes, and a drift whose size comes from how far such forecasts have missed.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy.stats import ks_2samp, t

from sourceward._deployment.context import Context
from sourceward._deployment.labels import joined, latest_labels
from sourceward._deployment.records import Labels
from sourceward._deployment.state import Batch, Outlook
from sourceward._fit.conformal import FEWEST_ERRORS, errors_of, gives_intervals
from sourceward._fit.evidence import CONFIDENCE, shortage
from sourceward._runtime.intervals import Errors
from sourceward._value import Floats

DRAWS, SLOW_DRAWS, PERIODS, MOST_LABELS = 60, 12, 12, 6_000
# Batches with fewer labels are pooled.
LABELS_A_PERIOD = 100
FADING, TRUST = 0.85, 0.75
# Labelled rows whose scores lie this far from today's, as alerts do, no longer stand in for them.
UNLIKE = 0.2, 0.4
# A gap of so many standard errors is half believed, since corrections keep closing it.
HALF_BELIEVED = 3.0
# Before any miss is seen, the drift is taken to be this many times the noise of so many labels.
PRIOR_DRIFT, PRIOR_LABELS, PRIOR_PERIODS = 1.5, 200, 2.0

Period = list[tuple[Batch, Labels]]


@dataclass
class Forecaster:
    context: Context

    @cached_property
    def _periods(self) -> list[Period]:
        """With the oldest first."""
        found: list[Period] = [[]]
        for part in reversed(latest_labels(self.context, 5 * PERIODS, 2 * MOST_LABELS)):
            if sum(len(labels) for _, labels in found[0]) >= LABELS_A_PERIOD:
                found.insert(0, [])
            found[0].insert(0, part)
        if len(found) > 1 and sum(len(labels) for _, labels in found[0]) < LABELS_A_PERIOD / 2:
            found[:2] = [found[0] + found[1]]
        return [period for period in found if period][-PERIODS:]

    def _weights(self, fading: float) -> Floats:
        sizes = [len(joined(period, "y")) for period in self._periods]
        return np.repeat(fading ** np.arange(len(sizes))[::-1], sizes)

    @cached_property
    def _all(self) -> Period:
        return [part for period in self._periods for part in period]

    @cached_property
    def errors(self) -> Errors | None:
        """Of what was served. Each period's count half as much as the next one's."""
        if not (self._periods and gives_intervals(self.context.output)):
            return None
        served, y = (joined(self._all, field)[:, 0] for field in ("served", "y"))
        return errors_of(served, y, self._weights(0.5))

    @property
    def _lacks_labels(self) -> bool:
        if not self._periods or len(y := joined(self._all, "y")) < FEWEST_ERRORS:
            return True
        return bool(shortage(self.context.outcomes(y), self.context.output))

    def outlook(self, scores: Floats, n_rows: int) -> Outlook:
        """`scores` are those of some of today's `n_rows`."""
        context, name = self.context, self.context.metric.name
        told = name.replace("_", " ")
        if self._lacks_labels:
            if not context.output.link.classifies or context.output.form != "probability":
                return Outlook(f"There is no forecast of {told} until labels come.", name)
            value = float(np.nanmean(self._implied(scores)))
            statement = (
                f"If the scores are true chances, {told} on the newest rows is {value:.3f}. Too "
                "few labels have tested that, and a model is seldom as good as it believes."
            )
            return Outlook(statement, name, value) if np.isfinite(value) else _too_few(name)
        today = self._implied(scores)
        rows = [self._of_period(period) for period in self._periods]
        sizes, shown, implied, noise = np.array(rows).T
        is_known = np.isfinite(shown + implied + noise)
        if not np.isfinite(today).any():
            return _too_few(name)
        value, own_noise = float(np.nanmean(today)), np.nanvar(today) * len(scores)
        unit, headline = own_noise / PRIOR_LABELS, context.output.headline
        apart = ks_2samp(headline(scores), headline(joined(self._all, "served")), method="asymp")
        trust = float(np.interp(apart.statistic, UNLIKE, (TRUST, 1)))
        if is_known.any():
            sizes, shown, implied, noise = (own[is_known] for own in (sizes, shown, implied, noise))
            value, variance = _forecast(value, trust, shown, implied, noise, sizes, unit)
        else:
            variance = (2 * PRIOR_DRIFT) ** 2 * unit
        freedom = is_known.sum() + PRIOR_PERIODS + 1
        margin = t.ppf((1 + CONFIDENCE) / 2, freedom) * np.sqrt(variance + own_noise / n_rows)
        low, value, high = map(
            float, np.clip([value - margin, value, value + margin], *_range(name))
        )
        statement = (
            f"On the newest rows, {told} should be {value:.3f} ({CONFIDENCE:.0%} interval "
            f"{low:.3f} to {high:.3f}), going by their scores and {int(sizes.sum()):,} labels."
        )
        return Outlook(statement, name, value, (low, high))

    def _of_period(self, period: Period) -> tuple[int, float, float, float]:
        served, outcomes = joined(period, "served"), self.context.outcomes(joined(period, "y"))
        draws = self._implied(served)
        draws = draws[np.isfinite(draws)]
        if len(draws) < 2:
            return len(outcomes), np.nan, np.nan, np.nan
        return len(outcomes), self.context.metric(served, outcomes), draws.mean(), draws.var()

    def _implied(self, scores: Floats) -> Floats:
        """The metric under each of many draws of the outcomes."""
        output, metric, random = self.context.output, self.context.metric, np.random.default_rng(0)
        count = DRAWS if metric.is_quick else SLOW_DRAWS
        if output.classes:
            chances = output.class_probabilities(scores)
            drawn = (random.random((count, len(scores), 1)) > chances.cumsum(axis=1)[:, :-1]).sum(
                axis=2
            )
            if output.link.has_positive:  # Each row stands twice, so that one call tries all draws.
                twice, y = np.vstack([scores, scores]), np.repeat([0, 1], len(scores))
                return metric.weighted(twice, y, np.hstack([1.0 - drawn, drawn]))
        elif output.link.classifies:
            drawn = 1.0 * (
                random.random((count, *scores.shape))
                < output.link.probabilities(scores, output.form)
            )
        else:
            drawn = scores + self._drawn_errors(scores, count, random)
        weights = np.ones((1, len(scores)))
        return np.array([metric.weighted(scores, y, weights)[0] for y in drawn])

    def _drawn_errors(self, scores: Floats, count: int, random: Any) -> Floats:
        errors, weights = self._scaled_errors
        drawn = errors[np.searchsorted(weights, random.random((count, len(scores))))]
        return drawn * self._size(scores)

    @cached_property
    def _scaled_errors(self) -> tuple[Floats, Floats]:
        served, weights = joined(self._all, "served"), np.cumsum(self._weights(FADING))
        return (joined(self._all, "y") - served) / self._size(served), weights / weights[-1]

    def _size(self, scores: Floats) -> Any:
        return self.errors.size(scores[:, 0])[:, None] if self.errors else 1.0


def _forecast(
    today: float,
    trust: float,
    shown: Floats,
    implied: Floats,
    noise: Floats,
    sizes: Floats,
    unit: float,
) -> tuple[float, float]:
    """With its variance. `unit` is the noise of `PRIOR_LABELS` labels."""

    def at(count: int, now: float, trust: float = TRUST) -> tuple[float, float]:
        weights = FADING ** np.arange(count)[::-1] * np.sqrt(sizes[:count])
        weights /= weights.sum()
        usual, variance = weights @ implied[:count], float(weights**2 @ noise[:count])
        gap = weights @ shown[:count] - usual
        gap *= gap**2 / (gap**2 + HALF_BELIEVED**2 * variance or 1)
        return float(usual + trust * (now - usual) + gap), variance

    earlier = np.array([at(count, implied[count]) for count in range(1, len(shown))]).reshape(-1, 2)
    excess = ((shown[1:] - earlier[:, 0]) ** 2 - noise[1:] - earlier[:, 1]).sum()
    drift = (max(excess, 0) + PRIOR_PERIODS * PRIOR_DRIFT**2 * unit) / (
        len(earlier) + PRIOR_PERIODS
    )
    value, variance = at(len(shown), today, trust)
    return value, variance + drift


def _range(metric: str) -> tuple[float, float]:
    if metric.startswith("neg_"):
        return -np.inf, 0.0
    is_share = metric.startswith(
        ("accuracy", "average_precision", "roc_auc", "f1", "precision", "recall")
    )
    return 0.0 if is_share else -np.inf, 1.0 if is_share or metric == "r2" else np.inf


def _too_few(metric: str) -> Outlook:
    return Outlook("The newest rows are too few for a forecast.", metric)

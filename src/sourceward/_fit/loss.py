"""The loss of a model's links on labelled rows.

A *link* is a score on an unbounded scale: the logit of a class, or a regression's value.
"""

import dataclasses
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit, ndtri, stdtr

from sourceward._fit.labelled import Index, Outcomes, as_scores
from sourceward._models.outputs import Output
from sourceward._value import Floats

NEWTON_STEPS = 3


def log_loss(links: Floats, y: Floats) -> Floats:
    return np.maximum(links, 0) + np.log1p(np.exp(-np.abs(links))) - y * links


@dataclass(frozen=True)
class Loss:
    """The log loss of each score against the rest, the squared error, or the pinball loss.

    `y` is shaped (rows, scores). Links are shaped (..., rows, scores), and hold `rows` alone.
    """

    y: Floats
    outcomes: Outcomes
    logistic: bool
    quantile: float | None = None

    @staticmethod
    def of(outcomes: Outcomes, output: Output) -> "Loss":
        """Uneven weights are scaled down to Kish's effective sample size."""
        y, weights = as_scores(outcomes.y, output), outcomes.weights
        effective = dataclasses.replace(
            outcomes, weights=weights * _effective_size(weights) / len(y)
        )
        return Loss(y, effective, output.link.classifies, output.quantile)

    def each(self, links: Floats, rows: Index) -> Floats:
        if self.logistic:
            cells = log_loss(links, self.y[rows])
        else:
            errors = (self.y[rows] - links) / (self.y.std(axis=0) + 1e-12)
            is_mean = self.quantile is None
            cells = errors**2 / 2 if is_mean else errors * (self.quantile - (errors < 0))
        return cells.sum(axis=-1) * self.outcomes.weights[rows]

    def log_likelihood(self, links: Floats, rows: Index) -> Floats:
        """Up to a constant. Errors are normal or asymmetric Laplace, of their likeliest size."""
        total = self.each(links, rows).sum(axis=-1)
        count = self.outcomes.weights[rows].sum() * (1 if self.quantile else 1 / 2)
        return np.asarray(-total if self.logistic else -count * np.log(total + 1e-12))

    def best_offset(self, links: Floats, rows: Index) -> Floats:
        """The constant for each score that suits these rows best, shaped (..., 1, scores)."""
        y, weights = self.y[rows], self.outcomes.weights[rows]
        if self.quantile is not None:
            return np.quantile(
                y - links, self.quantile, -2, keepdims=True, method="inverted_cdf", weights=weights
            )
        if not self.logistic:
            return np.asarray(weights[None] @ (y - links) / weights.sum())
        offset = np.zeros_like(links[..., :1, :])
        for _ in range(NEWTON_STEPS):
            chance = expit(links + offset)
            step = weights[None] @ (y - chance) / (weights[None] @ (chance * (1 - chance)) + 1)
            offset += step.clip(-2, 2)
        return offset

    def z_score(self, saved: Floats, rows: Index) -> float:
        """Of the loss saved on these rows: the normal deviate as unlikely as its t statistic.

        Each group is one observation, and uneven weights leave fewer degrees of freedom.
        """
        some = self.outcomes.take(rows)
        by_group, weights = np.bincount(some.groups, saved), np.bincount(some.groups, some.weights)
        t = by_group.mean() / (by_group.std() + 1e-12) * np.sqrt(len(by_group) - 1)
        tail = stdtr(max(_effective_size(weights) - 1, 1), -abs(t))
        return float(np.sign(t) * min(-ndtri(tail), abs(t)))


def _effective_size(weights: NDArray[Any]) -> float:
    return float(weights.sum() ** 2 / (weights @ weights))

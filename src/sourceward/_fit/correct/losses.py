"""The loss under which a correction is judged, row by row."""

from dataclasses import dataclass

import numpy as np
from scipy.special import expit

from sourceward._fit.correct.ridge import losses
from sourceward._fit.labelled import Index, Outcomes
from sourceward._models.outputs import Output
from sourceward._value import Floats

NEWTON_STEPS = 3


@dataclass(frozen=True)
class Loss:
    """`y` has a column for each score. A model of a `quantile` has the pinball loss."""

    y: Floats
    outcomes: Outcomes
    logistic: bool
    quantile: float | None = None

    @staticmethod
    def of(outcomes: Outcomes, output: Output, quantile: float | None) -> "Loss":
        return Loss(as_scores(outcomes.y, output), outcomes, output.link.classifies, quantile)

    def total(self, links: Floats, rows: Index) -> float:
        """`links` are those of `rows` alone."""
        return float(self.each(links, rows).sum())

    def levelled(self, links: Floats, rows: Index) -> Floats:
        """The links of `rows`, each score's moved by the constant that suits those rows best."""
        y, weights = self.y[rows], self.outcomes.weights[rows]
        if self.quantile is not None:
            return links + self.at_quantile(y - links, weights)
        if not self.logistic:
            return links + np.average(y - links, axis=0, weights=weights)
        for _ in range(NEWTON_STEPS):
            chance = expit(links)
            step = weights @ (y - chance) / (weights @ (chance * (1 - chance)) + 1)
            links = links + step.clip(-2, 2)
        return links

    def at_quantile(self, errors: Floats, weights: Floats) -> Floats | float:
        """The errors' quantile that the model aims at, or 0 if it aims at none."""
        if self.quantile is None:
            return 0.0
        return np.quantile(errors, self.quantile, axis=0, weights=weights, method="inverted_cdf")

    def advantage(self, candidate: Floats, baseline: Floats, rows: Index | None = None) -> float:
        """The t statistic, over groups of rows, of the loss that the candidate saves."""
        rows = np.arange(len(self.y)) if rows is None else rows
        saved = self.each(baseline[rows], rows) - self.each(candidate[rows], rows)
        by_group = np.bincount(self.outcomes.take(rows).groups, saved)
        return float(by_group.mean() / (by_group.std() + 1e-12) * np.sqrt(len(by_group)))

    def each(self, links: Floats, rows: Index) -> Floats:
        y = self.y[rows]
        if self.logistic:
            cells = losses(links, y, True)
        else:
            errors = (y - links) / (self.y.std(axis=0) + 1e-12)
            is_mean = self.quantile is None
            cells = errors**2 / 2 if is_mean else errors * (self.quantile - (errors < 0))
        return cells.sum(axis=1) * self.outcomes.weights[rows]


def as_scores(y: Floats, output: Output) -> Floats:
    """Encoded outcomes, with a column for each of the model's scores."""
    return np.eye(len(output.classes))[y.astype(int)][:, -output.width :] if output.classes else y

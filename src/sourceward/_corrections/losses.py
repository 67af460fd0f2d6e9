"""The loss under which a correction is judged, row by row."""

from dataclasses import dataclass

import numpy as np

from sourceward._corrections.ridge import losses
from sourceward._evaluation.labelled import Index, Outcomes
from sourceward._models.outputs import Output
from sourceward._value import Floats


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
        return float(self._each(links, rows).sum())

    def advantage(self, candidate: Floats, baseline: Floats, rows: Index | None = None) -> float:
        """The t statistic, over groups of rows, of the loss that the candidate saves."""
        rows = np.arange(len(self.y)) if rows is None else rows
        saved = self._each(baseline[rows], rows) - self._each(candidate[rows], rows)
        by_group = np.bincount(self.outcomes.take(rows).groups, saved)
        return float(by_group.mean() / (by_group.std() + 1e-12) * np.sqrt(len(by_group)))

    def _each(self, links: Floats, rows: Index) -> Floats:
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

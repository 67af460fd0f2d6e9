"""Alert rates at a threshold, read from the quantiles that an adapter keeps of its scores."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from sourceward._runtime.findings import Curve
from sourceward._value import Floats

# The alert rates that the report gives thresholds for.
USUAL_RATES = (0.01, 0.05, 0.1, 0.25)


@dataclass(frozen=True)
class Thresholds:
    """The target's scores at the same `ranks`. A row alerts from the threshold up."""

    ranks: Floats
    frozen: Floats
    adapted: Floats

    @staticmethod
    def of_charts(charts: Sequence[Curve]) -> "Thresholds | None":
        curves = {curve.label: curve for curve in charts if curve.chart == "scores"}
        if not {"target", "adapted"} <= curves.keys():
            return None
        return Thresholds(curves["target"].y, curves["target"].x, curves["adapted"].x)

    def covers(self, threshold: float) -> bool:
        return bool(self.frozen[0] < threshold <= self.frozen[-1])

    def rates(self, threshold: float) -> tuple[float, float]:
        """The shares of rows that alert, frozen and adapted."""
        return 1 - self._rank(self.frozen, threshold), 1 - self._rank(self.adapted, threshold)

    def matching(self, threshold: float) -> float:
        return float(np.interp(self._rank(self.frozen, threshold), self.ranks, self.adapted))

    def usual(self) -> list[float]:
        """The frozen model's thresholds for the usual rates."""
        found = np.interp(1 - np.array(USUAL_RATES), self.ranks, self.frozen).tolist()
        return list(filter(self.covers, dict.fromkeys(found)))

    def _rank(self, scores: Floats, threshold: float) -> float:
        """The share of rows below it. Where scores tie, that is the start of the tie."""
        at = int(np.searchsorted(scores, threshold))
        if at in (0, len(scores)):
            return float(at > 0)
        return float(np.interp(threshold, scores[at - 1 : at + 1], self.ranks[at - 1 : at + 1]))

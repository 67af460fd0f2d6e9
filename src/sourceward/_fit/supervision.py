"""What a fit with labels is judged by."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from sourceward._fit.labelled import Index, Labelled
from sourceward._fit.metrics import Metric
from sourceward._fit.periods import Periods
from sourceward._fit.scorer import Scorer
from sourceward._value import Floats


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

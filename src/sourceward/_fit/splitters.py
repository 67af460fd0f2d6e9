"""The labelled rows in order of time, cut into periods that are tested one after another."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from sourceward._fit.labelled import Index
from sourceward._value import Floats

# Fewer labels show little of a period's gain. More periods are too short to drift between.
LABELS_A_PERIOD, MOST_PERIODS = 40, 36
# Where the times are no periods already, these are made for so many labels each.
LABELS_A_SPAN, MOST_SPANS = 100, 12
# Older periods are learned from, but say less about the next than these latest ones.
TESTED_PERIODS = 8
FEWEST_TO_LEARN_FROM = 10


@dataclass(frozen=True)
class Periods:
    """`index` holds each row's period, counted from 0."""

    index: Index
    names: tuple[str, ...]

    @staticmethod
    def of(times: np.ndarray) -> "Periods":
        most = max(min(len(times) // LABELS_A_PERIOD, MOST_PERIODS), 2)
        distinct, index = np.unique(times, return_inverse=True)
        if len(distinct) <= most:
            return Periods(index, tuple(map(time_name, distinct)))
        if times.dtype.kind == "M" and (calendar := _by_calendar(times, most)):
            return calendar
        count = int(np.clip(len(times) // LABELS_A_SPAN, 2, MOST_SPANS))
        starts = np.unique(np.sort(times)[np.arange(count) * len(times) // count])
        names = tuple(f"from {time_name(start)}" for start in starts)
        return Periods(np.searchsorted(starts, times, side="right") - 1, names)

    @cached_property
    def splits(self) -> list[tuple[Index, Index]]:
        """(all earlier rows, a period's own) for each period that is tested."""
        pairs = [
            (np.flatnonzero(self.index < at), np.flatnonzero(self.index == at))
            for at in range(len(self.names))[-TESTED_PERIODS:]
        ]
        return [(earlier, own) for earlier, own in pairs if len(earlier) >= FEWEST_TO_LEARN_FROM]

    def recency(self, rows: Index, half_life: float) -> Floats:
        """Weights that are 1 for the latest of these rows, and halve every `half_life` periods."""
        return 0.5 ** ((self.index[rows].max() - self.index[rows]) / half_life)


def time_name(time: Any) -> str:
    if isinstance(time, np.datetime64):
        return str(np.datetime_as_string(time, "auto")).replace("T", " ")
    return f"{time:.15g}"


def _by_calendar(times: np.ndarray, most: int) -> Periods | None:
    """Days, weeks, months, quarters or years: the shortest that are few enough."""
    import pandas as pd

    for unit in "DWMQY":
        index, found = pd.DatetimeIndex(times).to_period(unit).factorize(sort=True)
        if len(found) <= most:
            return Periods(index, tuple(map(str, found))) if len(found) > 1 else None
    return None

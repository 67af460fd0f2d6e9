"""Which labelled rows are held out: at random, by group, by site, or forward in time.

A splitter serves any learner. It gives pairs of training and held-out rows, and says which held-out
rows are judged together and how much each such block says about the rows that will be served.
"""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from sourceward._fit.labelled import Index, Labelled, Outcomes
from sourceward._value import Floats

FOLDS, FOLDS_FOR_MANY, MANY_LABELS = 5, 3, 1_000
# Fewer labels show little of a period's gain. More periods are too short to drift between.
LABELS_A_PERIOD, MOST_PERIODS = 40, 36
# Where the times are no periods already, these are made for so many labels each.
LABELS_A_SPAN, MOST_SPANS = 100, 12
# Older periods are learned from, but say less about the next than these latest ones.
TESTED_PERIODS = 8
# A period with fewer labels joins a neighbour, or a stray row would set the next one's level.
FEWEST_IN_A_PERIOD = 10
# In periods: how quickly a tested period loses its say about the next one.
HALF_LIFE = 2.0


class Split(NamedTuple):
    training: Index
    held_out: Index


class Splitter:
    """`blocks` hold the held-out rows that are judged together, with the oldest first."""

    splits: list[Split]
    blocks: list[Index]

    def blocks_without(self, split: int) -> list[Index]:
        """The held-out rows that may guide a choice which that split's rows are to judge."""
        return [self.splits[split].training]

    def ages(self, rows: Index) -> Floats:
        """How many periods each of these rows is older than the latest of them."""
        return np.zeros(len(rows))


class RandomFolds(Splitter):
    """Each row is held out once. A group stays whole, and the outcomes are dealt evenly."""

    def __init__(self, outcomes: Outcomes, seed: int, count: int | None = None) -> None:
        count = count or (FOLDS if len(outcomes) < MANY_LABELS else FOLDS_FOR_MANY)
        self.splits = [Split(*pair) for pair in outcomes.folds(count, seed)]
        self.blocks = [np.arange(len(outcomes))]


class SiteFolds(RandomFolds):
    """Whole sites are held out. `outcomes` has them for its groups."""

    def __init__(self, labelled: Labelled, seed: int) -> None:
        assert labelled.sites is not None
        sites = np.unique(labelled.sites.codes, return_inverse=True)[1]
        self.outcomes = replace(labelled.outcomes, groups=sites)
        super().__init__(self.outcomes, seed)


class ForwardInTime(Splitter):
    """Each of the latest periods is held out from a fit on all the periods before it."""

    def __init__(self, periods: "Periods") -> None:
        self.periods, index = periods, periods.index
        tested = range(len(periods.names))[-TESTED_PERIODS:]
        self.splits = [
            Split(np.flatnonzero(index < at), np.flatnonzero(index == at)) for at in tested if at
        ]
        self.blocks = [split.held_out for split in self.splits]

    def blocks_without(self, split: int) -> list[Index]:
        return self.blocks[:split]

    def ages(self, rows: Index) -> Floats:
        return np.asarray(self.periods.index[rows].max() - self.periods.index[rows], float)


def splitter_for(labelled: Labelled, seed: int) -> Splitter:
    """Forward in time if the rows span several periods, and else at random."""
    forward = None if labelled.times is None else ForwardInTime(Periods.of(labelled.times))
    return forward if forward and forward.splits else RandomFolds(labelled.outcomes, seed)


def fading(count: int) -> Floats:
    """The weights of so many blocks. The latest has 1."""
    return 0.5 ** (np.arange(count)[::-1] / HALF_LIFE)


@dataclass(frozen=True)
class Periods:
    """`index` holds each row's period, counted from 0."""

    index: Index
    names: tuple[str, ...]

    @staticmethod
    def of(times: np.ndarray) -> "Periods":
        cut = Periods._cut(times)
        sizes, starts = np.bincount(cut.index), [0]
        for at in range(1, len(sizes)):
            if min(sizes[starts[-1] : at].sum(), sizes[at:].sum()) >= FEWEST_IN_A_PERIOD:
                starts.append(at)
        names = tuple(cut.names[at] for at in starts)
        return Periods(np.searchsorted(starts, cut.index, side="right") - 1, names)

    @staticmethod
    def _cut(times: np.ndarray) -> "Periods":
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

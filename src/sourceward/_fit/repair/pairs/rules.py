"""The two sides of a pair of columns, and what every rule is."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from sourceward._data.column_profile import LevelProfile, NumberProfile
from sourceward._data.levels import Levels, factorize, level_name
from sourceward._data.schema import ColumnType, Name
from sourceward._fit.repair.measures.writing import PRECISION, Writing, grid_step, sampled_values
from sourceward._fit.repair.stated_units import Units
from sourceward._runtime.steps import Repair
from sourceward._runtime.steps.parse import Parse
from sourceward._value import Floats, Integers

# The share of pairs that a rule may miss, and the cost of allowing that many. The second is for
# levels that the new system has joined.
MISSES = {0.1: 0.0, 0.5: 2.0}
# No cell is taken to be rarer than this, or one hit would outweigh many misses.
RAREST = 1e-4
UNCHANGED = "arrives as it was"


def as_names(levels: Levels) -> Any:
    return np.array([*levels.names, None], object)[levels.codes]


def rounding_errors(summary: NumberProfile, cells: Floats) -> Floats:
    """How far each cell may be from the value that was rounded to it."""
    if not summary.total:
        return np.zeros(len(cells))
    written = Writing.of(sampled_values(summary)).rounding_errors(cells)
    step = grid_step(summary) if summary.n_distinct > 12 else 0.0
    return np.fmax(written, step / 2 * (1 - 1e-6))


@dataclass(frozen=True, eq=False)
class Old:
    """One of the model's columns. `cells` are numbers, or names of levels with None for missing."""

    type: ColumnType
    source: Any
    cells: Any

    @property
    def is_number(self) -> bool:
        return self.type.kind == "number"

    @cached_property
    def names(self) -> Any:
        return as_names(factorize(self.cells)) if self.is_number else self.cells

    @cached_property
    def errors(self) -> Floats:
        return rounding_errors(self.source, self.cells)

    @cached_property
    def missing_chance(self) -> float:
        return max(self.source.missing_share, 0.02)

    @cached_property
    def level_chances(self) -> Floats:
        """That a row of the source holds the same as each cell."""
        if self.is_number:
            return self.chances_within(slice(None), PRECISION * np.abs(self.cells))
        shares = self.source.shares_of(self.cells) * (1 - self.source.missing_share)
        return np.where(np.equal(self.cells, None), self.missing_chance, shares.clip(10 * RAREST))  # type: ignore[call-overload]

    def chances_within(self, rows: Any, tolerance: Floats) -> Floats:
        cells, source = self.cells[rows], self.source
        if not source.total:
            return np.ones(len(cells))
        low, high = (source.rank_interval_of(cells + side * tolerance) for side in (-1, 1))
        least = max(RAREST, 0.3 / source.total)
        return np.where(np.isnan(cells), self.missing_chance, np.fmax(high[1] - low[0], least))

    @cached_property
    def levels(self) -> LevelProfile:
        if not self.is_number:
            return self.source
        names = tuple(str(level_name(value)) for value in self.source.values.tolist())
        return LevelProfile(names, self.source.weights, self.source.missing)


@dataclass(frozen=True, eq=False)
class New:
    """One of the target's columns, as levels; and as numbers, if the `reading` gives those.

    Its missing cells are taken from the `others`.
    """

    origin: Name
    summary: Any
    names: Any
    numbers: Floats | None = None
    spread: NumberProfile | None = None
    reading: Sequence[Parse] = ()
    units: Units = ()
    others: tuple[Name, ...] = ()

    @cached_property
    def errors(self) -> Floats:
        assert self.spread is not None and self.numbers is not None
        return rounding_errors(self.spread, self.numbers)


class Trial(NamedTuple):
    """Of some rows: the `cells` that a rule gives, and which of them are the old ones.

    `chances` are those of such a hit by luck. A rule says nothing of rows that are not `known`.
    A `hit` may be loose, and is `reproduced` only if it is within the rounding of both sides.
    """

    cells: Any
    hit: Any
    reproduced: Any
    chances: Floats
    known: Any


@dataclass(frozen=True)
class Rule:
    """`chain` holds its repairs after any `From`. `cost` is in nats, and `text` says what it is.

    A table of codes has its `images` in place of a chain, since the distributions may add to it.
    """

    kind: str
    text: str
    cost: float
    trial: Callable[[Integers], Trial]
    chain: Sequence[Repair] = ()
    images: dict[str | None, str | None] = field(default_factory=dict)
    is_loose: bool = False
    remark: str = ""

    def saving(self, rows: Integers) -> float:
        found = self.trial(rows)
        return saving(found.hit[found.known], found.chances[found.known]) - self.cost


def gains(hit: Any, chances: Floats, missed: float = min(MISSES)) -> Floats:
    return np.log((1 - missed) * hit / chances + missed)


def saving(hit: Any, chances: Floats) -> float:
    return max(float(gains(hit, chances, missed).sum()) - cost for missed, cost in MISSES.items())


def digits_cost(digits: Any) -> Any:
    """Of a constant. It never costs much more than the one cell that it could be fitted to."""
    return np.minimum(1 + np.log(10) * digits, -np.log(RAREST)) + digits / 10

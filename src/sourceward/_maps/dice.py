"""The randomness behind stochastic levels, as a function of the row itself.

A row's key is a hash of its most varied columns. It uses only integer arithmetic that fits 63
bits, so SQL and ONNX can compute the same draws.
"""

import hashlib
import math
from collections.abc import Mapping
from functools import cached_property
from typing import Any

import numpy as np

from sourceward._profiles.levels import LevelProfile
from sourceward._profiles.table_profile import TableProfile
from sourceward._saved import Integers, Value, require
from sourceward._tables.levels import positions
from sourceward._tables.schema import Name, Schema
from sourceward._tables.table import Table

SIDES = 2**31 - 1
SCRAMBLE_ADDEND = 1_013_904_223
KEY_STEPS = 2**24
MAX_KEY_COLUMNS = 16
MAX_KEY_LEVELS = 256
ENOUGH_BITS = 24


def scramble(total: Any) -> Any:
    key = total % SIDES
    key = (key * key + SCRAMBLE_ADDEND) % SIDES
    return (key * key + SCRAMBLE_ADDEND) % SIDES


def roll(key: Any, multiplier: int, offset: int) -> Any:
    return (key * multiplier + offset) % SIDES


class KeyColumn(Value, frozen=True):
    """A cell counts as its step between `low` and `high`, or as its place among `levels`."""

    name: Name
    low: float = 0.0
    high: float = 1.0
    levels: tuple[str, ...] | None = None

    def __post_init__(self) -> None:
        require(self.low < self.high and 0 < self.scale < math.inf, "a range is empty")

    @property
    def scale(self) -> float:
        return KEY_STEPS / (self.high - self.low)

    @cached_property
    def position(self) -> dict[str, int]:
        return positions(self.levels or ())


class Dice(Value, frozen=True):
    seed: int
    columns: tuple[KeyColumn, ...] = ()

    def __post_init__(self) -> None:
        require(len(self.columns) <= MAX_KEY_COLUMNS, "too many key columns")

    def constant(self, *purpose: object) -> int:
        """A fixed number from 1 to SIDES - 1, the same on every machine and in every release."""
        digest = hashlib.sha256(":".join(map(str, (self.seed, *purpose))).encode()).digest()
        return 1 + int.from_bytes(digest[:8], "big") % (SIDES - 1)

    @cached_property
    def multipliers(self) -> list[int]:
        return [self.constant("key", at) for at in range(len(self.columns))]

    @cached_property
    def _throws(self) -> dict[tuple[Name, int, int], tuple[int, int]]:
        return {}

    def throw(self, feature: Name, draw: int = 0, draws: int = 1) -> tuple[int, int]:
        """The multiplier and offset of `roll`. A row's draws fall one in each of equal strata."""
        if (feature, draw, draws) not in self._throws:
            later = sorted(range(1, draws), key=lambda at: self.constant("order", feature, at))
            offset = self.constant("offset", feature) + [0, *later][draw] * (SIDES // draws)
            self._throws[feature, draw, draws] = self.constant("roll", feature), offset % SIDES
        return self._throws[feature, draw, draws]

    def keys(self, table: Table, schema: Schema, kernels: Any = None) -> Integers:
        total = np.full(table.n_rows, self.constant("start"), dtype=np.int64)
        for column, multiplier in zip(self.columns, self.multipliers, strict=True):
            if column.levels is not None:
                levels = table.feature_levels(column.name, schema)
                terms = (levels.lookup(column.position, -1, -1).astype(np.int64) + 1) * multiplier
                if kernels:
                    kernels.add_level_key(levels.codes, total, terms)
                else:
                    total += terms[levels.codes]
            elif kernels:
                values = table.numbers(column.name)
                kernels.add_number_key(
                    values, total, column.low, column.high, column.scale, multiplier
                )
            else:
                inside = np.clip(table.floats(column.name), column.low, column.high)
                steps = np.floor((inside - column.low) * column.scale) + 1
                total += np.nan_to_num(steps).astype(np.int64) * multiplier
        if not kernels:
            return np.asarray(scramble(total))
        kernels.scramble_keys(total)
        return total

    def key_of(self, cells: Mapping[Name, Any]) -> int:
        """The key of one row, given as floats and level names."""
        total = self._start
        for column, multiplier in zip(self.columns, self.multipliers, strict=True):
            cell = cells[column.name]
            if column.levels is not None:
                total += (column.position.get(cell, -1) + 1) * multiplier
            elif not math.isnan(cell):
                inside = min(max(cell, column.low), column.high)
                total += (int((inside - column.low) * column.scale) + 1) * multiplier
        return int(scramble(total))

    @cached_property
    def _start(self) -> int:
        return self.constant("start")


def fit_dice(target: TableProfile, seed: int) -> Dice:
    """Key on the columns that best tell the target's rows apart, until they tell enough."""
    candidates: list[tuple[float, KeyColumn]] = []
    for name, kind in target.schema.features.items():
        summary = target[name]
        if kind not in ("number", "category") or summary.n_distinct < 2:
            continue
        if isinstance(summary, LevelProfile):
            summary = summary.compressed(MAX_KEY_LEVELS)
            column, lumped = KeyColumn(name, levels=summary.names), summary.unlisted
        else:
            low, high = summary.quantiles(np.array([0.001, 0.999])).tolist()
            if not 1e-280 < high - low < 1e280:
                continue
            column, lumped = KeyColumn(name, low, high), 0.0
        ties = np.concatenate([summary.weights, [lumped, summary.missing]])
        same = np.square(ties / (summary.total + summary.missing)).sum()
        # Rounded, so that the order of sums cannot reorder columns.
        candidates.append((round(min(-math.log2(same), 12), 6), column))
    candidates.sort(key=lambda candidate: -candidate[0])
    bits = np.cumsum([variety for variety, _ in candidates])
    needed = min(int(np.searchsorted(bits, ENOUGH_BITS)) + 1, MAX_KEY_COLUMNS)
    return Dice(seed, tuple(column for _, column in candidates[:needed]))

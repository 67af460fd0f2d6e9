"""The randomness behind stochastic levels, as a function of the row itself.

A row's key is a hash of its most varied columns. It uses only integer arithmetic that fits 63
bits, so SQL and ONNX can compute the same draws. A number must give one key whether it comes as a
float32 or as the decimal that a file or a database shows for that.
"""

import hashlib
import math
from collections.abc import Mapping
from functools import cached_property
from typing import Any

import numpy as np

from sourceward._compiled import MODULUS, scramble
from sourceward._data.levels import positions
from sourceward._data.schema import Name, Schema
from sourceward._data.table import Table
from sourceward._value import Floats, Integers, Value, require

KEY_STEPS = 2**24
MAX_KEY_COLUMNS = 16
SPLITTER = 2.0**29 + 1


def to_24_bits(value: Any) -> Any:
    """Veltkamp's rounding to float32's precision, which needs no type that an engine may lack."""
    scaled = value * SPLITTER
    return scaled - (scaled - value)


class KeyColumn(Value, frozen=True):
    """A cell counts as its step between `low` and `high`, or as its place among `levels`.

    If `narrow`, it is first rounded to float32's precision, which `low` and `high` have.
    """

    name: Name
    low: float = 0.0
    high: float = 1.0
    levels: tuple[str, ...] | None = None
    narrow: bool = False

    def __post_init__(self) -> None:
        require(self.low < self.high and 0 < self.scale < math.inf, "a range is empty")

    @property
    def scale(self) -> float:
        return KEY_STEPS / (self.high - self.low)

    def inside(self, values: Floats) -> Floats:
        clipped = np.clip(values, self.low, self.high)
        return to_24_bits(clipped) if self.narrow else clipped

    def first_cell(self, table: Table, schema: Schema) -> float | str | None:
        if self.levels is None:
            return float(table.floats(self.name)[0])
        levels = table.feature_levels(self.name, schema)
        return None if levels.codes[0] < 0 else levels.names[levels.codes[0]]

    @cached_property
    def position(self) -> dict[str, int]:
        return positions(self.levels or ())


class RowHash(Value, frozen=True):
    seed: int
    columns: tuple[KeyColumn, ...] = ()

    def __post_init__(self) -> None:
        require(len(self.columns) <= MAX_KEY_COLUMNS, "too many key columns")

    def constant(self, *purpose: object) -> int:
        """A fixed number from 1 to MODULUS - 1, the same on every machine and in every release."""
        digest = hashlib.sha256(":".join(map(str, (self.seed, *purpose))).encode()).digest()
        return 1 + int.from_bytes(digest[:8], "big") % (MODULUS - 1)

    @cached_property
    def multipliers(self) -> list[int]:
        return [self.constant("key", at) for at in range(len(self.columns))]

    @cached_property
    def _coefficients(self) -> dict[tuple[Name, int, int], tuple[int, int]]:
        return {}

    def coefficients(self, feature: Name, draw: int = 0, draws: int = 1) -> tuple[int, int]:
        """The multiplier and offset of `roll`. A row's draws fall one in each of equal strata."""
        if (feature, draw, draws) not in self._coefficients:
            later = sorted(range(1, draws), key=lambda at: self.constant("order", feature, at))
            offset = self.constant("offset", feature) + [0, *later][draw] * (MODULUS // draws)
            self._coefficients[feature, draw, draws] = (
                self.constant("roll", feature),
                offset % MODULUS,
            )
        return self._coefficients[feature, draw, draws]

    def keys(self, table: Table, schema: Schema, kernels: Any = None) -> Integers:
        if table.n_rows == 1:
            return np.array(
                [self.key_of({c.name: c.first_cell(table, schema) for c in self.columns})]
            )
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
                if column.narrow and values.dtype != np.float32:
                    values = column.inside(values.astype(np.float64))
                kernels.add_number_key(
                    values, total, column.low, column.high, column.scale, multiplier
                )
            else:
                inside = column.inside(table.floats(column.name))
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
                inside = to_24_bits(inside) if column.narrow else inside
                total += (int((inside - column.low) * column.scale) + 1) * multiplier
        return int(scramble(total))

    @cached_property
    def _start(self) -> int:
        return self.constant("start")

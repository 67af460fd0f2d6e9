"""A bounded, seeded sample of a stream of rows, for the steps that need whole rows."""

from typing import Any

import numpy as np

from sourceward._data.joining import concatenate
from sourceward._data.schema import Schema
from sourceward._data.table import Table
from sourceward._value import Floats

SAMPLE_ROWS = 20_000
SAMPLE_CELLS = 20_000_000


def sample_size(schema: Schema) -> int:
    return min(SAMPLE_ROWS, max(SAMPLE_CELLS // len(schema.columns), 1_000))


class Sampler:
    """Keeps the rows with the smallest random priorities, whatever the batches' sizes.

    Its `size` may be lowered between batches.
    """

    def __init__(self, schema: Schema, seed: int | None) -> None:
        self._schema, self.size = schema, sample_size(schema)
        self._random = None if seed is None else np.random.default_rng(seed)
        self._priorities = np.zeros(0)
        self.rows: Table | None = None
        self.carried: Any = None

    def offer(self, table: Table, weights: Floats | None, carried: Any = None) -> None:
        """`carried` holds a value for each row, to be kept if the row is."""
        if self._random is None:
            return
        priorities = self._random.random(table.n_rows)
        if weights is not None:
            with np.errstate(divide="ignore"):
                priorities = -np.log1p(-priorities) / weights
        full = len(self._priorities) >= self.size
        at = np.flatnonzero(priorities < (self._priorities.max() if full else np.inf))
        at = at[self._smallest(priorities[at])]
        if self.rows is None or len(at):
            parts = [self.rows] if self.rows is not None else []
            rows = concatenate([*parts, table.take(at).compact(self._schema)], self._schema)
            priorities = np.concatenate([self._priorities, priorities[at]])
            kept = self._smallest(priorities)
            self.rows = rows.take(kept) if len(kept) < len(priorities) else rows
            self._priorities = priorities[kept]
            if carried is not None:
                earlier = [] if self.carried is None or not len(self.carried) else [self.carried]
                self.carried = np.concatenate([*earlier, carried[at]])[kept]

    def _smallest(self, priorities: Floats) -> Any:
        if len(priorities) <= self.size:
            return np.arange(len(priorities))
        return np.sort(np.argpartition(priorities, self.size)[: self.size])

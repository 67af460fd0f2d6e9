"""The rows and the labels that a folder keeps, and their form in Parquet."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Any

import numpy as np
import pyarrow as pa

from sourceward._data import concatenate
from sourceward._data.levels import Levels
from sourceward._data.schema import Schema
from sourceward._data.table import ColumnTable, Table
from sourceward._deployment.keys import Hashes
from sourceward._value import Floats

KEY, HASH, TIME = "sourceward_key", "sourceward_hash", "sourceward_time"


@dataclass(frozen=True)
class Rows:
    """As they arrived, in the order of their `hashes`. `times` are floats or dates."""

    table: Table
    keys: Any
    hashes: Hashes
    times: Any

    def __len__(self) -> int:
        return len(self.hashes)

    def take(self, at: Any) -> "Rows":
        return Rows(self.table.take(at), self.keys[at], self.hashes[at], self.times[at])

    @staticmethod
    def joined(parts: Sequence["Rows"], schema: Schema) -> "Rows":
        """One after another, and so no longer in order."""
        beside = (
            np.concatenate([getattr(p, n) for p in parts]) for n in ("keys", "hashes", "times")
        )
        return Rows(concatenate([part.table for part in parts], schema), *beside)

    def to_arrow(self, schema: Schema) -> Any:
        beside = {KEY: pa.array(self.keys, pa.string()), HASH: self.hashes, TIME: self.times}
        return pa.table(beside | arrow_columns(self.table, schema))

    @staticmethod
    def from_arrow(stored: Any, schema: Schema) -> "Rows":
        return Rows(table_of(stored, schema), *(stored[n].to_numpy() for n in (KEY, HASH, TIME)))


@dataclass(frozen=True)
class Labels:
    """In the order of their `hashes`. Each came at one of the `steps`.

    `y` is encoded, and has a row for each, as the scores have. Those are NaN until they are known.
    """

    hashes: Hashes
    steps: Any
    y: Floats
    frozen: Floats
    served: Floats

    def __len__(self) -> int:
        return len(self.hashes)

    @staticmethod
    def unscored(hashes: Hashes, step: int, y: Floats, width: int) -> "Labels":
        unknown = np.broadcast_to(np.nan, (len(hashes), width))
        return Labels(hashes, np.broadcast_to(step, len(hashes)), y, unknown, unknown)

    def take(self, at: Any) -> "Labels":
        return Labels(*(getattr(self, field.name)[at] for field in fields(self)))

    def then(self, later: "Labels") -> "Labels":
        """With these too, which replace any of the same keys."""
        both = Labels(
            *(np.concatenate([getattr(own, f.name) for own in (later, self)]) for f in fields(self))
        )
        return both.take(np.unique(both.hashes, return_index=True)[1])

    def to_arrow(self) -> Any:
        matrices = {
            name: pa.FixedSizeListArray.from_arrays(matrix.ravel(), matrix.shape[1])
            for name, matrix in (("y", self.y), ("frozen", self.frozen), ("served", self.served))
        }
        return pa.table({HASH: self.hashes, "step": np.array(self.steps), **matrices})

    @staticmethod
    def from_arrow(stored: Any) -> "Labels":
        lists = (stored[name].combine_chunks() for name in ("y", "frozen", "served"))
        matrices = (own.flatten().to_numpy().reshape(-1, own.type.list_size) for own in lists)
        return Labels(stored[HASH].to_numpy(), stored["step"].to_numpy(), *matrices)


def arrow_columns(table: Table, schema: Schema) -> dict[str, Any]:
    found = {}
    for column in schema.columns:
        cells = table.column(column)
        if isinstance(cells, Levels):
            names = pa.array(list(map(str, cells.names)), pa.string())
            cells = names.take(pa.array(cells.codes, mask=cells.codes < 0))
        found[str(column.name)] = cells
    return found


def table_of(stored: Any, schema: Schema) -> Table:
    columns: dict[Any, Any] = {}
    for column in schema.columns:
        cells = stored[str(column.name)].combine_chunks()
        if column.kind == "category":
            coded = cells.dictionary_encode()
            cells = Levels(coded.indices.fill_null(-1).to_numpy(), coded.dictionary.to_pylist())
        elif pa.types.is_integer(cells.type) or pa.types.is_floating(cells.type):
            cells = cells.to_numpy(zero_copy_only=False)
        columns[column.name] = cells
    return ColumnTable(schema, columns, stored.num_rows)


def differing(first: Rows, second: Rows, schema: Schema) -> tuple[Any, Any] | None:
    """A key and a column in which two sets of the same keys' rows differ, if they do."""
    for column in schema.columns:
        one, other = first.table.column(column), second.table.column(column)
        if isinstance(one, Levels):
            one, other = (np.array([*own.names, None], object)[own.codes] for own in (one, other))
            is_same = one == other
        elif column.kind == "other":
            continue
        else:  # A file may hold fewer digits than the frame that it was written from.
            one, other = (own.table.floats(column.name) for own in (first, second))
            slack = 1e-7 if column.kind == "number" else 0.0
            is_same = np.isclose(one, other, rtol=slack, atol=0, equal_nan=True)
        if not is_same.all():
            return first.keys[np.argmin(is_same)], column.name
    return None

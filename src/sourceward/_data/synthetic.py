"""Made-up rows with the right column distributions, for calling a model without real rows."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from sourceward._data.distances import Summary
from sourceward._data.level_profile import LevelProfile
from sourceward._data.levels import Levels, block_vectors
from sourceward._data.schema import Name, Schema
from sourceward._data.table import ColumnTable, Table


def synthetic_rows(schema: Schema, summaries: Mapping[Name, Summary | None], n_rows: int) -> Table:
    """Columns are independent. Saved fingerprints rely on these rows, so they may never change."""
    # Unlike the newer generators, this one's stream is guaranteed across NumPy versions.
    random = np.random.RandomState(0)
    columns: dict[Name, Any] = {}
    for name in schema.features:
        summary, ranks = summaries[name], (random.permutation(n_rows) + 0.5) / n_rows
        if summary is None:
            import pyarrow as pa

            columns[name] = pa.nulls(n_rows)
        elif not isinstance(summary, LevelProfile):
            columns[name] = summary.quantiles(ranks) if summary.total else np.full(n_rows, np.nan)
        elif members := schema.block_columns.get(name):
            levels = _levels(summary, ranks, ",".join("0" * len(members)))
            vectors = block_vectors(levels.names, len(members))[levels.codes]
            columns.update(zip(members, vectors.T, strict=True))
        else:
            columns[name] = _levels(summary, ranks, (schema.types[name].levels or "0")[0])
    return ColumnTable(schema, columns, n_rows)


def _levels(summary: LevelProfile, ranks: Any, stand_in: str) -> Levels:
    if not summary.names:
        return Levels(np.full(len(ranks), 0 if summary.total else -1), [stand_in])
    steps = np.cumsum(summary.weights)
    return Levels(np.searchsorted(steps, ranks * steps[-1]), summary.names)

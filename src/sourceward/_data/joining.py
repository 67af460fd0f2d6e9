"""The rows of several tables as one."""

from typing import Any

import numpy as np

from sourceward._data.levels import Levels
from sourceward._data.matrices import SparseTable
from sourceward._data.schema import Schema
from sourceward._data.table import ColumnTable, Table


def concatenate(tables: list[Table], schema: Schema) -> Table:
    """The rows of several tables, each already matched to the schema."""
    if len(tables) == 1:
        return tables[0]
    n_rows = sum(table.n_rows for table in tables)
    if all(table.container == "sparse" for table in tables):
        import scipy.sparse

        stacked = scipy.sparse.vstack([table.native(schema) for table in tables])
        return SparseTable(stacked, schema.names)
    columns = {c.name: _joined([table.column(c) for table in tables]) for c in schema.columns}
    return ColumnTable(schema, columns, n_rows)


def _joined(parts: list[Any]) -> Any:
    if isinstance(parts[0], Levels):
        names: list[str] = []
        codes = []
        for part in parts:
            recoded = part.recoded(names, keep_others=True)
            names = list(recoded.names)
            codes.append(recoded.codes)
        return Levels(np.concatenate(codes), names)
    if isinstance(parts[0], np.ndarray):
        return np.concatenate(parts)
    import pyarrow as pa

    return pa.concat_arrays([part.cast(parts[0].type) for part in parts])

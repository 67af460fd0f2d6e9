"""Tables in memory, and their profiles.

`as_table` puts pandas, Polars, Arrow, NumPy and SciPy behind one interface. The other functions
here join such tables, and match labels and weights to their rows.
"""

import sys
from typing import Any

import numpy as np

from sourceward._data.levels import Levels
from sourceward._data.matrices import DenseTable, SparseTable
from sourceward._data.records import RecordTable
from sourceward._data.schema import Schema
from sourceward._data.table import ColumnTable, Table
from sourceward._errors import InputError, InputTypeError, is_installed
from sourceward._value import Floats


def as_table(data: Any) -> Table:
    if isinstance(data, Table):
        return data
    if is_sparse(data):
        return SparseTable(data)
    if "pyarrow" in sys.modules and isinstance(data, sys.modules["pyarrow"].RecordBatch):
        data = sys.modules["pyarrow"].Table.from_batches([data])
    if are_records(data):
        return _frame_of(data) if is_installed("pandas") else RecordTable.of(data)
    # narwhals is slow to import, and a service that scores arrays or dicts never needs it.
    if not isinstance(data, np.ndarray | list | tuple | dict):
        from sourceward._data.frames import FrameTable, is_frame

        if is_frame(data):
            return FrameTable(data)
    if isinstance(data, list | tuple):
        rows = np.asarray(data, dtype=object)
        holds_numbers = all(isinstance(cell, int | float | np.number) for cell in rows.flat)
        return DenseTable(rows.astype(float) if holds_numbers else rows)
    if hasattr(data, "to_dict") and getattr(data, "ndim", 2) == 1:
        raise InputTypeError("Got a Series. For one row, pass to_dict(); for a column, to_frame().")
    if isinstance(data, dict):
        return as_table([data])
    if hasattr(data, "__array__"):
        return DenseTable(np.asarray(data))
    raise InputTypeError(
        "Expected a pandas, Polars or Arrow table, a NumPy array or a SciPy sparse matrix; "
        f"got {type(data).__name__}." + (" Collect it first." if hasattr(data, "collect") else "")
    )


def are_records(data: Any) -> bool:
    return isinstance(data, list | tuple) and bool(data) and isinstance(data[0], dict)


def _frame_of(records: Any) -> Table:
    import pandas as pd

    frame = pd.DataFrame(records)
    # Beside a missing cell, pandas turns integers into floats, which long ones do not survive.
    for name in frame.columns[(frame.dtypes == "float64").to_numpy()]:
        if frame[name].abs().max() >= 2**53:
            frame[name] = pd.array([row.get(name) for row in records])
    return as_table(frame)


def is_sparse(data: Any) -> bool:
    return "scipy.sparse" in sys.modules and bool(sys.modules["scipy.sparse"].issparse(data))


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


def paired(rows: Any, values: Any, role: str) -> Any:
    """`values` in the order of `rows`. Anything but two pandas objects goes by position."""
    if not (hasattr(rows, "iloc") and hasattr(values, "iloc")) or rows.index.equals(values.index):
        return values
    ours, theirs = rows.index, values.index
    # An index that only counts the rows may have been reset, and then names none of them.
    is_reset = _counts_rows(ours) or (len(theirs) == len(ours) and _counts_rows(theirs))
    if theirs.is_unique and ours.nlevels == theirs.nlevels and not is_reset:
        places = theirs.get_indexer(ours)
        if (places >= 0).all():
            return values.iloc[places]
    if len(ours) != len(theirs):
        return values  # The caller says that their numbers differ.
    raise InputError(
        f"The index of the {role} differs from that of their rows, so it is not certain which "
        "belongs to which. Pass them as `.loc[rows.index]` to pair them by index, or as "
        "`.to_numpy()` to pair them by position."
    )


def _counts_rows(index: Any) -> bool:
    import pandas as pd

    return bool(index.equals(pd.RangeIndex(len(index))))


def checked_weights(weights: Any) -> Floats:
    try:
        values = np.asarray(weights, dtype=np.float64)
    except (TypeError, ValueError) as error:
        raise InputError(f"Weights must be numbers: {error}") from error
    if values.ndim != 1 or not (np.isfinite(values) & (values >= 0)).all():
        raise InputError("Weights must be one finite number a row, none negative or missing.")
    return values

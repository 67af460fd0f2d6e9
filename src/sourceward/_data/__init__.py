"""Tables in memory: pandas, Polars, Arrow, NumPy and SciPy behind one interface."""

import sys
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np

from sourceward._data.frames import FrameTable
from sourceward._data.matrices import DenseTable, SparseTable
from sourceward._data.table import Table
from sourceward._errors import InputTypeError


def as_table(data: Any) -> Table:
    if isinstance(data, Table):
        return data
    if is_sparse(data):
        return SparseTable(data)
    if "pyarrow" in sys.modules and isinstance(data, sys.modules["pyarrow"].RecordBatch):
        data = sys.modules["pyarrow"].Table.from_batches([data])
    if nw.dependencies.is_into_dataframe(data):
        return FrameTable(data)
    if isinstance(data, list | tuple) and data and isinstance(data[0], dict):
        import pandas as pd

        frame = pd.DataFrame(data)
        # Beside a missing cell, pandas turns integers into floats, which long ones do not survive.
        for name in frame.columns[(frame.dtypes == "float64").to_numpy()]:
            if frame[name].abs().max() >= 2**53:
                frame[name] = pd.array([row.get(name) for row in data])
        return FrameTable(frame)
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


def is_sparse(data: Any) -> bool:
    return "scipy.sparse" in sys.modules and bool(sys.modules["scipy.sparse"].issparse(data))

"""The column that `time=` names, as numbers or as dates."""

import re
from typing import Any

import numpy as np

from sourceward._data.levels import names_a_number
from sourceward._data.table import Table
from sourceward._errors import InputError

# Spellings whose order no convention can change: 2024-03, 2024-03-31 12:00, 2024Q1 and Mar 2024.
_PLAIN_DATE = re.compile(
    r"\d{4}[-/]\d\d?([-/]\d\d?([T ][\d:.]+)?)?|\d{4}-?Q[1-4]|[a-z]{3,9}[ -]\d{4}", re.IGNORECASE
)


def read_times(table: Table, name: str) -> np.ndarray:
    """Floats or datetime64, on the column's own clock. A missing one is NaN or NaT."""
    import pandas as pd

    column = table.column_type(name)
    if column.kind == "number":
        return table.floats(name)
    if column.kind == "category":
        levels = table.levels(name)
        known = _parsed([text.strip() for text in levels.names], name)
        return np.append(known, np.array([None], known.dtype))[levels.codes]
    if column.dtype == "duration":
        return table.microseconds(column) / 86_400e6
    cells = pd.Series(table.column(column).to_pandas())
    if isinstance(cells.dtype, pd.PeriodDtype):
        cells = cells.dt.start_time
    elif column.kind != "time":
        raise InputError(f"Column {name!r} holds lists or objects. `time=` needs numbers or dates.")
    return pd.to_datetime(cells).dt.tz_localize(None).to_numpy("datetime64[us]")


def _parsed(texts: list[str], name: str) -> np.ndarray:
    if all(map(names_a_number, texts)):
        return np.array(texts, dtype=np.float64)
    return np.array([_date(text, name) for text in texts], dtype="datetime64[us]")


def _date(text: str, name: str) -> Any:
    import pandas as pd

    try:
        if _PLAIN_DATE.fullmatch(text):
            return pd.Timestamp(text).to_datetime64()
    except ValueError:
        pass
    raise InputError(
        f"Column {name!r} holds {text!r}, whose place in time is unclear. `time=` needs numbers, "
        "dates, or text such as 2024-03, 2024-03-31 or 2024Q1."
    )


def check_times(name: str, labelled: np.ndarray, target: np.ndarray | None) -> None:
    if missing := np.count_nonzero(~np.isfinite(labelled)):
        raise InputError(
            f"Column {name!r} is missing in {missing:,} labelled rows, and `time=` needs it in "
            "each. Fill it, or drop those rows."
        )
    if target is not None and target.dtype != labelled.dtype:
        raise InputError(
            f"Column {name!r} holds dates in one of the target and the labelled rows, and numbers "
            "in the other. Give both the same type."
        )

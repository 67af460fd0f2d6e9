"""Pair pandas labels, weights and groups with their rows, by index."""

from typing import Any

import numpy as np

from sourceward._errors import InputError
from sourceward._value import Floats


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

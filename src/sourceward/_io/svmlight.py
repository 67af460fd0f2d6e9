"""svmlight files: a label and sparse features on each line, with indices as written."""

from typing import Any

from sourceward._data.schema import MAX_COLUMNS
from sourceward._errors import InputError
from sourceward._io.table_file import format_suffix
from sourceward._locations import FilePath, local_copy, locate


def is_svmlight(path: FilePath) -> bool:
    return format_suffix(locate(path)) in (".svmlight", ".svm", ".libsvm")


def read_svmlight(path: FilePath, width: int | None = None) -> tuple[Any, Any]:
    """Rows and labels. Features past `width` are unknown to whatever asked for it, and dropped."""
    from sklearn.datasets import load_svmlight_file

    try:
        with local_copy(locate(path)) as file:
            rows, labels = load_svmlight_file(str(file), zero_based=True)
    except (ValueError, OSError, OverflowError, EOFError) as error:
        raise InputError(f"Cannot read {path} as svmlight: {error}") from error
    if (width or rows.shape[1]) > MAX_COLUMNS:
        raise InputError(f"{path} has {rows.shape[1]:,} features; the limit is {MAX_COLUMNS:,}.")
    rows.resize(rows.shape[0], width or rows.shape[1])
    return rows, labels if (labels % 1).any() else labels.astype(int)

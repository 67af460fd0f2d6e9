"""`profile`: from a table to its summary."""

from collections.abc import Mapping, Sequence
from typing import Any

from sourceward._api.domains import paths_among
from sourceward._data import paired
from sourceward._data.request import Request
from sourceward._data.schema import Name
from sourceward._errors import names_in
from sourceward._io.domains import read_domain
from sourceward._io.profile import Profile
from sourceward._runtime import saving


def profile(
    table: Any,
    *,
    columns: Sequence[Name] | None = None,
    categorical: Sequence[Name] | None = None,
    ignore: Sequence[Name] | None = None,
    blocks: Mapping[str, Sequence[Name]] | None = None,
    sample_weight: Any = None,
) -> Profile:
    """Summarise each column of a table, in one pass and in bounded memory.

    Parameters
    ----------
    table : table, path, iterator of batches or Spark DataFrame
    columns : list, optional
        The columns to summarise. The default is all.
    categorical : list, optional
        Number columns that hold codes.
    ignore : list, optional
        Columns to leave out, such as ids and the label.
    blocks : dict, optional
        A name for each group of columns that is one category, such as a one-hot block.
    sample_weight : array or column name, optional
        How much each row counts.

    Returns
    -------
    Profile

    Examples
    --------
    >>> import numpy as np, sourceward as sw
    >>> monday, tuesday = np.zeros((300, 2)), np.ones((200, 2))
    >>> sw.profile(monday).merge(sw.profile(tuesday))
    Profile(500 rows, 2 columns)
    """
    ignored = names_in("ignore", ignore)
    must_hold = list(ignored)  # A misspelt id must not end up in a profile that is shared.
    if isinstance(sample_weight, str):
        ignored.append(sample_weight)
    wanted = None
    if columns is not None:
        wanted = [name for name in names_in("columns", columns) if name not in ignored]
    request = Request(
        "table",
        columns=wanted,
        ignored=ignored,
        must_hold=must_hold,
        categorical=names_in("categorical", categorical),
        blocks=blocks or {},
        weights=paired(table, sample_weight, "weights"),
    )
    return Profile(
        read_domain(table, request).profile,
        [path for path in paths_among(table) if not saving.is_saved(path)],
    )

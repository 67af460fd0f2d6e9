"""The forms in which rows arrive: a table, a file, a stream of tables, Spark or a saved profile.

Each is recognised here, and handed to what reads it as a domain or transforms it.
"""

import dataclasses
from collections.abc import Collection, Iterator, Mapping, Sequence
from itertools import chain
from pathlib import Path
from typing import Any

from sourceward._data import as_table, paired
from sourceward._data.domain import Domain, summarise
from sourceward._data.privacy import without_private_values
from sourceward._data.request import Request
from sourceward._data.schema import Name, Percent, header_key
from sourceward._data.table import Table
from sourceward._data.table_profile import (
    TableProfile,
    conform,
    merge_tables,
)
from sourceward._errors import (
    InputError,
    InputTypeError,
    names_in,
)
from sourceward._io.table_file import OpenFile, TableFile, is_svmlight, read_svmlight
from sourceward._locations import FilePath, is_path, refuse_overwriting
from sourceward._runtime import saving
from sourceward._runtime.mended import Watch
from sourceward._runtime.plan import Plan
from sourceward._runtime.serving import transform_table


class Profile:
    """A summary of each column of a table, which stands in for a source or a target.

    Made by `profile` and `load`, not directly. It holds column values and level names, but no
    whole rows, and it is saved without identifiers and without levels that few rows hold.
    """

    def __init__(self, content: TableProfile, inputs: Sequence[FilePath] = ()) -> None:
        """`inputs` are the files that it was made from."""
        self._content, self._inputs = content, inputs

    @property
    def n_rows(self) -> int:
        """How many rows were summarised."""
        return self._content.n_rows

    @property
    def columns(self) -> list[Name]:
        """The names of their columns."""
        return self._content.schema.names

    def merge(self, *others: "Profile") -> "Profile":
        """Combine profiles of the same columns. Their order does not matter.

        Parameters
        ----------
        *others : Profile

        Returns
        -------
        Profile
            That of all their rows together.
        """
        if not all(isinstance(other, Profile) for other in others):
            raise InputTypeError("merge takes profiles; make them with sourceward.profile.")
        parts = self, *others
        inputs = [path for part in parts for path in part._inputs]
        return Profile(merge_tables([part._content for part in parts]), inputs)

    def save(self, path: FilePath) -> None:
        """Save the profile as JSON, which `load` opens.

        Parameters
        ----------
        path : path or URL
            The file to write. A profile that is there is replaced once the new one is whole.
        """
        refuse_overwriting(path, *self._inputs)
        saving.save(path, "profile", without_private_values(self._content))

    def __repr__(self) -> str:
        return f"Profile({self.n_rows:,} rows, {len(self.columns):,} columns)"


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


def read_domain(data: Any, request: Request) -> Domain:
    if is_path(data) and saving.is_saved(as_file(data).path):
        data = Profile(saving.load(as_file(data).path, {"profile": TableProfile}))
    if isinstance(data, Profile):
        if request.weights is not None:
            raise InputError("A profile's rows cannot be weighted afterwards. Profile them again.")
        if request.by is not None:
            raise InputError("A profile does not tell its sites apart. Give the rows themselves.")
        schema = request.schema_for(data._content.schema, from_file=False, from_profile=True)
        return Domain(conform(data._content, schema, request.where), None)
    if is_spark(data):
        from sourceward._io.spark import read_spark

        return read_spark(data, request)
    batches = Batches(data, request.but(also=request.named_besides))
    tables = iter(batches)
    first = next(tables, None)
    if first is None:
        raise InputError(f"The {request.role} gave no batch. An iterator can be read only once.")
    schema = request.like_with(first.names) or request.schema_for(first.schema(), is_path(data))
    schema = request.with_site(schema, first)
    domain = summarise(
        chain([first], tables), schema.with_percentages(batches.percentages), request
    )
    return dataclasses.replace(domain, spellings=batches.spellings)


class Batches:
    """A table, a file or an iterator of tables, to be read once."""

    def __init__(self, data: Any, request: Request) -> None:
        self._file: OpenFile | None = None
        self._request = request
        if not is_path(data):
            self._batches = data if is_stream(data) else [data]
        elif is_svmlight(path := as_file(data).path):
            width = None if request.columns is None else len(request.columns)
            self._batches = [read_svmlight(path, width)[0]]
        else:
            self._file = OpenFile(as_file(data), request)
            self._batches = (typed for _, typed in self._file.batches())

    def __iter__(self) -> Iterator[Table]:
        tables = map(as_table, self._batches)
        return (table.with_headers(self._request.headers_for(table.names)) for table in tables)

    @property
    def spellings(self) -> dict[Name, dict[str, str]]:
        return self._file.spellings if self._file else {}

    @property
    def percentages(self) -> dict[Name, Percent]:
        return self._file.percentages if self._file else {}


def transform_rows(plan: Plan, rows: Any, watch: Watch | None = None) -> Any:
    """A table, a row, a stream of tables or a Spark DataFrame, repaired and in the same form."""
    if is_spark(rows):
        from sourceward._io.spark import transform_spark

        return transform_spark(plan, rows, watch)
    if is_stream(rows):
        return (transform_rows(plan, batch, watch) for batch in rows)
    return transform_table(plan, rows, watch)


def text_columns(data: Any, names: Collection[Name]) -> list[Name]:
    """Those of these columns that a table with types holds as text. A file is not looked into."""
    if is_spark(data):
        texts = [name for name, kind in data.dtypes if kind == "string"]
    elif isinstance(data, Profile):
        texts = [c.name for c in data._content.schema.columns if c.dtype == "text"]
    elif is_path(data) or not names or not can_be_read_again(data):
        return []
    else:
        table = as_table(data[0] if is_stream(data) else data).with_headers(names)
        return [n for n in table.names if n in names and table.column_type(n).dtype == "text"]
    return [name for name in names if header_key(name) in set(map(header_key, texts))]


def headers_of(data: Any) -> list[Name]:
    """Of data that can be read again."""
    if is_spark(data):
        return list(data.columns)
    first = next(iter(Batches(data, Request("rows", "survey"))), None)
    return first.names if first else []


def can_be_read_again(data: Any) -> bool:
    return isinstance(data, list | tuple) or not is_stream(data)


def as_file(data: Any) -> TableFile:
    return data if isinstance(data, TableFile) else TableFile(data)


def is_spark(data: Any) -> bool:
    return type(data).__module__.startswith("pyspark.sql") and hasattr(data, "mapInArrow")


def is_stream(data: Any) -> bool:
    if isinstance(data, list | tuple):
        return bool(data) and len(getattr(data[0], "shape", ())) == 2
    return isinstance(data, Iterator) or hasattr(data, "read_next_batch")


def paths_among(*given: Any) -> list[FilePath]:
    """The files among these arguments, by names that outlast a change of directory."""
    paths = (as_file(each).path for each in given if is_path(each))
    return [path if "://" in str(path) else Path(path).resolve() for path in paths]

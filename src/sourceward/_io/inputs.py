"""The forms in which rows and their weights arrive."""

from collections.abc import Iterator
from typing import Any

from sourceward._data import as_table
from sourceward._data.request import Request
from sourceward._data.schema import Name, Percent
from sourceward._data.table import Table
from sourceward._io.svmlight import is_svmlight, read_svmlight
from sourceward._io.table_file import OpenFile, TableFile
from sourceward._locations import is_path
from sourceward._runtime.mended import Watch
from sourceward._runtime.plan import Plan
from sourceward._runtime.serving import transform_table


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
        from sourceward._io.spark_serving import transform_spark

        return transform_spark(plan, rows, watch)
    if is_stream(rows):
        return (transform_rows(plan, batch, watch) for batch in rows)
    return transform_table(plan, rows, watch)


def as_file(data: Any) -> TableFile:
    return data if isinstance(data, TableFile) else TableFile(data)


def is_spark(data: Any) -> bool:
    return type(data).__module__.startswith("pyspark.sql") and hasattr(data, "mapInArrow")


def is_stream(data: Any) -> bool:
    if isinstance(data, list | tuple):
        return bool(data) and len(getattr(data[0], "shape", ())) == 2
    return isinstance(data, Iterator) or hasattr(data, "read_next_batch")

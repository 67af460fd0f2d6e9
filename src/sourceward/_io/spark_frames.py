"""Spark DataFrames as Arrow tables, in ways that Spark 3.5 and 4 both have."""

import inspect
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import pyarrow as pa

from sourceward._data.schema import Name, Schema, respelled_headers
from sourceward._errors import InputError, listed


def column_of(frame: Any, name: str) -> Any:
    return frame["`" + name.replace("`", "``") + "`"]


def with_headers(frame: Any, known: Iterable[Name]) -> Any:
    """With the known names in place of headers that differ in case or spacing alone."""
    names = {old: new for new, old in respelled_headers(frame.columns, known).items()}
    return frame.toDF(*(names.get(name, name) for name in frame.columns)) if names else frame


def no_rows(frame: Any) -> Any:
    """An empty Arrow table of the frame's types. It runs no job, so a stream has one too."""
    from pyspark.sql.pandas.types import to_arrow_schema

    if repeated := [name for name, count in Counter(frame.columns).items() if count > 1]:
        raise InputError(f"Column {listed(repeated)} appears more than once. Rename one.")
    takes_zone = "timezone" in inspect.signature(to_arrow_schema).parameters
    try:
        schema = to_arrow_schema(frame.schema, **({"timezone": "UTC"} if takes_zone else {}))
    except TypeError as error:
        raise InputError(f"Spark cannot pass a column to Arrow: {error} Drop it.") from error
    return schema.empty_table()


def instants_for_clocks(frame: Any, schema: Schema | None) -> list[str]:
    """The TIMESTAMP columns that the schema has without a zone. All of them, with no schema."""
    instants = [name for name, kind in frame.dtypes if kind == "timestamp"]
    if schema is None:
        return instants
    return [n for n in instants if n in schema.types and schema.types[n].time_zone is None]


def on_the_sessions_clock(frame: Any, schema: Schema | None) -> Any:
    """Times as `toPandas` gives them, which is how a model trained on them knows them."""
    instants = instants_for_clocks(frame, schema)
    columns = (column_of(frame, name) for name in frame.columns)
    local = [
        column.cast("timestamp_ntz").alias(name) if name in instants else column
        for name, column in zip(frame.columns, columns, strict=True)
    ]
    return frame.select(local) if instants else frame


def over_partitions(frame: Any, work: Callable[[Iterable[Any]], Iterable[Any]], result: Any) -> Any:
    """Run `work` on each partition's Arrow tables. It gives record batches of schema `result`."""
    names = frame.columns

    def on_executor(batches: Iterable[Any]) -> Iterable[Any]:
        return work(pa.table(batch.columns, names=names) for batch in batches)

    # mapInArrow cannot find a column whose name has a dot.
    return frame.toDF(*(f"column{at}" for at in range(len(names)))).mapInArrow(on_executor, result)


def collected(frame: Any) -> Any:
    """All the frame's rows, on the driver."""

    def packed(tables: Iterable[Any]) -> Iterator[Any]:
        for table in tables:
            with pa.ipc.new_stream(sink := pa.BufferOutputStream(), table.schema) as writer:
                writer.write_table(table)
            yield pa.record_batch({"rows": [sink.getvalue().to_pybytes()]})

    refuse_streaming(frame)
    parts = over_partitions(frame, packed, "rows binary").collect()
    tables = [pa.ipc.open_stream(bytes(part[0])).read_all() for part in parts]
    return pa.concat_tables(tables) if tables else no_rows(frame)


def refuse_streaming(frame: Any) -> None:
    if frame.isStreaming:
        raise InputError(
            "A streaming DataFrame has no end, so it can be transformed and scored, but not fitted "
            "on or checked. Use a batch of it, as foreachBatch gives."
        )

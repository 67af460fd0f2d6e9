"""Map and score a Spark DataFrame on its executors, with the code that serves local rows."""

from collections.abc import Callable, Collection, Iterable, Iterator
from pickle import PicklingError
from typing import Any
from uuid import uuid4

import pyarrow as pa

from sourceward._data.schema import Name, Schema
from sourceward._errors import InputError, ModelError
from sourceward._io.batches import mapped_batch, prediction_columns, with_predictions
from sourceward._io.raw import rebatched
from sourceward._io.spark_frames import (
    column_of,
    instants_for_clocks,
    no_rows,
    on_the_sessions_clock,
    over_partitions,
    with_headers,
)
from sourceward._runtime.mended import Watch
from sourceward._runtime.plan import Plan
from sourceward._runtime.serving import Predictor, matched_rows


def transform_spark(plan: Plan, frame: Any, watch: Watch | None) -> Any:
    def transform(batch: Any) -> Any:
        mapped = mapped_batch(plan, batch, watch)
        plain = [
            pa.field(field.name, field.type.value_type)
            if pa.types.is_dictionary(field.type)
            else field
            for field in mapped.schema
        ]
        return mapped.cast(pa.schema(plain))

    return _by_batch(frame, plan.arriving, transform, plan.adapted)


def predict_spark(predictor: Predictor, frame: Any) -> Any:
    """Spark keeps no row order, so the predictions come with all the rows' own columns."""

    def predict(batch: Any) -> Any:
        table = matched_rows(batch, predictor.plan, predictor.watch)
        return with_predictions(batch, prediction_columns(predictor, table))

    try:
        return _by_batch(frame, predictor.plan.arriving, predict)
    except PicklingError as error:
        raise ModelError(
            f"The model cannot be sent to Spark's executors: {error}. Wrap it in a function that "
            "loads it there."
        ) from error


def _by_batch(
    frame: Any, schema: Schema, change: Callable[[Any], Any], changed: Collection[Name] = ()
) -> Any:
    from pyspark.sql.pandas.types import from_arrow_schema

    def change_partition(tables: Iterable[Any]) -> Iterator[Any]:
        for table in rebatched(tables):
            yield from change(table).to_batches()

    no_rows(frame)  # Its errors come before Spark's own.
    _check_names(frame, frame.columns)
    frame = with_headers(frame, schema.names)
    # A clock shows one hour twice a year, so the instants travel beside it and are put back.
    copies = {name: f"sourceward_{uuid4().hex}" for name in instants_for_clocks(frame, schema)}
    with_copies = frame.withColumns({copy: column_of(frame, n) for n, copy in copies.items()})
    local = on_the_sessions_clock(with_copies if copies else frame, schema)
    types = from_arrow_schema(change(no_rows(local)).schema, prefer_timestamp_ntz=True)
    _check_names(frame, types.names)
    result = over_partitions(local, change_partition, types)

    def restored(name: str) -> Any:
        column = column_of(result, name if name in changed else copies.get(name, name))
        return (column.cast("timestamp") if name in copies else column).alias(name)

    shown = [name for name in result.columns if name not in copies.values()]
    return result.select(list(map(restored, shown))) if copies else result


def _check_names(frame: Any, names: Iterable[str]) -> None:
    if frame.sparkSession.conf.get("spark.sql.caseSensitive").lower() == "true":
        return
    seen: dict[str, str] = {}
    for name in names:
        if (other := seen.setdefault(name.lower(), name)) != name:
            raise InputError(
                f"Spark ignores case, so it cannot tell the columns {other!r} and {name!r} apart. "
                "Rename one, or set spark.sql.caseSensitive."
            )

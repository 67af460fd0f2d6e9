"""Map and score a Spark DataFrame on its executors, with the code that serves local rows."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

import pyarrow as pa

from sourceward._adapter.batches import mapped_batch, prediction_columns, with_predictions
from sourceward._adapter.recipe import Scoring
from sourceward._adapter.rows import matched_rows
from sourceward._maps.table_map import TableMap
from sourceward._models.black_box import BlackBox
from sourceward._profiles.spark import over_partitions


def transform_spark(inputs: TableMap, frame: Any) -> Any:
    def transform(batch: Any) -> Any:
        mapped = mapped_batch(inputs, batch)
        plain = [
            pa.field(field.name, field.type.value_type)
            if pa.types.is_dictionary(field.type)
            else field
            for field in mapped.schema
        ]
        return mapped.cast(pa.schema(plain))

    return _by_batch(frame, transform)


def predict_spark(scoring: Scoring, box: BlackBox, frame: Any) -> Any:
    """Spark keeps no row order, so the predictions come with all the rows' own columns."""

    def predict(batch: Any) -> Any:
        table = matched_rows(batch, scoring.inputs)
        return with_predictions(batch, prediction_columns(scoring, box, table))

    return _by_batch(frame, predict)


def _by_batch(frame: Any, change: Callable[[Any], Any]) -> Any:
    from pyspark.sql.pandas.types import from_arrow_schema

    def change_partition(tables: Iterable[Any]) -> Iterator[Any]:
        for table in tables:
            yield from change(table).to_batches()

    schema = from_arrow_schema(change(frame.limit(0).toArrow()).schema, prefer_timestamp_ntz=True)
    return over_partitions(frame, change_partition, schema)

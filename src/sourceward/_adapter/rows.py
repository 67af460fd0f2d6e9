"""Apply maps to rows in whichever form they come."""

from collections.abc import Mapping
from typing import Any

from sourceward._errors import InputTypeError, require_columns
from sourceward._maps.table_map import TableMap
from sourceward._profiles.inputs import is_path, is_spark, is_stream
from sourceward._tables import as_table, is_sparse
from sourceward._tables.schema import Schema
from sourceward._tables.table import Table


def matched_rows(rows: Any, schema: Schema) -> Table:
    if is_path(rows):
        raise InputTypeError("For a file, use an adapter's transform_file or predict_file.")
    if _is_record(rows):  # The order of its keys is no position to go by.
        rows = dict(rows)
        by_model = schema.model_names and schema.names[0] not in rows
        require_columns(schema.model_names if by_model else schema.types, rows, "the row")
    return as_table(rows).matched(schema, "the rows")


def transform_rows(inputs: TableMap, rows: Any) -> Any:
    if is_spark(rows):
        from sourceward._adapter.spark import transform_spark

        return transform_spark(inputs, rows)
    if _is_record(rows) and inputs.maps_single_cells:
        return inputs.apply_to_record(rows)
    if is_stream(rows):
        return (transform_rows(inputs, batch) for batch in rows)
    mapped = inputs.apply(matched_rows(rows, inputs.schema)).native(inputs.schema)
    return mapped.to_dict("records")[0] if _is_record(rows) else mapped


def _is_record(rows: Any) -> bool:
    return isinstance(rows, Mapping) and not is_sparse(rows)

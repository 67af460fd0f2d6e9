"""Apply maps to rows in whichever form they come."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from sourceward._errors import InputTypeError, listed, require_columns, warn
from sourceward._io.inputs import is_path, is_spark, is_stream
from sourceward._steps.plan import TableMap
from sourceward._tables import as_table, is_sparse
from sourceward._tables.levels import TRUTH_WORDS, Levels, level_value
from sourceward._tables.schema import ColumnType
from sourceward._tables.table import Table
from sourceward._transport.levels import LevelMap


def matched_rows(rows: Any, inputs: TableMap) -> Table:
    schema = inputs.schema
    if is_path(rows):
        raise InputTypeError("For a file, use an adapter's transform_file or predict_file.")
    if _is_record(rows):  # The order of its keys is no position to go by.
        rows = dict(rows)
        by_model = schema.model_names and schema.names[0] not in rows
        require_columns(schema.model_names if by_model else schema.types, rows, "the row")
    table = as_table(rows).matched(schema, "the rows")
    in_words = [c for c in schema.coded_columns if table.column_type(c.name).dtype == "text"]
    read = {column.name: _from_words(table, column, inputs) for column in in_words}
    return table.with_columns({name: flags for name, flags in read.items() if flags is not None})


def _from_words(table: Table, column: ColumnType, inputs: TableMap) -> Levels | None:
    """Booleans that arrive as words. Other text that the source's type cannot hold is warned of."""
    levels, level_map = table.levels(column.name).spelled_as(column), inputs.maps.get(column.name)
    planned = level_map.origin_position if isinstance(level_map, LevelMap) else {}
    if column.dtype == "bool":
        names = [n if n in planned else TRUTH_WORDS.get(n.strip().lower(), n) for n in levels.names]
        levels = Levels.of(levels.codes, names)
    occurring = (levels.names[code] for code in np.unique(levels.codes) if code >= 0)
    lost = [n for n in occurring if n not in planned and level_value(n, column.dtype) is None]
    if lost and getattr(level_map, "unseen", "keep") == "keep":
        warn(
            f"Column {column.name!r} is of type {column.dtype} in the source, which cannot hold "
            f"{listed(lost, 3)}. The model gets those cells as missing. Correct them, or fit again."
        )
    return levels if column.dtype == "bool" else None


def transform_rows(inputs: TableMap, rows: Any) -> Any:
    if is_spark(rows):
        from sourceward._serving.spark import transform_spark

        return transform_spark(inputs, rows)
    if _is_record(rows) and inputs.maps_single_cells and not _has_words_for_flags(rows, inputs):
        return inputs.apply_to_record(rows)
    if is_stream(rows):
        return (transform_rows(inputs, batch) for batch in rows)
    mapped = inputs.apply(matched_rows(rows, inputs)).native(inputs.schema)
    return mapped.to_dict("records")[0] if _is_record(rows) else mapped


def _has_words_for_flags(row: Any, inputs: TableMap) -> bool:
    flags = (column.name for column in inputs.schema.coded_columns if column.dtype == "bool")
    return any(isinstance(row.get(name), str) for name in flags)


def _is_record(rows: Any) -> bool:
    return isinstance(rows, Mapping) and not is_sparse(rows)

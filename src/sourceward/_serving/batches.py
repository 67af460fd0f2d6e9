"""Map and score Arrow batches, for files and for Spark."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from sourceward._errors import InputError, listed, warn
from sourceward._io.expected import Expected
from sourceward._io.svmlight import is_svmlight, read_svmlight
from sourceward._io.table_file import OpenFile, TableFile
from sourceward._models.black_box import BlackBox
from sourceward._results.fitted import Fitted, Scoring
from sourceward._serving.rows import matched_rows
from sourceward._steps.plan import TableMap
from sourceward._tables import as_table
from sourceward._tables.schema import Name, Schema
from sourceward._tables.table import Table


def warn_of_new_spellings(schema: Schema, found: Mapping[Name, Mapping[str, str]]) -> None:
    """Files are forgiven any spelling, but frames and exports only those that fitting met."""
    for name, spellings in found.items():
        kept = schema.types[name].spellings if name in schema.types else spellings
        if new := [
            text for text in spellings if text not in kept and text.strip() != spellings[text]
        ]:
            warn(
                f"In column {name!r}, {new[0]!r} was read as {spellings[new[0]]!r}. In a frame, a "
                "single row or an export it would be a new level. If the feed has changed, fit "
                "again and let that column be adapted."
            )


def mapped_batch(inputs: TableMap, batch: Any) -> Any:
    """The batch with its mapped columns replaced, in types that are the same for every batch."""
    import pyarrow as pa

    table = matched_rows(batch, inputs)
    mapped = inputs.apply(table).native(inputs.schema)
    for name in inputs.changed_columns:
        at, column = table.names.index(name), inputs.schema.types[name]
        whole = getattr(inputs.maps.get(name), "whole", False)
        if column.kind == "number" and column.is_integer:
            dtype = pa.int64() if whole else pa.float64()
            mapped = mapped.set_column(
                at, mapped.column_names[at], mapped.column(at).cast(dtype, safe=whole)
            )
    return mapped


def mapped_file(fitted: Fitted, file: TableFile, as_text: bool) -> Iterator[Any]:
    opened = OpenFile(file, fitted.expected)
    changed = set(map(str, fitted.inputs.changed_columns))
    for stored, typed in opened.batches():
        mapped = mapped_batch(fitted.inputs, typed)
        for name, column in opened.text_columns.items():
            is_read = column.as_levels and column.type.dtype == "bool"
            if not (name in changed or is_read) and (as_text or column.type.dtype == "text"):
                kept = column.as_written(stored[name], typed[name])
                mapped = mapped.set_column(opened.names.index(name), name, kept)
        yield mapped
    warn_of_new_spellings(fitted.schema, opened.spellings)


def predicted_file(
    scoring: Scoring, box: BlackBox, file: TableFile, expected: Expected
) -> Iterator[Any]:
    """The columns that the model does not read, such as ids, and then its predictions."""
    schema = scoring.inputs.schema
    if is_svmlight(file.path):
        import pyarrow as pa

        rows = as_table(read_svmlight(file.path, len(schema.columns))[0])
        yield pa.table(prediction_columns(scoring, box, rows.matched(schema, "the rows")))
        return
    opened = OpenFile(file, expected)
    for stored, typed in opened.batches():
        table = matched_rows(typed, scoring.inputs)
        extras = [at for at, name in enumerate(table.names) if name not in box.schema.types]
        yield with_predictions(stored.select(extras), prediction_columns(scoring, box, table))
    warn_of_new_spellings(schema, opened.spellings)


def with_predictions(batch: Any, columns: dict[Name, Any]) -> Any:
    import pyarrow as pa

    if taken := [name for name in columns if name in batch.column_names]:
        raise InputError(f"The rows already have a column {listed(taken)}. Rename or drop it.")
    return pa.table(dict(zip(batch.column_names, batch.columns, strict=True)) | columns)


def prediction_columns(scoring: Scoring, box: BlackBox, table: Table) -> dict[Name, Any]:
    output = box.output
    scores = None if output.form == "vote" else scoring.scores(box, table)
    labels = scoring.labels(box, table, scores)
    kinds = {"prediction": labels if labels.ndim == 2 else labels[:, None]}
    if scores is not None and output.form != "value":
        kinds["probability" if output.form == "probability" else "score"] = output.of_positive(
            scores
        )
    suffixes = output.classes if output.task == "multiclass" else range(output.width)
    return {
        kind if values.shape[1] == 1 else f"{kind}_{suffixes[at]}": np.ascontiguousarray(column)
        for kind, values in kinds.items()
        for at, column in enumerate(values.T)
    }

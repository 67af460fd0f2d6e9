"""Repair and score Arrow batches, for files and for Spark."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from sourceward._data import as_table
from sourceward._data.request import Request, request_like
from sourceward._data.schema import Name
from sourceward._data.table import Table
from sourceward._errors import InputError, listed, warn
from sourceward._io.raw import Batch
from sourceward._io.table_file import OpenFile, TableFile, is_svmlight, read_svmlight
from sourceward._runtime.fitted import Fitted
from sourceward._runtime.mended import Watch
from sourceward._runtime.plan import Plan
from sourceward._runtime.serving import Predictor, matched_rows


def serving_request(fitted: Fitted) -> Request:
    """What is known of the rows that arrive to be served."""
    plan = fitted.plan
    # The reader maps other spellings onto the known one, so each level is listed only once.
    levels = {
        name: known.difference(
            plan.spellings.get(name, ()) if plan.arriving.types[name].dtype == "text" else ()
        )
        for name, known in fitted.arriving_levels.items()
    }
    if plan.sites and plan.sites.column.name in levels:
        levels[plan.sites.column.name] = set(plan.sites.names)
    return request_like("rows", "serve", plan.arriving, fitted.arriving_summaries, levels)


def warn_of_new_spellings(plan: Plan, found: Mapping[Name, Mapping[str, str]]) -> None:
    """Files are forgiven any spelling, but frames and exports only those that fitting met."""
    for name, spellings in found.items():
        kept = plan.spellings.get(name, ())
        if new := [
            text for text in spellings if text not in kept and text.strip() != spellings[text]
        ]:
            warn(
                f"In column {name!r}, {new[0]!r} was read as {spellings[new[0]]!r}. In a frame, a "
                "single row or an export it would be a new level. If the feed has changed, fit "
                "again and let that column be adapted."
            )


def mapped_batch(plan: Plan, batch: Any, watch: Watch | None) -> Any:
    """The batch with its repaired columns replaced, in types that are the same for every batch."""
    table = plan.apply(matched_rows(batch, plan, watch))
    mapped = table.native(plan.schema)
    for name in plan.adapted:
        lasts = [route.by_column.get(name, [None])[-1] for route in plan.routes]
        changing = [step for step in lasts if step and step.changes_cells]
        whole = len(changing) == len(lasts) and all(step.gives_whole_numbers for step in changing)
        is_computed = any(step.computes_cells for step in changing)
        for member in plan.members([name]):
            column = plan.schema.types[member]
            if column.kind == "number" and column.is_integer and is_computed:
                at = table.names.index(member)
                cells = _in_one_type(mapped.column(at), member, whole)
                mapped = mapped.set_column(at, mapped.column_names[at], cells)
    return mapped


def _in_one_type(cells: Any, name: Name, whole: bool) -> Any:
    if whole:
        return cells.cast("int64")
    floats = cells.cast("float64", safe=False)
    if "int" in str(cells.type) and not floats.cast(cells.type, safe=False).equals(cells):
        raise InputError(
            f"Column {name!r} holds integers too long for the floats that its repair gives. "
            "If they are codes, name it in `categorical=`. Otherwise pass a frame."
        )
    return floats


def mapped_file(
    fitted: Fitted, file: TableFile, as_text: bool, watch: Watch | None
) -> Iterator[Batch]:
    from sourceward._io.writing import passed_on

    plan, opened = fitted.plan, OpenFile(file, serving_request(fitted).but(passes_on=True))
    changed = {name for n in plan.members(plan.adapted) for name in (n, plan.origins[n])}
    heirs = {str(origin): str(name) for name, origin in plan.origins.items()}
    for stored, typed in opened.batches():
        mapped, written = mapped_batch(plan, typed, watch), {}
        # The steps of an array know its columns by their places.
        matched = as_table(typed).matched(plan.arriving, "the rows")
        headers: dict[Any, str] = dict(zip(matched.names, opened.names, strict=True))
        places = {name: at for at, name in enumerate(mapped.column_names)}
        touched = {headers.get(name, str(name)) for name in changed}
        # Booleans that arrive as words are read without a step.
        touched |= {
            f.name for f in typed.schema if f.name in places and mapped[f.name].type != f.type
        }
        for name, column in opened.text_columns.items():
            is_text = as_text or column.type.dtype == "text"
            if name in places and name not in touched and (is_text or stored.records):
                written[name] = column.as_written(stored.table[name], typed[name])
                if is_text:
                    mapped = mapped.set_column(places[name], name, written[name])
        kept = places.keys() & set(opened.names) - touched - opened.text_columns.keys()
        names = (name if name in places else heirs.get(name, name) for name in opened.names)
        keys = {key: n for key, n in zip(opened.headers, names, strict=True) if n in places}
        yield passed_on(mapped, stored, keys, kept, written, opened.padded_headers)
    warn_of_new_spellings(plan, opened.spellings)


def predicted_file(predictor: Predictor, file: TableFile, request: Request) -> Iterator[Batch]:
    """The columns that the model does not read, such as ids, and then its predictions."""
    from sourceward._io.writing import passed_on

    schema = predictor.plan.arriving
    if is_svmlight(file.path):
        import pyarrow as pa

        rows = as_table(read_svmlight(file.path, len(schema.columns))[0])
        table = matched_rows(rows, predictor.plan, predictor.watch)
        yield Batch(pa.table(prediction_columns(predictor, table)))
        return
    opened, plan = OpenFile(file, request.but(passes_on=True)), predictor.plan
    read = {origin for name in predictor.model.schema.names for origin in plan.inputs_of(name)}
    for stored, typed in opened.batches():
        table = matched_rows(typed, predictor.plan, predictor.watch)
        extras = [at for at, name in enumerate(table.names) if name not in read]
        scored = with_predictions(stored.table.select(extras), prediction_columns(predictor, table))
        keys = {opened.headers[at]: opened.names[at] for at in extras}
        yield passed_on(scored, stored, keys, set(keys.values()), {}, opened.padded_headers)
    warn_of_new_spellings(predictor.plan, opened.spellings)


def with_predictions(batch: Any, columns: dict[Name, Any]) -> Any:
    import pyarrow as pa

    if taken := [name for name in columns if name in batch.column_names]:
        raise InputError(f"The rows already have a column {listed(taken)}. Rename or drop it.")
    return pa.table(dict(zip(batch.column_names, batch.columns, strict=True)) | columns)


def prediction_columns(predictor: Predictor, table: Table) -> dict[Name, Any]:
    output = predictor.model.output
    scores = None if output.form == "vote" else predictor.scores(table)
    labels = predictor.labels(table, scores)
    kinds = {"prediction": labels if labels.ndim == 2 else labels[:, None]}
    if scores is not None and output.form != "value":
        kinds["probability" if output.form == "probability" else "score"] = output.of_positive(
            scores
        )
    suffixes = output.classes or range(output.width)
    return {
        kind if values.shape[1] == 1 else f"{kind}_{suffixes[at]}": np.ascontiguousarray(column)
        for kind, values in kinds.items()
        for at, column in enumerate(values.T)
    }

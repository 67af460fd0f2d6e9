"""Spark DataFrames, profiled and served on their executors by the code that handles local rows.

The driver gets only profiles and a bounded sample. Everything here works on Spark 3.5 and 4.
"""

import inspect
import pickle
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator
from itertools import chain
from pickle import PicklingError
from typing import Any
from uuid import uuid4

import numpy as np
import pyarrow as pa

from sourceward._data import as_table
from sourceward._data.domain import Domain, merged_by_site, sample_size, site_sample_size, summarise
from sourceward._data.request import Request
from sourceward._data.schema import Name, Schema, respelled_headers
from sourceward._data.table_profile import merge_stream
from sourceward._errors import InputError, ModelError, listed, require_columns
from sourceward._io.batches import mapped_batch, prediction_columns, with_predictions
from sourceward._io.raw import rebatched
from sourceward._runtime.mended import Watch
from sourceward._runtime.plan import Plan
from sourceward._runtime.serving import Predictor, matched_rows, unreadable_cells

# However many partitions there are, the driver receives at most this many profiles.
PROFILES_TO_DRIVER = 8
# A random share of the rows may fall short of the sample's size.
SURPLUS = 1.1


def read_spark(frame: Any, request: Request) -> Domain:
    if not isinstance(request.weights, str | None):
        raise InputError("For a Spark DataFrame, give the weights as the name of a column.")
    if request.carried and not request.carried.columns:
        argument = request.carried.argument
        raise InputError(f"For a Spark DataFrame, give `{argument}=` as the name of a column.")
    _refuse_streaming(frame)
    frame = on_the_sessions_clock(
        _with_headers(frame, request.but(also=request.named_besides).headers_for(frame.columns)),
        request.like,
    )
    empty = as_table(_no_rows(frame))
    schema = request.with_site(request.schema_for(empty.schema(), from_file=True), empty)
    names = [*map(str, schema.names), *request.named_besides]
    require_columns(names, empty.names, request.where)
    frame = frame.select([_column_of(frame, name) for name in dict.fromkeys(names)])
    found = _profiled(frame, schema, Request(request.role, weights=request.weights, by=request.by))
    if request.sample_seed is None:
        return found
    share = min(1.0, SURPLUS * sample_size(schema) / max(found.profile.n_rows, 1))
    drawn = as_table(collected(frame.sample(fraction=share, seed=request.sample_seed)))
    sampled = summarise([drawn], schema, request.but(by=None))
    sites = _with_samples(frame, found, schema, request) if found.sites else {}
    return Domain(found.profile, sampled.sample, carried=sampled.carried, sites=sites)


def transform_spark(plan: Plan, frame: Any, watch: Watch | None) -> Any:
    def transform(batch: Any) -> Any:
        _refuse_unreadable(plan, batch)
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
        _refuse_unreadable(predictor.plan, batch)
        table = matched_rows(batch, predictor.plan, predictor.watch)
        return with_predictions(batch, prediction_columns(predictor, table))

    try:
        return _by_batch(frame, predictor.plan.arriving, predict)
    except PicklingError as error:
        raise ModelError(
            f"The model cannot be sent to Spark's executors: {error}. Wrap it in a function that "
            "loads it there."
        ) from error


def _refuse_unreadable(plan: Plan, batch: Any) -> None:
    """A warning on an executor would reach nobody."""
    if plan.parses:
        for step, counts in plan.unreadable(as_table(batch).matched(plan.arriving, "the rows")):
            if not step.empties:
                cause = unreadable_cells(step.column, counts)
                raise InputError(f"{cause} Mend those, or fit again on rows that hold some.")


def on_the_sessions_clock(frame: Any, schema: Schema | None) -> Any:
    """Times as `toPandas` gives them, which is how a model trained on them knows them."""
    instants = _instants_for_clocks(frame, schema)
    columns = (_column_of(frame, name) for name in frame.columns)
    local = [
        column.cast("timestamp_ntz").alias(name) if name in instants else column
        for name, column in zip(frame.columns, columns, strict=True)
    ]
    return frame.select(local) if instants else frame


def selected(frame: Any, request: Request) -> Any:
    """Those of the request's columns that it holds, under their known names."""
    _refuse_streaming(frame)
    frame = _with_headers(frame, request.headers_for(frame.columns))
    names = [name for name in frame.columns if name in request.known_names]
    return on_the_sessions_clock(frame.select([_column_of(frame, n) for n in names]), request.like)


def collected(frame: Any) -> Any:
    """All the frame's rows, on the driver."""

    def packed(tables: Iterable[Any]) -> Iterator[Any]:
        for table in tables:
            with pa.ipc.new_stream(sink := pa.BufferOutputStream(), table.schema) as writer:
                writer.write_table(table)
            yield pa.record_batch({"rows": [sink.getvalue().to_pybytes()]})

    _refuse_streaming(frame)
    parts = over_partitions(frame, packed, "rows binary").collect()
    tables = [pa.ipc.open_stream(bytes(part[0])).read_all() for part in parts]
    return pa.concat_tables(tables) if tables else _no_rows(frame)


def _profiled(frame: Any, schema: Schema, request: Request) -> Domain:
    nothing, request = _no_rows(frame), request.but(like=schema)

    def of_partition(tables: Iterable[Any]) -> Iterator[Any]:
        rows = map(as_table, chain([nothing], rebatched(tables)))
        yield _packed(summarise(rows, schema, request))

    def merged(parts: Iterable[Domain]) -> Domain:
        by_site = []

        def profiles() -> Iterator[Any]:
            for part in parts:
                by_site.append({name: site.profile for name, site in part.sites.items()})
                yield part.profile

        profile = merge_stream(profiles())
        sites = merged_by_site(by_site, str(request.by))
        return Domain(profile, None, sites={n: Domain(own, None) for n, own in sites.items()})

    def merge_partition(batches: Iterable[Any]) -> Iterator[Any]:
        parts = (pickle.loads(cell.as_py()) for batch in batches for cell in batch[0])
        if (first := next(parts, None)) is not None:
            yield _packed(merged(chain([first], parts)))

    packed = over_partitions(frame, of_partition, "profile binary").repartition(PROFILES_TO_DRIVER)
    rows = packed.mapInArrow(merge_partition, "profile binary").collect()
    found = [pickle.loads(row[0]) for row in rows]
    return merged(found or [summarise([as_table(nothing)], schema, request)])


def _with_samples(frame: Any, found: Domain, schema: Schema, request: Request) -> dict[str, Domain]:
    """One draw for all sites, which takes a larger share of the smaller ones."""
    from pyspark.sql.functions import rand

    column, size = schema.types[str(request.by)], site_sample_size(schema, len(found.sites))
    shares = {name: SURPLUS * size / site.profile.n_rows for name, site in found.sites.items()}

    def drawn(tables: Iterable[Any]) -> Iterator[Any]:
        for table in tables:
            sites = as_table(table).sites(column)
            limits = np.array([*(shares.get(name, 0) for name in sites.names), 0])[sites.codes]
            yield from table.filter(table.columns[-1].to_numpy() < limits).to_batches()

    marked = frame.withColumn("sourceward_draw", rand(request.sample_seed))
    rows = as_table(collected(over_partitions(marked, drawn, marked.schema)))
    sampled = summarise([rows], schema, request).sites
    return {
        name: Domain(site.profile, sampled[name].sample, carried=sampled[name].carried)
        for name, site in found.sites.items()
    }


def _packed(domain: Domain) -> Any:
    return pa.record_batch({"profile": [pickle.dumps(domain)]})


def _by_batch(
    frame: Any, schema: Schema, change: Callable[[Any], Any], changed: Collection[Name] = ()
) -> Any:
    from pyspark.sql.pandas.types import from_arrow_schema

    def change_partition(tables: Iterable[Any]) -> Iterator[Any]:
        for table in rebatched(tables):
            yield from change(table).to_batches()

    _no_rows(frame)  # Its errors come before Spark's own.
    _check_names(frame, frame.columns)
    frame = _with_headers(frame, schema.names)
    # Local times are ambiguous when the clocks go back, so the instants are kept and restored.
    copies = {name: f"sourceward_{uuid4().hex}" for name in _instants_for_clocks(frame, schema)}
    with_copies = frame.withColumns({copy: _column_of(frame, n) for n, copy in copies.items()})
    local = on_the_sessions_clock(with_copies if copies else frame, schema)
    types = from_arrow_schema(change(_no_rows(local)).schema, prefer_timestamp_ntz=True)
    _check_names(frame, types.names)
    result = over_partitions(local, change_partition, types)

    def restored(name: str) -> Any:
        column = _column_of(result, name if name in changed else copies.get(name, name))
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


def _column_of(frame: Any, name: str) -> Any:
    return frame["`" + name.replace("`", "``") + "`"]


def _with_headers(frame: Any, known: Iterable[Name]) -> Any:
    """With the known names in place of headers that differ in case or spacing alone."""
    names = {old: new for new, old in respelled_headers(frame.columns, known).items()}
    return frame.toDF(*(names.get(name, name) for name in frame.columns)) if names else frame


def _no_rows(frame: Any) -> Any:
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


def _instants_for_clocks(frame: Any, schema: Schema | None) -> list[str]:
    """The TIMESTAMP columns that the schema has without a zone. All of them, with no schema."""
    instants = [name for name, kind in frame.dtypes if kind == "timestamp"]
    if schema is None:
        return instants
    return [n for n in instants if n in schema.types and schema.types[n].time_zone is None]


def over_partitions(frame: Any, work: Callable[[Iterable[Any]], Iterable[Any]], result: Any) -> Any:
    """Run `work` on each partition's Arrow tables. It gives record batches of schema `result`."""
    names = frame.columns

    def on_executor(batches: Iterable[Any]) -> Iterable[Any]:
        return work(pa.table(batch.columns, names=names) for batch in batches)

    # mapInArrow cannot find a column whose name has a dot.
    return frame.toDF(*(f"column{at}" for at in range(len(names)))).mapInArrow(on_executor, result)


def _refuse_streaming(frame: Any) -> None:
    if frame.isStreaming:
        raise InputError(
            "A streaming DataFrame has no end, so it can be transformed and scored, but not fitted "
            "on or checked. Use a batch of it, as foreachBatch gives."
        )

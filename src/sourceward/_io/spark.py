"""Profile a Spark DataFrame on its executors. The driver gets profiles and a bounded sample."""

import pickle
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa

from sourceward._data import as_table
from sourceward._data.domain import Domain, merged_by_site, sample_size, site_sample_size, summarise
from sourceward._data.request import Request
from sourceward._data.schema import Schema
from sourceward._data.table_profile import merge_stream
from sourceward._errors import InputError, require_columns
from sourceward._io.raw import rebatched
from sourceward._io.spark_frames import (
    collected,
    column_of,
    no_rows,
    on_the_sessions_clock,
    over_partitions,
    refuse_streaming,
    with_headers,
)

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
    refuse_streaming(frame)
    frame = on_the_sessions_clock(
        with_headers(frame, request.but(also=request.named_besides).headers_for(frame.columns)),
        request.like,
    )
    empty = as_table(no_rows(frame))
    schema = request.with_site(request.schema_for(empty.schema(), from_file=True), empty)
    names = [*map(str, schema.names), *request.named_besides]
    require_columns(names, empty.names, request.where)
    frame = frame.select([column_of(frame, name) for name in dict.fromkeys(names)])
    found = _profiled(frame, schema, Request(request.role, weights=request.weights, by=request.by))
    if request.sample_seed is None:
        return found
    share = min(1.0, SURPLUS * sample_size(schema) / max(found.profile.n_rows, 1))
    drawn = as_table(collected(frame.sample(fraction=share, seed=request.sample_seed)))
    sampled = summarise([drawn], schema, request.but(by=None))
    sites = _with_samples(frame, found, schema, request) if found.sites else {}
    return Domain(found.profile, sampled.sample, carried=sampled.carried, sites=sites)


def _profiled(frame: Any, schema: Schema, request: Request) -> Domain:
    nothing, request = no_rows(frame), request.but(like=schema)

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

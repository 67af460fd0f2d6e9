"""Profile a Spark DataFrame on its executors. The driver gets profiles and a bounded sample."""

import pickle
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import Any

import pyarrow as pa

from sourceward._errors import InputError, require_columns
from sourceward._io.raw import rebatched
from sourceward._io.request import Request
from sourceward._io.summarising import summarise
from sourceward._profiles.domain import Domain
from sourceward._profiles.sampling import sample_size
from sourceward._profiles.table_profile import merge_stream
from sourceward._tables import as_table
from sourceward._tables.spark import (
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
    schema = request.schema_for(empty.schema(), from_file=True)
    names = [*map(str, schema.names), *request.named_besides]
    require_columns(names, empty.names, request.where)
    frame = frame.select([column_of(frame, name) for name in dict.fromkeys(names)])
    on_executor = Request(request.role, like=schema, weights=request.weights)
    nothing = no_rows(frame)

    def profile_partition(tables: Iterable[Any]) -> Iterator[Any]:
        yield _packed(
            summarise(
                map(as_table, chain([nothing], rebatched(tables))), schema, on_executor
            ).profile
        )

    def merge_partition(batches: Iterable[Any]) -> Iterator[Any]:
        profiles = (pickle.loads(cell.as_py()) for batch in batches for cell in batch[0])
        if (first := next(profiles, None)) is not None:
            yield _packed(merge_stream(chain([first], profiles)))

    packed = over_partitions(frame, profile_partition, "profile binary").repartition(
        PROFILES_TO_DRIVER
    )
    found = [
        pickle.loads(row[0])
        for row in packed.mapInArrow(merge_partition, "profile binary").collect()
    ]
    profile = merge_stream(found or [summarise([as_table(nothing)], schema, on_executor).profile])
    if request.sample_seed is None:
        return Domain(profile, None)
    share = min(1.0, 1.1 * sample_size(schema) / max(profile.n_rows, 1))
    drawn = as_table(collected(frame.sample(fraction=share, seed=request.sample_seed)))
    sampled = summarise([drawn], schema, request)
    return Domain(profile, sampled.sample, carried=sampled.carried)


def _packed(profile: Any) -> Any:
    return pa.record_batch({"profile": [pickle.dumps(profile)]})

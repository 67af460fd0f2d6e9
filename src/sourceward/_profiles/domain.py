"""Read a source or a target, in any form, into a profile and a bounded sample of its rows."""

import dataclasses
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from itertools import chain
from typing import Any

import numpy as np
from msgspec.structs import replace

from sourceward import _saved
from sourceward._errors import InputError, require_columns
from sourceward._io.inputs import Batches, as_file, checked_weights, is_path, is_spark
from sourceward._io.profile import Profile
from sourceward._io.request import Request
from sourceward._profiles.sampling import Sampler
from sourceward._profiles.synthetic import synthetic_rows
from sourceward._profiles.table_profile import (
    TableProfile,
    conform,
    merge_stream,
    profile_table,
)
from sourceward._tables.schema import Name, Schema
from sourceward._tables.table import Table

# Larger tables are profiled in pieces, which bounds memory and sorts faster.
PIECE_ROWS = 2**20


@dataclass(frozen=True)
class Domain:
    profile: TableProfile
    sample: Table | None
    spellings: Mapping[Name, dict[str, str]] = field(default_factory=dict)


def rows_of(domain: Domain, most: int) -> Table:
    """Up to `most` evenly spaced rows of the sample, or made-up ones if there is only a profile."""
    profile, sample = domain.profile, domain.sample
    if sample is None or not sample.n_rows:
        return synthetic_rows(
            profile.schema, {n: profile[n] for n in profile.schema.features}, most
        )
    if sample.n_rows <= most:
        return sample
    return sample.take(np.linspace(0, sample.n_rows - 1, most).astype(np.intp))


def read_domain(data: Any, request: Request) -> Domain:
    if is_path(data) and _saved.is_saved(as_file(data).path):
        data = Profile(_saved.load(as_file(data).path, {"profile": TableProfile}))
    if isinstance(data, Profile):
        if request.weights is not None:
            raise InputError("A profile's rows cannot be weighted afterwards. Profile them again.")
        schema = request.schema_for(data._content.schema, from_file=False, from_profile=True)
        return Domain(conform(data._content, schema, request.where), None)
    if is_spark(data):
        from sourceward._io.spark import read_spark

        return read_spark(data, request)
    named = [request.weights] if isinstance(request.weights, str) else []
    batches = Batches(data, dataclasses.replace(request.expected, also=named))
    tables = iter(batches)
    first = next(tables, None)
    if first is None:
        raise InputError(f"The {request.role} gave no batch. An iterator can be read only once.")
    schema = request.like or request.schema_for(first.schema(), is_path(data))
    domain = summarise(
        chain([first], tables), schema.with_percentages(batches.percentages), request
    )
    return dataclasses.replace(domain, spellings=batches.spellings)


def summarise(tables: Iterable[Table], schema: Schema, request: Request) -> Domain:
    sampler = Sampler(schema, request.sample_seed)
    given = None if isinstance(request.weights, str | None) else checked_weights(request.weights)

    def profiles() -> Iterator[TableProfile]:
        done = 0
        for whole in tables:
            whole = whole.matched(schema, request.where)
            own = schema if request.like or not done else _with_own_levels(schema, whole)
            for table in _pieces(whole):
                weights = None if given is None else given[done : done + table.n_rows]
                if isinstance(request.weights, str):
                    require_columns([request.weights], table.names, request.where)
                    weights = checked_weights(table.numbers(request.weights))
                done += table.n_rows
                if weights is not None and len(weights) < table.n_rows:
                    break
                sampler.offer(table, weights)
                yield profile_table(table.by_column(), own, weights)
        if given is not None and len(given) != done:
            raise InputError(f"There are {len(given):,} weights; give one for each row.")

    profile = merge_stream(profiles())
    return Domain(profile, sampler.rows)


def _pieces(table: Table) -> Iterator[Table]:
    if table.n_rows <= 2 * PIECE_ROWS or table.container == "sparse":
        return iter([table])
    return (table.take(slice(at, at + PIECE_ROWS)) for at in range(0, table.n_rows, PIECE_ROWS))


def _with_own_levels(schema: Schema, table: Table) -> Schema:
    """A later batch's categorical dtypes may list levels that the first one's did not."""
    columns = tuple(
        replace(column, levels=table.column_type(column.name).levels or ())
        if column.levels
        else column
        for column in schema.columns
    )
    return replace(schema, columns=columns)

"""From batches of rows to a domain, in bounded memory."""

from collections.abc import Iterable, Iterator

from msgspec.structs import replace

from sourceward._data.by_site import BySite
from sourceward._data.domain import Domain
from sourceward._data.pairing import checked_weights
from sourceward._data.request import Request
from sourceward._data.sampling import Sampler
from sourceward._data.schema import Schema
from sourceward._data.table import Table
from sourceward._data.table_profile import (
    TableProfile,
    merge_stream,
    profile_table,
)
from sourceward._errors import InputError, require_columns

# Larger tables are profiled in pieces, which bounds memory and sorts faster.
PIECE_ROWS = 2**20


def summarise(tables: Iterable[Table], schema: Schema, request: Request) -> Domain:
    sampler, carried = Sampler(schema, request.sample_seed), request.carried
    by_site = None if request.by is None else BySite(schema, request.by, request.sample_seed)
    given = None if isinstance(request.weights, str | None) else checked_weights(request.weights)

    def profiles() -> Iterator[TableProfile]:
        done = 0
        for whole in tables:
            first = done
            beside = None if carried is None else carried.of(whole, done, request.where)
            whole = whole.matched(schema, request.where)
            own = schema if request.like or not done else _with_own_levels(schema, whole)
            for table in _pieces(whole):
                weights = None if given is None else given[done : done + table.n_rows]
                if isinstance(request.weights, str):
                    require_columns([request.weights], table.names, request.where)
                    weights = checked_weights(table.numbers(request.weights))
                part = None if beside is None else beside[done - first :][: table.n_rows]
                done += table.n_rows
                if weights is not None and len(weights) < table.n_rows:
                    break
                sampler.offer(table, weights, part)
                if by_site:
                    by_site.offer(table, part)
                yield profile_table(table.by_column(), own, weights)
        if given is not None and len(given) != done:
            raise InputError(f"There are {len(given):,} weights; give one for each row.")
        if carried is not None:
            carried.check_count(done, request.where)

    profile = merge_stream(profiles())
    sites = by_site.domains() if by_site else {}
    return Domain(profile, sampler.rows, carried=sampler.carried, sites=sites)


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

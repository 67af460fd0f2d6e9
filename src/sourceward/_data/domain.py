"""A source or a target: a profile, and a bounded, seeded sample of its rows.

Both come from one pass over the batches, in bounded memory, for the whole and for each site.
Where there is only a profile, made-up rows with its column distributions stand in for the sample.
"""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from msgspec.structs import replace

from sourceward._data import checked_weights, concatenate
from sourceward._data.column_profile import LevelProfile, Summary
from sourceward._data.levels import Levels, block_vectors
from sourceward._data.request import Request
from sourceward._data.schema import Name, Schema
from sourceward._data.table import ColumnTable, Table, rows_by_code
from sourceward._data.table_profile import (
    MergedStream,
    TableProfile,
    merge_stream,
    profile_table,
)
from sourceward._errors import InputError, require_columns
from sourceward._value import Floats

# Larger tables are profiled in pieces, which bounds memory and sorts faster.
PIECE_ROWS = 2**20

SAMPLE_ROWS = 20_000
SAMPLE_CELLS = 20_000_000

MAX_SITES = 1_000
# However many sites there are, each keeps enough rows to relate its columns.
FEWEST_SAMPLED = 300
SAMPLING_STREAM = 0x5A3D


@dataclass(frozen=True)
class Domain:
    """`spellings` are the cells of a file that were read as a known level spelled otherwise.

    `carried` holds a value for each sampled row: the source's outcome, or the target's time.
    `memory` holds what was learned from these rows alone, which many sites would ask for again.
    """

    profile: TableProfile
    sample: Table | None
    spellings: Mapping[Name, dict[str, str]] = field(default_factory=dict)
    carried: Any = None
    sites: Mapping[str, "Domain"] = field(default_factory=dict)
    memory: dict[Any, Any] = field(default_factory=dict, init=False, compare=False)

    def part(self, rows: Any) -> "Domain":
        """As far as these rows of the sample show it."""
        assert self.sample is not None
        sample = self.sample.take(rows)
        profile = profile_table(sample.by_column(), self.profile.schema)
        return Domain(profile, sample, self.spellings, self.carried[rows])


def rows_of(domain: Domain, most: int) -> Table:
    """Up to `most` evenly spaced rows of the sample, or made-up ones if there is only a profile."""
    profile, sample = domain.profile, domain.sample
    if sample is None or not sample.n_rows:
        return synthetic_rows(profile.schema, profile.by_name, most)
    if sample.n_rows <= most:
        return sample
    return sample.take(np.linspace(0, sample.n_rows - 1, most).astype(np.intp))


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


def sample_size(schema: Schema) -> int:
    return min(SAMPLE_ROWS, max(SAMPLE_CELLS // len(schema.columns), 1_000))


class Sampler:
    """Keeps the rows with the smallest random priorities, whatever the batches' sizes.

    Its `size` may be lowered between batches.
    """

    def __init__(self, schema: Schema, seed: int | None) -> None:
        self._schema, self.size = schema, sample_size(schema)
        # Rows that were simulated or split with the same seed must not be their own priorities.
        self._random = None if seed is None else np.random.default_rng([seed, SAMPLING_STREAM])
        self._priorities = np.zeros(0)
        self.rows: Table | None = None
        self.carried: Any = None

    def offer(self, table: Table, weights: Floats | None, carried: Any = None) -> None:
        """`carried` holds a value for each row, to be kept if the row is."""
        if self._random is None:
            return
        priorities = self._random.random(table.n_rows)
        if weights is not None:
            with np.errstate(divide="ignore"):
                priorities = -np.log1p(-priorities) / weights
        full = len(self._priorities) >= self.size
        at = np.flatnonzero(priorities < (self._priorities.max() if full else np.inf))
        at = at[self._smallest(priorities[at])]
        if self.rows is None or len(at):
            parts = [self.rows] if self.rows is not None else []
            rows = concatenate([*parts, table.take(at).compact(self._schema)], self._schema)
            priorities = np.concatenate([self._priorities, priorities[at]])
            kept = self._smallest(priorities)
            self.rows = rows.take(kept) if len(kept) < len(priorities) else rows
            self._priorities = priorities[kept]
            if carried is not None:
                earlier = [] if self.carried is None or not len(self.carried) else [self.carried]
                self.carried = np.concatenate([*earlier, carried[at]])[kept]

    def _smallest(self, priorities: Floats) -> Any:
        if len(priorities) <= self.size:
            return np.arange(len(priorities))
        return np.sort(np.argpartition(priorities, self.size)[: self.size])


class BySite:
    """Rows wait until there are many, since a profile of a few costs as much as one of many."""

    def __init__(self, schema: Schema, column: str, seed: int | None) -> None:
        self._schema, self._column, self._seed = schema, schema.types[column], seed
        self._waiting: list[tuple[Table, np.ndarray | None]] = []
        self._profiles: dict[str, MergedStream] = {}
        self._samplers: dict[str, Sampler] = {}
        self._names: set[str] = set()

    def offer(self, table: Table, carried: np.ndarray | None) -> None:
        rows = table.compact(self._schema)
        sites = rows.sites(self._column)
        self._names.update(sites.names[code] for code in np.unique(sites.codes) if code >= 0)
        check_count(len(self._names), self._column.name)
        self._waiting.append((rows, carried))
        if sum(rows.n_rows for rows, _ in self._waiting) * len(rows.names) > SAMPLE_CELLS / 2:
            self._summarise()

    def domains(self) -> dict[str, Domain]:
        self._summarise()
        return {
            name: Domain(self._profiles[name].merged(), kept.rows, carried=kept.carried)
            for name, kept in sorted(self._samplers.items())
        }

    def _summarise(self) -> None:
        if not self._waiting:
            return
        tables, carried = zip(*self._waiting, strict=True)
        rows = concatenate(list(tables), self._schema)
        beside = None if carried[0] is None else np.concatenate(carried)
        self._waiting, sites = [], rows.sites(self._column)
        size = site_sample_size(self._schema, len(self._names))
        for name, at in zip(sites.names, rows_by_code(sites.codes, len(sites.names)), strict=True):
            if len(at) and name:  # Files and ONNX cannot tell an empty name from a missing one.
                own = rows.take(at)
                self._profiles.setdefault(name, MergedStream()).add(
                    profile_table(own, self._schema)
                )
                if name not in self._samplers:
                    self._samplers[name] = Sampler(self._schema, self._seed)
                self._samplers[name].size = size
                self._samplers[name].offer(own, None, None if beside is None else beside[at])


def merged_by_site(parts: list[dict[str, TableProfile]], column: str) -> dict[str, TableProfile]:
    streams: dict[str, MergedStream] = {}
    for name, profile in (item for part in parts for item in part.items()):
        streams.setdefault(name, MergedStream()).add(profile)
    check_count(len(streams), column)
    return {name: stream.merged() for name, stream in sorted(streams.items())}


def site_sample_size(schema: Schema, n_sites: int) -> int:
    share = SAMPLE_CELLS // len(schema.columns) // max(n_sites, 1)
    return min(sample_size(schema), max(share, FEWEST_SAMPLED))


def check_count(n_sites: int, column: object) -> None:
    if n_sites > MAX_SITES:
        raise InputError(
            f"Column {column!r}, which `by=` names, has over {MAX_SITES:,} sites, and that is the "
            "limit. Group them into regions."
        )


def synthetic_rows(schema: Schema, summaries: Mapping[Name, Summary | None], n_rows: int) -> Table:
    """Columns are independent. Saved fingerprints rely on these rows, so they may never change."""
    # Unlike the newer generators, this one's stream is guaranteed across NumPy versions.
    random = np.random.RandomState(0)
    columns: dict[Name, Any] = {}
    for name in schema.features:
        summary, ranks = summaries[name], (random.permutation(n_rows) + 0.5) / n_rows
        if summary is None:
            import pyarrow as pa

            columns[name] = pa.nulls(n_rows)
        elif not isinstance(summary, LevelProfile):
            columns[name] = summary.quantiles(ranks) if summary.total else np.full(n_rows, np.nan)
        elif members := schema.block_columns.get(name):
            levels = _levels(summary, ranks, ",".join("0" * len(members)))
            vectors = block_vectors(levels.names, len(members))[levels.codes]
            columns.update(zip(members, vectors.T, strict=True))
        else:
            columns[name] = _levels(summary, ranks, (schema.types[name].levels or "0")[0])
    return ColumnTable(schema, columns, n_rows)


def _levels(summary: LevelProfile, ranks: Any, stand_in: str) -> Levels:
    if not summary.names:
        return Levels(np.full(len(ranks), 0 if summary.total else -1), [stand_in])
    steps = np.cumsum(summary.weights)
    return Levels(np.searchsorted(steps, ranks * steps[-1]), summary.names)

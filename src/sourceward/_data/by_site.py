"""A profile and a bounded sample of each site, from one pass over rows in any order."""

import numpy as np

from sourceward._data.domain import Domain
from sourceward._data.joining import concatenate
from sourceward._data.parts import rows_by_code
from sourceward._data.sampling import SAMPLE_CELLS, Sampler, sample_size
from sourceward._data.schema import Schema
from sourceward._data.table import Table
from sourceward._data.table_profile import MergedStream, TableProfile, profile_table
from sourceward._errors import InputError

MAX_SITES = 1_000
# However many sites there are, each keeps enough rows to relate its columns.
FEWEST_SAMPLED = 300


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

"""Read the `paired` argument: the same entities through the old system and the new one."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from sourceward._data import concatenate
from sourceward._data.levels import level_key, positions
from sourceward._data.request import Request, request_like
from sourceward._data.schema import ColumnType, Name, Schema, respelled_headers
from sourceward._data.table import Table
from sourceward._errors import InputError, InputTypeError, listed, require_columns, warn
from sourceward._fit.repair.pairs.search import ParallelRun, parallel_run
from sourceward._fit.repair.survey import Survey
from sourceward._io.inputs import Batches, Profile, can_be_read_again, is_spark

FEWEST_PAIRS, MAX_PAIRS = 10, 1_000_000
# More would change no repair, and would add only digits to the agreement.
USED_PAIRS = 2_000
_SIDES = "old rows of the pairs", "new rows of the pairs"


@dataclass
class PairArguments:
    """The tables go row by row, unless `keys` name the column of ids in each."""

    old: Any
    new: Any
    keys: tuple[str, ...] = ()
    _new_places: Any = field(default=None, init=False)

    @staticmethod
    def of(paired: Any) -> "PairArguments | None":
        if paired is None or isinstance(paired, PairArguments):
            return paired
        if not (isinstance(paired, tuple | list) and len(paired) == 2):
            raise InputTypeError("`paired=` must be two tables, (old, new), that go row by row.")
        if any(isinstance(own, Profile) or is_spark(own) for own in paired):
            raise InputTypeError(
                "`paired=` needs rows in a known order, which a profile or a Spark DataFrame has "
                "not. Join a sample of them by their key, and collect it."
            )
        old, new = (own if can_be_read_again(own) else list(own) for own in paired)
        return PairArguments(old, new)

    @property
    def tables(self) -> tuple[Any, Any]:
        return self.old, self.new

    def check(self, can_be_searched: bool) -> None:
        if not can_be_searched:
            raise InputError(
                "`paired=` needs the strategy 'auto', a model that can be called or none, and a "
                "target that can be read twice, which an iterator cannot."
            )

    def run(self, survey: Survey, seed: int) -> ParallelRun:
        source, target = survey.source.profile, survey.target.profile
        schemas = source.schema, target.schema
        requests = (
            request_like(_SIDES[0], "fit", source.schema, source.by_name),
            # Those that only the target has, such as its label, are not needed.
            request_like(_SIDES[1], "survey", target.schema, {}).but(optional=target.schema.names),
        )
        keys = self.keys or (None, None)
        old, new = map(_read, self.tables, requests, schemas, keys)
        places = _joined(old[1], new[1], keys) if self.keys else _in_order(old[0], new[0])
        if (count := len(places[0])) < FEWEST_PAIRS:
            raise InputError(
                f"There are {count} pairs. At least {FEWEST_PAIRS} are needed, and 20 are better."
            )
        used = np.sort(np.random.default_rng(seed).permutation(count)[:USED_PAIRS])
        self._new_places = places[1][used]
        return parallel_run(
            survey, old[0].take(places[0][used]), new[0].take(places[1][used]), seed
        )

    def new_rows(self, request: Request, schema: Schema) -> Table:
        """Those of the `run`, read again as the adapter takes them."""
        request = request.but(columns=schema.names, types=schema.types, optional=())
        return _read(self.new, request, schema, None)[0].take(self._new_places)


def _read(data: Any, request: Request, schema: Schema, key: str | None) -> tuple[Table, list[Any]]:
    if key is not None:
        key = str(respelled_headers(schema.names, [key]).get(key, key))
        as_text: Any = {} if key in schema.types else {key: ColumnType(key, "category", "text")}
        request = request.but(also=[key], types={**request.types, **as_text})
    tables, ids, count = [], [], 0
    for table in Batches(data, request):
        if (count := count + table.n_rows) > MAX_PAIRS:
            raise InputError(f"There are over {MAX_PAIRS:,} {request.role}. Give a sample.")
        if key is not None:
            require_columns([key], table.names, request.where, "`key=` must name its ids.")
            levels = table.levels(key)
            ids += np.array([*levels.names, None], object)[levels.codes].tolist()
        schema = request.like_with(table.names) if request.optional else schema  # type: ignore[assignment]
        tables.append(table.matched(schema, request.where).compact(schema))
    if not tables:
        raise InputError(f"There are no {request.role}.")
    return concatenate(tables, schema), ids


def _in_order(old: Table, new: Table) -> tuple[Any, Any]:
    if old.n_rows != new.n_rows:
        raise InputError(
            f"`paired=` has {old.n_rows:,} old rows and {new.n_rows:,} new ones. They must be the "
            "same entities in the same order, so join them by their key first."
        )
    return (np.arange(old.n_rows),) * 2


def _joined(old: list[Any], new: list[Any], keys: tuple[Any, ...]) -> tuple[Any, Any]:
    sides = old, new
    for ids, key, role in zip(sides, keys, _SIDES, strict=True):
        _check_keys(ids, key, role)
    # One system may pad its ids with zeros, or write them in capitals.
    forgiven = [list(map(level_key, ids)) for ids in sides]
    if all(len(set(ids)) == len(ids) for ids in forgiven):
        old, new = forgiven
    place = positions(new)
    shared = np.array([(at, place[id_]) for at, id_ in enumerate(old) if id_ in place], np.intp)
    counts = len(old) - len(shared), len(new) - len(shared)
    told = (
        f"By column {keys[0]!r}, {counts[0]:,} old rows and {counts[1]:,} new ones have no partner"
    )
    if 2 * len(shared) < max(min(len(old), len(new)), 1):
        raise InputError(
            f"{told}, and only {len(shared):,} have one. Check that `key=` names the same ids in "
            "both."
        )
    if any(counts):
        warn(f"{told}. The {len(shared):,} pairs that are in both are used.")
    return shared[:, 0], shared[:, 1]


def _check_keys(ids: list[Any], key: Name, role: str) -> None:
    if blank := sum(not (id_ and id_.strip()) for id_ in ids):
        raise InputError(
            f"In the {role}, the key {key!r} is missing in {blank:,} rows. Fill it, or drop those."
        )
    if repeated := [id_ for id_, count in Counter(ids).items() if count > 1]:
        raise InputError(
            f"In the {role}, the key {key!r} repeats: {listed(repeated, 3)}. Keep one row for each."
        )

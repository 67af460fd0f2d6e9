"""The profile of a whole table: how it is made, merged and conformed to a schema.

A long number column is not sorted. Its knots come from a sample, and one pass counts the cells.
"""

from collections.abc import Iterable, Sequence
from functools import cache, cached_property
from typing import Any, cast

import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from sourceward._compiled import SMALL_GAIN, index_knots, kernels_for
from sourceward._data.column_profile import (
    COMPRESSED_KNOTS,
    EXACT_VALUES,
    LARGEST,
    LevelProfile,
    NumberProfile,
    Summary,
    are_whole,
    merge_levels,
    merge_numbers,
    profile_levels,
    profile_numbers,
    rank_grid,
)
from sourceward._data.levels import Levels, level_name
from sourceward._data.matrices import SparseTable
from sourceward._data.schema import ColumnType, Kind, Name, Schema
from sourceward._data.table import Table
from sourceward._errors import InputError, listed, require_columns
from sourceward._running import map_threaded
from sourceward._value import Floats, Integers, Value, require

MERGED_AT_ONCE = 8
SUMMARY_TYPES: dict[Kind, type] = {
    "number": NumberProfile,
    "time": NumberProfile,
    "category": LevelProfile,
    "other": type(None),
}
# With fewer rows, a domain is too small to fit a map to or to check.
FEWEST_ROWS = 50

# Shorter columns are sorted, which then costs no more than sampling and indexing do.
LEAST_ROWS = 2**19
KNOT_SAMPLE_ROWS = 2**16
# A sample says little about the cells beyond this rank at either end, so those are all sorted.
TAIL = 0.001


class TableProfile(Value, frozen=True):
    """A summary of each of the schema's features. The weights are sums over the rows."""

    schema: Schema
    summaries: tuple[NumberProfile | LevelProfile | None, ...]
    n_rows: int
    weight: float
    squared_weight: float

    def __post_init__(self) -> None:
        kinds = [SUMMARY_TYPES[kind] for kind in self.schema.features.values()]
        require(kinds == [type(summary) for summary in self.summaries], "summaries do not match")
        require(min(self.n_rows, self.weight, self.squared_weight) >= 0, "a count is negative")

    @cached_property
    def by_name(self) -> dict[Name, Summary | None]:
        return dict(zip(self.schema.features, self.summaries, strict=True))

    def __getitem__(self, feature: Name) -> Any:
        return self.by_name[feature]


def merge_tables(profiles: Sequence[TableProfile]) -> TableProfile:
    first, *others = profiles
    if not others:
        return first
    for other in others:
        require_columns(other.schema.names, first.schema.types, "the first profile")
        require_columns(first.schema.names, other.schema.types, "a merged profile")
    types = [_widest(_informed_types(name, profiles)) for name in first.schema.names]
    schema = replace(first.schema, columns=tuple(types))
    parts = [conform(profile, schema, "a merged profile") for profile in profiles]
    columns = zip(*(part.summaries for part in parts), strict=True)
    summaries = dict(zip(schema.features, map(_merged, columns), strict=True))
    types = [_listing(column, summaries.get(column.name)) for column in types]
    return TableProfile(
        replace(schema, columns=tuple(types)),
        tuple(summaries.values()),
        sum(part.n_rows for part in parts),
        sum(part.weight for part in parts),
        sum(part.squared_weight for part in parts),
    )


class MergedStream:
    """Merges profiles in tiers, so that no row is compressed more than a few times."""

    def __init__(self) -> None:
        self._tiers: list[list[TableProfile]] = [[]]

    def add(self, profile: TableProfile) -> None:
        tiers = self._tiers
        tiers[0].append(profile)
        for at, tier in enumerate(tiers):
            if len(tier) == MERGED_AT_ONCE:
                if at + 1 == len(tiers):
                    tiers.append([])
                tiers[at + 1].append(merge_tables(tier))
                tier.clear()

    def merged(self) -> TableProfile:
        return merge_tables([profile for tier in reversed(self._tiers) for profile in tier])


def merge_stream(profiles: Iterable[TableProfile]) -> TableProfile:
    stream = MergedStream()
    for profile in profiles:
        stream.add(profile)
    return stream.merged()


def effective_rows(profile: TableProfile, feature: Name | None = None) -> float:
    """How many unweighted rows would tell as much; of a feature, counting its filled cells."""
    rows = profile.weight**2 / profile.squared_weight if profile.squared_weight else 0.0
    return rows if feature is None else rows * (1 - profile[feature].missing_share)


def is_identifier(feature: Name, *domains: TableProfile) -> bool:
    if not isinstance(domains[0][feature], LevelProfile):
        return False
    return any(domain[feature].is_mostly_unlisted for domain in domains) or all(
        domain[feature].looks_like_identifiers(domain.n_rows) for domain in domains
    )


def profile_table(table: Table, schema: Schema, weights: Floats | None = None) -> TableProfile:
    def summarise(name: Name) -> Summary | None:
        kind = schema.features[name]
        if kind == "category":
            return profile_levels(table.feature_levels(name, schema), weights, kernels)
        if kind == "other":
            return None
        if kind == "time":
            return profile_numbers(table.microseconds(schema.types[name]), weights)
        if not isinstance(table, SparseTable):
            return (
                profile_long_column(table.numbers(name), kernels)
                if weights is None
                else profile_numbers(table.numbers(name), weights)
            )
        rows, values = table.stored(name)
        stored = np.ones(len(rows)) if weights is None else weights[rows]
        zeros = total - stored.sum() if len(rows) < table.n_rows else 0.0
        return profile_numbers(np.append(values, 0), np.append(stored, max(zeros, 0)))

    total = float(table.n_rows if weights is None else weights.sum())
    squared = total if weights is None else float(weights @ weights)
    is_long = table.n_rows >= LEAST_ROWS
    kernels = kernels_for(table.n_rows, len(schema.features), SMALL_GAIN) if is_long else None
    cells = table.n_rows * len(schema.features) if table.n_rows > 20_000 else 0
    found = zip(schema.features, map_threaded(summarise, schema.features, cells), strict=True)
    summaries = tuple(unmarked(summary, schema.types.get(name)) for name, summary in found)
    return TableProfile(schema, summaries, table.n_rows, total, squared)


def conform(profile: TableProfile, schema: Schema, where: str) -> TableProfile:
    """The profile's summaries of the schema's features, as the kinds that it gives them."""
    if profile.schema is schema:
        return profile
    if blocks := [name for name in schema.block_columns if name not in profile.schema.features]:
        raise InputError(f"Block {listed(blocks)} is not in {where}. Profile it with `blocks=`.")
    require_columns(schema.features, profile.schema.features, where)
    summaries = tuple(
        unmarked(_respelled(_as_kind(profile[n], kind, n, where), column), column)
        for n, kind in schema.features.items()
        for column in [schema.types.get(n)]
    )
    return replace(profile, schema=schema, summaries=summaries)


def unmarked(summary: Summary | None, column: ColumnType | None) -> Summary | None:
    """With the cells that hold the model's marker counted as missing."""
    if summary is None or column is None or column.missing_marker is None:
        return summary
    if isinstance(summary, NumberProfile):
        rest: Summary = summary.without(summary.values == column.missing_marker)
    else:
        rest = summary.without(np.array(summary.names, object) == level_name(column.missing_marker))
    return replace(rest, missing=summary.missing + max(summary.total - rest.total, 0))


def _respelled(summary: Summary | None, column: ColumnType | None) -> Summary | None:
    if not isinstance(summary, LevelProfile) or column is None or column.dtype == "text":
        return summary
    levels = Levels(np.arange(summary.n_distinct), summary.names).spelled_as(column)
    counted = profile_levels(levels, summary.weights)
    return replace(summary, names=counted.names, weights=counted.weights)


def _as_kind(summary: Summary | None, kind: Kind, name: Name, where: str) -> Summary | None:
    if kind == "other":
        return None
    if isinstance(summary, SUMMARY_TYPES[kind]):
        return summary
    if isinstance(summary, NumberProfile) and summary.between is None:
        codes = Levels.of(np.arange(len(summary.values)), summary.values.tolist())
        return replace(profile_levels(codes, summary.weights), missing=summary.missing)
    if isinstance(summary, LevelProfile) and not summary.total:
        return NumberProfile(np.zeros(0), np.zeros(0), summary.missing, True)
    raise InputError(
        f"Column {name!r} should be of kind {kind!r}, but is not in {where}. "
        "Profile both tables with the same categorical columns."
    )


def _merged(summaries: Sequence[Summary | None]) -> Summary | None:
    if isinstance(summaries[0], NumberProfile):
        return merge_numbers(cast(Sequence[NumberProfile], summaries))
    return summaries[0] and merge_levels(cast(Sequence[LevelProfile], summaries))


def _informed_types(name: Name, profiles: Sequence[TableProfile]) -> list[ColumnType]:
    """A column's types, where they differ leaving out those that were guessed from no cell."""
    types = [profile.schema.types[name] for profile in profiles]
    if len({column.kind for column in types}) == 1 or name not in profiles[0].schema.features:
        return types
    summaries = (profile.by_name.get(name) for profile in profiles)
    return [
        t for t, summary in zip(types, summaries, strict=True) if summary and summary.total
    ] or types


def _listing(column: ColumnType, summary: Summary | None) -> ColumnType:
    """A categorical dtype, with any levels that came from a part that was plain text."""
    if not column.levels or not isinstance(summary, LevelProfile):
        return column
    return replace(column, levels=tuple(dict.fromkeys([*column.levels, *summary.names])))


def _widest(types: Sequence[ColumnType]) -> ColumnType:
    first = next((column for column in types if column.levels is not None), types[0])
    if first.levels is not None:
        levels = dict.fromkeys(level for column in types for level in column.levels or ())
        return replace(first, levels=tuple(levels))
    differ = first.kind == "number" and any(column.dtype != first.dtype for column in types)
    return replace(first, dtype="float64") if differ else first


def profile_long_column(values: NDArray[Any], kernels: Any) -> NumberProfile:
    """Every cell is counted, so the sample decides only how evenly the knots lie."""
    if len(values) < LEAST_ROWS or values.dtype not in (np.float32, np.float64):
        return profile_numbers(values)
    sample = _sorted_sample(values)
    if len(sample) < KNOT_SAMPLE_ROWS / 2:  # Mostly missing cells, which sort quickly.
        return profile_numbers(values)
    knots = sample[np.concatenate([[True], sample[1:] != sample[:-1]])]
    may_be_exact = len(knots) <= EXACT_VALUES
    if not may_be_exact:
        # Twice as many as are kept, so that chance leaves no gap wider than a sort's.
        ranks = rank_grid(2 * COMPRESSED_KNOTS)
        ranks = ranks[(ranks >= TAIL) & (ranks <= 1 - TAIL)]
        knots = np.unique(sample[(ranks * (len(sample) - 1)).astype(int)])
    if kernels:
        at, between, rest = _counted(values, knots, may_be_exact, kernels)
    else:
        at, between, rest = _counted_by_sorting(values, knots, may_be_exact)
    is_whole = are_whole(knots) and (may_be_exact or are_whole(values[~np.isnan(values)]))
    gaps = None if may_be_exact else np.concatenate([[0.0], between])
    counted = NumberProfile(knots, at.astype(np.float64), 0.0, is_whole, gaps)
    merged = merge_numbers([counted, profile_numbers(rest)])
    return merged if may_be_exact else merged.compressed(refinements=1)


@cache
def _places() -> Floats:
    """One at random in each stretch of the rows, so that no period in them misleads the sample."""
    return (
        np.arange(KNOT_SAMPLE_ROWS) + np.random.default_rng(0).random(KNOT_SAMPLE_ROWS)
    ) / KNOT_SAMPLE_ROWS


def _sorted_sample(values: NDArray[Any]) -> Floats:
    sample = np.sort(values[(_places() * len(values)).astype(np.intp)]).astype(np.float64)
    return sample[sample.searchsorted(-LARGEST) : sample.searchsorted(LARGEST, "right")]


def _counted(
    values: NDArray[Any], knots: Floats, only_at_knots: bool, kernels: Any
) -> tuple[Integers, Integers, NDArray[Any]]:
    """The number of cells at each knot and between each two, and the cells that are left."""
    counts = np.zeros(2 * len(knots) + 2, np.min_scalar_type(len(values)))
    rest = np.empty_like(values)
    left = kernels.count_at_knots(values, counts, rest, only_at_knots, *index_knots(knots))
    return counts[3::2], counts[2:-2:2], rest[:left]


def _counted_by_sorting(
    values: NDArray[Any], knots: Floats, only_at_knots: bool
) -> tuple[Integers, Integers, NDArray[Any]]:
    ordered, own = np.sort(values), knots.astype(values.dtype)
    first, past = ordered.searchsorted(own), ordered.searchsorted(own, "right")
    counted = np.column_stack([first, past]).ravel() if only_at_knots else [first[0], past[-1]]
    return past - first, first[1:] - past[:-1], np.concatenate(np.split(ordered, counted)[::2])

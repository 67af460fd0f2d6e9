"""The profile of a whole table."""

from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import Any, cast

import numpy as np
from msgspec.structs import replace

from sourceward import _saved
from sourceward._atomic import FilePath
from sourceward._errors import InputError, InputTypeError, listed, require_columns
from sourceward._profiles.distances import Summary
from sourceward._profiles.levels import LevelProfile, merge_levels, profile_levels
from sourceward._profiles.numbers import NumberProfile, merge_numbers, profile_numbers
from sourceward._running import map_threaded
from sourceward._saved import Floats, Value, require
from sourceward._tables.levels import Levels
from sourceward._tables.matrices import SparseTable
from sourceward._tables.schema import ColumnType, Kind, Name, Schema
from sourceward._tables.table import Table

MERGED_AT_ONCE = 8
SUMMARY_TYPES: dict[Kind, type] = {
    "number": NumberProfile,
    "time": NumberProfile,
    "category": LevelProfile,
    "other": type(None),
}


class Profile(Value, frozen=True):
    """A summary of each column of a table, which stands in for a source or a target.

    Make one with `sourceward.profile`. It holds column values and level names, but no whole rows.

    Attributes
    ----------
    n_rows : int
        How many rows were summarised.
    columns : list
        The names of their columns.
    """

    schema: Schema
    summaries: tuple[NumberProfile | LevelProfile | None, ...]
    n_rows: int
    weight: float
    squared_weight: float

    def __post_init__(self) -> None:
        kinds = [SUMMARY_TYPES[kind] for kind in self.schema.features.values()]
        require(kinds == [type(summary) for summary in self.summaries], "summaries do not match")
        require(min(self.n_rows, self.weight, self.squared_weight) >= 0, "a count is negative")

    def __repr__(self) -> str:
        return f"Profile({self.n_rows:,} rows, {len(self.schema.columns):,} columns)"

    @property
    def columns(self) -> list[Name]:
        return self.schema.names

    def merge(self, *others: "Profile") -> "Profile":
        """The profile of all the rows of this profile and `others`, in any order."""
        if not all(isinstance(other, Profile) for other in others):
            raise InputTypeError("merge takes profiles; make them with sourceward.profile.")
        for other in others:
            require_columns(other.columns, self.columns, "the first profile")
        parts = [self, *(conform(other, self.schema, "a merged profile") for other in others)]
        types = [
            _widest([profile.schema.types[name] for profile in (self, *others)])
            for name in self.columns
        ]
        columns = zip(*(part.summaries for part in parts), strict=True)
        return Profile(
            replace(self.schema, columns=tuple(types)),
            tuple(_merged(summaries) for summaries in columns),
            sum(part.n_rows for part in parts),
            sum(part.weight for part in parts),
            sum(part.squared_weight for part in parts),
        )

    def save(self, path: FilePath) -> None:
        """Write versioned JSON, which `sourceward.load` reads."""
        _saved.save(path, "profile", self)

    @cached_property
    def _by_name(self) -> dict[Name, Summary | None]:
        return dict(zip(self.schema.features, self.summaries, strict=True))

    def __getitem__(self, feature: Name) -> Any:
        return self._by_name[feature]


def merged(profiles: Iterable[Profile]) -> Profile:
    """Merge a stream like a counter that carries, so no row is compressed more than a few times."""
    tiers: list[list[Profile]] = [[]]
    for profile in profiles:
        tiers[0].append(profile)
        for at, tier in enumerate(tiers):
            if len(tier) == MERGED_AT_ONCE:
                tiers.extend([[]] if at + 1 == len(tiers) else [])
                tiers[at + 1].append(tier[0].merge(*tier[1:]))
                tier.clear()
    first, *rest = (profile for tier in reversed(tiers) for profile in tier)
    return first.merge(*rest) if rest else first


def effective_rows(profile: Profile, feature: Name | None = None) -> float:
    """How many unweighted rows would tell as much; of a feature, counting its filled cells."""
    rows = profile.weight**2 / profile.squared_weight if profile.squared_weight else 0.0
    return rows if feature is None else rows * (1 - profile[feature].missing_share)


def profile_table(table: Table, schema: Schema, weights: Floats | None = None) -> Profile:
    def summarise(name: Name) -> Summary | None:
        kind = schema.features[name]
        if kind == "category":
            return profile_levels(table.feature_levels(name, schema), weights)
        if kind == "other":
            return None
        if kind == "time":
            return profile_numbers(table.microseconds(schema.types[name]), weights)
        if not isinstance(table, SparseTable):
            return profile_numbers(table.numbers(name), weights)
        rows, values = table.stored(name)
        stored = np.ones(len(rows)) if weights is None else weights[rows]
        zeros = total - stored.sum() if len(rows) < table.n_rows else 0.0
        return profile_numbers(np.append(values, 0), np.append(stored, max(zeros, 0)))

    total = float(table.n_rows if weights is None else weights.sum())
    squared = total if weights is None else float(weights @ weights)
    cells = table.n_rows * len(schema.features) if table.n_rows > 20_000 else 0
    summaries = map_threaded(summarise, schema.features, cells)
    return Profile(schema, tuple(summaries), table.n_rows, total, squared)


def conform(profile: Profile, schema: Schema, where: str) -> Profile:
    """The profile's summaries of the schema's features, as the kinds that it gives them."""
    if profile.schema is schema:
        return profile
    if blocks := [name for name in schema.block_columns if name not in profile.schema.features]:
        raise InputError(f"Block {listed(blocks)} is not in {where}. Profile it with blocks=.")
    require_columns(schema.features, profile.schema.features, where)
    summaries = tuple(
        _respelled(_as_kind(profile[n], kind, n, where), schema.types.get(n))
        for n, kind in schema.features.items()
    )
    return replace(profile, schema=schema, summaries=summaries)


def _respelled(summary: Summary | None, column: ColumnType | None) -> Summary | None:
    if not isinstance(summary, LevelProfile) or column is None or column.dtype == "text":
        return summary
    levels = Levels(np.arange(summary.n_distinct), summary.names).spelled_as(column.dtype)
    counted = profile_levels(levels, summary.weights)
    return replace(summary, names=counted.names, weights=counted.weights)


def _as_kind(summary: Summary | None, kind: str, name: Name, where: str) -> Summary | None:
    if kind == "other" or isinstance(
        summary, LevelProfile if kind == "category" else NumberProfile
    ):
        return None if kind == "other" else summary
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


def _widest(types: Sequence[ColumnType]) -> ColumnType:
    first = types[0]
    if first.levels is not None:
        levels = dict.fromkeys(level for column in types for level in column.levels or ())
        return replace(first, levels=tuple(levels))
    differ = first.kind == "number" and any(column.dtype != first.dtype for column in types)
    return replace(first, dtype="float64") if differ else first

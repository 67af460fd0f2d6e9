"""Which columns of a table to read, and as what types."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from msgspec.structs import replace

from sourceward._errors import InputError, require_columns
from sourceward._io.expected import Expected, Purpose
from sourceward._io.raw import is_unnamed
from sourceward._profiles.distances import Summary
from sourceward._profiles.levels import LevelProfile
from sourceward._profiles.numbers import NumberProfile
from sourceward._profiles.table_profile import TableProfile
from sourceward._tables.schema import ColumnType, Name, Schema


@dataclass(frozen=True)
class Request:
    """What to read. With `like`, the columns and types are those of that profile."""

    role: str
    expected: Expected = field(default_factory=Expected)
    blocks: Mapping[str, Sequence[Name]] = field(default_factory=dict)
    like: Schema | None = None
    weights: Any = None
    sample_seed: int | None = None
    must_hold: Collection[Name] = ()

    @property
    def where(self) -> str:
        return f"the {self.role}"

    def schema_for(self, found: Schema, from_file: bool, from_profile: bool = False) -> Schema:
        """The columns to profile and their types, given those that the table has."""
        if self.like is not None:
            return self.like
        expected = self.expected.for_columns(found.names)
        found, declared = self._selected(expected, found, from_file), expected.types
        untyped = from_file or from_profile
        is_named = len(expected.columns or ()) == len(found.columns)
        own_names = list(expected.columns or ()) if is_named else range(len(found.columns))
        columns = tuple(
            _with_marker(
                _as_declared(column, declared.get(column.name), untyped, at in expected.codes),
                expected.markers.get(own_names[at], expected.markers.get(None)),
            )
            for at, column in enumerate(found.columns)
        )
        # Models are trained on pandas far more often than on the Arrow that files are read into.
        container = "pandas" if from_file and found.container == "arrow" else found.container
        found = replace(found, columns=columns, container=container)
        found = found.declare(expected.categorical, self.blocks)
        if found.is_positional and is_named:
            return replace(found, model_names=tuple(expected.columns or ()))
        return found

    def _selected(self, expected: Expected, found: Schema, from_file: bool) -> Schema:
        wanted, ignored = expected.columns, expected.ignored
        require_columns(self.must_hold, found.types, self.where)
        if wanted is not None and not found.is_positional:
            return found.select(list(wanted), self.where)
        kept = [n for n in found.names if n not in ignored and not (from_file and is_unnamed(n))]
        if not kept:
            raise InputError(f"Every column of {self.where} is ignored. Keep at least one.")
        return found.select(kept, self.where) if len(kept) < len(found.names) else found


def request_like(source: TableProfile, role: str, **settings: Any) -> Request:
    summaries = {name: source[name] for name in source.schema.features}
    levels = {n: found.names for n, found in summaries.items() if isinstance(found, LevelProfile)}
    expected = expecting(source.schema, levels, summaries, "fit")
    return Request(role, expected, like=source.schema, **settings)


def expecting(
    schema: Schema,
    levels: Mapping[Name, Collection[str]],
    summaries: Mapping[Name, Summary | None],
    purpose: Purpose = "serve",
) -> Expected:
    """Rows of a known schema. `summaries` are those of the rows that they should resemble."""
    whole = {
        n for n, s in summaries.items() if isinstance(s, NumberProfile) and s.whole and s.total
    }
    gappy = {name for name, summary in summaries.items() if summary and summary.missing}
    return Expected(schema.names, schema.types, levels, whole=whole, gappy=gappy, purpose=purpose)


def _with_marker(column: ColumnType, marker: float | None) -> ColumnType:
    # Zero is an ordinary code, even to a model that takes it for missing among numbers.
    has_one = column.kind == "number" or (column.kind == "category" and marker)
    return replace(column, missing_marker=marker) if marker is not None and has_one else column


def _as_declared(
    found: ColumnType, declared: ColumnType | None, untyped: bool, holds_codes: bool
) -> ColumnType:
    """A table in memory is as the model saw it. A file, or a profile of one, is `untyped`."""
    if holds_codes and found.kind == "number" and (declared is None or declared.kind == "number"):
        return replace(found, kind="category")
    if declared is None or found.kind in ("time", "other"):
        return found
    if declared.kind == "number":
        return declared if untyped and found.dtype == "text" else found
    if declared.levels is None:
        if untyped and found.kind == "number":
            return replace(found, kind="category", dtype=declared.dtype)
        return replace(found, kind="category")
    if not declared.levels:
        return replace(found, kind="category", levels=found.levels or ())
    return found if found.levels == declared.levels else declared

"""Read a source or a target, in any form, into a profile and a bounded sample of its rows."""

import dataclasses
import os
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain
from typing import Any

import numpy as np
from msgspec.structs import replace

from sourceward import _saved
from sourceward._errors import InputError, require_columns
from sourceward._files.raw import is_unnamed
from sourceward._files.svmlight import is_svmlight, read_svmlight
from sourceward._files.table_file import Expected, OpenFile, TableFile
from sourceward._profiles.profile import Profile, conform, merged, profile_table
from sourceward._profiles.sampling import Sampler
from sourceward._profiles.synthetic import synthetic_rows
from sourceward._saved import Floats
from sourceward._tables import as_table
from sourceward._tables.schema import ColumnType, Name, Schema
from sourceward._tables.table import Table

# Larger tables are profiled in pieces, which bounds memory and sorts faster.
PIECE_ROWS = 2**20


@dataclass(frozen=True)
class Domain:
    profile: Profile
    sample: Table | None


@dataclass(frozen=True)
class Request:
    """What to read. With `like`, the columns and types are those of that profile."""

    role: str
    expected: Expected = field(default_factory=Expected)
    blocks: Mapping[str, Sequence[Name]] = field(default_factory=dict)
    like: Schema | None = None
    weights: Any = None
    sample_seed: int | None = None

    @property
    def where(self) -> str:
        return f"the {self.role}"

    def schema_for(self, found: Schema, from_file: bool) -> Schema:
        """The columns to profile and their types, given those that the table has."""
        if self.like is not None:
            return self.like
        expected = self.expected
        if expected.columns is not None and found.container not in ("numpy", "sparse"):
            found = found.select(spelled_as(expected.columns, found.names), self.where)
        else:
            dropped = [
                n for n in found.names if n in expected.ignored or (from_file and is_unnamed(n))
            ]
            found = (
                found.select([n for n in found.names if n not in dropped], self.where)
                if dropped
                else found
            )
        declared = dict(
            zip(spelled_as(expected.types, found.names), expected.types.values(), strict=True)
        )
        columns = tuple(_as_declared(c, declared.get(c.name), from_file) for c in found.columns)
        # Models are trained on pandas far more often than on the Arrow that files are read into.
        found = replace(
            found,
            columns=columns,
            container="pandas" if from_file and found.container == "arrow" else found.container,
        )
        return found.declare(expected.categorical, self.blocks)


def request_like(source: Profile, role: str, **settings: Any) -> Request:
    levels = {
        n: source[n].names for n, kind in source.schema.features.items() if kind == "category"
    }
    return Request(role, expecting(source.schema, levels), like=source.schema, **settings)


def expecting(schema: Schema, levels: Mapping[Name, Collection[str]]) -> Expected:
    return Expected(schema.names, schema.types, levels)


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
        data = _saved.load(as_file(data).path, {"profile": Profile})
    if isinstance(data, Profile):
        if request.weights is not None:
            raise InputError("A profile's rows cannot be weighted afterwards. Profile them again.")
        schema = request.schema_for(data.schema, from_file=False)
        return Domain(conform(data, schema, request.where), None)
    if is_spark(data):
        from sourceward._profiles.spark import read_spark

        return read_spark(data, request)
    named = [request.weights] if isinstance(request.weights, str) else []
    tables = tables_of(data, dataclasses.replace(request.expected, also=named))
    first = next(tables, None)
    if first is None:
        raise InputError(f"The {request.role} gave no batch. An iterator can be read only once.")
    schema = request.like or request.schema_for(first.schema(), is_path(data))
    return summarise(chain([first], tables), schema, request)


def summarise(tables: Iterable[Table], schema: Schema, request: Request) -> Domain:
    sampler = Sampler(schema, request.sample_seed)
    given = None if isinstance(request.weights, str | None) else checked_weights(request.weights)

    def profiles() -> Iterator[Profile]:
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

    profile = merged(profiles())
    return Domain(profile if request.like else _with_sorted_levels(profile), sampler.rows)


def tables_of(data: Any, expected: Expected) -> Iterator[Table]:
    if is_path(data) and is_svmlight(as_file(data).path):
        width = None if expected.columns is None else len(expected.columns)
        return iter([as_table(read_svmlight(as_file(data).path, width)[0])])
    if is_path(data):
        return (as_table(typed) for _, typed in OpenFile(as_file(data), expected).batches())
    return map(as_table, data if is_stream(data) else [data])


def is_path(data: Any) -> bool:
    return isinstance(data, str | os.PathLike | TableFile)


def as_file(data: Any) -> TableFile:
    return data if isinstance(data, TableFile) else TableFile(data)


def is_spark(data: Any) -> bool:
    return type(data).__module__.startswith("pyspark.sql") and hasattr(data, "mapInArrow")


def is_stream(data: Any) -> bool:
    if isinstance(data, list | tuple):
        return bool(data) and len(getattr(data[0], "shape", ())) == 2
    return isinstance(data, Iterator) or hasattr(data, "read_next_batch")


def checked_weights(weights: Any) -> Floats:
    try:
        values = np.asarray(weights, dtype=np.float64)
    except (TypeError, ValueError) as error:
        raise InputError(f"Weights must be numbers: {error}") from error
    if values.ndim != 1 or not (np.isfinite(values) & (values >= 0)).all():
        raise InputError("Weights must be one finite number a row, none negative or missing.")
    return values


def spelled_as(wanted: Iterable[Name], present: Sequence[Name]) -> list[Name]:
    """A model's columns as the table spells them. LightGBM and ONNX replace some characters."""
    exact = set(present)
    if exact.issuperset(wanted):
        return list(wanted)
    respelled = {str(name).replace(" ", "_"): name for name in present}
    respelled |= {"".join(c if c.isalnum() else "_" for c in str(name)): name for name in present}
    return [name if name in exact else respelled.get(str(name), name) for name in wanted]


def _pieces(table: Table) -> Iterator[Table]:
    if table.n_rows <= 2 * PIECE_ROWS or table.container == "sparse":
        return iter([table])
    return (table.take(slice(at, at + PIECE_ROWS)) for at in range(0, table.n_rows, PIECE_ROWS))


def _as_declared(found: ColumnType, declared: ColumnType | None, from_file: bool) -> ColumnType:
    """A table in memory is as the model saw it. A file or a profile of one has lost its dtypes."""
    if declared is None or found.kind in ("time", "other"):
        return found
    if declared.kind == "number":
        return replace(declared, name=found.name) if from_file and found.dtype == "text" else found
    if declared.levels is None:
        typed = from_file and declared.dtype != "text" and found.kind == "number"
        return replace(found, kind="category", dtype=declared.dtype if typed else found.dtype)
    if not declared.levels:
        return replace(found, kind="category", levels=found.levels or ())
    same = found.levels == declared.levels and not from_file
    return found if same else replace(declared, name=found.name)


def _with_own_levels(schema: Schema, table: Table) -> Schema:
    """A later batch's categorical dtypes may list levels that the first one's did not."""
    columns = tuple(
        replace(column, levels=table.column_type(column.name).levels or ())
        if column.levels
        else column
        for column in schema.columns
    )
    return replace(schema, columns=columns)


def _with_sorted_levels(profile: Profile) -> Profile:
    """Where a model wants a categorical dtype but names no levels, use what pandas would."""
    if not any(column.levels == () for column in profile.schema.columns):
        return profile
    columns = tuple(
        replace(
            c,
            levels=tuple(
                sorted(profile[c.name].names, key=str if c.dtype in ("text", "bool") else float)
            ),
        )
        if c.levels == ()
        else c
        for c in profile.schema.columns
    )
    return replace(profile, schema=replace(profile.schema, columns=columns))

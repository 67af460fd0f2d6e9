"""Read the `labeled` argument."""

import dataclasses
from typing import Any

import numpy as np

from sourceward._errors import InputError, InputTypeError, require_columns
from sourceward._evaluation.labelled import Labelled, Outcomes, encode_outcomes
from sourceward._io.inputs import Batches, checked_weights, is_spark
from sourceward._io.request import Request
from sourceward._models.outputs import Output
from sourceward._tables.building import numpy_column
from sourceward._tables.joining import concatenate
from sourceward._tables.levels import factorize
from sourceward._tables.schema import Schema
from sourceward._tables.table import Table

MAX_LABELS = 1_000_000
MAX_USED_LABELS = 20_000
_WHERE = "the labelled rows"


@dataclasses.dataclass(frozen=True)
class GivenLabels:
    rows: Table
    y: Any
    groups: Any
    weights: Any

    def encoded(self, output: Output, seed: int) -> Labelled:
        n_rows = self.rows.n_rows
        weights = np.ones(n_rows) if self.weights is None else checked_weights(self.weights)
        groups = np.arange(n_rows) if self.groups is None else factorize(self.groups).codes
        # A row of no group is a group of its own.
        groups = np.where(groups < 0, n_rows + np.arange(n_rows), groups)
        used = np.flatnonzero(weights > 0)
        if len(used) > MAX_USED_LABELS:
            used = np.sort(np.random.default_rng(seed).choice(used, MAX_USED_LABELS, replace=False))
        scaled = weights / weights[used].mean() if len(used) else weights
        outcomes = Outcomes(encode_outcomes(self.y, output), scaled, groups)
        return Labelled(self.rows.take(used), outcomes.take(used))


@dataclasses.dataclass(frozen=True)
class LabelArguments:
    """`y`, `groups` and `weights` are each an array, or the name of a column of `rows`."""

    rows: Any
    y: Any
    groups: Any
    weights: Any

    @staticmethod
    def of(labeled: Any, groups: Any, weights: Any) -> "LabelArguments | None":
        if labeled is None:
            if groups is not None or weights is not None:
                raise InputError(
                    "`groups=` and `sample_weight=` describe labelled rows, so they need "
                    "`labeled=(rows, y)`."
                )
            return None
        if not (isinstance(labeled, tuple | list) and len(labeled) == 2):
            raise InputTypeError("labeled must be a pair (rows, y); y may be a column's name.")
        return LabelArguments(labeled[0], labeled[1], groups, weights)

    @property
    def column_names(self) -> list[str]:
        return [given for given in (self.y, self.groups, self.weights) if isinstance(given, str)]

    def read(self, request: Request, schema: Schema) -> GivenLabels:
        """`schema` is that of the rows as they arrive."""
        tables = self._tables(request.but(columns=schema.names, types=schema.types), schema)
        rows = concatenate([t.matched(schema, _WHERE).compact(schema) for t in tables], schema)

        def values(role: str, given: Any) -> Any:
            found = column_values(tables, given) if isinstance(given, str) else np.asarray(given)
            if found.shape[:1] != (rows.n_rows,):
                raise InputError(
                    f"There are {rows.n_rows:,} labelled rows, but {role} of shape {found.shape}."
                )
            if role == "groups" and found.ndim > 1:
                raise InputError("groups takes one value a row. Join its columns into one.")
            return found

        groups = None if self.groups is None else values("groups", self.groups)
        weights = None if self.weights is None else values("weights", self.weights)
        return GivenLabels(rows, values("labels", self.y), groups, weights)

    def _tables(self, request: Request, schema: Schema) -> list[Table]:
        data = self.rows
        if is_spark(data):
            from sourceward._tables.spark import collected, on_the_sessions_clock

            data = collected(on_the_sessions_clock(data.limit(MAX_LABELS + 1), schema))
        tables, n_rows = [], 0
        for table in Batches(data, request.but(also=self.column_names)):
            require_columns(self.column_names, table.names, _WHERE)
            tables.append(table)
            if (n_rows := n_rows + table.n_rows) > MAX_LABELS:
                raise InputError(f"There are over {MAX_LABELS:,} labelled rows. Give a sample.")
        if not n_rows:
            raise InputError("There are no labelled rows. Add some, or leave the labels out.")
        return tables


def column_values(tables: list[Table], name: str) -> Any:
    return np.concatenate([_cells(table, name) for table in tables])


def _cells(table: Table, name: str) -> Any:
    column = table.column_type(name)
    if column.dtype == "bool" and (levels := table.levels(name)).codes.min(initial=0) >= 0:
        return np.array([level == "True" for level in levels.names], dtype=bool)[levels.codes]
    values = numpy_column(table.column(column), column)
    whole = values.dtype.kind == "f" and np.isfinite(values).all() and not (values % 1).any()
    return values.astype(np.int64) if whole else values

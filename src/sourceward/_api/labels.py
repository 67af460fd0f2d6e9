"""Read the `labeled` argument."""

import dataclasses
from typing import Any

import numpy as np

from sourceward._choice.labelled import Labelled, Outcomes, encode_outcomes
from sourceward._errors import InputError, InputTypeError, require_columns
from sourceward._models.outputs import Output
from sourceward._profiles.domain import checked_weights, is_spark, request_like, tables_of
from sourceward._profiles.profile import Profile
from sourceward._tables.building import numpy_column
from sourceward._tables.levels import factorize
from sourceward._tables.table import Table, concatenate

MAX_LABELS = 1_000_000
MAX_USED_LABELS = 20_000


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


def split_labeled(labeled: Any) -> tuple[Any, Any]:
    if not (isinstance(labeled, tuple | list) and len(labeled) == 2):
        raise InputTypeError("labeled must be a pair (rows, y), where y may be a column's name.")
    return labeled[0], labeled[1]


def read_labels(labeled: Any, groups: Any, weights: Any, source: Profile) -> GivenLabels:
    data, y = split_labeled(labeled)
    given = {"labels": y, "groups": groups, "weights": weights}
    named = [value for value in given.values() if isinstance(value, str)]
    schema, known = source.schema, request_like(source, "labelled rows").expected
    data = data.limit(MAX_LABELS + 1).toArrow() if is_spark(data) else data
    tables: list[Table] = []
    for table in tables_of(data, dataclasses.replace(known, also=named)):
        require_columns(named, table.names, "the labelled rows")
        tables.append(table)
        if sum(part.n_rows for part in tables) > MAX_LABELS:
            raise InputError(f"There are over {MAX_LABELS:,} labelled rows. Give a sample of them.")
    if not sum(table.n_rows for table in tables):
        raise InputError("There are no labelled rows. Add some, or leave the labels out.")
    rows = concatenate(
        [t.matched(schema, "the labelled rows").compact(schema) for t in tables], schema
    )
    for role, value in given.items():
        if value is not None:
            given[role] = (
                column_values(tables, value) if isinstance(value, str) else np.asarray(value)
            )
            if given[role].shape[:1] != (rows.n_rows,):
                raise InputError(
                    f"There are {rows.n_rows:,} labelled rows, "
                    f"but {role} of shape {given[role].shape}."
                )
    return GivenLabels(rows, *given.values())


def column_values(tables: list[Table], name: str) -> Any:
    return np.concatenate([_cells(table, name) for table in tables])


def _cells(table: Table, name: str) -> Any:
    column = table.column_type(name)
    if column.dtype == "bool" and (levels := table.levels(name)).codes.min(initial=0) >= 0:
        return np.array([level == "True" for level in levels.names], dtype=bool)[levels.codes]
    values = numpy_column(table.column(column), column)
    whole = values.dtype.kind == "f" and np.isfinite(values).all() and not (values % 1).any()
    return values.astype(np.int64) if whole else values

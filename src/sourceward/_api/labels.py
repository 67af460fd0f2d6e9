"""Read the `labeled` argument."""

import dataclasses
from typing import Any

import numpy as np

from sourceward._data import checked_weights, concatenate, paired
from sourceward._data.domain import Domain
from sourceward._data.levels import factorize
from sourceward._data.request import Carried, Request, column_cells
from sourceward._data.schema import Schema
from sourceward._data.table import Table
from sourceward._errors import InputError, InputTypeError, require_columns
from sourceward._fit.labelled import Labelled, Outcomes, as_scores, encode_outcomes
from sourceward._io.inputs import Batches, is_spark
from sourceward._models.outputs import Output

MAX_LABELS = 1_000_000
_WHERE = "the labelled rows"


@dataclasses.dataclass(frozen=True)
class GivenLabels:
    rows: Table
    y: Any
    groups: Any
    weights: Any
    carried: Any = None

    def outcomes(self, output: Output) -> Outcomes:
        n_rows = self.rows.n_rows
        weights = np.ones(n_rows) if self.weights is None else checked_weights(self.weights)
        groups = np.arange(n_rows) if self.groups is None else factorize(self.groups).codes
        # A row of no group is a group of its own.
        groups = np.where(groups < 0, n_rows + np.arange(n_rows), groups)
        return Outcomes(encode_outcomes(self.y, output), weights, groups)

    def encoded(self, output: Output, seed: int) -> Labelled:
        """What is carried is taken for the rows' times."""
        outcomes = self.outcomes(output)
        used = outcomes.sample(np.arange(len(outcomes)), seed)
        return Labelled(self.rows, outcomes, self.carried).take(used)


@dataclasses.dataclass(frozen=True)
class LabelArguments:
    """`y`, `groups` and `weights` are each an array, or the name of a column of `rows`."""

    rows: Any
    y: Any
    groups: Any
    weights: Any
    carried: Carried | None = None

    @staticmethod
    def of(
        labeled: Any, groups: Any, weights: Any, carried: Carried | None
    ) -> "LabelArguments | None":
        if labeled is None:
            if groups is not None or weights is not None:
                raise InputError(
                    "`groups=` and `sample_weight=` describe labelled rows, so they need "
                    "`labeled=(rows, y)`."
                )
            return None
        if not (isinstance(labeled, tuple | list) and len(labeled) == 2):
            raise InputTypeError("labeled must be a pair (rows, y); y may be a column's name.")
        return LabelArguments(labeled[0], labeled[1], groups, weights, carried)

    @property
    def column_names(self) -> list[str]:
        return [given for given in (self.y, self.groups, self.weights) if isinstance(given, str)]

    def read(self, request: Request, schema: Schema) -> GivenLabels:
        """`schema` is that of the rows as they arrive."""
        tables = self._tables(request.but(columns=schema.names, types=schema.types), schema)
        beside = self._carried(tables)
        rows = concatenate([t.matched(schema, _WHERE).compact(schema) for t in tables], schema)

        def values(role: str, given: Any) -> Any:
            is_named = isinstance(given, str)
            found = (
                column_values(tables, given)
                if is_named
                else np.asarray(paired(self.rows, given, role))
            )
            if found.shape[:1] != (rows.n_rows,):
                raise InputError(
                    f"There are {rows.n_rows:,} labelled rows, but {role} of shape {found.shape}."
                )
            if role == "groups" and found.ndim > 1:
                raise InputError("groups takes one value a row. Join its columns into one.")
            return found

        groups = None if self.groups is None else values("groups", self.groups)
        weights = None if self.weights is None else values("weights", self.weights)
        if self.y is None:
            raise InputError(
                "The labels are None. Give an outcome for each row, or its column's name."
            )
        y = values("labels", self.y)
        fix = (
            "Give only the rows whose outcome is known, as with `rows[y.notna()]` and `y.dropna()`."
        )
        _refuse_missing_labels(y, "labels", fix)
        return GivenLabels(rows, y, groups, weights, beside)

    def _carried(self, tables: list[Table]) -> Any:
        if self.carried is None:
            return None
        starts = np.cumsum([0, *(table.n_rows for table in tables)])
        self.carried.check_count(starts[-1], _WHERE)
        return np.concatenate(
            [self.carried.of(t, at, _WHERE) for t, at in zip(tables, starts, strict=False)]
        )

    def _tables(self, request: Request, schema: Schema) -> list[Table]:
        data = self.rows
        if is_spark(data):
            from sourceward._io.spark import collected, on_the_sessions_clock

            data = collected(on_the_sessions_clock(data.limit(MAX_LABELS + 1), schema))
        tables, n_rows = [], 0
        also = [*self.column_names, *(self.carried.columns if self.carried else ())]
        for table in Batches(data, request.but(also=also)):
            require_columns(self.column_names, table.names, _WHERE)
            tables.append(table)
            if (n_rows := n_rows + table.n_rows) > MAX_LABELS:
                raise InputError(f"There are over {MAX_LABELS:,} labelled rows. Give a sample.")
        if not n_rows:
            raise InputError("There are no labelled rows. Add some, or leave the labels out.")
        return tables


def _refuse_missing_labels(y: Any, role: str, fix: str) -> None:
    import pandas as pd

    is_missing = pd.isna(y).reshape(len(y), -1).any(axis=1)
    if count := np.count_nonzero(is_missing):
        raise InputError(f"{count:,} of the {len(y):,} {role} are missing. {fix}")


def column_values(tables: list[Table], name: str) -> Any:
    return np.concatenate([column_cells(table, name) for table in tables])


def source_label_argument(source: Any, given: Any) -> Carried | None:
    if given is None or isinstance(given, str):
        return None if given is None else Carried("source_labels", given)
    if not (values := np.asarray(paired(source, given, "source's labels"))).ndim:
        raise InputTypeError("`source_labels=` takes a column's name, or an outcome for each row.")
    return Carried("source_labels", values)


def with_encoded_labels(source: Domain, output: Output) -> Domain:
    if source.carried is None:
        raise InputError(
            "`source_labels=` needs the source's rows, which a profile does not hold. Give those."
        )
    fix = "Leave their rows out of the source, or leave out `source_labels=`."
    _refuse_missing_labels(source.carried, "source's labels that were sampled", fix)
    try:
        y = as_scores(encode_outcomes(source.carried, output), output)
    except InputError as error:
        raise InputError(f"`source_labels=` cannot be used. {error}") from error
    return dataclasses.replace(source, carried=y)

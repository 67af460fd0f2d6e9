"""Rows as one numeric matrix, in which zero means absent, and the saved form of a model of it."""

from typing import Any

import numpy as np
import scipy.sparse
from msgspec.structs import replace

from sourceward._data.column_profile import LevelProfile, profile_levels
from sourceward._data.levels import by_key, level_key, positions
from sourceward._data.matrices import MatrixTable
from sourceward._data.privacy import Privacy
from sourceward._data.schema import ColumnType, Name, Schema
from sourceward._data.table import Table
from sourceward._data.table_profile import TableProfile, conform
from sourceward._errors import AbsentColumnError, InputError, listed, warn
from sourceward._value import Floats, Scalar, Value, require

MAX_ENCODED_LEVELS = 1_000


class Encoding(Value, frozen=True):
    """Numbers stay as they are, and each of a category's `levels` becomes an indicator.

    Columns that are neither have no levels, and give no feature.
    """

    schema: Schema
    levels: tuple[tuple[str, ...] | None, ...]

    def __post_init__(self) -> None:
        numbers = [column.kind == "number" for column in self.schema.columns]
        require(numbers == [levels is None for levels in self.levels], "levels do not match")

    @property
    def feature_names(self) -> list[Name]:
        return [
            feature
            for name, levels in zip(self.schema.names, self.levels, strict=True)
            for feature in ([name] if levels is None else [f"{name}={level}" for level in levels])
        ]

    @property
    def known_levels(self) -> dict[Name, tuple[str, ...]]:
        return {n: names for n, names in zip(self.schema.names, self.levels, strict=True) if names}

    @property
    def owners(self) -> list[Name]:
        """The column that each feature comes from."""
        counts = [1 if levels is None else len(levels) for levels in self.levels]
        return [n for n, count in zip(self.schema.names, counts, strict=True) for _ in range(count)]

    def matrix(self, table: Table, where: str) -> Any:
        """Dense or CSR floats. It may share memory with the table, so never write to it."""
        try:
            table = table.matched(self.schema, where)
        except AbsentColumnError as error:
            raise InputError(f"{error} If it is not collected, add it with empty cells.") from None
        if all(levels is None for levels in self.levels):
            if isinstance(table, MatrixTable) and table.matrix.dtype.kind in "fiub":
                return _absent_as_zero(table.matrix, table.names)
            return _absent_as_zero(
                np.column_stack([table.floats(n) for n in self.schema.names]), self.schema.names
            )
        parts = []
        for name, levels in zip(self.schema.names, self.levels, strict=True):
            if levels is None:
                parts.append(
                    scipy.sparse.csr_array(_absent_as_zero(table.floats(name)[:, None], [name]))
                )
            elif levels:
                places = table.feature_levels(name, self.schema).places(positions(levels), -1, -1)
                rows = np.flatnonzero(places >= 0)
                shape = table.n_rows, len(levels)
                parts.append(
                    scipy.sparse.csr_array((np.ones(len(rows)), (rows, places[rows])), shape)
                )
        return scipy.sparse.hstack(parts, format="csr")

    def presence_in(self, profile: TableProfile) -> Floats:
        """Each feature's share of cells that are neither zero nor missing."""
        profile = conform(profile, self.schema, "the target")
        shares: list[Any] = []
        for name, levels in zip(self.schema.names, self.levels, strict=True):
            summary = profile[name]
            if levels is None:
                shares.append([summary.total - summary.weights[summary.values == 0].sum()])
            elif levels and summary.is_mostly_unlisted:
                raise InputError(
                    f"The target's profile left out the levels of {name!r}, which look like "
                    "identifiers. Give the target as rows."
                )
            elif levels:
                shares.append(_weights_of(levels, summary))
        return np.concatenate(shares) / profile.weight


def _weights_of(levels: tuple[str, ...], summary: LevelProfile) -> Floats:
    """A profile is made knowing no source, so spellings are forgiven here, as a file's are."""
    known, position = by_key(levels, level_key), positions(levels)
    names = (n if n in position else known.get(level_key(n), n) for n in summary.names)
    places = np.array([position.get(name, len(levels)) for name in names], dtype=np.intp)
    return np.bincount(places, summary.weights, len(levels) + 1)[:-1].astype(np.float64)


def fit_encoding(table: Table, categorical: list[Name]) -> Encoding:
    schema = table.schema()
    schema = schema.declare(categorical, {}) if categorical else schema
    levels = [_encoded_levels(table, column) for column in schema.columns]
    unused = [name for name, names in zip(schema.names, levels, strict=True) if names == ()]
    if len(unused) == len(levels):
        raise InputError("No column holds numbers or categories, so nothing can be learned.")
    if unused:
        warn(f"Column {listed(unused)} is not used: it is empty, or holds times, ids or lists.")
    columns = tuple(replace(column, levels=None) for column in schema.columns)
    return Encoding(replace(schema, columns=columns), tuple(levels))


def _encoded_levels(table: Table, column: ColumnType) -> tuple[str, ...] | None:
    if column.kind != "category":
        return None if column.kind == "number" else ()
    summary = profile_levels(table.levels(column.name))
    if summary.looks_like_identifiers(table.n_rows):
        return ()
    # The names are saved with the weights, so a level that could name a person is no feature.
    profile = TableProfile(Schema("pandas", (column,)), (summary,), *[table.n_rows] * 3)
    return Privacy([profile]).summary(profile, column.name).compressed(MAX_ENCODED_LEVELS).names


def magnitudes(matrix: Any, power: int) -> Any:
    """|cells| to a power: 0 marks those that are present. A sparse result shares the indices."""
    cells = matrix.data if scipy.sparse.issparse(matrix) else matrix
    raised = np.square(cells) if power == 2 else np.abs(cells if power else np.sign(cells))
    if scipy.sparse.issparse(matrix):
        return scipy.sparse.csr_array((raised, matrix.indices, matrix.indptr), matrix.shape)
    return raised


def _absent_as_zero(matrix: Any, names: list[Name]) -> Any:
    is_sparse = scipy.sparse.issparse(matrix)
    matrix = (
        scipy.sparse.csr_array(matrix, dtype=np.float64)
        if is_sparse
        else np.asarray(matrix, np.float64)
    )
    if np.isfinite((matrix.data if is_sparse else matrix).sum()) and (
        not is_sparse or matrix.has_canonical_format
    ):
        return matrix
    matrix = matrix.copy()
    if is_sparse:
        matrix.sum_duplicates()
    cells = matrix.data if is_sparse else matrix
    if np.isinf(cells).any():
        at = matrix.indices[np.isinf(cells)][0] if is_sparse else np.argwhere(np.isinf(cells))[0, 1]
        raise InputError(
            f"Column {names[at]!r} holds infinity. Replace it with NaN or a finite number."
        )
    cells[np.isnan(cells)] = 0
    return matrix


class LinearModel(Value, frozen=True):
    """`settings` are the constructor's arguments; those that are dicts are in `mappings`."""

    encoding: Encoding
    classes: tuple[Scalar, ...]
    weights: Floats
    intercepts: Floats
    absence_rates: Floats
    shrinkage: Floats
    n_iter: int
    settings: dict[str, Scalar | list[Scalar] | None]
    mappings: dict[str, list[tuple[Scalar, float]]]

    def __post_init__(self) -> None:
        n_features, n_classes = len(self.encoding.feature_names), len(self.classes)
        require(
            n_classes > 1 and len(self.intercepts) == (1 if n_classes == 2 else n_classes),
            "classes do not match",
        )
        require(len(self.weights) == n_features * len(self.intercepts), "lengths differ")
        require(len(self.absence_rates) == len(self.shrinkage) == n_features, "lengths differ")

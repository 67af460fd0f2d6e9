"""The joint methods that the transport paper compares with. They move all number columns at once.

Both have `TransportMap`'s `fit` and `transform`, and leave categorical columns as they are.
"""

import warnings
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, OneToOneFeatureMixin, TransformerMixin

from sourceward._data import as_table
from sourceward._data.table import Table
from sourceward._errors import InputError, InputTypeError, check_choice
from sourceward._estimators import record_columns, require_fitted
from sourceward._io.inputs import Profile
from sourceward._value import Floats

__all__ = ["CORAL", "JointTransport"]

_MAX_COLUMNS = 10_000
_MAX_PAIRS = 25_000_000


class _JointMap(OneToOneFeatureMixin, TransformerMixin, BaseEstimator):  # type: ignore[misc]
    def fit(self, X: Any, y: Any = None, *, X_target: Any = None) -> Self:
        """Fit the map from the target onto the source.

        Parameters
        ----------
        X : table
            The source's rows.
        y : ignored
        X_target : table, optional
            Unlabelled rows of the target. Without them, nothing is adapted.

        Returns
        -------
        self
        """
        source = self._table(X)
        self._schema = source.schema()
        self._columns = [column.name for column in self._schema.columns if column.kind == "number"]
        self._adapts = X_target is not None and bool(self._columns)
        target = self._table(X if X_target is None else X_target).matched(
            self._schema, "the target"
        )
        if min(source.n_rows, target.n_rows) < 1 + self._adapts:
            raise InputError("Each domain needs at least 2 rows.")
        if self._adapts:
            self._check_size(source.n_rows, target.n_rows)
            old, new = self._filled(source)[0], self._filled(target)[0]
            self._target_means = new.mean(axis=0)
            self._fit(old, new)
        record_columns(self, self._schema)
        return self

    def transform(self, X: Any) -> Any:
        """Map rows of the target.

        Parameters
        ----------
        X : table
            Rows of the target. A missing cell counts as its column's mean, and stays missing.

        Returns
        -------
        table
        """
        require_fitted(self)
        table = self._table(X).matched(self._schema, "the rows")
        if self._adapts:
            rows, missing = self._filled(table, self._target_means)
            mapped = np.where(missing, np.nan, self._map(rows))
            table = table.with_columns(dict(zip(self._columns, mapped.T, strict=True)))
        return table.native(self._schema)

    def fit_transform(self, X: Any, y: Any = None, *, X_target: Any = None) -> Any:
        """Fit, and return the source's rows unchanged, since the model should see them as they are.

        Parameters
        ----------
        X, y, X_target
            As for `fit`.

        Returns
        -------
        table
        """
        return self._table(X).native(self.fit(X, y, X_target=X_target)._schema)

    def _table(self, rows: Any) -> Table:
        if isinstance(rows, Profile) or (table := as_table(rows)).container == "sparse":
            raise InputTypeError(
                f"{type(self).__name__} needs dense rows, not a profile or sparse data."
            )
        return table

    def _filled(self, table: Table, means: Floats | None = None) -> tuple[Floats, Any]:
        table = table.by_column()
        rows = np.array([table.floats(name) for name in self._columns]).T
        missing = ~np.isfinite(rows)
        if means is None:
            means = np.where(missing, 0, rows).sum(axis=0) / np.maximum((~missing).sum(axis=0), 1)
        return np.where(missing, means, rows), missing

    def _check_size(self, source_rows: int, target_rows: int) -> None:
        if len(self._columns) > _MAX_COLUMNS:
            raise InputError(
                f"There are {len(self._columns):,} number columns; the limit is {_MAX_COLUMNS:,}."
            )

    def _fit(self, source: Floats, target: Floats) -> None:
        raise NotImplementedError

    def _map(self, rows: Floats) -> Floats:
        raise NotImplementedError

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = True
        return tags


class CORAL(_JointMap):
    """Standardise the target, whiten it, and give it the source's correlations, scales and means.

    Limited to 10,000 number columns.

    Parameters
    ----------
    regularization : float
        Added to the diagonal of both correlation matrices. With 0, as in the paper, directions
        in which the target did not vary are dropped.
    """

    def __init__(self, *, regularization: float = 0.0) -> None:
        self.regularization = regularization

    def _fit(self, source: Floats, target: Floats) -> None:
        if not self.regularization >= 0:
            raise InputError(f"regularization must not be negative; got {self.regularization!r}.")
        self._source = _Shape(source, self.regularization)
        self._target = _Shape(target, self.regularization)

    def _map(self, rows: Floats) -> Floats:
        white = self._target.times_power((rows - self._target.means) / self._target.scales, -0.5)
        return self._source.times_power(white, 0.5) * self._source.scales + self._source.means


class _Shape:
    """A domain's means, scales and regularised correlations, the last by its principal axes."""

    def __init__(self, rows: Floats, floor: float) -> None:
        self.means, deviations = rows.mean(axis=0), rows.std(axis=0)
        self.scales = np.where(deviations > 1e-12 * np.abs(self.means), deviations, 1.0)
        standard = (rows - self.means) / self.scales / np.sqrt(len(rows) - 1)
        wide = rows.shape[1] > len(rows)
        variances, vectors = np.linalg.eigh(
            standard @ standard.T if wide else standard.T @ standard
        )
        kept = variances > 1e-12 * max(variances[-1], 1.0)
        self._variances, self._floor = variances[kept], floor
        self._axes = (
            standard.T @ vectors[:, kept] / np.sqrt(variances[kept]) if wide else vectors[:, kept]
        )

    def times_power(self, rows: Floats, power: float) -> Floats:
        elsewhere = self._floor**power if self._floor else 0.0
        beyond_floor = (self._variances + self._floor) ** power - elsewhere
        return rows * elsewhere + (rows @ self._axes * beyond_floor) @ self._axes.T


class JointTransport(_JointMap):
    """Optimal transport between whole rows, at squared Euclidean cost, by POT.

    A fitted target row goes to the barycentre of the source rows that it is coupled with. Any
    other row moves as its nearest fitted row does. Source rows times target rows is limited to
    25 million.

    Parameters
    ----------
    method : {"exact", "sinkhorn"}
    regularization : float
        Sinkhorn's entropy weight, as a share of the mean cost.
    """

    def __init__(self, *, method: str = "exact", regularization: float = 0.02) -> None:
        self.method = method
        self.regularization = regularization

    def _check_size(self, source_rows: int, target_rows: int) -> None:
        if source_rows * target_rows > _MAX_PAIRS:
            raise InputError(
                f"{source_rows:,} by {target_rows:,} rows is over the limit of {_MAX_PAIRS:,} "
                "pairs. Fit on samples, or use TransportMap."
            )

    def _fit(self, source: Floats, target: Floats) -> None:
        check_choice("method", self.method, ("exact", "sinkhorn"))
        import ot

        cost, masses = ot.dist(target, source), (ot.unif(len(target)), ot.unif(len(source)))
        cost /= cost.mean() or 1.0
        with warnings.catch_warnings(action="ignore"):  # The marginals are checked instead.
            if self.method == "exact":
                plan = ot.emd(*masses, cost, numItermax=10**8)
            else:
                # Row and column minima do not change the plan, and would underflow the kernel.
                cost -= cost.min(axis=1, keepdims=True)
                plan = ot.sinkhorn(
                    *masses,
                    cost - cost.min(axis=0),
                    self.regularization,
                    numItermax=5_000,
                    stopThr=1e-7,
                )
        if not all(np.abs(plan.sum(axis=1 - side) - masses[side]).sum() < 1e-2 for side in (0, 1)):
            raise InputError(
                "The transport solver did not converge. Raise regularization, or scale the columns."
            )
        self._anchors = target
        self._moves = plan @ source / plan.sum(axis=1, keepdims=True) - target

    def _map(self, rows: Floats) -> Floats:
        from sklearn.metrics import pairwise_distances_argmin

        return (
            rows + self._moves[pairwise_distances_argmin(rows, self._anchors)]
            if len(rows)
            else rows
        )

"""The expected loss of a linear model whose features are corrupted, minimised by L-BFGS.

A transfer distribution says what a present source cell may turn into in the target. Every one
leaves zero at zero, which keeps the cost linear in the non-zeros. With absence rate q, all but the
empirical one have dropout's odds q / (1 - q) as their relative variance.

Weights have a row for each feature, and a column for each class, or one column if there are two.
Each loss returns the weighted sum over rows, then its gradients in weights and intercepts.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse
from scipy.optimize import minimize
from scipy.special import expit

from sourceward._classifiers.encoding import magnitudes
from sourceward._value import Floats

RATIO_RANKS = (np.arange(8) + 0.5) / 8
# Laplace's cumulant is infinite past a point. From this far towards it, it goes on as a parabola.
_LAPLACE_EDGE = 0.9

Result = tuple[float, Floats, Floats]
PAIRS_AT_ONCE = 16


class Transfer(ABC):
    """A cell x of feature m becomes `bias[m]` times a variable with mean x and variance
    `dispersion[m] * |x| ** power`. `bias` is 1 if rescaled, and 0 where the feature is gone.
    """

    power = 2

    def __init__(self, rates: Floats, rescale: bool) -> None:
        gone = rates >= 1
        self.kept = np.where(gone, 1.0, 1 - rates)
        self.dispersion = 1 / self.kept - 1
        self.bias = np.where(gone, 0.0, 1.0 if rescale else self.kept)

    @abstractmethod
    def cumulant(self, t: Floats, x: Floats, features: Any) -> tuple[Floats, Floats]:
        """log E exp(t * variable) for each cell, and its derivative in t."""


class Dropout(Transfer):
    def cumulant(self, t: Floats, x: Floats, features: Any) -> tuple[Floats, Floats]:
        kept = self.kept[features]
        present = np.log(kept) + t * x / kept
        with np.errstate(divide="ignore"):
            value = np.logaddexp(np.log1p(-kept), present)
        return value, np.exp(present - value) * x / kept


class Gaussian(Transfer):
    def cumulant(self, t: Floats, x: Floats, features: Any) -> tuple[Floats, Floats]:
        variance = self.dispersion[features] * x**2
        return t * x + variance * t**2 / 2, x + variance * t


class Laplace(Transfer):
    def cumulant(self, t: Floats, x: Floats, features: Any) -> tuple[Floats, Floats]:
        variance = self.dispersion[features] * x**2
        reach = variance * t**2 / 2
        inside = np.minimum(reach, _LAPLACE_EDGE)
        value = t * x - np.log1p(-inside) + (reach - inside) / (1 - inside)
        return value, x + variance * t / (1 - inside)


class Poisson(Transfer):
    """Counts, as in a text of another length: dispersion * Poisson(x / dispersion)."""

    power = 1

    def cumulant(self, t: Floats, x: Floats, features: Any) -> tuple[Floats, Floats]:
        jump = np.maximum(self.dispersion[features], 1e-12) * np.sign(x + (x == 0))
        # Past this exponent it goes on in a straight line, so that a line search cannot overflow.
        exponent = np.minimum(t * jump, 30)
        slope = x * np.exp(exponent)
        return x / jump * np.expm1(exponent) + slope * (t - exponent / jump), slope


class Empirical(Dropout):
    """Dropout, and a cell that stays is multiplied by one of the feature's observed `ratios`."""

    def __init__(self, rates: Floats, rescale: bool, ratios: Floats) -> None:
        super().__init__(rates, rescale)
        mean = ratios.mean(axis=0)
        self._ratios = ratios / mean
        self.dispersion = np.square(self._ratios).mean(axis=0) / self.kept - 1
        self.bias = self.bias * (1.0 if rescale else mean)

    def cumulant(self, t: Floats, x: Floats, features: Any) -> tuple[Floats, Floats]:
        value, slope = np.full(len(x), -np.inf), np.zeros(len(x))
        for ratios in self._ratios:
            part, part_slope = super().cumulant(t, x * ratios[features], features)
            total = np.logaddexp(value, part)
            value, slope = total, slope * np.exp(value - total) + part_slope * np.exp(part - total)
        return value - np.log(len(self._ratios)), slope


TRANSFERS: dict[str, Any] = {
    "dropout": Dropout,
    "gaussian": Gaussian,
    "laplace": Laplace,
    "poisson": Poisson,
    "empirical": Empirical,
}


def size_ratios(source: Any, target: Any) -> Floats:
    """For each feature, the target's over the source's quantiles of present cells' sizes."""
    old, new = _size_quantiles(source), _size_quantiles(target)
    return np.where((old > 0) & (new > 0), new, 1.0) / np.where((old > 0) & (new > 0), old, 1.0)


def _size_quantiles(matrix: Any) -> Floats:
    by_column = scipy.sparse.csc_array(matrix, copy=True)
    by_column.eliminate_zeros()
    counts, sizes = np.diff(by_column.indptr), np.abs(by_column.data)
    ordered = np.append(sizes[np.lexsort((sizes, np.repeat(np.arange(len(counts)), counts)))], 0)
    at = by_column.indptr[:-1] + (RATIO_RANKS[:, None] * counts).astype(np.intp)
    return np.where(counts > 0, ordered[at], 0.0)


@dataclass(frozen=True)
class Training:
    X: Any
    y: Any
    n_classes: int
    row_weights: Floats

    @cached_property
    def indicators(self) -> Floats:
        every = self.y[:, None] == np.arange(self.n_classes)
        return (every[:, 1:] if self.n_classes == 2 else every).astype(np.float64)

    @cached_property
    def squares(self) -> Any:
        return magnitudes(self.X, 2)

    @cached_property
    def cells(self) -> Any:
        return scipy.sparse.coo_array(self.X)


class Objective:
    def __init__(self, training: Training, transfer: Transfer) -> None:
        self._training, self._transfer = training, transfer
        self._bias = transfer.bias[:, None]
        self._dispersion = (transfer.dispersion * transfer.bias**2)[:, None]
        self._is_noisy = bool(self._dispersion.any())

    @cached_property
    def _sizes(self) -> Any:
        return (
            self._training.squares if self._transfer.power == 2 else magnitudes(self._training.X, 1)
        )

    @cached_property
    def noise_curvature(self) -> Floats:
        """The sum over rows of each feature's variance."""
        return (self._sizes.T @ self._training.row_weights) * self._dispersion[:, 0]

    def squared(self, weights: Floats, intercepts: Floats) -> Result:
        """Exact: half the squared error against labels of -1 and 1."""
        X, row_weights = self._training.X, self._training.row_weights[:, None]
        errors = X @ (weights * self._bias) + intercepts - (2 * self._training.indicators - 1)
        pull, penalty = row_weights * errors, self.noise_curvature[:, None] * weights
        value = (np.vdot(pull, errors) + np.vdot(penalty, weights)) / 2
        return float(value), (X.T @ pull) * self._bias + penalty, pull.sum(axis=0)

    def quadratic(self, weights: Floats, intercepts: Floats) -> Result:
        """The log loss, expanded to second order in the noise.

        Arrays here have a row for each class, since sums over classes are then contiguous.
        """
        X, row_weights, truth = self._training.X, self._training.row_weights, self._truth
        margins = np.ascontiguousarray((weights * self._bias).T @ X.T) + intercepts[:, None]
        if len(margins) == 1:
            chances = expit(margins)
            normaliser = np.maximum(margins, 0) - np.log(np.maximum(chances, 1 - chances))
        else:
            peak = margins.max(axis=0)
            chances = np.exp(margins - peak)
            total = chances.sum(axis=0)
            chances /= total
            normaliser = peak + np.log(total)
        value = normaliser.ravel() @ row_weights - np.vdot(margins, truth)
        slopes, direct = chances * row_weights - truth, np.zeros(1)
        if self._is_noisy:
            noise = self._binary_noise if len(margins) == 1 else self._multinomial_noise
            penalty, direct = noise(weights, chances, slopes)
            value += penalty
        return float(value), (slopes @ X).T * self._bias + direct, slopes.sum(axis=1)

    @cached_property
    def _truth(self) -> Floats:
        return np.ascontiguousarray(self._training.indicators.T) * self._training.row_weights

    def _binary_noise(self, weights: Floats, chances: Floats, slopes: Floats) -> tuple[float, Any]:
        """The penalty and its direct gradient. Its gradient in the margins is added to `slopes`."""
        curvature = chances * (1 - chances) * self._training.row_weights
        penalty = curvature * ((self._dispersion * weights**2 / 2).T @ self._sizes.T)
        slopes += penalty * (1 - 2 * chances)
        return float(penalty.sum()), (curvature @ self._sizes).T * self._dispersion * weights

    def _multinomial_noise(
        self, weights: Floats, chances: Floats, slopes: Floats
    ) -> tuple[float, Any]:
        """Each pair of classes costs p_k p_l times half the variance of their margins' gap."""
        involved, direct = np.zeros_like(chances), np.zeros_like(weights)
        classes, weighted = np.eye(len(chances)), chances * self._training.row_weights
        pairs = np.array(np.triu_indices(len(chances), 1))
        for first, second in np.array_split(pairs, 1 + pairs.shape[1] // PAIRS_AT_ONCE, axis=1):
            contrasts = classes[first] - classes[second]
            gaps, both = weights @ contrasts.T, weighted[first]
            for row, other in zip(both, second, strict=True):
                row *= chances[other]
            direct += ((both @ self._sizes).T * self._dispersion * gaps) @ contrasts
            both *= (self._dispersion * gaps**2 / 2).T @ self._sizes.T
            involved += np.abs(contrasts).T @ both
        twice = involved.sum(axis=0)
        slopes += involved
        slopes -= chances * twice
        return float(twice.sum() / 2), direct

    def bound(self, weights: Floats, intercepts: Floats) -> Result:
        """Jensen's convex upper bound: log of the classes' summed E exp(margin - true margin)."""
        training, cells, binary = self._training, self._training.cells, weights.shape[1] == 1
        if binary:
            weights, intercepts = np.c_[np.zeros(len(weights)), weights], np.r_[0, intercepts]
        weights, y, n_rows = weights * self._bias, training.y, len(training.y)
        true_class = y[cells.row]
        exponents, parts = np.zeros((n_rows, training.n_classes)), []
        for step in range(1, training.n_classes):
            rival, rival_class = (
                (y + step) % training.n_classes,
                (true_class + step) % training.n_classes,
            )
            gaps = weights[cells.col, rival_class] - weights[cells.col, true_class]
            value, slope = self._transfer.cumulant(gaps, cells.data, cells.col)
            exponents[:, step] = (
                np.bincount(cells.row, value, n_rows) + intercepts[rival] - intercepts[y]
            )
            parts.append((rival, rival_class, slope))
        losses = np.logaddexp.reduce(exponents, axis=1)
        shares = np.exp(exponents - losses[:, None]) * training.row_weights[:, None]
        gradient, by_class = np.zeros(weights.size), np.zeros(training.n_classes)
        start = cells.col.astype(np.intp) * training.n_classes
        for (rival, rival_class, slope), share in zip(parts, shares.T[1:], strict=True):
            pull = share[cells.row] * slope
            gradient += np.bincount(start + rival_class, pull, weights.size)
            gradient -= np.bincount(start + true_class, pull, weights.size)
            by_class += np.bincount(rival, share, training.n_classes) - np.bincount(
                y, share, training.n_classes
            )
        kept = slice(int(binary), None)
        return (
            float(training.row_weights @ losses),
            (gradient.reshape(weights.shape) * self._bias)[:, kept],
            by_class[kept],
        )


class Solution(NamedTuple):
    """`shrinkage` is the share of each weight that absence takes, if features were independent."""

    weights: Floats
    intercepts: Floats
    shrinkage: Floats
    n_iter: int
    converged: bool


def solve(
    training: Training,
    transfer: Transfer,
    form: str,
    C: float,
    fit_intercept: bool,
    tol: float,
    max_iter: int,
) -> Solution:
    """Minimise the loss that `form` names, plus an L2 penalty on scikit-learn's scale of C.

    The solver sees features centred and of equal curvature, which saves most of its steps.
    """
    objective, total = Objective(training, transfer), training.row_weights.sum()
    evaluate, n_scores = getattr(objective, form), training.indicators.shape[1]
    means = transfer.bias * (training.X.T @ training.row_weights) / total * fit_intercept
    spread = transfer.bias**2 * (training.squares.T @ training.row_weights) - total * means**2
    typical = 1.0 if form == "squared" else 0.25 / np.sqrt(n_scores)
    plain = typical * np.maximum(spread, 0) + 1 / C
    curvature = plain + typical * objective.noise_curvature
    scales = np.where(transfer.bias > 0, np.sqrt(total / curvature), 0.0)[:, None]
    intercept_scale = fit_intercept / np.sqrt(typical)

    def unpack(point: Floats) -> tuple[Floats, Floats]:
        weights = point[n_scores:].reshape(-1, n_scores) * scales
        return weights, point[:n_scores] * intercept_scale - means @ weights

    def value_and_gradient(point: Floats) -> tuple[float, Floats]:
        weights, intercepts = unpack(point)
        value, by_weight, by_intercept = evaluate(weights, intercepts)
        by_weight = (by_weight + weights / C - np.outer(means, by_intercept)) * scales
        gradient = np.concatenate([by_intercept * intercept_scale, by_weight.ravel()])
        return (value + np.vdot(weights, weights) / (2 * C)) / total, gradient / total

    options = {"maxiter": max_iter, "gtol": tol, "ftol": tol**2 / 100, "maxls": 50}
    start = np.zeros((len(scales) + 1) * n_scores)
    result = minimize(value_and_gradient, start, jac=True, method="L-BFGS-B", options=options)
    shrinkage = np.where(transfer.bias > 0, 1 - plain / curvature, 1.0)
    return Solution(*unpack(result.x), shrinkage, int(result.nit), result.status != 1)

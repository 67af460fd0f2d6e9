"""The expected loss of a linear model under a transfer distribution, and its gradient.

Weights have a row for each feature, and a column for each class, or one column if there are two.
Each function returns the weighted sum over rows, then its gradients in weights and intercepts.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import scipy.sparse
from scipy.special import expit

from sourceward._classifiers.encoding import magnitudes
from sourceward._classifiers.transfers import Transfer
from sourceward._value import Floats

Result = tuple[float, Floats, Floats]
PAIRS_AT_ONCE = 16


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

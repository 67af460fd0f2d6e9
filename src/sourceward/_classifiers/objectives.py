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

from sourceward._classifiers.encoding import squared
from sourceward._classifiers.transfers import Transfer
from sourceward._saved import Floats

Result = tuple[float, Floats, Floats]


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
        return squared(self.X)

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
        return self._training.squares if self._transfer.power == 2 else squared(self._training.X, 1)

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
        """The log loss, expanded to second order in the noise."""
        X, truth, row_weights = (
            self._training.X,
            self._training.indicators,
            self._training.row_weights,
        )
        margins = X @ (weights * self._bias) + intercepts
        if margins.shape[1] == 1:
            chances = expit(margins)
            normaliser = np.maximum(margins, 0) - np.log(np.maximum(chances, 1 - chances))
        else:
            peak = margins.max(axis=1, keepdims=True)
            chances = np.exp(margins - peak)
            total = chances.sum(axis=1, keepdims=True)
            chances, normaliser = chances / total, peak + np.log(total)
        losses = normaliser[:, 0] - np.einsum("nk,nk->n", margins, truth)
        slopes, direct = chances - truth, np.zeros_like(weights)
        if self._is_noisy:
            add_noise = self._binary_noise if margins.shape[1] == 1 else self._multinomial_noise
            add_noise(weights, chances, losses, slopes, direct)
        slopes *= row_weights[:, None]
        return float(row_weights @ losses), (X.T @ slopes) * self._bias + direct, slopes.sum(axis=0)

    def _binary_noise(
        self, weights: Floats, chances: Floats, losses: Floats, slopes: Floats, direct: Floats
    ) -> None:
        curvature = chances * (1 - chances)
        penalty = curvature * (self._sizes @ (self._dispersion * weights**2)) / 2
        losses += penalty[:, 0]
        slopes += penalty * (1 - 2 * chances)
        direct += (
            (self._sizes.T @ (curvature * self._training.row_weights[:, None]))
            * self._dispersion
            * weights
        )

    def _multinomial_noise(
        self, weights: Floats, chances: Floats, losses: Floats, slopes: Floats, direct: Floats
    ) -> None:
        """Half the sum, over pairs of classes, of p_k p_l times the variance of their margins' gap."""
        involved = np.zeros_like(chances)
        for first in range(weights.shape[1] - 1):
            later = slice(first + 1, None)
            gaps = weights[:, first, None] - weights[:, later]
            both = chances[:, first, None] * chances[:, later]
            penalties = both * (self._sizes @ (self._dispersion * gaps**2 / 2))
            involved[:, first] += penalties.sum(axis=1)
            involved[:, later] += penalties
            pull = (
                (self._sizes.T @ (both * self._training.row_weights[:, None]))
                * self._dispersion
                * gaps
            )
            direct[:, first] += pull.sum(axis=1)
            direct[:, later] -= pull
        twice = involved.sum(axis=1)
        losses += twice / 2
        slopes += involved - chances * twice[:, None]

    def bound(self, weights: Floats, intercepts: Floats) -> Result:
        """Jensen's convex upper bound: log of the sum over classes of E exp(margin - true margin)."""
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

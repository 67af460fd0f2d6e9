"""Transfer distributions: what a present source cell may turn into in the target.

Every one leaves zero at zero, which keeps the cost linear in the non-zeros. With absence rate q,
the first four have dropout's odds q / (1 - q) as their relative variance.
"""

from abc import ABC, abstractmethod
from typing import Any

import numpy as np
import scipy.sparse

from sourceward._value import Floats

RATIO_RANKS = (np.arange(8) + 0.5) / 8
# Laplace's cumulant is infinite past a point. From this far towards it, it goes on as a parabola.
_LAPLACE_EDGE = 0.9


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

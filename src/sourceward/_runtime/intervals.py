"""Prediction intervals for a regression, from errors on rows that the adapter had not met."""

from numbers import Real
from typing import Any

import numpy as np

from sourceward._errors import InputError
from sourceward._value import Floats, Value, require


class Errors(Value, frozen=True):
    """An error's usual size is interpolated among `sizes` by the prediction, at the `knots`.

    A share `coverages[i]` of errors are at most `bounds[i]` times their usual size.
    """

    knots: Floats
    sizes: Floats
    coverages: Floats
    bounds: Floats

    def __post_init__(self) -> None:
        require(len(self.knots) == len(self.sizes) > 0, "lengths differ")
        require(len(self.coverages) == len(self.bounds) > 0, "lengths differ")

    def size(self, predictions: Floats) -> Floats:
        return np.asarray(np.interp(predictions, self.knots, self.sizes))

    def bound(self, coverage: Any) -> float:
        if isinstance(coverage, bool) or not (
            isinstance(coverage, Real) and 0 < float(coverage) < 1
        ):
            raise InputError(
                f"`coverage=` must lie between 0 and 1, as 0.9 does; got {coverage!r}."
            )
        at = int(np.searchsorted(self.coverages, float(coverage) - 1e-12))
        if at == len(self.coverages):
            raise InputError(
                f"The labels are too few for a coverage of {coverage}. They allow up to "
                f"{np.floor(self.coverages[-1] * 1_000) / 1_000}. Ask for less, or add labels."
            )
        return float(self.bounds[at])

    def around(self, predictions: Floats, bound: float) -> Floats:
        """Shaped (rows, 2)."""
        return predictions[:, None] + np.outer(bound * self.size(predictions), [-1.0, 1.0])

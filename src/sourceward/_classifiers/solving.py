"""Minimise an objective plus an L2 penalty by L-BFGS."""

from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize

from sourceward._classifiers.objectives import Objective, Training
from sourceward._classifiers.transfers import Transfer
from sourceward._value import Floats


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
    """`form` names a method of `Objective`. The scale of C is scikit-learn's.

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

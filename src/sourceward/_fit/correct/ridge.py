"""Bayesian linear and logistic regression, with each row's prediction as if it were left out."""

from dataclasses import dataclass

import numpy as np
import scipy.linalg
from scipy.special import expit

from sourceward._fit.labelled import Index
from sourceward._value import Floats

MAX_STEPS = 25


@dataclass(frozen=True)
class Fit:
    """`log_evidence` is the Laplace approximation of the log marginal likelihood."""

    coefficients: Floats
    log_evidence: float
    left_out: Floats | None


def fit_ridge(
    features: Floats,
    deviations: Floats,
    offset: Floats,
    y: Floats,
    weights: Floats,
    groups: Index | None,
    logistic: bool,
    start: Floats,
) -> Fit:
    """Coefficient j has a normal prior around 0 with deviation `deviations[j]`, which may be 0.

    With `groups`, each row is also predicted as if its group had been left out.
    """
    used = deviations > 0
    design = features.compress(used, axis=1) * deviations[used]
    beta, noise = start[used] / deviations[used], 1.0

    def cost(beta: Floats) -> float:
        return float(
            weights @ losses(offset + design @ beta, y, logistic) / noise + beta @ beta / 2
        )

    for _ in range(MAX_STEPS):
        eta = offset + design @ beta
        mean = expit(eta) if logistic else eta
        curvature = weights * (np.maximum(mean * (1 - mean), 1e-6) if logistic else 1 / noise)
        rooted = design * np.sqrt(curvature)[:, None]
        root = np.linalg.cholesky(rooted.T @ rooted + np.eye(len(beta)))
        gradient = (weights * (y - mean) / noise) @ design - beta
        step = scipy.linalg.cho_solve((root, True), gradient, check_finite=False)
        before = cost(beta)
        expected = gradient @ step
        while cost(beta + step) > before and np.abs(step).max() > 1e-9:
            step = step / 2
        beta = beta + step
        if not logistic:
            spent = len(beta) - np.square(inverse_of(root)).sum()
            residual = weights @ (y - offset - design @ beta) ** 2
            previous, noise = noise, max(residual / max(weights.sum() - spent, 1.0), 1e-6)
            if abs(np.log(noise / previous)) < 0.1:
                noise = previous
                break
        elif expected < 0.05:
            break

    left_out = None
    if groups is not None:
        eta = offset + design @ beta
        pull = weights * (y - (expit(eta) if logistic else eta)) / noise
        left_out = eta - own_influence(design @ inverse_of(root).T, curvature, pull, groups)
    coefficients = np.zeros(len(deviations))
    coefficients[used] = beta * deviations[used]
    log_evidence = -cost(beta) - np.log(root.diagonal()).sum() - weights.sum() * np.log(noise) / 2
    return Fit(coefficients, float(log_evidence), left_out)


def inverse_of(root: Floats) -> Floats:
    return scipy.linalg.solve_triangular(root, np.eye(len(root)), lower=True, check_finite=False)


def losses(links: Floats, y: Floats, logistic: bool) -> Floats:
    return np.logaddexp(0, links) - y * links if logistic else (y - links) ** 2 / 2


def own_influence(whitened: Floats, curvature: Floats, pull: Floats, groups: Index) -> Floats:
    """How far each row's own group moved its prediction: one Newton step, exact if linear."""
    variance = np.einsum("nd,nd->n", whitened, whitened)
    influence = variance * pull / np.maximum(1 - variance * curvature, 1e-6)
    sizes = np.bincount(groups)
    members = (
        np.split(np.argsort(groups, kind="stable"), np.cumsum(sizes)[:-1])
        if sizes.max() > 1
        else []
    )
    for rows in (rows for rows in members if len(rows) > 1):
        part = whitened[rows]
        if len(rows) < part.shape[1]:
            covariance = part @ part.T
            system = np.eye(len(rows)) - covariance * curvature[rows]
            influence[rows] = np.linalg.solve(system, covariance @ pull[rows])
        else:
            system = np.eye(part.shape[1]) - (part.T * curvature[rows]) @ part
            influence[rows] = part @ np.linalg.solve(system, pull[rows] @ part)
    return influence

"""Bayesian ridge regression, linear or logistic, in which sites may depart from a shared fit.

Row i of site s has the link

    offset_i + x_i . (beta + delta_s),    beta_j ~ N(0, a_j^2),    delta_sj ~ N(0, b_j^2)

The prior widths a and b are averaged over by their marginal likelihood, in Laplace's approximation.
The sites meet only through beta, so each is eliminated by its Schur complement. The cost then grows
with the rows, and not with the cube of the sites.

References
----------
MacKay, "Bayesian interpolation", Neural Computation 4(3), 1992.
Bates, Maechler, Bolker and Walker, "Fitting linear mixed-effects models using lme4", Journal of
Statistical Software 67(1), 2015.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import scipy.linalg
from scipy.special import expit, softmax

from sourceward._data.table import rows_by_code
from sourceward._fit.labelled import Index
from sourceward._fit.loss import log_loss
from sourceward._value import Floats

# Newton's method stops once a step is expected to raise the log posterior by less than this.
MAX_STEPS, TOLERANCE = 25, 0.25
# A linear regression's rows get the curvature 1 / 4 that logistic ones have at p = 0.5, so one set
# of priors serves both. Its widths are then relative to the noise, whose true size integrates out.
NOISE_VARIANCE = 4.0
# Each width is searched among the powers of two with these exponents.
EXPONENTS = range(-2, 7)
# A site departs only in the directions in which the rows vary most. Its cost is their square.
SITE_DIRECTIONS = 80

Exponents = tuple[int, ...]


class Prior(NamedTuple):
    """Deviations of each shared coefficient; and of a site's intercept, slope and other ones.

    `log_odds` is this prior's own, against the others that are averaged.
    """

    shared: Floats
    site: tuple[float, float, float] = (1.0, 1.0, 1.0)
    log_odds: float = 0.0


@dataclass(frozen=True)
class Fit:
    """`theta` holds the shared coefficients and then each block's. `grams` are the last step's."""

    theta: Floats
    log_evidence: float
    grams: "_Grams"


@dataclass(frozen=True)
class SiteBlock:
    """Sites of about one size, whose `rows` are padded with -1 so that they are solved at once.

    A site's few rows span few of the terms. `terms` holds them along those `axes` alone.
    Shapes: rows (sites, rows), terms (sites, rows, axes) and axes (sites, terms, axes).
    """

    sites: Index
    rows: Index
    terms: Floats
    axes: Floats


def site_blocks(sites: Index, terms: Floats) -> list[SiteBlock]:
    widest = np.linalg.eigh(terms.T @ terms)[1][:, -SITE_DIRECTIONS:]
    along = terms @ widest
    members = rows_by_code(sites, sites.max() + 1)
    sizes = np.array([len(rows) for rows in members])
    classes = np.where(sizes > 0, np.ceil(2 * np.log2(np.maximum(sizes, 1))), -1)
    blocks = []
    for alike in (np.flatnonzero(classes == size) for size in np.unique(classes[sizes > 0])):
        rows = np.full((len(alike), sizes[alike].max()), -1)
        is_row = np.arange(rows.shape[1]) < sizes[alike, None]
        rows[is_row] = np.concatenate([members[site] for site in alike])
        axes, spanned = np.linalg.qr(_padded(along, rows).mT)
        blocks.append(SiteBlock(alike, rows, spanned.mT, widest @ axes))
    return blocks


class _Grams(NamedTuple):
    """X'WX of the shared features; and for each block, Z'WZ and Z'WX of its sites' own."""

    shared: Floats
    sites: list[tuple[Floats, Floats]]


class Regression:
    """One score's regression.

    Parameters
    ----------
    features : (rows, 2 + terms), of which the first two are for the intercept and the slope
    offset, y, weights : (rows,)
    blocks : the rows of each site, if sites may depart from the shared fit
    """

    def __init__(
        self,
        features: Floats,
        offset: Floats,
        y: Floats,
        weights: Floats,
        logistic: bool,
        blocks: Sequence[SiteBlock] = (),
    ) -> None:
        self._features, self._offset, self._y, self._weights = features, offset, y, weights
        self._logistic, self._blocks = logistic, blocks
        self._own = [np.dstack([_padded(features[:, :2], b.rows), b.terms]) for b in blocks]
        self._shared = [_padded(features, block.rows) for block in blocks]
        self._ends = np.cumsum([features.shape[1], *(len(z) * z.shape[2] for z in self._own)])

    def averaged(
        self, prior_of: Callable[[Exponents], Prior], start: Exponents
    ) -> tuple[Floats, Exponents]:
        """Climb to the likeliest prior, and average the fits on the way by their likelihood."""
        fits, best = {start: self.fit(prior_of(start))}, start
        while True:
            moves = np.vstack([np.eye(len(best), dtype=int), -np.eye(len(best), dtype=int)])
            for near in map(tuple, (best + moves).tolist()):
                if near not in fits and all(exponent in EXPONENTS for exponent in near):
                    fits[near] = self.fit(prior_of(near), fits[best])
            best, last = max(fits, key=lambda at: fits[at].log_evidence), best
            if best == last:
                shares = softmax([fit.log_evidence for fit in fits.values()])
                return shares @ np.array([fit.theta for fit in fits.values()]), best

    def fit(self, prior: Prior, start: Fit | None = None, tolerance: float = TOLERANCE) -> Fit:
        """The posterior mode. The first step reuses the curvature of the fit that it starts at."""
        own = (np.tile(np.repeat(prior.site, [1, 1, z.shape[2] - 2]), len(z)) for z in self._own)
        precision = np.concatenate([prior.shared, *own]) ** -2.0
        theta, grams = (start.theta, start.grams) if start else (np.zeros(len(precision)), None)
        links = self._offset + self._moves(theta)
        cost = self._cost(links, theta, precision)
        for _ in range(MAX_STEPS):
            mean = expit(links) if self._logistic else links
            used, grams = grams or self._grams(mean), None
            pull = self._weights * (self._y - mean) / (1 if self._logistic else NOISE_VARIANCE)
            gradient = self._gradient(pull) - precision * theta
            step, log_determinant = self._solve(used, precision, gradient)
            expected, moves = gradient @ step / 2, self._moves(step)
            while (lower := self._cost(links + moves, theta + step, precision)) > cost + 1e-9:
                step, moves = step / 2, moves / 2
            theta, links, cost = theta + step, links + moves, lower
            if expected < tolerance or not self._logistic:
                break
        misfit = cost if self._logistic else self._weights.sum() / 2 * np.log(cost + 1e-12)
        log_evidence = (np.log(precision).sum() - log_determinant) / 2 - misfit + prior.log_odds
        return Fit(theta, float(log_evidence), used)

    def coefficients(self, theta: Floats, n_sites: int = 0) -> Floats:
        """Shaped (1 + sites, features): the shared ones, and then each site's departures."""
        shared, parts = self._parts(theta)
        found = np.vstack([shared, np.zeros((n_sites, len(shared)))])
        for block, own in zip(self._blocks, parts, strict=True):
            found[1 + block.sites] = np.hstack([own[:, :2], block.axes @ own[:, 2:]])[:, :, 0]
        return found

    def _parts(self, flat: Floats) -> tuple[Floats, list[Floats]]:
        shared, *others = np.split(flat, self._ends[:-1])
        return shared, [p.reshape(len(z), -1, 1) for p, z in zip(others, self._own, strict=True)]

    def _moves(self, theta: Floats) -> Floats:
        shared, parts = self._parts(theta)
        moves = np.append(self._features @ shared, 0)  # The last takes the padding.
        for block, own, part in zip(self._blocks, self._own, parts, strict=True):
            moves[block.rows] += (own @ part)[:, :, 0]
        return moves[:-1]

    def _cost(self, links: Floats, theta: Floats, precision: Floats) -> float:
        each = log_loss(links, self._y) if self._logistic else (self._y - links) ** 2 / 2
        scale = 1 if self._logistic else NOISE_VARIANCE
        return float(self._weights @ each / scale + precision @ theta**2 / 2)

    def _gradient(self, pull: Floats) -> Floats:
        own = (z.mT @ pull[b.rows, None] for b, z in zip(self._blocks, self._own, strict=True))
        return np.concatenate([pull @ self._features, *(part.ravel() for part in own)])

    def _grams(self, mean: Floats) -> _Grams:
        variance = np.maximum(mean * (1 - mean), 1e-6) if self._logistic else 1 / NOISE_VARIANCE
        curvature = self._weights * variance
        rooted, sites = self._features * np.sqrt(curvature)[:, None], []
        for block, own, shared in zip(self._blocks, self._own, self._shared, strict=True):
            weighted = (own * curvature[block.rows, None]).mT
            sites.append((weighted @ own, weighted @ shared))
        return _Grams(rooted.T @ rooted, sites)

    def _solve(self, grams: _Grams, precision: Floats, gradient: Floats) -> tuple[Floats, float]:
        """Newton's step, and the log determinant of the Hessian."""
        (diagonal, diagonals), (pull, pulls) = self._parts(precision), self._parts(gradient)
        complement, eliminated, half = grams.shared + np.diag(diagonal), [], 0.0
        for (gram, cross), added, own in zip(grams.sites, diagonals, pulls, strict=True):
            root = np.linalg.cholesky(gram + added * np.eye(gram.shape[1]))
            inverse = np.linalg.inv(root)
            coupling, whitened = inverse @ cross, inverse @ own
            stacked = coupling.reshape(-1, len(pull))
            complement, pull = complement - stacked.T @ stacked, pull - whitened.ravel() @ stacked
            half += np.log(np.diagonal(root, axis1=1, axis2=2)).sum()
            eliminated.append((inverse, coupling, whitened))
        root = np.linalg.cholesky(complement)
        shared = scipy.linalg.cho_solve((root, True), pull, check_finite=False)
        steps = (i.mT @ (w - c @ shared[:, None]) for i, c, w in eliminated)
        step = np.concatenate([shared, *(own.ravel() for own in steps)])
        return step, 2 * float(half + np.log(root.diagonal()).sum())


def _padded(matrix: Floats, rows: Index) -> Floats:
    return np.asarray(matrix[rows] * (rows >= 0)[:, :, None])

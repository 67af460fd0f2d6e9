"""The regression of `ridge.py`, in which each site also has coefficients of its own.

Those meet only through the shared ones, so each site is eliminated by its Schur complement. The
cost then grows with the rows, and not with the cube of the sites.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import expit

from sourceward._data.table import rows_by_code
from sourceward._fit.correct.ridge import MAX_STEPS, Fit, inverse_of, losses, own_influence
from sourceward._fit.labelled import Index
from sourceward._value import Floats

# A site departs only in the directions in which the rows vary most. Its cost is their square.
OWN_DIRECTIONS = 80


@dataclass(frozen=True)
class Batch:
    """Sites of about one size, whose `rows` are padded with -1 so that they are solved at once.

    A site's few rows span few of the terms. `terms` holds them along those `axes` alone.
    """

    sites: Index
    rows: Index
    terms: Floats
    axes: Floats


def batches_of(sites: Index, terms: Floats) -> list[Batch]:
    widest = np.linalg.eigh(terms.T @ terms)[1][:, -OWN_DIRECTIONS:]
    along = terms @ widest
    members = rows_by_code(sites, sites.max() + 1)
    sizes = np.array([len(rows) for rows in members])
    classes = np.where(sizes > 0, np.ceil(2 * np.log2(np.maximum(sizes, 1))), -1)
    batches = []
    for alike in (np.flatnonzero(classes == size) for size in np.unique(classes[sizes > 0])):
        rows = np.full((len(alike), sizes[alike].max()), -1)
        rows[np.arange(rows.shape[1]) < sizes[alike, None]] = np.concatenate(
            [members[site] for site in alike]
        )
        axes, spanned = np.linalg.qr(_padded(along, rows).mT)
        batches.append(Batch(alike, rows, spanned.mT, widest @ axes))
    return batches


@dataclass(frozen=True)
class Nested:
    """One score's regression. The first two `features` are the intercept and the slope, and the
    rest are the terms of the `batches`."""

    features: Floats
    offset: Floats
    y: Floats
    weights: Floats
    logistic: bool
    batches: Sequence[Batch]
    n_sites: int

    def fit(self, shared: Floats, own: Floats, groups: Index | None) -> Fit:
        """`shared` and `own` are the prior deviations of the intercept, the slope and the terms.

        The coefficients are the shared ones, and then each site's.
        """
        y, weights, logistic, n_terms = (
            self.y,
            self.weights,
            self.logistic,
            self.features.shape[1] - 2,
        )
        deviations = np.repeat(shared, [1, 1, n_terms * (shared[2] > 0)])
        design = self.features[:, : len(deviations)] * deviations
        blocks = [_Block(batch, design, self.features[:, :2], own) for batch in self.batches]
        sizes = [len(deviations), *(block.size for block in blocks)]
        beta, noise = np.zeros(sum(sizes)), 1.0

        def parts(beta: Floats) -> list[Floats]:
            return np.split(beta, np.cumsum(sizes)[:-1])

        def links(beta: Floats) -> Floats:
            common, *others = parts(beta)
            found = np.append(self.offset + design @ common, 0)
            for block, part in zip(blocks, others, strict=True):
                found[block.rows] += block.links(part)
            return found[:-1]

        def cost(beta: Floats) -> float:
            return float(weights @ losses(links(beta), y, logistic) / noise + beta @ beta / 2)

        for _ in range(MAX_STEPS):
            mean = expit(links(beta)) if logistic else links(beta)
            curvature = weights * (np.maximum(mean * (1 - mean), 1e-6) if logistic else 1 / noise)
            system = _System(design, blocks, curvature)
            step, expected = system.step(weights * (y - mean) / noise, parts(beta))
            before = cost(beta)
            while cost(beta + step) > before and np.abs(step).max() > 1e-9:
                step = step / 2
            beta = beta + step
            if not logistic:
                spent = curvature @ np.square(system.whitened()).sum(axis=1)
                residual = float(weights @ (y - links(beta)) ** 2)
                previous, noise = (
                    noise,
                    max(residual / max(float(weights.sum() - spent), 1.0), 1e-6),
                )
                if abs(np.log(noise / previous)) < 0.1:
                    noise = previous
                    break
            elif expected < 0.05 * len(self.batches) + 1e-3 * len(y):
                break

        left_out, eta = None, links(beta)
        if groups is not None:
            pull = weights * (y - (expit(eta) if logistic else eta)) / noise
            left_out = eta - own_influence(system.whitened(), curvature, pull, groups)
        coefficients = np.zeros((1 + self.n_sites, 2 + n_terms))
        coefficients[0, : len(deviations)] = parts(beta)[0] * deviations
        for block, part in zip(blocks, parts(beta)[1:], strict=True):
            coefficients[1 + block.batch.sites] = block.coefficients(part)
        log_evidence = -cost(beta) - system.log_root - weights.sum() * np.log(noise) / 2
        return Fit(coefficients.ravel(), float(log_evidence), left_out)


class _Block:
    """A batch's shared and own features, scaled so that every prior is a standard normal."""

    def __init__(self, batch: Batch, design: Floats, leading: Floats, own: Floats) -> None:
        self.batch, self.rows, self.shared = batch, batch.rows, _padded(design, batch.rows)
        terms = batch.terms if own[2] else batch.terms[:, :, :0]
        self._deviations = np.repeat(own, [1, 1, terms.shape[2]])
        self.own = np.concatenate([_padded(leading, batch.rows), terms], axis=2) * self._deviations
        self.size = len(self.own) * len(self._deviations)

    def by_site(self, flat: Floats) -> Floats:
        return flat.reshape(len(self.own), -1, 1)

    def links(self, flat: Floats) -> Floats:
        return (self.own @ self.by_site(flat))[:, :, 0]

    def coefficients(self, flat: Floats) -> Floats:
        scaled = self.by_site(flat) * self._deviations[:, None]
        terms = self.batch.axes[:, :, : scaled.shape[1] - 2] @ scaled[:, 2:]
        return np.concatenate([scaled[:, :2], terms], axis=1)[:, :, 0]


class _System:
    """Newton's equations at some curvature, with the sites' own coefficients eliminated."""

    def __init__(self, design: Floats, blocks: Sequence[_Block], curvature: Floats) -> None:
        self._design, self._blocks = design, blocks
        self._inverses, self._couplings, self.log_root = [], [], 0.0
        rooted = design * np.sqrt(curvature)[:, None]
        complement = rooted.T @ rooted + np.eye(design.shape[1])
        for block in blocks:
            weighted = (block.own * _padded(curvature[:, None], block.rows)).mT
            root = np.linalg.cholesky(weighted @ block.own + np.eye(block.own.shape[2]))
            self._inverses.append(inverse := np.linalg.inv(root))
            self._couplings.append(coupling := inverse @ weighted @ block.shared)
            stacked = coupling.reshape(-1, design.shape[1])
            complement -= stacked.T @ stacked
            self.log_root += np.log(np.diagonal(root, axis1=1, axis2=2)).sum()
        root = np.linalg.cholesky(complement)
        self._inverse = inverse_of(np.asarray(root, np.float64))
        self.log_root += np.log(root.diagonal()).sum()

    def step(self, pull: Floats, beta: Sequence[Floats]) -> tuple[Floats, float]:
        """With twice the cost that it is expected to save."""
        gradient, own = pull @ self._design - beta[0], []
        for at, block in enumerate(self._blocks):
            slope = block.own.mT @ _padded(pull[:, None], block.rows) - block.by_site(beta[1 + at])
            own.append(self._inverses[at] @ slope)
            gradient -= (self._couplings[at] * own[at]).sum(axis=(0, 1))
        whitened = self._inverse @ gradient
        shared = self._inverse.T @ whitened
        steps = (
            inverse.mT @ (part - coupling @ shared[:, None])
            for inverse, coupling, part in zip(self._inverses, self._couplings, own, strict=True)
        )
        expected = whitened @ whitened + sum(np.square(part).sum() for part in own)
        return np.concatenate([shared, *(step.ravel() for step in steps)]), float(expected)

    def whitened(self) -> Floats:
        """Rows whose products are the posterior covariances of one site's links."""
        n_rows, width = self._design.shape
        found = np.zeros((n_rows + 1, width + max(block.own.shape[2] for block in self._blocks)))
        for at, block in enumerate(self._blocks):
            own = block.own @ self._inverses[at].mT
            found[block.rows, :width] = (block.shared - own @ self._couplings[at]) @ self._inverse.T
            found[block.rows, width : width + own.shape[2]] = own
        return found[:-1]


def _padded(matrix: Floats, rows: Index) -> Floats:
    return np.asarray(matrix[rows] * (rows >= 0)[:, :, None])

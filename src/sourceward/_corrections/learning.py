"""Fit a correction to the labels, and keep it only if left-out rows back it."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
from scipy.special import softmax

from sourceward._corrections.design import Features
from sourceward._corrections.ridge import Fit, fit_ridge, losses
from sourceward._evaluation.labelled import Index, Outcomes
from sourceward._models.outputs import Output
from sourceward._value import Floats

# Prior deviations of (each view's weight, all terms together), from no change to a rewrite.
# The fits are averaged by their marginal likelihood, which is steadier than picking one.
PRIOR_DEVIATIONS = ((0, 0), (0.6, 0), (0.4, 0.35), (0.5, 0.7), (0.5, 1.4), (0.5, 2.8), (0.7, 5.6))
INTERCEPT_DEVIATION, SLOPE_DEVIATION = 2.0, 0.5
MAX_COMPONENTS = 250
# The t statistics that left-out rows must reach: for a full correction, then for recalibration.
BARS_AFTER_A_SHIFT, BARS_WITHOUT_A_SHIFT = (0.5, 1.5), (2.5, 3.0)
# A regression's links are scaled so that its labels vary about as much as logits do.
LABEL_DEVIATION = 3.0

Extent = Literal["none", "recalibration", "full"]


@dataclass(frozen=True)
class Learned:
    """Coefficients with a row for each feature and a column for each score."""

    extent: Extent
    intercept: Floats
    slope: Floats
    blend: Floats
    terms: Floats

    def links(self, features: Features) -> Floats:
        blended = np.einsum("vnk,vk->nk", features.changes, self.blend)
        return (
            features.links * (1 + self.slope)
            + self.intercept
            + blended
            + features.terms @ self.terms
        )


class Learner:
    """Fits each score column on its own: one class against the rest, one label, or one value."""

    def __init__(
        self, features: Features, outcomes: Outcomes, output: Output, shifted: bool
    ) -> None:
        self._features, self._outcomes = features, outcomes
        self._bars = BARS_AFTER_A_SHIFT if shifted else BARS_WITHOUT_A_SHIFT
        self._logistic = output.link.classifies
        y = (
            np.eye(len(output.classes))[outcomes.y][:, -output.width :]
            if output.classes
            else outcomes.y
        )
        self._y: Floats = y
        self._axes = _principal_axes(features.terms)
        self._components = features.terms @ self._axes

    def learn(self, rows: Index, extent: Extent | None = None) -> Learned:
        """Fit to these rows. Unless it is given, left-out rows decide the extent."""
        outcomes, links, y = self._outcomes.take(rows), self._features.links[rows], self._y[rows]
        changes = self._features.changes[:, rows]
        unit = np.ones(y.shape[1]) if self._logistic else (y.std(axis=0) + 1e-12) / LABEL_DEVIATION
        links, y, changes = links / unit, y / unit, changes / unit
        # Columns are (slope, views), centred so that the intercept alone moves the mean.
        leading = np.concatenate([links[None], changes])
        means = leading.mean(axis=1)
        groups = outcomes.groups if extent is None else None
        fits = []
        for at in range(y.shape[1]):
            centred = (leading - means[:, None])[:, :, at].T
            design = np.c_[np.ones(len(rows)), centred, self._components[rows]]
            fits.append(self._path(design, links[:, at], y[:, at], outcomes.weights, groups))
        chances = softmax(np.sum([[fit.log_evidence for fit in path] for path in fits], axis=0))
        coefficients = np.array([[fit.coefficients for fit in path] for path in fits]).T
        if extent is None:
            left_out = np.array([[fit.left_out for fit in path] for path in fits]).T
            averaged = np.einsum("nfk,f->nk", left_out, chances)
            extent = self._backed(links, left_out[:, 0], averaged, y, outcomes)
        chosen = {
            "full": np.einsum("dfk,f->dk", coefficients, chances),
            "recalibration": coefficients[:, 0],
            "none": np.zeros_like(coefficients[:, 0]),
        }[extent]
        intercept, factors, terms = np.split(chosen, [1, 1 + len(leading)])
        shift = (intercept[0] - (factors * means).sum(axis=0)) * unit
        return Learned(extent, shift, factors[0], factors[1:], self._axes @ terms * unit)

    def _backed(
        self, links: Floats, recalibrated: Floats, full: Floats, y: Floats, outcomes: Outcomes
    ) -> Extent:
        """The guard: how much of a correction the left-out predictions justify."""

        def advantage(candidate: Floats, baseline: Floats) -> float:
            saved = losses(baseline, y, self._logistic) - losses(candidate, y, self._logistic)
            by_group = np.bincount(outcomes.groups, saved.sum(axis=1) * outcomes.weights)
            return float(by_group.mean() / (by_group.std() + 1e-12) * np.sqrt(len(by_group)))

        if min(advantage(full, recalibrated), advantage(full, links)) > self._bars[0]:
            return "full"
        return "recalibration" if advantage(recalibrated, links) > self._bars[1] else "none"

    def _path(
        self, design: Floats, offset: Floats, y: Floats, weights: Floats, groups: Index | None
    ) -> list[Fit]:
        fits: list[Fit] = []
        # A value can be off by any amount; a logit cannot.
        intercept = INTERCEPT_DEVIATION + (0 if self._logistic else abs(np.mean(y - offset)))
        counts = [1, 1, len(self._features.changes), self._components.shape[1]]
        for blend, terms in PRIOR_DEVIATIONS:
            deviations = np.repeat([intercept, SLOPE_DEVIATION, blend, terms], counts)
            start = fits[-1].coefficients if fits else np.zeros(len(deviations))
            fit = fit_ridge(design, deviations, offset, y, weights, groups, self._logistic, start)
            fits.append(fit)
        return fits


def _principal_axes(terms: Floats) -> Floats:
    """The directions in which the labelled rows vary most. Labels say little about the others."""
    if terms.shape[1] <= min(len(terms), MAX_COMPONENTS):
        return np.eye(terms.shape[1])
    wide = terms.shape[1] > len(terms)
    variances, vectors = np.linalg.eigh(terms @ terms.T if wide else terms.T @ terms)
    kept = np.flatnonzero(variances > 1e-9 * max(variances[-1], 1e-9))[-MAX_COMPONENTS:]
    return terms.T @ vectors[:, kept] / np.sqrt(variances[kept]) if wide else vectors[:, kept]

"""Fit a correction to the labels, with each row's prediction as if it had been left out."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
from scipy.special import softmax

from sourceward._corrections.design import Features, Learned
from sourceward._corrections.losses import Loss
from sourceward._corrections.ridge import Fit, fit_ridge
from sourceward._evaluation.labelled import Index
from sourceward._value import Floats

# Prior deviations of all terms together, from no change to a rewrite. The fits are averaged by
# their marginal likelihood, which is steadier than picking one.
TERM_DEVIATIONS = (0, 0.18, 0.35, 0.7, 1.4, 2.8, 5.6)
# Their log prior after a mild shift, where a few labels suggest a rewrite mostly by chance.
MILD_LOG_PRIOR = np.array([0, 0, 0, -1, -2, -2, -2])
INTERCEPT_DEVIATION, SLOPE_DEVIATION, VIEW_DEVIATION = 2.0, 0.5, 0.5
MAX_COMPONENTS = 250
# A regression's links are scaled so that its labels vary about as much as logits do.
LABEL_DEVIATION = 3.0

Extent = Literal["none", "recalibration", "full"]


@dataclass(frozen=True)
class Lesson:
    """What some rows teach, to each extent. `left_out` holds links, if they were asked for."""

    learned: dict[Extent, Learned]
    left_out: dict[Extent, Floats]
    log_evidence: float


class Learner:
    """Fits each score column on its own: one class against the rest, one label, or one value."""

    def __init__(self, features: Features, loss: Loss, mildness: float) -> None:
        self.features, self.loss, self._mildness = features, loss, mildness
        self._axes = _principal_axes(features.terms)
        self._components = features.terms @ self._axes

    def learn(self, rows: Index, recency: Floats | float = 1.0, left_out: bool = False) -> Lesson:
        """`recency` multiplies the rows' own weights."""
        loss, outcomes = self.loss, self.loss.outcomes.take(rows)
        y, weights = loss.y[rows], outcomes.weights * recency
        unit = np.ones(y.shape[1]) if loss.logistic else (y.std(axis=0) + 1e-12) / LABEL_DEVIATION
        # Columns are (slope, views), centred so that the intercept alone moves the mean.
        leading = np.concatenate([self.features.links[None, rows], self.features.changes[:, rows]])
        means = np.average(leading, axis=1, weights=weights)
        groups = outcomes.groups if left_out or loss.quantile else None
        paths = []
        for at in range(y.shape[1]):
            centred = (leading - means[:, None])[:, :, at].T / unit[at]
            design = np.c_[np.ones(len(rows)), centred, self._components[rows]]
            offset, truth = leading[0, :, at] / unit[at], y[:, at] / unit[at]
            paths.append(self._path(design, offset, truth, weights, groups))
        evidence = np.sum([[fit.log_evidence for fit in path] for path in paths], axis=0)
        shares: dict[Extent, Floats] = {
            "recalibration": np.eye(len(evidence))[0],
            "full": softmax(evidence + self._mildness * MILD_LOG_PRIOR[: len(evidence)]),
        }
        lesson = Lesson({}, {"none": leading[0]}, float(evidence[0]))
        for extent, share in shares.items():
            chosen = _averaged([[fit.coefficients for fit in path] for path in paths], share)
            intercept, factors, terms = np.split(chosen, [1, 1 + len(leading)])
            shift = intercept[0] * unit - (factors * means).sum(axis=0)
            if groups is not None:
                links = _averaged([[fit.left_out for fit in path] for path in paths], share) * unit
                # The ridge finds the mean. Left-out errors show how far above it a quantile is.
                rise = loss.at_quantile(y - links, weights)
                lesson.left_out[extent], shift = links + rise, shift + rise
            terms = self._axes @ terms * unit
            lesson.learned[extent] = Learned(shift, factors[0], factors[1:], terms)
        lesson.learned["none"] = Learned.mixed([lesson.learned["full"]], [0.0])
        return lesson

    def _path(
        self, design: Floats, offset: Floats, y: Floats, weights: Floats, groups: Index | None
    ) -> list[Fit]:
        fits: list[Fit] = []
        logistic, n_terms = self.loss.logistic, self._components.shape[1]
        # A value can be off by any amount; a logit cannot.
        intercept = INTERCEPT_DEVIATION + (0 if logistic else abs(np.mean(y - offset)))
        counts = [1, 1, len(self.features.changes), n_terms]
        views = np.sign(TERM_DEVIATIONS) * VIEW_DEVIATION
        for view, terms in zip(views, TERM_DEVIATIONS, strict=True):
            deviations = np.repeat([intercept, SLOPE_DEVIATION, view, terms], counts)
            start = fits[-1].coefficients if fits else np.zeros(len(deviations))
            fits.append(fit_ridge(design, deviations, offset, y, weights, groups, logistic, start))
            if not sum(counts[2:]):
                break
        return fits


def _averaged(by_score: Sequence[Sequence[Floats | None]], shares: Floats) -> Floats:
    return np.einsum("kfn,f->nk", np.array(by_score), shares)


def _principal_axes(terms: Floats) -> Floats:
    """The directions in which the labelled rows vary most. Labels say little about the others."""
    if terms.shape[1] <= min(len(terms), MAX_COMPONENTS):
        return np.eye(terms.shape[1])
    wide = terms.shape[1] > len(terms)
    variances, vectors = np.linalg.eigh(terms @ terms.T if wide else terms.T @ terms)
    kept = np.flatnonzero(variances > 1e-9 * max(variances[-1], 1e-9))[-MAX_COMPONENTS:]
    return terms.T @ vectors[:, kept] / np.sqrt(variances[kept]) if wide else vectors[:, kept]

"""Fit a correction to the labels, with each row's prediction as if it had been left out."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np
from scipy.special import softmax

from sourceward._fit.correct.additive import Features, Learned
from sourceward._fit.correct.losses import Loss
from sourceward._fit.correct.ridge import Fit, fit_ridge
from sourceward._fit.labelled import Index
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


class Task(NamedTuple):
    """One score's regression, in `unit`s. Its slope and views are centred on their `means`."""

    design: Floats
    offset: Floats
    y: Floats
    weights: Floats
    intercept_deviation: float
    unit: float
    means: Floats


class Learner:
    """Fits each score column on its own: one class against the rest, one label, or one value."""

    def __init__(self, features: Features, loss: Loss, mildness: float) -> None:
        self.features, self.loss, self._mildness = features, loss, mildness
        self._axes = _principal_axes(features.terms)
        self._components = features.terms @ self._axes

    def learn(self, rows: Index, recency: Floats | float = 1.0, left_out: bool = False) -> Lesson:
        """`recency` multiplies the rows' own weights."""
        loss, outcomes = self.loss, self.loss.outcomes.take(rows)
        weights = outcomes.weights * recency
        tasks = self._tasks(rows, weights)
        unit, means = np.array([t.unit for t in tasks]), np.column_stack([t.means for t in tasks])
        groups = outcomes.groups if left_out or loss.quantile else None
        paths, shares = self._fits(tasks, rows, groups)
        evidence = sum(path[0].log_evidence for path in paths)
        lesson = Lesson({}, {"none": self.features.links[rows]}, evidence)
        for extent, share in shares.items():
            chosen = _averaged([[fit.coefficients for fit in path] for path in paths], share)
            # The shared coefficients, and then those of any sites.
            sets = chosen.reshape(-1, tasks[0].design.shape[1], len(tasks))
            intercepts, factors, terms = np.split(sets, [1, 1 + len(means)], axis=1)
            shifts = intercepts * unit - (factors * means).sum(axis=1, keepdims=True)
            if groups is not None:
                links = _averaged([[fit.left_out for fit in path] for path in paths], share) * unit
                # The ridge finds the mean. Left-out errors show how far above it a quantile is.
                rise = loss.at_quantile(loss.y[rows] - links, weights)
                lesson.left_out[extent] = links + rise
                shifts[0] += rise
            terms = self._axes @ terms * unit
            own = np.concatenate([shifts, factors[:, :1], terms], axis=1)[1:]
            lesson.learned[extent] = Learned(
                shifts[0, 0], factors[0, 0], factors[0, 1:], terms[0], own
            )
        lesson.learned["none"] = Learned.mixed([lesson.learned["full"]], [0.0])
        return lesson

    def _tasks(self, rows: Index, weights: Floats) -> list[Task]:
        y, logistic = self.loss.y[rows], self.loss.logistic
        units = np.ones(y.shape[1]) if logistic else (y.std(axis=0) + 1e-12) / LABEL_DEVIATION
        # Columns are (slope, views), centred so that the intercept alone moves the mean.
        leading = np.concatenate([self.features.links[None, rows], self.features.changes[:, rows]])
        means = np.average(leading, axis=1, weights=weights)
        tasks = []
        for at, unit in enumerate(units):
            centred = (leading - means[:, None])[:, :, at].T / unit
            design = np.c_[np.ones(len(rows)), centred, self._components[rows]]
            offset, truth = leading[0, :, at] / unit, y[:, at] / unit
            # A value can be off by any amount; a logit cannot.
            intercept = INTERCEPT_DEVIATION + (0 if logistic else abs(np.mean(truth - offset)))
            tasks.append(Task(design, offset, truth, weights, intercept, unit, means[:, at]))
        return tasks

    def _fits(
        self, tasks: Sequence[Task], rows: Index, groups: Index | None
    ) -> tuple[list[list[Fit]], dict[Extent, Floats]]:
        """Each task's fits, from a mere recalibration up, and their shares in each extent."""
        paths = [self._path(task, groups) for task in tasks]
        evidence = np.sum([[fit.log_evidence for fit in path] for path in paths], axis=0)
        return paths, {
            "recalibration": np.eye(len(evidence))[0],
            "full": softmax(evidence + self._mildness * MILD_LOG_PRIOR[: len(evidence)]),
        }

    def _path(self, task: Task, groups: Index | None) -> list[Fit]:
        fits: list[Fit] = []
        counts = [1, 1, len(self.features.changes), self._components.shape[1]]
        views = np.sign(TERM_DEVIATIONS) * VIEW_DEVIATION
        given = task.offset, task.y, task.weights, groups, self.loss.logistic
        for view, terms in zip(views, TERM_DEVIATIONS, strict=True):
            deviations = np.repeat([task.intercept_deviation, SLOPE_DEVIATION, view, terms], counts)
            start = fits[-1].coefficients if fits else np.zeros(len(deviations))
            fits.append(fit_ridge(task.design, deviations, *given, start))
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

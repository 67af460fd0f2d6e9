"""The additive correction: Platt scaling of the model's links z, plus a table for each column.

    z + intercept + slope * z + sum_j table_j(x_j)

With sites, each adds its own intercept, slope and tables to the shared ones. The tables and their
priors are chosen from unlabelled rows, so the labels stay fresh for judging the result.

References
----------
Platt, "Probabilistic outputs for support vector machines", 1999.
Hastie and Tibshirani, "Generalized additive models", Statistical Science 1(3), 1986.
"""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from sourceward._data.column_profile import LARGEST, LevelProfile, NumberProfile
from sourceward._data.schema import Name
from sourceward._data.table import Table
from sourceward._fit.correct.candidate import (
    AnyCorrection,
    Candidate,
    TrainingSet,
    as_step,
    with_shared,
)
from sourceward._fit.correct.ridge import NOISE_VARIANCE, Exponents, Prior, Regression, site_blocks
from sourceward._fit.labelled import Index
from sourceward._fit.loss import Loss
from sourceward._fit.problem import Problem
from sourceward._fit.splitters import ForwardInTime
from sourceward._runtime.steps.correction import Term
from sourceward._value import Floats

MAX_TERMS, MAX_TERM_LEVELS, MAX_COMPONENTS = 150, 40, 150
KNOT_RANKS = np.array([0.01, 0.1, 0.25, 0.4, 0.6, 0.75, 0.9, 0.99])
# How the tables' prior variance is shared out: evenly, by part in the model's score, and by shift.
PRIOR_SHARES = np.array([0.2, 0.6, 0.2])
INTERCEPT_DEVIATION, SLOPE_DEVIATION = 2.0, 0.5
# The prior deviation of all tables together is `WIDTH`, doubled a number of times that is itself
# normal around 0. Without that pull, a few labels would suggest a wide one by chance.
WIDTH, DOUBLINGS_VARIANCE = 0.35, 2.0
# A site's slope varies less than its intercept, or a few labels could turn its ranking round.
SITE_SLOPE_FOR_AN_INTERCEPT = 0.1
# In periods: one fit never forgets a row, and the other halves its weight each period.
HALF_LIVES, NEGLIGIBLE_WEIGHT = (np.inf, 1.0), 0.01


class Additive(Candidate):
    """Each score is fitted on its own: one class against the rest, one label, or one value."""

    def __init__(self, data: TrainingSet, basis: "Basis", half_life: float) -> None:
        super().__init__(data)
        self._basis, self._half_life = basis, half_life
        # The search for the prior's widths starts where the last one ended.
        self._widths: list[Exponents] = [(1, 0, 1) if data.sites else (1,)] * data.links.shape[1]

    @classmethod
    def propose(cls, data: TrainingSet) -> Sequence[Candidate]:
        basis, is_forward = Basis(data), isinstance(data.splitter, ForwardInTime)
        return [cls(data, basis, half_life) for half_life in HALF_LIVES[: 1 + is_forward]]

    def fit(self, rows: Index) -> AnyCorrection:
        data, loss = self.data, self.data.loss
        recency = 0.5 ** (data.splitter.ages(rows) / self._half_life)
        kept = recency > NEGLIGIBLE_WEIGHT
        rows, weights = rows[kept], (loss.outcomes.weights[rows] * recency)[kept]
        terms, sites = self._basis.components[rows], data.sites.names if data.sites else ()
        blocks = site_blocks(data.sites.codes[rows], terms) if data.sites else ()
        by_score = []
        for at, (links, y) in enumerate(zip(data.links[rows].T, loss.y[rows].T, strict=True)):
            line = _Line(links, y, weights, loss.logistic)
            regression = Regression(np.c_[line.features, terms], *line.given, blocks)
            theta, self._widths[at] = regression.averaged(
                partial(line.prior, terms.shape[1]), self._widths[at]
            )
            by_score.append(line.unscaled(regression.coefficients(theta, len(sites))))
        found = np.dstack(by_score)
        step = as_step(found[:, 0], found[:, 1], self._basis.tables(found[:, 2:]), sites)
        if loss.quantile is None:
            return step
        fitted = (data.links + data.moves(step))[rows]  # The ridge aims at the mean.
        return with_shared(step, loss.best_offset(fitted, rows)[0])


def platt_scaled(links: Floats, loss: Loss) -> Floats:
    """The links, shaped (rows, scores), under the intercept and slope that fit the same rows."""
    scaled = []
    for own, y in zip(links.T, loss.y.T, strict=True):
        line = _Line(own, y, loss.outcomes.weights, loss.logistic)
        fit = Regression(line.features, *line.given).fit(line.prior(0, (0,)), tolerance=1e-3)
        intercept, slope = line.unscaled(fit.theta[None])[0]
        scaled.append(own + intercept + slope * own)
    return np.column_stack(scaled)


class _Line:
    """One score's intercept and slope, centred, and in units that the priors suit."""

    def __init__(self, links: Floats, y: Floats, weights: Floats, logistic: bool) -> None:
        bias = np.average(y - links, weights=weights)
        variance = np.average((y - links - bias) ** 2, weights=weights)
        least = 1e-6 * (abs(bias) + links.std()) + 1e-100  # The model may be off by a constant.
        self._unit = 1.0 if logistic else max(np.sqrt(variance / NOISE_VARIANCE), least)
        self._centre = np.average(links, weights=weights)
        # A value can be off by any amount; a logit cannot.
        self._intercept = INTERCEPT_DEVIATION + (0 if logistic else abs(bias) / self._unit)
        self.features = np.c_[np.ones(len(y)), (links - self._centre) / self._unit]
        self.given = links / self._unit, y / self._unit, weights, logistic

    def prior(self, n_terms: int, exponents: Exponents) -> Prior:
        """The widths are those of the shared tables, and then of the sites' tables and levels."""
        terms, site_terms, level = WIDTH * 2.0 ** np.resize(exponents, 3)
        shared = np.repeat([self._intercept, SLOPE_DEVIATION, terms], [1, 1, n_terms])
        return Prior(
            shared,
            (level, level * SITE_SLOPE_FOR_AN_INTERCEPT, site_terms),
            -(exponents[0] ** 2) / (2 * DOUBLINGS_VARIANCE),
        )

    def unscaled(self, coefficients: Floats) -> Floats:
        intercept, slope = coefficients[:, 0] * self._unit, coefficients[:, 1]
        return np.c_[intercept - slope * self._centre, slope, coefficients[:, 2:] * self._unit]


class Basis:
    """The tables as a regression. `components` holds the labelled rows' features."""

    def __init__(self, data: TrainingSet) -> None:
        problem, schema = data.problem, data.problem.plan.schema
        self._terms = [
            _empty_term(name, problem.shown[1][name]) for name in data.columns[:MAX_TERMS]
        ]
        self._shapes = _prior_shapes(problem, self._terms, data.unlabelled, data.unlabelled_links)
        pairs = zip(self._terms, self._shapes, strict=True)
        looked_up = (term.look_up(data.prepared, schema, shapes) for term, shapes in pairs)
        features = np.hstack([data.links[:, :0], *looked_up])
        self._axes = _principal_axes(features)
        self.components = features @ self._axes

    def tables(self, coefficients: Floats) -> list[tuple[Term, Floats]]:
        """From (fits, components, scores) to each term's (fits, entries, scores)."""
        ends = np.cumsum([shapes.shape[1] for shapes in self._shapes], dtype=int)
        parts = np.split(self._axes @ coefficients, ends, axis=1)
        return [
            (term, shapes @ part)
            for term, shapes, part in zip(self._terms, self._shapes, parts, strict=False)
            if part.size
        ]


def _empty_term(name: Name, summary: Any) -> Term:
    if isinstance(summary, LevelProfile):
        return Term(name, None, summary.compressed(MAX_TERM_LEVELS).names, np.zeros(0))
    return Term(name, _knots(summary), None, np.zeros(0))


def _prior_shapes(problem: Problem, terms: list[Term], rows: Table, links: Floats) -> list[Floats]:
    """For each term, a matrix (entries, shapes) whose columns are forms that its table may take.

    Their coefficients have one normal prior, so a larger shape is a likelier one. Together they
    have a variance of 1 over the target. One shape is the column's own part in the model's score,
    which the labels may then turn up or down.
    """
    if not terms:
        return []
    entries = [term.look_up(rows, problem.plan.schema, np.eye(term.n_entries)) for term in terms]
    shapes = [_centred(_plain_shapes(t), e) for t, e in zip(terms, entries, strict=True)]
    features = np.hstack([e @ s for e, s in zip(entries, shapes, strict=True)])
    scatter = features.T @ features + 0.01 * len(features) * np.eye(features.shape[1])
    fit = np.linalg.solve(scatter, features.T @ (links - links.mean(axis=0)))
    fits = np.split(fit, np.cumsum([part.shape[1] for part in shapes])[:-1])
    own = [plain @ part for plain, part in zip(shapes, fits, strict=True)]
    sizes = np.array([_size(e @ part) for e, part in zip(entries, own, strict=True)]) + 1e-12
    shifts = np.array([problem.shifts[t.name] for t in terms]) + 1e-3
    shares = PRIOR_SHARES @ [claim / claim.sum() for claim in (np.ones(len(sizes)), sizes, shifts)]
    return [
        np.hstack([plain, part[:, :8] / size]) * np.sqrt(share / 2)
        for plain, part, size, share in zip(shapes, own, sizes, shares, strict=True)
    ]


def _knots(summary: NumberProfile) -> Floats:
    knots = np.unique(summary.quantiles(KNOT_RANKS))
    knots = knots if len(knots) > 1 else summary.values[:2]
    # A slope between closer knots would overflow.
    return knots[np.diff(knots, prepend=-np.inf) > 1 / LARGEST]


def _plain_shapes(term: Term) -> Floats:
    """Levels each move alone. Numbers have a trend, a step between each two knots, and a gap."""
    if term.knots is None:
        return np.eye(term.n_entries)[:, :-1]
    count = len(term.knots)
    steps = np.tri(count, count - 1, -1)
    shapes = np.zeros((count + 1, count + 1))
    shapes[:count, 0] = 3 * np.linspace(-0.5, 0.5, count)
    shapes[:count, 1:count] = (steps - steps.mean(axis=0)) * 2.4 / np.sqrt(count)
    shapes[count, count] = 1.5
    return shapes


def _centred(shapes: Floats, entries: Floats) -> Floats:
    """Shapes with mean 0 over the rows, and a variance of at most 1 together."""
    centred = shapes - entries.mean(axis=0) @ shapes
    varied = centred[:, (entries @ centred).std(axis=0) > 1e-9]
    return varied / max(_size(entries @ varied), 0.5)


def _size(features: Floats) -> float:
    return float(np.sqrt(np.square(features).sum(axis=1).mean()))


def _principal_axes(features: Floats) -> Floats:
    """The directions in which the labelled rows vary most. Labels say little about the others."""
    if features.shape[1] <= min(len(features), MAX_COMPONENTS):
        return np.eye(features.shape[1])
    wide = features.shape[1] > len(features)
    variances, vectors = np.linalg.eigh(features @ features.T if wide else features.T @ features)
    kept = np.flatnonzero(variances > 1e-9 * max(variances[-1], 1e-9))[-MAX_COMPONENTS:]
    return features.T @ vectors[:, kept] / np.sqrt(variances[kept]) if wide else vectors[:, kept]

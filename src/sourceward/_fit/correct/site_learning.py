"""A correction that the sites share, and from which each departs as far as its labels justify.

How much the sites share, and how far they differ, is itself learned from the marginal likelihood.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.special import softmax

from sourceward._fit.correct.learning import (
    MILD_LOG_PRIOR,
    SLOPE_DEVIATION,
    TERM_DEVIATIONS,
    Extent,
    Learner,
    Lesson,
    Task,
)
from sourceward._fit.correct.nested_ridge import Nested, batches_of
from sourceward._fit.correct.ridge import Fit
from sourceward._fit.labelled import Index
from sourceward._value import Floats

# Prior deviations of a site's own intercept. A slope that varied as much would let a few
# labels turn a site's ranking round.
LEVEL_DEVIATIONS = (0.1, 0.35, 0.7, 1.4, 2.8)
SLOPE_FOR_A_LEVEL = 0.1
AVERAGED_PRIORS = 3
# The normal prior of how much of the correction suits a site, before its labels are heard.
SUITS, SUITS_DEVIATION = 0.7, 0.4
SHARES = np.linspace(0, 1, 11)


class Prior(NamedTuple):
    """Places in `TERM_DEVIATIONS` for the shared and the own terms, and in `LEVEL_DEVIATIONS`."""

    shared: int
    own: int
    level: int

    def neighbours(self) -> list["Prior"]:
        limits = len(TERM_DEVIATIONS), len(TERM_DEVIATIONS), len(LEVEL_DEVIATIONS)
        moved = np.array(self) + np.vstack([np.eye(3, dtype=int), -np.eye(3, dtype=int)])
        return [
            Prior(*row) for row in moved[((moved >= 0) & (moved < limits)).all(axis=1)].tolist()
        ]


class SiteLearner(Learner):
    def learn(self, rows: Index, recency: Floats | float = 1.0, left_out: bool = False) -> Lesson:
        """A site can be unlike all the others, so each keeps what its own left-out rows back."""
        lesson, sites = super().learn(rows, recency, left_out=True), self.features.take(rows).sites
        assert sites is not None
        plain, full = lesson.left_out["recalibration"], lesson.left_out["full"]
        each = (
            np.array([self.loss.each(plain + s * (full - plain), rows) for s in SHARES]) * recency
        )
        if not self.loss.logistic:  # Errors are of unknown size.
            each /= 2 * each[-1].mean() + 1e-12
        losses = np.column_stack([np.bincount(sites.codes, own, len(sites.names)) for own in each])
        kept = softmax(-losses - ((SHARES - SUITS) / SUITS_DEVIATION) ** 2 / 2, axis=1) @ SHARES
        kept[np.bincount(sites.codes, minlength=len(kept)) == 0] = 1
        learned = lesson.learned["full"]
        undone = lesson.learned["recalibration"].by_site - learned.by_site
        departures = learned.departures + (1 - kept)[:, None, None] * undone
        lesson.learned["full"] = replace(learned, departures=departures)
        return lesson

    def _fits(
        self, tasks: Sequence[Task], rows: Index, groups: Index | None
    ) -> tuple[list[list[Fit]], dict[Extent, Floats]]:
        likeliest = self._likeliest
        priors = [Prior(0, 0, next(iter(likeliest)).level), *likeliest]
        paths = [
            [self._fit(task, nested, prior, groups) for prior in priors]
            for task, nested in zip(tasks, self._nested(tasks, rows), strict=True)
        ]
        full = np.append(0, softmax(list(likeliest.values())))
        return paths, {"recalibration": np.eye(len(priors))[0], "full": full}

    @cached_property
    def _likeliest(self) -> dict[Prior, float]:
        """The best priors with their log posteriors, from a climb on all the labelled rows."""
        rows = np.arange(len(self.loss.y))
        tasks = self._tasks(rows, self.loss.outcomes.weights)
        problems = list(zip(tasks, self._nested(tasks, rows), strict=True))
        scores: dict[Prior, float] = {}

        def score(prior: Prior) -> float:
            if prior not in scores:
                evidence = sum(
                    self._fit(*problem, prior, None).log_evidence for problem in problems
                )
                scores[prior] = evidence + self._mildness * MILD_LOG_PRIOR[list(prior[:2])].sum()
            return scores[prior]

        best = Prior(3, 2, 2)
        while (better := max([best, *best.neighbours()], key=score)) != best:
            best = better
        return {p: scores[p] for p in sorted(scores, key=lambda p: -scores[p])[:AVERAGED_PRIORS]}

    def _nested(self, tasks: Sequence[Task], rows: Index) -> list[Nested]:
        sites = self.features.sites
        assert sites is not None
        shared = self.loss.logistic, batches_of(sites.codes[rows], self._components[rows])
        return [
            Nested(t.design, t.offset, t.y, t.weights, *shared, len(sites.names)) for t in tasks
        ]

    def _fit(self, task: Task, nested: Nested, prior: Prior, groups: Index | None) -> Fit:
        level = LEVEL_DEVIATIONS[prior.level]
        shared = [task.intercept_deviation, SLOPE_DEVIATION, TERM_DEVIATIONS[prior.shared]]
        own = [level, level * SLOPE_FOR_A_LEVEL, TERM_DEVIATIONS[prior.own]]
        return nested.fit(np.array(shared), np.array(own), groups)

"""Settle a correction, and score each labelled row by one that was learned without it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.special import softmax

from sourceward._fit.correct.additive import Learned
from sourceward._fit.correct.guard import Form
from sourceward._fit.correct.learning import Extent, Lesson
from sourceward._fit.correct.losses import Loss
from sourceward._fit.correct.trees import Retraining
from sourceward._fit.evidence import Supervision, cross_fitted
from sourceward._fit.labelled import Index
from sourceward._runtime.steps.correction import Forest
from sourceward._value import Floats

EVIDENCE_FOLDS, EVIDENCE_FOLDS_FOR_MANY, MANY_LABELS = 5, 2, 4_000
TREE_FOLDS = 3
# Fewer sites cannot show what sites have in common. The bar is a t statistic over sites.
FEWEST_SITES, BAR_FOR_OTHER_SITES = 3, 1.5
SHARES = np.linspace(0, 1, 11)
# The normal prior of the trees' share. An even blend of two fair models is hard to beat.
EVEN, SHARE_DEVIATION = 0.5, 0.2


@dataclass(frozen=True)
class Blend:
    """The `forests` take `trees_share` of the links, and the corrected model takes the rest.

    `held_out` holds the labelled rows' scores.
    """

    learned: Learned
    held_out: Floats
    forests: tuple[Forest, ...] = ()
    trees_share: float = 0.0
    note: str | None = None


@dataclass(frozen=True)
class Blending:
    """`floor` is the least that a corrected value may be. `bar` is the guard's, for the trees.

    `kept` is the share of a correction that is trusted to last, until later rows have shown it.
    """

    supervision: Supervision
    loss: Loss
    retraining: Retraining | None
    floor: float | None
    bar: float
    seed: int
    kept: float

    def scores(self, links: Floats) -> Floats:
        bounded = links if self.floor is None else np.maximum(links, self.floor)
        return self.supervision.scorer.output.from_links(bounded)

    def blends(self, form: Form, backed: Sequence[Extent]) -> Iterator[tuple[Extent, Blend | None]]:
        """From the fullest down."""
        return ((extent, self._blend(form, extent)) for extent in backed)

    def _blend(self, form: Form, extent: Extent) -> Blend | None:
        """None if it would change nothing."""
        learner, share = form.learner, self._trees_share(form.lesson.left_out[extent])
        if extent == "none" and not share:
            return None

        def shrunk(lesson: Lesson) -> Learned:
            return Learned.mixed([lesson.learned[extent]], [self.kept])

        def learned_from(rows: Index) -> Floats:
            links = shrunk(learner.learn(rows)).links(learner.features)
            return self.scores(links + share * (self._held_out_trees - links) if share else links)

        folds = EVIDENCE_FOLDS if len(self.loss.y) < MANY_LABELS else EVIDENCE_FOLDS_FOR_MANY
        held_out = cross_fitted(self.supervision, learned_from, folds, self.seed)
        return Blend(shrunk(form.lesson), held_out, self._forests if share else (), share)

    def holds_at_other_sites(self, form: Form, extent: Extent, blend: Blend) -> bool:
        """Whether the shared part helps sites that took no part in it. Each site counts once."""
        features, outcomes = form.learner.features, self.loss.outcomes
        assert features.sites is not None
        sites = np.unique(features.sites.codes, return_inverse=True)[1]
        if sites.max() + 1 < FEWEST_SITES:
            return False
        by_site, links = replace(outcomes, groups=sites), features.links.copy()
        for training, held in by_site.folds(EVIDENCE_FOLDS, self.seed):
            learned = Learned.mixed([form.learner.learn(training).learned[extent]], [self.kept])
            links[held] = learned.links(features.take(held))
            if self.retraining and blend.forests:
                trees = self.retraining.links(self.retraining.forests(training), held)
                links[held] += blend.trees_share * (trees - links[held])
        loss = replace(self.loss, outcomes=by_site)
        return loss.advantage(links, features.links) > BAR_FOR_OTHER_SITES

    def _trees_share(self, left_out: Floats) -> float:
        if self.retraining is None:
            return 0.0
        everything, step = np.arange(len(left_out)), self._held_out_trees - left_out
        losses = np.array([self.loss.total(left_out + s * step, everything) for s in SHARES])
        if not self.loss.logistic:  # The log-likelihood of normal errors of unknown size.
            losses = self.loss.outcomes.weights.sum() / 2 * np.log(losses + 1e-12)
        share = softmax(-losses - ((SHARES - EVEN) / SHARE_DEVIATION) ** 2 / 2) @ SHARES
        is_backed = self.loss.advantage(left_out + share * step, left_out) > self.bar
        return float(share) if is_backed else 0.0

    @cached_property
    def _held_out_trees(self) -> Floats:
        assert self.retraining
        links = np.empty_like(self.loss.y, dtype=float)
        for training, held in self.loss.outcomes.folds(TREE_FOLDS, self.seed):
            links[held] = self.retraining.links(self.retraining.forests(training), held)
        return links

    @cached_property
    def _forests(self) -> tuple[Forest, ...]:
        assert self.retraining
        return tuple(self.retraining.forests(np.arange(len(self.loss.y))))

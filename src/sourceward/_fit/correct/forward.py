"""Settle a correction by going forward in time: learn from earlier periods, and score the next.

Each tested period shows which memory, how much of the correction and how much of the trees would
have served it best. The correction that ships is the average of those, with recent ones first.

A correction's level and its shape are chosen apart. A base rate may drift from period to period
while the columns' effects last, and one memory for both would forget what the labels taught.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import product

import numpy as np

from sourceward._fit.correct.additive import Learned
from sourceward._fit.correct.blending import EVEN, SHARES, Blend, Blending
from sourceward._fit.correct.guard import Form
from sourceward._fit.correct.learning import Extent
from sourceward._fit.labelled import Index
from sourceward._fit.splitters import Periods
from sourceward._runtime.steps.correction import Forest
from sourceward._value import Floats

# In periods: a memory that never fades, one that fades slowly, and one of little but the last.
HALF_LIVES = (np.inf, 3.0, 1.0)
SLOW = HALF_LIVES[1]
# The share of a correction that is trusted to last before any period has shown it. It counts as
# much as the latest period does.
LASTING = 0.6
NEGLIGIBLE_WEIGHT = 0.01
BAR_FOR_A_RECENT_CHANGE, RECENT_PERIODS = 2.0, 3
# How quickly a tested period loses its say in the mix.
VOTE_HALF_LIFE = 1.5


@dataclass(frozen=True)
class ForwardBlending(Blending):
    """A mix is a share of the links for each half-life's correction, and then one for the trees."""

    periods: Periods
    _grown: dict[int, list[Forest]] = field(default_factory=dict, init=False)

    def blends(self, form: Form, backed: Sequence[Extent]) -> Iterator[tuple[Extent, Blend | None]]:
        # A recent change is lost among all periods together, so the guard may have missed it.
        bar = max(self.bar, BAR_FOR_A_RECENT_CHANGE)
        if "full" not in backed and (blend := self._forward(form, "full", bar)):
            yield "full", blend
        for extent in backed:
            yield extent, self._forward(form, extent, self.bar if extent == "none" else None)

    def _forward(self, form: Form, extent: Extent, bar: float | None) -> Blend | None:
        """`bar` is the t statistic that it must reach going forward, if the guard set none."""
        if extent == "none" and self.retraining is None:
            return None
        features, loss = form.learner.features, self.loss
        links = features.links.copy()
        shapes, levels = np.zeros((2, len(HALF_LIVES) + 1, *links.shape))
        best_shapes: list[Floats] = []
        best_levels: list[Floats] = []

        def mixed(rows: Index) -> Floats:
            shape = np.tensordot(self._mix(best_shapes), shapes[:, rows], 1)
            level = np.tensordot(self._mix(best_levels), levels[:, rows], 1)
            return np.asarray(features.links[rows] + shape + level)

        for earlier, own in self.periods.splits:
            parts = self._learned(form, extent, earlier)
            levels[:, own] = self._levels(form, parts, earlier)[:, None]
            shapes[:, own] = self._moves(form, parts, earlier, own) - levels[:, own]
            links[own] = mixed(own)
            tried = features.links[own] + np.tensordot(self._mixes, shapes[:, own], 1)
            best = np.argmin([loss.total(loss.levelled(each, own), own) for each in tried])
            best_shapes.append(self._mixes[best])
            tried = tried[best] + np.tensordot(self._mixes, levels[:, own], 1)
            best_levels.append(self._mixes[np.argmin([loss.total(each, own) for each in tried])])
        everything, mix = np.arange(len(links)), self._mix(best_shapes)
        if not self._has_held(mixed(everything), features.links, bar):
            return None

        parts = self._learned(form, extent, everything)
        shares, trees_share = mix[:-1] / (1 - mix[-1]), float(mix[-1])
        rise = (self._mix(best_levels) - mix) @ self._levels(form, parts, everything)
        learned = Learned.mixed(parts, shares)
        learned = replace(learned, intercept=learned.intercept + rise / (1 - trees_share))
        forests = tuple(self._forests_from(everything))
        note = (
            f"The correction is kept at {shares.sum():.0%} of what the labels alone would make it, "
            "since part of what one period teaches is gone by the next."
        )
        return Blend(
            learned, self.scores(links), forests, trees_share, None if extent == "none" else note
        )

    def _learned(self, form: Form, extent: Extent, rows: Index) -> list[Learned]:
        if extent == "none":
            return [form.lesson.learned[extent]] * len(HALF_LIVES)
        found = []
        for half_life in HALF_LIVES:
            recency = self.periods.recency(rows, half_life)
            kept = recency > NEGLIGIBLE_WEIGHT
            found.append(form.learner.learn(rows[kept], recency[kept]).learned[extent])
        return found

    def _moves(self, form: Form, parts: Sequence[Learned], taught: Index, rows: Index) -> Floats:
        """How far each part, and then the trees that `taught` grew, move the links of `rows`."""
        some, trees = form.learner.features.take(rows), self.retraining
        last = trees.links(self._forests_from(taught), rows) if trees else some.links
        return np.array([*(part.links(some) for part in parts), last]) - some.links

    def _levels(self, form: Form, parts: Sequence[Learned], taught: Index) -> Floats:
        """The mean moves in the latest period that they were learned from."""
        latest = taught[self.periods.recency(taught, SLOW) == 1]
        return np.asarray(self._moves(form, parts, taught, latest).mean(axis=1))

    def _mix(self, best: list[Floats]) -> Floats:
        trees = EVEN if self.retraining else 0.0
        prior = np.append(
            np.full(len(HALF_LIVES), (1 - trees) * self.kept / len(HALF_LIVES)), trees
        )
        weights = 0.5 ** (np.arange(len(best))[::-1] / VOTE_HALF_LIFE)
        return np.average([prior, *best], axis=0, weights=np.r_[1.0, weights])

    @cached_property
    def _mixes(self) -> Floats:
        shares = product(np.eye(len(HALF_LIVES)), SHARES, SHARES if self.retraining else [0.0])
        return np.array([np.append(one * kept * (1 - trees), trees) for one, kept, trees in shares])

    def _has_held(self, links: Floats, uncorrected: Floats, bar: float | None) -> bool:
        """Whether the mix that ships would have saved loss, with recent periods counting more."""
        periods = [own for _, own in self.periods.splits][::-1]
        saved = [self.loss.total(uncorrected[p], p) - self.loss.total(links[p], p) for p in periods]
        if len(periods) > 1 and 0.5 ** (np.arange(len(periods)) / VOTE_HALF_LIFE) @ saved <= 0:
            return False
        recent = np.concatenate(periods[:RECENT_PERIODS])
        return bar is None or self.loss.advantage(links, uncorrected, recent) > bar

    def _forests_from(self, earlier: Index) -> list[Forest]:
        if self.retraining and len(earlier) not in self._grown:
            recency = self.periods.recency(earlier, SLOW)
            self._grown[len(earlier)] = self.retraining.forests(earlier, recency)
        return self._grown.get(len(earlier), [])

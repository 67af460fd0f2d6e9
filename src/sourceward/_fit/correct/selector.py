"""Weigh the candidates on held-out rows, by Bayesian stacking.

Candidate c moves a row's links z by a *level*, which is its mean move on the latest rows that it
learned from, and by a *shape*, which is the rest. The result is

    z + sum_c u_c shape_c + sum_c v_c level_c

The weights u and v each lie on a simplex that also holds "no correction". Each is the posterior
mean under a Dirichlet prior and the likelihood of the held-out rows, with older blocks faded.
Shapes are judged as if each block's level were known, since a base rate often drifts while the
columns' effects last.

References
----------
Wolpert, "Stacked generalization", Neural Networks 5(2), 1992.
Raftery, Karny and Ettler, "Online prediction under model uncertainty via dynamic model averaging",
Technometrics 52(1), 2010.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import combinations_with_replacement
from math import comb

import numpy as np
from scipy.special import gammaln, softmax

from sourceward._fit.correct.candidate import (
    AnyCorrection,
    Candidate,
    TrainingSet,
    blend,
    with_shared,
)
from sourceward._fit.labelled import Index
from sourceward._fit.splitters import fading
from sourceward._value import Floats

# The Dirichlet weight of "no correction", where each candidate has 1. A candidate is shrunk
# already, so on like rows it is expected to be right. Of what a period teaches, only a part lasts.
UNCHANGED_ON_LIKE_ROWS, UNCHANGED_ON_LATER_ROWS = 0.1, 2.0
# The posterior is summed over weights in tenths, or in coarser steps if those are too many.
STEPS, MOST_MIXTURES = 10, 300
# A candidate with less is left out, and so costs nothing in serving.
LEAST_WEIGHT = 0.05
CELLS_AT_ONCE = 2**20

# From links shaped (mixtures, rows, scores), and those rows, to each mixture's log likelihood.
Judge = Callable[[Floats, Index], Floats]


@dataclass(frozen=True)
class Selection:
    """`shapes` and `levels` are the candidates' weights, and `offset` is added to all links.

    `by_split` holds all rows' links under each split's fit. Its weights too are set without its
    held-out rows. `held_out` holds each row's links by the split that held it out, under
    the final weights, and `z_score` is that of the loss which those save.
    """

    candidates: Sequence[Candidate]
    shapes: Floats
    levels: Floats
    offset: Floats
    by_split: list[Floats]
    held_out: Floats
    z_score: float

    def fit(self, data: TrainingSet, rows: Index) -> AnyCorrection:
        steps = [candidate.fit(rows) for candidate in self.candidates]
        levels = np.array([_level(data, data.moves(step), rows) for step in steps])
        offset = self.offset + (self.levels - self.shapes) @ levels[:, 0]
        return with_shared(blend(steps, self.shapes), offset)


def select(
    candidates: Sequence[Candidate], data: TrainingSet, is_for_later_rows: bool
) -> Selection:
    loss, links, splitter = data.loss, data.links, data.splitter
    blocks, fades = splitter.blocks, fading(len(splitter.blocks))

    # Each is shaped (candidates, rows, scores): for each split, and then with every row held out.
    fits, shapes, levels = [], *np.zeros((2, len(candidates), *links.shape))
    for training, held_out in splitter.splits:
        moves = np.array([data.moves(candidate.fit(training)) for candidate in candidates])
        level = _level(data, moves, training)
        fits.append((moves - level, level))
        shapes[:, held_out], levels[:, held_out] = moves[:, held_out] - level, level

    unchanged = UNCHANGED_ON_LATER_ROWS if is_for_later_rows else UNCHANGED_ON_LIKE_ROWS
    mixtures, log_prior = _lattice(len(candidates), unchanged)

    def of_shapes(mixed: Floats, rows: Index) -> Floats:
        return loss.log_likelihood(mixed + loss.best_offset(mixed, rows), rows)

    def posterior(judge: Judge, base: Floats, moves: Floats, blocks: list[Index]) -> Floats:
        tried = np.array([_tried(judge, mixtures, base, moves, rows) for rows in blocks])
        faded = fading(len(blocks)) @ tried.reshape(-1, len(mixtures))
        mean = softmax(log_prior + faded) @ mixtures
        return np.where(mean < LEAST_WEIGHT, 0, mean)

    def weights(blocks: list[Index]) -> tuple[Floats, Floats]:
        u = posterior(of_shapes, links, shapes, blocks)
        return u, posterior(loss.log_likelihood, links + np.tensordot(u, shapes, 1), levels, blocks)

    def mixed(weights: tuple[Floats, Floats], parts: Sequence[Floats]) -> Floats:
        return links + np.tensordot(weights[0], parts[0], 1) + np.tensordot(weights[1], parts[1], 1)

    final = weights(blocks)
    by_split = [mixed(weights(splitter.blocks_without(at)), fit) for at, fit in enumerate(fits)]
    rows = np.concatenate(blocks)
    stacked = mixed(final, (shapes, levels))
    saved = loss.each(links[rows], rows) - loss.each(stacked[rows], rows)
    z_score = loss.z_score(saved * np.repeat(fades, [*map(len, blocks)]), rows)
    # Errors on training rows are too small, so a quantile is set on the held-out ones.
    offset = loss.best_offset(stacked[rows], rows)[0] if loss.quantile else np.zeros(links.shape[1])
    return Selection(candidates, *final, offset, by_split, stacked, z_score)


def _level(data: TrainingSet, moves: Floats, training: Index) -> Floats:
    latest = training[data.splitter.ages(training) == 0]
    weights = data.loss.outcomes.weights[latest]
    return np.asarray(weights[None] @ moves[..., latest, :] / weights.sum())


def _lattice(n_candidates: int, unchanged: float) -> tuple[Floats, Floats]:
    """Weights shaped (mixtures, candidates), and their log Dirichlet-multinomial prior."""
    fitting = (s for s in range(STEPS, 1, -1) if comb(s + n_candidates, s) <= MOST_MIXTURES)
    steps = next(fitting, 1)
    draws = combinations_with_replacement(range(1 + n_candidates), steps)
    counts = np.array([np.bincount(draw, minlength=1 + n_candidates) for draw in draws])
    alpha = np.r_[unchanged, np.ones(n_candidates)]
    return counts[:, 1:] / steps, (gammaln(counts + alpha) - gammaln(counts + 1)).sum(axis=1)


def _tried(
    judge: Judge,
    mixtures: Floats,
    links: Floats,
    moves: Floats,
    rows: Index,
) -> Floats:
    """Each mixture's log likelihood on these rows, a few at a time to bound the memory."""
    base, moves = links[rows], moves[:, rows]
    parts = np.array_split(
        mixtures, min(len(mixtures), 1 + len(mixtures) * base.size // CELLS_AT_ONCE)
    )
    return np.concatenate([judge(base + np.tensordot(part, moves, 1), rows) for part in parts])

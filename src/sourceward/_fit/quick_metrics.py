"""Vectorised twins of the common scikit-learn scorers, which bootstraps call thousands of times."""

from collections.abc import Callable
from typing import Any

import numpy as np

from sourceward._models.outputs import Output
from sourceward._value import Floats

# From (scores, y, weights with a row for each weighting) to a score for each weighting.
Weighted = Callable[[Floats, Any, Floats], Floats]


def quick_metric(name: str, output: Output) -> Weighted | None:
    if not output.link.classifies:
        return _OF_VALUES.get(name)
    positive = output.positive

    def accuracy(scores: Floats, y: Any, weights: Floats) -> Floats:
        return _mean((output.decisions(scores) == y).reshape(len(y), -1).all(axis=1), weights)

    def mean_precision(scores: Floats, y: Any, weights: Floats) -> Floats:
        each = [_average_precision(s, hits, weights) for s, hits in zip(scores.T, y.T, strict=True)]
        return np.asarray(np.nan_to_num(each).mean(axis=0))

    def log_likelihood(scores: Floats, y: Any, weights: Floats) -> Floats:
        chances, least = output.class_probabilities(scores), np.finfo(float).eps
        return _mean(np.log(np.clip(chances[np.arange(len(y)), y], least, 1 - least)), weights)

    def of_ranks(scores: Floats, y: Any, weights: Floats) -> Floats:
        return _OF_RANKS[name](scores[:, 0] * (2 * positive - 1), y == positive, weights)

    def of_decisions(scores: Floats, y: Any, weights: Floats) -> Floats:
        flagged, hits = output.decisions(scores) == positive, y == positive
        return _OF_COUNTS[name](weights @ (flagged & hits), weights @ flagged, weights @ hits)

    def brier(scores: Floats, y: Any, weights: Floats) -> Floats:
        return -_mean((output.class_probabilities(scores)[:, 1] - y) ** 2, weights)

    known: dict[str, Weighted] = {"accuracy": accuracy}
    if not output.classes:
        return (known | {"average_precision": mean_precision}).get(name)
    known["neg_log_loss"] = log_likelihood
    if output.link.has_positive:
        known |= dict.fromkeys(_OF_RANKS, of_ranks) | dict.fromkeys(_OF_COUNTS, of_decisions)
        known["neg_brier_score"] = brier
    return known.get(name)


def negative_pinball_loss(quantile: float | Floats) -> Weighted:
    return lambda s, y, w: -_mean((y - s) * (quantile - (y < s)), w).mean(axis=1)


def ranked_counts(scores: Floats, hits: Any, weights: Floats) -> tuple[Floats, Floats]:
    """The weight of the hits, and of all rows, at or above each distinct score from the top."""
    order = np.argsort(-scores, kind="stable")
    last_of_tie = np.flatnonzero(np.diff(scores[order], append=-np.inf))
    ordered = weights[:, order]
    found, flagged = np.cumsum(ordered * hits[order], axis=1), np.cumsum(ordered, axis=1)
    if len(last_of_tie) == len(scores):
        return found, flagged
    return found[:, last_of_tie], flagged[:, last_of_tie]


def _average_precision(scores: Floats, hits: Any, weights: Floats) -> Floats:
    found, flagged = ranked_counts(scores, hits, weights)
    area = (np.diff(found, axis=1, prepend=0) * _ratio(found, flagged)).sum(axis=1)
    return _ratio(area, found[:, -1], np.nan)


def _roc_auc(scores: Floats, hits: Any, weights: Floats) -> Floats:
    found, flagged = ranked_counts(scores, hits, weights)
    heights = found - np.diff(found, axis=1, prepend=0) / 2
    area = (np.diff(flagged - found, axis=1, prepend=0) * heights).sum(axis=1)
    return _ratio(area, found[:, -1] * (weights @ ~hits), np.nan)


def _r2(scores: Floats, y: Floats, weights: Floats) -> Floats:
    centred = y - y.mean(axis=0)
    total = weights @ centred**2 - (weights @ centred) ** 2 / weights.sum(axis=1)[:, None]
    return np.asarray(1 - _ratio(weights @ (y - scores) ** 2, total, 1.0).mean(axis=1))


def _mean(cells: Any, weights: Floats) -> Floats:
    return np.asarray(weights / weights.sum(axis=1, keepdims=True) @ cells)


def _ratio(part: Floats, whole: Floats, otherwise: float = 0.0) -> Floats:
    return np.asarray(np.divide(part, whole, out=np.full(part.shape, otherwise), where=whole > 0))


_OF_RANKS = {"average_precision": _average_precision, "roc_auc": _roc_auc}
_OF_COUNTS: dict[str, Callable[[Floats, Floats, Floats], Floats]] = {
    "precision": lambda found, flagged, hits: _ratio(found, flagged),
    "recall": lambda found, flagged, hits: _ratio(found, hits),
    "f1": lambda found, flagged, hits: _ratio(2 * found, flagged + hits),
}
_OF_VALUES: dict[str, Weighted] = {
    "r2": _r2,
    "neg_mean_absolute_error": lambda s, y, w: -_mean(np.abs(y - s), w).mean(axis=1),
    "neg_mean_squared_error": lambda s, y, w: -_mean((y - s) ** 2, w).mean(axis=1),
    "neg_root_mean_squared_error": lambda s, y, w: -np.sqrt(_mean((y - s) ** 2, w)).mean(axis=1),
}

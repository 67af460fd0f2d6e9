"""Scores of predictions, under many row weightings at once. Higher is better.

A bootstrap calls a metric thousands of times, so the common scikit-learn scorers have vectorised
twins here.
"""

import inspect
import re
import warnings
from collections.abc import Callable
from dataclasses import dataclass, replace
from types import SimpleNamespace
from typing import Any

import numpy as np

from sourceward._errors import InputError, InputTypeError
from sourceward._fit.labelled import Outcomes
from sourceward._models.outputs import Output
from sourceward._value import Floats

PINBALL = "neg_pinball_loss"
_LOSS = re.compile("(loss|error|deviance)$")

# From (scores, y, weights with a row for each weighting) to a score for each weighting.
Weighted = Callable[[Floats, Any, Floats], Floats]


@dataclass(frozen=True)
class Metric:
    name: str
    weighted: Weighted
    is_quick: bool = True
    is_default: bool = False

    def __call__(self, scores: Floats, outcomes: Outcomes) -> float:
        return float(self.weighted(scores, outcomes.y, outcomes.weights[None, :])[0])


def resolve_metric(metric: Any, output: Output) -> Metric:
    if metric is None:
        default = PINBALL if output.quantiles else output.link.default_metric(output.form)
        return replace(resolve_metric(default, output), is_default=True)
    if output.quantiles and metric == PINBALL:
        return Metric(PINBALL, negative_pinball_loss(np.array(output.quantiles)))
    if (quantile := _named_quantile(metric)) and not output.link.classifies:
        return Metric(metric, negative_pinball_loss(quantile))
    if isinstance(metric, str) and (quick := quick_metric(metric, output)):
        return Metric(metric, quick)
    if isinstance(metric, str):
        return Metric(metric, _row_by_row(_scorer(metric, output)), False)
    check_metric(metric)
    name = getattr(metric, "__name__", "score")
    if getattr(metric, "__module__", "").startswith("sklearn.") and _LOSS.search(name):
        raise InputError(
            f"Lower is better for {name}, but metric must be a score. Give a scorer's name, such "
            "as 'neg_log_loss', or make_scorer(..., greater_is_better=False)."
        )
    is_scorer = type(metric).__module__.startswith("sklearn.metrics._scorer")
    score = _scorer(metric, output) if is_scorer else _function(metric, output)
    return Metric(name, _row_by_row(score), False)


def check_metric(metric: Any) -> None:
    """As far as that can be done with no model."""
    if isinstance(metric, str) and metric != PINBALL and not _named_quantile(metric):
        _known_scorer(metric)
    elif not (metric is None or isinstance(metric, str) or callable(metric)):
        raise InputTypeError(
            f"metric must be a scikit-learn scorer name or a callable; got {metric!r}."
        )


def _named_quantile(metric: Any) -> float | None:
    named = isinstance(metric, str) and re.fullmatch(rf"{PINBALL}_(0\.\d*[1-9]\d*)", metric)
    return float(named[1]) if named else None


def _known_scorer(metric: Any) -> Any:
    from sklearn.metrics import get_scorer

    try:
        return get_scorer(metric)
    except ValueError as error:
        raise InputError(f"Unknown metric: {error}") from error


def _scorer(metric: Any, output: Output) -> Callable[..., float]:
    from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin

    scorer = _known_scorer(metric)
    named = not isinstance(metric, str) and bool(output.classes)
    flipped = output.link.has_positive and output.positive == 0 and not named
    classes = (
        np.asarray(output.classes) if named else np.arange(len(output.classes) or output.width)
    )

    def spelled(codes: Any) -> Any:
        return classes[1 - codes if flipped else codes] if output.classes else np.squeeze(codes)

    # A scorer wants an estimator and its input; this one is given its own answers as input.
    def predict(_: Any, answers: Any) -> Any:
        return spelled(output.decisions(answers.scores))

    def predict_proba(_: Any, answers: Any) -> Any:
        return output.class_probabilities(answers.scores)[:, :: -1 if flipped else 1]

    methods: dict[str, Any] = {"predict": predict}
    mixin = RegressorMixin
    if output.link.classifies:
        mixin = ClassifierMixin
        methods |= {"predict_proba": predict_proba, "classes_": classes}
    echo = type("AdaptedModel", (mixin, BaseEstimator), methods)()

    def score(scores: Floats, y: Any, **weights: Any) -> float:
        return float(scorer(echo, SimpleNamespace(scores=scores), spelled(y), **weights))

    return score


def _function(metric: Callable[..., float], output: Output) -> Callable[..., float]:
    """`metric(y_true, predictions)`, with 0/1 truth and the positive's score if binary."""

    def score(scores: Floats, y: Any, **weights: Any) -> float:
        if weights and "sample_weight" not in inspect.signature(metric).parameters:
            raise InputError("The labelled rows have weights, so metric must take sample_weight.")
        if output.link.has_positive:
            chance = output.class_probabilities(scores)[:, output.positive]
            return float(metric((y == output.positive).astype(int), chance, **weights))
        if output.classes:
            return float(metric(np.asarray(output.classes)[y], output.labels(scores), **weights))
        return float(metric(np.squeeze(y), np.squeeze(scores), **weights))

    return score


def _row_by_row(score: Callable[..., float]) -> Weighted:
    def weighted(scores: Floats, y: Any, weights: Floats) -> Floats:
        results = np.full(len(weights), np.nan)
        for at, weighting in enumerate(weights):
            # Whole weights become repeated rows, so a metric need not take weights.
            whole = (weighting == np.rint(weighting)).all()
            rows = np.repeat(np.arange(len(y)), weighting.astype(int)) if whole else slice(None)
            try:
                with warnings.catch_warnings(action="ignore"):
                    results[at] = score(
                        scores[rows], y[rows], **({} if whole else {"sample_weight": weighting})
                    )
            except (ValueError, TypeError, AttributeError) as error:
                # A resample may lack a class. The rows as given may not fail.
                if len(weights) == 1:
                    raise InputError(f"The metric failed on the labelled rows: {error}") from error
        return results

    return weighted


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

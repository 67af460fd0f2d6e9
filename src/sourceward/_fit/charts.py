"""Curves of the model's scores, small enough to be saved with the adapter for its report."""

import numpy as np

from sourceward._data.column_profile import rank_grid
from sourceward._fit.evidence import Scored
from sourceward._fit.metrics import ranked_counts
from sourceward._models.outputs import Output
from sourceward._runtime.fitted import Curve, Thresholds
from sourceward._value import Floats

POINTS, SCORE_POINTS = 50, 101
ROWS_IN_A_TAIL = 2
CALIBRATION_BINS = 10
ROWS_A_BIN = 25

NOTABLE_RATIO = 1.25


def score_charts(
    output: Output,
    samples: tuple[Floats | None, Floats | None, Floats | None],
    scored: Scored | None = None,
) -> tuple[Curve, ...]:
    """`samples` are the scores of source rows, and of target rows before and after adapting."""
    headline = output.headline
    # Closer together in the tails, where alert rates are read from them.
    ranks = rank_grid(SCORE_POINTS)
    n_rows = 0 if samples[2] is None else len(samples[2])
    ranks = ranks[1:-1] if ranks[1] * n_rows >= ROWS_IN_A_TAIL else ranks[2:-2]
    curves = [
        Curve("scores", label, np.quantile(headline(scores), ranks), ranks)
        for label, scores in zip(("source", "target", "adapted"), samples, strict=True)
        if scores is not None
    ]
    if (
        scored is None
        or output.form == "vote"
        or output.link.classifies != output.link.picks_one_class
    ):
        return tuple(curves)
    rows = scored.tested
    outcomes = scored.validation.labelled.outcomes.take(rows)
    if output.link.has_positive and not (outcomes.y == output.positive).any():
        return tuple(curves)
    for label, scores in (("target", scored.frozen[rows]), ("adapted", scored.adapted[rows])):
        if not output.link.classifies:
            truth = outcomes.y[:, 0]
        else:
            shown = output.positive if output.link.has_positive else scores.argmax(axis=1)
            truth = outcomes.y == shown
        if output.link.has_positive:
            curves.append(_precision_recall(label, headline(scores), truth, outcomes.weights))
        if output.form != "margin":
            curves.append(_calibration(label, headline(scores), truth, outcomes.weights))
    return tuple(curves)


def _precision_recall(label: str, scores: Floats, hits: Floats, weights: Floats) -> Curve:
    (found,), (flagged,) = ranked_counts(scores, hits, weights[None, :])
    recall, precision = found / found[-1], found / flagged
    at = np.unique(np.searchsorted(recall, np.linspace(0, 1, POINTS + 1)[1:]))
    return Curve("precision_recall", label, recall[at], precision[at])


def _calibration(label: str, scores: Floats, truth: Floats, weights: Floats) -> Curve:
    count = int(np.clip(len(scores) // ROWS_A_BIN, 2, CALIBRATION_BINS))
    bins = np.array_split(np.argsort(scores, kind="stable"), count)
    means = [[np.average(v[rows], weights=weights[rows]) for rows in bins] for v in (scores, truth)]
    return Curve("calibration", label, np.array(means[0]), np.array(means[1]))


def moved_alert_rate(output: Output, thresholds: Thresholds | None) -> str | None:
    """At the model's own threshold if that moved, and otherwise at the first usual one that did."""
    if not output.link.has_positive or output.form == "vote":
        return None
    if thresholds is None:
        return (
            "The correction may move the share of rows above any threshold. "
            "`matching_threshold` finds the one that keeps that share."
        )
    own = float(output.of_positive(np.array(output.cut)))
    for threshold in filter(
        thresholds.covers, [own, *(float(f"{t:.3g}") for t in thresholds.usual())]
    ):
        before, after = thresholds.rates(threshold)
        if max(before, after) > NOTABLE_RATIO * min(before, after):
            places = 1 if max(before, after) >= 0.01 else 2
            return (
                f"The correction moves alert rates. A threshold of {threshold:.3g} flagged "
                f"{before:.{places}%} of the target, and now flags {after:.{places}%}; "
                f"{thresholds.matching(threshold):.3g} flags as many as before. The report lists "
                "others, and `matching_threshold` finds any."
            )
    return None

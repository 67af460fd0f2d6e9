"""`Adapter.matching_threshold`."""

from numbers import Real
from typing import Any

import numpy as np

from sourceward._errors import InputError
from sourceward._fit.baseline import unadapted_scores
from sourceward._runtime.fitted import Fitted, Thresholds
from sourceward._runtime.serving import Predictor, matched_rows


def check_threshold(fitted: Fitted, threshold: Any) -> float:
    output = fitted.output
    if output is None or output.width > 1 or output.form == "vote":
        raise InputError(
            "matching_threshold needs an adapter fitted with a model that gives one score a row: "
            "binary or regression."
        )
    low, high = (0, 1) if output.form == "probability" else (-np.inf, np.inf)
    if not (isinstance(threshold, Real) and low < float(threshold) < high):
        raise InputError(
            f"The threshold must be a number between {low} and {high}; got {threshold!r}."
        )
    return float(threshold)


def on_the_fitted_target(fitted: Fitted, threshold: float) -> float:
    kept = Thresholds.of_charts(fitted.findings.charts)
    if kept is None:
        raise InputError("The target was a profile, so its scores are unknown. Pass some `rows=`.")
    if not kept.covers(threshold):
        raise InputError(
            f"Too few of the fitted target's rows score on each side of {threshold:g}: nearly all "
            f"are from {kept.frozen[0]:.6g} to {kept.frozen[-1]:.6g}. Pass more with `rows=`."
        )
    return kept.matching(threshold)


def on_rows(predictor: Predictor, rows: Any, threshold: float) -> float:
    table = matched_rows(rows, predictor.plan, predictor.watch)
    headline = predictor.model.output.headline
    frozen = headline(unadapted_scores(predictor.plan, predictor.model, table)[0])
    below = np.count_nonzero(frozen < threshold)
    if not 0 < below < table.n_rows:
        raise InputError(
            f"The frozen model scores all these rows on one side of {threshold:g}. Pass more."
        )
    return float(np.sort(headline(predictor.scores(table)))[below - 1 : below + 1].mean())

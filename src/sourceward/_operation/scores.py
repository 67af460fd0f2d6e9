"""Watch the adapted scores, which can move while no single column does."""

import numpy as np

from sourceward._data.column_profile import NumberProfile, chance_distance, profile_numbers
from sourceward._data.domain import sample_size
from sourceward._data.table import Table
from sourceward._errors import SourcewardError
from sourceward._operation.chance import Chance
from sourceward._operation.result import Alert
from sourceward._runtime.fitted import ROWS_TO_DESCRIBE, Curve, Fitted
from sourceward._runtime.serving import Predictor

TESTS_OF_SCORES = 3
# Scores are what users act on, so half of a column's least move matters here.
LEAST_MOVE = 0.05
LEAST_RATIO_OF_RATES = 1.25


def check_scores(
    fitted: Fitted, predictor: Predictor, rows: Table, risk: float
) -> tuple[dict[str, float] | None, list[Alert]]:
    charts, box = fitted.findings.charts, predictor.model
    then = next((c for c in charts if (c.chart, c.label) == ("scores", "adapted")), None)
    if then is None:  # The adapter was fitted with no model, or on a profile.
        return None, []
    try:
        scores = predictor.scores(rows)
    except SourcewardError as error:
        # The error itself may quote a row, and a result is passed on as a report is.
        cause = type(error.__cause__ or error).__name__
        message = f"these rows cannot be scored: the model raised {cause}. Predict them to see why"
        return None, [Alert(None, "scores", 1.0, message)]
    now = profile_numbers(box.output.headline(scores))
    scored = min(fitted.findings.target_rows, ROWS_TO_DESCRIBE, sample_size(fitted.schema))
    chance = Chance(fitted.findings.n_scored or scored, rows.n_rows, risk)

    measured, alerts = {"shift": (moved := _distance(then, now))}, []
    if moved > max(chance_distance(now, *chance), LEAST_MOVE):
        message = f"their distribution moved by {moved:.2f}, on a scale from 0 to 1"
        alerts.append(Alert(None, "scores", moved, message))
    if box.output.link.has_positive and box.output.scores_decide:
        cut = float(box.output.of_positive(np.array(box.output.cut)))
        rate = measured["alert_rate"] = float(1 - now.rank_interval_of(np.array([cut]))[1][0])
        least, most = _shares_above(then, cut)
        rose = rate > LEAST_RATIO_OF_RATES * most and chance.rose(most, rate)
        if rose or (LEAST_RATIO_OF_RATES * rate < least and chance.fell(least, rate)):
            message = (
                f"{rate:.1%} of rows are predicted {box.output.classes[box.output.positive]!r}, "
                f"{'up' if rose else 'down'} from about {(least + most) / 2:.1%}"
            )
            alerts.append(Alert(None, "alert_rate", rate, message))
    return measured, alerts


def _distance(then: Curve, now: NumberProfile) -> float:
    """At the fitted quantiles, allowing for ties, and for another machine's rounding of them."""
    slack = 1e-6 * np.abs(then.x)
    below, at_most = (
        now.rank_interval_of(then.x - slack)[0],
        now.rank_interval_of(then.x + slack)[1],
    )
    return float(np.maximum(below - then.y, then.y - at_most).max(initial=0))


def _shares_above(then: Curve, cut: float) -> tuple[float, float]:
    """Bounds of the fitted target's share, from the quantiles on either side."""
    return 1 - then.y[then.x > cut].min(initial=1), 1 - then.y[then.x <= cut].max(initial=0)

"""Split conformal prediction, with weights for the rows and errors scaled by their usual size.

A row's score is |y - prediction| / size(prediction). The bound for a coverage c is the least score
at which the weights reach c times their total, where the row to come counts as one more.

References
----------
Lei, G'Sell, Rinaldo, Tibshirani and Wasserman, "Distribution-free predictive inference for
regression", JASA 113, 2018.
"""

import numpy as np

from sourceward._models.outputs import Output
from sourceward._runtime.intervals import Errors
from sourceward._value import Floats

FEWEST_ERRORS = 10
COVERAGES = np.r_[np.arange(1, 200) / 200, 0.997, 0.999]
# The line of sizes is half believed at this many rows, and stays above this share of the mean.
ROWS_FOR_A_SLOPE, SMALLEST_SIZE = 50, 0.3


def gives_intervals(output: Output) -> bool:
    return not output.link.classifies and output.width == 1


def errors_of(predictions: Floats, y: Floats, weights: Floats) -> Errors | None:
    """All three are shaped (rows,). The predictions must be of held-out rows."""
    if np.count_nonzero(weights) < FEWEST_ERRORS:
        return None
    errors, shares = np.abs(y - predictions), weights / weights.sum()
    knots = np.unique(np.quantile(predictions, [0.02, 0.98]))
    places, mean = predictions.clip(knots[0], knots[-1]), float(shares @ errors) or 1.0
    centre, count = shares @ places, 1 / (shares @ shares)
    slope = shares @ ((places - centre) * errors) / (shares @ (places - centre) ** 2 or 1)
    slope *= count / (count + ROWS_FOR_A_SLOPE)
    sizes = np.maximum(mean + slope * (knots - centre), SMALLEST_SIZE * mean)
    scores = errors / np.interp(predictions, knots, sizes)
    order = np.argsort(scores)
    reached = np.cumsum(weights[order]) / (weights.sum() + weights @ shares)
    coverages = COVERAGES[reached[-1] + 1e-12 >= COVERAGES]
    if not len(coverages):
        return None
    return Errors(
        knots, sizes, coverages, scores[order][np.searchsorted(reached, coverages - 1e-12)]
    )

"""Tell the user when a correction has moved what their threshold does."""

import numpy as np

from sourceward._models.outputs import Output
from sourceward._runtime.fitted import Thresholds

NOTABLE_RATIO = 1.25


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

"""Monotone maps of the model's output: score alignment, and a changed share of positives."""

import numpy as np

from sourceward._data.column_profile import profile_numbers, rank_grid
from sourceward._models.outputs import Output
from sourceward._runtime.maps import NumberMap
from sourceward._runtime.steps.correction import MapScores, fine_links
from sourceward._value import Floats

ALIGNMENT_KNOTS = 512


def alignment(output: Output, source: Floats, target: Floats) -> tuple[MapScores, str]:
    ranks = rank_grid(ALIGNMENT_KNOTS)
    old, new = (profile_numbers(fine_links(output, scores)) for scores in (source, target))
    knots = np.unique(new.quantiles(ranks))
    # A slight rise keeps the ranking where the source's scores are tied.
    images = old.quantiles(new.ranks(knots)) + 1e-9 * (knots - np.median(knots))
    slope = old.spread / new.spread if old.spread and new.spread else 1.0
    note = (
        "Scores are aligned to the source's distribution, so a threshold keeps its alert rate and "
        "the ranking is unchanged. This assumes that outcomes are as common as in the source."
    )
    return MapScores(NumberMap(knots, images, slope)), note


def share_correction(
    output: Output, share: float, target: Floats, basis: str
) -> tuple[MapScores, str]:
    """Shift the log odds until the target's mean probability is `share`."""
    from scipy.optimize import brentq

    links, wanted = fine_links(output, target), share if output.positive else 1 - share
    shift = brentq(lambda by: output.from_links(links + by).mean() - wanted, -800, 800)
    note = (
        f"Probabilities are shifted so that {share:.1%} of the target is "
        f"{output.classes[output.positive]!r}, "
        f"{basis}. This assumes that the rows of each class look as they did in the source."
    )
    return MapScores(NumberMap(np.zeros(1), np.array([shift]), 1.0)), note

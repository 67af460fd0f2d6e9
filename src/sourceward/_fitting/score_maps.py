"""Monotone maps of the model's output: score alignment, and a changed share of positives."""

import numpy as np

from sourceward._models.outputs import Output
from sourceward._profiles.numbers import profile_numbers, rank_grid
from sourceward._saved import Floats
from sourceward._transport.numbers import NumberMap

ALIGNMENT_KNOTS = 512


def mapped_scores(score_map: NumberMap, output: Output, scores: Floats) -> Floats:
    return output.from_links(score_map(_links(output, scores))[:, None])


def alignment(output: Output, source: Floats, target: Floats) -> tuple[NumberMap, str]:
    ranks = rank_grid(ALIGNMENT_KNOTS)
    old, new = (profile_numbers(_links(output, scores)) for scores in (source, target))
    knots = np.unique(new.quantiles(ranks))
    # A slight rise keeps the ranking where the source's scores are tied.
    images = old.quantiles(new.ranks(knots)) + 1e-9 * (knots - np.median(knots))
    slope = old.spread / new.spread if old.spread and new.spread else 1.0
    note = (
        "Scores are aligned to the source's distribution, so a threshold keeps its alert rate and "
        "the ranking is unchanged. This assumes that outcomes are as common as in the source."
    )
    return NumberMap(knots, images, slope), note


def share_correction(
    output: Output, share: float, target: Floats, basis: str
) -> tuple[NumberMap, str]:
    """Shift the log odds until the target's mean probability is `share`."""
    from scipy.optimize import brentq

    links, wanted = _links(output, target), share if output.positive else 1 - share
    shift = brentq(lambda by: output.from_links(links + by).mean() - wanted, -800, 800)
    note = (
        f"Probabilities are shifted so that {share:.1%} of the target is "
        f"{output.classes[output.positive]!r}, "
        f"{basis}. This assumes that the rows of each class look as they did in the source."
    )
    return NumberMap(np.zeros(1), np.array([shift]), 1.0), note


def _links(output: Output, scores: Floats) -> Floats:
    return output.links(scores, least=1e-15)[:, 0]

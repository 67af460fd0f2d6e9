"""Monotone maps of the model's output: score alignment, and a changed share of positives."""

from typing import Any

import numpy as np

from sourceward._errors import InputError
from sourceward._maps.numbers import NumberMap
from sourceward._models.outputs import Output
from sourceward._profiles.distances import chance_distance, distance
from sourceward._profiles.numbers import profile_numbers, rank_grid
from sourceward._saved import Floats

ALIGNMENT_KNOTS = 512
# A change in the odds of a positive that is worth a note.
NOTABLE_ODDS = 1.5


def check_request(
    output: Output | None, align_scores: bool, positive_share: Any, inputs_only: bool
) -> None:
    asked = (
        "align_scores" if align_scores else "positive_share" if positive_share is not None else None
    )
    if asked is None:
        return
    if align_scores and positive_share is not None:
        raise InputError(
            "align_scores assumes that the share of positives is unchanged. "
            "Drop it or positive_share."
        )
    if inputs_only or output is None:
        raise InputError(
            f"{asked} changes the model's output, so it needs a model and no inputs_only."
        )
    if align_scores and (output.width > 1 or output.form == "vote"):
        raise InputError(
            "align_scores needs a model that gives one score a row: binary or regression."
        )
    if not align_scores and (output.task, output.form) != ("binary", "probability"):
        raise InputError("positive_share needs a binary model that gives probabilities.")
    if (
        not align_scores
        and positive_share != "estimate"
        and not (isinstance(positive_share, float) and 0 < positive_share < 1)
    ):
        raise InputError(
            f"positive_share must be between 0 and 1, or 'estimate'; got {positive_share!r}."
        )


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
    output: Output, share: float, positive: int, target: Floats, basis: str
) -> tuple[NumberMap, str]:
    """Shift the log odds until the target's mean probability is `share`."""
    from scipy.optimize import brentq

    links, wanted = _links(output, target), share if positive else 1 - share
    shift = brentq(lambda by: output.from_links(links + by).mean() - wanted, -800, 800)
    note = (
        f"Probabilities are shifted so that {share:.1%} of the target is "
        f"{output.classes[positive]!r}, "
        f"{basis}. This assumes that the rows of each class look as they did in the source."
    )
    return NumberMap(np.zeros(1), np.array([shift]), 1.0), note


def estimated_share(source: Floats, target: Floats) -> float:
    """The share of the last class that makes the target's scores likeliest."""
    from scipy.optimize import minimize_scalar

    before = float(np.clip(source.mean(), 1e-6, 1 - 1e-6))

    def misfit(share: float) -> float:
        return float(-np.log(_density_ratio(target, before, share)).mean())

    return float(minimize_scalar(misfit, bounds=(1e-5, 1 - 1e-5), options={"xatol": 1e-6}).x)


def share_suspicion(output: Output, positive: int, source: Floats, target: Floats) -> str | None:
    """A note, if the scores moved just as they would had only the share of positives changed."""
    if (output.task, output.form) != ("binary", "probability"):
        return None
    before, after = float(np.clip(source.mean(), 1e-6, 1 - 1e-6)), estimated_share(source, target)
    odds = after / (1 - after) / (before / (1 - before))
    noise = np.sqrt(source.var() / len(source) + target.var() / len(target))
    if (
        abs(np.log(odds)) < np.log(NOTABLE_ODDS)
        or abs(target.mean() - before) < 4 * noise
        or not 0.001 < after < 0.95
    ):
        return None
    seen = profile_numbers(target[:, 0])
    expected = profile_numbers(source[:, 0], _density_ratio(source, before, after))
    if distance(expected, seen) > 0.02 + chance_distance(seen, len(source), len(target), 0.01):
        return None
    shares = (before, after) if positive else (1 - before, 1 - after)
    return (
        f"The share of positives may have changed, from about {shares[0]:.1%} to {shares[1]:.1%}: "
        "the "
        "scores moved as they would then. Mapping columns would remove that signal. If so, "
        "correct the probabilities with positive_share."
    )


def _density_ratio(scores: Floats, before: float, after: float) -> Floats:
    return scores[:, 0] * after / before + (1 - scores[:, 0]) * (1 - after) / (1 - before)


def _links(output: Output, scores: Floats) -> Floats:
    return output.links(scores, least=1e-15)[:, 0]

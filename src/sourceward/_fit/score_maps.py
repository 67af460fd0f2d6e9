"""Monotone maps of the model's output: score alignment, and a changed share of positives."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from sourceward._data.column_profile import chance_distance, distance, profile_numbers, rank_grid
from sourceward._errors import InputError
from sourceward._fit.labelled import Outcomes
from sourceward._fit.problem import Problem
from sourceward._fit.repair.measures.relations import MAX_WITNESSES, column_means, encoded
from sourceward._fit.repair.search import Repairs
from sourceward._fit.scorer import spread
from sourceward._models.outputs import Output
from sourceward._runtime.maps import NumberMap
from sourceward._runtime.plan import Plan
from sourceward._runtime.steps.correction import MapScores, fine_links
from sourceward._value import Floats

ALIGNMENT_KNOTS = 512
# A change in the odds of a positive that is worth a note.
NOTABLE_ODDS = 1.5


def score_map(
    repairs: Repairs,
    outcomes: Outcomes | None,
    output: Output,
    source: Floats | None,
    target: Floats | None,
) -> tuple[MapScores, str]:
    """What `align_scores=` or `positive_share=` asks for, and a note on it."""
    settings = repairs.problem.settings
    share, basis = settings.positive_share, "as given"
    by_labels = share == "estimate" and outcomes is not None
    needs_source = settings.align_scores or (share == "estimate" and not by_labels)
    if target is None or (needs_source and source is None):
        role = "target" if target is None else "source"
        raise InputError(
            f"Changing the scores' distribution needs the {role} as whole rows, "
            + ("with their scores." if output.score_column else "and not as a profile.")
        )
    if source is not None and settings.align_scores:
        return _alignment(output, source, target)
    if by_labels and outcomes is not None:
        basis = "as among the labelled rows, if those are a random sample"
        share = float(np.average(outcomes.y == output.positive, weights=outcomes.weights))
    elif share == "estimate" and source is not None:
        estimate = ClassShare(repairs.problem, repairs.plan, source[:, 0], target[:, 0])
        share = estimate.after if output.positive else 1 - estimate.after
        basis = "as estimated without labels, if the model is calibrated on the source"
        if not estimate.explains_columns:
            raise InputError(
                "The share of positives cannot be estimated, since the columns moved in ways that "
                "no change of share explains. Give `positive_share=` the share itself, or give "
                "some labels."
            )
    return _share_correction(output, share, target, basis)


def _alignment(output: Output, source: Floats, target: Floats) -> tuple[MapScores, str]:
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


def _share_correction(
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


@dataclass(frozen=True)
class ClassShare:
    """`source` and `target` are the probabilities for each domain's `spread`, after `maps`."""

    problem: Problem
    maps: Plan
    source: Floats
    target: Floats

    @cached_property
    def before(self) -> float:
        return float(np.clip(self.source.mean(), 1e-6, 1 - 1e-6))

    @property
    def after(self) -> float:
        """By the scores, which are the more precise, unless the columns contradict them."""
        return self._by_scores if self._columns_agree else self._by_columns

    def suspicion(self, positive: int) -> str | None:
        """A note, if the data moved just as it would had only the share of positives changed."""
        source, target, before, after = self.source, self.target, self.before, self._by_scores
        odds = after / (1 - after) / (before / (1 - before))
        noise = np.sqrt(source.var() / len(source) + target.var() / len(target))
        notable = abs(np.log(odds)) > np.log(NOTABLE_ODDS) and 0.001 < after < 0.95
        if not (notable and abs(target.mean() - before) > 4 * noise):
            return None
        if not (self._columns_agree and self.explains_columns):
            return None
        seen = profile_numbers(target)
        expected = profile_numbers(source, self._ratio(source, after))
        if distance(expected, seen) > 0.02 + chance_distance(seen, len(source), len(target), 0.01):
            return None
        shares = (before, after) if positive else (1 - before, 1 - after)
        return (
            f"The share of positives may have changed, from about {shares[0]:.1%} to "
            f"{shares[1]:.1%}: the scores and columns moved as they would then. Mapping columns "
            "would remove that signal. If so, "
            "correct for it with `positive_share=`."
        )

    @cached_property
    def explains_columns(self) -> bool:
        """Whether the columns' means moved as one change of share would move them, and no more.

        A change of population also moves the mean score. Taken for a change of share, it would be
        magnified many times over by a weak model.
        """
        before, after = self._columns
        deviations = np.maximum(before.std(axis=0), 0.1)
        moves, direction = after.mean(axis=0) / deviations, self.source @ before / deviations
        explained = direction * (direction @ moves) / max(direction @ direction, 1e-12)
        noise = (before.var(axis=0) / len(before) + after.var(axis=0) / len(after)) / deviations**2
        chance = noise.sum() + 5 * np.sqrt(2 * noise @ noise)
        return bool(np.square(moves - explained).sum() <= chance + explained @ explained / 4)

    @cached_property
    def _columns(self) -> tuple[Floats, Floats]:
        """The source's and the target's, encoded and centred on the source."""
        problem, profile = self.problem, self.problem.source.profile
        names = (problem.most_shifted or list(problem.transports))[:MAX_WITNESSES]
        old = spread(problem.source, len(self.source))
        new = self.maps.finish(spread(problem.target, len(self.target)))
        before, after = (
            np.hstack([np.zeros((rows.n_rows, 0)), *(encoded(rows, n, profile) for n in names)])
            for rows in (old, new)
        )
        mean = column_means(before)
        return np.nan_to_num(before - mean), np.nan_to_num(after - mean)

    def _ratio(self, chances: Floats, share: float) -> Floats:
        """How much likelier each row is under that share than in the source."""
        return chances * share / self.before + (1 - chances) * (1 - share) / (1 - self.before)

    @cached_property
    def _by_scores(self) -> float:
        """The share that makes the target's scores likeliest."""
        from scipy.optimize import minimize_scalar

        def misfit(share: float) -> float:
            return float(-np.log(self._ratio(self.target, share)).mean())

        return float(minimize_scalar(misfit, bounds=(1e-5, 1 - 1e-5), options={"xatol": 1e-6}).x)

    @property
    def _columns_agree(self) -> bool:
        change = self._by_scores - self.before
        return abs(self._by_columns - self._by_scores) <= abs(change) / 2

    @cached_property
    def _by_columns(self) -> float:
        """The share that explains the move of a linear summary of the columns.

        A model is surer of its own training rows than of any others, so with those as the source
        its scores seem to show a change. This summary is too simple to have that bias.
        """
        before, after = self._columns
        ridge = 0.01 * len(before) * np.eye(before.shape[1])
        weights = np.linalg.solve(before.T @ before + ridge, self.source @ before)
        summary = before @ weights
        gap = summary @ self.source / len(summary) / (self.before * (1 - self.before))
        change = (after @ weights).mean() / gap if gap > 0 else 0.0
        return float(np.clip(self.before + change, self.before / 20, 1 - (1 - self.before) / 20))

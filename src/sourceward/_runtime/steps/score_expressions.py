"""A model's link as expressions, for the score steps. It follows `_models/links.py`."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce

from sourceward._models.outputs import SMALLEST_PROBABILITY, Output
from sourceward._runtime.steps.expressions import Constant, Expression, Scope, choose, summed

# Past this, a chance is 0 or 1 anyway, and PostgreSQL would raise an error for the overflow.
LARGEST_EXPONENT = 300.0

Scores = Sequence[Expression]


@dataclass(frozen=True)
class ScoreScope:
    """What a score step is lowered in: the same views of a row that `Scoring` gives."""

    output: Output
    prepared: Scope
    repaired: Scope
    site: Expression | None

    @property
    def _is_softmax(self) -> bool:
        return self.output.link.picks_one_class and not self.output.link.has_positive

    def links(self, scores: Scores, least: float = SMALLEST_PROBABILITY) -> Scores:
        if self._is_softmax and self.output.form == "margin":
            top = _greatest(scores)
            scores = _shares([_exp(score - top) for score in scores])
        elif self.output.form != "probability":
            return scores
        bounded = (score.clipped(least, 1 - least) for score in scores)
        return [chance.log() - (chance * -1.0 + 1.0).log() for chance in bounded]

    def from_links(self, links: Scores) -> Scores:
        if self.output.form != "probability" and not self._is_softmax:
            return links
        chances = [Constant("number", 1.0) / (_exp(link * -1.0) + 1.0) for link in links]
        if not self._is_softmax:
            return chances
        shares = _shares(chances)
        return [share.log() for share in shares] if self.output.form == "margin" else shares

    def decisions(self, scores: Scores) -> Scores:
        """Class codes, indicators or values, as `Output.decisions` gives them."""
        if self._is_softmax:
            top = _greatest(scores)
            return [_first_at(top, scores, 0)]
        if not self.output.link.has_threshold:
            return scores
        no, yes = Constant("integer", 0), Constant("integer", 1)
        return [choose(score.combined("at_most", self.output.cut), no, yes) for score in scores]


def _greatest(scores: Scores) -> Expression:
    return reduce(lambda first, second: first.combined("greatest", second), scores)


def _exp(exponent: Expression) -> Expression:
    return exponent.clipped(-LARGEST_EXPONENT, LARGEST_EXPONENT).exp()


def _shares(parts: Scores) -> Scores:
    total = summed(parts)
    return [part / total for part in parts]


def _first_at(top: Expression, scores: Scores, first: int) -> Expression:
    if len(scores) == 1:
        return Constant("integer", first)
    half = len(scores) // 2
    best = _greatest(scores[:half])
    earlier, later = (
        _first_at(top, scores[:half], first),
        _first_at(top, scores[half:], first + half),
    )
    return choose(top.combined("at_most", best), earlier, later)

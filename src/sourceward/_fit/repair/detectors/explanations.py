"""Rival accounts of what happened to a number column, and what each leaves unexplained."""

import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from decimal import ROUND_DOWN, Context, Decimal
from functools import cached_property
from typing import Any

import numpy as np
from msgspec.structs import replace

from sourceward._data.schema import Name
from sourceward._fit.repair.detectors.evidence import (
    EDGE,
    FAR,
    FEW_VALUES,
    HINT,
    MANY,
    MOST,
    NEARLY_ALL,
    NOTABLE,
    STRONG,
    SURE,
    TAIL,
    USUAL,
    Misfit,
    surprise,
)
from sourceward._fit.repair.detectors.number_pair import NumberPair
from sourceward._fit.repair.detectors.relations import Relations, standardised
from sourceward._runtime.steps.convert import Function, Linear
from sourceward._value import Floats


@dataclass(frozen=True)
class Explanation:
    """`step` repairs the column, and None leaves it as it is. `code` and `facts` word it.

    An estimate has numbers that were fitted, so its meeting the source's grid proves nothing. One
    that `may_continue` can give later dates. One that `needs_proof` is from a list so long that
    something on it always fits.
    `together` holds the means of other columns that are repaired with it.
    """

    code: str
    price: float
    step: Linear | Function | None = None
    facts: Mapping[str, Any] = field(default_factory=dict)
    is_estimate: bool = False
    may_continue: bool = False
    needs_proof: bool = False
    together: Mapping[Name, float] = field(default_factory=dict)

    def __call__(self, values: Floats) -> Floats:
        return values if self.step is None else self.step(values)

    @property
    def reverses(self) -> bool:
        return isinstance(self.step, Linear) and self.step.scale < 0

    @property
    def is_partial(self) -> bool:
        return isinstance(self.step, Linear) and (self.step.above, self.step.below) != (None, None)

    def reaches(self, values: Floats) -> Any:
        is_linear = isinstance(self.step, Linear)
        return self.step.reaches(values) if is_linear else np.ones(len(values), bool)  # type: ignore[union-attr]


UNCHANGED = Explanation("unchanged", 0.0, may_continue=True)


@dataclass(frozen=True)
class Suspect:
    """A number column under suspicion, among the others of its table."""

    name: Name
    pair: NumberPair
    relations: Relations
    background: Misfit = USUAL

    def linear(self, scale: float, offset: float = 0.0, **limits: Any) -> Linear:
        """The step that undoes `target = scale * source + offset`."""
        # The source's zero must come out exactly, since trees split there.
        back = 1 / scale
        return Linear(
            self.name, back, 0.0 - offset * back, self.pair.source.whole, self.pair.codes, **limits
        )

    def estimated(self, scale: float, offset: float = 0.0) -> Linear:
        """The same for fitted numbers, without the digits that no data could fix."""
        step, deviation = self.linear(scale, offset), self.pair.scale.deviation
        if not (step.scale and math.isfinite(step.scale) and math.isfinite(step.offset)):
            return step
        largest = float(np.abs(self.pair.new).max()) or 1.0
        places = max(-_power(deviation / largest), -_power(step.scale)) + 2
        # Towards zero, so that a share that was to end at 1 does not pass it.
        short = float(
            Decimal(f"{step.scale:.15g}").quantize(
                Decimal(10) ** -places, ROUND_DOWN, Context(prec=999)
            )
        )
        return replace(step, scale=short, offset=round(step.offset, 2 - _power(deviation)) + 0.0)

    def price_of_estimate(self, log_range: float) -> float:
        """For a number picked from a range that is `e ** log_range` times the column's deviation.

        The more finely it had to be picked, the less its fitting says.
        """
        tolerance = math.sqrt(2 * math.pi * self.background.alone)
        return max(log_range - math.log(tolerance), 1.0)

    @cached_property
    def unchanged(self) -> "Account":
        return Account(self, UNCHANGED)

    def as_another_population(self, growth: float = 1.0) -> float:
        """The cost of the account that another place or time gave these values.

        That seldom changes how a column is written, or leaves the source's range by a large
        `growth`. But it moves related columns unevenly, so only a close relation holds the level.
        """
        pair, unchanged = self.pair, self.unchanged
        misfit = unchanged.misfit()
        if pair.is_written_alike or not self.keeps_relations:
            misfit = misfit._replace(level=0.0)
        excess = max(math.log(growth) - HINT, 0)
        grid = -SURE if pair.is_written_alike else HINT * pair.is_regridded
        # Only counts grow so much with ease. A laboratory also keeps to tenths in any units.
        if excess and not (pair.is_written_alike and pair.source.whole):
            excess, grid = 2 * TAIL * excess, max(grid, -HINT)
        moved = surprise(misfit, self.background) + excess * misfit.outside
        return min(moved, unchanged.as_later) - unchanged.credit + grid

    @cached_property
    def cells(self) -> Floats:
        return self.relations.target_rows.floats(self.name)

    @cached_property
    def is_squeezed(self) -> bool:
        """Whether it fills a sliver of the source's range, as no sub-population would: that would
        hold the source's own values, and vary too little to go with the other columns."""
        pair = self.pair
        if pair.covered > NOTABLE or pair.target.n_distinct <= FEW_VALUES or pair.outside >= MANY:
            return False
        is_off_grid = bool(pair.resolutions[0].rounding) and self.unchanged.coincidence[1] < 0.5
        is_narrow = bool(np.ptp(pair.new) < NOTABLE * np.ptp(pair.old))
        return is_off_grid or (self.keeps_relations and is_narrow)

    @property
    def keeps_relations(self) -> bool:
        expected = self.correlation
        return expected > STRONG and self.relations.correlation(self.name) > MOST * expected

    @cached_property
    def correlation(self) -> float:
        """How well the other columns predict it in the source."""
        return (
            self.relations.prediction(self.name).correlation if self.name in self.relations else 0.0
        )


def _power(value: float) -> int:
    return math.floor(math.log10(min(max(abs(value), 1e-300), 1e300)))


@dataclass(frozen=True)
class Account:
    """An explanation, tried on its column."""

    suspect: Suspect
    explanation: Explanation

    @cached_property
    def images(self) -> Floats:
        return self.explanation(self.suspect.pair.new)

    @cached_property
    def gaps(self) -> Floats:
        pair, explanation = self.suspect.pair, self.explanation
        if not explanation.is_partial:
            return pair.gaps(self.images)
        # Each unit's cells must look like the source by themselves. A long tail, cut off, does not.
        reached = explanation.reaches(pair.new)
        return np.concatenate([pair.gaps(self.images[part]) for part in (reached, ~reached)])

    @cached_property
    def mean(self) -> float:
        return float(np.clip(self.gaps, -2 * EDGE, 2 * EDGE).mean())

    @cached_property
    def alone(self) -> float:
        if not self.explanation.is_partial:
            return float(np.square(self.gaps).mean())
        parts = np.split(
            np.square(self.gaps), [self.explanation.reaches(self.suspect.pair.new).sum()]
        )
        return float(np.mean([part.mean() for part in parts]))

    @cached_property
    def outside(self) -> float:
        is_squeezed = self.explanation.step is None and self.suspect.is_squeezed
        return 1.0 if is_squeezed else self.suspect.pair.scale.outside(self.images)

    @cached_property
    def scores(self) -> Floats | None:
        """Of the sampled rows, if the repair puts them in another order."""
        suspect = self.suspect
        if suspect.name not in suspect.relations or not (
            self.explanation.reverses or self.explanation.is_partial
        ):
            return None
        scores = np.clip(suspect.pair.scale(self.explanation(suspect.cells)), -EDGE, EDGE)
        return standardised(scores[:, None])[:, 0]

    @cached_property
    def coincidence(self) -> tuple[float, float]:
        """The credit for meeting the source's grid, and the share of values that land on it."""
        explanation = self.explanation
        if explanation.is_estimate:
            return 0.0, 0.0
        pair = self.suspect.pair
        credit, share = pair.coincidence(self.unrounded, explanation.reaches)
        if credit and isinstance(explanation.step, Linear) and explanation.is_partial:
            # Fahrenheit that was read in Celsius lands on a grid too, in the source as well.
            everywhere = replace(explanation.step, whole=False, above=None, below=None)
            if pair.lands_by_itself(everywhere):
                return 0.0, share
        return credit, share

    @cached_property
    def credit(self) -> float:
        """For its grid. Numbers that were not fitted lose by missing one that the source has."""
        explanation, (credit, share) = self.explanation, self.coincidence
        if explanation.is_partial:  # The cells that it leaves keep their own credit.
            return credit + self.suspect.unchanged.credit
        has_grid = self.suspect.pair.resolutions[0].rounding
        is_named = explanation.step is not None and not explanation.is_estimate
        return credit - HINT * bool(is_named and has_grid and share < 0.5)

    @property
    def keeps_step(self) -> bool:
        return self.coincidence[0] >= HINT and self.coincidence[1] > 0.5

    @cached_property
    def unrounded(self) -> Callable[[Floats], Floats]:
        step = self.explanation.step
        return replace(step, whole=False) if step else self.explanation

    @cached_property
    def as_later(self) -> float:
        pair, explanation = self.suspect.pair, self.explanation
        # A counter stays on its grid.
        is_regridded = explanation.step is None and pair.source.whole and not pair.same_grid
        if (is_regridded and pair.target.n_distinct > FEW_VALUES) or not explanation.may_continue:
            return math.inf
        return pair.as_later(self.images)

    def misfit(self) -> Misfit:
        """It changes as the other columns are repaired."""
        suspect, expected = self.suspect, self.suspect.correlation
        if not expected:
            return Misfit(self.alone, self.outside)
        level = self.mean - suspect.relations.expected_mean(suspect.name, self.explanation.together)
        lost = max(expected - suspect.relations.correlation(suspect.name, self.scores), 0)
        return Misfit(self.alone, self.outside, (expected * level) ** 2, lost**2)

    @property
    def distance(self) -> float:
        """From where the other columns put it, in standard deviations."""
        expected = self.suspect.correlation
        return math.sqrt(self.misfit().level) / expected if expected else 0.0

    @property
    def is_apart(self) -> bool:
        """Farther than any of the source's rows lies from its own prediction, however good."""
        return self.distance > max(EDGE * math.sqrt(1 - self.suspect.correlation**2), FAR)

    def cost(self) -> float:
        return self.explanation.price + min(self._surprises()) - self.credit

    def evidence(self) -> float:
        return self.suspect.unchanged.cost() - self.cost()

    def lead_over_another_population(self) -> float:
        explanation, pair = self.explanation, self.suspect.pair
        conversion = explanation.facts.get("conversion")
        rival = self.suspect.as_another_population(conversion.stretch if conversion else 1)
        # A mirror image is written alike too. But so are the next ids, whose relations can turn.
        is_mirror = explanation.reverses and not (explanation.is_estimate or pair.could_count)
        return rival + SURE * (is_mirror and pair.is_written_alike) - self.cost()

    def lead_over_estimates(self, accounts: Iterable["Account"]) -> float:
        """With no estimate to compare it with, the lead is nothing."""
        costs = [a.cost() for a in accounts if a.explanation.is_estimate]
        return min(costs, default=self.cost()) - self.cost()

    @cached_property
    def is_proven(self) -> bool:
        """It lands on the source's grid far more often than by chance, or than the column did."""
        return (
            self.coincidence[1] >= NEARLY_ALL and self.credit - self.suspect.unchanged.credit > SURE
        )

    @property
    def could_continue(self) -> bool:
        return self.as_later < math.inf

    @property
    def continues(self) -> bool:
        """Whether its values are best seen as later ones of a counter or a date."""
        return bool(np.argmin(self._surprises()))

    def _surprises(self) -> tuple[float, float]:
        return surprise(self.misfit(), self.suspect.background), self.as_later


class Explainer:
    """Proposes repairs of one kind for number columns. `measurement.py` judges them together."""

    def explain(self, suspect: Suspect) -> Iterable[Explanation]:
        return ()

    def explain_together(self, accounts: Mapping[Name, list[Account]]) -> Iterable[Account]:
        """For a fault of several columns, given each column's own accounts."""
        return ()

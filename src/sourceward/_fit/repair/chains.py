"""The steps that carry out a judged repair, and whether filling lost cells is known to help."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from msgspec.structs import replace

from sourceward._data.levels import level_value
from sourceward._data.schema import Name
from sourceward._data.table_profile import effective_rows
from sourceward._fit.filling import can_be_filled
from sourceward._fit.problem import Problem
from sourceward._fit.repair.codes import as_written
from sourceward._fit.repair.examination import Examination
from sourceward._fit.repair.proposers import Candidate
from sourceward._fit.repair.verdicts import Option
from sourceward._runtime.maps import Unseen
from sourceward._runtime.steps import Repair, RowStep
from sourceward._runtime.steps.convert import Function, Linear
from sourceward._runtime.steps.fill import Fill, Impute
from sourceward._runtime.steps.recode import Replace
from sourceward._runtime.steps.rename import Rename
from sourceward._runtime.steps.transport import MapLevels, Transport, renaming_map
from sourceward._value import Scalar

# On real tables, fills that explained less of a column than this gained nothing on average.
GOOD_FILL = 0.6
# A model has learned something of missing cells from this share of them, and so many.
KNOWN_GAPS, FEWEST_GAPS = 0.02, 30
NEARLY_ALL = 0.95

# Steps, and the repairs that can only be fitted once the other columns are repaired.
Chain = Sequence[RowStep | Repair]


@dataclass(frozen=True)
class Chains:
    """For one column. Unless it `may_fill`, no fill is fitted to learn whether it would help."""

    name: Name
    problem: Problem
    examination: Examination
    may_fill: bool

    def of(self, option: Option, is_applied: bool = False) -> Chain:
        """Empty if it cannot be carried out."""
        if option.origin is not None:
            return [Rename(self.name, option.origin)]
        if option.candidate:
            chain = self._of_numbers(option.candidate, option.measured["after_lost"])
        else:
            unseen = self.problem.settings.unseen if is_applied else None
            chain = self.of_levels(option.levels, unseen)
        return [] if self._names_a_person(chain) else chain

    def _names_a_person(self, chain: Chain) -> bool:
        """Repairs are saved, and a long number may be somebody's. Sealing sees to levels."""
        named = {cell for s in chain if isinstance(s, Replace) for pair in s.pairs for cell in pair}
        named |= {step.value for step in chain if isinstance(step, Fill)}
        return bool(named and named & self._hidden_numbers)

    @cached_property
    def _hidden_numbers(self) -> set[float]:
        is_number = self.name in self.examination.numbers
        return self.problem.privacy.hidden_numbers(self.name) if is_number else set()

    def _of_numbers(self, candidate: Candidate, lost_share: float) -> Chain:
        steps, (source, target) = list(candidate.steps), candidate.column.whole
        if candidate.curve and self.name not in self.problem.transports:
            return []
        if candidate.column.codes:
            keep = tuple(c for c in candidate.column.codes if c not in self._hidden_numbers)
            steps = [
                replace(s, keep=keep) if isinstance(s, Linear | Function) else s for s in steps
            ]
        if steps and isinstance(steps[-1], Linear | Function) and not candidate.curve:
            steps[-1] = replace(steps[-1], whole=candidate.column.source.whole)
        chain: list[RowStep | Repair] = [*steps, *[Transport()] * bool(candidate.curve)]
        if candidate.blank is not None:
            chain.append(Fill(as_written(candidate.blank)))
        images = dict(candidate.replaced)
        lost = [code for code, image in images.items() if image is None]
        # Unless they are the gaps that the source has too, the model must not take them for those.
        if lost and source.missing_share < (lost_share + target.missing_share) / 2:
            rest = target.without(np.isin(target.values, lost))
            if target.missing_share >= KNOWN_GAPS and self._knows_gaps and rest.total:
                # A fill would also reach the cells that are rightly missing.
                images |= dict.fromkeys(lost, float(rest.quantiles(np.array([0.5]))[0]))
            elif self.can_fill:
                chain.append(Fill())
        pairs = tuple((as_written(a), b if b is None else as_written(b)) for a, b in images.items())
        return [Replace(self.name, pairs), *chain] if pairs else chain

    def of_levels(self, levels: Mapping[str | None, str | None], unseen: Unseen | None) -> Chain:
        """With a rule for `unseen` levels, new names are mapped, and not just replaced."""
        column, source = self.examination.levels[self.name], self.problem.source.profile[self.name]
        pairs = self._spelled_out(levels)
        chain: list[RowStep | Repair] = []
        is_flag = self.problem.plan.schema.types[self.name].dtype == "bool"
        if unseen and not column.holds_numbers and (unseen == "missing" or not is_flag):
            renamed = {a: b for a, b in pairs.items() if b and a not in source.position}
            pairs = {new: old for new, old in pairs.items() if new not in renamed}
            if renamed or unseen == "missing":
                chain.append(MapLevels(self.name, renaming_map(source, renamed, unseen)))
        if pairs:
            typed = tuple((self._typed(a), b and self._typed(b)) for a, b in pairs.items())
            chain.insert(0, Replace(self.name, typed))
        blank = levels.get(None)
        if blank is not None and (column.holds_numbers or self.problem.privacy.allows(blank)):
            chain.append(Fill(self._typed(blank)))
        return chain

    def _spelled_out(self, levels: Mapping[str | None, str | None]) -> dict[str, str | None]:
        spellings = self.examination.levels[self.name].spellings
        pairs = {new: old for new, old in levels.items() if new is not None}
        return pairs | {own: levels[first] for own, first in spellings.items() if first in levels}

    def _typed(self, level: str) -> Scalar:
        column = self.problem.plan.schema.types[self.name]
        value = level_value(level, "int64" if column.kind == "number" else column.dtype)
        return value if isinstance(value, Scalar) else level

    def unreadable(self, sure: Option | None) -> tuple[list[str], float] | None:
        """The levels that this repair leaves and the source's type cannot hold, with their share.

        The model could not be given a row that has one. A rare level's repair is never saved.
        """
        column, cells = (
            self.problem.plan.schema.types[self.name],
            self.problem.target.profile[self.name],
        )
        if column.kind != "category" or (sure and sure.origin is not None):
            return None
        paired = self._spelled_out(sure.levels if sure else {})
        common_first = (cells.names[at] for at in np.argsort(-cells.weights, kind="stable"))
        unfit = [level for level in common_first if level_value(level, column.dtype) is None]
        left = [level for level in unfit if level not in paired]
        left += [
            level for level in unfit if level in paired and not self.problem.privacy.allows(level)
        ]
        return (left, float(cells.shares_of(left).sum())) if left else None

    def helps(self, option: Option) -> bool:
        """A code that is far from the source's values is worse than any fill. One among them, or a
        constant, is about as good as a poor one."""
        candidate = option.candidate
        if candidate is None or candidate.code != "missing_code":
            return True
        source, target = candidate.column.whole
        low, high = source.quantiles(np.array([0.005, 0.995]))
        is_harmless = all(low <= code <= high for code in candidate.replaced)
        lost = option.measured["after_lost"]
        were_gaps = source.missing_share >= (lost + target.missing_share) / 2
        return were_gaps or not (is_harmless or lost > NEARLY_ALL) or self._fills_well(GOOD_FILL)

    def filling_helps(self) -> bool:
        """A model that has seen missing cells reads a meaning into them. So any fill beats an empty
        column, and none may reach cells that could be rightly missing."""
        if not self._knows_gaps:
            return self._fills_well(GOOD_FILL)
        is_empty = self.problem.target.profile[self.name].missing_share >= NEARLY_ALL
        return is_empty and self._fills_well(0.0)

    @property
    def can_fill(self) -> bool:
        return can_be_filled(self.name, self.problem.shown[0])

    def _fills_well(self, least_skill: float) -> bool:
        # Trees are not fitted where a regression falls far short of what they would need.
        expected = self.examination.relations.measures([self.name])["predictability"][0]
        expected = expected if self.name in self.examination.numbers else np.nan
        is_worth_trying = self.may_fill and self.can_fill and not expected**2 < least_skill / 2
        fill = self.problem.fill(self.name) if is_worth_trying else None
        if not (isinstance(fill, Impute) and fill.trees):
            return False
        # The skill at levels is an accuracy, of which the commonest level gives a part for free.
        free = self.problem.source.profile[self.name].shares.max() if fill.levels else 0.0
        return bool(not least_skill or (fill.skill or 0) >= free + least_skill * (1 - free))

    @property
    def _knows_gaps(self) -> bool:
        source = self.problem.source.profile
        share = source[self.name].missing_share
        return bool(share >= KNOWN_GAPS and share * effective_rows(source) >= FEWEST_GAPS)

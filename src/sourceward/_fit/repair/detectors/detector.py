"""What every detector is given, and what it returns."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, ClassVar

from sourceward._data.schema import Name
from sourceward._fit.problem import Problem
from sourceward._fit.repair.detectors.number_pair import NumberPair
from sourceward._fit.repair.detectors.relations import Relations
from sourceward._runtime.steps import Repair, RowStep
from sourceward._runtime.steps.convert import Linear


@dataclass(frozen=True)
class Finding:
    """A verdict on a column; or, with no column, a note.

    With a `step`, a repair is applied. With `suggested` repairs, it is only proposed. With neither,
    the column is left alone, for a reason that replaces any earlier one. The repairs in `then`
    follow a step, and are fitted once every other column has been repaired.

    `code` names its sentence in `reasons.py`, which is filled in with `facts`. Without one, the
    step describes itself.
    """

    column: Name | None
    code: str | None
    facts: Mapping[str, Any] = field(default_factory=dict)
    step: RowStep | None = None
    suggested: Sequence[Repair] = ()
    then: Sequence[Repair] = ()


@dataclass
class Inspection:
    """The domains as the earlier detectors' steps prepare them, and what was found so far.

    `suspected` columns have a suggestion that a later detector need not better.
    """

    problem: Problem
    maps: dict[Name, RowStep]
    suspected: set[Name] = field(default_factory=set)
    _pairs: dict[Name, NumberPair] = field(default_factory=dict)

    @property
    def unmapped(self) -> list[Name]:
        """The columns that could be mapped, and that neither the user nor a detector has mapped.

        A conversion counts as a map.
        """
        converted = {s.column for s in self.problem.plan.row_steps if isinstance(s, Linear)}
        return [n for n in self.problem.undeclared if n not in self.maps and n not in converted]

    @property
    def faulty(self) -> set[Name]:
        """The columns that have a repair so far, applied or suggested."""
        return {*self.problem.plan.adapted, *self.maps, *self.suspected}

    def of_kind(self, kind: str, suspected_too: bool = False) -> list[Name]:
        """Those of them that are single columns of numbers, or of levels."""
        types = self.problem.plan.schema.types
        names = (name for name in self.unmapped if suspected_too or name not in self.suspected)
        return [name for name in names if name in types and types[name].kind == kind]

    @cached_property
    def relations(self) -> Relations:
        return Relations(self.problem, self.maps)

    def pair(self, name: Name) -> NumberPair:
        if name not in self._pairs:
            self._pairs[name] = NumberPair.of(self.problem, name)
        return self._pairs[name]


class Detector:
    """Looks for one kind of fault in a feed. Those of a lower `order` go first.

    Only `auto` runs detectors, unless one is for `any_strategy`.
    """

    order: ClassVar[int]
    any_strategy: ClassVar[bool] = False

    def find(self, inspection: Inspection) -> Iterable[Finding]:
        raise NotImplementedError

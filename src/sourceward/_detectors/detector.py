"""What every detector is given, and what it returns."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, ClassVar

from sourceward._detectors.units import ColumnPair
from sourceward._problem.problem import Problem
from sourceward._steps.step import RowStep
from sourceward._tables.schema import Name


@dataclass(frozen=True)
class Finding:
    """A verdict on a column, which replaces any earlier one; or, with no column, a note.

    `code` names its sentence in `reasons.py`, which is filled in with `facts`. Without one, the
    step describes itself.
    """

    column: Name | None
    code: str | None
    facts: Mapping[str, Any] = field(default_factory=dict)
    step: RowStep | None = None


@dataclass
class Inspection:
    """The domains as the earlier detectors' steps prepare them, and the `maps` found so far."""

    problem: Problem
    maps: dict[Name, RowStep]
    _pairs: dict[Name, ColumnPair] = field(default_factory=dict)

    @property
    def unmapped(self) -> list[Name]:
        """The columns that could be mapped, and that neither the user nor a detector has mapped."""
        return [name for name in self.problem.undeclared if name not in self.maps]

    @property
    def has_rows(self) -> bool:
        return self.problem.source.sample is not None and self.problem.target.sample is not None

    def pair(self, name: Name) -> ColumnPair:
        if name not in self._pairs:
            profiles = self.problem.source.profile, self.problem.target.profile
            self._pairs[name] = ColumnPair(*(profile[name] for profile in profiles))
        return self._pairs[name]


class Detector:
    """Looks for one kind of fault in a feed. Those of a lower `order` go first.

    Only `auto` runs detectors, unless one is for `any_strategy`.
    """

    order: ClassVar[int]
    any_strategy: ClassVar[bool] = False

    def find(self, inspection: Inspection) -> Iterable[Finding]:
        raise NotImplementedError

"""A column that is to be left alone. As a step, that is saved and passed on like any repair."""

from dataclasses import dataclass
from typing import Any, ClassVar

from sourceward._data.schema import Name, Schema
from sourceward._data.table import Table
from sourceward._runtime.steps.expressions import Expression, Scope
from sourceward._runtime.steps.step import Fitting, Repair, RowStep, Run, Stage


class LeaveAlone(RowStep, frozen=True, tag="keep"):
    stage: ClassVar[Stage] = Stage.COMPLETE
    kinds: ClassVar[tuple[str, ...]] = ("number", "category", "time", "other")
    changes_cells: ClassVar[bool] = False

    def changes(self, table: Table, run: Run) -> dict[Name, Any]:
        return {}

    def lower(self, scope: Scope) -> Expression:
        return scope[self.column]

    def describe(self) -> str:
        return "to be kept as it is"

    def as_repair(self, schema: Schema) -> Repair:
        return Keep()


@dataclass(frozen=True, repr=False)
class Keep(Repair):
    """Leave the column as it is, whatever the fit would have done with it."""

    _stage, _kinds = LeaveAlone.stage, LeaveAlone.kinds

    def _step(self, column: Name, fitting: Fitting) -> RowStep:
        return LeaveAlone(column)

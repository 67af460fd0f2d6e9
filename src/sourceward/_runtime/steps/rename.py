"""Steps that pass a column's cells on as they are: from another name, or with no repair at all.

Keeping a column is a step so that it is saved, and passed on to the next fit, like any repair.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, Self

import numpy as np
from msgspec.structs import replace

from sourceward._data.schema import ColumnType, Name, Schema
from sourceward._data.table import Table
from sourceward._errors import InputError, InputTypeError
from sourceward._runtime.expressions import Expression, Scope
from sourceward._runtime.steps import (
    Fitting,
    Repair,
    RowStep,
    Run,
    Stage,
    checked_ranges,
    if_any,
    is_between,
    within,
)
from sourceward._value import require

# A column, and the lowest and highest of some of its values.
Witness = tuple[Name, float, float]


class Rename(RowStep, frozen=True, tag="rename"):
    """A row keeps its own cell if any of its arriving cells is in a range of `spare`."""

    origin: Name
    spare: tuple[Witness, ...] | None = None

    stage: ClassVar[Stage] = Stage.NAME
    kinds: ClassVar[tuple[str, ...]] = ("number", "category", "time", "other")

    @classmethod
    def apply_together(cls, steps: Sequence[Self], table: Table, run: Run) -> Table:
        """All at once, so that two columns can swap."""
        kept = {}
        for step in (step for step in steps if step.spare):
            tests = [within(table.floats(n), ((low, high),)) for n, low, high in step.spare or ()]
            if (is_in_order := np.any(tests, axis=0)).any():
                own, others = table.floats(step.column), table.floats(step.origin)
                kept[step.column] = np.where(is_in_order, own, others)
        renamed = table.renamed({step.column: step.origin for step in steps})
        return renamed.with_columns(kept) if kept else renamed

    def check(self, schema: Schema) -> None:
        super().check(schema)
        kinds = {schema.features.get(name) for name in self._compared}
        require(kinds <= {"number"}, "only numbers can show a row to be in order")

    @property
    def computes_cells(self) -> bool:
        return bool(self.spare)

    @property
    def _compared(self) -> set[Name]:
        return (
            {self.column, self.origin, *(name for name, *_ in self.spare)} if self.spare else set()
        )

    def lower(self, scope: Scope) -> Expression:
        if not self.spare:
            return scope.arriving(self.origin)
        cells = {name: scope.arriving(name).converted("number") for name in self._compared}
        tests = [is_between(cells[name], low, high) for name, low, high in self.spare]
        return if_any(tests, cells[self.column], cells[self.origin])

    def describe(self) -> str:
        return f"read from {self.origin!r}"

    def as_repair(self, schema: Schema) -> Repair:
        return From(self.origin, spare=self.spare or ())


@dataclass(frozen=True, repr=False)
class From(Repair):
    """The column arrives under another name. This comes first among a column's repairs.

    Parameters
    ----------
    column : str or int
        Its name in the target. To swap two columns, declare each `From` the other.
    spare : list of (column, lowest, highest)
        For number columns that are swapped: a row is in order already, and is left so, if any of
        these columns arrives in its range. A fit sets this for the swaps that it finds.

    Examples
    --------
    >>> From("WT_LB")
    From('WT_LB')
    """

    column: Name
    spare: Sequence[Witness] = field(default=(), compare=False, kw_only=True)

    _stage, _kinds = Rename.stage, Rename.kinds

    def __post_init__(self) -> None:
        if isinstance(self.column, bool) or not isinstance(self.column, str | int):
            raise InputTypeError(f"From takes the name of one column; got {self.column!r}.")
        if not isinstance(self.spare, list | tuple) or not all(
            isinstance(each, list | tuple) and each and isinstance(each[0], str | int)
            for each in self.spare
        ):
            raise InputError(
                f"From's spare must be a list of (column, lowest, highest); got {self.spare!r}."
            )
        spare = ((name, *checked_ranges([ends], "From")[0]) for name, *ends in self.spare)
        object.__setattr__(self, "spare", tuple(spare))

    def _step(self, column: Name, fitting: Fitting) -> RowStep:
        step = Rename(column, self.column, tuple(self.spare) or None)
        for domain in (fitting.source, fitting.target):
            if any(domain.profile.schema.features.get(n) != "number" for n in step._compared):
                raise InputError(
                    f"From's spare, for {column!r}, needs number columns that both domains hold."
                )
        return step

    def _arriving(self, after: ColumnType) -> ColumnType:
        return replace(after, name=self.column)

    def _to_toml(self) -> Any:
        return super()._to_toml() if self.spare else self.column

    @classmethod
    def _from_toml(cls, value: Any) -> Repair:
        is_table = isinstance(value, dict) and "column" in value
        return super()._from_toml(value) if is_table else cls(value)

    def __repr__(self) -> str:
        return f"From({self.column!r}{f', spare={self.spare!r}' if self.spare else ''})"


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

"""Steps that pass a column's cells on as they are: from another name, or with no repair at all.

Keeping a column is a step so that it is saved, and passed on to the next fit, like any repair.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import reduce
from typing import Any, ClassVar, Self

import numpy as np
from msgspec.structs import replace

from sourceward._data.levels import Levels
from sourceward._data.schema import ColumnType, Name, Schema
from sourceward._data.table import Table, scattered
from sourceward._errors import InputError, InputTypeError
from sourceward._runtime.expressions import Expression, Scope, choose, lookup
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
    """A row keeps its own cell if any of its arriving cells is in a range of `spare`.

    A missing cell is taken from the first of `fallbacks` that has one. If it `copies`, the origin
    also stays under its own name. It `is_given` if the user declared it.
    """

    origin: Name
    spare: tuple[Witness, ...] | None = None
    fallbacks: tuple[Name, ...] = ()
    copies: bool = False
    is_given: bool = False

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
        kept |= {step.column: step._first_filled(table, run) for step in steps if step.fallbacks}
        origins = {step.origin: step.origin for step in steps if step.copies}
        renamed = table.renamed(origins | {step.column: step.origin for step in steps})
        return renamed.with_columns(kept) if kept else renamed

    def _first_filled(self, table: Table, run: Run) -> Any:
        """Empty text is a missing cell here, as it is in a file."""
        names = [*reversed(self.fallbacks), self.origin]
        is_number = run.schema.types[self.column].kind == "number"
        if is_number and all(map(table.holds_numbers, names)):
            return reduce(lambda a, b: np.where(np.isnan(b), a, b), map(table.floats, names))
        parts = (
            Levels.of(own.codes, [n or None for n in own.names]) for own in map(table.levels, names)
        )
        pieces: Any = [(slice(None), next(parts))]
        pieces += [(np.flatnonzero(own.codes >= 0), own[own.codes >= 0]) for own in parts]
        return scattered(pieces, table.n_rows)

    def check(self, schema: Schema) -> None:
        super().check(schema)
        kinds = {schema.features.get(name) for name in self._compared}
        require(kinds <= {"number"}, "only numbers can show a row to be in order")

    @property
    def computes_cells(self) -> bool:
        return bool(self.spare or self.fallbacks)

    @property
    def _compared(self) -> set[Name]:
        return (
            {self.column, self.origin, *(name for name, *_ in self.spare)} if self.spare else set()
        )

    def lower(self, scope: Scope) -> Expression:
        if not self.spare:
            return reduce(_or_else, map(scope.arriving, (self.origin, *self.fallbacks)))
        cells = {name: scope.arriving(name).converted("number") for name in self._compared}
        tests = [is_between(cells[name], low, high) for name, low, high in self.spare]
        return if_any(tests, cells[self.column], cells[self.origin])

    def describe(self) -> str:
        return "read from " + ", or else ".join(map(repr, (self.origin, *self.fallbacks)))

    def as_repair(self, schema: Schema) -> Repair:
        return From(self.origin, *self.fallbacks, spare=self.spare or ())


def _or_else(cell: Expression, other: Expression) -> Expression:
    if "text" in (cell.type, other.type):
        cell = lookup(cell := cell.converted("text"), {"": None}, cell)
    return choose(cell.is_missing(), other.converted(cell.type), cell)


@dataclass(frozen=True, repr=False, init=False)
class From(Repair):
    """The column arrives under another name. This comes first among a column's repairs.

    Parameters
    ----------
    column : str or int
        Its name in the target. To swap two columns, declare each `From` the other.
    *others : str or int
        Further columns. Each cell is the first among them all that is not missing.
    spare : list of (column, lowest, highest)
        For number columns that are swapped: a row is in order already, and is left so, if any of
        these columns arrives in its range. A fit sets this for the swaps that it finds.

    Examples
    --------
    >>> From("WT_LB")
    From('WT_LB')
    """

    column: Name
    others: tuple[Name, ...] = ()
    spare: Sequence[Witness] = field(default=(), compare=False)

    _stage, _kinds = Rename.stage, Rename.kinds

    def __init__(self, column: Name, *others: Name, spare: Sequence[Witness] = ()) -> None:
        for name in (column, *others):
            if isinstance(name, bool) or not isinstance(name, str | int):
                raise InputTypeError(f"From takes the names of columns, one by one; got {name!r}.")
        if len({column, *others}) <= len(others) or (others and spare):
            raise InputError("From takes each column once, and no `spare` if it takes several.")
        vars(self).update(column=column, others=others, spare=spare)
        if not isinstance(self.spare, list | tuple) or not all(
            isinstance(each, list | tuple) and each and isinstance(each[0], str | int)
            for each in self.spare
        ):
            raise InputError(
                f"From's spare must be a list of (column, lowest, highest); got {self.spare!r}."
            )
        checked = ((name, *checked_ranges([ends], "From")[0]) for name, *ends in self.spare)
        object.__setattr__(self, "spare", tuple(checked))

    def _step(self, column: Name, fitting: Fitting) -> RowStep:
        step = Rename(column, self.column, tuple(self.spare) or None, self.others)
        for domain in (fitting.source, fitting.target):
            if any(domain.profile.schema.features.get(n) != "number" for n in step._compared):
                raise InputError(
                    f"From's spare, for {column!r}, needs number columns that both domains hold."
                )
        return step

    def _arriving(self, after: ColumnType) -> ColumnType:
        return replace(after, name=self.column)

    def _to_toml(self) -> Any:
        if self.others:
            return [self.column, *self.others]
        return super()._to_toml() if self.spare else self.column

    @classmethod
    def _from_toml(cls, value: Any) -> Repair:
        if isinstance(value, dict) and "column" in value and set(value) <= {"column", "spare"}:
            return cls(**value)
        return cls(*value) if isinstance(value, list) and value else cls(value)

    def __repr__(self) -> str:
        spare = [f"spare={self.spare!r}"] * bool(self.spare)
        return f"From({', '.join([*map(repr, (self.column, *self.others)), *spare])})"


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
    """Leave the column as it is, whatever the fit would have done with it. It may follow `From`."""

    _stage, _kinds = LeaveAlone.stage, LeaveAlone.kinds

    def _step(self, column: Name, fitting: Fitting) -> RowStep:
        return LeaveAlone(column)

"""A column that arrives under another name."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Self

from msgspec.structs import replace

from sourceward._errors import InputTypeError
from sourceward._steps.expressions import Expression, Scope
from sourceward._steps.step import Fitting, Repair, RowStep, Run, Stage
from sourceward._tables.schema import ColumnType, Name, Schema
from sourceward._tables.table import Table


class Rename(RowStep, frozen=True, tag="rename"):
    origin: Name

    stage: ClassVar[Stage] = Stage.NAME
    kinds: ClassVar[tuple[str, ...]] = ("number", "category", "time", "other")

    @classmethod
    def apply_together(cls, steps: Sequence[Self], table: Table, run: Run) -> Table:
        """All at once, so that two columns can swap."""
        return table.renamed({step.column: step.origin for step in steps})

    def lower(self, scope: Scope) -> Expression:
        return scope.arriving(self.origin)

    def describe(self) -> str:
        return f"read from {self.origin!r}"

    def as_repair(self, schema: Schema) -> Repair:
        return From(self.origin)


@dataclass(frozen=True, repr=False)
class From(Repair):
    """The column arrives under another name. This comes first among a column's repairs.

    Parameters
    ----------
    column : str or int
        Its name in the target. To swap two columns, declare each `From` the other.

    Examples
    --------
    >>> From("WT_LB")
    From('WT_LB')
    """

    column: Name

    _stage, _kinds = Rename.stage, Rename.kinds

    def __post_init__(self) -> None:
        if isinstance(self.column, bool) or not isinstance(self.column, str | int):
            raise InputTypeError(f"From takes the name of one column; got {self.column!r}.")

    def _step(self, column: Name, fitting: Fitting) -> RowStep:
        return Rename(column, self.column)

    def _arriving(self, after: ColumnType) -> ColumnType:
        return replace(after, name=self.column)

    def _to_toml(self) -> Any:
        return self.column

    @classmethod
    def _from_toml(cls, value: Any) -> Repair:
        return cls(value)

    def __repr__(self) -> str:
        return f"From({self.column!r})"

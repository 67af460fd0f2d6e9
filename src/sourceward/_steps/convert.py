"""A change of units."""

import math
from dataclasses import KW_ONLY, dataclass
from numbers import Real
from typing import Any, ClassVar

import numpy as np

from sourceward._errors import InputError
from sourceward._steps.expressions import Expression, Scope, choose
from sourceward._steps.step import Fitting, Repair, RowStep, Run
from sourceward._tables.levels import cell_number
from sourceward._tables.schema import Name, Schema
from sourceward._tables.table import Table
from sourceward._value import require


class Linear(RowStep, frozen=True, tag="convert"):
    scale: float
    offset: float = 0.0
    whole: bool = False

    kinds: ClassVar[tuple[str, ...]] = ("number",)

    def __post_init__(self) -> None:
        require(self.scale != 0, "a scale is zero")

    def changes(self, table: Table, run: Run) -> dict[Name, Any]:
        cells, marker = table.floats(self.column), run.schema.types[self.column].missing_marker
        with np.errstate(over="ignore"):
            converted = cells * self.scale + self.offset
        converted = np.floor(converted + 0.5) if self.whole else converted
        return {
            self.column: converted
            if marker is None
            else np.where(cells == marker, cells, converted)
        }

    def on_cell(self, cell: Any, run: Run) -> Any:
        number = cell_number(cell, self.column)
        if math.isnan(number) or number == run.schema.types[self.column].missing_marker:
            return cell
        converted = number * self.scale + self.offset
        return float(np.floor(converted + 0.5)) if self.whole else converted

    def lower(self, scope: Scope) -> Expression:
        cell = scope.as_number(self.column)
        converted = cell * self.scale + self.offset
        converted = converted.rounded() if self.whole else converted
        marker = scope.schema.types[self.column].missing_marker
        return choose(cell.is_unknown(marker), cell, converted)

    def describe(self) -> str:
        parts = [f"times {self.scale:.10g}"] if self.scale != 1 or not self.offset else []
        if self.offset:
            parts.append(f"{'plus' if self.offset > 0 else 'minus'} {abs(self.offset):.10g}")
        return ", ".join([*parts, *["rounded"] * self.whole])

    def as_repair(self, schema: Schema) -> Repair:
        return Convert(self.scale, self.offset, whole=self.whole)

    @property
    def gives_whole_numbers(self) -> bool:
        return self.whole


@dataclass(frozen=True, repr=False)
class Convert(Repair):
    """Turn the target's units into the source's: the model gets `value * scale + offset`.

    Parameters
    ----------
    scale : float
        Any number but zero. A negative one reverses the scale.
    offset : float
    whole : bool
        Round the result to a whole number.

    Examples
    --------
    >>> Convert(scale=0.45359237)  # The target is in pounds, and the source in kilograms.
    Convert(scale=0.45359237)
    """

    scale: float = 1.0
    offset: float = 0.0
    _: KW_ONLY
    whole: bool = False

    _stage, _kinds = Linear.stage, Linear.kinds

    def __post_init__(self) -> None:
        for name, value in (("scale", self.scale), ("offset", self.offset)):
            if isinstance(value, bool) or not (isinstance(value, Real) and abs(value) < 1e300):
                raise InputError(f"Convert's {name} must be a finite number; got {value!r}.")
            object.__setattr__(self, name, float(value))
        if not self.scale:
            raise InputError("Convert's scale must not be zero, which would erase the column.")
        if not isinstance(self.whole, bool):
            raise InputError(f"Convert's whole must be true or false; got {self.whole!r}.")

    def _step(self, column: Name, fitting: Fitting) -> RowStep:
        return Linear(column, self.scale, self.offset, self.whole)

"""A logarithm, taken or undone."""

import math
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, ClassVar, Literal, get_args

import numpy as np

from sourceward._data.schema import Name, Schema
from sourceward._data.table import Table
from sourceward._errors import InputError, check_choice
from sourceward._runtime.steps.convert import kept_codes, with_float32
from sourceward._runtime.steps.expressions import Constant, Expression, Scope, choose
from sourceward._runtime.steps.spare import Ranges, checked_ranges, if_within, within
from sourceward._runtime.steps.step import Fitting, Repair, RowStep, Run

FunctionName = Literal["exp", "exp10", "expm1", "log", "log10", "log1p"]
# SQL engines raise an error where an exponential overflows or underflows.
LARGEST_EXPONENT = 80.0
LARGEST_NUMBER = 1e300


class Function(RowStep, frozen=True, tag="apply"):
    name: FunctionName
    whole: bool = False
    keep: tuple[float, ...] = ()
    spare: Ranges | None = None

    kinds: ClassVar[tuple[str, ...]] = ("number",)

    def __call__(self, cells: Any) -> Any:
        base, is_odd = self._log_of_base, self.name in ("expm1", "log1p")
        sizes = np.abs(cells) if is_odd else cells
        if self.name.startswith("exp"):
            limit = LARGEST_EXPONENT / base
            images = np.exp(np.clip(sizes, -limit, limit) * base) - is_odd
        else:
            sizes = np.minimum(sizes + is_odd, LARGEST_NUMBER)
            images = np.log(np.where(sizes > 0, sizes, np.nan)) * (1 / base)
        images = np.where(cells < 0, -images, images) if is_odd else images
        images = np.where(within(cells, self.spare), cells, images) if self.spare else images
        images = np.floor(images + 0.5) if self.whole else images
        return np.where(np.isin(cells, with_float32(self.keep)), cells, images)

    @property
    def _log_of_base(self) -> float:
        return math.log(10) if self.name.endswith("10") else 1.0

    def changes(self, table: Table, run: Run) -> dict[Name, Any]:
        cells, marker = table.floats(self.column), run.schema.types[self.column].missing_marker
        return {self.column: np.where(cells == marker, cells, self(cells))}

    def lower(self, scope: Scope) -> Expression:
        cell = scope.as_number(self.column)
        base, is_odd = self._log_of_base, self.name in ("expm1", "log1p")
        size = cell.size() if is_odd else cell
        if self.name.startswith("exp"):
            limit = LARGEST_EXPONENT / base
            image = (size.clipped(-limit, limit) * base).exp() - float(is_odd)
        else:
            size = (size + float(is_odd)).combined("least", LARGEST_NUMBER)
            is_undefined = size.combined("at_most", 0.0)
            image = choose(is_undefined, Constant("number", None), size.log() * (1 / base))
        if is_odd:
            image = choose(cell.combined("at_most", 0.0), image * -1.0, image)
        image = if_within(cell, self.spare or (), cell, image)
        spared = cell.is_unknown(scope.schema.types[self.column].missing_marker)
        for code in with_float32(self.keep):
            spared = spared.combined("either", cell.combined("equal", code))
        return choose(spared, cell, image.rounded() if self.whole else image)

    def describe(self) -> str:
        kept = ", except for " + ", ".join(f"{code:.10g}" for code in self.keep)
        return f"{self.name} is applied{', rounded' * self.whole}{kept * bool(self.keep)}"

    def as_repair(self, schema: Schema) -> Repair:
        return Apply(self.name, whole=self.whole, keep=self.keep, spare=self.spare or ())

    @property
    def gives_whole_numbers(self) -> bool:
        return self.whole and all(code.is_integer() for code in self.keep)


@dataclass(frozen=True, repr=False)
class Apply(Repair):
    """Undo a logarithm that the target holds, or take one that the source holds.

    Parameters
    ----------
    function : {"exp", "exp10", "expm1", "log", "log10", "log1p"}
        "expm1" and "log1p" work on a cell's absolute value, and keep its sign. "log" and "log10"
        give a missing cell for zero or less.
    whole, keep, spare
        As for `Convert`.

    Examples
    --------
    >>> Apply("expm1")  # The target holds log(1 + amount), and the source the amount.
    Apply(function='expm1')
    """

    function: FunctionName
    _: KW_ONLY
    whole: bool = False
    keep: Sequence[float] = ()
    spare: Sequence[tuple[float, float]] = field(default=(), compare=False)

    _stage, _kinds = Function.stage, Function.kinds

    def __post_init__(self) -> None:
        check_choice("function", self.function, get_args(FunctionName))
        object.__setattr__(self, "keep", kept_codes(self.keep, "Apply"))
        object.__setattr__(self, "spare", checked_ranges(self.spare, "Apply"))
        if not isinstance(self.whole, bool):
            raise InputError(f"Apply's whole must be true or false; got {self.whole!r}.")

    def _step(self, column: Name, fitting: Fitting) -> RowStep:
        spare = tuple(self.spare) or None
        return Function(column, self.function, self.whole, tuple(self.keep), spare)

    @classmethod
    def _from_toml(cls, value: Any) -> Repair:
        table = {"function": None} | value if isinstance(value, dict) else {"function": value}
        return super()._from_toml(table)

"""Formulas of one number: a change of units, a logarithm, a power or a reciprocal."""

import math
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, field
from numbers import Real
from typing import Any, ClassVar, Literal, Self, get_args

import numpy as np

from sourceward._data.levels import cell_number
from sourceward._data.schema import Name, Schema
from sourceward._data.table import Table
from sourceward._errors import InputError, check_choice
from sourceward._runtime.expressions import Constant, Expression, Scope, choose
from sourceward._runtime.steps import (
    Fitting,
    Ranges,
    Repair,
    RowStep,
    Run,
    checked_ranges,
    if_within,
    within,
)
from sourceward._value import require

FunctionName = Literal[
    "exp", "exp10", "expm1", "log", "log10", "log1p", "square", "sqrt", "reciprocal"
]
# These work on a cell's size and keep its sign.
_ODD = ("expm1", "log1p", "square", "sqrt", "reciprocal")
# SQL engines raise an error where an exponential overflows or underflows.
LARGEST_EXPONENT = 80.0
LARGEST_NUMBER, LARGEST_ROOT = 1e300, 1e150


class Linear(RowStep, frozen=True, tag="convert"):
    """Converts the cells whose size is over `above` and under `below`, but for those in `keep`.

    Cells in `spare` are sound as they stand, as are those in `spare_fractions` that are not whole.
    `spare` is None until a fit has looked for such cells.
    """

    scale: float
    offset: float = 0.0
    whole: bool = False
    keep: tuple[float, ...] = ()
    above: float | None = None
    below: float | None = None
    spare: Ranges | None = None
    spare_fractions: Ranges = ()

    kinds: ClassVar[tuple[str, ...]] = ("number",)

    def __post_init__(self) -> None:
        require(self.scale != 0, "a scale is zero")

    def __call__(self, cells: Any) -> Any:
        with np.errstate(over="ignore"):
            converted = cells * self.scale + self.offset
        if self.spare:
            converted = np.where(within(cells, self.spare), cells, converted)
        if self.spare_fractions:
            with np.errstate(invalid="ignore"):
                is_fraction = np.abs(cells - np.floor(cells + 0.5)) >= self._least_fraction
            is_spared = is_fraction & within(cells, self.spare_fractions)
            converted = np.where(is_spared, cells, converted)
        converted = np.floor(converted + 0.5) if self.whole else converted
        return np.where(self.reaches(cells), converted, cells) if self.spares_some else converted

    @property
    def _least_fraction(self) -> float:
        """Half of the source's last digit. A smaller fraction is rounding error."""
        return abs(self.scale) / 2

    @property
    def spares_some(self) -> bool:
        return bool(self.keep) or self.above is not None or self.below is not None

    def reaches(self, cells: Any) -> Any:
        reached = ~np.isin(cells, _with_float32(self.keep))
        if self.above is not None:
            reached &= np.abs(cells) > self.above
        if self.below is not None:
            reached &= np.abs(cells) < self.below
        return reached

    def changes(self, table: Table, run: Run) -> dict[Name, Any]:
        cells, marker = table.floats(self.column), run.schema.types[self.column].missing_marker
        converted = self(cells)
        return {
            self.column: converted
            if marker is None
            else np.where(cells == marker, cells, converted)
        }

    @classmethod
    def apply_together(cls, steps: Sequence[Self], table: Table, run: Run) -> Table:
        """In one change of the table where they can be, since each change may copy a matrix."""
        if len({step.column for step in steps}) < len(steps):
            return super().apply_together(steps, table, run)
        return table.with_columns({s.column: s.changes(table, run)[s.column] for s in steps})

    def on_cell(self, cell: Any, run: Run) -> Any:
        number = cell_number(cell, self.column)
        if math.isnan(number) or number == run.schema.types[self.column].missing_marker:
            return cell
        if self.spares_some or self.spare_fractions:
            return float(self(number))
        if not any(low <= number <= high for low, high in self.spare or ()):
            number = number * self.scale + self.offset
        return float(math.floor(number + 0.5)) if self.whole and math.isfinite(number) else number

    def lower(self, scope: Scope) -> Expression:
        cell = scope.as_number(self.column)
        converted = if_within(cell, self.spare or (), cell, cell * self.scale + self.offset)
        if self.spare_fractions:
            fraction = cell.combined("subtract", cell.rounded()).size()
            is_fraction = Constant("number", self._least_fraction).combined("at_most", fraction)
            fractions = choose(is_fraction, cell, Constant("number", None))
            converted = if_within(fractions, self.spare_fractions, cell, converted)
        converted = converted.rounded() if self.whole else converted
        spared = cell.is_unknown(scope.schema.types[self.column].missing_marker)
        for code in _with_float32(self.keep):
            spared = spared.combined("either", cell.combined("equal", code))
        if self.above is not None:
            spared = spared.combined("either", cell.size().combined("at_most", self.above))
        if self.below is not None:
            limit = Constant("number", self.below)
            spared = spared.combined("either", limit.combined("at_most", cell.size()))
        return choose(spared, cell, converted)

    def describe(self) -> str:
        parts = [f"times {self.scale:.10g}"] if self.scale != 1 or not self.offset else []
        if self.offset:
            parts.append(f"{'plus' if self.offset > 0 else 'minus'} {abs(self.offset):.10g}")
        parts += ["rounded"] * self.whole
        limits = {"over": self.above, "under": self.below}
        if sizes := [f"{word} {size:.10g}" for word, size in limits.items() if size is not None]:
            parts.append(f"where its size is {' and '.join(sizes)}")
        if self.keep:
            parts.append("except for " + ", ".join(f"{code:.10g}" for code in self.keep))
        return ", ".join(parts)

    def as_repair(self, schema: Schema) -> Repair:
        return Convert(
            self.scale,
            self.offset,
            whole=self.whole,
            keep=self.keep,
            above=self.above,
            below=self.below,
            spare=self.spare or (),
            spare_fractions=self.spare_fractions,
        )

    @property
    def gives_whole_numbers(self) -> bool:
        is_everywhere = self.above is None and self.below is None
        return self.whole and is_everywhere and all(code.is_integer() for code in self.keep)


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
    keep : list of numbers
        Codes that stay as they are, such as a -999 that the source holds too.
    above, below : float, optional
        For a column in two units: convert only cells whose absolute value is over or under this.
    spare : list of (lowest, highest)
        Cells in these ranges are in the source's units already, and are not converted. A fit sets
        this for the conversions that it finds, in case the feed is mended. Repairs that differ in
        nothing else are equal, since they undo the same fault.
    spare_fractions : list of (lowest, highest)
        The same, for the cells that are not whole numbers: 12.95 is no count of cents.

    Examples
    --------
    >>> Convert(scale=0.45359237)  # The target is in pounds, and the source in kilograms.
    Convert(scale=0.45359237)
    """

    scale: float = 1.0
    offset: float = 0.0
    _: KW_ONLY
    whole: bool = False
    keep: Sequence[float] = ()
    above: float | None = None
    below: float | None = None
    spare: Sequence[tuple[float, float]] = field(default=(), compare=False)
    spare_fractions: Sequence[tuple[float, float]] = field(default=(), compare=False)

    _stage, _kinds = Linear.stage, Linear.kinds

    def __post_init__(self) -> None:
        for name in ("scale", "offset", "above", "below"):
            if (value := getattr(self, name)) is not None or name in ("scale", "offset"):
                object.__setattr__(self, name, finite_number(value, f"Convert's {name}"))
        object.__setattr__(self, "keep", _kept_codes(self.keep, "Convert"))
        for name in ("spare", "spare_fractions"):
            object.__setattr__(self, name, checked_ranges(getattr(self, name), "Convert"))
        if not self.scale:
            raise InputError("Convert's scale must not be zero, which would erase the column.")
        if not isinstance(self.whole, bool):
            raise InputError(f"Convert's whole must be true or false; got {self.whole!r}.")
        low = self.above or 0.0
        if low < 0 or (self.below is not None and self.below <= low):
            raise InputError(
                "Convert's above and below are sizes, so they need 0 <= above < below; got "
                f"above={self.above}, below={self.below}."
            )

    def _step(self, column: Name, fitting: Fitting) -> RowStep:
        limits = tuple(self.keep), self.above, self.below
        spared = tuple(self.spare) or None, tuple(self.spare_fractions)
        return Linear(column, self.scale, self.offset, self.whole, *limits, *spared)


def finite_number(value: Any, what: str) -> float:
    if isinstance(value, bool) or not (isinstance(value, Real) and abs(value) < 1e300):  # type: ignore[operator]
        raise InputError(f"{what} must be a finite number; got {value!r}.")
    return float(value)


def _kept_codes(codes: Any, repair: str) -> tuple[float, ...]:
    codes = codes if isinstance(codes, list | tuple) else [codes]
    return tuple(finite_number(code, f"Each code in {repair}'s keep") for code in codes)


def _with_float32(codes: Sequence[float]) -> list[float]:
    """Each code, and what a float32 column holds in its place."""
    with np.errstate(over="ignore"):
        narrow = np.array(codes, np.float32).tolist()
    return sorted({*codes, *filter(math.isfinite, narrow)})


class Function(RowStep, frozen=True, tag="apply"):
    name: FunctionName
    whole: bool = False
    keep: tuple[float, ...] = ()
    spare: Ranges | None = None

    kinds: ClassVar[tuple[str, ...]] = ("number",)

    def __call__(self, cells: Any) -> Any:
        base, is_odd = self._log_of_base, self.name in _ODD
        sizes = np.abs(cells) if is_odd else cells
        if self.name == "square":
            with np.errstate(under="ignore"):
                images = np.square(np.minimum(sizes, LARGEST_ROOT))
        elif self.name == "sqrt":
            images = np.sqrt(np.minimum(sizes, LARGEST_NUMBER))
        elif self.name == "reciprocal":
            bounded = np.clip(sizes, 1 / LARGEST_NUMBER, LARGEST_NUMBER)
            images = np.where(sizes > 0, 1 / bounded, np.nan)
        elif self.name.startswith("exp"):
            limit = LARGEST_EXPONENT / base
            images = np.exp(np.clip(sizes, -limit, limit) * base) - is_odd
        else:
            sizes = np.minimum(sizes + is_odd, LARGEST_NUMBER)
            images = np.log(np.where(sizes > 0, sizes, np.nan)) * (1 / base)
        images = np.where(cells < 0, -images, images) if is_odd else images
        images = np.where(within(cells, self.spare), cells, images) if self.spare else images
        images = np.floor(images + 0.5) if self.whole else images
        return np.where(np.isin(cells, _with_float32(self.keep)), cells, images)

    @property
    def _log_of_base(self) -> float:
        return math.log(10) if self.name.endswith("10") else 1.0

    def changes(self, table: Table, run: Run) -> dict[Name, Any]:
        cells, marker = table.floats(self.column), run.schema.types[self.column].missing_marker
        return {self.column: np.where(cells == marker, cells, self(cells))}

    def lower(self, scope: Scope) -> Expression:
        cell = scope.as_number(self.column)
        base, is_odd = self._log_of_base, self.name in _ODD
        size = cell.size() if is_odd else cell
        if self.name == "square":
            bounded = size.combined("least", LARGEST_ROOT)
            image = bounded * bounded
        elif self.name == "sqrt":
            image = size.combined("least", LARGEST_NUMBER).sqrt()
        elif self.name == "reciprocal":
            inverse = Constant("number", 1.0) / size.clipped(1 / LARGEST_NUMBER, LARGEST_NUMBER)
            image = choose(size.combined("at_most", 0.0), Constant("number", None), inverse)
        elif self.name.startswith("exp"):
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
        for code in _with_float32(self.keep):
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
    """Apply a function to each cell, as to undo a logarithm that the target holds.

    Parameters
    ----------
    function : str
        One of "exp", "exp10", "log" and "log10"; or of "expm1", "log1p", "square", "sqrt" and
        "reciprocal", which work on a cell's absolute value and keep its sign. "log" and "log10"
        give a missing cell for zero or less, and "reciprocal" for zero.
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
        object.__setattr__(self, "keep", _kept_codes(self.keep, "Apply"))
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

"""What every step is, and what a user declares one with.

    arriving rows -> row steps -> the model's rows -> model -> score steps -> predictions

Every module of this package is imported on demand, and a class is a known kind of step or repair
by being defined. Several kinds spare the cells in given ranges, which are sound as they stand.
"""

import dataclasses
import importlib
import pkgutil
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from enum import IntEnum
from functools import cache, reduce
from numbers import Real
from typing import Any, ClassVar, Protocol, Self

import numpy as np

from sourceward._data.domain import Domain
from sourceward._data.levels import Levels
from sourceward._data.schema import ColumnType, Name, Schema
from sourceward._data.table import Table
from sourceward._data.table_profile import TableProfile
from sourceward._errors import InputError
from sourceward._models.outputs import Output
from sourceward._runtime.expressions import Constant, Expression, Scope, Scores, ScoreScope, choose
from sourceward._runtime.maps import RowHash
from sourceward._value import Floats, Value, require

# Each is a lowest and a highest value, both included.
Ranges = tuple[tuple[float, float], ...]


class Stage(IntEnum):
    """When a row step runs. Within a stage, steps run in the plan's order."""

    NAME = 0  # Which arriving column is which of the model's.
    PREPARE = 1  # Each cell on its own. The row hash and a correction read the result.
    MAP = 2  # At most one step a column, onto the source's distribution or levels.
    COMPLETE = 3  # From the other columns, once those are repaired.


@dataclass(frozen=True)
class Run:
    """What steps are applied with. `keys` are the rows' hashes, if a step draws by them."""

    schema: Schema
    row_hash: RowHash
    keys: Any = None
    draw: int = 0
    draws: int = 1
    kernels: Any = None


class RowStep(Value, frozen=True, tag_field="step"):
    """Changes one of the model's columns. A kind of step is a tagged subclass.

    It must give `changes`, `lower`, `describe` and `as_repair`. The rest has defaults.
    """

    column: Name

    stage: ClassVar[Stage] = Stage.PREPARE
    kinds: ClassVar[tuple[str, ...]] = ("number", "category")
    changes_cells: ClassVar[bool] = True

    def changes(self, table: Table, run: Run) -> dict[Name, Any]:
        """The columns to replace, as numbers or `Levels`."""
        raise NotImplementedError

    def lower(self, scope: Scope) -> Expression:
        """The same result as `changes`, for exports."""
        raise NotImplementedError

    def describe(self) -> str:
        """A phrase that follows the column's name."""
        raise NotImplementedError

    def as_repair(self, schema: Schema) -> "Repair":
        """What a user would declare to get this step."""
        raise NotImplementedError

    @classmethod
    def apply_together(cls, steps: Sequence[Self], table: Table, run: Run) -> Table:
        """Neighbouring steps of one kind, which a kind may do faster than one by one."""
        for step in steps:
            table = table.with_columns(step.changes(table, run))
        return table

    def on_cell(self, cell: Any, run: Run) -> Any:
        """A shortcut for one row, as a dict holds it. NotImplemented builds a table instead."""
        return NotImplemented

    def check(self, schema: Schema) -> None:
        kind = schema.features.get(self.column)
        require(kind in self.kinds, f"a step of {self.column!r} does not fit its column")

    @property
    def expected_levels(self) -> Collection[str]:
        """The levels that it was made for, which the source need not hold."""
        return ()

    @property
    def computes_cells(self) -> bool:
        """Whether it does more than pass on an arriving column as it is."""
        return self.changes_cells

    @property
    def is_stochastic(self) -> bool:
        return False

    @property
    def gives_whole_numbers(self) -> bool:
        return False


class Scoring(Protocol):
    """What a score step may ask for, about the rows being scored."""

    @property
    def output(self) -> Output: ...

    @property
    def schema(self) -> Schema: ...

    @property
    def prepared(self) -> Table: ...

    @property
    def repaired(self) -> Table:
        """The rows as the model got them, in the first draw."""

    @property
    def sites(self) -> Levels | None: ...

    def scores_with(self, maps: Mapping[Name, RowStep], keeps_found: bool) -> Floats:
        """The model's scores with these maps too, or in place of those that the fit found."""


class ScoreStep(Value, frozen=True, tag_field="step"):
    """Changes the model's scores. A kind of step is a tagged subclass."""

    def apply(self, scores: Floats, scoring: Scoring) -> Floats:
        raise NotImplementedError

    def lower(self, scores: Scores, scope: ScoreScope) -> Scores:
        """The same result as `apply`, for exports. It is never asked for if it calls the model."""
        raise NotImplementedError

    def describe(self) -> str:
        raise NotImplementedError

    @property
    def prepared_columns(self) -> Sequence[Name]:
        """Those that it reads before any map."""
        return ()

    def check(self, schema: Schema, width: int) -> None:
        raise NotImplementedError

    @property
    def row_steps(self) -> Sequence[RowStep]:
        """Any that it applies for its own model calls."""
        return ()

    @property
    def model_calls(self) -> int:
        return 0


class Fitting(Protocol):
    """What a repair may ask of the fit. The target is as the earlier stages left it."""

    @property
    def source(self) -> Domain: ...

    @property
    def target(self) -> Domain: ...

    @property
    def shown(self) -> tuple[TableProfile, TableProfile]:
        """What may be saved of the source and of the target."""

    def transport(self, column: Name) -> RowStep: ...

    def fill(self, column: Name) -> RowStep: ...


@dataclass(frozen=True, repr=False)
class Repair:
    """What a user knows about a column. In a file of repairs, a kind goes by its class's name."""

    # Those of the step that it makes.
    _stage: ClassVar[Stage] = RowStep.stage
    _kinds: ClassVar[tuple[str, ...]] = RowStep.kinds
    _may_be_absent: ClassVar[bool] = False

    def _step(self, column: Name, fitting: Fitting) -> RowStep:
        raise NotImplementedError

    def _arriving(self, after: ColumnType) -> ColumnType:
        """What the column is before this repair, if it is `after` afterwards."""
        return after

    @property
    def _expected_levels(self) -> Collection[str]:
        """The arriving levels that it names, so that a file is forgiven other spellings of them."""
        return ()

    def _to_toml(self) -> Any:
        changed = (f for f in dataclasses.fields(self) if getattr(self, f.name) != f.default)
        return {field.name: getattr(self, field.name) for field in changed}

    def _to_saved(self) -> Any:
        """As JSON can hold it, and `_from_toml` read it."""
        return self._to_toml()

    @classmethod
    def _from_toml(cls, value: Any) -> "Repair":
        names = [field.name for field in dataclasses.fields(cls)]
        if not isinstance(value, dict) or not set(value) <= set(names):
            takes = f"a table with any of {', '.join(names)}" if names else "no value"
            raise InputError(f"{cls.__name__.lower()} takes {takes}; got {value!r}.")
        return cls(**value)

    def __repr__(self) -> str:
        arguments = (f"{name}={value!r}" for name, value in Repair._to_toml(self).items())
        return f"{type(self).__name__}({', '.join(arguments)})"


def within(cells: Any, ranges: Ranges) -> Any:
    """For an array of cells or one cell. A missing one is within no range."""
    return reduce(
        np.logical_or, ((low <= cells) & (cells <= high) for low, high in ranges), np.False_
    )


def if_within(
    cell: Expression, ranges: Ranges, then: Expression, otherwise: Expression
) -> Expression:
    """The same choice as `within` makes, for exports."""
    tests = [is_between(cell, low, high) for low, high in ranges]
    return if_any(tests, then, otherwise)


def if_any(tests: Sequence[Expression], then: Expression, otherwise: Expression) -> Expression:
    if not tests:
        return otherwise
    return choose(reduce(lambda a, b: a.combined("either", b), tests), then, otherwise)


def is_between(cell: Expression, low: float, high: float) -> Expression:
    is_high_enough = Constant("number", low).combined("at_most", cell)
    return choose(is_high_enough, cell, Constant("number", None)).combined("at_most", high)


def checked_ranges(given: Any, repair: str) -> Ranges:
    def is_range(pair: Any) -> bool:
        is_pair = isinstance(pair, list | tuple) and len(pair) == 2
        return (
            is_pair
            and all(isinstance(end, Real) for end in pair)
            and -1e300 < pair[0] <= pair[1] < 1e300
        )

    if not (isinstance(given, list | tuple) and all(map(is_range, given))):
        raise InputError(
            f"{repair}'s spare must be a list of (lowest, highest) pairs; got {given!r}."
        )
    return tuple((float(low), float(high)) for low, high in given)


def step_kinds() -> dict[str, dict[str, Any]]:
    """For each of a plan's lists of steps, the classes that it may hold, by their tags."""
    return {
        field: {kind.__struct_config__.tag: kind for kind in _kinds_of(base)}
        for field, base in (("row_steps", RowStep), ("score_steps", ScoreStep))
    }


def repair_kinds() -> dict[str, type[Repair]]:
    """By the word that a file of repairs calls each."""
    return {kind.__name__.lower(): kind for kind in _kinds_of(Repair)}


@cache
def _import_all() -> None:
    for module in pkgutil.iter_modules(__path__):
        importlib.import_module(f"{__name__}.{module.name}")


def _kinds_of(base: type) -> Iterator[Any]:
    _import_all()
    unvisited: list[type] = base.__subclasses__()
    while unvisited:
        yield (kind := unvisited.pop())
        unvisited += kind.__subclasses__()

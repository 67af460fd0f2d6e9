"""Numbers that are cut into bands, or led along a curve through given points."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from functools import cached_property
from itertools import pairwise
from typing import Any, ClassVar

import numpy as np

from sourceward._data.levels import Levels, canonical_name, cell_number, level_name, level_number
from sourceward._data.schema import ColumnType, Name, Schema, as_numbers
from sourceward._data.table import Table
from sourceward._errors import InputError, check_choice
from sourceward._runtime.expressions import (
    Constant,
    Expression,
    Piecewise,
    Scope,
    choose,
    constant_of,
)
from sourceward._runtime.maps import NumberMap
from sourceward._runtime.steps import Fitting, Repair, RowStep, Run
from sourceward._runtime.steps.convert import finite_number
from sourceward._runtime.steps.recode import check_images, plain_value
from sourceward._value import Scalar, require

SHOWN_BANDS = 4


class Bands(RowStep, frozen=True, tag="cut"):
    """A cell gets `values[n]`, where n of the `edges` are at or below it. None is missing."""

    edges: tuple[float, ...]
    values: tuple[Scalar | None, ...]

    def __post_init__(self) -> None:
        require(len(self.values) == len(self.edges) + 1 > 1, "lengths differ")
        require(all(low < high for low, high in pairwise(self.edges)), "edges are not sorted")

    @cached_property
    def _limits(self) -> list[float]:
        """A float32's 0.7 is a hair less than the 0.7 that was typed, and belongs with it."""
        with np.errstate(over="ignore"):
            narrow = np.array(self.edges, np.float32).tolist()
        pairs = zip(self.edges, narrow, strict=True)
        return [
            edge if edge.is_integer() or abs(own) == np.inf else min(edge, own)
            for edge, own in pairs
        ]

    def _names(self, column: ColumnType) -> list[str | None]:
        return [name and canonical_name(name, column) for name in map(level_name, self.values)]

    def changes(self, table: Table, run: Run) -> dict[Name, Any]:
        cells, column = table.floats(self.column), run.schema.types[self.column]
        bands = np.where(np.isnan(cells), -1, np.searchsorted(self._limits, cells, "right"))
        if column.kind == "category":
            return {self.column: Levels.of(bands, self._names(column))}
        numbers = [name and level_number(name) for name in self._names(column)]
        return {self.column: np.array([*numbers, None], np.float64)[bands]}

    def lower(self, scope: Scope) -> Expression:
        cell, kind = scope[self.column].converted("number"), scope.type_of(self.column)
        names = self._names(scope.schema.types[self.column])

        def among(first: int, past: int) -> Expression:
            if past - first == 1:
                return Constant(kind, constant_of(names[first], kind))
            middle = (first + past) // 2
            is_above = Constant("number", self._limits[middle - 1]).combined("at_most", cell)
            return choose(is_above, among(middle, past), among(first, middle))

        return choose(cell.is_missing(), Constant(kind, None), among(0, len(names)))

    def describe(self) -> str:
        names = ["missing" if value is None else repr(value) for value in self.values]
        bands = [
            f"{name} from {edge:.10g}" for edge, name in zip(self.edges, names[1:], strict=True)
        ]
        more = f" and {len(bands) - SHOWN_BANDS:,} more" * (len(bands) > SHOWN_BANDS)
        return f"it is cut into {names[0]}, then {', '.join(bands[:SHOWN_BANDS])}{more}"

    def as_repair(self, schema: Schema) -> Repair:
        return Cut(self.edges, self.values)


@dataclass(frozen=True, repr=False)
class Cut(Repair):
    """Cut a number into bands, for a model that takes a flag, a grade or a level.

    Parameters
    ----------
    edges : list of numbers
        In rising order. A cell that equals an edge belongs to the band above it.
    values : list
        What the model gets for each band, so there is one more than there are edges. None is a
        missing cell.

    Examples
    --------
    >>> Cut([65], [0, 1])  # The target gives the age, and the model takes a flag for 65 and over.
    Cut([65], [0, 1])
    """

    edges: Sequence[float]
    values: Sequence[Any]

    def __post_init__(self) -> None:
        parts = self.edges, self.values
        if not all(isinstance(part, list | tuple | np.ndarray) and len(part) for part in parts):
            raise InputError(f"Cut takes a list of edges and a list of values; got {parts!r}.")
        edges = [finite_number(edge, "Each of Cut's edges") for edge in self.edges]
        if not all(low < high for low, high in pairwise(edges)):
            raise InputError(f"Cut's edges must rise; got {edges}.")
        if len(self.values) != len(edges) + 1:
            raise InputError(
                f"Cut needs a value for each band, which is {len(edges) + 1} for {len(edges)} "
                f"edges; got {len(self.values)}."
            )
        object.__setattr__(
            self, "edges", [int(e) if e.is_integer() and abs(e) < 2**53 else e for e in edges]
        )
        object.__setattr__(self, "values", list(map(plain_value, self.values)))

    def _step(self, column: Name, fitting: Fitting) -> RowStep:
        check_images(column, map(level_name, self.values), fitting, "cut into")
        return Bands(column, tuple(map(float, self.edges)), tuple(self.values))

    def _arriving(self, after: ColumnType) -> ColumnType:
        return as_numbers(after.name)

    def _to_toml(self) -> Any:
        return {"edges": self.edges, "values": [np.nan if v is None else v for v in self.values]}

    def _to_saved(self) -> Any:
        return {"edges": self.edges, "values": self.values}

    @classmethod
    def _from_toml(cls, value: Any) -> Repair:
        return super()._from_toml(
            {"edges": None, "values": None} | value if isinstance(value, dict) else value
        )

    def __repr__(self) -> str:
        return f"Cut({self.edges!r}, {self.values!r})"


class Interpolation(RowStep, frozen=True, tag="interpolate"):
    """A map only rises, so that of a curve that `falls` gives the negatives of its images."""

    map: NumberMap
    falls: bool = False
    whole: bool = False

    kinds: ClassVar[tuple[str, ...]] = ("number",)

    def __call__(self, cells: Any) -> Any:
        images = self.map(cells) * (-1.0 if self.falls else 1.0)
        return np.floor(images + 0.5) if self.whole else images

    def changes(self, table: Table, run: Run) -> dict[Name, Any]:
        cells, marker = table.floats(self.column), run.schema.types[self.column].missing_marker
        return {self.column: np.where(cells == marker, cells, self(cells))}

    def on_cell(self, cell: Any, run: Run) -> Any:
        number = cell_number(cell, self.column)
        is_marked = number == run.schema.types[self.column].missing_marker
        return cell if is_marked or np.isnan(number) else float(self(np.array([number]))[0])

    def lower(self, scope: Scope) -> Expression:
        cell = scope.as_number(self.column)
        image = Piecewise("number", cell, self.map) * (-1.0 if self.falls else 1.0)
        is_unknown = cell.is_unknown(scope.schema.types[self.column].missing_marker)
        return choose(is_unknown, cell, image.rounded() if self.whole else image)

    def describe(self) -> str:
        way = "falling" if self.falls else "rising"
        return f"it follows a {way} curve of {len(self.map.knots)} points"

    def as_repair(self, schema: Schema) -> Repair:
        images = -self.map.images if self.falls else self.map.images
        return Interpolate(np.c_[self.map.knots, images + 0.0].tolist(), whole=self.whole)

    @property
    def gives_whole_numbers(self) -> bool:
        return self.whole


@dataclass(frozen=True, repr=False)
class Interpolate(Repair):
    """Follow straight lines between points. A cell beyond either end gets that end's value.

    Parameters
    ----------
    points : list of (target's value, source's value)
        The first of each pair must rise, and the second must never fall or never rise.
    whole : bool
        Round the result to a whole number.

    Examples
    --------
    >>> Interpolate([(0, 300), (50, 650), (100, 850)])
    Interpolate(points=((0.0, 300.0), (50.0, 650.0), (100.0, 850.0)))
    """

    points: Sequence[tuple[float, float]]
    _: KW_ONLY
    whole: bool = False

    _kinds = Interpolation.kinds

    def __post_init__(self) -> None:
        given = self.points if isinstance(self.points, list | tuple) else ()
        if len(given) < 2 or not all(isinstance(p, list | tuple) and len(p) == 2 for p in given):
            raise InputError(
                f"Interpolate takes two or more pairs of numbers; got {self.points!r}."
            )
        points = tuple(
            tuple(finite_number(v, "Each of Interpolate's points") for v in p) for p in given
        )
        runs, rises = np.diff(points, axis=0).T
        if runs.min() <= 0 or rises.min() < 0 < rises.max():
            raise InputError(
                "Interpolate's points must rise in the target's values, and go only one way in "
                "the source's."
            )
        check_choice("whole", self.whole, (False, True))
        object.__setattr__(self, "points", points)

    def _step(self, column: Name, fitting: Fitting | None) -> Interpolation:
        knots, images = np.array(self.points).T.copy()
        falls = bool(images[-1] < images[0])
        return Interpolation(
            column, NumberMap(knots, -images if falls else images), falls, self.whole
        )

    @classmethod
    def _from_toml(cls, value: Any) -> Repair:
        return super()._from_toml(
            {"points": None} | value if isinstance(value, dict) else {"points": value}
        )

"""The paper's maps, as steps."""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, Self

import numpy as np
from msgspec.structs import replace

from sourceward._compiled import roll
from sourceward._data.column_profile import LevelProfile
from sourceward._data.levels import (
    block_vectors,
    canonical_name,
    cell_number,
    level_name,
    level_value,
    positions,
)
from sourceward._data.one_row import OneRow
from sourceward._data.schema import ColumnType, Name, Schema
from sourceward._data.table import NumberFunction, Numbers, Table
from sourceward._errors import InputError
from sourceward._running import map_threaded
from sourceward._runtime.expressions import (
    Constant,
    Expression,
    Lookup,
    Piecewise,
    Scope,
    choose,
    constant_of,
    with_flags_respelled,
)
from sourceward._runtime.maps import LevelMap, NumberMap, Unseen
from sourceward._runtime.steps import (
    Fitting,
    Ranges,
    Repair,
    RowStep,
    Run,
    Stage,
    checked_ranges,
    if_within,
    within,
)
from sourceward._runtime.steps.convert import Convert
from sourceward._runtime.steps.recode import Recode
from sourceward._value import Scalar, require

_MAPPED = "mapped onto the source's distribution"


class MapNumbers(RowStep, frozen=True, tag="map_numbers"):
    map: NumberMap
    spare: Ranges | None = None

    stage: ClassVar[Stage] = Stage.MAP
    kinds: ClassVar[tuple[str, ...]] = ("number", "time")

    def changes(self, table: Table, run: Run) -> dict[Name, Any]:
        self._function(run)(table.numbers(self.column), images := np.empty(table.n_rows))
        return {self.column: images}

    @classmethod
    def apply_together(cls, steps: Sequence[Self], table: Table, run: Run) -> Table:
        """Each kind of table knows the quickest way through its own memory."""
        return table.map_numbers({step.column: step._function(run) for step in steps}, run.schema)

    def _function(self, run: Run) -> NumberFunction:
        function = self.map.compiled if run.kernels else self.map.plain
        marker = run.schema.types[self.column].missing_marker

        def sparing(values: Numbers, out: Numbers) -> None:
            is_spared = (values == marker) | within(values.astype(np.float64), self.spare or ())
            spared = values[is_spared]
            function(values, out)
            out[is_spared] = np.where(spared == marker, spared, self._rounded(spared))

        return sparing if self.spare or marker is not None else function

    def _rounded(self, cells: Any) -> Any:
        return np.floor(cells + 0.5) if self.map.whole else cells

    def on_cell(self, cell: Any, run: Run) -> Any:
        column = run.schema.types[self.column]
        if column.kind == "time":
            return NotImplemented
        number = cell_number(cell, self.column)
        is_unknown = math.isnan(number) or number == column.missing_marker
        if is_unknown:
            return cell
        is_spared = self.spare and within(number, self.spare)
        return float(self._rounded(number)) if is_spared else self.map.one(number)

    def lower(self, scope: Scope) -> Expression:
        cell = scope.as_number(self.column)
        mapped = if_within(cell, self.spare or (), cell, Piecewise("number", cell, self.map))
        is_unknown = cell.is_unknown(scope.schema.types[self.column].missing_marker)
        return choose(is_unknown, cell, mapped.rounded() if self.map.whole else mapped)

    def describe(self) -> str:
        return _MAPPED

    def as_repair(self, schema: Schema) -> Repair:
        line = self.map
        if len(line.knots) > 1 or not line.tail_slope or schema.features[self.column] == "time":
            return Transport(spare=self.spare or ())
        offset = line.images[0] - line.knots[0] * line.tail_slope
        return Convert(line.tail_slope, offset + 0.0, whole=line.whole, spare=self.spare or ())

    @property
    def gives_whole_numbers(self) -> bool:
        return self.map.whole


class MapLevels(RowStep, frozen=True, tag="map_levels"):
    """A block that `averages` becomes the mean of its images' vectors, and draws none."""

    map: LevelMap
    averages: bool = False

    stage: ClassVar[Stage] = Stage.MAP
    kinds: ClassVar[tuple[str, ...]] = ("category",)

    def changes(self, table: Table, run: Run) -> dict[Name, Any]:
        name, members = self.column, run.schema.block_columns.get(self.column)
        levels = table.feature_levels(name, run.schema)
        coefficients = run.row_hash.coefficients(name, run.draw, run.draws)
        if members is None:
            order = run.schema.types[name].levels
            return {name: self.map.apply(levels, name, run.keys, coefficients, run.kernels, order)}
        if self.averages:
            vectors = self.map.mean_vectors(levels, name, len(members))
        else:
            drawn = self.map.apply(levels, name, run.keys, coefficients, run.kernels)
            vectors = block_vectors(drawn.names, len(members))[drawn.codes]
        incomplete = levels.codes < 0
        for at, member in enumerate(members if incomplete.any() else ()):
            vectors[incomplete, at] = table.floats(member)[incomplete]
        return dict(zip(members, vectors.T, strict=True))

    @classmethod
    def apply_together(cls, steps: Sequence[Self], table: Table, run: Run) -> Table:
        if isinstance(table, OneRow) and not run.schema.blocks:
            return table.with_cells({step.column: step._image_of(table, run) for step in steps})
        parts = map_threaded(
            lambda step: step.changes(table, run), steps, table.n_rows * len(steps)
        )
        return table.with_columns({name: cells for part in parts for name, cells in part.items()})

    def _image_of(self, row: OneRow, run: Run) -> str | None:
        level: Any = row.first_cell(self.column, run.schema)
        key = 0 if run.keys is None else int(run.keys[0])
        rolled = roll(key, *run.row_hash.coefficients(self.column, run.draw, run.draws))
        return self.map.one(level, self.column, rolled)

    def on_cell(self, cell: Any, run: Run) -> Any:
        column = run.schema.types[self.column]
        if (level := level_name(cell)) is None:
            return cell
        rolled = roll(run.keys or 0, *run.row_hash.coefficients(self.column))
        image = self.map.one(canonical_name(level, column), self.column, rolled)
        return None if image is None else level_value(image, column.dtype)

    def lower(self, scope: Scope) -> Expression:
        levels, cell, kind = self.map, scope[self.column], scope.type_of(self.column)
        is_flag = scope.schema.types[self.column].dtype == "bool"
        if levels.unseen == "error":
            raise InputError(
                "An export cannot raise `unseen='error'`. Fit again with another rule."
            )
        keeps = levels.unseen == "keep" and not is_flag
        if keeps and cell.type != kind:
            raise InputError(
                f"Column {self.column!r} turns text into number codes, so unseen levels cannot be "
                "kept. Fit again with `unseen='missing'`."
            )
        images = [constant_of(image, kind) for image in levels.images]
        pairs = list(
            zip(levels.limits.tolist(), (images[at] for at in levels.destinations), strict=True)
        )
        spans = zip(levels.origins, levels.starts[:-1], levels.starts[1:], strict=True)
        options = {origin: pairs[start:stop] for origin, start, stop in spans}
        staying = {
            n: image for n, image in zip(levels.images, images, strict=True) if n not in options
        }
        draw = scope.draw(self.column) if self.is_stochastic else None
        if keeps:
            return Lookup(kind, cell, options, cell, None, draw, list(staying))
        otherwise = Constant(kind, images[0] if levels.unseen == "most_frequent" else None)
        options |= {name: [(0, image)] for name, image in staying.items()}
        options = with_flags_respelled(options) if is_flag and cell.type == "text" else options
        return Lookup(kind, cell, options, otherwise, None, draw)

    def check(self, schema: Schema) -> None:
        super().check(schema)
        require(not self.averages or self.column in schema.block_columns, "only a block averages")

    @property
    def _only_renames(self) -> bool:
        return not (self.map.is_stochastic or set(self.map.origins) & set(self.map.images))

    def describe(self) -> str:
        others = ", and others are missing" * (self.map.unseen == "missing")
        return f"its levels are renamed{others}" if self._only_renames else _MAPPED

    def as_repair(self, schema: Schema) -> Repair:
        levels, column = self.map, schema.types.get(self.column)
        if column is None or not self._only_renames:
            return Transport()
        images = (level_value(levels.images[at], column.dtype) for at in levels.destinations)
        plain = (image if isinstance(image, Scalar) else str(image) for image in images)
        kind = Relabel if levels.unseen == "missing" else Recode
        return kind(dict(zip(levels.origins, plain, strict=True)))

    @property
    def expected_levels(self) -> Collection[str]:
        return self.map.origin_position

    @property
    def is_stochastic(self) -> bool:
        return self.map.is_stochastic and not self.averages


def renaming_map(source: LevelProfile, renamed: Mapping[str, str], unseen: Unseen) -> LevelMap:
    """The map that takes each level in `renamed` to one source level, with certainty."""
    common_first = (source.names[at] for at in np.argsort(-source.weights, kind="stable"))
    places = positions(list(dict.fromkeys([*common_first, *renamed.values()])))
    destinations = np.array([places[image] for image in renamed.values()], np.int64)
    starts = np.arange(len(renamed) + 1)
    return LevelMap(
        tuple(renamed), tuple(places), starts, destinations, np.ones(len(renamed)), unseen
    )


@dataclass(frozen=True, repr=False)
class Relabel(Recode):
    """As `Recode`, but a level that neither it nor the source knows becomes a missing cell.

    This serves words that arrive where the model takes number codes, if some words have no code.
    It comes after any `Recode` of the column.

    Parameters
    ----------
    mapping : dict
        From each of the target's levels to the source's. It may be empty.

    Examples
    --------
    >>> Relabel({"card": 1, "cash": 2})
    Relabel({'card': 1, 'cash': 2})
    """

    _stage, _kinds = MapLevels.stage, MapLevels.kinds

    def __post_init__(self) -> None:
        if self.mapping != {}:
            super().__post_init__()

    def _step(self, column: Name, fitting: Fitting) -> RowStep:
        checked: Any = super()._step(column, fitting) if self.mapping else None
        declared = fitting.source.profile.schema.types[column]
        pairs = checked.names.items() if checked else ()
        renamed = {old: canonical_name(new, declared) for old, new in pairs if new is not None}
        return MapLevels(column, renaming_map(fitting.shown[0][column], renamed, "missing"))

    def _arriving(self, after: ColumnType) -> ColumnType:
        return after if after.dtype == "text" else ColumnType(after.name, "category", "text")


@dataclass(frozen=True, repr=False)
class Transport(Repair):
    """Map the column onto its distribution in the source, by one-dimensional optimal transport.

    The map is fitted on the target as the column's earlier repairs leave it, under the fit's `p`,
    `tails`, `costs` and `unseen`. It also removes any real difference between the populations.

    Parameters
    ----------
    spare : list of (lowest, highest)
        For a column of numbers, as for `Convert`.
    """

    spare: Sequence[tuple[float, float]] = field(default=(), compare=False, kw_only=True)

    _stage = Stage.MAP
    _kinds = ("number", "category", "time")

    def __post_init__(self) -> None:
        object.__setattr__(self, "spare", checked_ranges(self.spare, "Transport"))

    def _step(self, column: Name, fitting: Fitting) -> RowStep:
        step = fitting.transport(column)
        if not self.spare:
            return step
        if fitting.source.profile.schema.features[column] != "number":
            raise InputError(f"Transport's spare is for numbers, which {column!r} does not hold.")
        return replace(step, spare=self.spare)

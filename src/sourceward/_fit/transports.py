"""From two profiles to a map for each column that can have one."""

import math
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
from msgspec.structs import replace

from sourceward._data.column_profile import LevelProfile
from sourceward._data.levels import block_vectors, level_name, level_value
from sourceward._data.privacy import FEW_ROWS, is_counted_out
from sourceward._data.schema import Name, Schema
from sourceward._data.table_profile import FEWEST_ROWS, TableProfile, effective_rows, is_identifier
from sourceward._errors import InputError, listed, require_columns, warn
from sourceward._fit.optimal_transport import (
    MAX_SOLVED_LEVELS,
    CostMatrix,
    TooManyLevels,
    fit_level_map,
    fit_number_map,
)
from sourceward._fit.settings import Columns, Cost, Settings
from sourceward._runtime.maps import (
    KEY_STEPS,
    MAX_KEY_COLUMNS,
    KeyColumn,
    RowHash,
    to_24_bits,
)
from sourceward._runtime.plan import Plan
from sourceward._runtime.steps import RowStep
from sourceward._runtime.steps.transport import MapLevels, MapNumbers
from sourceward._value import Floats

_NEEDED = f"At least {FEWEST_ROWS} are needed for a map that means much, and 200 are better."

MAX_KEY_LEVELS = 256
ENOUGH_BITS = 24
# Up to this many steps from zero, float32's error is under a tenth of a step.
FLOAT32_STEPS = 2**20
# Where in its step a value of the grid lies. Not a half, where finer decimals would meet the edge.
PLACE_IN_STEP = 0.382


class Transports(Mapping[Name, RowStep]):
    """The transport map of each column that can have one. `obstacles` says why the others cannot.

    A number's map is fitted when first wanted. A category's can fail, so it is fitted at once.
    """

    def __init__(
        self,
        profiles: tuple[TableProfile, TableProfile],
        shown: tuple[TableProfile, TableProfile],
        settings: Settings,
        asked: Collection[Name],
        declared: tuple[Name, ...],
    ) -> None:
        """The maps are fitted to what is `shown` of the source's and the target's `profiles`."""
        schema = profiles[0].schema
        require_columns(settings.costs, schema.features, "the source, for costs")
        if numbers := [name for name in settings.costs if schema.features[name] != "category"]:
            raise InputError(
                f"A cost is given for {listed(numbers)}. Declare it categorical first."
            )
        self._source, self._target, self._settings = *shown, settings
        self._declared = declared
        self._maps: dict[Name, RowStep | None] = {}
        self.obstacles: dict[Name, str] = {}
        for name, kind in schema.features.items():
            if name not in asked:
                is_time = kind == "time" and settings.columns in (None, "all")
                self.obstacles[name] = (
                    "a date or duration" if is_time else "not among the columns asked for"
                )
            elif obstacle := _obstacle(name, *profiles) or _withheld(name, shown, settings):
                self.obstacles[name] = obstacle
            else:
                try:
                    self._maps[name] = self._of_levels(name) if kind == "category" else None
                except TooManyLevels:
                    why = f"over the solver's limit of {MAX_SOLVED_LEVELS:,} levels"
                    self.obstacles[name] = why
                    warn(f"Column {name!r} is left alone: {why}. Group its rare levels.")

    def __getitem__(self, name: Name) -> RowStep:
        if (step := self._maps[name]) is None:
            profiles, settings = (self._source[name], self._target[name]), self._settings
            step = MapNumbers(name, fit_number_map(*profiles, settings.p, settings.tails))
            self._maps[name] = step
        return step

    def __contains__(self, name: object) -> bool:
        return name in self._maps

    def __iter__(self) -> Iterator[Name]:
        return iter(self._maps)

    def __len__(self) -> int:
        return len(self._maps)

    @cached_property
    def row_hash(self) -> RowHash:
        return fit_row_hash(self._target, self._settings.seed)

    def with_maps(self, maps: Mapping[Name, RowStep]) -> Plan:
        """A plan of these maps alone, for prepared rows."""
        steps = tuple(maps.values())
        return Plan(self._source.schema, self.row_hash, steps, declared=self._declared)

    def only(self, names: Iterable[Name]) -> Plan:
        return self.with_maps({name: self[name] for name in names})

    def _of_levels(self, name: Name) -> RowStep:
        schema, settings = self._source.schema, self._settings
        cost = _cost_matrix(settings.costs[name], name, schema) if name in settings.costs else None
        source, target = (replace(own[name], unlisted=0.0) for own in (self._source, self._target))
        level_map = fit_level_map(source, target, cost, settings.unseen)
        averages = settings.block_output == "mean" and name in schema.block_columns
        return MapLevels(name, level_map, averages)


def check_not_empty(profile: TableProfile, role: str) -> None:
    if profile.n_rows < 2:
        raise InputError(f"The {role} has too few rows (n_samples={profile.n_rows}). {_NEEDED}")


def check_sizes(source: TableProfile, target: TableProfile) -> None:
    for role, profile in (("source", source), ("target", target)):
        check_not_empty(profile, role)
        if (rows := round(effective_rows(profile))) < FEWEST_ROWS:
            warn(f"The {role} has only {rows} rows. {_NEEDED}")


def asked_for(schema: Schema, columns: Columns) -> set[Name]:
    if columns is not None and not isinstance(columns, str):
        require_columns(columns, schema.features, "the features that can be mapped")
        return set(columns)
    kinds = {"numeric": ("number",), "categorical": ("category",)}
    wanted = kinds.get(columns or "all", ("number", "category", "other"))
    return {name for name, kind in schema.features.items() if kind in wanted}


def _obstacle(name: Name, source: TableProfile, target: TableProfile) -> str | None:
    if source[name] is None:
        return "neither numbers nor categories"
    if is_identifier(name, source, target):
        counted = not (source[name].unlisted or target[name].unlisted)
        levels = f"{source[name].n_distinct:,} levels" if counted else "its levels were not kept"
        return f"looks like an identifier or free text ({levels})"
    for role, profile in (("source", source), ("target", target)):
        filled = effective_rows(profile, name)
        if 0 < filled < min(FEWEST_ROWS / 5, effective_rows(profile) / 2):
            return f"all but {round(filled)} cells are missing in the {role}"
        if profile[name].n_distinct < 2:
            return f"{'constant' if profile[name].n_distinct else 'empty'} in the {role}"
    return None


def _withheld(name: Name, shown: Sequence[TableProfile], settings: Settings) -> str | None:
    if settings.is_saved and any(is_counted_out(profile[name]) for profile in shown):
        return "looks like an identifier (long numbers, close together)"
    if is_identifier(name, *shown):
        return f"looks like an identifier or free text (most levels have {FEW_ROWS} rows or fewer)"
    return None


def _cost_matrix(cost: Cost, name: Name, schema: Schema) -> CostMatrix:
    """A user's function of (target level, source level), or pandas table with target rows."""

    def typed(names: tuple[str, ...]) -> list[Any]:
        if name in schema.block_columns:
            return list(block_vectors(names, len(schema.block_columns[name]))[:-1])
        values = (level_value(level, schema.types[name].dtype) for level in names)
        return [
            level if value is None else value for level, value in zip(names, values, strict=True)
        ]

    def matrix(origins: tuple[str, ...], images: tuple[str, ...]) -> Floats:
        if callable(cost):
            columns = typed(images)
            cells = [[cost(origin, image) for image in columns] for origin in typed(origins)]
        elif hasattr(cost, "reindex"):
            named = cost.rename(index=level_name, columns=level_name)
            cells = named.reindex(index=list(origins), columns=list(images))
        else:
            raise InputError(
                f"The cost of {name!r} must be a function of (target level, source level), or a "
                "pandas table with a row for each target level and a column for each source level."
            )
        costs = np.array(cells, dtype=np.float64, order="C")
        if len(gaps := np.argwhere(~np.isfinite(costs))):
            pair = f"{origins[gaps[0, 0]]!r} to {images[gaps[0, 1]]!r}"
            raise InputError(f"The cost of {name!r} needs a finite number for moving {pair}.")
        return costs - costs.min()

    return matrix


def fit_row_hash(target: TableProfile, seed: int) -> RowHash:
    """Take columns in order of their collision entropy, until it adds up to `ENOUGH_BITS`."""
    candidates: list[tuple[float, KeyColumn]] = []
    for name, kind in target.schema.features.items():
        summary = target[name]
        if kind not in ("number", "category") or summary.n_distinct < 2:
            continue
        if isinstance(summary, LevelProfile):
            if summary.looks_like_identifiers(target.n_rows):  # They would be saved by name.
                continue
            summary = summary.compressed(MAX_KEY_LEVELS)
            column, lumped = KeyColumn(name, levels=summary.names), summary.unlisted
        else:
            low, high = summary.quantiles(np.array([0.001, 0.999])).tolist()
            if not 1e-280 < high - low < 1e280:
                continue
            column, lumped = KeyColumn(name, low, high), 0.0
        ties = np.concatenate([summary.weights, [lumped, summary.missing]])
        same = np.square(ties / (summary.total + summary.missing)).sum()
        # Rounded, so that the order of sums cannot reorder columns.
        candidates.append((round(min(-math.log2(same), 12), 6), column))
    candidates.sort(key=lambda candidate: -candidate[0])
    bits = np.cumsum([variety for variety, _ in candidates])
    needed = min(int(np.searchsorted(bits, ENOUGH_BITS)) + 1, MAX_KEY_COLUMNS)
    return RowHash(
        seed,
        tuple(
            key if key.levels is not None else _number_key(key, target)
            for _, key in candidates[:needed]
        ),
    )


def _number_key(plain: KeyColumn, target: TableProfile) -> KeyColumn:
    """Steps whose edges no rounding to float32, or from it to decimals, can cross."""
    values = target[plain.name].values
    is_float32 = target.schema.types[plain.name].dtype == "float32"
    largest = np.abs(values).max()
    if largest <= KEY_STEPS and (values == np.rint(values)).all():
        return plain
    for per_unit in (10.0**decimals for decimals in range(1, 8)):
        steps = values * per_unit
        on_grid = (np.abs(steps - np.rint(steps)) <= np.abs(steps) * 2.0**-23).all()
        if largest * per_unit <= FLOAT32_STEPS and on_grid:
            low = (math.floor(plain.low * per_unit) - PLACE_IN_STEP) / per_unit
            return replace(plain, low=low, high=low + KEY_STEPS / per_unit)
    if largest > np.finfo(np.float32).max:
        return plain
    some = values[:: max(len(values) // 100, 1)]
    narrowed = some.astype(np.float32)
    were_float32 = ((narrowed == some) | (narrowed.astype(str).astype(float) == some)).all()
    low, high = to_24_bits(plain.low), to_24_bits(plain.high)
    if (is_float32 or were_float32) and low < high:
        return replace(plain, low=low, high=high, narrow=True)
    return plain

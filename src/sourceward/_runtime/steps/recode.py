"""Values that stand for other values, or for none."""

import math
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from sourceward._data.levels import (
    Levels,
    by_key,
    canonical_name,
    cell_number,
    level_key,
    level_name,
    level_number,
    level_value,
    names_a_number,
)
from sourceward._data.schema import ColumnType, Name, Schema
from sourceward._data.table import Table
from sourceward._errors import InputError, InputTypeError, listed, warn
from sourceward._runtime.expressions import (
    Expression,
    Scope,
    Type,
    constant_of,
    lookup,
    with_flags_respelled,
)
from sourceward._runtime.steps import Fitting, Repair, RowStep, Run
from sourceward._value import Scalar, require

SHOWN_PAIRS = 4


class Replace(RowStep, frozen=True, tag="recode"):
    """Each pair is a value and what it becomes, all at once. None is missing. Others stay."""

    pairs: tuple[tuple[Scalar, Scalar | None], ...]

    def __post_init__(self) -> None:
        require(0 < len(self.names) == len(self.pairs), "values repeat")

    @cached_property
    def names(self) -> dict[str, str | None]:
        return {str(level_name(old)): level_name(new) for old, new in self.pairs}

    @cached_property
    def are_numbers(self) -> bool:
        return all(map(names_a_number, [*self.names, *filter(None, self.names.values())]))

    def changes(self, table: Table, run: Run) -> dict[Name, Any]:
        column = run.schema.types[self.column]
        if column.kind == "number" and self.are_numbers and table.holds_numbers(self.column):
            cells = table.numbers(self.column)
            replaced = cells.astype(np.float64)
            for old, new in (self._in_float32(column) | self.names).items():
                # In the cells' own precision, where a float32's -9.9 is the -9.9 that was typed.
                replaced[cells == level_number(old)] = (
                    math.nan if new is None else level_number(new)
                )
            return {self.column: replaced}
        levels, names = table.levels(self.column), self._names_for(column)
        spelled = (self._spelled(name, column) for name in levels.names)
        return {self.column: Levels.of(levels.codes, [names.get(name, name) for name in spelled])}

    def on_cell(self, cell: Any, run: Run) -> Any:
        column = run.schema.types[self.column]
        is_number = column.kind == "number"
        name = level_name(
            cell_number(cell, self.column) if is_number and self.are_numbers else cell
        )
        if name is None or (name := self._spelled(name, column)) not in self._names_for(column):
            return cell
        new = self._names_for(column)[name]
        return None if new is None else level_value(new, "float64" if is_number else column.dtype)

    def lower(self, scope: Scope) -> Expression:
        cell = scope[self.column]
        kind: Type = "number" if cell.type == "number" and self.are_numbers else "text"
        names = self._names_for(scope.schema.types[self.column])
        cell = cell.converted(kind) if not all(map(names_a_number, names)) else cell
        results = {old: constant_of(new, kind) for old, new in names.items()}
        return lookup(cell, results, cell.converted(kind))

    def _spelled(self, name: str, column: ColumnType) -> str:
        """In a column of number codes, "3.0" is 3 wherever it comes from."""
        is_code = column.dtype not in ("text", "bool") and self.are_numbers
        return canonical_name(name, column) if is_code else name

    def _names_for(self, column: ColumnType) -> dict[str, str | None]:
        if column.dtype == "text" or (column.dtype != "bool" and not self.are_numbers):
            return self.names
        names = {
            self._spelled(old, column): new and canonical_name(new, column)
            for old, new in self.names.items()
        }
        return (
            with_flags_respelled(names)
            if column.dtype == "bool"
            else self._in_float32(column) | names
        )

    def _in_float32(self, column: ColumnType) -> dict[str, str | None]:
        """A float32's -9.9 is no longer -9.9 in a dict, or in a column of doubles."""
        if column.kind != "number":
            return {}
        return self._narrowed[column.dtype == "float32"]

    @cached_property
    def _narrowed(self) -> list[dict[str, str | None]]:
        """Of the fractions, and of all. A long whole number may round to another that occurs."""
        with np.errstate(over="ignore"):
            codes = [(level_number(old), new) for old, new in self.names.items()]
            return [
                {
                    str(level_name(float(np.float32(code)))): new
                    for code, new in codes
                    if (whole_too or code % 1) and np.isfinite(np.float32(code))
                }
                for whole_too in (False, True)
            ]

    @property
    def expected_levels(self) -> Collection[str]:
        return self.names

    def describe(self) -> str:
        shown = [f"{old!r} is {'missing' if new is None else repr(new)}" for old, new in self.pairs]
        more = f" and {len(shown) - SHOWN_PAIRS:,} more" if len(shown) > SHOWN_PAIRS else ""
        return ", ".join(shown[:SHOWN_PAIRS]) + more

    def as_repair(self, schema: Schema) -> Repair:
        if all(new is None for _, new in self.pairs):
            return Missing(*(old for old, _ in self.pairs))
        return Recode(dict(self.pairs))


class Respell(Replace, frozen=True, tag="respell"):
    """Levels that the fit found spelled otherwise. Files are forgiven these, and any like them."""


def declared_levels(steps: Iterable[RowStep]) -> set[str]:
    """The levels that the user wrote, given the steps of declared columns."""
    pairs = (pair for step in steps if type(step) is Replace for pair in step.names.items())
    return {level for pair in pairs for level in pair if level is not None}


@dataclass(frozen=True, repr=False)
class Recode(Repair):
    """Replace some of the target's values, all at once. Other values stay as they are.

    Parameters
    ----------
    mapping : dict
        From each of the target's values to the source's, or to None for a missing cell. Values
        are compared as levels are, so 1, 1.0 and "1" are the same.

    Examples
    --------
    >>> Recode({1: 0, 2: 1})
    Recode({1: 0, 2: 1})
    """

    mapping: Mapping[Any, Any]

    def __post_init__(self) -> None:
        if not isinstance(self.mapping, Mapping) or not self.mapping:
            raise InputTypeError(
                "Recode takes a dict from the target's values to the source's; got "
                f"{self.mapping!r}."
            )
        pairs = [(plain_value(old), plain_value(new)) for old, new in self.mapping.items()]
        names = [level_name(old) for old, _ in pairs]
        if None in names:
            raise InputError("A missing cell cannot be recoded. Use Fill to give it a value.")
        if len(set(names)) < len(names):
            twice = next(name for name in names if names.count(name) > 1)
            raise InputError(f"The value {twice} is given twice, once as text. Keep one.")
        object.__setattr__(self, "mapping", dict(pairs))

    def _step(self, column: Name, fitting: Fitting) -> RowStep:
        step = Replace(column, tuple(self.mapping.items()))
        check_images(column, step.names.values(), fitting, "recoded to")
        return step

    def _arriving(self, after: ColumnType) -> ColumnType:
        """As afterwards if that type can hold the values, and otherwise codes or text."""
        names = self._expected_levels
        dtype = "float64" if after.kind == "number" else after.dtype
        if after.dtype != "text" and all(level_value(n, dtype) is not None for n in names):
            return after
        are_codes = all(type(old) in (int, float) and abs(old) < 2**53 for old in self.mapping)
        return ColumnType(after.name, "category", "float64" if are_codes else "text")

    @property
    def _expected_levels(self) -> Collection[str]:
        return [str(level_name(old)) for old in self.mapping]

    def _to_toml(self) -> Any:
        return {
            level_name(old): math.nan if new is None else new for old, new in self.mapping.items()
        }

    def _to_saved(self) -> Any:
        return list(self.mapping.items())

    @classmethod
    def _from_toml(cls, value: Any) -> Repair:
        if isinstance(value, list) and all(
            isinstance(p, list | tuple) and len(p) == 2 for p in value
        ):
            return cls(dict(value))
        if isinstance(value, dict) and any(isinstance(new, dict) for new in value.values()):
            raise InputError('A value with a dot needs quotes, as in "1.5" = 2.')
        return cls(value)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.mapping!r})"


@dataclass(frozen=True, repr=False, init=False)
class Missing(Repair):
    """These values stand for a missing cell. Add `Fill` if the model cannot take those.

    Parameters
    ----------
    *values : numbers or text

    Examples
    --------
    >>> Missing(-999, "unknown")
    Missing(-999, 'unknown')
    """

    values: tuple[Any, ...]

    def __init__(self, *values: Any) -> None:
        if not values or any(plain_value(value) is None for value in values):
            raise InputError(
                "Missing takes the values that stand for a missing cell, such as -999."
            )
        object.__setattr__(self, "values", tuple(map(plain_value, values)))

    def _step(self, column: Name, fitting: Fitting) -> RowStep:
        distinct = {level_name(value): value for value in self.values}
        return Replace(column, tuple((value, None) for value in distinct.values()))

    def _arriving(self, after: ColumnType) -> ColumnType:
        as_text = Recode(dict.fromkeys(self._expected_levels))
        return after if after.dtype == "text" else as_text._arriving(after)

    @property
    def _expected_levels(self) -> Collection[str]:
        return [str(level_name(value)) for value in self.values]

    def _to_toml(self) -> Any:
        return list(self.values)

    @classmethod
    def _from_toml(cls, value: Any) -> Repair:
        return cls(*value) if isinstance(value, list) else cls(value)

    def __repr__(self) -> str:
        return f"Missing({', '.join(map(repr, self.values))})"


def check_images(column: Name, names: Iterable[str | None], fitting: Fitting, verb: str) -> None:
    """The values that a repair gives must be ones that the source's column could hold."""
    declared, source = fitting.source.profile.schema.types[column], fitting.source.profile[column]
    images = [canonical_name(new, declared) for new in names if new is not None]
    dtype = "float64" if declared.kind == "number" else declared.dtype
    if unfit := [new for new in images if level_value(new, dtype) is None]:
        raise InputError(
            f"Column {column!r} is of type {declared.dtype} in the source, so it cannot be "
            f"{verb} {listed(unfit)}."
        )
    if declared.kind != "category" or source.unlisted:
        return
    known = {*source.names, *(declared.levels or ())}
    new, spellings = [image for image in images if image not in known], by_key(known, level_key)
    if slips := [image for image in new if level_key(image) in spellings]:
        raise InputError(
            f"Column {column!r} is {verb} {slips[0]!r}, which the source spells "
            f"{spellings[level_key(slips[0])]!r}. Use that spelling."
        )
    if new:
        warn(
            f"Column {column!r} is {verb} {listed(new)}, which the source does not hold. Its "
            f"levels are {listed(source.names)}."
        )


def plain_value(value: Any) -> Scalar | None:
    """As JSON can hold it."""
    value = value.item() if isinstance(value, np.generic) else value
    if level_name(value) is None:
        return None
    if not isinstance(value, Scalar) or value in (math.inf, -math.inf):
        raise InputTypeError(f"A value must be one text, finite number or boolean; got {value!r}.")
    return value

"""How a model takes rows, and what it says about its own columns."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from msgspec.structs import replace

from sourceward._tables.levels import level_name
from sourceward._tables.schema import ColumnType, Dtype, Name

Call = Callable[[Any], Any]


@dataclass
class Caller:
    """A model's ways of answering.

    `scores` gives its richest output. `labels` gives classes, if it has a method for that.
    `columns` and `types` are what the model itself declares, where it does.
    """

    scores: Call
    labels: Call | None = None
    method: str = "call"
    classes: Any = None
    task: str | None = None
    columns: list[Name] | None = None
    types: dict[Name, ColumnType] = field(default_factory=dict)
    levels: dict[Name, tuple[str, ...]] = field(default_factory=dict)
    keeps_new_levels: bool = False
    mangles_names: bool = False

    def declare(self, types: dict[Name, ColumnType], by_dtype: bool = True) -> "Caller":
        """`by_dtype` says that the model needs a categorical dtype with just these levels."""
        self.levels = {name: column.levels for name, column in types.items() if column.levels}
        self.types = types if by_dtype else {n: replace(c, levels=None) for n, c in types.items()}
        return self


def category_type(name: Name, levels: list[Any]) -> ColumnType:
    known = [level for level in levels if level_name(level) is not None]
    kinds = {type(level) for level in known}
    by_type: dict[type, Dtype] = {int: "int64", float: "float64", bool: "bool"}
    dtype = by_type.get(kinds.pop(), "text") if len(kinds) == 1 else "text"
    names = tuple(dict.fromkeys(str(level_name(level)) for level in known))
    return ColumnType(name, "category", dtype, levels=names)


def number_type(name: Name, dtype: Dtype = "float64") -> ColumnType:
    return ColumnType(name, "number", dtype)

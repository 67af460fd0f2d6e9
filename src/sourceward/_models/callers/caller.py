"""How a model takes rows, and what it says about its own columns and answers."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from msgspec.structs import replace

from sourceward._data import is_sparse
from sourceward._data.levels import level_name
from sourceward._data.schema import ColumnType, Dtype, Name
from sourceward._errors import ModelError
from sourceward._models.callers.decision_rules import Rule
from sourceward._models.callers.objectives import UNKNOWN, Aim
from sourceward._models.links import Form

Call = Callable[[Any], Any]


@dataclass
class Inputs:
    """What a model declares of its columns, where it does.

    `codes` are the places of the columns whose numbers it reads as categories. `markers` holds the
    number that it reads as missing in a column, or under None in any. A type whose `levels` are
    empty needs a categorical dtype, which `settle` chooses once the source's levels are known.
    The levels of `objects` are neither text nor numbers, but such as dates and intervals.
    """

    columns: list[Name] | None = None
    types: dict[Name, ColumnType] = field(default_factory=dict)
    levels: dict[Name, tuple[str, ...]] = field(default_factory=dict)
    codes: Sequence[int] = ()
    markers: dict[Name | None, float] = field(default_factory=dict)
    settle: Callable[[ColumnType, Sequence[str]], ColumnType] | None = None
    objects: list[Name] = field(default_factory=list)
    refuses_new_levels: bool = False
    mangles_names: bool = False
    absent_is_missing: bool = False

    def declare(self, types: dict[Name, ColumnType], by_dtype: bool = True) -> "Inputs":
        """`by_dtype` says that the model needs a categorical dtype with just these levels."""
        self.levels = {name: column.levels for name, column in types.items() if column.levels}
        self.types = types if by_dtype else {n: replace(c, levels=None) for n, c in types.items()}
        return self


@dataclass(frozen=True)
class OwnScale:
    """A `predict` whose scale is not that of the scores, and the way there from them."""

    predict: Call
    from_scores: Call


@dataclass
class Caller:
    """A model's ways of answering.

    `scores` gives its richest output. `labels` gives classes, if it has a method for that.
    `task`, `form` and `threshold` are set only where the model states them. It chooses its last
    class where the score is above `threshold`. `aim` is what a regression estimates.
    `on_matrix` may give the same as `scores`, from a matrix of numbers and the levels' codes.
    `refusals` names the errors with which it turned down rows that a fit only tried.
    """

    scores: Call
    labels: Call | None = None
    method: str = "call"
    classes: Any = None
    task: str | None = None
    form: Form | None = None
    rule: Rule = "unknown"
    threshold: float | None = None
    own_scale: OwnScale | None = None
    aim: Aim = UNKNOWN
    sorts_classes: bool = False
    score_column: str | None = None
    on_matrix: Call | None = None
    inputs: Inputs = field(default_factory=Inputs)
    notes: list[str] = field(default_factory=list)
    refusals: set[str] = field(default_factory=set)

    @property
    def quantiles(self) -> tuple[float, ...]:
        return self.aim if isinstance(self.aim, tuple) else ()

    def taking_gaps_in_flags(self) -> "Caller":
        """pandas holds booleans with a missing cell as objects, which boosters refuse."""

        def as_numbers(call: Call) -> Call:
            def called(rows: Any) -> Any:
                dtypes = dict(rows.dtypes) if hasattr(rows, "iloc") else {}
                objects = [name for name, dtype in dtypes.items() if dtype.name == "object"]
                return call(rows.astype(dict.fromkeys(objects, float)) if objects else rows)

            return called

        self.scores = as_numbers(self.scores)
        self.labels = self.labels and as_numbers(self.labels)
        if own := self.own_scale:
            self.own_scale = OwnScale(as_numbers(own.predict), own.from_scores)
        return self


def with_both_classes(chances: Any) -> Any:
    """As scikit-learn's classifiers answer, where a booster gives the last of two alone."""
    return np.column_stack([1 - chances, chances]) if chances.ndim == 1 else chances


def real_names(names: Sequence[str] | None, placeholder: str = r"\d+") -> list[Name] | None:
    """A model's names for its columns, unless its library made them up."""
    made_up = not names or all(re.fullmatch(placeholder, name) for name in names)
    return None if made_up else list(names or ())


def category_type(name: Name, levels: list[Any]) -> ColumnType:
    known = [level for level in levels if level_name(level) is not None]
    kinds = {type(level) for level in known}
    by_type: dict[type, Dtype] = {int: "int64", float: "float64", bool: "bool"}
    dtype = by_type.get(kinds.pop(), "text") if len(kinds) == 1 else "text"
    names = tuple(dict.fromkeys(str(level_name(level)) for level in known))
    return ColumnType(name, "category", dtype, levels=names)


def number_type(name: Name, dtype: Dtype = "float64") -> ColumnType:
    return ColumnType(name, "number", dtype)


def dense_matrix(rows: Any) -> Any:
    if is_sparse(rows):
        raise ModelError("This model takes dense input. Convert the rows with toarray() first.")
    return np.asarray(rows.to_numpy() if hasattr(rows, "to_numpy") else rows)

"""How a model takes rows, and what it says about its own columns and answers.

Two ways of answering belong to no library: a `Shortcut` on a plain matrix, and a `ScoreColumn`
that stands for a model which cannot be called.
"""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from itertools import repeat
from typing import Any, Literal

import numpy as np
from msgspec.structs import replace

from sourceward._data import as_table, is_sparse
from sourceward._data.levels import Levels, level_name, level_value, positions
from sourceward._data.schema import ColumnType, Dtype, Name, Schema
from sourceward._data.table import Table
from sourceward._errors import InputError, InputTypeError, ModelError, SourcewardError
from sourceward._models.outputs import Form
from sourceward._value import Floats

Call = Callable[[Any], Any]
# Whether a classifier is known to choose by its scores: exactly, all but at the boundary, or not.
Rule = Literal["exact", "approximate", "unknown"]
# A quantile for each of its answers; MEAN or UNKNOWN; or the name of an objective that is neither.
Aim = tuple[float, ...] | str
MEAN, UNKNOWN = "mean", "unknown"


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


class RowLimitError(SourcewardError, ValueError):
    """A fit cannot do without more rows than `max_model_rows=` allows."""


@dataclass
class Meter:
    """The rows that a model was `sent`, up to any `limit`. A call holds up to `batch_size`."""

    batch_size: int | None = None
    limit: int | None = None
    sent: int = 0

    def count(self, n_rows: int) -> None:
        if self.limit is not None and self.sent + n_rows > self.limit:
            raise RowLimitError(
                f"This fit must send the model over {self.limit:,} rows. Raise `max_model_rows=`."
            )
        self.sent += n_rows


@dataclass
class Caller:
    """A model's ways of answering.

    `scores` gives its richest output. `labels` gives classes, if it has a method for that.
    `task`, `form` and `threshold` are set only where the model states them. It chooses its last
    class where the score is above `threshold`. `aim` is what a regression estimates.
    `on_matrix` may give the same as `scores`, from a matrix of numbers and the levels' codes.
    One that `takes_any_table` only reads the cells, and so needs no frame.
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
    takes_any_table: bool = False
    inputs: Inputs = field(default_factory=Inputs)
    notes: list[str] = field(default_factory=list)
    refusals: set[str] = field(default_factory=set)
    meter: Meter = field(default_factory=Meter)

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


@dataclass(frozen=True)
class Shortcut:
    """Calls a booster on a plain matrix, since building and unpacking a frame costs far more.

    `codes` gives each level's number, for the columns that the model knows as categories.
    """

    call: Call
    schema: Schema
    codes: dict[Any, dict[str, int]]
    takes_new_levels: bool

    @staticmethod
    def of(caller: Caller, schema: Schema) -> "Shortcut | None":
        """None unless the model can take these columns as a matrix."""
        if caller.on_matrix is None or schema.is_positional or caller.inputs.objects:
            return None
        known = caller.inputs.types
        if not all(_is_plain(column, known.get(column.name)) for column in schema.columns):
            return None
        codes = {c.name: positions(c.levels) for c in schema.columns if c.levels is not None}
        return Shortcut(caller.on_matrix, schema, codes, not caller.inputs.refuses_new_levels)

    def __call__(self, table: Table) -> Any:
        if table.n_rows == 1:
            cells = [self._first_cell(table, column) for column in self.schema.columns]
            return self.call(np.array([cells], np.float64))
        matrix = np.empty((table.n_rows, len(self.schema.columns)), order="F")
        for at, column in enumerate(self.schema.columns):
            matrix[:, at] = self._cells(table, column)
        return self.call(matrix)

    def _first_cell(self, table: Table, column: ColumnType) -> Any:
        cell: Any = table.first_cell(column.name, self.schema)
        if column.kind == "number" and column.dtype != "float32":
            return cell
        code = self.codes.get(column.name, {}).get(cell)
        return self._cells(table, column)[0] if code is None else code

    def _cells(self, table: Table, column: ColumnType) -> Any:
        if (codes := self.codes.get(column.name)) is None:
            cells = table.column(column)
            cells = _numbers_of(cells, column) if isinstance(cells, Levels) else cells
            if column.dtype != "float32":
                return cells
            with np.errstate(over="ignore"):
                return cells.astype(np.float32)
        levels = table.column(column)
        may_fail = not (self.takes_new_levels or all(name in codes for name in levels.names))
        if may_fail and levels.places(codes, -1, 0).min() < 0:
            raise KeyError(column.name)  # The usual call gives the model's own error.
        return np.array([*map(codes.get, levels.names, repeat(np.nan)), np.nan])[levels.codes]


def _numbers_of(levels: Levels, column: ColumnType) -> Floats:
    values = [level_value(name, column.dtype) for name in levels.names]
    if None in values:
        raise KeyError(column.name)  # The usual call says what is wrong.
    return np.array([*values, np.nan], np.float64)[levels.codes]


def _is_plain(column: ColumnType, declared: ColumnType | None) -> bool:
    """A number, a code or a flag; or a category whose levels are the model's own, in its order."""
    if column.kind != "category" or column.levels is None:
        return column.kind == "number" or (column.kind == "category" and column.dtype != "text")
    return bool(column.levels) and declared is not None and declared.levels == column.levels


@dataclass(frozen=True)
class ScoreColumn:
    """Stands for a model that you cannot call, such as a vendor's, whose score comes with each row.

    `adapt` then learns a correction of that score from labels. It repairs no column, since the
    model has already read them, but it points out those that look broken.

    Parameters
    ----------
    column : str
        The column of scores, in the target, the labelled rows and served rows. It may hold the
        probability of a binary outcome, points on any scale that rise or fall with that, or the
        value of a regression.

    Examples
    --------
    >>> ScoreColumn("vendor_score")
    ScoreColumn(column='vendor_score')
    """

    column: str

    def __post_init__(self) -> None:
        if not isinstance(self.column, str):
            raise InputTypeError(f"ScoreColumn takes the name of one column; got {self.column!r}.")


def column_caller(column: str, to_logit: tuple[float, float] | None = None) -> Caller:
    """`to_logit` is the intercept and the slope that turn points into log odds."""

    def scores(rows: Any) -> Floats:
        cells = given_scores(rows, column)
        if to_logit is None:
            return cells
        return np.exp(-np.logaddexp(0, -(to_logit[0] + to_logit[1] * cells)))

    return Caller(scores, score_column=column, takes_any_table=True)


def given_scores(rows: Any, column: str) -> Floats:
    cells = as_table(rows).floats(column)
    if gaps := np.count_nonzero(~np.isfinite(cells)):
        raise no_score(column, int(gaps), len(cells))
    return cells


def no_score(column: str, gaps: int, rows: int) -> InputError:
    return InputError(
        f"Column {column!r} has no score in {gaps:,} of {rows:,} rows. Drop those rows."
    )

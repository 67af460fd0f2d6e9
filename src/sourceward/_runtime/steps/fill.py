"""Missing cells, or a whole absent column, predicted from the other columns by small trees.

This is the problem of absent features (Kouw and van der Maaten) for a model that is frozen. The
trees are plain data, and corrections use them too.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, reduce
from typing import Any, ClassVar, cast

import numpy as np
from msgspec.structs import astuple

from sourceward._data.levels import (
    Levels,
    by_key,
    canonical_name,
    level_key,
    level_name,
    level_number,
    level_value,
    names_a_number,
)
from sourceward._data.schema import Name, Schema
from sourceward._data.table import Table
from sourceward._errors import InputError
from sourceward._runtime.expressions import (
    Constant,
    Expression,
    Scope,
    choose,
    constant_of,
    lookup,
)
from sourceward._runtime.steps import Fitting, Repair, RowStep, Run, Stage
from sourceward._runtime.steps.recode import plain_value
from sourceward._value import Floats, Integers, Scalar, Value, require

MAX_DEPTH = 12
# Of rows times trees: few enough to stay in the processor's cache.
CELLS_AT_ONCE = 2**14


class Tree(Value, frozen=True):
    """Node 0 is the root. Where `features` is -1 it is a leaf, and `values` holds its answer.

    Otherwise a row goes to `left` if that feature is at most `values`, and else to `right`. If the
    feature is missing, it goes left where `missing_left` is 1.
    """

    features: Integers
    values: Floats
    left: Integers
    right: Integers
    missing_left: Integers

    def __post_init__(self) -> None:
        parts = self.features, self.values, self.left, self.right, self.missing_left
        require(len({len(part) for part in parts}) == 1 and len(self.values), "lengths differ")
        depths, left, right = [0] * len(self.values), self.left.tolist(), self.right.tolist()
        for at in np.flatnonzero(self.features >= 0).tolist():
            for child in (left[at], right[at]):
                require(at < child < len(depths), "a branch leads nowhere")
                depths[child] = max(depths[child], depths[at] + 1)
        require(max(depths) <= MAX_DEPTH, "a tree is too deep")

    def predict(self, matrix: Floats) -> Floats:
        nodes, rows = np.zeros(len(matrix), np.intp), np.arange(len(matrix))
        while len(rows := rows[self.features[nodes[rows]] >= 0]):
            at = nodes[rows]
            cells = matrix[rows, self.features[at]]
            goes_left = np.where(np.isnan(cells), self.missing_left[at], cells <= self.values[at])
            nodes[rows] = np.where(goes_left, self.left[at], self.right[at])
        return self.values[nodes]

    def lower(
        self, features: Sequence[Expression], leaf: Callable[[float], Constant], at: int = 0
    ) -> Expression:
        if self.features[at] < 0:
            return leaf(float(self.values[at]))
        cell = features[self.features[at]]
        goes_left = cell.combined("at_most", self.values[at])  # Never true of a missing cell.
        if self.missing_left[at]:
            goes_left = cell.is_missing().combined("either", goes_left)
        branches = (self.lower(features, leaf, child[at]) for child in (self.left, self.right))
        return choose(goes_left, *branches)


class Stack:
    """Trees whose nodes lie in one array, so that every tree takes each step down at once."""

    def __init__(self, trees: Sequence[Tree]) -> None:
        sizes = [len(tree.values) for tree in trees]
        self._roots = np.cumsum(sizes) - sizes
        features, self._values, left, right, missing_left = (
            np.concatenate(part) for part in zip(*map(astuple, trees), strict=True)
        )
        self._is_leaf, offsets = features < 0, np.repeat(self._roots, sizes)
        own = np.arange(len(features))  # A leaf leads to itself.
        children = np.where(self._is_leaf, own, np.array([right, left]) + offsets)
        self._children, self._features = children.T.ravel(), np.maximum(features, 0)
        self._missing_left = missing_left > 0

    def summed(self, matrix: Floats, start: float) -> Floats:
        """Added in the trees' order, whatever the size of the batch."""
        total, step = np.empty(len(matrix)), max(CELLS_AT_ONCE // len(self._roots), 1)
        for first in range(0, len(matrix), step):
            answers = self._answers(np.ascontiguousarray(matrix[first : first + step]))
            answers[0] += start
            total[first : first + step] = np.cumsum(answers, axis=0)[-1]
        return total

    def _answers(self, matrix: Floats) -> Floats:
        nodes = np.repeat(self._roots[:, None], len(matrix), axis=1)
        starts, has_gaps = np.arange(len(matrix)) * matrix.shape[1], np.isnan(matrix).any()
        while not self._is_leaf.take(nodes).all():
            cells = matrix.take(starts + self._features.take(nodes))
            goes_left = cells <= self._values.take(nodes)
            if has_gaps:
                goes_left |= np.isnan(cells) & self._missing_left.take(nodes)
            nodes = self._children.take(2 * nodes + goes_left)
        return self._values.take(nodes)


class Predictor(Value, frozen=True):
    """A number column, or 1 where a category holds `level` and otherwise 0."""

    column: Name
    level: str | None = None

    def cells(self, table: Table, schema: Schema) -> Floats:
        if self.level is None:
            return table.measured(schema.types[self.column])
        return table.feature_levels(self.column, schema).places({self.level: 1}, 0, 0).astype(float)

    def lower(self, scope: Scope) -> Expression:
        if self.level is not None:
            return lookup(scope[self.column], {self.level: 1.0}, Constant("number", 0.0), 0.0)
        return scope.measured(self.column)


class Impute(RowStep, frozen=True, tag="fill"):
    """A number is `start` plus the trees' answers, kept within `bounds`. A level is the one that a
    single tree picks from `levels`, or the first. `skill` is how well held-out rows were predicted.

    If the value `is_given`, it is what a blank cell stands for, and no estimate.
    """

    predictors: tuple[Predictor, ...] = ()
    trees: tuple[Tree, ...] = ()
    skill: float | None = None
    levels: tuple[str, ...] = ()
    start: float = 0.0
    bounds: tuple[float, float] = (0.0, 0.0)
    whole: bool = False
    is_given: bool = False

    stage: ClassVar[Stage] = Stage.COMPLETE

    def check(self, schema: Schema) -> None:
        require(self.column in schema.types, "a filled column is unknown")
        distinct = set(map(astuple, self.predictors))
        require(len(distinct) == len(self.predictors), "a predictor repeats")
        kinds = [
            (self.column, bool(self.levels)),
            *((p.column, p.level is not None) for p in self.predictors),
        ]
        for name, is_category in kinds:
            require(
                schema.features.get(name) == ("category" if is_category else "number"),
                "a fill does not fit its columns",
            )
        require(
            all(t.features.max() < len(self.predictors) for t in self.trees),
            "a predictor is unknown",
        )
        picks = [tree.values[tree.features < 0] for tree in self.trees] if self.levels else []
        require(
            len(picks) < 2 and np.isin(picks, range(len(self.levels))).all(), "a level is unknown"
        )

    def changes(self, table: Table, run: Run) -> dict[Name, Any]:
        if not self.levels:
            cells = table.measured(run.schema.types[self.column]).copy()
            gaps = np.flatnonzero(np.isnan(cells))
            filled = np.clip(self._summed(table, gaps, run.schema), *self.bounds)
            cells[gaps] = np.floor(filled + 0.5) if self.whole else filled
            return {self.column: cells}
        levels = table.feature_levels(self.column, run.schema).recoded(
            self.levels, keep_others=True
        )
        codes, gaps = levels.codes.astype(np.int32), np.flatnonzero(levels.codes < 0)
        codes[gaps] = self._summed(table, gaps, run.schema)
        return {self.column: Levels(codes, levels.names)}

    def _summed(self, table: Table, rows: Any, schema: Schema) -> Floats:
        if not (len(rows) and self.trees):
            return np.full(len(rows), self.start)
        matrix = np.empty((len(rows), len(self.predictors)))
        for name, (places, position) in self._by_column.items():
            if position:
                found = table.feature_levels(name, schema)[rows].places(position, -1, -1)
                matrix[:, places] = found[:, None] == places
            else:
                matrix[:, places[0]] = table.measured(schema.types[name])[rows]
        return self._stack.summed(matrix, self.start)

    @cached_property
    def _by_column(self) -> dict[Name, tuple[Integers, dict[str, int]]]:
        """The places of each column's predictors, and of each of its levels."""
        found: dict[Name, dict[Any, int]] = {}
        for at, predictor in enumerate(self.predictors):
            found.setdefault(predictor.column, {})[predictor.level] = at
        return {
            name: (np.array(list(own.values())), {} if None in own else own)
            for name, own in found.items()
        }

    @cached_property
    def _stack(self) -> Stack:
        return Stack(self.trees)

    def lower(self, scope: Scope) -> Expression:
        features, kind = [p.lower(scope) for p in self.predictors], scope.type_of(self.column)

        def leaf(value: float) -> Constant:
            return Constant(
                kind, constant_of(self.levels[int(value)], kind) if self.levels else value
            )

        answers = [tree.lower(features, leaf) for tree in self.trees]
        if self.levels:
            filled, marker = answers[0] if answers else leaf(0), None
        else:
            filled = reduce(
                Expression.__add__, answers, cast(Expression, leaf(self.start))
            ).clipped(*self.bounds)
            filled = filled.rounded() if self.whole else filled
            marker = scope.schema.types[self.column].missing_marker
        if isinstance(scope[self.column], Constant):  # The column is absent.
            return filled
        cell = scope.as_the_models(self.column)
        return choose(cell.is_unknown(marker), filled, cell)

    def describe(self) -> str:
        if self.trees and self.skill is not None:
            how_well = (
                f"get {self.skill:.0%} right"
                if self.levels
                else f"explain {self.skill:.0%} of its variance"
            )
            return f"missing cells are predicted by other columns, which {how_well}"
        typical = repr(self.levels[0]) if self.levels else f"{self.start:.6g}"
        if self.is_given:
            return f"a missing cell stands for {typical}"
        why = (
            "no other column predicts it"
            if self.skill is not None
            else "there were too few source rows to learn from"
        )
        return f"missing cells get the typical value {typical}, since {why}"

    def as_repair(self, schema: Schema) -> Repair:
        if not self.is_given:
            return Fill()
        if not self.levels:
            return Fill(self.start)
        value = level_value(self.levels[0], schema.types[self.column].dtype)
        return Fill(value if isinstance(value, Scalar) else self.levels[0])


@dataclass(frozen=True, repr=False)
class Fill(Repair):
    """Predict the column's missing cells from the other columns. It may also be absent altogether.

    Small trees read the other columns once those are repaired. They are fitted on the source's rows
    and, under ``strategy="auto"``, on the target's rows that do hold a value.
    If the source is a profile, each cell gets its median or commonest level instead. This comes
    last among a column's repairs.

    Parameters
    ----------
    value : number or text, optional
        What every missing cell gets in place of a prediction, for a feed that leaves it blank.

    Examples
    --------
    >>> Fill(0)
    Fill(value=0)
    """

    value: Scalar | None = None

    _stage = Stage.COMPLETE
    _may_be_absent = True

    def __post_init__(self) -> None:
        if self.value is not None:
            object.__setattr__(self, "value", plain_value(self.value))

    def _step(self, column: Name, fitting: Fitting) -> RowStep:
        if self.value is None:
            return fitting.fill(column)
        declared = fitting.source.profile.schema.types[column]
        level = canonical_name(str(level_name(self.value)), declared)
        if declared.kind == "number" and names_a_number(level):
            number = level_number(level)
            bounds = number, number
            return Impute(
                column, start=number, bounds=bounds, whole=number.is_integer(), is_given=True
            )
        if declared.kind == "number" or level_value(level, declared.dtype) is None:
            raise InputError(
                f"Column {column!r} is of type {declared.dtype} in the source, so it cannot be "
                f"filled with {self.value!r}."
            )
        known = getattr(fitting.source.profile[column], "names", ())
        if level not in known and (slip := by_key(known, level_key).get(level_key(level))):
            raise InputError(
                f"Column {column!r} is filled with {level!r}, which the source spells {slip!r}. "
                "Use that spelling."
            )
        return Impute(column, levels=(level,), is_given=True)

"""Missing cells, or a whole absent column, predicted from the other columns.

This is the problem of absent features (Kouw and van der Maaten) for a model that is frozen.
"""

from dataclasses import dataclass
from functools import cached_property, reduce
from typing import Any, ClassVar, cast

import numpy as np

from sourceward._data.levels import Levels
from sourceward._data.schema import Name, Schema
from sourceward._data.table import Table
from sourceward._runtime.steps.expressions import (
    Constant,
    Expression,
    Scope,
    choose,
    constant_of,
    lookup,
)
from sourceward._runtime.steps.step import Fitting, Repair, RowStep, Run, Stage
from sourceward._runtime.steps.trees import Stack, Tree
from sourceward._value import Floats, Value, require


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
    """

    predictors: tuple[Predictor, ...] = ()
    trees: tuple[Tree, ...] = ()
    skill: float | None = None
    levels: tuple[str, ...] = ()
    start: float = 0.0
    bounds: tuple[float, float] = (0.0, 0.0)
    whole: bool = False

    stage: ClassVar[Stage] = Stage.COMPLETE

    def check(self, schema: Schema) -> None:
        require(self.column in schema.types, "a filled column is unknown")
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
        some = table if len(rows) == table.n_rows else table.take(rows)
        cells = (predictor.cells(some, schema) for predictor in self.predictors)
        return self._stack.summed(np.column_stack([np.zeros((len(rows), 0)), *cells]), self.start)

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
        why = (
            "no other column predicts it"
            if self.skill is not None
            else "there were no source rows to learn from"
        )
        return f"missing cells get the typical value {typical}, since {why}"

    def as_repair(self, schema: Schema) -> Repair:
        return Fill()


@dataclass(frozen=True, repr=False)
class Fill(Repair):
    """Predict the column's missing cells from the other columns. It may also be absent altogether.

    Small trees read the other columns once those are repaired. They are fitted on the source's rows
    and, under ``strategy="auto"``, on the target's rows that do hold a value.
    If the source is a profile, each cell gets its median or commonest level instead. This comes
    last among a column's repairs.
    """

    _stage = Stage.COMPLETE
    _may_be_absent = True

    def _step(self, column: Name, fitting: Fitting) -> RowStep:
        return fitting.fill(column)

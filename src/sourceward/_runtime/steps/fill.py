"""Missing cells, or a whole absent column, predicted from the other columns.

This is the problem of absent features (Kouw and van der Maaten) for a model that is frozen.
"""

from dataclasses import dataclass
from functools import cached_property, reduce
from typing import Any, ClassVar, cast

import numpy as np
from msgspec.structs import replace

from sourceward._data.domain import rows_of
from sourceward._data.level_profile import LevelProfile
from sourceward._data.levels import Levels, positions
from sourceward._data.number_profile import LARGEST
from sourceward._data.privacy import is_counted_out
from sourceward._data.schema import Name, Schema
from sourceward._data.table import Table
from sourceward._data.table_profile import is_identifier
from sourceward._errors import InputError
from sourceward._runtime.steps.expressions import (
    Constant,
    Expression,
    Scope,
    choose,
    constant_of,
    lookup,
)
from sourceward._runtime.steps.step import Fitting, Repair, RowStep, Run, Stage
from sourceward._runtime.steps.trees import Stack, Tree, boosted_trees, classifying_tree
from sourceward._value import Floats, Value, require

TRAINING_ROWS, FEWEST_ROWS, HELD_OUT_SHARE = 4_000, 50, 0.2
LEVELS_A_PREDICTOR, MAX_PREDICTORS, MAX_SCREENED = 12, 40, 2_000
MAX_FILLED_LEVELS = 50
MOSTLY_MISSING = 0.9
# The target's own cells are learned from if this share of them are within the source's range.
ALIKE = 0.8
# Below this, what the held-out rows show is mostly chance.
LEAST_SKILL = 0.02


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
        profile = fitting.shown[0]
        summary, schema = profile[column], profile.schema
        if not summary.n_distinct or is_identifier(column, profile) or is_counted_out(summary):
            raise InputError(
                f"Column {column!r} cannot be filled: the source holds no values of it, or only "
                "identifiers."
            )
        if isinstance(summary, LevelProfile):
            commonest = np.argsort(-summary.weights, kind="stable")[:MAX_FILLED_LEVELS]
            typical = Impute(
                column, levels=tuple(str.__str__(summary.names[at]) for at in commonest)
            )
        else:
            low, median, high = summary.quantiles(np.array([0, 0.5, 1])).tolist()
            typical = Impute(column, start=median, bounds=(low, high), whole=summary.whole)
        if fitting.source.sample is None:
            return typical
        parts = [_known_cells(typical, rows_of(fitting.source, TRAINING_ROWS), schema)]
        if fitting.repaired_rows is not None:
            rows, y = _known_cells(typical, fitting.repaired_rows, schema)
            # Cells that are still in other units would teach the wrong ones.
            is_inside = typical.levels or np.count_nonzero(
                y.clip(*typical.bounds) == y
            ) > ALIKE * len(y)
            parts += [(rows, y)] if is_inside and len(y) else []
        if sum(len(y) for _, y in parts) < FEWEST_ROWS:
            return typical
        if len(parts) > 1:
            return _with_trees(typical, parts, fitting)
        key = column, *((p.column, p.level) for p in _predictors(column, fitting))
        if key not in fitting.source.memory:
            fitting.source.memory[key] = _with_trees(typical, parts, fitting)
        return fitting.source.memory[key]


def _known_cells(typical: Impute, rows: Table, schema: Schema) -> tuple[Table, Any]:
    y: Any
    if typical.levels:
        y = rows.feature_levels(typical.column, schema).places(positions(typical.levels), -1, -1)
    else:
        y = rows.measured(schema.types[typical.column])
    known = np.flatnonzero(y >= 0 if typical.levels else np.abs(y) <= LARGEST)
    return rows.take(known), y[known]


def _with_trees(typical: Impute, parts: list[tuple[Table, Any]], fitting: Fitting) -> Impute:
    predictors, schema = _predictors(typical.column, fitting), fitting.source.profile.schema
    if not predictors:
        return replace(typical, skill=0.0)
    y = np.concatenate([cells for _, cells in parts])
    largest = 1e30  # scikit-learn's trees add the cells up in float32.
    matrices = [np.column_stack([p.cells(rows, schema) for p in predictors]) for rows, _ in parts]
    matrix = np.vstack(matrices).clip(-largest, largest)
    kept = _most_telling(matrix, y, bool(typical.levels))
    matrix, predictors = matrix[:, kept], [predictors[at] for at in kept]
    held_out = np.random.default_rng(fitting.seed).permutation(len(y)) < HELD_OUT_SHARE * len(y)
    if typical.levels:
        start, (trees, skill) = 0.0, classifying_tree(matrix, y, held_out, fitting.seed)
    else:
        start, trees, skill = boosted_trees(matrix, _fenced(y), held_out, fitting.seed)
    if not trees or skill < LEAST_SKILL:
        return replace(typical, skill=0.0)
    used = np.setdiff1d(np.concatenate([tree.features for tree in trees]), [-1])
    trees = [
        replace(t, features=np.where(t.features < 0, -1, np.searchsorted(used, t.features)))
        for t in trees
    ]
    return replace(
        typical,
        predictors=tuple(predictors[at] for at in used),
        trees=tuple(trees),
        start=start,
        skill=skill,
    )


def _fenced(y: Floats) -> Floats:
    """Without this, the trees would spend themselves on a few extreme values."""
    low, high = np.quantile(y, [0.1, 0.9])
    return y.clip(2 * low - high, 2 * high - low) if high > low else y


def _predictors(column: Name, fitting: Fitting) -> list[Predictor]:
    """Only columns that vary in the target too: a dead one there would mislead the trees."""
    source, target = fitting.shown
    found = []
    for name, kind in source.schema.features.items():
        is_usable = (
            name != column and name in source.schema.types and kind in ("number", "category")
        )
        if (
            not is_usable
            or min(source[name].n_distinct, target[name].n_distinct) < 2
            or target[name].missing_share > MOSTLY_MISSING > source[name].missing_share
            or is_identifier(name, source)
            or is_counted_out(source[name])
        ):
            continue
        levels = source[name].compressed(LEVELS_A_PREDICTOR).names if kind == "category" else [None]
        found += [Predictor(name, level) for level in levels]
    return found[:MAX_SCREENED]


def _most_telling(matrix: Floats, y: Any, are_codes: bool) -> Any:
    """The columns that correlate most with the values, or with any of the commonest codes."""
    if matrix.shape[1] <= MAX_PREDICTORS:
        return np.arange(matrix.shape[1])
    from scipy.stats import rankdata

    def standardised(columns: Floats) -> Floats:
        ranks = rankdata(np.nan_to_num(columns, nan=-np.inf), axis=0)
        return (ranks - ranks.mean(axis=0)) / np.maximum(ranks.std(axis=0), 1e-9)

    targets = y[:, None] == np.arange(LEVELS_A_PREDICTOR) if are_codes else y[:, None]
    strength = np.abs(standardised(matrix).T @ standardised(targets.astype(float))).max(axis=1)
    return np.sort(np.argsort(-strength, kind="stable")[:MAX_PREDICTORS])

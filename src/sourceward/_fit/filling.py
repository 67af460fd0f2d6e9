"""Fit the trees that fill a column's missing cells from the other columns."""

from typing import Any

import numpy as np
from msgspec.structs import replace

from sourceward._data.column_profile import LARGEST, LevelProfile
from sourceward._data.domain import Domain, rows_of
from sourceward._data.levels import positions
from sourceward._data.privacy import is_counted_out
from sourceward._data.schema import Name, Schema
from sourceward._data.table import Table
from sourceward._data.table_profile import TableProfile, is_identifier
from sourceward._errors import InputError
from sourceward._fit.boosting import ROWS_A_LEAF, as_tree, boost, on_used_features
from sourceward._runtime.steps.fill import MAX_DEPTH, Impute, Predictor, Tree
from sourceward._value import Floats

TRAINING_ROWS, FEWEST_ROWS, HELD_OUT_SHARE = 4_000, 50, 0.2
LEVELS_A_PREDICTOR, MAX_PREDICTORS, MAX_SCREENED = 12, 40, 2_000
MAX_FILLED_LEVELS = 50
MOSTLY_MISSING = 0.9
# The target's own cells are learned from if this share of them are within the source's range.
ALIKE = 0.8
# Below this, what the held-out rows show is mostly chance.
LEAST_SKILL = 0.02
# Boosting stops after so many rounds without a better score on the held-out rows.
LEARNING_RATE, PATIENCE = 0.25, 5
# Past so many predictors, a split that chooses among this share of them loses next to nothing.
FEW_PREDICTORS, SPLIT_SHARE = 8, 0.5
LEVEL_LEAVES = 48
# A tree must beat the commonest level by this many standard errors, in a sign test.
CHANCE_DEVIATIONS = 2


def fit_fill(
    column: Name,
    source: Domain,
    shown: tuple[TableProfile, TableProfile],
    repaired_rows: Table | None,
    seed: int,
) -> Impute:
    """The step that predicts a column's missing cells from the other columns.

    Parameters
    ----------
    column : str or int
    source : Domain
        Trees are trained on its sample. Without one, every cell gets the typical value.
    shown : (TableProfile, TableProfile)
        What may be saved of the source's profile and of the target's.
    repaired_rows : Table or None
        Rows of the target as the model will get them. Their filled cells are trained on too.
    seed : int
    """
    profile = shown[0]
    summary, schema = profile[column], profile.schema
    if not can_be_filled(column, profile):
        raise InputError(
            f"Column {column!r} cannot be filled: the source holds no values of it, or only "
            "identifiers."
        )
    if isinstance(summary, LevelProfile):
        commonest = np.argsort(-summary.weights, kind="stable")[:MAX_FILLED_LEVELS]
        typical = Impute(column, levels=tuple(str.__str__(summary.names[at]) for at in commonest))
    else:
        low, median, high = summary.quantiles(np.array([0, 0.5, 1])).tolist()
        typical = Impute(column, start=median, bounds=(low, high), whole=summary.whole)
    if source.sample is None:
        return typical
    parts = [_known_cells(typical, rows_of(source, TRAINING_ROWS), schema)]
    if repaired_rows is not None:
        rows, y = _known_cells(typical, repaired_rows, schema)
        # The target's cells may still be in other units, so most must lie in the source's range.
        n_inside = np.count_nonzero(y.clip(*typical.bounds) == y)
        is_inside = typical.levels or n_inside > ALIKE * len(y)
        parts += [(rows, y)] if is_inside and len(y) else []
    if sum(len(y) for _, y in parts) < FEWEST_ROWS:
        return typical
    predictors = _predictors(column, shown)
    if len(parts) > 1:
        return _with_trees(typical, parts, predictors, schema, seed)
    # Trees that saw only the source are the same for every site, so they are fitted once.
    key = column, *((p.column, p.level) for p in predictors)
    if key not in source.memory:
        source.memory[key] = _with_trees(typical, parts, predictors, schema, seed)
    return source.memory[key]


def can_be_filled(column: Name, source: TableProfile) -> bool:
    summary = source[column]
    return bool(summary.n_distinct) and not (
        is_identifier(column, source) or is_counted_out(summary)
    )


def _known_cells(typical: Impute, rows: Table, schema: Schema) -> tuple[Table, Any]:
    y: Any
    if typical.levels:
        y = rows.feature_levels(typical.column, schema).places(positions(typical.levels), -1, -1)
    else:
        y = rows.measured(schema.types[typical.column])
    known = np.flatnonzero(y >= 0 if typical.levels else np.abs(y) <= LARGEST)
    return rows.take(known), y[known]


def _with_trees(
    typical: Impute,
    parts: list[tuple[Table, Any]],
    predictors: list[Predictor],
    schema: Schema,
    seed: int,
) -> Impute:
    if not predictors:
        return replace(typical, skill=0.0)
    y = np.concatenate([cells for _, cells in parts])
    largest = 1e30  # scikit-learn's trees add the cells up in float32.
    matrices = [np.column_stack([p.cells(rows, schema) for p in predictors]) for rows, _ in parts]
    matrix = np.vstack(matrices).clip(-largest, largest)
    kept = _most_telling(matrix, y, bool(typical.levels))
    matrix, predictors = matrix[:, kept], [predictors[at] for at in kept]
    held_out = np.random.default_rng(seed).permutation(len(y)) < HELD_OUT_SHARE * len(y)
    if typical.levels:
        start, (trees, skill) = typical.start, _tree_of_levels(matrix, y, held_out, seed)
    else:
        start, trees, skill = _trees_of_numbers(matrix, _fenced(y), held_out, seed)
    if not trees or skill < LEAST_SKILL:
        return replace(typical, skill=0.0)
    used, renumbered = on_used_features(trees)
    return replace(
        typical,
        predictors=tuple(predictors[at] for at in used),
        trees=renumbered,
        start=start,
        skill=skill,
    )


def _trees_of_numbers(
    matrix: Floats, y: Floats, held_out: Any, seed: int
) -> tuple[float, list[Tree], float]:
    """A start and the trees to add to it, with the share of held-out variance that they explain."""
    known, start = y[~held_out], float(y[~held_out].mean())
    given = matrix[~held_out], known, np.ones(len(known)), start
    trees, residuals = [], y[held_out] - start
    errors = [np.square(residuals).mean()]
    share = SPLIT_SHARE if matrix.shape[1] > FEW_PREDICTORS else 1.0
    for tree in boost(
        *given, logistic=False, learning_rate=LEARNING_RATE, max_features=share, seed=seed
    ):
        trees.append(tree)
        residuals = residuals - tree.predict(matrix[held_out])
        errors.append(np.square(residuals).mean())
        if len(trees) - np.argmin(errors) >= PATIENCE:
            break
    best = int(np.argmin(errors))
    return start, trees[:best], float(1 - errors[best] / errors[0]) if errors[0] else 0.0


def _tree_of_levels(
    matrix: Floats, codes: Any, held_out: Any, seed: int
) -> tuple[list[Tree], float]:
    """A tree of codes and its held-out accuracy; or none, where the commonest code does as well."""
    from sklearn.tree import DecisionTreeClassifier

    model = DecisionTreeClassifier(
        max_depth=MAX_DEPTH,
        max_leaf_nodes=LEVEL_LEAVES,
        min_samples_leaf=ROWS_A_LEAF,
        random_state=seed,
    ).fit(matrix[~held_out], codes[~held_out])
    tree = as_tree(model.tree_, model.classes_[model.tree_.value[:, 0].argmax(axis=1)])
    is_right = tree.predict(matrix[held_out]) == codes[held_out]
    wins = is_right.astype(int) - (codes[held_out] == np.bincount(codes).argmax())
    is_better = wins.sum() > CHANCE_DEVIATIONS * np.sqrt(np.count_nonzero(wins))
    return [tree] * bool(is_better), float(is_right.mean())


def _fenced(y: Floats) -> Floats:
    """Winsorise the outcome, or squared error would fit the trees to a few outliers."""
    low, high = np.quantile(y, [0.1, 0.9])
    return y.clip(2 * low - high, 2 * high - low) if high > low else y


def _predictors(column: Name, shown: tuple[TableProfile, TableProfile]) -> list[Predictor]:
    """Only columns that vary in the target too: a dead one there would mislead the trees."""
    source, target = shown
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

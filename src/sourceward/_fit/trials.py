"""The model's scores for a fixed set of rows, under any subset of the maps."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from sourceward._data.levels import Levels
from sourceward._data.schema import Name
from sourceward._data.table import Table
from sourceward._fit.scorer import Scorer
from sourceward._runtime.plan import Plan
from sourceward._runtime.steps import Run
from sourceward._value import Floats

Subset = frozenset[Name]


class Trials:
    """Remembers each subset's scores, rescores only changed rows, and batches the calls.

    `plan` holds the maps, and the fills that follow them. `rows` are prepared ones, and are held
    once for each draw, one copy after another.
    """

    def __init__(self, scorer: Scorer, plan: Plan, rows: Table, draws: int) -> None:
        self._scorer, self._maps, self._n_rows = scorer, plan, rows.n_rows
        self._fills = plan.only(())
        self._draws = draws if plan.stochastic else 1
        self._rows = rows
        self._keys = plan.row_hash.keys(rows, plan.schema) if plan.stochastic else None
        self._images: dict[Name, dict[Name, tuple[Any, Any]]] = {}
        frozen = scorer.nearest_scores(self._fills.finish(rows))
        self._known: dict[Subset, Floats] = {frozenset(): np.tile(frozen, (self._draws, 1))}

    def scores(self, subset: Subset) -> Floats:
        if subset not in self._known:
            self._score_additions(frozenset(), [subset])
        by_draw = self._known[subset].reshape(self._draws, self._n_rows, -1)
        return by_draw.mean(axis=0) if self._is_stochastic(subset) else by_draw[0]

    def scores_of(self, subsets: Sequence[Subset]) -> list[Floats]:
        self._score_additions(frozenset(), [s for s in subsets if s not in self._known])
        return [self.scores(subset) for subset in subsets]

    def scores_with_each(self, base: Subset, candidates: Sequence[Name]) -> list[Floats]:
        self.scores(base)
        additions = [frozenset([name]) for name in candidates if base | {name} not in self._known]
        self._score_additions(base, additions)
        return [self.scores(base | {name}) for name in candidates]

    def affords(self, base: Subset, candidates: Sequence[Name], work: str) -> bool:
        """Whether the limit on rows allows `scores_with_each`."""
        untried = sum(base | {name} not in self._known for name in candidates)
        return self._scorer.affords(untried * self._n_rows * self._draws, work)

    def _is_stochastic(self, subset: Subset) -> bool:
        return not subset.isdisjoint(self._maps.stochastic)

    def _score_additions(self, base: Subset, additions: list[Subset]) -> None:
        for batch in self._batches(base, additions):
            at = np.concatenate([rows for _, rows in batch])
            owner = np.repeat(np.arange(len(batch)), [len(rows) for _, rows in batch])
            changes = {}
            for feature in base.union(*(added for added, _ in batch)):
                used = np.array([feature in base or feature in added for added, _ in batch])[owner]
                for column, (before, after) in self._columns_of(feature).items():
                    changes[column] = _chosen(used, after[at], before[at])
            mapped = self._rows.take(at % self._n_rows).with_columns(changes)
            scores = self._scorer.nearest_scores(self._fills.finish(mapped))
            for place, (added, rows) in enumerate(batch):
                known = self._known[base].copy()
                known[rows] = scores[owner == place]
                if not self._is_stochastic(base | added):
                    known = np.tile(known[: self._n_rows], (self._draws, 1))
                self._known[base | added] = known

    def _batches(self, base: Subset, additions: list[Subset]) -> Iterator[list[tuple[Subset, Any]]]:
        batch: list[tuple[Subset, Any]] = []
        size = 0
        for added in additions:
            changed = np.zeros(self._draws * self._n_rows, dtype=bool)
            for feature in added:
                for before, after in self._columns_of(feature).values():
                    changed |= _differs(before, after)
            rows = np.flatnonzero(
                changed[: None if self._is_stochastic(base | added) else self._n_rows]
            )
            if batch and size + len(rows) > self._scorer.model.rows_a_call:
                yield batch
                batch, size = [], 0
            batch.append((added, rows))
            size += len(rows)
        if batch:
            yield batch

    def _columns_of(self, feature: Name) -> dict[Name, tuple[Any, Any]]:
        """Each column of a feature, before and after its map."""
        if feature not in self._images:
            plan, step = self._maps, self._maps.maps[feature]
            draws = self._draws if step.is_stochastic else 1
            runs = (
                Run(plan.schema, plan.row_hash, self._keys, draw, draws) for draw in range(draws)
            )
            drawn = [step.changes(self._rows, run) for run in runs]
            self._images[feature] = {}
            for column, first in drawn[0].items():
                after = _stacked([changes[column] for changes in drawn] * (self._draws // draws))
                if isinstance(first, Levels):
                    before: Any = self._rows.feature_levels(column, self._maps.schema).recoded(
                        first.names, keep_others=True
                    )
                    after = Levels(after.codes, before.names)
                else:
                    before = self._rows.floats(column)
                self._images[feature][column] = _stacked([before] * self._draws), after
        return self._images[feature]


def _stacked(parts: list[Any]) -> Any:
    if isinstance(parts[0], Levels):
        return Levels(np.concatenate([part.codes for part in parts]), parts[0].names)
    return np.concatenate(parts)


def _chosen(used: Any, after: Any, before: Any) -> Any:
    if isinstance(after, Levels):
        return Levels(np.where(used, after.codes, before.codes), after.names)
    return np.where(used, after, before)


def _differs(before: Any, after: Any) -> Any:
    if isinstance(after, Levels):
        return before.codes != after.codes
    return (before != after) & ~np.isnan(before)

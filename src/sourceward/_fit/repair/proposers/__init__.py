"""Proposers fit candidate repairs, and decide nothing.

Every module here is imported, and a class proposes for number columns by being a subclass of
`Proposer`. Levels are paired in `pairings.py`.
"""

import importlib
import math
import pkgutil
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache, lru_cache
from typing import Any

import numpy as np

from sourceward._data.schema import ColumnType, Name, Schema
from sourceward._data.table import ColumnTable
from sourceward._fit.repair.measures.numbers import NumberColumn
from sourceward._runtime.maps import RowHash
from sourceward._runtime.steps import RowStep, Run
from sourceward._value import Floats


@dataclass(frozen=True, eq=False)
class Candidate:
    """A repair of a number column. Its parts apply in the order of its fields.

    Attributes
    ----------
    column : NumberColumn
        The cells that it is measured on.
    code, facts
        Its sentence in `reasons.py`, and what fills that in. Without one, the steps describe it.
    origin : str, int or None
        The column that it reads in place of its own.
    replaced : dict
        Values that stand for others, or for a missing cell.
    steps : tuple of RowStep
    curve : function or None
        What the paper's map would make of the cells, if it is to follow.
    blank : float or None
        What a missing cell stands for.
    n_fitted : int
        How many of its constants were estimated from the cells.
    rarity : float
        The logarithm of the length of the list that its constants were picked from.
    partners : tuple
        The columns whose candidates were proposed with it.
    """

    column: NumberColumn
    code: str | None = None
    facts: Mapping[str, Any] = field(default_factory=dict)
    origin: Name | None = None
    replaced: Mapping[float, float | None] = field(default_factory=dict)
    steps: tuple[RowStep, ...] = ()
    curve: Callable[[Floats], Floats] | None = None
    blank: float | None = None
    n_fitted: int = 0
    rarity: float = 0.0
    partners: tuple[Name, ...] = ()

    def __call__(self, cells: Floats) -> Floats:
        given = cells
        for old, new in self.replaced.items():
            cells = np.where(given == old, math.nan if new is None else new, cells)
        name, run = self.column.name, _run(self.column.name)
        for step in self.steps:
            cells = step.changes(ColumnTable(run.schema, {name: cells}, len(cells)), run)[name]
        return cells if self.curve is None else self.curve(cells)

    def of_rows(self, cells: Floats) -> Floats:
        """The same for cells that may be blank."""
        images = self(cells)
        return images if self.blank is None else np.where(np.isnan(cells), self.blank, images)


@lru_cache(maxsize=256)
def _run(name: Name) -> Run:
    return Run(Schema("pandas", (ColumnType(name, "number", "float64"),)), RowHash(0))


class Proposer:
    """Fits the repairs of one family."""

    def propose(self, column: NumberColumn) -> Iterable[Candidate]:
        return ()

    def propose_together(
        self, columns: Sequence[NumberColumn], alone: Sequence[Candidate]
    ) -> Iterable[Candidate]:
        """For a fault of several columns. The likeliest to be broken come first."""
        return ()


def proposers() -> list[Proposer]:
    _import_all()
    return [kind() for kind in sorted(Proposer.__subclasses__(), key=lambda kind: kind.__name__)]


@cache
def _import_all() -> None:
    for module in pkgutil.iter_modules(__path__):
        importlib.import_module(f"{__name__}.{module.name}")


def misfits(column: NumberColumn, images: Floats) -> Floats:
    """For each row of quantiles, its mean distance from the source's, in normal scores.

    It only ranks the members of a family, so that the judge is shown the nearest few.
    """
    scores = column.scores(np.vstack([column.old[FEW], np.sort(images, axis=1)]))
    return np.nan_to_num(np.abs(scores[1:] - scores[0]).mean(axis=1), nan=np.inf)


# The quantiles that `misfits` takes.
FEW = slice(4, None, 8)

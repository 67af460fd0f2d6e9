"""Scores for the rows that a fit tries."""

from dataclasses import dataclass, field

import numpy as np

from sourceward._models.black_box import BlackBox
from sourceward._models.outputs import Output
from sourceward._steps.plan import Plan
from sourceward._tables.schema import Name
from sourceward._tables.table import Table
from sourceward._value import Floats

REMEMBERED_TABLES = 4
TRIED_ROWS = 500


@dataclass(frozen=True)
class Scorer:
    """The model behind `completion`, the steps that run after any map that is tried.

    A plan with no step returns the table that it was given, so the scores of the same rows are
    asked for several times. The latest are remembered.
    """

    model: BlackBox
    completion: Plan
    _recent: list[tuple[Table, Floats]] = field(default_factory=list)

    @property
    def output(self) -> Output:
        return self.model.output

    def reads(self, rows: Table, name: Name) -> bool:
        """Whether the scores of these rows change when the column's cells change places."""
        column = self.completion.schema.types.get(name)
        if column is None:  # A block.
            return True
        some = rows.take(
            np.linspace(0, rows.n_rows - 1, min(rows.n_rows, TRIED_ROWS)).astype(np.intp)
        )
        shuffled = some.column(column)[np.random.default_rng(0).permutation(some.n_rows)]
        return not np.array_equal(
            self.scores(some), self.scores(some.with_columns({name: shuffled}))
        )

    def scores(self, mapped: Table) -> Floats:
        for table, scores in self._recent:
            if table is mapped:
                return scores
        scores = self.model.scores(self.completion.finish(mapped))
        self._recent[:] = [(mapped, scores), *self._recent][:REMEMBERED_TABLES]
        return scores

"""Scores for the rows that a fit tries."""

from dataclasses import dataclass, field

from sourceward._models.black_box import BlackBox
from sourceward._models.outputs import Output
from sourceward._steps.plan import Plan
from sourceward._tables.table import Table
from sourceward._value import Floats

REMEMBERED_TABLES = 4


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

    def scores(self, mapped: Table) -> Floats:
        for table, scores in self._recent:
            if table is mapped:
                return scores
        scores = self.model.scores(self.completion.finish(mapped))
        self._recent[:] = [(mapped, scores), *self._recent][:REMEMBERED_TABLES]
        return scores

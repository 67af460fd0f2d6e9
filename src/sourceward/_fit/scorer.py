"""Scores for the rows that a fit tries."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from msgspec import structs

from sourceward._data.levels import MISSING, Levels, positions
from sourceward._data.schema import Name
from sourceward._data.table import Table
from sourceward._data.table_profile import TableProfile
from sourceward._errors import listed
from sourceward._models.black_box import BlackBox
from sourceward._models.outputs import Output
from sourceward._runtime.plan import Plan
from sourceward._runtime.steps import Stage
from sourceward._value import Floats

REMEMBERED_TABLES = 4
TRIED_ROWS = 500

_REPAIRED_BASELINE = (
    "The model cannot score the rows as they arrive, so the gain is counted from its score with "
    "the repairs, and leaves out what those are worth."
)


@dataclass(frozen=True)
class Scorer:
    """The model behind `completion`, the steps that run after any map that is tried.

    A plan with no step returns the table that it was given, so the scores of the same rows are
    asked for several times. The latest are remembered.
    """

    model: BlackBox
    completion: Plan
    source: TableProfile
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
        """A strict model refuses rows whose faults are yet to be mapped. It then gets the nearest
        that it takes. The rows that are in the end to be served go to the model as they are."""
        if (scores := self.remembered(mapped)) is not None:
            return scores
        rows = self.completion.finish(mapped)
        scores = None if self.model.caller.refusals else self.model.scores_if_accepted(rows)
        if scores is None:
            return self.model.scores(_within_the_sources_types(rows, self.source))
        self.remember(mapped, scores)
        return scores

    def scores_once(self, mapped: Table) -> Floats:
        """For rows that are not asked for again, and would only push others out of memory."""
        return replace(self, _recent=[]).scores(mapped)

    def remembered(self, mapped: Table) -> Floats | None:
        return next((scores for table, scores in self._recent if table is mapped), None)

    def remember(self, mapped: Table, scores: Floats) -> None:
        self._recent[:] = [(mapped, scores), *self._recent][:REMEMBERED_TABLES]


def _within_the_sources_types(rows: Table, source: TableProfile) -> Table:
    """With whole numbers in integer columns, and the commonest level in place of new ones."""
    changes: dict[Name, Any] = {}
    for name, kind in source.schema.features.items():
        column, summary = source.schema.types.get(name), source[name]
        if column and kind == "number" and column.is_integer:
            changes[name] = np.rint(rows.floats(name))
        elif column and kind == "category" and summary.names:
            levels, known = rows.column(column), column.levels or summary.names
            places = positions(known)
            usual = places.get(summary.names[summary.weights.argmax()], 0)
            changes[name] = Levels(levels.places(places, usual, MISSING), known)
    return rows.with_columns(changes)


def baseline_notes(plan: Plan, is_bare: bool) -> list[str]:
    """Where "the frozen model on these rows" is not a thing that the user could run."""
    if not is_bare:
        return [_REPAIRED_BASELINE]
    note = (
        "Gains and alert rates are counted from the frozen model's scores with "
        f"{listed(plan.absent)} left empty."
    )
    return [note] * bool(plan.absent)


def unadapted_scores(plan: Plan, model: BlackBox, arriving: Table) -> tuple[Floats, bool]:
    """The bare model's scores for rows as they arrive, only renamed; and whether it could give
    those. If it could not, they are its scores for the repaired rows."""
    if not plan.adapted:
        return model.scores(plan.apply(arriving)), True
    scores = model.scores_if_accepted(_as_told(plan).apply(arriving))
    return (model.scores(plan.apply(arriving)), False) if scores is None else (scores, True)


def refusal_notes(model: BlackBox) -> list[str]:
    note = (
        f"The model raised {' and '.join(sorted(model.caller.refusals))} on some rows that the fit "
        "only tried, such as unrepaired or made-up ones, though it takes the source's. Figures "
        "that need those rows are left out, or are for the nearest rows that it takes."
    )
    return [note] * bool(model.caller.refusals)


def _as_told(plan: Plan) -> Plan:
    """Only its renamings. Columns found to be swapped reach the bare model as they are."""
    told = tuple(
        step
        for step in plan.steps_at(Stage.NAME)
        if step.column in plan.declared or plan.origins[step.column] not in plan.schema.types
    )
    sites = plan.sites and structs.replace(
        plan.sites, routes=tuple(_as_told(r).as_route for r in plan.routes)
    )
    return structs.replace(plan, row_steps=told, sites=sites)

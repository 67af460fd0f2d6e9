"""The steps of an adapter, in order. Serving needs nothing else but the model."""

import sys
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby
from typing import TYPE_CHECKING, Any

import numpy as np
from msgspec.structs import replace

from sourceward._models.outputs import Output
from sourceward._steps.recode import Respell
from sourceward._steps.step import RowStep, Run, ScoreStep, Stage
from sourceward._tables.schema import Name, Schema
from sourceward._tables.table import Table
from sourceward._transport.row_hash import RowHash
from sourceward._value import Floats, Value, require

MAX_CALLS = 1_000
# Loading numba and its cache takes about as long as NumPy needs for this many cells.
CELLS_TO_LOAD_KERNELS = 2_000_000
ROWS_TO_USE_KERNELS = 5_000

# Steps are decoded by their tags before the plan is, since a new kind may be defined anywhere.
if TYPE_CHECKING:
    AnyRowStep = RowStep
    AnyScoreStep = ScoreStep
else:
    AnyRowStep = AnyScoreStep = Any


class Plan(Value, frozen=True):
    """`schema` is what the model takes, and `arriving_schema` what arrives, if that differs.

    Predictions average `draws` draws of any stochastic levels. The steps of `declared` columns are
    the user's.
    """

    schema: Schema
    row_hash: RowHash
    row_steps: tuple[AnyRowStep, ...] = ()
    score_steps: tuple[AnyScoreStep, ...] = ()
    draws: int = 1
    arriving_schema: Schema | None = None
    declared: tuple[Name, ...] = ()

    def __post_init__(self) -> None:
        require(self.draws > 0 and self.calls <= MAX_CALLS, "the number of calls is out of range")
        for step in self.row_steps:
            step.check(self.schema)
        kinds = self.schema.features
        for key in self.row_hash.columns:
            fits = ("number", "time") if key.levels is None else ("category",)
            require(
                kinds.get(key.name) in fits, f"the hash of {key.name!r} does not fit its column"
            )
        if self.arriving_schema is not None or self.steps_at(Stage.NAME):
            require(
                set(self.origins.values()) - {None} == set(self.arriving.names), "a column is lost"
            )

    # What it holds

    @property
    def arriving(self) -> Schema:
        return self.arriving_schema or self.schema

    @cached_property
    def origins(self) -> dict[Name, Name | None]:
        """The arriving column behind each of the model's, or None if there is none."""
        renamed = {step.column: step.origin for step in self.steps_at(Stage.NAME)}  # type: ignore[attr-defined]
        own = self.arriving.types.keys() - renamed.values()
        return {
            name: renamed.get(name, name if name in own else None) for name in self.schema.names
        }

    @cached_property
    def absent(self) -> list[Name]:
        return (
            []
            if self.arriving_schema is None
            else [n for n, old in self.origins.items() if old is None]
        )

    def steps_at(self, stage: Stage) -> list[RowStep]:
        return self._by_stage[stage]

    @cached_property
    def _by_stage(self) -> dict[Stage, list[RowStep]]:
        changing = [step for step in self.row_steps if step.changes_cells]
        return {stage: [step for step in changing if step.stage == stage] for stage in Stage}

    @cached_property
    def by_column(self) -> dict[Name, list[RowStep]]:
        found: dict[Name, list[RowStep]] = {}
        for step in sorted(self.row_steps, key=lambda step: step.stage):
            found.setdefault(step.column, []).append(step)
        return found

    @cached_property
    def adapted(self) -> list[Name]:
        """The columns and blocks that some step changes."""
        return list(dict.fromkeys(step.column for step in self.row_steps if step.changes_cells))

    @cached_property
    def maps(self) -> dict[Name, RowStep]:
        return {step.column: step for step in self.steps_at(Stage.MAP)}

    @cached_property
    def stochastic(self) -> list[Name]:
        return [name for name, step in self.maps.items() if step.is_stochastic]

    @cached_property
    def spellings(self) -> dict[Name, Collection[str]]:
        """By arriving column, the other spellings of its levels that fitting met."""
        found = (step for step in self.row_steps if isinstance(step, Respell))
        return {self.origins[step.column] or step.column: step.expected_levels for step in found}

    def expected_levels(self, origin: Name) -> set[str]:
        """The levels of an arriving column that some step was made for."""
        name = self._heirs.get(origin, origin)
        return {level for step in self.by_column.get(name, ()) for level in step.expected_levels}

    @cached_property
    def _heirs(self) -> dict[Name | None, Name]:
        return {origin: name for name, origin in self.origins.items()}

    @property
    def calls(self) -> int:
        """Model calls a row."""
        return self.draws + sum(step.model_calls for step in self.score_steps)

    @property
    def is_one_call(self) -> bool:
        """Whether the model's own answer to the mapped rows is the whole result."""
        return self.draws == 1 and not self.score_steps

    def with_steps(self, steps: Iterable[RowStep]) -> "Plan":
        return replace(self, row_steps=(*self.row_steps, *steps))

    def with_maps(self, maps: Mapping[Name, RowStep]) -> "Plan":
        others = (step for step in self.row_steps if step.stage != Stage.MAP)
        return replace(self, row_steps=(*others, *maps.values()))

    def only(self, names: Iterable[Name]) -> "Plan":
        return self.with_maps({name: self.maps[name] for name in names})

    def viewed(self, maps: Mapping[Name, RowStep], keeps_found: bool) -> "Plan":
        """With these maps too, or in place of those that the fit found."""
        kept = {n: step for n, step in self.maps.items() if keeps_found or n in self.declared}
        return self.with_maps(kept | dict(maps))

    # Running it, on a table that is matched to the arriving schema

    def apply(self, table: Table, draw: int = 0, draws: int = 1) -> Table:
        """The rows as the model should see them."""
        return self.finish(self.prepare(table), draw, draws)

    def named(self, table: Table) -> Table:
        """The model's columns, with their cells as they arrive."""
        table = self._through(Stage.NAME, table, Run(self.schema, self.row_hash))
        return table.renamed(dict.fromkeys(self.absent)) if self.absent else table

    def prepare(self, table: Table) -> Table:
        table = self._through(Stage.PREPARE, self.named(table), Run(self.schema, self.row_hash))
        columns = {
            step.column: self.schema.types[step.column] for step in self.steps_at(Stage.PREPARE)
        }
        return (
            table.with_columns({n: table.column(c) for n, c in columns.items()})
            if columns
            else table
        )

    def finish(self, prepared: Table, draw: int = 0, draws: int = 1) -> Table:
        """The later stages, on prepared rows."""
        kernels = _kernels_for(prepared.n_rows, len(self.maps))
        keys = self.row_hash.keys(prepared, self.schema, kernels) if self.stochastic else None
        run = Run(self.schema, self.row_hash, keys, draw, draws, kernels)
        return self._through(Stage.COMPLETE, self._through(Stage.MAP, prepared, run), run)

    def _through(self, stage: Stage, table: Table, run: Run) -> Table:
        for kind, steps in self._runs[stage]:
            table = kind.apply_together(steps, table, run)
        return table

    @cached_property
    def _runs(self) -> dict[Stage, list[tuple[Any, Sequence[RowStep]]]]:
        # Maps do not depend on each other. Those of numbers go first, while a matrix is all floats.
        maps = sorted(self.steps_at(Stage.MAP), key=lambda step: "number" not in step.kinds)
        return {
            stage: [(kind, list(run)) for kind, run in groupby(steps, type)]
            for stage, steps in (self._by_stage | {Stage.MAP: maps}).items()
        }

    def scores(self, model: Callable[[Table], Floats], output: Output, table: Table) -> Floats:
        prepared = self.prepare(table)
        if self.calls > 1:
            prepared = prepared.compact(self.schema)
        first = self.finish(prepared, 0, self.draws)
        later = (self.finish(prepared, draw, self.draws) for draw in range(1, self.draws))
        scores = np.mean([model(first), *map(model, later)], axis=0)
        scoring = _Scoring(self, model, output, self.schema, prepared, first)
        for step in self.score_steps:
            scores = step.apply(scores, scoring)
        return scores


@dataclass(frozen=True)
class _Scoring:
    plan: Plan
    model: Callable[[Table], Floats]
    output: Output
    schema: Schema
    prepared: Table
    repaired: Table

    def scores_with(self, maps: Mapping[Name, RowStep], keeps_found: bool) -> Floats:
        return self.model(self.plan.viewed(maps, keeps_found).finish(self.prepared))


def _kernels_for(rows: int, columns: int) -> Any:
    loaded = "sourceward._transport.kernels" in sys.modules
    if rows < ROWS_TO_USE_KERNELS or not (loaded or rows * columns >= CELLS_TO_LOAD_KERNELS):
        return None
    from sourceward._transport import kernels

    return kernels

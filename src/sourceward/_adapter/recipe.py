"""All that an adapter knows. It holds no model."""

from functools import cached_property

import numpy as np

from sourceward._choice.findings import Findings
from sourceward._maps.table_map import TableMap
from sourceward._models.black_box import BlackBox
from sourceward._models.outputs import Output
from sourceward._profiles.distances import Summary
from sourceward._profiles.levels import LevelProfile
from sourceward._profiles.synthetic import synthetic_rows
from sourceward._saved import Floats, Value, require
from sourceward._tables.schema import Name, Schema
from sourceward._tables.table import Table

MAX_CALLS = 1_000
PROBE_ROWS = 32


class Recipe(Value, frozen=True):
    """`fingerprint` is the model's scores for `probe_rows`, by which it is recognised."""

    inputs: TableMap
    draws: int
    findings: Findings
    output: Output | None = None
    fingerprint: Floats | None = None

    def __post_init__(self) -> None:
        require(1 <= self.draws <= MAX_CALLS, "the number of draws is out of range")
        kinds = {c.name: isinstance(c.source, LevelProfile) for c in self.findings.columns}
        expected = {name: kind == "category" for name, kind in self.schema.features.items()}
        require(kinds == expected, "the findings do not match the columns")

    @property
    def schema(self) -> Schema:
        return self.inputs.schema

    @property
    def changes_scores(self) -> bool:
        """Whether predictions are more than one call of the model on the mapped rows."""
        return self.draws > 1

    @cached_property
    def source_summaries(self) -> dict[Name, Summary | None]:
        return {column.name: column.source for column in self.findings.columns}

    @cached_property
    def known_levels(self) -> dict[Name, set[str]]:
        """The spelling of every level that fitting saw, as far as it was kept."""
        known = {}
        for column in self.findings.columns:
            if isinstance(column.source, LevelProfile) and isinstance(column.target, LevelProfile):
                known[column.name] = {*column.source.names, *column.target.names}
                known[column.name].update(
                    getattr(self.schema.types.get(column.name), "levels", None) or ()
                )
                for side in ("origins", "images"):
                    known[column.name].update(getattr(self.inputs.maps.get(column.name), side, ()))
        return known

    def probe_rows(self) -> Table:
        return synthetic_rows(self.schema, self.source_summaries, PROBE_ROWS)

    def scores(self, box: BlackBox, table: Table) -> Floats:
        parts = [self._scores(box, chunk) for chunk in box.chunks(table)]
        return np.vstack(parts) if parts else np.zeros((0, box.output.width))

    def _scores(self, box: BlackBox, table: Table) -> Floats:
        drawn = (
            box.scores(self.inputs.apply(table, draw, self.draws)) for draw in range(self.draws)
        )
        return np.asarray(sum(drawn) / self.draws)

"""All that an adapter knows. It holds no model."""

from functools import cached_property
from typing import Any

import numpy as np
from msgspec.structs import replace

from sourceward._errors import InputError, ModelError
from sourceward._fitting.score_maps import mapped_scores
from sourceward._io.expected import Expected
from sourceward._io.request import expecting
from sourceward._models.black_box import BlackBox
from sourceward._models.inference import follows_scores
from sourceward._models.outputs import HIDDEN_THRESHOLD, Output
from sourceward._profiles.distances import Summary
from sourceward._profiles.levels import LevelProfile
from sourceward._profiles.synthetic import synthetic_rows
from sourceward._profiles.table_profile import SUMMARY_TYPES
from sourceward._results.findings import Findings
from sourceward._saved import Floats, Value, require
from sourceward._steps.correction import Correction
from sourceward._steps.plan import TableMap
from sourceward._tables.schema import Name, Schema
from sourceward._tables.table import Table
from sourceward._transport.levels import LevelMap
from sourceward._transport.numbers import NumberMap

MAX_CALLS = 1_000
PROBE_ROWS = 32


class Scoring(Value, frozen=True):
    """From rows to scores: map the inputs, average the draws, correct, then map the scores."""

    inputs: TableMap
    draws: int
    correction: Correction | None = None
    score_map: NumberMap | None = None

    def __post_init__(self) -> None:
        require(
            1 <= self.calls <= MAX_CALLS and self.draws > 0, "the number of calls is out of range"
        )
        if self.correction:
            self.correction.view_maps(self.inputs)
            kinds = self.inputs.schema.features
            for term in self.correction.terms:
                require(
                    kinds.get(term.name) == ("number" if term.levels is None else "category"),
                    "a term does not fit its column",
                )

    @property
    def calls(self) -> int:
        """Model calls a row."""
        return self.draws + (len(self.correction.views) if self.correction else 0)

    @property
    def changes_output(self) -> bool:
        return self.correction is not None or self.score_map is not None

    @property
    def is_one_call(self) -> bool:
        """Whether the model's own answer to the mapped rows is the whole result."""
        return self.draws == 1 and not self.changes_output

    def labels(self, box: BlackBox, table: Table, scores: Floats | None = None) -> Any:
        """Classes, indicators or values. Given the rows' `scores`, it may spare a model call."""
        output, rule = box.output, box.caller.rule
        if output.predicts_labels and table.n_rows and not output.threshold_is_given:
            if self.is_one_call and (scores is None or rule != "exact" or not output.scores_decide):
                return box.own_labels(self.inputs.apply(table))
            if output.classes and not (output.scores_decide or self.changes_output):
                return self._commonest_labels(box, table)
            if output.task != "multiclass" and rule == "unknown" and output.threshold is None:
                self._refuse_hidden_threshold(box, table)
        if not table.n_rows:
            output = replace(output, scores_decide=True)
        return output.labels(self.scores(box, table) if scores is None else scores)

    def _commonest_labels(self, box: BlackBox, table: Table) -> Any:
        """The model's own choice in most draws, which needs no knowledge of its rule."""
        votes = np.zeros((table.n_rows, len(box.output.classes)))
        for draw in range(self.draws):
            chosen = box.own_labels(self.inputs.apply(table, draw, self.draws)).ravel()
            codes = box.output.class_codes(chosen, "The model predicted", ModelError)
            votes[np.arange(table.n_rows), codes] += 1.0 if draw else 1.5  # The first breaks ties.
        return np.asarray(box.output.classes)[votes.argmax(axis=1)]

    def _refuse_hidden_threshold(self, box: BlackBox, table: Table) -> None:
        """Rows can show a threshold that none did in fitting, as when positives are rare."""
        if box.output.form != "vote":
            mapped = self.inputs.apply(table)
            if not follows_scores(box.output, box.scores(mapped), box.own_labels(mapped)):
                raise InputError(HIDDEN_THRESHOLD)

    def scores(self, box: BlackBox, table: Table) -> Floats:
        parts = [self._scores(box, chunk) for chunk in box.chunks(table)]
        return np.vstack(parts) if parts else np.zeros((0, box.output.width))

    def _scores(self, box: BlackBox, table: Table) -> Floats:
        if self.calls > 1:
            table = table.compact(self.inputs.schema)
        drawn = [
            box.scores(self.inputs.apply(table, draw, self.draws)) for draw in range(self.draws)
        ]
        scores = np.mean(drawn, axis=0)
        if self.correction:
            scores = self.correction.apply(box, self.inputs, table, scores)
        return mapped_scores(self.score_map, box.output, scores) if self.score_map else scores


class Fitted(Value, frozen=True):
    """`fingerprint` is the model's scores for `probe_rows`, by which it is recognised."""

    scoring: Scoring
    findings: Findings
    output: Output | None = None
    fingerprint: Floats | None = None

    def __post_init__(self) -> None:
        kinds = {n: {SUMMARY_TYPES[kind]} for n, kind in self.schema.features.items()}
        found = {c.name: {type(c.source), type(c.target)} for c in self.findings.columns}
        require(found == kinds, "the findings do not match the columns")
        width = self.output.width if self.output else 0
        correction, score_map = self.scoring.correction, self.scoring.score_map
        require(not correction or len(correction.slope) == width, "the correction does not fit")
        require(not score_map or width == 1, "the score map does not fit")

    @property
    def inputs(self) -> TableMap:
        return self.scoring.inputs

    @property
    def schema(self) -> Schema:
        return self.inputs.schema

    @cached_property
    def source_summaries(self) -> dict[Name, Summary | None]:
        return {column.name: column.source for column in self.findings.columns}

    @cached_property
    def seen_levels(self) -> dict[Name, set[str]]:
        """The spelling of every level that fitting saw, as far as it was kept."""
        known = {}
        for column in self.findings.columns:
            if isinstance(column.source, LevelProfile) and isinstance(column.target, LevelProfile):
                levels = {*column.source.names, *column.target.names}
                if isinstance(level_map := self.inputs.maps.get(column.name), LevelMap):
                    levels.update(level_map.origins, level_map.images)
                if declared := self.schema.types.get(column.name):
                    levels = levels.union(declared.levels or ()).difference(declared.spellings)
                known[column.name] = levels
        return known

    @cached_property
    def expected(self) -> Expected:
        """What is known of the rows that arrive to be served."""
        targets = {column.name: column.target for column in self.findings.columns}
        return expecting(self.schema, self.seen_levels, targets)

    def probe_rows(self) -> Table:
        return synthetic_rows(self.schema, self.source_summaries, PROBE_ROWS)

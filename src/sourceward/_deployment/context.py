"""What every part of an update needs: the model, the source, and the folder's files as values."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
from msgspec.structs import replace

from sourceward._api.adapting import stamped
from sourceward._data import concatenate
from sourceward._data.domain import Domain, sample_size
from sourceward._data.schema import Schema
from sourceward._data.table import Table
from sourceward._data.table_profile import profile_table
from sourceward._deployment.folder import SOURCE, Folder
from sourceward._deployment.records import Labels, Rows, table_of
from sourceward._deployment.state import Batch, Options, State
from sourceward._fit.aims import settle_aim
from sourceward._fit.labelled import Outcomes
from sourceward._fit.metrics import Metric, resolve_metric
from sourceward._fit.scorer import SEALING_ROWS, Scorer, spread_places
from sourceward._fit.sealing import sealed
from sourceward._fit.settings import Settings
from sourceward._models.black_box import BlackBox
from sourceward._models.caller import Meter
from sourceward._models.outputs import Output
from sourceward._runtime.fitted import Fitted

SOURCE_LABELS = "sourceward_label"
HELD_FILES = 12
# Those of `adapt` that can be changed in service.
CHANGEABLE = (
    "metric", "columns", "inputs_only", "align_scores", "positive_share", "p", "tails", "unseen",
    "batch_size", "max_model_rows", "force",
)  # fmt: skip


def settings_of(options: Options) -> Settings:
    given = {name: options.settings[name] for name in CHANGEABLE[1:] if name in options.settings}
    seed = options.settings.get("random_state", 0)
    return Settings("auto", seed=seed, time=options.time, is_saved=True, **given)


def stored_source(folder: Folder, schema: Schema) -> Domain:
    stored = folder.table(SOURCE)
    rows, names = table_of(stored, schema), stored.column_names
    y = [stored[name].to_numpy() for name in names if name.startswith(SOURCE_LABELS)]
    return Domain(profile_table(rows, schema), rows, carried=np.column_stack(y) if y else None)


def domain_of(rows: Table, schema: Schema, spellings: Any = None) -> Domain:
    sample = rows.take(spread_places(rows.n_rows, sample_size(schema)))
    return Domain(profile_table(rows, schema), sample, spellings or {})


@dataclass
class Context:
    """`state` is replaced as the update goes on. Each file is read once."""

    folder: Folder
    state: State
    box: BlackBox
    source: Domain
    label: str | None = None
    _read: dict[str, Any] = field(default_factory=dict)

    def change(self, **fields: Any) -> None:
        self.state = replace(self.state, **fields)

    def change_batch(self, batch: Batch, **fields: Any) -> None:
        own = (replace(b, **fields) if b.number == batch.number else b for b in self.state.batches)
        self.change(batches=tuple(own))

    @property
    def step(self) -> int:
        return self.state.n_steps + 1

    @property
    def output(self) -> Output:
        return self.box.output

    @cached_property
    def settings(self) -> Settings:
        return settings_of(self.state.options)

    @cached_property
    def metric(self) -> Metric:
        return resolve_metric(self.state.options.settings.get("metric"), self.output)

    @cached_property
    def scorer(self) -> Scorer:
        """For the fits of one update, which share any limit on rows."""
        meter = Meter(self.settings.batch_size, self.settings.max_model_rows)
        box = dataclasses.replace(
            self.box, caller=dataclasses.replace(self.box.caller, meter=meter)
        )
        scorer = Scorer(box, self.source.profile)
        scorer.reserved["sealing"] = SEALING_ROWS
        settle_aim(scorer, self.state.options.settings.get("metric"), self.source)
        return scorer

    def sealed(self, fitted: Fitted, target: Domain) -> Fitted:
        options = self.state.options
        settings = {"time": options.time, **options.settings} if options.time else options.settings
        fitted = stamped(fitted, settings, options.label or self.label)
        return sealed(fitted, self.source, target, self.scorer, ())[0]

    def outcomes(self, y: Any) -> Outcomes:
        codes = y[:, 0].astype(np.intp) if self.output.classes else y
        return Outcomes(codes, np.ones(len(y)), np.arange(len(y)))

    def stretch(self, batch: Batch) -> Fitted:
        return self.folder.adapter(batch.stretch)

    def rows(self, batch: Batch) -> Rows:
        if batch.rows not in self._read:
            schema = self.stretch(batch).plan.arriving
            self._hold(batch.rows, Rows.from_arrow(self.folder.table(batch.rows), schema))
        found: Rows = self._read[batch.rows]
        return found

    def labels(self, name: str) -> Labels:
        if name not in self._read:
            self._hold(name, Labels.from_arrow(self.folder.table(name)))
        found: Labels = self._read[name]
        return found

    def _hold(self, name: str, value: Any) -> None:
        """Only the latest few, or memory would grow with the store."""
        self._read = dict(list(self._read.items())[-HELD_FILES:]) | {name: value}

    def latest_rows(self, batches: Sequence[Batch], most: int) -> list[tuple[Batch, Table]]:
        """From the end of these batches, until there are so many."""
        found = []
        for batch in reversed(batches):
            if most > 0 and batch.n_kept:
                found.append((batch, self.rows(batch).table.take(slice(most))))
                most -= batch.n_kept
        return found[::-1]

    def repaired(self, parts: Sequence[tuple[Batch, Table]]) -> Table:
        """Each through the repairs of its own stretch."""
        schema = self.state.schema
        tables = [self.stretch(batch).plan.apply(rows).compact(schema) for batch, rows in parts]
        return concatenate(tables, schema)

"""Run a plan on rows in memory: match them to its schema, repair them, and score them.

One row as a dict takes a shortcut that builds no table. Rows of a site that the adapter was not
fitted for, or of none, get the fallback with a warning.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from msgspec.structs import replace

from sourceward._data import are_records, as_table, is_sparse
from sourceward._data.levels import (
    TRUTH_WORDS,
    Levels,
    by_key,
    canonical_name,
    cell_number,
    level_key,
    level_name,
)
from sourceward._data.one_row import OneRow
from sourceward._data.records import with_cells, with_same_keys
from sourceward._data.schema import ColumnType, Name, respelled_headers
from sourceward._data.table import Table
from sourceward._errors import (
    InputError,
    InputTypeError,
    ModelError,
    is_installed,
    listed,
    require_columns,
    warn,
)
from sourceward._locations import is_path
from sourceward._models.black_box import BlackBox
from sourceward._models.inference import follows_scores
from sourceward._models.outputs import HIDDEN_THRESHOLD
from sourceward._runtime.mended import Watch
from sourceward._runtime.plan import Plan, Sites
from sourceward._runtime.steps import Run, Stage
from sourceward._runtime.steps.correction import SiteCorrection
from sourceward._value import Floats


@dataclass(frozen=True)
class Predictor:
    """Its tables are matched to the plan's arriving schema, and have passed any `watch`."""

    plan: Plan
    model: BlackBox
    watch: Watch | None = None

    def scores(self, table: Table) -> Floats:
        model = self.model
        parts = [
            self.plan.scores(model.scores, model.output, chunk) for chunk in model.chunks(table)
        ]
        return np.concatenate(parts) if parts else np.zeros((0, model.output.width))

    def predictions(self, table: Table) -> Any:
        """What the model's own `predict` would give."""
        if self.model.output.predicts_labels:
            return self.labels(table)
        if self.plan.is_one_call and table.n_rows:
            return self.model.own_predictions(self.plan.apply(table))
        return self.model.as_own_predictions(self.scores(table))

    def shaped_scores(self, table: Table) -> Floats:
        """The probability of each class, or margins in the model's own shape."""
        output = self.model.output
        if self.plan.is_one_call and output.own_width > 1 and table.n_rows:
            return self.model.own_scores(self.plan.apply(table))
        shape = output.own_form if output.form == "margin" else output.class_probabilities
        return shape(self.scores(table))

    def labels(self, table: Table, scores: Floats | None = None) -> Any:
        """Classes, indicators or values. Given the rows' `scores`, it may spare a model call."""
        plan, output, rule = self.plan, self.model.output, self.model.caller.rule
        if output.predicts_labels and table.n_rows and not output.threshold_is_given:
            if plan.is_one_call and (scores is None or rule != "exact" or not output.scores_decide):
                return self.model.own_labels(plan.apply(table))
            if output.classes and not (output.scores_decide or plan.score_steps):
                return self._commonest_labels(table)
            if output.link.has_threshold and rule == "unknown" and output.threshold is None:
                self._refuse_hidden_threshold(table)
        if not table.n_rows:
            output = replace(output, scores_decide=True)
        return output.labels(self.scores(table) if scores is None else scores)

    def _commonest_labels(self, table: Table) -> Any:
        """The model's own choice in most draws, which needs no knowledge of its rule."""
        output, draws = self.model.output, self.plan.draws
        votes = np.zeros((table.n_rows, len(output.classes)))
        for draw in range(draws):
            chosen = self.model.own_labels(self.plan.apply(table, draw, draws)).ravel()
            codes = output.class_codes(chosen, "The model predicted", ModelError)
            votes[np.arange(table.n_rows), codes] += 1.0 if draw else 1.5  # The first breaks ties.
        return np.asarray(output.classes)[votes.argmax(axis=1)]

    def _refuse_hidden_threshold(self, table: Table) -> None:
        """Rows can show a threshold that none did in fitting, as when positives are rare."""
        model = self.model
        if model.output.form != "vote":
            mapped = self.plan.apply(table)
            if not follows_scores(model.output, model.scores(mapped), model.own_labels(mapped)):
                raise InputError(HIDDEN_THRESHOLD)


def transform_table(plan: Plan, rows: Any, watch: Watch | None = None) -> Any:
    """One table or one row, repaired, in the container that it came in."""
    if _is_record(rows) and (row := _transformed_row(plan, rows)) is not None:
        return row
    rows = with_same_keys(rows, plan.arriving) if are_records(rows) else rows
    table = plan.apply(matched_rows(rows, plan, watch))
    if (_is_record(rows) or are_records(rows)) and not is_installed("pandas"):
        records = [rows] if _is_record(rows) else rows
        found = with_cells(records, table, plan.schema, {*plan.members(plan.adapted), *plan.absent})
        return found[0] if _is_record(rows) else found
    mapped = table.native(plan.schema)
    return mapped.to_dict("records")[0] if _is_record(rows) else mapped


def matched_rows(rows: Any, plan: Plan, watch: Watch | None = None) -> Table:
    """`watch` refuses rows that the plan would spoil."""
    schema = plan.arriving
    if is_path(rows):
        raise InputTypeError("For a file, use an adapter's transform_file or predict_file.")
    if _is_record(rows):  # The order of its keys is no position to go by.
        rows = dict(rows)
        by_model = schema.model_names and schema.names[0] not in rows
        wanted = schema.model_names if by_model else schema.names
        require_columns(wanted, [*rows, *respelled_headers(rows, wanted)], "the row")
    elif are_records(rows):
        rows = with_same_keys(rows, schema)
    elif isinstance(rows, list | tuple) and not rows:
        raise InputError("The list holds no rows.")
    table = as_table(rows).matched(schema, "the rows")
    if plan.sites:
        warn_of_other_sites(plan, table.sites(plan.sites.column))
    coded = (c for c in schema.coded_columns if not plan.sites or c.name in plan.origins.values())
    in_words = (c for c in coded if c.dtype == "bool" and table.column_type(c.name).dtype == "text")
    flags = {column.name: _from_words(table, column, plan) for column in in_words}
    table = table.with_columns(flags) if flags else table
    warn_of_unreadable(plan, table)
    if watch:
        watch.refuse_if_mended(table)
    return table


def rows_to_score(rows: Any, plan: Plan, watch: Watch | None = None) -> Table:
    """The same, but other columns may be left out, which makes one row much quicker."""
    is_plain = _is_record(rows) and not plan.absent
    if (table := OneRow.read(rows, plan.arriving) if is_plain else None) is None:
        return matched_rows(rows, plan, watch)
    if plan.sites:
        warn_of_other_sites(plan, table.sites(plan.sites.column))
    warn_of_unreadable(plan, table)
    return table


def warn_of_unreadable(plan: Plan, table: Table) -> None:
    for step, counts in plan.unreadable(table):
        warn(f"{unreadable_cells(step.column, counts)} The model gets a missing cell for each.")


def unreadable_cells(name: Name, counts: Mapping[str, float]) -> str:
    total = round(sum(counts.values()))
    cells = "1 cell" if total == 1 else f"{total:,} cells"
    return f"In column {name!r}, {cells} cannot be read as a number: {listed(counts, 3)}."


def _from_words(table: Table, column: ColumnType, plan: Plan) -> Levels:
    """Booleans that arrive as words."""
    levels, planned = (
        table.levels(column.name).spelled_as(column),
        plan.expected_levels(column.name),
    )
    names = [n if n in planned else TRUTH_WORDS.get(n.strip().lower(), n) for n in levels.names]
    return Levels.of(levels.codes, names)


def _is_record(rows: Any) -> bool:
    return isinstance(rows, Mapping) and not is_sparse(rows)


def _transformed_row(plan: Plan, row: Mapping[Name, Any]) -> dict[Name, Any] | None:
    """None if the row, or one of the steps, needs a table."""
    schema, cells = plan.schema, dict(row)
    if plan.sites:
        site = level_name(cells.get(plan.sites.column.name))
        if site not in plan.sites.position:
            return None
        plan = plan.route_of(site)
    if not plan.takes_the_models_columns or not cells.keys() >= schema.types.keys():
        return None
    if any(isinstance(cells[c.name], str) for c in schema.coded_columns if c.dtype == "bool"):
        return None
    run = Run(schema, plan.row_hash)
    for stage in Stage:
        if stage == Stage.MAP and plan.stochastic:
            keyed = {
                c.name: _keyed(cells[c.name], schema.types[c.name]) for c in plan.row_hash.columns
            }
            run = Run(schema, plan.row_hash, plan.row_hash.key_of(keyed))
        for step in plan.steps_at(stage):
            if (cell := step.on_cell(cells[step.column], run)) is NotImplemented:
                return None
            cells[step.column] = cell
    for name in plan.adapted:
        if isinstance(cell := cells[name], float) and cell is not row[name]:
            cells[name] = schema.types[name].cell(cell)
    return cells


def _keyed(cell: Any, column: ColumnType) -> Any:
    if column.kind != "category":
        return cell_number(cell, column.name)
    name = level_name(cell)
    return name and canonical_name(name, column)


def fallback_of(plan: Plan) -> str:
    """What they get, as a phrase."""
    parts = []
    if repaired := plan.routes[0].adapted:
        parts.append(f"the repairs of {listed(repaired, 3)} that hold for all sites")
    if any(isinstance(step, SiteCorrection) and step.reaches_others for step in plan.score_steps):
        parts.append("the shared part of the correction")
    return f"only {' and '.join(parts)}" if parts else "no repair and no correction"


def warn_of_other_sites(plan: Plan, sites: Levels) -> None:
    assert plan.sites is not None
    is_other = sites.lookup(plan.sites.position, -1, -1) < 0
    codes = np.unique(sites.codes[is_other[sites.codes]])
    if new := [sites.names[code] for code in codes if code >= 0]:
        _refuse_other_spellings(plan.sites, new)
        warn(
            f"Site {listed(new)}, in column {plan.sites.column.name!r}, is new. Its rows get "
            f"{fallback_of(plan)}. Fit again with rows of it."
        )
    if len(new) < len(codes):
        warn(f"Some rows have no {plan.sites.column.name!r}. They get {fallback_of(plan)}.")


def _refuse_other_spellings(sites: Sites, new: list[str]) -> None:
    """Taken for a new site, a known one would lose its repairs."""
    known = by_key(sites.names, level_key)
    if slips := [name for name in new if level_key(name) in known]:
        raise InputError(
            f"Column {sites.column.name!r} holds {slips[0]!r}, which was spelled "
            f"{known[level_key(slips[0])]!r} in fitting. Spell it so, or fit again."
        )

"""Apply maps to rows in whichever form they come."""

from collections.abc import Mapping
from typing import Any

from sourceward._data import as_table, is_sparse
from sourceward._data.levels import TRUTH_WORDS, Levels
from sourceward._data.schema import ColumnType, respelled_headers
from sourceward._data.table import Table, record_table
from sourceward._errors import InputTypeError, require_columns
from sourceward._locations import is_path
from sourceward._runtime.serving.mended import Watch
from sourceward._runtime.serving.one_row import transformed_row
from sourceward._runtime.serving.other_sites import warn_of_other_sites
from sourceward._runtime.steps.plan import Plan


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
    table = as_table(rows).matched(schema, "the rows")
    if plan.sites:
        warn_of_other_sites(plan, table.sites(plan.sites.column))
    coded = (c for c in schema.coded_columns if not plan.sites or c.name in plan.origins.values())
    in_words = (c for c in coded if c.dtype == "bool" and table.column_type(c.name).dtype == "text")
    flags = {column.name: _from_words(table, column, plan) for column in in_words}
    table = table.with_columns(flags) if flags else table
    if watch:
        watch.refuse_if_mended(table)
    return table


def rows_to_score(rows: Any, plan: Plan, watch: Watch | None = None) -> Table:
    """The same, but other columns may be left out, which makes one row much quicker."""
    is_plain = _is_record(rows) and not plan.absent
    if (table := record_table(rows, plan.arriving) if is_plain else None) is None:
        return matched_rows(rows, plan, watch)
    if plan.sites:
        warn_of_other_sites(plan, table.sites(plan.sites.column))
    return table


def _from_words(table: Table, column: ColumnType, plan: Plan) -> Levels:
    """Booleans that arrive as words."""
    levels, planned = (
        table.levels(column.name).spelled_as(column),
        plan.expected_levels(column.name),
    )
    names = [n if n in planned else TRUTH_WORDS.get(n.strip().lower(), n) for n in levels.names]
    return Levels.of(levels.codes, names)


def transform_table(plan: Plan, rows: Any, watch: Watch | None = None) -> Any:
    """One table or one row, repaired, in the container that it came in."""
    if _is_record(rows) and (row := transformed_row(plan, rows)) is not None:
        return row
    mapped = plan.apply(matched_rows(rows, plan, watch)).native(plan.schema)
    return mapped.to_dict("records")[0] if _is_record(rows) else mapped


def _is_record(rows: Any) -> bool:
    return isinstance(rows, Mapping) and not is_sparse(rows)

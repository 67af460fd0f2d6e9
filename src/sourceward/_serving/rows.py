"""Apply maps to rows in whichever form they come."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from sourceward._errors import InputTypeError, listed, require_columns, warn
from sourceward._io.inputs import is_path, is_spark, is_stream
from sourceward._serving.one_row import transformed_row
from sourceward._serving.other_sites import warn_of_other_sites
from sourceward._steps.plan import Plan
from sourceward._steps.transport import MapLevels
from sourceward._tables import as_table, is_sparse
from sourceward._tables.levels import TRUTH_WORDS, Levels, level_value
from sourceward._tables.names import respelled_headers
from sourceward._tables.records import record_table
from sourceward._tables.schema import ColumnType
from sourceward._tables.table import Table


def matched_rows(rows: Any, plan: Plan) -> Table:
    schema = plan.arriving
    if is_path(rows):
        raise InputTypeError("For a file, use an adapter's transform_file or predict_file.")
    if _is_record(rows):  # The order of its keys is no position to go by.
        rows = dict(rows)
        by_model = schema.model_names and schema.names[0] not in rows
        wanted = schema.model_names if by_model else schema.names
        require_columns(wanted, [*rows, *respelled_headers(rows, wanted)], "the row")
    table = as_table(rows).matched(schema, "the rows")
    if back := [name for name in plan.absent if name in table.names and name not in schema.types]:
        warn(
            f"Column {listed(back)} was absent in fitting, so it is filled and its cells are not "
            "read. If the target now has it, fit again."
        )
    if plan.sites:
        warn_of_other_sites(plan, table.sites(plan.sites.column))
    coded = (c for c in schema.coded_columns if not plan.sites or c.name in plan.origins.values())
    in_words = [c for c in coded if table.column_type(c.name).dtype == "text"]
    read = {column.name: _from_words(table, column, plan) for column in in_words}
    flags = {name: levels for name, levels in read.items() if levels is not None}
    return table.with_columns(flags) if flags else table


def rows_to_score(rows: Any, plan: Plan) -> Table:
    """The same, but other columns may be left out, which makes one row much quicker."""
    is_plain = _is_record(rows) and not plan.absent
    if (table := record_table(rows, plan.arriving) if is_plain else None) is None:
        return matched_rows(rows, plan)
    if plan.sites:
        warn_of_other_sites(plan, table.sites(plan.sites.column))
    return table


def _from_words(table: Table, column: ColumnType, plan: Plan) -> Levels | None:
    """Booleans that arrive as words. Other text that the source's type cannot hold is warned of."""
    levels, planned = (
        table.levels(column.name).spelled_as(column),
        plan.expected_levels(column.name),
    )
    if column.dtype == "bool":
        names = [n if n in planned else TRUTH_WORDS.get(n.strip().lower(), n) for n in levels.names]
        levels = Levels.of(levels.codes, names)
    occurring = (levels.names[code] for code in np.unique(levels.codes) if code >= 0)
    lost = [n for n in occurring if n not in planned and level_value(n, column.dtype) is None]
    step = plan.maps.get(column.name)
    follows_a_rule = isinstance(step, MapLevels) and step.map.unseen != "keep"
    if (
        lost
        and not follows_a_rule
        and column.name not in plan.declared
        and column.name in plan.schema.types
    ):
        warn(
            f"Column {column.name!r} is of type {column.dtype} in the source, which cannot hold "
            f"{listed(lost, 3)}. The model gets those cells as missing. Correct them, or fit again."
        )
    return levels if column.dtype == "bool" else None


def transform_rows(plan: Plan, rows: Any) -> Any:
    if is_spark(rows):
        from sourceward._serving.spark import transform_spark

        return transform_spark(plan, rows)
    if _is_record(rows) and (row := transformed_row(plan, rows)) is not None:
        return row
    if is_stream(rows):
        return (transform_rows(plan, batch) for batch in rows)
    mapped = plan.apply(matched_rows(rows, plan)).native(plan.schema)
    return mapped.to_dict("records")[0] if _is_record(rows) else mapped


def _is_record(rows: Any) -> bool:
    return isinstance(rows, Mapping) and not is_sparse(rows)

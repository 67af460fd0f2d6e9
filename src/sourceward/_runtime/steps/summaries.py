"""What steps make of a column's distribution, worked out from its summary with no row at hand."""

from collections.abc import Sequence
from typing import Any, cast

import numpy as np
from msgspec.structs import replace

from sourceward._data.column_profile import (
    LARGEST,
    LevelProfile,
    Summary,
    profile_levels,
    profile_numbers,
)
from sourceward._data.levels import Levels
from sourceward._data.schema import ColumnType, Name, Schema
from sourceward._data.table import ColumnTable, Table
from sourceward._data.table_profile import TableProfile, unmarked
from sourceward._errors import InputError
from sourceward._runtime.steps.plan import Plan
from sourceward._runtime.steps.step import RowStep, Run, Stage
from sourceward._runtime.steps.transport import MapLevels


def prepared_profile(plan: Plan, arriving: TableProfile) -> TableProfile:
    """The profile that the rows would have under the model's schema, once prepared."""
    summaries = []
    for name, kind in plan.schema.features.items():
        origin = plan.origins.get(name, name)
        steps = [step for step in plan.by_column.get(name, ()) if step.stage == Stage.PREPARE]
        if origin is None:
            empty = (
                profile_levels(Levels(np.zeros(0, int), []))
                if kind == "category"
                else profile_numbers(np.zeros(0))
            )
            summaries.append(replace(empty, missing=arriving.weight))
        else:
            summary = arriving[origin]
            summaries.append(summary_after(steps, summary, plan) if steps else summary)
    return replace(arriving, schema=plan.schema, summaries=tuple(summaries))


def summary_after(steps: Sequence[RowStep], summary: Summary, plan: Plan) -> Summary:
    """Each of the summary's values goes through the steps as one weighted row."""
    column = plan.schema.types[steps[0].column]
    if isinstance(summary, LevelProfile) and not summary.names and summary.unlisted:
        if column.kind == "category":
            return summary
        raise InputError(
            f"Column {column.name!r} has too many different texts to be repaired as levels. "
            "Give it as numbers."
        )
    table, weights = _as_rows(summary, column.name)
    for step in steps:
        table = table.with_columns(step.changes(table, Run(plan.schema, plan.row_hash)))
    cells = table.column(column)
    after: Any = (
        profile_levels(cells, weights)
        if isinstance(cells, Levels)
        else profile_numbers(cells, weights)
    )
    return cast(Summary, unmarked(replace(after, missing=after.missing + summary.missing), column))


def _as_rows(summary: Summary, name: Name) -> tuple[Table, Any]:
    if isinstance(summary, LevelProfile):
        column, cells = (
            ColumnType(name, "category", "text"),
            Levels(np.arange(summary.n_distinct), summary.names),
        )
        return ColumnTable(
            Schema("pandas", (column,)), {name: cells}, summary.n_distinct
        ), summary.weights
    # What lies between two kept values counts as the later one, so no value is made up.
    schema = Schema("pandas", (ColumnType(name, "number", "float64"),))
    return ColumnTable(
        schema, {name: summary.values}, summary.n_distinct
    ), summary.weights + summary.gaps


def mapped_summary(step: RowStep, summary: Any, plan: Plan) -> Summary:
    """The distribution after a map. For levels, the one that its draws have on average."""
    if not isinstance(step, MapLevels):
        values = summary.quantiles((np.arange(2_000) + 0.5) / 2_000)
        table = ColumnTable(plan.schema, {step.column: values}, len(values))
        images = step.changes(table, Run(plan.schema, plan.row_hash))[step.column]
        return profile_numbers(np.clip(images, -LARGEST, LARGEST))
    levels = step.map
    arriving = summary.shares_of(levels.origins)[levels.owners] * levels.shares
    shares: Any = np.bincount(levels.destinations, arriving, len(levels.images))
    staying = np.array([name not in levels.origin_position for name in levels.images])
    shares += summary.shares_of(levels.images) * staying
    held = np.flatnonzero(shares)
    names = tuple(levels.images[at] for at in held)
    return LevelProfile(names, shares[held], 0.0, max(1 - shares.sum(), 0))

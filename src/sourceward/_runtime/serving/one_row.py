"""One row as a dict, without the cost of building a table around it."""

from collections.abc import Mapping
from typing import Any

from sourceward._data.levels import canonical_name, cell_number, level_name
from sourceward._data.schema import ColumnType, Name
from sourceward._runtime.steps.plan import Plan
from sourceward._runtime.steps.step import Run, Stage


def transformed_row(plan: Plan, row: Mapping[Name, Any]) -> dict[Name, Any] | None:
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

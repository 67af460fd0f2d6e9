"""How often the model answers alike through both systems, which is what signs off a migration."""

from collections.abc import Collection
from typing import Any

import numpy as np
from msgspec.structs import replace

from sourceward._data.levels import Levels, factorize, level_number, level_value
from sourceward._data.schema import ColumnType, Name
from sourceward._data.table import Table
from sourceward._fit.repair.pairs.rules import Old, as_names
from sourceward._fit.repair.pairs.search import ParallelRun
from sourceward._fit.repair.pairs.settling import REPRODUCED, unshown_share
from sourceward._fit.scorer import FEWEST_SCORED, Scorer
from sourceward._runtime.fitted import Agreement, ColumnFinding, Fitted, Reproduction
from sourceward._runtime.plan import Plan

# Two scores are the same within this: in probability, or in deviations of the old system's.
SAME_SCORE = 0.01


def with_agreement(
    fitted: Fitted,
    run: ParallelRun,
    arriving: Table,
    scorer: Scorer | None,
    plan: Plan,
    withheld: Collection[Name],
) -> Fitted:
    """`arriving` holds the new rows of the pairs. They go through the `plan` that will be saved,
    which lacks some of what the pairs taught of the `withheld` columns."""
    schema, rows = fitted.schema, np.flatnonzero(run.is_paired)
    repaired = plan.apply(arriving).compact(schema)
    columns, held_out = [], {}
    for column in (
        c for c in schema.columns if schema.features.get(c.name) in ("number", "category")
    ):
        fit = run.fits.get(column.name)
        is_taught = fit and fit.is_useful(rows) and run.found[column.name][1].is_settled
        if fit and is_taught and column.name not in withheld:
            counts = fit.held_out.reproduced[rows].sum(), fit.held_out.known[rows].sum()
            held_out[column.name] = _as_cells(fit.held_out.cells, column)
        else:  # The pairs took no part in its repairs, or only in naming its origin.
            counts = _reproduced(fitted, column, run.old, repaired)[rows].sum(), len(rows)
        unshown = unshown_share(fit, rows) if fit else None
        columns.append(Reproduction(column.name, int(counts[0]), int(counts[1]), unshown))
    found = Agreement(run.old.n_rows, run.old.n_rows - len(rows), tuple(columns))
    if scorer is not None:
        found = _with_answers(found, run, repaired, held_out, scorer)
    missed = {c.name: c for c in columns if c.reproduced < REPRODUCED * c.tested}
    named = tuple(_named(own, missed.get(own.name)) for own in fitted.findings.columns)
    return replace(fitted, findings=replace(fitted.findings, agreement=found, columns=named))


def _named(finding: ColumnFinding, missed: Reproduction | None) -> ColumnFinding:
    """The pairs test the repairs that were declared too."""
    if missed is None or finding.troubled:
        return finding
    told = f"only {missed.reproduced:,} of {missed.tested:,} pairs are reproduced"
    return replace(finding, troubled=True, reason=f"{finding.reason}; {told}")


def _as_cells(cells: Any, column: ColumnType) -> Any:
    """A level that the column cannot hold reaches the model as a missing cell."""
    if cells.dtype != object:
        return cells
    levels, dtype = factorize(cells), "float64" if column.kind == "number" else column.dtype
    names = [None if level_value(name, dtype) is None else name for name in levels.names]
    if column.kind == "category":
        return Levels.of(levels.codes, names)
    return np.array([*(name and level_number(name) for name in names), None], float)[levels.codes]


def _reproduced(fitted: Fitted, column: ColumnType, old: Table, repaired: Table) -> Any:
    if column.kind == "category":
        return as_names(old.column(column)) == as_names(repaired.column(column))
    wanted, got = old.measured(column), repaired.measured(column)
    with np.errstate(all="ignore"):
        errors = Old(column, fitted.source_summaries[column.name], wanted).errors
        return (np.abs(got - wanted) <= 2 * errors) | (np.isnan(got) & np.isnan(wanted))


def _with_answers(
    found: Agreement, run: ParallelRun, repaired: Table, held_out: Any, scorer: Scorer
) -> Agreement:
    count = max(
        scorer.allowance(repaired.n_rows, "the comparison of the pairs' answers", 2), FEWEST_SCORED
    )
    at, output = slice(count), scorer.output
    old = scorer.scores(run.old.take(at))
    new = scorer.scores_if_accepted(repaired.with_columns(held_out).take(at))
    is_held_out = new is not None
    new = scorer.scores(repaired.take(at)) if new is None else new
    gaps = np.abs(new - old).max(axis=1)
    tolerance = SAME_SCORE * (1.0 if output.form == "probability" else float(old.std()))
    is_close = is_same = gaps <= tolerance
    if output.link.classifies:
        is_same = (output.decisions(old) == output.decisions(new)).reshape(len(old), -1).all(axis=1)
    is_paired = run.is_paired[at]
    return replace(
        found,
        same_answers=float(is_same[is_paired].mean()),
        same_in_all_pairs=float(is_same.mean()),
        close_scores=float(is_close[is_paired].mean()),
        tolerance=tolerance,
        is_held_out=is_held_out,
    )

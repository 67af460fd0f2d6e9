"""A feed that broke, or was mended, on some date. Rows from before it would hide what it is now."""

import warnings
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from sourceward._data.domain import Domain
from sourceward._data.schema import ColumnType, Name, Schema
from sourceward._data.table import Table
from sourceward._data.table_profile import FEWEST_ROWS
from sourceward._errors import SourcewardError
from sourceward._fit.evidence import Validation
from sourceward._fit.repair.declared import Declared
from sourceward._fit.repair.findings import Finding
from sourceward._fit.repair.search import Repairs, find_repairs, with_declared_steps
from sourceward._fit.settings import Settings
from sourceward._fit.splitters import time_name

BINS, LEVELS = 10, 20
# The share of a column's cells that must move at once, and the part of that between neighbours.
LEAST_JUMP, ABRUPT = 0.3, 2 / 3
NEIGHBOURS = 200
# Each date costs two searches for repairs.
MOST_DATES, MOST_COLUMNS = 3, 1_000


@dataclass
class Breaks:
    """Only the rows from `since` on are to be fitted, if it is set."""

    since: Any = None
    notes: list[str] = field(default_factory=list)
    findings: list[Finding] = field(default_factory=list)

    def rows_since(
        self, arriving: Domain, validation: Validation | None
    ) -> tuple[Domain, Validation | None]:
        if self.since is None:
            return arriving, validation
        note = f"Only rows from {time_name(self.since)} on were fitted."
        times = validation.labelled.times if validation else ()
        if validation and (n_earlier := np.count_nonzero(times < self.since)):
            note += f" That leaves out {n_earlier:,} of the {len(times):,} labelled rows."
            validation = validation.take(np.flatnonzero(times >= self.since))
        self.notes.append(note)
        return arriving.part(np.flatnonzero(arriving.carried >= self.since)), validation


def find_breaks(source: Domain, arriving: Domain, settings: Settings, declared: Declared) -> Breaks:
    """Seasons jump too. A jump is a break only if the two sides of it need different repairs."""
    breaks, times = Breaks(), arriving.carried
    if times is None or arriving.sample is None:
        return breaks
    read = with_declared_steps(source, arriving, settings, declared).as_read
    for date, columns in dates_of_jumps(read.sample, times, read.profile.schema, settings.time):  # type: ignore[arg-type]
        try:
            with warnings.catch_warnings(action="ignore"):
                before, after = (
                    find_repairs(source, arriving.part(np.flatnonzero(side)), settings, declared)
                    for side in (times < date, times >= date)
                )
        except SourcewardError:  # A declared repair may need cells that one side lacks.
            continue
        for name, origin in after.problem.plan.origins.items():
            if origin not in columns:
                continue
            opening = f"Column {name!r} changed abruptly at {settings.time} {time_name(date)}"
            if (needs := _needs_repair(after, name)) != _needs_repair(before, name):
                state = "has needed a repair" if needs else "has needed no repair"
                breaks.notes.append(f"{opening}, and {state} since.")
                breaks.since = date if breaks.since is None else max(breaks.since, date)
            elif name in after.suggested and name not in before.suggested:
                breaks.notes.append(f"{opening}. Its suggested repair is for the rows since.")
                breaks.findings.append(after.suggested[name])
            elif name in after.troubled and name not in {*before.troubled, *before.suggested}:
                breaks.notes.append(f"{opening}, and has looked broken since.")
                breaks.findings.append(Finding(name, "left", after.reasons[name], is_troubled=True))
    return breaks


def has_jumps(arriving: Domain, settings: Settings) -> bool:
    sample, times = arriving.sample, arriving.carried
    if sample is None or times is None:
        return False
    return bool(dates_of_jumps(sample, times, arriving.profile.schema, settings.time))


def _needs_repair(repairs: Repairs, name: Name) -> bool:
    problem = repairs.problem
    if name in problem.plan.declared:  # It is applied on both sides, but may fit only one.
        return problem.shifts.get(name, 0.0) < LEAST_JUMP and name in problem.plan.adapted
    return repairs.changes(name)


def dates_of_jumps(
    sample: Table, times: np.ndarray, schema: Schema, time: Name | None
) -> list[tuple[Any, set[Name]]]:
    order = np.argsort(times, kind="stable")[: np.count_nonzero(~np.isnan(times))]
    ordered, sample = times[order], sample.by_column()
    cuts = 1 + np.flatnonzero(ordered[1:] != ordered[:-1])
    cuts = cuts[(cuts >= FEWEST_ROWS) & (cuts <= len(order) - FEWEST_ROWS)]
    jumps: dict[int, dict[Name, float]] = {}
    for column in schema.columns[: MOST_COLUMNS if len(cuts) else 0]:
        if column.kind in ("number", "category") and column.name != time:
            bins = np.eye(LEVELS + 2)[_binned(sample, column)[order]]
            cut = _likeliest_cut(bins, cuts)
            jump = _moved(bins[:cut], bins[cut:])
            near = _moved(bins[max(cut - NEIGHBOURS, 0) : cut], bins[cut : cut + NEIGHBOURS])
            if jump > LEAST_JUMP and near > ABRUPT * jump:
                jumps.setdefault(cut, {})[column.name] = jump
    largest = sorted(jumps, key=lambda cut: -max(jumps[cut].values()))[:MOST_DATES]
    return [(ordered[cut], set(jumps[cut])) for cut in sorted(largest)]


def _binned(sample: Table, column: ColumnType) -> np.ndarray:
    """A small code for each cell. Missing ones have the last."""
    if column.kind == "category":
        codes = sample.column(column).codes.astype(np.intp)
        ranks = np.argsort(np.argsort(-np.bincount(codes + 1)[1:], kind="stable"))
        return np.append(np.minimum(ranks, LEVELS), LEVELS + 1)[codes]
    cells = sample.measured(column)
    known = np.sort(cells[np.isfinite(cells)])
    edges = np.unique(known[np.arange(1, BINS) * len(known) // BINS]) if len(known) else known
    # A value that fills a whole bin, such as a missing code, gets a bin of its own.
    bins = np.searchsorted(edges, cells, "left") + np.searchsorted(edges, cells, "right")
    return np.where(np.isnan(cells), LEVELS + 1, bins)


def _likeliest_cut(bins: np.ndarray, cuts: np.ndarray) -> int:
    from scipy.special import xlogy

    running = np.cumsum(bins, axis=0)
    sides = running[cuts - 1], running[-1] - running[cuts - 1]
    likelihood = sum(xlogy(s, s / s.sum(axis=1, keepdims=True)).sum(axis=1) for s in sides)
    return int(cuts[np.argmax(likelihood)])


def _moved(first: np.ndarray, second: np.ndarray) -> float:
    return float(np.abs(first.mean(axis=0) - second.mean(axis=0)).sum() / 2)

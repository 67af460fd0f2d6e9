"""Sites whose rows cannot be told apart, which are then examined together.

A small site gains the evidence of its family, and the search runs once for each kind of feed.
Sites are compared in all that the judge reads: values, ranges, grids, levels and relations.
"""

from collections.abc import Callable, Collection, Mapping, Sequence

import numpy as np
from scipy.special import ndtri

from sourceward._data import concatenate
from sourceward._data.column_profile import LARGEST, LevelProfile, NumberProfile, profile_numbers
from sourceward._data.domain import FEWEST_SAMPLED, Domain, rows_of
from sourceward._data.levels import positions
from sourceward._data.schema import ColumnType, Name
from sourceward._data.table import Table
from sourceward._data.table_profile import merge_tables
from sourceward._fit.problem import SHIFT_RISK
from sourceward._fit.repair.measures.relations import (
    MAX_WITNESSES,
    RIDGE,
    ROWS,
    column_means,
    encoded,
)
from sourceward._fit.repair.measures.writing import STEP_SLACK, decimal_step
from sourceward._value import Floats

COMPARED_ROWS, COMPARED_LEVELS = 100_000, 60


def families(
    source: Domain, sites: Mapping[str, Domain], ignored: Collection[Name]
) -> list[list[str]]:
    """Each begins with its largest site, which every other member is like."""
    names = sorted(sites, key=lambda name: -sites[name].profile.n_rows)
    schema = sites[names[0]].profile.schema
    columns = [
        c for c in schema.columns if c.kind in ("number", "category") and c.name not in ignored
    ]
    most = max(COMPARED_ROWS // len(names), FEWEST_SAMPLED)
    samples = [rows_of(sites[name], most) for name in names]
    sizes, rows = np.array([own.n_rows for own in samples]), concatenate(samples, schema)
    ends, agreement = np.cumsum(sizes)[:-1], _agreement(source, columns)
    moments = [np.array([_moments(agreement(own)) for own in samples])]
    for column in columns:
        summary = source.profile.by_name.get(column.name)
        traits = (_of_numbers if column.kind == "number" else _of_levels)(rows, column, summary)
        moments.append(np.array([_moments(own) for own in np.split(traits, ends)]))
    mean, variance = np.concatenate(moments, axis=2).transpose(1, 0, 2)
    bar = -ndtri(SHIFT_RISK / 2 / mean.shape[1])
    found: dict[int, list[str]] = {}
    for at, name in enumerate(names):
        heads = list(found)
        noise = 1 / sizes[at] + 1 / sizes[heads, None]
        # The smaller variance is used, so that a few strange cells in one of the two part them.
        spread = np.minimum(variance[at], variance[heads]) + noise / 2
        gaps = (np.abs(mean[heads] - mean[at]) / np.sqrt(spread * noise)).max(axis=1)
        found.setdefault(heads[gaps.argmin()] if (gaps < bar).any() else at, []).append(name)
    return list(found.values())


def joined(members: Sequence[Domain]) -> Domain:
    if len(members) == 1:
        return members[0]
    profile = merge_tables([member.profile for member in members])
    rows = concatenate([rows_of(member, ROWS) for member in members], profile.schema)
    return Domain(profile, rows, members[0].spellings)


def _moments(traits: Floats) -> tuple[Floats, Floats]:
    return traits.mean(axis=0), traits.var(axis=0)


def _agreement(source: Domain, columns: Sequence[ColumnType]) -> Callable[[Table], Floats]:
    """For each row, each column times what the others predict for it in the source."""
    kinds = source.profile.schema.features
    known = (c.name for c in columns if kinds.get(c.name) == c.kind)
    related = [name for name in known if source.profile[name].n_distinct][:MAX_WITNESSES]

    def scores(rows: Table) -> Floats:
        parts = (encoded(rows, name, source.profile) for name in related)
        return 2 * np.hstack([np.zeros((rows.n_rows, 1)), *parts])

    centre = column_means(old := scores(rows_of(source, ROWS)))
    old = np.nan_to_num(old - centre)
    precision = np.linalg.inv(old.T @ old / len(old) + RIDGE * np.eye(old.shape[1]))

    def agreement(rows: Table) -> Floats:
        new = np.nan_to_num(scores(rows) - centre)
        return np.asarray(new * (new - new @ precision / precision.diagonal()))

    return agreement


def _of_numbers(rows: Table, column: ColumnType, source: object) -> Floats:
    """Traits of each row that are about as large as a flag."""
    cells = rows.measured(column)
    is_missing = ~(np.abs(cells) <= LARGEST)
    cells = np.where(is_missing, 0, cells)
    ranks = profile_numbers(cells).ranks(cells)
    traits = [is_missing, cells == 0, ranks, np.abs(2 * ranks - 1), np.abs(4 * ranks % 2 - 1)]
    if isinstance(source, NumberProfile) and source.n_distinct:
        low, high = source.values[[0, -1]]
        width, step = (high - low) or 1.0, decimal_step(source) or 1.0
        beyond = np.where(is_missing, 0, cells - cells.clip(low, high)) / width
        traits += [beyond < 0, beyond > 0, np.abs(beyond) > 1, np.arcsinh(beyond)]
        traits.append(np.abs(cells / step - np.rint(cells / step)) > STEP_SLACK)
    return np.column_stack(traits).astype(np.float64)


def _of_levels(rows: Table, column: ColumnType, source: object) -> Floats:
    levels = rows.column(column)
    counts = np.bincount(levels.codes + 1, minlength=len(levels.names) + 1)[1:]
    common = [levels.names[at] for at in np.argsort(-counts, kind="stable")[:COMPARED_LEVELS]]
    places = levels.places(positions(common), -1, len(common))
    is_new = levels.places(source.position if isinstance(source, LevelProfile) else {}, -1, 0) < 0
    return np.c_[places[:, None] == np.arange(len(common) + 1), is_new].astype(np.float64)

"""A column of levels in both domains, and what says which of the source's each new one is.

A short list of whole numbers is read as levels too, since its numbers may be codes. A missing cell
is one more level on each side, which is None.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from sourceward._data.column_profile import LevelProfile, NumberProfile, distance, profile_levels
from sourceward._data.levels import Levels, factorize, level_name, positions
from sourceward._data.schema import Name
from sourceward._fit.repair.measures import Measures, names, stacked
from sourceward._fit.repair.measures.relations import Relations
from sourceward._value import Floats

# So few whole numbers may be a list of codes. Of a long list, only the commonest are paired.
FEW_VALUES, MOST_PAIRED = 12, 300
MOST_TRAITS = 8
# How far a level moves between domains anyway, as a share of the variety among levels.
DRIFTS = (0.001, 0.02, 0.2)
# Heavy tails, so that one trait that truly moved cannot outvote the rest.
_DEGREES = 4


def may_be_codes(old: NumberProfile, new: NumberProfile) -> bool:
    return all(p.whole and p.between is None and 1 < p.n_distinct <= FEW_VALUES for p in (old, new))


def as_levels(profile: NumberProfile) -> LevelProfile:
    levels = tuple(str(level_name(value)) for value in profile.values.tolist())
    return LevelProfile(levels, profile.weights, profile.missing)


@dataclass(frozen=True, eq=False)
class LevelColumn:
    """`rows` are the numbers of rows in the source and the target.

    Unknown levels that differ only in their spelling are one, which `spellings` gives for each.
    """

    name: Name
    source: LevelProfile
    target: LevelProfile
    rows: tuple[float, float]
    holds_numbers: bool = False
    spellings: Mapping[str, str] = field(default_factory=dict)

    @staticmethod
    def of(name: Name, old: LevelProfile, new: LevelProfile, rows: Any) -> "LevelColumn":
        firsts: dict[str, str] = {}
        unknown = (level for level in _commonest(new) if level not in old.position)
        spellings = {n: firsts.setdefault(names.spelling_key(n), n) for n in unknown}
        if len(firsts) < len(spellings):
            joined = Levels.of(np.arange(new.n_distinct), [spellings.get(n, n) for n in new.names])
            counted = profile_levels(joined, new.weights)
            new = LevelProfile(counted.names, counted.weights, new.missing, new.unlisted)
        return LevelColumn(name, old, new, rows, spellings=spellings)

    @cached_property
    def old(self) -> list[str]:
        return _commonest(self.source)

    @cached_property
    def new(self) -> list[str]:
        return _commonest(self.target)

    @cached_property
    def shares(self) -> tuple[Floats, Floats]:
        """Of all the rows, for `old` and for `new`, and then for missing cells."""
        return _shares(self.source, self.old), _shares(self.target, self.new)

    @cached_property
    def is_unknown(self) -> Any:
        return np.array([level not in self.source.position for level in self.new], bool)

    @cached_property
    def staying(self) -> Floats:
        """For each old level and for missing cells, the target's share under that name."""
        return _shares(self.target, self.old)

    @cached_property
    def likenesses(self) -> Measures:
        """Of `new` and `old`. Affixes are those that the unknown names share."""
        found = names.likenesses(self.new, self.old)
        if 1 < np.count_nonzero(self.is_unknown) < len(self.new):
            unknown = [level for level in self.new if level not in self.source.position]
            for name, own in names.likenesses(unknown, self.old).items():
                found[name][self.is_unknown] = own
        return found

    @cached_property
    def are_numerals(self) -> bool:
        return all(map(names.is_numeral, [*self.old, *self.new]))


def _commonest(profile: LevelProfile) -> list[str]:
    order = np.argsort(-profile.weights, kind="stable")[:MOST_PAIRED]
    return [profile.names[at] for at in order]


def _shares(profile: LevelProfile, levels: Sequence[str]) -> Floats:
    missing = profile.missing_share
    return np.append(profile.shares_of(levels) * (1 - missing), missing)


def column_measures(columns: Sequence[LevelColumn]) -> Measures:
    return stacked([_of_shares(column) | _of_names(column) for column in columns])


def _of_shares(column: LevelColumn) -> dict[str, float]:
    source, target = column.source, column.target
    (old, new), staying = column.shares, column.staying
    known = _shares(source, column.new)
    ordered = np.zeros((2, max(len(old), len(new))))
    ordered[0, : len(old)], ordered[1, : len(new)] = -np.sort(-old), -np.sort(-new)
    is_gone = staying[:-1] < old[:-1] / 10
    once = np.count_nonzero(source.shares * column.rows[0] < 1.5) / column.rows[0]
    unknown, gone = new[:-1] @ column.is_unknown, old[:-1] @ is_gone
    n_unknown = np.count_nonzero(column.is_unknown & (new[:-1] * column.rows[1] > 4))
    growth = new[-1] - old[-1]
    return {
        "shift": distance(source, target),
        "outside": unknown,
        "gone": gone,
        "turnover_gap": abs(unknown + growth - gone),
        "expected_unknown": once + source.unlisted / source.total,
        "n_unknown": n_unknown,
        "n_gone": np.count_nonzero(is_gone & (old[:-1] * column.rows[1] > 4)),
        "source_distinct": source.n_distinct,
        "target_distinct": target.n_distinct,
        "distinct_growth": np.log((target.n_distinct + 1) / (source.n_distinct + 1)),
        "source_cells": np.log1p(column.rows[0]),
        "target_cells": np.log1p(column.rows[1]),
        "source_missing": old[-1],
        "target_missing": new[-1],
        "missing_growth": growth,
        # It is small where the names have changed and nothing else has.
        "nameless_shift": np.abs(ordered[0] - ordered[1]).sum() / 2,
        "spike_growth": (new - known)[:-1].max(initial=0),
        "spike_usual": known[(new - known).argmax()],
        "largest_fall": (old - staying)[:-1].max(),
        "source_commonest": old[:-1].max(),
        "target_commonest": new[:-1].max(initial=0),
        "holds_numbers": column.holds_numbers,
        "are_numerals": column.are_numerals,
    }


def _of_names(column: LevelColumn) -> dict[str, float]:
    """Means over the rows that hold unknown levels. Really new ones are named as old ones were."""
    unknown = [level for level in column.new if level not in column.source.position]
    kinds = "restyled", "reshaped", "respelled", "missing_words", "length_change", "step_away"
    if not unknown:
        return dict.fromkeys(kinds, np.nan) | {"rewritten": 0.0}
    weights = column.shares[1][:-1][column.is_unknown]
    styles, shapes = ({*map(kind, column.old)} for kind in (names.style_of, names.shape_of))
    usual = np.mean(np.log1p([len(level) for level in column.old]))
    numbers = np.array([float(level) for level in column.old] if column.are_numerals else [np.nan])
    traits = (
        [names.style_of(level) not in styles for level in unknown],
        [names.shape_of(level) not in shapes for level in unknown],
        names.likeness(column.likenesses)[column.is_unknown].max(axis=1),
        [names.spelling_key(level) in names.MISSING_WORDS for level in unknown],
        np.abs(np.log1p([len(level) for level in unknown]) - usual),
        [np.log1p(np.abs(numbers - float(u if column.are_numerals else 0)).min()) for u in unknown],
    )
    found = dict(zip(kinds, np.array(traits, float) @ weights / weights.sum(), strict=True))
    return found | {"rewritten": found["reshaped"] * weights.sum()}


def level_cells(cells: Any) -> Levels:
    return cells if isinstance(cells, Levels) else factorize(cells)


def share_support(column: LevelColumn) -> Floats:
    """The log odds that each new level (a row) is each old one, going by their shares."""
    old, new = (np.maximum(s, 0.3 / n) for s, n in zip(column.shares, column.rows, strict=True))
    noise = 1 / (new[:, None] * column.rows[1]) + 1 / (old * column.rows[0])
    logs = np.log(old[column.shares[0] > 0])
    unrelated = _surprise(np.log(new[:, None]) - logs.mean(), 1 + logs.var() + noise)
    gaps = np.log(new[:, None] / old)
    kept, moved = (unrelated - _surprise(gaps, noise + variance) for variance in (0.02, 1.0))
    # A few shares can agree by chance, so only many show that the shares were kept.
    is_seen = column.shares[1] > 0
    odds = (kept.max(axis=1) - moved.max(axis=1))[is_seen].sum() / 2 - 3
    return np.logaddexp(kept + odds, moved) - np.logaddexp(odds, 0)


def trait_support(column: LevelColumn, relations: Relations) -> tuple[Floats, Floats, float]:
    """The same by the other columns; the squared distances; and the variety among old levels.

    A level's *traits* are the other columns' means over its rows, along the few directions in
    which the source's levels differ, as in Fisher's discriminant analysis.
    """
    shape = len(column.new) + 1, len(column.old) + 1
    if column.name not in relations:
        return np.zeros(shape), np.full(shape, np.nan), np.nan
    old, new = positions(column.old), positions(column.new)
    new |= {spelled: new[level] for spelled, level in column.spellings.items() if level in new}
    old_cells, new_cells = (
        level_cells(relations.cells(column.name, rows)) for rows in (relations.source_rows, None)
    )
    old_places = old_cells.places(old, -1, len(column.old))
    new_places = new_cells.places(new, -1, len(column.new))
    directions, real = _discriminants(relations, column.name, old_places, shape[1])
    if not len(real):
        return np.zeros(shape), np.full(shape, np.nan), 0.0
    scores = relations.source @ directions
    before, n_old = _means(scores, old_places, shape[1])
    within = (scores - before[old_places])[old_places >= 0].var(axis=0) + 1e-3
    variety = n_old @ before**2 / n_old.sum() * real
    found = []
    # By the target's own ranks, which survive a shift of the other columns; and by the source's,
    # which survive a change in the levels' shares.
    for view in (relations.target, relations.placed):
        after, n_new = _means(view @ directions, new_places, shape[0])
        noise = within / n_new[:, None, None]
        gaps = after[:, None] - before * real
        unrelated = _surprise(after[:, None], variety + noise).sum(axis=2)
        for drift in DRIFTS:
            variance = drift * variety + noise + within / n_old[:, None]
            found.append((unrelated - _surprise(gaps, variance).sum(axis=2), gaps))
    # Rare levels have vague traits, which fit anything, so they do not choose the view.
    prior = np.log(column.shares[0] + 1e-4)
    support, gaps = max(found, key=lambda own: column.shares[1] @ (own[0] + prior).max(axis=1))
    # A witness may be broken too, so no level is ruled out by its traits alone.
    support = np.where(support < 0, -2 * np.log1p(np.abs(support) / 2), support)
    distances = np.where(n_old < 1, np.nan, (gaps**2).sum(axis=2) / variety.sum())
    return np.where(n_old < 1, support.min(), support), distances, float(variety.sum())


def _discriminants(relations: Relations, name: Name, places: Any, size: int) -> tuple[Any, Any]:
    """Directions among the witnesses' scores, and the part of each one's variety that is real."""
    means, counts = _means(relations.source, places, size)
    precision, span = relations.fit.precision, relations.spans[name]
    means[:, span] = 0
    # The precision of the other columns alone, by Schur's complement.
    solved = precision @ means.T
    solved -= precision[:, span] @ np.linalg.pinv(precision[span, span]) @ solved[span]
    weights = np.sqrt(counts / counts.sum())
    variances, vectors = np.linalg.eigh(weights[:, None] * (means @ solved) * weights)
    chance = (np.sqrt(len(precision)) + np.sqrt(size)) ** 2 / counts.sum()
    kept = np.flatnonzero(variances > 1.5 * chance)[-MOST_TRAITS:]
    directions = solved @ (weights[:, None] * vectors[:, kept]) / np.sqrt(variances[kept])
    # Directions that were picked for their variety overstate it.
    return directions, 1 - chance / variances[kept] / 2 * (variances[kept] < 0.5)


def _surprise(gap: Floats, variance: Any) -> Floats:
    """The negative log density of a Student t distribution, up to a constant."""
    return (_DEGREES + 1) / 2 * np.log1p(gap**2 / (_DEGREES * variance)) + np.log(variance) / 2


def _means(matrix: Floats, places: Any, size: int) -> tuple[Floats, Floats]:
    """Over the rows at each place, and their number. A place of -1 is left out."""
    from scipy.sparse import csr_array

    rows = np.flatnonzero(places >= 0)
    counts = np.maximum(np.bincount(places[rows], minlength=size), 0.01)
    sums = csr_array((np.ones(len(rows)), (places[rows], rows)), (size, len(places))) @ matrix
    return sums / counts[:, None], counts

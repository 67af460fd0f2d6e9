"""A column that is absent from the target, while a spare one there holds its values.

This is asked before a fit can start, of profiles alone.
"""

import difflib
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from sourceward._data.column_profile import LevelProfile, chance_distance, distance
from sourceward._data.levels import names_a_number
from sourceward._data.schema import Name
from sourceward._data.table_profile import TableProfile, effective_rows
from sourceward._fit.repair.measures.levels import FEW_VALUES
from sourceward._fit.repair.measures.names import abbreviates, spelling_key

MOST_COMPARED = 5_000
# Names that begin with so many like letters share a word, as creatinine and creat_umol do.
STEM = 5
# A column lies within this distance of itself in a near population.
NEAR = 0.3


class Match(NamedTuple):
    origin: Name
    is_sure: bool


def other_names(
    source: TableProfile, target: TableProfile, absent: Sequence[Name], spare: Sequence[Name]
) -> dict[Name, Match | None]:
    if len(absent) * len(target.schema.features) > MOST_COMPARED:
        return {}
    found = {name: _match(source, target, name, spare) for name in absent}
    origins = [match.origin for match in found.values() if match]
    return {
        name: match and Match(match.origin, match.is_sure and origins.count(match.origin) == 1)
        for name, match in found.items()
    }


def _match(
    source: TableProfile, target: TableProfile, name: Name, spare: Sequence[Name]
) -> Match | None:
    """It is sure if no other column of the target, spare or not, is nearly as like it.

    Flags and short lists of codes all look alike, so theirs is never sure.
    """
    old = source[name]
    gaps = {other: _gap(old, target[other]) for other in target.schema.features}
    close = [other for other in spare if gaps[other] < NEAR]
    if not close:
        return next((Match(other, False) for other in spare if _are_alike(name, other)), None)
    best = min(close, key=lambda other: gaps[other] - NEAR / 2 * _are_alike(name, other))
    chance = chance_distance(old, effective_rows(source), effective_rows(target), 0.05)
    least = max(gaps[best], chance) + NEAR / 2
    is_alone = all(gap > least for other, gap in gaps.items() if other != best)
    has_words = (
        isinstance(old, LevelProfile)
        and old.n_distinct > 2
        and not all(map(names_a_number, old.names))
    )
    return Match(best, is_alone and (has_words or old.n_distinct > FEW_VALUES))


def _gap(old: Any, new: Any) -> float:
    if type(old) is not type(new) or old is None or min(old.n_distinct, new.n_distinct) < 2:
        return np.inf
    return distance(old, new)


def _are_alike(name: Name, other: Name) -> bool:
    short, long = sorted((spelling_key(str(name)), spelling_key(str(other))), key=len)
    is_near = difflib.SequenceMatcher(None, short, long).ratio() > 0.7
    return (
        is_near or abbreviates(short, long) or (len(short) >= STEM and long[:STEM] == short[:STEM])
    )

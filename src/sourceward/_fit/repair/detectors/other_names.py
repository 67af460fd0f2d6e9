"""A column that is absent from the target, while a spare one there holds its values.

This is asked before a fit can start, so it is no `Detector`.
"""

import difflib
from collections.abc import Sequence
from typing import Any, NamedTuple

from sourceward._data.column_profile import LevelProfile, NumberProfile
from sourceward._data.levels import names_a_number
from sourceward._data.schema import Name
from sourceward._data.table_profile import TableProfile, effective_rows
from sourceward._fit.repair.detectors.evidence import CLEAR, FEW_VALUES, NEAR
from sourceward._fit.repair.detectors.level_names import abbreviates
from sourceward._fit.repair.detectors.number_pair import NumberPair
from sourceward._fit.repair.detectors.spelling import spelling_key
from sourceward._fit.repair.detectors.swaps import fit_of_levels, fit_of_numbers

MOST_COMPARED = 5_000
# Names that begin with so many like letters share a word, as creatinine and creat_umol do.
STEM = 5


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
    old, rows = source[name], min(effective_rows(source), effective_rows(target))
    fits = {
        other: fit for other in target.schema.features if (fit := _fit(old, target[other], rows))
    }
    close = [other for other in spare if other in fits and fits[other][1] < NEAR]
    if not close:
        return next((Match(other, False) for other in spare if _are_alike(name, other)), None)
    best = min(close, key=lambda other: fits[other][0] - CLEAR * _are_alike(name, other))
    is_alone = all(
        cost > fits[best][0] + CLEAR for other, (cost, _) in fits.items() if other != best
    )
    has_words = (
        isinstance(old, LevelProfile)
        and old.n_distinct > 2
        and not all(map(names_a_number, old.names))
    )
    return Match(best, is_alone and (has_words or old.n_distinct > FEW_VALUES))


def _fit(old: Any, new: Any, rows: float) -> tuple[float, float] | None:
    """The surprise of one column as the other, and its misfit."""
    if type(old) is not type(new) or old is None or min(old.n_distinct, new.n_distinct) < 2:
        return None
    if isinstance(old, NumberProfile):
        pair = NumberPair.between(old, new, rows, rows)
        return fit_of_numbers(pair, pair)[:2]
    return fit_of_levels(old, new)[:2]


def _are_alike(name: Name, other: Name) -> bool:
    short, long = sorted((spelling_key(str(name)), spelling_key(str(other))), key=len)
    is_near = difflib.SequenceMatcher(None, short, long).ratio() > 0.7
    return (
        is_near or abbreviates(short, long) or (len(short) >= STEM and long[:STEM] == short[:STEM])
    )

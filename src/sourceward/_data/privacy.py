"""What may be saved of a domain. Files and reports are shared, so they must name nobody.

A level is saved by name only if many rows hold it, and never if it has the form of an e-mail
address or a long code. A long whole number may be an amount or a person's number, so its column
is saved as a distribution between round numbers.
"""

import re
from collections.abc import Collection, Iterable, Sequence
from typing import Any

import numpy as np
from msgspec.structs import replace

from sourceward._data.column_profile import LevelProfile, NumberProfile, merge_numbers
from sourceward._data.schema import ColumnType, Name
from sourceward._data.table_profile import TableProfile
from sourceward._value import Floats

# A value of at most FEW_ROWS rows is rare. A column of mostly rare values identifies people.
FEW_ROWS, FEWEST_VALUES = 5, 20
# Numbers under RECORD_NUMBER are never private. From PERSONAL_NUMBER up, any rare one is.
RECORD_NUMBER, PERSONAL_NUMBER, LARGEST_INTEGER = 10**4, 10**6, 2**64
# Numbers that fill this share of their range are serial, so any in that range may be someone's.
DENSE = 0.01
KEPT_DIGITS = 3
# The weight of a knot that is no row's value, as a share of the column's.
TOKEN_WEIGHT = 1e-15

NAMES_NOBODY = re.compile(r"True|False|-?\d{1,4}(\.\d+)?(e-\d+)?|")
_ADDRESS = re.compile(r"[^\s@]@[^\s@]+\.\w")
_BARE_RUN = re.compile(r"[+(]*(?:\d[ ().-]{0,2}){9,}")
# Among other text, a point joins digits only in threes. Any other is of a fraction or a version.
_FRACTION = re.compile(r"(?<=\d)\.\d{4,}")
_RUN = re.compile(r"(?:\d(?:[ ()-]{1,2}|\.(?=\d{3}))?){9,}")

_YEAR, _MONTH, _DAY = r"(19|20)\d\d", r"(0?[1-9]|1[0-2])", r"(0?[1-9]|[12]\d|3[01])"
_DATE = (
    rf"({_YEAR}[ .-]{_MONTH}([ .-]{_DAY})?|{_DAY}[ .-]{_DAY}[ .-]{_YEAR}"
    rf"|{_YEAR}(0[1-9]|1[0-2])([0-3]\d)?)"
)
# A run ends at a colon, so it takes in two digits of a time beside it.
_DATES = re.compile(rf"(\d\d )?{_DATE}([ -]+{_DATE}| \d\d?)?")
_ROUND = r"(0|[1-9]\d{0,3}(0+[01]|99+))"
_BOUNDS = re.compile(rf"{_ROUND}(-{_ROUND})?")


class Privacy:
    """Which levels of some domains may be saved. `declared` ones are the user's own words.

    The `coded` columns are known to hold many long codes or numbers, if only a few in these rows.
    """

    def __init__(
        self,
        profiles: Sequence[TableProfile],
        declared: Iterable[str] = (),
        coded: Collection[Name] = (),
    ) -> None:
        self._public, self._profiles = set(declared), profiles
        # A person's number stays one in a domain that holds few of them.
        self._coded = {*coded, *(n for own in profiles for n in coded_columns(own, "number"))}
        by_column: dict[Name, list[tuple[LevelProfile, float]]] = {}
        for profile in profiles:
            for name, summary in profile.by_name.items():
                if isinstance(summary, LevelProfile) and name in profile.schema.types:
                    by_column.setdefault(name, []).append((summary, few_rows(profile)))
        for name, summaries in by_column.items():
            self._public |= _common_levels(summaries, name in coded)

    def allows(self, level: str) -> bool:
        return level in self._public or bool(NAMES_NOBODY.fullmatch(level))

    def hidden_numbers(self, name: Name) -> set[float]:
        """The values of a number column that may not be saved, from all the domains."""
        return {
            value
            for profile in self._profiles
            if profile.schema.features.get(name) == "number" and not _is_small(profile[name])
            for value in profile[name]
            .values[private_numbers(profile[name], few_rows(profile), name in self._coded)]
            .tolist()
        }

    def shown(self, profile: TableProfile) -> TableProfile:
        """With what may be saved of each column. Other levels count as `unlisted`."""
        summaries = (self.summary(profile, name) for name in profile.schema.features)
        return replace(profile, summaries=tuple(summaries))

    def summary(self, profile: TableProfile, name: Name) -> Any:
        summary = profile[name]
        if profile.schema.features[name] == "number":
            return blurred(summary, few_rows(profile), name in self._coded)
        if not isinstance(summary, LevelProfile) or name not in profile.schema.types:
            return summary
        is_hidden = np.array([not self.allows(level) for level in summary.names], bool)
        unlisted = summary.unlisted + float(summary.weights[is_hidden].sum())
        return (
            replace(summary.without(is_hidden), unlisted=unlisted) if is_hidden.any() else summary
        )

    def dtype(self, column: ColumnType, held: Collection[str]) -> ColumnType:
        """A categorical dtype lists levels too, even those of rows that are not here.

        A few that are not `held` by any row are taken for the rest of a scale, and stay.
        """
        hidden = [level for level in column.levels or () if not self.allows(level)]
        is_few = len(hidden) < FEWEST_VALUES
        if is_few and not any(level in held for level in hidden) and not identifiers(hidden):
            return column
        return replace(column, levels=tuple(filter(self.allows, column.levels or ())))


def without_private_values(profile: TableProfile) -> TableProfile:
    privacy = Privacy([profile])
    columns = tuple(
        privacy.dtype(column, getattr(profile.by_name.get(column.name), "position", ()))
        for column in profile.schema.columns
    )
    return replace(privacy.shown(profile), schema=replace(profile.schema, columns=columns))


def coded_columns(profile: TableProfile, kind: str | None = None) -> frozenset[Name]:
    """Those that hold so many long codes or numbers that none is saved."""

    def count(name: Name, summary: Any) -> int:
        if profile.schema.features[name] == "number":
            return 0 if _is_small(summary) else int(np.sum(private_numbers(summary, 0.0)))
        is_levels = isinstance(summary, LevelProfile)
        return len(identifiers(summary.names, FEWEST_VALUES)) if is_levels else 0

    names = (name for name, own in profile.schema.features.items() if kind in (None, own))
    return frozenset(name for name in names if count(name, profile[name]) >= FEWEST_VALUES)


def few_rows(profile: TableProfile) -> float:
    """The weight of `FEW_ROWS` average rows."""
    return FEW_ROWS * profile.weight / max(profile.n_rows, 1) * (1 + 1e-9)


def _common_levels(summaries: Sequence[tuple[LevelProfile, float]], is_coded: bool) -> set[str]:
    """Of one column, in any of its domains; or none, if it names people."""
    common = {n for s, few in summaries for n, w in zip(s.names, s.weights, strict=True) if w > few}
    weights: dict[str, float] = {}
    for summary, few in summaries:
        for name, weight in zip(summary.names, summary.weights / (few or 1), strict=True):
            weights[name] = weights.get(name, 0.0) + weight
    is_rare = np.array([name not in common for name in weights], bool)
    if _is_mostly_rare(np.array([*weights.values()]), is_rare):
        return set()
    return common - identifiers(weights, 1 if is_coded else FEWEST_VALUES)


def _is_mostly_rare(weights: Floats, is_rare: Any) -> bool:
    """The commonest value is set aside, since it may stand for all the unknown ones."""
    if np.count_nonzero(is_rare) < FEWEST_VALUES:
        return False
    return bool(weights[is_rare].sum() > (weights.sum() - weights.max()) / 2)


def private_numbers(summary: NumberProfile, few: float, is_coded: bool = False) -> Any:
    """Which of its values could be a person's number."""
    values = summary.values
    if _is_small(summary):
        return np.zeros(len(values), bool)
    sizes, is_rare = np.abs(values), summary.weights <= few
    is_long = (sizes >= RECORD_NUMBER) & (sizes < LARGEST_INTEGER) & (values == np.rint(values))
    is_personal = is_long & (sizes >= PERSONAL_NUMBER)
    is_private = is_personal & (is_rare | (is_coded or is_personal.sum() >= FEWEST_VALUES))
    is_private |= is_long & is_rare & _is_mostly_rare(summary.weights, is_rare & is_long)
    for at in np.flatnonzero(is_private & ~is_rare):  # Such as 99999999, for an unknown one.
        is_private[at] = len(set(f"{sizes[at]:.0f}")) > 1
    own = values[is_private]
    is_round = len(own) and np.mean(own % _steps(own, np.inf) == 0) > 0.5
    return is_private & ~is_round if is_round else is_private


def _is_small(summary: NumberProfile) -> bool:
    values = summary.values
    return not len(values) or bool(values[0] > -RECORD_NUMBER and values[-1] < RECORD_NUMBER)


def is_counted_out(summary: Any) -> bool:
    """Whether it is of long numbers that are given out in turn, as customers' are."""
    if not isinstance(summary, NumberProfile) or summary.n_distinct < 2:
        return False
    if summary.n_distinct == 2:
        return not len(real_values(summary))
    if not summary.whole or summary.values[-1] < PERSONAL_NUMBER:
        return False
    low, high = summary.quantiles(np.array([0.25, 0.75]))
    inside = (low <= summary.values) & (summary.values <= high)
    distinct = inside.sum() + summary.gaps[inside].sum() / np.median(
        summary.weights[inside] + 1e-300
    )
    is_many = len(real_values(summary)) >= FEWEST_VALUES
    return bool(is_many and low >= PERSONAL_NUMBER and 0 < DENSE * (high - low) <= distinct)


def real_values(summary: NumberProfile) -> Floats:
    """Those that some row holds, and that are not only knots of its distribution."""
    return summary.values[summary.weights > 1e3 * TOKEN_WEIGHT * summary.total]


def blurred(summary: NumberProfile, few: float, is_coded: bool) -> NumberProfile:
    """The same distribution, at round numbers in place of the private ones."""
    if _is_small(summary):
        return summary
    is_private = private_numbers(summary, few, is_coded)
    if is_counted_out(summary) and summary.n_distinct > 2:
        ends = summary.values[[0, -1]]
        return _between(_outside(ends, _steps(ends, np.inf) * 10), np.arange(2.0), summary)
    if not is_private.any():
        return summary
    private = replace(summary.without(~is_private), missing=0.0)
    values = private.values
    spread = private.spread or np.inf
    inner = values[FEW_ROWS - 1 : -FEW_ROWS : FEW_ROWS]
    knots = np.unique(np.round(inner / _steps(inner, spread)) * _steps(inner, spread))
    # A round number that is also someone's says nothing of them, but would look as if it did.
    is_held = np.isin(knots, values)
    knots = knots[~is_held] if is_held.sum() < len(knots) / 2 else knots
    low, high = _outside(values[[0, -1]], _steps(values[[0, -1]], spread))
    knots = np.r_[low, knots[(low < knots) & (knots < high)], high]
    hidden = _between(knots, private.ranks(knots), private)
    # What lies between the kept values of a compressed summary goes with the private ones.
    rest = replace(summary.without(is_private), between=None)
    scale = (summary.total - rest.total) / hidden.total
    hidden = replace(hidden, weights=hidden.weights * scale, between=hidden.gaps * scale)
    return replace(merge_numbers([hidden, rest]), whole=summary.whole)


def _between(knots: Floats, ranks: Floats, summary: NumberProfile) -> NumberProfile:
    weights = np.full(len(knots), summary.total * TOKEN_WEIGHT)  # Weights must be positive.
    gaps = np.diff(ranks, prepend=0) * summary.total
    return NumberProfile(knots, weights, summary.missing, summary.whole, gaps)


def _steps(values: Floats, spread: float) -> Floats:
    """Of `KEPT_DIGITS` digits of each value, or of the spread if that is less."""
    sizes = np.maximum(np.minimum(np.abs(values), spread), 10.0**KEPT_DIGITS)
    return 10 ** (np.floor(np.log10(sizes)) + 1 - KEPT_DIGITS)


def _outside(ends: Floats, steps: Floats) -> Floats:
    """The nearest round numbers beyond the lowest and the highest."""
    return np.array([np.ceil(ends[0] / steps[0]) - 1, np.floor(ends[1] / steps[1]) + 1]) * steps


def identifiers(levels: Iterable[str], fewest_codes: int = 1) -> set[str]:
    """Of one column: its e-mail addresses, and its long codes if it has so many.

    Dates and round bounds are no codes. Among codes they are taken for more, as 100000001 is.
    """
    levels = list(levels)
    runs = {level: own for level in levels if (own := _long_runs(level))}
    n_codes = sum(not all(map(_is_ordinary, own)) for own in runs.values())
    return {*filter(_ADDRESS.search, levels), *(runs if n_codes >= fewest_codes else ())}


def neutral_names(names: Sequence[str], private: Collection[str], word: str) -> list[str]:
    """For a report. A private one is called by its place among all, in a form that sorts."""
    width = len(str(len(names)))
    return [f"({word} {at:0{width}})" if n in private else n for at, n in enumerate(names, 1)]


def _long_runs(level: str) -> list[str]:
    """Those of nine digits or more."""
    if len(level) < 9 or NAMES_NOBODY.fullmatch(level):
        return []
    return [level] if _BARE_RUN.fullmatch(level) else _RUN.findall(_FRACTION.sub("_", level))


def _is_ordinary(run: str) -> bool:
    run = run.strip("+() .-")
    return bool(_DATES.fullmatch(run) or _BOUNDS.fullmatch(re.sub(r"[ .]", "", run)))

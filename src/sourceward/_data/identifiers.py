"""Levels that name someone by their form alone, however many rows hold them."""

import re
from collections.abc import Collection, Iterable, Sequence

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

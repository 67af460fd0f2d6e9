"""Numbers that are written in text, with separators, signs and units.

A cell is cut into its first number and its *form*: all the rest, with # in the number's place, as
in "-$#" or "#kg". Only known forms are read, so whatever is left over makes a cell unreadable, and
is never dropped. SQL cuts a cell by the same steps.
"""

import re
from collections.abc import Iterator
from functools import cache
from typing import Literal

Decimal = Literal["point", "comma"]

MARKS: dict[Decimal, str] = {"point": ".", "comma": ","}
# Each of the first characters is taken for the one at its place in the second.
LOOKALIKES = "\t\n\r\u00a0\u202f\u2009\u2212\u2010\u2011\u2013\u2014’", "      -----'"
BEFORE_A_NUMBER = "[^0-9]*"
_PLAINER = str.maketrans(*LOOKALIKES)


def separators(decimal: Decimal) -> str:
    """What may stand between groups of digits."""
    return " '" + ("," if decimal == "point" else ".")


def number_pattern(decimal: Decimal, group: str = "(?:") -> str:
    """Groups of two are the Indian way. POSIX's longest match is also the first that Perl finds."""
    gap, fraction = f"[{separators(decimal)}]", f"{group}[{MARKS[decimal]}][0-9]+)?"
    grouped = f"[1-9][0-9]?[0-9]?{group}{gap}[0-9][0-9][0-9]?)*{gap}[0-9][0-9][0-9]{fraction}"
    return f"{grouped}|[0-9]+{fraction}{group}e[+-]?[0-9][0-9]?)?"


def doubtful_pattern(marks: str) -> str:
    """Digits in which one of these marks could be the decimal one, or separate thousands."""
    return f"[1-9][0-9]?[0-9]?[{marks}][0-9][0-9][0-9]"


def is_doubtful(text: str, decimal: Decimal, marks: str) -> bool:
    found = _compiled(decimal)[0].match(plainer(text))
    return bool(found and re.fullmatch(doubtful_pattern(marks), found[2]))


def with_leading_zeros(decimal: Decimal) -> list[tuple[str, str]]:
    """Replacements that make .5 a number, but leave Rs.5 alone."""
    return [(f"{lead}{MARKS[decimal]}", f"{lead}0{MARKS[decimal]}") for lead in " -$"]


def plainer(text: str) -> str:
    return text.lower().translate(_PLAINER)


def cut(text: str, decimal: Decimal) -> tuple[float, str] | None:
    """The number without its sign, and the form. None if there is no digit."""
    pattern, to_float, replacements = _compiled(decimal)
    text = f" {plainer(text)}"
    for written, whole in replacements:
        text = text.replace(written, whole)
    if found := pattern.match(text):
        form = f"{found[1]}#{text[found.end() :]}".replace(" ", "")
        return float(found[2].translate(to_float)), form
    return None


@cache
def _compiled(
    decimal: Decimal,
) -> tuple[re.Pattern[str], dict[int, int | None], list[tuple[str, str]]]:
    pattern = re.compile(f"({BEFORE_A_NUMBER})({number_pattern(decimal)})")
    to_float = str.maketrans(MARKS[decimal], ".", separators(decimal))
    return pattern, to_float, with_leading_zeros(decimal)


def forms_of(unit: str) -> Iterator[tuple[str, int]]:
    """With the sign of each. A unit stands before or after its number, or around it, as in $5k."""
    places = {0, len(unit)} | ({1} if unit[:1] and not unit[0].isalnum() else set())
    for before, after in ((unit[:at], unit[at:]) for at in sorted(places)):
        yield from ((f"{sign}{before}#{after}", 1) for sign in ("", "+"))
        negatives = "-{}#{}", "{}-#{}", "({}#{})", "{}(#{})", "{}#{}-"
        yield from ((form.format(before, after), -1) for form in negatives)


def unit_in(form: str) -> str:
    """What is left of a form without its sign. It is no unit unless `forms_of` gives that form."""
    before, _, after = form.partition("#")
    if "(" in before:
        return before.replace("(", "", 1) + after.removesuffix(")")
    if before.strip("+-") != before:
        return before.strip("+-") + after
    return before + after.removesuffix("-")


def unit_key(unit: str) -> str:
    return plainer(unit).replace(" ", "")

"""Units that are written down, in a column's name or in its cells.

pint alone would take C for a coulomb and F for a farad, and would find a unit in most words of a
header. So a header is read by a list of spellings, of which the short ones need a word to go with.
"""

import re
from functools import lru_cache
from itertools import product
from typing import NamedTuple

from sourceward._fit.repair import units
from sourceward._fit.repair.units import UNITS, Conversion, conversion, is_known_to_pint, words_of

# Several units stand for a spelling that may mean any of them.
Units = tuple[str, ...]

_GALLONS = "US gallons", "imperial gallons"
_SPELLINGS: dict[str, str | Units] = {
    "mm millimeters": "millimetres", "cm centimeters": "centimetres", "meters": "metres",
    "km kms kilometers": "kilometres", "inch": "inches", "ft": "feet", "yd yds": "yards",
    "nmi": "nautical miles", "mg": "milligrams", "kg kgs kilos": "kilograms", "oz": "ounces",
    "lb lbs": "pounds", "ml cc cm3 cm³": "millilitres", "liters ltr": "litres",
    "gal gallons": _GALLONS, "cuin": "cubic inches", "sqft ft2 ft²": "square feet",
    "sqm m² squaremeters": "square metres", "mps": "m/s", "kmh kph kmph km/hr": "km/h",
    "mph mi/h": "miles per hour", "kt kts": "knots", "degc °c ℃ centigrade": "Celsius",
    "degf °f ℉": "Fahrenheit", "kelvin": "kelvins", "hpa mbar millibars": "hectopascals",
    "kpa": "kilopascals", "inhg": "inches of mercury", "kw": "kilowatts", "hp bhp": "horsepower",
    "kj": "kilojoules", "kcal": "kilocalories", "kwh": "kilowatt hours",
    "msec millis": "milliseconds", "secs": "seconds", "mins": "minutes", "hrs": "hours",
    "wks": "weeks", "mths": "months", "yrs": "years", "mgdl": "mg/dL", "gdl": "g/dL",
    "mmoll": "mmol/L", "umol/l umoll": "µmol/L", "mpg milespergallon": units.MPG,
    "kmpl km/l": "kilometres per litre", "l/100km l100km lper100km": "litres per 100 km",
    "% pct": "percent",
}  # fmt: skip
_SPAN = r"duration|elapsed|tenure|\b(age|term)\b"
# In a header, outside brackets, these are units only at its end and after a word for the quantity.
_SHORT: list[tuple[str, str, str]] = [
    ("c", "Celsius", units.TEMPERATURE), ("f", "Fahrenheit", units.TEMPERATURE),
    ("k", "kelvins", units.TEMPERATURE), ("in", "inches", units.RAIN),
    ("in", "inches of mercury", units.PRESSURE), ("pa", "pascals", units.PRESSURE),
    ("bar bars", "bar", units.PRESSURE), ("mb", "hectopascals", units.PRESSURE),
    ("m", "metres", f"{units.ALTITUDE}|{units.RAIN}|dist"), ("mi mile", "miles", units.DISTANCE),
    ("ms", "milliseconds", "duration|elapsed|time|latency|delay"), ("ms", "m/s", units.SPEED),
    ("kn knot", "knots", units.SPEED), ("g gram", "grams", units.WEIGHT),
    ("pound", "pounds", units.WEIGHT), ("t tonne", "tonnes", units.WEIGHT),
    ("l litre liter", "litres", "volume|capacity|displ"), ("w", "watts", "power"),
    ("m2", "square metres", "area|size"), ("ha", "hectares", "area|size"),
    ("s sec", "seconds", "duration|elapsed|time|delay"), ("min", "minutes", "duration|elapsed"),
    ("h hr hour", "hours", "duration|elapsed"), ("d day", "days", _SPAN),
    ("wk week", "weeks", _SPAN), ("mo month", "months", _SPAN),
    ("y yr year", "years", _SPAN),
]  # fmt: skip


def _key(spelling: str) -> str:
    return re.sub(r"[\s_.]+", "", spelling.casefold()).replace("º", "°")


_PLAIN: dict[str, Units] = {
    _key(unit): (unit,) for unit in UNITS if unit not in ("bar", "fractions")
}
_PLAIN |= {
    _key(spelling): (unit,) if isinstance(unit, str) else unit
    for spellings, unit in _SPELLINGS.items()
    for spelling in spellings.split()
}
_LONGEST = max(map(len, _PLAIN))


class Stated(NamedTuple):
    """A column's units in the source and in the target. Either is empty if nothing states it."""

    source: Units = ()
    target: Units = ()

    @property
    def conversions(self) -> tuple[Conversion, ...]:
        """Those that agree with what is stated, other than one that changes nothing."""
        return _conversions(self) if any(self) else ()


UNSTATED = Stated()


@lru_cache(maxsize=1_024)
def _conversions(stated: Stated) -> tuple[Conversion, ...]:
    found = (conversion(*pair) for pair in product(stated.target or UNITS, stated.source or UNITS))
    return tuple(c for c in found if c and (c.scale != 1 or c.offset or c.is_reciprocal))


def units_of_cells(text: str, column: object = "") -> Units:
    """`text` stands beside the numbers. The column's name settles one such as "in"."""
    if found := _PLAIN.get(key := _key(text)):
        return found
    short = [(unit, quantity) for spellings, unit, quantity in _SHORT if key in spellings.split()]
    fitting = [unit for unit, quantity in short if units.measures(str(column), quantity)]
    # 300K may be thousands and 16 MB megabytes, so those need the name to bear them out.
    if fitting or (short and key not in ("k", "mb")):
        return (fitting[0] if fitting else short[0][0],)
    return (text,) if len(text) > 1 and is_known_to_pint(text) else ()


@lru_cache(maxsize=16_384)
def header_units(name: object) -> tuple[Units, str]:
    """The units that a column's name states, and the name without them."""
    if not isinstance(name, str):
        return (), str(name)
    if bracket := re.search(r"[(\[]\s*(?:in\s+)?([^()\[\]]{1,24}?)\s*[)\]]\s*$", name):
        rest = name[: bracket.start()]
        if bracket[0] == "(s)" and not _short_unit("s", rest):  # It may only be a plural.
            return (), name
        return (found, rest) if (found := units_of_cells(bracket[1], rest)) else ((), name)
    name = name.rstrip(" _.")
    for start in range(max(len(name) - 2 * _LONGEST, 0), len(name)):
        rest, ending = name[:start], name[start:]
        if ending[0] in " _." or not _is_parted(name, start):
            continue
        if found := _PLAIN.get(_key(ending)) or _short_unit(_key(ending), rest):
            # In spend_30_days the days are a window, and in cost_per_km no distance is held.
            is_window = re.search(r"(\d|\b(per|last|past))$", " ".join(words_of(rest)))
            if is_window or rest.rstrip().endswith("/"):
                return (), name
            return found, re.sub(r"(?i)[\W_]+in[\W_]+$", "", rest)
    return (), name


def _is_parted(name: str, at: int) -> bool:
    """Whether a word starts there, or a unit such as hPa is glued on by its capital."""
    if not at or not (name[at - 1].isalpha() and name[at].isalpha()):
        return True
    return name[at - 1].islower() and bool(re.match(r"[hk]?[A-Z]", name[at:]))


def _short_unit(key: str, rest: str) -> Units:
    options = ((unit, quantity) for own, unit, quantity in _SHORT if key in own.split())
    return next(((unit,) for unit, quantity in options if units.measures(rest, quantity)), ())


def stated(name: object, origin: object, cells: Units = ()) -> Stated:
    """A header that is the model's own may just have been copied, so it states nothing new."""
    is_copied = _key(str(origin)) == _key(str(name))
    return Stated(header_units(name)[0], cells or (() if is_copied else header_units(origin)[0]))

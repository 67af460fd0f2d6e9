"""Changes of units. pint gives the constants, and this says which units feeds are likely to mix."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache, lru_cache
from typing import Any

# What sentences call each unit, and what pint does. Any other unit goes by pint's name for it.
UNITS = {
    "millimetres": "mm", "centimetres": "cm", "metres": "m", "kilometres": "km", "inches": "inch",
    "feet": "foot", "yards": "yard", "miles": "mile", "nautical miles": "nautical_mile",
    "milligrams": "mg", "grams": "g", "kilograms": "kg", "tonnes": "tonne", "ounces": "ounce",
    "pounds": "pound", "millilitres": "ml", "litres": "liter", "US gallons": "gallon",
    "imperial gallons": "imperial_gallon", "cubic inches": "inch**3", "square feet": "foot**2",
    "square metres": "m**2", "acres": "foot**2 * 43560", "hectares": "hectare",
    "m/s": "m/s", "km/h": "km/hour", "miles per hour": "mph", "knots": "knot",
    "Celsius": "degC", "Fahrenheit": "degF", "kelvins": "kelvin",
    "pascals": "Pa", "hectopascals": "hPa", "kilopascals": "kPa", "bar": "bar", "psi": "psi",
    "mmHg": "mmHg", "inches of mercury": "inHg",
    "watts": "W", "kilowatts": "kW", "horsepower": "hp",
    "kilojoules": "kJ", "kilocalories": "kcal", "kilowatt hours": "kWh",
    "milliseconds": "ms", "seconds": "s", "minutes": "minute", "hours": "hour", "days": "day",
    "weeks": "week", "months": "month", "years": "year",
    "mg/dL": "mg/dl", "g/dL": "g/dl", "mg/L": "mg/l", "g/L": "g/l",
    "mmol/L": "mmol/l", "µmol/L": "umol/l",
    "US miles per gallon": "mile/gallon", "imperial miles per gallon": "mile/imperial_gallon",
    "kilometres per litre": "km/l", "litres per 100 km": "l/km/100",
    "percent": "percent", "fractions": "dimensionless",
}  # fmt: skip

MPG = "US miles per gallon", "imperial miles per gallon"
_FUEL = *MPG, "kilometres per litre", "litres per 100 km"

# Words in a column's name that show what it measures.
LENGTH = r"height|length|width|depth|diameter|waist|size|\b(ht|cm|mm|in|inch(es)?)\b"
RAIN = rf"rain|precip|snow|{LENGTH}"
ALTITUDE = r"height|length|depth|altitude|elevation|\b(ft|feet|m)\b"
DISTANCE = r"dist|mile|odometer|speed|wind|\b(km|kph|mph|knots?)\b"
SPEED = "speed|wind|velocity"
WEIGHT = r"weight|mass|\b(wt|kgs?|lbs?|g|oz)\b"
PRESSURE = r"pressure|\b(psi|bar|[hk]pa|mmhg)\b"
TEMPERATURE = r"temperature|dew|\b(temp|tm(in|ax))"
TIME = r"duration|elapsed|tenure|time|second|minute|hour|day|week|month|year|\bage\b"
_ECONOMY = r"fuel|consum|econom|\b(mpg|kmpl)\b"

# These are tried on every column, whether or not anything says what its units are.
_TEMPERATURES = [("Fahrenheit", "Celsius", TEMPERATURE), ("kelvins", "Celsius", TEMPERATURE)]
_PAIRS = [
    ("centimetres", "inches", LENGTH), ("millimetres", "inches", RAIN),
    ("centimetres", "feet", LENGTH), ("feet", "metres", ALTITUDE),
    ("kilometres", "miles", DISTANCE), ("kilometres", "nautical miles", DISTANCE),
    ("pounds", "kilograms", WEIGHT), ("grams", "ounces", WEIGHT),
    ("litres", "US gallons", "volume|fuel|lit(re|er)|gallon"),
    ("miles per hour", "m/s", SPEED), ("knots", "m/s", SPEED), ("km/h", "m/s", SPEED),
    ("square feet", "square metres", r"area|size|\b(sq|sqft|sqm)\b"),
    ("acres", "hectares", "area|acre|hectare"),
    ("horsepower", "kilowatts", r"power|\b(b?hp|kw)\b"),
    ("kilojoules", "kilocalories", "energy|calorie|kcal"),
    ("hectopascals", "inches of mercury", PRESSURE), ("mmHg", "kilopascals", PRESSURE),
    ("hectopascals", "mmHg", PRESSURE), ("psi", "bar", PRESSURE), ("kilopascals", "psi", PRESSURE),
]  # fmt: skip
# Each of these factors has several meanings, so sentences name none.
_SIZE = r"size|byte|memory|\b[kmg]b\b"
_UNNAMED = [
    ("days", "weeks", TIME), ("months", "years", TIME), ("hours", "days", TIME),
    ("seconds", "minutes", TIME), ("days", "common_year", TIME), ("seconds", "hours", TIME),
    ("seconds", "days", TIME), ("byte", "KiB", _SIZE), ("byte", "MiB", _SIZE),
]  # fmt: skip
# These depend on a substance's molar mass, which pint does not know.
_SUBSTANCES = [
    (17.1, ("µmol/L of bilirubin", "mg/dL"), r"bili"),
    (18.0, ("mg/dL of glucose", "mmol/L"), r"gluc|sugar"),
    (38.67, ("mg/dL of cholesterol", "mmol/L"), r"chol|\b[hl]dl\b"),
    (88.4, ("µmol/L of creatinine", "mg/dL"), r"creat(inine|\b)"),
]
_ANY_QUANTITY = "|".join(
    dict.fromkeys(own[2] for own in (*_TEMPERATURES, *_PAIRS, *_UNNAMED, *_SUBSTANCES))
)


@dataclass(frozen=True)
class Conversion:
    """target = scale * source + offset. `units` are the target's, then the source's.

    If it `is_reciprocal`, the target is `scale` over the source, and the source over the target.
    """

    scale: float
    offset: float = 0.0
    units: tuple[str, str] | None = None
    quantity: str = ""
    is_reciprocal: bool = False

    def __call__(self, source: Any) -> Any:
        return self.scale / source if self.is_reciprocal else source * self.scale + self.offset

    def suits(self, column: object) -> bool:
        """Whether the column's name says that it measures what these units do."""
        return bool(self.quantity) and measures(str(column), self.quantity)

    def inverse(self) -> "Conversion":
        units = self.units and (self.units[1], self.units[0])
        if self.is_reciprocal:
            return Conversion(self.scale, 0.0, units, self.quantity, True)
        return Conversion(1 / self.scale, 0.0 - self.offset / self.scale, units, self.quantity)


def words_of(name: object) -> list[str]:
    """In lower case, however they were joined: maxHRValue2 has max, hr, value and 2."""
    parted = re.sub(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})", " ", str(name))
    return re.findall(r"[^\W\d_]+|\d+", parted.casefold())


@lru_cache(maxsize=4_096)
def measures(column: str, quantity: str) -> bool:
    return bool(re.search(quantity, " ".join(words_of(column))))


@cache
def _registry() -> Any:
    import pint

    return pint.UnitRegistry()


@lru_cache(maxsize=1_024)
def _quantity(unit: str) -> Any:
    return _registry()(UNITS.get(unit, unit))


def is_known_to_pint(text: str) -> bool:
    """Only plain products and ratios are put to its parser, which would also do arithmetic."""
    if not re.fullmatch(r"[^\W\d]{1,20}[²³]?([/·][^\W\d]{1,20}[²³]?){0,2}", text):
        return False
    try:
        return not _quantity(text).to_root_units().unitless
    except Exception:  # It raises many kinds, its own and Python's.
        return False


@lru_cache(maxsize=4_096)
def conversion(target: str, source: str, quantity: str = "") -> Conversion | None:
    """None if the units measure different things."""
    new, old = _quantity(target), _quantity(source)
    roots = [own.to_root_units().units for own in (new, old)]
    # To pint, litres per kilometre are an area.
    if (target in _FUEL) != (source in _FUEL):
        return None
    if roots[0] == roots[1]:
        zero, far = (
            _registry().Quantity(at * old.magnitude, old.units).m_as(new.units) / new.magnitude
            for at in (0.0, 2.0**20)
        )
        return Conversion(_tidy((far - zero) / 2.0**20), _tidy(zero), (target, source), quantity)
    if target not in _FUEL:
        return None
    scale = _tidy(1 / (new * old).m_as("dimensionless"))
    return Conversion(scale, 0.0, (target, source), quantity, is_reciprocal=True)


def _tidy(value: float) -> float:
    """Without the rounding errors of a chain of definitions, if it or its reciprocal is short."""
    for power in (1, -1) if value else ():
        short = float(f"{value**power:.11g}")
        if abs(short / value**power - 1) < 1e-14:
            return short if power == 1 else 1 / short
    return float(value)


def _both_ways(conversions: Iterator[Any]) -> tuple[Conversion, ...]:
    forth = tuple(conversions)
    return (*forth, *(own.inverse() for own in forth))


POWERS_OF_TEN = _both_ways(Conversion(10.0**power) for power in (1, 2, 3, 4, 5, 6, 9))


@cache
def temperatures() -> tuple[Conversion, ...]:
    return _both_ways(conversion(*pair) for pair in _TEMPERATURES)


@cache
def other_units() -> tuple[Conversion, ...]:
    named = [conversion(*pair) for pair in _PAIRS]
    named += [Conversion(scale, 0.0, *known) for scale, *known in _SUBSTANCES]  # type: ignore[arg-type]
    unnamed: Any = (conversion(*pair) for pair in _UNNAMED)
    return _both_ways(iter([*named, *(Conversion(c.scale, quantity=c.quantity) for c in unnamed)]))


@cache
def reciprocals() -> tuple[Any, ...]:
    fuel = (conversion("litres per 100 km", own, _ECONOMY) for own in MPG)
    return *fuel, Conversion(60.0, quantity="pace|speed|rate", is_reciprocal=True)


def suited(column: object) -> list[Conversion]:
    """The conversions of a factor and an offset that suit a column of this name."""
    if not (isinstance(column, str) and measures(column, _ANY_QUANTITY)):
        return []
    return [units for units in (*temperatures(), *other_units()) if units.suits(column)]

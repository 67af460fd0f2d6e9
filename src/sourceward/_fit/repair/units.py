"""Well-known changes of units."""

import re
from dataclasses import dataclass
from functools import lru_cache

# Words in a column's name that show what it measures.
_LENGTH = r"height|length|width|depth|diameter|waist|size|\b(ht|cm|mm|in|inch(es)?)\b"
_RAIN = rf"rain|precip|snow|{_LENGTH}"
_ALTITUDE = r"height|length|depth|altitude|elevation|\b(ft|feet|m)\b"
_DISTANCE = r"dist|mile|odometer|speed|wind|\b(km|kph|mph|knots?)\b"
_WEIGHT = r"weight|mass|\b(wt|kgs?|lbs?|g|oz)\b"
_PRESSURE = r"pressure|\b(psi|bar|[hk]pa|mmhg)\b"
_TEMPERATURE = r"temperature|dew|\b(temp|tm(in|ax))"
_TIME = r"duration|elapsed|tenure|time|second|minute|hour|day|week|month|year|\bage\b"

# How many of the first unit make one of the second. Factors with several meanings have no names.
_FACTORS: dict[float, tuple[tuple[str, str] | None, str]] = {
    2.54: (("centimetres", "inches"), _LENGTH),
    25.4: (("millimetres", "inches"), _RAIN),
    30.48: (("centimetres", "feet"), _LENGTH),
    1 / 0.3048: (("feet", "metres"), _ALTITUDE),
    1.609344: (("kilometres", "miles"), _DISTANCE),
    1.852: (("kilometres", "nautical miles"), _DISTANCE),
    1 / 0.45359237: (("pounds", "kilograms"), _WEIGHT),
    28.349523125: (("grams", "ounces"), _WEIGHT),
    3.785411784: (("litres", "US gallons"), "volume|fuel|lit(re|er)|gallon"),
    2.236936: (("miles per hour", "m/s"), "speed|wind|velocity"),
    1.943844: (("knots", "m/s"), "speed|wind|velocity"),
    10.76391: (("square feet", "square metres"), r"area|size|\b(sq|sqft|sqm)\b"),
    2.471054: (("acres", "hectares"), "area|acre|hectare"),
    1.341022: (("horsepower", "kilowatts"), r"power|\b(b?hp|kw)\b"),
    3.6: (("km/h", "m/s"), "speed|wind|velocity"),
    4.184: (("joules", "calories"), "energy|calorie|kcal"),
    33.8639: (("hectopascals", "inches of mercury"), _PRESSURE),
    7.50062: (("mmHg", "kilopascals"), _PRESSURE),
    14.5038: (("psi", "bar"), _PRESSURE),
    6.89476: (("kilopascals", "psi"), _PRESSURE),
    17.1: (("µmol/L of bilirubin", "mg/dL"), r"bili"),
    18.0: (("mg/dL of glucose", "mmol/L"), r"gluc|sugar"),
    38.67: (("mg/dL of cholesterol", "mmol/L"), r"chol|\b[hl]dl\b"),
    88.4: (("µmol/L of creatinine", "mg/dL"), r"creat(inine|\b)"),
    **dict.fromkeys([7.0, 12.0, 24.0, 60.0, 365.0, 3600.0, 86400.0], (None, _TIME)),
    **dict.fromkeys([1024.0, 1024.0**2], (None, r"size|byte|memory|\b[kmg]b\b")),
}


@dataclass(frozen=True)
class Conversion:
    """target = scale * source + offset. `units` are the target's, then the source's."""

    scale: float
    offset: float = 0.0
    units: tuple[str, str] | None = None
    quantity: str = ""

    def suits(self, column: object) -> bool:
        """Whether the column's name says that it measures what these units do."""
        return bool(self.quantity) and _measures(str(column), self.quantity)

    @property
    def stretch(self) -> float:
        return max(abs(self.scale), 1 / abs(self.scale))

    def inverse(self) -> "Conversion":
        units = self.units and (self.units[1], self.units[0])
        return Conversion(1 / self.scale, 0.0 - self.offset / self.scale, units, self.quantity)


@lru_cache(maxsize=4_096)
def _measures(column: str, quantity: str) -> bool:
    words = re.sub(r"(?<=[a-z])(?=[A-Z])|[\W\d_]+", " ", column).lower()
    return bool(re.search(quantity, words))


def _both_ways(*conversions: Conversion) -> tuple[Conversion, ...]:
    return (*conversions, *(conversion.inverse() for conversion in conversions))


POWERS_OF_TEN = _both_ways(*(Conversion(10.0**power) for power in (1, 2, 3, 4, 5, 6, 9)))
TEMPERATURES = _both_ways(
    Conversion(1.8, 32.0, ("Fahrenheit", "Celsius"), _TEMPERATURE),
    Conversion(1.0, 273.15, ("kelvins", "Celsius"), _TEMPERATURE),
)
OTHER_UNITS = _both_ways(*(Conversion(factor, 0.0, *known) for factor, known in _FACTORS.items()))
# Here the target is `scale` over the source, and so is the source over the target.
_ECONOMY = r"fuel|consum|econom|\b(mpg|kmpl)\b"
RECIPROCALS = (
    Conversion(235.215, 0.0, ("litres per 100 km", "US miles per gallon"), _ECONOMY),
    Conversion(282.481, 0.0, ("litres per 100 km", "imperial miles per gallon"), _ECONOMY),
    Conversion(60.0, quantity="pace|speed|rate"),
)
_ANY_QUANTITY = "|".join(dict.fromkeys(c.quantity for c in (*TEMPERATURES, *OTHER_UNITS)))


def suited(column: object) -> list[Conversion]:
    """The conversions of a factor and an offset that suit a column of this name."""
    if not (isinstance(column, str) and _measures(column, _ANY_QUANTITY)):
        return []
    return [units for units in (*TEMPERATURES, *OTHER_UNITS) if units.suits(column)]

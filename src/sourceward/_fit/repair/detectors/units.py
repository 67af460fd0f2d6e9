"""Well-known changes of units."""

import re
from dataclasses import dataclass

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
        words = re.sub(r"(?<=[a-z])(?=[A-Z])|[\W\d_]+", " ", str(column)).lower()
        return bool(self.quantity and re.search(self.quantity, words))

    @property
    def stretch(self) -> float:
        return max(abs(self.scale), 1 / abs(self.scale))

    def inverse(self) -> "Conversion":
        units = self.units and (self.units[1], self.units[0])
        return Conversion(1 / self.scale, 0.0 - self.offset / self.scale, units, self.quantity)

    def text(self, digits: int = 5) -> str:
        stretch, offset = (
            f"{float(f'{abs(n):.{digits}g}'):,.12g}" for n in (self.stretch, self.offset)
        )
        if self.scale == 1:
            return f"an offset of {'+' if self.offset > 0 else '-'}{offset}"
        scale = f"{'x' if abs(self.scale) >= 1 else '/'} {'-' * (self.scale < 0)}{stretch}"
        return f"{scale} {'+' if self.offset > 0 else '-'} {offset}" if self.offset else scale


def _both_ways(*conversions: Conversion) -> tuple[Conversion, ...]:
    return (*conversions, *(conversion.inverse() for conversion in conversions))


POWERS_OF_TEN = _both_ways(*(Conversion(10.0**power) for power in (1, 2, 3, 4, 5, 6, 9)))
TEMPERATURES = _both_ways(
    Conversion(1.8, 32.0, ("Fahrenheit", "Celsius"), _TEMPERATURE),
    Conversion(1.0, 273.15, ("kelvins", "Celsius"), _TEMPERATURE),
)
OTHER_UNITS = _both_ways(*(Conversion(factor, 0.0, *known) for factor, known in _FACTORS.items()))

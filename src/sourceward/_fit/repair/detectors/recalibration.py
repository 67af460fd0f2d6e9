"""A number column on another scale, by a factor or an offset that can only be estimated."""

import math
from collections.abc import Iterator

import numpy as np

from sourceward._fit.repair.detectors.conversion import spares_zero
from sourceward._fit.repair.detectors.evidence import FAULT, NEAR, TRACE
from sourceward._fit.repair.detectors.explanations import Explainer, Explanation, Suspect
from sourceward._fit.repair.detectors.number_pair import NumberPair
from sourceward._fit.repair.detectors.units import Conversion

# Growth, inflation and drift make smaller changes of scale. Units seldom do.
LEAST_STRETCH = 2.0
# Factors are looked for between a thousandth and a thousand.
LOG_FACTORS = 2 * math.log(1_000)
# Offsets are looked for within this many deviations.
OFFSETS = 300
# The tails are too noisy to fit to.
_BULK = slice(15, -15)


class Recalibration(Explainer):
    def explain(self, suspect: Suspect) -> Iterator[Explanation]:
        pair = suspect.pair
        old, new = pair.old[_BULK], pair.new[_BULK]
        offset_price = suspect.price_of_estimate(math.log(OFFSETS))
        found = {Conversion(1.0, float(np.median(new - old))): offset_price}
        for factor in factors(pair):
            found[Conversion(factor)] = price_of_factor(suspect)
        if _deviation(old) and np.ptp(new):
            scale = float(_deviation(new) / _deviation(old))
            both = Conversion(scale, float(np.median(new - scale * old)))
            found[both] = offset_price + suspect.price_of_estimate(math.log(LOG_FACTORS))
        for conversion, price in found.items():
            if 1e-100 < conversion.scale < 1e100 and spares_zero(conversion, pair):
                yield estimate(suspect, conversion, FAULT + price)


def estimate(suspect: Suspect, conversion: Conversion, price: float) -> Explanation:
    step = suspect.estimated(conversion.scale, conversion.offset)
    return Explanation("converted", price, step, {"conversion": conversion}, is_estimate=True)


def factors(pair: NumberPair) -> list[float]:
    """The one that fits the bulk; and if that takes a share past its top, the one that does not."""
    old, new = pair.old[_BULK], pair.new[_BULK]
    if min(old[0], new[0]) < 0:
        old, new = np.sort(np.abs(old)), np.sort(np.abs(new))
    usable = (old > 0) & (new > 0)
    if usable.mean() < 0.5:
        return []
    fitted = float(np.median(new[usable] / old[usable]))
    if not 1e-100 < fitted < 1e100:
        return []
    largest = pair.source.values[-1], pair.target.values[-1]
    if pair.is_possible(pair.target.values / fitted) or min(largest) <= 0:
        return [fitted]
    return [fitted, float(np.clip(largest[1] / largest[0], 1e-100, 1e100))]


def is_rescaled(pair: NumberPair) -> bool:
    """Whether one large factor is all but the whole difference between the domains."""
    return pair.misfit > NEAR and any(
        Conversion(factor).stretch >= LEAST_STRETCH
        and np.square(pair.gaps(pair.new / factor)).mean() < TRACE * pair.misfit
        for factor in factors(pair)
    )


def price_of_factor(suspect: Suspect) -> float:
    return suspect.price_of_estimate(math.log(LOG_FACTORS / relative_deviation(suspect.pair)))


def relative_deviation(pair: NumberPair) -> float:
    """The change in the log of a factor that moves the column by about one deviation."""
    typical = float(np.abs(pair.old).mean()) or 1.0
    return float(np.clip(_deviation(pair.old) / typical, 1e-6, 1))


def _deviation(quantiles: np.ndarray) -> float:
    return float(np.abs(quantiles - np.median(quantiles)).mean()) * math.sqrt(math.pi / 2)

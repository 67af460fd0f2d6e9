"""A number column in other units: well-known ones, or those that its grid gives away."""

import math
from collections.abc import Iterator

import numpy as np

from sourceward._data.schema import Name
from sourceward._fit.repair.detectors.evidence import FAULT, FEWEST_CELLS, USUAL
from sourceward._fit.repair.detectors.explanations import Explainer, Explanation, Suspect
from sourceward._fit.repair.detectors.number_pair import NumberPair
from sourceward._fit.repair.detectors.units import (
    OTHER_UNITS,
    POWERS_OF_TEN,
    TEMPERATURES,
    Conversion,
)

# Each list is as likely as another, so a long one, which always holds a near fit, pays for that.
KNOWN = {
    conversion: FAULT + math.log(len(listed))
    for listed in (POWERS_OF_TEN, TEMPERATURES, OTHER_UNITS)
    for conversion in listed
}
# Only a few powers of ten can be told apart by one column, so they pay for no more.
KNOWN |= dict.fromkeys(POWERS_OF_TEN, FAULT + math.log(4))
# A column's name leaves only a few units to choose from.
SUITED = FAULT + math.log(6)
_SCALES, _OFFSETS = np.array([(c.scale, c.offset) for c in KNOWN]).T


class KnownConversion(Explainer):
    def explain(self, suspect: Suspect) -> Iterator[Explanation]:
        pair = suspect.pair
        middles = (np.median(pair.new) - _OFFSETS) / _SCALES
        lands = (pair.scale.low <= middles) & (middles <= pair.scale.high)
        is_narrow = pair.old[0] > pair.old[-1] / 2
        for (conversion, price), is_near in zip(KNOWN.items(), lands.tolist(), strict=True):
            # Times go from seconds to milliseconds, and are later too.
            is_decimal = is_narrow and conversion in POWERS_OF_TEN
            if (is_near or is_decimal) and spares_zero(conversion, pair):
                step = suspect.linear(conversion.scale, conversion.offset)
                if is_near or pair.as_later(step(pair.new)) < math.inf:
                    facts = {"conversion": conversion}
                    price = min(price, SUITED) if conversion.suits(suspect.name) else price
                    yield Explanation(
                        "converted",
                        price,
                        step,
                        facts,
                        may_continue=is_decimal,
                        needs_proof=needs_proof(conversion, suspect.name),
                    )


class GridConversion(Explainer):
    """Whole numbers that became multiples of 17 were multiplied by 17.

    Multiples of 10 or of 0.5 show nothing of the kind, since they may just have been rounded.
    """

    def explain(self, suspect: Suspect) -> Iterator[Explanation]:
        old, new = suspect.pair.resolutions
        is_odd = any(
            not math.isclose(side.step, side.rounding, rel_tol=1e-6) for side in (old, new)
        )
        enough = min(len(old.values), len(new.values)) >= FEWEST_CELLS
        if old.step and new.step and is_odd and enough and not suspect.pair.same_step:
            # One side may also be read more coarsely, in halves where the other has tenths.
            for coarser in (1, 2, 5, 10, 1 / 2, 1 / 5, 1 / 10):
                conversion = Conversion(float(f"{new.step / old.step / coarser:.9g}"))
                price = max(KNOWN.values()) + 1  # A known conversion is preferred, for its name.
                step = suspect.linear(conversion.scale)
                # Any grid can be laid on any other, so the distributions must bear it out.
                misfit = np.square(suspect.pair.gaps(step(suspect.pair.new))).mean()
                if conversion.stretch > 1.001 and misfit < 2 * USUAL.among(suspect.pair.rows).alone:
                    yield Explanation(
                        "converted", price, step, {"conversion": conversion}, needs_proof=True
                    )


def spares_zero(conversion: Conversion, pair: NumberPair) -> bool:
    return not (conversion.offset and pair.keeps_zero and 0 not in pair.codes)


def needs_proof(conversion: Conversion, column: Name) -> bool:
    return not (conversion in POWERS_OF_TEN or conversion.suits(column))

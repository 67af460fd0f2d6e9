"""A scale that runs the other way."""

import math
from collections.abc import Iterator

import numpy as np

from sourceward._fit.repair.detectors.conversion import KNOWN, spares_zero
from sourceward._fit.repair.detectors.evidence import FAULT, NEARLY_ALL
from sourceward._fit.repair.detectors.explanations import Explainer, Explanation, Suspect
from sourceward._fit.repair.detectors.recalibration import OFFSETS
from sourceward._fit.repair.detectors.units import POWERS_OF_TEN, Conversion


class Reversal(Explainer):
    def explain(self, suspect: Suspect) -> Iterator[Explanation]:
        pair = suspect.pair
        low, high = pair.source.values[[0, -1]].tolist()
        # 1 to 5 becomes 5 to 1, and a share or a percentage becomes the rest.
        pivots = {top for top in (1.0, 100.0) if top / 2 < high <= top and low >= 0}
        if not any(math.isclose(low + high, top, rel_tol=1 - NEARLY_ALL) for top in pivots):
            pivots.add(low + high)
        found = {Conversion(-1.0, pivot): FAULT + math.log(4) for pivot in pivots}
        found[Conversion(-1.0)] = FAULT
        if np.median(pair.new) * np.median(pair.old) < 0:
            found |= {Conversion(-c.scale): FAULT + KNOWN[c] for c in POWERS_OF_TEN}
        for conversion, price in found.items():
            if spares_zero(conversion, pair):
                step = suspect.linear(conversion.scale, conversion.offset)
                yield Explanation("reversed", price, step, {"conversion": conversion})

        fitted = Conversion(-1.0, float(np.median(pair.new + pair.old[::-1])))
        if spares_zero(fitted, pair):
            price = 2 * FAULT + suspect.price_of_estimate(math.log(OFFSETS))
            step = suspect.estimated(fitted.scale, fitted.offset)
            yield Explanation("reversed", price, step, {"conversion": fitted}, is_estimate=True)

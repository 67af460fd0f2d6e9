"""A number column whose values are the source's own under a conversion."""

import math
from collections.abc import Iterator

import numpy as np

from sourceward._detectors.detector import Detector, Finding, Inspection
from sourceward._detectors.units import SMALL_MISMATCH, UNCHANGED, ColumnPair, Conversion
from sourceward._steps.transport import MapNumbers


class ExactConversion(Detector):
    order = 30

    def find(self, inspection: Inspection) -> Iterator[Finding]:
        problem = inspection.problem
        for name in inspection.unmapped:
            if (
                problem.plan.schema.features[name] == "category"
                or problem.shifts[name] <= problem.chance_shifts[name] / 3
            ):
                continue
            pair = inspection.pair(name)
            if found := _proven_conversion(pair, problem.is_shifted(name)):
                step = MapNumbers(name, found.as_map(pair.source.whole))
                yield Finding(name, "same_values", {"conversion": found}, step)


def _proven_conversion(pair: ColumnPair, shifted: bool) -> Conversion | None:
    if pair.same_grid:
        return None
    before, familiar = pair.mismatch(UNCHANGED), pair.familiar(UNCHANGED)
    grid = pair.between_grids
    fewest = min(pair.full_source.n_distinct, pair.full_target.n_distinct)

    def proven(conversion: Conversion) -> bool:
        on_grid = grid and math.isclose(grid.scale, conversion.scale, rel_tol=1e-4)
        recognised = pair.familiar(conversion) >= 2 * familiar + 0.25
        if not (on_grid or recognised):
            return False
        after = pair.mismatch(conversion)
        # A gauge that is read half or twice as finely is on another grid, in the same units.
        finer = np.isclose(conversion.stretch, 2) and not conversion.offset and pair.outside < 0.25
        if on_grid and not finer and shifted and after < before / 2:
            return after < SMALL_MISMATCH or fewest >= 5
        # Whole numbers are also whole multiples of many things, so a round factor proves less.
        is_round = np.isclose(conversion.stretch, np.rint(conversion.stretch))
        closer = after < before / 2 and shifted if is_round else after < max(before, 0.25)
        return bool(closer and recognised and fewest >= 3)

    found = [conversion for conversion in pair.known if proven(conversion)]
    if found:
        return max(found, key=lambda c: pair.familiar(c) - 2 * pair.mismatch(c))
    is_proven = grid and pair.keeps_markers(grid) and proven(grid)
    return grid if grid and is_proven and (fewest >= 5 or not pair.mismatch(grid)) else None

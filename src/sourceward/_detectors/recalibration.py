"""A number column on another scale, where no conversion gives the source's own values.

It is repaired if it agrees with the other columns only once repaired; or if it has left the
source's range, or has its shape at another scale, and the other columns do not account for that.
"""

from collections.abc import Iterator, Mapping

import numpy as np

from sourceward._detectors.relations import MAX_WITNESSES, Consistency, RankPrediction
from sourceward._detectors.detector import Detector, Finding, Inspection
from sourceward._detectors.units import (
    CLOSE_MISMATCH,
    SMALL_MISMATCH,
    UNCHANGED,
    ColumnPair,
    Conversion,
)
from sourceward._steps.step import RowStep
from sourceward._steps.transport import MapNumbers
from sourceward._tables.schema import Name

# The other columns have a say if they explain this share of a column's variance.
INFORMATIVE = 0.1
# A repair must cut the disagreement to this share. A column still on its old grid needs more.
RESTORED, RESTORED_ON_SAME_GRID = 0.5, 0.3
OUT_OF_RANGE = 0.9
RETESTS = 3


class Recalibration(Detector):
    order = 50

    def find(self, inspection: Inspection) -> Iterator[Finding]:
        problem = inspection.problem
        if not inspection.has_rows:
            yield Finding(None, "no_rows")
        suspects = {
            name: step
            for name in inspection.unmapped
            if isinstance(step := problem.candidates.maps[name], MapNumbers)
            and problem.is_shifted(name)
            and inspection.pair(name).mismatch(UNCHANGED) > SMALL_MISMATCH
        }
        yield from _verdicts(inspection, suspects)


def _verdicts(inspection: Inspection, suspects: dict[Name, MapNumbers]) -> Iterator[Finding]:
    """Each repair can clear or expose another column, so the rest are tested again after it."""
    problem, consistency = inspection.problem, None
    if inspection.has_rows and suspects and len(problem.candidates.maps) > 1:
        by_shift = sorted(problem.candidates.maps, key=lambda name: -problem.shifts[name])
        half = MAX_WITNESSES // 2
        witnesses = list(dict.fromkeys(by_shift[:half] + by_shift[-half:]))
        consistency = Consistency(problem.source, problem.target, witnesses)

    def admit(maps: Mapping[Name, RowStep]) -> None:
        if consistency:
            consistency.update(problem.candidates.with_maps(maps).finish(consistency.rows), maps)

    def prediction(name: Name) -> RankPrediction | None:
        found = consistency.prediction(name) if consistency else None
        return found if found and found.explained >= INFORMATIVE else None

    def urgency(name: Name) -> tuple[bool, float]:
        found = prediction(name) if len(suspects) <= MAX_WITNESSES else None
        gain = found.error(suspects[name].map) / found.error() if found else 1.0
        return inspection.pair(name).outside < OUT_OF_RANGE, gain

    admit(inspection.maps)
    remaining = list(suspects)
    for _ in range(RETESTS):
        before = len(remaining)
        for name in sorted(remaining, key=urgency):
            yield (finding := _verdict(inspection.pair(name), suspects[name], prediction(name)))
            if finding.step:
                remaining.remove(name)
                admit({name: finding.step})
        if consistency is None or len(suspects) > MAX_WITNESSES or len(remaining) == before:
            break


def _verdict(pair: ColumnPair, transport: MapNumbers, predicted: RankPrediction | None) -> Finding:
    """A repair, or the reason for leaving the column alone."""
    if pair.continues_the_source:
        return Finding(transport.column, "counter")
    left = predicted.error(transport.map) / predicted.error() if predicted else 1.0
    if left < (RESTORED_ON_SAME_GRID if pair.same_grid else RESTORED):
        return _repair(pair, transport, predicted, "agrees_once_undone")

    closest = min([*pair.fitted, UNCHANGED], key=pair.mismatch)
    if pair.outside >= OUT_OF_RANGE:
        # Related columns can all change units together, but no population moves this far.
        distance = abs(pair.target.quantiles([0.5])[0] - pair.source.quantiles([0.5])[0])
        extreme = closest.stretch > 5 or distance > 4 * pair.source.spread
        converted = _closest_conversion(pair) in pair.known
        if left <= 1 or (pair.outside > 0.99 and (extreme or converted)):
            return _repair(pair, transport, predicted, "ranges_apart")
    same_shape = pair.mismatch(closest) < min(CLOSE_MISMATCH, pair.mismatch(UNCHANGED) / 8)
    rescaled = closest.stretch >= 1.5 and (not closest.offset or pair.outside > 0.4)
    if same_shape and rescaled and left <= 1 and not pair.same_grid:
        return _repair(pair, transport, predicted, "same_shape")
    if predicted:
        return Finding(transport.column, "consistent" if left > 0.8 else "not_at_odds")
    return Finding(transport.column, "unexplained")


def _closest_conversion(pair: ColumnPair) -> Conversion | None:
    """The simplest conversion that gives the source's distribution, a known one first."""
    known = sorted(pair.known, key=pair.mismatch)[:1]
    fits = {conversion: pair.mismatch(conversion) for conversion in [*known, *pair.fitted]}
    noise = 0.4 / np.sqrt(max(min(pair.source.total, pair.target.total), 50))
    enough = min(min(fits.values(), default=1.0) + 0.003 + noise / 2, 0.005 + 2 * noise)
    return next((conversion for conversion, gap in fits.items() if gap <= enough), None)


def _repair(
    pair: ColumnPair, transport: MapNumbers, predicted: RankPrediction | None, code: str
) -> Finding:
    conversion = _closest_conversion(pair)
    if predicted is not None and not pair.same_grid and pair.outside > 0.5:
        # If the population moved too, the other columns know better than the source's distribution.
        standard = predicted.error(conversion.undo if conversion else transport.map)
        errors = {c: predicted.error(c.undo) for c in sorted(pair.known, key=pair.mismatch)[:6]}
        if standard > 2 * (1 - predicted.explained) / 12:
            better = (c for c in errors if errors[c] < 0.8 * standard)
            conversion = min(better, key=errors.__getitem__, default=conversion)
    step = (
        MapNumbers(transport.column, conversion.as_map(pair.source.whole))
        if conversion
        else transport
    )
    facts = {"conversion": conversion, "is_estimate": conversion not in pair.known}
    return Finding(transport.column, code, facts, step)

"""Without labels, tell a change of measurement from a change of population, and repair the first.

The evidence for a number column, from the strongest:

1. Its values are the source's own values under a conversion.
2. It no longer agrees with the other columns, and would once repaired.
3. It has left the source's range, or has the source's shape at another scale, and the other
   columns do not account for that.
"""

import math
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from sourceward._detectors.consistency import MAX_WITNESSES, Consistency, RankPrediction
from sourceward._detectors.renaming import renamed_levels
from sourceward._detectors.units import UNCHANGED, ColumnPair, Conversion
from sourceward._problem.problem import Problem
from sourceward._profiles.distances import chance_distance
from sourceward._profiles.table_profile import effective_rows
from sourceward._running import progress
from sourceward._steps.plan import ColumnMap
from sourceward._tables.schema import Name
from sourceward._transport.levels import described_renaming, renaming_map
from sourceward._transport.numbers import NumberMap

RISK = 0.01
# Mean gaps in rank: below the first a shift is too small to judge; below the second a fit is close.
SMALL_MISMATCH, CLOSE_MISMATCH = 0.08, 0.02
# The other columns have a say if they explain this share of a column's variance.
INFORMATIVE = 0.1
# A repair must cut the disagreement to this share. A column still on its old grid needs more.
RESTORED, RESTORED_ON_SAME_GRID = 0.5, 0.3
OUT_OF_RANGE = 0.9
RETESTS = 3


@dataclass
class Repairs:
    maps: dict[Name, ColumnMap] = field(default_factory=dict)
    reasons: dict[Name, str] = field(default_factory=dict)
    shifted: set[Name] = field(default_factory=set)
    notes: list[str] = field(default_factory=list)


class Repair(NamedTuple):
    map: NumberMap
    reason: str


# A ratio of extreme values may overflow, and then fails whichever test it is for.
@np.errstate(over="ignore", invalid="ignore")
def repair_measurement(problem: Problem) -> Repairs:
    progress("Looking for changes of measurement")
    repairs, source, target = Repairs(), problem.source.profile, problem.target.profile
    suspects: dict[Name, ColumnPair] = {}
    for name in problem.candidates.maps:
        rows = effective_rows(source, name), effective_rows(target, name)
        chance = chance_distance(source[name], *rows, RISK / len(problem.candidates.maps))
        shifted = problem.shifts[name] > chance
        if shifted:
            repairs.shifted.add(name)
        repairs.reasons[name] = (
            "shifted, with no sign of a change of measurement"
            if shifted
            else "no shift beyond chance"
        )
        if source.schema.features[name] != "category" and problem.shifts[name] > chance / 3:
            pair = ColumnPair(source[name], target[name])
            if exact := _exact_repair(pair, shifted):
                repairs.maps[name], repairs.reasons[name] = exact
            elif shifted and pair.mismatch(UNCHANGED) > SMALL_MISMATCH:
                suspects[name] = pair

    for name, renaming in renamed_levels(problem).items():
        repairs.maps[name] = renaming_map(source[name], renaming.levels, problem.settings.unseen)
        repairs.reasons[name] = described_renaming(renaming.how, renaming.levels)
        if renaming.is_guess:
            repairs.notes.append(
                f"Nearly all levels of {name!r} are new, and their pairing with the source's is a "
                "guess. Check it in the report; if they are not renamed, leave the column out."
            )

    has_rows = problem.source.sample is not None and problem.target.sample is not None
    if not has_rows:
        repairs.notes.append(
            "A domain was given as a profile, so columns were judged one at a time, by their "
            "values, ranges, shapes and spellings. With rows, "
            "they are also checked against each other."
        )
    _judge_suspects(problem, suspects, repairs, has_rows)
    repairs.shifted |= set(repairs.maps)
    return repairs


def _exact_repair(pair: ColumnPair, shifted: bool) -> Repair | None:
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
        best = max(found, key=lambda c: pair.familiar(c) - 2 * pair.mismatch(c))
    elif (
        grid
        and pair.keeps_markers(grid)
        and proven(grid)
        and (fewest >= 5 or not pair.mismatch(grid))
    ):
        best = grid
    else:
        return None
    reason = f"looks like {best}: undone, its values are the source's own"
    return Repair(best.as_map(pair.source.whole), reason)


def _judge_suspects(
    problem: Problem, suspects: dict[Name, ColumnPair], repairs: Repairs, has_rows: bool
) -> None:
    """Each repair can clear or expose another column, so the rest are tested again after it."""
    quantile_maps = {n: m for n, m in problem.candidates.maps.items() if isinstance(m, NumberMap)}
    consistency = None
    if has_rows and suspects and len(problem.candidates.maps) > 1:
        by_shift = sorted(problem.candidates.maps, key=lambda name: -problem.shifts[name])
        half = MAX_WITNESSES // 2
        consistency = Consistency(
            problem.source, problem.target, list(dict.fromkeys(by_shift[:half] + by_shift[-half:]))
        )

    def admit(maps: dict[Name, ColumnMap]) -> None:
        if consistency:
            consistency.update(problem.candidates.with_maps(maps).apply(consistency.rows), maps)

    def prediction(name: Name) -> RankPrediction | None:
        found = consistency.prediction(name) if consistency else None
        return found if found and found.explained >= INFORMATIVE else None

    def urgency(name: Name) -> tuple[bool, float]:
        found = prediction(name) if len(suspects) <= MAX_WITNESSES else None
        gain = found.error(quantile_maps[name]) / found.error() if found else 1.0
        return suspects[name].outside < OUT_OF_RANGE, gain

    admit(repairs.maps)
    for _ in range(RETESTS):
        remaining = [name for name in suspects if name not in repairs.maps]
        for name in sorted(remaining, key=urgency):
            verdict = _verdict(suspects[name], quantile_maps[name], prediction(name))
            if isinstance(verdict, Repair):
                repairs.maps[name], verdict = verdict
                admit({name: repairs.maps[name]})
            repairs.reasons[name] = verdict
        if (
            consistency is None
            or len(suspects) > MAX_WITNESSES
            or not set(remaining) & set(repairs.maps)
        ):
            break


def _verdict(pair: ColumnPair, quantile_map: NumberMap, predicted: RankPrediction | None) -> Repair | str:
    """A repair, or the reason for leaving the column alone."""
    if pair.continues_the_source:
        return "goes on where the source stops, like a counter or a date"
    left = predicted.error(quantile_map) / predicted.error() if predicted else 1.0
    if left < (RESTORED_ON_SAME_GRID if pair.same_grid else RESTORED):
        return _repair(
            pair, quantile_map, predicted, "it agrees with the other columns only once that is undone"
        )

    closest = min([*pair.fitted, UNCHANGED], key=pair.mismatch)
    if pair.outside >= OUT_OF_RANGE:
        # Related columns can all change units together, but no population moves this far.
        distance = abs(pair.target.quantiles([0.5])[0] - pair.source.quantiles([0.5])[0])
        extreme = closest.stretch > 5 or distance > 4 * pair.source.spread
        converted = _closest_conversion(pair) in pair.known
        if left <= 1 or (pair.outside > 0.99 and (extreme or converted)):
            return _repair(pair, quantile_map, predicted, "the two domains' ranges hardly overlap")
    same_shape = pair.mismatch(closest) < min(CLOSE_MISMATCH, pair.mismatch(UNCHANGED) / 8)
    rescaled = closest.stretch >= 1.5 and (not closest.offset or pair.outside > 0.4)
    if same_shape and rescaled and left <= 1 and not pair.same_grid:
        return _repair(pair, quantile_map, predicted, "it has the source's shape at another scale")
    if predicted:
        agreement = "consistent" if left > 0.8 else "not clearly at odds"
        return f"shifted, but {agreement} with the other columns"
    return "shifted, with no sign of a change of measurement"


def _closest_conversion(pair: ColumnPair) -> Conversion | None:
    """The simplest conversion that gives the source's distribution, a known one first."""
    known = sorted(pair.known, key=pair.mismatch)[:1]
    fits = {conversion: pair.mismatch(conversion) for conversion in [*known, *pair.fitted]}
    noise = 0.4 / np.sqrt(max(min(pair.source.total, pair.target.total), 50))
    enough = min(min(fits.values(), default=1.0) + 0.003 + noise / 2, 0.005 + 2 * noise)
    return next((conversion for conversion, gap in fits.items() if gap <= enough), None)


def _repair(pair: ColumnPair, quantile_map: NumberMap, predicted: RankPrediction | None, why: str) -> Repair:
    conversion = _closest_conversion(pair)
    if predicted is not None and not pair.same_grid and pair.outside > 0.5:
        # If the population moved too, the other columns know better than the source's distribution.
        standard = predicted.error(conversion.undo if conversion else quantile_map)
        errors = {c: predicted.error(c.undo) for c in sorted(pair.known, key=pair.mismatch)[:6]}
        if standard > 2 * (1 - predicted.explained) / 12:
            better = (c for c in errors if errors[c] < 0.8 * standard)
            conversion = min(better, key=errors.__getitem__, default=conversion)
    repair = conversion.as_map(pair.source.whole) if conversion else quantile_map
    is_estimate = conversion is not None and conversion not in pair.known
    looks = (
        f"about {conversion.rounded()}".replace("about an offset of", "an offset of about")
        if conversion and is_estimate
        else conversion or "a recalibration"
    )
    return Repair(repair, f"looks like {looks}: {why}")

"""Columns that arrive under each other's names."""

import math
from collections.abc import Iterator, Sequence
from itertools import combinations

import numpy as np

from sourceward._data.column_profile import LevelProfile
from sourceward._data.schema import Name
from sourceward._fit.repair.detectors.detector import Detector, Finding, Inspection
from sourceward._fit.repair.detectors.evidence import (
    FAR,
    FAULT,
    HINT,
    NOTABLE,
    PROOF,
    SURE,
    USUAL,
    Misfit,
    misfit_of_shares,
    surprise,
)
from sourceward._fit.repair.detectors.number_pair import NumberPair
from sourceward._fit.repair.detectors.relations import correlation
from sourceward._fit.repair.detectors.resolution import STEP_SLACK
from sourceward._runtime.steps.rename import From, Rename

MAX_SUSPECTS = 24


class Swaps(Detector):
    order = 5

    def find(self, inspection: Inspection) -> Iterator[Finding]:
        problem = inspection.problem
        types = problem.plan.schema.types
        names = [n for kind in ("number", "category") for n in inspection.of_kind(kind)]
        names = [name for name in names if problem.plan.origins[name] == name]
        odd = {
            n: _lost_agreement(inspection, {n: n})[0] + problem.shifts[n] * problem.is_shifted(n)
            for n in names
        }
        suspects = sorted((n for n in names if odd[n] > NOTABLE), key=lambda n: -odd[n])[
            :MAX_SUSPECTS
        ]
        groups: dict[str, list[Name]] = {}
        for name in suspects:
            column = types[name]
            groups.setdefault(column.dtype if column.kind == "category" else "", []).append(name)
        for group in groups.values():
            if len(group) > 1:
                yield from _among(group, inspection, price=FAULT + math.log(len(names)))


def _fit(inspection: Inspection, name: Name, origin: Name) -> tuple[float, float, float]:
    problem = inspection.problem
    if problem.plan.schema.features[name] == "category":
        return fit_of_levels(problem.source.profile[name], problem.target.profile[origin])
    return fit_of_numbers(inspection.pair(name), inspection.pair(origin))


def fit_of_levels(old: LevelProfile, new: LevelProfile) -> tuple[float, float, float]:
    """The surprise of one column as the other, its misfit, and its share of impossible cells."""
    shares = new.shares_of(old.names)
    misfit = Misfit(misfit_of_shares(old.shares, shares), max(1 - shares.sum(), 0))
    return surprise(misfit, USUAL), misfit.alone, misfit.outside


def fit_of_numbers(old: NumberPair, new: NumberPair) -> tuple[float, float, float]:
    """The same, for one pair's target as the other's source."""
    misfit = Misfit(float(np.square(old.gaps(new.new)).mean()), old.scale.outside(new.new))
    steps = old.resolutions[0].step, new.resolutions[1].step
    credit = HINT * (steps[0] > 0 and math.isclose(*steps, rel_tol=STEP_SLACK))
    return surprise(misfit, USUAL.among(new.rows)) - credit, misfit.alone, misfit.outside


def _among(names: Sequence[Name], inspection: Inspection, price: float) -> Iterator[Finding]:
    from scipy.optimize import linear_sum_assignment

    fits = np.array([[_fit(inspection, name, origin) for origin in names] for name in names])
    costs, alone, outside = np.moveaxis(fits, 2, 0)
    heirs = linear_sum_assignment(costs + price / 2 * (1 - np.eye(len(names))))[1]
    cycles = {
        *_cycles(heirs.tolist()),
        *(
            c
            for c in combinations(range(len(names)), 2)
            if costs[c] + costs[c[::-1]] < costs[c, c].sum() + SURE
        ),
    }

    def evidence(cycle: tuple[int, ...]) -> float:
        moves = list(zip(cycle, (*cycle[1:], cycle[0]), strict=True))
        savings = [costs[to, to] - costs[to, origin] for to, origin in moves]
        before = _lost_agreement(inspection, {names[to]: names[to] for to, _ in moves})
        after = _lost_agreement(inspection, {names[to]: names[origin] for to, origin in moves})
        restored = [
            surprise(b**2, USUAL.agreement) - surprise(a**2, USUAL.agreement)
            for b, a in zip(before, after, strict=True)
        ]
        gains = np.add(savings, restored)
        # A column in other units is less far out somewhere else, but does not belong there.
        belongs = alone[moves[int(gains.argmax())]] < FAR
        return float(gains.sum()) - price * (len(cycle) - 1) if belongs else 0.0

    taken: set[int] = set()
    for found, cycle in sorted(((evidence(cycle), cycle) for cycle in cycles), reverse=True):
        if found <= SURE or taken.intersection(cycle):
            continue
        taken.update(cycle)
        for to, origin in zip(cycle, (*cycle[1:], cycle[0]), strict=True):
            name, facts = (
                names[to],
                {
                    "origin": names[origin],
                    "signs": {"outside": outside[to, to]} if outside[to, to] > NOTABLE else {},
                },
            )
            if found > PROOF:
                yield Finding(name, "swapped", facts, Rename(name, names[origin]))
            else:
                yield Finding(
                    name, "swapped", facts | {"doubt": "unsure"}, suggested=[From(names[origin])]
                )


def _cycles(heirs: list[int]) -> Iterator[tuple[int, ...]]:
    for start in range(len(heirs)):
        cycle = [start]
        while heirs[cycle[-1]] > start:
            cycle.append(heirs[cycle[-1]])
        if len(cycle) > 1 and heirs[cycle[-1]] == start:
            yield tuple(cycle)


def _lost_agreement(inspection: Inspection, origins: dict[Name, Name]) -> list[float]:
    """How much of each column's correlation with the others is lost, when read from its origin."""
    relations, kinds = inspection.relations, inspection.problem.plan.schema.features
    if not all(name in relations and kinds[name] == "number" for name in origins):
        return [0.0] * len(origins)
    places = [
        [relations.spans[name].start for name in side] for side in (origins, origins.values())
    ]
    lost = []
    for name, origin in origins.items():
        prediction = relations.prediction(name)
        weights = prediction.weights.copy()
        weights[places[1]] = prediction.weights[places[0]]
        found = correlation(
            relations.target[:, relations.spans[origin].start], relations.target @ weights
        )
        lost.append(max(prediction.correlation - found, 0))
    return lost

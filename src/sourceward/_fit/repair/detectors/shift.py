"""What is true of a column that no other detector has anything to say about."""

import math
from collections.abc import Iterator

from sourceward._data.column_profile import chance_distance, distance
from sourceward._data.schema import Name
from sourceward._data.table_profile import effective_rows
from sourceward._fit.repair.detectors.detector import Detector, Finding, Inspection
from sourceward._fit.repair.detectors.evidence import FEWEST_CELLS, SURE, TRACE


class Shift(Detector):
    order = 40

    def find(self, inspection: Inspection) -> Iterator[Finding]:
        problem = inspection.problem
        if problem.source.sample is None or problem.target.sample is None:
            yield Finding(None, "no_rows")
        for name in inspection.unmapped:
            is_category = problem.plan.schema.features[name] == "category"
            yield _of_levels(inspection, name) if is_category else _of_numbers(inspection, name)


def _of_levels(inspection: Inspection, name: Name) -> Finding:
    problem = inspection.problem
    source, target = problem.source.profile[name], problem.target.profile[name]
    new = [level for level in target.names if level not in source.position]
    shares = target.shares_of(new)
    if _is_notable(shares.sum(), effective_rows(problem.target.profile, name)):
        commonest = [new[at] for at in (-shares).argsort(kind="stable")]
        return Finding(name, "new_levels", {"unknown": commonest, "share": shares.sum()})
    return Finding(name, "other_shares" if problem.is_shifted(name) else "unshifted")


def _of_numbers(inspection: Inspection, name: Name) -> Finding:
    pair = inspection.pair(name)
    if _is_notable(pair.outside, pair.rows) and pair.outside > FEWEST_CELLS / pair.rows * 2:
        return Finding(name, "out_of_range", {"signs": {"outside": pair.outside}})
    is_shifted = inspection.problem.is_shifted(name)
    if not is_shifted and (pair.keeps_zero or pair.codes):
        risk = math.exp(-SURE) / len(inspection.problem.transports)
        is_shifted = distance(pair.source, pair.target) > chance_distance(
            pair.source, pair.rows, pair.rows, risk
        )
    return Finding(name, "within_range" if is_shifted else "unshifted")


def _is_notable(share: float, rows: float) -> bool:
    return share >= max(TRACE, FEWEST_CELLS / max(rows, 1))

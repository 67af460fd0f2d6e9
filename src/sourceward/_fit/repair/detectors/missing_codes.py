"""A number that the target writes for a missing cell, and the source does not."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from sourceward._data.column_profile import NumberProfile
from sourceward._data.schema import Name
from sourceward._data.table_profile import TableProfile, effective_rows
from sourceward._fit.repair.detectors.codes import (
    MOST_AT_AN_END,
    as_written,
    is_round,
    is_spike,
    looks_like_a_code,
    set_apart,
    share_of,
)
from sourceward._fit.repair.detectors.detector import Detector, Finding, Inspection
from sourceward._fit.repair.detectors.evidence import (
    FEWEST_CELLS,
    FEWEST_ROWS,
    MANY,
    NOTABLE,
    STANDS_OUT,
    TRACE,
)
from sourceward._fit.repair.detectors.number_pair import NumberPair, Scale
from sourceward._runtime.steps.fill import Fill
from sourceward._runtime.steps.recode import Missing, Recode, Replace

# Among values that the source holds too, only so long a run of nines is surely a code.
LONG_CODE = 999


class MissingCodes(Detector):
    order = 20

    def find(self, inspection: Inspection) -> Iterator[Finding]:
        problem = inspection.problem
        for name in inspection.of_kind("number"):
            source, target = problem.source.profile[name], problem.target.profile[name]
            codes = _new_codes(source, target, effective_rows(problem.target.profile, name))
            if codes:
                yield from _verdict(inspection, name, codes)


def _new_codes(source: NumberProfile, target: NumberProfile, rows: float) -> list[float]:
    """Values that many cells hold, that the source lacks, and that are no part of the rest."""
    is_common = target.weights >= FEWEST_CELLS * target.total / rows
    is_end = (target.values < source.values[0]) | (target.values > source.values[-1])
    candidates = target.values[is_common & (is_end | (np.abs(target.values) >= LONG_CODE))]
    if not len(candidates) or target.n_distinct < 3:
        return []
    apart, found = set_apart(target), []
    for value in candidates.tolist():
        is_outside = not source.values[0] <= value <= source.values[-1]
        is_code = looks_like_a_code(value)
        low, high = source.values[[0, -1]]
        is_far = value in apart and (
            max(low - value, value - high) > high - low or value < 0 <= low
        )
        if not (is_code or value == 0 or is_far):
            continue
        if share_of(target, value) < STANDS_OUT * share_of(source, value):
            continue
        is_written = (is_code and not _is_ordinary(source, target, value)) or (
            value == 0 and _is_lone_zero(source, target)
        )
        if (is_outside and value in apart) or (is_written and is_spike(target, value)):
            found.append(value)
    return found


def _is_ordinary(source: NumberProfile, target: NumberProfile, value: float) -> bool:
    """Whether it is written as its neighbours are: 9 among miles, or 999 among prices."""
    is_other = target.values != value
    if abs(value) < LONG_CODE:
        # Nines lie above a scale, and negative codes below one that has no such values.
        is_in_place = value > source.values[-1] or value < 0 <= source.values[0]
        beyond = np.sum(target.values * np.sign(value) > abs(value))
        return bool(beyond >= MOST_AT_AN_END or not is_in_place)
    ends_alike = is_other & (np.abs(target.values) % 100 == abs(value) % 100)
    return bool(target.weights[ends_alike].sum() >= NOTABLE * target.weights[is_other].sum())


def _is_lone_zero(source: NumberProfile, target: NumberProfile) -> bool:
    """No reading of either domain comes near zero, as with cholesterol or blood pressure."""
    least = min(source.values[0], target.values[target.values != 0][0])
    return bool(least > Scale(source).deviation)


def _verdict(inspection: Inspection, name: Name, codes: list[float]) -> Iterator[Finding]:
    source, target = (
        inspection.problem.source.profile[name],
        inspection.problem.target.profile[name],
    )
    rest = target.without(np.isin(target.values, codes))
    gone = [
        c for c in set_apart(source).tolist() if not share_of(target, c) and is_spike(source, c)
    ]
    is_written = all(
        not _is_ordinary(source, target, code) if looks_like_a_code(code) else is_round(code)
        for code in codes
    )
    if not rest.n_distinct or not (
        is_written or NumberPair.between(source, rest, 1, 1).outside < MANY
    ):
        return
    if gone and not is_written:
        return  # The source's own code, converted with the rest of the column.
    share = sum(share_of(target, code) for code in codes) * (1 - target.missing_share)
    plain = list(map(as_written, codes))
    facts = {"codes": plain, "share": share, "range": tuple(source.values[[0, -1]])}
    if len(gone) == len(codes) == 1:
        if NumberPair.between(source.without(source.values == gone[0]), rest, 1, 1).outside < MANY:
            facts |= {"old": gone[0], "doubt": "unsure"}
            yield Finding(name, "other_code", facts, suggested=[Recode({plain[0]: gone[0]})])
    elif not is_written:
        yield Finding(
            name, "missing_code", facts | {"doubt": "real_value"}, suggested=[Missing(*plain)]
        )
    else:
        yield from _repairs(inspection, name, facts, rest)


def _repairs(
    inspection: Inspection, name: Name, facts: dict[str, Any], rest: NumberProfile
) -> Iterator[Finding]:
    """A model that has seen missing cells gives them a meaning, which lost cells may not have."""
    usual, own = (
        inspection.problem.source.profile[name].missing_share,
        inspection.problem.target.profile[name].missing_share,
    )
    were_gaps = usual >= (facts["share"] + own) / 2
    if were_gaps or own < TRACE or not gaps_have_meaning(inspection.problem.source.profile, name):
        step = Replace(name, tuple((code, None) for code in facts["codes"]))
        yield Finding(name, "missing_code", facts, step, then=[] if were_gaps else [Fill()])
    else:
        # Filling would also reach the cells that are rightly missing.
        typical = as_written(float(rest.quantiles(np.array([0.5]))[0]))
        step = Replace(name, tuple((code, typical) for code in facts["codes"]))
        yield Finding(name, "code_replaced", facts | {"typical": typical}, step)


def gaps_have_meaning(source: TableProfile, name: Name) -> bool:
    """Whether a model saw enough missing cells to learn something of them."""
    share = source[name].missing_share
    return bool(share >= TRACE and share * effective_rows(source) >= FEWEST_ROWS)

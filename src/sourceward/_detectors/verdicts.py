"""Whether the best account of a number column is applied or suggested, and what it may claim.

It is applied if it is sure, if the rows as they came could not be from the source's population,
and if the result is like the source.
"""

import dataclasses
import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from sourceward._detectors.detector import Finding
from sourceward._detectors.evidence import (
    ALL_OUT,
    CLEAR,
    CLOSE_FOR_ESTIMATES,
    OUT_OF_RANGE,
    REMAINDER,
    SURE,
    USUAL,
)
from sourceward._detectors.explanations import Account
from sourceward._detectors.resolution import PRECISION, PROOF
from sourceward._steps.convert import Linear
from sourceward._steps.step import RowStep
from sourceward._steps.transport import MapNumbers
from sourceward._tables.schema import Name, Schema
from sourceward._transport.numbers import NumberMap

# A correlation that is lost by less than this says nothing.
LOST = 0.25
# Quantiles that agree to this part of their size fix a conversion's numbers.
PINNED = 0.02
# Counts and amounts of two real populations seldom differ by so large a factor.
BEYOND_GROWTH = 8.0
# A column with more values than this holds amounts, which have units, and not counts.
MOST_COUNTS = 100


def verdict(
    best: Account, accounts: list[Account], applied: Mapping[Name, Account], schema: Schema
) -> Finding:
    """`applied` are the accounts of the columns that have been repaired so far."""
    name, pair, explanation = best.suspect.name, best.suspect.pair, best.explanation
    assert explanation.step is not None
    rivals = [a for a in accounts[1:] if a.cost() < best.cost() + CLEAR and _differ(a, best)]
    is_estimate = explanation.is_estimate or bool(rivals) or not _is_borne_out(best, accounts)
    vouching = [
        n
        for n in explanation.together
        if n != name and n in applied and _same_factor(applied[n], best)
    ]
    signs = _signs(best) or ({"vouched": vouching} if vouching else {})
    if not (signs or is_estimate) and best.evidence() > 2 * SURE:
        signs = {"fit": True}  # With no number to adjust, no sub-population would match so well.
    facts = {
        **explanation.facts,
        "signs": signs,
        "is_estimate": is_estimate or not _is_pinned(best),
        "is_exact": best.is_proven and not is_estimate and _is_exact(best),
        "middles": (float(np.median(pair.new)), float(np.median(pair.old))),
    }
    is_sure = best.evidence() > (CLEAR if vouching else SURE) and all(
        r.explanation.reverses == explanation.reverses for r in rivals
    )
    fits = (
        best.is_proven or best.continues or _is_like_the_source(best, is_estimate, bool(vouching))
    )
    # Two columns can be one quantity, as a least and a greatest are. Three seldom can.
    is_shared = bool(vouching) or any(
        len(a.explanation.together) > 2 and _same_factor(a, best) for a in accounts
    )
    could_be_real = (
        not signs
        or (explanation.only_suggests and "apart" not in signs)
        or (pair.is_written_alike and _could_have_moved(best, signs, is_shared))
    )
    if is_sure and fits and not could_be_real:
        return Finding(name, explanation.code, facts, _as_map(explanation.step))
    facts["doubt"] = "population" if could_be_real else "unsure"
    return Finding(name, explanation.code, facts, suggested=[explanation.step.as_repair(schema)])


def with_partners(finding: Finding, account: Account, others: list[Account]) -> Finding:
    """A shared factor names only the columns that were in the end given it."""
    if finding.code != "shared_factor":
        return finding
    partners = [a.suspect.name for a in others if a is not account and _same_factor(a, account)]
    facts = {**finding.facts, "others": partners}
    return dataclasses.replace(finding, code=finding.code if partners else "converted", facts=facts)


def _could_have_moved(account: Account, signs: Mapping[str, Any], is_shared: bool) -> bool:
    """Whether a larger state, an earlier year or a later id could give a column that is still on
    the source's grid. Lying outside the source's range does not rule those out."""
    suspect, explanation = account.suspect, account.explanation
    conversion = explanation.facts.get("conversion")
    if account.is_proven or explanation.is_partial or signs.keys() & {"turned", "squeezed", "fit"}:
        return False
    is_amount = suspect.pair.source.n_distinct > MOST_COUNTS
    if (is_shared and is_amount) or (conversion and conversion.suits(suspect.name)):
        return False
    is_all_out = suspect.pair.outside >= ALL_OUT
    if explanation.is_estimate or explanation.together or explanation.reverses:
        factor = conversion.stretch if conversion and not conversion.offset else 1.0
        return not (is_all_out and factor >= BEYOND_GROWTH)
    return not is_all_out and account.alone >= USUAL.among(suspect.pair.rows).alone


def _differ(first: Account, second: Account) -> bool:
    """By enough for the data to tell; or at all, if each would be called by its name."""
    scale = first.suspect.pair.scale
    gap = np.abs(scale(first.images) - scale(second.images)).mean()
    is_named = not (first.explanation.is_estimate or second.explanation.is_estimate)
    return bool(gap > (1e-3 if is_named else math.sqrt(first.suspect.background.alone)))


def _is_borne_out(account: Account, accounts: list[Account]) -> bool:
    """Whether its very numbers are supported, and not just any near them."""
    if account.explanation.code not in ("converted", "shared_factor"):
        return True
    return account.is_proven or account.keeps_step or account.lead_over_estimates(accounts) > CLEAR


def _is_pinned(account: Account) -> bool:
    """Whether the grid or a very close fit rules out the numbers near its own."""
    if not isinstance(account.explanation.step, Linear) or account.explanation.reverses:
        return True
    old = account.suspect.pair.old
    is_close = np.median(np.abs(account.images - old)) <= PINNED * min(
        np.median(np.abs(old)), np.ptp(old)
    )
    return (
        account.is_proven
        or account.keeps_step
        or bool(is_close and not account.explanation.is_partial)
    )


def _same_factor(first: Account, second: Account) -> bool:
    steps = first.explanation.step, second.explanation.step
    scales = [step.scale for step in steps if isinstance(step, Linear) and not step.offset]
    return len(scales) == 2 and math.isclose(*scales, rel_tol=0.25)


def _is_exact(account: Account) -> bool:
    """Whether every tested value lands on the source's grid, with no allowance for rounding."""
    source, target = account.suspect.pair.resolutions
    values = account.unrounded(target.values)
    slack = np.abs(account.unrounded(target.values * (1 + PRECISION)) - values)
    return source.landing(values - slack, values + slack)[1] == 1


def _is_like_the_source(account: Account, is_estimate: bool, is_vouched: bool) -> bool:
    """An estimate fits any column's middle, so its shape and its relations must bear it out."""
    if account.outside >= OUT_OF_RANGE or not (is_estimate or account.explanation.together):
        return account.outside < OUT_OF_RANGE
    unchanged, expected = account.suspect.unchanged, account.suspect.correlation
    # Relations also weaken between domains, which excuses more in a column that is surely broken.
    excused = expected * (3 / 4 if unchanged.outside >= ALL_OUT else 1 / 2)
    if not is_vouched and math.sqrt(account.misfit().agreement) > max(excused, LOST):
        return False
    is_fitted = account.explanation.is_estimate or account.explanation.together
    return not is_fitted or account.alone < max(
        CLOSE_FOR_ESTIMATES * (1 + is_vouched), REMAINDER * unchanged.alone
    )


def _signs(best: Account) -> dict[str, Any]:
    """Why the rows as they came could not be from the source's population."""
    suspect, explanation = best.suspect, best.explanation
    pair, signs = suspect.pair, dict[str, Any]()
    if pair.scale.outside(pair.new[explanation.reaches(pair.new)]) >= OUT_OF_RANGE:
        signs["outside"] = pair.outside
    if suspect.is_squeezed:
        signs["squeezed"] = pair.covered
    is_off_grid = pair.coincidence(suspect.unchanged.explanation, explanation.reaches)[1] < 0.5
    if is_off_grid and best.credit - suspect.unchanged.credit > PROOF / 2:
        signs["off_grid"] = True
    if expected := suspect.correlation:
        found = suspect.relations.correlation(suspect.name)
        if explanation.reverses and found < -expected / 2:
            signs["turned"] = found, expected
        if suspect.unchanged.is_apart and suspect.unchanged.distance > 3 * best.distance:
            signs["apart"] = suspect.unchanged.distance
    return signs


def _as_map(step: RowStep) -> RowStep:
    """A plain conversion is one of the paper's maps, which labels can weigh and version 1 hold."""
    if not isinstance(step, Linear) or step.scale < 0 or step.spares_some:
        return step
    # Anchored where the source is zero, which must come out exactly: trees split there.
    knot = float(f"{-step.offset / step.scale:.15g}") + 0.0
    return MapNumbers(step.column, NumberMap(np.array([knot]), np.zeros(1), step.scale, step.whole))

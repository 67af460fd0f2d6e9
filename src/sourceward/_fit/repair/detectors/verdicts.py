"""Whether the best account of a number column is applied or suggested, and what it may claim.

It is applied if it is sure against both accounts in which nothing broke: the same population, and
another one.
"""

import dataclasses
import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from sourceward._data.schema import Name, Schema
from sourceward._fit.repair.detectors.detector import Finding
from sourceward._fit.repair.detectors.evidence import CLEAR, MANY, NEAR, SURE, TRACE
from sourceward._fit.repair.detectors.explanations import Account
from sourceward._fit.repair.detectors.resolution import PRECISION
from sourceward._runtime.steps.convert import Linear


def verdict(
    best: Account,
    table: Mapping[Name, list[Account]],
    applied: Mapping[Name, Account],
    schema: Schema,
    all_moved: bool,
) -> Finding:
    """`table` has every column's accounts, and `applied` those that have been chosen so far.

    If `all_moved`, no number is left to show that the population is the same. An estimate then
    cannot tell new units from another era's prices.
    """
    name, pair, explanation = best.suspect.name, best.suspect.pair, best.explanation
    accounts = table[name]
    assert explanation.step is not None
    rivals = [a for a in accounts[1:] if a.cost() < best.cost() + CLEAR and _differ(a, best)]
    is_estimate = explanation.is_estimate or bool(rivals) or not _is_borne_out(best, accounts)
    partners = {n for a in accounts if _same_factor(a, best) for n in a.explanation.together}
    vouching = [n for n in applied if n in partners - {name} and _same_factor(applied[n], best)]
    signs = _signs(best) or ({"vouched": vouching} if vouching else {})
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
    could_be_real = not (vouching or (signs and _rules_out_another_population(best, table)))
    could_be_real |= all_moved and is_estimate
    # A column that is written as before needs its own shape to bear out a vouched factor too.
    is_fitted = is_estimate and (pair.is_written_alike or not vouching)
    fits = best.is_proven or best.continues or _is_like_the_source(best, is_fitted)
    if is_sure and fits and not could_be_real:
        return Finding(name, explanation.code, facts, explanation.step)
    facts["is_estimate"] |= explanation.is_partial
    facts["doubt"] = "population" if could_be_real else "unsure"
    return Finding(name, explanation.code, facts, suggested=[explanation.step.as_repair(schema)])


def with_partners(finding: Finding, account: Account, others: list[Account]) -> Finding:
    """A shared factor names only the columns that were in the end given it."""
    if finding.code != "shared_factor":
        return finding
    partners = [a.suspect.name for a in others if a is not account and _same_factor(a, account)]
    facts = {**finding.facts, "others": partners}
    return dataclasses.replace(finding, code=finding.code if partners else "converted", facts=facts)


def _rules_out_another_population(best: Account, table: Mapping[Name, list[Account]]) -> bool:
    """Growth can be shared too, so a shared factor must be shown by one of its columns alone."""
    shown_by = [
        account
        for name in best.explanation.together
        for account in table[name]
        if _same_factor(account, best) and not account.explanation.together
    ]
    tried = shown_by if best.explanation.together else [best]
    return any(account.lead_over_another_population() > SURE for account in tried)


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
    is_close = np.median(np.abs(account.images - old)) <= TRACE * min(
        np.median(np.abs(old)), np.ptp(old)
    )
    is_whole_column = not account.explanation.is_partial
    return account.is_proven or (is_whole_column and bool(account.keeps_step or is_close))


def _same_factor(first: Account, second: Account) -> bool:
    steps = first.explanation.step, second.explanation.step
    scales = [step.scale for step in steps if isinstance(step, Linear) and not step.offset]
    return len(scales) == 2 and math.isclose(*scales, rel_tol=MANY)


def _is_exact(account: Account) -> bool:
    """Whether every tested value lands on the source's grid, with no allowance for rounding."""
    source, target = account.suspect.pair.resolutions
    values = account.unrounded(target.values)
    slack = np.abs(account.unrounded(target.values * (1 + PRECISION)) - values)
    return source.landing(values - slack, values + slack)[1] == 1


def _is_like_the_source(account: Account, is_estimate: bool) -> bool:
    """An estimate fits any column's middle, so its shape must bear it out."""
    most = max(NEAR, TRACE * account.suspect.unchanged.alone)
    return account.outside < MANY and not (is_estimate and account.alone >= most)


def _signs(best: Account) -> dict[str, Any]:
    """Why the rows as they came could not be from the source's population."""
    suspect, explanation = best.suspect, best.explanation
    pair, signs = suspect.pair, dict[str, Any]()
    if pair.scale.outside(pair.new[explanation.reaches(pair.new)]) >= MANY:
        signs["outside"] = pair.outside
    if suspect.is_squeezed:
        signs["squeezed"] = pair.covered
    is_off_grid = pair.coincidence(suspect.unchanged.explanation, explanation.reaches)[1] < 0.5
    if is_off_grid and best.credit - suspect.unchanged.credit > SURE:
        signs["off_grid"] = True
    if expected := suspect.correlation:
        found = suspect.relations.correlation(suspect.name)
        if explanation.reverses and found < -expected / 2:
            signs["turned"] = found, expected
        if suspect.unchanged.is_apart and suspect.unchanged.distance > 3 * best.distance:
            signs["apart"] = suspect.unchanged.distance
    if pair.is_regridded and not (signs or explanation.is_estimate or explanation.is_partial):
        signs["regridded"] = True
    return signs

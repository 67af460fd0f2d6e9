"""Judge every explanation of a number column's shift by the same evidence."""

import dataclasses
from collections.abc import Iterator

from sourceward._data.schema import Name
from sourceward._fit.repair.detectors.detector import Detector, Finding, Inspection
from sourceward._fit.repair.detectors.evidence import (
    CLEAR,
    FAR,
    FAULT,
    FEWEST_CELLS,
    MANY,
    MOST,
    NEAR,
    PROOF,
    background_of,
    clustering,
    surprise,
)
from sourceward._fit.repair.detectors.explanations import Account, Explainer, Suspect
from sourceward._fit.repair.detectors.recalibration import is_rescaled
from sourceward._fit.repair.detectors.unexplained import unexplained
from sourceward._fit.repair.detectors.verdicts import verdict, with_partners
from sourceward._runtime.steps.convert import Linear

# Each repair can clear or expose another column.
ROUNDS = 3


class Measurement(Detector):
    order = 50

    def find(self, inspection: Inspection) -> Iterator[Finding]:
        accounts = _accounts(_suspects(inspection))
        found, findings = _judged(accounts, inspection)
        for name, (unchanged, *_) in accounts.items():
            if name in inspection.suspected:  # Only proof outweighs an earlier suggestion.
                if name in found and findings[name].step and found[name].is_proven:
                    yield with_partners(findings[name], found[name], list(found.values()))
            elif name in found and (findings[name].step or not _misses_the_shape(found[name])):
                yield with_partners(findings[name], found[name], list(found.values()))
            else:
                yield from unexplained(unchanged, inspection.problem, is_suspected=name in found)


def _judged(
    accounts: dict[Name, list[Account]], inspection: Inspection
) -> tuple[dict[Name, Account], dict[Name, Finding]]:
    """The best account of each column that has one worth suggesting, and the verdict on it."""
    found: dict[Name, Account] = {}
    findings: dict[Name, Finding] = {}

    def applied() -> dict[Name, Account]:
        return {name: found[name] for name, finding in findings.items() if finding.step}

    def all_moved() -> bool:
        return len(found) > 1 and found.keys() >= set(inspection.of_kind("number"))

    def judge(name: Name) -> None:
        schema = inspection.problem.plan.schema
        findings[name] = verdict(found[name], accounts, applied(), schema, all_moved())

    for _ in range(ROUNDS):
        waiting = [name for name in accounts if name not in found]
        discount = clustering(len(applied()), len(inspection.of_kind("number")))
        for name in sorted(waiting, key=lambda name: -_best(accounts[name]).evidence()):
            best = _best(accounts[name])
            explains_most = best.alone < best.suspect.unchanged.alone / 4
            if best.evidence() + discount * explains_most > 0:
                found[name] = best
                judge(name)
                best.suspect.relations.place(name, best.mean, best.scores)
        if found.keys().isdisjoint(waiting):
            break
    for name in found:
        if not findings[name].step or all_moved():
            judge(name)  # By now, more columns may vouch for it, or none be left as a witness.
    return found, findings


def _misses_the_shape(account: Account) -> bool:
    explanation = account.explanation
    is_alone = explanation.is_estimate and not (explanation.together or explanation.reverses)
    return is_alone and account.alone > NEAR and account.suspect.pair.outside >= MANY


def _suspects(inspection: Inspection) -> list[Suspect]:
    """The columns that are surprising enough to pay for the cheapest repair, or on another grid."""
    pairs = {
        name: inspection.pair(name) for name in inspection.of_kind("number", suspected_too=True)
    }
    suspects = [
        Suspect(n, pair, inspection.relations)
        for n, pair in pairs.items()
        if pair.rows >= FEWEST_CELLS
    ]
    misfits = [suspect.unchanged.misfit() for suspect in suspects]
    # A column that looks broken says nothing of how far sound ones move.
    typical = background_of(
        [
            m
            for s, m in zip(suspects, misfits, strict=True)
            if m.outside < MOST and not is_rescaled(s.pair)
        ]
    )
    found = []
    for suspect, misfit in zip(suspects, misfits, strict=True):
        background = typical.among(suspect.pair.rows)
        if surprise(misfit, background) > FAULT or not suspect.pair.same_grid:
            found.append(dataclasses.replace(suspect, background=background))
    return found


def _accounts(suspects: list[Suspect]) -> dict[Name, list[Account]]:
    """Each column's first account is that nothing broke."""
    explainers = [kind() for kind in Explainer.__subclasses__()]
    accounts = {}
    for suspect in suspects:
        affordable = suspect.unchanged.cost() + PROOF * (not suspect.pair.same_grid) + CLEAR
        proposed = (e for explainer in explainers for e in explainer.explain(suspect))
        tried = [Account(suspect, e) for e in proposed if e.price < affordable]
        backed = (a for a in tried if _is_plausible(a) and _is_backed(a, tried))
        accounts[suspect.name] = [suspect.unchanged, *backed]
    for account in [a for explainer in explainers for a in explainer.explain_together(accounts)]:
        if _is_plausible(account):
            accounts[account.suspect.name].append(account)
    return accounts


def _is_backed(account: Account, rivals: list[Account]) -> bool:
    """A change of shape may do without the grid's proof, if no change of scale comes near it."""
    if not account.explanation.needs_proof or account.is_proven:
        return True
    bends = not isinstance(account.explanation.step, Linear)
    return bends and account.lead_over_estimates(rivals) > CLEAR


def _is_plausible(account: Account) -> bool:
    """The result is like the source, or on its grid; and an estimate makes no cell impossible."""
    pair, explanation = account.suspect.pair, account.explanation
    if explanation.is_estimate and not pair.is_possible(explanation(pair.target.values[[0, -1]])):
        return False
    if account.outside < 0.5 and account.alone < FAR:
        return True
    is_later = account.could_continue and account.alone < account.suspect.unchanged.alone
    return is_later or (account.outside < MOST and account.is_proven)


def _best(accounts: list[Account]) -> Account:
    """The best repair, if there is any."""
    return min(accounts[1:] or accounts, key=Account.cost)

"""Several columns that change by one factor, as money does with its currency."""

import dataclasses
from collections.abc import Iterator, Mapping

import numpy as np

from sourceward._data.schema import Name
from sourceward._fit.repair.detectors.evidence import FAULT, HINT, NEAR, SURE, surprise
from sourceward._fit.repair.detectors.explanations import Account, Explainer, Explanation, Suspect
from sourceward._fit.repair.detectors.recalibration import (
    LEAST_STRETCH,
    price_of_factor,
    relative_deviation,
)
from sourceward._fit.repair.detectors.units import POWERS_OF_TEN, Conversion

MAX_FACTORS = 20


class SharedFactor(Explainer):
    def explain_together(self, accounts: Mapping[Name, list[Account]]) -> Iterator[Account]:
        suspects = {name: found[0].suspect for name, found in accounts.items() if found}
        proposals = _proposals(accounts)
        while len(suspects) > 1 and proposals:
            groups = [_group(suspects, *proposal) for proposal in proposals]
            saving, members = max(groups, key=lambda group: group[0])
            if saving <= 0:
                return
            yield from members
            suspects = {
                n: s for n, s in suspects.items() if n not in members[0].explanation.together
            }


def _proposals(accounts: Mapping[Name, list[Account]]) -> list[tuple[Conversion, float, bool]]:
    """The factors that single columns put forward, each with its price and whether it is fitted.

    A narrow column fixes its factor most closely, so the narrowest speak first.
    """
    found: dict[Conversion, tuple[float, bool]] = {}
    plain = [
        account
        for own in accounts.values()
        for account in own
        if account.explanation.code == "converted"
        and account.alone < account.suspect.pair.misfit / 2
    ]
    for account in sorted(
        plain, key=lambda a: (a.explanation.is_estimate, relative_deviation(a.suspect.pair))
    ):
        explanation = account.explanation
        conversion = explanation.facts["conversion"]
        if conversion.offset or conversion.stretch < LEAST_STRETCH:
            continue
        if explanation.is_estimate:
            found[conversion] = FAULT + price_of_factor(account.suspect), True
        elif conversion in POWERS_OF_TEN:
            found[conversion] = explanation.price, False
    return [(conversion, *rest) for conversion, rest in found.items()][:MAX_FACTORS]


def _group(
    suspects: Mapping[Name, Suspect], conversion: Conversion, price: float, is_estimate: bool
) -> tuple[float, list[Account]]:
    """The columns that this factor explains, and what it saves by their distributions alone.

    Each pays a little for being in the group.
    """
    savings, tried = {}, {}
    for name, suspect in suspects.items():
        step = (suspect.estimated if is_estimate else suspect.linear)(conversion.scale)
        account = Account(suspect, Explanation("shared_factor", HINT, step, {}, is_estimate))
        if (saving := _surprise(suspect.unchanged) - _surprise(account) - HINT) > 0:
            savings[name], tried[name] = saving, account
    close = [name for name, account in tried.items() if account.alone < NEAR]
    if len(tried) < 2 or not close:
        return 0.0, []
    total, together = sum(savings.values()), {name: a.mean for name, a in tried.items()}
    # A column that proves the factor by itself pays for it alone.
    leader = max(savings, key=savings.__getitem__)
    parts = {
        n: n == leader if savings[leader] > price + SURE else savings[n] / total for n in tried
    }
    members = [
        Account(
            account.suspect,
            dataclasses.replace(
                account.explanation,
                price=HINT + price * parts[name],
                facts={"conversion": conversion},
                together=together,
            ),
        )
        for name, account in tried.items()
    ]
    return total - price, members


def _surprise(account: Account) -> float:
    return surprise(np.array([account.alone, account.outside]), account.suspect.background[:2])

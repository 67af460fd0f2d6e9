"""A number column whose shift no simple repair explains."""

from collections.abc import Iterator

from sourceward._fit.problem import Problem
from sourceward._fit.repair.detectors.detector import Finding
from sourceward._fit.repair.detectors.evidence import FAULT, MANY, NOTABLE, SURE
from sourceward._fit.repair.detectors.explanations import Account
from sourceward._runtime.steps.transport import Transport

# The price of the paper's map, which fits any column and so explains none.
TRANSPORT = 4 * FAULT


def unexplained(unchanged: Account, problem: Problem, is_suspected: bool) -> Iterator[Finding]:
    """`is_suspected` if a conversion explains some of the shift, but not the column's shape."""
    suspect, misfit = unchanged.suspect, unchanged.misfit()
    name, pair, explained = suspect.name, suspect.pair, suspect.correlation**2
    is_shifted = misfit.alone > suspect.background.alone and misfit.outside < MANY
    # The other columns account for at least half of its move.
    is_foreseen = explained > NOTABLE and misfit.level / explained < unchanged.mean**2 / 4
    if unchanged.continues:
        yield Finding(name, "counter")
    elif is_suspected or (misfit.outside >= 0.5 and unchanged.cost() > TRANSPORT):
        signs = {"squeezed": pair.covered} if suspect.is_squeezed else {"outside": pair.outside}
        # A curve must keep the order of the rows, which is all that the map goes by.
        lead = suspect.as_another_population() - TRANSPORT
        if suspect.keeps_relations and lead > SURE and not pair.codes:
            facts = {"signs": signs}
            yield Finding(name, "recalibrated", facts, problem.transport(name))
        else:
            facts = {"signs": signs}
            yield Finding(
                name, "unknown_change", facts | {"doubt": "population"}, suggested=[Transport()]
            )
    elif is_shifted and is_foreseen:
        yield Finding(name, "consistent")

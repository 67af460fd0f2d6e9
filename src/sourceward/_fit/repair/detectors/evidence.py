"""One kind of evidence for every repair: how much less surprising it makes the target, in nats.

An account of a column costs its price, which charges for the search that found it, plus the
surprise of whatever it leaves unexplained. A repair's evidence is what it saves against the account
that nothing broke. Anything above zero is worth suggesting.
"""

import math
from typing import Any, NamedTuple

import numpy as np

# Every detector speaks in these few terms, so that none has a dial of its own to tune.

# Odds. A repair must be sure to be applied, and a rival must clearly lose to go unmentioned. A hint
# is a thing that one sound column in several does by chance, such as keeping the source's step.
HINT, CLEAR, SURE = math.log(5), math.log(20), math.log(100)
# Values are not independent witnesses, so no coincidence counts for more than this.
PROOF = 2 * SURE
# The price of supposing a fault at all: about one column in twenty has one.
FAULT = CLEAR

# Shares. A trace is what stray cells and the turnover of a long list come to. A notable share is
# more than chance gives. A sub-population does not have many of its cells out of range.
TRACE, NOTABLE, MANY = 0.02, 0.1, 0.2
MOST = 1 - NOTABLE
# Stray cells must not hide a grid, or an empty column.
NEARLY_ALL = 0.95
# A thing stands out if it is this many times what would be expected.
STANDS_OUT = 10

# Counts. Fewer cells show nothing, and fewer rows teach no relation. So few values are a list of
# months, grades or codes, and no measurement.
FEWEST_CELLS, FEWEST_ROWS, FEW_VALUES = 5, 30, 12

# Real shifts have heavy tails: one twice as large is 2**4 times rarer, and no more.
TAIL = 2.0
# A correlation of a column with the others that real shifts do not undo.
STRONG = 0.5
# As `Misfit.alone`: how far a column is from itself in a near population, and in a far one.
NEAR, FAR = 0.5, 2.0


class Misfit(NamedTuple):
    """What is left unexplained. All but `outside` are squares, in standard deviations.

    Attributes
    ----------
    alone
        The mean squared gap between the two domains' quantiles.
    outside
        The share of cells beyond the source's range.
    level
        How far the column's mean is from the one that the other columns predict.
    agreement
        How much of its correlation with that prediction is lost.
    """

    alone: float = 0.0
    outside: float = 0.0
    level: float = 0.0
    agreement: float = 0.0

    def among(self, rows: float) -> "Misfit":
        """As a background, with what chance adds in a sample of so many rows."""
        return Misfit(*(part + 2 / max(rows, 1) for part in self))


# What two sound domains differ by, however calm the table.
USUAL = Misfit(alone=0.05, outside=0.1, level=0.05, agreement=0.01)


def surprise(misfit: Any, background: Any) -> float:
    """`background` is the misfit that this table's columns typically have."""
    return TAIL * float(np.log1p(np.divide(misfit, background)).sum())


def background_of(misfits: list[Misfit]) -> Misfit:
    """The lower median is taken, so that one broken column of two does not excuse itself.

    It has a ceiling, since a table in which every column stands out may be broken all over.
    """
    usual = np.array(USUAL)
    typical = np.quantile(misfits, 0.5, axis=0, method="lower") if len(misfits) > 1 else 0.0
    return Misfit(*np.minimum(usual + typical, STANDS_OUT * usual))


def normal_scores(ranks: Any) -> Any:
    """Tukey's approximation of the normal quantile, cut off where samples run out of rows."""
    ranks = np.clip(ranks, 5e-4, 1 - 5e-4)
    return 4.91 * (ranks**0.14 - (1 - ranks) ** 0.14)


EDGE = float(normal_scores(1.0))


def misfit_of_shares(old: Any, new: Any) -> float:
    """On the scale of `Misfit.alone`: two normals that overlap this much are that far apart."""
    return -8 * math.log(max(float(np.sqrt(old * new).sum()), 1e-2))


def clustering(broken: int, columns: int) -> float:
    """What comes off the price of a fault, in a table where so many columns are known to have one.

    The usual rate of faults counts for as much as five columns.
    """
    usual = math.exp(-FAULT)
    return max(math.log((5 * usual + broken) / (5 + columns) / usual), 0.0)

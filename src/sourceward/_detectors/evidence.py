"""One kind of evidence for every repair: how much less surprising it makes the target, in nats.

An account of a column costs its price, which charges for the search that found it, plus the
surprise of whatever it leaves unexplained. A repair's evidence is what it saves against the account
that nothing broke. Anything above zero is worth suggesting.
"""

import math
from typing import Any, NamedTuple

import numpy as np

# The odds that a repair needs to be applied, and that a rival must lose by to go unmentioned.
SURE, CLEAR = math.log(100), math.log(20)
HINT = math.log(5)
# The price of supposing a fault at all: about one column in twenty has one.
FAULT = math.log(20)
# Real shifts have heavy tails: one twice as large is 2**4 times rarer, and no more.
TAIL = 2.0
# If more of a column's cells than this are outside the source's range, it is no sub-population.
OUT_OF_RANGE = 0.2
# With this share outside it, a column says nothing of the population.
ALL_OUT = 0.9
# A correlation of a column with the others that real shifts do not undo.
STRONG = 0.5
# How far a repaired column may be from the source, as `Misfit.alone`. An estimate was fitted to it,
# and so must come closer.
CLOSE, CLOSE_FOR_ESTIMATES = 2.0, 0.5
# An estimate also fits if it leaves only this part of the misfit.
REMAINDER = 1 / 40
# Fewer cells than this show nothing.
FEWEST_CELLS = 5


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
# A table whose columns moved more than this many times the usual may be broken all over.
MOST_UNREST = 10


def surprise(misfit: Any, background: Any) -> float:
    """`background` is the misfit that this table's columns typically have."""
    return TAIL * float(np.log1p(np.divide(misfit, background)).sum())


def background_of(misfits: list[Misfit]) -> Misfit:
    """The lower median is taken, so that one broken column of two does not excuse itself."""
    usual = np.array(USUAL)
    typical = np.quantile(misfits, 0.5, axis=0, method="lower") if len(misfits) > 1 else 0.0
    return Misfit(*np.minimum(usual + typical, MOST_UNREST * usual))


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

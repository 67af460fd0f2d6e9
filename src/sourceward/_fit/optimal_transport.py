"""One-dimensional optimal transport, from a column of the target onto the source's.

Numbers are moved by the monotone rearrangement, and levels by a Kantorovich plan. Both are fitted
to profiles, so their cost depends on the number of distinct values and not on the number of rows.

References
----------
Zhang, Germain, Kessaci and Biernacki, "Target to Source Coordinate-wise Adaptation of Pre-trained
Models", ECML PKDD 2020.
"""

import warnings
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from sourceward._data.column_profile import LARGEST, LevelProfile, NumberProfile
from sourceward._errors import InputError
from sourceward._runtime.maps import LevelMap, NumberMap, Tails, Unseen
from sourceward._value import Floats, Integers

MAX_SOLVED_LEVELS = 5_000
NEGLIGIBLE = 1e-14

# From (target level names, source level names) to a matrix with a row for each target level.
CostMatrix = Callable[[tuple[str, ...], tuple[str, ...]], Floats]


class Coupling(NamedTuple):
    """`mass[i]` moves from target level `origins[i]` to source level `destinations[i]`."""

    origins: Integers
    destinations: Integers
    mass: Floats


class TooManyLevels(Exception):
    """The plan needs the general solver, which is limited to `MAX_SOLVED_LEVELS`."""


def fit_number_map(
    source: NumberProfile, target: NumberProfile, p: int = 1, tails: Tails = "clip"
) -> NumberMap:
    """The monotone map of a number column, which is optimal for every convex cost.

    With F the target's distribution function and Q the source's quantile function, x goes to

        T(x) = argmin_y  integral from F(x-) to F(x) of |Q(u) - y|^p du.

    That is Q(F(x)) where no values tie. A tie covers an interval of ranks, and goes to the median
    of Q over that interval for p = 1, or to its mean for p = 2.

    Parameters
    ----------
    source, target : NumberProfile
        Of m and n distinct values.
    p : {1, 2}
    tails : {"clip", "linear"}
        Beyond the target's range, the map is constant or has the ratio of the spreads as its slope.

    Returns
    -------
    NumberMap
        Linear between its knots, which are the target's values except those inside a flat run.
    """
    lower, upper = target.rank_intervals()
    knots = target.values
    if target.between is not None:
        knots, lower, upper = _with_tie_edges(target, lower, upper)
    images = source.quantiles((lower + upper) / 2) if p == 1 else _means(source, lower, upper)
    images = np.maximum.accumulate(images)
    inside_flat_run = np.zeros(len(images), dtype=bool)
    inside_flat_run[1:-1] = images[:-2] == images[2:]
    knots, images = knots[~inside_flat_run], images[~inside_flat_run]
    whole = source.whole and p == 1
    if tails == "linear" and target.spread:
        return NumberMap(knots, images, min(source.spread / target.spread, LARGEST), whole)
    # A slope of 0.0 would be saved, since msgspec omits only the default object itself.
    return NumberMap(knots, images, whole=whole)


def _with_tie_edges(target: NumberProfile, lower: Floats, upper: Floats) -> tuple[Floats, ...]:
    """Add a knot on each side of a heavy tie.

    Compression dropped the tie's neighbours. Without these knots they would be interpolated
    towards the middle of the tie's ranks, far from their own.
    """
    values, gaps = target.values, target.gaps
    heavy = np.flatnonzero(target.weights > 2 * target.weights.min())
    left, right = heavy[gaps[heavy] > 0], heavy[np.append(gaps, 0)[heavy + 1] > 0]
    edges = np.concatenate(
        [
            values[left] - (values[left] - values[left - 1]) * 1e-6,
            values[right] + (values[right + 1] - values[right]) * 1e-6,
        ]
    )
    ranks = np.concatenate([lower[left], upper[right]])
    knots, first = np.unique(np.concatenate([values, edges]), return_index=True)
    return knots, np.concatenate([lower, ranks])[first], np.concatenate([upper, ranks])[first]


def _means(source: NumberProfile, lower: Floats, upper: Floats) -> Floats:
    """The mean of the source's quantile function over each rank interval.

    The rank axis is cut wherever either side has a step. The quantile function is linear on each
    piece, so its value at the middle is its mean there.
    """
    cuts = np.unique(np.concatenate([*source.rank_intervals(), lower, upper]))
    middles, widths = (cuts[:-1] + cuts[1:]) / 2, np.diff(cuts)
    owner = np.minimum(np.searchsorted(upper, middles), len(upper) - 1)
    widths = np.where(middles >= lower[owner], widths, 0)
    medians = source.quantiles((lower + upper) / 2)
    excess = np.bincount(owner, widths * (source.quantiles(middles) - medians[owner]), len(upper))
    spans = upper - lower
    return medians + np.divide(excess, spans, out=np.zeros(len(spans)), where=spans > 0)


def fit_level_map(
    source: LevelProfile, target: LevelProfile, cost: CostMatrix | None, unseen: Unseen
) -> LevelMap:
    """The map that draws each target level's image from its row of the optimal plan."""
    plan = optimal_plan(source, target, cost)
    return _level_map(source, target.names, plan, unseen)


def _level_map(
    source: LevelProfile, names: tuple[str, ...], plan: Coupling, unseen: Unseen
) -> LevelMap:
    order = np.lexsort((-plan.mass, plan.origins))
    kept = order[plan.mass[order] > NEGLIGIBLE]
    origins, destinations, mass = plan.origins[kept], plan.destinations[kept], plan.mass[kept]
    planned, starts = np.unique(origins, return_index=True)
    commonest_first = np.argsort(-source.weights, kind="stable")
    return LevelMap(
        tuple([names[at] for at in planned.tolist()]),
        tuple([source.names[at] for at in commonest_first.tolist()]),
        np.append(starts, len(origins)),
        np.argsort(commonest_first)[destinations],
        mass / np.bincount(origins, mass)[origins],
        unseen,
    )


def optimal_plan(source: LevelProfile, target: LevelProfile, cost: CostMatrix | None) -> Coupling:
    """The Kantorovich plan from the target's n shares, a, to the source's m shares, b:

        minimise  sum_ij P_ij C_ij  over P >= 0,  with  sum_j P_ij = a_i  and  sum_i P_ij = b_j.

    Parameters
    ----------
    source, target : LevelProfile
    cost : callable or None
        Gives C, of shape (n, m). None is the cost of `_frequency_plan`.

    Returns
    -------
    Coupling
        The entries of P that may be above zero: three arrays of one length.

    Raises
    ------
    TooManyLevels
        If there is no closed form, and n or m is over `MAX_SOLVED_LEVELS`.
    """
    plan = _frequency_plan(source, target) if cost is None else _solved(source, target, cost)
    for ends, profile in ((plan.origins, target), (plan.destinations, source)):
        moved = np.bincount(ends, plan.mass, profile.n_distinct)
        if not np.allclose(moved, profile.shares, rtol=0, atol=1e-8):
            raise InputError("The transport solver missed the levels' shares. Check the costs.")
    return plan


def _frequency_plan(source: LevelProfile, target: LevelProfile) -> Coupling:
    """The plan where C_ij = 1 - 1 / (1 + L_i L_j) between different levels, and 0 for staying.

    L is -ln of a level's pooled frequency. While every product L_i L_j is at least 1, the plan has
    a closed form: each level keeps all the mass that it can, and the surpluses go to the deficits
    in order of L. Otherwise it is left to the network simplex.
    """
    twin = np.array([source.position.get(name, -1) for name in target.names], dtype=np.int64)
    shared = np.flatnonzero(twin >= 0)
    pooled_source, pooled_target = source.weights.copy(), target.weights.copy()
    pooled_source[twin[shared]] += target.weights[shared]
    pooled_target[shared] += source.weights[twin[shared]]
    source_rarity = -np.log(pooled_source / (source.total + target.total))
    target_rarity = -np.log(pooled_target / (source.total + target.total))
    rarities = np.concatenate([source_rarity, target_rarity[twin < 0]])

    if len(rarities) > 2 and np.partition(rarities, 1)[:2].prod() < 1:

        def cost(*_: tuple[str, ...]) -> Floats:
            matrix = 1 - 1 / (1 + np.outer(target_rarity, source_rarity))
            matrix[shared, twin[shared]] = 0
            return matrix

        return _solved(source, target, cost)

    staying = np.minimum(target.shares[shared], source.shares[twin[shared]])
    surplus, deficit = target.shares, source.shares
    surplus[shared] -= staying
    deficit[twin[shared]] -= staying
    moving = _paired_in_order(surplus, target_rarity, deficit, source_rarity)
    return Coupling(
        np.r_[shared, moving.origins],
        np.r_[twin[shared], moving.destinations],
        np.r_[staying, moving.mass],
    )


def _paired_in_order(surplus: Floats, rarity: Floats, deficit: Floats, other: Floats) -> Coupling:
    """The north-west corner rule, on surpluses and deficits that are each sorted by rarity."""
    givers, takers = np.argsort(rarity, kind="stable"), np.argsort(other, kind="stable")
    givers, takers = givers[surplus[givers] > 0], takers[deficit[takers] > 0]
    if not (len(givers) and len(takers)):
        return Coupling(givers[:0], takers[:0], np.zeros(0))
    given, taken = np.cumsum(surplus[givers]), np.cumsum(deficit[takers])
    cuts = np.union1d(given, taken)
    return Coupling(
        givers[np.minimum(np.searchsorted(given, cuts), len(givers) - 1)],
        takers[np.minimum(np.searchsorted(taken, cuts), len(takers) - 1)],
        np.diff(cuts, prepend=0),
    )


def _solved(source: LevelProfile, target: LevelProfile, cost: CostMatrix) -> Coupling:
    """By POT's network simplex."""
    if max(source.n_distinct, target.n_distinct) > MAX_SOLVED_LEVELS:
        raise TooManyLevels
    matrix = cost(target.names, source.names)
    import ot  # Slow: it imports torch too, if that is installed.

    with warnings.catch_warnings(action="ignore"):  # The status is checked instead.
        coupling, log = ot.emd(target.shares, source.shares, matrix, numItermax=10**8, log=True)
    if log["warning"]:
        raise InputError(f"The transport solver failed: {log['warning']}. Check the costs.")
    origins, destinations = np.nonzero(coupling)
    return Coupling(origins, destinations, coupling[origins, destinations])

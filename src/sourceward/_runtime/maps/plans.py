"""Optimal transport plans between the levels of a categorical column."""

import warnings
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from sourceward._data.level_profile import LevelProfile
from sourceward._errors import InputError
from sourceward._runtime.maps.pot import load_pot
from sourceward._value import Floats, Integers

MAX_SOLVED_LEVELS = 5_000
NEGLIGIBLE = 1e-14

# From (target level names, source level names) to a matrix with a row for each target level.
CostMatrix = Callable[[tuple[str, ...], tuple[str, ...]], Floats]


class Plan(NamedTuple):
    """`mass[i]` moves from target level `origins[i]` to source level `destinations[i]`."""

    origins: Integers
    destinations: Integers
    mass: Floats


class TooManyLevels(Exception):
    """The plan needs the general solver, which is limited to `MAX_SOLVED_LEVELS`."""


def optimal_plan(source: LevelProfile, target: LevelProfile, cost: CostMatrix | None) -> Plan:
    plan = _frequency_plan(source, target) if cost is None else _solved(source, target, cost)
    for ends, profile in ((plan.origins, target), (plan.destinations, source)):
        moved = np.bincount(ends, plan.mass, profile.n_distinct)
        if not np.allclose(moved, profile.shares, rtol=0, atol=1e-8):
            raise InputError("The transport solver missed the levels' shares. Check the costs.")
    return plan


def _frequency_plan(source: LevelProfile, target: LevelProfile) -> Plan:
    """Staying is free; moving costs 1 - 1/(1 + L_a L_b), with L = -ln(pooled frequency)."""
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
    return Plan(
        np.r_[shared, moving.origins],
        np.r_[twin[shared], moving.destinations],
        np.r_[staying, moving.mass],
    )


def _paired_in_order(surplus: Floats, rarity: Floats, deficit: Floats, other: Floats) -> Plan:
    givers, takers = np.argsort(rarity, kind="stable"), np.argsort(other, kind="stable")
    givers, takers = givers[surplus[givers] > 0], takers[deficit[takers] > 0]
    if not (len(givers) and len(takers)):
        return Plan(givers[:0], takers[:0], np.zeros(0))
    given, taken = np.cumsum(surplus[givers]), np.cumsum(deficit[takers])
    cuts = np.union1d(given, taken)
    return Plan(
        givers[np.minimum(np.searchsorted(given, cuts), len(givers) - 1)],
        takers[np.minimum(np.searchsorted(taken, cuts), len(takers) - 1)],
        np.diff(cuts, prepend=0),
    )


def _solved(source: LevelProfile, target: LevelProfile, cost: CostMatrix) -> Plan:
    if max(source.n_distinct, target.n_distinct) > MAX_SOLVED_LEVELS:
        raise TooManyLevels
    matrix = cost(target.names, source.names)
    ot = load_pot()

    with warnings.catch_warnings(action="ignore"):  # The status is checked instead.
        coupling, log = ot.emd(target.shares, source.shares, matrix, numItermax=10**8, log=True)
    if log["warning"]:
        raise InputError(f"The transport solver failed: {log['warning']}. Check the costs.")
    origins, destinations = np.nonzero(coupling)
    return Plan(origins, destinations, coupling[origins, destinations])

"""Which of the source's levels each of the target's may be, by its name, share and traits.

The levels are assigned one to one, and each is also offered its nearest partner, so that several
may go to one. A level may go to a missing cell, and a missing cell to a level.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from sourceward._fit.repair.measures import Measures, names
from sourceward._fit.repair.measures.levels import LevelColumn, share_support, trait_support
from sourceward._fit.repair.measures.relations import Relations
from sourceward._value import Floats

# The log odds that names which are the same but for their spelling give.
NAME_WEIGHT = 12.0
# Longer lists are not searched for codes that changed places.
MOST_SHUFFLED = 60


class Pairing(NamedTuple):
    """None is a missing cell."""

    new: str | None
    old: str | None


class Assignment(NamedTuple):
    """`partners` has each row's column, or -1, and `chances` each pair's posterior probability."""

    partners: Any
    chances: Floats


def propose_pairings(column: LevelColumn, relations: Relations) -> tuple[list[Pairing], Measures]:
    """With the measures of each, which are mostly the supports that it was proposed by."""
    new, old = [*column.new, None], [*column.old, None]
    (before, after), staying = column.shares, column.staying
    likenesses = {
        n: np.pad(m, (0, 1), constant_values=np.nan) for n, m in column.likenesses.items()
    }
    likeness = np.pad(names.likeness(column.likenesses), (0, 1))
    likeness[:-1, -1] = [names.spelling_key(n) in names.MISSING_WORDS for n in column.new]
    shares, (traits, distances, variety) = share_support(column), trait_support(column, relations)
    own = np.array([old.index(level) if level in old else -1 for level in new])
    has_come = np.append(column.is_unknown, after[-1] > 1.5 * before[-1])
    support = shares + traits + NAME_WEIGHT * likeness * has_come[:, None]

    renamed = assigned(support, has_come, staying < before / 2)
    is_short = max(len(new), len(old)) <= MOST_SHUFFLED and not has_come[:-1].all()
    shuffled = assigned(support, (after > 0) & is_short, before > 0)
    ways = {"renamed": renamed.partners, "shuffled": shuffled.partners, **_orders(column)}
    ways["by_name"] = np.where(has_come & (likeness.max(axis=1) > 0), likeness.argmax(axis=1), -1)
    ways["nearest"] = np.where(has_come, (support - shares)[:, :-1].argmax(axis=1), -1)
    ways["fallen"] = np.where(has_come & (after > 0.02), (before - staying).argmax(), -1)
    ways["lost"] = np.where(has_come & (after == (after * has_come).max()), len(old) - 1, -1)
    pairs = {(i, j) for way in ways.values() for i, j in enumerate(way) if j >= 0 and j != own[i]}
    if not pairs:
        return [], {}
    rows, columns = at = tuple(np.array(sorted(pairs)).T)

    def mean_over(partners: Any, values: Floats) -> float:
        paired = np.flatnonzero(partners >= 0)
        return after[paired] @ values[paired, partners[paired]] / after[paired].sum()

    found = {name: matrix[at] for name, matrix in likenesses.items()}
    found |= {f"is_{way}": 1.0 * (partners[rows] == columns) for way, partners in ways.items()}
    bases = {
        "name": likeness,
        "share": shares,
        "trait": traits,
        "joint": support,
        "unshared": support - shares,
        "near": -distances,
    }
    for base, matrix in bases.items():
        found[f"{base}_support"] = matrix[at]
        found[f"{base}_lead"], found[f"{base}_claim"] = lead(matrix)[at], lead(matrix.T).T[at]
        found[f"{base}_gain"] = np.where(
            own[rows] >= 0, matrix[at] - matrix[rows, own[rows]], np.nan
        )
        # How well the rest of its list fares, under the assignment that it comes from.
        of_list = [mean_over(ways[way], matrix) for way in ("renamed", "shuffled")]
        found[f"{base}_of_list"] = np.where(found["is_renamed"], *of_list)
        found[f"{base}_list_gain"] = np.full(len(rows), of_list[1] - mean_over(own, matrix))
    ratio = after[rows] / before[columns]
    found |= {
        "chance": np.where(has_come[rows], renamed.chances[at], shuffled.chances[at]),
        "list_chance": np.where(found["is_renamed"], *(mean_over(*a) for a in (renamed, shuffled))),
        "shuffled_share": np.full(len(rows), after @ (shuffled.partners != own)),
        "trait_variety": np.full(len(rows), variety),
        "has_come": 1.0 * has_come[rows],
        "share": after[rows],
        "cells": np.log1p(after[rows] * column.rows[1]),
        "share_change": np.abs(np.log(ratio)),
        "partner_stays": staying[columns] / before[columns],
        "fills_the_fall": after[rows] / np.maximum(before - staying, 1e-3)[columns],
        "from_missing": 1.0 * (rows == len(new) - 1),
        "to_missing": 1.0 * (columns == len(old) - 1),
    }
    return [Pairing(new[i], old[j]) for i, j in zip(rows, columns, strict=True)], found


def assigned(support: Floats, rows: Any, columns: Any) -> Assignment:
    """The best one-to-one assignment among the rows and columns that the masks pick.

    The chances are Sinkhorn's scaling of the odds, which approximates the share of the likelihood
    of all assignments that hold each pair. Spare rows and columns are paired with nothing.
    """
    from scipy.optimize import linear_sum_assignment

    found = Assignment(np.full(len(rows), -1), np.zeros(support.shape))
    rows, columns = np.flatnonzero(rows), np.flatnonzero(columns)
    if not (len(rows) and len(columns)):
        return found
    square = np.zeros((size := max(len(rows), len(columns)), size))
    square[: len(rows), : len(columns)] = np.nan_to_num(support[np.ix_(rows, columns)]).clip(
        -99, 99
    )
    chances = np.exp(np.maximum(square - square.max(axis=1, keepdims=True), -60))
    for _ in range(20):
        chances /= chances.sum(axis=0)
        chances /= chances.sum(axis=1, keepdims=True)
    found.chances[np.ix_(rows, columns)] = chances[: len(rows), : len(columns)]
    partners = linear_sum_assignment(square, maximize=True)[1][: len(rows)]
    found.partners[rows] = np.append(columns, np.full(size - len(columns), -1))[partners]
    return found


def _orders(column: LevelColumn) -> dict[str, Any]:
    """Lists of one length may have kept their order, or reversed it, under other names."""
    found = {way: np.full(len(column.new) + 1, -1) for way in ("in_order", "reversed")}
    if len(column.new) == len(column.old) <= MOST_SHUFFLED:
        new, old = (
            sorted(range(len(s)), key=lambda at: _place(s[at])) for s in (column.new, column.old)
        )
        found["in_order"][new] = old
        if column.are_numerals:
            found["reversed"][new] = old[::-1]
    return found


def _place(level: str) -> tuple[float, str]:
    return float(level) if names.is_numeral(level) else math.inf, level.casefold()


def lead(matrix: Floats) -> Floats:
    """How far each entry is above the best other in its row."""
    second, first = np.sort(np.nan_to_num(matrix, nan=-np.inf), axis=1)[:, -2:].T[:, :, None]
    return matrix - np.where(matrix == first, second, first)

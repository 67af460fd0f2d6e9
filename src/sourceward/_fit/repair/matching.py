"""Which of the target's spare columns is each absent one, by name and content together.

Every pair is measured, and the likeliest few for each column go to the judge. Columns that both
tables hold, and the plainest of the pairs, are *anchors*: a column keeps its ties to them, and
often its place among them.
"""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from sourceward._data.domain import Domain
from sourceward._data.schema import Name
from sourceward._fit.repair.judge import match_chances, shipped_judge
from sourceward._fit.repair.measures import Measures, contents, headers
from sourceward._fit.repair.proposers.pairings import assigned, lead
from sourceward._value import Floats, Integers

SHORTLIST, MOST_ANCHORS = 3, 60
# Each measure is held for every pair at once.
MOST_PAIRS = 1_000_000
BY_NAME, BY_TIES = "its name", "how it goes with the other columns"


class Match(NamedTuple):
    """`grounds` are what speaks for it, in words."""

    origin: Name
    chance: float
    grounds: tuple[str, ...] = ()


class Pairs(NamedTuple):
    """Places among the absent columns and among the spare ones."""

    rows: Integers
    columns: Integers
    measures: Measures


def matches(
    source: Domain,
    target: Domain,
    absent: Sequence[Name],
    spare: Sequence[Name],
    present: Mapping[Name, Name],
) -> dict[Name, list[Match]]:
    """For each absent column, first the match that one assignment of them all gives it, and then
    its others. `present` gives the target's name for each column that is not absent."""
    from scipy.optimize import linear_sum_assignment

    if not 0 < len(absent) * len(spare) <= MOST_PAIRS:
        return {name: [] for name in absent}
    rows, columns, measures = measured_pairs(source, target, absent, spare, present)
    chances = match_chances(shipped_judge(), measures, rows, columns)
    gains = np.zeros((len(absent), len(spare)))
    gains[rows, columns] = chances
    partners = dict(zip(*linear_sum_assignment(gains, maximize=True), strict=True))
    is_chosen = np.array([partners.get(i) == j for i, j in zip(rows, columns, strict=True)])
    # A spare column that goes to another is no likelier here than that is wrong.
    taken = np.zeros(len(spare))
    taken[columns[is_chosen]] = chances[is_chosen]
    chances = np.where(is_chosen, chances, np.minimum(chances, 1 - taken[columns]) / 2)
    found: dict[Name, list[Match]] = {name: [] for name in absent}
    for at in np.lexsort((-chances, ~is_chosen)).tolist():
        match = Match(spare[columns[at]], float(chances[at]), _grounds(measures, at))
        found[absent[rows[at]]].append(match)
    return found


def measured_pairs(
    source: Domain,
    target: Domain,
    absent: Sequence[Name],
    spare: Sequence[Name],
    present: Mapping[Name, Name],
) -> Pairs:
    with np.errstate(all="ignore"):
        found = headers.header_measures(absent, spare)
        sides = contents.Contents(source.profile, absent), contents.Contents(target.profile, spare)
        found |= contents.content_measures(*sides)
        bases = {"name": headers.likeness(found), "content": contents.likeness(found)}
        support = 8 * bases["name"] + 6 * bases["content"]
        everyone = np.ones(len(absent), bool), np.ones(len(spare), bool)
        partners, chances = assigned(support, *everyone)
        plain = [(i, j) for i, j in enumerate(partners) if j >= 0 and support[i, j] > 4]
        plain.sort(key=lambda pair: -chances[pair])
        anchors = {**present, **{absent[i]: spare[j] for i, j in plain if chances[i, j] > 0.5}}
        found |= _of_ties(source, target, absent, spare, anchors)
        found |= _of_places(source, target, absent, spare, anchors)
        bases["ties"] = np.nan_to_num(found["ties_kept"] + found["signed_ties_kept"].clip(0)) / 2
        support += 3 * bases["ties"] + 2 * np.nan_to_num(found["is_in_place"] * found["order_kept"])
    is_listed = np.zeros(support.shape, bool)
    for matrix, most in ((support, SHORTLIST), (bases["name"], 1), (bases["content"], 1)):
        np.put_along_axis(is_listed, np.argsort(-matrix, axis=1)[:, :most], True, axis=1)
    partners = assigned(support, *everyone).partners
    is_listed[np.flatnonzero(partners >= 0), partners[partners >= 0]] = True
    for word, matrix in bases.items():
        padded = np.pad(matrix, (0, 1))
        leads = lead(padded)[:-1, :-1], lead(padded.T).T[:-1, :-1]
        found |= {f"{word}_support": matrix, f"{word}_lead": leads[0], f"{word}_claim": leads[1]}
    table = {
        "n_absent": np.log(len(absent)),
        "spare_to_absent": np.log(len(spare) / len(absent)),
        "names_kept": bases["name"].max(axis=1).mean(),
        "contents_kept": bases["content"].max(axis=1).mean(),
    }
    rows, columns = np.nonzero(is_listed)
    measures = {name: matrix[rows, columns] for name, matrix in found.items()}
    return Pairs(rows, columns, measures | {n: np.full(len(rows), v) for n, v in table.items()})


def _of_ties(
    source: Domain, target: Domain, absent: Any, spare: Any, anchors: Mapping[Name, Name]
) -> Measures:
    old, new = list(anchors)[:MOST_ANCHORS], list(anchors.values())[:MOST_ANCHORS]
    is_other: Any = [
        np.array([[name != anchor for anchor in own] or [True] for name in names])
        for names, own in ((absent, old), (spare, new))
    ]
    ties = contents.ties(source, absent, old), contents.ties(target, spare, new)
    return contents.tie_measures(*ties, is_other)


def _of_places(
    source: Domain, target: Domain, absent: Any, spare: Any, anchors: Mapping[Name, Name]
) -> Measures:
    """A column `is_in_place` if it stands between the same two anchors in both tables."""
    old, new = ({n: at for at, n in enumerate(d.profile.schema.features)} for d in (source, target))
    marks = np.array(
        [(-1, -1), *sorted((old[a], new[b]) for a, b in anchors.items()), (len(old), len(new))]
    )
    places, found = np.array([new[name] for name in spare]), np.zeros((3, len(absent), len(spare)))
    for at, name in enumerate(absent):
        before, after = marks[marks[:, 0] < old[name]][-1], marks[marks[:, 0] > old[name]][0]
        is_between = (before[1] < places) & (places < after[1])
        steps = (np.abs(places - mark[1] - old[name] + mark[0]) for mark in (before, after))
        found[:, at] = (
            is_between,
            np.log1p(np.minimum(*steps)),
            np.full(len(spare), is_between.sum()),
        )
    rises = np.diff(marks[1:-1, 1]) > 0
    kept = (2 * rises.sum() - len(rises)) / (len(rises) + 2)
    names = "is_in_place", "steps_away", "n_in_place"
    return dict(zip(names, found, strict=True)) | {"order_kept": np.full(found.shape[1:], kept)}


def _grounds(measures: Measures, at: int) -> tuple[str, ...]:
    """The limits only pick what is worth telling."""
    is_tied = measures["ties_support"][at] > 0.7 and measures["ties_strength"][at] > 0.3
    holds: dict[str, Floats] = {
        BY_NAME: measures["name_support"][at] > 0.4,
        "its values": measures["content_support"][at] > 0.4,
        BY_TIES: is_tied,
        "its place in the table": measures["is_in_place"][at] * measures["order_kept"][at] > 0.5,
    }
    return tuple(words for words, is_so in holds.items() if is_so)

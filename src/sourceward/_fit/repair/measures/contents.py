"""What the cells of columns say about which is which: by themselves, and by their ties to others.

Each measure is a matrix, with a row for each of some of the source's columns and a column for each
of some of the target's.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from sourceward._data.column_profile import LevelProfile, NumberProfile, profile_numbers
from sourceward._data.domain import Domain, rows_of
from sourceward._data.levels import level_name
from sourceward._data.schema import Name
from sourceward._data.table_profile import TableProfile, effective_rows
from sourceward._fit.repair.measures import Measures, normal_scores, row_means, stacked
from sourceward._fit.repair.measures.names import is_numeral, spelling_key
from sourceward._fit.repair.measures.numbers import RANKS as ALL_RANKS
from sourceward._fit.repair.measures.numbers import deviations, standardised
from sourceward._fit.repair.measures.relations import FEWEST_ROWS, encoded
from sourceward._fit.repair.measures.relations import standardised as centred
from sourceward._fit.repair.measures.writing import SAMPLED, Writing, sampled_values
from sourceward._value import Floats

SOME = slice(4, None, 8)
COMMONEST, COMPARED_SHARES = 50, 8
ROWS = 1_500
_TRAITS = "missing", "distinct", "variety", "zero", "negative", "digits", "place", "whole"


class Contents:
    """Of some columns of one table. Levels that are numerals count as numbers too."""

    def __init__(self, profile: TableProfile, names: Sequence[Name]) -> None:
        summaries = [profile[name] or profile_numbers(np.zeros(0)) for name in names]
        numbers = list(map(_as_numbers, summaries))
        self.quantiles = np.array(
            [n.quantiles(ALL_RANKS) if n else ALL_RANKS * np.nan for n in numbers]
        )
        writing = Writing.of(
            np.array([sampled_values(n) if n else [np.nan] * SAMPLED for n in numbers])
        )
        kinds, rows = profile.schema.features, effective_rows(profile)
        self.traits = stacked([_traits(own, rows) for own in summaries]) | {
            "holds_words": np.array(
                [n is None and s.total > 0 for n, s in zip(numbers, summaries, strict=True)], float
            ),
            "is_time": np.array([kinds[name] == "time" for name in names], float),
            "zero": row_means(1 - np.abs(np.sign(self.quantiles))),
            "negative": row_means(-np.sign(self.quantiles).clip(max=0)),
            "whole": np.array([n.whole if n else np.nan for n in numbers], float),
            "digits": writing.digits,
            "place": writing.finest,
        }
        self.shares = list(map(_commonest, summaries))
        self.ordered = np.array(
            [
                [*sorted(own.values())[::-1], *[0] * COMPARED_SHARES][:COMPARED_SHARES]
                for own in self.shares
            ]
        )


def _as_numbers(summary: Any) -> NumberProfile | None:
    if isinstance(summary, LevelProfile) and all(map(is_numeral, summary.names)):
        summary = profile_numbers(np.array(summary.names, float), summary.weights)
    return summary if isinstance(summary, NumberProfile) and summary.total else None


def _traits(summary: Any, rows: float) -> dict[str, float]:
    shares = summary.weights / (summary.total or 1)
    same = shares @ shares - 1 / max(rows * (1 - summary.missing_share), 1)
    return {
        "missing": summary.missing_share,
        "distinct": np.log1p(min(summary.n_distinct, 200)),
        "variety": -np.log(max(same, 1e-3)),
    }


def _commonest(summary: Any) -> dict[str, float]:
    found: dict[str, float] = {}
    for at in np.argsort(-summary.weights, kind="stable")[:COMMONEST].tolist():
        is_level = isinstance(summary, LevelProfile)
        key = spelling_key(summary.names[at]) if is_level else str(level_name(summary.values[at]))
        found[key] = found.get(key, 0.0) + summary.weights[at] / summary.total
    return found


def content_measures(old: Contents, new: Contents) -> Measures:
    shape = len(old.shares), len(new.shares)
    found = {
        f"{name}_gap": np.abs(np.subtract.outer(old.traits[name], new.traits[name]))
        for name in _TRAITS
    }
    for name in ("holds_words", "distinct", "missing"):
        found[f"source_{name}"] = np.broadcast_to(old.traits[name][:, None], shape)
        found[f"target_{name}"] = np.broadcast_to(new.traits[name], shape)
    found["is_other_kind"] = 1.0 * np.not_equal.outer(old.traits["is_time"], new.traits["is_time"])
    return found | _of_values(old, new) | _of_quantiles(old.quantiles, new.quantiles)


def likeness(found: Measures) -> Floats:
    """From 0 to 1. Columns that are alike but for their units or their levels' names get half."""
    as_is = np.fmax(np.exp(-6 * found["rank_gap"]), found["values_shared"] ** 2)
    form = np.fmax(
        np.exp(-8 * found["shape_gap"]),
        np.exp(-8 * found["nameless_shift"]) * (found["source_distinct"] < 4),
    )
    apart = np.exp(-found["variety_gap"] / 2 - found["missing_gap"])
    return np.nan_to_num((as_is + form) / 2 * apart)


def _of_values(old: Contents, new: Contents) -> Measures:
    from scipy.sparse import csr_array

    places = {
        key: at
        for at, key in enumerate({k: 0 for s in (old, new) for own in s.shares for k in own})
    }

    def as_matrix(side: Contents) -> Any:
        columns = [places[key] for own in side.shares for key in own]
        shares = [share for own in side.shares for share in own.values()]
        starts = np.cumsum([0, *map(len, side.shares)])
        return csr_array(
            (np.array(shares, float), np.array(columns, int), starts),
            (len(side.shares), len(places)),
        )

    first, second = as_matrix(old), as_matrix(new)
    return {
        # Bhattacharyya's coefficient.
        "values_shared": (first.sqrt() @ second.sqrt().T).toarray(),
        "values_kept": (first @ second.sign().T).toarray(),
        "values_known": (first.sign() @ second.T).toarray(),
        "nameless_shift": np.array(
            [np.abs(own - new.ordered).sum(axis=1) / 2 for own in old.ordered]
        ),
    }


def _of_quantiles(old: Floats, new: Floats) -> Measures:
    sizes = [np.log(row_means(np.abs(side[:, 10:-10]))) for side in (old, new)]
    stretch, some = np.subtract.outer(*sizes), new[:, SOME]
    shapes = [standardised(side)[:, SOME] for side in (old, new)]
    ranks, found = ALL_RANKS[SOME], np.full((5, len(old), len(new)), np.nan)

    def rank_gaps(own: Floats, cells: Floats) -> Floats:
        lower, upper = (own.searchsorted(cells, side) / len(own) for side in ("left", "right"))
        return (np.maximum(lower - ranks, ranks - upper).clip(0) + 0 * cells).mean(axis=1)

    for at in np.flatnonzero(~np.isnan(old[:, 0])):
        found[:, at] = (
            rank_gaps(old[at], some),
            rank_gaps(old[at], some * np.exp(stretch[at])[:, None]),
            np.log1p(np.abs(some - old[at, SOME]).mean(axis=1) / deviations(old[[at]])),
            np.abs(shapes[1] - shapes[0][at]).mean(axis=1),
            np.abs(shapes[1][:, ::-1] + shapes[0][at]).mean(axis=1),
        )
    names = "rank_gap", "scaled_gap", "distance", "shape_gap", "mirrored_gap"
    tens = stretch / np.log(10)
    return dict(zip(names, found, strict=True)) | {
        "stretch": np.abs(stretch),
        "off_a_power_of_ten": np.abs(tens - np.rint(tens)),
        "spread_change": np.abs(
            np.subtract.outer(*(np.log(deviations(s)) + 0 * s[:, 0] for s in (old, new)))
        ),
    }


def ties(domain: Domain, names: Sequence[Name], anchors: Sequence[Name]) -> Floats:
    """How closely each of `names` goes with each anchor: regardless of sign, and with it.

    For the sign, levels are taken in the order of their names.
    """
    if domain.sample is None or domain.sample.n_rows < FEWEST_ROWS or not anchors:
        return np.full((2, len(names), max(len(anchors), 1)), np.nan)
    rows, profile = rows_of(domain, ROWS).by_column(), domain.profile

    def scores(name: Name) -> tuple[Floats, Floats]:
        summary = profile[name]
        if profile.schema.features[name] not in ("number", "category") or summary.n_distinct < 2:
            return (np.zeros((rows.n_rows, 1)),) * 2
        if isinstance(summary, NumberProfile):
            return (centred(normal_scores(encoded(rows, name, profile))),) * 2
        levels = sorted(summary.compressed(COMPARED_SHARES).names, key=spelling_key)
        flags = encoded(rows, name, profile, levels)
        whitened = np.linalg.svd(flags - flags.mean(axis=0), full_matrices=False)
        basis = whitened.U[:, whitened.S > 1e-6] * np.sqrt(rows.n_rows)
        ordered = centred(flags @ np.arange(len(levels))[:, None])
        return (basis if basis.size else ordered), ordered

    known = {name: scores(name) for name in dict.fromkeys([*names, *anchors])}
    blocks, signed = ([[known[n][at] for n in side] for side in (names, anchors)] for at in (0, 1))
    squares = (np.hstack(blocks[0]).T @ np.hstack(blocks[1]) / rows.n_rows) ** 2 - 1 / rows.n_rows
    for axis, side in enumerate(blocks):
        squares = np.add.reduceat(
            squares, np.cumsum([0, *(own.shape[1] for own in side[:-1])]), axis
        )
    return np.array(
        [np.sqrt(squares.clip(0, 1)), np.hstack(signed[0]).T @ np.hstack(signed[1]) / rows.n_rows]
    )


def tie_measures(old: Floats, new: Floats, is_other: tuple[Any, Any]) -> Measures:
    """From the `ties` of both tables. `is_other` marks the anchors that are not the column."""
    first, second = (
        np.broadcast_to(mask, own.shape[1:]) * 1.0
        for mask, own in zip(is_other, (old, new), strict=True)
    )
    found, count = {}, first @ second.T
    for word, ours, theirs in zip(("ties", "signed_ties"), old * first, new * second, strict=True):
        shared, sizes = ours @ theirs.T, (ours**2 @ second.T, first @ (theirs**2).T)
        apart = (sizes[0] + sizes[1] - 2 * shared).clip(0)
        found[f"{word}_gap"] = np.sqrt(apart / count)
        found[f"{word}_kept"] = 2 * shared / (sizes[0] + sizes[1] + 0.002 * count)
        found[f"{word}_strength"] = np.sqrt(sizes[0])
    return found | {"n_anchors": np.log1p(count)}

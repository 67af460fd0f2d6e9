"""A number column's candidates, measured by themselves, by the other columns and among rivals."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from sourceward._fit.repair.codes import looks_like_a_code, share_of
from sourceward._fit.repair.measures import (
    Measures,
    numbers,
    row_means,
    stacked,
)
from sourceward._fit.repair.measures.numbers import NumberColumn
from sourceward._fit.repair.measures.relations import Relations
from sourceward._fit.repair.proposers import Candidate
from sourceward._fit.repair.proposers.groups import SAME_FACTOR
from sourceward._value import Floats

# A candidate is compared with the other columns on so many rows.
TRIED_ROWS = 600


def by_themselves(candidates: Sequence[Candidate]) -> Measures:
    if not candidates:
        return {}
    columns = [candidate.column for candidate in candidates]
    distinct = list(dict.fromkeys(columns))
    probes = dict(zip(distinct, numbers.probes(distinct), strict=True))
    images = np.array([candidate(probes[candidate.column]) for candidate in candidates])
    given, cells = np.array([c.new for c in columns]), images[:, : numbers.QUANTILES]
    steps = np.sign(np.diff(cells, axis=1))
    found = numbers.reading_measures(columns, images) | stacked(list(map(_traits, candidates)))
    found["changed"] = (cells != given).mean(axis=1)
    found["direction"] = row_means(np.where(steps == 0, np.nan, steps))
    return found | _of_parts(given, cells)


def _of_parts(given: Floats, cells: Floats) -> Measures:
    """Where only some cells are converted, they should end up like the others, whatever the
    population, and have lain apart from them."""
    is_kept, logs = cells == given, np.log(np.abs(np.where(cells == 0, np.nan, cells)))
    parts = [np.where(side, logs, np.nan) for side in (is_kept, ~is_kept)]
    centres = [row_means(part) for part in parts]
    spreads = [
        row_means(np.abs(p - c[:, None])) + 1e-3 for p, c in zip(parts, centres, strict=True)
    ]
    jumps = np.abs(np.diff(np.log(np.abs(np.where(given == 0, np.nan, given))), axis=1))
    void = np.fmax.reduce(np.where(np.diff(is_kept, axis=1), jumps, np.nan), axis=1)
    return {
        "parts_gap": np.abs(centres[0] - centres[1]) / np.maximum(*spreads),
        "parts_spread": np.abs(np.log(spreads[0] / spreads[1])),
        "parts_void": void / np.maximum(*spreads),
    }


def _traits(candidate: Candidate) -> dict[str, float]:
    formula, (old, new) = candidate.facts.get("formula"), candidate.column.whole
    zeros = [share_of(side, 0) if side.total else np.nan for side in (old, new)]
    lost = [code for code, image in candidate.replaced.items() if image is None]
    n_lost = sum(share_of(new, code) for code in lost) * (1 - new.missing_share)
    is_stated = bool(formula and formula.kind == "stated")
    return {
        "is_stated": is_stated if any(candidate.column.stated) else np.nan,
        "n_fitted": candidate.n_fitted,
        "rarity": candidate.rarity,
        "n_partners": len(candidate.partners),
        "is_exchange": candidate.origin is not None,
        "fills_blanks": candidate.blank is not None,
        "n_replaced": len(candidate.replaced),
        "lost": n_lost,
        "lost_are_codes": all(map(looks_like_a_code, lost)) if lost else np.nan,
        "missing_growth": new.missing_share + n_lost - old.missing_share,
        "zero_growth": zeros[1] - zeros[0],
        "converts": bool(candidate.steps or candidate.curve),
        "bends": bool(formula and formula.function),
        "has_offset": bool(formula and formula.offset),
        "suits_name": bool(
            formula and formula.units and formula.units.suits(candidate.column.name)
        ),
        "factor": abs(np.log(abs(formula.scale))) if formula and not formula.function else np.nan,
    }


def against_others(candidates: Sequence[Candidate], relations: Relations) -> Measures:
    """How well the rows, once repaired, agree with what the other columns predict."""
    found = np.full((6, len(candidates)), np.nan)
    alike: dict[Any, list[int]] = {}
    for at, candidate in enumerate(candidates):
        alike.setdefault((candidate.column.name, candidate.origin), []).append(at)
    for (name, origin), places in alike.items():
        origin = name if origin is None else origin
        if name not in relations or origin not in relations:
            continue
        column, cells = candidates[places[0]].column, relations.cells(origin)
        rows = np.linspace(0, len(cells) - 1, min(TRIED_ROWS, len(cells))).astype(int)
        images = np.array([candidates[at].of_rows(cells[rows]) for at in places])
        whole = NumberColumn(name, *column.whole, column.whole, column.rows)
        scores = relations.level_of(name, whole.scores(images) + 0 * images)
        scores, middle = scores - row_means(scores)[:, None], row_means(scores)
        spread = np.sqrt(row_means(scores**2))
        for row, by_calm in ((4, True), (2, False)):
            predicted, level = relations.predicted(name, origin, by_calm)
            predicted = predicted[rows] + 0 * scores
            centred = predicted - row_means(predicted)[:, None]
            found[row, places] = (
                row_means(scores * centred) / spread / np.sqrt(row_means(centred**2))
            )
            found[row + 1, places] = np.abs(middle - level)
        errors = scores + middle[:, None] - predicted - level
        found[:2, places] = spread, np.sqrt(row_means(errors**2))
    names = "deviation", "error", "agreement", "level_gap", "calm_agreement", "calm_level_gap"
    return dict(zip(names, found, strict=True))


def among_rivals(
    candidates: Sequence[Candidate], places: Any, before: Measures, after: Measures
) -> Measures:
    """Against the column as it came, its other candidates, and its *fellows*: the other columns
    that the same constants help, or that it changes places with."""
    landing = np.fmax(after["value_landing"], after["grid_landing"])
    found = {
        "landing": landing,
        "gap_left": (after["rank_gap"] + 0.01) / (before["rank_gap"] + 0.01),
        "rewriting_undone": before["rewritten"] - after["rewritten"],
        "valley_undone": before["valley_growth"] - after["valley_growth"],
        "scatter_undone": np.abs(before["log_scatter"]) - np.abs(after["log_scatter"]),
        "seen_gain": np.nan_to_num(after["seen"]) - np.nan_to_num(before["seen"]),
        "seen_lack": before["expected_seen"] - after["seen"],
        "agreement_gain": after["agreement"] - before["agreement"],
        "agreement_lost": before["predictability"] - after["agreement"],
        "calm_agreement_gain": after["calm_agreement"] - before["calm_agreement"],
        "calm_agreement_lost": before["calm_predictability"] - after["calm_agreement"],
        "level_gain": before["calm_level_gap"] - after["calm_level_gap"],
        "ties_kept": np.where(
            after["is_exchange"], np.nan, before["ties_kept"] * after["direction"]
        ),
    }
    is_simple = after["n_fitted"] < 2
    rivalries = {
        "gap": np.where(is_simple, after["rank_gap"], np.nan),
        "shape": np.where(after["n_fitted"] < 3, after["shape"], np.nan),
        "landing": -landing,
        "error": after["error"],
        "agreement": -after["agreement"],
        "calm_agreement": -after["calm_agreement"],
    }
    for name, values in rivalries.items():
        best = np.full(places.max() + 1, np.nan)
        np.fmin.at(best, places, values)
        own = {"gap": after["rank_gap"], "shape": after["shape"]}.get(name, values)
        found[f"{name}_behind"] = own - best[places]

    helps = np.flatnonzero((found["gap_left"] < 0.6) | (after["is_exchange"] > 0))
    are_fellows = are_alike(candidates, helps) & (places[:, None] != places[helps])
    columns = places[helps, None] == np.arange(places.max() + 1)
    found["n_fellows"] = ((1.0 * are_fellows) @ columns > 0).sum(axis=1) * 1.0
    facts = {
        "gap": -after["rank_gap"],
        "landing": landing,
        "rewritten": before["rewritten"],
        "outside": before["outside"],
        "suit": after["suits_name"],
        "agreement_gain": found["agreement_gain"],
        "calm_agreement_gain": found["calm_agreement_gain"],
        "gap_gain": before["rank_gap"] - after["rank_gap"],
        "rewriting_undone": found["rewriting_undone"],
    }
    for name, values in facts.items():
        theirs = np.where(are_fellows, values[helps], np.nan)
        found[f"fellows_{name}"] = np.fmax.reduce(theirs, axis=1, initial=np.nan)
    return found


def are_alike(candidates: Sequence[Candidate], among: Any) -> Any:
    """Whether each candidate has the constants of each of those at the places `among`."""
    kinds: dict[Any, int] = {}
    keys, logs = [], []
    for at, candidate in enumerate(candidates):
        formula = candidate.facts.get("formula")
        if candidate.origin is not None:
            key: Any = candidate.partners
        elif formula:
            key = candidate.code, formula.function, formula.offset, formula.scale > 0
        else:
            key = tuple(candidate.replaced.items()) or at
        keys.append(kinds.setdefault(key, len(kinds)))
        logs.append(np.log(abs(formula.scale)) if formula else 0.0)
    groups, sizes = np.array(keys), np.array(logs)
    slack = np.array(
        [
            min(SAME_FACTOR, abs(log) / 3) * bool(c.n_fitted)
            for c, log in zip(candidates, logs, strict=True)
        ]
    )
    is_near = np.abs(sizes[:, None] - sizes[among]) <= slack[:, None] + 1e-6
    return (groups[:, None] == groups[among]) & is_near

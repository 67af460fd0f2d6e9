"""How the judge does on tables, and on families of faults, that it was not trained on.

Each fold leaves out a quarter of the tables and a quarter of the families. The proposers stay as
they are, so an unseen family is new to the judge alone. Columns are judged in one round.
"""

import numpy as np
import pandas as pd

from sourceward._fit.repair.judge import (
    APPLIED,
    NAMED,
    SUSPECTED,
    Judge,
    candidate_chances,
    match_chances,
    pairing_chances,
    preferences,
    revised,
)
from training.cases import FOLDS, Examples
from training.faults import FAMILIES
from training.forests import columns_of, sides_of, train, train_matching, weights

BANDS = [0, 0.02, 0.1, 0.3, 0.5, 0.7, 0.9, 0.97, 1]
COLUMN = ["case", "column"]


def validate(examples: dict[str, Examples], seed: int) -> dict[str, pd.DataFrame]:
    columns, chances = [], []
    for fold in range(FOLDS):
        unseen = set(list(FAMILIES)[fold::FOLDS])

        def is_new(about: pd.DataFrame, unseen: set = unseen) -> pd.Series:
            kinds = about.families.unique()
            return about.families.map({k: not unseen.isdisjoint(k.split("+")) for k in kinds})

        known = {k: e.where((e.about.fold != fold) & ~is_new(e.about)) for k, e in examples.items()}
        held_out = {k: e.where(e.about.fold == fold) for k, e in examples.items()}
        judged = _judged(train(known, seed), held_out)
        columns.append((own := _by_column(judged)).assign(unseen=is_new(own)))
        chances += [rows[~is_new(rows)].assign(kind=kind) for kind, rows in judged.items()]
    found = pd.concat(columns)
    return {
        "Calibration, on tables that were left out": _calibration(pd.concat(chances)),
        "Faults, on tables that were left out": _by_family(found[found.broken]),
        "Sound columns, on tables that were left out": _by_split(found),
    }


def validate_matching(pairs: Examples, seed: int) -> dict[str, pd.DataFrame]:
    """Each absent column is given its likeliest match."""
    parts = []
    for fold in range(FOLDS):
        known, held_out = (pairs.where((pairs.about.fold == fold) == own) for own in (False, True))
        chances = match_chances(train_matching(known, seed), held_out.measures, *sides_of(held_out))
        parts.append(held_out.about.assign(chance=chances))
    best = pd.concat(parts).sort_values("chance").groupby(["case", "row"]).last()
    bands = best.groupby(pd.cut(best.chance, [0, NAMED, APPLIED, 0.97, 1]), observed=True)
    found = {"columns": bands.size(), "right": bands.right.mean(), "arrive": bands.arrives.mean()}
    return {"Columns under other names, on tables that were left out": pd.DataFrame(found)}


def _judged(judge: Judge, examples: dict[str, Examples]) -> dict[str, pd.DataFrame]:
    measures = {kind: own.measures for kind, own in examples.items()}
    columns = columns_of(examples["candidates"])
    candidates = candidate_chances(judge, measures["candidates"], columns)
    said = {
        "numbers": (judge["broken_numbers"].chances(measures["numbers"]), "broken"),
        "levels": (judge["broken_levels"].chances(measures["levels"]), "broken"),
        "candidates": (candidates.right, "right"),
        "pairings": (pairing_chances(judge, measures["pairings"]), "right"),
    }
    found = {
        kind: own.about.assign(
            chance=said[kind][0], truth=own.about[said[kind][1]] * 1.0, counts=weights(own)
        )
        for kind, own in examples.items()
    }
    liked = preferences(judge, measures["candidates"], candidates.right)[0]
    found["candidates"]["preference"] = liked
    found["candidates"]["given"] = candidates.broken
    return found


def _by_column(judged: dict[str, pd.DataFrame]) -> pd.DataFrame:
    """`applied` counts a sampled sound column for all that it stands for."""
    columns = pd.concat([judged["numbers"], judged["levels"]]).sort_values("chance")
    columns = columns.groupby(COLUMN).last().drop(columns="weight")
    best = judged["candidates"].sort_values("preference").groupby(COLUMN).last()
    sure = judged["pairings"].query(f"chance >= {APPLIED}").eval("right_share = share * truth")
    paired = sure.groupby(COLUMN).agg({"share": "sum", "right_share": "sum", "weight": "last"})
    paired = paired.assign(right=paired.right_share >= 0.8 * paired.share).query("share > 0.01")
    repairs = pd.concat([best.query(f"chance >= {APPLIED}"), paired])[["right", "weight"]]
    columns = columns.join(repairs.groupby(COLUMN).first())
    columns["chance"] = revised(
        columns.chance, best.given.reindex(columns.index).fillna(columns.chance)
    )
    applied = columns.weight.fillna(0) * (columns.chance >= SUSPECTED)
    return columns.assign(
        applied=applied,
        repaired=(applied > 0) & columns.right.eq(True),
        wrong=(applied > 0) & columns.right.eq(False),
        named=(columns.chance >= NAMED) | (applied > 0),
    ).reset_index()


def _calibration(chances: pd.DataFrame) -> pd.DataFrame:
    """The share that were truly broken, or right, among those that were given each chance."""
    chances = chances.assign(
        said=pd.cut(chances.chance, BANDS), hits=chances.truth * chances.counts
    )
    sums = chances.groupby(["said", "kind"], observed=True)[["hits", "counts"]].sum()
    return (sums.hits / sums.counts).unstack()[["numbers", "levels", "candidates", "pairings"]]


def _by_family(broken: pd.DataFrame) -> pd.DataFrame:
    alone = broken[~broken.families.str.contains("+", regex=False)]
    both = pd.concat([alone, alone.assign(families="all")], ignore_index=True)
    found = both.groupby(["families", "unseen"])[["named", "repaired", "wrong"]].mean().unstack()
    found.columns = [f"{name}{', family unseen' * unseen}" for name, unseen in found.columns]
    found.insert(0, "columns", both.families.value_counts())
    return found.loc[[name for name in (*FAMILIES, "all") if name in found.index]]


def _by_split(columns: pd.DataFrame) -> pd.DataFrame:
    sound = columns[~columns.broken]
    both = pd.concat([sound, sound.assign(split="all")], ignore_index=True)
    both = pd.concat([both, sound.assign(split="all, from " + sound.shown)], ignore_index=True)
    found = both.groupby("split").agg({"case": "size", "named": "mean", "applied": "mean"})
    per_thousand = np.array([1, 1000, 1000])
    return (found * per_thousand).set_axis(
        ["columns", "named in 1,000", "changed in 1,000"], axis=1
    )

"""For every kind of row step, a fit that makes one, and the rows that it must give."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pandas as pd

import sourceward as sw
from sourceward.repairs import (
    Apply,
    Convert,
    Cut,
    Fill,
    From,
    Interpolate,
    Keep,
    Missing,
    Parse,
    Recode,
    Relabel,
    Transport,
)


def patients(n, seed):
    random = np.random.default_rng(seed)
    size = random.normal(size=n)
    return pd.DataFrame(
        {
            "weight": (75 + 12 * size).round(1),
            "height": (170 + 8 * size + random.normal(0, 3, n)).round().astype(int),
            "sex": (size + random.normal(0, 0.5, n) > 0) * 1,
            "ward": np.array(["east", "north", "west"])[
                np.digitize(size + random.normal(0, 0.3, n), [-0.3, 0.9])
            ],
            "smoker": random.random(n) < 0.3,
        }
    )


def risk(rows):
    logit = 0.1 * (rows.weight.astype(float).fillna(60) - 75) - 0.05 * (rows.height - 170)
    logit = logit + rows.sex + (rows.ward == "west") - rows.smoker.astype(float)
    return 1 / (1 + np.exp(-logit.astype(float).fillna(0).to_numpy()))


SOURCE, CLEAN = patients(600, 0), patients(300, 1)
SOME = CLEAN.index % 5 == 0
WARDS = {1: "east", 2: "north", 3: "west"}


class Case(NamedTuple):
    """`expected` is None where the rows that come out are estimates."""

    change: Callable
    repairs: dict | None
    expected: pd.DataFrame | None = CLEAN


CASES = {
    "renamed": Case(
        lambda rows: rows.rename(columns={"weight": "WT kg", "ward": "unit"}),
        {"weight": From("WT kg"), "ward": From("unit")},
    ),
    "swapped": Case(
        lambda rows: rows.assign(weight=rows.height, height=rows.weight),
        {"weight": From("height"), "height": From("weight")},
    ),
    "chained": Case(
        lambda rows: rows.assign(weight=(rows.weight * 2 + 1).mask(SOME, -999)).rename(
            columns={"weight": "WT"}
        ),
        {"weight": [From("WT"), Missing(-999), Convert(0.5, -0.5)]},
        CLEAN.assign(weight=CLEAN.weight.mask(SOME)),
    ),
    "reversed and rounded": Case(
        lambda rows: rows.assign(height=-rows.height / 2.54), {"height": Convert(-2.54, whole=True)}
    ),
    "two units and a code": Case(
        lambda rows: rows.assign(
            weight=(rows.weight * 1000).where(rows.sex == 1, rows.weight).mask(SOME, 9999),
            height=rows.height.mask(SOME, rows.height / 128),
        ),
        {"weight": Convert(0.001, above=500, keep=[9999]), "height": Convert(128, below=3)},
        CLEAN.assign(weight=CLEAN.weight.mask(SOME, 9999)),
    ),
    "logarithms undone": Case(
        lambda rows: rows.assign(
            weight=np.log1p(rows.weight).mask(SOME, -1), height=np.log10(rows.height)
        ),
        {"weight": Apply("expm1", keep=[-1]), "height": Apply("exp10", whole=True)},
        CLEAN.assign(weight=CLEAN.weight.mask(SOME, -1)),
    ),
    "a logarithm taken": Case(
        lambda rows: rows.assign(weight=np.exp(rows.weight / 10).mask(SOME, 0)),
        {"weight": [Apply("log"), Convert(10)]},
        CLEAN.assign(weight=CLEAN.weight.mask(SOME)),
    ),
    "powers undone": Case(
        lambda rows: rows.assign(weight=np.sqrt(rows.weight), height=-(rows.height**2)),
        {"weight": Apply("square"), "height": [Apply("sqrt"), Convert(-1, whole=True)]},
    ),
    "a reciprocal": Case(
        lambda rows: rows.assign(weight=(-235 / rows.weight).mask(SOME, 0)),
        {"weight": [Apply("reciprocal"), Convert(-235)]},
        CLEAN.assign(weight=CLEAN.weight.mask(SOME)),
    ),
    "blanks that stand for a value": Case(
        lambda rows: rows.assign(
            sex=rows.sex.where(rows.sex > 0), ward=rows.ward.where(rows.ward != "north")
        ),
        {"sex": Fill(0), "ward": Fill("north")},
    ),
    "numbers in text": Case(
        lambda rows: rows.assign(
            weight=[f"{w} kg" if at % 3 else f"{w * 1000:,.0f}g" for at, w in rows.weight.items()],
            height=rows.height.map("{},0 cm".format),
        ),
        {"weight": Parse(), "height": Parse()},
    ),
    "text that is found to hold numbers": Case(
        lambda rows: rows.assign(weight=rows.weight.map("{:.2f} kg".format)), None
    ),
    "whole numbers in text": Case(
        lambda rows: rows.assign(weight=rows.weight.map("{:.0f} kg".format)),
        None,
        expected=CLEAN.assign(weight=CLEAN.weight.round()),
    ),
    "the first of two columns": Case(
        lambda rows: rows.assign(
            height=rows.height.mask(SOME),
            stated=rows.height.where(SOME, 1),
            ward=rows.ward.mask(SOME),
            unit=rows.ward.where(SOME),
        ),
        {"height": From("height", "stated"), "ward": From("ward", "unit")},
    ),
    "cut into bands": Case(
        lambda rows: rows.assign(
            sex=rows.sex * 40 + 25 + rows.index % 40,
            ward=rows.ward.map({name: code for code, name in WARDS.items()}) + SOME / 2,
        ),
        {"sex": Cut([65], [0, 1]), "ward": Cut([2, 3], list(WARDS.values()))},
    ),
    "one column for two": Case(
        lambda rows: rows.drop(columns="sex"),
        {"sex": [From("weight"), Cut([75], [0, 1])]},
        CLEAN.assign(sex=(CLEAN.weight >= 75) * 1),
    ),
    "curves": Case(
        lambda rows: rows.assign(
            weight=np.interp(rows.weight, [0, 75, 150], [0, 300, 375]), height=500 - 2 * rows.height
        ),
        {
            "weight": Interpolate([(0, 0), (300, 75), (375, 150)]),
            "height": Interpolate([(0, 250), (500, 0)], whole=True),
        },
    ),
    "numbers recoded": Case(
        lambda rows: rows.assign(sex=rows.sex + 1), {"sex": Recode({1: 0, 2: 1})}
    ),
    "words for numbers": Case(
        lambda rows: rows.assign(sex=np.where(rows.sex, "M", "F")),
        {"sex": Recode({"F": 0, "M": 1})},
    ),
    "codes for words": Case(
        lambda rows: rows.assign(ward=rows.ward.map({name: code for code, name in WARDS.items()})),
        {"ward": Recode(WARDS)},
    ),
    "words for flags, and one that is neither": Case(
        lambda rows: rows.assign(smoker=np.where(SOME, "past", np.where(rows.smoker, "s", "ns"))),
        {"smoker": Relabel({"s": True, "ns": False})},
        CLEAN.assign(smoker=CLEAN.smoker.astype(object).mask(SOME)),
    ),
    "codes for flags": Case(
        lambda rows: rows.assign(smoker=np.where(rows.smoker, 1, 2)),
        {"smoker": Recode({1: True, 2: False})},
    ),
    "a word among numbers": Case(
        lambda rows: rows.assign(weight=rows.weight.astype(str).mask(SOME, "refused")),
        {"weight": Missing("refused")},
        CLEAN.assign(weight=CLEAN.weight.mask(SOME)),
    ),
    "a level for missing": Case(
        lambda rows: rows.assign(ward=rows.ward.mask(SOME, "unknown")),
        {"ward": Missing("unknown")},
        CLEAN.assign(ward=CLEAN.ward.mask(SOME)),
    ),
    "gaps filled": Case(
        lambda rows: rows.assign(
            height=rows.height.mask(SOME), ward=rows.ward.mask(SOME), weight=rows.weight * 100
        ),
        {"height": Fill(), "ward": Fill()},
        None,
    ),
    "absent columns filled": Case(
        lambda rows: rows.drop(columns=["weight", "ward", "smoker"]),
        {"weight": Fill(), "ward": Fill(), "smoker": Fill()},
        None,
    ),
    "transported": Case(
        lambda rows: rows.assign(weight=np.log(rows.weight), ward=rows.ward.mask(SOME, "west")),
        {"weight": Transport(), "ward": Transport()},
        None,
    ),
    "kept": Case(
        lambda rows: rows.assign(weight=rows.weight * 100),
        {"weight": Keep()},
        CLEAN.assign(weight=CLEAN.weight * 100),
    ),
    "found": Case(
        lambda rows: rows.assign(weight=rows.weight * 100, ward=rows.ward.str.upper()), None
    ),
}


@functools.cache
def fitted(name):
    """The adapter, and its target with an id for each row."""
    target = CASES[name].change(CLEAN).assign(id=CLEAN.index)
    return sw.adapt(risk, SOURCE, target, repairs=CASES[name].repairs), target


def assert_same_rows(found, expected):
    found = pd.DataFrame(found)
    found = found.sort_values("id", key=pd.to_numeric) if "id" in found else found
    for name in SOURCE:
        if name == "ward":
            assert found[name].fillna("").tolist() == expected[name].fillna("").tolist()
        else:
            np.testing.assert_allclose(
                found[name].astype(float), expected[name].astype(float), rtol=1e-12, err_msg=name
            )

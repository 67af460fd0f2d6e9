"""An adapter with every kind of map, under hostile names, and rows that probe its edges."""

import numpy as np
import pandas as pd

import sourceward as sw

ODD_NAME = 'it\'s "x"; --`'
LEVELS = ["O'Hara", 'a "b" \\', "${java.home}", "é'); DROP TABLE t; --", "plain"]


def table(n, seed, shift):
    random = np.random.default_rng(seed)
    shares = np.roll([0.35, 0.25, 0.2, 0.15, 0.05], shift)
    return pd.DataFrame(
        {
            ODD_NAME: random.normal(shift, 1 + shift, n) * 1e3,
            "count": random.poisson(3 + 4 * shift, n),
            "narrow": random.gamma(2 + shift, size=n).astype(np.float32),
            "select": random.choice(LEVELS, n, p=shares),
            "code": random.choice(5, n, p=shares) * 10,
            "flag": random.random(n) < 0.3 + 0.3 * shift,
        }
    )


def edge_rows():
    rows = pd.concat([table(400, 1, 1), table(200, 2, 1)], ignore_index=True).astype(
        {"count": float, "code": float}
    )
    rows.loc[:3, ODD_NAME] = [np.nan, -1e9, 1e9, 0]
    rows.loc[4:5, "select"] = [None, "first seen later"]
    rows.loc[6:7, ["count", "code"]] = [[np.nan, np.nan], [2.5, 77]]
    return rows.assign(id=range(len(rows)))


SETTINGS = [
    {},
    {"p": 2, "tails": "linear", "unseen": "most_frequent"},
    {"columns": ["select", "code"], "unseen": "missing"},
]


def adapter(settings):
    return sw.adapt(
        None,
        table(500, 0, 0),
        table(400, 1, 1),
        strategy="all",
        categorical=["code"],
        inputs_only=True,
        **settings,
    )


def assert_equals_transform(exported, adapted):
    expected = adapted.transform(edge_rows())
    for name in expected.columns.drop("id"):
        found = pd.Series(exported[name]).reset_index(drop=True)
        if name == "select":
            assert found.fillna("").tolist() == expected[name].fillna("").tolist()
        else:
            np.testing.assert_allclose(
                found.astype(float),
                expected[name].astype(float),
                rtol=1e-12,
                atol=1e-9,
                err_msg=name,
            )


def _levels(first, second, share):
    return np.where(np.random.default_rng(int(100 * share)).random(200) < share, first, second)


_DECIMALS, _FLOATS = (np.random.default_rng(0).normal(20, 5, 200).round(d) for d in (2, 15))
_WORDS = _levels("yes", "no", 0.7)
# The source's levels, the target's levels and numbers, and the table's types for those.
OTHER_TYPES = {
    "booleans for text": (_WORDS, _levels(True, False, 0.3), _DECIMALS, "boolean", "float8"),
    "booleans for numbers": (
        _levels(1, 0, 0.7),
        _levels(True, False, 0.3),
        _DECIMALS,
        "boolean",
        "float8",
    ),
    "integers for booleans": (
        _levels(True, False, 0.7),
        _levels(1, 0, 0.3),
        _DECIMALS,
        "bigint",
        "float8",
    ),
    "floats for text": (
        _levels("1", "2", 0.7),
        _levels(1.0, 2.0, 0.3),
        _DECIMALS,
        "float8",
        "float8",
    ),
    "any case": (_WORDS, _levels("M", "m", 0.3), _DECIMALS, "text ignoring case", "float8"),
    "padded": (_WORDS, _levels("Y    ", "N    ", 0.3), _DECIMALS, "char(5)", "float8"),
    "decimals as float32": (_WORDS, _levels("yes", "no", 0.3), _DECIMALS, "text", "float4"),
    "decimals as decimals": (_WORDS, _levels("yes", "no", 0.3), _DECIMALS, "text", "decimal(6, 2)"),
    "float32 as decimals": (
        _WORDS,
        _levels("yes", "no", 0.3),
        _FLOATS.astype("f4").astype(str).astype(float),
        "text",
        "float4",
    ),
    "long codes": (
        _levels(2**60, 2**60 + 1, 0.7),
        _levels(2**60, 2**60 + 1, 0.3),
        _DECIMALS,
        "bigint",
        "float8",
    ),
}


def in_other_types(case):
    """An adapter that draws levels of `k` by a hash of `x`, its rows, and their columns in SQL."""
    old, new, numbers, level_type, number_type = OTHER_TYPES[case]
    rows = pd.DataFrame({"id": range(200), "k": new, "x": numbers})
    adapted = sw.adapt(
        None,
        pd.DataFrame({"k": old, "x": numbers}),
        rows,
        strategy="all",
        columns=["k"],
        categorical=["k"] if case == "long codes" else None,
        inputs_only=True,
    )
    return adapted, rows, f"k {level_type}, x {number_type}"


def assert_same_levels(found, adapted, rows):
    expected = adapted.transform(rows).k.tolist()
    assert [row[1] for row in sorted(found)] == expected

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

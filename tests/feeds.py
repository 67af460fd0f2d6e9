"""A made-up table of loans, with each kind of column that a feed can break."""

import numpy as np
import pandas as pd

import sourceward as sw

MONEY = ["income", "amount", "savings"]


def loans(n, seed):
    random = np.random.default_rng(seed)
    wealth, care = random.normal(size=(2, n))

    def noisy(trait, noise):
        return trait + random.normal(0, noise, n)

    return pd.DataFrame(
        {
            "income": np.exp(8 + 0.6 * noisy(wealth, 0.4)).round(),
            "amount": np.exp(9.5 + 0.6 * noisy(wealth, 0.5)).round(),
            "savings": np.exp(7 + noisy(wealth, 0.5)).round(2),
            "score": (650 + 50 * noisy(care, 0.3)).round(),
            "used": (1 / (1 + np.exp(noisy(care, 0.4)))).round(3),
            "rating": np.digitize(noisy(care, 0.4), [-1.5, -0.6, 0.1, 1.2]) + 1,
            "owner": (noisy(wealth, 0.6) > 0.5) * 1,
            "age": random.integers(20, 70, n).astype(float),
            "job": np.array(["manual", "clerk", "manager"])[
                np.digitize(noisy(wealth, 0.5), [-0.6, 0.9])
            ],
        }
    )


def risk(rows):
    logit = (650 - rows.score.fillna(500)) / 40 - np.log(rows.income.clip(1).fillna(1) / 3000)
    return 1 / (1 + np.exp(-logit.clip(-30, 30).to_numpy(float)))


SOURCE, CLEAN = loans(2000, 0), loans(1500, 1)
SOME = CLEAN.index % 4 == 0


def repaired(target, source=SOURCE, **options):
    adapted = sw.adapt(None, source, target, **options)
    return adapted, adapted.transform(target)


def accepted(target, source=SOURCE):
    """The adapter, and the rows once its suggestions are accepted too."""
    adapted = sw.adapt(None, source, target)
    return adapted, repaired(target, source, repairs=adapted.repairs | adapted.suggestions)[1]


def named(adapted):
    return {*adapted.adapted_columns, *adapted.suggestions}

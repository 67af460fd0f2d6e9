"""Loans at several branches, some of whose feeds are broken."""

import numpy as np
import pandas as pd

from tests.feeds import loans

SIZES = {"aix": 900, "bern": 800, "cork": 700, "derby": 600, "essen": 60}
FAULTS = {
    "aix": lambda rows: {"used": rows.used * 100},
    "cork": lambda rows: {
        "income": rows.amount,
        "amount": rows.income,
        "job": rows.job.str.upper(),
    },
    "derby": lambda rows: {"score": rows.score.mask(rows.index % 5 == 0, -999)},
}


def risk(rows):
    logit = (650 - rows.score.fillna(650)) / 60 + 2 * rows.used - np.log(rows.income / 1000)
    return 1 / (1 + np.exp(-logit.clip(-30, 30).to_numpy(float)))


def branches(seed, sizes=SIZES, faults=FAULTS):
    """The rows as they should be and as they arrive, with the branches mixed."""
    sound = [loans(n, [seed, at]).assign(site=name) for at, (name, n) in enumerate(sizes.items())]
    broken = [rows.assign(**faults.get(rows.site[0], lambda _: {})(rows)) for rows in sound]
    order = np.random.default_rng(seed).permutation(sum(sizes.values()))
    return [pd.concat(parts).iloc[order].reset_index(drop=True) for parts in (sound, broken)]


def true_logits(sound, own=None):
    """The model knows nothing of age. `own` gives some sites an effect of owning a home too."""
    chance = risk(sound)
    effect = sound.site.map(own or {}).fillna(0) * (sound.owner - 0.3)
    return (np.log(chance / (1 - chance)) + (sound.age - 45) / 12 + effect).to_numpy()

"""How far a profile's ranks are from the true ones after a long chain of merges."""

import numpy as np
import pandas as pd

import sourceward as sw
from benchmarks.common import print_table

SHAPES = {
    "skewed": lambda random, n: random.lognormal(0, 3, n),
    "signed": lambda random, n: random.standard_t(2, n),
    "tied": lambda random, n: np.where(random.random(n) < 0.3, 0.5, random.normal(size=n)),
    "clustered": lambda random, n: random.integers(0, 3000, n) + random.normal(0, 1e-4, n),
}

ORDERS = {
    "random": lambda values: values,
    "sorted": np.sort,
    "outside in": lambda values: values[np.argsort(-np.abs(values - np.median(values)))],
}


def after_merges(shape, order, n_rows=3_000_000, merges=1_000):
    values = SHAPES[shape](np.random.default_rng(0), n_rows)
    first, *pieces = np.array_split(np.c_[ORDERS[order](values)], merges + 1)
    profile = sw.profile(first)
    for piece in pieces:
        profile = profile.merge(sw.profile(piece))
    summary, ordered = profile._content[0], np.sort(values)
    true = np.searchsorted(ordered, ordered, side="right") / n_rows
    error = np.abs(summary.rank_interval_of(ordered)[1] - true)
    return {
        "rank error": error.max(),
        "in the outer thousandths": error[(true < 0.001) | (true > 0.999)].max(),
        "values kept": len(summary.values),
    }


if __name__ == "__main__":
    found = {
        f"{shape}, {order}": after_merges(shape, order) for shape in SHAPES for order in ORDERS
    }
    print_table(pd.DataFrame.from_dict(found, orient="index"), 6)

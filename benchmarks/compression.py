"""How far a profile's ranks are from the true ones after many merges, or without a sort."""

import numpy as np
import pandas as pd

import sourceward as sw
from benchmarks.common import print_table
from sourceward._data.column_profile import profile_numbers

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
    return errors(profile._content[0], values)


def errors(summary, values):
    ordered = np.sort(values)
    true = np.searchsorted(ordered, ordered, side="right") / len(values)
    error = np.abs(summary.rank_interval_of(ordered)[1] - true)
    return {
        "rank error": error.max(),
        "in the outer thousandths": error[(true < 0.001) | (true > 0.999)].max(),
        "values kept": len(summary.values),
    }


def counted_and_sorted(shape, n_rows=2_000_000):
    """A long column's profile from one counting pass, and the one that a sort gives."""
    values = SHAPES[shape](np.random.default_rng(0), n_rows)
    counted, by_sort = sw.profile(np.c_[values])._content[0], profile_numbers(values)
    return errors(counted, values), errors(by_sort, values)


if __name__ == "__main__":
    found = {
        f"{shape}, {order}": after_merges(shape, order) for shape in SHAPES for order in ORDERS
    }
    for shape in SHAPES:
        found[f"{shape}, counted"], found[f"{shape}, by a sort"] = counted_and_sorted(shape)
    print_table(pd.DataFrame.from_dict(found, orient="index"), 6)

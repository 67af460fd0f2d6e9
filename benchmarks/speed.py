"""Nanoseconds a value through the public API, beside scikit-learn and POT, in one run."""

import argparse
import subprocess
import sys
import time
import tracemalloc

import numpy as np
import ot
import pandas as pd
import polars as pl
from sklearn.preprocessing import QuantileTransformer

import sourceward as sw
from benchmarks.common import print_table
from benchmarks.scale import batch

ROWS, COLUMNS = 2_000_000, 10
SHAPES = {
    "normal": lambda values: values + 5,
    "skewed": lambda values: np.exp(2 * values),
    "signed": lambda values: values**3,
    "tied": lambda values: np.round(np.maximum(values, 0) * 20),
}
LAYOUTS = {
    "row-major": np.ascontiguousarray,
    "column-major": np.asfortranarray,
    "row-major float32": lambda values: values.astype(np.float32),
    "column-major float32": lambda values: np.asfortranarray(values, np.float32),
    "pandas": pd.DataFrame,
    "Polars": pl.DataFrame,
}


def seconds(work, repeats=5):
    """The best of several runs, so the first warms up."""
    times = []
    for _ in range(repeats):
        started = time.perf_counter()
        work()
        times.append(time.perf_counter() - started)
    return min(times)


def domains(shape):
    source, target = np.random.default_rng(0).normal(size=(2, ROWS, COLUMNS))
    return SHAPES[shape](source), SHAPES[shape](1.2 * target + 0.3)


def ours(source, target):
    fitted = sw.TransportMap()
    fit = seconds(lambda: fitted.fit(source, X_target=target), 3)
    return np.array([fit, seconds(lambda: fitted.transform(target))]) * 1e9 / (ROWS * COLUMNS)


def quantile_pair(source, target):
    return [QuantileTransformer(subsample=None).fit(rows) for rows in (source, target)]


def peers(source, target):
    """scikit-learn's fit and transform, and POT's whole job on two of the columns."""
    pair = []
    fit = seconds(lambda: pair.extend(quantile_pair(source, target)), 1)
    transform = seconds(lambda: pair[0].inverse_transform(pair[1].transform(target)), 1)

    def by_pot():
        for old, new in zip(source.T[:2], target.T[:2], strict=True):
            ot.emd_1d(new, old, dense=False) @ old * len(new)

    return np.array([fit, transform, seconds(by_pot, 1) * COLUMNS / 2]) * 1e9 / (ROWS * COLUMNS)


def numbers():
    results = {}
    for shape in SHAPES:
        source, target = domains(shape)
        their_fit, their_transform, pot = peers(source, target)
        print(f"{shape}: scikit-learn {their_fit:.0f} + {their_transform:.0f} ns, POT {pot:.0f} ns")
        for layout in LAYOUTS if shape == "normal" else ["row-major", "pandas"]:
            fit, transform = ours(LAYOUTS[layout](source), LAYOUTS[layout](target))
            results[f"{shape}, {layout}"] = {
                "fit": fit,
                "transform": transform,
                "transform, times scikit-learn": their_transform / transform,
                "both, times scikit-learn": (their_fit + their_transform) / (fit + transform),
                "both, times POT": pot / (fit + transform),
            }
    print_table(pd.DataFrame(results).T, 1)


def categories():
    random, names = np.random.default_rng(0), [f"level {at}" for at in range(50)]

    def table():
        columns = (
            random.choice(50, ROWS, p=random.dirichlet(np.full(50, 5))) for _ in range(COLUMNS)
        )
        return pd.DataFrame(
            {f"c{at}": pd.Categorical.from_codes(codes, names) for at, codes in enumerate(columns)}
        )

    source, target = table(), table()
    results = {
        "categories, pandas": ours(source, target),
        "categories, Polars": ours(pl.from_pandas(source), pl.from_pandas(target)),
    }
    print_table(pd.DataFrame(results, index=["fit", "transform"]).T, 1)
    many = [
        sw.profile(pd.DataFrame({"c": random.integers(100_000, size=ROWS).astype(str)}))
        for _ in range(2)
    ]
    print(
        "a plan over 100,000 levels: "
        f"{seconds(lambda: sw.TransportMap().fit(many[0], X_target=many[1]), 1):.2f} s"
    )


def small_jobs():
    source, target = (batch(100_000, seed, moved=bool(seed)).to_pandas() for seed in (0, 1))
    fitted, row = sw.TransportMap().fit(source, X_target=target), target.iloc[0].to_dict()
    old, new = (rows.select_dtypes("number").to_numpy() for rows in (source, target))
    pair = quantile_pair(old, new)
    theirs = seconds(lambda: pair[0].inverse_transform(pair[1].transform(new[:1])), 200)
    mine = seconds(lambda: fitted.transform(row), 200)
    print(
        f"one row: {mine * 1e6:.0f} µs for 31 columns; "
        f"scikit-learn {theirs * 1e6:.0f} µs for the 23 numbers"
    )
    command = [sys.executable, "-m", "sourceward", "--help"]
    print(
        f"--help: {seconds(lambda: subprocess.run(command, check=True, capture_output=True)):.2f} s"
    )


def choosing():
    """`auto`, less the time spent inside the model."""
    for n_rows, width, n_labels in (
        (20_000, 50, 0),
        (20_000, 50, 1_000),
        (20_000, 50, 20_000),
        (4_000, 5_000, 200),
    ):
        random = np.random.default_rng(0)
        weights, inside = random.normal(size=width) / np.sqrt(width), []

        def model(rows, weights=weights, inside=inside):
            started = time.perf_counter()
            chances = 1 / (1 + np.exp(-np.clip(rows @ weights, -30, 30)))
            inside.append(time.perf_counter() - started)
            return chances

        source, target = random.normal(size=(2, n_rows, width)) + random.normal(size=(2, n_rows, 1))
        y = random.random(n_rows) < model(target + target[:, :1])
        target = target * np.where(np.arange(width) < 3, 7, 1) + 0.6
        labeled = (target[:n_labels], y[:n_labels]) if n_labels else None
        started = time.perf_counter()
        sw.adapt(model, source, target, labeled=labeled)
        print(
            f"auto, {n_rows:,} x {width:,}, {n_labels:,} labels: "
            f"{time.perf_counter() - started - sum(inside[1:]):.1f} s"
        )


def growth():
    """`adapt` and `predict` at a usual size, and with ten times the rows, columns or levels."""

    def job(n_rows, width, n_levels):
        random = np.random.default_rng(0)

        def table(scale):
            numbers = pd.DataFrame(random.normal(size=(n_rows, width)) * scale).add_prefix("x")
            return numbers.assign(
                c=(random.random(n_rows) ** scale * n_levels).astype(int).astype(str)
            )

        source, target = table(1), table(2)

        def work():
            sw.adapt(lambda rows: rows["x0"], source, target, strategy="all").predict(target)

        elapsed = seconds(work, 1)
        tracemalloc.start()
        work()
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return {"seconds": elapsed, "peak MB": peak / 2**20}

    job(200_000, 10, 10)
    sizes = [(20_000, 30, 300), (200_000, 30, 300), (20_000, 300, 300), (20_000, 30, 3_000)]
    print_table(
        pd.DataFrame(
            {"{:,} rows, {} columns, {:,} levels".format(*size): job(*size) for size in sizes}
        ).T,
        1,
    )


def main():
    parts = {part.__name__: part for part in (numbers, categories, small_jobs, choosing, growth)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=parts, default=list(parts))
    for name in parser.parse_args().only:
        parts[name]()


if __name__ == "__main__":
    main()

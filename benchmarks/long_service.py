"""Whether an update's time and memory stay flat, over many periods and for a very large batch."""

import argparse
import resource
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

import sourceward as sw
from benchmarks.common import print_table
from benchmarks.scale import BATCH_ROWS, batch, measured, model

ROWS, LABELS, LAG = 1_000, 200, 2
MODEL = "--model", "benchmarks.scale:model", "--trust-model"


def keyed(n_rows, period, first=0):
    rows = batch(n_rows, [period, first], moved=False)
    ids = period * 10**9 + first + np.arange(n_rows)
    return rows.append_column("id", pa.array(ids)).append_column(
        "period", pa.repeat(period, n_rows)
    )


def labels(period):
    """The base rate wanders slowly."""
    rows = keyed(ROWS, period).to_pandas()[:LABELS]
    odds = model(rows) / (1 - model(rows)) * np.exp(np.sin(period / 60) / 2)
    return pd.DataFrame(
        {"id": rows.id, "y": np.random.default_rng(period).random(LABELS) < odds / (1 + odds)}
    ).astype(int)


def created(folder):
    source = batch(20_000, 0, moved=False).to_pandas()
    return sw.Deployment.create(folder, model, source, key="id", time="period")


def many_periods(folder, count):
    created(folder)
    runs = []
    for period in range(1, count + 1):
        rows, late = keyed(ROWS, period), labels(period - LAG) if period > LAG else None
        start = time.perf_counter()
        step = sw.Deployment(folder, model).update(rows, late)
        runs.append({
            "seconds": time.perf_counter() - start,
            "peak GB": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20,
            "versions": step.version,
        })  # fmt: skip
        if period % (count // 5) == 0:
            runs[-1]["folder MB"] = sum(path.stat().st_size for path in folder.rglob("*")) / 2**20
    fifths = pd.DataFrame(runs).groupby(lambda at: (at // (count // 5) + 1) * (count // 5))
    print_table(fifths.last().assign(seconds=fifths.seconds.mean()), 2)


def from_a_file(folder, sizes):
    found = {}
    for period, n_rows in enumerate(sizes, 1):
        live, path = created(folder / f"live{period}"), folder / f"rows{period}.parquet"
        with pq.ParquetWriter(path, keyed(1, 0).schema) as writer:
            for first in range(0, n_rows, BATCH_ROWS):
                writer.write_table(keyed(min(BATCH_ROWS, n_rows - first), period, first))
        found[f"{n_rows:,}"] = measured("deploy", "update", live.path, *MODEL, "--rows", path)
    print_table(pd.DataFrame(found, ["seconds", "peak GB"]).T, 2)
    return path


def from_spark(folder, path):
    from pyspark.sql import SparkSession

    session = SparkSession.builder.master("local[2]").config("spark.ui.enabled", "false")
    rows, live = session.getOrCreate().read.parquet(str(path)), created(folder / "spark")
    start = time.perf_counter()
    print(f"Spark: {live.update(rows).n_rows:,} rows in {time.perf_counter() - start:.0f} s")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--periods", type=int, default=1_000)
    parser.add_argument("--rows", type=int, default=10_000_000)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        if options.periods:
            many_periods(Path(folder, "live"), options.periods)
        if options.rows:
            from_spark(Path(folder), from_a_file(Path(folder), (options.rows // 10, options.rows)))


if __name__ == "__main__":
    main()

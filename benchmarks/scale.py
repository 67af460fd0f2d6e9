"""Time and peak memory on tables shaped like the paper's: 23 number and 8 categorical columns."""

import argparse
import os
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

import sourceward as sw
from benchmarks.common import print_table

NUMBERS, LEVEL_COUNTS = 23, (3, 5, 8, 12, 30, 100, 300, 1000)
BATCH_ROWS = 300_000


def batch(n_rows, seed, moved):
    """A moved batch has three columns in other units, and other shares of its levels."""
    random = np.random.default_rng(seed)
    values = random.random((NUMBERS, n_rows))
    values[::2] *= values[::2]
    values[:3] *= 100 if moved else 1
    columns = {f"n{at}": column for at, column in enumerate(values)}
    for count in LEVEL_COUNTS:
        uniform = random.random(n_rows, np.float32)
        codes = (uniform * np.sqrt(uniform) if moved else uniform) * count
        names = [f"level {at}" for at in range(count)]
        columns[f"c{count}"] = pa.DictionaryArray.from_arrays(
            codes.astype(np.int32).clip(max=count - 1), names
        )
    return pa.table(columns)


def batches(n_rows, moved):
    for start in range(0, n_rows, BATCH_ROWS):
        yield batch(min(BATCH_ROWS, n_rows - start), [start, moved], moved)


def model(rows):
    """Cheap on purpose, so that the figures are sourceward's own."""
    return 1 / (1 + np.exp(rows["n0"].clip(upper=20) - rows["n5"] - (rows["c3"] == "level 1")))


def write(folder, n_rows, moved):
    folder.mkdir()
    for at, rows in enumerate(batches(n_rows, moved)):
        pq.write_table(
            rows, folder / f"{at:04}.parquet", use_dictionary=[f"c{n}" for n in LEVEL_COUNTS]
        )


def measured(*words):
    """(seconds, peak GB) of a command in a process of its own."""
    started = time.perf_counter()
    process = subprocess.Popen(
        [sys.executable, "-m", "sourceward", *map(str, words)], stdout=subprocess.DEVNULL
    )
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = status
    if status:
        raise SystemExit(f"{words[0]} failed")
    return time.perf_counter() - started, usage.ru_maxrss / 2**20


def from_parquet(n_rows):
    """The source has two thirds of the rows, as in the paper."""
    with tempfile.TemporaryDirectory() as scratch:
        old, new, profile, adapter, out = (
            Path(scratch, n) for n in ("old", "new", "p.json", "a.json", "out.parquet")
        )
        write(old, n_rows * 2 // 3, moved=False)
        write(new, n_rows // 3, moved=True)
        scorer = "--model", "benchmarks.scale:model"
        runs = {
            "profile source": measured("profile", old, "-o", profile),
            "fit": measured(
                "fit",
                "--source",
                profile,
                "--target",
                new,
                *scorer,
                "--strategy",
                "all",
                "--inputs-only",
                "-o",
                adapter,
            ),
            "apply to source-sized rows": measured("apply", adapter, old, "-o", out),
            "predict source-sized rows": measured("predict", adapter, old, *scorer, "-o", out),
        }
    return {command: f"{seconds:.0f} s, {peak:.2f} GB" for command, (seconds, peak) in runs.items()}


def from_batches(n_rows):
    generating = 0.0

    def timed(rows):
        nonlocal generating
        while True:
            started = time.perf_counter()
            part = next(rows, None)
            generating += time.perf_counter() - started
            if part is None:
                return
            yield part

    started = time.perf_counter()
    old, new = timed(batches(n_rows * 2 // 3, False)), timed(batches(n_rows // 3, True))
    adapted = sw.adapt(None, old, new, strategy="all")
    fitting = time.perf_counter() - started - generating
    mapped = sum(len(rows) for rows in adapted.transform(timed(batches(n_rows // 3, True))))
    mapping = time.perf_counter() - started - generating - fitting
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    print(
        f"{n_rows:,} rows: fit {fitting:.0f} s; transform of {mapped:,} rows {mapping:.0f} s; "
        f"generating {generating:.0f} s; peak {peak:.2f} GB"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, nargs="+", default=[2_700_000, 27_000_000])
    parser.add_argument(
        "--generated", action="store_true", help="from batches in memory, not from Parquet"
    )
    options = parser.parse_args()
    if options.generated:
        for n_rows in options.rows:
            from_batches(n_rows)
    else:
        print_table(
            pd.DataFrame({f"{n_rows:,} rows": from_parquet(n_rows) for n_rows in options.rows})
        )


if __name__ == "__main__":
    main()

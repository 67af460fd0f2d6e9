"""How often a batch is refused as mended: when it is still broken, and when it is not.

    python -m benchmarks.mended_feeds --data DATA [--streams more_streams]

In each stream, one column at a time is broken from the first period after the source on, and the
adapter is fitted on that period alone, with the repair declared. Every later period, whatever its
season, is then served whole and in runs of neighbouring rows, both broken and mended. The source is
either all of its periods or only the last. A broken column is either left with all its digits or
rounded, which hides how it was made.
"""

import itertools
import json
import warnings

import numpy as np
import pandas as pd

import sourceward as sw
from benchmarks.common import arguments, print_table
from sourceward.repairs import Convert, Recode

# What each does to the source's values: a scale and an offset.
FAULTS = {
    "to Celsius": (1 / 1.8, -32 / 1.8),
    "to Fahrenheit": (1.8, 32.0),
    "x 100": (100.0, 0.0),
    "/ 100": (0.01, 0.0),
    "x 2.2": (2.20462, 0.0),
}
SIZES = (10, 30, 100, 200, None)
COLUMNS_A_STREAM, PERIODS_A_STREAM, FEWEST_VALUES = 4, 8, 20


def decimals(cells):
    return next((n for n in range(5) if np.allclose(cells, cells.round(n), equal_nan=True)), 5)


def faults(table):
    """The kind, the column, its broken cells, and their repair."""
    numbers = table.select_dtypes("number").drop(columns="period").astype(float)
    for name in numbers.loc[:, numbers.nunique() >= FEWEST_VALUES].columns[:COLUMNS_A_STREAM]:
        for kind, (scale, offset) in FAULTS.items():
            broken, repair = numbers[name] * scale + offset, Convert(1 / scale, -offset / scale)
            places = decimals(numbers[name]) + max(-round(np.log10(scale)), 0)
            yield kind, name, broken, repair
            yield f"{kind}, rounded", name, broken.round(places), repair
    for name in table.select_dtypes(exclude="number").columns[:COLUMNS_A_STREAM]:
        levels = table[name].value_counts().index.tolist()
        turned = dict(zip(levels, np.roll(levels, 1).tolist(), strict=True))
        repair = Recode({new: old for old, new in turned.items()})
        yield "levels turned", name, table[name].map(turned), repair


def is_refused(adapted, cells):
    try:
        adapted.transform(cells.to_frame())
    except sw.SourcewardError:
        return True
    return False


def outcomes(folder, entry):
    table = pd.read_parquet(folder / f"{entry['name']}.parquet").drop(columns=entry["label"])
    table = table.assign(**{n: table[n].astype(str).str.upper() for n in entry["categorical"]})
    period, first, random = table.period, entry["source_periods"], np.random.default_rng(0)
    later = np.unique(np.linspace(first + 1, period.max(), PERIODS_A_STREAM).round())
    batches = []
    for rows, size in itertools.product((np.flatnonzero(period == p) for p in later), SIZES):
        start = random.integers(max(len(rows) - (size or len(rows)), 0) + 1)
        batches.append((size, rows[start:][:size]))
    for (kind, name, broken, repair), since in itertools.product(faults(table), (0, first - 1)):
        source = table.loc[period.between(since, first - 1), [name]]
        source = source.astype(float) if isinstance(repair, Convert) else source
        target = broken[period == first].to_frame()
        adapted = sw.adapt(None, source, target, repairs={name: repair}, strategy="all", force=True)
        for size, rows in batches:
            for form, cells in (("broken", broken), ("mended", table[name])):
                yield {
                    "stream": entry["name"],
                    "column": name,
                    "fault": kind,
                    "batch": f"{form}, {size or 'whole period'}",
                    "refused": is_refused(adapted, cells.iloc[rows]),
                }


def main():
    parser = arguments(__doc__)
    parser.add_argument("--streams", default="streams", help="the folder of streams within DATA")
    given = parser.parse_args()
    folder = given.data / given.streams
    warnings.simplefilter("ignore", sw.SourcewardWarning)
    entries = json.loads((folder / "manifest.json").read_text())
    found = pd.DataFrame([outcome for entry in entries for outcome in outcomes(folder, entry)])
    shares = found.pivot_table("refused", "fault", "batch", margins=True, sort=False)
    print_table(shares[sorted(shares.columns.drop("All"), key=lambda batch: batch[0])], 3)
    honest = found[found.batch.str.startswith("broken")]
    print(f"{honest.refused.sum():,} of {len(honest):,} broken batches were refused.")
    print(honest[honest.refused].groupby(["stream", "column", "fault"]).size().to_string())


if __name__ == "__main__":
    main()

"""How often `auto` repairs or names a column though nothing broke, where populations lie far apart.

One domain of each table is cut into the bottom and the top quarter of a column, in both directions.
The packaged flights are cut into months that lie three and six apart. No labels are used.
"""

import warnings

import numpy as np
import pandas as pd

import sourceward as sw
from benchmarks.common import arguments, print_table
from benchmarks.shift_cases import load_table, manifest

FEWEST_ROWS, MOST_ROWS, CUTS_A_TABLE = 150, 8_000, 3


def quarters(data, random):
    for entry in manifest(data):
        rows, domain, _ = load_table(data, entry["name"])
        table = rows.X[domain == pd.Series(domain).mode()[0]]
        table = table.sample(min(len(table), MOST_ROWS), random_state=random)
        numbers = [name for name in table.select_dtypes(float) if table[name].nunique() > 20]
        for name in random.permutation(numbers)[:CUTS_A_TABLE]:
            ranks = table[name].rank(pct=True)
            ends = table[ranks <= 0.25], table[ranks > 0.75]
            if min(map(len, ends)) >= FEWEST_ROWS:
                yield from (("two ends of a column", *pair) for pair in (ends, ends[::-1]))


def months():
    weather = ["sched_dep_time", "temp", "dewp", "humid", "wind_speed", "pressure"]
    by_month = dict(list(sw.datasets.flights().groupby("month")[weather]))
    for month in range(12):
        for gap in (3, 6):
            yield "two months", by_month[month + 1], by_month[(month + gap) % 12 + 1]


def main():
    parser = arguments(__doc__)
    parser.add_argument("--seed", type=int, default=0, help="of the columns that are cut")
    options = parser.parse_args()

    runs, random = [], np.random.default_rng(options.seed)
    for kind, source, target in (*quarters(options.data, random), *months()):
        with warnings.catch_warnings(action="ignore"):
            adapted = sw.adapt(None, source, target)
        named = {*adapted.adapted_columns, *adapted.suggestions, *adapted.troubled}
        runs.append((kind, 1, int(bool(adapted.adapted_columns)), source.shape[1], len(named)))
    columns = ["kind", "splits", "with a repair", "columns", "named"]
    print_table(pd.DataFrame(runs, columns=columns).groupby("kind").sum())


if __name__ == "__main__":
    main()

"""What labels gain on rows that come after all that the adapter has seen, beside retraining."""

import json

import numpy as np
import pandas as pd

import sourceward as sw
from benchmarks.common import arguments, cached, print_table
from benchmarks.shift_cases import NOTICEABLE, Case, Rows
from benchmarks.shifts import RETRAINING_WEIGHT

METHODS = ["auto", "source labels", "no time", "retrained"]


class Stream:
    """A table in periods, with a model frozen on the first few, and some labels in each other."""

    def __init__(self, folder, entry, labels, seed):
        table = pd.read_parquet(folder / f"{entry['name']}.parquet")
        self.period, y = table.pop("period").to_numpy(), table.pop(entry["label"]).to_numpy()
        kinds = {c: "category" if c in entry["categorical"] else float for c in table}
        self.rows, self.entry = Rows(table.astype(kinds), y), entry
        self.later = range(entry["source_periods"], self.period.max() + 1)
        self.source = self.rows.take(self.period < self.later[0])
        self.model = self.case(self.later[1]).frozen_trees
        random, self.is_labelled = np.random.default_rng(seed), np.zeros(len(y), bool)
        for period in self.later:
            own = np.flatnonzero(self.period == period)
            self.is_labelled[random.permutation(own)[:labels]] = True

    def past(self, period):
        return (self.later[0] <= self.period) & (self.period < period)

    def case(self, period):
        parts = (self.rows.take(rows) for rows in (self.past(period), self.period == period))
        return Case(self.entry["name"], self.entry["task"], self.source, *parts)


def run(stream, period, method):
    case, past = stream.case(period), stream.past(period)
    frozen, known = case.score(stream.model), stream.is_labelled[past]
    labelled = case.offered.take(known)
    if method == "retrained":
        both = Rows(pd.concat([case.source.X, labelled.X]), np.r_[case.source.y, labelled.y])
        weights = np.r_[np.ones(len(case.source.y)), np.full(known.sum(), RETRAINING_WEIGHT)]
        return {"gain": case.score(case.trees(both, weights)) - frozen}
    dated = case.offered.X.assign(period=stream.period[past])
    adapted = sw.adapt(
        stream.model,
        case.source.X,
        dated,
        labeled=(dated[known], labelled.y),
        time=None if method == "no time" else "period",
        source_labels=case.source.y if method == "source labels" else None,
    )
    found = {"gain": case.score(adapted) - frozen, "calls": adapted.model_calls}
    if adapted.evidence.interval:
        low, high = adapted.evidence.interval
        found["width"] = high - low
        found["covered"] = float(low - 1e-9 <= found["gain"] <= high + 1e-9)
        found["misled"] = float(low > 0 and found["gain"] < -NOTICEABLE)
    return found


def main():
    parser = arguments(__doc__)
    parser.add_argument("--labels", type=int, default=200, help="a period")
    parser.add_argument("--seed", type=int, default=0, help="of the labelled rows")
    parser.add_argument("--methods", nargs="+", choices=METHODS, default=METHODS)
    options = parser.parse_args()

    runs, folder = [], options.data / "streams"
    for entry in json.loads((folder / "manifest.json").read_text()):
        stream = Stream(folder, entry, options.labels, options.seed)
        for period in stream.later[1:]:
            for method in options.methods:
                key = (
                    f"later rows {options.labels} {options.seed} {entry['name']} {period} {method}"
                )
                found = cached(options.cache, key, run, stream, period, method)
                runs.append(
                    {"stream": entry["name"], "task": entry["task"], "method": method, **found}
                )
    table = pd.DataFrame(runs)
    table = table.reindex(columns=table.columns.union(["calls", "width", "covered", "misled"]))
    print_table(table.pivot_table("gain", "stream", "method", sort=False), 3)
    summary = (
        table.assign(harmed=table.gain < -NOTICEABLE)
        .groupby(["task", "method"])
        .agg(
            periods=("gain", "count"),
            gain=("gain", "mean"),
            harmed=("harmed", "sum"),
            worst=("gain", "min"),
            intervals=("covered", "count"),
            covered=("covered", "mean"),
            width=("width", "median"),
            misled=("misled", "sum"),
            calls=("calls", "mean"),
        )
    )
    print_table(summary.set_axis(summary.index.map(", ".join)))


if __name__ == "__main__":
    main()

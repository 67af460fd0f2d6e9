"""A deployment on real streams, with late labels and a feed that breaks and is mended.

Labels of 200 rows come two periods late. In the middle third of a stream, the number that the model
leans on most is in other units. Each period is scored by the adapter that was in service when it
came, and again by the one that has seen its rows.
"""

import json
import tempfile
import time
import warnings

import numpy as np
import pandas as pd

import sourceward as sw
from benchmarks.common import arguments, print_table
from benchmarks.later_rows import Stream
from benchmarks.shift_cases import Case, Rows

LAG, LABELS, MOST_ROWS, MOST_PERIODS, HARM, FADING = 2, 200, 2_000, 15, 0.03, 0.8


def run(stream, folder, seed, has_fault):
    random, source, model = np.random.default_rng(seed), stream.source.X, stream.model
    live = sw.Deployment.create(folder, model, source, key="id", time="period")
    numbers = [
        name for name in source if source[name].dtype == float and source[name].nunique() > 10
    ]
    main = max(numbers, key=dict(zip(source, model.feature_importances_, strict=True)).get)
    periods, factor = stream.later[:MOST_PERIODS], random.choice([0.01, 0.1, 60, 1000])
    broken = periods[len(periods) // 3 : 2 * len(periods) // 3] if has_fault else ()
    late, shown = [None] * LAG, [None] * LAG
    for period in periods:
        at = random.permutation(np.flatnonzero(stream.period == period))[:MOST_ROWS]
        clean = stream.rows.take(at)
        rows = Rows(
            clean.X.assign(**{main: clean.X[main] * (factor if period in broken else 1)}), clean.y
        )

        def score(scorer, some):
            return max(Case("", stream.entry["task"], stream.source, some, some).score(scorer), -1)

        frozen = score(model, rows)
        try:
            before = score(live.adapter, rows)
        except sw.SourcewardError:  # It has seen that the feed is mended.
            before = frozen
        start = time.perf_counter()
        step = live.update(rows.X.assign(id=at, period=period), late[-LAG])
        found = {"seconds": time.perf_counter() - start, "kept": step.action == "kept"}
        after = score(live.adapter, rows)
        found |= {"least": min(before, after) - frozen, "gain": after - score(model, clean)}
        if known := shown[LAG : len(shown) - LAG + 1]:
            fading = np.average(known, weights=FADING ** np.arange(len(known))[::-1])
            low, high = step.outlook.interval
            found |= {"miss": abs(step.outlook.value - after), "fading": abs(fading - after)}
            found["held"] = float(low <= after <= high)
            if stream.entry["task"] == "regression":
                low, high = live.adapter.predict_interval(rows.X).T
                found["covered"] = np.mean((low <= rows.y) & (rows.y <= high))
        late.append(pd.DataFrame({"id": at, "outcome": rows.y})[:LABELS])
        shown.append(score(live.adapter, rows.take(np.arange(len(at))[:LABELS])))
        yield found | {"task": stream.entry["task"], "alerts": bool(step.alerts)}


def summary(runs):
    return {
        "periods": len(runs),
        "harmed": (runs.least < -HARM).sum(),
        "worst": runs.least.min(),
        "gain over an unbroken feed": runs.gain.mean(),
        "miss, against a fading mean": runs.miss.mean() / runs.fading.mean(),
        **runs[["held", "covered", "alerts", "kept", "seconds"]].mean(),
        "seconds if kept": runs.seconds[runs.kept].mean(),
    }


def main():
    parser = arguments(__doc__)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--no-fault", action="store_true")
    options, runs = parser.parse_args(), []
    for folder in sorted(options.data.glob("*streams"), reverse=True):
        for at, entry in enumerate(json.loads((folder / "manifest.json").read_text())):
            stream = Stream(folder, entry, LABELS, options.seed)
            with tempfile.TemporaryDirectory() as home, warnings.catch_warnings(action="ignore"):
                runs += run(stream, home, [options.seed, at], not options.no_fault)
    runs = pd.DataFrame(runs)
    parts = dict(list(runs.groupby("task"))) | {"all": runs}
    print_table(pd.DataFrame.from_dict({n: summary(own) for n, own in parts.items()}, "index"), 3)


if __name__ == "__main__":
    main()

"""One adapter for many sites, beside one for them all and one for each."""

import time
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

import sourceward as sw
from benchmarks.common import arguments, cached, print_table
from benchmarks.shift_cases import NOTICEABLE, Case, Rows, load_table, manifest

MOST_SITES, FEWEST_SITES = 12, 3
SOURCE_ROWS, SITE_ROWS, FEWEST_ROWS = 6_000, 2_000, 200
BROKEN_EVERY = 3


@dataclass(frozen=True)
class Network:
    """A model's own domain, and a case for each site that it is sent to."""

    model: object
    sites: list[Case]

    def adapter(self, sites, labels, **options):
        offered = pd.concat(site.offered.X for site in sites)
        if labels:
            taught = [site.offered for site in sites]
            rows = pd.concat(own.X[:labels] for own in taught)
            options["labeled"] = rows, np.concatenate([own.y[:labels] for own in taught])
        return sw.adapt(self.model, sites[0].source.X, offered, **options)


def network(data, name, seed):
    """The seed picks the source too. Every third site sends its main number in hundredths."""
    rows, domain, entry = load_table(data, name)
    random, sizes = np.random.default_rng(seed), pd.Series(domain).value_counts()
    large = sorted(sizes.index[sizes >= FEWEST_ROWS])
    if len(large) <= FEWEST_SITES:
        return None
    home = random.choice(sizes.index[:MOST_SITES][sizes[:MOST_SITES] >= 4 * FEWEST_ROWS])
    source = rows.take(random.permutation(np.flatnonzero(domain == home))[:SOURCE_ROWS])
    first = Case(home, entry["task"], source, source, source)
    main = next(column for column in first.ranked_columns if source.X[column].dtype == float)
    sites = []
    for at, site in enumerate(random.permutation([n for n in large if n != home])[:MOST_SITES]):
        own = rows.take(random.permutation(np.flatnonzero(domain == site))[:SITE_ROWS])
        factor = 1 if at % BROKEN_EVERY else 100
        own = Rows(own.X.assign(**{main: own.X[main] * factor, "site": str(site)}), own.y)
        halves = map(own.take, np.array_split(np.arange(len(own.y)), 2))
        sites.append(Case(str(site), entry["task"], source, *halves))
    return Network(first.frozen_trees, sites)


def gains(found, labels):
    shared = {
        "pooled": found.adapter(found.sites, labels),
        "by": found.adapter(found.sites, labels, by="site"),
    }
    runs = []
    for site in found.sites:
        unmarked = Rows(site.scored.X.drop(columns="site"), site.scored.y)
        frozen = replace(site, scored=unmarked).score(found.model)
        adapters = {"separate": found.adapter([site], labels), **shared}
        runs.append({name: site.score(adapter) - frozen for name, adapter in adapters.items()})
    return runs


def print_gains(options):
    names = [entry["name"] for entry in manifest(options.data) if entry["task"] == options.task]
    networks = {
        (name, seed): found
        for name in names
        for seed in options.seeds
        if (found := network(options.data, name, seed))
    }
    rows = {}
    for labels in options.labels:
        runs = pd.DataFrame(
            run
            for key, found in networks.items()
            for run in cached(
                options.cache, f"sites {labels} {key[0]} {key[1]}", gains, found, labels
            )
        )
        cells = {n: f"{runs[n].mean():+.3f} ({(runs[n] < -NOTICEABLE).sum()})" for n in runs}
        rows[f"{labels} labels a site"] = {"sites": len(runs), **cells}
    print_table(pd.DataFrame.from_dict(rows, orient="index"))


def least_seconds(work, repeats):
    def once():
        start = time.perf_counter()
        work()
        return time.perf_counter() - start

    return min(once() for _ in range(repeats))


def print_speed(data):
    """Stations are cut into more sites at random, so the rows and the labels stay the same."""
    rows, domain, entry = load_table(data, "weather_aus")
    home = entry["pairs"][0][0]
    source = rows.take(np.flatnonzero(domain == home))
    model = Case(home, "binary", source, source, source).frozen_trees
    stations = [name for name in np.unique(domain) if name != home][:10]
    random = np.random.default_rng(0)
    at = random.permutation(np.flatnonzero(np.isin(domain, stations)))
    target, station = rows.take(at), np.searchsorted(stations, domain[at])
    table = {}
    for labels in (0, 2_000):
        for count in (1, 10, 100, 500):
            site = station + 10 * random.integers(max(count // 10, 1), size=len(at))
            factor = np.where((station % BROKEN_EVERY == 0) | (count == 1), 100, 1)
            X = target.X.assign(Humidity3pm=target.X.Humidity3pm * factor, site=site.astype(str))
            options = {"by": "site" if count > 1 else None, "max_calls": 1}
            options |= {"labeled": (X[:labels], target.y[:labels])} if labels else {}
            adapters = []

            def fit(X=X, options=options, adapters=adapters):
                adapters.append(sw.adapt(model, source.X, X, **options))

            def serve(rows, adapters=adapters):
                return least_seconds(lambda: adapters[0].predict_proba(rows), 15) * 1e3

            table[f"{labels:,} labels, {count} sites"] = {
                "fit, s": least_seconds(fit, 2),
                f"{len(X):,} rows, ms": serve(X),
                "1,000 rows, ms": serve(X[:1_000]),
                "one row, ms": serve(X[:1]),
            }
    print_table(pd.DataFrame.from_dict(table, orient="index"), 2)


def main():
    parser = arguments(__doc__)
    parser.add_argument("--labels", type=int, nargs="+", default=[0, 10, 40, 200], help="a site")
    parser.add_argument("--task", choices=["binary", "multiclass", "regression"], default="binary")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--speed", action="store_true", help="time it, by the number of sites")
    options = parser.parse_args()
    if options.speed:
        print_speed(options.data)
    else:
        print_gains(options)


if __name__ == "__main__":
    main()

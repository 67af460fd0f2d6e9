"""One adapter for many sites, beside one for them all and one for each."""

import time
import timeit
from dataclasses import dataclass, replace
from functools import partial
from itertools import product

import numpy as np
import pandas as pd

import sourceward as sw
from benchmarks.common import arguments, cached, print_table
from benchmarks.shift_cases import NOTICEABLE, Case, Rows, load_table, manifest

MOST_SITES, FEWEST_SITES = 12, 3
SOURCE_ROWS, SITE_ROWS, FEWEST_ROWS = 6_000, 2_000, 200
BROKEN_EVERY = 3
TIMED_ROWS = 12_000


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


def timings(model, source, targets, labels):
    """The adapters take turns at serving, so that a busy moment of the machine slows them all."""
    found, adapters = {name: {} for name in targets}, {}
    for name, (target, by) in targets.items():
        options = {"labeled": (target.X[:labels], target.y[:labels])} if labels else {}
        start = time.perf_counter()
        adapters[name] = sw.adapt(model, source.X, target.X, by=by, **options)
        found[name]["fit, s"] = time.perf_counter() - start
    for count, _, name in product((TIMED_ROWS, 1_000, 1), range(30), targets):
        serve, column = (
            partial(adapters[name].predict_proba, targets[name][0].X[:count]),
            f"serve {count:,}, ms",
        )
        found[name][column] = min(
            found[name].get(column, np.inf), 1e3 * timeit.timeit(serve, number=1)
        )
    return pd.DataFrame.from_dict(found, orient="index")


def print_speed(data):
    """At the same rows and labels: weather stations that differ, and stations cut up at random."""
    rows, domain, entry = load_table(data, "weather_aus")
    home, random = entry["pairs"][0][0], np.random.default_rng(0)
    source = rows.take(np.flatnonzero(domain == home))
    model = Case(home, "binary", source, source, source).frozen_trees
    stations = [name for name in np.unique(domain) if name != home]

    def cut_up(count, parts):
        at = random.permutation(np.flatnonzero(np.isin(domain, stations[:count])))[:TIMED_ROWS]
        own, station = rows.take(at), np.searchsorted(stations, domain[at])
        site = station * parts + random.integers(parts, size=len(at))
        humidity = own.X.Humidity3pm * np.where(station % BROKEN_EVERY, 1, 100)
        return Rows(own.X.assign(Humidity3pm=humidity, site=site.astype(str)), own.y)

    targets = {
        "4 stations, without `by=`": (cut_up(4, 1), None),
        "4 stations": (cut_up(4, 1), "site"),
        "40 sites, cut from 4 stations": (cut_up(4, 10), "site"),
        "400 sites, cut from 4 stations": (cut_up(4, 100), "site"),
        "40 stations": (cut_up(40, 1), "site"),
    }
    sw.adapt(model, source.X, cut_up(4, 1).X, by="site")  # Libraries are loaded on first use.
    for labels in (0, 2_000):
        print(f"{labels:,} labels")
        print_table(timings(model, source, targets, labels), 1)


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

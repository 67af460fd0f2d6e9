"""The protocol of the transport paper's Table 3 and Figure 1, on public fraud and booking data."""

from functools import cache
from pathlib import Path

import lightgbm
import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from sklearn.metrics import average_precision_score

import sourceward as sw
from benchmarks import ieee_cis, networks
from benchmarks.common import arguments, cached, print_table
from benchmarks.shift_cases import load_table
from sourceward.baselines import CORAL

PAIRS = {"vehicle_claim_fraud": ("1994", "1996"), "hotel_bookings": ("City Hotel", "Resort Hotel")}
# Method: (share of the target that is labelled, settings of adapt or None).
METHODS = {
    "train on target, 1%": (0.01, None),
    "train on target, 10%": (0.1, None),
    "DAN": (0, None),
    "DANN": (0, None),
    "source model": (0, None),
    "CORAL NUM": (0, None),
    "1D OT NUM": (0, {"strategy": "all", "columns": "numeric"}),
    "1D OT CATE": (0, {"strategy": "all", "columns": "categorical"}),
    "1D OT": (0, {"strategy": "all"}),
    "greedy, 1%": (0.01, {"strategy": "greedy"}),
    "greedy, 10%": (0.1, {"strategy": "greedy"}),
    "auto": (0, {}),
    "auto, 1%": (0.01, {}),
    "auto, 10%": (0.1, {}),
}
CURVE_ROWS = 4_000


def trees(rows, seed, **_):
    model = lightgbm.LGBMClassifier(
        num_leaves=15, verbose=-1, random_state=seed, subsample=0.8, subsample_freq=1
    )
    return model.fit(rows.X, rows.y).predict_proba


def network(rows, seed, target=None, method=None):
    numbers, codes = rows.X.select_dtypes(float), rows.X.select_dtypes("category")
    mean, deviation = numbers.mean(), numbers.std().replace(0, 1)

    def matrix(X):
        standard = ((X[numbers.columns] - mean) / deviation).fillna(0).clip(-10, 10)
        return np.column_stack([standard, *(X[c].cat.codes + 1 for c in codes)])

    counts = [len(codes[c].cat.categories) + 1 for c in codes]
    unlabelled = None if target is None else matrix(target)
    trained = networks.train(matrix(rows.X), rows.y, seed, unlabelled, method, counts, rate=5e-3)
    return lambda X: trained.chances(matrix(X))


@cache
def source_model(train, domains, seed):
    return train(domains.source, seed)


class Domains:
    def __init__(self, source, target, most):
        random = np.random.default_rng(0)
        self.source, self.target = (
            d.take(random.permutation(len(d.y))[:most]) for d in (source, target)
        )


def run(domains, train, method, seed):
    """Average precision on the nine tenths of the target that are never labelled."""
    source, target, (share, settings) = domains.source, domains.target, METHODS[method]
    order = np.random.default_rng(seed).permutation(len(target.y))
    labelled, scored = (
        target.take(order[: round(share * len(order))]),
        target.take(order[len(order) // 10 :]),
    )
    rows, columns = scored.X, None
    if method.startswith("train on target"):
        if len(set(labelled.y)) < 2:
            return {"score": float(scored.y.mean()), "columns": None}
        model = train(labelled, seed)
    elif method in ("DAN", "DANN"):
        model = train(source, seed, target=target.X, method=method)
    else:
        model = source_model(train, domains, seed)
    if method == "CORAL NUM":
        rows, columns = (
            CORAL().fit(source.X, X_target=target.X).transform(rows),
            rows.select_dtypes(float).shape[1],
        )
    if settings is not None:
        labeled = (labelled.X, labelled.y) if share else None
        adapted = sw.adapt(
            model, source.X, target.X, labeled=labeled, random_state=seed, **settings
        )
        model, columns = adapted.predict_proba, len(adapted.adapted_columns)
    return {"score": average_precision_score(scored.y, model(rows)[:, 1]), "columns": columns}


def selection_curve(domains):
    """Figure 1's idealised case: the network, selected and scored on the same labelled rows."""
    model, rows = source_model(network, domains, 0), domains.target.take(slice(CURVE_ROWS))
    selected, everything = (
        sw.adapt(
            model,
            domains.source.X,
            domains.target.X,
            labeled=(rows.X, rows.y),
            strategy=strategy,
            max_calls=2,
        )
        for strategy in ("greedy", "all")
    )
    return {
        "path": [step.score for step in selected.selection_path],
        "all": everything.evidence.after,
    }


def summary(runs):
    scores, columns = [run["score"] for run in runs], [run["columns"] for run in runs]
    count = "" if None in columns else f" ({np.mean(columns):.0f})"
    return f"{np.mean(scores):.3f} ± {np.std(scores):.3f}{count}"


def main(words=None):
    parser = arguments(__doc__)
    parser.add_argument(
        "--ieee-cis", type=Path, help="run on Kaggle's files in this folder instead"
    )
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--rows", type=int, default=10_000, help="the most rows of each domain")
    parser.add_argument("--figure", type=Path, default=Path("figure1.png"))
    options = parser.parse_args(words)
    tables = {"ieee_cis": ieee_cis.domains(options.ieee_cis)} if options.ieee_cis else {}
    for name, pair in {} if tables else PAIRS.items():
        rows, domain, _ = load_table(options.data, name)
        tables[name] = [rows.take(domain == side) for side in pair]

    results, figure = {}, Figure((4.5 * len(tables), 3), layout="constrained")
    for axes, (name, pair) in zip(
        figure.subplots(1, len(tables), squeeze=False)[0], tables.items(), strict=True
    ):
        domains, key = Domains(*pair, options.rows), f"table3 {name} {options.rows}"
        for train in (trees, network):
            results[f"{name}, {train.__name__}"] = {
                method: summary(
                    [
                        cached(
                            options.cache,
                            f"{key} {train.__name__} {method} {seed}",
                            run,
                            domains,
                            train,
                            method,
                            seed,
                        )
                        for seed in range(options.seeds)
                    ]
                )
                for method in METHODS
                if train is network or method not in ("DAN", "DANN")
            }
        curve = cached(options.cache, f"{key} curve", selection_curve, domains)
        axes.plot(curve["path"], marker="o", label="greedy")
        axes.axhline(curve["all"], linestyle="--", color="grey", label="every column")
        axes.set(title=name, xlabel="columns adapted", ylabel="average precision")
        axes.xaxis.get_major_locator().set_params(integer=True)
        axes.legend()
    figure.savefig(options.figure, dpi=100)
    print("Average precision: mean ± deviation over seeds (columns adapted)")
    print_table(pd.DataFrame(results).reindex(METHODS))


if __name__ == "__main__":
    main()

"""Table 1 of the transport paper: the authors' SVMs on Amazon reviews."""

import numpy as np
import pandas as pd

import sourceward as sw
from benchmarks import amazon, published
from benchmarks.common import arguments, cached, print_table
from sourceward.baselines import CORAL, JointTransport

MAPS = {"CORAL": CORAL, "OT": JointTransport, "1D OT": sw.TransportMap}
METHODS = ["Source", *MAPS, "aligned scores"]


def mapped_target(method, source, target, stored):
    """Table 2 scores the same mapped rows, so they are kept."""
    if not stored.exists():
        np.save(
            unfinished := stored.with_suffix(".part.npy"),
            MAPS[method]().fit(source, X_target=target).transform(target).astype(np.float32),
        )
        unfinished.replace(stored)
    return np.load(stored)


def stored_rows(cache, width, pair, method):
    return cache / f"mapped_{width}_{'_'.join(pair)}_{method.replace(' ', '')}.npy"


def accuracy(method, stored, model, source, target, y):
    if method in MAPS:
        target = mapped_target(method, source, target, stored)
    elif method != "Source":
        model = sw.adapt(model, source, target, columns=[], align_scores=True)
    return float((model.predict(target) == y).mean())


def accuracies(data, width, cache, methods):
    features, table = amazon.features(data, width, cache), {}
    for source, target in amazon.PAIRS:
        name, model = amazon.pair_name(source, target), amazon.published_svm(data, source, width)
        inputs = model, features[f"{source}_train"][0], *features[f"{target}_test"]
        table[name] = {
            method: cached(
                cache,
                f"table1 {width} {name} {method}",
                accuracy,
                method,
                stored_rows(cache, width, (source, target), method),
                *inputs,
            )
            for method in methods
        }
    return pd.DataFrame(table).T


def main():
    parser = arguments(__doc__)
    parser.add_argument("--width", type=int, choices=[400, 5000], nargs="+", default=[400, 5000])
    parser.add_argument("--methods", nargs="+", choices=METHODS, default=list(METHODS))
    options = parser.parse_args()
    for width in options.width:
        ours = accuracies(options.data, width, options.cache, options.methods)
        theirs = pd.DataFrame(published.SVM[width], index=ours.index)
        table = pd.concat([ours, theirs.add_suffix(", published")], axis=1)
        table = table[
            [c for method in ours for c in (method, f"{method}, published") if c in table]
        ]
        table.loc["mean"] = table.mean()
        table.loc["largest gap"] = (ours - theirs).abs().max()
        print(f"{width} features")
        print_table(table)


if __name__ == "__main__":
    main()

"""Table 1 of the transport paper: the authors' SVMs on Amazon reviews."""

import pandas as pd

import sourceward as sw
from benchmarks import amazon, published
from benchmarks.common import arguments, cached, print_table

METHODS = {
    "Source": lambda model, source, target: model.predict(target),
    "1D OT": lambda model, source, target: model.predict(
        sw.TransportMap().fit(source, X_target=target).transform(target)
    ),
}


def accuracy(method, model, source, target, y):
    return float((METHODS[method](model, source, target) == y).mean())


def accuracies(data, width, cache, methods):
    features, table = amazon.features(data, width, cache), {}
    for source, target in amazon.PAIRS:
        name, model = amazon.pair_name(source, target), amazon.published_svm(data, source, width)
        inputs = model, features[f"{source}_train"][0], *features[f"{target}_test"]
        table[name] = {
            method: cached(cache, f"table1 {width} {name} {method}", accuracy, method, *inputs)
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

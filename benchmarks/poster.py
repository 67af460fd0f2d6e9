"""The absence poster's comparison, and its three open questions, on word counts."""

import warnings
from itertools import permutations
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from sklearn.base import clone
from sklearn.datasets import load_svmlight_file
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, StratifiedKFold, train_test_split

import sourceward as sw
from benchmarks import amazon
from benchmarks.common import arguments, cached, print_table

WORDS = {"imdb": (4180, ("action", "family", "war")), "spam": (4272, ("sms", "mail"))}
PENALTIES = (0.001, 0.01, 0.1, 1.0, 10.0)
TARGET_LABELS = 50
VARIANTS = {
    "absence": {},
    "dropout, bound": {"approximation": "bound"},
    "gaussian": {"transfer": "gaussian"},
    "laplace": {"transfer": "laplace"},
    "poisson": {"transfer": "poisson"},
    "empirical": {"transfer": "empirical"},
    "not rescaled": {"rescale": False},
    "learned, no labels": {"absence_rates": "learn"},
    f"learned, {TARGET_LABELS} labels": {"absence_rates": "learn"},
}
COMPARED = ["plain", "reweighted", "absence"]


def pairs(data):
    counts = amazon.word_counts(data)
    for source, target in amazon.PAIRS:
        yield "amazon", f"{source}>{target}", counts[f"{source}_train"], counts[f"{target}_test"]
    for name, (width, domains) in WORDS.items():
        files = {d: str(data / "words" / f"{name}_{d}.svmlight.gz") for d in domains}
        counts = {
            d: load_svmlight_file(f, n_features=width, zero_based=True) for d, f in files.items()
        }
        for source, target in permutations(domains, 2):
            yield name, f"{source}>{target}", counts[source], counts[target]


def best_penalty(X, y):
    """By the plain model's five-fold log loss on the source, which is steadier than accuracy."""
    folds = StratifiedKFold(5, shuffle=True, random_state=0)
    search = GridSearchCV(
        LogisticRegression(max_iter=2000),
        {"C": PENALTIES},
        scoring="neg_log_loss",
        cv=folds,
        refit=False,
    )
    return search.fit(X, y).best_params_["C"]


def fitted(method, C, X, y, X_target, labeled=None):
    plain = LogisticRegression(C=C, max_iter=2000)
    if method == "plain":
        return plain.fit(X, y)
    if method == "reweighted":
        with warnings.catch_warnings(action="ignore", category=sw.SourcewardWarning):
            return sw.ImportanceWeightedClassifier(plain).fit(X, y, X_target=X_target)
    return sw.FeatureAbsenceClassifier(C, **VARIANTS[method]).fit(
        X, y, X_target=X_target, labeled=labeled
    )


def errors(method, C, source, target):
    """Target error of a fit to the whole source; source error on a fifth held out of another."""
    (X, y), (X_target, y_target), labeled = source, target, None
    if str(TARGET_LABELS) in method:
        X_target, rows, y_target, labels = train_test_split(
            *target, test_size=TARGET_LABELS, random_state=0
        )
        labeled = rows, labels
    model = fitted(method, C, X, y, X_target, labeled)
    found = {"target": 1 - model.score(X_target, y_target)}
    if method in COMPARED:
        used, held = train_test_split(np.arange(len(y)), test_size=0.2, random_state=0)
        if method == "reweighted":
            partial = clone(model.estimator).fit(X[used], y[used], model.weights_[used])
        else:
            partial = fitted(method, C, X[used], y[used], X_target)
        found["source"] = 1 - partial.score(X[held], y[held])
    return found


def decision_lines(source, target, path):
    """The poster's figure. Of the words in a twentieth of source reviews, take the twenty most
    correlated with the label; of those, the one that goes absent most and the one that does least.
    """
    (X, y), (X_target, y_target) = source, target
    common = np.flatnonzero((X > 0).mean(axis=0) >= 0.05)
    strength = np.abs(np.corrcoef(X[:, common].toarray().T, y)[-1, :-1])
    telling = common[np.argsort(-strength)[:20]]
    kept = np.ravel((X_target[:, telling] > 0).mean(axis=0) / (X[:, telling] > 0).mean(axis=0))
    words = telling[[kept.argmin(), kept.argmax()]]
    old, new = X[:, words].toarray(), X_target[:, words].toarray()
    models = {method: fitted(method, 1.0, old, y, new) for method in COMPARED}
    figure, grid = Figure((9, 3.6), layout="constrained"), np.mgrid[-1:7:80j, -1:7:80j]
    for axes, title, rows, labels in zip(
        figure.subplots(1, 2), ("source", "target"), (old, new), (y, y_target), strict=True
    ):
        jittered = rows + np.random.default_rng(0).uniform(-0.3, 0.3, rows.shape)
        axes.scatter(
            *jittered.T, c=np.where(labels > 0, "tab:blue", "tab:red"), s=3, alpha=0.3, linewidths=0
        )
        for (method, model), style in zip(
            models.items(), ("solid", "dotted", "dashed"), strict=True
        ):
            margins = model.decision_function(grid.reshape(2, -1).T).reshape(grid[0].shape)
            axes.contour(*grid, margins, [0], colors="black", linestyles=style)
            axes.plot(
                [],
                color="black",
                linestyle=style,
                label=f"{method}: error {1 - model.score(rows, labels):.3f}",
            )
        axes.set(
            title=title,
            xlabel=f"count of word {words[0]}",
            ylabel=f"count of word {words[1]}",
            xlim=(-1, 7),
            ylim=(-1, 7),
        )
        axes.legend()
    figure.savefig(path, dpi=100)


def main():
    parser = arguments(__doc__)
    parser.add_argument("--figure", type=Path, default=Path("decision_lines.png"))
    parser.add_argument("--methods", nargs="+", default=["plain", "reweighted", *VARIANTS])
    options = parser.parse_args()
    runs = []
    for data_set, pair, source, target in pairs(options.data):
        C = cached(options.cache, f"poster {pair} C", best_penalty, *source)
        for method in options.methods:
            found = cached(
                options.cache, f"poster {pair} {method}", errors, method, C, source, target
            )
            runs.append({"data": data_set, "method": method, **found})
        if pair == "books>kitchen":
            decision_lines(source, target, options.figure)
    table = pd.DataFrame(runs).pivot_table(["source", "target"], "method", "data", sort=False)
    table.columns = [f"{data_set}, {side}" for side, data_set in table.columns]
    print_table(table)


if __name__ == "__main__":
    main()

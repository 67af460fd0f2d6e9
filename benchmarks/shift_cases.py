"""Real shifts between the domains of fourteen public tables, and faults staged on top of them."""

import json
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import permutations

import lightgbm
import numpy as np
import pandas as pd
from sklearn import metrics
from sklearn.compose import ColumnTransformer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

SOURCE_ROWS, TARGET_ROWS = 20_000, 12_000
UNLISTED_A_TABLE = 8
RARE_POSITIVES = 0.1
NOTICEABLE = 0.01


@dataclass(frozen=True)
class Rows:
    X: pd.DataFrame
    y: np.ndarray

    def take(self, at):
        return Rows(self.X.iloc[at], self.y[at])


@dataclass(frozen=True)
class Case:
    """An adapter may see `offered`, and is judged on `scored`."""

    name: str
    task: str
    source: Rows
    offered: Rows
    scored: Rows

    def trees(self, rows, weights=None):
        kind = lightgbm.LGBMRegressor if self.task == "regression" else lightgbm.LGBMClassifier
        model = kind(n_estimators=80, num_leaves=15, learning_rate=0.08, verbose=-1, n_jobs=1)
        return model.fit(rows.X, rows.y, sample_weight=weights)

    @cached_property
    def frozen_trees(self):
        return self.trees(self.source)

    @cached_property
    def frozen_linear(self):
        numbers = list(self.source.X.select_dtypes(float))
        columns = ColumnTransformer(
            [
                (
                    "numbers",
                    make_pipeline(SimpleImputer(strategy="median"), StandardScaler()),
                    numbers,
                )
            ],
            remainder=OneHotEncoder(handle_unknown="ignore"),
        )
        last = Ridge() if self.task == "regression" else LogisticRegression(C=0.1, max_iter=500)
        return make_pipeline(columns, last).fit(self.source.X, self.source.y)

    def score(self, model):
        X, y = self.scored.X, self.scored.y
        if self.task == "binary":
            return metrics.average_precision_score(y, model.predict_proba(X)[:, 1])
        if self.task == "multiclass":
            return metrics.accuracy_score(y, model.predict(X))
        return max(metrics.r2_score(y, model.predict(X)), -1.0)

    @property
    def ranked_columns(self):
        """By their importance to the frozen trees."""
        gains = self.frozen_trees.booster_.feature_importance("gain")
        return self.source.X.columns[np.argsort(-gains, kind="stable")]

    def changed(self, new_columns):
        """With `new_columns(X)` in place of the target's own."""
        offered, scored = (
            Rows(rows.X.assign(**new_columns(rows.X)), rows.y)
            for rows in (self.offered, self.scored)
        )
        return replace(self, offered=offered, scored=scored)

    def with_fault(self, fault):
        """The target with its most important columns in other units, or with renamed levels."""
        X = self.source.X[self.ranked_columns]
        if fault == "renamed":
            names = [c for c in X if X[c].dtype == "category" and X[c].nunique() <= 30][:1]
            changes = dict.fromkeys(names, _renamed)
        else:
            names = [c for c in X if X[c].dtype == float]
            changes = dict(zip(names, NUMBER_FAULTS[fault], strict=False))
        if not changes:
            return None
        return self.changed(lambda rows: {c: change(rows[c]) for c, change in changes.items()})


def _renamed(column):
    codes = np.random.default_rng(0).permutation(len(column.cat.categories))
    return column.cat.rename_categories([f"code{code}" for code in codes])


def _jittered(values):
    """As if measured again by another instrument, so that no value matches the source's."""
    return values * np.random.default_rng(0).normal(1, 0.002, len(values))


NUMBER_FAULTS = {
    "units": (lambda x: x * 100, lambda x: x * 1.8 + 32, lambda x: x / 2.54),
    "recalibrated": (
        lambda x: _jittered(x) * 37.3,
        lambda x: _jittered(x) * 0.41 + 5,
        lambda x: np.sign(x) * np.sqrt(np.abs(_jittered(x))),
    ),
}


def load_table(data, name):
    """A table's rows, each row's domain, and its entry in the manifest."""
    entry = next(e for e in manifest(data) if e["name"] == name)
    table = pd.read_parquet(data / "shifts" / f"{name}.parquet")
    domain, y = (
        table.pop(entry["domain"]).astype(str).to_numpy(),
        table.pop(entry["label"]).to_numpy(),
    )
    for column in table:
        is_code = column in entry["categorical"]
        values = table[column]
        table[column] = (
            values.astype(object).map(str, "ignore").astype("category")
            if is_code
            else values.astype(float)
        )
    return Rows(table, y), domain, entry


def manifest(data):
    return json.loads((data / "shifts" / "manifest.json").read_text())


def cases(data, which, task):
    """`which` is "listed" (the manifest's), "reversed", "unlisted" or "none" (one domain)."""
    for name in (entry["name"] for entry in manifest(data) if entry["task"] == task):
        rows, domain, entry = load_table(data, name)
        for source, target in _pairs(which, entry, domain):
            random = np.random.default_rng(0)
            old = random.permutation(np.flatnonzero(domain == source))
            new = random.permutation(np.flatnonzero(domain == target)) if source != target else None
            if new is None:
                old, new = np.array_split(old, 2)
            if which == "unlisted" and task == "binary":
                new = _with_rare_positives(new, rows.y, random)
            offered, scored = np.array_split(new[:TARGET_ROWS], 2)
            if which != "unlisted" or len(offered) >= 200:
                parts = (rows.take(at) for at in (old[:SOURCE_ROWS], offered, scored))
                yield Case(f"{name} {source}>{target}", task, *parts)


def _pairs(which, entry, domain):
    sizes = pd.Series(domain).value_counts()
    if which == "listed":
        return entry["pairs"]
    if which == "reversed":
        return [(new, old) for old, new in entry["pairs"] if [new, old] not in entry["pairs"]]
    if which == "none":
        return [(name, name) for name in sizes[sizes >= 800].index[:4]]
    listed = {name for pair in entry["pairs"] for name in pair}
    large = sorted(sizes[sizes >= 450].index)
    pairs = [(source, target) for source, target in permutations(large, 2) if target not in listed]
    return [pairs[at] for at in np.random.default_rng(0).permutation(len(pairs))[:UNLISTED_A_TABLE]]


def _with_rare_positives(rows, y, random):
    """Drop positives until they are a tenth, so that 200 labels hold about 20."""
    kept = min(RARE_POSITIVES / (1 - RARE_POSITIVES) * (y[rows] == 0).sum() / y[rows].sum(), 1)
    return rows[(y[rows] == 0) | (random.random(len(rows)) < kept)]

"""Adapters that change the model's scores in each way, for every engine that runs an export."""

import warnings
from functools import cache
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.testing import assert_allclose
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LogisticRegression, Ridge, RidgeClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

import sourceward as sw
from sourceward.repairs import Convert, Fill, Transport
from tests.support import NUMBERS, outcomes, population

NARROW = dict.fromkeys(NUMBERS, "float32")
SITES = np.array(["a", "b", "it's", "d", "e"])


class Case(NamedTuple):
    adapted: Any
    rows: pd.DataFrame


def _rows(n, seed):
    rows, log_odds = population(n, seed)
    moved = log_odds + np.sin(rows.age.to_numpy() / 8) * 2 - 2 * (rows.plan == "plus").to_numpy()
    return rows.astype(NARROW).astype({"plan": object}), log_odds, moved


def _arriving(rows):
    site = SITES[rows.index % 5]
    temp, plan = rows.temp.mask(rows.index % 9 == 0), rows.plan.replace("pro", "PRO")
    return rows.assign(load=rows.load * 100, temp=temp, plan=plan, age=rows.age + 1, site=site)


def _grades(log_odds):
    return np.array(["low", "mid", "top"])[np.digitize(log_odds, [-1, 1])]


KINDS = {
    "tables": (LogisticRegression(), outcomes, {}),
    "the first class, by a threshold": (
        LogisticRegression(),
        lambda z: np.where(outcomes(z), "paid", "fraud"),
        {"pos_label": "fraud", "threshold": 0.3},
    ),
    "flags, aligned": (LogisticRegression(), lambda z: outcomes(z) > 0, {"align_scores": True}),
    "trees": (LogisticRegression(), outcomes, {"source_labels": True}),
    "margins": (RidgeClassifier(), outcomes, {}),
    "classes": (LogisticRegression(), _grades, {}),
    "margins of classes": (RidgeClassifier(), _grades, {}),
    "amounts": (Ridge(), lambda z: np.abs(z) * 10, {}),
    "sites": (LogisticRegression(), outcomes, {"by": "site", "source_labels": True}),
}


@cache
def case(kind):
    last, labels, options = KINDS[kind]
    (source, old, _), (target, _, new), (later, *_) = (_rows(n, n) for n in (900, 800, 120))
    columns = make_column_transformer(
        (StandardScaler(), NUMBERS), (OneHotEncoder(handle_unknown="ignore"), ["plan"])
    )
    model = make_pipeline(columns, last).fit(source, labels(old))
    options = options | ({"source_labels": labels(old)} if "source_labels" in options else {})
    target, later = _arriving(target), _arriving(later)
    with warnings.catch_warnings(action="ignore"):
        adapted = sw.adapt(
            model, source, target, labeled=(target, labels(new)), max_calls=1,
            repairs={"temp": Fill(), "age": Convert(0.99), "load": Transport()}, **options,
        )  # fmt: skip
    assert adapted.changes_output
    later.loc[:2, ["plan", "site"]] = "new"
    later.loc[3:4, "load"] = np.float32([-1e6, 1e6])
    return Case(adapted, later.assign(id=later.index))


def assert_queries_equal_predict(kind, dialect, execute, folder):
    """`execute` runs a query on a frame, as the table `t`, and gives the result by its names."""
    adapted, rows = case(kind)
    rows.to_parquet(folder / "rows.parquet")
    with warnings.catch_warnings(action="ignore", category=sw.SourcewardWarning):
        adapted.predict_file(folder / "rows.parquet", folder / "expected.parquet")
        first = execute(adapted.to_sql("t", dialect=dialect, keep=["id"]), rows)
        repaired = adapted.transform(rows)[[*NUMBERS, "plan"]]
    expected = pd.read_parquet(folder / "expected.parquet").drop(columns="site")
    model = adapted.model
    method = next(m for m in ("predict_proba", "decision_function", "predict") if hasattr(model, m))
    scores = getattr(model, method)(repaired).reshape(len(rows), -1).astype(float)
    scores = pd.DataFrame(scores[:, -1:] if scores.shape[1] == 2 else scores).add_prefix("raw")
    scores.iloc[-1] = np.nan
    scored = pd.concat([first.sort_values("id").reset_index(drop=True), scores], axis=1)
    query = adapted.to_sql("t", dialect=dialect, keep=["id"], score=list(scores))
    found = execute(query, scored).sort_values("id")
    assert list(found) == list(expected)
    assert found.iloc[-1].drop("id").isna().all()
    for name in expected:
        if expected[name].dtype.kind == "f":
            assert_allclose(
                found[name][:-1].astype(float), expected[name][:-1], rtol=1e-9, atol=1e-9
            )
        else:
            assert found[name].tolist()[:-1] == expected[name].tolist()[:-1]

"""Real models of every library and objective, each with the rows that it was trained on."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import catboost
import joblib
import lightgbm
import numpy as np
import onnxruntime
import pandas as pd
import skops.io
import xgboost
from skl2onnx import to_onnx
from sklearn.ensemble import HistGradientBoostingClassifier, IsolationForest, RandomForestClassifier
from sklearn.linear_model import BayesianRidge, LogisticRegression, PoissonRegressor
from sklearn.model_selection import (
    FixedThresholdClassifier,
    GridSearchCV,
    TunedThresholdClassifierCV,
)
from sklearn.svm import SVC, LinearSVC
from sklearn.tree import DecisionTreeRegressor

RANDOM = np.random.default_rng(0)
CITIES = ["Wien", "Köln", "Paris", "Bern"]
N = 400
ROWS = pd.DataFrame(
    {
        "a": RANDOM.normal(20, 5, N).round(1),
        "b": RANDOM.normal(size=N).round(2),
        "code": RANDOM.choice([3, 13, 23, 33], N),
        "city": pd.Categorical(RANDOM.choice(CITIES, N), CITIES),
    }
)
NUMBERS, WITH_CODES = ROWS[["a", "b"]], ROWS[["a", "b", "code"]]
MARKED = NUMBERS.assign(a=NUMBERS.a.mask(ROWS.code == 13, -999))
Z = ((ROWS.a - 20) / 5 + ROWS.b + (ROWS.code == 13) - (ROWS.city == "Köln")).to_numpy()
Z = Z + RANDOM.normal(0, 0.7, N)
BINARY, RARE, GRADES = (Z > 0) * 1, (Z > 2.5) * 1, np.digitize(Z, [-1, 1])
NAMED, COUNTS, SHARES = np.array(["lo", "mid", "hi"])[GRADES], 4 * GRADES + 1, 1 / (1 + np.exp(-Z))


class Model(NamedTuple):
    """`oracle` has the answers; `live` is given to Python, and the file of `save` to the shell."""

    rows: pd.DataFrame
    live: object
    suffix: str
    save: Callable
    oracle: object


def lgbm(kind, y, rows=ROWS, fit=None, **settings):
    model = kind(n_estimators=8, verbose=-1, n_jobs=1, **settings).fit(rows, y, **(fit or {}))
    return Model(rows, model, ".txt", model.booster_.save_model, model)


def xgb(kind, y, rows=ROWS, fit=None, **settings):
    model = kind(**{"n_estimators": 8} | settings, enable_categorical=True, n_jobs=1)
    return Model(rows, model.fit(rows, y, **(fit or {})), ".ubj", model.save_model, model)


def cat(kind, y, threshold=None, rows=ROWS, **settings):
    quiet = {"verbose": 0, "thread_count": 1, "allow_writing_files": False}
    model = kind(iterations=8, cat_features=["code", "city"], **quiet, **settings).fit(rows, y)
    if threshold:
        model.set_probability_threshold(threshold)
    return Model(rows, model, ".cbm", model.save_model, model)


def pickled(model, y, rows=NUMBERS):
    return Model(rows, model.fit(rows, y), ".joblib", functools.partial(joblib.dump, model), model)


def in_skops(model, y, rows=NUMBERS):
    return Model(rows, model.fit(rows, y), ".skops", functools.partial(skops.io.dump, model), model)


def in_onnx(model, y, **options):
    example = NUMBERS.to_numpy(np.float32)[:1]
    graph = to_onnx(model.fit(NUMBERS, y), example, options=options or None).SerializeToString()
    session = onnxruntime.InferenceSession(graph)
    return Model(NUMBERS, session, ".onnx", lambda path: path.write_bytes(graph), model)


LC, LR = lightgbm.LGBMClassifier, lightgbm.LGBMRegressor
XC, XR = xgboost.XGBClassifier, xgboost.XGBRegressor
CC, CR = catboost.CatBoostClassifier, catboost.CatBoostRegressor
STOPPING = {"eval_set": [(ROWS[:60], 1 - BINARY[:60])], "verbose": False}
MAKERS = {
    "lightgbm binary": lambda: lgbm(LC, BINARY),
    "lightgbm multiclass": lambda: lgbm(LC, GRADES),
    "lightgbm one against all": lambda: lgbm(LC, GRADES, objective="ovr"),
    "lightgbm shares": lambda: lgbm(LR, SHARES),
    "lightgbm poisson": lambda: lgbm(LR, COUNTS, objective="poisson"),
    "lightgbm quantile": lambda: lgbm(LR, Z, objective="quantile"),
    "lightgbm codes": lambda: lgbm(LC, BINARY, WITH_CODES, {"categorical_feature": ["code"]}),
    "lightgbm codes and dtype": lambda: lgbm(LC, BINARY, fit={"categorical_feature": [2, 3]}),
    "lightgbm zero as missing": lambda: lgbm(LC, BINARY, NUMBERS.round(), zero_as_missing=True),
    "xgboost binary": lambda: xgb(XC, BINARY),
    "xgboost margins": lambda: xgb(XC, BINARY, objective="binary:logitraw"),
    "xgboost hinge": lambda: xgb(XC, BINARY, objective="binary:hinge"),
    "xgboost multiclass": lambda: xgb(XC, GRADES),
    "xgboost softmax": lambda: xgb(XC, GRADES, objective="multi:softmax"),
    "xgboost shares": lambda: xgb(XR, SHARES, objective="reg:logistic"),
    "xgboost poisson": lambda: xgb(XR, COUNTS, objective="count:poisson"),
    "xgboost stopped early": lambda: xgb(XC, BINARY, fit=STOPPING, early_stopping_rounds=5),
    "xgboost codes": lambda: xgb(XC, BINARY, WITH_CODES, feature_types=["q", "q", "c"]),
    "xgboost coded dtype": lambda: xgb(XC, BINARY, ROWS.astype({"code": "category"})),
    "xgboost marker": lambda: pickled(XC(n_estimators=8, n_jobs=1, missing=-999), BINARY, MARKED),
    "catboost binary": lambda: cat(CC, BINARY),
    "catboost threshold": lambda: cat(CC, BINARY, threshold=0.7),
    "catboost flags": lambda: cat(CC, BINARY, rows=ROWS.assign(code=ROWS.code == 13)),
    "catboost soft labels": lambda: cat(CC, SHARES, loss_function="CrossEntropy"),
    "catboost multiclass": lambda: cat(CC, NAMED),
    "catboost one against all": lambda: cat(CC, NAMED, loss_function="MultiClassOneVsAll"),
    "catboost poisson": lambda: cat(CR, COUNTS, loss_function="Poisson"),
    "catboost tweedie": lambda: cat(CR, COUNTS, loss_function="Tweedie:variance_power=1.5"),
    "catboost uncertainty": lambda: cat(CR, Z, loss_function="RMSEWithUncertainty"),
    "forest": lambda: in_skops(RandomForestClassifier(4, max_depth=4, random_state=0), NAMED),
    "boosted codes": lambda: pickled(
        HistGradientBoostingClassifier(max_iter=5, categorical_features=[2]), BINARY, WITH_CODES
    ),
    "poisson": lambda: in_skops(PoissonRegressor(), COUNTS),
    "margins": lambda: in_skops(LinearSVC(), BINARY),
    "fixed threshold": lambda: pickled(
        FixedThresholdClassifier(LogisticRegression(), threshold=0.9), RARE
    ),
    "tuned threshold": lambda: pickled(
        TunedThresholdClassifierCV(LogisticRegression(), cv=2), RARE
    ),
    "pairwise in a search": lambda: pickled(
        GridSearchCV(SVC(decision_function_shape="ovo"), {}, cv=2), GRADES
    ),
    "outliers": lambda: in_skops(
        IsolationForest(n_estimators=5, contamination=0.02, random_state=0), None
    ),
    "onnx classes": lambda: in_onnx(LogisticRegression(), NAMED),
    "onnx class list": lambda: in_onnx(
        LogisticRegression(), NAMED, zipmap=False, output_class_labels=True
    ),
    "onnx column a class": lambda: in_onnx(LogisticRegression(), GRADES, zipmap="columns"),
    "onnx with deviation": lambda: in_onnx(BayesianRidge(), Z, return_std=True),
    "onnx one margin": lambda: in_onnx(LinearSVC(), np.array(["no", "yes"])[BINARY]),
    "onnx shares": lambda: in_onnx(DecisionTreeRegressor(max_depth=3), SHARES),
    "onnx margins": lambda: in_onnx(SVC(), BINARY),
    "onnx pairwise": lambda: in_onnx(SVC(decision_function_shape="ovo"), GRADES),
}


@functools.cache
def model_named(name):
    return MAKERS[name]()


def assert_own_columns(written, model, rows):
    """`written` holds the columns that predict_file and Spark give."""
    expected = model.oracle.predict(rows).reshape(len(rows), -1)
    found = written.filter(like="prediction").to_numpy()
    assert_same(found, expected)
    if chances := written.filter(like="probability").to_numpy().size:
        own = model.oracle.predict_proba(rows)
        assert_same(written.filter(like="probability"), own[:, -chances // len(rows) :])


def assert_same(found, expected):
    found = np.asarray(found).reshape(np.shape(expected))
    if np.asarray(expected).dtype.kind == "f":
        np.testing.assert_allclose(found, expected, rtol=1e-4, atol=1e-5)
    else:
        np.testing.assert_array_equal(found, expected)

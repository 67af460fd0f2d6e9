"""Each kind of model, with its real library."""

import warnings
from concurrent.futures import ThreadPoolExecutor

import catboost
import lightgbm
import numpy as np
import onnxruntime
import pandas as pd
import pytest
import scipy.sparse
import torch
import xgboost
from numpy.testing import assert_allclose, assert_array_equal
from skl2onnx import to_onnx
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.model_selection import FixedThresholdClassifier
from sklearn.multiclass import OneVsRestClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from sklearn.svm import SVC, LinearSVC

import sourceward as sw
from tests.support import NUMBERS, linear_model, population

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")

ROWS, ODDS = population(600, 0)
TYPED = ROWS.astype({"plan": "category"})
MATRIX = ROWS[NUMBERS].to_numpy(np.float32)
LABELS = {
    "binary": (ODDS > 0).astype(int),
    "multiclass": np.digitize(ODDS, [-1, 1]),
    "regression": ODDS,
}
CATBOOST = {"iterations": 10, "verbose": 0, "cat_features": ["plan"], "allow_writing_files": False}


def wrapper(library, task):
    classifier, regressor, settings = {
        "lightgbm": (
            lightgbm.LGBMClassifier,
            lightgbm.LGBMRegressor,
            {"verbose": -1, "n_estimators": 10},
        ),
        "xgboost": (
            xgboost.XGBClassifier,
            xgboost.XGBRegressor,
            {"enable_categorical": True, "n_estimators": 10},
        ),
        "catboost": (catboost.CatBoostClassifier, catboost.CatBoostRegressor, CATBOOST),
    }[library]
    return (regressor if task == "regression" else classifier)(**settings).fit(TYPED, LABELS[task])


def adapted_to_other_units(model, rows, y, **options):
    """The target is the source with one column rescaled, so a perfect repair exists."""
    frame = isinstance(rows, pd.DataFrame)
    target = rows.assign(temp=rows.temp * 4) if frame else rows * np.float32([4, 1, 1])
    adapted = sw.adapt(
        model, rows, target, labeled=(target[:200], y[:200]), strategy="greedy", **options
    )
    assert adapted.adapted_columns == ["temp" if frame else 0]
    return adapted, target


@pytest.mark.parametrize("task", LABELS)
@pytest.mark.parametrize("library", ["lightgbm", "xgboost", "catboost"])
def test_boosting_wrappers(library, task):
    model = wrapper(library, task)
    adapted, target = adapted_to_other_units(model, TYPED, LABELS[task])
    assert_allclose(adapted.predict(target), model.predict(TYPED))
    assert hasattr(adapted, "predict_proba") == (task != "regression")
    if task != "regression":
        assert_allclose(adapted.predict_proba(target), model.predict_proba(TYPED), atol=1e-6)


@pytest.mark.parametrize("task", LABELS)
@pytest.mark.parametrize("library", ["lightgbm", "xgboost", "catboost"])
def test_native_boosters(library, task, tmp_path):
    model = wrapper(library, task)
    if library == "catboost":
        model.save_model(tmp_path / "model.cbm")
        booster = catboost.CatBoost().load_model(tmp_path / "model.cbm")
    else:
        booster = model.booster_ if library == "lightgbm" else model.get_booster()
    adapted, target = adapted_to_other_units(booster, TYPED, LABELS[task])
    if task == "regression":
        assert_allclose(adapted.predict(target), model.predict(TYPED), atol=1e-6)
    else:
        assert_allclose(adapted.predict_proba(target), model.predict_proba(TYPED), atol=1e-6)


def test_torch_modules_are_called_in_eval_mode_and_left_as_they_were():
    linear = torch.nn.Linear(3, 2)
    linear.load_state_dict(
        {"weight": torch.tensor([[0, 0, 0], [0.4, 0, -0.02]]), "bias": torch.tensor([0, -7.5])}
    )
    module = torch.nn.Sequential(torch.nn.Dropout(0.5), linear)
    adapted, target = adapted_to_other_units(module, MATRIX, LABELS["binary"], metric="accuracy")
    assert module.training
    logits = linear(torch.tensor(MATRIX)).detach().numpy()
    with ThreadPoolExecutor(8) as pool:
        for found in pool.map(adapted.predict, [target] * 64):
            assert_allclose(np.diff(found), np.diff(logits), atol=1e-5)
    assert module.training


@pytest.mark.parametrize("zipmap", [True, False])
def test_onnx_sessions(zipmap):
    y = np.array(["low", "mid", "high"])[LABELS["multiclass"]]
    model = LogisticRegression(max_iter=2000).fit(MATRIX, y)
    graph = to_onnx(model, MATRIX[:1], options={"zipmap": zipmap})
    adapted, target = adapted_to_other_units(
        onnxruntime.InferenceSession(graph.SerializeToString()), MATRIX, y
    )
    assert_allclose(adapted.predict_proba(target), model.predict_proba(MATRIX), atol=1e-4)
    assert_array_equal(adapted.predict(target), model.predict(MATRIX))


def test_an_onnx_session_with_an_input_for_each_column():
    model = linear_model(ROWS, LABELS["binary"])
    graph = to_onnx(model, ROWS[:1].astype({"plan": object} | dict.fromkeys(NUMBERS, "float32")))
    session = onnxruntime.InferenceSession(graph.SerializeToString())
    adapted, target = adapted_to_other_units(session, ROWS, LABELS["binary"], metric="accuracy")
    assert_allclose(adapted.predict_proba(target), model.predict_proba(ROWS), atol=1e-4)


@pytest.mark.parametrize(
    ("function", "y"),
    [
        (lambda rows: 1 / (1 + np.exp(-np.clip(rows.temp - 21, -5, 5))), LABELS["binary"]),
        (lambda rows: np.where(rows.temp > 21, "hot", "cold"), np.where(ODDS > 0, "hot", "cold")),
        (lambda rows: (rows.temp > 21).to_numpy(), ODDS > 0),
        (lambda rows: 0.4 * (rows.temp - 21), ODDS),
    ],
    ids=["probability", "hard labels", "booleans", "regression"],
)
def test_callables_answer_in_their_own_form(function, y):
    adapted, target = adapted_to_other_units(function, ROWS, y)
    assert_array_equal(adapted.predict(target), function(ROWS))


@pytest.mark.parametrize(
    "model",
    [
        RandomForestClassifier(10, random_state=0),
        OneVsRestClassifier(LogisticRegression(max_iter=999)),
    ],
)
def test_multilabel(model):
    y = np.c_[ODDS > 1, ODDS < -1, ROWS.age > 50].astype(int)
    adapted, target = adapted_to_other_units(model.fit(MATRIX, y), MATRIX, y, metric="accuracy")
    assert_array_equal(adapted.predict(target), model.predict(MATRIX))
    assert adapted.predict_proba(target).shape == y.shape


def test_several_regression_outputs():
    y = np.c_[ODDS, -2 * ODDS]
    adapted, target = adapted_to_other_units(model := Ridge().fit(MATRIX, y), MATRIX, y)
    assert_allclose(adapted.predict(target), model.predict(MATRIX))


def test_a_margin_model_offers_no_probabilities():
    model = linear_model(ROWS, LABELS["binary"], LinearSVC())
    adapted, target = adapted_to_other_units(model, ROWS, LABELS["binary"])
    assert_allclose(adapted.decision_function(target), model.decision_function(ROWS))
    assert not hasattr(adapted, "predict_proba")


def test_a_models_own_threshold_survives_averaging(domains):
    model = linear_model(
        domains.source,
        domains.y_source,
        FixedThresholdClassifier(LogisticRegression(), threshold=0.2),
    )
    adapted = sw.adapt(model, domains.source, domains.target, strategy="all")
    chances = adapted.predict_proba(domains.target)[:, 1]
    assert_array_equal(adapted.predict(domains.target), chances >= 0.2)


def test_sparse_rows_reach_the_model_sparse():
    source = scipy.sparse.random_array((300, 8), density=0.3, rng=0, format="csr")

    def model(rows):
        assert scipy.sparse.issparse(rows)
        return rows @ np.arange(8.0)

    adapted = sw.adapt(
        model, source, source * 4, labeled=(source * 4, model(source)), strategy="greedy"
    )
    assert_allclose(adapted.predict(source * 4), model(source))


def test_the_model_gets_the_sources_columns_dtypes_and_levels(as_library):
    source = ROWS.astype(
        {"plan": pd.CategoricalDtype(["pro", "basic", "plus"], ordered=True), "load": "float32"}
    )
    seen = []
    adapted = sw.adapt(lambda rows: seen.append(rows) or rows.temp, source, ROWS, strategy="all")
    adapted.predict(as_library(ROWS[ROWS.plan == "plus"].assign(id=1).iloc[:, ::-1]))
    assert all(rows.dtypes.equals(source.dtypes) for rows in seen)


def test_columns_that_the_model_was_not_trained_on_never_reach_it(domains):
    adapted = sw.adapt(domains.model, domains.source.assign(y=domains.y_source), domains.target)
    assert set(adapted.reasons) == set(domains.source)


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (lambda rows: 1 / 0, "raised ZeroDivisionError"),
        (lambda rows: np.full(len(rows), np.nan), "NaN"),
        (lambda rows: np.zeros(3), r"shape \(3,\)"),
        (lambda rows: None, "shape"),
        (LogisticRegression(), "not fitted"),
        (42, "predict method"),
    ],
)
def test_a_broken_model_gives_a_clear_error(model, message):
    with pytest.raises(sw.SourcewardError, match=message):
        sw.adapt(model, ROWS, ROWS)


@pytest.mark.parametrize("rows", [ROWS[NUMBERS].astype(float), MATRIX])
def test_a_model_that_changes_its_input_cannot_touch_the_callers(rows):
    def vandal(given):
        answer = np.asarray(given).sum(axis=1)
        (given if isinstance(given, np.ndarray) else given.iloc)[:] = 0
        return answer

    mine = rows.copy()
    assert_allclose(sw.adapt(vandal, mine, mine).predict(mine), np.asarray(rows).sum(axis=1))
    assert_array_equal(mine, rows)


HOT = ROWS.temp > 21
ODD_COLUMNS = {
    "intervals": pd.cut(ROWS.temp, [-99, 18, 22, 99]),
    "periods": pd.Series(
        pd.period_range("2020-01", periods=2, freq="M")[HOT * 1], dtype="category"
    ),
    "None as a level": pd.Series(np.where(HOT, None, "a"), dtype=object),
    "sparse": pd.Series(pd.arrays.SparseArray(HOT * 1)),
}


@pytest.mark.parametrize("strategy", ["auto", "all"])
@pytest.mark.parametrize("kind", ODD_COLUMNS)
def test_odd_levels_reach_the_model_as_they_are(kind, strategy, tmp_path):
    rows = pd.DataFrame({"x": ODD_COLUMNS[kind]})
    model = make_pipeline(OneHotEncoder(handle_unknown="ignore"), LogisticRegression())
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        expected = model.fit(rows, HOT).predict_proba(rows)
        (adapted := sw.adapt(model, rows, rows, strategy=strategy)).save(tmp_path / "a.json")
        for served in (adapted, sw.load(tmp_path / "a.json", model=model)):
            assert_allclose(served.predict_proba(rows), expected)


@pytest.mark.parametrize(
    ("old", "new"), [(HOT, HOT * 1), (HOT * 1, HOT), (HOT * 1, (HOT * 1.0).astype(str))]
)
def test_booleans_and_codes_in_another_spelling_are_the_same_levels(old, new):
    source, target = pd.DataFrame({"x": old}), pd.DataFrame({"x": new})
    mostly_hot = pd.concat([target, target[HOT], target[HOT]])
    adapted = sw.adapt(lambda rows: rows.x * 0.5 + 0.1, source, mostly_hot, categorical=["x"])
    assert adapted.adapted_columns == []
    assert_allclose(adapted.predict(target), HOT * 0.5 + 0.1)


def test_times_reach_the_model_in_the_sources_zone():
    source = pd.DataFrame({"at": pd.date_range("2020", periods=99, freq="h", tz="UTC")})
    target = pd.DataFrame({"at": source["at"].dt.tz_convert("Asia/Tokyo")})
    adapted = sw.adapt(lambda rows: rows["at"].dt.hour + 0.5, source, target)
    assert_array_equal(adapted.predict(target), source["at"].dt.hour + 0.5)


@pytest.mark.parametrize(
    ("model", "y"),
    [
        (SVC(decision_function_shape="ovo"), LABELS["multiclass"]),
        (RandomForestClassifier(5, random_state=0), np.c_[HOT, ~HOT, HOT & ~HOT] * 1),
    ],
)
def test_pairwise_margins_and_a_label_never_seen_are_not_misread(model, y):
    assert sw.adapt(model.fit(MATRIX, y), MATRIX, MATRIX).score(MATRIX, y) == model.score(MATRIX, y)


def test_a_corrected_count_is_never_negative():
    random = np.random.default_rng(0)
    rows = random.normal(size=(1000, 2))
    labeled = rows, random.poisson(np.exp(0.7 * rows.sum(axis=1)))
    adapted = sw.adapt(
        lambda X: np.exp(0.7 * X[:, 0]),
        rows,
        rows,
        labeled=labeled,
        task="regression",
        metric="neg_mean_poisson_deviance",
    )
    assert adapted.changes_output
    assert adapted.predict(rows).min() > 0


@pytest.mark.parametrize("kind", [lightgbm.LGBMRegressor, xgboost.XGBRegressor])
def test_a_missing_flag_reaches_a_booster_as_missing(kind):
    rows = ROWS[["temp"]].assign(flag=ROWS.age > 50)
    model = kind(n_estimators=5, n_jobs=1, verbosity=0).fit(rows, ROWS.age)
    gappy = rows.assign(flag=rows.flag.astype("boolean").mask(ROWS.age % 5 == 0))
    found = sw.adapt(model, rows, gappy).predict(gappy)
    assert_allclose(found, model.predict(gappy.astype(float)))

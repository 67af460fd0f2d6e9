"""Each kind of model, with its real library."""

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
from sklearn.svm import LinearSVC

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
    metric = "neg_log_loss" if task == "binary" else None
    adapted, target = adapted_to_other_units(model, TYPED, LABELS[task], metric=metric)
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
    assert_allclose(np.diff(adapted.predict(target)), np.diff(logits), atol=1e-5)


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
    assert (
        adapted.predict(domains.target) == (adapted.predict_proba(domains.target)[:, 1] > 0.2)
    ).mean() > 0.995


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

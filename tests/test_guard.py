"""What the labels must show before a map or a correction is shipped."""

import catboost
import lightgbm
import numpy as np
import pandas as pd
import pytest
import xgboost
from sklearn import ensemble, linear_model, metrics
from sklearn.linear_model import LinearRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import sourceward as sw
from sourceward._models.libraries import caller_of
from sourceward.repairs import Transport


def rows_of(n, seed, centre=0.0):
    random = np.random.default_rng(seed)
    return pd.DataFrame({"a": random.normal(centre, 1, n), "b": random.normal(size=n)})


SOURCE, TARGET = rows_of(3000, 0), rows_of(4000, 1, centre=0.3)
NOISE = np.random.default_rng(2).normal(size=len(TARGET))
Y_SOURCE = 2 * SOURCE.a + np.random.default_rng(3).normal(size=len(SOURCE))


def test_a_map_that_the_labels_back_becomes_a_repair_at_no_further_call():
    def model(rows):
        return 3 * np.sin(3 * rows.a.to_numpy()) * rows.b.to_numpy()

    true = rows_of(3000, 4)
    drifted, y = true.assign(a=true.a + 0.35), model(true) + NOISE[:3000]
    assert sw.adapt(model, SOURCE, drifted).repairs == {}
    adapted = sw.adapt(model, SOURCE, drifted, labeled=(drifted[:200], y[:200]))
    assert adapted.repairs == {"a": [Transport()]}
    assert "fits the labelled rows better" in adapted.reasons["a"]
    assert adapted.model_calls == 1
    assert metrics.r2_score(y[200:], adapted.predict(drifted[200:])) > 0.75


def test_a_map_that_would_harm_by_itself_is_not_applied():
    def model(rows):
        return 3 * np.sin(3 * rows.a.to_numpy()) * rows.b.to_numpy() - 40 * rows.a.to_numpy()

    true = rows_of(3000, 4)
    drifted = true.assign(a=true.a + 0.5)
    y = model(true) - 20 + NOISE[:3000]  # The map restores the wave, and spoils the mean.
    adapted = sw.adapt(model, SOURCE, drifted, labeled=(drifted[:200], y[:200]), metric="r2")
    assert adapted.repairs == {}


def test_a_correction_that_the_users_metric_dislikes_is_not_shipped():
    model = LinearRegression().fit(SOURCE, 2 * SOURCE.a + 1.645)
    pinball = metrics.make_scorer(metrics.mean_pinball_loss, alpha=0.95, greater_is_better=False)
    labeled = TARGET[:200], (2 * TARGET.a + NOISE)[:200]
    assert sw.adapt(model, SOURCE, TARGET, labeled=labeled).changes_output
    adapted = sw.adapt(model, SOURCE, TARGET, labeled=labeled, metric=pinball)
    assert not adapted.changes_output
    assert "worse on held-out rows" in adapted.notes[0]


@pytest.mark.parametrize("moved", [0, 1], ids=["same relation", "another relation"])
def test_a_quantile_model_stays_a_model_of_its_quantile(moved):
    model = linear_model.QuantileRegressor(quantile=0.9, alpha=0).fit(SOURCE[:800], Y_SOURCE[:800])
    y = (2 * TARGET.a + moved * (2 + 2 * TARGET.b) + NOISE).to_numpy()
    adapted = sw.adapt(model, SOURCE, TARGET, labeled=(TARGET[:400], y[:400]))
    assert adapted.changes_output == bool(moved)
    assert np.mean(y[400:] <= adapted.predict(TARGET[400:])) == pytest.approx(0.9, abs=0.04)
    frozen = metrics.mean_pinball_loss(y[:400], model.predict(TARGET[:400]), alpha=0.9)
    assert adapted.evidence.before == pytest.approx(-frozen)


def test_a_model_of_another_aim_is_left_alone_with_the_reason():
    model = lightgbm.LGBMRegressor(objective="mape", n_estimators=5, verbose=-1)
    model.fit(SOURCE, Y_SOURCE)
    adapted = sw.adapt(model, SOURCE, TARGET, labeled=(TARGET[:200], 9 + NOISE[:200]))
    assert not adapted.changes_output
    assert "objective 'mape'" in adapted.notes[0]


def lightgbm_of(**settings):
    return lightgbm.LGBMRegressor(n_estimators=2, verbose=-1, **settings)


def xgboost_of(objective, **settings):
    return xgboost.XGBRegressor(n_estimators=2, objective=objective, **settings)


def catboost_of(loss):
    return catboost.CatBoostRegressor(2, loss_function=loss, silent=True, allow_writing_files=False)


@pytest.mark.parametrize(
    ("model", "aim"),
    [
        (lightgbm_of(), "mean"),
        (lightgbm_of(objective="quantile", alpha=0.8), (0.8,)),
        (lightgbm_of(objective="mae"), (0.5,)),
        (make_pipeline(StandardScaler(), lightgbm_of(objective="quantile", alpha=0.2)), (0.2,)),
        (xgboost_of("reg:squarederror"), "mean"),
        (xgboost_of("reg:quantileerror", quantile_alpha=0.7), (0.7,)),
        (xgboost_of("reg:quantileerror", quantile_alpha=[0.1, 0.9]), (0.1, 0.9)),
        (catboost_of("RMSE"), "mean"),
        (catboost_of("Quantile:alpha=0.3"), (0.3,)),
        (catboost_of("Expectile:alpha=0.3"), "Expectile"),
        (ensemble.GradientBoostingRegressor(n_estimators=2), "mean"),
        (ensemble.GradientBoostingRegressor(n_estimators=2, loss="quantile", alpha=0.6), (0.6,)),
        (ensemble.HistGradientBoostingRegressor(max_iter=2, loss="quantile", quantile=0.4), (0.4,)),
    ],
    ids=lambda value: type(value).__name__,
)
def test_each_library_says_what_its_regression_aims_at(model, aim):
    assert caller_of(model.fit(SOURCE[:200], Y_SOURCE[:200])).aim == aim

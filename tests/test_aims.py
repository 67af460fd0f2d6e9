"""A correction keeps what a regression aims at: the mean, or a quantile."""

import catboost
import lightgbm
import numpy as np
import pandas as pd
import pytest
import xgboost
from numpy.testing import assert_array_equal
from sklearn import ensemble, metrics
from sklearn.compose import TransformedTargetRegressor
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import QuantileRegressor, Ridge
from sklearn.model_selection import GridSearchCV
from sklearn.multioutput import MultiOutputRegressor
from sklearn.pipeline import make_pipeline

import sourceward as sw
from sourceward._models.libraries import caller_of


def domain(seed, lift=0.0, n=2000):
    random = np.random.default_rng(seed)
    rows = pd.DataFrame(random.normal(size=(n, 2)).round(2), columns=["a", "b"])
    return rows, (20 + 3 * rows.a + lift * rows.b + random.normal(size=n)).to_numpy()


(SOURCE, Y_SOURCE), (TARGET, Y), (LATER, Y_LATER) = domain(0), domain(1, 1), domain(2, 1)
LABELED = TARGET[:600], Y[:600]


def trees(alpha=None, **settings):
    settings |= {} if alpha is None else {"objective": "quantile", "alpha": alpha}
    return lightgbm.LGBMRegressor(n_estimators=3, verbose=-1, n_jobs=1, **settings)


def stack(final):
    return ensemble.StackingRegressor([("low", trees(0.1)), ("high", trees(0.9))], final, cv=2)


@pytest.mark.parametrize(
    ("model", "aim"),
    [
        (stack(Ridge()), "mean"),
        (stack(QuantileRegressor(quantile=0.8)), (0.8,)),
        (make_pipeline(stack(trees(0.3))), (0.3,)),
        (ensemble.VotingRegressor([("a", trees(0.9)), ("b", trees(0.9))]), (0.9,)),
        (ensemble.VotingRegressor([("a", Ridge()), ("b", trees(0.9))]), "unknown"),
        (ensemble.BaggingRegressor(trees(0.9), n_estimators=2), (0.9,)),
        (GridSearchCV(trees(0.9), {"num_leaves": [3]}, cv=2), (0.9,)),
        (FrozenEstimator(trees(0.9).fit(SOURCE, Y_SOURCE)), (0.9,)),
        (TransformedTargetRegressor(trees(0.9), func=np.log, inverse_func=np.exp), (0.9,)),
        (
            TransformedTargetRegressor(trees(0.9), func=np.negative, inverse_func=np.negative),
            (0.1,),
        ),
        (MultiOutputRegressor(trees(0.9)), (0.9,)),
        (trees(objective=lambda y, guess: (guess - y, np.ones(len(y)))), "unknown"),
    ],
    ids=lambda value: type(value).__name__,
)
@pytest.mark.filterwarnings("ignore:X does not have valid feature names")
def test_the_aim_is_that_of_what_finally_predicts(model, aim):
    y = Y_SOURCE[:200, None] if isinstance(model, MultiOutputRegressor) else Y_SOURCE[:200]
    assert caller_of(model.fit(SOURCE[:200], y)).aim == aim


def upper_bound(rows):
    return 20 + 3 * rows.a.to_numpy() + 1.2816


def pinball(y, guess):
    return -metrics.mean_pinball_loss(y, guess, alpha=0.9)


@pytest.mark.parametrize(
    "told",
    [
        {"source_labels": Y_SOURCE},
        {"metric": "neg_pinball_loss_0.9"},
        {"metric": pinball},
        {"metric": metrics.make_scorer(metrics.d2_pinball_score, alpha=0.9)},
    ],
    ids=["source's labels", "name", "function", "scorer"],
)
def test_a_function_of_a_quantile_is_corrected_to_that_quantile(told, tmp_path):
    adapted = sw.adapt(upper_bound, SOURCE, TARGET, labeled=LABELED, **told)
    bound = adapted.predict(LATER)
    assert np.mean(bound >= Y_LATER) == pytest.approx(0.9, abs=0.03)
    assert pinball(Y_LATER, bound) > pinball(Y_LATER, upper_bound(LATER)) + 0.03
    adapted.save(tmp_path / "a.json")
    result = sw.load(tmp_path / "a.json", upper_bound).evaluate(LATER, Y_LATER)
    assert result.overall.after == pytest.approx(pinball(Y_LATER, bound))


@pytest.mark.parametrize("told", [{"metric": "r2"}, {"source_labels": Y_SOURCE + 1.2816}])
def test_a_function_of_the_mean_is_corrected_to_the_mean(told):
    adapted = sw.adapt(upper_bound, SOURCE, TARGET, labeled=LABELED, **told)
    assert abs(np.mean(adapted.predict(LATER) - Y_LATER)) < 0.2


def test_labels_that_would_fit_a_quantile_need_the_aim_said():
    scored = TARGET.assign(bound=upper_bound(TARGET))
    for model, source, target in [
        (upper_bound, SOURCE, TARGET),
        (sw.ScoreColumn("bound"), None, scored),
    ]:
        with pytest.raises(
            sw.SourcewardError, match=r"does not say what it estimates.*`metric='r2'`"
        ):
            sw.adapt(model, source, target, labeled=(target[:600], Y[:600]))
    assert sw.adapt(lambda rows: 20 + 3 * rows.a, SOURCE, TARGET, labeled=LABELED).changes_output


@pytest.mark.parametrize(
    "model",
    [
        xgboost.XGBRegressor(
            objective="reg:quantileerror", quantile_alpha=np.array([0.1, 0.9]), n_estimators=5
        ),
        catboost.CatBoostRegressor(
            5, loss_function="MultiQuantile:alpha=0.1,0.9", verbose=0, allow_writing_files=False
        ),
    ],
    ids=["XGBoost", "CatBoost"],
)
def test_several_quantiles_of_one_outcome_are_judged_but_not_corrected(model):
    adapted = sw.adapt(model.fit(SOURCE, Y_SOURCE), SOURCE, TARGET, labeled=LABELED)
    assert_array_equal(adapted.predict(LATER), bounds := model.predict(LATER))
    assert "several quantiles" in adapted.notes[0]
    losses = [
        metrics.mean_pinball_loss(Y_LATER, b, alpha=a)
        for b, a in zip(bounds.T, (0.1, 0.9), strict=True)
    ]
    assert adapted.evaluate(LATER, Y_LATER).overall.before == pytest.approx(-np.mean(losses))

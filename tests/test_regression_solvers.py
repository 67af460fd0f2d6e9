"""The ridge regression and the booster behind corrections, against independent oracles."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from sklearn.ensemble import GradientBoostingRegressor
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss

from sourceward._fit import boosting
from sourceward._fit.correct.ridge import NOISE_VARIANCE, Prior, Regression, site_blocks
from tests.support import outcomes

RANDOM = np.random.default_rng(0)
X, WEIGHTS = np.c_[np.ones(100), RANDOM.normal(size=(100, 7))], RANDOM.uniform(0.5, 2, 100)
NOISE, SITES = RANDOM.normal(size=100), np.repeat([0, 1, 3, 4], [3, 40, 45, 12])


def test_the_logistic_mode_is_scikit_learns():
    y = outcomes(X[:, 1] - X[:, 2]).astype(float)
    fit = Regression(X, np.zeros(100), y, WEIGHTS, True).fit(Prior(np.full(8, 0.5)), tolerance=1e-9)
    oracle = LogisticRegression(C=0.25, fit_intercept=False, tol=1e-10).fit(X, y, WEIGHTS)
    assert_allclose(fit.theta, oracle.coef_[0], atol=1e-4)


def test_the_linear_evidence_is_that_of_students_distribution():
    y, widths = X[:, 1] + NOISE, [0.1, 0.5, 3.0]
    regression = Regression(X, np.zeros(100), y, np.ones(100), False)
    found = [regression.fit(Prior(np.full(8, width))).log_evidence for width in widths]
    # With next to no degrees of freedom, the prior says nothing of the noise's size.
    shapes = (NOISE_VARIANCE * np.eye(100) + width**2 * X @ X.T for width in widths)
    oracle = [stats.multivariate_t(shape=shape, df=1e-8).logpdf(y) for shape in shapes]
    assert_allclose(np.diff(found), np.diff(oracle), atol=1e-4)


@pytest.mark.parametrize("logistic", [True, False])
def test_eliminating_the_sites_gives_the_regression_with_a_column_for_each(logistic):
    y = outcomes(X[:, 2] + SITES - 2) if logistic else X[:, 2] + SITES + NOISE
    given, shared, own = (NOISE[::-1] / 3, y, WEIGHTS, logistic), [2, 0.5, 0.7], (1, 0.1, 0.4)
    nested = Regression(X, *given, site_blocks(SITES, X[:, 2:]))
    found = nested.fit(Prior(np.repeat(shared, [1, 1, 6]), own), tolerance=1e-12)
    wide = np.hstack([X, *(X * (site == SITES)[:, None] for site in range(5))])
    deviations = np.concatenate([np.repeat(d, [1, 1, 6]) for d in (shared, *[own] * 5)])
    dense = Regression(wide, *given).fit(Prior(deviations), tolerance=1e-12)
    assert_allclose(nested.coefficients(found.theta, 5).ravel(), dense.theta, atol=1e-7)
    assert found.log_evidence == pytest.approx(dense.log_evidence, abs=1e-5)


@pytest.mark.parametrize("size", [0.25, 4])
def test_the_search_finds_the_width_that_the_coefficients_were_drawn_with(size):
    random = np.random.default_rng(1)
    features = random.normal(size=(2000, 60))
    y = features @ random.normal(0, size, 60) + random.normal(0, np.sqrt(NOISE_VARIANCE), 2000)
    regression = Regression(features, np.zeros(2000), y, np.ones(2000), False)
    _, (best,) = regression.averaged(lambda at: Prior(np.full(60, 2.0 ** at[0])), (0,))
    assert 2.0**best == size


def test_boosting_the_squared_error_is_scikit_learns(monkeypatch):
    monkeypatch.setattr(boosting, "L2_PENALTY", 1e-12)
    matrix = np.random.default_rng(2).normal(size=(600, 3)).astype(np.float32).astype(float)
    y, ones = matrix[:, 0] * matrix[:, 1] + np.sin(matrix[:, 2]), np.ones(600)
    trees = boosting.boost(matrix, y, ones, y.mean(), logistic=False, learning_rate=0.2, seed=0)
    oracle = GradientBoostingRegressor(
        n_estimators=boosting.MAX_TREES,
        learning_rate=0.2,
        max_depth=boosting.DEPTH,
        min_samples_leaf=boosting.ROWS_A_LEAF,
    ).fit(matrix, y)
    assert_allclose(
        y.mean() + sum(t.predict(matrix) for t in trees), oracle.predict(matrix), atol=1e-6
    )


def test_boosting_the_log_loss_on_samples_nears_the_true_odds_with_missing_cells():
    matrix = np.random.default_rng(3).integers(0, 10, (20_000, 3)).astype(float)
    matrix[::5, 1] = np.nan
    odds = 3.0 * ((matrix[:, 0] > 4) ^ np.isnan(matrix[:, 1])) - 2
    y, ones = outcomes(odds).astype(float), np.ones(20_000)
    trees = boosting.boost(matrix, y, ones, 0.0, logistic=True, learning_rate=0.2, seed=0)
    found, best = (
        log_loss(y, stats.logistic.cdf(links))
        for links in (sum(t.predict(matrix) for t in trees), odds)
    )
    assert found == pytest.approx(best, abs=0.01)

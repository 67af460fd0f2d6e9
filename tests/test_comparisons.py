"""Reweighting, CORAL and joint transport."""

import numpy as np
import ot
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.linalg import fractional_matrix_power
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import LinearSVC
from sklearn.utils.estimator_checks import parametrize_with_checks

import sourceward as sw
from sourceward.baselines import CORAL, JointTransport

RANDOM = np.random.default_rng(0)
SOURCE, TARGET = (
    RANDOM.normal(size=(n, 3)) @ RANDOM.normal(size=(3, 3)) + at for n, at in ((150, 0), (120, 2))
)
LINE = RANDOM.normal(size=(4000, 1))


@parametrize_with_checks([sw.ImportanceWeightedClassifier(), CORAL(), JointTransport()])
def test_scikit_learn_contract(estimator, check):
    check(estimator)


def test_weights_match_the_density_ratio_of_two_normals():
    model = sw.ImportanceWeightedClassifier().fit(LINE, LINE[:, 0] > 0, X_target=LINE[:3000] + 0.5)
    assert_allclose(model.weights_, np.exp(0.5 * LINE[:, 0] - 0.125), rtol=0.2)
    assert model.effective_sample_size_ == pytest.approx(4000 / np.exp(0.25), rel=0.05)


def test_reweighting_helps_a_model_that_is_too_simple():
    target, inner = LINE * 0.5 + 1, make_pipeline(StandardScaler(), LinearSVC())
    y, y_target = np.abs(LINE[:, 0]) > 1, np.abs(target[:, 0]) > 1
    weighted = sw.ImportanceWeightedClassifier(inner).fit(LINE, y, X_target=target)
    assert weighted.score(target, y_target) > inner.fit(LINE, y).score(target, y_target) + 0.1
    assert not hasattr(weighted, "predict_proba")


def test_given_ratios_are_clipped_and_a_collapse_is_warned_about():
    def ratio(rows):
        return np.exp(4 * rows[:, 0])

    with pytest.warns(sw.SourcewardWarning, match="effective sample size"):
        wild = sw.ImportanceWeightedClassifier(density_ratio=ratio, clip=None).fit(
            LINE, LINE[:, 0] > 0
        )
    tame = sw.ImportanceWeightedClassifier(
        density_ratio=np.where(LINE[:, 0] > 0, 9.0, 1), clip=1
    ).fit(LINE, LINE[:, 0] > 0)
    assert wild.effective_sample_size_ < 100
    assert tame.weights_.max() / tame.weights_.min() == pytest.approx(5, rel=0.05)


def test_an_estimator_without_weights_is_refused():
    with pytest.raises(sw.SourcewardError, match="takes no sample_weight"):
        sw.ImportanceWeightedClassifier(KNeighborsClassifier()).fit(LINE, LINE[:, 0] > 0)


@pytest.mark.parametrize("shape", [(100, 4), (6, 15)])
def test_coral_matches_its_formula(shape):
    source, target = np.random.default_rng(1).gamma(2, size=(2, *shape)).cumsum(axis=2)
    old, new = (StandardScaler().fit(rows) for rows in (source, target))
    colour, whiten = (
        fractional_matrix_power(np.cov(scaler.transform(rows).T) + np.eye(shape[1]), power)
        for scaler, rows, power in ((old, source, 0.5), (new, target, -0.5))
    )
    expected = old.inverse_transform((new.transform(target) @ whiten @ colour).real)
    assert_allclose(
        CORAL(regularization=1).fit(source, X_target=target).transform(target), expected
    )


def test_coral_gives_the_target_the_sources_covariance():
    mapped = CORAL().fit(SOURCE, X_target=TARGET).transform(TARGET)
    assert_allclose(np.cov(mapped.T, ddof=0), np.cov(SOURCE.T, ddof=0), rtol=0.01)


def test_joint_transport_matches_pot_on_fitted_and_new_rows():
    ours, theirs = (
        JointTransport().fit(SOURCE, X_target=TARGET),
        ot.da.EMDTransport().fit(Xs=TARGET, Xt=SOURCE),
    )
    for rows in (TARGET, TARGET[:30] + 0.1):
        assert_allclose(ours.transform(rows), theirs.transform(Xs=rows), atol=1e-9)
    smooth = JointTransport(method="sinkhorn").fit(SOURCE, X_target=TARGET).transform(TARGET)
    assert_allclose(smooth.mean(axis=0), SOURCE.mean(axis=0), atol=1e-3)


def test_joint_transport_refuses_past_its_limit():
    with pytest.raises(sw.SourcewardError, match="25,000,000"):
        JointTransport().fit(np.zeros((6000, 1)), X_target=np.zeros((6000, 1)))


@pytest.mark.parametrize("baseline", [CORAL(), JointTransport()])
def test_categories_and_missing_cells_pass_through(domains, baseline):
    target = domains.target[:200].assign(load=lambda rows: rows.load.mask(rows.age > 70))
    mapped = baseline.fit(domains.source[:200], X_target=target).transform(target)
    assert_array_equal(mapped.plan, target.plan)
    assert_array_equal(mapped.load.isna(), target.load.isna())
    assert mapped.temp.mean() == pytest.approx(domains.source.temp[:200].mean())

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import approx_fprime
from scipy.special import logsumexp
from sklearn.datasets import dump_svmlight_file
from sklearn.linear_model import LogisticRegression, RidgeClassifier
from sklearn.utils.estimator_checks import parametrize_with_checks

import sourceward as sw
from sourceward._classifiers.objectives import TRANSFERS, Objective, Training

RANDOM = np.random.default_rng(0)
RATES = np.array([0.0, 0.1, 0.3, 0.5])
RATIOS = RANDOM.uniform(0.5, 2, (8, 4))
X = RANDOM.poisson(0.8, (400, 4)).astype(float)
MARGINS = X @ [1, -1, 0.8, -0.6] + RANDOM.logistic(size=400)
Y = {2: (MARGINS > 0).astype(int), 3: np.digitize(MARGINS, [-1, 1])}
WEIGHTS = RANDOM.uniform(0.5, 2, 400)


@parametrize_with_checks(
    [
        sw.FeatureAbsenceClassifier(),
        sw.FeatureAbsenceClassifier(loss="squared", absence_rates=0.1),
    ]
)
def test_scikit_learn_contract(estimator, check):
    check(estimator)


def objective(transfer, n_classes, rescale=True, rows=12):
    extra = [RATIOS] if transfer == "empirical" else []
    training = Training(
        scipy.sparse.csr_array(X[:rows]), Y[n_classes][:rows], n_classes, WEIGHTS[:rows]
    )
    return Objective(training, TRANSFERS[transfer](RATES, rescale, *extra))


def point(n_classes, size):
    values = np.random.default_rng(1).normal(0, size, (5, 1 if n_classes == 2 else n_classes))
    return values[:4], values[4]


@pytest.mark.parametrize("n_classes", Y)
@pytest.mark.parametrize("rescale", [True, False])
@pytest.mark.parametrize("form", ["quadratic", "bound", "squared"])
@pytest.mark.parametrize("transfer", TRANSFERS)
def test_gradients_match_finite_differences(transfer, form, rescale, n_classes):
    evaluate, (weights, intercepts) = (
        getattr(objective(transfer, n_classes, rescale), form),
        point(n_classes, 0.7),
    )
    flat = np.vstack([weights, intercepts])
    numeric = approx_fprime(
        flat.ravel(), lambda v: evaluate(v.reshape(flat.shape)[:4], v.reshape(flat.shape)[4])[0]
    )
    assert_allclose(
        np.vstack(evaluate(weights, intercepts)[1:]).ravel(), numeric, rtol=1e-4, atol=1e-4
    )


def corrupted(transfer, rescale, draws=60_000):
    random, shape = np.random.default_rng(2), (draws, 12, 4)
    x, odds, stays = X[:12], RATES / (1 - RATES), random.random(shape) >= RATES
    ratios = RATIOS[random.integers(8, size=shape), np.arange(4)]
    unbiased = {
        "dropout": lambda: x * stays / (1 - RATES),
        "gaussian": lambda: x * random.normal(1, np.sqrt(odds), shape),
        "laplace": lambda: x * random.laplace(1, np.sqrt(odds / 2), shape),
        "poisson": lambda: random.poisson(x / (odds + 1e-9), shape) * (odds + 1e-9),
        "empirical": lambda: (
            x * stays / (1 - RATES) * ratios / (RATIOS.mean(axis=0) if rescale else 1)
        ),
    }[transfer]()
    return unbiased if rescale else unbiased * (1 - RATES)


@pytest.mark.parametrize("n_classes", Y)
@pytest.mark.parametrize("rescale", [True, False])
@pytest.mark.parametrize("transfer", TRANSFERS)
def test_objectives_match_monte_carlo_corruption(transfer, rescale, n_classes):
    ours, (weights, intercepts) = objective(transfer, n_classes, rescale), point(n_classes, 0.15)
    rows, truth = corrupted(transfer, rescale), np.eye(n_classes)[Y[n_classes][:12]]

    def rivals(margins):
        every = np.concatenate([0 * margins, margins], axis=-1) if n_classes == 2 else margins
        return every - (every * truth).sum(axis=-1, keepdims=True)

    margins = rows @ weights + intercepts
    log_loss = logsumexp(rivals(margins), axis=-1).mean(axis=0) @ WEIGHTS[:12]
    noise_cost = log_loss - logsumexp(rivals(margins.mean(axis=0)), axis=-1) @ WEIGHTS[:12]
    assert ours.quadratic(weights, intercepts)[0] == pytest.approx(
        log_loss, abs=0.1 * noise_cost + 0.005
    )
    jensen = np.log(np.exp(rivals(margins)).sum(axis=-1).mean(axis=0)) @ WEIGHTS[:12]
    assert ours.bound(weights, intercepts)[0] == pytest.approx(jensen, abs=0.01)
    errors = margins - (2 * truth[:, -margins.shape[-1] :] - 1)
    assert ours.squared(weights, intercepts)[0] == pytest.approx(
        (errors**2).sum(axis=-1).mean(axis=0) @ WEIGHTS[:12] / 2, rel=2e-3
    )


@pytest.mark.parametrize("n_classes", Y)
@pytest.mark.parametrize("settings", [{}, {"class_weight": "balanced"}, {"fit_intercept": False}])
def test_no_absence_is_plain_regression(n_classes, settings):
    for loss, plain in (
        ("logistic", LogisticRegression(C=0.3, tol=1e-10, **settings)),
        ("squared", RidgeClassifier(1 / 0.3, **settings)),
    ):
        weights = None if "class_weight" in settings else WEIGHTS
        ours = sw.FeatureAbsenceClassifier(0.3, loss=loss, **settings).fit(
            X, Y[n_classes], X_target=X if weights is None else None, sample_weight=weights
        )
        assert_allclose(
            ours.decision_function(X),
            plain.fit(X, Y[n_classes], weights).decision_function(X),
            atol=1e-3,
        )


def thinned():
    target = X.copy()
    target[:300, 0], target[:, 1] = np.nan, 0
    return target


def test_every_kind_of_input_gives_the_same_model():
    expected = sw.FeatureAbsenceClassifier().fit(X, Y[2], X_target=thinned())
    assert_allclose(
        expected.absence_rates_, [1 - (X[300:, 0] > 0).sum() / (X[:, 0] > 0).sum(), 1, 0, 0]
    )
    assert expected.coef_[0, 1] == 0
    for kind in (scipy.sparse.csc_matrix, pd.DataFrame):
        for target in (kind(thinned()), sw.profile(kind(thinned()))):
            assert_allclose(
                sw.FeatureAbsenceClassifier().fit(kind(X), Y[2], X_target=target).coef_,
                expected.coef_,
                atol=1e-6,
            )


def test_rates_and_their_effect_read_back_by_name():
    rows = pd.DataFrame(X, columns=list("abcd")).assign(
        shop=np.where(Y[2] & (X[:, 0] > 0), "web", "till")
    )
    model = sw.FeatureAbsenceClassifier(absence_rates={"c": 0.5, "shop": 1.0}).fit(rows, Y[2])
    table = model.absence_table()
    assert table.absence_rate.to_dict() == {
        "a": 0,
        "b": 0,
        "c": 0.5,
        "d": 0,
        "shop=till": 1,
        "shop=web": 1,
    }
    plain = LogisticRegression().fit(X, Y[2]).coef_[0, 2]
    assert table.shrinkage["c"] == pytest.approx(1 - table.weight["c"] / plain, abs=0.1)


def test_preparing_for_absence_beats_plain_regression_when_a_feature_vanishes():
    random = np.random.default_rng(3)
    y = random.integers(2, size=4000)
    rows = random.poisson(np.c_[0.1 + 3 * y, 1 + y, 1 + y]).astype(float)
    target = rows * (random.random(rows.shape) > [0.95, 0, 0])
    plain = LogisticRegression().fit(rows, y).score(target, y)
    for transfer in TRANSFERS:
        assert (
            sw.FeatureAbsenceClassifier(transfer=transfer)
            .fit(rows, y, X_target=target)
            .score(target, y)
            > plain + 0.1
        )


def test_learned_rates_spare_rare_features_and_follow_target_labels():
    source, target = np.random.default_rng(4).poisson(0.004, (2, 400, 300))
    rates = {
        how: sw.FeatureAbsenceClassifier(absence_rates=how)
        .fit(source, Y[2], X_target=target)
        .absence_rates_
        for how in ("estimate", "learn")
    }
    assert rates["estimate"].max() == 1
    assert rates["learn"].mean() < rates["estimate"].mean() / 1.5
    told_otherwise = sw.FeatureAbsenceClassifier(absence_rates="learn").fit(
        X, Y[2], X_target=thinned(), labeled=(X, Y[2])
    )
    assert not told_otherwise.absence_rates_.any()


def test_a_saved_classifier_predicts_the_same(tmp_path):
    labels = np.array(["no", "maybe", "yes"])[Y[3]]
    model = sw.FeatureAbsenceClassifier(absence_rates=RATES, class_weight={"no": 2.0}).fit(
        X, labels
    )
    model.save(tmp_path / "m.json")
    loaded = sw.load(tmp_path / "m.json")
    assert_array_equal(loaded.predict_proba(X), model.predict_proba(X))
    assert_array_equal(loaded.predict(X), model.predict(X))
    assert loaded.class_weight == {"no": 2.0}


@pytest.mark.parametrize("suffix", ["csv", "parquet", "svmlight"])
def test_train_then_use_as_a_model(cli, suffix):
    for name, rows in (("s", X), ("t", np.nan_to_num(thinned()))):
        frame = pd.DataFrame(rows, columns=list("abcd")).assign(y=Y[2])
        if suffix == "svmlight":
            dump_svmlight_file(rows, Y[2], f"{name}.svmlight")
        else:
            getattr(frame, f"to_{suffix}")(f"{name}.{suffix}")
    cli(f"train --source s.{suffix} --label y --target t.{suffix} -o m.json")
    cli(f"fit --source s.{suffix} --target s.{suffix} --model m.json -o a.json")
    cli(f"predict a.json t.{suffix} --model m.json -o out.csv")
    expected = (
        sw.FeatureAbsenceClassifier().fit(X, Y[2], X_target=thinned()).predict_proba(thinned())
    )
    assert_allclose(pd.read_csv("out.csv").probability, expected[:, 1], atol=1e-5)

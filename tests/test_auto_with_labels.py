import warnings

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import metrics
from sklearn.linear_model import LogisticRegression, Ridge

import sourceward as sw
from tests.support import linear_model, outcomes, population

SOURCE, SOURCE_ODDS = population(3000, 30)
TARGET, _ODDS = population(4000, 31, plans=(0.3, 0.3, 0.4))
# In the target, age and one plan matter in ways that the model never saw.
TARGET_ODDS = _ODDS + 0.07 * (TARGET.age.to_numpy() - 45) - 2.5 * (TARGET.plan == "plus").to_numpy()
TASKS = {
    "binary": (
        outcomes,
        LogisticRegression,
        lambda y, m, X: metrics.average_precision_score(y, m.predict_proba(X)[:, 1]),
    ),
    "multiclass": (
        lambda odds: np.array(["a", "b", "c"])[
            np.digitize(odds + np.random.default_rng(0).normal(size=len(odds)), [-1, 1])
        ],
        LogisticRegression,
        lambda y, m, X: metrics.accuracy_score(y, m.predict(X)),
    ),
    "regression": (
        lambda odds: 1e4 * (odds + np.random.default_rng(0).normal(size=len(odds))),
        Ridge,
        lambda y, m, X: metrics.r2_score(y, m.predict(X)),
    ),
}
MODEL, Y = linear_model(SOURCE, outcomes(SOURCE_ODDS)), outcomes(TARGET_ODDS)


@pytest.mark.parametrize("task", TASKS)
def test_labels_teach_a_correction_whose_gain_is_estimated(task, tmp_path):
    label, kind, score = TASKS[task]
    model, y = linear_model(SOURCE, label(SOURCE_ODDS), kind()), label(TARGET_ODDS)
    adapted = sw.adapt(model, SOURCE, TARGET, labeled=(TARGET[:300], y[:300]))
    gain = score(y[300:], adapted, TARGET[300:]) - score(y[300:], model, TARGET[300:])
    assert gain > 0.05
    assert 0 < adapted.evidence.interval[0] < gain < adapted.evidence.interval[1]
    adapted.save(tmp_path / "a.json")
    assert_array_equal(
        sw.load(tmp_path / "a.json", model=model).predict(TARGET), adapted.predict(TARGET)
    )


@pytest.mark.parametrize("strategy", ["auto", "all", "greedy"])
@pytest.mark.parametrize("limit", [{}, {"max_calls": 2}, {"inputs_only": True}])
def test_serving_stays_within_its_model_calls(strategy, limit):
    scored = []

    def model(rows):
        scored.append(len(rows))
        return MODEL.predict_proba(rows)

    target = TARGET.assign(temp=TARGET.temp + 2, age=TARGET.age + 9)
    adapted = sw.adapt(
        model, SOURCE, target, labeled=(target[:300], Y[:300]), strategy=strategy, **limit
    )
    scored.clear()
    chances = adapted.predict_proba(target)
    assert sum(scored) / len(target) == adapted.model_calls <= limit.get("max_calls", 8)
    if "inputs_only" in limit:
        assert_allclose(chances, MODEL.predict_proba(adapted.transform(target)))


def test_without_a_shift_labels_change_nothing():
    changed = 0
    for seed in range(10):
        rows, odds = population(1000, 40 + seed)
        adapted = sw.adapt(MODEL, SOURCE, rows, labeled=(rows[:200], outcomes(odds, seed)[:200]))
        changed += adapted.changes_output or bool(adapted.adapted_columns)
    assert changed == 0


def test_rows_within_a_group_are_not_independent_evidence():
    people, odds = population(40, 50, plans=(0.2, 0.3, 0.5))
    person = np.repeat(np.arange(40), 15)
    visits = people.iloc[person].assign(load=lambda rows: rows.load + np.arange(600) * 1e-6)
    labeled = visits, outcomes(odds, 1)[person]
    with warnings.catch_warnings(action="ignore"):  # So few people are unlike the target.
        naive = sw.adapt(MODEL, SOURCE, TARGET, labeled=labeled)
    grouped = sw.adapt(MODEL, SOURCE, TARGET, labeled=labeled, groups=person)
    assert naive.evidence.interval[0] > 0
    assert grouped.evidence.interval[0] <= 0


def test_rows_of_no_weight_do_not_count():
    rows = TARGET[:600].assign(y=np.r_[Y[:300], 1 - Y[300:600]], weight=np.repeat([2.0, 0.0], 300))
    weighted = sw.adapt(MODEL, SOURCE, TARGET, labeled=(rows, "y"), sample_weight="weight")
    plain = sw.adapt(MODEL, SOURCE, TARGET, labeled=(TARGET[:300], Y[:300]))
    assert_allclose(weighted.predict_proba(TARGET), plain.predict_proba(TARGET))


def test_too_few_positives_are_said_to_be_too_few():
    at = np.r_[np.flatnonzero(Y == 1)[:3], np.flatnonzero(Y == 0)[:100]]
    evidence = sw.adapt(MODEL, SOURCE, TARGET[Y == 0], labeled=(TARGET.iloc[at], Y[at])).evidence
    assert evidence.statement.startswith("Too few labels to tell: only 3 are 1")
    assert evidence.interval is None

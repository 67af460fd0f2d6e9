"""`source_labels=`: trees that learn from both domains' outcomes, blended with the model."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import metrics
from sklearn.linear_model import LogisticRegression, Ridge

import sourceward as sw
from tests.support import linear_model, outcomes, population


def domain(n, seed, **settings):
    """Age and the plan interact, which neither a linear model nor a look-up table can show."""
    rows, odds = population(n, seed, **settings)
    signs = np.where((rows.age > 48) == (rows.plan == "basic"), 1, -1)
    return rows, odds / 2 + 2 * signs


(SOURCE, OLD), (TARGET, NEW) = domain(2000, 1), domain(2500, 2, plans=(0.35, 0.35, 0.3))
TASKS = {
    "binary": (outcomes, LogisticRegression, metrics.get_scorer("average_precision")),
    "multiclass": (
        lambda odds: np.digitize(odds, [-1.5, 1.5]),
        LogisticRegression,
        metrics.get_scorer("accuracy"),
    ),
    "regression": (lambda odds: 100 * odds, Ridge, metrics.get_scorer("r2")),
}
MODEL, LABELED = linear_model(SOURCE, OLD, Ridge()), (TARGET[:200], NEW[:200])


@pytest.mark.parametrize("task", TASKS)
def test_they_teach_interactions_at_one_call_and_are_saved_as_data(task, tmp_path):
    label, kind, score = TASKS[task]
    old, new = label(OLD), label(NEW)
    model, labeled = linear_model(SOURCE, old, kind()), (TARGET[:200], new[:200])
    plain = sw.adapt(model, SOURCE, TARGET, labeled=labeled)
    blended = sw.adapt(model, SOURCE, TARGET, labeled=labeled, source_labels=old)
    frozen, without, with_them = (
        score(m, TARGET[200:], new[200:]) for m in (model, plain, blended)
    )
    assert with_them > without + 0.1
    assert blended.evidence.gain == pytest.approx(with_them - frozen, abs=0.12)
    assert blended.model_calls == 1
    blended.save(path := tmp_path / "a.json")
    assert_array_equal(sw.load(path, model=model).predict(TARGET), blended.predict(TARGET))
    assert_allclose(blended.predict(TARGET.iloc[0].to_dict()), blended.predict(TARGET[:1]))


def test_they_follow_their_rows_through_batches_files_and_sampling(tmp_path, monkeypatch):
    monkeypatch.setattr("sourceward._data.domain.SAMPLE_ROWS", 1200)

    def predictions(source, labels):
        return sw.adapt(MODEL, source, TARGET, labeled=LABELED, source_labels=labels).predict(
            TARGET
        )

    expected = predictions(SOURCE, OLD)
    assert metrics.r2_score(NEW, expected) > 0.8
    assert_allclose(predictions(iter([SOURCE[:700], SOURCE[700:]]), OLD), expected)
    SOURCE.assign(y=OLD).to_parquet(tmp_path / "source.parquet")
    assert_allclose(predictions(tmp_path / "source.parquet", "y"), expected)


def test_trees_read_the_repaired_rows():
    target = TARGET.assign(age=TARGET.age * 12)
    repairs = {"age": sw.repairs.Convert(1 / 12)}
    labeled = target[:200], NEW[:200]
    adapted = sw.adapt(MODEL, SOURCE, target, repairs=repairs, labeled=labeled, source_labels=OLD)
    assert metrics.r2_score(NEW, adapted.predict(target)) > 0.8


def test_misleading_ones_are_given_little_weight():
    def model(rows):
        return 0.4 * (rows.temp - 21).to_numpy()

    y = model(TARGET) + np.random.default_rng(0).normal(0, 0.5, len(TARGET))
    labeled = TARGET[:200], y[:200]
    adapted = sw.adapt(model, SOURCE, TARGET, labeled=labeled, source_labels=-model(SOURCE))
    assert metrics.r2_score(y, adapted.predict(TARGET)) > metrics.r2_score(y, model(TARGET)) - 0.01


def test_without_the_targets_labels_they_change_nothing():
    adapted = sw.adapt(MODEL, SOURCE, TARGET, source_labels=OLD)
    assert not adapted.changes_output
    assert "`source_labels=` had no effect" in adapted.notes[0]


@pytest.mark.parametrize(
    ("source", "labels", "message"),
    [
        (SOURCE, OLD[:-1], "has 1,999 values"),
        (SOURCE[:-1], OLD, "has 2,000 values"),
        (SOURCE, "outcome", "names column 'outcome', which is not in the source"),
        (SOURCE, np.where(OLD > 3, np.nan, OLD), "are missing. Leave their rows out"),
        (sw.profile(SOURCE), OLD, "which a profile does not hold"),
    ],
    ids=["too few", "too many", "no column", "missing", "profile"],
)
def test_labels_that_do_not_match_the_source_are_refused(source, labels, message):
    with pytest.raises(sw.SourcewardError, match=message):
        sw.adapt(MODEL, source, TARGET, labeled=LABELED, source_labels=labels)

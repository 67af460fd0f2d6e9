import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import metrics
from sklearn.base import clone, is_classifier
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

import sourceward as sw
from sourceward._fit.metrics import resolve_metric
from sourceward._models.outputs import Output
from tests.support import linear_model


def greedy(domains, model=None, y=None, **options):
    labeled = domains.target[:300], (domains.y_target if y is None else y)[:300]
    return sw.adapt(
        model or domains.model,
        domains.source,
        domains.target,
        labeled=labeled,
        strategy="greedy",
        **options,
    )


def test_greedy_keeps_its_path_and_stops_by_the_bootstrap(domains):
    adapted = greedy(domains, metric="neg_log_loss")
    start, first, *_, last = adapted.selection_path
    assert (start.column, first.column) == (None, "temp")
    assert first.score > start.score
    assert [step.kept for step in adapted.selection_path] == [
        step.wins >= 0.5 for step in adapted.selection_path
    ]
    assert adapted.adapted_columns == [
        step.column for step in adapted.selection_path[1:] if step.kept
    ]
    best = last if last.kept else adapted.selection_path[-2]
    served = metrics.log_loss(domains.y_target[:300], adapted.predict_proba(domains.target[:300]))
    assert_allclose(-served, best.score)


def test_greedy_batches_candidates_into_few_calls():
    source = np.random.default_rng(0).normal(size=(400, 60))
    target, calls = source + (np.arange(60) == 7) * 5 + 0.001, []

    def model(rows):
        calls.append(len(rows))
        return rows[:, 7]

    adapted = sw.adapt(model, source, target, labeled=(target, source[:, 7]), strategy="greedy")
    assert adapted.adapted_columns == [7]
    assert len(calls) < 12


@pytest.mark.parametrize(
    ("metric", "name"),
    [
        ("jaccard", "jaccard"),
        (metrics.roc_auc_score, "roc_auc"),
        (metrics.make_scorer(metrics.f1_score), "f1"),
    ],
)
def test_scorer_names_scorers_and_functions(domains, metric, name):
    labeled = domains.target[:300], domains.y_target[:300]
    adapted = sw.adapt(
        domains.model, domains.source, domains.target, labeled=labeled, metric=metric, max_calls=1
    )
    assert_allclose(adapted.evidence.before, metrics.get_scorer(name)(domains.model, *labeled))
    low, high = adapted.evidence.interval
    assert low < adapted.evidence.gain < high


QUICK = {
    "binary": "accuracy average_precision roc_auc precision recall f1 neg_log_loss neg_brier_score",
    "multiclass": "accuracy neg_log_loss",
    "multilabel": "accuracy average_precision",
    "regression": "r2 neg_mean_absolute_error neg_mean_squared_error neg_root_mean_squared_error",
}


@pytest.mark.parametrize(
    ("task", "name"), [(task, name) for task, names in QUICK.items() for name in names.split()]
)
def test_quick_metrics_match_scikit_learn(task, name):
    random = np.random.default_rng(0)
    chances, weights = random.dirichlet([1, 1, 1], 80), random.random((3, 80))
    output, scores, y = {
        "binary": (
            Output("binary", "probability", 1, 2, True, (0, 1)),
            chances[:, :1].round(1),
            random.integers(0, 2, 80),
        ),
        "multiclass": (
            Output("multiclass", "probability", 3, 3, True, (0, 1, 2)),
            chances,
            random.integers(0, 3, 80),
        ),
        "multilabel": (
            Output("multilabel", "probability", 3, 3, True),
            chances,
            random.integers(0, 2, (80, 3)),
        ),
        "regression": (Output("regression", "value", 3, 3, False), chances, random.random((80, 3))),
    }[task]
    quick = resolve_metric(name, output)
    oracle = resolve_metric(metrics.get_scorer(name), output)
    assert quick.is_quick and not oracle.is_quick
    assert_allclose(quick.weighted(scores, y, weights), oracle.weighted(scores, y, weights))


@pytest.mark.parametrize("names", [["ok", "fraud"], [False, True], [7, -1]])
def test_labels_follow_the_models_classes(domains, names):
    y_source, y_target = np.array(names)[domains.y_source], np.array(names)[domains.y_target]
    model = linear_model(domains.source, y_source)
    adapted = greedy(domains, model, y_target, pos_label=names[1])
    assert_array_equal(adapted.classes_, model.classes_)
    assert_allclose(adapted.evidence.before, greedy(domains).evidence.before, atol=1e-3)
    assert (adapted.predict(domains.target) == y_target).mean() > 0.7


def test_labels_that_the_model_does_not_know_are_refused(domains):
    with pytest.raises(sw.SourcewardError, match=r"'maybe'.*classes are 0, 1"):
        greedy(domains, y=np.full(300, "maybe"))


@pytest.mark.parametrize("strategy", ["auto", "greedy"])
def test_labels_without_a_positive_are_explained_and_not_used(domains, strategy):
    labeled = domains.target[:200], np.zeros(200)
    with pytest.warns(sw.SourcewardWarning, match="None of the 200 labels is 1"):
        adapted = sw.adapt(
            domains.model, domains.source, domains.target, labeled=labeled, strategy=strategy
        )
    assert "not used" in adapted.evidence.statement
    assert adapted.evidence.gain is None


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"strategy": "best"}, "strategy must be one of"),
        ({"strategy": "greedy"}, "needs labels"),
        ({"columns": "temp"}, r"pass \['temp'\]"),
        ({"columns": ["tmp"]}, "Did you mean 'temp'"),
        ({"categorical": "age"}, "must be a list"),
        ({"metric": "goodness"}, "Unknown metric"),
        ({"max_calls": 0}, "max_calls"),
        ({"p": 3}, "p must be one of 1, 2"),
        ({"labeled": [1, 2, 3]}, "must be a pair"),
    ],
)
def test_bad_arguments_are_named(domains, options, message):
    with pytest.raises(sw.SourcewardError, match=message):
        sw.adapt(domains.model, domains.source, domains.target, **options)


@pytest.fixture(scope="module")
def adapted(domains):
    return sw.adapt(domains.model, domains.source, domains.target, strategy="all")


def test_a_row_alone_in_a_batch_or_in_a_stream_scores_the_same(adapted, domains):
    together = adapted.predict_proba(domains.target)
    assert_allclose(adapted.predict_proba(domains.target[7:8]), together[7:8], rtol=1e-12)
    assert_allclose(
        adapted.predict_proba(domains.target.iloc[7].to_dict()), together[7:8], rtol=1e-12
    )
    stream = adapted.predict_proba(
        iter([domains.target[:10], domains.target[:0], domains.target[10:]])
    )
    assert_allclose(np.vstack(list(stream)), together, rtol=1e-12)


def test_it_works_where_a_scikit_learn_model_does(adapted, domains):
    rows, y = domains.target, domains.y_target
    expected, weights = adapted.predict_proba(rows), domains.model[-1].coef_.copy()
    assert is_classifier(adapted)
    assert_array_equal(clone(adapted).fit(rows, y).predict_proba(rows), expected)
    assert_array_equal(pickle.loads(pickle.dumps(adapted)).predict_proba(rows), expected)
    pipeline = make_pipeline(FunctionTransformer(), adapted)
    assert_array_equal(pipeline.fit(rows, y).predict_proba(rows), expected)
    assert cross_val_score(pipeline, rows, y, scoring="roc_auc", cv=3).min() > 0.8
    assert cross_val_score(adapted, rows, y, cv=3).min() > 0.7
    assert_array_equal(domains.model[-1].coef_, weights)


def test_eight_threads_agree(adapted, domains):
    rows = domains.target.sample(6000, replace=True, random_state=0)
    with ThreadPoolExecutor(8) as pool:
        results = list(pool.map(adapted.predict_proba, [rows] * 8))
    assert_array_equal(results, [adapted.predict_proba(rows)] * 8)


def test_prediction_methods_can_be_sent_to_other_processes(adapted, domains):
    method = pickle.loads(pickle.dumps(adapted.predict_proba))
    assert_array_equal(method(domains.target), adapted.predict_proba(domains.target))


@pytest.mark.parametrize("unit", ["s", "ns"])
def test_the_model_gets_times_in_the_sources_unit(unit, as_library):
    days = pd.DataFrame({"day": pd.date_range("2020-01-01", periods=60, unit=unit)})
    ticks = days.day.astype("int64").to_numpy(float)
    adapted = sw.adapt(lambda rows: rows.day.astype("int64") * 1.0, days, days, task="regression")
    assert_array_equal(adapted.predict(as_library(days.astype("datetime64[ms]"))), ticks)

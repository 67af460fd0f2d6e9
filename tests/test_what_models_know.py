"""Thresholds, codes, markers and outputs are taken from the model, or asked for."""

import json

import catboost
import duckdb
import lightgbm
import numpy as np
import onnxruntime
import pandas as pd
import pytest
import skops.io
import torch
import xgboost
from numpy.testing import assert_allclose, assert_array_equal
from skl2onnx import convert_sklearn, to_onnx
from skl2onnx.common.data_types import FloatTensorType
from sklearn.compose import make_column_transformer
from sklearn.ensemble import (
    HistGradientBoostingClassifier,
    RandomForestClassifier,
    VotingClassifier,
)
from sklearn.frozen import FrozenEstimator
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import FixedThresholdClassifier
from sklearn.multioutput import MultiOutputClassifier
from sklearn.pipeline import make_pipeline, make_union
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.svm import SVC

import sourceward as sw
from sourceward._models.loading import load_model
from tests.model_grid import BINARY, GRADES, MARKED, NUMBERS, ROWS, WITH_CODES, Z, model_named
from tests.saved_cases import two_outputs
from tests.test_export_onnx import run

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")
LINEAR = LogisticRegression().fit(NUMBERS, BINARY)
SMALL = {"n_estimators": 5, "n_jobs": 1}


class Hidden:
    """Has a threshold, but does not say so."""

    classes_ = LINEAR.classes_
    predict_proba = LINEAR.predict_proba

    def predict(self, rows):
        return (self.predict_proba(rows)[:, 1] >= 0.9) * 1


def from_file(adapted, rows, folder):
    rows.to_csv(folder / "rows.csv", index=False)
    adapted.predict_file(folder / "rows.csv", folder / "out.csv")
    return pd.read_csv(folder / "out.csv")


@pytest.mark.parametrize("positive", [0, 1])
def test_a_stated_threshold_holds_for_changed_scores(positive, tmp_path):
    inner = FixedThresholdClassifier(FrozenEstimator(LINEAR), threshold=0.9, pos_label=positive)
    model, unsure = make_pipeline(inner).fit(NUMBERS, BINARY), NUMBERS[abs(Z) < 0.3]
    adapted = sw.adapt(model, unsure, NUMBERS, positive_share=0.6)
    expected = np.where(adapted.predict_proba(NUMBERS)[:, positive] >= 0.9, positive, 1 - positive)
    assert_array_equal(adapted.predict(NUMBERS), expected)
    assert_array_equal(from_file(adapted, NUMBERS, tmp_path).prediction, expected)


@pytest.mark.parametrize("shows", [True, False], ids=["shown in fitting", "shown only later"])
def test_a_hidden_threshold_is_asked_of_the_model_or_of_the_user(shows, tmp_path):
    source = NUMBERS if shows else NUMBERS[LINEAR.predict(NUMBERS) == 0]
    unchanged = sw.adapt(Hidden(), source, source)
    assert_array_equal(
        from_file(unchanged, NUMBERS, tmp_path).prediction, Hidden().predict(NUMBERS)
    )
    with pytest.raises(sw.SourcewardError, match="threshold="):
        sw.adapt(Hidden(), source, source, positive_share=0.2).predict(NUMBERS)
    told = sw.adapt(Hidden(), source, source, positive_share=0.2, threshold=0.9)
    assert_array_equal(told.predict(NUMBERS), told.predict_proba(NUMBERS)[:, 1] >= 0.9)


def test_draws_vote_where_the_rule_is_hidden():
    class ByCity(Hidden):
        def predict_proba(self, rows):
            return LINEAR.predict_proba(rows[["a", "b"]])

    target = pd.concat([ROWS, ROWS[ROWS.city == "Bern"]])
    adapted = sw.adapt(ByCity(), ROWS, target, strategy="all", columns=["city"])
    assert adapted.model_calls == 8
    assert_array_equal(adapted.predict(ROWS), ByCity().predict(ROWS))


def test_the_shell_takes_a_threshold_for_the_class_of_interest(cli):
    model = model_named("lightgbm binary")
    model.save("m.txt")
    ROWS.to_csv("rows.csv", index=False)
    fit = "fit --source rows.csv --target rows.csv --model m.txt -o a.json --pos-label 0"
    cli(f"{fit} --threshold 0.65")
    cli("predict a.json rows.csv --model m.txt -o out.csv")
    expected = model.oracle.predict_proba(ROWS)[:, 0] < 0.65
    assert_array_equal(pd.read_csv("out.csv").prediction, expected)
    assert "--threshold must be a number between 0 and 1" in cli(f"{fit} --threshold 65", expect=2)


def encoding_codes():
    columns = make_column_transformer((OneHotEncoder(), [2]), remainder="passthrough")
    return make_pipeline(columns, LogisticRegression(max_iter=500))


@pytest.mark.parametrize("as_array", [False, True])
@pytest.mark.parametrize(
    ("model", "fit"),
    [
        (lightgbm.LGBMClassifier(verbose=-1, **SMALL), {"categorical_feature": [2]}),
        (xgboost.XGBClassifier(feature_types=list("qqc"), enable_categorical=True, **SMALL), {}),
        (HistGradientBoostingClassifier(max_iter=5, categorical_features=[2]), {}),
        (encoding_codes(), {}),
        (make_pipeline(SimpleImputer(), encoding_codes()), {}),
        (VotingClassifier([("a", encoding_codes())], voting="soft"), {}),
    ],
    ids=["lightgbm", "xgboost", "boosted", "encoder", "after an imputer", "in a vote"],
)
@pytest.mark.filterwarnings("ignore:X does not have valid feature names")
def test_integer_codes_are_categories_because_the_model_says_so(model, fit, as_array):
    rows = WITH_CODES.to_numpy() if as_array else WITH_CODES
    adapted = sw.adapt(model.fit(rows, BINARY, **fit), rows, rows)
    kinds = {column["name"]: column["kind"] for column in adapted.summary()["columns"]}
    assert [name for name in kinds if kinds[name] == "category"] == [2 if as_array else "code"]
    assert_allclose(adapted.predict_proba(rows), model.predict_proba(rows), atol=1e-6)


@pytest.mark.parametrize(
    ("model", "marker"),
    [
        (xgboost.XGBClassifier(missing=-999, **SMALL), -999),
        (lightgbm.LGBMClassifier(zero_as_missing=True, verbose=-1, **SMALL), 0),
        (make_pipeline(SimpleImputer(missing_values=-1), LogisticRegression()), -1),
        (VotingClassifier([("a", xgboost.XGBClassifier(missing=-9, **SMALL))], voting="soft"), -9),
        (make_pipeline(make_union(SimpleImputer(missing_values=-1)), LogisticRegression()), -1),
    ],
)
@pytest.mark.parametrize("strategy", ["auto", "all"])
def test_a_missing_marker_is_neither_mapped_nor_mapped_to(model, marker, strategy, monkeypatch):
    source, lost = MARKED.replace(-999, marker), np.arange(len(ROWS)) % 20 == 0
    target = NUMBERS.assign(a=(NUMBERS.a * 1.8 + 32).mask(lost, marker))
    adapted = sw.adapt(model.fit(source, BINARY), source, target, strategy=strategy)
    mapped = adapted.transform(target).a
    assert_array_equal(mapped == marker, lost)
    assert (mapped - NUMBERS.a)[~lost].abs().mean() < 0.4
    assert_allclose([adapted.transform(row)["a"] for row in target.to_dict("records")], mapped)
    assert_allclose(duckdb.sql(adapted.to_sql()).df().a, mapped)
    assert_allclose(run(adapted.to_onnx(), target)["adapted/a"], mapped)
    assert "missing" in {alert.kind for alert in adapted.check(target.assign(a=marker)).alerts}


def with_levels(levels):
    rows = NUMBERS.assign(k=pd.Categorical(np.array(levels)[GRADES], levels))
    return rows, xgboost.XGBClassifier(enable_categorical=True, **SMALL).fit(rows, GRADES)


def test_levels_that_xgboost_cuts_short_come_from_the_source_or_are_refused(tmp_path):
    rows, model = with_levels(["北京", "广州", "上海"])
    assert_array_equal(sw.adapt(model, rows, rows).predict(rows.astype({"k": str})), GRADES)
    rows.to_csv(path := tmp_path / "rows.csv", index=False)
    with pytest.raises(sw.SourcewardError, match="does not show their order"):
        sw.adapt(model, path, path)


@pytest.mark.parametrize("levels", [["a", "b", "c"], [10, 20, 30]])
def test_an_xgboost_model_that_stores_no_levels_needs_the_sources_dtype(levels, tmp_path):
    rows, model = with_levels(levels)
    saved = json.loads(model.get_booster().save_raw("json"))
    del saved["learner"]["gradient_booster"]["model"]["cats"]
    booster = xgboost.Booster(model_file=bytearray(json.dumps(saved).encode()))
    rows.to_csv(path := tmp_path / "rows.csv", index=False)
    with pytest.raises(sw.SourcewardError, match=r"does not record the order.*categorical dtype"):
        sw.adapt(booster, path, path)
    adapted = sw.adapt(booster, rows, path)
    assert_array_equal(from_file(adapted, rows, tmp_path).prediction, GRADES)


def test_a_booster_of_intensities_predicts_on_its_own_scale():
    settings = {"objective": "xentlambda", "verbose": -1}
    model = lightgbm.train(settings, lightgbm.Dataset(NUMBERS, BINARY), 30)
    assert_allclose(sw.adapt(model, NUMBERS, NUMBERS).predict(NUMBERS), model.predict(NUMBERS))
    shifted = sw.adapt(model, NUMBERS, NUMBERS, positive_share=0.3)
    chances = 1 - np.exp(-shifted.predict(NUMBERS))
    assert_allclose(chances, shifted.predict_proba(NUMBERS)[:, 1])
    assert chances.mean() == pytest.approx(0.3)


def test_catboost_in_a_pipeline_in_a_sum_and_as_json(tmp_path):
    small = {"iterations": 5, "verbose": 0, "allow_writing_files": False}
    model = make_pipeline(StandardScaler(), catboost.CatBoostClassifier(**small)).fit(
        NUMBERS, BINARY
    )
    model[-1].set_probability_threshold(0.7)
    adapted = sw.adapt(model, NUMBERS, NUMBERS, positive_share=0.6)
    assert_array_equal(adapted.predict(NUMBERS), adapted.predict_proba(NUMBERS)[:, 1] > 0.7)
    part = catboost.CatBoostRegressor(**small).fit(NUMBERS, Z)
    catboost.sum_models([part, part]).save_model(summed := str(tmp_path / "m.cbm"))
    part.save_model(as_json := str(tmp_path / "m.json"), "json")
    for path, times in ((summed, 2), (as_json, 1)):
        found = sw.adapt(load_model(path, False), NUMBERS, NUMBERS).predict(NUMBERS)
        assert_allclose(found, times * part.predict(NUMBERS))


def test_a_multilabel_models_threshold_is_not_guessed():
    y = np.c_[BINARY, GRADES == 2] * 1
    strict = FixedThresholdClassifier(LogisticRegression(), threshold=0.85)
    inputs = MultiOutputClassifier(strict).fit(NUMBERS, y), NUMBERS, NUMBERS
    labeled = NUMBERS, 1 - y
    with pytest.raises(sw.SourcewardError, match="threshold="):
        sw.adapt(*inputs, labeled=labeled, force=True).predict(NUMBERS)
    told = sw.adapt(*inputs, labeled=labeled, threshold=0.85, force=True)
    assert_array_equal(told.predict(NUMBERS), told.predict_proba(NUMBERS) >= 0.85)


def test_levels_that_must_be_objects_are_refused_as_text(tmp_path):
    rows = pd.DataFrame({"band": pd.cut(NUMBERS.a, [-99, 20, 99])})
    model = make_pipeline(OneHotEncoder(handle_unknown="ignore"), LogisticRegression())
    sw.adapt(model.fit(rows, BINARY), rows, rows).save(tmp_path / "a.json")
    adapted = sw.load(tmp_path / "a.json", model=model)
    with pytest.raises(sw.SourcewardError, match="'band' as Python objects"):
        from_file(adapted, rows, tmp_path)


@pytest.mark.parametrize(
    "model", [catboost.CatBoostClassifier(), xgboost.Booster(), LogisticRegression]
)
def test_a_model_that_is_not_fitted_gets_our_own_error(model):
    with pytest.raises(sw.SourcewardError, match="fitted"):
        sw.adapt(model, NUMBERS, NUMBERS)


def test_a_native_booster_that_stopped_early_answers_as_it_does_and_says_so():
    booster = model_named("xgboost stopped early").live.get_booster()
    adapted = sw.adapt(booster, ROWS, ROWS)
    own = booster.predict(xgboost.DMatrix(ROWS, enable_categorical=True))
    assert_allclose(adapted.predict(ROWS), own)
    assert "at its best after 1 of 6 rounds" in adapted.notes[0]


def test_a_named_booster_takes_an_array():
    matrix = xgboost.DMatrix(NUMBERS, BINARY)
    booster, rows = xgboost.train({"objective": "binary:logistic"}, matrix, 3), NUMBERS.to_numpy()
    assert_allclose(sw.adapt(booster, rows, rows).predict(rows), booster.predict(matrix))


def test_an_onnx_output_that_cannot_be_told_is_asked_for():
    rows = NUMBERS.to_numpy()
    with pytest.raises(sw.SourcewardError, match=r"outputs 'a', 'b'.*output_name="):
        sw.adapt(two_outputs(), rows, rows)
    assert_allclose(sw.adapt(two_outputs(), rows, rows, output_name="a").predict(rows), -rows)


@pytest.mark.parametrize("y", [BINARY, np.array(["no", "yes"])[BINARY]])
def test_reversed_onnx_margins_are_for_the_right_class(y, tmp_path):
    model, rows = SVC().fit(NUMBERS, y), NUMBERS.to_numpy(np.float32)
    session = onnxruntime.InferenceSession(to_onnx(model, rows[:1]).SerializeToString())
    adapted = sw.adapt(session, NUMBERS, NUMBERS, labeled=(NUMBERS, y), inputs_only=True)
    assert adapted.evidence.before > 0.8
    scores = from_file(adapted, NUMBERS, tmp_path).score
    assert np.corrcoef(scores, model.decision_function(NUMBERS))[0, 1] > 0.999


@pytest.mark.parametrize("size", [1, 7])
def test_an_onnx_model_with_a_fixed_batch_size(size):
    graph = convert_sklearn(LINEAR, initial_types=[("X", FloatTensorType([size, 2]))])
    adapted = sw.adapt(onnxruntime.InferenceSession(graph.SerializeToString()), NUMBERS, NUMBERS)
    assert_allclose(adapted.predict_proba(NUMBERS), LINEAR.predict_proba(NUMBERS), atol=1e-5)


def test_onnx_inputs_keep_their_columns_and_are_not_truncated():
    rows = WITH_CODES.astype({"a": "float32"}).drop(columns="b").rename(columns={"a": "1st floor"})
    columns = make_column_transformer(
        (StandardScaler(), ["1st floor"]), (OneHotEncoder(), ["code"])
    )
    model = make_pipeline(columns, LogisticRegression()).fit(rows, BINARY)
    session = onnxruntime.InferenceSession(to_onnx(model, rows[:1]).SerializeToString())
    adapted = sw.adapt(session, rows, rows)
    assert_allclose(adapted.predict_proba(rows), model.predict_proba(rows), atol=1e-5)
    with pytest.raises(sw.SourcewardError, match="'code' takes int64"):
        adapted.predict(rows.assign(code=np.nan))


@pytest.mark.slow
def test_exported_and_frozen_torch_modules():
    net, rows = torch.nn.Linear(2, 1).eval(), NUMBERS.to_numpy(np.float32)
    example, free = (torch.zeros(4, 2),), ({0: torch.export.Dim("n")},)
    exported = torch.export.export(net, example, dynamic_shapes=free).module()
    for module in (exported, torch.jit.freeze(torch.jit.script(net))):
        found = sw.adapt(module, rows, rows).predict(rows)
        assert_allclose(found, net(torch.tensor(rows)).detach(), atol=1e-5)


def test_a_skops_tree_that_points_outside_itself_is_refused(tmp_path):
    forest = RandomForestClassifier(2, random_state=0).fit(NUMBERS, BINARY)
    forest.estimators_[1].tree_.children_left[0] = 10**6
    skops.io.dump(forest, tmp_path / "m.skops")
    with pytest.raises(sw.SourcewardError, match="points outside itself"):
        load_model(str(tmp_path / "m.skops"), trusted=False)


def test_a_model_that_reads_what_the_adapter_drops_is_refused():
    rows = NUMBERS.set_index(pd.Index(np.arange(len(NUMBERS))[::-1]))
    with pytest.raises(sw.SourcewardError, match=r"answers differently.*index"):
        sw.adapt(lambda given: given.a + given.index, rows, rows)


def test_values_that_turn_out_not_to_be_probabilities_are_passed_on_but_never_built_upon():
    adapted = sw.adapt(lambda rows: rows.a / 100, NUMBERS, NUMBERS)
    with pytest.raises(sw.SourcewardError, match="task='regression'"):
        adapted.predict_proba(NUMBERS * 10)
    assert_array_equal(adapted.predict(NUMBERS * 10), NUMBERS.a * 10 / 100)


@pytest.mark.slow
def test_pot_is_imported_only_where_a_plan_has_no_closed_form(python):
    code = """
import sys, pandas as pd, sourceward as sw
rows = pd.DataFrame({"c": list("aabcde") * 50})
for costs in (None, {"c": lambda a, b: float(a != b)}):
    sw.adapt(None, rows, rows[:-21], strategy="all", costs=costs)
    print("ot" in sys.modules)
"""
    assert python(code).split() == ["False", "True"]

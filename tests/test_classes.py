"""Which class each score is for, where a model does not say."""

import lightgbm
import numpy as np
import onnxruntime
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from skl2onnx import to_onnx
from sklearn.linear_model import LogisticRegression, RidgeClassifier
from sklearn.metrics import log_loss
from sklearn.svm import SVC

import sourceward as sw

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")
RANDOM = np.random.default_rng(0)
ROWS = pd.DataFrame(RANDOM.normal(size=(600, 2)), columns=["a", "b"])
GRADES = np.digitize(ROWS.a + RANDOM.normal(0, 0.3, 600), [-0.5, 0.5])


def trees(y):
    return lightgbm.LGBMClassifier(n_estimators=20, verbose=-1, n_jobs=1).fit(ROWS, y)


def test_labels_in_sorted_order_are_assumed_with_a_note():
    adapted = sw.adapt(trees(GRADES + 1).booster_, ROWS, ROWS, labeled=(ROWS, GRADES + 1))
    assert adapted.classes_.tolist() == [1, 2, 3]
    assert "taken to be for 1, 2, 3" in adapted.notes[0]
    assert adapted.evidence.before > 0.8


@pytest.mark.parametrize(
    ("codes", "classes", "rows"),
    [
        (np.minimum(GRADES, 1), ["ok", "fraud"], GRADES >= 0),
        (GRADES, ["low", "middle", "high"], GRADES >= 0),
        (GRADES, [1, 2, 3], GRADES < 2),
    ],
)
def test_a_wrong_order_is_refused_until_the_classes_are_named(codes, classes, rows):
    booster, labeled = trees(codes).booster_, (ROWS[rows], np.array(classes)[codes][rows])
    with pytest.raises(sw.SourcewardError, match=r"another order.*`classes=`"):
        sw.adapt(booster, ROWS, ROWS[rows], labeled=labeled)
    named = sw.adapt(booster, ROWS, ROWS[rows], labeled=labeled, classes=classes)
    assert named.classes_.tolist() == classes
    assert named.evidence.before > 0.8


def test_classes_may_not_contradict_the_models_own():
    with pytest.raises(sw.SourcewardError, match="names its own"):
        sw.adapt(trees(GRADES), ROWS, ROWS, classes=[2, 1, 0])


def test_an_adapter_of_a_booster_takes_the_classes_of_its_wrapper(tmp_path):
    model = trees(GRADES + 1)
    sw.adapt(model.booster_, ROWS, ROWS).save(tmp_path / "a.json")
    loaded = sw.load(tmp_path / "a.json", model=model)
    assert loaded.classes_.tolist() == [1, 2, 3]
    assert loaded.score(ROWS, GRADES + 1) == model.score(ROWS, GRADES + 1)


def test_the_shell_names_classes_and_writes_the_chance_of_the_positive(cli):
    model = trees(GRADES > 1)
    model.booster_.save_model("m.txt")
    ROWS.to_csv("rows.csv", index=False)
    cli(
        "fit --source rows.csv --target rows.csv --model m.txt --classes good,bad "
        "--pos-label good -o a.json"
    )
    cli("predict a.json rows.csv --model m.txt -o out.csv")
    written = pd.read_csv("out.csv")
    assert_array_equal(written.prediction, np.where(model.predict(ROWS), "bad", "good"))
    assert_allclose(written.probability, model.predict_proba(ROWS)[:, 0])


@pytest.mark.parametrize("classes", [[1, 2], [-1, 1], ["a", "b"], [1, 2, 3]])
def test_onnx_classes_are_read_from_its_labels(classes):
    rows, y = ROWS.to_numpy(np.float32), np.array(classes)[np.minimum(GRADES, len(classes) - 1)]
    model = LogisticRegression().fit(rows, y)
    graph = to_onnx(model, rows[:1], options={"zipmap": False})
    adapted = sw.adapt(onnxruntime.InferenceSession(graph.SerializeToString()), rows, rows)
    assert adapted.classes_.tolist() == classes
    assert adapted.score(rows, y) == model.score(rows, y)


def test_files_get_the_models_own_choice_where_its_scores_disagree(tmp_path):
    model = SVC(probability=True, random_state=0).fit(ROWS, RANDOM.permutation(GRADES))
    assert (model.predict(ROWS) != model.predict_proba(ROWS).argmax(axis=1)).any()
    ROWS.to_parquet(tmp_path / "rows.parquet")
    sw.adapt(model, ROWS, ROWS).predict_file(tmp_path / "rows.parquet", tmp_path / "out.csv")
    assert_array_equal(pd.read_csv(tmp_path / "out.csv").prediction, model.predict(ROWS))


def test_two_unbounded_outputs_are_passed_on_as_values():
    def model(rows):
        return rows.to_numpy() + np.array([100, 50])

    assert_allclose(sw.adapt(model, ROWS, ROWS).predict(ROWS), model(ROWS))


def test_a_class_that_no_label_holds_is_noted():
    model, rows = LogisticRegression().fit(ROWS, GRADES), GRADES < 2
    adapted = sw.adapt(model, ROWS, ROWS[rows], labeled=(ROWS[rows], GRADES[rows]))
    assert any("No labelled row is of class 2" in note for note in adapted.notes)


def test_a_loss_is_refused_as_a_metric():
    with pytest.raises(sw.SourcewardError, match="Lower is better for log_loss"):
        sw.adapt(trees(GRADES), ROWS, ROWS, labeled=(ROWS, GRADES), metric=log_loss)


def test_a_wrapper_without_classes_shows_their_order_by_its_predictions():
    inner = LogisticRegression().fit(ROWS, GRADES > 1)

    class Wrapper:
        predict_proba = inner.predict_proba

        def predict(self, rows):
            return np.where(inner.predict(rows), "fraud", "ok")

    assert sw.adapt(Wrapper(), ROWS, ROWS).classes_.tolist() == ["ok", "fraud"]


def test_labels_that_contradict_named_classes_are_refused():
    with pytest.raises(sw.SourcewardError, match=r"Check that they are coded.*`force=True`"):
        sw.adapt(trees(GRADES > 0), ROWS, ROWS, labeled=(ROWS, GRADES == 0))


def test_classes_that_are_digits_as_text():
    y = np.where(GRADES > 0, "1", "0")
    assert sw.adapt(trees(y), ROWS, ROWS, labeled=(ROWS, y)).evidence.before > 0.9


def test_margins_of_several_labels():
    model = RidgeClassifier().fit(ROWS, (np.c_[ROWS, ROWS.a + ROWS.b] > 0).astype(int))
    assert_array_equal(sw.adapt(model, ROWS, ROWS).predict(ROWS), model.predict(ROWS))

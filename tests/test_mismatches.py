"""Models, labels and settings that do not belong together."""

import itertools
import os

import lightgbm
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import xgboost
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import FixedThresholdClassifier
from sklearn.multioutput import MultiOutputClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

import sourceward as sw
from tests.support import LIBRARIES, NUMBERS, make_domains

SOURCE, Y_SOURCE, TARGET, CLEAN, Y, MODEL = make_domains()
NAMED = TARGET[:300].set_axis([f"row {at}" for at in range(300)])
TRUTH = pd.Series(Y[:300], NAMED.index)


def test_labels_weights_and_groups_are_paired_by_index():
    weights = pd.Series(np.linspace(0.5, 2, 300), NAMED.index)
    groups = pd.Series(np.arange(300) // 3, NAMED.index)
    shuffled = (
        each.sample(frac=1, random_state=at) for at, each in enumerate([TRUTH, weights, groups])
    )
    results = []
    for y, w, g in ([each.to_numpy() for each in (TRUTH, weights, groups)], shuffled):
        adapted = sw.adapt(MODEL, SOURCE, TARGET, labeled=(NAMED, y), sample_weight=w, groups=g)
        evaluation = adapted.evaluate(NAMED, y, by=g % 2, sample_weight=w).to_dict()
        trained = sw.FeatureAbsenceClassifier().fit(NAMED, y, sample_weight=w).coef_.tolist()
        counted = sw.profile(NAMED, sample_weight=w)._content["plan"].weights.tolist()
        results.append(
            (adapted.evidence.gain, adapted.score(NAMED, y, w), evaluation, trained, counted)
        )
    assert results[0] == results[1]


def test_labels_of_a_whole_table_serve_some_of_its_rows():
    adapted, some = sw.adapt(MODEL, SOURCE, TARGET), TARGET.sample(400, random_state=0)
    assert adapted.score(some, pd.Series(Y)) == adapted.score(some, Y[some.index])


@pytest.mark.parametrize(
    ("rows", "y"),
    [
        (TARGET[:300].sort_values("age"), pd.Series(Y[:300])),
        (TARGET[300:600], pd.Series(Y[300:600])),
        (NAMED.reset_index(drop=True), TRUTH),
        (NAMED.set_axis(np.arange(300) // 2), pd.Series(Y[:300], np.arange(300)[::-1] // 2)),
    ],
    ids=["sorted or reset", "labels reset", "rows reset", "repeated"],
)
def test_an_index_that_leaves_the_pairing_in_doubt_is_refused(rows, y):
    with pytest.raises(sw.SourcewardError, match=r"index of the labels.*\.to_numpy\(\)"):
        sw.adapt(MODEL, SOURCE, TARGET, labeled=(rows, y))
    with pytest.raises(sw.SourcewardError, match="index of the source's labels"):
        sw.adapt(MODEL, rows, TARGET, source_labels=y)


@pytest.mark.parametrize(
    "y", [np.where(Y[:300] > 0, 1, np.nan), pd.array([None, *Y[1:300]], "Int64")]
)
def test_missing_labels_are_counted_and_the_way_out_is_named(y):
    with pytest.raises(
        sw.SourcewardError, match=r"of the 300 labels are missing. Give only the rows"
    ):
        sw.adapt(MODEL, SOURCE, TARGET, labeled=(NAMED, y))


def test_labels_are_checked_against_the_repaired_model():
    """On the rows as they arrive, this model has nothing to say either way."""

    def warm(rows):
        return np.where(rows.temp > 40, 0.9, 1 / (1 + np.exp((21 - rows.temp) / 3)))

    with pytest.raises(sw.SourcewardError, match="labels contradict the model"):
        sw.adapt(warm, SOURCE, TARGET, labeled=(TARGET, 1 - Y))
    with pytest.raises(sw.SourcewardError, match="labels contradict the model"):
        sw.adapt(warm, SOURCE, TARGET).evaluate(TARGET, 1 - Y)
    with pytest.raises(sw.SourcewardError, match="fall as its answers rise"):
        sw.adapt(
            lambda rows: rows.temp * 2, SOURCE, TARGET, labeled=(TARGET, -CLEAN.temp), metric="r2"
        )
    assert sw.adapt(warm, SOURCE, TARGET, labeled=(TARGET, 1 - Y), force=True).evidence.gain > 0


def test_labels_that_are_turned_only_in_part_are_refused():
    rows = pd.DataFrame(np.random.default_rng(0).normal(size=(800, 2)), columns=["a", "b"])
    z = 2 * rows.a + np.random.default_rng(1).normal(size=800)
    grades, flags = np.digitize(z, [-1, 1]), np.c_[z > 0, rows.b > 0].astype(int)
    graded = LogisticRegression().fit(rows, grades)
    flagged = MultiOutputClassifier(LogisticRegression()).fit(rows, flags)
    for model, y in ((graded, np.array([1, 0, 2])[grades]), (flagged, flags ^ [0, 1])):
        with pytest.raises(sw.SourcewardError, match="contradict the model"):
            sw.adapt(model, rows, rows, labeled=(rows, y))
    # Grades that have all moved up are a shift, which is there to be corrected.
    assert sw.adapt(graded, rows, rows, labeled=(rows, np.digitize(z, [-3, -1]))).changes_output


def test_classes_that_drift_has_confused_are_not_taken_to_have_changed_places():
    """Most of class 2 is taken for 1, but only some of class 1 for 2."""
    y = np.repeat([0, 1, 2], 300)
    taken_for = np.r_[[0] * 425, [1] * 55, [2] * 120, [1] * 280, [0] * 20]
    rows = pd.DataFrame({"taken_for": taken_for * 1.0})

    def model(rows):
        return np.eye(3)[rows.taken_for.round().clip(0, 2).astype(int)] * 0.85 + 0.05

    assert sw.adapt(model, rows, rows, labeled=(rows, y)).evidence.n_labels == 900


def test_one_site_whose_labels_are_coded_the_other_way_is_named():
    rows = CLEAN.assign(site=np.array(["north", "south", "west", "east"])[CLEAN.index % 4])
    with pytest.raises(sw.SourcewardError, match="labels of site 'west' contradict"):
        sw.adapt(
            MODEL, SOURCE, rows, by="site", labeled=(rows, np.where(rows.site == "west", 1 - Y, Y))
        )


def encoding(handle_unknown):
    encoder = OneHotEncoder(handle_unknown=handle_unknown)
    columns = make_column_transformer((encoder, ["plan"]), remainder="passthrough")
    return make_pipeline(columns, LogisticRegression(max_iter=500))


def coded(rows, dtype="category"):
    return rows.assign(plan=rows.plan.mask(rows.index % 9 == 0).astype(dtype))


def answer_of(model, rows):
    try:
        return model.predict_proba(rows).tolist()
    except ValueError:
        return "an error"


@pytest.mark.parametrize(
    ("model", "refuses"),
    [
        (encoding("ignore"), False),
        (encoding("error"), True),
        (lightgbm.LGBMClassifier(n_estimators=5, verbose=-1), False),
        (xgboost.XGBClassifier(n_estimators=5, enable_categorical=True), True),
    ],
    ids=["lenient encoder", "strict encoder", "LightGBM", "XGBoost"],
)
def test_a_new_level_gets_the_models_own_answer_or_error(model, refuses):
    model.fit(coded(SOURCE), Y_SOURCE | (SOURCE.index % 9 == 0))
    adapted = sw.adapt(model, coded(SOURCE), coded(CLEAN))
    rows = CLEAN[:20].assign(plan=pd.Categorical(["zinc", "pro"] * 10))
    assert (answer_of(model, rows) == "an error") == refuses
    assert answer_of(adapted, rows) == answer_of(model, rows)
    assert answer_of(adapted, rows.iloc[0].to_dict()) == answer_of(model, rows[:1])


@pytest.mark.parametrize("code", [300, 2.5])
def test_a_new_code_that_the_sources_integers_cannot_hold_reaches_the_model(code):
    source = pd.DataFrame({"branch": np.arange(200, dtype=np.int8) % 4})
    adapted = sw.adapt(lambda rows: rows.branch + 0.25, source, source, categorical=["branch"])
    assert adapted.predict(pd.DataFrame({"branch": [1, code]})).tolist() == [1.25, code + 0.25]
    with pytest.raises(sw.SourcewardError, match=r"'branch' is of type int8.*cannot hold 'main'"):
        adapted.predict(pd.DataFrame({"branch": ["1", "main"]}))


@pytest.mark.parametrize("labeled", [False, True])
def test_a_model_that_refuses_the_broken_rows_is_adapted_all_the_same(labeled):
    model = encoding("error").fit(SOURCE, Y_SOURCE)
    target = CLEAN.assign(plan=CLEAN.plan.map({"basic": "B", "plus": "PL", "pro": "PR"}))
    adapted = sw.adapt(model, SOURCE, target, labeled=(target, Y) if labeled else None)
    assert adapted.transform(target).plan.tolist() == CLEAN.plan.tolist()
    assert (
        np.corrcoef(adapted.predict_proba(target)[:, 1], model.predict_proba(CLEAN)[:, 1])[0, 1]
        > 0.98
    )
    assert any("raised ValueError on some rows" in note for note in adapted.notes)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
def test_an_mlflow_signature_gives_the_types(tmp_path):
    os.environ.update(MLFLOW_DISABLE_TELEMETRY="true")
    from mlflow import models, pyfunc

    class Model(pyfunc.PythonModel):
        def predict(self, context, model_input, params=None):
            return (model_input.age + model_input.temp).to_numpy()

    def typed(rows):
        return rows[["age", "temp"]].round().astype({"age": "int32"})

    signature = models.infer_signature(typed(SOURCE))
    pyfunc.save_model(
        tmp_path / "m", python_model=Model(), signature=signature, pip_requirements=[]
    )
    model, target = pyfunc.load_model(tmp_path / "m"), typed(CLEAN).eval("age = age * 2.54")
    typed(SOURCE).astype(int).assign(id=1).to_csv(tmp_path / "source.csv", index=False)
    adapted = sw.adapt(model, tmp_path / "source.csv", target)
    assert_array_equal(adapted.predict(target), model.predict(typed(CLEAN)))


@pytest.mark.parametrize("error", [TimeoutError, RuntimeError])
@pytest.mark.parametrize("labeled", [None, (TARGET[:200], Y[:200])], ids=["no labels", "labels"])
def test_an_error_of_the_model_stops_the_fit_whichever_call_it_is_in(error, labeled):
    def failing_at(turn, calls):
        def model(rows):
            if next(calls) == turn:
                raise error("the vendor is down")
            return 1 / (1 + np.exp((21 - rows.temp.to_numpy()) / 3))

        return model

    source, target, calls = SOURCE[:300], TARGET[:300], itertools.count()
    sw.adapt(failing_at(None, calls), source, target, labeled=labeled)
    for turn in range(next(calls)):
        with pytest.raises(sw.SourcewardError, match="the vendor is down"):
            sw.adapt(failing_at(turn, itertools.count()), source, target, labeled=labeled)


def test_a_model_that_refuses_some_made_up_rows_is_known_by_the_others(tmp_path):
    def checking(factor):
        def model(rows):
            if (rows.low > rows.high).any():
                raise ValueError("low is above high")
            return factor * rows.high

        return model

    rows = pd.DataFrame({"low": SOURCE.temp, "high": SOURCE.temp + 1})
    sw.adapt(checking(1), rows, rows).save(path := tmp_path / "a.json")
    assert_allclose(sw.load(path, checking(1)).predict(rows), rows.high)
    with pytest.raises(sw.SourcewardError, match="not the model"):
        sw.load(path, checking(2))


def test_a_threshold_around_a_fitted_model_is_read():
    model = FixedThresholdClassifier(
        LogisticRegression().fit(SOURCE[NUMBERS], Y_SOURCE), threshold=0.2
    )
    adapted = sw.adapt(model, SOURCE, TARGET, align_scores=True)
    assert_array_equal(adapted.predict(TARGET), adapted.predict_proba(TARGET)[:, 1] >= 0.2)


@pytest.mark.parametrize("model", [None, MODEL], ids=["no model", "a model"])
@pytest.mark.parametrize(
    "setting",
    [{"task": "ranking"}, {"metric": "auc"}, {"inputs_only": "no"}, {"ignore": ["agee"]}],
    ids=str,
)
def test_a_value_that_does_not_exist_is_an_error(model, setting):
    with pytest.raises(sw.SourcewardError, match=r"ranking|auc|'no'|agee"):
        sw.adapt(model, SOURCE, CLEAN, **setting)


@pytest.mark.parametrize(
    ("model", "setting"),
    [
        (None, {"threshold": 0.3}),
        (None, {"classes": ["a", "b"]}),
        (None, {"task": "binary"}),
        (MODEL, {"metric": "roc_auc"}),
        (MODEL, {"max_calls": 2}),
        (MODEL, {"source_labels": np.arange(len(SOURCE)) % 2}),
        (MODEL, {"p": 2}),
        (MODEL, {"tails": "linear"}),
        (MODEL, {"unseen": "error"}),
        (MODEL, {"costs": {"plan": lambda a, b: a != b}}),
        (MODEL, {"block_output": "mean"}),
    ],
    ids=lambda value: next(iter(value)) if isinstance(value, dict) else "",
)
def test_a_setting_that_had_no_effect_is_named(model, setting):
    (note,) = sw.adapt(model, SOURCE, TARGET, **setting).notes
    assert note.startswith(f"`{next(iter(setting))}=` had no effect")


def test_settings_that_had_an_effect_are_not_named():
    settings = {"p": 2, "tails": "linear", "unseen": "error", "metric": "roc_auc", "max_calls": 2}
    adapted = sw.adapt(MODEL, SOURCE, TARGET, strategy="all", labeled=(TARGET, Y), **settings)
    assert not [note for note in adapted.notes if "no effect" in note]


def test_no_output_replaces_an_input_or_a_file_of_another_kind(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("source", "target", "other"):
        SOURCE.to_csv(f"{name}.csv", index=False)
    profile = sw.profile("source.csv")
    profile.save("profile.json")
    adapted = sw.adapt(None, "profile.json", sw.TableFile("target.csv"))
    adapted.save("adapter.json")
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    for write, paths in [
        (adapted.save, ["target.csv", "profile.json", "other.csv"]),
        (sw.load("adapter.json").save, ["target.csv", "profile.json"]),
        (adapted.report, ["profile.json", "adapter.json"]),
        (profile.save, ["source.csv", "adapter.json"]),
        (lambda path: adapted.transform_file("other.csv", path), ["target.csv"]),
    ]:
        for path in paths:
            with pytest.raises(sw.SourcewardError, match="Choose another"):
                write(path)
    adapted.save("adapter.json")
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


@pytest.mark.parametrize("library", LIBRARIES)
def test_long_integers_reach_the_model_whole_beside_missing_cells(library):
    ids = [None, *(2**60 + 1009 * at + 1 for at in range(99))]
    rows = LIBRARIES[library](pd.DataFrame({"id": pd.array(ids, "Int64")}))

    def last_digit(given):
        return np.array([(id or 0) % 10 + 0.5 for id in pa.table(given)["id"].to_pylist()])

    adapted = sw.adapt(last_digit, rows, rows)
    assert_array_equal(adapted.predict(rows), last_digit(rows))
    assert_array_equal(adapted.predict([{"id": id} for id in ids]), last_digit(rows))
    assert_array_equal(adapted.predict({"id": ids[1]}), last_digit(rows)[1:2])


def test_a_site_in_another_spelling_is_refused():
    source = pd.DataFrame({"x": np.random.default_rng(0).normal(50, 5, 600)})
    target = source.assign(site=np.repeat(["North", "South"], 300))
    target.loc[:299, "x"] *= 1000
    adapted = sw.adapt(None, source, target, by="site")
    with pytest.raises(sw.SourcewardError, match="'NORTH', which was spelled 'North'"):
        adapted.transform(target.assign(site=target.site.str.upper()))


def test_a_recode_to_another_spelling_of_a_source_level_is_refused():
    source = pd.DataFrame({"colour": ["red", "blue"] * 300})
    repairs = {"colour": sw.repairs.Recode({"rouge": "Red"})}
    with pytest.raises(sw.SourcewardError, match="'Red', which the source spells 'red'"):
        sw.adapt(None, source, source.replace("red", "rouge"), repairs=repairs)

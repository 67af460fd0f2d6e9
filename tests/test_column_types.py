"""A model gets its columns by the right names and in the right types, however rows arrive."""

import lightgbm
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import FixedThresholdClassifier, GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

import sourceward as sw

RANDOM = np.random.default_rng(0)
ROWS = pd.DataFrame(RANDOM.normal(size=(300, 2)), columns=["a", "b"]).assign(
    code=RANDOM.choice(["1", "2", "10"], 300)
)
Y = ROWS.a - ROWS.b + 2 * (ROWS.code == "2") > 0


def encoding():
    columns = make_column_transformer((OneHotEncoder(), ["code"]), remainder="passthrough")
    return make_pipeline(columns, LogisticRegression())


def trees():
    return lightgbm.LGBMClassifier(n_estimators=5, verbose=-1, n_jobs=1)


def scored_from_csv(model, source, folder, rows=ROWS):
    rows.to_csv(path := folder / "rows.csv", index=False)
    sw.adapt(model, source(path), path).predict_file(path, folder / "out.csv")
    return pd.read_csv(folder / "out.csv").probability


WRAPPERS = {
    "search": lambda model: GridSearchCV(model, {}, cv=2),
    "calibration": lambda model: CalibratedClassifierCV(model, cv=2),
    "threshold": lambda model: FixedThresholdClassifier(model, threshold=0.3),
    "pipeline": make_pipeline,
}


@pytest.mark.parametrize("wrapper", WRAPPERS)
@pytest.mark.parametrize(("inner", "dtype"), [(encoding, object), (trees, "category")])
def test_types_are_found_inside_wrappers(tmp_path, wrapper, inner, dtype):
    rows = ROWS.astype({"code": dtype})
    model = WRAPPERS[wrapper](inner()).fit(rows, Y)
    assert_allclose(scored_from_csv(model, str, tmp_path), model.predict_proba(rows)[:, 1])


def test_a_profile_of_a_file_takes_the_models_types(tmp_path):
    model = encoding().fit(ROWS, Y)
    assert_allclose(scored_from_csv(model, sw.profile, tmp_path), model.predict_proba(ROWS)[:, 1])


def test_an_ordered_category_of_a_booster_is_read_from_text(tmp_path):
    rows = ROWS.astype({"code": pd.CategoricalDtype(["10", "2", "1"], ordered=True)})
    model = trees().fit(rows, Y)
    found = scored_from_csv(model.booster_, str, tmp_path)
    assert_allclose(found, model.predict_proba(rows)[:, 1])


@pytest.mark.filterwarnings("ignore:X does not have valid feature names")
def test_an_arrays_columns_take_the_models_names():
    rows = ROWS[["a", "b"]]
    model = LogisticRegression().fit(rows, Y)
    adapted = sw.adapt(model, rows.to_numpy(), rows)
    assert_allclose(adapted.predict_proba(ROWS[["code", "b", "a"]]), model.predict_proba(rows))
    assert_allclose(adapted.predict_proba({"b": 1, "a": 2}), model.predict_proba([[2, 1]]))
    assert adapted.transform({"b": 1, "a": 2}) == {"b": 1, "a": 2}


def test_a_dict_is_never_matched_by_position():
    rows = ROWS[["a", "b"]].to_numpy()
    with pytest.raises(sw.SourcewardError, match="No column 0, 1"):
        sw.adapt(lambda rows: rows[:, 0], rows, rows).predict({"b": 1, "a": 2})


def test_a_feature_that_also_groups_the_labels_stays_a_feature():
    rows = ROWS[["a", "b"]].round(1)
    adapted = sw.adapt(lambda r: r.sum(axis=1), rows, rows, labeled=(rows, rows.a), groups="b")
    assert set(adapted.reasons) == {"a", "b"}


def hours(zone):
    times = pd.DataFrame({"at": pd.date_range("2024-01-01", periods=60, freq="h", tz=zone)})
    return times, sw.adapt(lambda rows: rows["at"].dt.hour + 0.5, times, times)


@pytest.mark.parametrize("zone", ["America/New_York", "+02:00"])
def test_times_reach_the_model_in_the_sources_zone(zone, tmp_path):
    times, adapted = hours(zone)
    times.to_csv(tmp_path / "rows.csv", index=False)
    adapted.predict_file(tmp_path / "rows.csv", tmp_path / "out.csv")
    assert_allclose(pd.read_csv(tmp_path / "out.csv").prediction, times["at"].dt.hour + 0.5)
    with pytest.raises(sw.SourcewardError, match="names no zone"):
        adapted.predict(times.assign(at=times["at"].dt.tz_localize(None)))


def test_numbers_are_not_taken_for_times():
    with pytest.raises(sw.SourcewardError, match=r"'at' holds times.*unit is unknown"):
        hours(None)[1].predict(pd.DataFrame({"at": [1704067200000]}))


def test_durations_are_read_from_text(tmp_path):
    waits = pd.DataFrame({"wait": pd.to_timedelta(np.arange(60), unit="h")})
    waits.to_csv(tmp_path / "rows.csv", index=False)
    adapted = sw.adapt(lambda rows: rows.wait.dt.total_seconds(), waits, waits, task="regression")
    adapted.predict_file(tmp_path / "rows.csv", tmp_path / "out.csv")
    assert_allclose(pd.read_csv(tmp_path / "out.csv").prediction, np.arange(60) * 3600)


def test_times_that_the_sources_unit_cannot_hold_are_not_cut():
    waits = pd.DataFrame({"wait": np.arange(60).astype("timedelta64[s]")})
    adapted = sw.adapt(lambda rows: rows.wait.dt.total_seconds(), waits, waits, task="regression")
    assert adapted.predict(pd.DataFrame({"wait": [np.timedelta64(1500, "ms")]})) == 1.5


def test_a_booster_gets_its_own_column_among_names_that_it_alters_alike():
    rows = ROWS[["a", "b"]].set_axis(["debt income", "debt/income"], axis=1)
    model = trees().fit(rows[["debt income"]], Y)
    expected = model.predict_proba(rows[["debt income"]])
    assert_allclose(sw.adapt(model, rows, rows).predict_proba(rows), expected)

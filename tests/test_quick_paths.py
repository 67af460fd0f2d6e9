"""The quick ways of scoring give just what the usual one does."""

import duckdb
import lightgbm
import numpy as np
import pandas as pd
import pytest
import xgboost
from numpy.testing import assert_allclose, assert_array_equal

import sourceward as sw
from sourceward.repairs import Convert, Fill, Missing
from tests.feeds import loans
from tests.site_cases import true_logits
from tests.support import outcomes


def typed(rows):
    return rows.astype({"job": "category", "used": "float32", "rating": "int16"})


SOURCE, TARGET = typed(loans(600, 0)), typed(loans(600, 1)).eval("savings = savings * 2")
Y_SOURCE, Y_TARGET = (
    outcomes((650 - SOURCE.score) / 30),
    outcomes(true_logits(TARGET.assign(site=""))),
)
ROWS = loans(40, 2).assign(
    job=lambda rows: rows.job.mask(rows.index % 7 == 0),
    age=lambda rows: rows.age.mask(rows.index % 5 == 0).mask(rows.index == 2, 1e9),
)
SETTINGS = {"n_estimators": 15, "n_jobs": 1}
MODELS = {
    "LightGBM": lambda y: lightgbm.LGBMClassifier(verbose=-1, **SETTINGS).fit(SOURCE, y),
    "XGBoost": lambda y: xgboost.XGBClassifier(enable_categorical=True, **SETTINGS).fit(SOURCE, y),
}


@pytest.mark.parametrize("library", MODELS)
@pytest.mark.parametrize("classes", [2, 3])
def test_a_booster_called_on_a_matrix_answers_as_on_a_frame(library, classes, tmp_path):
    model = MODELS[library](Y_SOURCE + (classes - 2) * (SOURCE.job == "clerk"))
    sw.adapt(model, SOURCE, SOURCE).save(tmp_path / "a.json")
    adapted = sw.load(tmp_path / "a.json", model)
    assert adapted._box.shortcut is not None
    known = ROWS.astype(SOURCE.dtypes)
    assert_array_equal(adapted.predict_proba(ROWS), model.predict_proba(known))


def test_a_subclass_is_called_as_it_is():
    class Capped(lightgbm.LGBMRegressor):
        def predict(self, rows):
            return np.where(rows.age > 1000, -1, super().predict(rows))

    model = Capped(verbose=-1, **SETTINGS).fit(SOURCE, SOURCE.score)
    assert sw.adapt(model, SOURCE, SOURCE).predict(ROWS)[2] == -1


@pytest.mark.parametrize("library", MODELS)
def test_a_dict_and_a_one_row_frame_are_corrected_as_in_a_batch(library):
    adapted = sw.adapt(MODELS[library](Y_SOURCE), SOURCE, TARGET, labeled=(TARGET, Y_TARGET))
    assert adapted.summary()["correction"]["terms"]
    batch = adapted.predict_proba(ROWS)
    for at, row in enumerate(ROWS.to_dict("records")):
        for one in (row, ROWS[at : at + 1]):
            assert_allclose(adapted.predict_proba(one)[0], batch[at], rtol=1e-13)


@pytest.mark.parametrize("unseen", ["keep", "missing", "most_frequent"])
def test_a_dict_draws_the_levels_that_its_row_does_in_a_batch(unseen):
    target = TARGET.assign(job=TARGET.job.mask(TARGET.index % 3 == 0, "clerk"))
    repairs = {"savings": Convert(0.5), "age": Fill()}
    model = MODELS["LightGBM"](Y_SOURCE * (SOURCE.job != "clerk"))
    settings = {"strategy": "all", "columns": ["job"], "max_calls": 3, "unseen": unseen}
    adapted = sw.adapt(model, SOURCE, target, repairs=repairs, **settings)
    assert adapted.model_calls > 1
    rows = ROWS.assign(job=ROWS.job.mask(ROWS.index == 1, "pilot"))
    singly = [adapted.predict_proba(row)[0] for row in rows.to_dict("records")]
    assert_array_equal(singly, adapted.predict_proba(rows))


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_float32s_code_is_known_once_it_is_widened(dtype):
    source = pd.DataFrame({"w": np.arange(300) / 7}).astype(dtype)
    target = source.astype("float32").mask(source.w < 5, np.float32(-99.9))
    adapted = sw.adapt(
        lambda rows: rows.w.fillna(1.0), source, target, repairs={"w": Missing(-99.9)}
    )
    row, wide = target.to_dict("records")[0], target[:1].astype(float)
    assert [adapted.predict(one)[0] for one in (target[:1], wide, row, [row])] == [1] * 4
    assert adapted.transform(row) == {"w": None}
    assert duckdb.connect().register("t", wide).sql(adapted.to_sql("t")).fetchall() == [(None,)]


def test_a_dict_in_a_list_is_matched_as_it_is_alone():
    adapted = sw.adapt(MODELS["LightGBM"](Y_SOURCE), SOURCE, TARGET)
    row = ROWS.to_dict("records")[1]
    shouted = {name.upper(): cell for name, cell in row.items()} | {"id": 7}
    assert_array_equal(adapted.predict_proba([row, shouted]), adapted.predict_proba([row, row]))
    misspelt = {name.replace("score", "scor"): cell for name, cell in row.items()}
    with pytest.raises(sw.SourcewardError, match=r"'score' in the dict at place 1.*'scor'"):
        adapted.predict_proba([row, misspelt])

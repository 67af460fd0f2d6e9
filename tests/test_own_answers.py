"""An adapter that changes nothing gives the model's own answers, by every path."""

import pandas as pd
import pytest

import sourceward as sw
from sourceward._models.loading import load_model
from tests.model_grid import MAKERS, assert_own_columns, assert_same, model_named

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore:Attribute `prob")


@pytest.mark.parametrize("source", ["frame", "csv"])
@pytest.mark.parametrize("form", ["live", "saved"])
@pytest.mark.parametrize("name", MAKERS)
def test_an_adapter_that_changes_nothing_gives_the_models_own_answers(name, form, source, tmp_path):
    model = model_named(name)
    rows, given, csv = model.rows, model.live, tmp_path / "rows.csv"
    rows.to_csv(csv, index=False)
    if form == "saved":
        model.save(path := tmp_path / f"model{model.suffix}")
        given = load_model(str(path), trusted=model.suffix == ".joblib")
    # Half of the rows are first seen when they are served.
    rows[:200].to_csv(tmp_path / "source.csv", index=False)
    domain = rows[:200] if source == "frame" else tmp_path / "source.csv"
    sw.adapt(given, domain, domain).save(tmp_path / "a.json")
    adapted = sw.load(tmp_path / "a.json", model=given)
    assert adapted.adapted_columns == []

    adapted.predict_file(csv, tmp_path / "out.parquet")
    assert_own_columns(pd.read_parquet(tmp_path / "out.parquet"), model, rows)
    methods = ["predict_proba"] if hasattr(adapted, "predict_proba") else []
    methods += (
        [] if type(given).__name__ == "Booster" and hasattr(adapted, "classes_") else ["predict"]
    )
    for method in methods:
        expected = getattr(model.oracle, method)(rows)
        assert_same(getattr(adapted, method)(rows), expected)
        assert_same(getattr(adapted, method)(rows.to_dict("records")[-1]), expected[-1:])


@pytest.mark.parametrize("name", [name for name in MAKERS if name.endswith(("binary", "poisson"))])
def test_an_adapter_of_a_live_model_serves_its_saved_file(name, tmp_path):
    model = model_named(name)
    model.save(path := tmp_path / f"model{model.suffix}")
    sw.adapt(model.live, model.rows, model.rows).save(tmp_path / "a.json")
    model.rows.to_parquet(tmp_path / "rows.parquet")
    adapted = sw.load(tmp_path / "a.json", model=load_model(str(path), trusted=False))
    adapted.predict_file(tmp_path / "rows.parquet", tmp_path / "out.parquet")
    assert_own_columns(pd.read_parquet(tmp_path / "out.parquet"), model, model.rows)

"""Declared repairs: what they mean for the rest of a fit, and the mistakes in them."""

import re
from pathlib import Path

import duckdb
import lightgbm
import numpy as np
import onnxruntime
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from skl2onnx import to_onnx
from sklearn.linear_model import LinearRegression
from sklearn.metrics import average_precision_score, roc_auc_score

import sourceward as sw
from sourceward.repairs import Convert, Fill, From, Keep, Missing, Recode, Transport
from tests.step_cases import CASES, CLEAN, SOME, SOURCE, assert_same_rows, fitted, patients, risk

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")


def test_auto_goes_on_with_the_other_columns_and_the_report_tells_them_apart():
    target = CLEAN.assign(weight=CLEAN.weight * 100, cm=CLEAN.height / 100).drop(columns="height")
    declared = [From("cm"), Convert(100, whole=True)]
    adapted = sw.adapt(risk, SOURCE, target, repairs={"height": declared})
    assert adapted.repairs == {"height": declared, "weight": [Convert(0.01)]}
    assert adapted.reasons["height"] == "declared: read from 'cm'; times 100, rounded"
    columns = {column["name"]: column for column in adapted.summary()["columns"]}
    assert [name for name in columns if columns[name]["declared"]] == ["height"]
    assert columns["height"]["effect"] > 0.1
    assert list(adapted.transform(target)) == ["weight", "sex", "ward", "smoker", "height"]


def test_auto_sees_a_declared_column_as_repaired():
    """Both moved together, so only once one is put right does the other stand out."""
    source, clean = (patients(3000, seed)[["weight", "height"]] for seed in (0, 1))
    target = clean.assign(weight=clean.weight + 30, height=clean.height + 20)

    def chance_that_height_is_broken(repairs):
        columns = sw.adapt(None, source, target, repairs=repairs).summary()["columns"]
        return next(column["broken"] for column in columns if column["name"] == "height")

    declared = {"weight": Convert(offset=-30)}
    assert chance_that_height_is_broken(declared) > 10 * chance_that_height_is_broken(None)


def test_one_of_autos_decisions_can_be_overruled_and_the_rest_kept():
    first, target = fitted("found")
    second = sw.adapt(risk, SOURCE, target, repairs=first.repairs | {"weight": Keep()})
    assert second.adapted_columns == ["ward"]
    assert second.repairs["weight"] == [Keep()]
    assert_same_rows(second.transform(target), CLEAN.assign(weight=target.weight))


def test_the_maps_of_any_strategy_are_made_again_from_its_repairs():
    target = CASES["transported"].change(CLEAN)
    first = sw.adapt(None, SOURCE, target, strategy="all")
    assert first.repairs["ward"] == [Transport()]
    again = sw.adapt(None, SOURCE, target, repairs=first.repairs)
    assert_same_rows(again.transform(target), first.transform(target))


@pytest.mark.parametrize("strategy", ["auto", "all", "greedy"])
@pytest.mark.parametrize(
    "name", ["chained", "absent columns filled", "transported", "words for numbers"]
)
def test_labels_are_learned_from_on_top_of_the_repairs(name, strategy, tmp_path):
    clean = patients(300, 1)
    target = CASES[name].change(clean)
    y = np.random.default_rng(0).random(300) < risk(clean.assign(sex=3 * clean.sex - 2))
    settings = {"repairs": CASES[name].repairs, "labeled": (target, y), "strategy": strategy}
    adapted = sw.adapt(risk, SOURCE, target, **settings)
    adapted.save(tmp_path / "a.json")
    scores = sw.load(tmp_path / "a.json", model=risk).predict_proba(target)[:, 1]
    assert adapted.evidence.after == pytest.approx(average_precision_score(y, scores), abs=0.05)
    assert all(adapted.reasons[column].startswith("declared") for column in CASES[name].repairs)


def test_a_wrong_repair_is_pointed_out_and_counts_against_the_gain():
    y = np.random.default_rng(0).random(300) < risk(CLEAN)
    repairs = {"weight": Convert(-1, 100)}
    adapted = sw.adapt(
        risk, SOURCE, CLEAN, repairs=repairs, labeled=(CLEAN, y), inputs_only=True, force=True
    )
    assert adapted.evidence.before == pytest.approx(average_precision_score(y, risk(CLEAN)))
    assert "The adapted model is worse" in adapted.evidence.statement
    assert "moves it away from the source" in adapted.notes[-1]


def test_a_declared_conversion_of_a_feed_that_was_fixed_is_harmful():
    adapted = sw.adapt(
        None, SOURCE, CLEAN.assign(weight=CLEAN.weight * 2), repairs={"weight": Convert(0.5)}
    )
    assert adapted.check(CLEAN).status == "harmful"


def test_fill_predicts_from_the_other_columns_once_those_are_repaired():
    adapted, target = fitted("gaps filled")
    filled = adapted.transform(target)
    assert filled.height[~SOME].tolist() == CLEAN.height[~SOME].tolist()
    assert (filled.height % 1 == 0).all()
    # The noise in height has a deviation of 3, and the column itself one of 8.5.
    assert (filled.height - CLEAN.height)[SOME].std() < 4
    assert (filled.ward == CLEAN.ward)[SOME].mean() > 0.75
    assert re.search(r"explain 8\d% of its variance", adapted.reasons["height"])


def test_fill_gives_a_typical_value_and_says_why():
    target = CLEAN.drop(columns=["weight", "smoker"])
    repairs = {"weight": Fill(), "smoker": Fill()}
    from_profile = sw.adapt(None, sw.profile(SOURCE), sw.profile(target), repairs=repairs)
    assert from_profile.transform(target).weight.unique() == pytest.approx(
        [SOURCE.weight.median()], abs=0.1
    )
    assert "typical value" in from_profile.reasons["weight"]
    assert "too few source rows" in from_profile.reasons["weight"]
    from_rows = sw.adapt(None, SOURCE, target, repairs=repairs)
    assert "'False', since no other column predicts it" in from_rows.reasons["smoker"]
    with pytest.raises(sw.SourcewardError, match="absent in fitting"):
        from_rows.transform(CLEAN)


def test_arrays_are_repaired_by_place():
    source, clean = (rows[["weight", "height"]].to_numpy() for rows in (SOURCE, CLEAN))
    target = clean[:, ::-1] * [1, 2]
    adapted = sw.adapt(None, source, target, repairs={0: [From(1), Convert(0.5)], 1: From(0)})
    assert_allclose(adapted.transform(target), clean)


def test_repairs_are_joined_in_front_of_an_onnx_model():
    columns = ["weight", "height"]
    model = LinearRegression().fit(SOURCE[columns], SOURCE.sex)
    target = pd.DataFrame({"cm": CLEAN.height * 1.0})
    adapted = sw.adapt(model, SOURCE, target, repairs={"weight": Fill(), "height": From("cm")})
    joined = adapted.to_onnx(to_onnx(model, np.zeros((1, 2), np.float32)))
    session = onnxruntime.InferenceSession(joined.SerializeToString())
    (found,) = session.run(None, {"X": target.to_numpy(np.float32)})
    assert_allclose(found.ravel(), adapted.predict(target), atol=1e-4)


@pytest.mark.parametrize(
    ("repairs", "message"),
    [
        ({"wieght": Keep()}, "No column 'wieght'.*Did you mean 'weight'"),
        ({"weight": From("WT")}, "No column 'WT' in the target"),
        ({"weight": np.log}, "not one. Use those of sourceward.repairs"),
        ({"weight": Fill}, r"Write Fill\(...\)"),
        ([Keep()], "must be a dict"),
        ({"ward": Convert(2)}, "Convert does not apply to 'ward', which holds levels"),
        ({"weight": [Keep(), Convert(2)]}, "both kept as it is and repaired"),
        ({"weight": [Fill(), Convert(2)]}, r"Convert\(scale=2.0\) cannot follow Fill\(\)"),
        ({"weight": [Convert(2), From("height")]}, "From comes first"),
        ({"weight": [Transport(), Transport()]}, "each once"),
        ({"weight": From("height")}, "'height' would feed both 'weight' and 'height'"),
        ({"sex": Recode({1: "male"})}, "'sex' is of type int64.*'male'"),
        ({"smoker": [Missing(True), Transport()]}, "cannot be transported: constant in the target"),
    ],
    ids=str,
)
def test_a_mistake_in_the_repairs_is_named(repairs, message):
    with pytest.raises(sw.SourcewardError, match=message):
        sw.adapt(risk, SOURCE, CLEAN.assign(id=1), repairs=repairs)


@pytest.mark.parametrize(
    "make",
    [
        lambda: Convert(0),
        lambda: Convert("2"),
        lambda: Convert(offset=np.nan),
        lambda: Recode({}),
        lambda: Recode({1: 0, "1": 1}),
        lambda: Recode({None: 0}),
        lambda: Missing(),
        lambda: Missing([-999, -1]),
        lambda: From(["a", "b"]),
        lambda: sw.adapt(None, SOURCE, CLEAN, columns={"weight": np.log}),
    ],
)
def test_a_repair_that_means_nothing_is_refused(make):
    with pytest.raises(sw.SourcewardError):
        make()


def test_a_level_that_the_source_lacks_is_warned_of():
    with pytest.warns(sw.SourcewardWarning, match="recoded to 'wset'"):
        sw.adapt(None, SOURCE, CLEAN, repairs={"ward": Recode({"west": "wset"})})


def test_the_shell_suggests_a_file_that_a_person_edits(cli):
    SOURCE.to_csv("s.csv", index=False)
    fitted("found")[1].assign(sex=CLEAN.sex + 1).to_csv("t.csv", index=False)
    fit = "fit --source s.csv --target t.csv -o a.json"
    cli(f"{fit} --columns weight,ward --suggest r.toml")
    text = Path("r.toml").read_text()
    assert "# arrives multiplied by 100" in text
    assert "weight = { convert = { scale = 0.01, spare = [[" in text
    Path("r.toml").write_text(f"{text}\nSex = {{ Recode = {{ 1 = 0, 2 = 1 }} }}\n")
    assert "declared: '1' is 0, '2' is 1" in cli(f"{fit} --repairs r.toml")
    cli("apply a.json t.csv -o out.csv")
    assert_same_rows(pd.read_csv("out.csv"), CLEAN)
    assert "would change r.toml" in cli(f"{fit} --repairs r.toml --suggest r.toml", expect=2)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("weight = keep", "r.toml: Invalid value .at line 1"),
        ('weight = "double"', "'double', for column 'weight', is not one of 'apply', 'convert'"),
        (
            "weight = { convert = { factor = 2 } }",
            "convert takes a table with any of scale, offset",
        ),
        ("weight = { recode = { 1.5 = 2 } }", "needs quotes"),
    ],
)
def test_a_mistake_in_a_file_of_repairs_is_named(text, message, tmp_path):
    (tmp_path / "r.toml").write_text(text)
    with pytest.raises(sw.SourcewardError, match=message):
        sw.adapt(None, SOURCE, CLEAN, repairs=tmp_path / "r.toml")


LONDON = """
temperature = { convert = { scale = 0.024390243902439025 } }
feels_like = { convert = { scale = 0.02 } }
humidity = { convert = { scale = 0.01 } }
wind = { convert = { scale = 0.014925373134328358 } }
season = { recode = { 3 = 1, 0 = 2, 1 = 3, 2 = 4 } }
weather = { recode = { 1 = 1, 2 = 1, 3 = 2, 4 = 2, 7 = 3, 10 = 3, 26 = 3 } }
"""


@pytest.mark.slow
def test_a_washington_model_works_in_london_with_the_true_repairs(cli, shared_data):
    table = pd.read_parquet(shared_data / "sites" / "bikes.parquet")
    site, busy = table.pop("site"), table.pop("busy")
    codes = dict.fromkeys(["season", "weather"], "category")
    washington, london = table[site == "washington"], table[site == "london"]
    model = lightgbm.LGBMClassifier(verbose=-1, n_jobs=1)
    model.fit(washington.astype(codes), busy[washington.index]).booster_.save_model("m.txt")
    washington.to_csv("washington.csv", index=False)
    london.to_csv("london.csv", index=False)
    Path("london.toml").write_text(LONDON)

    fit = "fit --source washington.csv --target london.csv --model m.txt -o a.json"
    cli(f"{fit} --repairs london.toml")
    cli("predict a.json london.csv --model m.txt -o scores.csv")
    cli("apply a.json london.csv -o rows.csv")
    cli("export a.json --to sql --table london -o repair.sql")

    before = roc_auc_score(busy[london.index], model.predict_proba(london.astype(codes))[:, 1])
    after = roc_auc_score(busy[london.index], pd.read_csv("scores.csv").probability)
    print(f"ROC AUC: {before:.4f} -> {after:.4f}")
    assert before < 0.89
    assert after >= 0.965
    connection = duckdb.connect()
    connection.execute("CREATE TABLE london AS FROM 'london.csv'")
    from_sql = connection.sql(Path("repair.sql").read_text()).df()
    applied = pd.read_csv("rows.csv", dtype=dict.fromkeys(codes, str))
    pd.testing.assert_frame_equal(from_sql, applied, check_dtype=False, rtol=1e-12)

import os
import re
from pathlib import Path

import joblib
import lightgbm
import pandas as pd
import pytest
import skops.io
from numpy.testing import assert_allclose
from skl2onnx import to_onnx
from sklearn.metrics import average_precision_score

import sourceward as sw
from tests.support import NUMBERS, linear_model
from tests.test_models import LABELS, ROWS, TYPED, wrapper

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")


@pytest.fixture
def files(cli):
    ROWS.to_csv("source.csv", index=False)
    ROWS.assign(temp=ROWS.temp * 4, id=[f"{at:05}" for at in range(len(ROWS))]).to_csv(
        "target.csv", index=False
    )


def saved_model(name):
    """Writes a model in the format that the name asks for, and gives its probabilities."""
    library = {
        "m.txt": "lightgbm",
        "m.json": "xgboost",
        "m.ubj": "xgboost",
        "m.cbm": "catboost",
    }.get(name)
    if library:
        model = wrapper(library, "binary")
        (model.booster_ if library == "lightgbm" else model).save_model(name)
        return model.predict_proba(TYPED)[:, 1]
    model = linear_model(ROWS, LABELS["binary"])
    if name == "m.onnx":
        example = ROWS[:1].astype({"plan": object} | dict.fromkeys(NUMBERS, "float32"))
        Path(name).write_bytes(to_onnx(model, example).SerializeToString())
    elif name == "m.skops":
        skops.io.dump(model, name)
    else:
        joblib.dump(model, "m.joblib")
        Path("scoring.py").write_text("import joblib\nmodel = joblib.load('m.joblib')\n")
    return model.predict_proba(ROWS)[:, 1]


@pytest.mark.parametrize(
    "name",
    [
        "m.txt",
        "m.json",
        "m.ubj",
        "m.cbm",
        "m.onnx",
        "m.skops",
        "scoring:model",
        "m.joblib --trust-model",
    ],
)
def test_fit_and_predict_with_each_model_format(cli, files, name):
    expected = saved_model(name)
    cli(f"fit --source source.csv --target target.csv --model {name} --strategy all -o a.json")
    assert "Warning" not in cli(f"predict a.json target.csv --model {name} -o out.csv")
    written = pd.read_csv("out.csv", dtype={"id": str})
    assert list(written) == ["id", "prediction", "probability"]
    assert written.id[7] == "00007"
    assert_allclose(written.probability, expected, atol=1e-4)


def test_a_pickle_needs_the_flag_whatever_its_name(cli, files):
    saved_model("m.joblib")
    Path("m.joblib").rename("m.txt")
    assert "--trust-model" in cli(
        "fit --source source.csv --target target.csv --model m.txt -o a.json", expect=2
    )


def test_profile_fit_and_apply_without_a_model(cli, files):
    cli("profile source.csv -o source.json")
    cli("fit --source source.json --target target.csv --strategy all -o a.json")
    cli("apply a.json target.csv -o out.parquet")
    pd.testing.assert_frame_equal(
        pd.read_parquet("out.parquet").drop(columns="id"), ROWS, check_dtype=False
    )
    expected = saved_model("m.txt")
    cli("predict a.json target.csv --model m.txt -o out.csv")
    assert_allclose(pd.read_csv("out.csv").probability, expected)


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("fit --source source.csv --target absent.csv -o a.json", "no such file"),
        ("fit --source source.csv --target target.csv -o source.csv", "would change source.csv"),
        ("fit --source source.csv --target target.csv -o nowhere/a.json", "folder does not exist"),
        (
            "fit --source source.csv --target target.csv --labeled source.csv -o a.json",
            "go together",
        ),
        ("fit --source source.csv --target target.csv --model source.csv -o a.json", "not a model"),
        ("fit --source source.csv --target target.csv -o a.json --report r.pdf", ".html or .json"),
        ("apply source.csv target.csv -o out.csv", "damaged"),
    ],
)
def test_mistakes_get_one_clear_line(cli, files, command, message):
    output = cli(command, expect=2)
    assert message in output
    assert output.count("\n") == 1


def test_an_ignored_column_is_no_feature(cli, files):
    assert "--ignore" in cli("fit --source target.csv --target source.csv -o a.json", expect=2)
    assert "1 of 4 columns" in cli(
        "fit --source target.csv --target source.csv --ignore id -o a.json"
    )


def test_the_demo_gains_and_says_that_it_is_staged(cli):
    output = cli("demo")
    before, after = (
        float(re.search(rf"{when} adapting +(\S+)", output)[1]) for when in ("before", "after")
    )
    assert "staged" in output
    assert after > before + 0.03
    assert "Celsius" in Path("sourceward-demo/report.html").read_text()
    assert re.search(r"(?m)^ +5 .* broke: .*temp", output)
    assert re.search(r"(?m)^ +9 .* mended: .*temp", output)
    move, *commands = re.findall(r"(?m)^  (?:cd|sourceward) (.*)", output.replace("\\\n", ""))
    os.chdir(move)
    assert "The adapted model is better" in [cli(command) for command in commands][-1]


def test_the_help_of_fit_groups_every_option_and_gives_an_example(cli):
    output = cli("fit --help")
    assert output.index("Labels:") < output.index("--labeled PATH") < output.index("The method:")
    assert re.findall(r"--[\w-]+", output.partition("Other:")[2].partition("Examples:")[0]) == [
        "--help"
    ]
    assert "sourceward fit --model model.txt" in output


def test_help_loads_no_numerical_library(python):
    assert python("import sys, sourceward._cli.commands; print('numpy' in sys.modules)") == "False"


@pytest.mark.slow
@pytest.mark.parametrize("strategy", ["auto", "greedy"])
def test_a_city_hotel_model_gains_at_the_resort(cli, shared_data, strategy):
    table = pd.read_parquet(shared_data / "shifts" / "hotel_bookings.parquet")
    table = table.sample(frac=1, random_state=0)
    hotel = table.pop("hotel")
    codes = dict.fromkeys([*table.select_dtypes(exclude="number"), "agent", "company"], "category")
    city, resort = table[hotel == "City Hotel"][:20_000], table[hotel == "Resort Hotel"]
    model = lightgbm.LGBMClassifier(
        n_estimators=80, num_leaves=15, learning_rate=0.08, verbose=-1, n_jobs=1
    )
    model.fit(city.drop(columns="is_canceled").astype(codes), city.is_canceled).booster_.save_model(
        "city.txt"
    )
    rest = resort[200:].drop(columns="is_canceled")
    for name, rows in (("city", city), ("labels", resort[:200]), ("resort", rest)):
        rows.to_csv(f"{name}.csv", index=False)

    cli(
        "fit --source city.csv --target resort.csv --model city.txt --labeled labels.csv "
        f"--label is_canceled --strategy {strategy} -o a.json"
    )
    cli("predict a.json resort.csv --model city.txt -o scores.csv")

    y = resort.is_canceled[200:]
    before = average_precision_score(y, model.predict_proba(rest.astype(codes))[:, 1])
    after = average_precision_score(y, pd.read_csv("scores.csv").probability)
    print(f"{strategy}: {before:.4f} -> {after:.4f}")
    assert after - before >= 0.07


def test_names_that_lightgbm_alters_stay_the_users_own(cli):
    rows = TYPED.rename(columns={"temp": "air temp", "plan": "price plan"})
    model = lightgbm.LGBMClassifier(n_estimators=5, verbose=-1, n_jobs=1)
    model.fit(rows, LABELS["binary"]).booster_.save_model("m.txt")
    rows.to_csv("rows.csv", index=False)
    cli("fit --source rows.csv --target rows.csv --model m.txt -o a.json")
    cli("apply a.json rows.csv -o out.csv")
    assert list(pd.read_csv("out.csv")) == list(rows)
    assert_allclose(sw.load("a.json", model=model).predict_proba(rows), model.predict_proba(rows))


def test_train_leaves_out_ignored_columns_and_weighs_rows(cli):
    weights = 1.0 + ROWS.age % 3
    ROWS.assign(id=ROWS.index, w=weights, y=LABELS["binary"]).to_csv("s.csv", index=False)
    cli("train --source s.csv --label y --ignore id --sample-weight w -o m.json")
    expected = sw.FeatureAbsenceClassifier().fit(ROWS, LABELS["binary"], sample_weight=weights)
    assert_allclose(sw.load("m.json").predict_proba(ROWS), expected.predict_proba(ROWS), atol=1e-3)


@pytest.mark.parametrize("task", ["binary", "multiclass"])
@pytest.mark.parametrize("loss", ["logistic", "squared"])
def test_a_trained_model_scores_a_file_without_an_adapter(cli, task, loss):
    ROWS.assign(y=LABELS[task]).to_csv("s.csv", index=False)
    cli(f"train --source s.csv --label y --loss {loss} -o m.json")
    cli("predict m.json s.csv -o out.csv")
    assert pd.read_csv("out.csv").prediction.tolist() == sw.load("m.json").predict(ROWS).tolist()


def test_apply_says_when_rows_are_only_part_of_the_result(cli, files):
    saved_model("m.txt")
    cli("fit --source source.csv --target target.csv --model m.txt --align-scores -o a.json")
    assert "--inputs-only" in cli("apply a.json target.csv -o out.csv")
    assert "--model" in cli("predict a.json target.csv -o out.csv", expect=2)


@pytest.mark.parametrize(
    ("flags", "settings", "in_shell", "in_python"),
    [
        ("--max-calls 0", {"max_calls": 0}, "--max-calls must", "`max_calls=` must"),
        (
            "--strategy greedy",
            {"strategy": "greedy"},
            "--strategy greedy needs",
            "labeled=(rows, y)",
        ),
        ("", {}, "--decimal point or --decimal comma.", "TableFile(path, decimal='point')"),
    ],
)
def test_advice_fits_the_interface(cli, flags, settings, in_shell, in_python):
    Path("t.csv").write_text("x;y\n1,234;a\n2,500;b\n")
    said = cli(f"fit --source t.csv --target t.csv -o a.json {flags}", expect=2)
    assert in_shell in said
    assert "=" not in said
    with pytest.raises(sw.SourcewardError, match=re.escape(in_python)) as raised:
        sw.adapt(None, "t.csv", "t.csv", **settings)
    assert "--" not in str(raised.value)


def test_no_message_outside_the_shell_names_a_flag():
    package = Path(sw.__file__).parent
    files = [f for f in package.rglob("*.py") if "_cli" not in f.parts]
    files = [f for f in files if f.stem not in ("loading", "skops_files")]  # They serve --model.
    assert [f.name for f in files if re.search(r"[ (\"]--[a-z]", f.read_text())] == []

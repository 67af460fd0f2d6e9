"""Every kind of step gives the same rows by every path.

Spark and ZetaSQL run the same cases in their own files.
"""

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose

import sourceward as sw
from sourceward._runtime.steps import step_kinds
from sourceward.repairs import Parse
from tests.step_cases import CASES, SOURCE, assert_same_rows, fitted, risk
from tests.test_export_onnx import run

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")


def through_file(suffix):
    def path(adapted, target, folder):
        given = folder / f"rows.{suffix}"
        target.to_csv(given, index=False) if suffix == "csv" else target.to_parquet(given)
        adapted.transform_file(given, folder / "out.parquet")
        return pd.read_parquet(folder / "out.parquet")

    return path


def after_saving(adapted, target, folder):
    adapted.save(folder / "a.json")
    return sw.load(folder / "a.json").transform(target)


def in_duckdb(adapted, target, _):
    connection = duckdb.connect()
    connection.register("target", pa.Table.from_pandas(target))
    return connection.sql(adapted.to_sql(keep=["id"])).df()


def in_onnx(adapted, target, _):
    found = run(adapted.to_onnx(), target)
    return {name.removeprefix("adapted/"): cells for name, cells in found.items()}


def passed_to_the_next_fit(adapted, target, _):
    return sw.adapt(None, SOURCE, target, repairs=adapted.repairs).transform(target)


def through_toml(adapted, target, folder):
    from sourceward._io.repairs_file import write_repairs

    write_repairs(folder / "repairs.toml", adapted._fitted)
    return sw.adapt(None, SOURCE, target, repairs=folder / "repairs.toml").transform(target)


PATHS = {
    "polars": lambda adapted, target, _: adapted.transform(pl.from_pandas(target)).to_pandas(),
    "arrow": lambda adapted, target, _: adapted.transform(pa.table(target)).to_pandas(),
    "one row": lambda adapted, target, _: [adapted.transform(r) for r in target.to_dict("records")],
    "headers in another case": lambda adapted, target, _: adapted.transform(
        target.rename(columns=lambda name: name if name == "id" else name.swapcase())
    ),
    "csv": through_file("csv"),
    "parquet": through_file("parquet"),
    "saved": after_saving,
    "duckdb": in_duckdb,
    "onnx": in_onnx,
    "next fit": passed_to_the_next_fit,
    "toml": through_toml,
}


def test_every_kind_of_step_has_a_case():
    kinds = {k for k in step_kinds()["row_steps"].values() if k.__module__.startswith("sourceward")}
    assert {
        type(step) for name in CASES for step in fitted(name)[0]._fitted.plan.row_steps
    } == kinds


@pytest.mark.parametrize("name", [name for name in CASES if CASES[name].expected is not None])
def test_the_rows_are_the_clean_ones(name):
    adapted, target = fitted(name)
    assert_same_rows(adapted.transform(target), CASES[name].expected)


@pytest.mark.parametrize("path", PATHS)
@pytest.mark.parametrize("name", CASES)
def test_every_path_gives_the_frames_rows(name, path, tmp_path):
    adapted, target = fitted(name)
    target = target[:40] if path == "one row" else target
    if (name, path) == ("words for flags, and one that is neither", "onnx"):
        with pytest.raises(Exception, match="'smoker' is repaired to a missing cell"):
            in_onnx(adapted, target, tmp_path)
        return
    if path == "onnx" and any(Parse() in chain for chain in adapted.repairs.values()):
        with pytest.raises(sw.SourcewardError, match=r"ONNX.*'weight'|'weight'.*ONNX"):
            adapted.to_onnx()
        return
    assert_same_rows(PATHS[path](adapted, target, tmp_path), adapted.transform(target))


@pytest.mark.parametrize("name", CASES)
def test_postgres_gives_the_frames_rows(postgres, name):
    adapted, target = fitted(name)
    types = {"f": "float8", "i": "bigint", "b": "boolean"}
    columns = ", ".join(f'"{n}" {types.get(t.kind, "text")}' for n, t in target.dtypes.items())
    postgres.execute(f"DROP TABLE IF EXISTS target; CREATE TABLE target ({columns})")
    cells = target.astype(object).where(target.notna(), None).to_numpy().tolist()
    marks = ", ".join(["%s"] * target.shape[1])
    postgres.cursor().executemany(f"INSERT INTO target VALUES ({marks})", cells)
    found = postgres.execute(adapted.to_sql(dialect="postgres", keep=["id"]).encode()).fetchall()
    assert_same_rows(pd.DataFrame(found, columns=["id", *SOURCE]), adapted.transform(target))


@pytest.mark.parametrize("name", CASES)
def test_predictions_are_the_models_on_those_rows(name, tmp_path):
    adapted, target = fitted(name)
    expected = risk(adapted.transform(target))
    assert_allclose(adapted.predict(target), expected)
    assert_allclose(adapted.predict(target.to_dict("records")[0]), expected[:1])
    target.to_csv(tmp_path / "rows.csv", index=False)
    adapted.predict_file(tmp_path / "rows.csv", tmp_path / "out.csv")
    written = pd.read_csv(tmp_path / "out.csv")
    assert list(written) == ["id", "prediction", "probability"]
    assert_allclose(written.probability, expected)


@pytest.mark.parametrize("name", CASES)
def test_a_target_given_as_a_file_is_repaired_alike(name, tmp_path):
    adapted, target = fitted(name)
    target.to_csv(path := tmp_path / "target.csv", index=False)
    from_file = sw.adapt(risk, SOURCE, path, repairs=CASES[name].repairs)
    assert_same_rows(from_file.transform(target), adapted.transform(target))


@pytest.mark.parametrize("name", CASES)
def test_check_reads_the_rows_as_they_arrive(name, tmp_path):
    adapted, target = fitted(name)
    target.to_csv(tmp_path / "rows.csv", index=False)
    for rows in (target, tmp_path / "rows.csv"):
        assert adapted.check(rows).status == "ok"
    emptied = target.assign(**{target.columns[0]: np.nan})
    assert "missing" in {alert.kind for alert in adapted.check(emptied).alerts}
    assert adapted.summary()["verdict"] in str(adapted)

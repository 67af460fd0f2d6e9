"""The whole adapter outside Python: the second query, and one graph around the model."""

from pathlib import Path

import duckdb
import numpy as np
import pandas as pd
import psycopg
import pytest
from numpy.testing import assert_allclose
from onnxruntime import InferenceSession
from skl2onnx import to_onnx
from sklearn.ensemble import RandomForestClassifier

import sourceward as sw
from tests import saved_cases
from tests.score_cases import KINDS, assert_queries_equal_predict, case
from tests.support import NUMBERS
from tests.test_export_onnx import run

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")


def in_duckdb(query, rows):
    connection = duckdb.connect()
    connection.register("t", rows)
    return connection.sql(query).df()


@pytest.mark.parametrize("kind", KINDS)
def test_duckdb_equals_predict(kind, tmp_path):
    assert_queries_equal_predict(kind, "duckdb", in_duckdb, tmp_path)


@pytest.mark.parametrize("kind", KINDS)
def test_postgres_equals_predict(postgres, kind, tmp_path):
    def execute(query, rows):
        types = {"float32": "real", "float64": "float8", "int64": "bigint"}
        columns = ", ".join(
            f"{psycopg.sql.Identifier(name).as_string()} {types.get(dtype.name, 'text')}"
            for name, dtype in rows.dtypes.items()
        )
        postgres.execute(f"DROP TABLE IF EXISTS t; CREATE TABLE t ({columns})")
        cells = rows.astype(object).where(rows.notna(), None).to_numpy().tolist()
        marks = ", ".join(["%s"] * rows.shape[1])
        postgres.cursor().executemany(f"INSERT INTO t VALUES ({marks})", cells)
        cursor = postgres.execute(query, binary=True)
        return pd.DataFrame(cursor.fetchall(), columns=[each.name for each in cursor.description])

    assert_queries_equal_predict(kind, "postgres", execute, tmp_path)


@pytest.mark.parametrize(
    ("kind", "zipmap"), [*((kind, False) for kind in KINDS), ("tables", True), ("classes", True)]
)
@pytest.mark.filterwarnings("ignore:Site 'new'")
def test_one_graph_equals_predict(kind, zipmap):
    adapted, rows = case(kind)
    model, rows = adapted.model, rows.drop(index=[3, 4])
    options = {"zipmap": zipmap} if hasattr(model, "predict_proba") else None
    options = {"raw_scores": True} if hasattr(model, "classes_") and not options else options
    graph = to_onnx(model, rows[[*NUMBERS, "plan"]][:1], options=options)
    *labels, scores = run(adapted.to_onnx(graph), rows).values()
    scores = pd.DataFrame(scores).to_numpy()
    if hasattr(adapted, "predict_proba"):
        assert_allclose(scores, adapted.predict_proba(rows), atol=1e-5)
    elif not labels:
        assert_allclose(scores[:, 0], adapted.predict(rows), rtol=1e-5)
    if labels:
        assert np.ravel(labels[0]).tolist() == adapted.predict(rows).tolist()


def test_an_adapter_of_several_calls_is_refused_with_the_fix():
    adapted = sw.load(next(saved_cases.FIXTURES.glob("format_*/cases/views.json")))
    for export in (adapted.to_sql, lambda: adapted.to_sql(score="raw"), adapted.to_onnx):
        with pytest.raises(sw.SourcewardError, match="`max_calls=1`"):
            export()


def test_a_table_that_skipped_the_first_query_is_an_error_and_no_misread():
    adapted, rows = case("tables")
    with pytest.raises(duckdb.BinderException, match="sourceward_before"):
        in_duckdb(adapted.to_sql("t", score="raw"), rows.assign(raw=0.5))


@pytest.mark.parametrize(
    ("kind", "options", "words"),
    [
        ("classes", {"score": "raw"}, "3 columns"),
        ("tables", {"score": ["a", "b"]}, "score for class 1"),
        ("tables", {"score": 7}, "a column's name"),
        ("tables", {"score": "raw", "keep": ["probability"]}, "Do not keep it"),
    ],
)
def test_a_wrong_score_is_refused(kind, options, words):
    with pytest.raises(sw.SourcewardError, match=words):
        case(kind).adapted.to_sql(**options)


def test_the_shell_writes_both_queries(cli):
    case("tables").adapted.save("a.json")
    assert "--score" in cli("export a.json --to sql -o first.sql")
    cli("export a.json --to sql --table scored --score raw -o second.sql")
    assert Path("second.sql").read_text() == case("tables").adapted.to_sql("scored", score="raw")


@pytest.mark.parametrize("is_corrected", [False, True], ids=["a threshold alone", "corrected"])
def test_the_graph_of_a_sure_forest_gives_the_adapters_classes_and_chances(is_corrected):
    random = np.random.default_rng(0)
    source, target = random.normal(size=(2, 1000, 3)).astype("float32")
    forest = RandomForestClassifier(100, random_state=0)
    forest.fit(source, (source[:, 0] + random.logistic(0, 0.1, 1000) > 0) * 1)
    y = (target[:, 0] + target[:, 1] + random.logistic(size=1000) > 0) * 1
    labeled = (target, y) if is_corrected else None
    adapted = sw.adapt(forest, source, target, labeled=labeled, threshold=0.205, max_calls=1)
    assert adapted.changes_output == is_corrected
    graph = adapted.to_onnx(to_onnx(forest, source[:1], options={"zipmap": False}))
    labels, chances = InferenceSession(graph.SerializeToString()).run(None, {"X": target})
    assert_allclose(chances, adapted.predict_proba(target), atol=1e-5)
    assert labels.tolist() == adapted.predict(target).tolist()

"""Exported SQL on engines with their default settings, and within their limits."""

import duckdb
import numpy as np
import pandas as pd
import psycopg
import pytest
import sqlglot
from numpy.testing import assert_allclose

import sourceward as sw
from sourceward.repairs import Convert, From, Missing
from tests import engine_cases, score_cases, step_cases

IGNORING_CASE = ["duckdb", "spark", "bigquery"]


def converting(*names):
    source = pd.DataFrame(dict.fromkeys(names, np.arange(60.0)))
    return sw.adapt(
        None, source, source * 2, repairs={n: [Missing(-999), Convert(0.5)] for n in names}
    )


@pytest.mark.parametrize("check", engine_cases.CHECKS)
def test_duckdb(check):
    connection = duckdb.connect(config={"default_collation": "nocase"})
    check("duckdb", lambda query: connection.sql(query).fetchall())


@pytest.mark.parametrize("check", engine_cases.CHECKS)
def test_postgres(postgres, check):
    check("postgres", lambda query: postgres.execute(query.encode(), binary=True).fetchall())


def test_snowflakes_form_of_long_maps_gives_the_same_rows():
    """Snowflake is not at hand, but its CASEs mean the same to DuckDB."""

    def execute(query):
        return duckdb.sql(sqlglot.transpile(query, "snowflake", "duckdb")[0]).fetchall()

    engine_cases.long_maps_of_numbers("snowflake", execute)


def test_snowflakes_form_of_codes_and_arithmetic_parses_back():
    for adapted in (engine_cases.with_codes(), engine_cases.with_arithmetic()):
        query = sqlglot.parse_one(adapted.to_sql(dialect="snowflake"), read="snowflake")
        assert set(query.named_selects) == set(adapted.repairs)


@pytest.mark.filterwarnings("ignore::sourceward.SourcewardWarning")
@pytest.mark.parametrize("query", ["gaps filled", "transported", "scores"])
def test_postgres_compiles_none_of_a_long_querys_arithmetic(postgres, query):
    """The compiler's work is in the lists of the plan's nodes, but for a row of VALUES."""
    adapted, rows = score_cases.case("sites") if query == "scores" else step_cases.fitted(query)
    text = adapted.to_sql("t", dialect="postgres", score="raw" if query == "scores" else None)
    kinds = (f"{n} {'float8' if t.kind in 'fib' else 'text'}" for n, t in rows.dtypes.items())
    postgres.execute(f"DROP TABLE IF EXISTS t; CREATE TABLE t (raw float8, {', '.join(kinds)})")
    (([explained],),) = postgres.execute(f"EXPLAIN (VERBOSE, FORMAT JSON) {text}".encode())
    nodes = [explained["Plan"]]
    for node in nodes:
        nodes += node.get("Plans", [])
        assert not any("CASE" in output for output in node.get("Output", []))
        if node["Node Type"] == "Values Scan":
            assert [inner["Parent Relationship"] for inner in node["Plans"]] == ["SubPlan"]
    assert postgres.execute("SHOW jit").fetchone() == ("on",)


def test_the_widest_table_that_postgres_holds_is_repaired(postgres):
    names = [f"x{at}" for at in range(1_600)]
    query = converting(*names).to_sql("t", dialect="postgres")
    columns = ", ".join(f"{name} real" for name in names)
    postgres.execute(f"DROP TABLE IF EXISTS t; CREATE TABLE t ({columns})")
    postgres.execute(f"INSERT INTO t VALUES (-999, {', '.join(map(str, range(1, 1_600)))})")
    assert postgres.execute(f"{query} ORDER BY 2").fetchall() == [(None, *np.arange(1, 1_600) / 2)]


@pytest.mark.parametrize(("dialect", "limit"), [("postgres", 1_600), ("bigquery", 10_000)])
def test_more_columns_than_a_table_holds_are_refused(dialect, limit):
    with pytest.raises(sw.SourcewardError, match=f"{limit + 1:,} columns.* allows {limit:,}"):
        converting("x").to_sql(dialect=dialect, keep=[f"id{at}" for at in range(limit)])


@pytest.mark.parametrize("dialect", IGNORING_CASE)
@pytest.mark.parametrize(
    "export",
    [
        lambda **given: converting("T", "t").to_sql(**given),
        lambda **given: converting("t").to_sql(keep=["T"], **given),
        lambda **given: converting("x").to_sql(keep=["id", "ID"], **given),
        lambda **given: score_cases.case("tables").adapted.to_sql(score="TEMP", **given),
        lambda **given: score_cases.case("classes").adapted.to_sql(score=["p", "q", "P"], **given),
        lambda **given: score_cases.case("tables").adapted.to_sql(
            score="raw", keep=["Probability"], **given
        ),
    ],
)
def test_names_that_differ_only_in_case_are_refused(dialect, export):
    with pytest.raises(sw.SourcewardError, match="which ignores case"):
        export(dialect=dialect)


def test_postgres_tells_names_apart_by_case(postgres):
    postgres.execute('DROP TABLE IF EXISTS t; CREATE TABLE t AS SELECT 2 AS "T", 6 AS t')
    query = converting("T", "t").to_sql("t", dialect="postgres")
    assert postgres.execute(query).fetchall() == [(1, 3)]


def test_a_column_may_be_renamed_to_another_case():
    source = pd.DataFrame({"T": np.arange(60.0)})
    target = source.rename(columns={"T": "t"}) * 2
    query = sw.adapt(None, source, target, repairs={"T": [From("t"), Convert(0.5)]}).to_sql()
    pd.testing.assert_frame_equal(duckdb.sql(query).df(), source)


@pytest.mark.parametrize("width", [1, 30], ids=["subqueries", "lateral rows"])
def test_the_querys_own_names_are_never_the_tables(postgres, width):
    names = ["SourceWard_0", "sourceward_rows", *(f"x{at}" for at in range(width))]
    cells = ", ".join(f'4 AS "{name}"' for name in names)
    table = f"CREATE TABLE t AS SELECT 9 AS sourceward1_0, 9 AS sourceward_1, {cells}"
    postgres.execute("DROP TABLE IF EXISTS t")
    for dialect, connection in {"postgres": postgres, "duckdb": duckdb.connect()}.items():
        connection.execute(table)
        found = connection.execute(converting(*names).to_sql("t", dialect=dialect)).fetchall()
        assert_allclose(found, [[2] * len(names)])


def test_a_system_column_of_postgres_is_not_taken_for_the_tables(postgres):
    postgres.execute("DROP TABLE IF EXISTS t; CREATE TABLE t AS SELECT 4 AS x")
    with pytest.raises(psycopg.errors.UndefinedColumn, match="xmin"):
        postgres.execute(converting("x").to_sql("t", dialect="postgres", keep=["xmin"]))


@pytest.mark.parametrize(
    ("dialect", "name", "limit"),
    [("postgres", "é" * 32, "63"), ("snowflake", "x" * 256, "255"), ("bigquery", "x" * 301, "300")],
    ids=["postgres", "snowflake", "bigquery"],
)
def test_a_name_that_is_too_long_is_refused(dialect, name, limit):
    with pytest.raises(sw.SourcewardError, match=limit):
        converting("x").to_sql(dialect=dialect, keep=[name])

from pathlib import Path

import duckdb
import numpy as np
import pandas as pd
import psycopg
import pyarrow as pa
import pytest
import sqlglot

import sourceward as sw
from sourceward.repairs import Transport
from tests.export_cases import (
    LEVELS,
    ODD_NAME,
    OTHER_TYPES,
    SETTINGS,
    adapter,
    assert_equals_transform,
    assert_same_levels,
    edge_rows,
    in_other_types,
)


@pytest.mark.parametrize("settings", SETTINGS)
@pytest.mark.parametrize("nan_is_null", [True, False])
def test_duckdb_equals_transform(settings, nan_is_null):
    adapted, rows = adapter(settings), pa.Table.from_pandas(edge_rows())
    connection = duckdb.connect()
    connection.register(
        "new rows",
        rows
        if nan_is_null
        else rows.set_column(0, ODD_NAME, pa.array(edge_rows()[ODD_NAME].to_numpy())),
    )
    assert_equals_transform(
        connection.sql(adapted.to_sql("new rows", keep=["id"])).df().sort_values("id"), adapted
    )


SHAPES = {
    "even": lambda random, n: random.random(n),
    "skewed": lambda random, n: -np.exp(4 * random.normal(size=n)),
    "whole": lambda random, n: np.arange(n) // 3,
    "far clusters": lambda random, n: random.choice([-1e9, 0, 1, 1e6], n) + random.random(n) / 1e3,
    "far from zero": lambda random, n: 1.7e15 + random.integers(5_000, size=n) / 2,
    "tiny": lambda random, n: random.normal(size=n) * 1e-305,
    "huge": lambda random, n: random.normal(size=n) * 1e140,
}


@pytest.mark.parametrize("tails", ["clip", "linear"])
@pytest.mark.parametrize("shape", SHAPES)
def test_duckdb_finds_the_piece_on_each_side_of_every_knot(shape, tails):
    random = np.random.default_rng(0)
    knots = SHAPES[shape](random, 1_500).astype(float)
    source, target = pd.DataFrame({"x": random.normal(size=1_500)}), pd.DataFrame({"x": knots})
    adapted = sw.adapt(None, source, target, repairs={"x": Transport()}, tails=tails)
    near = [knots, np.nextafter(knots, -np.inf), np.nextafter(knots, np.inf), knots * 1.001]
    rows = pd.DataFrame({"x": np.concatenate([*near, [-np.inf, np.inf, np.nan, 0]])})
    found = duckdb.connect().register("t", rows).sql(adapted.to_sql("t")).df()
    np.testing.assert_allclose(found.x, adapted.transform(rows).x, rtol=1e-12, atol=1e-12)


def test_duckdb_keeps_the_order_of_a_stream_of_unknown_length():
    source = pd.DataFrame({"x": np.random.default_rng(0).normal(size=500)})
    query = sw.adapt(None, source, np.exp(source), repairs={"x": Transport()}).to_sql(
        "t", keep=["n"]
    )
    rows = pa.table({"x": np.ones(1_000_000), "n": np.arange(1_000_000)})
    connection = duckdb.connect(config={"threads": 4}).register("t", rows.to_reader(50_000))
    assert (connection.sql(query).fetchnumpy()["n"] == rows["n"]).all()


@pytest.mark.parametrize("settings", SETTINGS)
def test_postgres_equals_transform(postgres, settings):
    adapted, rows = adapter(settings), edge_rows()
    types = ["float8", "float8", "real", "text", "integer", "boolean", "integer"]
    columns = ", ".join(
        f"{psycopg.sql.Identifier(n).as_string()} {t}" for n, t in zip(rows, types, strict=True)
    )
    postgres.execute(f"DROP TABLE IF EXISTS t; CREATE TABLE t ({columns})")
    cells = rows.astype(object).where(rows.notna(), None).to_numpy().tolist()
    postgres.cursor().executemany(f"INSERT INTO t VALUES ({', '.join(['%s'] * 7)})", cells)
    cursor = postgres.execute(
        adapted.to_sql("public.t", dialect="postgres", keep=["id"]), binary=True
    )
    found = pd.DataFrame(cursor.fetchall(), columns=[column.name for column in cursor.description])
    assert_equals_transform(found.sort_values("id"), adapted)


@pytest.mark.parametrize("dialect", ["bigquery", "snowflake"])
def test_warehouse_dialects_parse_back_with_their_text_intact(dialect):
    source = pd.DataFrame({"a b": LEVELS * 40, "x": range(200)})
    adapted = sw.adapt(
        None,
        source,
        source[::3][:50].assign(x=lambda rows: rows.x * 2),
        strategy="all",
        inputs_only=True,
    )
    (query,) = sqlglot.parse(adapted.to_sql(dialect=dialect), read=dialect)
    assert query.named_selects == ["a b", "x"]
    texts = {node.this for node in query.find_all(sqlglot.exp.Literal) if node.is_string}
    assert texts - {"NaN", ""} == set(LEVELS)


def test_repairs_export_from_the_command_line(cli, domains):
    target = domains.target.assign(plan=domains.target.plan.str.upper())
    sw.adapt(domains.model, domains.source, target).save("a.json")
    cli("export a.json --to sql --table target -o q.sql")
    pd.testing.assert_frame_equal(
        duckdb.sql(Path("q.sql").read_text()).df(), domains.clean, check_dtype=False
    )


def test_one_draw_of_an_adapter_that_averages_several_is_refused(domains):
    adapted = sw.adapt(domains.model, domains.source, domains.target, strategy="all")
    for export in (adapted.to_sql, adapted.to_onnx):
        with pytest.raises(sw.SourcewardError, match=r"average 8 draws.*`max_calls=1`"):
            export()


def test_rows_alone_are_exported_only_where_a_second_query_can_follow(domains):
    adapted = sw.adapt(domains.model, domains.source, domains.target, align_scores=True)
    with pytest.warns(sw.SourcewardWarning, match="second query"):
        adapted.to_sql()
    with pytest.raises(sw.SourcewardError, match="Give `model=`"):
        adapted.to_onnx()


def test_text_levels_that_arrive_as_float_codes(domains):
    target = domains.clean.assign(
        plan=domains.clean.plan.map({"basic": 0.0, "plus": 1.0, "pro": 2.0})
    )
    query = sw.adapt(None, domains.source, target).to_sql()
    assert duckdb.sql(query).df().plan.tolist() == domains.clean.plan.tolist()


@pytest.mark.parametrize("case", OTHER_TYPES)
def test_duckdb_columns_of_other_types(case):
    adapted, rows, declared = in_other_types(case)
    connection = duckdb.connect()
    connection.register("given", pa.Table.from_pandas(rows))
    declared = declared.replace("ignoring case", "collate nocase")
    connection.execute(f"CREATE TABLE target (id int, {declared}); INSERT INTO target FROM given")
    assert_same_levels(connection.sql(adapted.to_sql(keep=["id"])).fetchall(), adapted, rows)


@pytest.mark.parametrize("case", OTHER_TYPES)
def test_postgres_columns_of_other_types(postgres, case):
    adapted, rows, declared = in_other_types(case)
    postgres.execute(
        "CREATE COLLATION IF NOT EXISTS anycase "
        "(provider = icu, locale = 'und-u-ks-level2', deterministic = false)"
    )
    declared = declared.replace("ignoring case", "collate anycase")
    postgres.execute(f"DROP TABLE IF EXISTS target; CREATE TABLE target (id int, {declared})")
    postgres.cursor().executemany(
        "INSERT INTO target VALUES (%s, %s, %s)", rows.astype(object).to_numpy().tolist()
    )
    found = postgres.execute(adapted.to_sql(dialect="postgres", keep=["id"]).encode()).fetchall()
    assert_same_levels(found, adapted, rows)


def test_onnx_refuses_codes_that_it_would_round():
    with pytest.raises(sw.SourcewardError, match="'k' holds codes too long"):
        in_other_types("long codes")[0].to_onnx()


@pytest.mark.parametrize("cells", [["Y", "n", None], ["TRUE", "false", None], [1, 0, np.nan]])
def test_a_flag_with_no_repair_comes_out_as_a_flag(cells):
    source = pd.DataFrame({"flag": [True, False] * 100})
    rows = pa.table({"flag": cells})
    query = sw.adapt(None, source, source).to_sql("t")
    assert duckdb.connect().register("t", rows).sql(query).fetchall() == [
        (True,),
        (False,),
        (None,),
    ]

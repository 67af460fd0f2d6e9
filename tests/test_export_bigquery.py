"""BigQuery's form, executed on ZetaSQL, Google's reference engine for that language."""

import numpy as np
import pandas as pd
import pytest
import sqlglot
from zetasql.api import CatalogBuilder, TableBuilder, create_table_content
from zetasql.core import ZetaSqlLocalService
from zetasql.types import (
    AnalyzerOptions,
    LanguageOptions,
    ProductMode,
    TypeKind,
    ZetaSQLBuiltinFunctionOptions,
)

import sourceward as sw
from tests import engine_cases, export_cases, score_cases, step_cases
from tests.export_cases import OTHER_TYPES, SETTINGS, assert_same_levels, in_other_types

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::DeprecationWarning")]
TYPES = {"f": TypeKind.TYPE_DOUBLE, "i": TypeKind.TYPE_INT64, "b": TypeKind.TYPE_BOOL}


def execute(query, rows, name="target"):
    language = LanguageOptions.maximum_features()
    language.product_mode = ProductMode.PRODUCT_EXTERNAL
    table = TableBuilder(name)
    for column, dtype in rows.dtypes.items():
        table = table.add_column(column, TYPES.get(dtype.kind, TypeKind.TYPE_STRING))
    functions = ZetaSQLBuiltinFunctionOptions(language_options=language)
    cells = rows.astype(object).where(rows.notna(), None).to_numpy().tolist()
    result = ZetaSqlLocalService.get_instance().evaluate_query(
        sql=query,
        options=AnalyzerOptions(language_options=language),
        simple_catalog=CatalogBuilder("db")
        .add_table(table.build())
        .with_builtin_functions(functions)
        .build(),
        table_content={name: create_table_content(cells)},
    )
    protos = ([cell.to_proto() for cell in row.cell] for row in result.content.table_data.row)
    return [[(kind := p.WhichOneof("value")) and getattr(p, kind) for p in row] for row in protos]


@pytest.mark.parametrize("settings", SETTINGS)
def test_the_query_equals_transform(settings):
    def plainly_named(rows):
        return rows.rename(columns={export_cases.ODD_NAME: "it's odd"})

    source, target = (plainly_named(export_cases.table(120, at, at)) for at in (0, 1))
    adapted = sw.adapt(
        None, source, target, strategy="all", categorical=["code"], inputs_only=True, **settings
    )
    rows = plainly_named(export_cases.edge_rows()[:150])
    found = execute(adapted.to_sql(dialect="bigquery", keep=["id"]), rows)
    found = pd.DataFrame(sorted(found), columns=["id", *source])[list(rows)]
    expected = adapted.transform(rows)
    pd.testing.assert_frame_equal(found, expected, check_dtype=False, rtol=1e-12)


@pytest.mark.parametrize("case", OTHER_TYPES)
def test_columns_of_other_types(case):
    adapted, rows, declared = in_other_types(case)
    stored = rows.astype({"x": "float32"}) if "float4" in declared else rows
    assert_same_levels(
        execute(adapted.to_sql(dialect="bigquery", keep=["id"]), stored), adapted, rows
    )


def test_a_column_may_have_its_tables_name():
    source = pd.DataFrame({"a": np.arange(60.0)})
    adapted = sw.adapt(None, source, source * 100, strategy="all")
    rows = pd.DataFrame({"target": [7], "a": [1200.0]})
    for name in rows:
        query = adapted.to_sql(name, dialect="bigquery", keep=["target"])
        assert execute(query, rows, name) == [[7, 12.0]]


def test_a_query_too_long_for_bigquery_is_refused():
    source, target = np.random.default_rng(0).normal(size=(2, 4_000, 4))
    with pytest.warns(sw.SourcewardWarning, match="256,000 in a view"):
        sw.adapt(None, source, target, strategy="all", columns=[0]).to_sql(dialect="bigquery")
    with pytest.raises(sw.SourcewardError, match="1,024,000 in a query"):
        sw.adapt(None, source, target, strategy="all").to_sql(dialect="bigquery")


@pytest.mark.parametrize("check", engine_cases.CHECKS)
def test_where_engines_part_from_python(check):
    check("bigquery", lambda query: execute(query, pd.DataFrame({"unused": [0]})))


@pytest.mark.parametrize("name", step_cases.CASES)
def test_every_kind_of_step_gives_the_frames_rows(name):
    adapted, target = step_cases.fitted(name)
    found = execute(adapted.to_sql(dialect="bigquery", keep=["id"]), target[:50])
    rows = pd.DataFrame(found, columns=["id", *step_cases.SOURCE])
    step_cases.assert_same_rows(rows, adapted.transform(target[:50]))


@pytest.mark.parametrize("kind", ["flags, aligned", "classes", "sites"])
def test_both_queries_equal_predict(kind, tmp_path):
    def by_name(query, rows):
        names = sqlglot.parse_one(query, read="bigquery").named_selects
        return pd.DataFrame(execute(query, rows, "t"), columns=names)

    score_cases.assert_queries_equal_predict(kind, "bigquery", by_name, tmp_path)

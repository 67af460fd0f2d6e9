from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import scipy.sparse
from numpy.testing import assert_array_equal
from sklearn.utils.estimator_checks import parametrize_with_checks

import sourceward as sw
from sourceward.repairs import Convert
from tests.support import NUMBERS, to_pandas


@parametrize_with_checks([sw.TransportMap()])
def test_scikit_learn_contract(estimator, check):
    check(estimator)


@pytest.mark.parametrize("plan_dtype", ["str", "category"])
def test_every_library_gives_the_same_rows_in_its_own_container(domains, as_library, plan_dtype):
    source, target = (
        rows.astype({"plan": plan_dtype}) for rows in (domains.source, domains.target)
    )
    expected = sw.TransportMap().fit(source, X_target=target).transform(target)
    rows = as_library(target)
    mapped = sw.TransportMap().fit(as_library(source), X_target=rows).transform(rows)
    assert type(mapped) is type(rows)
    assert to_pandas(mapped).to_dict("list") == expected.to_dict("list")


@pytest.mark.parametrize("dtype", [pl.Categorical, pl.Enum(["pro", "plus", "basic", "unused"])])
def test_polars_categorical_dtypes_are_kept(domains, dtype):
    target = domains.target.assign(plan=domains.target.plan.mask(domains.target.age < 20))
    old, new = (pl.from_pandas(rows).cast({"plan": dtype}) for rows in (domains.source, target))
    fitted = sw.TransportMap().fit(old, X_target=new)
    expected = sw.TransportMap().fit(domains.source, X_target=target).transform(target).plan
    for size in (5, 1500):
        mapped = fitted.transform(new[:size])["plan"]
        assert mapped.dtype == dtype
        assert mapped.cast(pl.String).fill_null("").to_list() == expected[:size].fillna("").tolist()


def test_index_order_and_extra_columns_are_kept(domains):
    rows = (
        domains.target.iloc[:, ::-1]
        .assign(id=[f"00{i}" for i in range(1500)])
        .set_axis([7, 3] * 750)
    )
    untouched = rows.copy()
    fitted = sw.TransportMap().fit(domains.source, X_target=rows)
    mapped = fitted.transform(rows)
    assert mapped.index.equals(rows.index)
    assert mapped.columns.equals(rows.columns)
    assert mapped.id.equals(rows.id)
    assert_array_equal(mapped.temp, fitted.transform(domains.target).temp)
    mapped.iloc[0] = mapped.iloc[1]
    pd.testing.assert_frame_equal(rows, untouched)


@pytest.mark.parametrize("dtype", ["Int64", "Float32", "float32", "int16", "object"])
def test_pandas_number_dtypes_are_kept(dtype):
    source = pd.DataFrame({"x": np.arange(100)}).astype(dtype)
    mapped = sw.TransportMap().fit(source, X_target=source * 2).transform(source * 2)
    pd.testing.assert_frame_equal(mapped, source, check_dtype=dtype != "object")


@pytest.mark.parametrize("make", [pl.DataFrame, pa.table])
def test_null_and_nan_each_stay_what_they_were(make):
    source, target = make({"x": np.arange(100.0)}), make({"x": np.arange(100.0) * 2})
    mapped = (
        sw.TransportMap().fit(source, X_target=target).transform(make({"x": [None, np.nan, 4.0]}))
    )
    assert str(pa.table(mapped)["x"].to_pylist()) == "[None, nan, 2.0]"


def test_an_absent_column_is_named_with_near_matches(domains):
    fitted = sw.TransportMap().fit(domains.source, X_target=domains.target)
    with pytest.raises(sw.SourcewardError, match=r"'temp'.*Did you mean 'Temps'"):
        fitted.transform(domains.target.rename(columns={"temp": "Temps"}))


def test_text_among_numbers_is_refused_by_name(domains):
    rows = domains.target.astype({"temp": object})
    rows.loc[3, "temp"] = "warm"
    with pytest.raises(ValueError, match=r"'temp'.*'warm'"):
        sw.TransportMap().fit(domains.source, X_target=rows)


def test_columns_that_cannot_be_mapped_are_left_alone_with_reasons():
    varied = np.arange(200.0)
    source = pd.DataFrame(
        {"flat": 1.0, "gone": varied, "id": varied.astype(str), "few": varied % 3}
    )
    target = pd.DataFrame(
        {"flat": varied, "gone": None, "id": (-varied).astype(str), "few": varied % 4}
    )
    fitted = sw.TransportMap().fit(source, X_target=target)
    assert fitted.reasons_ == {
        "flat": "constant in the source",
        "gone": "empty in the target",
        "id": "looks like an identifier or free text (200 levels)",
    }
    assert fitted.transform(target.assign(few=2.4)).few[0] == 1


def test_tiny_targets_are_refused_or_warned_about(domains):
    with pytest.raises(sw.SourcewardError, match="At least 50"):
        sw.TransportMap().fit(domains.source, X_target=domains.target[:1])
    with pytest.warns(sw.SourcewardWarning, match="only 5 rows. At least 50"):
        sw.TransportMap().fit(domains.source, X_target=domains.target[:5])


def test_columns_by_kind_or_by_name(domains):
    for columns, expected in (("numeric", NUMBERS), ("categorical", ["plan"]), (["age"], ["age"])):
        fitted = sw.TransportMap(columns=columns).fit(domains.source, X_target=domains.target)
        assert fitted.adapted_columns_ == expected


def test_an_object_array_of_mixed_columns(domains):
    source, target = domains.source.to_numpy(), domains.target.to_numpy()
    mapped = sw.TransportMap().fit(source, X_target=target).transform(target)
    assert_array_equal(
        mapped[:, 0],
        sw.TransportMap()
        .fit(domains.source, X_target=domains.target)
        .transform(domains.target)
        .temp,
    )
    assert set(mapped[:, 3]) == {"basic", "plus", "pro"}


@pytest.mark.parametrize(
    "kind", [scipy.sparse.csr_matrix, scipy.sparse.csc_array, scipy.sparse.coo_array]
)
def test_sparse_rows_stay_sparse_and_equal_dense_ones(kind):
    source, target = np.random.default_rng(0).poisson([[[0.3]], [[0.2]]], (2, 400, 6)) * [
        [[1]],
        [[7]],
    ]
    mapped = sw.TransportMap().fit(kind(source), X_target=kind(target)).transform(kind(target))
    assert type(mapped) is kind
    assert mapped.nnz <= np.count_nonzero(target)
    assert_array_equal(
        mapped.toarray(), sw.TransportMap().fit(source, X_target=target).transform(target)
    )


def stored_cells(matrix):
    cells = matrix.tocoo()
    return dict(zip(zip(cells.row, cells.col, strict=True), cells.data, strict=True))


@pytest.mark.parametrize("form", ["csr", "csc", "coo", "lil", "dok", "bsr"])
@pytest.mark.parametrize("repair", [Convert(0.5), sw.repairs.Transport()], ids=repr)
def test_stored_zeros_stay_stored_and_absent_cells_absent(form, repair):
    random = np.random.default_rng(0)
    cells, known = random.integers(0, 4, (200, 2)) * 1.0, random.random((200, 2)) < 0.9
    source, target = (
        scipy.sparse.csr_array((rows[known], np.nonzero(known))) for rows in (cells, cells * [2, 1])
    )
    target = target.tobsr((1, 1)) if form == "bsr" else target.asformat(form)
    seen = []

    def model(rows):
        seen.append(rows)
        return rows @ np.array([0.5, 2.0])

    adapted = sw.adapt(model, source, target, repairs={0: repair}, task="regression")
    adapted.predict(target)
    assert stored_cells(seen[-1]) == stored_cells(adapted.transform(target)) == stored_cells(source)
    assert adapted.transform(target).format == form


def test_a_cell_that_a_repair_makes_zero_is_still_stored():
    source = scipy.sparse.dia_array(np.diag([1.0, 2.0] * 30))
    adapted = sw.adapt(None, source, source, repairs={0: sw.repairs.Recode({1: 0})})
    assert stored_cells(adapted.transform(source)) == stored_cells(source) | {(0, 0): 0}


def test_filling_a_sparse_column_is_never_silent():
    source, target = (
        np.c_[np.arange(1.0, 101)],
        scipy.sparse.csr_array(np.c_[np.arange(100.0) // 90]),
    )
    with pytest.warns(sw.SourcewardWarning, match="Zero is mapped"):
        assert sw.TransportMap().fit(source, X_target=target).transform(target).nnz == 100


def test_importing_and_small_jobs_load_no_framework(python):
    code = """
import sys, sourceward as sw
print([name for name in ("numpy", "sklearn", "torch") if name in sys.modules])
import numpy as np
rows = np.arange(3000.0).reshape(-1, 3)
sw.adapt(None, rows, rows * 2, strategy="all").transform(rows)
print([name for name in ("numba", "ot", "torch", "lightgbm", "pyspark") if name in sys.modules])
"""
    assert python(code).split() == ["[]", "[]"]


def test_the_runtime_imports_only_numpy_narwhals_and_msgspec(python):
    code = """
import importlib, pkgutil, sys
import msgspec, narwhals.stable.v2, numpy.random
before = {name.partition(".")[0] for name in sys.modules}
for name in ("_runtime", "_models", "_data"):
    package = importlib.import_module(f"sourceward.{name}")
    for module in pkgutil.walk_packages(package.__path__, f"{package.__name__}."):
        importlib.import_module(module.name)
print(*{name.partition(".")[0] for name in sys.modules} - before - sys.stdlib_module_names)
"""
    assert python(code).split() == ["sourceward"]


def test_a_target_passed_as_y_is_noticed(domains):
    with pytest.raises(sw.SourcewardError, match="X_target="):
        sw.TransportMap().fit(domains.source, domains.target)


WORDS, AMOUNTS = ["x", "y", "z"] * 40, [Decimal(f"{at / 4:.2f}") for at in range(120)]


@pytest.mark.skipif(int(pa.__version__.split(".")[0]) < 21, reason="older Arrow cannot cast these")
@pytest.mark.parametrize("in_pandas", [False, True])
@pytest.mark.parametrize(
    ("make", "kind"),
    [
        (lambda: pa.array(WORDS, pa.string_view()), "category"),
        (lambda: pa.array(WORDS).dictionary_encode(), "category"),
        (lambda: pa.array(AMOUNTS, pa.decimal64(10, 2)), "number"),
        (lambda: pa.array(AMOUNTS, pa.decimal256(50, 2)), "number"),
        (lambda: pa.array(np.arange(120, dtype=np.float16)), "number"),
    ],
    ids=["string view", "dictionary", "decimal64", "decimal256", "float16"],
)
def test_rarer_arrow_types_are_read_as_what_they_hold(make, kind, in_pandas):
    cells = make()
    rows = pa.table({"k": cells})
    rows = rows.to_pandas(types_mapper=pd.ArrowDtype) if in_pandas else rows
    adapted = sw.adapt(None, rows, rows, strategy="all")
    assert [column["kind"] for column in adapted.summary()["columns"]] == [kind]
    assert pa.table(adapted.transform(rows))["k"].to_pylist() == cells.to_pylist()


def test_too_wide_a_matrix_is_refused_before_its_columns_are_listed():
    with pytest.raises(sw.SourcewardError, match="1,000,000,000,000 columns; the limit is 200,000"):
        sw.profile(scipy.sparse.csr_array((60, 10**12)))


def test_a_repair_fills_no_cell_that_xgboost_reads_as_missing(tmp_path):
    xgboost = pytest.importorskip("xgboost")
    random = np.random.default_rng(0)
    cells, known = random.integers(0, 9, (400, 2)) * 1.0, random.random((400, 2)) < 0.7
    source, target = (
        scipy.sparse.csr_matrix((rows[known], np.nonzero(known)), cells.shape)
        for rows in (cells, cells - [4, 0])
    )
    model = xgboost.XGBRegressor(n_estimators=5).fit(source, cells[:, 0] + 9 * known[:, 0])
    sw.adapt(model, source, target, repairs={0: Convert(offset=4)}).save(tmp_path / "a.json")
    adapted = sw.load(tmp_path / "a.json", model=model)
    assert stored_cells(adapted.transform(target)) == stored_cells(source)
    assert_array_equal(adapted.predict(target), model.predict(source))

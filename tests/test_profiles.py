import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import sourceward as sw
from benchmarks.compression import ORDERS, SHAPES, after_merges, counted_and_sorted
from sourceward._compiled import kernels
from sourceward._data.column_profile import EXACT_VALUES, distance, profile_numbers, wasserstein
from sourceward._data.request import Request
from sourceward._data.table_profile import LEAST_ROWS, profile_long_column
from sourceward._io.inputs import read_domain
from tests.support import content

rows = st.lists(
    st.tuples(st.floats(-9, 9) | st.just(np.nan), st.sampled_from(["a", "b", "c", None])),
    min_size=1,
    max_size=30,
).map(lambda cells: pd.DataFrame(cells, columns=["x", "c"]).astype({"c": object}))


@given(rows, rows, rows)
def test_merging_in_any_order_equals_profiling_everything(first, second, third):
    whole = content(sw.profile(pd.concat([first, second, third])))
    a, b, c = map(sw.profile, (first, second, third))
    streamed = sw.profile(iter([second, first, third]))
    for merged in map(content, (a.merge(b, c), c.merge(b.merge(a)), streamed)):
        assert merged.n_rows == whole.n_rows
        assert_array_equal(merged["x"].values, whole["x"].values)
        assert merged["c"].names == whole["c"].names
        for name in "xc":
            assert_array_equal(merged[name].weights, whole[name].weights)
            assert merged[name].missing == whole[name].missing


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("order", ORDERS)
def test_compression_keeps_ranks_through_a_long_chain_of_merges(shape, order):
    found = after_merges(shape, order, n_rows=600_000, merges=60)
    assert found["values kept"] <= EXACT_VALUES
    assert found["rank error"] < 0.0005
    assert found["in the outer thousandths"] < 0.00003


@pytest.mark.parametrize("shape", SHAPES)
def test_counting_gives_ranks_as_good_as_a_sorts(shape):
    counted, by_sort = counted_and_sorted(shape, LEAST_ROWS)
    assert counted["rank error"] <= 1.25 * by_sort["rank error"]
    assert counted["in the outer thousandths"] < 0.00002


def test_profiles_of_the_tiniest_numbers_merge():
    halves = np.random.default_rng(0).normal(size=(2, 40_000, 1)) * 1e-307
    merged = content(sw.profile(halves[0]).merge(sw.profile(halves[1])))[0]
    assert merged.ranks(np.zeros(1)) == pytest.approx(np.mean(halves < 0), abs=1e-3)


LONG_COLUMNS = {
    **SHAPES,
    "few values": lambda random, n: random.geometric(0.01, n) * 1.0,
    "nearly too many values": lambda random, n: random.integers(0, EXACT_VALUES - 5, n) / 4,
    "a long tail of values": lambda random, n: np.round(random.pareto(0.3, n)),
    "whole": lambda random, n: np.round(random.normal(size=n) * 1e6),
    "periodic": lambda random, n: np.arange(n) % 8 + random.random(n),
    "constant": lambda random, n: np.zeros(n),
    "mostly missing": lambda random, n: np.where(np.arange(n) % 5, np.nan, random.random(n)),
}


@pytest.mark.parametrize("dtype", ["float64", "float32"])
@pytest.mark.parametrize("shape", LONG_COLUMNS)
def test_a_counted_profile_has_true_ranks_at_its_values_with_or_without_numba(shape, dtype):
    values = LONG_COLUMNS[shape](np.random.default_rng(2), LEAST_ROWS).astype(dtype)
    values[:4] = np.nan, np.inf, -np.inf, -0.0
    finite = np.sort(values[np.isfinite(values)]).astype(float)
    found, plain = (profile_long_column(values, path) for path in (kernels, None))
    for part in ("values", "weights", "gaps"):
        assert_array_equal(getattr(found, part), getattr(plain, part))
    true = [finite.searchsorted(found.values, side) / len(finite) for side in ("left", "right")]
    is_merged = shape == "a long tail of values"  # Its sample has few values, and the whole many.
    assert_allclose(found.rank_intervals(), true, atol=1e-4 if is_merged else 1e-12)
    assert (found.values[0], found.values[-1]) == (finite[0], finite[-1])
    assert (found.missing, found.whole) == (len(values) - len(finite), not (finite % 1).any())
    assert (found.between is None) == (len(np.unique(finite)) <= EXACT_VALUES)
    assert found.gaps.max() < 0.001 * len(finite)


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("p", [1, 2])
def test_a_map_from_compressed_profiles_moves_no_value_by_a_thousandth_in_rank(shape, p):
    random = np.random.default_rng(1)
    source, target = np.sort(random.gamma(2, size=300_000)), SHAPES[shape](random, 300_000)
    batches = (iter(np.array_split(np.c_[values], 20)) for values in (source, target))
    mapped = (
        sw.TransportMap(p=p).fit(next(batches), X_target=next(batches)).transform(np.c_[target])
    )
    wanted = (stats.rankdata(target) - 0.5) / len(target)
    error = np.abs(np.searchsorted(source, mapped[:, 0]) / len(source) - wanted)
    untied = target != 0.5
    assert error[untied if p == 2 else ...].max() < 0.001
    assert error[(wanted < 0.001) | (wanted > 0.999)].max() < 0.00005


def test_distances_match_scipy():
    first, second = np.random.default_rng(0).normal([[0], [0.4]], 1, (2, 500)).round(1)
    profiles = profile_numbers(first), profile_numbers(second)
    assert_allclose(distance(*profiles), stats.ks_2samp(first, second).statistic)
    assert_allclose(wasserstein(*profiles), stats.wasserstein_distance(first, second))


def test_saved_profiles_stand_in_for_rows(domains, tmp_path):
    sw.profile(domains.source).save(tmp_path / "source.json")
    from_profiles = sw.TransportMap().fit(
        sw.load(tmp_path / "source.json"), X_target=sw.profile(domains.target)
    )
    from_rows = sw.TransportMap().fit(domains.source, X_target=domains.target)
    pd.testing.assert_frame_equal(
        from_profiles.transform(domains.target), from_rows.transform(domains.target)
    )


def test_profiles_of_different_columns_do_not_merge(domains):
    with pytest.raises(sw.SourcewardError, match="'age'"):
        sw.profile(domains.source).merge(sw.profile(domains.source.drop(columns="age")))


@pytest.mark.parametrize("weights", [[1.0] * 3, [1.0] * 2000, [-1.0] * 1500, [np.nan] * 1500])
def test_bad_weights_are_refused(domains, weights):
    with pytest.raises(sw.SourcewardError, match=r"[wW]eights"):
        sw.profile(domains.source, sample_weight=weights)


def test_ignored_columns_are_left_out(domains):
    assert sw.profile(domains.source, ignore=["age"]).columns == ["temp", "load", "plan"]
    with pytest.raises(sw.SourcewardError, match="Every column"):
        sw.profile(domains.source, ignore=list(domains.source))


def test_a_misspelt_column_to_ignore_is_refused(domains):
    with pytest.raises(sw.SourcewardError, match="Did you mean 'age'"):
        sw.profile(domains.source, ignore=["agee"])


def test_a_column_that_is_empty_in_one_file_takes_the_others_type(tmp_path):
    (tmp_path / "a.csv").write_text("x,c\n1,\n")
    (tmp_path / "b.csv").write_text("x,c\n1,red\n")
    merged = content(sw.profile(tmp_path / "a.csv").merge(sw.profile(tmp_path / "b.csv")))
    assert (merged["c"].names, merged["c"].missing) == (("red",), 1)


def test_a_categorical_dtype_gains_the_levels_of_plain_text_in_either_order():
    parts = [sw.profile(pd.DataFrame({"c": c})) for c in (pd.Categorical(["a"]), ["b"])]
    for first, second in (parts, parts[::-1]):
        assert content(first.merge(second)).schema.types["c"].levels == ("a", "b")


def test_a_saved_profile_holds_no_identifiers(tmp_path):
    random = np.random.default_rng(0)
    numbers = random.choice(9_000_000, 400, replace=False) + 1_000_000
    names = [f"MRN{number}" for number in numbers]
    rows = pd.DataFrame(
        {"text": names, "coded": pd.Categorical(names), "number": numbers, "age": numbers % 60}
    )
    sw.profile(rows[:200]).merge(sw.profile(rows[200:])).save(path := tmp_path / "p.json")
    assert "MRN" not in path.read_text()
    saved = content(sw.load(path))
    assert np.abs(saved["number"].values[:, None] - numbers).min() >= 0.5
    assert np.abs(saved["number"].ranks(np.sort(numbers)) - np.linspace(0, 1, 400)).max() < 0.015
    assert saved["age"].values.tolist() == sorted(set(rows.age))
    assert "identifier" in sw.adapt(None, path, rows).reasons["text"]
    sw.profile(rows, categorical=["text", "number"]).save(path)
    assert [content(sw.load(path))[name].n_distinct for name in ("text", "number")] == [0, 0]


@pytest.mark.parametrize(
    "arrange",
    [
        lambda ids: [*ids, *[type(ids[0])(0)] * 4000],
        lambda ids: ids * 3,
        lambda ids: ids[:40],
        lambda ids: pd.Categorical(ids[:3] * 50, ids),
    ],
    ids=["with a placeholder", "repeated", "few", "unused categories"],
)
@pytest.mark.parametrize("kind", [int, str])
def test_identifiers_are_found_however_they_are_spread(arrange, kind, tmp_path):
    ids = [kind(100_000_007 + 1_013 * at) for at in range(1000)]
    sw.profile(pd.DataFrame({"id": arrange(ids)})).save(tmp_path / "p.json")
    saved = (tmp_path / "p.json").read_text()
    assert not [id for id in ids[3:] if f'"{id}"' in saved or f"{id}.0" in saved]


def test_an_adapter_does_not_key_its_draws_on_identifiers(tmp_path):
    rows = pd.DataFrame({"id": [f"MRN{at}" for at in range(200)], "k": list("aabc") * 50})
    sw.adapt(None, rows, rows[1::2], strategy="all").save(tmp_path / "a.json")
    assert "MRN" not in (tmp_path / "a.json").read_text()


@pytest.mark.parametrize("decimals", [2, 12])
@pytest.mark.parametrize("shift", [0, 0.05, -1, 30])
def test_distances_between_long_columns_are_scipys(shift, decimals):
    random = np.random.default_rng(0)
    cells = [random.normal(at, 10, n).round(decimals) for at, n in ((0, 4_000), (shift, 2_777))]
    first, second = map(profile_numbers, cells)
    assert distance(first, second) == pytest.approx(stats.ks_2samp(*cells).statistic)
    assert wasserstein(first, second) == pytest.approx(stats.wasserstein_distance(*cells))
    small = first.compressed(65, refinements=0)
    assert_allclose(small.rank_intervals(), first.rank_interval_of(small.values))


def test_rows_that_were_drawn_with_the_fits_own_seed_are_sampled_fairly():
    source = pd.DataFrame({"x": np.random.default_rng(5).uniform(0, 1e4, 2_000)})
    target = pd.DataFrame({"x": np.random.default_rng(0).uniform(0, 1e4, 260_000)})
    request = Request("target", sample_seed=0)
    assert read_domain(target, request).sample.floats("x").mean() == pytest.approx(5_000, rel=0.02)
    assert sw.adapt(None, source, target).repairs == {}

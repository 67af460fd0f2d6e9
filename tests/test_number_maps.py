import numpy as np
import ot
import pandas as pd
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import sourceward as sw
from sourceward._data.column_profile import profile_numbers
from sourceward._fit.optimal_transport import fit_number_map
from tests.support import to_pandas

pytestmark = pytest.mark.filterwarnings("ignore:The .* has only")

finite = st.floats(-1e9, 1e9, allow_subnormal=False) | st.integers(-5, 5).map(float)
samples = st.lists(finite, min_size=2, max_size=60).map(np.array).filter(lambda v: np.ptp(v) > 1e-6)
settings = st.fixed_dictionaries(
    {"p": st.sampled_from([1, 2]), "tails": st.sampled_from(["clip", "linear"])}
)


def mapped(source, target, values=None, **options):
    fitted = sw.TransportMap(**options).fit(np.c_[source], X_target=np.c_[target])
    return fitted.transform(np.c_[target if values is None else values])[:, 0]


@pytest.mark.parametrize("digits", [0, 1, 9])
def test_barycentres_match_pot(digits):
    random = np.random.default_rng(digits)
    source, target = random.gamma(2, 3, 311).round(digits), random.normal(size=197).round(digits)
    (s, s_counts), (t, t_counts) = (np.unique(v, return_counts=True) for v in (source, target))
    plan = ot.emd_1d(t, s, t_counts / len(target), s_counts / len(source))
    assert_allclose(mapped(source, target, t, p=2), plan @ s / plan.sum(axis=1))
    medians = mapped(source, target, t)
    best_cost = (plan @ np.abs(s[:, None] - s)).min(axis=1)
    assert_allclose((plan * np.abs(medians[:, None] - s)).sum(axis=1), best_cost, atol=1e-12)
    assert np.isin(medians, s).all()


@given(samples, samples, samples, settings)
def test_maps_are_monotone_and_finite(source, target, values, options):
    images = mapped(source, target, np.sort(np.r_[values, target]), **options)
    assert (np.diff(images) >= 0).all()
    assert np.isfinite(images).all()


@given(samples, settings)
def test_equal_domains_give_the_identity(values, options):
    assert_allclose(mapped(values, values, **options), values, atol=1e-6)


@given(samples, samples, st.sampled_from([0.25, 8.0, 1024.0]), settings)
def test_the_targets_units_and_row_order_do_not_matter(source, target, factor, options):
    rescaled = mapped(source[::-1], target[::-1] * factor, target * factor, **options)
    assert_allclose(rescaled, mapped(source, target, **options), atol=1e-5)


@given(samples, st.randoms(use_true_random=False))
def test_distinct_values_take_on_the_sources_distribution(source, random):
    target = np.array(random.sample(range(1000), len(source)), dtype=float)
    assert_array_equal(np.sort(mapped(source, target)), np.sort(source))


@given(samples, samples, st.lists(st.floats(), min_size=1, max_size=40), settings)
def test_compiled_plain_and_single_value_paths_agree(source, target, extra, options):
    number_map = fit_number_map(profile_numbers(source), profile_numbers(target), **options)
    values = np.r_[extra, target, np.nextafter(target, -np.inf), (target[1:] + target[:-1]) / 2]
    assume(np.isfinite(number_map.tail_slope))
    fast = np.empty(len(values))
    number_map.compiled(values, fast)
    assert_array_equal(fast, number_map(values))
    assert_array_equal(fast, [number_map.one(value) for value in values.tolist()])


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_large_batches_equal_small_ones(order, dtype):
    random = np.random.default_rng(0)
    source, base = random.normal(size=(2, 600_000, 4))
    target = np.c_[np.exp(3 * base[:, 0]), 1e6 + base[:, 1], base[:, 2] ** 3, base[:, 3].clip(1)]
    target = np.asarray(target, dtype, order=order)
    fitted = sw.TransportMap().fit(source.astype(dtype), X_target=target)
    whole = fitted.transform(target)
    assert whole.dtype == dtype
    assert_array_equal(whole[::200], fitted.transform(target[::200]))


def test_tail_rules():
    source, beyond = np.linspace(0, 10, 101), [-50.0, 250.0]
    assert_allclose(mapped(source, source * 10, beyond), [0, 10])
    assert_allclose(mapped(source, source * 10, beyond, tails="linear"), [-5, 25])


def test_a_whole_number_source_gives_whole_numbers():
    images = mapped(np.arange(100), np.linspace(0, 1, 77), np.linspace(0, 1, 1000))
    assert_array_equal(images, images.round())


def test_a_column_of_nearly_all_zeros_keeps_its_zeros():
    source, target = np.r_[np.zeros(980), 1:21], np.r_[np.zeros(990), 100:1100:100]
    assert_array_equal(mapped(source, target, [-1, 0, 1000, 1e9]), [0, 0, 20, 20])


def test_missing_and_infinite_cells_affect_only_themselves():
    source, target = np.arange(100.0), np.arange(100.0) * 2
    dirty = np.r_[target, np.nan, np.inf, -np.inf]
    assert_array_equal(mapped(np.r_[source, np.nan, np.inf], dirty), np.r_[source, np.nan, 99, 0])


def test_weights_count_like_repeated_rows():
    random = np.random.default_rng(0)
    source, target, weights = (
        random.normal(size=200),
        random.normal(size=150),
        random.integers(0, 4, 200),
    )
    weighted = sw.TransportMap().fit(
        sw.profile(np.c_[source], sample_weight=weights), X_target=np.c_[target]
    )
    assert_array_equal(
        weighted.transform(np.c_[target])[:, 0], mapped(np.repeat(source, weights), target)
    )


@pytest.mark.parametrize("zone", [None, "Europe/Paris"])
def test_times_are_mapped_only_when_asked_for(as_library, zone):
    days = pd.date_range("2020-01-01", periods=60, tz=zone, unit="us")
    source = pd.DataFrame({"at": days, "wait": days - days[0]})
    target = pd.DataFrame({"at": days + pd.Timedelta(days=900), "wait": source.wait * 2})
    for columns, expected in ((None, target), (["at", "wait"], source)):
        fitted = sw.TransportMap(columns=columns).fit(
            as_library(source), X_target=as_library(target)
        )
        assert to_pandas(fitted.transform(as_library(target))).to_dict() == expected.to_dict()

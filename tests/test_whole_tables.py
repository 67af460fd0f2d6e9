"""Properties of whole adapters, on small tables of awkward cells."""

import json

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from pandas.testing import assert_frame_equal

import sourceward as sw

pytestmark = pytest.mark.filterwarnings("ignore::sourceward.SourcewardWarning")

LARGEST = np.finfo(float).max
numbers = st.sampled_from([0.0, 1.0, np.nan, np.inf, LARGEST, -LARGEST, 5e-324]) | st.floats()
levels = st.sampled_from(["a", "A", "", "7", None]) | st.text(max_size=3)


@st.composite
def tables(draw):
    """Rows drawn from a few cells a column, so that values tie and shares differ."""
    random = np.random.default_rng(draw(st.integers(0, 99)))

    def column(cells, dtype):
        return pd.Series(draw(st.lists(cells, min_size=1, max_size=8)), dtype=dtype).sample(
            80, replace=True, random_state=random, ignore_index=True
        )

    return pd.DataFrame(
        {
            "x": column(numbers, float),
            "scaled": random.normal(size=80) * draw(st.sampled_from([1, 50, 1e140, 1e300, 1e-310])),
            "level": column(levels, object),
        }
    )


options = st.fixed_dictionaries(
    {
        "strategy": st.sampled_from(["auto", "all"]),
        "p": st.sampled_from([1, 2]),
        "tails": st.sampled_from(["clip", "linear"]),
    }
)


def test_a_source_of_the_tiniest_numbers_is_compared_without_overflow():
    random = np.random.default_rng(0)
    source, target = (
        pd.DataFrame({"x": random.random(80) < share, "y": random.normal(size=80) * size}) * 1.0
        for share, size in ((0.2, 1e-310), (0.8, 1))
    )
    assert sw.adapt(None, source, target).reasons.keys() == {"x", "y"}


def test_a_column_of_the_three_smallest_numbers_is_left_alone():
    tiny = np.c_[np.arange(300) % 30 // 14] * 5e-324
    assert sw.adapt(None, tiny, tiny + np.c_[np.arange(300) % 7]).adapted_columns == []


def test_big_endian_rows_are_mapped_as_others_are():
    import sourceward._compiled.kernels  # noqa: F401 (once loaded, they serve this many rows)

    rows = np.random.default_rng(0).normal(size=(6_000, 2))
    maps = sw.TransportMap().fit(rows * 2, X_target=rows)
    assert_array_equal(maps.transform(rows.astype(">f8")), maps.transform(rows))


def model(rows):
    return 0.1 + 0.3 * (rows.x > 0) + 0.2 * (rows.scaled > 0) + 0.2 * (rows.level == "a")


@settings(max_examples=40)
@given(tables(), tables(), options, st.booleans())
def test_a_saved_adapter_answers_and_reports_as_before(
    tmp_path_factory, source, target, options, has_labels
):
    labeled = (target, target.scaled > 0) if has_labels else None
    adapted = sw.adapt(model, source, target, labeled=labeled, **options)
    adapted.save(path := tmp_path_factory.getbasetemp() / "adapter.json")
    loaded = sw.load(path, model=model)
    assert_frame_equal(loaded.transform(source, force=True), adapted.transform(source, force=True))
    assert_array_equal(loaded.predict(source, force=True), adapted.predict(source, force=True))
    assert json.loads(json.dumps(adapted.summary(), allow_nan=False)) == loaded.summary()
    assert loaded.check(target).status == "ok"
    assert loaded.check(source).to_dict() == adapted.check(source).to_dict()


@settings(max_examples=20)
@given(tables(), tables())
def test_a_saved_profile_gives_the_same_maps(tmp_path_factory, source, target):
    sw.profile(source).save(path := tmp_path_factory.getbasetemp() / "profile.json")
    found, expected = (sw.TransportMap().fit(old, X_target=target) for old in (path, source))
    assert_frame_equal(found.transform(target), expected.transform(target))


@given(tables(), tables(), options, st.integers(1, 79))
def test_batches_and_row_order_change_no_result(source, target, options, cut):
    del options["strategy"]
    mapped = sw.TransportMap(**options).fit(source, X_target=target).transform(target)
    batches = [target[cut:][::-1], target[:cut]]
    streamed = sw.TransportMap(**options).fit(source[::-1], X_target=iter(batches))
    assert_frame_equal(pd.concat(streamed.transform(iter(batches))).sort_index(), mapped)
    for name in ("x", "scaled"):
        assert np.isfinite(mapped[name][target[name].abs() < 1e150]).all()

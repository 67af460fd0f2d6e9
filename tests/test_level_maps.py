import numpy as np
import ot
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import sourceward as sw
from sourceward._compiled import kernels
from sourceward._data.column_profile import LevelProfile
from sourceward._data.levels import Levels
from sourceward._fit.optimal_transport import fit_level_map, optimal_plan

counts = st.dictionaries(st.sampled_from("abcdefghij"), st.integers(1, 500), min_size=2)


def profile_of(counted):
    names = tuple(sorted(counted))
    return LevelProfile(names, np.array([counted[name] for name in names], dtype=float), 0.0)


def frame(seed=0, **counted):
    levels = np.repeat(list(counted), list(counted.values()))
    return pd.DataFrame(
        {"level": levels, "x": np.random.default_rng(seed).normal(size=len(levels))}
    )


@given(counts, counts)
def test_plans_are_optimal_and_meet_their_marginals(source_counts, target_counts):
    source, target = profile_of(source_counts), profile_of(target_counts)
    pooled = pd.Series(source_counts).add(pd.Series(target_counts), fill_value=0)
    rarity = -np.log(pooled / pooled.sum())
    cost = np.array(
        [
            [0 if t == s else 1 - 1 / (1 + rarity[t] * rarity[s]) for s in source.names]
            for t in target.names
        ]
    )
    plan = optimal_plan(source, target, None)
    assert_allclose(np.bincount(plan.origins, plan.mass), target.shares)
    assert_allclose(np.bincount(plan.destinations, plan.mass), source.shares)
    best = ot.emd2(target.shares, source.shares, cost)
    assert_allclose(cost[plan.origins, plan.destinations] @ plan.mass, best, atol=1e-12)


@given(counts, counts, st.sampled_from(["keep", "missing", "most_frequent"]))
def test_compiled_plain_and_single_cell_draws_agree(source_counts, target_counts, unseen):
    level_map = fit_level_map(profile_of(source_counts), profile_of(target_counts), None, unseen)
    random = np.random.default_rng(0)
    levels = Levels(random.integers(-1, 11, 300).astype(np.int32), list("abcdefghijz"))
    keys = np.r_[0, 2**31 - 2, random.integers(2**31 - 1, size=298)]
    plain, fast = (level_map.apply(levels, "c", keys, (1, 0), path) for path in (None, kernels))
    assert_array_equal(plain.codes, fast.codes)
    singly = [
        level_map.one([*levels.names, None][code], "c", key)
        for code, key in zip(levels.codes, keys, strict=True)
    ]
    assert singly == [[*plain.names, None][code] for code in plain.codes]


def test_mapped_levels_take_on_the_sources_shares():
    source, target = (
        frame(a=5000, b=3000, only_source=2000),
        frame(1, a=2000, b=5000, only_target=3000),
    )
    mapped = sw.TransportMap().fit(source, X_target=target).transform(target)
    shares = mapped.level.value_counts(normalize=True)
    assert_allclose(shares[["a", "b", "only_source"]], [0.5, 0.3, 0.2], atol=0.02)
    assert (mapped.level[target.level == "a"] == "a").all()


def test_a_rows_draw_depends_on_the_row_and_seed_alone():
    source, target = frame(a=5000, b=1000), frame(1, a=2000, b=8000)
    fitted = sw.TransportMap().fit(source, X_target=target)
    together = fitted.transform(target)
    shuffled = target.sample(frac=1, random_state=0)
    pd.testing.assert_frame_equal(fitted.transform(shuffled).sort_index(), together)
    for at in range(4000, 4020):
        pd.testing.assert_frame_equal(fitted.transform(target[at : at + 1]), together[at : at + 1])
        assert fitted.transform(target.iloc[at].to_dict()) == together.iloc[at].to_dict()
    reseeded = sw.TransportMap(random_state=1).fit(source, X_target=target).transform(target)
    assert (reseeded.level != together.level).any()


def test_predictions_average_stratified_draws():
    source, target = frame(a=750, b=250), frame(1, a=500, b=500)
    adapted = sw.adapt(
        lambda rows: np.where(rows.level == "a", 0.9, 0.1), source, target, strategy="all"
    )
    assert_allclose(adapted.predict(target), np.where(target.level == "a", 0.9, 0.5))


def test_five_levels_against_960_with_an_integer_cost_table():
    source = pd.DataFrame({"c": [f"s{i % 5}" for i in range(1000)]})
    target = pd.DataFrame({"c": [f"t{i % 960}" for i in range(1920)]})
    cost = pd.DataFrame(
        [[int(t % 5 != s) for s in range(5)] for t in range(960)], target.c[:960], source.c[:5]
    )
    mapped = sw.TransportMap(costs={"c": cost}).fit(source, X_target=target).transform(target)
    assert mapped.c.tolist() == [f"s{i % 960 % 5}" for i in range(1920)]
    with pytest.raises(sw.SourcewardError, match=r"finite number for moving 't0'"):
        sw.TransportMap(costs={"c": cost[1:]}).fit(source, X_target=target)


def test_a_cost_function_gets_declared_integer_codes_as_integers():
    source, target = np.c_[np.arange(90) % 3], np.c_[np.arange(90) % 3 + 10]
    fitted = sw.TransportMap(categorical=[0], costs={0: lambda t, s: abs(12 - t - s)})
    assert fitted.fit(source, X_target=target).transform(target[:3]).tolist() == [[2], [1], [0]]


@pytest.mark.parametrize(
    ("rule", "expected"), [("keep", "new"), ("missing", "?"), ("most_frequent", "b")]
)
def test_levels_first_seen_after_fitting(rule, expected):
    fitted = sw.TransportMap(unseen=rule).fit(frame(a=40, b=60, c=5), X_target=frame(a=60, b=40))
    later = pd.DataFrame({"level": ["new", None, "c"], "x": 0.0})
    assert fitted.transform(later).level.fillna("?").tolist() == [expected, "?", "c"]


def test_unseen_levels_can_be_refused():
    fitted = sw.TransportMap(unseen="error").fit(frame(a=40, b=60), X_target=frame(a=60, b=40))
    with pytest.raises(sw.SourcewardError, match="'level' holds level 'new'"):
        fitted.transform(frame(new=1))


def test_booleans_stay_booleans():
    source, target = frame(a=80, b=20), frame(1, a=30, b=70)
    source["level"], target["level"] = source.level == "a", target.level == "a"
    mapped = sw.TransportMap().fit(source, X_target=target).transform(target)
    assert mapped.level.dtype == bool
    assert mapped.level.mean() == pytest.approx(0.8, abs=0.1)


def test_a_one_hot_block_is_one_feature():
    source, target = (
        pd.get_dummies(rows, dtype=float)
        for rows in (frame(a=600, b=300, c=100), frame(1, a=200, b=300, c=500))
    )
    block = {"level": ["level_a", "level_b", "level_c"]}
    drawn = (
        sw.TransportMap(blocks=block).fit(source, X_target=target).transform(target)[block["level"]]
    )
    assert set(drawn.to_numpy().ravel()) == {0, 1}
    assert (drawn.sum(axis=1) == 1).all()
    assert_allclose(drawn.mean(), [0.6, 0.3, 0.1], atol=0.05)


def test_an_embedding_becomes_the_barycentre_of_source_vectors():
    vectors = np.array([[0.5, -1.0], [2.0, 4.0], [9.0, 9.0]])
    source, target = vectors[np.repeat([0, 1], [75, 25])], vectors[np.repeat([0, 2], [50, 50])]
    fitted = sw.TransportMap(blocks={"word": [0, 1]}, block_output="mean")
    mapped = fitted.fit(source, X_target=target).transform(np.r_[vectors[[0, 2]], [[np.nan, 3]]])
    assert_allclose(mapped, [vectors[0], vectors[:2].mean(axis=0), [np.nan, 3]])


def test_a_plan_past_the_solvers_limit_is_left_alone_with_a_reason():
    rare = np.repeat(np.arange(5100), 3).astype(str)
    source, target = (
        pd.DataFrame({"c": np.r_[rare, ["a"] * 200_000, ["b"] * n]}) for n in (9000, 5000)
    )
    with pytest.warns(sw.SourcewardWarning, match="5,000 levels"):
        assert sw.TransportMap().fit(source, X_target=target).adapted_columns_ == []

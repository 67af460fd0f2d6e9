"""The judge's measures and trees agree with independent ones, and its training can be rerun."""

import lightgbm
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.stats import ks_2samp, norm, rankdata
from sklearn.linear_model import LinearRegression

from sourceward._data.request import Request
from sourceward._fit.repair.examination import Examination
from sourceward._fit.repair.judge import Forest, shipped_judge
from sourceward._fit.repair.measures.names import likenesses, spelling_key
from sourceward._fit.repair.proposers.pairings import assigned
from sourceward._io.inputs import read_domain
from tests.feeds import CLEAN, SOURCE
from training import cases, forests, tables, validation
from training.faults import FAMILIES


def measured(target, name, source=SOURCE):
    domains = (read_domain(rows, Request("source", sample_seed=0)) for rows in (source, target))
    with np.errstate(all="ignore"):
        return {key: own[0] for key, own in Examination(*domains).of_numbers([name]).items()}


@pytest.mark.parametrize("name", ["income", "score", "used", "rating"])
def test_the_shift_is_the_kolmogorov_smirnov_distance(name):
    target = CLEAN[CLEAN.score + CLEAN.income / 100 > 680]
    expected = ks_2samp(SOURCE[name], target[name]).statistic
    assert measured(target, name)["shift"] == pytest.approx(expected, abs=0.01)


def test_the_agreement_is_the_correlation_with_a_regression_on_the_source():
    names = ["income", "amount", "savings", "score"]
    target = CLEAN.assign(
        amount=CLEAN.amount.where(CLEAN.index % 2 == 0, CLEAN.amount[::-1].values)
    )
    old, new = (norm.ppf(rankdata(r[names], axis=0) / (len(r) + 1)) for r in (SOURCE, target))
    model = LinearRegression().fit(old[:, 1:], old[:, 0])
    found = measured(target[names], "income", SOURCE[names])
    expected = [np.corrcoef(model.predict(own[:, 1:]), own[:, 0])[0, 1] for own in (old, new)]
    assert_allclose([found["predictability"], found["agreement"]], expected, atol=0.01)


def test_digits_are_read_alike_from_float32():
    narrow = CLEAN.assign(used=CLEAN.used.astype("float32"))
    assert measured(narrow, "used")["finest_change"] == 0
    assert measured(CLEAN.assign(used=CLEAN.used * 100), "used")["finest_change"] == 2


def test_the_chances_of_an_assignment_are_near_those_of_all_pairings_counted_out():
    from itertools import permutations

    support = np.random.default_rng(0).normal(size=(5, 5))
    expected = np.zeros((5, 5))
    for order in permutations(range(5)):
        expected[range(5), order] += np.exp(support[range(5), order].sum())
    found = assigned(support, np.ones(5, bool), np.ones(5, bool))
    assert_allclose(found.chances, expected / expected.sum(axis=1, keepdims=True), atol=0.1)


def test_names_are_alike_across_affixes_initials_and_lost_accents():
    assert spelling_key("São Paulo".encode().decode("cp1252")) == spelling_key("sao paulo")
    assert_array_equal(
        likenesses(["REG_1", "REG_12"], ["12", "1"])["same_but_affix"], [[0, 1], [1, 0]]
    )
    assert_array_equal(likenesses(["M6", "M5"], ["Manual 6"])["initials"], [[1], [0]])
    assert_array_equal(likenesses(["Bel?m"], ["Belém", "Belim"])["same_but_accents"], [[1, 0]])


def test_a_forest_answers_as_the_booster_that_it_came_from():
    random = np.random.default_rng(0)
    matrix = random.normal(size=(2000, 3)).round(2)
    y = random.random(2000) < norm.cdf(matrix[:, 0] * matrix[:, 1] + matrix[:, 2])
    matrix[::7, 0] = np.nan
    settings = {"objective": "cross_entropy", "verbose": -1, "max_depth": 6}
    booster = lightgbm.train(settings, lightgbm.Dataset(matrix, y), 20)
    trees = (forests.flattened(t["tree_structure"]) for t in booster.dump_model()["tree_info"])
    matrix[::5, 2] = np.nan  # It never met a missing one here.
    found = Forest(("a", "b", "c"), tuple(trees)).chances(dict(zip("abc", matrix.T, strict=True)))
    assert_allclose(found, booster.predict(matrix), atol=0.002)


def drawn(numbers, draw=cases.case):
    return {kind: own for kind, (own,) in cases.batch(draw, 0, numbers).items()}


@pytest.fixture(scope="module")
def examples():
    return drawn(range(120))


@pytest.mark.slow
def test_the_shipped_judge_was_trained_on_the_measures_of_today(examples):
    kinds = {"broken_numbers": "numbers", "broken_levels": "levels", "right_pairing": "pairings"}
    judge, pairs = dict(shipped_judge()), drawn(range(20), cases.renamed_case)["matches"]
    for question, forest in forests.train_matching(pairs, seed=0).items():
        assert judge.pop(question).measures == forest.measures
    for question, forest in judge.items():
        names = examples[kinds.get(question, "candidates")].names
        assert set(forest.measures) == set(names).difference(forests.UNUSED)


@pytest.mark.slow
def test_cases_depend_on_their_seed_alone(examples):
    again = drawn(range(100, 120))
    for kind, own in examples.items():
        assert_array_equal(own.where(own.about.case >= 100).matrix, again[kind].matrix)


@pytest.mark.slow
def test_even_a_few_cases_teach_something_of_tables_that_were_left_out(examples, monkeypatch):
    # So few cases need few trees, and growing them all takes most of a minute.
    grow = forests._forest
    monkeypatch.setattr(
        forests,
        "_forest",
        lambda own, y, n_trees, *rest, **k: grow(own, y, n_trees // 5, *rest, **k),
    )
    faults, sound = list(validation.validate(examples, seed=0).values())[1:]
    assert faults.loc["all", "named"] > 0.3 > 3 * sound.loc["all", "named in 1,000"] / 1000
    assert set(faults.index) <= {*FAMILIES, "all"}


@pytest.mark.slow
def test_no_table_of_flights_trains_the_judge():
    titles = pd.Series(list(tables.real_tables()))
    assert len(titles) > 500
    assert not titles.str.contains("nycflights|wa_churn|lending_club|hotel_rates").any()

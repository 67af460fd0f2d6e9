"""A regression's prediction intervals hold what they say."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import sourceward as sw
from sourceward._fit.conformal import errors_of


def sample(n, seed):
    """Larger amounts have larger errors."""
    random = np.random.default_rng(seed)
    size = random.uniform(1, 10, n).round(2)
    return pd.DataFrame({"size": size}), 5 * size + 3 + random.normal(0, size)


def price(rows):
    return 5 * rows["size"].to_numpy()


SOURCE, (ROWS, Y), (LATER, OUTCOMES) = sample(1000, 0)[0], sample(1000, 1), sample(20_000, 2)


def is_inside(ends, y):
    return (ends[:, 0] <= y) & (y <= ends[:, 1])


@pytest.fixture(scope="module")
def adapted():
    return sw.adapt(price, SOURCE, ROWS, labeled=(ROWS, Y), metric="r2")


@pytest.mark.parametrize("coverage", [0.5, 0.9, 0.99])
def test_outcomes_are_covered_as_often_as_is_asked(adapted, coverage):
    inside = is_inside(adapted.predict_interval(LATER, coverage), OUTCOMES)
    assert inside.mean() == pytest.approx(
        coverage, abs=3 * (coverage * (1 - coverage) / 1e3) ** 0.5
    )


def test_small_and_large_amounts_are_covered_alike(adapted):
    inside = is_inside(adapted.predict_interval(LATER), OUTCOMES)
    assert_allclose(
        LATER.assign(inside=inside).groupby(LATER["size"] // 4).inside.mean(), 0.9, atol=0.05
    )


def test_with_few_rows_the_coverage_is_the_exact_one_of_split_conformal():
    random, covered = np.random.default_rng(0), []
    for y in random.standard_t(3, (4000, 20)):
        errors = errors_of(np.zeros(19), y[1:], np.ones(19))
        covered.append(is_inside(errors.around(np.zeros(1), errors.bound(0.9)), y[0])[0])
    assert np.mean(covered) == pytest.approx(18 / 20, abs=0.015)


def test_intervals_are_saved_and_serve_one_row(adapted, tmp_path):
    adapted.save(tmp_path / "a.json")
    found = sw.load(tmp_path / "a.json", price).predict_interval({"size": LATER["size"][0]})
    assert_allclose(found, adapted.predict_interval(LATER[:1]))


def test_what_cannot_be_known_is_refused(adapted, domains):
    with pytest.raises(sw.SourcewardError, match="labelled rows"):
        sw.adapt(price, SOURCE, ROWS).predict_interval(LATER)
    with pytest.raises(sw.SourcewardError, match="for a regression"):
        sw.adapt(domains.model, domains.source, domains.clean).predict_interval(domains.clean)
    with pytest.raises(sw.SourcewardError, match=r"too few for a coverage of 0\.9999"):
        adapted.predict_interval(LATER, 0.9999)
    with pytest.raises(sw.SourcewardError, match="between 0 and 1"):
        adapted.predict_interval(LATER, 90)

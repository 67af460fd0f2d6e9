"""The splitters, and the selector on candidates whose worth is known."""

from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from msgspec.structs import replace
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

from sourceward._data import as_table
from sourceward._data.levels import Levels
from sourceward._fit.correct.candidate import TrainingSet, as_step, blend
from sourceward._fit.correct.selector import select
from sourceward._fit.labelled import Labelled, Outcomes
from sourceward._fit.loss import Loss
from sourceward._fit.splitters import ForwardInTime, RandomFolds, SiteFolds, splitter_for
from sourceward._runtime.steps.correction import Correction, Forest, Term
from sourceward._runtime.steps.fill import Tree

N = 600
RANDOM = np.random.default_rng(0)
ROWS = pd.DataFrame(RANDOM.uniform(-2, 2, (N, 2)), columns=["a", "b"])
A, B, NOISE, TABLE = ROWS.a.to_numpy(), ROWS.b.to_numpy(), RANDOM.normal(size=N), as_table(ROWS)
MONTHS, SITES = np.repeat(np.arange(6), N // 6), Levels(np.arange(N) % 7, list("pqrstuv"))


def labelled(y, groups=None, times=None, sites=None):
    outcomes = Outcomes(y[:, None], np.ones(N), np.arange(N) if groups is None else groups)
    return Labelled(TABLE, outcomes, times, sites)


def test_random_folds_hold_each_row_out_once_and_deal_the_outcomes_evenly():
    y = (np.arange(N) < 25).astype(int)
    splits = RandomFolds(labelled(y).outcomes, seed=0).splits
    assert_array_equal(np.sort(np.concatenate([held for _, held in splits])), np.arange(N))
    assert all(
        len({*training, *held}) == len(training) + len(held) == N for training, held in splits
    )
    assert [y[held].sum() for _, held in splits] == [5] * 5


def test_a_group_or_a_site_is_never_on_both_sides():
    groups = np.arange(N) // 9
    rows = labelled(NOISE, groups, sites=SITES)
    for splitter, units in ((splitter_for(rows, 0), groups), (SiteFolds(rows, 0), SITES.codes)):
        assert len(splitter.splits) == 5
        assert not any({*units[training]} & {*units[held]} for training, held in splitter.splits)


def test_going_forward_trains_on_all_the_past_and_tests_the_latest_periods():
    times = np.random.default_rng(1).permutation(np.arange(N) // 50)
    splitter = splitter_for(labelled(NOISE, times=times), 0)
    assert [{*times[held]} for _, held in splitter.splits] == [{at} for at in range(4, 12)]
    for training, held in splitter.splits:
        assert_array_equal(training, np.flatnonzero(times < times[held[0]]))
        assert_array_equal(splitter.ages(training), times[held[0]] - 1 - times[training])


def test_one_period_is_split_at_random():
    assert not isinstance(splitter_for(labelled(NOISE, times=np.zeros(N)), 0), ForwardInTime)


def line(name, slope, intercept=0.0):
    term = Term(name, np.array([-2.0, 2.0]), None, np.array([-2.0, 2.0, 0.0]) * slope)
    return Correction(np.array([intercept]), np.zeros(1), terms=(term,))


def training_set(y, times=None, sites=None):
    rows, links = labelled(y, times=times), np.zeros((N, 1))
    problem = SimpleNamespace(plan=SimpleNamespace(schema=TABLE.schema()))
    loss, splitter = Loss(y[:, None], rows.outcomes, False), splitter_for(rows, 0)
    return TrainingSet(problem, TABLE, TABLE, links, loss, splitter, sites, [], TABLE, links)


def selected(y, *steps, times=None):
    candidates = [SimpleNamespace(fit=lambda rows, step=step: step) for step in steps]
    return select(candidates, training_set(y, times), times is not None)


def test_the_weights_are_those_of_least_squares_where_the_rows_are_clear():
    found = selected(0.7 * 3 * A + 0.3 * 3 * B + NOISE, line("a", 3), line("b", 3))
    assert_allclose(found.shapes, [0.7, 0.3], atol=0.02)
    assert found.z_score > 10


def test_a_candidate_that_harms_is_left_out():
    found = selected(A + NOISE, line("a", 1), line("b", 3))
    assert found.shapes[0] > 0.9
    assert found.shapes[1] == 0


def test_a_candidate_that_only_remembers_its_rows_gets_no_credit():
    def fit(rows):
        order = rows[np.argsort(A[rows])]
        term = Term("a", A[order], None, np.append(NOISE[order], 0))
        return Correction(np.zeros(1), np.zeros(1), terms=(term,))

    found = select([SimpleNamespace(fit=fit)], training_set(NOISE), False)
    assert found.shapes[0] < 0.15
    assert found.z_score < 1.5


def test_recent_periods_count_more():
    y = np.where(MONTHS < 3, A, B) + NOISE
    first, second = selected(y, line("a", 1), line("b", 1), times=MONTHS).shapes
    assert second > 2 * first
    first, second = selected(y, line("a", 1), line("b", 1)).shapes
    assert first == pytest.approx(second, abs=0.2)


def test_a_shape_is_kept_though_its_level_is_wrong():
    data = training_set(A + NOISE, MONTHS)
    found = selected(A + NOISE, line("a", 1, intercept=5), times=MONTHS)
    assert found.shapes[0] > 0.85
    assert_allclose(data.moves(found.fit(data, np.arange(N)))[:, 0], A, atol=0.4)


def test_a_period_is_scored_by_weights_from_before_it():
    first, second = (
        selected(np.where(MONTHS < 5, A, last) + NOISE, line("a", 1), times=MONTHS)
        for last in (A, -A)
    )
    assert_allclose(first.by_split, second.by_split, atol=1e-9)
    assert second.shapes[0] < first.shapes[0] - 0.1


def test_a_blend_moves_the_links_by_the_weighted_sum():
    def stump(name):
        whole = [np.array(part) for part in ([0, -1, -1], [1, -1, -1], [2, -1, -1], [0, 0, 0])]
        tree = Tree(whole[0], np.array([0.5, -1.0, 2.0]), *whole[1:])
        return replace(line(name, 2), forests=(Forest((name,), (tree,), 0.3),))

    values = np.random.default_rng(2).normal(size=(8, 5, 1))
    table = line("a", 1).terms[0], values[:, 2:]
    steps = [stump("a"), as_step(values[:, 0], values[:, 1], [table], SITES.names), stump("b")]
    data, weights = training_set(NOISE, sites=SITES), [0.2, 0.5, 0.3]
    blended = blend(steps, weights)
    assert_allclose(data.moves(blended), np.tensordot(weights, [*map(data.moves, steps)], 1))
    assert [term.name for term in blended.shared.terms] == ["a", "b"]


def test_a_period_of_a_few_labels_joins_its_neighbour():
    times = np.r_[-5, MONTHS[1:-1], 9]
    blocks = splitter_for(labelled(NOISE, times=times), 0).blocks
    assert [len(rows) for rows in blocks] == [100] * 5


def test_a_fold_is_scored_by_weights_that_its_labels_did_not_set():
    data = training_set(A / 10 + NOISE)
    held_out, candidates = (
        data.splitter.splits[0].held_out,
        [SimpleNamespace(fit=lambda _: line("a", 1))],
    )
    first = select(candidates, data, False)
    data.loss.y[held_out, 0] += 3 * A[held_out]
    second = select(candidates, data, False)
    assert_allclose(first.by_split[0], second.by_split[0], atol=1e-9)
    assert second.shapes[0] > first.shapes[0] + 0.3


def test_a_few_heavy_rows_are_a_few_observations():
    rows, weights = np.arange(N), np.where(np.arange(N) < 3, 1000.0, 1.0)
    even, uneven = (Loss(NOISE, Outcomes(NOISE, w, rows), False) for w in (np.ones(N), weights))
    saved = 0.1 + NOISE
    assert even.z_score(saved, rows) == pytest.approx(stats.ttest_1samp(saved, 0)[0], abs=0.02)
    assert uneven.z_score(weights, rows) < 1.6 < 2 < stats.ttest_1samp(weights, 0)[0]

"""`time=`: corrections are tested going forward, and a feed's break is found with its date."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from sklearn.metrics import r2_score

import sourceward as sw
from sourceward._fit.splitters import Periods
from sourceward.repairs import Convert

ROWS_A_MONTH = 150


def model(rows):
    return ((rows.temp - 20) / 5 + rows.load).to_numpy()


def months(slopes, seed=0, size=ROWS_A_MONTH):
    """In each month `extra`, which the model ignores, has that slope."""
    random, count = np.random.default_rng(seed), len(slopes) * size
    rows = pd.DataFrame(
        {
            "temp": random.normal(20, 5, count).round(1),
            "load": random.normal(0.5, 1, count),
            "extra": random.normal(size=count),
            "month": np.repeat(np.arange(1, len(slopes) + 1), size),
        }
    )
    return rows, model(rows) + np.repeat(slopes, size) * rows.extra.to_numpy() + random.normal(
        size=count
    )


SOURCE = months([0] * 10, seed=99)[0].drop(columns="month").eval("load = load - 0.5")


def fitted(rows, y, **settings):
    return sw.adapt(model, SOURCE, rows, labeled=(rows, y), **{"time": "month", **settings})


def slope_of(adapted):
    rows = SOURCE[:500]
    return np.polyfit(rows.extra, adapted.predict(rows) - model(rows), 1)[0]


def test_a_lasting_change_is_learned_and_its_periods_are_reported():
    rows, y = months([1.5] * 6)
    adapted = fitted(rows, y)
    assert 1.2 < slope_of(adapted) < 1.6
    assert [period.period for period in adapted.evidence.periods] == list("23456")
    last = rows.month == 6
    assert adapted.evidence.periods[-1].before == pytest.approx(
        r2_score(y[last], model(rows[last]))
    )
    assert adapted.evidence.statement.startswith("The adapted model should be better in the next")
    assert "The gain, period by period" in adapted.report()


def test_a_period_is_scored_without_its_own_or_later_labels():
    rows, y = months([1.5] * 6)
    changed = np.where(rows.month == 6, y + rows.extra, y)
    first, second = (fitted(rows, labels).evidence.periods for labels in (y, changed))
    assert_allclose([p.after for p in first[:-1]], [p.after for p in second[:-1]], atol=1e-3)


def test_recent_rows_count_more_after_a_change():
    rows, y = months([-1.5] * 5 + [1.5] * 4)
    assert slope_of(fitted(rows, y, time=None)) < 0.1
    assert slope_of(fitted(rows, y)) > 0.6


@pytest.mark.parametrize(
    ("levels", "low", "high"), [([0, 0, 0, 0, 4, 4, 4], 2, 4.2), ([2, -2] * 3 + [2], -0.7, 0.7)]
)
def test_the_level_follows_a_lasting_move_alone_and_the_slope_is_kept(levels, low, high):
    rows, y = months([1.5] * len(levels))
    adapted = fitted(rows, y + np.repeat(levels, ROWS_A_MONTH), metric="r2")
    assert 1.2 < slope_of(adapted) < 1.6
    assert low < np.mean(adapted.predict(SOURCE) - model(SOURCE)) < high


def test_what_never_held_in_the_next_period_is_not_shipped():
    rows, y = months([3, -2, 3, -2, 3, -2, 3])
    assert fitted(rows, y, time=None).changes_output
    adapted = fitted(rows, y)
    assert not adapted.changes_output
    assert "did not hold in later ones" in adapted.notes[0]


def test_the_interval_covers_the_next_periods_gain():
    covered = []
    for seed in range(20):
        slopes = np.random.default_rng(seed).normal(1.5, 0.5, 6)
        adapted = fitted(*months(slopes[:5], seed, size=80), metric="r2")
        rows, y = months(slopes[5:], seed + 50, size=3000)
        gain = r2_score(y, adapted.predict(rows)) - r2_score(y, model(rows))
        covered.append(adapted.evidence.interval[0] <= gain <= adapted.evidence.interval[1])
    assert sum(covered) >= stats.binom.ppf(0.02, 20, 0.9)


@pytest.mark.parametrize("count", [1, 2])
def test_too_few_periods_give_no_interval(count):
    adapted = fitted(*months([1.5] * count))
    assert adapted.evidence.gain > 0
    assert adapted.evidence.interval is None
    assert "cannot tell what the next will bring" in adapted.evidence.statement
    assert "90% interval" not in adapted._repr_html_()


@pytest.mark.parametrize("strategy", ["all", "greedy"])
def test_other_strategies_are_judged_by_period_too(strategy):
    assert len(fitted(*months([0] * 4), strategy=strategy).evidence.periods) == 3


SPELLINGS = {
    "dates": lambda starts: starts,
    "zoned": lambda starts: starts.dt.tz_localize("Asia/Tokyo"),
    "periods": lambda starts: starts.dt.to_period("M"),
    "text": lambda starts: starts.dt.strftime("%Y-%m"),
    "names": lambda starts: starts.dt.strftime("%b %Y").astype("category"),
    "digits": lambda starts: starts.dt.strftime("%Y%m").astype(int),
}


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_every_plain_spelling_of_time_and_order_of_rows_gives_the_same_adapter(spelling, tmp_path):
    rows, y = months([0, 1, 2, 2])
    expected = fitted(rows, y).predict(SOURCE)
    starts = pd.to_datetime(
        rows.month.map({1: "2023-11", 2: "2023-12", 3: "2024-01", 4: "2024-02"})
    )
    spelled = rows.assign(month=SPELLINGS[spelling](starts))
    adapted = sw.adapt(model, SOURCE, spelled, labeled=(spelled[::-1], y[::-1]), time="month")
    assert_allclose(adapted.predict(SOURCE), expected, atol=1e-6)
    spelled.assign(y=y).to_csv(path := tmp_path / "rows.csv", index=False)
    from_file = sw.adapt(model, SOURCE, path, labeled=(path, "y"), time="month")
    assert_allclose(from_file.predict(SOURCE), expected, atol=1e-6)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda rows: rows.drop(columns="month"), "names column 'month', which is not in"),
        (lambda rows: rows.assign(month="03/04/2024"), "whose place in time is unclear"),
        (lambda rows: rows.assign(month="March"), "whose place in time is unclear"),
        (lambda rows: rows.assign(month=rows.month.where(rows.month > 1)), "missing in 150"),
    ],
)
def test_a_time_that_cannot_be_ordered_is_refused(change, message):
    rows, y = months([0, 0])
    with pytest.raises(sw.SourcewardError, match=message):
        fitted(change(rows), y)


def test_timestamps_are_cut_by_the_calendar_and_other_numbers_by_count():
    hours = np.datetime64("2024-01-01", "us") + np.arange(0, 24 * 120, 7) * np.timedelta64(1, "h")
    assert Periods.of(hours).names == ("2024-01", "2024-02", "2024-03", "2024-04")
    counted = Periods.of(np.arange(400.0))
    assert counted.names == ("from 0", "from 100", "from 200", "from 300")
    assert_array_equal(np.bincount(counted.index), [100] * 4)


def feed(is_broken):
    rows, y = months([0] * 12)
    days = pd.Timestamp("2024-01-01") + pd.to_timedelta(np.arange(len(rows)) // 10, "D")
    rows = rows.drop(columns="month").assign(day=days)
    return rows, rows.assign(temp=rows.temp.mask(is_broken(rows.day), rows.temp * 1.8 + 32)), y


@pytest.mark.parametrize("repairs", [None, {"temp": Convert(1 / 1.8, -32 / 1.8)}])
def test_a_feed_that_broke_is_repaired_from_the_rows_since(repairs):
    clean, rows, y = feed(lambda day: day >= "2024-05-09")
    adapted = fitted(rows, y, time="day", repairs=repairs)
    assert "'temp' changed abruptly at day 2024-05-09, and has needed a repair" in adapted.notes[0]
    assert "leaves out 1,290 of the 1,800 labelled rows" in adapted.notes[1]
    assert_allclose(adapted.transform(rows[1290:]).temp, clean.temp[1290:], atol=1e-6)


def test_a_feed_that_was_mended_is_left_alone():
    _, rows, _ = feed(lambda day: day < "2024-05-09")
    adapted = sw.adapt(model, SOURCE, rows, time="day")
    assert adapted.repairs == {}
    assert "2024-05-09, and has needed no repair since" in adapted.notes[0]


def test_a_change_of_season_is_no_break():
    rows, _ = months([0] * 6)
    seasons = rows.assign(temp=(rows.temp + np.where(rows.month > 3, 3, -3)).round(1))
    adapted = sw.adapt(model, SOURCE, seasons, time="month")
    assert not any("abruptly" in note for note in adapted.notes)
    assert adapted.summary()["target_rows"] == len(rows)

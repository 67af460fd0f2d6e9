"""A correction that moves the alert rate says so, and `matching_threshold` restores it."""

import re

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import sourceward as sw
from tests.support import outcomes

RANDOM = np.random.default_rng(0)
SOURCE, TARGET = (
    pd.DataFrame(RANDOM.normal(size=(n, 2)), columns=["a", "b"]) for n in (2000, 12_000)
)
Y = outcomes((0.8 * TARGET.a + TARGET.b - 2.5).to_numpy(), 1)


def model(rows):
    return expit(1.5 * rows.a.to_numpy() - 1)


def corrected(model=model, target=TARGET, **settings):
    return sw.adapt(model, SOURCE, target, labeled=(TARGET[:800], Y[:800]), **settings)


ADAPTED = corrected()


@pytest.mark.parametrize("rate", [0.002, 0.01, 0.1, 0.6])
def test_the_matching_threshold_flags_as_many_rows(rate, tmp_path):
    old, scores = np.quantile(model(TARGET), 1 - rate), ADAPTED.predict(TARGET)
    ADAPTED.save(tmp_path / "a.json")
    new = sw.load(tmp_path / "a.json").matching_threshold(old)
    assert np.mean(scores >= new) == pytest.approx(rate, rel=0.2 if rate < 0.01 else 0.06)
    assert np.sum(scores >= ADAPTED.matching_threshold(old, TARGET)) == np.sum(model(TARGET) >= old)


def test_it_goes_by_the_class_of_interest():
    adapted = corrected(pos_label=0)
    flagged = 1 - adapted.predict(TARGET) >= adapted.matching_threshold(0.9)
    assert flagged.mean() == pytest.approx(np.mean(1 - model(TARGET) >= 0.9), abs=0.005)


def test_rows_that_tie_at_the_threshold_count_as_alerts():
    def stepped(rows):
        return np.select([rows.a > 1, rows.a > 0], [0.8, 0.5], 0.2)

    adapted = corrected(stepped)
    flagged = adapted.predict(TARGET) >= adapted.matching_threshold(0.8)
    assert flagged.mean() == pytest.approx(np.mean(TARGET.a > 1), abs=0.015)


def test_the_note_and_the_report_give_the_rates():
    (note,) = (note for note in ADAPTED.notes if "alert rates" in note)
    before, after = np.mean(model(TARGET) >= 0.5), np.mean(ADAPTED.predict(TARGET) >= 0.5)
    told = re.search(r"0\.5 flagged (\S+)% of the target, and now flags (\S+)%", note).groups()
    assert [float(rate) / 100 for rate in told] == pytest.approx([before, after], abs=0.006)
    listed = ADAPTED.summary()["thresholds"]
    assert [entry["alert_rate"] for entry in listed] == pytest.approx([0.01, 0.05, 0.1, 0.25])
    assert "Thresholds that flag the same share" in ADAPTED.report()


def test_an_adapter_that_changes_nothing_keeps_the_threshold():
    assert sw.adapt(model, SOURCE, TARGET).matching_threshold(0.999) == 0.999


@pytest.mark.parametrize(
    ("adapter", "threshold", "message"),
    [
        (lambda: ADAPTED, 80, "between 0 and 1"),
        (lambda: ADAPTED, 0.9999, "Too few of the fitted target's rows"),
        (lambda: corrected(target=sw.profile(TARGET)), 0.5, "was a profile"),
        (lambda: sw.adapt(None, SOURCE, TARGET), 0.5, "one score a row"),
    ],
)
def test_a_threshold_that_cannot_be_matched_is_refused(adapter, threshold, message):
    with pytest.raises(sw.SourcewardError, match=message):
        adapter().matching_threshold(threshold)

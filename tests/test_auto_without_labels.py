import re

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.stats import rankdata
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.linear_model import LogisticRegression

import sourceward as sw
from tests.feeds import accepted, named
from tests.support import population

SOURCE, _ = population(3000, 10)
CLEAN, _ = population(3000, 11)


def repaired(target, source=SOURCE, **options):
    adapted = sw.adapt(None, source, target, **options)
    return adapted, adapted.transform(target)


@pytest.mark.parametrize("seed", range(5))
def test_no_shift_adapts_nothing(domains, seed):
    target, _ = population(200 * 3**seed, 20 + seed)
    adapted = sw.adapt(domains.model, domains.source, target)
    assert adapted.adapted_columns == []
    assert_array_equal(adapted.predict_proba(target), domains.model.predict_proba(target))
    assert "Nothing to adapt" in str(adapted)
    assert adapted.evidence.gain is None


@pytest.mark.parametrize(
    ("column", "change", "words"),
    [
        ("temp", lambda x: x * 1.8 + 32, "arrives in Fahrenheit; the model expects Celsius"),
        ("temp", lambda x: x + 273.15, "arrives in kelvins"),
        ("age", lambda x: x * 12, "arrives multiplied by 12"),
        ("age", lambda x: x / 2.54, "arrives divided by 2.54"),
        ("age", lambda x: x * 17, "arrives multiplied by 17"),
        ("load", lambda x: x * 1000, "arrives multiplied by about 1,000"),
    ],
)
def test_a_conversion_is_named_and_undone_exactly(column, change, words):
    adapted, rows = repaired(CLEAN.assign(**{column: change(CLEAN[column])}))
    assert adapted.adapted_columns == [column]
    assert adapted.reasons[column].startswith(words)
    assert_allclose(rows[column], CLEAN[column])


@pytest.mark.parametrize("change", [lambda x: x * 3.1, lambda x: x + 3, np.log, lambda x: 5 * x**2])
def test_an_unknown_recalibration_is_found(change):
    adapted, rows = accepted(CLEAN.assign(load=change(CLEAN.load)), SOURCE)
    assert named(adapted) == {"load"}
    assert np.median(np.abs(rows.load / CLEAN.load - 1)) < 0.04


def test_broken_columns_do_not_hide_each_other():
    adapted, _ = repaired(
        CLEAN.assign(temp=(CLEAN.temp * 1.8 + 32).round(1), load=CLEAN.load * 3.1)
    )
    assert named(adapted) == {"temp", "load"}


def test_a_different_population_is_left_alone_and_a_conversion_within_it_is_found():
    everyone, _ = population(30_000, 12)
    warm = everyone[everyone.temp + 6 * np.log(everyone.load) > 26]
    adapted, _ = repaired(warm)
    assert adapted.adapted_columns == []
    assert adapted.reasons["temp"] == "shifted, but consistent with the other columns"
    assert_allclose(repaired(warm.assign(temp=warm.temp * 1.8 + 32))[1].temp, warm.temp)


def test_a_counter_and_a_coarser_rounding_are_not_changes_of_units():
    source, target = (
        SOURCE.assign(row=np.arange(3000)),
        CLEAN.assign(row=np.arange(3000, 6000), temp=CLEAN.temp.round()),
    )
    adapted, _ = repaired(target, source)
    assert adapted.adapted_columns == []
    assert "counter" in adapted.reasons["row"]


def test_zeros_do_not_hide_a_change_of_units():
    rare = np.arange(3000) % 8 == 0
    adapted, rows = repaired(
        CLEAN.assign(age=CLEAN.age * rare * 100), SOURCE.assign(age=SOURCE.age * rare)
    )
    assert_array_equal(rows.age, CLEAN.age * rare)
    assert adapted.adapted_columns == ["age"]


@pytest.mark.parametrize(
    "names",
    [
        {"basic": "BÁSIC", "plus": " Plus", "pro": "pro"},
        {"basic": "z", "plus": "x", "pro": "y"},
        {"plus": "pls"},
    ],
)
def test_respelled_and_renamed_levels_are_restored(names):
    _, rows = accepted(CLEAN.replace({"plan": names}), SOURCE)
    assert rows.plan.tolist() == CLEAN.plan.tolist()


def test_renamed_levels_are_matched_by_the_other_columns_when_shares_mislead():
    target, _ = population(3000, 13, plans=(0.2, 0.3, 0.5))
    _, rows = accepted(target.replace({"plan": {"basic": "z", "plus": "x", "pro": "y"}}), SOURCE)
    assert rows.plan.tolist() == target.plan.tolist()


def test_a_truly_new_level_is_not_renamed():
    target = CLEAN.assign(plan=CLEAN.plan.where(CLEAN.age < 70, "pro+"))
    assert repaired(target)[0].adapted_columns == []


def test_profiles_alone_give_what_evidence_they_hold_and_say_so(domains):
    adapted = sw.adapt(domains.model, sw.profile(domains.source), sw.profile(domains.target))
    assert_allclose(
        adapted.predict_proba(domains.target), domains.model.predict_proba(domains.clean)
    )
    assert "given as a profile" in " ".join(adapted.notes)


def test_columns_are_ranked_by_their_effect_not_by_significance():
    source = pd.DataFrame(
        np.random.default_rng(0).normal(size=(200_000, 2)), columns=["ignored", "used"]
    )
    adapted = sw.adapt(lambda rows: rows.used, source, source + np.array([0.5, 0.02]))
    assert list(adapted.reasons) == ["used", "ignored"]
    assert adapted.adapted_columns == []


@pytest.fixture(scope="module")
def more_positives():
    def draw(share, seed):
        random = np.random.default_rng(seed)
        y = random.random(20_000) < share
        return random.normal(size=(20_000, 4)) + 1.5 * y[:, None], y

    source, target = draw(0.01, 0), draw(0.1, 1)
    return LogisticRegression().fit(*source), source[0], *target


def test_a_changed_share_of_positives_is_suspected_not_mapped_away(more_positives):
    adapted = sw.adapt(*more_positives[:3])
    assert adapted.adapted_columns == []
    shares = re.search(
        r"share of positives may have changed, from about (.*)% to (.*?)%", adapted.notes[0]
    )
    assert_allclose([float(share) for share in shares.groups()], [1, 10], rtol=0.15)


def test_a_moved_population_is_not_taken_for_a_changed_share(more_positives):
    model, source, _, _ = more_positives
    moved = source + np.array([0.9, 0, 0, 0])
    assert not sw.adapt(model, source, moved).notes
    with pytest.raises(sw.SourcewardError, match="cannot be estimated"):
        sw.adapt(model, source, moved, positive_share="estimate")


@pytest.mark.parametrize("share", [0.1, "estimate"])
def test_correcting_the_share_of_positives_calibrates(more_positives, share):
    model, source, target, y = more_positives
    adapted = sw.adapt(model, source, target, positive_share=share)
    chance = adapted.predict_proba(target)[:, 1]
    assert chance.mean() == pytest.approx(0.1, abs=0.01)
    assert y[(chance > 0.3) & (chance < 0.7)].mean() == pytest.approx(0.5, abs=0.08)
    assert "assumes" in adapted.notes[-1]


def test_aligned_scores_keep_alert_rates_and_ranking(more_positives):
    model, source, target, _ = more_positives
    adapted = sw.adapt(model, source, target, align_scores=True)
    old, frozen, aligned = (
        m.predict_proba(r)[:, 1] for m, r in ((model, source), (model, target), (adapted, target))
    )
    for rate in (0.001, 0.02, 0.5):
        assert (aligned > np.quantile(old, 1 - rate)).mean() == pytest.approx(rate, rel=0.1)
    assert_array_equal(rankdata(aligned), rankdata(frozen))
    assert "assumes" in adapted.notes[-1]


@pytest.mark.parametrize(
    "options",
    [
        {"positive_share": 1.5},
        {"align_scores": True, "positive_share": 0.1},
        {"align_scores": True, "inputs_only": True},
    ],
)
def test_contradictory_wishes_are_refused(more_positives, options):
    with pytest.raises(sw.SourcewardError, match=r"positive_share|align_scores"):
        sw.adapt(*more_positives[:3], **options)


def test_a_model_that_memorised_its_source_shows_no_change_of_share():
    random = np.random.default_rng(0)
    source, target = random.normal(size=(2, 3000, 10))
    model = HistGradientBoostingClassifier(random_state=0).fit(
        source, source[:, 0] + random.logistic(size=3000) > 3
    )
    assert sw.adapt(model, source, target).notes == ()
    estimated = sw.adapt(model, source, target, positive_share="estimate").predict_proba(target)
    assert estimated[:, 1].mean() == pytest.approx(
        model.predict_proba(source)[:, 1].mean(), abs=0.02
    )


def test_a_rise_in_missing_cells_is_part_of_the_verdict():
    adapted, _ = repaired(CLEAN.assign(age=CLEAN.age.mask(CLEAN.index % 2 == 0)))
    assert "50% of cells are missing, against 0% in the source" in adapted.reasons["age"]

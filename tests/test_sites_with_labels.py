"""What the sites share is learned from all their labels, and each departs as far as its own go."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import logit

import sourceward as sw
from tests.feeds import SOURCE
from tests.site_cases import FAULTS, branches, risk, true_logits
from tests.support import outcomes

SIZES = dict.fromkeys(["aix", "bern", "faro", "graz", "hull", "ipswich"], 500)
SOUND, TARGET = branches(1, SIZES, FAULTS)
LATER_SOUND, LATER = branches(2, SIZES, FAULTS)


def fit(own=None, per_site=120, without=(), target=TARGET, model=risk, y=None, **options):
    y = outcomes(true_logits(SOUND, own)) if y is None else y
    at = target[~target.site.isin(without)].groupby("site").head(per_site).index
    return sw.adapt(model, SOURCE, target, by="site", labeled=(target.loc[at], y[at]), **options)


def errors(adapted, own=None):
    """Of the logits on later rows, by site, as a share of the model's own on sound rows."""
    truth = true_logits(LATER_SOUND, own)
    found = logit(adapted.predict_proba(LATER)[:, 1]) - truth, logit(risk(LATER_SOUND)) - truth
    after, before = (pd.Series(error**2).groupby(LATER.site).mean() for error in found)
    return after / before


@pytest.fixture(scope="module")
def adapted():
    return fit(without=["ipswich"])


def test_what_the_sites_share_reaches_one_without_labels(adapted):
    assert errors(adapted).max() < 0.4
    assert any("sites without labels get that part" in note for note in adapted.notes)
    with pytest.warns(sw.SourcewardWarning, match="only the shared part of the correction"):
        new = adapted.predict_proba(LATER.assign(site="new"))
    assert_array_equal(new, adapted.predict_proba(LATER.assign(site="ipswich")))


def test_a_site_departs_as_far_as_its_labels_justify():
    own = {"aix": 4, "bern": -4}
    assert errors(fit(own, per_site=400), own)[["aix", "bern"]].max() < 0.25


def test_sites_that_share_nothing_teach_a_new_one_none_of_their_own():
    signs = SOUND.site.map(dict(zip(SIZES, [1, -1] * 3, strict=True)))
    own = (SOUND.age.to_numpy() - 45) / 8
    adapted = fit(y=outcomes(logit(risk(SOUND)) + signs * own), without=["hull", "ipswich"])
    moves = logit(adapted.predict_proba(TARGET)[:, 1]) - logit(risk(SOUND))
    slopes = {s: np.polyfit(own[SOUND.site == s], moves[SOUND.site == s], 1)[0] for s in SIZES}
    assert slopes["aix"] > 0.5 > -0.5 > slopes["bern"]
    assert abs(slopes["hull"]) < 0.15


def test_labels_that_agree_with_the_model_change_nothing():
    assert not fit(y=outcomes(logit(risk(SOUND))), target=SOUND).changes_output


def test_each_site_has_its_gain_in_the_report_and_in_evaluate(adapted):
    sites = {site["name"]: site["evidence"] for site in adapted.summary()["sites"]["each"]}
    assert sites["aix"]["interval"][0] > 0
    assert (sites["bern"]["n_labels"], sites["ipswich"]["gain"]) == (120, None)
    result = adapted.evaluate(LATER, outcomes(true_logits(LATER_SOUND), 1))
    assert (result.status, sorted(result.groups)) == ("better", list(SIZES))


def test_a_saved_correction_gives_each_site_the_same_scores(adapted, tmp_path):
    adapted.save(tmp_path / "sites.json")
    loaded = sw.load(tmp_path / "sites.json", risk)
    assert_array_equal(loaded.predict_proba(LATER), adapted.predict_proba(LATER))
    assert loaded.check(LATER).status == "ok"


def test_check_scores_a_repaired_site_as_it_is_served():
    adapted = fit(y=outcomes(true_logits(SOUND) - 8 * (SOUND.used.to_numpy() - 0.5)))
    assert adapted.check(TARGET).sites["aix"].scores["shift"] < 0.01


def test_labels_in_other_units_than_their_site_sends_are_not_used():
    y = outcomes(true_logits(SOUND))
    with pytest.warns(sw.SourcewardWarning, match="At site 'aix'.*in other units"):
        adapted = sw.adapt(risk, SOURCE, TARGET, by="site", labeled=(SOUND[:600], y[:600]))
    assert adapted.evidence.n_labels == (SOUND.site[:600] != "aix").sum()


def test_with_time_a_sites_feed_is_fitted_from_its_own_break():
    month = TARGET.index % 6
    adapted = fit(
        target=TARGET.assign(month=month, used=TARGET.used.where(month > 2, SOUND.used)),
        time="month",
    )
    assert list(adapted.repairs["used"]) == ["aix"]
    assert len(adapted.evidence.periods) == 5
    assert errors(adapted).max() < 0.7


def test_with_the_sources_labels_trees_are_shared():
    adapted = fit(source_labels=outcomes(true_logits(SOURCE.assign(site=""))))
    assert adapted.summary()["correction"]["trees"]
    assert errors(adapted).max() < 0.5


def test_a_regression_gets_each_sites_level():
    levels = dict(zip(SIZES, [0, 300, -300, 0, 100, 0], strict=True))
    y = (SOUND.score + SOUND.site.map(levels) + SOUND.index % 7).to_numpy()
    adapted = fit(model=lambda rows: rows.score.to_numpy(), y=y, per_site=20)
    assert_allclose(adapted.predict(LATER), LATER.score + LATER.site.map(levels) + 3, atol=8)


def test_several_classes_are_corrected_at_each_site():
    def grades(rows):
        return np.full((len(rows), 3), 0.3) + np.eye(3)[(rows.age > 45) * 1] / 10

    def truth(rows):
        return np.where(rows.site == "bern", 2, rows.age > 45)

    assert (
        np.mean(fit(model=grades, y=truth(TARGET)).predict(LATER).argmax(axis=1) == truth(LATER))
        > 0.9
    )


def test_inputs_only_chooses_by_each_sites_labels_and_keeps_the_scores():
    adapted = fit(inputs_only=True)
    assert_allclose(adapted.predict_proba(LATER)[:, 1], risk(LATER_SOUND))
    assert adapted.evidence.gain > 0

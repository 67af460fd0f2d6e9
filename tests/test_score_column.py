"""A vendor's model, known only as a column of scores."""

from pathlib import Path

import duckdb
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import logit

import sourceward as sw
from sourceward.repairs import Convert, Missing
from tests.feeds import SOURCE, loans
from tests.site_cases import risk, true_logits
from tests.support import outcomes

VENDOR = sw.ScoreColumn("vendor")
SCALES = {
    "a probability": risk,
    "falling points": lambda rows: (600 - 40 * logit(risk(rows))).round(),
}


def scored(seed, scale=risk):
    rows = loans(1200, seed).assign(site=lambda rows: np.array(["a", "b", "c"])[rows.index % 3])
    return rows.assign(vendor=scale(rows)), true_logits(rows)


def fit(source=None, scale=risk, change=lambda rows: rows, **options):
    target, truth = scored(1, scale)
    target = change(target)
    return sw.adapt(VENDOR, source, target, labeled=(target, outcomes(truth)), **options)


@pytest.mark.parametrize("scale", SCALES)
@pytest.mark.parametrize("source", [None, SOURCE], ids=["no source", "a source"])
@pytest.mark.parametrize("by", [None, "site"])
def test_the_score_is_corrected_in_python_and_in_sql(scale, source, by, tmp_path):
    shifted = source if source is None else source.assign(savings=source.savings * 1.6)
    adapted, (later, truth) = fit(shifted, SCALES[scale], by=by), scored(2, SCALES[scale])
    found = adapted.predict_proba(later)[:, 1]
    assert np.std(logit(found) - truth) < 0.5 * np.std(logit(risk(later)) - truth)
    assert (adapted.adapted_columns, adapted.evidence.interval[0] > 0) == ([], True)
    adapted.save(tmp_path / "a.json")
    loaded = sw.load(tmp_path / "a.json")
    assert_array_equal(loaded.predict_proba(later)[:, 1], found)
    assert loaded.check(later).status == "ok"
    assert loaded.evaluate(later, outcomes(truth, 1)).status == "better"
    assert "<h2" in loaded.report()
    assert_allclose(duckdb.sql(loaded.to_sql("later")).df().probability, found, atol=1e-9)


def test_a_broken_column_is_pointed_out_and_never_repaired():
    adapted = fit(
        SOURCE, change=lambda rows: rows.assign(used=rows.used * 100, job=rows.job.str.upper())
    )
    assert (adapted.repairs, sorted(adapted.suggestions)) == ({}, ["job", "used"])
    assert adapted.suggestions["used"] == [Convert(0.01)]
    assert "can only be mended upstream" in adapted.reasons["used"]
    assert "2 columns look broken" in str(adapted)


def test_with_no_source_only_plain_faults_are_claimed():
    adapted = fit(
        change=lambda rows: rows.assign(
            score=rows.score.mask(rows.index % 9 == 0, -999), used=np.nan
        )
    )
    assert (adapted.suggestions["score"], sorted(adapted.suggestions)) == (
        [Missing(-999)],
        ["score", "used"],
    )
    assert adapted.reasons["age"] == "there is no source to compare it with"
    assert adapted.summary()["source_rows"] == 0


def test_a_column_that_gives_the_label_away_is_not_learned_from():
    with pytest.warns(sw.SourcewardWarning, match="'paid' gives the label away"):
        adapted = fit(change=lambda rows: rows.assign(paid=outcomes(true_logits(rows))))
    assert "paid" not in [term["column"] for term in adapted.summary()["correction"]["terms"]]


def test_a_regression_is_corrected():
    target, later = (scored(seed, lambda rows: rows.score)[0] for seed in (1, 2))
    adapted = sw.adapt(VENDOR, None, target, labeled=(target, target.score + 2.5 * target.age))
    assert np.abs(adapted.predict(later) - later.score - 2.5 * later.age).mean() < 3


def test_without_labels_the_score_stays_as_it_is():
    target, _ = scored(1)
    assert_array_equal(sw.adapt(VENDOR, SOURCE, target).predict_proba(target)[:, 1], target.vendor)


def test_the_shell_needs_no_model_and_no_source(cli):
    target, truth = scored(1, SCALES["falling points"])
    target.assign(bad=outcomes(truth), id=target.index).to_csv("rows.csv", index=False)
    cli(
        "fit --score-column vendor --target rows.csv --labeled rows.csv --label bad "
        "--ignore id -o a.json"
    )
    cli("predict a.json rows.csv -o out.csv")
    assert list(pd.read_csv("out.csv")) == ["bad", "id", "prediction", "probability"]
    assert "better" in cli("evaluate a.json rows.csv --label bad")
    cli("export a.json --to sql -o a.sql")
    assert '"vendor"' in Path("a.sql").read_text()
    assert "--source is needed" in cli("fit --target rows.csv -o b.json", expect=2)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"repairs": {"used": Convert(0.01)}}, "no repair can change it"),
        ({"strategy": "all"}, "no repair can change it"),
        ({"change": lambda rows: rows.drop(columns="vendor")}, "No column 'vendor' in the target"),
        ({"change": lambda rows: rows.assign(vendor=rows.vendor.shift())}, "no score in 1 of"),
        ({"change": lambda rows: rows.assign(vendor=rows.job)}, "must hold scores"),
        ({"align_scores": True}, "with their scores"),
        ({"source_labels": "owner"}, "The source is None"),
    ],
)
def test_what_needs_the_model_itself_is_refused(options, words):
    with pytest.raises(sw.SourcewardError, match=words):
        fit(**options)


def test_its_adapter_takes_no_other_model(tmp_path):
    fit().save(tmp_path / "a.json")
    with pytest.raises(sw.SourcewardError, match="Load it with no model"):
        sw.load(tmp_path / "a.json", risk)


POINTS, TRUTH = scored(1, SCALES["falling points"])
KNOWN = POINTS, outcomes(TRUTH)
SLIPS = {
    "at least 10 are needed": (POINTS, {"labeled": (POINTS[:6], np.arange(6) % 2)}),
    "both positive and negative": (POINTS, {"labeled": (POINTS, 0 * KNOWN[1])}),
    "as in other units": (POINTS, {"labeled": (scored(1)[0], KNOWN[1])}),
    "9999 looks like a code": (POINTS.assign(vendor=POINTS.vendor.mask(POINTS.age < 23, 9999)), {}),
    "no score in 3 of 1,200": (POINTS.assign(vendor=POINTS.vendor.mask(POINTS.index < 3)), {}),
    "and '2' in 1 rows": (POINTS, {"labeled": (POINTS, np.r_[2, KNOWN[1][1:]])}),
    "cannot also be named": (POINTS, {"by": "vendor"}),
}


@pytest.mark.parametrize("message", SLIPS)
def test_what_would_give_the_scores_a_wrong_meaning_is_refused(message):
    target, options = SLIPS[message]
    with pytest.raises(sw.SourcewardError, match=message):
        sw.adapt(VENDOR, None, target, **{"labeled": KNOWN} | options)


def test_scores_that_change_their_kind_after_the_fit_are_refused():
    with pytest.raises(sw.SourcewardError, match="held probabilities"):
        fit().predict_proba(POINTS)
    with pytest.raises(sw.SourcewardError, match="taken for an amount"):
        sw.adapt(VENDOR, None, POINTS).evaluate(*KNOWN)

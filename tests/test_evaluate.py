"""`evaluate`: frozen against adapted on fresh labels, overall and by group."""

import json

import numpy as np
import pytest
from sklearn import metrics
from typer.testing import CliRunner

import sourceward as sw
from sourceward._cli.commands import app
from sourceward.repairs import Convert, From
from tests.support import outcomes, population

SOURCE, _ = population(1500, 1)
CLEAN, ODDS = population(3000, 2)
# The east reports in Celsius, so the repair that helps the west harms it.
REGION = np.where(np.arange(3000) % 4, "west", "east")
FRESH = CLEAN.assign(temp=CLEAN.temp.where(REGION == "east", CLEAN.temp * 1.8 + 32))
FRESH = FRESH.assign(region=REGION, y=outcomes(ODDS, 3)).rename(columns={"temp": "TEMP_F"})


def model(rows):
    odds = 0.4 * (rows.temp - 21) + 1.2 * (rows.plan == "pro") - 0.02 * (rows.age - 45)
    return 1 / (1 + np.exp(-odds.to_numpy(float)))


REPAIRS = {"temp": [From("TEMP_F"), Convert(1 / 1.8, -32 / 1.8)]}
ADAPTED = sw.adapt(model, SOURCE, FRESH[REGION == "west"], repairs=REPAIRS)


def test_its_figures_are_scikit_learns_overall_and_for_each_group():
    result = ADAPTED.evaluate(FRESH, "y", by="region", metric="neg_brier_score", force=True)
    for found, rows in [
        (result.overall, FRESH),
        *((result.groups[n], r) for n, r in FRESH.groupby("region")),
    ]:
        frozen = model(rows.rename(columns={"TEMP_F": "temp"}))
        assert found.before == pytest.approx(-metrics.brier_score_loss(rows.y, frozen))
        assert found.after == pytest.approx(
            -metrics.brier_score_loss(rows.y, ADAPTED.predict(rows, force=True))
        )
        assert found.n_labels == len(rows)
    assert (result.status, result.harmed) == ("better", ["east"])
    assert "It is worse for 'east'." in str(result)


def test_its_interval_is_the_normal_one_of_a_mean():
    saved = (model(FRESH.rename(columns={"TEMP_F": "temp"})) - FRESH.y) ** 2
    saved -= (ADAPTED.predict(FRESH, force=True) - FRESH.y) ** 2
    low, high = ADAPTED.evaluate(
        FRESH, FRESH.y, metric="neg_brier_score", force=True
    ).overall.interval
    assert (high - low) / 2 == pytest.approx(1.645 * saved.sem(), rel=0.15)


def test_copies_do_not_narrow_the_interval():
    once, often = (ADAPTED.evaluate(FRESH.iloc[np.tile(np.arange(300), n)], "y") for n in (1, 9))
    assert np.ptp(often.overall.interval) == pytest.approx(np.ptp(once.overall.interval), rel=0.2)
    assert "repeat another" in often.notes[0]


def test_small_and_missing_groups_are_listed_without_a_claim():
    by = np.array([2.0] * 20 + [10.0] * 2000 + [np.nan] * 980)
    result = ADAPTED.evaluate(FRESH, "y", by=by)
    assert list(result.groups) == ["2", "10", "(missing)"]
    assert result.groups["2"].interval is None
    assert "too few labels to tell" in str(result)


def test_it_goes_by_the_metric_of_the_fit_where_that_can_be_named():
    def fitted(metric):
        return sw.adapt(model, SOURCE, CLEAN, labeled=(CLEAN[:200], FRESH.y[:200]), metric=metric)

    assert fitted("roc_auc").evaluate(CLEAN, FRESH.y).overall.metric == "roc_auc"
    result = fitted(metrics.roc_auc_score).evaluate(CLEAN, FRESH.y)
    assert (result.overall.metric, result.status) == ("average_precision", "unchanged")
    assert "'roc_auc_score', which is not saved" in result.notes[0]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"by": "load"}, "the limit is 500"),
        ({"by": "sex"}, "names column 'sex'"),
        ({"by": ["region", "plan"]}, "has 2 values"),
    ],
)
def test_groups_that_cannot_be_made_are_refused(arguments, message):
    with pytest.raises(sw.SourcewardError, match=message):
        ADAPTED.evaluate(FRESH, "y", **arguments)


@pytest.mark.parametrize(
    ("rows", "code"),
    [(FRESH[REGION == "west"], 0), (FRESH, 1), (FRESH[REGION == "east"], 3), (FRESH[:9], 4)],
    ids=["better", "worse for some", "worse", "too few"],
)
def test_the_command_gives_the_same_figures_and_an_exit_code(rows, code, tmp_path):
    rows.to_csv(tmp_path / "fresh.csv", index=False, sep=";")
    ADAPTED.save(tmp_path / "a.json")
    files = [str(tmp_path / name) for name in ("a.json", "fresh.csv")]
    flags = "--model tests.test_evaluate:model --label y --by region --metric neg_brier_score"
    run = CliRunner().invoke(app, ["evaluate", *files, *flags.split(), "--json", "--force"])
    assert run.exit_code == code
    expected = ADAPTED.evaluate(
        rows, "y", by="region", metric="neg_brier_score", force=True
    ).to_dict()
    found = json.loads(run.stdout)
    assert [g["statement"] for g in found["groups"]] == [g["statement"] for g in expected["groups"]]

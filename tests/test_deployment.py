"""A deployment follows its feed and its labels."""

import json

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import average_precision_score, log_loss, r2_score

import sourceward as sw
from sourceward.repairs import Convert, Fill, From, Keep
from tests.feeds import SOURCE, risk
from tests.service import SIZE, batch, created, in_cents, outcomes


def assert_serves_as_the_model(live, arriving, clean):
    assert_allclose(live.adapter.predict(arriving), risk(clean), atol=1e-6)


def test_before_the_first_update_nothing_is_changed(tmp_path):
    live = created(tmp_path)
    assert (live.version, live.adapter.repairs, len(live.history())) == (0, {}, 0)
    assert_serves_as_the_model(live, in_cents(batch(1)), in_cents(batch(1)))


def test_a_quiet_stream_makes_few_versions_and_no_alert(tmp_path):
    live = created(tmp_path)
    steps = [
        live.update(batch(day), outcomes(day - 2) if day > 2 else None) for day in range(1, 26)
    ]
    assert live.version <= 3
    assert not [alert for step in steps for alert in step.alerts]


def test_a_drift_that_lasts_is_corrected_and_then_left_alone(tmp_path):
    live = created(tmp_path)
    for day in range(1, 26):
        live.update(batch(day), outcomes(day - 2, shift=1.0) if day > 2 else None)
    assert live.adapter.changes_output and live.version <= 8
    rate = outcomes(30, 5000, shift=1.0).bad.mean()
    assert live.adapter.predict(batch(30, 5000)).mean() == pytest.approx(rate, abs=0.02)


def test_each_stretch_is_read_through_its_own_repairs(tmp_path):
    live, steps = created(tmp_path), {}
    for day in range(1, 10):
        rows = in_cents(batch(day)) if 4 <= day <= 6 else batch(day)
        steps[day] = live.update(rows, outcomes(day - 2, shift=1.0) if day > 2 else None)
        assert_allclose(live.adapter.transform(rows).income, batch(day).income)
        assert list(live.adapter.repairs) == ["income"] * (4 <= day <= 6)
    assert "'income' is now repaired: arrives multiplied by 100" in steps[4].changes[0]
    assert "'income' no longer has its repair" in steps[7].changes[0]
    assert [day for day, step in steps.items() if step.alerts] == [4]
    assert live.configure(p=2).action == "refitted"
    assert live.adapter.evidence.n_labels == 7 * SIZE
    history = live.history().set_index("period")
    assert (history.breaks["4"], history.mends["7"]) == (["income"], ["income"])
    y = outcomes(5, shift=1.0).bad
    frozen = average_precision_score(y, risk(in_cents(batch(5))))
    assert history.frozen["5"] == pytest.approx(frozen)
    version = sw.load(live.path / f"adapters/{history.version['5']:04}.json", risk)
    served = average_precision_score(y, version.predict(in_cents(batch(5))))
    assert history.served["5"] == pytest.approx(served)


BREAKS = {
    "renamed": lambda rows: rows.rename(columns={"income": "Monthly Income"}),
    "in text": lambda rows: rows.assign(income=rows.income.map("${:,.0f}".format)),
    "respelled": lambda rows: rows.assign(job=rows.job.str.upper()),
    "a few respelled": lambda rows: rows.assign(
        job=rows.job.mask(rows.age > 66, rows.job.str.title())
    ),
    "swapped": lambda rows: rows.assign(income=rows.score, score=rows.income),
    "reversed": lambda rows: rows.assign(score=-rows.score),
}


@pytest.mark.parametrize("kind", BREAKS)
def test_other_breaks_come_and_go(tmp_path, kind):
    live = created(tmp_path)
    for day in range(1, 7):
        rows = BREAKS[kind](batch(day)) if day in (3, 4) else batch(day)
        live.update(rows, outcomes(day - 1) if day > 1 else None)
        assert (
            live.adapter.transform(rows)[list(SOURCE)]
            .astype(SOURCE.dtypes)
            .equals(batch(day)[list(SOURCE)])
        )
    # A spelling that has gone does no harm, and may come back.
    assert bool(live.adapter.repairs) == (kind == "a few respelled")
    assert live.history().labels.tolist() == [SIZE] * 5 + [0]


def test_a_column_that_moves_in_every_batch_is_no_break(tmp_path):
    def seasonal(rows, month):
        warmth = (
            12
            - 14 * np.cos(month / 6 * np.pi)
            + np.random.default_rng(month).normal(0, 3, len(rows))
        )
        return rows.assign(month=month % 12 + 1, temp=warmth.round(1))

    source = pd.concat([seasonal(SOURCE[at::3], at) for at in range(3)])
    live = sw.Deployment.create(tmp_path / "live", risk, source, key="id", time="day")
    for day in range(3, 18):
        live.update(seasonal(batch(day), day))
        assert live.adapter.repairs == {}


def test_a_column_past_repair_alerts_until_it_is_kept_or_mended(tmp_path):
    live = created(tmp_path)
    live.update(batch(1))
    for day in (2, 3):
        step = live.update(batch(day).eval("score = score.clip(0, 640)"))
        assert "'score' looks broken, and has no repair" in step.alerts[0]
    assert live.adapter.troubled == ["score"]
    assert not live.configure(repairs={"score": Keep()}).alerts


def test_a_mended_column_is_not_put_back_into_the_form_that_was_never_repaired(tmp_path):
    live = created(tmp_path, repairs={"income": Keep()})
    live.update(in_cents(batch(1)))
    live.configure(repairs={})
    live.update(batch(2))
    assert live.adapter.repairs == {}


def test_a_break_within_a_batch_of_many_days_is_dated(tmp_path):
    live = created(tmp_path)
    live.update(pd.concat([batch(1), batch(2), in_cents(batch(3)), in_cents(batch(4))]))
    assert live.history().breaks.tolist() == [[], [], ["income"], []]


def test_a_break_among_timestamps_is_dated(tmp_path):
    live = created(tmp_path)
    times = pd.date_range("2026-01-01", periods=2 * SIZE, freq="h")
    live.update(pd.concat([batch(1), in_cents(batch(2))]).assign(day=times))
    assert live.history()[["period", "rows", "breaks"]].to_numpy().tolist() == [
        ["2026-01-01 to 2026-01-25", SIZE, []],
        ["2026-01-26 to 2026-02-19", SIZE, ["income"]],
    ]


def test_small_batches_are_examined_together(tmp_path):
    live = created(tmp_path)
    for day in range(1, 17):
        live.update(in_cents(batch(day, 40)) if day > 9 else batch(day, 40))
    assert_serves_as_the_model(live, in_cents(batch(20)), batch(20))


def test_late_rows_do_not_bring_back_a_dead_repair(tmp_path):
    live = created(tmp_path)
    for rows in (batch(1), in_cents(batch(2)), batch(4), in_cents(batch(3))):
        step = live.update(rows)
    assert (step.action, live.adapter.repairs) == ("kept", {})
    live.update(labels=outcomes(3))
    served = average_precision_score(outcomes(3).bad, risk(batch(3)))
    assert live.history().served[2] == pytest.approx(served)


def test_a_declared_repair_reaches_back_to_the_break_and_dies_with_it(tmp_path):
    live = created(tmp_path)
    live.update(batch(1))
    live.update(batch(2).eval("score = score * 7.3"))
    step = live.configure(repairs={"score": Convert(1 / 7.3)})
    assert "now has the declared Convert" in " ".join(step.changes)
    assert_serves_as_the_model(live, batch(3).eval("score = score * 7.3"), batch(3))
    assert "declared repair of 'score' no longer fits" in live.update(batch(3)).alerts[0]
    assert_serves_as_the_model(live, batch(4), batch(4))


def test_a_repair_that_is_declared_ahead_waits_for_the_next_rows(tmp_path):
    live = created(tmp_path)
    live.update(batch(1))
    assert "wait for the next" in live.configure(repairs={"score": Convert(10)}).notes[0]
    assert live.adapter.repairs == {}
    live.update(batch(2).eval("score = score / 10"))
    assert live.adapter.repairs == {"score": [Convert(10)]}


def test_a_refused_feed_is_taken_once_its_proposal_is_declared_and_may_return(tmp_path):
    live = created(tmp_path)
    live.update(batch(1))
    lacking = batch(2).drop(columns="age").rename(columns={"job": "job_type"})
    with pytest.raises(sw.SourcewardError, match="How to read 'age'") as refusal:
        live.update(lacking)
    live.configure(repairs=refusal.value.suggestions)
    live.update(lacking)
    assert live.adapter.repairs == {"age": [Fill()], "job": [From("job_type")]}
    live.update(batch(3))
    assert live.adapter.transform(batch(3)).equals(batch(3))


def test_a_repair_that_the_labels_show_to_harm_is_bypassed(tmp_path):
    """The score is in other units, and now says the opposite of what it did."""
    live = created(tmp_path)
    live.update(batch(1))
    for day in (2, 3, 4):
        live.update(rows := batch(day).eval("score = score / 100"))
        assert list(live.adapter.repairs) == ["score"] * (day == 2)
        labels = pd.DataFrame({"id": rows.id, "bad": batch(day).score > 600}).astype(int)
        step = live.update(labels=labels.assign(bad=labels.bad | (rows.index % 9 > 0)))
        if day == 2:
            assert step.action == "bypassed" and "worse than the frozen model" in step.alerts[0]
        assert_serves_as_the_model(live, rows, rows)


def test_a_rollback_holds_until_it_is_lifted(tmp_path):
    live = created(tmp_path)
    live.update(in_cents(batch(1)))
    assert live.rollback(0).action == "rolled back"
    for day in (2, 3):
        step = live.update(batch(day).eval("income = income * 1000"), outcomes(day - 1))
        assert (step.action, step.version, live.adapter.repairs) == ("kept", 0, {})
    assert "Lift the hold" in step.alerts[-1]
    assert sw.load(live.path / "adapter.json").repairs == {}
    assert live.resume().action == "refitted"
    assert live.adapter.repairs["income"][0].scale == 0.001
    with pytest.raises(sw.SourcewardError, match="no version 9"):
        live.rollback(9)


def test_settings_can_be_changed_and_last(tmp_path):
    live = created(tmp_path)
    for day in (1, 2, 3):
        live.update(batch(day), outcomes(day, shift=1.5))
    assert live.adapter.changes_output
    live.configure(inputs_only=True, metric="roc_auc")
    again = sw.Deployment(live.path, risk)
    step = again.update(batch(4), outcomes(4, shift=1.5))
    assert (again.adapter.changes_output, step.outlook.metric) == (False, "roc_auc")


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"by": "job"}, "`by=` is not among"),
        ({"metric": r2_score}, "must be plain"),
        ({"metric": "nonsense"}, "Unknown metric"),
        ({"keep_batches": 0}, "from 1 up"),
        ({"repairs": {"incme": Keep()}}, "incme"),
    ],
)
def test_bad_settings_are_refused_and_leave_nothing(tmp_path, settings, message):
    with pytest.raises(sw.SourcewardError, match=message):
        created(tmp_path, **settings)
    assert not list(tmp_path.iterdir())


def test_another_model_is_refused(tmp_path):
    with pytest.raises(sw.SourcewardError, match="not the model"):
        sw.Deployment(created(tmp_path).path, lambda rows: risk(rows) / 2)


def test_the_outlook_says_what_it_assumes_and_then_holds_the_truth(tmp_path):
    live, held = created(tmp_path), []
    first = live.update(batch(1)).outlook
    assert first.interval is None and "If the scores are true chances" in first.statement
    assert first.value == pytest.approx(
        average_precision_score(outcomes(1).bad, risk(batch(1))), abs=0.05
    )
    for day in range(2, 32):
        low, high = live.update(batch(day), outcomes(day - 1, shift=-1)[:200]).outlook.interval
        truth = average_precision_score(
            outcomes(day, shift=-1).bad, live.adapter.predict(batch(day))
        )
        held.append((low <= truth <= high, high - low))
    assert np.mean(held, axis=0)[0] >= 0.85 and np.mean(held, axis=0)[1] < 0.25


def test_the_outlook_sees_a_fall_in_todays_scores_before_any_label_does(tmp_path):
    live = created(tmp_path)
    for day in range(1, 7):
        usual = live.update(batch(day), outcomes(day)).outlook.value
    safe = batch(7, 4000).query("score > 690")
    step = live.update(safe)
    assert step.outlook.value < usual - 0.2
    assert "well below the usual" in step.alerts[-1]


def test_labels_of_alerts_alone_do_not_flatter_the_outlook(tmp_path):
    live = created(tmp_path, metric="neg_log_loss")
    for day in range(1, 7):
        step = live.update(batch(day), outcomes(day)[risk(batch(day)) > 0.85])
    truth = -log_loss(outcomes(6).bad, live.adapter.predict(batch(6)))
    assert step.outlook.value == pytest.approx(truth, abs=0.04) and not step.alerts


def spending(rows):
    return rows.score.to_numpy() * 2.0


def test_intervals_follow_the_errors_of_what_was_served(tmp_path):
    live, widths = created(tmp_path, spending, metric="r2"), []
    assert "until labels come" in live.update(batch(1)).outlook.statement
    with pytest.raises(sw.SourcewardError, match="give a deployment labels"):
        live.adapter.predict_interval(batch(1))
    for day, noise in enumerate([10] * 3 + [40] * 6, 2):
        y = spending(batch(day)) + np.random.default_rng(day).normal(0, noise, SIZE)
        live.update(batch(day), pd.DataFrame({"id": batch(day).id, "spent": y}))
        widths.append(
            np.diff(sw.load(live.path / "adapter.json", spending).predict_interval(batch(1))).mean()
        )
    assert_allclose([widths[2], widths[-1]], 2 * 1.645 * np.array([10, 40]), rtol=0.1)


def test_a_model_of_several_named_classes(tmp_path):
    columns = ["score", "used", "owner"]
    model = LogisticRegression(max_iter=2000).fit(SOURCE[columns], SOURCE.job)
    live = sw.Deployment.create(tmp_path / "live", model, SOURCE, key="id")
    for day in (1, 2, 3):
        step = live.update(batch(day), batch(day)[["id", "job"]])
    accuracy = np.mean(live.adapter.predict(batch(3)) == batch(3).job)
    assert step.outlook.interval[0] < accuracy < step.outlook.interval[1]


def test_the_commands_run_a_deployment(cli, tmp_path):
    model = "--model tests.feeds:risk --trust-model"
    SOURCE.to_csv("source.csv", index=False)
    cli(f"deploy create live {model} --source source.csv --key id --time day")
    for day, code in ((1, 0), (2, 1), (3, 0)):
        (in_cents(batch(day)) if day > 1 else batch(day)).to_csv("rows.csv", index=False)
        outcomes(day).to_csv("labels.csv", index=False, sep=";")
        printed = cli(
            f"deploy update live {model} --rows rows.csv --labels labels.csv --json", expect=code
        )
        assert json.loads(printed)["n_labels"] == SIZE
    assert "income" in cli("deploy history live")
    cli(f"predict live/adapter.json rows.csv {model} -o out.csv")
    assert_allclose(pd.read_csv("out.csv").probability, risk(batch(3)))
    assert "held" in cli(f"deploy rollback live 0 {model}")
    assert "version 3" in cli(f"deploy rollback live --lift {model}")
    assert "'metric' was changed" in cli(f"deploy configure live {model} --metric roc_auc")
    assert "Removed 1 row," in cli("deploy forget live 1000003")
    cli("deploy report live -o live.json")
    assert json.loads((tmp_path / "live.json").read_text())["store"]["rows"] == 3 * SIZE - 1
    assert "not a deployment" in cli("deploy history elsewhere", expect=2)


def test_a_row_that_is_dated_far_ahead_does_not_stop_the_watch(tmp_path):
    live = created(tmp_path)
    live.update(batch(1))
    live.update(batch(2).assign(day=np.r_[2042, np.full(SIZE - 1, 2)]))
    live.update(in_cents(batch(3)))
    assert_serves_as_the_model(live, in_cents(batch(3)), batch(3))


@pytest.mark.parametrize(
    ("days", "alerts"), [((11, 12, 1), 1), ((1, 2042, 2, 3), 1), ((1, 3, 2), 0)]
)
def test_rows_that_keep_coming_behind_the_newest_are_an_alert(tmp_path, days, alerts):
    live = created(tmp_path)
    *_, last = (live.update(batch(day)) for day in days)
    assert sum("must grow with time" in alert for alert in last.alerts) == alerts


def test_labels_that_never_meet_their_rows_are_an_alert(tmp_path):
    live = created(tmp_path, keep_batches=2)
    *_, last = (live.update(batch(day), outcomes(day - 3) if day > 3 else None) for day in range(7))
    assert "No label has met its row" in last.alerts[0]


@pytest.mark.parametrize("fault", [in_cents, BREAKS["swapped"]])
def test_a_repair_goes_with_the_forgotten_rows_that_needed_it(tmp_path, fault):
    live = created(tmp_path)
    for rows in (batch(1), batch(2), fault(batch(3))):
        live.update(rows)
    live.forget(batch(3).id)
    live.update(batch(3))
    assert live.adapter.repairs == {}


def test_a_few_mended_rows_end_a_repair_that_would_spoil_them(tmp_path):
    live = created(tmp_path)
    live.update(batch(1))
    live.update(batch(2).assign(age=lambda rows: rows.age * 12))
    assert list(live.adapter.repairs) == ["age"]
    live.update(batch(3, 25))
    assert live.adapter.repairs == {}


def test_a_declared_name_needs_no_confirming_and_its_end_is_an_alert(tmp_path):
    live = created(tmp_path, repairs={"income": From("x17")})
    steps = [live.update(batch(day).rename(columns={"income": "x17"})) for day in (1, 2)]
    assert not any(step.alerts for step in steps)
    assert "declared repair of 'income' no longer fits" in live.update(batch(3)).alerts[0]


def test_a_declared_name_stays_declared_when_its_column_breaks(tmp_path):
    live = created(tmp_path, repairs={"income": From("x17")})
    for day, factor in enumerate([1, 1, 100, 100], 1):
        rows = batch(day).rename(columns={"income": "x17"})
        live.update(rows.assign(x17=rows.x17 * factor))
    assert len(live.adapter.repairs["income"]) == 2
    assert live.adapter.reasons["income"].count("declared") == 1
    assert "declared repair of 'income' no longer fits" in live.update(batch(5)).alerts[0]


def test_an_iterator_is_stored_when_declared_repairs_wait_for_it(tmp_path):
    live = created(tmp_path)
    live.update(batch(1))
    live.configure(repairs={"income": From("x17")})
    rows = batch(2).rename(columns={"income": "x17"})
    assert live.update(iter([rows[:200], rows[200:]])).n_rows == SIZE
    assert live.adapter.repairs == {"income": [From("x17")]}


def test_a_file_whose_levels_change_case_is_told_of_as_such(tmp_path):
    live = created(tmp_path)
    for day in (1, 2):
        rows = batch(day)
        rows = rows.assign(job=rows.job.str.upper(), income=rows.income * 100) if day > 1 else rows
        rows.to_csv(path := tmp_path / "rows.csv", index=False)
        live.update(path)
    assert live.adapter.reasons["job"].startswith("levels are spelled differently")


def test_one_positive_label_gives_no_interval(tmp_path):
    live = created(tmp_path)
    live.update(batch(1), outcomes(1).assign(bad=np.arange(SIZE) == 0).astype(int))
    assert live.update(batch(2)).outlook.interval is None


@pytest.mark.parametrize("filler", [pd.NaT, pd.Timestamp("1970-01-01")])
def test_dates_that_are_lost_look_broken_until_they_return(tmp_path, filler):
    def dated(rows, day):
        ages = pd.to_timedelta(np.arange(len(rows)) % 300 - 30 * day, "D")
        return rows.assign(opened=pd.Timestamp("2024-01-01") - ages)

    source, lost = dated(SOURCE, 0), dated(batch(2), 2).assign(opened=filler)
    assert sw.adapt(risk, source, lost).troubled == ["opened"]
    live = sw.Deployment.create(tmp_path / "live", risk, source, key="id", time="day")
    steps = [live.update(rows) for rows in (dated(batch(1), 1), lost, dated(batch(3), 3))]
    assert [len(step.alerts) for step in steps] == [0, 1, 0]

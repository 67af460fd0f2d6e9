import json
import shutil
from datetime import UTC, datetime

import numpy as np
import pandas as pd
import pytest
from playwright.sync_api import sync_playwright
from sklearn.metrics import average_precision_score

import sourceward as sw
from sourceward._report.columns import EXAMPLE_RANKS
from sourceward.repairs import Convert, Keep, Missing
from tests.feeds import CLEAN, SOME, risk
from tests.feeds import SOURCE as LOANS
from tests.service import batch, outcomes
from tests.support import need
from tests.test_auto_with_labels import MODEL, SOURCE, TARGET, Y

pytestmark = pytest.mark.slow
HOSTILE = [
    "<script>window.hacked=1</script>",
    '"><img src=x onerror="window.hacked=1">',
    "$\\frac{$",
    "{{ 7*7 }}",
    "[red]\x1b[2J",
    "x" * 300,
]


@pytest.fixture(scope="module")
def opened():
    """Opens HTML in Chromium at a given width, and fails on any request or script error."""
    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    need(chromium, "Chromium")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium)

        def open_page(html, width=1100):
            page, events = browser.new_page(viewport={"width": width, "height": 800}), []
            for event in ("request", "pageerror", "console"):
                page.on(event, lambda happened: events.append(happened))
            page.set_content(html)
            assert events == []
            assert page.evaluate("document.documentElement.scrollWidth") <= width
            return page

        yield open_page
        browser.close()


@pytest.fixture(scope="module")
def corrected():
    target = TARGET.assign(temp=TARGET.temp * 1.8 + 32, plan=TARGET.plan.str.upper())
    return sw.adapt(MODEL, SOURCE, target, labeled=(target[:400], Y[:400]))


@pytest.mark.parametrize("width", [375, 1100])
def test_the_first_screen_holds_the_verdict_score_and_changes(opened, corrected, width):
    page = opened(corrected.report(), width)
    overview = page.locator(".overview")
    # A phone's first screen ends with the scores, and the list of changes follows.
    box = (overview if width > 375 else page.locator(".scores")).bounding_box()
    assert box["y"] + box["height"] < 800
    for words in (
        "2 of 4 columns are adapted",
        f"{corrected.evidence.after:.3f}",
        "90% interval",
        "arrives in Fahrenheit",
    ):
        assert words in overview.inner_text()
    for words in (
        "Precision and recall",
        "Calibration",
        "The correction",
        "Wasserstein",
        "becomes",
    ):
        assert words in page.inner_text("body")
    assert page.pdf().startswith(b"%PDF")


def test_a_repair_is_shown_on_the_sources_axis_and_as_values_before_and_after():
    target = CLEAN.assign(savings=(CLEAN.savings * 100).mask(SOME, -999))
    columns = {c["name"]: c for c in sw.adapt(None, LOANS, target).summary()["columns"]}
    arriving, repaired = columns["savings"]["histograms"]
    assert (set(arriving), set(repaired)) == ({"edges", "target"}, {"edges", "source", "adapted"})
    assert arriving["edges"][-1] > 50 * repaired["edges"][-1]
    for side, cells in (("source", LOANS.savings), ("adapted", CLEAN.savings[~SOME])):
        shares = np.histogram(cells, repaired["edges"])[0] / len(cells)
        assert repaired[side] == pytest.approx(shares, abs=0.02)
    code, *amounts = columns["savings"]["examples"]
    assert code == {"before": -999, "after": None}
    assert [e["after"] for e in amounts] == pytest.approx([e["before"] / 100 for e in amounts])
    # Long whole numbers may be people's, so round ones stand in for them.
    ranks = [(target.savings <= e["before"]).mean() for e in amounts]
    assert ranks[-3:] == pytest.approx(EXAMPLE_RANKS[-3:], abs=0.02)
    assert all(e["before"] % 100 == 0 for e in amounts if e["before"] >= 10_000)


def test_domains_of_other_scales_each_get_an_axis():
    adapted = sw.adapt(None, LOANS, CLEAN.assign(age=CLEAN.age * 365), repairs={"age": Keep()})
    (age,) = (column for column in adapted.summary()["columns"] if column["name"] == "age")
    assert [set(chart) - {"edges"} for chart in age["histograms"]] == [{"target"}, {"source"}]


@pytest.mark.parametrize(
    ("target", "first"),
    [
        (CLEAN, "Keep the model as it is"),
        (CLEAN.assign(used=CLEAN.used * 100), "Confirm the repair of 'used'"),
        (CLEAN.replace({"job": {"clerk": "Admin"}}), "Ask someone who knows the feed about 'job'"),
    ],
)
def test_the_report_leads_with_what_to_do(target, first):
    assert sw.adapt(risk, LOANS, target).summary()["next_steps"][0].startswith(first)


def test_a_repair_that_the_labels_show_to_harm_is_not_to_be_shipped():
    y = np.random.default_rng(0).random(len(CLEAN)) < risk(CLEAN)
    wrong = {"score": Convert(scale=-1, offset=1300)}
    adapted = sw.adapt(
        risk, LOANS, CLEAN, repairs=wrong, labeled=(CLEAN, y), inputs_only=True, force=True
    )
    (step,) = adapted.summary()["next_steps"]
    assert step.startswith("Do not ship")


def test_an_adapter_with_no_clear_gain_is_not_called_ready():
    y = np.random.default_rng(0).random(len(CLEAN)) < risk(CLEAN)
    adapted = sw.adapt(risk, LOANS, CLEAN, strategy="all", labeled=(CLEAN, y), max_calls=1)
    assert adapted.evidence.interval[0] <= 0 <= adapted.evidence.interval[1]
    assert "no clear gain" in adapted.summary()["next_steps"][0]


def test_swapped_columns_are_charted_as_repaired_and_codes_that_never_came_are_not_listed():
    target = CLEAN.rename(columns={"score": "age", "age": "score"})
    adapted = sw.adapt(None, LOANS, target, repairs={"used": Missing(-999)})
    columns = {c["name"]: c for c in adapted.summary()["columns"]}
    assert [set(chart) for chart in columns["age"]["histograms"]] == [
        {"edges", "source", "adapted"}
    ]
    assert min(example["before"] for example in columns["used"]["examples"]) > 0


def test_the_day_and_release_of_a_fit_are_saved_and_shown(tmp_path):
    days = [datetime.now(UTC).date().isoformat()]
    adapted = sw.adapt(None, LOANS, CLEAN)
    days.append(datetime.now(UTC).date().isoformat())
    adapted.save(path := tmp_path / "a.json")
    loaded = sw.load(path)
    assert loaded.notes == adapted.notes
    assert any(f"fitted on {day} by version {sw.__version__}" in loaded.report() for day in days)


def test_hostile_names_stay_text(opened):
    random = np.random.default_rng(0)
    source, target = (
        pd.DataFrame(
            {
                name: random.choice(HOSTILE, 600, p=np.roll([0.5] + [0.1] * 5, turn))
                for name in HOSTILE
            }
        )
        for turn in (0, 1)
    )

    def model(rows):
        return (rows == HOSTILE[0]).mean(axis=1)

    for strategy in ("greedy", "auto"):
        adapted = sw.adapt(
            model,
            source,
            target,
            labeled=(target, (target == HOSTILE[1]).sum(axis=1) > 2),
            strategy=strategy,
        )
        page = opened(adapted.report(), 375)
        assert page.locator("script, img").count() == 0
        assert all(name in page.inner_text("body") for name in HOSTILE[:4])
        assert "\x1b" not in str(adapted)
        assert "<script" not in adapted._repr_html_() + adapted.report()._repr_html_()


def test_five_thousand_columns_stay_small_and_short(opened):
    source = np.random.default_rng(0).normal(size=(200, 5000)).round(1)
    target = source + 1
    target[:, 7] = np.nan
    adapted = sw.adapt(None, source, target, strategy="all")
    html = adapted.report()
    assert len(html) < 3_000_000
    assert opened(html, 375).locator(".columns tr:visible").count() < 60
    assert adapted.summary()["absent_columns"] == [7]
    assert len(str(adapted).splitlines()) < 40


def test_the_json_holds_the_same_content_and_a_loaded_adapter_reports_alike(corrected, tmp_path):
    corrected.save(tmp_path / "a.json")
    sw.load(tmp_path / "a.json").report(tmp_path / "report.json")
    assert json.loads((tmp_path / "report.json").read_text()) == corrected.summary()
    assert sw.load(tmp_path / "a.json").report() == corrected.report()


def test_fit_writes_the_report(cli, domains, tmp_path):
    domains.source.to_csv("s.csv")
    domains.target.to_csv("t.csv")
    cli("fit --source s.csv --target t.csv -o a.json --report r.html")
    assert "arrives in Fahrenheit" in (tmp_path / "r.html").read_text()


def test_a_reviewer_can_tie_the_page_to_the_file_and_see_each_group(opened, corrected, tmp_path):
    target = TARGET.assign(temp=TARGET.temp * 1.8 + 32, plan=TARGET.plan.str.upper())[400:]
    groups = np.array(HOSTILE[:2])[np.arange(len(target)) % 2]
    evaluation = corrected.evaluate(target, Y[400:], by=groups)
    text = opened(corrected.report(evaluation=evaluation), 375).text_content("body")
    corrected.save(tmp_path / "a.json")
    evidence = corrected.evidence
    for words in (
        json.loads((tmp_path / "a.json").read_text())["sha256"],
        f"of which {sum(Y[:400])} are the class of interest",
        f"{evidence.repaired - evidence.before:+.3f} is from the repairs",
        *HOSTILE[:2],
        *(f"Added for {term['column']}" for term in corrected.summary()["correction"]["terms"]),
    ):
        assert words in text


def test_the_score_of_the_repairs_alone_is_that_of_the_transformed_rows(corrected):
    target = TARGET.assign(temp=TARGET.temp * 1.8 + 32, plan=TARGET.plan.str.upper())[:400]
    scores = MODEL.predict_proba(corrected.transform(target))[:, 1]
    assert corrected.evidence.repaired == pytest.approx(average_precision_score(Y[:400], scores))


def test_serving_is_advised_only_if_the_labels_show_a_gain(corrected):
    y = np.random.default_rng(0).random(len(CLEAN)) < risk(CLEAN) / 3
    unclear = sw.adapt(risk, LOANS, CLEAN, labeled=(CLEAN, y))
    assert unclear.changes_output and unclear.evidence.interval[0] <= 0
    advice = [" ".join(own.summary()["next_steps"]) for own in (unclear, corrected)]
    assert ["Serve the adapter" in own for own in advice] == [False, True]
    assert ["no clear gain" in own for own in advice] == [True, False]


@pytest.mark.parametrize("width", [375, 1100])
def test_a_deployments_page_shows_time_and_keeps_text_as_text(opened, tmp_path, width):
    def renamed(rows):
        return rows.rename(columns={"used": HOSTILE[0]})

    live = sw.Deployment.create(tmp_path, risk, renamed(LOANS), key="id", time="day")
    assert "no rows have come" in opened(live.report(), width).inner_text(".verdict")
    for day in range(1, 5):
        rows = batch(day).eval("used = used * 100") if day == 3 else batch(day)
        live.update(renamed(rows), outcomes(day - 1))
    page = opened(live.report(), width)
    assert "nobody need look" in page.inner_text(".verdict")
    assert f"break {HOSTILE[0]}" in page.inner_text("body")
    for words in ("frozen", "served", "forecast", "break", "mend", "new version"):
        assert words in page.text_content("svg")

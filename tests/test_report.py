import json
import shutil

import numpy as np
import pandas as pd
import pytest
from playwright.sync_api import sync_playwright

import sourceward as sw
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
    assert overview.bounding_box()["y"] + overview.bounding_box()["height"] < 800
    for words in (
        "2 of 4 columns are adapted",
        f"{corrected.evidence.after:.3f}",
        "90% interval",
        "x 1.8 + 32",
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
    assert opened(html, 375).locator("tr:visible").count() < 60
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
    assert "looks like x 1.8 + 32" in (tmp_path / "r.html").read_text()

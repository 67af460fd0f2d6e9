"""The README's picture: the report for the demo's flights, with 1,000 labels."""

import shutil
import sys

from playwright.sync_api import sync_playwright
from sklearn.ensemble import HistGradientBoostingClassifier

import sourceward as sw
from sourceward._cli.demo import flights, with_changed_feed


def report():
    (newark, was_late), (jfk, is_late) = flights("EWR"), flights("JFK")
    model = HistGradientBoostingClassifier(max_depth=5, random_state=0).fit(newark, was_late)
    jfk = with_changed_feed(jfk)
    return sw.adapt(model, newark, jfk, labeled=(jfk[:1000], is_late[:1000])).report()


if __name__ == "__main__":
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(viewport={"width": 1060, "height": 785})
        page.set_content(report())
        page.screenshot(path=sys.argv[1])

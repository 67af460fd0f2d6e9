"""The manual's `python` and `sh` examples run, page by page."""

import re
import shlex
from pathlib import Path

import lightgbm
import numpy as np
import pytest
from skl2onnx import to_onnx

import sourceward as sw
from tests.support import NUMBERS

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def examples(page):
    return re.findall(r"^```(python|sh)\n(.*?)^```", page.read_text(), re.M | re.S)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "page", [page for page in PAGES if examples(page)], ids=lambda page: page.name
)
def test_examples_run(page, domains, cli):
    source, y = domains.source, domains.y_target[:300]
    target = domains.target
    if page.name == "labels.md":
        target = domains.clean.assign(month=target.index % 4 + 1)
    if page.name == "sites.md":
        site = np.array(["lyon", "porto", "graz"])[target.index % 3]
        target = domains.clean.assign(
            site=site, load=domains.clean.load * np.where(site == "lyon", 100, 1)
        )
    trees = lightgbm.LGBMClassifier(n_estimators=10, verbose=-1, n_jobs=1)
    trees.fit(source.astype({"plan": "category"}), domains.y_source).booster_.save_model(
        "model.txt"
    )
    example = source[:1].astype({"plan": object} | dict.fromkeys(NUMBERS, "float32"))
    Path("model.onnx").write_bytes(to_onnx(domains.model, example).SerializeToString())
    files = {
        "source": source,
        "target": target,
        "rows": target.assign(id=target.index),
        "labeled": target[:300].assign(outcome=y),
    }
    for name, table in files.items():
        table.to_csv(f"{name}.csv", index=False)
    names = files | {
        "sw": sw,
        "model": domains.model,
        "labeled_rows": target[:300],
        "y": y,
        "y_source": domains.y_source,
    }
    for language, code in examples(page):
        if language == "python":
            exec(code, names)
        for line in code.replace("\\\n", " ").splitlines() if language == "sh" else ():
            assert cli(*shlex.split(line)[1:])


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\(([^)#:]*)#?([^):]*)\)", page.read_text()):
        destination = page.parent / file if file else page
        assert destination.exists(), file
        if anchor:
            headings = re.findall(r"^#+ (.*)", destination.read_text(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]

"""The manual's examples run and print what it shows, and its site builds.

`python -m tests.test_docs` writes each example's output into the `text` block that follows it.
"""

import contextlib
import io
import re
import runpy
import shlex
import shutil
import subprocess
import sys
import tempfile
import warnings
from pathlib import Path

import matplotlib.pyplot as plt
import pytest

from sourceward._cli.demo import FOLDER, run_demo

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
GUIDE = ROOT / "docs" / "guide.md"
EXAMPLE = re.compile(r"^```python\n(.*?)^```\n(?:\n```text\n(.*?)^```\n)?", re.M | re.S)
COMMANDS = re.compile(r"^```sh\n(.*?)^```", re.M | re.S)


def printed(code, names):
    with contextlib.redirect_stdout(io.StringIO()) as output:
        exec(code, names)
    return output.getvalue()


def names_for(page):
    """The manual's other pages go on from the guide's first example."""
    names = {}
    if page not in (GUIDE, ROOT / "README.md"):
        printed(EXAMPLE.search(GUIDE.read_text())[1], names)
    return names


def words(text):
    """Figures, and with them the order of lines, move a little between library versions."""
    return sorted(re.findall(r"\w+", re.sub(r"[\d.]*\d", "0", text)))


def pages_with(pattern):
    pages = [page for page in PAGES if pattern.search(page.read_text())]
    return pytest.mark.parametrize("page", pages, ids=lambda page: page.name)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
@pages_with(EXAMPLE)
def test_python_examples_print_what_is_shown(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = names_for(page)
    for code, shown in EXAMPLE.findall(page.read_text()):
        assert words(printed(code, names)) == words(shown), code


@pytest.fixture(scope="module")
def demo_folder(tmp_path_factory):
    with contextlib.chdir(tmp_path_factory.mktemp("demo")):
        run_demo()
        return Path(FOLDER).resolve()


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
@pages_with(COMMANDS)
def test_commands_run_on_the_demos_files(page, cli, demo_folder, tmp_path):
    shutil.copytree(demo_folder, tmp_path, dirs_exist_ok=True)
    for line in "".join(COMMANDS.findall(page.read_text())).replace("\\\n", " ").splitlines():
        assert cli(*shlex.split(line)[1:])


@pytest.mark.slow
@pytest.mark.filterwarnings("error::sourceward.SourcewardWarning")
@pytest.mark.parametrize("script", sorted(ROOT.glob("examples/*.py")), ids=lambda path: path.name)
def test_each_example_script_prints_results_and_draws_a_chart(
    script, tmp_path, monkeypatch, capsys
):
    charts = []
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(plt, "show", lambda: charts.append(plt.gcf().axes[0].has_data()))
    runpy.run_path(str(script))
    plt.close("all")
    assert (charts, bool(capsys.readouterr().out)) == ([True], True)


@pytest.mark.slow
def test_the_site_builds_without_warnings(tmp_path):
    for folder in ("docs", "examples"):
        shutil.copytree(ROOT / folder, tmp_path / folder, ignore=shutil.ignore_patterns("gallery"))
    # The scripts are run by the test above.
    build = ["sphinx", "--fail-on-warning", "--quiet", "-D", "plot_gallery=0", "docs", "site"]
    done = subprocess.run([sys.executable, "-m", *build], cwd=tmp_path, capture_output=True)
    assert done.returncode == 0, done.stderr.decode()
    assert "matching_threshold" in (tmp_path / "site" / "api.html").read_text()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\(([^)#:]*)#?([^):]*)\)", page.read_text()):
        destination = page.parent / file if file else page
        assert destination.exists(), file
        if anchor:
            headings = re.findall(r"^#+ (.*)", destination.read_text(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]


def write_outputs(page):
    names = names_for(page)

    def with_output(example):
        output = printed(example[1], names)
        return f"```python\n{example[1]}```\n" + f"\n```text\n{output}```\n" * bool(output)

    page.write_text(EXAMPLE.sub(with_output, page.read_text()))


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        for page in PAGES:
            write_outputs(page)

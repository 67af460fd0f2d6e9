import os

# Test files run in parallel, and spinning thread pools would starve each other.
os.environ.setdefault("OMP_NUM_THREADS", "1")

import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import hypothesis
import pytest

from tests.support import LIBRARIES, make_domains, need

hypothesis.settings.register_profile(
    "seeded", derandomize=True, deadline=None, max_examples=60, database=None
)
hypothesis.settings.load_profile("seeded")


@pytest.fixture(scope="session")
def shared_data():
    default = Path(__file__).parents[2] / "shared" / "data"
    folder = Path(os.environ.get("SOURCEWARD_DATA", default))
    need(folder.is_dir(), "the research data: set SOURCEWARD_DATA to its folder")
    return folder


@pytest.fixture(params=LIBRARIES)
def as_library(request):
    """Converts a pandas frame to each dataframe library in turn."""
    return LIBRARIES[request.param]


@pytest.fixture(scope="session")
def domains():
    return make_domains()


@pytest.fixture
def cli(tmp_path, monkeypatch, capsys):
    """Runs a command in this process, in a scratch folder, and gives its output."""
    from sourceward._cli import main

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))

    def run(*arguments, expect=0):
        words = arguments[0].split() if len(arguments) == 1 else list(map(str, arguments))
        monkeypatch.setattr(sys, "argv", ["sourceward", *words])
        with pytest.raises(SystemExit) as stop:
            main()
        output = "".join(capsys.readouterr())
        assert (stop.value.code or 0) == expect, output
        return output

    return run


@pytest.fixture
def python():
    """Runs code in a new interpreter and gives what it prints."""

    def run(code, **settings):
        done = subprocess.run(
            [sys.executable, "-c", code], capture_output=True, text=True, **settings
        )
        assert done.returncode == 0, done.stderr
        return done.stdout.strip()

    return run


@pytest.fixture(scope="session")
def postgres():
    """A throwaway server on a Unix socket. PostgreSQL refuses to run as root."""
    import psycopg

    found = [
        *Path("/usr/lib/postgresql").glob("*/bin/pg_ctl"),
        *filter(None, [shutil.which("pg_ctl")]),
    ]
    need(found, "a PostgreSQL server's pg_ctl")
    user = "postgres" if os.geteuid() == 0 else None
    with tempfile.TemporaryDirectory() as folder:
        if user:
            shutil.chown(folder, user)

        def control(*words):
            subprocess.run(
                [found[0], *words, "-D", f"{folder}/data"],
                check=True,
                user=user,
                cwd=folder,
                stdout=subprocess.DEVNULL,
            )

        control("init", "-o", "-U tester -A trust -E UTF8 --no-sync")
        control("start", "-o", f"-k {folder} -c listen_addresses=", "-l", f"{folder}/log")
        try:
            with psycopg.connect(
                host=folder, user="tester", dbname="postgres", autocommit=True
            ) as connection:
                yield connection
        finally:
            control("stop", "-m", "immediate")


def pytest_collection_modifyitems(items):
    """Files with slow tests go first, so that no worker is left to run one alone at the end."""
    slow = {item.path for item in items if item.get_closest_marker("slow")}
    items.sort(key=lambda item: (item.path.stem != "test_spark", item.path not in slow))

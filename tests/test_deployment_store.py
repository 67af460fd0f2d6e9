"""A deployment's folder: joining by key, its bounds, and surviving a failed update."""

import errno
import json
import os
import shutil
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from msgspec.structs import replace
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal

import sourceward as sw
from sourceward._deployment import updating
from sourceward._deployment.folder import Folder
from sourceward._deployment.keys import hashes_of_values
from sourceward._runtime import saving
from tests.feeds import risk
from tests.saved_cases import FIXTURES
from tests.service import SIZE, batch, contents, created, in_cents, outcomes

SAVED = FIXTURES / "format_3" / "deployment"


def stored_rows(live):
    return pd.concat(map(pd.read_parquet, (live.path / "rows").iterdir()))


def scores(live):
    return live.history()[["period", "labels", "frozen"]]


def test_labels_join_however_they_come(tmp_path_factory):
    plain, other = (created(tmp_path_factory.mktemp("own")) for _ in range(2))
    for day in (1, 2, 3):
        plain.update(batch(day), outcomes(day))
    assert "600 labels have no row" in other.update(labels=outcomes(3)).notes[0]
    other.update(batch(1), outcomes(1).eval("bad = 1 - bad")[:20])
    other.update(batch(2), outcomes(2)[300:])
    other.update(batch(3), outcomes(2).assign(bad=[*outcomes(2).bad[:300], *[None] * 300]))
    corrected = outcomes(1).sample(frac=1, random_state=0)
    assert (
        other.update(labels=corrected.assign(id=corrected.id.map("{:09}".format))).n_labels == SIZE
    )
    assert_frame_equal(scores(other), scores(plain))


def test_the_same_batch_twice_changes_nothing(tmp_path, as_library):
    live = created(tmp_path)
    first = live.update(in_cents(batch(1)), pd.concat([outcomes(1), outcomes(2)]))
    before = contents(live)
    in_cents(batch(1))[::-1].to_csv(tmp_path / "rows.csv", index=False)
    for rows in (as_library(in_cents(batch(1))), tmp_path / "rows.csv", in_cents(batch(1))[:50]):
        step = live.update(rows, as_library(pd.concat([outcomes(2), outcomes(1)])))
        assert (step.action, step.n_rows, step.n_labels, step.alerts) == (
            "kept",
            0,
            0,
            first.alerts,
        )
    assert contents(live) == before


@pytest.mark.parametrize(
    ("rows", "labels", "message"),
    [
        (batch(1).eval("age = age + (id % 600 == 7)"), None, "two different rows.*column 'age'"),
        (batch(1).assign(day=2), None, "two different rows.*their times"),
        (batch(2).assign(id=5), None, "The key '5'.*two different rows"),
        (batch(2).drop(columns="id"), None, "No column 'id'"),
        (batch(2).drop(columns="day"), None, "'day'"),
        (batch(2).assign(id=np.nan), None, "key 'id' is missing"),
        (batch(2).eval("id = id + 0.5"), None, "not exact whole numbers"),
        (batch(2).assign(day=pd.Timestamp("2026-01-01")), None, "held numbers in earlier rows"),
        (batch(2), outcomes(1).assign(id=1), "two different outcomes"),
        (batch(2), outcomes(1).assign(note="x"), "name it with `label=`"),
        (batch(2), outcomes(1).assign(bad="maybe"), "'maybe'"),
    ],
)
def test_bad_input_is_refused_and_changes_nothing(started, rows, labels, message):
    before = contents(started)
    with pytest.raises(sw.SourcewardError, match=message):
        started.update(rows, labels)
    assert contents(started) == before


@pytest.fixture(scope="module")
def started(tmp_path_factory):
    live = created(tmp_path_factory.mktemp("started"))
    live.update(batch(1))
    return live


def test_a_large_batch_is_sampled_alike_however_it_comes(tmp_path_factory):
    rows, kept = batch(1, 5000), []
    rows.to_csv(path := tmp_path_factory.mktemp("file") / "rows.csv", index=False)
    for given in (rows, path, iter([rows[3000:], rows[:3000]])):
        live = created(tmp_path_factory.mktemp("own"), batch_rows=500)
        live.update(labels=outcomes(1, 5000)[:100])
        step = live.update(given)
        assert (step.n_rows, step.n_labels, live.update(rows).n_rows) == (5000, 100, 0)
        kept.append(sorted(stored_rows(live).sourceward_key))
    assert len(kept[0]) == 500 and kept[0] == kept[1] == kept[2]


def test_rows_are_kept_for_only_so_long(tmp_path, monkeypatch):
    live = created(tmp_path, keep_batches=3, keep_days=30)
    for day in range(1, 6):
        live.update(batch(day), pd.concat([outcomes(day), outcomes(day + 50)]))
    assert set(stored_rows(live).sourceward_time) == {3, 4, 5}
    assert live.history().labels.tolist() == [SIZE] * 5
    assert "older than all that is kept" in live.update(batch(1)).notes[0]
    monkeypatch.setattr(updating, "_now", lambda: datetime.now(UTC) + timedelta(31))
    live.update()
    assert not [*(live.path / "rows").iterdir(), *(live.path / "labels").iterdir()]


def test_a_key_can_be_forgotten(tmp_path):
    def named(table):
        return table.assign(id=table.id.map("person{}@example.org".format))

    live = created(tmp_path)
    live.update(named(batch(1)), named(pd.concat([outcomes(1), outcomes(2)])))
    keys = ["person1000007@example.org", "person2000007@example.org"]
    assert sw.Deployment(live.path).forget(keys) == 1
    stored = (pd.read_parquet(path) for path in live.path.glob("*/*.parquet"))
    assert not np.isin(hashes_of_values(keys), pd.concat(stored).sourceward_hash).any()
    assert not any(
        b"example.org" in text for name, text in contents(live).items() if "rows/" not in name
    )
    assert live.update(named(batch(2))).n_labels == SIZE - 1


def test_a_full_disk_at_any_write_loses_nothing(tmp_path, monkeypatch):
    live = created(tmp_path)
    live.update(batch(1))
    before, rename, failures = contents(live), Path.replace, 0

    def failing(path, destination):
        if len(written := failing.written) == failures:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        written.append(destination.name)
        return rename(path, destination)

    monkeypatch.setattr(Path, "replace", failing)
    while True:
        failing.written = []
        with pytest.raises(sw.SourcewardError, match="No space left"):
            live.update(in_cents(batch(2)), outcomes(1))
        if "deployment.json" in failing.written:
            break
        assert before.items() <= contents(live).items()
        assert (len(live.history()), live.version) == (1, 1)
        failures += 1
    monkeypatch.undo()
    assert failures >= 5
    assert live.update(in_cents(batch(2)), outcomes(1)).n_rows == 0
    assert list(sw.load(live.path / "adapter.json").repairs) == ["income"]


KILLED = """
import os, pathlib, signal, sys
import sourceward as sw
from tests.service import *

folders, replace = sys.argv[1:], pathlib.Path.replace
sw.Deployment(folders.pop(), risk).update(in_cents(batch(2)), outcomes(1))  # Imports all it needs.
for fatal, folder in enumerate(folders):
    if child := os.fork():
        print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), flush=True)
        continue
    written = []

    def killing(path, destination):
        if len(written) == fatal:
            os.kill(os.getpid(), signal.SIGKILL)
        written.append(path)
        return replace(path, destination)

    pathlib.Path.replace = killing
    sw.Deployment(folder, risk).update(in_cents(batch(2)), outcomes(1))
    os._exit(0)
"""


@pytest.mark.slow
def test_after_a_kill_at_any_write_the_job_can_be_run_again(tmp_path):
    live = created(tmp_path)
    live.update(batch(1))
    copies = [shutil.copytree(live.path, tmp_path / str(at)) for at in range(9)]
    command = [sys.executable, "-W", "ignore", "-c", KILLED, *copies]
    done = subprocess.run(command, capture_output=True, text=True, cwd=Path(__file__).parents[1])
    codes = list(map(int, done.stdout.split()))
    assert codes[-1] == 0 and set(codes[:-1]) == {-signal.SIGKILL}, done.stderr
    whole = sw.Deployment(copies[-1], risk)
    for folder in copies[:-1]:
        again = sw.Deployment(folder, risk)
        assert sw.load(folder / "adapter.json").adapted_columns in ([], ["income"])
        again.update(in_cents(batch(2)), outcomes(1))
        assert_frame_equal(again.history(), whole.history())
        assert len(contents(again)) == len(contents(whole))
        assert contents(again)["adapter.json"] == contents(whole)["adapter.json"]


def test_updates_at_once_take_turns_and_a_reader_always_gets_a_whole_adapter(tmp_path):
    live = created(tmp_path)

    def update(day):
        return sw.Deployment(live.path, risk).update(in_cents(batch(day)), outcomes(day)).number

    with ThreadPoolExecutor(4) as pool:
        jobs = [pool.submit(update, day) for day in (1, 2, 3, 4)]
        while not all(job.done() for job in jobs):
            for adapter in (live.adapter, sw.load(live.path / "adapter.json")):
                assert adapter.adapted_columns in ([], ["income"])
    assert sorted(job.result() for job in jobs) == [1, 2, 3, 4]
    assert live.history().labels.tolist() == [SIZE] * 4


def test_a_damaged_file_is_named(tmp_path):
    live = created(tmp_path)
    live.update(batch(1))
    (rows,) = (live.path / "rows").iterdir()
    rows.write_bytes(rows.read_bytes()[:-100])
    with pytest.raises(sw.SourcewardError, match=f"{rows.name} is lost or damaged"):
        live.update(batch(2))


def test_a_saved_folder_opens_and_goes_on(tmp_path):
    live = sw.Deployment(shutil.copytree(SAVED / "live", tmp_path / "live"), spending)
    expected = json.loads((SAVED / "answers.json").read_text())
    assert json.loads(live.history().to_json(orient="records")) == expected["history"]
    assert_allclose(live.adapter.predict_interval(in_cents(batch(9, 5))), expected["intervals"])
    assert live.update(named(in_cents(batch(3, 150)))).n_rows == 0
    live.resume()
    assert live.update(named(in_cents(batch(5, 150)))).n_labels == 150


def spending(rows):
    return rows.income.to_numpy() / 10 + rows.score.to_numpy()


def named(table):
    """Half of the keys are text."""
    return table.assign(id=[f"k{key}" if key % 2 else str(key) for key in table.id])


def write_fixture():
    """Once for each version of the format: `python -m tests.test_deployment_store`."""
    SAVED.mkdir()
    live = created(
        SAVED,
        spending,
        metric="r2",
        label="spent",
        keep_days=100_000,
        batch_rows=150,
        keep_batches=9,
    )
    for day in (1, 2, 3, 4, 5):
        rows = batch(day, 150)
        noise = np.random.default_rng(day).normal(50, 20, 150)
        live.update(labels=named(rows.assign(spent=spending(rows) + noise)))
        if day < 5:
            live.update(named(in_cents(rows) if day in (1, 3, 4) else rows))
    live.rollback(live.version)
    (live.path / ".lock").unlink(missing_ok=True)
    history = json.loads(live.history().to_json(orient="records"))
    intervals = live.adapter.predict_interval(in_cents(batch(9, 5))).tolist()
    (SAVED / "answers.json").write_text(json.dumps({"history": history, "intervals": intervals}))
    # No one folder is in every state at once.
    folder = Folder(live.path)
    declared = (("score", (("keep", True),)),)
    state = replace(
        folder.state(), is_bypassed=True, is_outdated=True, broken=("age",), declared=declared
    )
    saving.save(SAVED / "other_state.json", "deployment", state)
    saving.save(SAVED / "other_step.json", "step", replace(folder.step(1), action="bypassed"))


if __name__ == "__main__":
    write_fixture()

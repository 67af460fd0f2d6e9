"""Damaged saved files, killed processes and full disks."""

import copy
import hashlib
import json
import os
import random
import resource
import signal
import subprocess
import sys
import time

import pandas as pd
import pytest

import sourceward as sw
from tests.test_compatibility import FIXTURES, frozen_model

pytestmark = pytest.mark.slow
SAVED = sorted(FIXTURES.glob("format_1/saved_*.json"))
JUNK = [None, True, -1, 0, 2**70, 10**9, 1e308, "", "__import__('os')", [], [[]], {}, [0.5], ["a"]]


@pytest.mark.parametrize("path", SAVED, ids=lambda path: path.name)
def test_changed_bytes_are_refused(path, tmp_path):
    original, chance = path.read_bytes(), random.Random(0)
    for _ in range(150):
        at = chance.randrange(len(original) - 1)
        damaged = (
            original[:at]
            + chance.randbytes(chance.randrange(3))
            + original[at + chance.choice([1, 9, 10**6]) :]
        )
        (tmp_path / "f.json").write_bytes(damaged)
        try:
            sw.load(tmp_path / "f.json")
        except sw.SourcewardError:
            continue
        assert json.loads(damaged) == json.loads(original)


def places(node):
    keys = (
        list(node)
        if isinstance(node, dict)
        else range(min(len(node), 2))
        if isinstance(node, list)
        else ()
    )
    for key in keys:
        yield node, key
        yield from places(node[key])


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("path", SAVED, ids=lambda path: path.name)
def test_wrong_content_under_a_valid_checksum_is_refused_or_works(path, tmp_path):
    original, chance = json.loads(path.read_text()), random.Random(0)
    rows = pd.read_csv(path.with_name("rows.csv"))
    refused = 0
    for _ in range(int(os.environ.get("FUZZ_CASES", 200))):
        envelope = copy.deepcopy(original)
        node, key = chance.choice(list(places(envelope["content"])))
        node.pop(key) if chance.random() < 0.3 else node.__setitem__(key, chance.choice(JUNK))
        body = json.dumps(envelope["content"], separators=(",", ":"), sort_keys=True)
        (tmp_path / "f.json").write_text(
            json.dumps(envelope | {"sha256": hashlib.sha256(body.encode()).hexdigest()})
        )
        try:
            loaded = sw.load(
                tmp_path / "f.json", model=frozen_model if "adapter" in path.name else None
            )
            loaded.merge(loaded) if isinstance(loaded, sw.Profile) else loaded.predict(rows)
        except sw.SourcewardError:
            refused += 1
    assert refused > 50


@pytest.fixture(scope="module")
def job(domains, tmp_path_factory):
    folder = tmp_path_factory.mktemp("job")
    sw.adapt(None, domains.source, domains.target).save(folder / "a.json")
    pd.concat([domains.target] * 300).to_parquet(folder / "rows.parquet")
    (folder / "out.jsonl").write_text("earlier")
    return folder, [
        sys.executable,
        "-m",
        "sourceward",
        "apply",
        "a.json",
        "rows.parquet",
        "-o",
        "out.jsonl",
    ]


@pytest.mark.parametrize("stop", [signal.SIGTERM, signal.SIGKILL])
def test_a_killed_run_leaves_the_earlier_output(job, stop):
    folder, command = job
    with subprocess.Popen(command, cwd=folder) as process:
        while process.poll() is None and not any(
            p.stat().st_size for p in folder.glob(".*.partial")
        ):
            time.sleep(0.02)
        process.send_signal(stop)
    assert process.returncode != 0
    assert (folder / "out.jsonl").read_text() == "earlier"
    leftovers = list(folder.glob(".*"))
    assert stop == signal.SIGKILL or leftovers == []
    for leftover in leftovers:
        leftover.unlink()


def test_running_out_of_space_leaves_the_earlier_output(job):
    folder, command = job

    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))

    done = subprocess.run(command, cwd=folder, preexec_fn=limit, capture_output=True, text=True)
    assert done.returncode == 2
    error = done.stderr.splitlines()[-1]  # A slow run shows its progress first.
    assert error.startswith("Error: Cannot write out.jsonl, which is left as it was")
    assert (folder / "out.jsonl").read_text() == "earlier"
    assert not list(folder.glob(".*"))


def test_kernels_run_where_no_cache_can_be_written(python):
    code = """
import numba.core.caching, numpy as np, sourceward as sw
numba.core.caching.CacheImpl._locator_classes = []
rows = np.arange(2e6).reshape(-1, 1) % 100
print(sw.TransportMap().fit(rows, X_target=rows * 2).transform(rows * 2).sum() == rows.sum())
"""
    assert python(code) == "True"

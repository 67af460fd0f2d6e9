"""sourceward-serving, as `make test` installs it beside LightGBM and ONNX Runtime."""

import json
import os
import subprocess
import urllib.error
import urllib.request
from pathlib import Path

import lightgbm
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from onnxruntime import InferenceSession
from skl2onnx import to_onnx
from sklearn.linear_model import LogisticRegression

import sourceward as sw
from tests import saved_cases, step_cases
from tests.feeds import CLEAN, SOURCE, risk
from tests.support import need

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore")]

ROOT = Path(__file__).parents[1]
PYTHON = ROOT / ".venv" / "serving" / "bin" / "python"
CLEAN_ENVIRONMENT = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
# For each job, the answers to all its rows together, and to the first by itself.
SERVE = """
import json, sys, lightgbm, onnxruntime, sourceward as sw

def answers(path, model, method, rows):
    if model:
        graph = model.endswith(".onnx")
        model = onnxruntime.InferenceSession(model) if graph else lightgbm.Booster(model_file=model)
    call = getattr(sw.load(path, model), method)
    return [call(given, force=True) for given in (rows, rows[0])]

json.dump([answers(*job) for job in json.load(sys.stdin)], sys.stdout, default=lambda a: a.tolist())
"""


@pytest.fixture(scope="module")
def small():
    need(PYTHON.exists(), "the small package: run make test")

    def run(code, given=None):
        done = subprocess.run(
            [PYTHON, "-W", "ignore", "-c", code], input=json.dumps(given), text=True,
            capture_output=True, env=CLEAN_ENVIRONMENT, cwd=PYTHON.parent,
        )  # fmt: skip
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout)

    return run


def records(frame):
    return frame.astype(object).where(frame.notna(), None).to_dict("records")


def test_it_has_none_of_the_heavy_libraries(small):
    heavy = ["sklearn", "pandas", "pyarrow", "numba", "ot", "matplotlib"]
    found = f"[name for name in {heavy} if importlib.util.find_spec(name)]"
    assert small(f"import importlib.util, json; print(json.dumps({found}))") == []


def test_saved_adapters_of_every_kind_transform_alike(small, tmp_path):
    jobs = []
    for at, name in enumerate(step_cases.CASES):
        adapted, target = step_cases.fitted(name)
        adapted.save(path := tmp_path / f"{at}.json")
        jobs.append((path, target[:40]))
    for name, case in saved_cases.CASES.items():
        (path,) = saved_cases.FIXTURES.glob(f"format_*/cases/{name}.json")
        # Dates need pyarrow, and arrays and classifiers have no dicts to transform.
        if name not in ("types", "classifier", "array") and isinstance(case.rows, pd.DataFrame):
            jobs.append((path, case.rows))
    found = small(SERVE, [(str(path), None, "transform", records(rows)) for path, rows in jobs])
    for (path, rows), (together, alone) in zip(jobs, found, strict=True):
        expected = sw.load(path).transform(rows, force=True)
        for got in (pd.DataFrame(together), pd.DataFrame([alone])):
            wanted = pd.DataFrame(records(expected[: len(got)]))
            pd.testing.assert_frame_equal(
                pd.DataFrame(records(got)),
                wanted,
                check_dtype=False,
                check_like=True,
                obj=path.name,
            )


def frames():
    y = (np.random.default_rng(0).random(len(CLEAN)) < risk(CLEAN) ** 2) * 1
    source = SOURCE.astype({"job": "category", "owner": bool, "rating": "category"})
    target = CLEAN.assign(used=CLEAN.used * 100, job=CLEAN.job.str.upper(), owner=CLEAN.owner > 0)
    return source, target.assign(site=np.where(target.age > 40, "north", "south")), y


def booster(folder, source, objective="binary"):
    y = risk(SOURCE) if objective == "regression" else (risk(SOURCE) > 0.5) * 1
    model = lightgbm.train({"objective": objective, "verbose": -1}, lightgbm.Dataset(source, y), 20)
    model.save_model(path := folder / f"{objective}.txt")
    return model, str(path)


def test_boosters_graphs_and_columns_of_scores_predict_alike(small, tmp_path):
    (source, target, y), numbers = frames(), ["score", "used"]
    linear = LogisticRegression().fit(SOURCE[numbers].to_numpy(), risk(SOURCE) > 0.5)
    graph = to_onnx(linear, SOURCE[numbers].to_numpy()[:1], options={"zipmap": False})
    (tmp_path / "m.onnx").write_bytes(graph.SerializeToString())
    binary, amount = booster(tmp_path, source), booster(tmp_path, source, "regression")
    scored = target.assign(chance=risk(CLEAN))
    session = InferenceSession(tmp_path / "m.onnx"), str(tmp_path / "m.onnx")
    fits = [
        (*binary, source, "predict", {"labeled": (target, y)}),
        (*binary, source, "predict_proba", {"labeled": (target, y), "by": "site"}),
        (*binary, source, "predict", {"strategy": "all", "align_scores": True}),
        (*amount, source, "predict_interval", {"labeled": (target, y)}),
        (*session, source[numbers], "predict_proba", {"labeled": (target, y > 0)}),
        (sw.ScoreColumn("chance"), None, None, "predict", {"labeled": (scored, y)}),
    ]  # fmt: skip
    jobs, expected = [], []
    for at, (model, file, old, method, settings) in enumerate(fits):
        adapted = sw.adapt(model, old, scored, **settings)
        adapted.save(path := tmp_path / f"{at}.json")
        jobs.append((str(path), file, method, records(scored[:50])))
        expected.append(getattr(adapted, method)(scored[:50]))
    for (together, alone), wanted in zip(small(SERVE, jobs), expected, strict=True):
        assert_allclose([*alone, *together], [wanted[0], *wanted], rtol=1e-6)


@pytest.mark.parametrize(
    ("call", "advice"),
    [
        ("sw.adapt(None, [], [])", "install sourceward"),
        ("sw.Deployment", "install sourceward"),
        ("sw.load(path).check([])", "install sourceward"),
        ("sw.load(path).report()", "install sourceward"),
        ("sw.load(path, lambda frame: frame.temp)", "pip install pandas"),
    ],
)
def test_what_it_cannot_do_says_what_to_install(small, call, advice):
    code = f"""
import json, sys, sourceward as sw
path = json.load(sys.stdin)
try:
    {call}
except sw.SourcewardError as error:
    print(json.dumps(str(error)))
"""
    assert advice in small(code, str(next(saved_cases.FIXTURES.glob("*/cases/stamped.json"))))


def test_the_example_service_scores_and_follows_its_adapter(small, tmp_path):
    source, target, y = frames()
    model, file = booster(tmp_path, source)
    first, second = (sw.adapt(model, source, target, labeled=own) for own in (None, (target, y)))
    first.save(path := tmp_path / "adapter.json")
    command = [PYTHON, ROOT / "examples/service/scoring_service.py", path, file, "0"]
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, text=True, env=CLEAN_ENVIRONMENT
    ) as service:
        try:
            address = f"http://127.0.0.1:{service.stdout.readline().split()[-1]}"
            direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))

            def post(rows):
                with direct.open(address, json.dumps(rows).encode()) as response:
                    return json.load(response)["predictions"]

            for adapted in (first, second):
                adapted.save(path)
                assert_allclose(post(records(target[:5])), adapted.predict(target[:5]))
            with pytest.raises(urllib.error.HTTPError) as refusal:
                post({"income": 1})
            assert "No column 'amount'" in json.load(refusal.value)["error"]
        finally:
            service.terminate()

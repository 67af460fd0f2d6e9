"""ONNX models whose weights lie in a file beside them."""

import os
import pickle
import shutil
import time
from pathlib import Path, PurePosixPath

import numpy as np
import onnx
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from onnx import TensorProto, helper, numpy_helper
from onnxruntime import InferenceSession
from pyarrow.fs import LocalFileSystem

import sourceward as sw
from sourceward._locations import Url
from sourceward._models import loading
from sourceward.repairs import Convert


def saved_with_a_side_file(folder):
    """The path of a linear model, rows for it, and its weights."""
    random = np.random.default_rng(0)
    rows = pd.DataFrame(random.normal(size=(80, 3)).astype("float32"), columns=list("abc"))
    weights = np.float32([1, -2, 0.5])
    shapes = {"X": [None, 3], "variable": [None, 1]}
    ports = ([helper.make_tensor_value_info(n, TensorProto.FLOAT, s)] for n, s in shapes.items())
    node = helper.make_node("MatMul", ["X", "w"], ["variable"])
    graph = helper.make_graph([node], "m", *ports, [numpy_helper.from_array(weights[:, None], "w")])
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)], ir_version=9)
    folder.mkdir(exist_ok=True)
    path = str(folder / "model.onnx")
    onnx.save(model, path, save_as_external_data=True, location="weights", size_threshold=0)
    return path, rows, weights


@pytest.fixture
def saved(tmp_path):
    path, rows, weights = saved_with_a_side_file(tmp_path / "model")
    target = rows.assign(a=rows.a * 4)
    adapted = sw.adapt(InferenceSession(path), rows, target, repairs={"a": Convert(0.25)})
    return Path(path), adapted, target, rows @ weights


def test_a_pickled_adapter_holds_the_weights(saved):
    path, adapted, target, expected = saved
    content = pickle.dumps(adapted)
    shutil.rmtree(path.parent)
    again = pickle.loads(pickle.dumps(pickle.loads(content)))
    assert_allclose(again.predict(target).ravel(), expected, atol=1e-5)


def test_a_session_is_copied_from_where_it_was_opened(saved, monkeypatch, tmp_path):
    path, adapted, target, expected = saved
    adapted.save(tmp_path / "a.json")
    monkeypatch.chdir(path.parent)
    loaded = sw.load(tmp_path / "a.json", InferenceSession(path.name))
    monkeypatch.chdir(tmp_path)
    assert_allclose(pickle.loads(pickle.dumps(loaded)).predict(target).ravel(), expected, atol=1e-5)


@pytest.mark.parametrize("name", ["model.onnx", "weights"])
@pytest.mark.parametrize("change", [Path.unlink, lambda path: os.utime(path, (time.time(),) * 2)])
def test_a_session_whose_files_have_changed_is_not_copied(saved, name, change):
    path, adapted, *_ = saved
    change(path.with_name(name))
    with pytest.raises(sw.SourcewardError, match="gone or has changed"):
        pickle.dumps(adapted)


def test_an_export_is_whole_wherever_it_is_written(saved, cli):
    path, adapted, target, expected = saved
    adapted.save("a.json")
    cli("export a.json --to onnx --model model/model.onnx -o joined.onnx")
    graphs = "joined.onnx", adapted.to_onnx(path).SerializeToString()
    shutil.rmtree(path.parent)
    for graph in graphs:
        (found,) = InferenceSession(graph).run(None, {"X": target.to_numpy()})
        assert_allclose(found.ravel(), expected, atol=1e-5)


def test_a_graph_without_its_weights_is_refused(saved):
    path, adapted, *_ = saved
    with pytest.raises(sw.SourcewardError, match="weights are still in 'weights'"):
        adapted.to_onnx(onnx.load(path, load_external_data=False))
    path.with_name("weights").unlink()
    with pytest.raises(sw.SourcewardError, match="Put that file beside it"):
        adapted.to_onnx(path)


@pytest.mark.parametrize("is_in_a_store", [False, True])
def test_the_shells_model_comes_with_its_weights(saved, monkeypatch, is_in_a_store):
    path, adapted, target, expected = saved
    if is_in_a_store:
        url = Url("s3", PurePosixPath(path), LocalFileSystem(), None)
        monkeypatch.setattr(loading, "locate", lambda _: url)
    session = loading.load_model(str(path), trusted=False)
    (found,) = session.run(None, {"X": adapted.transform(target).to_numpy()})
    assert_allclose(found.ravel(), expected, atol=1e-5)

import numpy as np
import onnxruntime
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from onnx import TensorProto, helper
from skl2onnx import to_onnx
from sklearn.ensemble import RandomForestRegressor

import sourceward as sw
from sourceward.repairs import Convert, Missing, Recode
from tests import engine_cases
from tests.export_cases import SETTINGS, adapter, assert_equals_transform, edge_rows
from tests.support import NUMBERS

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")
DTYPES = {
    "string": object,
    "double": np.float64,
    "float": np.float32,
    "bool": bool,
    "int64": np.int64,
}


def run(model, rows):
    session = onnxruntime.InferenceSession(
        model if isinstance(model, str) else model.SerializeToString()
    )
    feed = {}
    for port in session.get_inputs():
        cells = (
            rows
            if isinstance(rows, np.ndarray)
            else rows[port.name].fillna("")
            if "string" in port.type
            else rows[port.name]
        )
        cells = np.asarray(cells, DTYPES[port.type[7:-1]])
        feed[port.name] = cells[:, None] if cells.ndim < len(port.shape) else cells
    return dict(
        zip([port.name for port in session.get_outputs()], session.run(None, feed), strict=True)
    )


@pytest.mark.parametrize("settings", SETTINGS)
def test_the_maps_alone_equal_transform(settings):
    adapted = adapter(settings)
    found = {
        name.removeprefix("adapted/"): cells
        for name, cells in run(adapted.to_onnx(), edge_rows()).items()
    }
    assert_equals_transform(found, adapted)


def test_a_matrix_joined_in_front_of_a_forest(domains, cli):
    source, target = (
        rows[NUMBERS].to_numpy(np.float32) for rows in (domains.source, domains.target)
    )
    model = RandomForestRegressor(5, random_state=0).fit(source, domains.y_source)
    adapted = sw.adapt(model, source, target, strategy="all")
    assert_allclose(run(adapted.to_onnx(), target)["adapted/X"], adapted.transform(target), rtol=0)
    adapted.save("a.json")
    with open("m.onnx", "wb") as file:  # noqa: PTH123
        file.write(to_onnx(model, source[:1]).SerializeToString())
    cli("export a.json --to onnx --model m.onnx -o joined.onnx")
    assert_allclose(
        run("joined.onnx", target)["variable"][:, 0], adapted.predict(target), atol=1e-6
    )


def test_columns_joined_in_front_of_a_pipeline(domains):
    narrow = dict.fromkeys(NUMBERS, "float32")
    target = domains.target.astype(narrow)
    graph = to_onnx(
        domains.model,
        domains.source[:1].astype({"plan": object} | narrow),
        options={"zipmap": False},
    )
    adapted = sw.adapt(domains.model, domains.source, target, strategy="all", inputs_only=True)
    assert_allclose(
        run(adapted.to_onnx(graph), target)["probabilities"],
        adapted.predict_proba(target),
        atol=1e-5,
    )
    with pytest.raises(sw.SourcewardError, match="inputs_only"):
        sw.adapt(domains.model, domains.source, target, strategy="all").to_onnx(graph)


def test_huge_and_tiny_numbers_equal_transform():
    adapted = engine_cases.with_arithmetic()
    with np.errstate(over="ignore"):
        cells = np.array(engine_cases.HUGE)
        rows = pd.DataFrame(dict.fromkeys(adapted.repairs, cells))
        found = run(adapted.to_onnx(), rows)
    for name, expected in engine_cases.transformed(adapted, cells).items():
        assert_allclose(found[f"adapted/{name}"], expected, rtol=1e-12, err_msg=name)


def passing_on(kind):
    """A model that answers with its one input."""
    ports = ([helper.make_tensor_value_info(name, kind, [None, 1])] for name in ("x", "y"))
    graph = helper.make_graph([helper.make_node("Identity", ["x"], ["y"])], "model", *ports)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 13)], ir_version=8)


@pytest.mark.parametrize("cell", [1e9, -np.inf, np.nan])
def test_a_value_that_an_integer_input_cannot_hold_stops_the_run(cell):
    rows = pd.DataFrame({"x": np.arange(60)})
    adapted = sw.adapt(None, rows, rows / 10, repairs={"x": Convert(10, whole=True)})
    graph = adapted.to_onnx(passing_on(TensorProto.INT32))
    assert run(graph, pd.DataFrame({"x": [-2e8, 0.26]}))["y"].tolist() == [[-2e9], [3]]
    with pytest.raises(Exception, match=r"Column 'x' .* int32 cannot hold"):
        run(graph, pd.DataFrame({"x": [1.0, cell]}))


def test_a_code_is_spelled_as_in_transform_or_stops_the_run():
    source, target = pd.DataFrame({"k": ["1", "2"] * 30}), pd.DataFrame({"k": [7, 1 / 3] * 30})
    adapted = sw.adapt(None, source, target, repairs={"k": Recode({7: "1", 1 / 3: "2"})})
    rows = pd.DataFrame({"k": [7, 1 / 3, 123456789012.0, -1e18, 2.5, 0.00001, -0.0, np.nan]})
    found = run(adapted.to_onnx(), rows)["adapted/k"]
    assert found.tolist() == adapted.transform(rows).k.fillna("").tolist()
    for cell in (2 / 3, 1e30, np.inf):
        with pytest.raises(Exception, match="Column 'k' holds an unseen code"):
            run(adapted.to_onnx(), pd.DataFrame({"k": [cell]}))


def test_codes_are_found_in_a_float32_input_or_refused():
    rows = pd.DataFrame({"x": np.arange(60.0)})
    adapted = sw.adapt(None, rows, rows, repairs={"x": Missing(-9.9, 99_999_999)})
    graph = adapted.to_onnx(passing_on(TensorProto.FLOAT))
    found = run(graph, pd.DataFrame({"x": [-9.9, 99_999_999, 2.5]}))["y"]
    assert_allclose(found.ravel(), [np.nan, np.nan, 2.5])
    adapted = sw.adapt(None, rows, rows, repairs={"x": Recode({123456789: 1, 123456790: 2})})
    with pytest.raises(sw.SourcewardError, match="float32 input cannot tell apart"):
        adapted.to_onnx(passing_on(TensorProto.FLOAT))

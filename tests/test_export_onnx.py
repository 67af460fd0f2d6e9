import numpy as np
import onnxruntime
import pytest
from numpy.testing import assert_allclose
from skl2onnx import to_onnx
from sklearn.ensemble import RandomForestRegressor

import sourceward as sw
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

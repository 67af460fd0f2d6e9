"""A row draws the same levels whether its numbers come as float32 or as their decimals."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

import sourceward as sw
from tests.test_export_onnx import run


def table(shares, decimals):
    random = np.random.default_rng(decimals)
    numbers = random.normal(20, 4, 6_000).round(decimals).astype("float32")
    return pd.DataFrame({"x": numbers, "k": random.choice(list("abcd"), 6_000, p=shares)})


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize("fitted_on", ["float32", "files", "float32 target"])
@pytest.mark.parametrize("decimals", [1, 4, 12])
def test_float32_rows_and_their_csv_draw_alike(decimals, fitted_on, tmp_path):
    import sourceward._compiled.kernels  # noqa: F401 (once loaded, they serve this many rows)

    source, target = table([0.4, 0.3, 0.2, 0.1], decimals), table([0.1, 0.2, 0.3, 0.4], decimals)
    source.to_csv(old := tmp_path / "source.csv", index=False)
    target.to_csv(new := tmp_path / "target.csv", index=False)
    domains = {"float32": (source, target), "files": (old, new), "float32 target": (old, target)}
    adapted = sw.adapt(None, *domains[fitted_on], strategy="all", columns=["k"], inputs_only=True)
    expected, as_decimals = adapted.transform(target).k, pd.read_csv(new)
    adapted.transform_file(new, tmp_path / "out.csv")
    assert_array_equal(pd.read_csv(tmp_path / "out.csv").k, expected)
    assert_array_equal(adapted.transform(as_decimals[:900]).k, expected[:900])
    records = as_decimals[:900].to_dict("records")
    assert_array_equal([adapted.transform(row)["k"] for row in records], expected[:900])
    assert_array_equal(run(adapted.to_onnx(), as_decimals)["adapted/k"], expected)
    shares = expected.value_counts(normalize=True).sort_index()
    assert shares.tolist() == pytest.approx([0.4, 0.3, 0.2, 0.1], abs=0.05)


def test_a_zone_that_the_source_lacks_is_refused():
    times = pd.DataFrame({"at": pd.date_range("2024", periods=60, freq="h")})
    adapted = sw.adapt(lambda rows: rows["at"].dt.hour + 0.5, times, times)
    with pytest.raises(sw.SourcewardError, match="'at' names no zone in the source"):
        adapted.predict(times.assign(at=times["at"].dt.tz_localize("Asia/Tokyo")))

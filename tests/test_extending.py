"""A new kind of repair is one step and one detector: those in the manual's own example."""

import re
from pathlib import Path

EXERCISE = """
import duckdb, onnxruntime, pandas as pd, sourceward as sw
from sourceward._io.repairs_file import write_repairs

source = pd.DataFrame({"depth": np.arange(300) % 40 + 0.5})
target = pd.DataFrame({"depth": source.depth.mask(source.index % 3 == 0, -source.depth)})
adapted = sw.adapt(lambda rows: rows.depth * 2, source, target)
adapted.save("a.json")
write_repairs("r.toml", adapted._fitted)
session = onnxruntime.InferenceSession(adapted.to_onnx().SerializeToString())
found = [
    adapted.predict(target) / 2,
    sw.load("a.json").transform(target).depth,
    [adapted.transform(row)["depth"] for row in target.to_dict("records")],
    sw.adapt(None, source, target, repairs="r.toml").transform(target).depth,
    duckdb.sql(adapted.to_sql()).df().depth,
    session.run(None, {"depth": target.depth.to_numpy()})[0],
]
print([list(rows) == list(source.depth) for rows in found], adapted.repairs, adapted.reasons)
print(adapted.check(target).status, "its sign is dropped" in adapted.report())
"""


def test_the_manuals_example_works_in_every_path_with_no_other_change(python, tmp_path):
    page = (Path(__file__).parents[1] / "docs" / "architecture.md").read_text()
    example = "\n".join(re.findall(r"^```py\n(.*?)^```", page, re.M | re.S))
    assert python(example + EXERCISE, cwd=tmp_path).splitlines() == [
        f"{[True] * 6} {{'depth': [Unsigned()]}} {{'depth': 'its sign is dropped'}}",
        "ok True",
    ]

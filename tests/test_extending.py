"""The manual's own examples: a repair is one step and one proposer, and a correction one class."""

import re
from pathlib import Path

EXERCISE = """
import duckdb, onnxruntime, pandas as pd, sourceward as sw
from sourceward._io.repairs_file import write_repairs

source = pd.DataFrame({"depth": np.arange(300) % 40 + 0.5})
target = pd.DataFrame({"depth": source.depth.mask(source.index % 3 == 0, -source.depth)})
first = sw.adapt(None, source, target)
assert first.reasons["depth"].startswith("its sign is dropped: 34% of its cells lie outside")
repairs = first.repairs | first.suggestions
adapted = sw.adapt(lambda rows: rows.depth * 2, source, target, repairs=repairs)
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


CORRECTION_EXERCISE = """
import duckdb, pandas as pd, sourceward as sw

def model(rows):
    return 2 * rows.a.to_numpy()

random = np.random.default_rng(0)
source = pd.DataFrame(random.normal(size=(2000, 2)), columns=["a", "b"])
target = source + 0.3
truth = model(target) + 4 * np.sin(9 * target.b.to_numpy())
labeled = target[:1500], truth[:1500] + random.normal(size=1500)
adapted = sw.adapt(model, source, target, labeled=labeled, metric="r2")
adapted.save("a.json")
found = sw.load("a.json", model).predict(target)
scored = target.assign(score=model(target))
in_sql = duckdb.sql(adapted.to_sql("scored", score="score")).df().iloc[:, -1]
print(np.var((truth - found)[1500:]) < 0.2 * np.var(truth - model(target)))
print(np.allclose(in_sql, found))
"""


def example(heading):
    page = (Path(__file__).parents[1] / "docs" / "architecture.md").read_text()
    section = page.split(f"## {heading}\n")[1].split("\n## ")[0]
    return "\n".join(re.findall(r"^```py\n(.*?)^```", section, re.M | re.S))


def test_a_new_correction_is_weighed_saved_and_exported_with_no_other_change(python, tmp_path):
    added = example("Adding a correction")
    assert python(added + CORRECTION_EXERCISE, cwd=tmp_path).split() == ["True", "True"]
    without = python("import numpy as np" + CORRECTION_EXERCISE, cwd=tmp_path)
    assert without.split()[0] == "False"


def test_a_new_repair_works_in_every_path_with_no_other_change(python, tmp_path):
    assert python(example("Adding a repair") + EXERCISE, cwd=tmp_path).splitlines() == [
        f"{[True] * 6} {{'depth': [Unsigned()]}} {{'depth': 'declared: its sign is dropped'}}",
        "ok True",
    ]

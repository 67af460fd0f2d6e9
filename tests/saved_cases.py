"""Fits whose saved files, between them, hold every field of the format and every choice of each.

`python -m tests.saved_cases` writes the cases that have no fixture yet, with their answers. It
never writes one again: a fixture stands for the release that saved it.
"""

import json
import tempfile
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np
import onnxruntime
import pandas as pd
import polars as pl
import pyarrow as pa
import scipy.sparse
from onnx import TensorProto, helper
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LinearRegression
from sklearn.pipeline import make_pipeline

import sourceward as sw
from sourceward.repairs import (
    Apply,
    Convert,
    Cut,
    Fill,
    From,
    Interpolate,
    Keep,
    Missing,
    Parse,
    Recode,
    Relabel,
    Transport,
)

FIXTURES = Path(__file__).parent / "fixtures"
PLANS = ["basic", "plus", "pro"]


def table(n, seed, plans=(0.5, 0.3, 0.2)):
    # Unlike the newer generators, this one's stream is guaranteed across NumPy versions.
    random = np.random.RandomState(seed)
    temp = random.normal(20, 4, n).round(1)
    load = (temp / 4 + random.normal(0, 0.7, n)).round(1)
    return pd.DataFrame({"temp": temp, "load": load, "plan": random.choice(PLANS, n, p=plans)})


SOURCE = table(150, 0)
TARGET = table(150, 1, (0.2, 0.3, 0.5)).eval("temp = temp * 1.8 + 32")
ROWS = TARGET[:12].assign(temp=lambda rows: rows.temp + np.linspace(-30, 30, 12))
WITH_NEW_LEVEL = ROWS.assign(plan=[*ROWS.plan[:-1], "max"])


def margin(rows):
    return np.asarray(0.3 * (rows["temp"] - 20) + (rows["plan"] == "pro") - 0.1 * rows["load"])


def chance(rows):
    return 1 / (1 + np.exp(-margin(rows)))


def grades(rows):
    odds = np.exp(np.outer(margin(rows), [-1, 0, 1]))
    return odds / odds.sum(axis=1, keepdims=True)


def amount(rows):
    return np.exp(np.asarray(0.1 * rows["temp"] + 0.3 * rows["load"] - 3))


def summed(rows):
    return rows @ np.arange(1.0, rows.shape[1] + 1) + 0.5


class Cautious:
    """Chooses its classes at a threshold of its own."""

    classes_ = np.array(["fraud", "ok"])

    def predict_proba(self, rows):
        return np.c_[1 - chance(rows), chance(rows)]

    def predict(self, rows):
        return self.classes_[(chance(rows) > 0.8) * 1]


class Overruled(Cautious):
    """Chooses its classes by a rule that its scores do not show."""

    def predict(self, rows):
        return self.classes_[np.asarray(rows["plan"] == "plus") * 1]


class Named:
    """Knows its columns' names, but takes an array."""

    feature_names_in_ = np.array(["temp", "load"])

    def predict(self, rows):
        return summed(np.asarray(rows))


def every_type(rows):
    whole = (rows.temp.abs() + 1).round()
    hours = pd.to_timedelta(whole, "h")
    times = pd.Timestamp("2024-01-01") + hours
    widths = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
    return rows.assign(
        **{dtype: whole.astype(dtype) for dtype in [*widths, "float32", "Int64"]},
        flag=rows.plan == "pro",
        rank=pd.Categorical(rows.plan, PLANS, ordered=True),
        objects=rows.plan.astype(object),
        gappy=rows.plan.astype(object).where(rows.plan != "plus", None),
        zoned=times.dt.tz_localize("Europe/Paris").dt.as_unit("ns"),
        naive=times.dt.as_unit("ms"),
        day=times.dt.date,
        wait=hours.dt.as_unit("s"),
        tags=[[plan] for plan in rows.plan],
        id=[f"row {at}" for at in rows.index],
    )


def one_hot(rows):
    return pd.get_dummies(rows, columns=["plan"], dtype=float)


def numbers(rows):
    return rows[["temp", "load"]].to_numpy()


def fitted_on_a_file(model):
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "target.csv"
        TARGET.assign(plan=TARGET.plan.str.upper()).to_csv(path, index=False)
        return sw.adapt(model, SOURCE, path)


def fitted_on_percentages(_):
    with tempfile.TemporaryDirectory() as folder:
        paths = [Path(folder) / name for name in ("source.csv", "target.csv")]
        SOURCE.assign(temp=SOURCE.temp.map("{}%".format)).to_csv(paths[0], index=False)
        TARGET.assign(load=TARGET.load.map("{}%".format)).to_csv(paths[1], index=False)
        target = sw.TableFile(paths[1], percent="fraction")
        return sw.adapt(chance, paths[0], target, strategy="all", columns="numeric")


def corrected_amounts(model):
    target = table(400, 2).eval("temp = temp + 5").eval("load = load + 1.25")
    y = amount(target.eval("temp = (temp - 5) * 0.8")) * (1 + (target.plan == "pro"))
    return sw.adapt(model, SOURCE, target, labeled=(target, y), task="regression")


def wavy(rows):
    return np.asarray(np.sin(rows["temp"]) * rows["load"])


def corrected_by_a_view(model):
    """The shift is too small to repair without labels, and no look-up table can stand in for it."""
    source, clean = table(600, 3), table(600, 4)
    target = clean.assign(temp=(clean.temp + 1.2).round(1))
    return sw.adapt(model, source, target, labeled=(target, wavy(clean)))


def with_trees_over_time(model):
    """Outcomes have an interaction that the model lacks."""
    source, target = table(600, 5), table(600, 6).assign(month=np.arange(600) // 150)
    old, new = (
        model(rows) + 9 * (rows.plan == "pro") * (rows.temp > 20) for rows in (source, target)
    )
    return sw.adapt(model, source, target, labeled=(target, new), time="month", source_labels=old)


def mapping_all(convert=lambda rows: rows, **settings):
    return lambda model: sw.adapt(
        model, convert(SOURCE), convert(TARGET), strategy="all", **settings
    )


def weighted_classifier(_):
    model = sw.FeatureAbsenceClassifier(absence_rates={"temp": 0.3}, class_weight={"pro": 2.0})
    return model.fit(SOURCE[["temp", "load"]], SOURCE.plan)


class Case(NamedTuple):
    fit: Callable
    model: object = None
    rows: object = ROWS


def in_float32(rows):
    return rows.assign(temp=(rows.temp / 1.07).astype("float32"))


def at_another_site(rows):
    site = rows.assign(temp=rows.temp.mask(rows.index % 4 == 0, -999), plan=rows.plan.str[:2])
    return site.assign(plan=site.plan.mask(rows.index % 5 == 0)).rename(columns={"temp": "F"})


def with_declared_repairs(model):
    def tiered(rows):
        return rows.assign(
            plan=np.array(PLANS)[np.digitize(rows.load, [4.5, 5.5])], temp=rows.temp.round()
        )

    repairs = {
        "temp": [From("F"), Missing(-999), Convert(1 / 1.8, -32 / 1.8, whole=True), Fill()],
        "plan": [Recode({"ba": "basic", "pl": "plus", "pr": "pro"}), Fill()],
        "load": Keep(),
    }
    return sw.adapt(model, tiered(SOURCE), at_another_site(TARGET), repairs=repairs)


def with_functions(model):
    repairs = {
        "temp": [Convert(0.5, above=70, below=90, keep=[-1]), Apply("log1p"), Apply("expm1")],
        "load": [*map(Apply, ("exp", "log", "exp10")), Apply("log10", whole=True, keep=[-1])],
    }
    return sw.adapt(model, SOURCE, TARGET, repairs=repairs)


def with_fractions_spared(model):
    cents = Convert(0.01, spare_fractions=[(0, 20)])
    return sw.adapt(model, SOURCE, in_cents(TARGET), repairs={"load": cents})


def in_cents(rows):
    return rows.assign(load=(rows.load * 100).round())


def with_a_suggestion(model):
    return sw.adapt(model, SOURCE, TARGET.assign(plan=None).astype({"plan": SOURCE.plan.dtype}))


def at_sites(rows):
    site = np.array(["north", "south", "west"])[rows.index % 3]
    return rows.assign(site=site, load=rows.load * np.where(site == "north", 100, 1))


def for_many_sites(model):
    target, y = at_sites(TARGET), TARGET.load > TARGET.load.median()
    repairs = {"temp": {"south": Convert(offset=-1)}}
    return sw.adapt(model, SOURCE, target, by="site", labeled=(target, y), repairs=repairs)


def with_points(rows):
    return rows.assign(points=(600 - 20 * margin(rows)).round())


def of_a_vendors_points(model):
    target = with_points(TARGET)
    return sw.adapt(model, None, target, labeled=(target, TARGET.load > TARGET.load.median()))


def marked(rows):
    return rows.assign(temp=rows.temp.mask(rows.plan == "plus", -999))


def imputing():
    """A real pipeline, with weights that no solver's version can change."""
    model = make_pipeline(SimpleImputer(missing_values=-999), LinearRegression())
    model.fit(marked(SOURCE)[["temp", "load"]], SOURCE.load)
    model[-1].coef_, model[-1].intercept_ = np.array([0.5, 2.0]), 1.0
    return model


def two_outputs():
    ports = [helper.make_tensor_value_info(n, TensorProto.DOUBLE, [None, 2]) for n in "Xab"]
    nodes = [helper.make_node("Neg", ["X"], ["a"]), helper.make_node("Abs", ["X"], ["b"])]
    graph = helper.make_graph(nodes, "two outputs", ports[:1], ports[1:])
    proto = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)], ir_version=9)
    return onnxruntime.InferenceSession(proto.SerializeToString())


def in_both_forms(broken):
    return pd.concat([broken(SOURCE[:6]), SOURCE[6:12]])


def with_spared_cells(model):
    return sw.adapt(model, SOURCE, table(400, 5).eval("load = load * 1000"))


def swapped(rows):
    return rows.assign(temp=rows.load, load=rows.temp)


def with_a_spared_swap(model):
    spare = [("temp", 9.0, 40.0)]
    repairs = {"temp": From("load", spare=spare), "load": From("temp", spare=spare)}
    return sw.adapt(model, SOURCE, swapped(table(150, 5)), repairs=repairs)


def with_declared_spares(model):
    target = table(150, 5).eval("temp = temp ** 3").eval("load = exp(load + 5)")
    repairs = {
        "temp": Transport(spare=[(10, 20)]),
        "load": [Apply("log", spare=[(0, 5)]), Convert(offset=-5, spare=[(0, 4)])],
    }
    return sw.adapt(model, SOURCE, target, repairs=repairs)


def with_powers_and_given_fills(model):
    repairs = {
        "temp": [Apply("square"), Apply("sqrt"), Apply("reciprocal"), Convert(400), Fill(20)],
        "plan": [Relabel({"pro": "plus"}), Fill("basic")],
    }
    return sw.adapt(model, SOURCE, table(150, 5), repairs=repairs, force=True)


def as_published(rows):
    texts = rows.temp.map("{:.1f} °F".format).str.replace(".", ",").mask(rows.index == 31, "faulty")
    is_late = rows.index % 2 == 0
    return pd.DataFrame(
        {"T": texts.mask(is_late), "T2": texts.where(is_late), "load": 100 - rows.load * 10}
    )


def with_texts_and_curves(model):
    repairs = {
        "temp": [From("T", "T2"), Parse(), Convert(1 / 1.8, -32 / 1.8), Fill(20)],
        "load": Interpolate([(0, 10), (100, 0)], whole=True),
        "plan": [From("load"), Cut([45, 55], PLANS)],
    }
    return sw.adapt(model, SOURCE, as_published(TARGET), repairs=repairs, force=True)


def in_text(rows):
    return rows.assign(load=rows.load.map("${:.2f}".format))


def from_pairs(model):
    new = in_text(SOURCE.eval("temp = temp * 1.8 + 32"))
    return sw.adapt(model, SOURCE, new, paired=(SOURCE[:40], new.iloc[[70, 80, *range(2, 40)]]))


def in_whole_degrees(rows):
    return rows.assign(temp=rows.temp.map("{:.0f} °C".format))


def with_whole_texts(model):
    return sw.adapt(model, SOURCE, in_whole_degrees(table(150, 5)))


def with_a_named_label(model):
    rows = table(400, 2).eval("hot = temp + 4 * load > 46").eval("temp = temp * 1.8 + 32")
    return sw.adapt(model, SOURCE, rows, labeled=(rows, "hot"), metric="roc_auc")


def with_a_capped_column(model):
    return sw.adapt(model, SOURCE, table(150, 5).eval("temp = temp.clip(0, 18)"))


def with_an_unknown_factor(model):
    return sw.adapt(model, SOURCE, table(400, 5).eval("load = load * 37.3 + 900"))


def strict_amount(rows):
    if ((rows.temp > 22) & (rows.load < 4.5)).any():
        raise ValueError("A warm machine is never idle.")
    return amount(rows)


def for_a_strict_quantile(model):
    source = SOURCE.query("temp <= 22 or load >= 4.5")
    return sw.adapt(model, source, source, metric="neg_pinball_loss_0.9", task="regression")


BLOCK = {"plan": [f"plan_{plan}" for plan in PLANS]}
CASES = {
    "types": Case(
        mapping_all(
            every_type, columns=["temp", "int8", "float32", "flag", "rank", "zoned", "wait"]
        ),
        chance,
        every_type(ROWS),
    ),
    "spellings": Case(fitted_on_a_file, chance, ROWS.assign(plan=ROWS.plan.str.upper())),
    "amounts": Case(corrected_amounts, amount, ROWS.eval("temp = temp - 50")),
    "views": Case(corrected_by_a_view, wavy, ROWS.eval("temp = temp - 50")),
    "threshold": Case(mapping_all(pos_label="fraud", positive_share=0.3), Cautious()),
    "overruled": Case(mapping_all(inputs_only=True, unseen="error"), Overruled()),
    "margins": Case(
        mapping_all(task="binary", align_scores=True, tails="linear", unseen="missing"),
        margin,
        WITH_NEW_LEVEL,
    ),
    "grades": Case(
        mapping_all(classes=["low", "mid", "high"], p=2, unseen="most_frequent"),
        grades,
        WITH_NEW_LEVEL,
    ),
    "votes": Case(mapping_all(), lambda rows: margin(rows) > 0),
    "labels": Case(mapping_all(), lambda rows: np.c_[chance(rows), chance(rows) ** 2]),
    "blocks": Case(
        mapping_all(one_hot, blocks=BLOCK, block_output="mean"),
        lambda rows: summed(rows.to_numpy()),
        one_hot(ROWS),
    ),
    "array": Case(mapping_all(numbers), Named(), ROWS[["load", "temp"]]),
    "sparse": Case(
        mapping_all(lambda r: scipy.sparse.csr_matrix(numbers(r))), summed, numbers(ROWS)
    ),
    "polars": Case(mapping_all(pl.from_pandas), lambda rows: chance(rows.to_pandas())),
    "arrow": Case(mapping_all(pa.table), lambda rows: chance(rows.to_pandas())),
    "classifier": Case(weighted_classifier),
    "given_threshold": Case(mapping_all(threshold=0.6, columns="numeric"), Cautious()),
    "percentages": Case(fitted_on_percentages, chance),
    "float32": Case(mapping_all(in_float32), chance, in_float32(ROWS)),
    "declared": Case(with_declared_repairs, chance, at_another_site(ROWS)),
    "functions": Case(with_functions, chance),
    "suggestion": Case(with_a_suggestion, chance),
    "trees_over_time": Case(with_trees_over_time, amount),
    "sites": Case(for_many_sites, chance, at_sites(ROWS)),
    "score_column": Case(of_a_vendors_points, sw.ScoreColumn("points"), with_points(ROWS)),
    "marker": Case(mapping_all(marked), imputing(), marked(ROWS)),
    "stamped": Case(with_a_suggestion, chance),
    "stamped_in_a_note": Case(mapping_all(), chance),
    "spared_fractions": Case(with_fractions_spared, chance, in_both_forms(in_cents)),
    "spared": Case(
        with_spared_cells, chance, in_both_forms(lambda r: r.eval("load = load * 1000"))
    ),
    "spared_swap": Case(with_a_spared_swap, chance, in_both_forms(swapped)),
    "spared_declared": Case(with_declared_spares, chance, SOURCE[:12]),
    "quantile": Case(for_a_strict_quantile, strict_amount, SOURCE[:12].eval("load = load + 3")),
    "powers": Case(with_powers_and_given_fills, chance, WITH_NEW_LEVEL),
    "published": Case(with_texts_and_curves, chance, as_published(ROWS)),
    "paired": Case(from_pairs, chance, in_text(ROWS)),
    "whole_texts": Case(with_whole_texts, chance, in_whole_degrees(SOURCE[:12])),
    "intervals": Case(corrected_amounts, amount),
    "reviewed": Case(with_a_named_label, chance),
    "troubled": Case(with_a_capped_column, chance),
    "estimated": Case(with_an_unknown_factor, chance),
    "batched": Case(mapping_all(batch_size=5), chance),
    "named_output": Case(mapping_all(numbers, output_name="a"), two_outputs(), numbers(ROWS)),
}


def answers(loaded, rows):
    """Everything that a saved adapter or classifier is used for, as lists."""
    methods = ("predict", "predict_proba", "decision_function")
    # Some cases' rows lie where the source's do, to reach beyond the fitted range.
    options = {"force": True} if isinstance(loaded, sw.Adapter) else {}
    found = {m: getattr(loaded, m)(rows, **options).tolist() for m in methods if hasattr(loaded, m)}
    if isinstance(loaded, sw.Adapter):
        for name, cells in pd.DataFrame(loaded.transform(rows, **options)).items():
            is_number = cells.dtype.kind in "fiu"
            found[f"transform {name}"] = (cells if is_number else cells.map(repr)).tolist()
    return found


def write_new_fixtures():
    for name, case in CASES.items():
        if any(FIXTURES.glob(f"format_*/cases/{name}.json")):
            continue
        with tempfile.TemporaryDirectory() as scratch, warnings.catch_warnings(action="ignore"):
            case.fit(case.model).save(saved := Path(scratch) / "saved.json")
            found = answers(sw.load(saved, model=case.model), case.rows)
            text = saved.read_text()
        folder = FIXTURES / f"format_{json.loads(text)['version']}" / "cases"
        folder.mkdir(parents=True, exist_ok=True)
        (folder / f"{name}.json").write_text(text)
        (folder / f"{name}.answers").write_text(json.dumps(found) + "\n")


if __name__ == "__main__":
    write_new_fixtures()

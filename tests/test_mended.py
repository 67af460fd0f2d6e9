"""A feed is mended, and its repairs must not break it again."""

import json
import pickle

import duckdb
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import sourceward as sw
from sourceward.repairs import Convert, Fill, Recode
from tests.support import LIBRARIES, outcomes, to_pandas
from tests.test_export_onnx import run

MENDED = r"in the source's form.*`force=True`"


def weather(n, seed, mean=55.0, spread=15.0):
    random = np.random.default_rng(seed)
    temp = random.normal(mean, spread, n).round()
    humid = (60 + (temp - mean) / 2 + random.normal(0, 12, n)).clip(15, 100).round(1)
    pressure = (1015 - (humid - 60) / 4 + random.normal(0, 4, n)).round(1)
    wind = np.exp(random.normal(2.5, 0.4, n) - (pressure - 1015) / 30).round(2)
    gear = random.choice(3, n, p=[0.6, 0.3, 0.1])
    return pd.DataFrame(
        {"temp": temp, "humid": humid, "pressure": pressure, "wind": wind, "gear": gear}
    )


def odds(rows):
    return np.asarray((rows.temp - 55) / 15 + (rows.humid - 60) / 12 + rows.wind / 10 - 1.5)


def model(rows):
    return 1 / (1 + np.exp(-odds(rows).clip(-30, 30)))


def in_celsius(rows):
    return rows.assign(temp=(rows.temp - 32) / 1.8)


SOURCE, CLEAN, LATER = weather(3000, 0), weather(2000, 1), weather(600, 2)
TO_FAHRENHEIT = {"temp": Convert(1.8, 32)}
# Faults that one cell shows.
FAULTS = {
    "a fraction": lambda rows: rows.assign(humid=rows.humid / 100),
    "pascals": lambda rows: rows.assign(pressure=rows.pressure * 100),
    "a sign": lambda rows: rows.assign(humid=-rows.humid),
    "a logarithm": lambda rows: rows.assign(pressure=np.log(rows.pressure)),
    "a swap": lambda rows: rows.assign(humid=rows.pressure, pressure=rows.humid),
}


def half_mended(fault):
    rows = pd.concat([FAULTS[fault](LATER[:300]), LATER[300:]])
    rows.loc[5, ["humid", "pressure"]] = np.nan
    expected = LATER.copy()
    expected.loc[5, ["humid", "pressure"]] = np.nan
    return rows, expected


@pytest.fixture(scope="module", params=FAULTS)
def found(request):
    return request.param, sw.adapt(model, SOURCE, FAULTS[request.param](CLEAN))


def test_sound_cells_are_spared_and_broken_ones_repaired_in_every_path(found, tmp_path):
    fault, adapted = found
    rows, expected = half_mended(fault)
    rows.to_csv(tmp_path / "rows.csv", index=False)
    adapted.transform_file(tmp_path / "rows.csv", tmp_path / "out.parquet")
    in_onnx = run(adapted.to_onnx(), rows)
    results = [
        *(to_pandas(adapted.transform(convert(rows))) for convert in LIBRARIES.values()),
        pd.DataFrame([adapted.transform(row) for row in rows.to_dict("records")]),
        pd.read_parquet(tmp_path / "out.parquet"),
        duckdb.sql(adapted.to_sql("rows")).df(),
        pd.DataFrame({name: in_onnx[f"adapted/{name}"] for name in rows}),
    ]
    for result in results:
        assert_allclose(result[list(rows)].astype(float), expected, rtol=1e-9)


def test_sparing_survives_saving_pickling_and_being_declared(found, tmp_path, cli):
    fault, adapted = found
    target, (rows, expected) = FAULTS[fault](CLEAN), half_mended(fault)
    adapted.save("a.json")
    SOURCE.to_csv("s.csv", index=False)
    target.to_csv("t.csv", index=False)
    cli("fit --source s.csv --target t.csv -o b.json --suggest r.toml")
    for again in (
        sw.load("a.json"),
        pickle.loads(pickle.dumps(adapted)),
        sw.adapt(model, SOURCE, target, repairs=adapted.repairs),
        sw.adapt(model, SOURCE, target, repairs=tmp_path / "r.toml"),
    ):
        assert_allclose(again.transform(rows), expected, rtol=1e-9)


def test_a_repair_that_spares_the_whole_target_may_still_be_declared():
    repairs = sw.adapt(model, SOURCE, FAULTS["pascals"](CLEAN)).repairs
    rows, expected = half_mended("pascals")
    assert_allclose(sw.adapt(model, SOURCE, CLEAN, repairs=repairs).transform(rows), expected)


def test_a_repair_that_spares_every_cell_is_unneeded_and_not_harmful(found):
    result = found[1].check(LATER)
    assert result.status == "changed"
    assert "unneeded_repair" in {alert.kind for alert in result.alerts}


def test_a_few_cells_of_neither_form_do_not_stop_a_batch_that_is_spared():
    adapted = sw.adapt(None, SOURCE, CLEAN.assign(wind=CLEAN.wind * 100))
    rows = LATER.assign(wind=LATER.wind.mask(LATER.index < 8, 120))
    with pytest.warns(sw.SourcewardWarning, match="fit neither form"):
        assert_allclose(adapted.transform(rows).wind[8:], LATER.wind[8:])
    assert adapted.check(rows).status == "harmful"
    with pytest.raises(sw.SourcewardError, match=MENDED):
        adapted.transform(LATER.assign(wind=LATER.wind.mask(LATER.index % 3 == 0, 120)))


def test_cells_that_are_still_broken_are_not_counted_as_spoiled():
    shares = pd.DataFrame({"x": np.random.default_rng(0).beta(2, 5, 4000).round(3) * 100})
    shares.loc[0, "x"] = 0.2
    adapted = sw.adapt(None, shares[:2000], shares[2000:] / 100)
    sound = shares[2000:].query("x > 10")[:500]
    mixed = pd.concat([shares[3000:3500] / 100, sound])
    assert_allclose(adapted.transform(mixed).x, np.r_[shares.x[3000:3500], sound.x])


def test_a_correction_scores_a_row_alike_in_both_forms():
    target, y = FAULTS["a fraction"](CLEAN), outcomes(odds(CLEAN) + np.abs(CLEAN.humid - 60) / 5)
    adapted = sw.adapt(model, SOURCE, target, labeled=(target, y))
    assert "humid" in {term["column"] for term in adapted.summary()["correction"]["terms"]}
    assert_allclose(adapted.predict(LATER), adapted.predict(FAULTS["a fraction"](LATER)))


def test_broken_cells_far_beyond_the_fitted_ones_are_still_repaired():
    adapted = sw.adapt(None, SOURCE, CLEAN.assign(wind=CLEAN.wind * 100))
    wind = np.array([0, 1, 2, 3 * SOURCE.wind.max(), 1e6])
    assert_allclose(adapted.transform(LATER[:5].assign(wind=wind * 100)).wind, wind)


AMOUNTS = np.exp(np.random.default_rng(0).normal(4, 1.3, (3, 2000))).round(2)
AMOUNTS[:, ::3] = 0
AGES = np.random.default_rng(0).normal(45, 12, (3, 2000)).round().clip(18, 85)


@pytest.mark.parametrize(
    ("cells", "fault", "sound"),
    [
        (AMOUNTS, lambda x: -x, [138.52, 5.0]),
        (AMOUNTS, lambda x: x * 100, [138.52, 0.99]),
        (AMOUNTS, lambda x: (x * 100).round(), [138.52, 0.99]),
        (AGES, lambda x: x * 12, [18.0, 45.0, 80.0]),
    ],
    ids=["a sign", "cents", "whole cents", "months"],
)
def test_single_sound_cells_are_spared_near_to_broken_ones(cells, fault, sound, tmp_path):
    source, target = pd.DataFrame({"x": cells[0]}), pd.DataFrame({"x": fault(cells[1])})
    first = sw.adapt(None, source, target)
    rows = pd.DataFrame({"x": np.r_[sound, fault(cells[2]), np.nan]})
    expected = np.r_[sound, cells[2], np.nan]
    first.save(tmp_path / "a.json")
    declared = sw.adapt(None, source, target, repairs=first.repairs)
    for adapted in (first, sw.load(tmp_path / "a.json"), declared):
        assert_allclose(adapted.transform(rows).x, expected)
        assert_allclose([adapted.transform({"x": x})["x"] for x in rows.x[:9]], expected[:9])
        assert_allclose(duckdb.sql(adapted.to_sql("rows")).df().x, expected)
        assert_allclose(run(adapted.to_onnx(), rows)["adapted/x"], expected)


def test_a_file_from_before_cells_were_spared_spares_them(tmp_path):
    from tests.test_saving import edited

    def as_version_2(envelope):
        line = {"type": "numbers", "knots": [0.0], "images": [0.0], "tail_slope": 100.0}
        envelope["version"] = 2
        envelope["content"]["plan"]["row_steps"] = [
            {"step": "map_numbers", "column": "humid", "map": line}
        ]
        for column in envelope["content"]["findings"]["columns"]:
            column["target"] = column.pop("arriving", column["target"])

    sw.adapt(None, SOURCE, FAULTS["a fraction"](CLEAN)).save(path := tmp_path / "a.json")
    rows, expected = half_mended("a fraction")
    assert_allclose(sw.load(edited(path, as_version_2)).transform(rows), expected)


@pytest.mark.parametrize(
    ("repairs", "places"), [(None, 1), (None, 9), (TO_FAHRENHEIT, 0), (TO_FAHRENHEIT, 9)], ids=str
)
def test_a_batch_that_proves_the_feed_mended_is_refused(repairs, places):
    target = in_celsius(CLEAN).round({"temp": places})
    adapted = sw.adapt(model, SOURCE, target, repairs=repairs)
    twice = adapted.transform(in_celsius(LATER).round({"temp": places}))
    for rows in (LATER, LATER[:60], twice):
        for serve in (adapted.predict, adapted.predict_proba, adapted.transform):
            with pytest.raises(sw.SourcewardError, match=MENDED):
                serve(rows)
        assert adapted.check(rows).status == "harmful"
    assert adapted.check(sw.profile(LATER)).status == "harmful"
    with pytest.raises(sw.SourcewardError, match=MENDED):
        list(adapted.predict(iter([in_celsius(LATER), LATER])))
    assert_allclose(adapted.transform(LATER, force=True).temp, LATER.temp * 1.8 + 32, atol=3)


@pytest.mark.parametrize(("n_broken", "n_mended"), [(5000, 600), (500, 500), (100, 100)])
def test_a_feed_that_is_mended_within_a_batch_is_refused(n_broken, n_mended):
    adapted = sw.adapt(None, SOURCE, in_celsius(CLEAN))
    with pytest.raises(sw.SourcewardError, match=MENDED):
        adapted.transform(pd.concat([in_celsius(weather(n_broken, 3)), LATER[:n_mended]]))


def test_the_shell_refuses_a_mended_file_and_leaves_no_output(cli, tmp_path):
    sw.adapt(model, SOURCE, in_celsius(CLEAN)).save("a.json")
    LATER.to_csv("rows.csv", index=False)
    for command in ("apply", "predict --model tests.test_mended:model"):
        assert "--force" in cli(f"{command} a.json rows.csv -o out.csv", expect=2)
        assert not (tmp_path / "out.csv").exists()
        cli(f"{command} a.json rows.csv -o out.csv --force")
        (tmp_path / "out.csv").unlink()
    assert json.loads(cli("check a.json rows.csv --json", expect=3))["status"] == "harmful"


@pytest.mark.parametrize("places", [0, 1, 9])
@pytest.mark.parametrize("fitted_in", [25, 50, 80])
def test_broken_batches_of_any_season_and_size_are_served(places, fitted_in):
    source, target = weather(1000, 0, fitted_in, 8), weather(1000, 1, fitted_in, 8)
    adapted = sw.adapt(
        None, source, in_celsius(target).round({"temp": places}), repairs=TO_FAHRENHEIT
    )
    for seed, mean in enumerate(range(0, 101, 10)):
        rows = in_celsius(weather(400, seed, mean, 8)).round({"temp": places})
        for size in (1, 10, 30, 400):
            assert_allclose(adapted.transform(rows[:size]).temp, rows.temp[:size] * 1.8 + 32)
        assert adapted.check(rows).status != "harmful"


@pytest.mark.parametrize("categorical", [None, ["gear"]])
@pytest.mark.parametrize(
    "codes", [{0: 1, 1: 2, 2: 3}, {0: 2, 1: 0, 2: 1}], ids=["from 1", "turned"]
)
def test_codes_that_are_mended_are_refused(codes, categorical):
    target, later = (rows.assign(gear=rows.gear.map(codes)) for rows in (CLEAN, LATER))
    repairs = {"gear": Recode({new: old for old, new in codes.items()})}
    adapted = sw.adapt(None, SOURCE, target, repairs=repairs, categorical=categorical)
    assert adapted.transform(later).gear.tolist() == LATER.gear.tolist()
    with pytest.raises(sw.SourcewardError, match=MENDED):
        adapted.transform(LATER)


def test_broken_rows_that_are_sorted_or_filtered_by_a_flag_are_served():
    source = pd.DataFrame({"flag": (np.arange(2000) % 10 == 0).astype(int)})
    adapted = sw.adapt(None, source, 1 - source, repairs={"flag": Recode({0: 1, 1: 0})})
    ordered = (1 - source).sort_values("flag")
    for rows in (ordered[:200], ordered[:220]):
        assert adapted.transform(rows).flag.tolist() == (1 - rows.flag).tolist()


def test_levels_with_their_old_names_back_come_to_no_harm():
    source, clean = (rows.assign(gear=rows.gear.map("gear {}".format)) for rows in (SOURCE, CLEAN))
    adapted = sw.adapt(None, source, clean.assign(gear=clean.gear.str.upper()))
    pd.testing.assert_frame_equal(adapted.transform(clean), clean)
    assert adapted.check(clean).status == "ok"


def test_one_site_that_is_mended_is_named():
    def at_sites(rows, broken):
        rows = rows.assign(site=np.array(["north", "south", "west"])[rows.index % 3])
        return rows.mask(rows.site.isin(broken), in_celsius(rows))

    adapted = sw.adapt(model, SOURCE, at_sites(CLEAN, ["north", "south"]), by="site")
    assert_allclose(adapted.predict(at_sites(LATER, ["north", "south"])), model(LATER))
    with pytest.raises(sw.SourcewardError, match="source's form at site 'south'"):
        adapted.predict(at_sites(LATER, ["north"]))
    alerts = adapted.check(at_sites(LATER, ["north"])).alerts
    assert [a.site for a in alerts if a.kind == "fixed_upstream"] == ["south"]


def test_a_column_that_is_back_is_not_overwritten():
    adapted = sw.adapt(model, SOURCE, CLEAN.drop(columns="wind"), repairs={"wind": Fill()})
    filled = adapted.predict(LATER.drop(columns="wind"))
    assert_allclose(adapted.predict(LATER.assign(wind=np.nan)), filled)
    for rows in (LATER, LATER.iloc[0].to_dict()):
        with pytest.raises(sw.SourcewardError, match="'wind' was absent in fitting"):
            adapted.predict(rows)
    assert_allclose(adapted.predict(LATER, force=True), filled)


def test_a_declared_repair_of_a_sound_column_is_refused_in_fitting():
    stale = sw.adapt(model, SOURCE, in_celsius(CLEAN)).repairs
    with pytest.raises(sw.SourcewardError, match=r"'temp' is in the source's form.*drop that"):
        sw.adapt(model, SOURCE, CLEAN, repairs=stale)
    forced = sw.adapt(model, SOURCE, CLEAN, repairs=stale, force=True)
    assert_allclose(forced.transform(LATER).temp, LATER.temp * 1.8 + 32, atol=0.5)


def test_labelled_rows_from_before_the_break_judge_and_teach_nothing():
    target, y = in_celsius(CLEAN), outcomes(odds(LATER))
    with pytest.warns(sw.SourcewardWarning, match="other units.*labels were not used"):
        adapted = sw.adapt(model, SOURCE, target, labeled=(LATER, y))
    assert not adapted.changes_output
    with pytest.warns(sw.SourcewardWarning, match="from before the feed broke"):
        result = adapted.evaluate(LATER, y, metric="neg_log_loss")
    assert (result.status, result.overall.gain) == ("mismatched", None)
    assert result.to_dict()["overall"]["status"] == "mismatched"
    with pytest.warns(sw.SourcewardWarning, match="from before the feed broke"):
        mixed = adapted.evaluate(pd.concat([in_celsius(LATER[:400]), LATER[400:]]), y)
    assert mixed.status == "mismatched"
    assert adapted.evaluate(LATER, y, metric="neg_log_loss", force=True).status == "worse"
    assert adapted.evaluate(in_celsius(LATER), y, metric="neg_log_loss").status == "better"

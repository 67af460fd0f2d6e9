"""One adapter for many sites: its repairs, its fallback, and every way of serving it."""

import json
import pickle
from pathlib import Path

import duckdb
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import sourceward as sw
from sourceward.repairs import Convert, Fill, From, Keep, Recode, Transport
from tests.feeds import SOURCE
from tests.site_cases import SIZES, branches, risk, true_logits
from tests.support import to_pandas
from tests.test_export_onnx import run

_, TARGET = branches(1)
SOUND, LATER = branches(2)
WHOLE = LATER.score != -999


def fit(target=TARGET, source=SOURCE, model=risk, **options):
    return sw.adapt(model, source, target, by="site", **options)


def in_percent(sizes, broken):
    return branches(1, sizes, dict.fromkeys(broken, lambda rows: {"used": rows.used * 100}))


def assert_same_rows(found, expected):
    pd.testing.assert_frame_equal(found[list(SOURCE)], expected[list(SOURCE)], check_dtype=False)


@pytest.fixture(scope="module")
def adapted():
    return fit()


def test_each_site_gets_its_own_repairs(adapted, as_library):
    rows = to_pandas(adapted.transform(as_library(LATER)))
    assert_same_rows(rows[WHOLE], SOUND[WHOLE])
    assert rows.site.tolist() == LATER.site.tolist()
    assert np.corrcoef(rows.score[~WHOLE], SOUND.score[~WHOLE])[0, 1] > 0.8
    assert {name: list(sites) for name, sites in adapted.repairs.items()} == {
        "used": ["aix"],
        "job": ["cork"],
        "income": ["cork"],
        "amount": ["cork"],
        "score": ["derby"],
    }


def test_the_model_is_called_once_for_all_sites():
    calls = []
    adapted = fit(model=lambda rows: calls.append(len(rows)) or risk(rows))
    calls.clear()
    assert_allclose(adapted.predict_proba(LATER)[WHOLE, 1], risk(SOUND)[WHOLE])
    assert calls == [len(LATER)]


def test_a_rows_result_does_not_depend_on_its_batch(adapted):
    rows = adapted.transform(LATER)
    for at in LATER.groupby("site").head(3).index:
        assert adapted.transform(LATER.loc[at].to_dict()) == pytest.approx(rows.loc[at].to_dict())
    assert adapted.transform(LATER[:0]).empty


def test_it_is_one_file(adapted, tmp_path):
    adapted.save(tmp_path / "sites.json")
    for again in (sw.load(tmp_path / "sites.json", risk), pickle.loads(pickle.dumps(adapted))):
        assert_array_equal(again.predict_proba(LATER), adapted.predict_proba(LATER))
        assert again.summary() == adapted.summary()


def test_a_stream_is_read_once(adapted):
    batches = (TARGET[at : at + 500] for at in range(0, len(TARGET), 500))
    assert fit(batches).repairs == adapted.repairs


def test_the_repairs_can_be_passed_to_the_next_fit(adapted):
    again = fit(repairs=adapted.repairs)
    assert again.repairs == adapted.repairs
    assert_same_rows(again.transform(LATER)[WHOLE], SOUND[WHOLE])


def test_a_repair_is_declared_for_all_sites_or_for_one():
    repairs = {"age": {None: Convert(offset=1), "bern": Keep()}, "used": {"aix": Keep()}}
    rows = fit(repairs=repairs).transform(LATER)
    assert_array_equal(rows.age, LATER.age + (LATER.site != "bern"))
    assert_array_equal(rows.used, LATER.used)


def test_one_site_may_send_a_column_under_another_name():
    def renamed(rows):
        is_bern = rows.site == "bern"
        return rows.assign(years=rows.age.where(is_bern), age=rows.age.mask(is_bern))

    adapted = fit(renamed(TARGET), repairs={"age": {"bern": From("years")}})
    assert_array_equal(adapted.transform(renamed(LATER)).age, LATER.age)
    assert_array_equal(run(adapted.to_onnx(), renamed(LATER))["adapted/age"], LATER.age)


def test_new_and_missing_sites_get_the_fallback_and_are_counted(adapted):
    others = LATER[LATER.site == "aix"].assign(site=lambda rows: ["faro", None] * (len(rows) // 2))
    with pytest.warns(sw.SourcewardWarning) as caught:
        assert_same_rows(adapted.transform(others), others)
    assert "Site 'faro', in column 'site', is new. Its rows get no repair" in str(caught[0].message)
    assert "Some rows have no 'site'" in str(caught[1].message)
    result = adapted.check(pd.concat([LATER, others]))
    assert [(alert.kind, alert.message[:8]) for alert in result.alerts if not alert.site] == [
        ("new_sites", "450 rows"),
        ("missing_sites", "450 rows"),
    ]


def test_a_new_site_is_compared_with_the_source(adapted):
    broken, sound = (LATER[LATER.site == name].assign(site="faro") for name in ("aix", "bern"))
    assert {(a.column, a.kind) for a in adapted.check(broken).alerts if a.site == "faro"} == {
        ("used", "broken"),
        ("used", "moved"),
        ("used", "out_of_range"),
    }
    assert [alert.kind for alert in adapted.check(sound).alerts] == ["new_sites"]
    assert "'faro' were not examined" in adapted.check(broken[:20]).notes[0]


def test_a_new_sites_scores_are_no_alert_where_the_source_has_none():
    rows = SOUND.assign(vendor=risk(SOUND))
    result = fit(rows, model=sw.ScoreColumn("vendor")).check(rows.assign(site="faro"))
    assert [alert.kind for alert in result.alerts] == ["new_sites"]


def test_a_sites_notes_are_the_adapters_too():
    adapted = fit(repairs={"score": {"bern": Convert(0.01)}}, force=True)
    (note,) = adapted.notes
    assert note.startswith("At 'bern': The declared repair of 'score' moves it away")
    assert "1 site needs a look" in str(adapted)


def test_thresholds_are_matched_on_the_rows_since_a_sites_break():
    sound, _ = branches(1, {"aix": 1500, "bern": 1500}, {})
    sound["month"] = sound.index % 6
    was_broken = (sound.site == "aix") & (sound.month < 4)
    rows = sound.assign(used=sound.used.mask(was_broken, sound.used * 100))
    y = np.random.default_rng(0).logistic(size=len(rows)) < true_logits(sound) - 1
    adapted = fit(rows, time="month", labeled=(rows, y))
    assert any("At 'aix': Column 'used' changed abruptly at month 4" in n for n in adapted.notes)
    assert adapted.changes_output
    flagged = adapted.predict_proba(sound)[:, 1] > adapted.matching_threshold(0.9)
    assert flagged.mean() == pytest.approx(np.mean(risk(sound) > 0.9), abs=0.02)


def test_a_repair_that_every_site_needs_is_the_fallback():
    sound, target = in_percent(sizes := {"aix": 500, "bern": 500}, sizes)
    adapted = fit(target)
    assert adapted.repairs == {"used": [Convert(0.01)]}
    with pytest.warns(sw.SourcewardWarning, match="only the repairs of 'used'"):
        assert_allclose(adapted.transform(target.assign(site="faro")).used, sound.used)


def test_a_small_site_gets_a_repair_only_if_a_larger_one_has_it():
    sizes = {"aix": 500, "bern": 500, "essen": 30}
    alone = fit(in_percent(sizes, ["essen"])[1])
    assert (alone.repairs, alone.suggestions) == ({}, {"used": {"essen": [Convert(0.01)]}})
    assert "too few rows" in alone.reasons["used"]
    assert list(fit(in_percent(sizes, ["aix", "essen"])[1]).repairs["used"]) == ["aix", "essen"]


MANY = dict.fromkeys("abcdefghijkl", 300)
FAINT_FAULTS = {
    "a rare code": lambda rows: {"score": rows.score.mask(rows.index % 40 == 0, -999)},
    "a few cells in other units": lambda rows: {
        "used": rows.used.mask(rows.index % 20 == 0, rows.used * 1000)
    },
    "a symmetric share reversed": lambda rows: {"used": 1 - rows.used},
    "another grid": lambda rows: {"savings": rows.savings * 100},
}


@pytest.mark.parametrize("fault", FAINT_FAULTS)
def test_one_broken_site_is_not_lost_among_many_that_are_alike(fault):
    _, target = branches(1, MANY, {"e": FAINT_FAULTS[fault]})
    alone, together = sw.adapt(None, SOURCE, target[target.site == "e"]), fit(target)
    assert alone.repairs or alone.suggestions
    assert together.repairs == {name: {"e": chain} for name, chain in alone.repairs.items()}
    assert together.suggestions == {name: {"e": own} for name, own in alone.suggestions.items()}


def test_sites_that_are_alike_are_examined_together():
    sizes = dict.fromkeys("abcdef", 25) | {"g": 500}
    adapted = fit(in_percent(sizes, "abcdef")[1])
    assert adapted.repairs == {"used": {site: [Convert(0.01)] for site in "abcdef"}}
    assert "were examined together" in adapted.summary()["sites"]["each"][0]["notes"][0]


def test_a_column_that_describes_the_site_is_no_fault():
    source = SOURCE.assign(floors=np.arange(len(SOURCE)) % 40, site=SOURCE.index % 3)
    target = branches(1, faults={})[1]
    codes = target.site.map(dict(zip(SIZES, range(5), strict=True)))
    adapted = fit(target.assign(floors=codes * 9, site=codes), source)
    assert (adapted.repairs, adapted.suggestions) == ({}, {})
    assert adapted.reasons["floors"] == "it has one value at each site"


def test_check_names_the_site_that_changed(adapted):
    assert adapted.check(LATER).status == adapted.check(LATER[LATER.site == "aix"]).status == "ok"
    result = adapted.check(LATER.assign(used=SOUND.used))
    assert result.status == "harmful"
    assert {alert.site for alert in result.alerts} == {"aix"}
    assert "used at 'aix'" in str(result)
    assert json.loads(json.dumps(result.to_dict()))["sites"]["bern"]["status"] == "ok"


@pytest.mark.parametrize("strategy", ["auto", "all"])
@pytest.mark.filterwarnings("ignore::sourceward.SourcewardWarning")
def test_sql_and_onnx_equal_transform(strategy):
    adapted = fit(strategy=strategy, inputs_only=True)
    rows = LATER.assign(site=LATER.site.mask(LATER.index % 7 == 0).mask(LATER.index < 9, "faro"))
    expected, connection = adapted.transform(rows), duckdb.connect()
    connection.register("target", rows.assign(id=rows.index))
    found = connection.sql(adapted.to_sql(keep=["id"])).df().set_index("id").sort_index()
    assert_same_rows(found.reset_index(), expected)
    assert found.site.fillna("").tolist() == rows.site.fillna("").tolist()
    graph = run(adapted.to_onnx(), rows)
    assert_same_rows(pd.DataFrame({name: graph[f"adapted/{name}"] for name in SOURCE}), expected)


def test_the_shell_fits_edits_and_serves_sites(cli):
    sizes = {7: 500, 12: 500, 30: 30}
    sound, target = branches(
        1, sizes, {7: lambda r: {"age": r.age * 12}, 30: lambda r: {"used": r.used * 100}}
    )
    SOURCE.to_csv("source.csv", index=False)
    target.to_csv("target.csv", index=False, sep=";", decimal=",")
    command = "fit --source source.csv --target target.csv --by site -o sites.json"
    assert "1 of 3 sites is repaired, but 1 site has a suggested" in cli(
        f"{command} --suggest r.toml"
    )
    Path("edited.toml").write_text(Path("r.toml").read_text().replace("\n# used =", "\nused ="))
    cli(f"{command} --repairs edited.toml")
    cli("apply sites.json target.csv -o out.csv")
    assert_same_rows(pd.read_csv("out.csv"), sound)


def test_the_report_opens_with_the_grid_and_escapes_the_sites():
    adapted = fit(TARGET.replace({"site": {"aix": "<b>aix"}}))
    page = adapted.report()
    assert page.index('class="grid"') < page.index("What was changed")
    assert "<b>aix" not in page
    assert page.count('class="cell adapted"') == 5
    assert str(adapted).startswith("3 of 5 sites are repaired.")


def test_a_column_that_one_site_leaves_empty_is_filled_and_reported():
    adapted = fit(TARGET.assign(score=TARGET.score.mask(TARGET.site == "bern")))
    assert "bern" in adapted.repairs["score"]
    assert "empty in the target" in adapted.report()


def test_a_file_may_spell_its_sites_otherwise_than_the_model(tmp_path):
    source = SOURCE.assign(site=np.resize(list(SIZES), len(SOURCE)))
    target = TARGET.assign(site=TARGET.site.str.upper())
    target.to_csv(tmp_path / "target.csv", index=False)
    adapted = fit(tmp_path / "target.csv", source)
    adapted.transform_file(tmp_path / "target.csv", tmp_path / "out.csv")
    for rows in (adapted.transform(target), pd.read_csv(tmp_path / "out.csv")):
        assert (rows.used.max() <= 1, rows.site.tolist()) == (True, TARGET.site.tolist())


def test_two_spellings_of_a_site_are_pointed_out():
    with pytest.warns(sw.SourcewardWarning, match="'Bern', 'bern' differ only in how"):
        fit(TARGET.assign(site=TARGET.site.mask(TARGET.site == "essen", "Bern")))


def test_a_date_is_transported_at_one_site():
    def dated(rows, year):
        return rows.assign(day=pd.Timestamp(year, 1, 1) + pd.to_timedelta(rows.index % 99, "D"))

    target = dated(TARGET, 2025)
    rows = fit(target, dated(SOURCE, 2020), None, repairs={"day": {"aix": Transport()}}).transform(
        target
    )
    assert_array_equal(rows.day.dt.year, np.where(TARGET.site == "aix", 2020, 2025))


def test_a_column_that_no_site_sends_is_filled():
    adapted = fit(TARGET.drop(columns="rating"), repairs={"rating": Fill()})
    assert (
        np.corrcoef(adapted.transform(LATER.drop(columns="rating")).rating, SOUND.rating)[0, 1]
        > 0.8
    )


def test_sites_that_are_flags_may_arrive_as_words():
    sound, target = in_percent({True: 500, False: 500}, [True])
    rows = fit(target).transform(
        target.assign(site=target.site.map({True: "true", False: "false"}))
    )
    assert_allclose(rows.used, sound.used)


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ({"target": TARGET.drop(columns="site")}, "No column 'site' in the target.*`by=`"),
        ({"target": TARGET.assign(site=TARGET.index)}, "over 1,000 sites"),
        ({"target": TARGET.assign(site=TARGET.index // 5)}, "is in 10 rows"),
        ({"target": TARGET.assign(site=pd.Timestamp(0))}, "use `time=`"),
        ({"target": sw.profile(TARGET)}, "A profile does not tell its sites apart"),
        ({"repairs": {"owner": {"aix": Recode({"yes": 1})}}}, "one Recode for all sites"),
        ({"model": None, "source": SOURCE[["age"]].to_numpy()}, "columns with names"),
    ],
)
def test_what_cannot_be_split_into_sites_is_refused(arguments, words):
    with pytest.raises(sw.SourcewardError, match=words):
        fit(**arguments)


def test_a_misspelt_site_and_a_dict_without_sites_are_pointed_out():
    with pytest.warns(sw.SourcewardWarning, match="declared for site 'Aix'"):
        fit(repairs={"age": {"Aix": Keep()}})
    with pytest.raises(sw.SourcewardError, match="needs `by=`"):
        sw.adapt(risk, SOURCE, TARGET, repairs={"age": {"aix": Keep()}})

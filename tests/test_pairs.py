"""A parallel run teaches each column's origin and repair, and says how well they hold."""

import re

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal

import sourceward as sw
from sourceward.repairs import Apply, Convert, Cut, From, Interpolate, Missing, Parse, Recode
from tests.feeds import CLEAN, SOME, SOURCE, risk

JOBS = {"manual": 30, "clerk": 10, "manager": 20}


def migrated(rows):
    """No name says what a column is."""
    random = np.random.default_rng(0)
    columns = [
        rows.income * 12,
        rows.amount.map("${:,.2f}".format),
        (rows.savings * 100).round(),
        1000 - rows.score,
        rows.used * 100,
        rows.rating.map(dict(enumerate("EDCBA", 1))),
        rows.owner * 40 + random.integers(0, 40, len(rows)),
        2025 - rows.age,
        rows.job.map(JOBS),
        random.normal(size=len(rows)),
    ]
    return pd.DataFrame({f"F{at}": own for at, own in enumerate(columns)}).iloc[:, ::-1]


NEW = migrated(CLEAN)


def pairs(old, new, count, astray=0.1):
    wrong = int(count * astray)
    return old.iloc[[*range(500, 500 + wrong), *range(wrong, count)]], new[:count]


def learned(new, count=40, old=CLEAN, source=SOURCE, **options):
    return sw.adapt(risk, source, new, paired=pairs(old, new, count), **options)


@pytest.fixture(scope="module")
def migration():
    return learned(NEW, 300)


def test_every_column_of_a_migration_is_reproduced(migration):
    assert_frame_equal(migration.transform(NEW)[list(CLEAN)], CLEAN, check_dtype=False)
    assert migration.repairs["age"] == [From("F7"), Convert(-1, 2025, whole=True)]
    assert migration.repairs["owner"] == [From("F6"), Cut([40], [0, 1])]
    assert migration.repairs["amount"] == [From("F1"), Parse()]
    assert not migration.troubled and not migration.suggestions


def test_the_report_counts_held_out_pairs_and_like_answers(migration, tmp_path):
    found = migration.summary()["pairs"]
    assert (found["n_pairs"], found["n_mispaired"], found["same_answers"]) == (300, 30, 1)
    assert {(c["reproduced"], c["tested"]) for c in found["columns"]} == {(270, 270)}
    old, new = pairs(CLEAN, CLEAN, 300)
    assert found["same_in_all_pairs"] == np.mean((risk(old) > 0.5) == (risk(new) > 0.5))
    migration.report(tmp_path / "report.html")
    assert "100% of 270 held-out pairs" in (tmp_path / "report.html").read_text()


@pytest.mark.parametrize("seed", range(4))
def test_twenty_pairs_are_enough_though_two_are_mispaired(seed):
    old = CLEAN.sample(frac=1, random_state=seed)
    rows = learned(NEW.loc[old.index], 20, old).transform(NEW)
    exact = ["income", "amount", "savings", "score", "used", "age"]
    assert_frame_equal(rows[exact], CLEAN[exact], check_dtype=False)
    assert all((rows[name] == CLEAN[name]).mean() > 0.9 for name in ("rating", "owner", "job"))


@pytest.mark.parametrize(
    ("change", "repairs"),
    [
        (lambda x: x * 1.1, [Convert(1 / 1.1)]),
        (lambda x: (x / 0.45359237).round(1), [Convert(0.45359237)]),
        (lambda x: (x - 32) / 1.8, [Convert(1.8, 32)]),
        (lambda x: x * -7.3 + 12, [Convert(-1 / 7.3, 12 / 7.3)]),
        (lambda x: np.log1p(x).round(5), [Apply("expm1")]),
        (lambda x: 2500 / x, [Apply("reciprocal"), Convert(2500)]),
        (np.sqrt, [Apply("square")]),
    ],
)
def test_a_formula_gets_its_exact_constants(change, repairs):
    found = learned(CLEAN.assign(savings=change(CLEAN.savings))).repairs
    assert list(found) == ["savings"]
    assert list(map(type, found["savings"])) == list(map(type, repairs))
    for got, wanted in zip(found["savings"], repairs, strict=True):
        assert getattr(got, "function", None) == getattr(wanted, "function", None)
        for part in ("scale", "offset"):
            assert getattr(got, part, 0) == pytest.approx(getattr(wanted, part, 0), rel=1e-12)


def test_a_missing_code_is_learned():
    old = CLEAN.assign(age=CLEAN.age.mask(SOME))
    assert learned(old.fillna(99), old=old).repairs == {"age": [Missing(99)]}


def test_codes_that_keep_their_names_and_change_their_meaning_are_learned():
    adapted = learned(CLEAN.assign(job=CLEAN.job.replace({"manual": "clerk", "clerk": "manual"})))
    assert adapted.repairs == {"job": [Recode({"manual": "clerk", "clerk": "manual"})]}


def test_a_curve_that_no_formula_fits_is_followed():
    new = CLEAN.assign(score=(100 / (1 + np.exp((CLEAN.score - 640) / 45))).round(2))
    adapted = learned(new, 200)
    assert [type(repair) for repair in adapted.repairs["score"]] == [Interpolate]
    assert np.abs(adapted.transform(new).score - CLEAN.score).mean() < 0.5


def test_a_value_that_is_kept_in_either_of_two_columns_is_joined():
    new = CLEAN.assign(savings=CLEAN.savings.mask(SOME), other=CLEAN.savings.where(SOME))
    assert learned(new).repairs == {"savings": [From("savings", "other")]}


def test_sound_pairs_undo_nothing_though_the_population_is_far():
    far = CLEAN.assign(income=CLEAN.income * 100)
    assert learned(far, old=far).repairs == {}


def test_the_distributions_settle_a_level_that_no_pair_shows():
    order = np.argsort(CLEAN.job == "manager", kind="stable")
    adapted = sw.adapt(risk, SOURCE, NEW, paired=(CLEAN.iloc[order[:40]], NEW.iloc[order[:40]]))
    assert "no pair shows '20'" in adapted.reasons["job"]
    assert adapted.transform(NEW).job.tolist() == CLEAN.job.tolist()


def test_a_column_that_no_repair_reproduces_is_named():
    new = CLEAN.assign(score=np.random.default_rng(0).permutation(CLEAN.score))
    adapted = learned(new, 100)
    assert (adapted.troubled, adapted.repairs) == (["score"], {})
    found = adapted.summary()["pairs"]
    expected = np.mean((risk(CLEAN[10:100]) > 0.5) == (risk(new[10:100]) > 0.5))
    assert found["same_answers"] == pytest.approx(expected, abs=0.02)
    assert "before you sign off" in str(adapted.summary())


def test_a_relative_is_only_proposed_for_a_column_that_does_not_arrive():
    with pytest.raises(sw.SourcewardError, match="How to read 'score'"):
        learned(CLEAN.drop(columns="score"), 200)


def test_a_proposal_can_be_accepted_though_two_columns_are_taken_from_one():
    source, old = (rows.assign(twin=rows.score) for rows in (SOURCE, CLEAN))
    new = CLEAN.rename(columns={"score": "F"})
    repairs = learned(new, old=old, source=source).repairs
    assert repairs == {"score": [From("F")], "twin": [From("F")]}
    rows = sw.adapt(None, source, new, repairs=repairs).transform(new)
    assert rows.twin.tolist() == rows.score.tolist() == CLEAN.score.tolist()


def test_the_pairs_test_declared_repairs_too():
    adapted = learned(CLEAN.assign(score=CLEAN.score * 2), repairs={"score": Convert(0.51)})
    assert adapted.troubled == ["score"]
    assert "only 0 of 36 pairs" in adapted.reasons["score"]


def test_learned_repairs_serve_the_next_fit_without_pairs(migration):
    again = sw.adapt(risk, SOURCE, NEW, repairs=migration.repairs)
    assert_allclose(again.predict(NEW), risk(CLEAN))


def test_no_pair_is_saved(tmp_path):
    """The pairs hold values that neither domain does."""
    random = np.random.default_rng(0)
    old = CLEAN[:60].assign(savings=CLEAN.savings[:60] + random.random(60).round(6))
    old.loc[7, "job"] = "Secret agent"

    def change(rows):
        return rows.assign(savings=np.arcsinh(rows.savings / 500), job=rows.job.str[::-1])

    adapted = sw.adapt(risk, SOURCE, change(CLEAN), paired=(old, change(old)))
    adapted.save(tmp_path / "a.json")
    adapted.report(tmp_path / "a.html")
    text = "".join(path.read_text() for path in tmp_path.iterdir()) + adapted.to_sql()
    assert "Secret" not in text and "terceS" not in text
    saved = np.array(re.findall(r"\d+\.\d{4,}", text), float)
    assert not np.isclose(saved[:, None], old.savings.to_numpy(), 1e-9, 0).any()


@pytest.mark.parametrize(
    ("paired", "message"),
    [
        (CLEAN, "two tables"),
        ((CLEAN[:40], NEW[:30]), "40 old rows and 30 new"),
        ((CLEAN[:5], NEW[:5]), "5 pairs"),
        ((CLEAN[:40], NEW[40:80]), "not seem to be of the same entities"),
        ((CLEAN[:40].drop(columns="age"), NEW[:40]), "'age' in the old rows"),
    ],
)
def test_bad_pairs_are_refused(paired, message):
    with pytest.raises(sw.SourcewardError, match=message):
        sw.adapt(risk, SOURCE, NEW, paired=paired)


def files(old_ids, new_ids):
    CLEAN[:200].assign(id=old_ids).to_csv("old.csv", index=False)
    NEW[:200].assign(ref=new_ids)[::-1].to_csv("new.csv", index=False)
    return "fit --paired old.csv new.csv --key id=ref -o a.json"


def test_two_files_are_joined_by_their_key(cli):
    printed = cli(files(range(200), [f"{at:05}" for at in [*range(195), *range(900, 905)]]))
    assert "5 old rows and 5 new ones have no partner" in printed
    cli("apply a.json new.csv -o out.csv")
    rows = pd.read_csv("out.csv")[::-1].reset_index()
    assert_frame_equal(rows[list(CLEAN)], CLEAN[:200], check_dtype=False)


@pytest.mark.parametrize(
    ("ids", "message"),
    [
        ([7, *range(1, 200)], "key 'ref' repeats: '7'"),
        ([None, *range(1, 200)], "key 'ref' is missing in 1 row"),
        (range(1000, 1200), "only 0 have one"),
    ],
)
def test_bad_keys_get_a_clear_error(cli, ids, message):
    assert message in cli(files(range(200), ids), expect=2)


def test_a_key_may_be_in_another_case(cli):
    assert "reproduced" in cli(files(range(200), range(200)).replace("id=ref", "ID=REF"))


def test_an_absent_key_is_named(cli):
    assert "'id'" in cli(files(range(200), range(200)).replace("id=ref", "id"), expect=2)


def test_counts_that_the_old_system_gave_in_words_are_cut():
    random = np.random.default_rng(0)
    visits = random.poisson(5, 1_000)
    source = pd.DataFrame(
        {"visits": np.where(visits >= 5, "high", "low"), "z": random.random(1_000)}
    )
    target = source.assign(visits=visits)
    adapted = sw.adapt(None, source, target, paired=(source[:30], target[:30]))
    assert adapted.transform(target).visits.tolist() == source.visits.tolist()

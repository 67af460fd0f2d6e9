"""Whatever is found does the same in every path, is told truly, and names nobody."""

import json

import duckdb
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import sourceward as sw
from sourceward.repairs import Recode
from tests.feeds import CLEAN, SOME, SOURCE, repaired

SOMEBODY = 738_291_645


def in_sql(adapted, target):
    connection = duckdb.connect()
    connection.register("target", target)
    return connection.sql(adapted.to_sql()).df()


def shared(adapted, folder):
    adapted.save(path := folder / "a.json")
    return (path.read_text() + json.dumps(adapted.summary())).replace(",", "")


@pytest.mark.parametrize("codes", [{0: 1, 1: 2}, {0: 2, 1: 1}])
def test_flags_that_arrive_as_one_and_two_are_restored(codes):
    source, target = SOURCE.astype({"owner": bool}), CLEAN.assign(owner=CLEAN.owner.map(codes))
    found = sw.adapt(None, source, target)
    adapted = sw.adapt(None, source, target, repairs=found.repairs | found.suggestions)
    for own in {found if found.repairs else adapted, adapted}:
        assert_array_equal(own.transform(target).owner, CLEAN.owner)
        assert_array_equal(in_sql(own, target).owner, CLEAN.owner)


def test_a_recoded_flag_may_arrive_as_a_number():
    repairs = {"owner": Recode({True: False, False: True})}
    target = CLEAN.assign(owner=1 - CLEAN.owner)
    _, rows = repaired(target, SOURCE.astype({"owner": bool}), repairs=repairs)
    assert_array_equal(rows.owner, CLEAN.owner)


@pytest.mark.parametrize("seed", range(12))
def test_a_year_that_has_moved_on_has_a_reason(seed):
    random = np.random.default_rng(seed)
    source, target = (
        rows[["income", "used"]].assign(year=first + random.integers(0, 3, len(rows)))
        for rows, first in ((SOURCE, 2017), (CLEAN, 2018))
    )
    assert sw.adapt(None, source, target).reasons["year"]


def test_spellings_follow_the_cells_of_swapped_columns():
    def with_answers(rows, rich, careful):
        return rows.assign(
            rich=np.where(rows.income > 6000, *rich), careful=np.where(rows.score > 600, *careful)
        )

    source, clean = (with_answers(rows, ("yes", "no"), ("yes", "no")) for rows in (SOURCE, CLEAN))
    target = with_answers(CLEAN, ("YES", "NO"), ("Y", "N"))
    _, rows = repaired(target.assign(rich=target.careful, careful=target.rich), source)
    assert {*rows.rich, *rows.careful} == {"yes", "no"}
    assert (rows.rich == clean.rich).all() == (rows.careful == clean.careful).all()


def test_words_too_rare_to_be_saved_are_missing_in_sql_too():
    target = CLEAN.assign(rating=CLEAN.rating.astype(str).mask(SOME, "bob@example.org"))
    adapted, rows = repaired(target, SOURCE.astype({"rating": "category"}))
    for found in (rows, in_sql(adapted, target)):
        assert_allclose(found.rating.astype(float), CLEAN.rating.mask(SOME))


def test_a_code_that_gets_the_median_says_so():
    source = SOURCE.assign(score=SOURCE.score.mask(SOURCE.index % 10 == 0))
    target = CLEAN.assign(score=CLEAN.score.mask(CLEAN.index % 10 == 1).mask(SOME, -999))
    adapted, rows = repaired(target, source)
    assert f"get the median, {rows.score[SOME].iloc[0]:g}," in adapted.reasons["score"]


def test_a_conversion_does_not_hide_lost_cells():
    adapted, _ = repaired(CLEAN.assign(age=(CLEAN.age * 12).mask(CLEAN.index % 2 == 0)))
    assert adapted.adapted_columns == adapted.troubled == ["age"]


def test_a_level_that_a_renaming_leaves_over_is_named():
    jobs = ("job_" + CLEAN.job).mask(SOME, "job_pilot")
    adapted, rows = repaired(CLEAN.assign(job=jobs))
    assert_array_equal(rows.job[~SOME], CLEAN.job[~SOME])
    assert "'job_pilot'" in adapted.reasons["job"]
    assert "job" in [*adapted.troubled, *adapted.suggestions]


def test_a_blank_is_never_said_to_stand_for_an_address(tmp_path):
    source = SOURCE.replace({"job": {"clerk": "bob@example.org"}})
    adapted, _ = repaired(CLEAN.assign(job=CLEAN.job.mask(CLEAN.job == "clerk")), source)
    assert "bob@" not in shared(adapted, tmp_path)


def test_a_stray_id_is_not_kept_as_a_code(tmp_path):
    source, target = (
        rows.assign(age=(rows.age * factor).mask(rows.index == 3, SOMEBODY))
        for rows, factor in ((SOURCE, 1), (CLEAN, 12))
    )
    assert str(SOMEBODY) not in shared(repaired(target, source)[0], tmp_path)


@pytest.mark.parametrize("somebody", [SOMEBODY, 642_451_526_123_456_789])
def test_an_id_column_that_is_stuck_names_nobody(somebody, tmp_path):
    random = np.random.default_rng(0)
    source, sound = (
        rows.assign(account=random.integers(somebody // 2, somebody * 2, len(rows)))
        for rows in (SOURCE, CLEAN)
    )
    stuck = sound.assign(account=somebody)
    told = shared(sw.adapt(None, source, stuck), tmp_path)
    told += str(sw.adapt(None, source, sound).check(stuck))
    assert str(somebody)[:8] not in told.replace(",", "").replace(".", "")

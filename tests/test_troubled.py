"""A column that is broken past repair is named wherever a reader or a program would look."""

import numpy as np
import pandas as pd
import pytest

import sourceward as sw
from tests.feeds import CLEAN, SOME, SOURCE, loans, repaired, risk

SHUFFLED = np.random.default_rng(0).permutation(len(CLEAN))
LOSSES = {
    "capped": ("income", CLEAN.income.clip(upper=3000), "capped at 3000"),
    "stuck": ("age", CLEAN.age.mask(CLEAN.index % 5 < 2, 51), "51"),
    "misjoined": ("score", CLEAN.score.to_numpy()[SHUFFLED], "wrong rows"),
    "infinite": ("used", CLEAN.used.mask(SOME, np.inf), "infinite"),
    "one infinite": ("savings", CLEAN.savings.mask(CLEAN.index < 3, np.inf), "infinite"),
    "emptied": ("age", np.nan, "empty in the target"),
}


@pytest.mark.parametrize("loss", LOSSES)
def test_it_is_named_and_left_as_it_came(loss, tmp_path):
    name, cells, words = LOSSES[loss]
    adapted = sw.adapt(risk, SOURCE, CLEAN.assign(**{name: cells}))
    assert (adapted.troubled, adapted.adapted_columns) == ([name], [])
    assert words in adapted.reasons[name]
    assert f"{name!r} needs a look" in str(adapted).splitlines()[0]
    assert adapted.summary()["troubled"] == [{"column": name, "reason": adapted.reasons[name]}]
    assert "Broken, with no repair" in adapted.report().split("</section>")[0]
    adapted.save(tmp_path / "a.json")
    assert sw.load(tmp_path / "a.json").troubled == [name]


def test_a_sound_feed_has_none():
    adapted = sw.adapt(risk, SOURCE, CLEAN)
    assert adapted.troubled == []
    assert max(column["broken"] for column in adapted.summary()["columns"]) < 0.1


def test_two_units_that_overlap_are_named():
    adapted, _ = repaired(
        CLEAN.assign(income=CLEAN.income.mask(CLEAN.index % 3 == 0, CLEAN.income * 4))
    )
    assert {*adapted.troubled, *adapted.suggestions, *adapted.adapted_columns} == {"income"}


def test_profiles_show_a_cap():
    target = CLEAN.assign(income=CLEAN.income.clip(upper=3000))
    assert sw.adapt(None, sw.profile(SOURCE), sw.profile(target)).troubled == ["income"]


def test_the_site_is_named_too():
    capped = loans(1500, 5).eval("income = income.clip(0, 3000)")
    target = pd.concat([CLEAN.assign(site="north"), capped.assign(site="south")])
    adapted = sw.adapt(None, SOURCE, target, by="site")
    assert adapted.troubled == ["income"]
    assert "troubled at 'south'" in adapted.reasons["income"]


def test_the_date_from_which_it_was_stuck_is_given():
    rows = loans(3000, 5).assign(month=np.arange(3000) // 300)
    is_late = (rows.month >= 8) & (rows.index % 10 < 8)
    adapted = sw.adapt(None, SOURCE, rows.assign(age=rows.age.mask(is_late, 51)), time="month")
    assert adapted.troubled == ["age"]
    assert any("'age' changed abruptly at month 8" in note for note in adapted.notes)


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"savings": CLEAN.savings * 100}, "multiplied by"),
        ({"income": CLEAN.income.clip(upper=3000)}, "capped at 3000"),
        ({"job": "JOB_" + CLEAN.job}, "renamed"),
    ],
)
def test_check_says_that_a_changed_column_is_broken(change, words):
    alert = sw.adapt(None, SOURCE, loans(2000, 7)).check(CLEAN.assign(**change)).alerts[0]
    assert (alert.column, alert.kind) == (*change, "broken")
    assert words in alert.message


def test_check_does_not_call_another_population_broken():
    result = sw.adapt(None, SOURCE, loans(2000, 7)).check(CLEAN[CLEAN.income > 3000])
    assert result.status == "changed"
    assert "broken" not in {alert.kind for alert in result.alerts}

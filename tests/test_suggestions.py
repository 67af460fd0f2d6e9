"""What is suspected but not sure is shown everywhere, and applied only by a person or by labels."""

import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

import sourceward as sw
from sourceward.repairs import Convert, Keep
from tests.feeds import CLEAN, SOURCE, risk

# The incomes could be in another currency, or these borrowers could be richer.
TARGET = CLEAN.assign(income=(CLEAN.income * 6.7).round())


@pytest.fixture(scope="module")
def adapted():
    return sw.adapt(risk, SOURCE, TARGET)


def test_a_suggestion_is_not_applied(adapted):
    ((repair,),) = adapted.suggestions.values()
    assert isinstance(repair, Convert)
    assert (repair.scale, repair.offset) == (pytest.approx(1 / 6.7, rel=0.05), 0)
    assert adapted.repairs == {}
    assert_array_equal(adapted.predict_proba(TARGET)[:, 1], risk(TARGET))


def test_it_leads_the_text_and_the_report_with_its_numbers(adapted):
    assert str(adapted).startswith("Nothing is adapted, but 1 repair is suggested.")
    assert "Suggested for 'income': Convert(scale=0.1" in str(adapted)
    (entry,) = adapted.summary()["suggestions"]
    assert re.search(r"multiplied by about 6\.\d \(an estimate\): .*\d+% sure", entry["reason"])
    overview = adapted.report().split("</section>")[0]
    assert "Suggested, and not applied" in overview


def test_it_is_saved(adapted, tmp_path):
    adapted.save(tmp_path / "a.json")
    assert sw.load(tmp_path / "a.json").suggestions == adapted.suggestions


def test_passing_it_back_accepts_it_and_keep_dismisses_it(adapted):
    accepted = sw.adapt(risk, SOURCE, TARGET, repairs=adapted.repairs | adapted.suggestions)
    assert (accepted.transform(TARGET).income / CLEAN.income - 1).abs().max() < 0.05
    dismissed = sw.adapt(risk, SOURCE, TARGET, repairs={"income": Keep()})
    assert accepted.suggestions == dismissed.suggestions == {}


def test_the_shell_writes_it_as_a_comment_that_can_be_switched_on(cli):
    SOURCE.to_csv("s.csv", index=False)
    TARGET.to_csv("t.csv", index=False)
    fit = "fit --source s.csv --target t.csv -o a.json"
    assert "Suggested for 'income'" in cli(f"{fit} --suggest r.toml")
    assert "Nothing is adapted" in cli(f"{fit} --repairs r.toml")
    Path("r.toml").write_text(Path("r.toml").read_text().replace("# income = ", "income = "))
    cli(f"{fit} --repairs r.toml")
    cli("apply a.json t.csv -o out.csv")
    assert (pd.read_csv("out.csv").income / CLEAN.income - 1).abs().max() < 0.05


@pytest.mark.parametrize("is_a_fault", [True, False])
def test_labels_apply_a_suggestion_that_wins_and_drop_one_that_loses(is_a_fault):
    y = np.random.default_rng(0).random(len(CLEAN)) < risk(CLEAN if is_a_fault else TARGET)
    adapted = sw.adapt(risk, SOURCE, TARGET, labeled=(TARGET, y), metric="neg_log_loss")
    assert ("income" in adapted.repairs, "income" in adapted.troubled) == (
        is_a_fault,
        not is_a_fault,
    )
    assert "income" not in adapted.suggestions
    assert ("the labels speak against it" in adapted.reasons["income"]) != is_a_fault
    assert "of resamples of the labelled rows" in adapted.reasons["income"]


def test_labels_tell_what_unknown_levels_are():
    """The two are as common as each other, and no other column tells them apart."""
    source, clean = (
        rows.assign(pays=np.where(rows.age % 2, "card", "cash")) for rows in (SOURCE, CLEAN)
    )

    def tip(rows):
        return (rows.score / 100 + 5 * (rows.pays == "card")).to_numpy()

    target = clean.assign(pays=clean.pays.map({"card": "Q", "cash": "P"}))
    y = tip(clean) + np.random.default_rng(0).normal(size=len(clean))
    adapted = sw.adapt(tip, source, target, labeled=(target[:200], y[:200]))
    assert adapted.transform(target).pays.tolist() == clean.pays.tolist()
    assert "the labels tell" in adapted.reasons["pays"]


@pytest.mark.parametrize(
    "change",
    [
        {"income": CLEAN.score.mask(CLEAN.index % 3 > 0)},
        {"income": np.nan},
        {"income": CLEAN.income.mask(CLEAN.index % 3 == 0, CLEAN.index**2 * 1.0 + 1e5)},
    ],
)
@pytest.mark.parametrize("columns", [None, ["age"]])
def test_the_headline_never_passes_over_a_column_that_is_in_trouble(change, columns):
    adapted = sw.adapt(risk, SOURCE, CLEAN.assign(**change), columns=columns)
    assert "Nothing to adapt" not in str(adapted)

"""A declared repair of cells is never added to, and never hides a fault that it leaves."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import sourceward as sw
from sourceward.repairs import Convert, Fill, From, Keep, Missing, Recode
from tests.feeds import CLEAN, SOME, SOURCE, repaired, risk

OUTCOMES = np.random.default_rng(0).random(len(CLEAN)) < risk(CLEAN)


def sent_as(name, cells):
    return CLEAN.drop(columns=name).assign(sent=cells)


@pytest.mark.parametrize(
    ("name", "cells", "declared", "more"),
    [
        ("used", CLEAN.used * 100, [Missing(-1)], [Convert(0.01)]),
        ("score", CLEAN.score.mask(SOME, -999), [Missing(-1)], [Missing(-999), Fill()]),
        (
            "job",
            CLEAN.job.str.upper(),
            [Missing("?")],
            [Recode({j.upper(): j for j in set(CLEAN.job)})],
        ),
    ],
)
def test_a_fault_that_is_left_is_suggested(name, cells, declared, more):
    target, chain = sent_as(name, cells), [From("sent"), *declared]
    adapted, _ = repaired(target, repairs={name: chain})
    assert adapted.repairs == {name: chain}
    assert adapted.suggestions == {name: [*chain, *more]}
    assert "after the declared repairs" in adapted.reasons[name]

    accepted, rows = repaired(target, repairs=adapted.suggestions)
    assert accepted.suggestions == {}
    assert rows[name][~SOME].tolist() == pytest.approx(CLEAN[name][~SOME].tolist())


def test_labels_do_not_apply_it():
    target = sent_as("score", CLEAN.score / 100)
    repairs = {"score": [From("sent"), Missing(-1)]}
    adapted = sw.adapt(risk, SOURCE, target, repairs=repairs, labeled=(target, OUTCOMES))
    assert "score" in adapted.suggestions
    assert_allclose(adapted.transform(target).score, target.sent)


def test_a_kept_column_gets_no_suggestion():
    adapted, _ = repaired(CLEAN.assign(used=CLEAN.used * 100), repairs={"used": Keep()})
    assert (adapted.suggestions, adapted.notes) == ({}, ())


def test_the_grid_that_a_right_conversion_leaves_is_no_fault():
    target = CLEAN.assign(income=(CLEAN.income / 1.13).round())
    adapted, _ = repaired(target, repairs={"income": Convert(1.13)})
    assert (adapted.suggestions, adapted.notes) == ({}, ())
    assert adapted.summary()["verdict"] == "1 of 9 columns is adapted."


def test_a_conversion_the_wrong_way_round_needs_a_look():
    adapted, _ = repaired(CLEAN.assign(score=CLEAN.score * 10), repairs={"score": Convert(10)})
    assert "'score' leaves it far from the source" in adapted.notes[0]
    assert "'score' needs a look" in adapted.summary()["verdict"]


def test_the_baseline_of_a_column_that_is_not_collected_is_stated():
    target = CLEAN.drop(columns="score")
    adapted = sw.adapt(risk, SOURCE, target, repairs={"score": Fill()}, labeled=(target, OUTCOMES))
    for notes in (adapted.notes, adapted.evaluate(target, OUTCOMES).notes):
        assert any("with 'score' left empty" in note for note in notes)

"""Ordinary slips in the labelled rows are handled, or named."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit

import sourceward as sw
from tests.support import outcomes


def odds(rows):
    return (1.5 * (rows.temp - 37) + 0.03 * (rows.pulse - 80) - 1).clip(-25, 25).to_numpy()


def model(rows):
    return expit(odds(rows))


def patients(n, seed):
    random = np.random.default_rng(seed)
    illness = random.normal(size=n)
    columns = {f"other{at}": random.normal(size=n) for at in range(8)}
    temp = (37 + 0.5 * illness + random.normal(0, 0.3, n)).round(1)
    rows = pd.DataFrame({"temp": temp, "pulse": random.normal(80 + 10 * illness, 6), **columns})
    return rows, outcomes(odds(rows), seed + 100)


(SOURCE, Y_SOURCE), (TARGET, Y) = patients(3000, 0), patients(3000, 1)


def in_fahrenheit(rows):
    return rows.assign(temp=rows.temp * 1.8 + 32)


@pytest.mark.parametrize("copies", [2, 5])
def test_copies_teach_nothing_that_the_distinct_rows_do_not(copies):
    for start in range(0, 400, 100):
        at = np.repeat(np.arange(start, start + 100), copies)
        adapted = sw.adapt(model, SOURCE, TARGET, labeled=(TARGET.iloc[at], Y[at]))
        assert not adapted.changes_output
        assert (
            f"{100 * (copies - 1)} of the {100 * copies} labelled rows repeat" in adapted.notes[0]
        )


def test_equal_rows_of_a_table_with_few_kinds_are_no_copies():
    source, target = (
        rows[["temp", "pulse"]].round(-1).assign(temp=rows.temp.round())
        for rows in (SOURCE, TARGET)
    )
    y = (target.pulse < 80).astype(int)
    adapted = sw.adapt(model, source, target, labeled=(target[:500], y[:500]), force=True)
    assert adapted.evidence.interval[0] > 0
    assert not any("repeat" in note for note in adapted.notes)


@pytest.mark.parametrize("task", ["binary", "regression"])
def test_the_label_among_the_columns_is_not_learned_from(task):
    scorer = model if task == "binary" else odds
    y = Y if task == "binary" else odds(TARGET) + 3 * TARGET.other0 + 2 * Y
    target = TARGET.assign(y=y)
    with pytest.warns(sw.SourcewardWarning, match="'y' gives the label away"):
        adapted = sw.adapt(scorer, SOURCE.assign(y=y), target, labeled=(target[:400], y[:400]))
    assert_array_equal(adapted.predict(target), adapted.predict(target.assign(y=0)))


def test_a_row_number_is_not_learned_from():
    at = np.argsort(Y[:400], kind="stable")
    labelled = TARGET.iloc[at].assign(id=np.arange(400) * 7)
    source, target = (rows.assign(id=range(3000)) for rows in (SOURCE, TARGET))
    adapted = sw.adapt(model, source, target, labeled=(labelled, Y[at]))
    assert_allclose(adapted.predict(target), model(target))
    assert any("'id' looks like a row's number" in note for note in adapted.notes)


@pytest.mark.parametrize("converted", ["target", "labelled rows"])
def test_labelled_rows_in_other_units_are_not_used(converted):
    target, labelled = in_fahrenheit(TARGET), TARGET
    if converted != "target":
        target, labelled = labelled, target
    with pytest.warns(sw.SourcewardWarning, match="'temp' holds values that the target does not"):
        adapted = sw.adapt(model, SOURCE, target, labeled=(labelled[:400], Y[:400]))
    assert_allclose(adapted.predict(target), model(TARGET), atol=1e-6)
    assert adapted.evidence.gain is None


def test_labels_of_alerts_alone_claim_no_gain_until_they_are_weighted():
    y = outcomes(odds(TARGET) + 1.5 * TARGET.other0.to_numpy(), 5)
    is_alert = model(TARGET) > 0.6
    with pytest.warns(sw.SourcewardWarning, match="the model's scores, as rows from"):
        adapted = sw.adapt(model, SOURCE, TARGET, labeled=(TARGET[is_alert], y[is_alert]))
    assert adapted.evidence.statement.startswith("The labelled rows are unlike the target")

    audited = is_alert | (np.arange(3000) % 10 == 0)
    weights = np.where(is_alert, 1, 10)[audited]
    labeled = TARGET[audited], y[audited]
    weighted = sw.adapt(model, SOURCE, TARGET, labeled=labeled, sample_weight=weights)
    assert weighted.evidence.statement.startswith("The adapted model is better")
    assert "holds for rows like the labelled ones" in weighted.evidence.statement


def test_a_column_left_out_of_columns_gets_no_term():
    rows = TARGET.assign(other0=TARGET.other0 + Y, other1=TARGET.other1 + 1)
    labeled, kept = (rows[:600], Y[:600]), [name for name in rows if name != "other0"]
    for columns, is_used in ((None, True), (kept, False)):
        adapted = sw.adapt(model, SOURCE, rows, labeled=labeled, columns=columns)
        moved = adapted.predict_proba(rows.assign(other0=0.0)) != adapted.predict_proba(rows)
        assert moved.any() == is_used

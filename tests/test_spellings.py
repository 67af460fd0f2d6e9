"""What reading a target's file forgives, its adapter forgives in every other form of rows."""

import duckdb
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import sourceward as sw
from tests.test_export_onnx import run

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")


@pytest.fixture
def case(domains, tmp_path):
    """Few distinct numbers, so that the draws also depend on the respelled column."""
    source, clean = (
        rows.assign(temp=rows.temp // 8, load=rows.load.round(), age=rows.age // 20)
        for rows in (domains.source, domains.target)
    )
    shouted = clean.assign(plan=clean.plan.str.upper().str.ljust(5))
    clean.to_csv(tmp_path / "clean.csv", index=False)
    shouted.to_csv(tmp_path / "shouted.csv", index=False)
    return source, clean, shouted, tmp_path


@pytest.mark.parametrize("strategy", ["auto", "all", "greedy"])
def test_frames_and_single_rows_score_as_the_clean_file_does(case, domains, strategy):
    source, clean, shouted, folder = case

    def fitted(name, rows):
        labeled = rows[:400], domains.y_target[:400]
        adapted = sw.adapt(domains.model, source, folder / name, labeled=labeled, strategy=strategy)
        adapted.save(folder / "adapter.json")
        return sw.load(folder / "adapter.json", model=domains.model)

    adapted, expected = fitted("shouted.csv", shouted), fitted("clean.csv", clean)
    assert "plan" in adapted.adapted_columns
    assert_allclose(adapted.predict_proba(shouted), expected.predict_proba(clean))
    assert_array_equal(adapted.transform(shouted).plan, expected.transform(clean).plan)
    records = [adapted.transform(row)["plan"] for row in shouted[:50].to_dict("records")]
    assert_array_equal(records, expected.transform(clean[:50]).plan)
    assert adapted.check(shouted).status == "ok"


@pytest.mark.parametrize("strategy", ["auto", "all"])
def test_exports_respell_too(case, strategy):
    source, _, shouted, folder = case
    adapted = sw.adapt(None, source, folder / "shouted.csv", strategy=strategy, inputs_only=True)
    expected = adapted.transform(shouted).plan
    assert set(expected) == {"basic", "plus", "pro"}
    connection = duckdb.connect()
    connection.register("target", shouted.astype({"plan": object}))
    assert_array_equal(connection.sql(adapted.to_sql()).df().plan, expected)
    assert_array_equal(run(adapted.to_onnx(), shouted)["adapted/plan"], expected)


def test_the_reason_shows_the_spelling(case):
    source, _, _, folder = case
    reason = sw.adapt(None, source, folder / "shouted.csv").reasons["plan"]
    assert reason.startswith("levels are spelled differently: 'BASIC' is 'basic'")


def test_a_transport_map_fitted_on_a_file_respells_frames(case):
    source, clean, shouted, folder = case
    found, expected = (
        sw.TransportMap().fit(source, X_target=target).transform(rows)
        for target, rows in ((folder / "shouted.csv", shouted), (clean, clean))
    )
    pd.testing.assert_frame_equal(found, expected)


def test_a_spelling_that_fitting_never_met_is_forgiven_with_a_warning(case):
    source, clean, _, folder = case
    with pytest.warns(sw.SourcewardWarning, match="was read as .* fit again"):
        sw.adapt(None, source, clean).transform_file(folder / "shouted.csv", folder / "out.csv")
    assert_array_equal(pd.read_csv(folder / "out.csv").plan, clean.plan)

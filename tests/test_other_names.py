"""Absent columns are matched to spare ones, and units that are written down are evidence."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal
from scipy import constants

import sourceward as sw
from sourceward._fit.repair.stated_units import header_units, stated
from sourceward.repairs import Convert, Fill, From, Keep
from tests.feeds import CLEAN, SOURCE, repaired, risk

NAMES = {
    "income": "Monthly_Income", "amount": "LOAN AMT", "savings": "savingsBalance",
    "score": "credit_score", "used": "pct_used", "rating": "RatingGrade", "owner": "is_owner",
    "age": "Age (years)", "job": "Job_Type",
}  # fmt: skip
PUBLISHED = CLEAN.rename(columns=NAMES).iloc[:, ::-1].assign(id=CLEAN.index)
LACKING = PUBLISHED.drop(columns="Age (years)")


def origins(repairs):
    return {name: own[0].column for name, own in repairs.items() if isinstance(own[0], From)}


def test_every_column_may_have_another_name(as_library):
    adapted, rows = repaired(as_library(PUBLISHED), as_library(SOURCE))
    assert origins(adapted.repairs) == NAMES
    assert_allclose(rows["income"], CLEAN.income)
    assert "'Monthly_Income', going by its name" in adapted.reasons["income"]


def test_content_alone_can_match_a_column():
    adapted, _ = repaired(CLEAN.rename(columns={"score": "V7", "job": "V3"}))
    assert origins(adapted.repairs) == {"score": "V7", "job": "V3"}


def test_a_close_name_with_the_wrong_content_loses():
    target = CLEAN.rename(columns={"job": "occupation"}).assign(
        job_flag=np.where(CLEAN.age > 30, "Yes", "No")
    )
    assert origins(repaired(target)[0].repairs) == {"job": "occupation"}


@pytest.mark.parametrize(
    ("name", "arriving"),
    [("age", {"birth_year": 2024 - CLEAN.age}), ("owner", {"not_owner": 1 - CLEAN.owner})],
)
def test_a_relative_of_a_column_is_never_served_as_it_stands(name, arriving):
    try:
        rows = repaired(CLEAN.drop(columns=name).assign(**arriving))[1]
    except sw.SourcewardError as refusal:
        assert refusal.reasons[name].startswith("unsure")
    else:
        assert_allclose(rows[name], CLEAN[name], atol=2 * (name == "age"))


def test_a_column_may_be_renamed_and_converted_at_once():
    target = CLEAN.assign(used=CLEAN.used * 100).rename(columns={"used": "share_used"})
    assert_allclose(repaired(target)[1].used, CLEAN.used)


def test_what_is_found_behind_a_declared_from_is_applied():
    target = CLEAN.assign(used=CLEAN.used * 100).rename(columns={"used": "U"})
    adapted, rows = repaired(target, repairs={"used": From("U")})
    assert adapted.repairs["used"] == [From("U"), Convert(0.01)]
    assert_allclose(rows.used, CLEAN.used)
    kept = repaired(target, repairs={"used": [From("U"), Keep()]})[1]
    assert_allclose(kept.used, target.U)


def test_the_label_is_never_taken_for_a_feature():
    target = CLEAN.rename(columns={"owner": "owner_defaults"})
    with pytest.raises(sw.SourcewardError, match="'owner'") as refusal:
        sw.adapt(risk, SOURCE, target, labeled=(target, "owner_defaults"))
    assert refusal.value.suggestions["owner"] == [Fill()]


def test_an_unsure_column_is_refused_once_with_the_whole_proposal():
    with pytest.raises(sw.SourcewardError, match="How to read 'age'") as refusal:
        repaired(LACKING.assign(pct_used=LACKING.pct_used * 100))
    proposal = refusal.value.suggestions
    assert origins(proposal) == {name: own for name, own in NAMES.items() if name != "age"}
    assert proposal["age"] == [Fill()]
    assert all(repr(own) in str(refusal.value) for own in origins(proposal).values())
    rows = repaired(LACKING.assign(pct_used=LACKING.pct_used * 100), repairs=proposal)[1]
    assert_allclose(rows.used, CLEAN.used)


def test_two_columns_that_are_equally_likely_are_not_chosen_between():
    other = CLEAN.age.sample(frac=1, random_state=0).to_numpy()
    target = CLEAN.rename(columns={"age": "age_a"}).assign(age_b=other).sort_index(axis=1)
    with pytest.raises(sw.SourcewardError, match="How to read 'age'"):
        repaired(target)


def test_a_refusal_writes_its_proposal_for_the_next_command(cli):
    SOURCE.to_csv("source.csv", index=False)
    LACKING.to_csv("target.csv", index=False)
    fit = "fit --source source.csv --target target.csv -o a.json"
    assert "--suggest writes to --repairs" in cli(f"{fit} --suggest r.toml", expect=2)
    cli(f"{fit} --repairs r.toml")
    rows = sw.load("a.json").transform(LACKING)[list(CLEAN)]
    assert_frame_equal(rows.drop(columns="age"), CLEAN.drop(columns="age"), check_dtype=False)


@pytest.mark.parametrize(
    ("old", "new", "scale", "offset"),
    [
        ("TemperatureF", "TemperatureC", 1.8, 32),
        ("weight_kg", "wt_lb", constants.pound, 0),
        ("speed (m/s)", "speed (km/h)", constants.kmh, 0),
        ("Distance [Km]", "distance_in_miles", constants.mile / 1000, 0),
        ("pressure_hPa", "Pressure (psi)", constants.psi / 100, 0),
        ("DURATION_SECS", "duration_min", 60, 0),
    ],
)
def test_headers_state_conversions_with_their_true_constants(old, new, scale, offset):
    (way,) = stated(old, new).conversions
    assert_allclose([way.scale, way.offset], [(1 / scale), -offset / scale], atol=1e-12)


@pytest.mark.parametrize(
    "name", ["vitamin_c", "grade_F", "spend_30_days", "cost_per_km", "item(s)", "check_in", "max"]
)
def test_a_header_that_only_seems_to_hold_a_unit_states_none(name):
    assert header_units(name)[0] == ()


def test_stated_units_settle_a_change_that_a_population_could_have_made():
    source, clean = (rows.assign(trip_km=(rows.income / 97).round(1)) for rows in (SOURCE, CLEAN))
    target = CLEAN.assign(trip_miles=(clean.trip_km / 1.609344).round(1))
    adapted, rows = repaired(target, source)
    assert adapted.repairs["trip_km"] == [From("trip_miles"), Convert(1.609344)]
    assert_allclose(rows.trip_km, clean.trip_km, atol=0.1)


def test_a_header_that_lies_about_its_units_is_not_obeyed():
    source, clean = (rows.assign(temp_c=rows.score / 30) for rows in (SOURCE, CLEAN))
    rows = repaired(clean.rename(columns={"temp_c": "temp_f"}), source)[1]
    assert_allclose(rows.temp_c, clean.temp_c)


def test_many_columns_are_matched_as_one_assignment():
    random = np.random.default_rng(0)
    old, new = (pd.DataFrame(random.normal(size=(300, 80))) for _ in range(2))
    source = old.rename(columns="sensor_{}".format)
    target = new.rename(columns="Sensor Reading {}".format).sample(frac=1, axis=1, random_state=0)
    found = origins(repaired(target, source)[0].repairs)
    assert found == {f"sensor_{at}": f"Sensor Reading {at}" for at in range(80)}

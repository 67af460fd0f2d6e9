"""Each ordinary way in which a feed breaks is found, undone and named truly."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import sourceward as sw
from sourceward.repairs import Convert, Fill, Missing, Recode
from tests.feeds import CLEAN, MONEY, SOME, SOURCE, accepted, loans, named, repaired

EXACT = {
    "reversed": ({"score": -CLEAN.score}, "with its sign reversed"),
    "a reversed rating": ({"rating": 6 - CLEAN.rating}, "reversed|about -1|changed in meaning"),
    "log": ({"used": np.log(CLEAN.used)}, "natural logarithm"),
    "log1p": ({"used": np.log1p(CLEAN.used)}, "as log(1 + x)"),
    "log10": ({"amount": np.log10(CLEAN.amount)}, "logarithm to base 10"),
    "a few values, off their grid": ({"rating": CLEAN.rating / 2.54}, "divided by 2.54"),
    "a root": ({"income": np.sqrt(CLEAN.income)}, "as a square root"),
    "a reciprocal": ({"score": 1 / CLEAN.score}, "as 1 divided by"),
    "a blank for a level": ({"job": CLEAN.job.mask(CLEAN.job == "clerk")}, "a blank is 'clerk'"),
    "an affix, in two cases": (
        {"job": ("job_" + CLEAN.job).where(SOME, "JOB_" + CLEAN.job.str.upper())},
        "look renamed",
    ),
    "percent": ({"used": CLEAN.used * 100}, "multiplied by 100"),
    "two units": ({"used": CLEAN.used.mask(SOME, CLEAN.used * 1000)}, "holds two units"),
    "two units, smaller": ({"score": CLEAN.score.mask(SOME, CLEAN.score / 100)}, "two units"),
    "swapped": ({"income": CLEAN.amount, "amount": CLEAN.income}, "looks swapped"),
    "counted from one": ({"owner": CLEAN.owner + 1}, "changed in meaning|1 added"),
    "encoder fitted again": (
        {"job": CLEAN.job.map({"manual": "clerk", "clerk": "manager", "manager": "manual"})},
        "changed in meaning",
    ),
    "renamed, with stragglers": (
        {"job": CLEAN.job.where(CLEAN.index % 50 == 0, CLEAN.job.str[::2])},
        "look renamed",
    ),
}


@pytest.mark.parametrize("fault", EXACT)
def test_a_fault_is_undone_exactly_and_nothing_else_is_named(fault):
    changes, words = EXACT[fault]
    target = CLEAN.assign(**changes)
    adapted, rows = repaired(target)
    assert set(adapted.adapted_columns) == named(adapted) == set(changes)
    assert all(any(w in adapted.reasons[name] for w in words.split("|")) for name in changes)
    again = repaired(target, repairs=adapted.repairs)[1]
    for found in (rows, again):
        pd.testing.assert_frame_equal(found, CLEAN, check_dtype=False, rtol=1e-9)


@pytest.mark.parametrize(
    "change",
    [
        lambda x: (x * -7.3).round(),
        lambda x: ((x - 3500) / 2400).round(3),
        lambda x: (5e6 / x).round(1),
        lambda x: np.log(x) * 12 + 40,
        lambda x: -(x**0.3),
    ],
    ids=["reversed and scaled", "standardised", "a reciprocal", "a curve", "a reversed curve"],
)
def test_a_fault_of_no_known_constants_is_estimated(change):
    adapted, rows = repaired(CLEAN.assign(income=change(CLEAN.income)))
    assert adapted.adapted_columns == ["income"]
    assert "(an estimate)" in adapted.reasons["income"]
    assert (rows.income / CLEAN.income - 1).abs().median() < 0.06
    again = repaired(CLEAN.assign(income=change(CLEAN.income)), repairs=adapted.repairs)[1]
    assert_allclose(again.income, rows.income)


def test_the_rest_of_a_share_is_repaired_or_suggested_exactly():
    adapted = repaired(CLEAN.assign(used=1 - CLEAN.used))[0]
    assert adapted.repairs | adapted.suggestions == {"used": [Convert(-1, 1)]}


def test_a_conversion_is_found_behind_a_new_code():
    adapted, rows = repaired(CLEAN.assign(score=(CLEAN.score * 100).mask(SOME, 0)))
    assert adapted.repairs == {"score": [Missing(0), Convert(0.01, whole=True), Fill()]}
    assert_array_equal(rows.score[~SOME], CLEAN.score[~SOME])


def test_related_columns_in_other_units_do_not_excuse_each_other():
    def weather(rows, seed):
        noise = np.random.default_rng(seed).normal(0, 2, (len(rows), 4))
        degrees = (rows.score.to_numpy()[:, None] - 650) / 3.5 + noise + [52, 60, 68, 45]
        names = ["min_temp", "mean_temp", "max_temp", "dew_point"]
        return rows[MONEY].assign(**dict(zip(names, degrees.T, strict=True))), names

    (source, names), (clean, _) = weather(SOURCE, 0), weather(CLEAN, 1)
    target = clean.assign(**((clean[names] - 32) / 1.8).round())
    adapted, rows = repaired(target, source.round())
    assert set(adapted.adapted_columns) == set(names)
    assert (rows[names] - clean[names]).abs().max().max() < 1.5


def test_two_changes_of_units_are_not_taken_for_a_swap():
    source, clean = (rows.assign(share=(rows.age / 1.1).round(1)) for rows in (SOURCE, CLEAN))
    _, rows = repaired(clean.assign(used=clean.used * 100, share=clean.share / 100), source)
    assert_allclose(rows[["used", "share"]], clean[["used", "share"]])


def test_a_top_code_that_changed_is_given_back():
    source, clean = (rows.assign(score=rows.score.clip(upper=720)) for rows in (SOURCE, CLEAN))
    _, rows = repaired(clean.replace({"score": {720: 9000}}), source)
    assert_array_equal(rows.score, clean.score)


def test_words_for_number_codes_are_paired_and_one_that_has_no_code_is_said_to_be_missing():
    codes = {"manual": 1, "clerk": 2, "manager": 3}
    source = SOURCE.assign(job=pd.Categorical(SOURCE.job.map(codes)))
    is_other = CLEAN.index % 25 == 0
    target = CLEAN.assign(job=CLEAN.job.mask(is_other, "other"))
    adapted, rows = repaired(target, source)
    again = repaired(target, source, repairs=adapted.repairs)[1]
    for found in (rows, again):
        assert_array_equal(found.job.astype(float), CLEAN.job.map(codes).mask(is_other))
    assert "'other'" in adapted.reasons["job"]


def test_shares_alone_never_pair_two_levels():
    def paid(rows, names, share):
        return rows.assign(paid=np.where(rows.index % 100 < share, *names))

    adapted, _ = repaired(paid(CLEAN, ["CASH", "Credit"], 72), paid(SOURCE, ["1", "2"], 64))
    assert (adapted.adapted_columns, list(adapted.suggestions)) == ([], ["paid"])


@pytest.mark.parametrize("code", [-999, -1, 0, 9999, -200])
def test_a_new_missing_code_is_filled_from_the_other_columns(code):
    adapted, rows = repaired(CLEAN.assign(score=CLEAN.score.mask(SOME, code)))
    assert adapted.repairs == {"score": [Missing(code), Fill()]}
    assert_array_equal(rows.score[~SOME], CLEAN.score[~SOME])
    assert (rows.score - CLEAN.score)[SOME].std() < CLEAN.score.std() / 2


def test_a_fill_learns_from_the_targets_own_cells_too():
    """Here the target's scores run higher than the other columns would say in the source."""
    clean = CLEAN.assign(score=CLEAN.score + 30)
    rows = repaired(clean.assign(score=clean.score.mask(SOME, -999)))[1]
    assert -25 < (rows.score - clean.score)[SOME].mean() < 0


def test_a_new_code_for_cells_that_the_source_leaves_missing_is_not_filled():
    source = SOURCE.assign(score=SOURCE.score.mask(SOURCE.index % 4 == 0))
    adapted, rows = repaired(CLEAN.assign(score=CLEAN.score.mask(SOME, -999)), source)
    assert adapted.repairs == {"score": [Missing(-999)]}
    assert_array_equal(rows.score.isna(), SOME)


def test_a_code_that_both_domains_hold_is_kept_out_of_a_conversion():
    source = SOURCE.assign(score=SOURCE.score.mask(SOURCE.index % 4 == 0, -200))
    clean = CLEAN.score.mask(SOME, -200)
    _, rows = repaired(CLEAN.assign(score=clean.where(SOME, clean * 10)), source)
    assert_allclose(rows.score, clean)


@pytest.mark.parametrize(("value", "words"), [(np.nan, "empty in the"), (0.0, "constant in the")])
def test_a_dead_column_is_filled_if_the_others_predict_it_and_else_only_named(value, words):
    adapted, rows = repaired(CLEAN.assign(score=value, age=value))
    assert (adapted.adapted_columns, list(adapted.suggestions)) == (["score"], ["age"])
    assert np.corrcoef(rows.score, CLEAN.score)[0, 1] > 0.85
    assert all(words in adapted.reasons[name] for name in ("score", "age"))


@pytest.mark.parametrize("rate", [7.46, 1 / 18.3])
def test_columns_that_change_by_one_factor_vouch_for_each_other(rate):
    adapted, rows = accepted(CLEAN.assign(**(CLEAN[MONEY] * rate).round()))
    assert named(adapted) == set(MONEY)
    assert_allclose((rows[MONEY] / CLEAN[MONEY]).median(), 1, atol=0.08)
    assert all("(an estimate)" in adapted.reasons[name] for name in MONEY)


def test_a_column_that_is_squeezed_into_the_sources_range_is_no_sub_population():
    source, clean = (rows.assign(score=rows.score - 650) for rows in (SOURCE, CLEAN))
    adapted, rows = repaired(clean.assign(score=clean.score / 41), source)
    assert named(adapted) == {"score"}
    assert (rows.score - clean.score).abs().median() < 3


def test_a_measurement_at_ten_times_its_size_is_found_though_both_sides_keep_tenths():
    target, source = with_values(lambda rows, new: (rows.score / (9.3 if new else 100)).round(1))
    adapted, rows = accepted(target, source)
    assert named(adapted) == {"extra"}
    assert_allclose(rows.extra, CLEAN.score / 100, atol=0.1)


def test_known_units_are_named_in_words():
    source, clean = (rows.assign(temp=(rows.score / 20).round(1)) for rows in (SOURCE, CLEAN))
    reason = repaired(clean, source.assign(temp=source.temp * 1.8 + 32))[0].reasons["temp"]
    assert "arrives in Celsius; the model expects Fahrenheit" in reason


@pytest.mark.parametrize("factor", [41.3, 1.87, 26.2, 10.6])
def test_an_unknown_factor_is_not_passed_off_as_a_known_one(factor):
    adapted, _ = repaired(CLEAN.assign(score=(CLEAN.score * factor + 0.3).round()))
    assert "(an estimate)" in adapted.reasons["score"]
    assert "exactly" not in adapted.reasons["score"]


def test_a_formula_that_the_values_cannot_tell_from_another_is_called_an_estimate():
    """On whole numbers in the thousands, log(x) and log(1 + x) leave the same grid."""
    adapted, rows = repaired(CLEAN.assign(income=np.log(CLEAN.income)))
    assert "(an estimate)" in adapted.reasons["income"]
    assert_allclose(rows.income, CLEAN.income, atol=1)


def richer(amounts, growth):
    """Drawn afresh, so that they are no multiples of the old amounts."""
    noise = np.random.default_rng(0).normal(1, 0.05, amounts.shape)
    return (amounts * growth * noise).round({"income": 0, "amount": 0, "savings": 2})


EVERYONE = loans(30_000, 2)
PARTS = {
    "low scores": EVERYONE[EVERYONE.score < 590],
    "a narrow band": EVERYONE[EVERYONE.used.between(0.45, 0.5)],
    "the rich": EVERYONE[EVERYONE.income > 8_000],
    "one job": EVERYONE[EVERYONE.job == "manager"],
    "owners": EVERYONE[EVERYONE.owner == 1],
    "the young": EVERYONE[EVERYONE.age < 25],
    "one age": EVERYONE[EVERYONE.age == 30],
    "a richer country": CLEAN.assign(**richer(CLEAN[MONEY], 1.6)),
}


@pytest.mark.parametrize("part", PARTS)
def test_another_population_is_never_remapped(part):
    assert repaired(PARTS[part][:2000])[0].adapted_columns == []


@pytest.mark.parametrize(("start", "step"), [(0, 1), (1.7e9, 3600), (45_000, 0.2)])
@pytest.mark.parametrize("pause", [0, 5_000])
def test_a_counter_or_a_later_date_is_never_remapped(start, step, pause):
    times = (start + step * np.arange(9_000)).round()
    adapted, _ = repaired(
        CLEAN.assign(when=times[2000 + pause :][:1500]), SOURCE.assign(when=times[:2000])
    )
    assert named(adapted) == set()
    assert "counter or a date" in adapted.reasons["when"]


@pytest.mark.parametrize("seed", range(3))
def test_really_new_levels_are_not_paired_with_old_ones(seed):
    random = np.random.default_rng(seed)

    def with_districts(rows, prefix):
        edges = np.sort(random.uniform(0, 1, 14))
        places = np.digitize(
            (rows.income.rank(pct=True) + random.uniform(0, 0.8, len(rows))) % 1, edges
        )
        return rows.assign(district=[f"{prefix}{'abcdefghijklmno'[at]}ton" for at in places])

    adapted, _ = repaired(with_districts(CLEAN, "New "), with_districts(SOURCE, "Old "))
    assert adapted.adapted_columns == []
    assert "Nothing to adapt" not in str(adapted)


def test_a_new_level_with_an_old_ones_share_and_traits_is_only_suggested():
    adapted, _ = repaired(CLEAN.replace({"job": {"clerk": "Admin"}}))
    assert (adapted.repairs, adapted.suggestions) == ({}, {"job": [Recode({"Admin": "clerk"})]})


@pytest.mark.parametrize("rows", [200, 1000])
def test_sound_feeds_raise_no_suspicion(rows):
    pairs = ((loans(rows, seed), loans(rows, seed + 100)) for seed in range(10, 20))
    assert [found for pair in pairs if (found := named(repaired(*pair)[0]))] == []


def with_values(values, name="extra"):
    """The source and the target, each with a column made from its own rows and its place."""
    return [rows.assign(**{name: values(rows, new)}) for new, rows in ((1, CLEAN), (0, SOURCE))]


LARGER_OR_EARLIER = {
    "a larger state's counts": lambda rows, new: np.random.default_rng(new).poisson(
        rows.income / (2 if new else 5)
    ),
    "earlier days": lambda rows, new: rows.rating * 6 + rows.index % 6 + (60 if new else 244),
    "longitudes further west": lambda rows, new: (rows.score / 13 - 80 - 20 * new).round(7),
    "other wards": lambda rows, new: rows.owner + (3 if new else 1),
    "the next grade": lambda rows, new: rows.rating + new,
    "another year's quarters": lambda rows, new: f"{1979 + new}:" + rows.rating.astype(str),
    "a flag that is off": lambda rows, new: 0 if new else rows.owner,
    "other months": lambda rows, new: rows.index % 6 + 1 + 6 * new,
    "years of service a year on": lambda rows, new: np.maximum(rows.score - 560, 0) // 25 + new,
    "other subjects": lambda rows, new: "ac"[new] + rows.rating.astype(str),
    "another maker's models": lambda rows, new: (
        ("7", "A3")[new] + (rows.age // 10 if new else rows.rating).astype(int).astype(str) + "-2"
    ),
    "an offer that has ended": lambda rows, new: 0 if new else rows.index % 3 * (rows.index % 40),
}


@pytest.mark.parametrize("change", LARGER_OR_EARLIER)
def test_what_another_place_or_time_gives_too_is_at_most_suggested(change):
    assert repaired(*with_values(LARGER_OR_EARLIER[change]))[0].adapted_columns == []


@pytest.mark.parametrize(
    ("values", "common"),
    [
        (lambda rows: (rows.score * 12 - 6000).clip(99) // 100 * 100 + 99, 999),
        (lambda rows: rows.rating + 9, 9),
        (lambda rows: rows.rating - 4, -4),
    ],
    ids=["a price", "a small number", "a negative number"],
)
def test_a_common_value_that_goes_with_the_other_columns_is_no_missing_code(values, common):
    def cells(rows, new):
        return values(rows).mask(new & (rows.used > 0.7), common)

    target, source = with_values(cells)
    assert repaired(target, source)[0].adapted_columns == []


def test_those_who_spend_nothing_have_lost_no_column():
    source, everyone = (
        rows.assign(spent=(rows.score - 640).clip(0)) for rows in (SOURCE, EVERYONE)
    )
    assert repaired(everyone[everyone.spent == 0][:1500], source)[0].adapted_columns == []


def test_a_stray_reading_below_zero_is_converted_with_the_rest():
    source = SOURCE.assign(
        temp=(SOURCE.score / 4 - 110).round().clip(5).mask(SOURCE.index == 0, -4)
    )
    clean = CLEAN.assign(temp=(CLEAN.score / 4 - 110).round())
    _, rows = repaired(clean.assign(temp=((clean.temp - 32) / 1.8).round()), source)
    assert (rows.temp - clean.temp).abs().max() < 1.5


def test_prices_of_another_era_are_left_as_they_are():
    def prices(rows, level):
        return rows[MONEY].pow(0.3).mul(level).round(2)

    adapted, _ = repaired(prices(CLEAN, 12.8), prices(SOURCE, 1))
    assert adapted.adapted_columns == []


def test_a_part_of_a_list_of_words_is_not_shuffled():
    target, source = with_values(
        lambda rows, new: np.array(STATES)[rows.rating.clip(3) - 3 if new else rows.rating - 1]
    )
    assert repaired(target, source)[0].adapted_columns == []


@pytest.mark.parametrize(
    ("old", "new"), [((1, 3), (6, 10)), ((12, 12), (7, 9)), ((10, 12), (1, 1))]
)
def test_another_seasons_weather_is_left_as_it_is(old, new):
    flights = sw.datasets.flights().query("origin == 'EWR'")
    source, target = (
        flights[flights.month.between(*months)].drop(columns="month")[:3000]
        for months in (old, new)
    )
    assert repaired(target, source)[0].adapted_columns == []


def test_a_stem_among_many_new_names_is_no_abbreviation():
    staying = [f"{first}{last}" for first in "bcdf" for last in ("ana", "eno", "iri")]
    names = [[*staying, "marissa", *(f"k{n}" for n in staying)]]
    names.append([*staying, "maris", *(f"z{n}" for n in staying)])
    target, source = with_values(lambda rows, new: np.array(names[new])[rows.index % 25])
    assert named(repaired(target, source)[0]) == set()


def with_levels(old, new):
    """A column that names each row's rating, so that the other columns tell its levels apart."""
    return with_values(lambda rows, is_new: np.array(new if is_new else old)[rows.rating - 1])


STATES = ["Ohio", "Iowa", "Utah", "Maine", "Texas"]


def test_other_members_of_a_list_are_not_taken_for_the_old_ones():
    new = ["Kansas", "Nevada", "Alaska", "Hawaii", "Vermont"]
    assert repaired(*with_levels(STATES, new))[0].adapted_columns == []


def test_a_newcomer_with_traits_of_its_own_is_not_taken_for_the_one_that_left():
    target, source = with_levels(STATES, STATES)
    target = target[target.extra != "Texas"]
    target = target.assign(extra=target.extra.mask(target.age < 35, "Vermont"))
    assert repaired(target, source)[0].adapted_columns == []


def test_a_word_that_every_level_has_gained_is_taken_off():
    _, rows = repaired(*with_levels(STATES, [f"{state} State" for state in STATES]))
    assert rows.extra.tolist() == [STATES[rating - 1] for rating in CLEAN.rating]


def test_a_gap_between_digits_is_no_slip_of_spelling():
    heights = ["5 9", "5 10", "6 0", "511", "511"]
    adapted, _ = repaired(*with_levels(heights, [*heights[:4], "5 11"]))
    assert adapted.adapted_columns == []


def test_the_first_value_of_a_negated_count_is_no_missing_code():
    def visits(rows):
        return rows.owner.where(rows.index % 20 > 0, rows.rating + 1)

    _, rows = repaired(*with_values(lambda rows, new: visits(rows) * (-1 if new else 1)))
    assert_array_equal(rows.extra, visits(CLEAN))


def test_a_word_for_a_missing_level_is_read_as_one():
    source = SOURCE.assign(job=SOURCE.job.mask(SOURCE.index % 4 == 0))
    adapted, _ = repaired(CLEAN.assign(job=CLEAN.job.mask(SOME, "Not recorded")), source)
    assert adapted.repairs == {"job": [Missing("Not recorded")]}

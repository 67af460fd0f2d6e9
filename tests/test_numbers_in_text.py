"""Numbers that arrive in text are read right, or the fit says why it cannot."""

import duckdb
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import sourceward as sw
from sourceward._runtime.steps.parse import ParseNumbers
from sourceward.repairs import Convert, From, Parse, Recode
from tests.feeds import CLEAN, SOME, SOURCE, repaired


def swapped_marks(text):
    return text.translate(str.maketrans(",.", ".,"))


SPELLINGS = {
    "dollars": "${:,.2f}".format,
    "a code after": "{:,.2f} USD".format,
    "euros": lambda value: swapped_marks(f"{value:,.2f}") + " €",
    "thin spaces": lambda value: f"{value:,.2f}".replace(",", "\u202f").replace(".", ","),
    "apostrophes": lambda value: f"CHF {value:,.2f}".replace(",", "'"),
    "separators alone": "{:,.2f}".format,
    "rupees": "Rs.{:.2f}".format,
}


def written(spell, column="savings"):
    return CLEAN.assign(**{column: CLEAN[column].map(spell)})


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_text_is_found_to_hold_numbers(spelling, as_library):
    target = as_library(written(SPELLINGS[spelling]))
    adapted, rows = repaired(target, as_library(SOURCE))
    assert adapted.repairs == {"savings": [Parse()]}
    assert_allclose(rows["savings"], CLEAN.savings)


@pytest.mark.parametrize("spelling", SPELLINGS)
@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_a_file_is_read_as_its_frame_is(spelling, suffix, tmp_path):
    path = tmp_path / f"target.{suffix}"
    getattr(written(SPELLINGS[spelling]), f"to_{suffix}")(path, index=False)
    sw.adapt(None, SOURCE, path).transform_file(path, tmp_path / "out.parquet")
    assert_allclose(pd.read_parquet(tmp_path / "out.parquet").savings, CLEAN.savings)


@pytest.mark.parametrize("form", ["-${}", "$-{}", "(${})", "$({})", "${}-", "\u2212${}"])
def test_negative_amounts_keep_their_sign(form):
    source, clean = (rows.assign(savings=rows.savings - 1000) for rows in (SOURCE, CLEAN))
    texts = [(form if v < 0 else "${}").format(f"{abs(v):,.2f}") for v in clean.savings]
    assert_allclose(repaired(clean.assign(savings=texts), source)[1].savings, clean.savings)


@given(st.integers(-(10**12), 10**12), st.integers(0, 4), st.booleans())
def test_what_python_writes_is_read_back(whole, places, has_comma):
    text = f"{whole / 10**places:,.{places}f}"
    step = ParseNumbers("x", "comma" if has_comma else "point")
    assert step.number(swapped_marks(text) if has_comma else text) == whole / 10**places


@pytest.mark.parametrize("text", ["10-20", "<5", "1,23", "2024-01-05", "1/2", "12:30", "1.2.3"])
def test_a_cell_with_more_than_a_number_is_not_read(text):
    assert ParseNumbers("x").number(text) is None


@pytest.mark.parametrize(
    ("other", "size"), [("g", 0.001), ("lb", 0.45359237), ("oz", 0.028349523125)]
)
def test_mixed_units_are_brought_to_the_sources(other, size):
    source, clean = (rows.assign(weight=rows.score / 100) for rows in (SOURCE, CLEAN))
    texts = (clean.weight / size).map(f"{{:.6f}} {other}".format)
    target = clean.assign(weight=texts.mask(SOME, clean.weight.map("{}kg".format)))
    assert_allclose(repaired(target, source)[1].weight, clean.weight, rtol=1e-6)


def test_thousands_and_millions_are_multiplied_out():
    texts = CLEAN.amount.map(lambda v: f"${v / 1000}k" if v > 10_000 else f"${v:.0f}")
    assert_allclose(repaired(CLEAN.assign(amount=texts))[1].amount, CLEAN.amount)


def test_units_with_no_fixed_ratio_are_refused_until_they_are_given():
    texts = CLEAN.savings.map("${}".format).mask(SOME, (CLEAN.savings / 2).map("£{}".format))
    with pytest.raises(sw.SourcewardError, match=r"'savings' holds .*£.* one unit.*Parse\(units"):
        repaired(CLEAN.assign(savings=texts))
    repairs = {"savings": Parse(units={"$": 1, "£": 2})}
    rows = repaired(CLEAN.assign(savings=texts), repairs=repairs)[1]
    assert_allclose(rows.savings, CLEAN.savings)


@pytest.mark.parametrize("divisor", [1, 1000])
@pytest.mark.parametrize("mark", ",.")
def test_the_source_settles_a_mark_that_could_be_either(mark, divisor):
    source, clean = (rows.assign(power=rows.score * 7 / divisor) for rows in (SOURCE, CLEAN))
    texts = (CLEAN.score * 7).map(lambda v: f"{v:,.0f} units".replace(",", mark))
    assert_allclose(repaired(clean.assign(power=texts), source)[1].power, clean.power)


def test_a_mark_that_the_source_cannot_settle_is_refused():
    source = SOURCE.assign(power=SOURCE.score / 5)
    target = CLEAN.assign(power=(CLEAN.score * 7).map("{:,.0f} units".format))
    with pytest.raises(sw.SourcewardError, match=r"'power' has '\d,\d{3} units'.*decimal='point'"):
        repaired(target, source)
    repairs = {"power": [Parse(decimal="point"), Convert(1 / 35)]}
    assert_allclose(repaired(target, source, repairs=repairs)[1].power, CLEAN.score / 5)


def test_two_spellings_in_one_column_are_refused():
    texts = CLEAN.savings.map("{:,.2f}".format)
    with pytest.raises(sw.SourcewardError, match="'savings' mixes two spellings"):
        repaired(CLEAN.assign(savings=texts.mask(SOME, texts.map(swapped_marks))))


def test_cells_that_cannot_be_read_are_counted_in_fitting_and_in_serving():
    target = written(SPELLINGS["dollars"])
    target.loc[:29, "savings"] = "on request"
    with pytest.warns(UserWarning, match="30 cells.*'on request'"):
        adapted = sw.adapt(None, SOURCE, target)
    assert "30 cells" in " ".join(adapted.summary()["notes"])
    with pytest.warns(UserWarning, match="'savings'.*10 cells"):
        rows = adapted.transform(target[20:])
    assert rows.savings.isna().sum() == 10


def test_a_unit_that_the_fit_never_met_is_not_taken_for_the_known_one():
    adapted = sw.adapt(None, SOURCE, target := written(SPELLINGS["dollars"]))
    later = target[:3].assign(savings=["$5", "€5", "$5k"])
    with pytest.warns(UserWarning, match="2 cells"):
        assert_allclose(adapted.transform(later).savings, [5, np.nan, np.nan])
    connection = duckdb.connect()
    connection.register("target", later)
    with pytest.raises(duckdb.Error, match="'savings' holds a cell that cannot be read"):
        connection.sql(adapted.to_sql()).fetchall()


def test_words_may_be_given_values_before_the_rest_is_parsed():
    target = written(SPELLINGS["dollars"])
    target.loc[SOME, "savings"] = "nil"
    rows = repaired(target, repairs={"savings": [Recode({"nil": 0}), Parse()]})[1]
    assert_allclose(rows.savings, CLEAN.savings.mask(SOME, 0))


def test_the_first_filled_of_two_columns_is_parsed():
    texts = CLEAN.savings.map("${:,.2f}".format)
    target = CLEAN.assign(savings=texts.mask(SOME, ""), deposit=CLEAN.savings.where(SOME))
    rows = repaired(target, repairs={"savings": [From("savings", "deposit"), Parse()]})[1]
    assert_allclose(rows.savings, CLEAN.savings)


def test_a_parsed_column_is_searched_like_any_other():
    adapted, rows = repaired(CLEAN.assign(used=(CLEAN.used * 100).map("{:.1f} %".format)))
    assert adapted.repairs["used"][0] == Parse()
    assert_allclose(rows.used, CLEAN.used)


def test_numbers_that_are_foreign_once_read_are_never_passed_on_as_they_are():
    codes = np.random.default_rng(0).choice([1, 2, 3, 5, 8], len(CLEAN))
    target = CLEAN.assign(score=[f"Grade {code}" for code in codes])
    with pytest.raises(sw.SourcewardError, match="How to read 'score'") as refusal:
        repaired(target)
    assert refusal.value.suggestions["score"][0] == Parse()


def test_sql_cuts_cells_as_python_does():
    random = np.random.default_rng(0)
    parts = ["1", "23", "456", ",", ".", " ", "-", "$", "kg", "e3", "(", ")", "'", "N/A"]
    texts = ["".join(random.choice(parts, random.integers(1, 6))) for _ in range(3000)]
    target = CLEAN.assign(savings=CLEAN.savings.map("${:,.2f}".format).mask(SOME, "unknown yet"))
    later = pd.concat([target] * 2).assign(savings=texts)
    with pytest.warns(UserWarning, match="cannot be read"):
        adapted = sw.adapt(None, SOURCE, target, repairs={"savings": Parse(units={"$": 1, "": 2})})
        expected = adapted.transform(later, force=True).savings
        query = adapted.to_sql()
    connection = duckdb.connect()
    connection.register("target", later)
    assert expected.notna().sum() > 200
    assert_allclose(connection.sql(query).df().savings, expected)


def test_a_mark_that_the_fit_never_met_is_not_taken_for_a_decimal_one():
    target = written("{:,.0f} €".format)
    adapted = sw.adapt(None, SOURCE, target)
    later = target[:3].assign(savings=["14,514 €", "14.5 €", "14.514 €"])
    with pytest.warns(UserWarning, match="1 cell cannot be read"):
        assert_allclose(adapted.transform(later).savings, [14514, 14.5, np.nan])
    connection = duckdb.connect()
    connection.register("target", later[:2])
    assert_allclose(connection.sql(adapted.to_sql()).df().savings, [14514, 14.5])
    connection.register("target", later)
    with pytest.raises(duckdb.Error, match="cannot be read"):
        connection.sql(adapted.to_sql()).df()


def later(adapted, *cells):
    rows = CLEAN[: len(cells)].assign(savings=pd.Series(cells, dtype=object))
    return adapted.transform(rows).savings


def test_small_whole_numbers_leave_both_marks_in_doubt_even_in_a_later_fit():
    source, clean = (rows.assign(savings=rows.score) for rows in (SOURCE, CLEAN))
    target = clean.assign(savings=clean.savings.map("{:.0f} km".format))
    first = sw.adapt(None, source, target)
    again = sw.adapt(None, source, target, repairs=first.repairs)
    paired = sw.adapt(None, source, target, paired=(clean[:30], target[:30]))
    for adapted in (first, again, paired):
        with pytest.warns(UserWarning, match="2 cells cannot be read"):
            assert_allclose(later(adapted, "14.514 km", "14,514 km", "7 km"), [np.nan, np.nan, 7])


def test_repairs_that_are_passed_on_remember_their_unit():
    first = sw.adapt(None, SOURCE, written("{} kg".format))
    pounds = written(lambda value: f"{value / 0.45359237:.4f} lb")
    assert_allclose(repaired(pounds, repairs=first.repairs)[1].savings, CLEAN.savings, atol=1e-3)


@pytest.mark.parametrize("mark", ".,")
def test_a_fraction_among_percentages_is_not_taken_for_one(mark):
    source, clean = (rows.assign(savings=rows.age + 0.5) for rows in (SOURCE, CLEAN))
    texts = clean.savings.map("{} %".format).mask(clean.index % 20 == 0, "0.12")
    with pytest.warns(UserWarning, match="cannot be read"):
        adapted = sw.adapt(None, source, clean.assign(savings=texts.str.replace(".", mark)))
        assert_allclose(later(adapted, f"12{mark}5 %", f"0{mark}12"), [12.5, np.nan])


def test_units_that_differ_only_in_case_are_refused():
    texts = CLEAN.savings.map("{} Mb/s".format).mask(
        SOME, (CLEAN.savings / 8).map("{} MB/s".format)
    )
    with pytest.raises(sw.SourcewardError, match="differ only in case"):
        repaired(CLEAN.assign(savings=texts))


def test_metres_among_thousands_are_not_taken_for_millions():
    source, clean = (rows.assign(savings=rows.age // 10 * 1000) for rows in (SOURCE, CLEAN))
    texts = (clean.savings // 1000).map("{:.0f}k".format).mask(clean.index % 20 == 0, "800m")
    with pytest.warns(UserWarning, match="cannot be read"):
        adapted = sw.adapt(None, source, clean.assign(savings=texts))
        assert_allclose(later(adapted, "5k", "800m"), [5000, np.nan])


@pytest.mark.parametrize("form", ["\u2013{}", "USD -{}"])
def test_a_minus_on_every_cell_is_no_unit(form):
    source = SOURCE.assign(savings=-SOURCE.savings)
    rows = repaired(written(form.format), source, repairs={"savings": Parse()})[1]
    assert_allclose(rows.savings, -CLEAN.savings)


@pytest.mark.parametrize("form", ["<{}", "{} DR"])
def test_a_bound_or_a_debit_is_no_unit(form):
    texts = CLEAN.savings.map(form.format).mask(SOME, CLEAN.savings.map(str))
    with pytest.raises(sw.SourcewardError, match="one unit"):
        repaired(CLEAN.assign(savings=texts), repairs={"savings": Parse()})


def test_a_float_among_texts_with_a_decimal_comma_stays_itself():
    adapted = sw.adapt(None, SOURCE, written(lambda value: swapped_marks(f"{value:,.2f}")))
    assert_allclose(later(adapted, 1.234, "2,5", 1.5), [1.234, 2.5, 1.5])
    assert_allclose(later(adapted, "1.234", "2,5"), [1234, 2.5])


def test_a_mark_on_which_the_cells_and_the_source_disagree_is_refused():
    source, clean = (
        rows.assign(savings=(1 + rows.score / 1000).mask(rows.index % 5 == 0, 2))
        for rows in (SOURCE, CLEAN)
    )
    texts = clean.savings.map(lambda v: f"{v:.3f} kg".replace(".000", ""))
    with pytest.raises(sw.SourcewardError, match="decimal='point'"):
        repaired(clean.assign(savings=texts), source)

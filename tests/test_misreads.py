"""Every row and cell of a file is read as it was meant, or refused; and we read what we write."""

import datetime
import zipfile
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from deltalake import DeltaTable, write_deltalake
from numpy.testing import assert_allclose, assert_array_equal
from pandas.testing import assert_frame_equal

import sourceward as sw
from tests.support import content

RANDOM = np.random.default_rng(0)
ROWS = pd.DataFrame(
    {
        "city": RANDOM.choice(["Rome", "Paris"], 60),
        "temp": RANDOM.normal(20, 5, 60).round(1),
        "amount": RANDOM.integers(1000, 9000, 60),
        "note": "ok",
    }
)
CLEAN = ROWS.to_csv(index=False)


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def read(path, text=None, like=ROWS, **settings):
    """A file's rows, as an adapter that changes nothing reads them."""
    if text is not None:
        Path(path).write_bytes(text.encode())
    sw.adapt(None, like, like).transform_file(sw.TableFile(path, **settings), "read.parquet")
    return pd.read_parquet("read.parquet")


def assert_clean(found, expected=ROWS):
    assert_frame_equal(found[list(expected)], expected, check_dtype=False)


def with_notes(notes, separator=","):
    lines = ROWS.to_csv(index=False, sep=separator).splitlines()
    for at, note in notes.items():
        lines[at] = lines[at].removesuffix("ok") + note
    return "\n".join(lines) + "\n"


@pytest.mark.parametrize("separator", [",", "\t"])
@pytest.mark.parametrize(
    "notes", [{20: '"he said'}, {20: '"he said', 40: '5" pipe'}, {20: '"Big" Joe'}, {60: '"cut'}]
)
def test_an_unbalanced_quote_is_refused_by_its_line(notes, separator):
    with pytest.raises(sw.SourcewardError, match=f"line {min(notes) + 1} has a quote"):
        read("t.csv", with_notes(notes, separator))


def test_two_stray_quotes_that_balance_are_refused():
    with pytest.raises(sw.SourcewardError, match="a quote joins lines 21 to 41"):
        read("t.csv", with_notes({20: '"', 40: '"'}))


def test_a_cell_of_two_lines_with_a_rows_separators_is_one_cell():
    rows = ROWS[["temp"]].assign(address="12 Main St\nSpringfield, IL")
    assert_clean(read("t.csv", rows.to_csv(index=False), like=ROWS[["temp"]]), rows)


def test_proper_quotes_and_inch_marks_are_read():
    long = "x" * 200_000
    notes = {1: '5" pipe', 2: '"two\r\nlines, ""quoted"""', 3: ' "padded" ', 4: f'"{long}"'}
    found = read("t.csv", with_notes(notes), like=ROWS.drop(columns="note"))
    assert found.note[:5].tolist() == ['5" pipe', 'two\r\nlines, "quoted"', "padded", long, "ok"]


@pytest.mark.parametrize(
    ("footer", "message"),
    [
        ("Total (60 rows),,,", "row of totals"),
        ("Average:,20.1,5000,\nExported by the planning office,,,", "looks like a note"),
        (f"Yhteensä,{ROWS.temp.sum():.1f},{ROWS.amount.sum()},", "is the sum of the others"),
        (f",,{ROWS.amount.sum()},", "'amount' is the sum of the others"),
        ("Source: national statistics,,,", "looks like a note"),
        ("Total,1,2,\nRome,1,2,ok\nTotal,1,2,", "row of totals"),
        ("Total,1,2,\n" + "Rome,1,2,ok\n" * 9, "row of totals"),
        ("Max,30.1,8900,", "looks like a summary"),
        (",,,\nMean,20.1,5000,ok\n,,,\n,,,", "looks like a summary"),
        ("END,,,", "looks like a note"),
        (CLEAN, "header appears again"),
        ("\ufeff" + CLEAN, "header appears again"),
    ],
    ids=lambda text: text[:12],
)
def test_a_row_that_is_not_data_is_refused(footer, message):
    with pytest.raises(sw.SourcewardError, match=message):
        read("t.csv", f"{CLEAN}{footer}\n")


def test_a_last_row_that_is_data_is_kept():
    assert len(read("t.csv", CLEAN + "SUM0059,20,5000,ok\nTotal 24,1,2,ok\nRome,,,\n")) == 63


def test_max_is_a_name_unless_his_numbers_are_the_largest():
    numbers = ROWS[["temp", "amount"]]
    text = numbers.set_axis(
        [f"Ann{chr(192 + at % 20) * (1 + at // 20)}" for at in range(60)]
    ).to_csv(index_label="name")
    assert read("t.csv", text + "Max,20,5000\n", like=numbers).name.iloc[-1] == "Max"
    assert read("t.csv", text + "Zoe,,\n", like=numbers).name.iloc[-1] == "Zoe"
    for pick in ("max", "min"):
        footer = "{},{},{}\n".format(pick.title(), *numbers.agg(pick))
        with pytest.raises(sw.SourcewardError, match="holds the extremes of the others"):
            read("t.csv", text + footer, like=numbers)


def test_a_last_row_that_holds_only_its_time_is_data():
    hours = pd.date_range("2024", periods=61, freq="h").strftime("%Y-%m-%dT%H:%M")
    text = ROWS.reindex(range(61)).set_axis(hours).to_csv(index_label="at")
    assert read("t.csv", text)["at"].tolist() == hours.tolist()


def test_a_late_cell_under_no_name_is_not_dropped():
    text = (CLEAN + CLEAN.partition("\n")[2] * 4).replace("\n", ",\n") + "Rome,1,2,ok,lost\n"
    with pytest.raises(sw.SourcewardError, match="column 5 has no name, but holds 'lost'"):
        read("t.csv", text)


@pytest.mark.parametrize("suffix", ["csv", "xlsx"])
@pytest.mark.parametrize(("row", "cause"), [(2, "is blank"), (99, "is not there"), (0, "is not")])
def test_a_header_row_that_holds_no_names_is_refused(row, cause, suffix):
    Path("t.csv").write_text("Title\n\n" + CLEAN)
    ROWS.to_excel("t.xlsx", startrow=2, index=False)
    with pytest.raises(sw.SourcewardError, match=f"`header_row=` names row {row}, which {cause}"):
        sw.profile(sw.TableFile(f"t.{suffix}", header_row=row))
    assert sw.profile(sw.TableFile(f"t.{suffix}", header_row=3)).n_rows == 60


def test_a_header_far_down_can_be_named():
    Path("t.csv").write_text("# a remark\n" * 500 + CLEAN)
    assert sw.profile(sw.TableFile("t.csv", header_row=501)).n_rows == 60


@pytest.mark.parametrize("gap", ["", ",,,"])
@pytest.mark.parametrize("width", [2, 4, 6])
def test_a_block_of_facts_above_the_header_is_skipped(width, gap):
    names, facts = ",".join("abcdef"[:width]), ",".join("123456"[:width])
    Path("t.csv").write_text(f"{names}\n{facts}\n{gap}\n{CLEAN}")
    profile = sw.profile("t.csv")
    assert (list(profile.columns), profile.n_rows) == (list(ROWS), 60)


def test_two_tables_in_one_file_need_the_headers_row():
    Path("t.csv").write_text("a,b,c,d\n" + "1,2,3,4\n" * 5 + "\n" + CLEAN)
    with pytest.raises(sw.SourcewardError, match=r"another from row 8.*header_row"):
        sw.profile("t.csv")


@pytest.mark.parametrize("levels", [("A→B", "B→A"), ("✓", "✗"), ("€5 off", ' "quoted"')])
def test_symbols_are_read_as_they_were_written(levels):
    rows = ROWS.assign(city=levels * 30)
    assert_clean(read("t.csv", rows.to_csv(index=False), like=rows), rows)


@pytest.mark.parametrize("clock", ["10:00\u202fPM", "10:00 p.m.", "22:00:00 +0000 UTC", "22.00"])
def test_clocks_as_programs_write_them(clock):
    times = pd.DataFrame({"at": [pd.Timestamp("2024-01-31 22:00")] * 60})
    found = read("t.csv", "at\n" + f"1/31/2024 {clock}\n" * 60, like=times)
    assert found["at"][0].tz_localize(None) == times["at"][0]


@pytest.mark.parametrize(
    "mistake",
    [
        lambda adapted: adapted.transform_file(ROWS, "out.csv"),
        lambda adapted: adapted.transform_file("t.csv", None),
        lambda adapted: adapted.save(None),
        lambda adapted: adapted.report(5),
        lambda adapted: adapted.to_sql(None),
        lambda _: sw.load(5),
        lambda _: sw.TableFile("t.csv", header_row="1"),
        lambda _: sw.profile(ROWS, blocks=["temp"]),
    ],
)
def test_an_argument_of_the_wrong_type_gets_our_own_error(mistake):
    with pytest.raises(sw.SourcewardError):
        mistake(sw.adapt(None, ROWS, ROWS))


def test_thousands_points_are_not_taken_for_fractions_of_a_count():
    grouped = ROWS.assign(amount=ROWS.amount.map(lambda n: f"{n / 1000:.3f}"))
    with pytest.raises(sw.SourcewardError, match=r"'amount'.*decimal='comma'"):
        read("t.tsv", grouped.to_csv(index=False, sep="\t"))
    assert_clean(read("t.tsv", decimal="comma"))


@pytest.mark.parametrize(
    ("spelling", "hours"),
    [
        ("GMT+0200", 2),
        ("UTC+2", 2),
        ("GMT-05:30", -5.5),
        ("UTC+5:30", 5.5),
        ("+02:00", 2),
        ("-0700", -7),
        ("GMT", 0),
    ],
)
def test_offsets_are_read_as_people_mean_them(spelling, hours):
    times = pd.DataFrame({"at": pd.date_range("2024-03-12", periods=60, freq="7h", tz="UTC")})
    local = (times["at"] + pd.Timedelta(hours=hours)).dt.strftime(f"%Y-%m-%d %H:%M:%S {spelling}")
    found = read("t.csv", local.to_csv(index=False), like=times)
    assert found["at"].tolist() == times["at"].tolist()


def test_a_zones_name_is_refused_and_a_dotted_clock_is_read():
    times = pd.DataFrame({"at": pd.date_range("2024-03-13 00:05:09", periods=60, freq="7h")})
    dotted = times.to_csv(index=False, date_format="%d/%m/%Y %H.%M.%S")
    assert read("t.csv", dotted, like=times)["at"].tolist() == times["at"].tolist()
    with pytest.raises(sw.SourcewardError, match="IST' in data row 1, where a date"):
        read("t.csv", times.to_csv(index=False, date_format="%Y-%m-%d %H:%M IST"), like=times)


def kinds(text):
    Path("t.csv").write_text(text)
    return content(sw.profile("t.csv")).schema.features


def test_times_of_day_with_dots_are_levels():
    hours = "".join(f"13/05/2021;{hour:02}.00.00\n" for hour in range(24))
    assert kinds("day;hour\n" + hours) == {"day": "time", "hour": "category"}


def test_years_can_head_columns():
    found = kinds("Indicators,\n\nPlace,2001,2002,2003,\nRome,1,2,3,\nBern,4,5,7,\n")
    assert list(found) == ["Place", "2001", "2002", "2003"]


def test_a_row_of_small_numbers_is_not_the_header_of_an_arrays_file():
    rows = np.array([[5.0, 6, 7], [0, 1, 2]] * 30)
    assert_array_equal(read("t.csv", "a,b,c\n" + "5,6,7\n0,1,2\n" * 30, like=rows), rows)


PERCENT = ROWS.assign(temp=ROWS.temp.map("{}%".format))


def test_percentages_are_served_as_they_were_fitted():
    PERCENT.to_csv("t.csv", index=False)
    sw.adapt(None, *[sw.TableFile("t.csv", percent="fraction")] * 2).save("a.json")
    sw.load("a.json").transform_file("t.csv", "out.csv")
    assert_allclose(pd.read_csv("out.csv").temp, ROWS.temp / 100)


def test_percent_signs_that_nothing_explains_need_a_word():
    with pytest.raises(sw.SourcewardError, match=r"'temp' has percent signs.*percent='points'"):
        read("t.csv", PERCENT.to_csv(index=False))
    assert_clean(read("t.csv", percent="points"))
    for source in ("t.csv", ROWS.assign(temp=ROWS.temp / 10), ROWS.assign(temp=0.0)):
        with pytest.raises(sw.SourcewardError, match="'temp' has percent signs"):
            sw.adapt(lambda rows: rows.temp, source, "t.csv")


@pytest.mark.parametrize("size", [1, 0.01])
@pytest.mark.parametrize("unit", [1, 100])
def test_the_sources_numbers_show_how_to_read_percentages(size, unit):
    points = (ROWS.temp * size).round(3)
    source = ROWS.assign(temp=points / unit)
    ROWS.assign(temp=points.map("{}%".format)).to_csv("t.csv", index=False)
    adapted = sw.adapt(None, source, "t.csv")
    adapted.transform_file("t.csv", "out.csv")
    assert adapted.adapted_columns == []
    assert_clean(pd.read_csv("out.csv"), source)


@pytest.mark.parametrize("dtype", ["int64", "float64"])
@pytest.mark.parametrize("spelling", ["{}", "{}.0", '"{:,}"'])
def test_long_integers_keep_every_digit_beside_a_gap(spelling, dtype):
    source = pd.DataFrame({"n": np.arange(60).astype(dtype), "m": 1.5})
    Path("t.csv").write_text(f"n,m\n{spelling.format(-(2**60) - 1)},1\n,1\n7,1\n")
    sw.adapt(None, source, source).transform_file("t.csv", "out.parquet")
    assert pq.read_table("out.parquet")["n"].to_pylist() == [-(2**60) - 1, None, 7]


@pytest.mark.parametrize(
    ("cells", "cause"),
    [(f"{2**64}", "int64 cannot hold"), (f"{2**60}\n1.2E+17", "rounded some"), ("0x10", "'0x10'")],
)
def test_what_an_integer_column_cannot_hold_is_refused(cells, cause):
    with pytest.raises(sw.SourcewardError, match=f"'amount'.*{cause}"):
        read("t.csv", f"amount\n{cells}\n", like=ROWS[["amount"]])


def test_json_keys_are_one_column_in_any_case_and_may_not_repeat():
    lines = ROWS.to_json(orient="records", lines=True)
    assert_clean(read("t.jsonl", lines.replace('"temp"', '"Temp"', 20)))
    with pytest.raises(sw.SourcewardError, match=r"line 1 .*a key appears twice"):
        read("t.jsonl", lines.replace('"note"', '"temp"'))


def repacked(change):
    with zipfile.ZipFile("clean.xlsx") as old, zipfile.ZipFile("t.xlsx", "w") as new:
        for part in old.namelist():
            new.writestr(part, change(old.read(part)) if "sheet1" in part else old.read(part))
    return "t.xlsx"


def workbook(rows=ROWS, merged=None):
    book = openpyxl.Workbook()
    for row in [list(rows), *rows.to_numpy().tolist()]:
        book.active.append(row)
    if merged:
        book.active.merge_cells(merged)
    book.save("clean.xlsx")
    return "clean.xlsx"


@pytest.mark.parametrize("sheet", [None, "Sheet", "SHEET"])
def test_a_sheets_recorded_size_cuts_nothing_off(sheet):
    workbook()
    assert_clean(read(repacked(lambda xml: xml.replace(b"A1:D61", b"A1:B9")), sheet=sheet))


def test_a_misspelt_sheet_is_not_replaced_by_another():
    with pd.ExcelWriter("t.xlsx") as book:
        ROWS.to_excel(book, sheet_name="May", index=False)
        ROWS[["city"]].to_excel(book, sheet_name="June", index=False)
    with pytest.raises(sw.SourcewardError, match="no sheet 'Jun'"):
        read("t.xlsx", sheet="Jun")


def test_a_formula_is_read_only_by_its_stored_result():
    def storing(value):
        return repacked(lambda xml: xml.replace(b"<v />", value).replace(b"<v></v>", value))

    workbook(ROWS.assign(temp="=1+1"))
    for path in ("clean.xlsx", storing(b"<v>0</v>")):
        with pytest.raises(sw.SourcewardError, match="cell B2 holds a formula with no stored"):
            read(path)
    assert_clean(read(storing(b"<v>2</v>")), ROWS.assign(temp=2))


def test_a_merged_cell_holds_for_each_of_its_rows():
    rows = ROWS.assign(city=["Rome"] * 30 + ["Paris"] * 30)
    assert_clean(read(workbook(rows, merged="A2:A31")), rows)


def test_codes_that_a_spreadsheet_made_numbers_are_the_known_levels():
    rows = ROWS.assign(city=["00501", "90210"] * 30)
    with pytest.warns(sw.SourcewardWarning, match="'501' was read as '00501'"):
        assert_clean(read(workbook(rows.astype({"city": int})), like=rows), rows)


@pytest.mark.parametrize(
    "damage", [lambda xml: xml[:2000], lambda xml: xml.replace(b"<v>", b"<v>x")]
)
def test_a_damaged_workbook_gets_a_clear_error(damage):
    workbook()
    with pytest.raises(sw.SourcewardError, match=r"t\.xlsx: it is damaged"):
        read(repacked(damage))


def test_a_delta_table_is_read_without_its_removed_rows():
    write_deltalake("table", ROWS.assign(temp=0.0), partition_by=["city"])
    write_deltalake("table", ROWS, partition_by=["city"], mode="overwrite")
    DeltaTable("table").delete("amount < 3000")
    expected = ROWS[ROWS.amount >= 3000].sort_values("amount", ignore_index=True)
    assert_clean(read("table").sort_values("amount", ignore_index=True), expected)
    with pytest.raises(sw.SourcewardError, match="Give that table's own folder"):
        read("table/city=Rome")


@pytest.mark.parametrize("suffix", ["csv", "jsonl", "parquet"])
def test_long_codes_keep_every_digit(suffix):
    codes = pd.DataFrame({"k": [2**60, 2**60 + 1, 2**60 + 2] * 20, "id": 2**62 + ROWS.index})
    adapted = sw.adapt(None, codes, codes[5:], categorical=["k"], strategy="all", columns=["k"])
    {"csv": codes.to_csv, "parquet": codes.to_parquet}.get(
        suffix, lambda path, **_: codes.to_json(path, orient="records", lines=True)
    )(f"t.{suffix}", index=False)
    adapted.transform_file(f"t.{suffix}", "out.parquet")
    assert_frame_equal(pd.read_parquet("out.parquet"), adapted.transform(codes))
    with pytest.raises(sw.SourcewardError, match="'k' holds codes as long as"):
        adapted.transform(codes.astype(float))


@pytest.mark.parametrize("strategy", ["auto", "all"])
@pytest.mark.parametrize("words", [("t", "f"), ("Y", "N"), ("yes", "no"), ("TRUE", "FALSE")])
def test_booleans_that_later_arrive_as_words(words, strategy):
    rows = ROWS[["temp"]].assign(flag=ROWS.city == "Rome")
    adapted = sw.adapt(lambda r: r.temp + 9 * r.flag, rows, rows[9:], strategy=strategy)
    expected, later = adapted.predict(rows), rows.assign(flag=np.where(rows.flag, *words))
    assert_allclose(adapted.predict(later), expected)
    assert (
        adapted.transform(later.to_dict("records")[0]) == adapted.transform(rows).iloc[0].to_dict()
    )
    later.to_csv("t.csv", index=False)
    adapted.predict_file("t.csv", "out.csv")
    assert_allclose(pd.read_csv("out.csv").prediction, expected)
    later.astype({"flag": "category"}).to_parquet("t.parquet")
    adapted.transform_file("t.parquet", "out.parquet")
    assert_array_equal(pd.read_parquet("out.parquet").flag, adapted.transform(rows).flag)
    later.assign(flag=later.flag.mask(later.index == 3, "NA")).to_csv("t.csv", index=False)
    adapted.transform_file("t.csv", "out.parquet")
    assert pd.read_parquet("out.parquet").flag.isna().tolist() == list(later.index == 3)
    later.assign(flag=later.flag.mask(later.index == 3, "oui")).to_csv("t.csv", index=False)
    with pytest.raises(sw.SourcewardError, match=r"'flag' holds booleans.*'oui'"):
        adapted.predict_file("t.csv", "out.csv")


def test_an_empty_cell_is_the_empty_level_where_the_source_has_no_missing_one():
    rows = ROWS.assign(city=ROWS.city.replace("Rome", ""))
    assert_clean(read("t.csv", rows.to_csv(index=False), like=rows), rows)


def of_every_type():
    steps = np.arange(60)
    moments = np.datetime64("1899-12-01T00:00:00.000001") + steps * np.timedelta64(30, "h")
    columns = {
        "wait": pa.array((steps - 9) * 5_000_000_001, pa.duration("us")),
        "naive": pa.array(moments),
        "zoned": pa.array(
            moments + np.timedelta64(40_000, "D"), pa.timestamp("us", "Asia/Kolkata")
        ),
        "day": pa.array([datetime.date(2024, 1 + at % 12, 1 + at % 11) for at in steps]),
        "narrow": pa.array(steps / 7, pa.float32()),
        "huge": pa.array(np.where(steps == 3, np.inf, 1e300 * steps)),
        "flag": pa.array(steps % 2 == 0),
        "text": pa.array(["NA", "=1+1", 'a "b", c\nd', " padded ", "007"] * 12),
    }
    gaps = pa.array(steps == 7)
    return {name: pa.compute.if_else(gaps, None, cells) for name, cells in columns.items()}


@pytest.mark.parametrize("suffix", ["csv", "tsv.gz", "jsonl", "xlsx", "parquet"])
def test_what_is_written_is_read_back(suffix):
    rows = pa.table(of_every_type() | {"id": np.arange(60)})
    pq.write_table(rows, "rows.parquet")
    seen = []
    adapted = sw.adapt(
        lambda given: seen.append(given) or np.full(len(given), 2.5), rows, rows, task="regression"
    )
    adapted.transform_file("rows.parquet", f"written.{suffix}")
    adapted.predict_file(f"written.{suffix}", "out.csv")
    assert_frame_equal(seen[-1].to_pandas(), rows.to_pandas(), rtol=1e-15)


@pytest.mark.parametrize("path", ["t.csv", "T.CSV.GZ", "t.xlsx"])
@pytest.mark.parametrize("columns", [["temp"], ["city", "temp"]])
def test_a_row_of_missing_cells_is_still_a_row(columns, path):
    rows = ROWS[columns].drop(index=7).reindex(ROWS.index)
    rows.to_parquet("rows.parquet")
    sw.adapt(None, rows, rows).transform_file("rows.parquet", path)
    assert_clean(read(path, like=rows).fillna(np.nan), rows)


@pytest.mark.parametrize("suffix", ["csv", "jsonl", "xlsx"])
def test_bytes_that_are_not_text_need_parquet(suffix):
    ROWS.assign(blob=b"\xff").to_parquet("rows.parquet")
    with pytest.raises(sw.SourcewardError, match="'blob' holds bytes"):
        sw.adapt(None, ROWS, ROWS).transform_file("rows.parquet", f"out.{suffix}")


def test_levels_that_look_alike_are_one_where_none_is_known():
    Path("t.csv").write_text("city\nSão Paulo\nSa\u0303o Paulo\nSão\u00a0Paulo\n")
    assert content(sw.profile("t.csv"))["city"].names == ("São Paulo",)

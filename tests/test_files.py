"""Files as people save them give the clean file's result, or a message that names the cause."""

import gzip
import json
import unicodedata
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

import sourceward as sw
from tests.support import content

RANDOM = np.random.default_rng(0)
SOURCE = pd.DataFrame(
    {
        "Net amount": RANDOM.gamma(2, 900, 300).round(2),
        "country": RANDOM.choice(["NA", "Côte d’Ivoire", "DE"], 300),
        "zip": RANDOM.choice(["00501", "01234", "90210"], 300),
        "opened": pd.date_range("2020-01-01", periods=300).strftime("%Y-%m-%d"),
    }
)
TARGET = SOURCE.assign(
    **{"Net amount": (SOURCE["Net amount"] * 3).round(2).mask(SOURCE.index % 50 == 7)}
)
CLEAN = TARGET.to_csv(index=False)


def text(content, encoding="utf-8"):
    return lambda path: path.write_bytes(content.encode(encoding))


def grouped(mark):
    swap = str.maketrans(",.", ".," if mark == "," else ",.")
    amounts = TARGET["Net amount"].map(lambda value: f"{value:,.2f}".translate(swap), "ignore")
    return TARGET.assign(**{"Net amount": amounts}).to_csv(index=False, sep=";")


def with_dates(spelling):
    return TARGET.assign(opened=pd.to_datetime(TARGET.opened).dt.strftime(spelling)).to_csv(
        index=False
    )


VARIANTS = {
    "tabs.tsv": text(TARGET.to_csv(index=False, sep="\t")),
    "zipped.csv.gz": lambda path: path.write_bytes(gzip.compress(CLEAN.encode())),
    "decimal commas.csv": text(TARGET.to_csv(index=False, sep=";", decimal=",")),
    "grouped points.csv": text(grouped(".")),
    "grouped commas.csv": text(grouped(",")),
    "bom and crlf.csv": text(CLEAN.replace("\n", "\r\n"), "utf-8-sig"),
    "windows.csv": text(CLEAN, "cp1252"),
    "utf16.csv": text(CLEAN, "utf-16"),
    "big endian.csv": text("\ufeff" + CLEAN, "utf-16-be"),
    "blank rows.csv": text(",,,\n" + CLEAN.replace("\n", "\n\n  \n", 5) + ",,,\n\n,,,\n"),
    "title.csv": text("Monthly export\nMade on,2024-01-31,,\n\n" + CLEAN),
    "header case.csv": text(CLEAN.replace("Net amount,country", " NET_AMOUNT , Country", 1)),
    "level case.csv": text(CLEAN.replace(",DE,", ", de ,")),
    "decomposed accents.csv": text(unicodedata.normalize("NFD", CLEAN)),
    "NA among numbers.csv": text(TARGET.to_csv(index=False, na_rep="NA")),
    "question marks.csv": text(TARGET.to_csv(index=False, na_rep="?")),
    "trailing separator.csv": text(CLEAN.replace("\n", ",\n")),
    "index column.csv": text(TARGET.to_csv()),
    "zeros dropped.csv": text(TARGET.astype({"zip": int}).to_csv(index=False)),
    "day first.csv": text(with_dates("%d/%m/%Y")),
    "month names.csv": text(with_dates("%d %b %Y")),
    "sheet.xlsx": lambda path: TARGET.to_excel(path, index=False, startrow=2),
    "lines.jsonl": lambda path: TARGET.to_json(path, orient="records", lines=True),
    "typed.parquet": lambda path: TARGET.assign(opened=pd.to_datetime(TARGET.opened)).to_parquet(
        path
    ),
    "strings.parquet": lambda path: TARGET.astype(str).to_parquet(path),
}


def result(source, target, rows):
    adapted = sw.adapt(None, source, target, strategy="all")
    adapted.transform_file(rows, output := Path(source).with_name("out.parquet"))
    return adapted.reasons, pd.read_parquet(output)[list(SOURCE)]


@pytest.fixture
def folder(tmp_path):
    SOURCE.to_csv(tmp_path / "source.csv", index=False)
    (tmp_path / "clean.csv").write_text(CLEAN)
    return tmp_path


def test_the_clean_file_is_read_as_meant(folder):
    reasons, rows = result(folder / "source.csv", folder / "clean.csv", folder / "clean.csv")
    assert reasons["opened"] == "a date or duration"
    assert_frame_equal(rows[["country", "zip"]], SOURCE[["country", "zip"]], check_dtype=False)
    assert (rows["Net amount"] / SOURCE["Net amount"]).median() == pytest.approx(1, abs=0.02)
    assert rows["Net amount"].isna().sum() == 6


@pytest.mark.parametrize("name", VARIANTS)
@pytest.mark.filterwarnings("ignore:In column .* was read as")
def test_a_variant_gives_the_clean_result(folder, name):
    VARIANTS[name](folder / name)
    reasons, rows = result(folder / "source.csv", folder / name, folder / name)
    expected = result(folder / "source.csv", folder / "clean.csv", folder / "clean.csv")
    assert reasons == expected[0]
    assert_frame_equal(rows, expected[1], check_dtype=False)


@pytest.mark.parametrize("name", sorted(set(VARIANTS) - {"zeros dropped.csv", "strings.parquet"}))
def test_types_are_inferred_alike_when_nothing_is_known(folder, name):
    VARIANTS[name](folder / name)
    profile, clean = (content(sw.profile(folder / file)) for file in (name, "clean.csv"))
    assert list(profile.schema.features.values()) == ["number", "category", "category", "time"]
    for at in (0, 3):
        assert profile.summaries[at].values.tolist() == clean.summaries[at].values.tolist()


@pytest.mark.parametrize("late", ["2.6", '"2,6"'])
def test_a_first_decimal_after_100_000_whole_numbers(tmp_path, late, monkeypatch):
    monkeypatch.setattr("sourceward._io.delimited.BLOCK_BYTES", 20_000)
    (tmp_path / "t.csv").write_text("x,y\n" + "1,1\n" * 100_000 + f"{late},1\n")
    assert content(sw.profile(tmp_path / "t.csv"))["x"].values.tolist() == [1, 2.6]


@pytest.mark.parametrize(
    ("cells", "message", "setting", "first"),
    [
        (
            "x;y\n1,234;a\n2,500;b\n",
            "'x' has '.,...'.*decimal='comma'",
            {"decimal": "comma"},
            1.234,
        ),
        ("x;y\n1.234;a\n2.500;b\n", "decimal=", {"decimal": "comma"}, 1234),
        ("x,y\n01/02/1970,a\n03/02/1970,b\n", "date_order=", {"date_order": "dmy"}, 31 * 86400e6),
    ],
)
def test_an_ambiguous_file_names_the_flag_that_settles_it(tmp_path, cells, message, setting, first):
    (tmp_path / "t.csv").write_text(cells)
    with pytest.raises(sw.SourcewardError, match=message):
        sw.profile(tmp_path / "t.csv")
    assert content(sw.profile(sw.TableFile(tmp_path / "t.csv", **setting)))["x"].values[0] == first


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "empty"),
        ("1,2\n3,4\n", "names all its columns"),
        ("x,x\n1,2\n", "'x' appears more than once"),
        ("x,y\n1,2\n3,4\n5,6,7\n", "row 4 has 3 cells"),
        ("x;y\n1,5;a\n2.25;b\n", "mixes two spellings"),
        ("id,x\na,1\nb,2\nTotal,3\n", "'Total', looks like a row of totals"),
        ("x,y\n5%,a\n0.07,b\n", "'x' has percent signs, but not in every cell"),
        (
            "x\n" + "\n".join(map(str, range(50))) + "\n12 kg\n",
            "'x' holds numbers, but also '12 kg'",
        ),
        (",".join(f"c{at}" for at in range(200_001)) + "\n", "limit is 200,000"),
    ],
    ids=lambda value: value[:20],
)
def test_a_broken_file_is_refused_with_its_cause(tmp_path, content, message):
    (tmp_path / "t.csv").write_text(content)
    with pytest.raises(sw.SourcewardError, match=f"t.csv.*{message}"):
        sw.profile(tmp_path / "t.csv")


def test_accountants_negatives_are_numbers(tmp_path):
    (tmp_path / "t.csv").write_text('x,y\n"($1,200.50)",3.5-\n2.25,4\n')
    profile = content(sw.profile(tmp_path / "t.csv"))
    assert [profile[name].values.tolist() for name in "xy"] == [[-1200.5, 2.25], [-3.5, 4]]


def test_grades_with_a_minus_are_levels(tmp_path):
    (tmp_path / "t.csv").write_text("grade\n1\n1-\n2\n2-\n")
    assert content(sw.profile(tmp_path / "t.csv"))["grade"].names == ("1", "1-", "2", "2-")


def test_a_workbook_of_several_sheets_needs_one_named(tmp_path):
    with pd.ExcelWriter(tmp_path / "t.xlsx") as book:
        SOURCE.to_excel(book, sheet_name="old", index=False)
        TARGET[:99].to_excel(book, sheet_name="new", index=False)
    with pytest.raises(sw.SourcewardError, match="sheet="):
        sw.profile(tmp_path / "t.xlsx")
    assert sw.profile(sw.TableFile(tmp_path / "t.xlsx", sheet="new")).n_rows == 99


@pytest.mark.parametrize("suffix", ["csv", "tsv.gz", "jsonl", "parquet", "xlsx"])
def test_passed_through_cells_come_out_as_they_went_in(folder, suffix):
    notes = ["007", "1.50", "NA", " padded ", "=1+1", 'a "quoted", line\r\nbreak'] * 50
    TARGET.assign(note=notes).to_csv(folder / "rows.csv", index=False)
    out = folder / f"out.{suffix}"
    sw.adapt(None, folder / "source.csv", folder / "clean.csv").transform_file(
        folder / "rows.csv", out
    )
    if suffix == "xlsx":
        cells = [row[-1] for row in openpyxl.load_workbook(out).active.iter_rows(min_row=2)]
        written = [cell.value for cell in cells if cell.data_type == "s"]
    elif suffix == "jsonl":
        written = [json.loads(line)["note"] for line in out.read_text().splitlines()]
    elif suffix == "parquet":
        written = pd.read_parquet(out).note.tolist()
    else:
        written = pd.read_csv(
            out, sep="," if suffix == "csv" else "\t", na_filter=False
        ).note.tolist()
    assert written == notes


def test_a_partitioned_folder_streams_like_the_frame(domains, tmp_path, monkeypatch):
    monkeypatch.setattr("sourceward._io.raw.BATCH_CELLS", 1)
    domains.target.assign(id=range(1500)).to_parquet(tmp_path / "parts", partition_cols=["plan"])
    (tmp_path / "parts" / "_SUCCESS").touch()
    streamed = sw.adapt(domains.model, domains.source, tmp_path / "parts", strategy="all")
    in_memory = sw.adapt(domains.model, domains.source, domains.target, strategy="all")
    assert streamed.predict_file(tmp_path / "parts", tmp_path / "out.parquet") == 1500
    scores = pd.read_parquet(tmp_path / "out.parquet").sort_values("id").probability
    np.testing.assert_allclose(scores, in_memory.predict_proba(domains.target)[:, 1])


def test_a_bad_row_late_in_a_file_leaves_the_earlier_output(folder):
    (folder / "rows.csv").write_text(CLEAN + "many,DE,00501,2020-01-01\n")
    (folder / "out.csv").write_text("earlier")
    with pytest.raises(sw.SourcewardError, match="'Net amount' has 'many' in data row 301"):
        sw.adapt(None, folder / "source.csv", folder / "clean.csv").transform_file(
            folder / "rows.csv", folder / "out.csv"
        )
    assert (folder / "out.csv").read_text() == "earlier"
    assert not list(folder.glob(".*"))

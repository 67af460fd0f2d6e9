"""Columns that no repair changes come out as they went in, whatever the two formats."""

import csv
import datetime
import json
import uuid
from decimal import Decimal
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pandas.testing import assert_frame_equal

import sourceward as sw
from sourceward.repairs import Convert, From, Missing

SOURCE = pd.DataFrame({"x": np.arange(60.0)})
LONG = 2**62 + 1


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="module")
def adapted():
    repairs = {"x": Convert(0.5)}
    return sw.adapt(lambda rows: rows.x + 0.25, SOURCE, SOURCE * 2, repairs=repairs)


def exactly(text):
    """JSON with each number's digits, and each object's order."""
    number = lambda digits: ("number", digits)  # noqa: E731
    return json.loads(text, object_pairs_hook=list, parse_float=number, parse_constant=number)


def written(path):
    """Each column's cells, by a reader that is not ours."""
    if path.endswith("parquet"):
        return pq.read_table(path).to_pydict()
    if path.endswith("xlsx"):
        return {column[0]: list(column[1:]) for column in zip(*sheet_rows(path), strict=True)}
    with Path(path).open(newline="", encoding="utf-8") as file:
        rows = list(csv.DictReader(file) if path.endswith("csv") else map(json.loads, file))
    return {name: [row[name] for row in rows] for name in rows[0]}


def sheet_rows(path):
    return list(openpyxl.load_workbook(path).active.values)


LINES = f"""\
{{"x":2.5,"same":{{"b":1,"a":[0.5]}},"odd":{{"b":1.10}},"mixed":"7","long":{LONG},"huge":{10**30}}}
{{"mixed":7,"x":4.5,"same":null,"odd":{{}},"long":null,"fine":0.1234567890123456789012,"ID":1}}
{{"x":6.5,"same":{{"b":2,"a":[]}},"odd":[1,"a",NaN],"mixed":true,"fine":1E400,"id":"é"}}
"""


def test_json_lines_keep_their_types_digits_order_and_absent_keys(adapted):
    Path("t.jsonl").write_text(LINES, "utf-8")
    adapted.transform_file("t.jsonl", "out.jsonl")
    halved = LINES.replace(":2.5", ":1.25").replace(":4.5", ":2.25").replace(":6.5", ":3.25")
    assert Path("out.jsonl").read_text("utf-8") == halved
    adapted.predict_file("t.jsonl", "out.jsonl")
    for line, out in zip(
        LINES.splitlines(), Path("out.jsonl").read_text("utf-8").splitlines(), strict=True
    ):
        assert exactly(out)[:-1] == [pair for pair in exactly(line) if pair[0] != "x"]


def test_the_models_unchanged_columns_pass_through_too():
    line = '{"x":1,"at":"2024-01-31T10:00:00","tags":["a"],"code":7,"zip":"007"}\n'
    Path("t.jsonl").write_text((line + line.replace(":1,", ":1.50,").replace(":7", ':"b"')) * 30)
    sw.adapt(None, "t.jsonl", "t.jsonl").transform_file("t.jsonl", "out.jsonl")
    assert Path("out.jsonl").read_text() == Path("t.jsonl").read_text()


def test_a_renamed_key_keeps_its_place():
    Path("t.jsonl").write_text('{"a":[1],"y":2.5,"z":null}\n')
    adapted = sw.adapt(None, SOURCE, SOURCE.set_axis(["y"], axis=1), repairs={"x": From("y")})
    adapted.transform_file("t.jsonl", "out.jsonl")
    assert Path("out.jsonl").read_text() == '{"a":[1],"x":2.5,"z":null}\n'


@pytest.mark.parametrize(
    ("suffix", "expected"),
    [
        ("parquet", {"same": [{"b": 1, "a": [0.5]}, None, {"b": 2, "a": []}]}),
        ("parquet", {"mixed": ['"7"', "7", "true"], "long": [LONG, None, None]}),
        ("xlsx", {"mixed": ["7", 7, True], "long": [str(LONG), None, None]}),
        ("csv", {"mixed": ["7", "7", "True"], "long": [str(LONG), "", ""]}),
    ],
)
def test_json_that_another_format_cannot_hold_is_text(adapted, suffix, expected):
    Path("t.jsonl").write_text(LINES, "utf-8")
    adapted.transform_file("t.jsonl", f"out.{suffix}")
    found = written(f"out.{suffix}")
    assert {name: found[name] for name in expected} == expected
    assert found["odd"] == ['{"b":1.10}', "{}", '[1,"a",NaN]']
    assert found["fine"][1:] == ["0.1234567890123456789012", "1E400"]
    assert found["huge"][0] == str(10**30)


FAR = datetime.datetime(9999, 12, 31, 23, 59, 59, 999_999)
TYPED = {
    "long": (pa.array([2**64 - 1, None], pa.uint64()), str(2**64 - 1)),
    "float": (pa.array([0.1 + 0.2, None]), "0.30000000000000004"),
    "nan": (pa.array([np.nan, None]), "nan"),
    "decimal": (pa.array([Decimal("1.23456789012345678901"), None]), "1.23456789012345678901"),
    "far": (pa.array([FAR, None]), "9999-12-31 23:59:59.999999"),
    "farther": (pa.array([3_000_000, None], pa.date32()), "10183-09-21"),
    "nanos": (pa.array([10**18 + 1, None], pa.timestamp("ns")), "2001-09-09 01:46:40.000000001"),
    "clock": (pa.array([1, None], pa.time64("ns")), "00:00:00.000000001"),
    "zeros": (pa.array(["007", None]).dictionary_encode(), "007"),
    "bytes": (pa.array([b"text", None]), "text"),
    "uuid": (pa.array([bytes(16), None], pa.uuid()), str(uuid.UUID(int=0))),
}
NESTED = {
    "map": (pa.array([[("k", LONG)], None], pa.map_(pa.string(), pa.int64())), {"k": LONG}),
    "struct": (
        pa.array([{"d": Decimal("1.10"), "n": [np.nan, None], "at": FAR}, None]),
        {"d": "1.10", "n": ["NaN", None], "at": str(FAR)},
    ),
}


@pytest.mark.parametrize("method", ["transform_file", "predict_file"])
@pytest.mark.parametrize("suffix", ["csv", "jsonl", "xlsx", "parquet"])
def test_parquets_types_lose_nothing(adapted, suffix, method):
    zoned = pd.Timestamp("2024-07-01 12:00", tz="Asia/Kolkata")
    columns = {name: cells for name, (cells, _) in (TYPED | NESTED).items()}
    pq.write_table(pa.table({"x": [2.0, 4.0], "zoned": [zoned, None], **columns}), "t.parquet")
    getattr(adapted, method)("t.parquet", f"out.{suffix}")
    if suffix == "parquet":
        found, given = (
            pq.read_table(f"{n}.parquet", columns=["zoned", *columns]) for n in ("out", "t")
        )
        assert found.drop(["nan", "struct"]).equals(given.drop(["nan", "struct"]))
        assert str(found.select(["nan", "struct"]).to_pydict()) == str(
            given.select(["nan", "struct"]).to_pydict()
        )
        return
    found = written(f"out.{suffix}")
    assert {n: str(found[n][0]).lower() for n in TYPED} == {n: t for n, (_, t) in TYPED.items()}
    for name, (_, expected) in NESTED.items():
        assert (found[name][0] if suffix == "jsonl" else json.loads(found[name][0])) == expected
    assert pd.Timestamp(found["zoned"][0]).isoformat() == zoned.isoformat()
    assert not any(found[name][1] for name in columns)


@pytest.mark.parametrize("suffix", ["csv", "jsonl", "xlsx"])
@pytest.mark.parametrize("cells", [[[b"\xff"]], pd.period_range("2024", periods=1, freq="M")])
def test_what_has_no_text_needs_parquet(adapted, suffix, cells):
    pd.DataFrame({"x": [2.0], "odd": cells}).to_parquet("t.parquet")
    with pytest.raises(sw.SourcewardError, match=r"'odd'.*Write Parquet"):
        adapted.transform_file("t.parquet", f"out.{suffix}")


def test_a_sheets_mixed_cells_keep_their_types(adapted):
    cells = [7, "007", True, datetime.datetime(2024, 1, 31), datetime.time(10, 30), 0.5]
    book = openpyxl.Workbook()
    for row in [("x", "mixed"), *((2, cell) for cell in cells)]:
        book.active.append(row)
    book.save("t.xlsx")
    adapted.transform_file("t.xlsx", "out.xlsx")
    assert sheet_rows("out.xlsx")[1:] == [(1, cell) for cell in cells]


def test_a_sheets_empty_cells_are_nulls(adapted):
    pd.DataFrame({"x": [2.0, None], "note": [None, "a"], "unused": None}).to_excel(
        "t.xlsx", index=False
    )
    adapted.transform_file("t.xlsx", "out.jsonl")
    assert written("out.jsonl") == {"x": [1, None], "note": [None, "a"], "unused": [None, None]}


def awkward_frame():
    return pd.DataFrame(
        {
            "x": [2.0, 4.0],
            "long": pd.array([LONG, None], "Int64"),
            "flag": pd.array([True, None], "boolean"),
            "month": pd.period_range("2024", periods=2, freq="M"),
            "grade": pd.Categorical(["b", None], ["c", "b"], ordered=True),
        }
    )


def test_pandas_reads_its_own_dtypes_back(adapted):
    awkward_frame().to_parquet("t.parquet")
    adapted.transform_file("t.parquet", "out.parquet")
    assert_frame_equal(pd.read_parquet("out.parquet"), awkward_frame().assign(x=[1.0, 2.0]))


@pytest.mark.parametrize("header", ["x", "X"])
def test_frames_keep_their_other_columns(adapted, header):
    objects = {"times": [FAR.replace(year=2024), None], "texts": ["a", None], "huge": [10**30, {}]}
    rows = awkward_frame().assign(**{n: pd.Series(c, dtype=object) for n, c in objects.items()})
    assert_frame_equal(
        adapted.transform(rows.rename(columns={"x": header})), rows.assign(x=[1.0, 2.0])
    )
    table = pa.table(
        {header: [2.0, 4.0], **{name: TYPED[name][0] for name in TYPED if name != "nan"}}
    )
    assert adapted.transform(table).drop("x").equals(table.drop(header))
    frame = pl.from_arrow(table.drop("uuid"))
    assert adapted.transform(frame).drop("x").equals(frame.drop(header))


def test_long_integers_that_a_repair_leaves_alone_keep_their_digits(as_library):
    source = pd.DataFrame({"n": LONG + np.arange(60)})
    target = source.assign(n=source.n.mask(source.index == 3, -1))
    adapted = sw.adapt(None, source, target, repairs={"n": Missing(-1)})
    expected = [None if n == -1 else n for n in target.n]
    assert pa.table(adapted.transform(as_library(target)))["n"].to_pylist() == expected
    target.to_csv("t.csv", index=False)
    with pytest.raises(sw.SourcewardError, match="'n' holds integers too long for the floats"):
        adapted.transform_file("t.csv", "out.parquet")


@pytest.mark.parametrize("method", ["transform_file", "predict_file"])
@pytest.mark.parametrize("suffix", ["csv", "parquet"])
@pytest.mark.parametrize(
    "parts",
    [
        [range(500, 1100)],
        [range(LONG + 900, LONG, -3), range(7, 9), range(0)],
        [range(500, 800), [17, 3, 5]],
    ],
)
def test_a_named_index_of_evenly_spaced_ids(adapted, method, suffix, parts, monkeypatch):
    monkeypatch.setattr("sourceward._io.raw.BATCH_CELLS", 1)
    Path("t").mkdir()
    for at, ids in enumerate(parts):
        rows = pd.DataFrame({"x": 100.0}, pd.Index(ids, name="cust"))
        rows.to_parquet(f"t/{at}.parquet", row_group_size=70)
    getattr(adapted, method)("t", f"o.{suffix}")
    assert list(map(int, written(f"o.{suffix}")["cust"])) == [n for ids in parts for n in ids]


def test_an_index_is_no_feature_and_is_not_made_up_for_rows_that_it_does_not_fit(adapted):
    (SOURCE * 2).rename_axis("cust").to_parquet("t.parquet")
    assert len(sw.adapt(None, "t.parquet", SOURCE * 2).reasons) == 1
    pq.write_table(pq.read_table("t.parquet")[5:], "cut.parquet")
    adapted.transform_file("cut.parquet", "o.csv")
    assert list(written("o.csv")) == ["x"]


@pytest.mark.parametrize("method", ["transform_file", "predict_file"])
@pytest.mark.parametrize("output", ["csv", "jsonl", "parquet"])
@pytest.mark.parametrize("suffix", ["csv", "jsonl", "parquet", "xlsx"])
def test_a_header_keeps_its_spaces_unless_its_column_is_read(adapted, method, suffix, output):
    rows = pd.DataFrame({" x ": [100.0, 102.0], " Sp ": ["a", "b"]})
    if suffix == "jsonl":
        rows.to_json("t.jsonl", orient="records", lines=True)
    else:
        getattr(rows, f"to_{suffix.replace('xlsx', 'excel')}")(f"t.{suffix}", index=False)
    getattr(adapted, method)(f"t.{suffix}", f"o.{output}")
    found = written(f"o.{output}")
    assert found.pop(" Sp ") == ["a", "b"]
    assert list(found) == ["x" if method == "transform_file" else "prediction"]


@pytest.mark.parametrize("text", ["Source: the planning office", "END", "Max", "Total"])
def test_a_last_json_record_with_only_a_text_is_a_row(adapted, text):
    rows = [{"x": 100, "n": 1}, {"x": 102, "n": 2}, {"name": text}]
    Path("t.jsonl").write_text("\n".join(map(json.dumps, rows)))
    adapted.transform_file("t.jsonl", "o.parquet")
    assert written("o.parquet")["name"] == [None, None, text]

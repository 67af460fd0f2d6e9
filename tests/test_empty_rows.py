"""A row of missing cells gets its prediction. Blank lines and a spreadsheet's padding get none."""

from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_array_equal

import sourceward as sw

SOURCE = pd.DataFrame({"a": np.arange(60.0) + 0.5, "b": np.arange(60.0) % 7})
WRITERS = {
    "pandas.csv": lambda rows, path: rows.to_csv(path, index=False),
    "pandas.tsv": lambda rows, path: rows.to_csv(path, index=False, sep="\t"),
    "polars.csv": lambda rows, path: pl.from_pandas(rows).write_csv(path),
    "pandas.jsonl": lambda rows, path: rows.to_json(path, orient="records", lines=True),
    "pandas.xlsx": lambda rows, path: rows.to_excel(path, index=False),
}


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def model(rows):
    return rows.a.fillna(-9.5)


def predicted(path, source=SOURCE):
    sw.adapt(model, source, source, task="regression").predict_file(path, "out.parquet")
    return pd.read_parquet("out.parquet").prediction.tolist()


@pytest.mark.parametrize("path", WRITERS)
@pytest.mark.parametrize("columns", [["a"], ["a", "b"]])
@pytest.mark.parametrize("empty", [[0], [3, 4], [2, 8, 9]])
def test_each_row_gets_its_prediction(path, columns, empty):
    rows = SOURCE[columns][:10].drop(index=empty).reindex(range(10))
    WRITERS[path](rows, path)
    assert predicted(path, SOURCE[columns]) == model(rows).tolist()


@pytest.mark.parametrize("path", WRITERS)
def test_a_last_empty_row_is_a_row(path):
    WRITERS[path](SOURCE[:2].reindex(range(3)), path)
    assert predicted(path) == [0.5, 1.5, -9.5]
    WRITERS[path](SOURCE[:2].reindex(range(4)), path)
    assert predicted(path, SOURCE.reindex(range(61))) == [0.5, 1.5, -9.5, -9.5]


@pytest.mark.parametrize(
    "text",
    [
        ",\na,b\n\n1,0\n  \n2,0\n,\n , \n\n",
        "id,a,b\nx,1,0\ny,2,\n,,\n",
        "a\n1\n2\n\n",
        "a\r\r\n1\r\r\n2\r\r\n",
    ],
)
def test_blank_lines_and_padding_are_no_rows(text):
    Path("t.csv").write_bytes(text.encode())
    assert predicted("t.csv", SOURCE if "b" in text else SOURCE[["a"]]) == [1, 2]


def test_empty_rows_across_batches(monkeypatch):
    monkeypatch.setattr("sourceward._io.delimited.BLOCK_BYTES", 16)
    Path("t.csv").write_text("a,b\n1,0\n" + ",\n" * 200 + "2,0\n")
    assert predicted("t.csv") == [1, *[-9.5] * 200, 2]


@pytest.mark.parametrize(("ids", "expected"), [("xy", [1, 2]), ("xx", [1, -9.5, 2])])
def test_a_sheets_blank_line_is_a_row_unless_ids_tell_the_rows(ids, expected):
    book = openpyxl.Workbook()
    for row in (["id", "a", "b"], [ids[0], 1, 0], [], [ids[1], 2, 0]):
        book.active.append(row)
    book.save("t.xlsx")
    assert predicted("t.xlsx") == expected


def test_labels_stay_with_their_rows():
    rows = SOURCE.drop(index=5).reindex(SOURCE.index)
    rows.to_csv("t.csv", index=False)
    adapted, y = sw.adapt(model, SOURCE, SOURCE, task="regression"), model(rows) + rows.index % 2
    assert adapted.evaluate("t.csv", y).to_dict() == adapted.evaluate(rows, y).to_dict()


@pytest.mark.parametrize("suffix", ["csv", "jsonl", "xlsx"])
@pytest.mark.parametrize("columns", [["a"], ["a", "b"]])
def test_empty_last_rows_that_are_written_are_read_back(suffix, columns):
    (rows := SOURCE[columns][:2].reindex(range(4))).to_parquet("t.parquet")
    adapted = sw.adapt(None, SOURCE[columns], SOURCE[columns])
    assert adapted.transform_file("t.parquet", f"t.{suffix}") == 4
    adapted.transform_file(f"t.{suffix}", "out.parquet")
    assert_array_equal(pd.read_parquet("out.parquet"), rows)

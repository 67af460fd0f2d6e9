"""Parquet as other programs write it: old time types, months that differ, and logs of files."""

import datetime
import json
from pathlib import Path
from urllib.parse import quote

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from deltalake import write_deltalake

import sourceward as sw

ROWS = pd.DataFrame({"x": np.arange(60.0)})
ENDS = [datetime.datetime(9999, 12, 31, 23, 59, 59, 999_999), None, datetime.datetime(1, 1, 1)] * 20


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("t").mkdir()


def applied(path="t"):
    sw.adapt(None, ROWS, ROWS).transform_file(path, "out.parquet")
    return pq.read_table("out.parquet")


def as_int96(path, **columns):
    table = pa.table({"x": ROWS.x, **columns})
    pq.write_table(table, path, use_deprecated_int96_timestamps=True, store_schema=False)
    return table


FINE = pa.array(np.arange(60) + 10**18, pa.timestamp("ns"))


@pytest.mark.parametrize(
    "cells", [ENDS, [{"to": [end], "n": 1} for end in ENDS], FINE], ids=["far", "nested", "fine"]
)
def test_int96_times_keep_their_values(cells):
    written = as_int96("t/0.parquet", at=cells)
    assert applied().to_pylist() == written.to_pylist()


def test_int96_times_that_no_unit_holds_are_refused():
    as_int96("t/0.parquet", far=ENDS, fine=FINE)
    with pytest.raises(sw.SourcewardError, match="'fine' has nanoseconds and column 'far'"):
        applied()


def test_months_may_differ_in_spelling_in_types_and_in_columns_that_pass_through():
    ROWS.assign(code=7, old=True).to_parquet("t/1.parquet")
    pd.DataFrame({"new": 0.5, "code": "007", "X ": np.arange(60)}).to_parquet("t/2.parquet")
    assert applied().to_pydict() == {
        "x": [*ROWS.x] * 2,
        "code": ["7"] * 60 + ["007"] * 60,
        "old": [True] * 60 + [None] * 60,
        "new": [None] * 60 + [0.5] * 60,
    }


def test_a_month_may_not_lack_a_column_that_is_read():
    ROWS.assign(y=1).to_parquet("t/1.parquet")
    ROWS.rename(columns={"x": "y"}).to_parquet("t/2.parquet")
    with pytest.raises(sw.SourcewardError, match=r"'x' is in some of its files.*2\.parquet"):
        applied()
    assert sw.profile("t", ignore=["x"]).n_rows == 120


def stream(logs):
    """A sink's folder after it was moved, with a file of one row for each of 0 to 4."""
    Path("t/_spark_metadata").mkdir()
    Path("t/at=1%3A00").mkdir()
    for at in range(5):
        ROWS[at : at + 1].to_parquet(f"t/at=1%3A00/{at}.parquet", index=False)
    for name, files in logs.items():
        paths = (quote(f"/old/at=1%3A00/{at}.parquet") for at in files)
        entries = (json.dumps({"path": f"file://{path}", "action": "add"}) for path in paths)
        Path("t/_spark_metadata", name).write_text("\n".join(["v1", *entries]))


def test_a_streams_folder_is_read_by_its_log():
    stream({"8": [4], "9.compact": [0, 1], "10": [3], "11": [], ".12.tmp": [2]})
    assert applied().to_pydict() == {"x": [0, 1, 3], "at": ["1:00"] * 3}
    for part in ("t/at=1%3A00", "."):
        with pytest.raises(sw.SourcewardError, match="files of the Spark stream"):
            sw.profile(part)


@pytest.mark.parametrize(
    ("logs", "message"), [({"0": [7]}, r"lists 7\.parquet"), ({"0": [0], "2": [1]}, "damaged")]
)
def test_a_stream_that_lost_a_file_is_refused(logs, message):
    stream(logs)
    with pytest.raises(sw.SourcewardError, match=message):
        applied()


@pytest.mark.parametrize(
    ("reader", "settings"),
    [
        ({"minReaderVersion": 2, "minWriterVersion": 5}, {"delta.columnMapping.mode": "name"}),
        ({"readerFeatures": ["deletionVectors"], "writerFeatures": ["deletionVectors"]}, {}),
    ],
    ids=["columnMapping", "deletionVectors"],
)
def test_a_delta_feature_that_changes_what_files_mean_is_refused(reader, settings):
    write_deltalake("t", ROWS)
    log = next(Path("t/_delta_log").glob("*0.json"))
    actions = {k: v for line in log.read_text().splitlines() for k, v in json.loads(line).items()}
    actions["protocol"] = {"minReaderVersion": 3, "minWriterVersion": 7} | reader
    schema = json.loads(actions["metaData"]["schemaString"])
    mapped = {"delta.columnMapping.id": 1, "delta.columnMapping.physicalName": "col-1"}
    schema["fields"][0]["metadata"] = mapped if settings else {}
    actions["metaData"] |= {"configuration": settings, "schemaString": json.dumps(schema)}
    log.write_text("\n".join(json.dumps({name: action}) for name, action in actions.items()))
    with pytest.raises(sw.SourcewardError, match=r"Delta table.*Pass it as a Spark DataFrame"):
        applied()


def test_a_delta_table_keeps_far_int96_times():
    write_deltalake("t", pa.table({"x": ROWS.x, "at": ENDS}))
    as_int96(file := next(Path("t").glob("*.parquet")), at=ENDS)
    log = next(Path("t/_delta_log").glob("*0.json"))
    actions = {k: v for line in log.read_text().splitlines() for k, v in json.loads(line).items()}
    actions["add"]["size"] = file.stat().st_size
    log.write_text("\n".join(json.dumps({name: action}) for name, action in actions.items()))
    assert applied()["at"].to_pylist() == ENDS

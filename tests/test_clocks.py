"""A model sees the hour and the century that were meant, or the call stops."""

import datetime

import pandas as pd
import pytest

import sourceward as sw

LOCAL = pd.Series(pd.date_range("2024-03-01 05:00", periods=60, freq="D", tz="Europe/Paris"))
ZONED, NAIVE = LOCAL.to_frame("at"), LOCAL.dt.tz_localize(None).to_frame("at")


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def reading(part, source):
    return sw.adapt(lambda r: getattr(r["at"].dt, part) + 0.5, source, source, task="regression")


def predicted(adapted, path, **settings):
    adapted.predict_file(sw.TableFile(path, **settings), "out.csv")
    return (pd.read_csv("out.csv").prediction - 0.5).tolist()


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
@pytest.mark.parametrize(("source", "rows"), [(ZONED, NAIVE), (NAIVE, ZONED), (NAIVE, ZONED[:9])])
def test_a_zone_on_one_side_alone_is_refused_until_it_is_named(source, rows, suffix):
    getattr(rows, f"to_{suffix}")(path := f"t.{suffix}", index=False)
    adapted = reading("hour", source)
    for attempt in (lambda: predicted(adapted, path), lambda: sw.adapt(None, source, path)):
        with pytest.raises(sw.SourcewardError, match=r"'at'.*names no zone.*time_zone="):
            attempt()
    assert predicted(adapted, path, time_zone="Europe/Paris") == [5] * len(rows)


@pytest.mark.parametrize("form", [lambda at: at, lambda at: at.dt.date, lambda at: at.astype(str)])
def test_frames_with_no_zone_are_refused(form, as_library):
    with pytest.raises(sw.SourcewardError, match="is in the zone Europe/Paris in the source"):
        reading("hour", ZONED).predict(as_library(NAIVE.assign(at=form(NAIVE["at"]))))


def test_a_source_file_keeps_its_offset():
    ZONED[:25].loc[list(range(25)) * 3].to_csv("t.csv", index=False)
    assert predicted(reading("hour", "t.csv"), "t.csv") == [5] * 75


@pytest.mark.parametrize(
    ("cells", "zone", "cause"),
    [
        (["2024-01-01 05:00+01:00", "2024-01-02 05:00"], None, "with a zone.*and without"),
        (["2024-10-27 02:30"], "Europe/Paris", "skip or show twice"),
        (["2024-01-01 05:00"], "Paris", "must name a zone"),
    ],
)
def test_times_that_no_zone_settles_are_refused(cells, zone, cause):
    pd.DataFrame({"at": cells}).to_csv("t.csv", index=False)
    with pytest.raises(sw.SourcewardError, match=cause):
        predicted(reading("hour", ZONED), "t.csv", time_zone=zone)


def dates(first, last):
    return pd.DataFrame({"at": pd.date_range(f"{first}-01-31", f"{last}-01-31", periods=60)})


@pytest.mark.parametrize("spelling", ["%d/%m/%y", "%d-%b-%y", "%m/%d/%y %H:%M"])
@pytest.mark.parametrize("years", [(1935, 2005), (2020, 2085)])
def test_a_two_digit_year_is_in_the_sources_century(years, spelling):
    (rows := dates(*years)).to_csv("t.csv", index=False, date_format=spelling)
    assert predicted(reading("year", rows), "t.csv") == rows["at"].dt.year.tolist()


def test_a_two_digit_year_that_two_centuries_fit_is_refused():
    year = datetime.date.today().year
    (recent := dates(year - 20, year)).to_csv("t.csv", index=False, date_format="%d/%m/%y")
    assert predicted(reading("year", "t.csv"), "t.csv") == recent["at"].dt.year.tolist()
    (births := dates(year - 99, year)).to_csv("t.csv", index=False, date_format="%d/%m/%y")
    for source in (births, "t.csv"):
        with pytest.raises(sw.SourcewardError, match="century is unclear"):
            predicted(reading("year", source), "t.csv")

import numpy as np
import pandas as pd
import pytest

from tests.making import stored
from traffic_tfm import InputError
from traffic_tfm.ingest.formats import times
from traffic_tfm.instants import as_times, to_utc

HEADER = "segment_id,time,volume\n"


def rows(*pairs):
    return {"obs.csv": HEADER + "".join(f"a,{stamp},{value}\n" for stamp, value in pairs)}


def clock(project):
    return [(time[11:], value) for _, time, value in stored(project)]


def utc(texts, zone="Europe/Berlin", order=None):
    stamps = times.parse_stamps(pd.Index(texts), zone, "file", order)
    return as_times(to_utc(stamps.wall, stamps.offset, zone)[0])


@pytest.mark.parametrize(
    "text",
    [
        *("2019-04-13 15:30", "2019-04-13T13:30:00Z", "2019-04-13 19:00:00.000+05:30", "2019-04-13 08:30-0500"),
        *("2019/4/13 15:30:00", "13.04.2019 15.30", "13/04/19 15:30", "4/13/2019 3:30 PM", "04-13-2019 03:30:00 pm"),
        *("13-Apr-2019 15:30", "13-APR-19 15:30", "April 13, 2019 3:30 p.m.", "Sat, 13 Apr 2019 13:30:00 GMT"),
        *("13 avril 2019 15h30", "201904131530", "20190413T153000", "1555162200", "1555162200000"),
        *("2019-04-13 15:30 CEST", "2019-04-13 13:30:00 UTC", "43568.6458333333"),
    ],
)
def test_spellings_of_one_moment(text):
    assert utc([text])[0] == pd.Timestamp("2019-04-13T13:30Z")


@pytest.mark.parametrize(
    "text", ["2019-02-30 08:00", "2019-04-13 25:00", "2019-04-13 08:61", "2019-04-13 08:00 IST", "total", "17"]
)
def test_what_is_not_a_moment_is_not_read_as_one(text):
    assert pd.isna(utc([text])[0])


def test_any_row_or_the_spacing_decides_the_date_order():
    assert utc(["03/04/2019 12:00", "13/04/2019 12:00"]).month.tolist() == [4, 4]
    assert utc(["03/04/2019 12:00", "03/14/2019 12:00"]).month.tolist() == [3, 3]
    assert utc(["03/04/2019 12:00", "04/04/2019 12:00"]).month.tolist() == [4, 4]
    assert utc(["03/04/2019 12:00"], order="month-first").month.tolist() == [3]


@pytest.mark.parametrize(
    ("texts", "order", "words"),
    [
        (["03/04/2019 12:00", "03/04/2019 13:00"], None, "Set date_order"),
        (["13/04/2019 12:00", "04/14/2019 12:00"], None, "mixes day-first and month-first"),
        (["13/04/2019 12:00"], "month-first", "is not month-first"),
    ],
)
def test_an_open_or_mixed_date_order_stops(texts, order, words):
    with pytest.raises(InputError, match=words):
        utc(texts, order=order)


@pytest.mark.parametrize(
    ("text", "time_format"),
    [
        ("15:30 13.04.2019", "%H:%M %d.%m.%Y"),
        ("2019103-1530", "%Y%j-%H%M"),
        ("19/04/13 15:30", "%y/%m/%d %H:%M"),
        ("2019-04-13 08:30 -0500", "%Y-%m-%d %H:%M %z"),
        ("13/04/2019 3:30:00 PM", "%d/%m/%Y %H:%M"),
        ("2019-04-13 15:30", "%m/%d/%Y %H:%M"),
    ],
)
def test_a_time_format_reads_its_own_stamps_and_leaves_the_usual_ones_readable(project_of, text, time_format):
    project = project_of(rows((text, 1)), f'time_format = "{time_format}"', step="30min")
    assert stored(project) == [("a", "2019-04-13 13:30", 1)]


def test_a_file_in_the_other_date_order_than_the_time_format_stops(project_of):
    project = project_of(
        rows(*((f"04/{day:02}/2019 08:00", 1) for day in range(1, 14))), 'time_format = "%d/%m/%Y %H:%M"'
    )
    with pytest.raises(InputError, match=r"'04/13/2019' is not day-first.*`time_format`"):
        project.ingest()


def test_clocks_that_run_through_24_reach_into_the_next_day():
    clocks = utc(["2019-04-13 23:30", "2019-04-13 24:30", "2019-04-13 25:30"], "UTC")
    assert clocks.strftime("%d %H:%M").tolist() == ["13 23:30", "14 00:30", "14 01:30"]


def test_short_years_come_first_only_where_that_makes_the_days_consecutive():
    assert utc(["25/05/13 12:00", "25/05/14 12:00"]).strftime("%F").tolist() == ["2025-05-13", "2025-05-14"]
    assert utc(["13/05/25 12:00", "14/05/25 12:00"]).strftime("%F").tolist() == ["2025-05-13", "2025-05-14"]
    assert pd.isna(utc(["130525 12:00", "140525 12:00"])).all()


def test_two_readings_at_the_repeated_hour_give_25_hours(project_of):
    hours = [0, 1, 2, 2, *range(3, 24)]
    day = [(f"2019-10-27 {hour:02}:00", value) for value, hour in enumerate(hours)]
    expected = [(f"{(22 + n) % 24:02}:00", n) for n in range(25)]
    assert clock(project_of(rows(*day))) == expected
    assert clock(project_of(rows(*day[::-1]))) == expected


def test_one_reading_at_the_repeated_hour_is_summer_time_and_nothing_slides(project_of):
    night = [("2019-10-27 01:00", 1), ("2019-10-27 02:00", 2), ("2019-10-27 03:00", 3)]
    once = [("23:00", 1), ("00:00", 2), ("02:00", 3)]
    assert clock(project_of(rows(*night))) == once
    assert clock(project_of(rows(*night, *night[:2]))) == once  # the file repeats other rows too
    assert clock(project_of(rows(*night[:2], *night[1:]))) == [("23:00", 1), ("00:00", 2), ("01:00", 2), ("02:00", 3)]


def test_the_hour_that_spring_skips_is_rejected(project_of):
    project = project_of(rows(*((f"2019-03-31 {hour:02}:00", hour) for hour in range(24))))
    assert project.ingest().findings.rejected == {"a local time that the clock change skips": 1}
    assert clock(project) == [("23:00", 0), ("00:00", 1), *((f"{hour - 2:02}:00", hour) for hour in range(3, 24))]


@pytest.mark.parametrize(
    ("day", "labels"),
    [
        ("2019-03-31", [1, 2, 4]),
        ("2019-03-31", [1, 3, 4]),
        ("2019-10-27", [1, 2, 3, 3, 4]),
        ("2019-10-27", [1, 2, 2, 3, 4]),
    ],
)
def test_stamps_that_end_their_hour_cross_a_clock_change_by_either_name(project_of, day, labels):
    project = project_of(rows(*((f"{day} {label}:00", n) for n, label in enumerate(labels))), 'stamps = "end"')
    first = 23 if "-03-" in day else 22
    assert clock(project) == [(f"{(first + n) % 24:02}:00", n) for n in range(len(labels))]


def test_stamps_that_show_they_end_their_interval_land_on_its_start(project_of):
    quarters = rows(*((f"2023/1/1 0:{minute}:00", minute) for minute in (14, 29, 44, 59)))
    assert clock(project_of(quarters, step="15min", zone="UTC")) == [
        ("00:00", 14),
        ("00:15", 29),
        ("00:30", 44),
        ("00:45", 59),
    ]
    for hour in ("{}", "{}:00"):
        text = "segment_id,date,hour,volume\n" + "".join(f"a,2023-01-01,{hour.format(n)},{n}\n" for n in range(1, 25))
        project = project_of({"obs.csv": text}, 'time = ["date", "hour"]', zone="UTC")
        assert stored(project) == [("a", f"2023-01-01 {n:02}:00", n + 1) for n in range(24)]


@pytest.mark.parametrize(
    ("columns", "cells"),
    [
        ("date,hour", "13.04.2019,8"),
        ("date,hour", "2019-04-13 00:00:00,08:00-09:00"),
        ("date,hour", "20190413,800"),
        ("y,m,d,h", "2019,4,13,8"),
        ("date,h,m", "13/04/2019,8,0"),
    ],
)
def test_a_stamp_in_several_columns(project_of, columns, cells):
    project = project_of({"obs.csv": f"segment_id,{columns},volume\na,{cells},5\n"}, f"time = {columns.split(',')}")
    assert stored(project) == [("a", "2019-04-13 06:00", 5)]


@pytest.mark.parametrize("stamp", ["2099-01-01 00:00", "1970-01-01 00:00", "2023-05-01 00:00"])
def test_one_row_with_a_wild_date_is_rejected(project_of, stamp):
    project = project_of(rows(*((f"2019-05-01 {hour}:00", 1) for hour in range(10)), (stamp, 1)))
    assert project.ingest().findings.rejected.total() == 1
    assert project.status()["last_reading"].item() == pd.Timestamp("2019-05-01T07:00Z")
    assert project.workspace.store.rejected.read()[["row", "value"]].to_numpy().tolist() == [[12, stamp]]


@pytest.mark.parametrize("seed", range(16))
def test_any_regular_series_in_local_stamps_comes_back_as_its_instants(project_of, seed):
    random = np.random.default_rng(seed)
    zone, change = [
        ("Europe/Berlin", "2019-10-27"),
        ("America/Chicago", "2021-03-14"),
        ("Australia/Adelaide", "2022-04-02"),
        ("Asia/Kathmandu", "2020-02-29"),
    ][seed % 4]
    step, ends = str(random.choice(["5min", "15min", "1h"])), bool(random.integers(2))
    spelling = random.choice(
        ["%Y-%m-%d %H:%M:%S", "%d/%m/%Y %H:%M", "%m/%d/%Y %I:%M %p", "%d %b %Y %H:%M", "%Y-%m-%dT%H:%M%z"]
    )
    starts = pd.date_range(
        pd.Timestamp(change, tz=zone) - pd.Timedelta(days=1),
        periods=pd.Timedelta(days=4) // pd.Timedelta(step),
        freq=step,
    )
    stamps = (starts + int(ends) * pd.Timedelta(step)).strftime(str(spelling))
    project = project_of(
        rows(*zip(stamps, range(len(starts)), strict=True)), 'stamps = "end"' * ends, zone=zone, step=step
    )
    assert stored(project) == [("a", f"{start:%Y-%m-%d %H:%M}", n) for n, start in enumerate(starts.tz_convert("UTC"))]


def test_clocks_written_without_leading_zeros(project_of):
    text = "segment_id,date,clock,volume\n" + "".join(f"a,2024-05-13,{n},{n}\n" for n in (0, 15, 30, 45, 100))
    project = project_of({"obs.csv": text}, 'time = ["date", "clock"]', zone="UTC", step="15min")
    assert clock(project) == [("00:00", 0), ("00:15", 15), ("00:30", 30), ("00:45", 45), ("01:00", 100)]

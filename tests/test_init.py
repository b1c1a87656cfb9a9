import zipfile

import pandas as pd
import pytest

from tests.making import stored, write
from tests.test_layouts import NPMRDS, PEMS, TMC_IDENTIFICATION, TWO_ZONES, TWO_ZONES_IN_UTC, WEBTRIS, WEBTRIS_TMU
from traffic_tfm import InputError, Project

HOURS = pd.date_range("2024-05-13", periods=48, freq="h")
FIRST = "2024-05-13 00:00"


def table(header, row, each=("",)):
    """`row` is formatted with t (the time), n (its number) and e (each of `each`)."""
    return header + "\n" + "".join(row.format(t=t, n=n + 1, e=e) + "\n" for n, t in enumerate(HOURS) for e in each)


@pytest.fixture
def init(tmp_path):
    def make(files, observations="obs.csv", **options):
        write(tmp_path, files)
        paths = {
            kind: tmp_path / options.pop(kind)
            for kind in ("segments", "weather", "events", "links", "calendars")
            if kind in options
        }
        return Project.init(tmp_path / "project", tmp_path / observations, **paths, **{"timezone": "UTC"} | options)

    return make


@pytest.mark.parametrize(
    ("text", "options", "first"),
    [
        (
            table("Zählstelle;Datum;Stunde;Anzahl Kfz;Anzahl Lkw", "{e};{t:%d.%m.%Y};{t.hour};{n};0", ["01", "02"]),
            {},
            [("01", 1), ("02", 1)],
        ),
        (table("Site,Dir,Start Time,End Time,Count", "7,{e},{t},{t},{n}", "NS"), {}, [("7_N", 1), ("7_S", 1)]),
        (table("row,station_id,lane,timestamp,flow", "{n}{e},S1,{e},{t:%m/%d/%Y %H:%M},{n}", "12"), {}, [("S1", 2)]),
        (table("time,Lane 1 Flow,Lane 2 Flow", "{t},{n},2"), {}, [("obs", 3)]),
        (table("detector,year,month,day,hour,vehicles", "d,{t.year},{t.month},{t.day},{t.hour},{n}"), {}, [("d", 1)]),
        (table(",773869,767541", "{t},{n},5"), {"measure": "volume"}, [("767541", 5), ("773869", 1)]),
        (
            table("Date,Count Northbound,Count Southbound", "{t},{n},5"),
            {},
            [("Count Northbound", 1), ("Count Southbound", 5)],
        ),
        (table("sensor,when,value", "{e},{t},{n}", "ab"), {"measure": "volume"}, [("a", 1), ("b", 1)]),
        (
            "Station,Day," + ",".join(f"H{n:02}" for n in range(1, 25)) + "\nx,2024-05-13," + ",".join(["4"] * 24),
            {"measure": "volume"},
            [("x", 4)],
        ),
    ],
)
def test_the_mapping_and_the_step_are_found_from_names_and_values(init, text, options, first):
    project = init({"obs.csv": text}, **options)
    assert project.config.step == 3600
    assert [(segment, value) for segment, time, value in stored(project) if time == FIRST] == first


@pytest.mark.parametrize(("text", "preset"), [(NPMRDS, "npmrds"), (PEMS, "pems"), (WEBTRIS, "webtris")])
def test_well_known_exports_get_their_preset(init, text, preset):
    assert (
        init({"obs.csv": text}, step="15min" if preset == "webtris" else "5min").config.observations[0].preset == preset
    )


@pytest.mark.parametrize(
    ("text", "options", "line"),
    [
        (table("id,time,car_count,bike_count", "a,{t},{n},2"), {}, 'volume = "car_count"'),
        (table("id,time,count", "a,03/04/2024 {t.hour}:00,{t.hour}"), {}, 'date_order = "day-first"'),
        (table("id,time,count", "a,{t},{n}"), {"timezone": None}, 'timezone = "Europe/Berlin"'),
        (table("time,a,b", "{t},{n},2"), {}, 'measure = "volume"'),
    ],
)
def test_what_the_files_leave_open_is_a_commented_line_that_settles_it(init, tmp_path, text, options, line):
    with pytest.raises(InputError, match=line):
        init({"obs.csv": text}, **options)
    with pytest.raises(InputError):
        Project(tmp_path / "project").ingest()
    settings = tmp_path / "project" / "traffic.toml"
    settings.write_text(settings.read_text().replace(f"# {line}", line))
    assert Project(tmp_path / "project").ingest().added >= 24


def test_the_zone_and_the_key_come_from_the_segments_which_may_share_the_readings_folder(init):
    files = {
        "data/may.csv": table("code,time,count", "{e},{t},{n}", ["K1", "K2"]),
        "data/sites.csv": "Nr;Kürzel;Breite;Länge\n1;K1;55,68;12,57\n2;K2;55,69;12,58",
    }
    project = init(files, "data", segments="data/sites.csv", timezone=None)
    assert (project.config.timezone, project.ingest().not_mappable) == ("Europe/Copenhagen", [])


def test_geometry_weather_and_holidays_inside_the_traffic_table_are_taken_up(init):
    project = init(
        {"obs.csv": table("id,time,count,lat,lon,rain_mm,temp,holiday", "a,{t},{n},52.5,13.4,0.5,283.15,Fair")}
    )
    assert project.ingest().not_mappable == []
    assert project.weather()[["temperature_c", "precipitation_mm"]].drop_duplicates().to_numpy().tolist() == [[10, 0.5]]
    assert len(project.workspace.store.special_days.read()) == 2


def test_a_step_longer_than_the_readings_is_the_tasks(init):
    rows = "".join(f"a,2024-05-13 08:{minute:02},1\n" for minute in range(0, 60, 5))
    config = init({"obs.csv": "segment_id,time,volume\n" + rows}, step="15min").config
    assert (config.step, config.tasks[0].step) == (300, 900)


def test_a_project_with_data_is_not_overwritten(init):
    files = {"obs.csv": table("segment_id,time,volume", "a,{t},{n}")}
    init(files).ingest()
    with pytest.raises(InputError, match="already a project"):
        init(files)


def test_sites_counted_one_after_another_stay_apart(init):
    rows = "".join(f"{'High' if n < 24 else 'Mill'},{t},1\n" for n, t in enumerate(HOURS))
    assert {segment for segment, _, _ in stored(init({"obs.csv": "site,time,volume\n" + rows}))} == {"High", "Mill"}


def test_a_file_for_each_direction_does_not_overwrite_the_other(init):
    files = {f"d/{way}.csv": table("site,direction,time,volume", f"A,{way},{{t}},{n}") for n, way in enumerate("NS")}
    assert stored(init(files, "d"))[:2] == [("A_N", FIRST, 0), ("A_S", FIRST, 1)]


@pytest.mark.parametrize(
    ("text", "first"),
    [
        (table("site,direction,lane,time,volume", "A,{e},{t},10", ["N,1", "N,2", "S,3"]), [("A_N", 20), ("A_S", 10)]),
        (
            table("site,lane,time,volume", "{e},{t},10", ["A,2", *(f"{s},1" for s in "ABCDEFGHIJKL")]),
            [("A", 20), ("B", 10)],
        ),
        (table("site,time,Total,HGV count,lane_count,v85", "A,{t},1{n},3,2,55"), [("A", 11)]),
        (
            table("Zst;Datum;Stunde;KFZ_R1;KFZ_R2", "1173;{t:%y%m%d};{t.hour};{n};7"),
            [("1173_KFZ_R1", 1), ("1173_KFZ_R2", 7)],
        ),
        (table("site,date,time,ampm,volume", "A,{t:%Y-%m-%d,%I:%M,%p},{n}"), [("A", 1)]),
        (
            "station,date,daily_total,"
            + ",".join(f"hour_{n:02}" for n in range(24))
            + "".join(f"\nx,2024-05-1{d} 00:00:00+00,96," + ",".join([str(d)] * 24) for d in (3, 4)),
            [("x", 3)],
        ),
    ],
)
def test_directions_lanes_totals_and_clocks_are_not_mistaken(init, text, first):
    rows = stored(init({"obs.csv": text}, measure="volume"))
    assert [(segment, value) for segment, time, value in rows if time == FIRST][:2] == first


@pytest.mark.parametrize(
    "text", ["a,b\n1,2\n3,4", "site,date,period,volume\n" + "".join(f"A,2024-05-13,{n},5\n" for n in range(48))]
)
def test_a_table_without_usable_times_stops_and_still_leaves_settings_to_edit(init, tmp_path, text):
    with pytest.raises(InputError, match="time"):
        init({"obs.csv": text})
    assert "TO DECIDE" in (tmp_path / "project" / "traffic.toml").read_text()


def test_roadworks_keep_clock_times_that_have_their_own_columns(init):
    works = (
        "segment_id,start_date,start_time,end_date,end_time,closure_type\n"
        "a,13.05.2024,22:00,14.05.2024,05:00,Full closure"
    )
    project = init({"obs.csv": table("segment_id,time,volume", "a,{t},{n}"), "e.csv": works}, events="e.csv")
    project.ingest()
    [event] = project.workspace.store.events.read().to_dict("records")
    assert (event["end"] - event["start"], event["impact"]) == (pd.Timedelta("7h"), 1)


def test_a_true_or_false_column_of_unknown_meaning_is_asked_about(init):
    files = {
        "obs.csv": table("segment_id,time,volume", "a,{t},{n}"),
        "c.csv": "date,is_working_day\n2024-05-13,1\n2024-05-14,0",
    }
    with pytest.raises(InputError, match='when = "is_working_day"'):
        init(files, calendars="c.csv")


def test_the_readings_in_a_folder_are_told_from_its_other_files(init):
    files = {f"in/{name}.csv": table("site,time,volume", name + ",{t},{n}") for name in ("north", "south")}
    files["in/a list of sites.csv"] = "site,opened,lanes\nnorth,2020-01-01,2"
    files["in/weather.csv"] = table("time,rain (mm)", "{t},0")
    rows = stored(init(files, "in", stamps="end"))
    assert rows[:2] == [("north", "2024-05-12 23:00", 1), ("south", "2024-05-12 23:00", 1)]


@pytest.mark.parametrize(
    ("answer", "days"), [(('# when = "zone_a"', 'when = "zone_b"'), 1), (('# when = "zone_a"', "#"), 2)]
)
def test_a_project_with_an_open_question_does_not_run_until_it_is_answered_or_deleted(init, tmp_path, answer, days):
    files = {
        "obs.csv": table("segment_id,time,volume", "a,{t},{n}"),
        "c.csv": "date,zone_a,zone_b\n2024-05-13,true,false\n2024-05-14,false,true",
    }
    with pytest.raises(InputError, match="leave something open"):
        init(files, calendars="c.csv")
    settings = tmp_path / "project" / "traffic.toml"
    with pytest.raises(InputError, match="TO DECIDE is still open"):
        Project(settings.parent)
    settings.write_text(settings.read_text().replace(*answer))
    assert f"calendar files: {days} holiday" in str(Project(settings.parent).ingest())


def test_readings_in_another_layout_stop_the_ingest_and_are_not_left_out(init):
    files = {f"in/{name}.csv": table("site,time,volume", name + ",{t},{n}") for name in ("north", "south")}
    project = init(files | {"in/west.csv": table("station,when,flow", "west,{t},{n}")}, "in")
    with pytest.raises(InputError, match=r"west\.csv has no column"):
        project.ingest()


@pytest.mark.parametrize(
    ("files", "ids"),
    [({"in/a.csv": WEBTRIS_TMU}, ["7B1"]), ({"in/a.csv": WEBTRIS_TMU, "in/b.csv": WEBTRIS}, ["7B1", "A3C"])],
)
def test_webtris_tmu_sites_are_read_alone_and_beside_midas_sites(init, files, ids):
    assert stored(init(files, "in", step="15min")) == [(site, "2024-05-13 08:00", 7) for site in ids]


@pytest.mark.parametrize("zones_lie", ["in the folder", "in the zip", "in the segments file"])
def test_an_npmrds_download_across_two_zones_is_read_in_each_segments_own(init, tmp_path, zones_lie):
    options = {"timezone": "America/New_York"}
    if zones_lie == "in the folder":
        project = init({"in/Readings.csv": TWO_ZONES, "in/TMC_Identification.csv": TMC_IDENTIFICATION}, "in", **options)
    elif zones_lie == "in the zip":
        with zipfile.ZipFile(tmp_path / "download.zip", "w") as archive:
            archive.writestr("Readings.csv", TWO_ZONES)
            archive.writestr("TMC_Identification.csv", TMC_IDENTIFICATION)
        project = init({}, "download.zip", **options)
    else:
        project = init({"obs.csv": TWO_ZONES, "roads.csv": TMC_IDENTIFICATION}, segments="roads.csv", **options)
    assert stored(project, "speed") == TWO_ZONES_IN_UTC

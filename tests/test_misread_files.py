"""Exports that are easy to misread, through `init` and then `ingest`. The folders in faults/ hold invented values."""

import io
import re
import shutil
import tomllib
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from tests.making import write
from traffic_tfm import InputError, Project
from traffic_tfm.config import ObservationSource
from traffic_tfm.ingest.findings import Findings
from traffic_tfm.ingest.formats import delimited
from traffic_tfm.ingest.readings.layouts import Layout, open_readings

FAULTS = Path(__file__).with_name("faults")
ZONE = "Europe/London"
TIMES = pd.date_range("2025-05-13 07:00", periods=12, freq="15min")
COUNTS = [53, 67, 31, 71, 42, 73, 12, 90, 45, 38, 64, 20]  # they add up to 606


class Trial:
    """Runs `init` on a folder, and then answers its questions as a user who agrees with them does."""

    def __init__(self, folder, files, **options):
        if isinstance(files, str):
            shutil.copytree(FAULTS / files, folder / "data")
        else:
            write(folder / "data", files)
        self.folder = folder
        self.asked = ""
        try:
            Project.init(folder, folder / "data", timezone=ZONE, **options)
        except InputError as error:
            self.asked = str(error)
        settings = folder / "traffic.toml"
        self.text = settings.read_text("utf-8")
        answered = re.sub(r"(?s)(?<=# TO DECIDE:)\n.*?\n\n", lambda lines: lines[0].replace("\n# ", "\n"), self.text)
        settings.write_text(answered, "utf-8")
        self.settings = tomllib.loads(answered)

    def rows(self):
        project = Project(self.folder)
        project.ingest()
        rows = project.observations()
        return rows.assign(time=rows["time"].dt.tz_convert(ZONE).dt.strftime("%F %H:%M"))

    def sums(self):
        return self.rows().groupby("segment_id")["volume"].sum().to_dict()


@pytest.fixture
def trial(tmp_path):
    return lambda files, **options: Trial(tmp_path, files, **options)


def csv(header, row, counts=COUNTS):
    """`row` is formatted with t (the time), n (the row's number) and c (a count)."""
    lines = [row.format(t=t, n=n, c=c) for n, (t, c) in enumerate(zip(TIMES, counts, strict=True), 1)]
    return "\n".join([header, *lines] if header else lines) + "\n"


@pytest.mark.parametrize(
    ("folder", "measure", "count", "ids", "first", "last"),
    [
        ("file_per_intersection", None, 32, ["41_1", "41_2", "42_1", "42_2"], "13 07:00", "13 08:45"),
        ("file_per_site_class", None, 16, ["North", "South"], "13 07:00", "13 08:45"),
        ("row_number_column", "volume", 40, ["Channel 1", "Channel 2"], "13 07:00", "13 11:45"),
        ("two_digit_year", None, 36, ["A"], "13 17:00", "15 04:00"),
        ("past_24h", None, 14, ["A"], "13 20:00", "14 02:30"),
        ("clock_only", None, 16, ["Elm Road"], "13 07:00", "13 10:45"),
    ],
)
def test_these_are_read_without_a_question(trial, folder, measure, count, ids, first, last):
    tried = trial(folder, measure=measure)
    rows = tried.rows()
    assert (tried.asked, len(rows), sorted(set(rows["segment_id"]))) == ("", count, ids)
    assert (rows["time"].min(), rows["time"].max()) == (f"2025-05-{first}", f"2025-05-{last}")


def test_an_intersection_that_comes_later_does_not_overwrite_the_first(trial):
    first, second = sorted((FAULTS / "file_per_intersection").iterdir())
    tried = trial({first.name: first.read_text()})
    tried.rows()
    shutil.copy(second, tried.folder / "data")
    sums = tried.sums()
    assert (list(sums), sum(sums.values())) == (["41_1", "41_2", "42_1", "42_2"], 3520)


def test_a_column_of_any_name_that_tells_the_files_apart_joins_the_id(trial):
    files = {f"{n}.csv": csv("time,plc,arm,count", f"{{t}},{n},N,{{c}}\n{{t}},{n},S,{n}") for n in (7, 8)}
    files["8.csv"] = files["8.csv"].replace(",N,", ",N,1")
    assert trial(files).sums() == {"7_N": 606, "7_S": 84, "8_N": 1806, "8_S": 96}


def test_files_with_the_same_channels_and_times_are_asked_about(trial):
    files = {f"{name}.csv": csv("Time,NB,SB", f"{{t}},{{c}},{n}") for n, name in enumerate(["elm", "oak"], 1)}
    tried = trial(files, measure="volume")
    assert 'site = "{file}"' in tried.asked
    assert tried.sums() == {"elm_NB": 606, "elm_SB": 12, "oak_NB": 606, "oak_SB": 24}


def test_vehicle_classes_are_added_up(trial):
    assert sum(trial("file_per_site_class").sums().values()) == 5104


def test_classes_are_known_by_their_values_too(trial):
    assert trial({"c.csv": csv("Ort,Zeit,Art,Anzahl", "A,{t},Pkw,{c}\nA,{t},Lkw,2")}).sums() == {"c": 630}


def test_classes_that_are_sometimes_absent_are_still_lanes(trial):
    tried = trial("class_zero_omitted")
    assert "absent_is_zero = true" in tried.asked
    assert tried.sums() == {"A": 1796}


def test_a_snapshot_is_read_by_its_id_and_only_its_step_is_asked(trial):
    tried = trial("snapshot_id")
    assert re.findall(r"(?m)^  (\w+) =", tried.asked) == ["step"]
    assert tried.rows()["segment_id"].tolist() == [str(number) for number in range(900, 924)]


@pytest.mark.parametrize("snapshots", [1, 12])
def test_sensors_with_their_own_stamps_are_told_apart_by_id_and_not_by_street(trial, snapshots):
    lines = [
        f"{n * 7},{'Elm' if n % 2 else 'Oak'},{20 + n},{t + pd.Timedelta(seconds=3 * n)}"
        for t in TIMES[:snapshots]
        for n in range(10)
    ]
    rows = trial({"c.csv": "\n".join(["ID,Street,Speed,Updated", *lines])}).rows()
    assert (len(rows), rows["segment_id"].nunique()) == (10 * snapshots, 10)


def test_no_files_status_flags_become_roads(trial):
    rows = trial("status_columns", measure="volume").rows()
    assert (len(rows), sorted(set(rows["segment_id"].str[:3]))) == (40, ["501", "502", "777", "778"])


@pytest.mark.parametrize("flag", ["{} Status", "quality_{}"])
def test_the_flags_of_a_later_file_are_ignored_too(trial, flag):
    elm, oak = (csv(f"Time,{s} in,{s} out,{flag.format(s)}", "{t},{c},2,0") for s in ("Elm", "Oak"))
    tried = trial({"elm.csv": elm}, measure="volume")
    write(tried.folder / "data", {"oak.csv": oak})
    assert tried.sums() == {"Elm in": 606, "Elm out": 24, "Oak in": 606, "Oak out": 24}


def test_a_long_file_of_small_counts_does_not_make_a_road_column_the_id(trial):
    hours = pd.date_range("2025-05-01", periods=400, freq="h")
    elm, oak = np.random.default_rng(0).integers(0, 9, (2, 400))
    frame = pd.DataFrame({"Time": hours, "Elm Road": elm, "Oak Street": oak})
    assert trial({"c.csv": frame}, measure="volume").sums() == {"Elm Road": elm.sum(), "Oak Street": oak.sum()}


def test_a_column_that_counts_rows_under_any_name_is_asked_about(trial):
    tried = trial({"c.csv": csv("Lfd,Time,Elm,Oak", "{n},{t},{c},5")}, measure="volume")
    assert 'ignore = ["Lfd"]' in tried.asked
    assert tried.sums() == {"Elm": 606, "Oak": 60}


def test_ingest_refuses_a_column_that_counts_rows_unless_it_is_listed(project_of):
    files = {"obs.csv": csv("No,time,Elm", "{n},{t},{c}")}
    wide = 'layout = "column-per-segment"\nmeasure = "volume"\n'
    with pytest.raises(InputError, match=r"'No' rises by one.*`ignore`.*`columns`"):
        project_of(files, wide, step="15min").ingest()
    assert project_of(files, wide + 'columns = "*"', step="15min").ingest().added == 24


def test_channels_beside_their_total_are_the_segments(trial):
    sums = trial("total_column_only").sums()
    assert (len(sums), sums["Elm Road - motorised"]) == (4, 1069)


@pytest.mark.parametrize(
    ("parts", "is_asked", "sums"),
    [
        ("Elm,Oak", True, {"Elm": 606, "Oak": 0}),
        ("Northbound,Southbound", False, {"Northbound": 606, "Southbound": 0}),
        ("Cars,Trucks", False, {"c": 606}),
    ],
)
def test_a_total_stands_for_vehicle_classes_but_not_for_places(trial, parts, is_asked, sums):
    tried = trial({"c.csv": csv(f"Time,{parts},Total", "{t},{c},0,{c}")})
    assert (bool(tried.asked), tried.sums()) == (is_asked, sums)


def test_a_file_without_a_header_is_offered_one(trial):
    tried = trial("no_header", measure="volume")
    assert "header = [" in tried.asked
    assert tried.rows()["segment_id"].tolist() == ["731"] * 24


def test_a_file_without_a_header_may_have_its_date_and_clock_apart(trial):
    tried = trial({"c.csv": csv("", "{t:%d.%m.%Y;%H:%M};K7;{c}\n{t:%d.%m.%Y;%H:%M};K8;4")})
    assert tried.sums() == {"K7": 606, "K8": 48}


def test_shares_of_speed_bins_are_not_offered_as_speeds(trial):
    tried = trial("speed_shares")
    assert 'volume = "Car Total"' in tried.asked
    assert '# speed = "Speed V85 km/h"' in tried.text
    assert "(%)" not in tried.text


@pytest.mark.parametrize(("date", "order"), [("25/05/13", "year-first"), ("13/05/25", "day-first")])
def test_one_day_with_a_short_year_is_asked_about(trial, date, order):
    tried = trial({"c.csv": csv("site,time,volume", f"A,{date} {{t:%H:%M}},{{c}}")})
    assert f'date_order = "{order}"' in tried.asked
    assert tried.rows()["time"][0] == "2025-05-13 07:00"


@pytest.mark.parametrize("title", ["Start date: 13.05.2025", "Weather:,dry,Date:,13.05.2025"])
def test_clocks_under_one_date_go_on_past_midnight_in_each_direction(trial, title):
    lines = [f"{hour % 24:02}:00,{way},{hour}" for way in "NS" for hour in range(20, 28)]
    rows = trial({"c.csv": "\n".join([title, "", "Time,Direction,Volume", *lines])}).rows()
    expected = pd.date_range("2025-05-13 20:00", periods=8, freq="h").strftime("%F %H:%M").repeat(2)
    assert rows["time"].tolist() == expected.tolist()


def test_the_date_may_be_the_files_name(trial):
    assert trial({"2025-05-13.csv": csv("Time,Volume", "{t:%H:%M},{c}")}).rows()["time"][0] == "2025-05-13 07:00"


def test_the_hours_of_a_day_that_starts_at_four_run_into_the_next(trial):
    lines = "".join(f"A,2025-05-13,{hour},{hour}\n" for hour in range(4, 28))
    times = trial({"c.csv": "site,date,hour,count\n" + lines}).rows()["time"]
    assert (len(times), times.min(), times.max()) == (24, "2025-05-13 04:00", "2025-05-14 03:00")


def test_a_row_for_each_vehicle_becomes_counts_and_mean_speeds(trial):
    tried = trial("per_vehicle")
    speeds = pd.read_csv(FAULTS / "per_vehicle" / "counts.csv").groupby("Channel")["Speed"].mean()
    assert (tried.asked, tried.settings["step"], tried.sums()) == ("", "15min", {"1": 15, "2": 15})
    assert tried.rows()["speed"].tolist() == pytest.approx(speeds.tolist())


def test_vehicles_on_a_quiet_road_are_asked_about(trial):
    gaps = np.random.default_rng(0).exponential(300, 60).round() + 1
    frame = pd.DataFrame({"time": TIMES[0] + pd.to_timedelta(gaps.cumsum(), "s"), "speed": 30})
    assert 'layout = "row-per-vehicle"' in trial({"c.csv": frame}).asked


@pytest.mark.parametrize(("folder", "step"), [("jitter40", "5min"), ("uneven_bins", "5min"), ("step_changes", "15min")])
def test_the_step_is_the_usual_interval_of_all_the_files(trial, folder, step):
    assert trial(folder).settings["step"] == step


def test_a_sample_of_many_files_with_one_stamp_each_shows_the_step(trial):
    times = pd.date_range("2025-05-13", periods=300, freq="5min")
    files = {f"{t:%d%H%M}.csv": f"site,time,volume\nA,{t},5\nB,{t},7\n" for t in times}
    files["132355.csv"] = "<html>Bad gateway</html>"
    tried = trial(files)
    assert (tried.asked, tried.settings["step"]) == ("", "5min")


def test_daily_totals_are_refused_in_plain_words_whatever_the_step(trial):
    tried = trial("daily")
    assert "Daily totals are not read" in tried.asked
    assert "step =" not in tried.asked
    (tried.folder / "traffic.toml").write_text(tried.text.replace('"1d"', '"1h"'))
    with pytest.raises(InputError, match="Daily totals are not read"):
        tried.rows()


@pytest.mark.parametrize(
    ("name", "encoding", "is_asked"),
    [
        *(("Łódź", "cp1250", True), ("Plzeň", "cp1250", True), ("长安街", "gbk", True), ("北通り", "shift_jis", True)),
        *(("Søndre", "cp1252", False), ("Łódź", "utf-16", False), ("Łódź", "utf-8-sig", False)),
    ],
)
def test_the_encoding_is_found_in_any_of_the_files(trial, name, encoding, is_asked):
    files = {
        f"{n}.csv": csv("site;time;volume", site + ";{t};{c}").encode(encoding) for n, site in enumerate(["A", name])
    }
    tried = trial(files)
    assert (name in tried.asked, tried.sums()) == (is_asked, {"A": 606, name: 606})


@pytest.mark.parametrize(("folder", "line", "count"), [("init_encoding", "encoding", 16), ("init_sheets", "sheet", 10)])
def test_a_file_that_needs_a_setting_to_open_still_gives_a_traffic_toml(trial, folder, line, count):
    tried = trial(folder)
    assert f"# TO DECIDE:\n# {line} = " in tried.text
    assert tried.rows()["volume"].count() == count


def test_sheets_that_are_alike_become_sites(trial):
    book = io.BytesIO()
    with pd.ExcelWriter(book) as sheets:
        for name, counts in {"Elm": COUNTS, "Oak": 2}.items():
            pd.DataFrame({"Time": TIMES, "Count": counts}).to_excel(sheets, sheet_name=name, index=False)
    assert trial({"c.xlsx": book.getvalue()}).sums() == {"Elm": 606, "Oak": 24}


def test_a_damaged_file_still_gives_a_traffic_toml(trial):
    assert "c.parquet cannot be read" in trial({"c.parquet": "not Parquet"}).text


def test_every_block_says_how_its_files_are_spelled(trial, tmp_path):
    files = {
        "weather": csv("time;temperature (°C);rain (mm)", "{t:%d.%m.%Y %H:%M};12,5;0").encode("cp1252"),
        "events": "segment_id|start|end\nA|05/13/2025 8:00 PM|05/14/2025 5:00 AM\n",
        "calendars": "date\tname\n26/05/2025\tFair\n",
        "segments": "segment_id;name;latitude;longitude\nA;Père;51,5;-0,1\n".encode("utf-16"),
    }
    write(tmp_path, {f"{kind}.csv": content for kind, content in files.items()})
    paths = {kind: tmp_path / f"{kind}.csv" for kind in files}
    tried = trial({"c.csv": csv("site,time,volume", "A,{t:%Y-%m-%dT%H:%M}+01:00,{c}")}, **paths)
    spelled = {
        kind: [tried.settings[kind][0].get(name) for name in ("encoding", "separator", "time_format")]
        for kind in ("observations", *files)
    }
    assert spelled == {
        "observations": ["utf-8", ",", "%Y-%m-%dT%H:%M%z"],
        "weather": ["cp1252", ";", "%d.%m.%Y %H:%M"],
        "events": ["utf-8", "|", "%m/%d/%Y %I:%M %p"],
        "calendars": ["utf-8", "\t", "%d/%m/%Y"],
        "segments": ["utf-16", ";", None],
    }
    assert tried.sums() == {"A": 606}


def test_init_and_ingest_name_the_columns_that_nothing_reads(tmp_path, capsys):
    write(tmp_path, {"c.csv": csv("site,time,volume,fuel_price", "A,{t},{c},1.7")})
    project = Project.init(tmp_path, tmp_path / "c.csv", timezone=ZONE, verbose=True)
    assert "columns: fuel_price." in capsys.readouterr().out
    assert "them: fuel_price." in str(project.ingest())


def test_constants_are_the_unread_columns_with_one_value_in_every_chunk(tmp_path, monkeypatch):
    text = csv("segment_id,time,volume,site,blank,late", "A,{t},{c},41,,x") + "\nA,2025-05-14 07:00,1,41,,y\n"
    write(tmp_path, {"c.csv": text})
    monkeypatch.setattr(delimited, "CHUNK_CELLS", 20)
    [table] = open_readings(tmp_path / "c.csv", ObservationSource())
    layout = Layout(table, ObservationSource(), 900, Findings())
    assert len(list(layout.rows())) > 1
    assert layout.constants == {"site": "41"}


def test_a_class_that_is_the_sum_of_the_others_is_asked_about(trial):
    parts = {"Car": COUNTS, "HGV": [3, 5] * 6, "Tous": np.add(COUNTS, [3, 5] * 6)}
    rows = pd.concat(pd.DataFrame({"site": "A", "time": TIMES, "class": c, "count": n}) for c, n in parts.items())
    tried = trial({"counts.csv": rows})
    assert ('total_lane = "Tous"' in tried.asked, tried.sums()) == (True, {"A": 606 + 48})


def test_a_column_that_is_the_sum_of_the_others_is_no_road(trial):
    rows = pd.DataFrame({"time": TIMES, "Elm": COUNTS, "Oak": COUNTS[::-1], "geldig": 1})
    rows["Both"] = rows["Elm"] + rows["Oak"]
    assert trial({"counts.csv": rows}, measure="volume").sums() == {"Elm": 606, "Oak": 606}


def test_a_running_total_that_resets_every_hour_is_asked_about(trial):
    times = pd.date_range("2025-05-13", periods=96, freq="15min")
    totals = np.random.default_rng(0).integers(20, 90, (24, 4)).cumsum(axis=1).ravel()
    assert (
        "cumulative = true" in trial({"counts.csv": pd.DataFrame({"site": "A", "time": times, "count": totals})}).asked
    )


@pytest.mark.parametrize("name", ["{site}/counts-{day}.csv", "{site}_2025-05-{day}.csv"])
def test_the_site_may_be_a_folder_or_a_name_before_a_date(trial, name):
    files = {
        name.format(site=site, day=13 + later): pd.DataFrame(
            {"time": TIMES + pd.Timedelta(days=later), "count": np.add(COUNTS, more)}
        )
        for site, more in (("Elm", 0), ("Oak", 1))
        for later in (0, 1)
    }
    assert trial(files).sums() == {"Elm": 2 * 606, "Oak": 2 * 618}


@pytest.mark.parametrize(
    "title", ["Printed date:;20.05.2025\nSurvey date:;13.05.2025", "Ort;K12\nDatum;13.05.2025", "Zählung am 13.05.2025"]
)
def test_the_date_in_a_title_is_that_of_the_survey(trial, title):
    lines = "".join(f"{time:%H:%M};{count}\n" for time, count in zip(TIMES, COUNTS, strict=True))
    rows = trial({"counts.csv": f"{title}\n\nUhrzeit;Anzahl\n{lines}"}).rows()
    assert (rows["time"][0], rows["volume"].sum()) == ("2025-05-13 07:00", 606)


def test_stamps_that_wander_keep_both_of_autumns_repeated_hours(trial):
    random = np.random.default_rng(0)
    times = pd.date_range("2025-10-26", periods=24, freq="15min", tz=ZONE)
    stamps = (times + pd.to_timedelta(random.integers(0, 20, 24), "s")).tz_localize(None)
    rows = trial({"counts.csv": pd.DataFrame({"site": "A", "time": stamps, "count": COUNTS * 2})}).rows()
    assert rows["volume"].tolist() == COUNTS * 2

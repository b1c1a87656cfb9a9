import pytest

from tests.making import stored
from traffic_tfm import InputError
from traffic_tfm.ingest.from_requests import PostedBody, store_posted_observations

T, U = "2024-05-13 08:00", "2024-05-13 09:00"


@pytest.fixture
def read(project_of):
    return lambda text, settings, measure="volume", **options: stored(
        project_of({"obs.csv": text}, settings, **{"zone": "UTC"} | options), measure
    )


def test_a_column_per_segment_or_direction(read):
    wide = 'layout = "column-per-segment"\nmeasure = "volume"\n'
    assert read(f"time,007,7,Total\n{T},1,2,3\n{U},,4,4\n", wide + 'ignore = "total"') == [
        ("007", T, 1),
        ("7", T, 2),
        ("7", U, 4),
    ]
    assert read(f"site,time,N,S\nx,{T},1,2\n", wide + 'segment_id = "site"') == [("x_N", T, 1), ("x_S", T, 2)]


@pytest.mark.parametrize(
    "name",
    [
        "{h:02}:00",
        "{next}:00",
        "{wrapped:02}:00",
        "H{next:02}",
        "V{h:02}",
        "{h}-{next}",
        "{twelve}:00-{next_twelve}:00{half}",
    ],
)
def test_a_row_per_day_with_a_column_per_interval(read, name):
    names = [
        name.format(
            h=h,
            next=h + 1,
            wrapped=(h + 1) % 24,
            twelve=h % 12 or 12,
            next_twelve=(h + 1) % 12 or 12,
            half="AM" if (h + 1) % 24 < 12 else "PM",
        )
        for h in range(24)
    ]
    text = f"segment_id,date,{','.join(names)},total\na,2024-05-13,{','.join(map(str, range(24)))},276\n"
    rows = read(text, 'layout = "column-per-interval"\nmeasure = "volume"\ntime = "date"')
    assert rows == [("a", f"2024-05-13 {hour:02}:00", hour) for hour in range(24)]


def test_a_single_site_and_an_id_of_several_columns(read):
    assert read(f"time,volume\n{T},1\n", 'site = "I-94"') == [("I-94", T, 1)]
    assert read(f"time,volume\n{T},1\n", 'site = "{file}"') == [("obs", T, 1)]
    assert read(f"site,dir,time,volume\n01,N,{T},1\n01,S,{T},2\n", 'segment_id = ["site", "dir"]') == [
        ("01_N", T, 1),
        ("01_S", T, 2),
    ]


def test_lanes_are_summed_once_each_and_a_missing_lane_is_not_a_low_count(read):
    text = f"segment_id,lane,time,volume,speed\na,1,{T},10,80\na,1,{T},10,80\na,2,{T},30,40\na,1,{U},10,70\n"
    assert read(text, 'lane = "lane"') == [("a", T, 40)]
    assert read(text, 'lane = "lane"', "speed") == [("a", T, 50), ("a", U, 70)]
    columns = f"segment_id,time,q1,q2,v1,v2\na,{T},10,30,80,40\na,{U},10,-1,70,\n"
    settings = 'volume = ["q1", "q2"]\nspeed = ["v1", "v2"]'
    assert (read(columns, settings), read(columns, settings, "speed")) == ([("a", T, 40)], [("a", T, 50), ("a", U, 70)])


def test_lanes_without_the_setting_stop_and_are_not_guessed(read):
    lanes = "".join(f"a,{lane},2024-05-13 {hour}:00,{lane}\n" for hour in range(12) for lane in (1, 2))
    with pytest.raises(InputError, match=r"rows 2 and 3.*set `lane`"):
        read("segment_id,lane,time,volume\n" + lanes, "")


def test_zero_is_a_reading_and_blanks_negatives_sentinels_and_speeds_without_vehicles_are_not(read):
    text = f"segment_id,time,volume,speed\na,{T},0,88\nb,{T},,50\nc,{T},-1,-1\nd,{T},999,NULL\ne,{T},3,0\n"
    assert read(text, "missing = [999]") == [("a", T, 0), ("e", T, 3)]
    assert read(text, "missing = [999]", "speed") == [("b", T, 50), ("e", T, 0)]


def test_a_quality_column_filters_only_when_told_to(read):
    text = f"segment_id,time,volume,flag,share\na,{T},1,ok,100\nb,{T},2,Bad,0\n"
    assert len(read(text, "")) == 2
    for rule in (
        'column = "flag", reject = "bad"',
        'column = "flag", accept = ["OK"]',
        'column = "share", minimum = 50',
    ):
        assert read(text, f"quality = {{ {rule} }}") == [("a", T, 1)]


def test_a_status_column_marks_closures_and_keeps_their_readings(project_of):
    project = project_of(
        {"obs.csv": f"segment_id,time,volume,state\na,{T},5,Ouvert\na,{U},0,Barré\n"},
        'status = { column = "state", closed = "barré" }',
    )
    project.ingest()
    assert project.observations()[["volume", "closed"]].to_numpy().tolist() == [[5, 0], [0, 1]]


def test_units_are_converted_to_the_first_that_is_stated(project_of):
    files = {"obs.csv": f"segment_id,time,speed\na,{T},50\n", "us.csv": f"segment_id,time,speed,volume\nb,{T},50,400\n"}
    second = '[[observations]]\npaths = "us.csv"\nunits = { speed = "mph", volume = "vehicles/h" }'
    project = project_of(files, 'units = { speed = "km/h" }', more=second, zone="UTC", step="15min")
    assert (stored(project, "speed"), stored(project)) == ([("a", T, 50), ("b", T, 80.467)], [("b", T, 100)])


NPMRDS = (
    "tmc_code,measurement_tstamp,speed,average_speed,reference_speed,travel_time_seconds\n"
    "107+13366,2024-05-13 08:00:00,31,55,60,40\n"
)
PEMS = (
    "05/03/2024 01:00:00,400001,4,101,N,ML,.265,50,100,120,.05,64.5,10,60,.05,64,1\n"
    "05/03/2024 01:05:00,400001,4,101,N,ML,.265,0,0,118,.05,64.5\n"
)
WEBTRIS = (
    "MIDAS ID, Legacy MIDAS ID, Site Name,,\nA3C,300,MIDAS site,,\n,,,,\n"
    "Local Date, Local Time, Day Type ID, Total Carriageway Flow, Speed Value\n2024/5/13,9:14:00,1,7,90.02\n"
)


def test_the_presets(read):
    assert read(NPMRDS, 'preset = "npmrds"', "speed") == [("107+13366", T, 31)]
    assert read(PEMS, 'preset = "pems"', step="5min") == [("400001", "2024-05-03 08:00", 120)]
    assert read(WEBTRIS, 'preset = "webtris"', step="15min") == [("A3C", T, 7)]


def test_a_row_for_all_lanes_together_is_not_added_to_its_lanes(read):
    text = f"segment_id,lane,time,volume\na,1,{T},100\na,2,{T},100\na,Total,{T},200\nb,1,{T},7\n"
    assert read(text, 'lane = "lane"') == [("a", T, 200), ("b", T, 7)]


def test_a_lane_that_a_later_file_lacks_is_missing_until_it_has_been_gone_for_a_week(project_of):
    header = "segment_id,lane,time,volume\n"
    project = project_of({"obs1.csv": f"{header}a,1,{T},100\na,2,{T},100\n"}, 'lane = "lane"', zone="UTC")
    for name, time in (("obs2.csv", U), ("obs3.csv", "2024-05-21 08:00")):
        project.ingest()
        (project.folder / name).write_text(f"{header}a,1,{time},100\n")
    assert stored(project) == [("a", T, 200), ("a", "2024-05-21 08:00", 100)]


def test_a_lane_that_is_removed_within_one_file_stops_counting_after_a_week(project_of):
    rows = [f"a,{lane},2024-05-{day:02} 08:00,100" for day in range(1, 12) for lane in (1, 2) if lane == 1 or day <= 2]
    project = project_of({"obs.csv": "\n".join(["segment_id,lane,time,volume", *rows])}, 'lane = "lane"', zone="UTC")
    assert [(int(time[8:10]), count) for _, time, count in stored(project)] == [
        (1, 200),
        (2, 200),
        (10, 100),
        (11, 100),
    ]


def test_an_impossible_speed_in_one_lanes_column_is_rejected_and_not_averaged(read):
    assert read(f"segment_id,time,v1,v2\na,{T},255,90\n", 'speed = ["v1", "v2"]', "speed") == [("a", T, 90)]


def test_a_late_correction_for_one_lane_is_not_stored_as_the_whole_count(project_of):
    header, days = "segment_id,lane,time,volume\n", range(1, 31)
    rows = "".join(f"a,{lane},2024-05-{day:02} 08:00,10\n" for day in days for lane in (1, 2))
    project = project_of({"obs1.csv": header + rows}, 'lane = "lane"', zone="UTC")
    project.ingest()
    (project.folder / "obs2.csv").write_text(header + "a,1,2024-05-05 08:00,11\n")
    assert {count for _, _, count in stored(project)} == {20}


def test_a_road_that_was_only_ever_closed_is_exported_under_its_own_id(project_of):
    rows = "segment_id,time,volume,closed\nc,2024-05-13 08:00,4,0\nb,2024-05-13 08:00,,1\na,2024-05-13 08:00,9,0\n"
    project = project_of({"obs.csv": rows})
    project.ingest()
    assert project.observations()[["segment_id", "closed"]].to_numpy().tolist() == [["a", 0], ["b", 1], ["c", 0]]


WEBTRIS_TMU = WEBTRIS.replace("MIDAS", "TMU").replace("A3C", "7B1")
TMC_IDENTIFICATION = (
    "tmc,road,start_latitude,start_longitude,timezone_name\n"
    "east,I-10,30.44,-84.28,America/New_York\nwest,I-10,30.42,-87.22,America/Chicago\n"
)
TWO_ZONES = "tmc_code,measurement_tstamp,speed\n" + "".join(
    f"west,2024-05-13 08:{minute:02}:00,40\neast,2024-05-13 08:{minute:02}:00,60\n" for minute in (0, 15, 30, 45)
)
TWO_ZONES_IN_UTC = [
    (segment, f"2024-05-13 {hour}:{minute:02}", speed)
    for segment, hour, speed in [("east", 12, 60), ("west", 13, 40)]
    for minute in (0, 15, 30, 45)
]
PER_SEGMENT = "timezone_per_segment = true"


@pytest.fixture
def npmrds(project_of):
    def make(text, settings="", zones=TMC_IDENTIFICATION, step="15min"):
        files = {"obs.csv": text, "TMC_Identification.csv": zones}
        return project_of(files, f'preset = "npmrds"\n{settings}', zone="America/New_York", step=step, measure="speed")

    return make


def test_segments_on_another_clock_stop_the_ingest_with_a_remedy_that_works(npmrds):
    with pytest.raises(InputError, match=f"America/Chicago.*{PER_SEGMENT}"):
        npmrds(TWO_ZONES).ingest()
    assert stored(npmrds(TWO_ZONES, PER_SEGMENT), "speed") == TWO_ZONES_IN_UTC


@pytest.mark.parametrize("name", ["TMC_IDENTIFICATION.CSV", "TMC_Identification (1).csv"])
def test_the_list_of_zones_is_found_as_windows_and_browsers_name_it(project_of, name):
    files = {"obs.csv": TWO_ZONES, name: TMC_IDENTIFICATION}
    with pytest.raises(InputError, match="America/Chicago"):
        project_of(files, 'preset = "npmrds"', zone="America/New_York", step="15min").ingest()


def test_other_zones_need_no_setting_where_they_change_no_reading(npmrds):
    same_clock = TMC_IDENTIFICATION.replace("Chicago", "Detroit")
    assert ("west", "2024-05-13 12:00", 40) in stored(npmrds(TWO_ZONES, zones=same_clock), "speed")
    assert ("west", T, 40) in stored(npmrds(TWO_ZONES.replace(":00,", ":00Z,")), "speed")
    assert ("west", T, 40) in stored(npmrds(TWO_ZONES, 'timezone = "UTC"'), "speed")
    only_east = "".join(line for line in TWO_ZONES.splitlines(keepends=True) if "west" not in line)
    assert stored(npmrds(only_east), "speed") == TWO_ZONES_IN_UTC[:4]


def test_a_block_with_one_local_zone_is_obeyed_and_the_report_names_the_other(npmrds):
    assert "America/New_York" in str(npmrds(TWO_ZONES, 'timezone = "America/Chicago"').ingest())


def test_a_segment_without_a_listed_zone_is_not_guessed(npmrds):
    with pytest.raises(InputError, match="no time zone is listed for segment 'west'"):
        npmrds(TWO_ZONES, PER_SEGMENT, TMC_IDENTIFICATION.replace("America/Chicago", "")).ingest()


def test_each_zone_repeats_its_own_hour_in_autumn(npmrds):
    text = "tmc_code,measurement_tstamp,speed\n" + "".join(
        f"{segment},2024-11-03 0{hour}:00:00,{speed}\n"
        for hour, speed in [(0, 10), (1, 11), (1, 12), (2, 13)]
        for segment in ("west", "east")
    )
    assert sorted(stored(npmrds(text, PER_SEGMENT, step="1h"), "speed")) == [
        (segment, f"2024-11-03 0{midnight_utc + n}:00", 10 + n)
        for segment, midnight_utc in [("east", 4), ("west", 5)]
        for n in range(4)
    ]


def test_posted_rows_in_the_layout_of_a_download_get_their_segments_zone(npmrds):
    project = npmrds(TWO_ZONES, PER_SEGMENT)
    project.ingest()
    body = b"tmc_code,measurement_tstamp,speed\nwest,2024-05-13 09:00:00,45\n"
    store_posted_observations(project.workspace, PostedBody(body, ".csv"), layout=1)
    assert stored(project, "speed")[-1] == ("west", "2024-05-13 14:00", 45)

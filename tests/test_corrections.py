"""Mended files, exclusions, changed settings, and batches that are refused."""

import os
import shutil

import numpy as np
import pandas as pd
import pytest
from fastapi.testclient import TestClient
from traffic_tfm.service.app import create_app

from tests.making import KEY, cli, post, readings, rows_of, stored, with_settings, write
from traffic_tfm import InputError, NotFoundError, Project, UnavailableError
from traffic_tfm.ingest import unfinished

END = pd.Timestamp("2024-05-01T00:00Z")
IDS = list("abcd")


def assert_holds(project, rows):
    expected = rows.dropna(subset="volume").sort_values(["time", "segment_id"])
    found = project.observations().dropna(subset="volume")
    assert found[["segment_id", "time", "volume"]].to_numpy().tolist() == (
        expected[["segment_id", "time", "volume"]].to_numpy().tolist()
    )
    ends = expected.groupby("segment_id")["time"].agg(["first", "last"])
    assert project.workspace.store.readings.summary("volume")[["first", "last"]].to_dict() == ends.to_dict()


def changed(rows, place, **values):
    rows = rows.copy()
    rows.loc[rows.index[place], list(values)] = list(values.values())
    return rows


MISTAKES = {
    "a mistyped id": lambda rows: changed(rows, 50, segment_id="typo"),
    "a date too late": lambda rows: changed(rows, 50, time=END + pd.Timedelta(hours=9)),
    "a date too early": lambda rows: changed(rows, -1, time=END - pd.Timedelta(days=61)),
    "a sensor that does not belong": lambda rows: pd.concat([rows, readings(["x"], days=2)]),
    "the wrong id throughout": lambda rows: rows.assign(segment_id=rows["segment_id"].str.upper()),
    "the wrong month throughout": lambda rows: rows.assign(time=rows["time"] + pd.Timedelta(days=31)),
}


@pytest.mark.parametrize("mistake", MISTAKES)
def test_mending_a_file_leaves_what_it_says(project_of, mistake):
    rows = readings(IDS, days=2)
    project = project_of({"obs.csv": MISTAKES[mistake](rows)})
    project.ingest()
    write(project.folder, {"obs.csv": rows})
    report = project.ingest()
    assert_holds(Project(project.folder), rows)
    assert f"{report.withdrawn} withdrawn" in str(report)
    assert f"obs.csv no longer has {report.withdrawn} of its readings" in str(report)


@pytest.mark.parametrize("way", ["deleted", "blanked", "flagged"])
def test_rows_that_are_taken_out_of_a_file_leave_the_store(project_of, way):
    rows = readings(IDS, days=3).assign(speed=50)
    is_bad = (rows["segment_id"] == "b") & (rows["time"] >= END - pd.Timedelta(days=1))
    project = project_of({"obs.csv": rows.assign(flag=np.where(is_bad, "bad", "ok"))})
    project.ingest()
    if way == "flagged":
        project = with_settings(project, '"obs*"', '"obs*"\nquality = { column = "flag", reject = "bad" }')
    else:
        mended = rows[~is_bad] if way == "deleted" else rows.assign(volume=rows["volume"].mask(is_bad))
        write(project.folder, {"obs.csv": mended})
    assert project.ingest().withdrawn == 24
    assert_holds(project, rows[~is_bad])
    assert project.observations()["speed"].count() == len(rows) - 24 * (way != "blanked")


def windows(rows, hours, every):
    times = rows["time"].unique()
    return [rows[rows["time"].isin(times[first : first + hours])] for first in range(0, len(times) - hours + 1, every)]


FEEDS = {
    "a moving window": lambda rows: windows(rows, 12, 2),
    "a window that hardly overlaps": lambda rows: windows(rows, 6, 3),
    "a batch after another": lambda rows: windows(rows, 6, 6),
    "batches in reverse": lambda rows: windows(rows, 6, 6)[::-1],
    "a site after another": lambda rows: [part for _, part in rows.groupby("segment_id")],
    "batches with late rows": lambda rows: [
        part for _, part in rows.groupby((rows.index + 9 * (rows.index % 5 == 0)) // 24)
    ],
    "a log that is cleared out": lambda rows: [rows, rows[-8:]],
    "a sensor missing from a window": lambda rows: [
        rows[:48],
        rows[8:56],
        rows[16:64].query("segment_id != 'a'"),
        rows[24:],
    ],
    "each sensor's latest reading": lambda rows: (
        [rows[: end + 1].drop_duplicates("segment_id", keep="last") for end in range(3, len(rows), 3)] + [rows[-4:]]
    ),
}


@pytest.mark.parametrize("feed", FEEDS)
def test_a_file_that_moves_on_loses_nothing(project_of, feed):
    rows, project = readings(IDS, days=1), project_of({})
    rows = rows[:24] if "latest" in feed else rows
    for content in FEEDS[feed](rows):
        write(project.folder, {"obs.csv": content})
        assert project.ingest().withdrawn == 0
    assert_holds(project, rows)
    assert_holds(with_settings(project, '"obs*"', '"obs*"\nmissing = "x"'), rows)
    assert Project(project.folder).ingest().withdrawn == 0
    assert_holds(project, rows)


def test_a_moving_window_can_be_mended_as_it_moves(project_of):
    rows = readings(IDS, days=1)
    project = project_of({"obs.csv": changed(rows[:48], 30, segment_id="typo")})
    project.ingest()
    write(project.folder, {"obs.csv": rows[8:56].drop(index=21)})
    assert project.ingest().withdrawn == 2
    assert_holds(project, rows[:56].drop(index=21))


def test_a_renamed_file_can_still_be_mended_and_equal_files_of_two_sites_are_both_read(project_of):
    rows = readings(["a"], days=1)
    project = project_of({"obs1.csv": rows})
    project.ingest()
    (project.folder / "obs1.csv").rename(project.folder / "obs2.csv")
    assert project.ingest().files_read == 0
    write(project.folder, {"obs2.csv": rows.drop(index=5)})
    assert project.ingest().withdrawn == 1
    assert project.sources()["source"].tolist() == ["obs2.csv"]

    sites = project_of({"obs_north.csv": rows.drop(columns="segment_id")}, 'site = "{file}"')
    sites.ingest()
    shutil.copy(sites.folder / "obs_north.csv", sites.folder / "obs_south.csv")
    assert {name for name, _, _ in stored(sites)} == {"obs_north", "obs_south"}


def test_lanes_from_two_files_follow_the_mending_of_one(project_of):
    lane = readings(["a"], days=1).assign(volume=10)
    project = project_of({"obs1.csv": lane.assign(lane=1), "obs2.csv": lane.assign(lane=2)}, 'lane = "lane"')
    project.ingest()
    write(project.folder, {"obs1.csv": lane.assign(lane=1, volume=11)})
    assert [value for _, _, value in stored(project)] == [21] * 24


@pytest.mark.parametrize("way", ["file", "request"])
def test_one_stray_row_moves_no_origin_and_condemns_no_sensor(project_of, way):
    rows, stray = readings(IDS), rows_of(("a", END + pd.Timedelta(days=61), 100))
    project = project_of({"obs.csv": pd.concat([rows, stray]) if way == "file" else rows})
    project.ingest()
    if way == "request":
        post(project, stray)
    report = project.ingest()
    assert "Dead sensors" not in str(report)
    assert ("long after all the others" in str(report)) == (way == "request")
    assert project.workspace.history(project.config.task()).until == END


def test_one_sensor_that_goes_on_alone_is_no_stray(project_of):
    project = project_of({"obs1.csv": readings(IDS), "obs2.csv": readings(["a"], days=1, end="2024-05-03T00:00Z")})
    assert "Silent for a day or more: 3" in str(project.ingest())
    assert project.workspace.history(project.config.task()).until == pd.Timestamp("2024-05-03T00:00Z")


def test_a_batch_that_would_multiply_the_segments_waits_to_be_confirmed(project_of):
    project = project_of({"obs1.csv": readings(IDS, days=1)})
    project.ingest()
    numbered = readings(IDS, days=1).assign(segment_id=lambda rows: rows.index)
    api = TestClient(create_app(project), "http://localhost", headers=KEY | {"content-type": "text/csv"})
    refusal = api.post("/v1/observations", content=numbered.to_csv(index=False))
    assert (refusal.status_code, "add 96 to the project's 4" in refusal.text) == (422, True)
    assert "confirm=true" in refusal.text
    write(project.folder, {"obs2.csv": numbered})
    with pytest.raises(InputError, match="ingest --confirm"):
        project.ingest()
    assert len(project.segments()) == 4
    assert project.ingest(confirm=True).added == 96
    more = readings([str(-number) for number in range(1, 200)], days=1).to_csv(index=False)
    assert api.post("/v1/observations?confirm=true", content=more).json()["added"] == 199 * 24


@pytest.mark.parametrize("together", [True, False])
def test_a_file_of_another_site_overwrites_none(project_of, together):
    project = project_of({"obs1.csv": readings(days=1).assign(junction=41)})
    if not together:
        project.ingest()
    write(project.folder, {"obs2.csv": readings(days=1, seed=1).assign(junction=42)})
    with pytest.raises(InputError, match="its column 'junction' says '42' and not '41'"):
        project.ingest()
    assert_holds(project, readings(days=1))
    both = with_settings(project, '"obs*"', '"obs*"\nsegment_id = ["junction", "segment_id"]')
    assert {name for name, _, _ in stored(both)} == {"41_a", "41_b", "42_a", "42_b"}


def test_two_detectors_with_one_name_are_asked_about_however_small_a_part_they_are(project_of):
    rows = readings([str(number) for number in range(20)], days=1).replace({"segment_id": {"19": "18"}})
    with pytest.raises(InputError, match="many others of '18'"):
        project_of({"obs.csv": rows}).ingest()


def test_a_bad_file_is_set_aside_until_it_changes(project_of, monkeypatch, capsys):
    monkeypatch.setattr(unfinished, "QUIET_S", 0)
    days = [readings(days=1, end=END + pd.Timedelta(days=day)) for day in range(3)]
    project = project_of({"obs0.csv": days[0], "obs1.csv": "<html>502 Bad Gateway</html>\n", "obs2.csv": days[2]})
    reports = []
    with pytest.raises(InputError, match=r"obs1\.csv"):
        project.live.ingest_feed(reports.append)
    project.live.ingest_feed(reports.append)
    assert [(report.files_read, list(report.set_aside)) for report in reports] == [(2, ["obs1.csv"]), (0, ["obs1.csv"])]
    assert "obs1.csv is set aside: " in cli(capsys, "sources", "-p", project.folder)[1]
    assert "Files set aside: 1 (obs1.csv)" in cli(capsys, "status", "-p", project.folder)[1]
    write(project.folder, {"obs1.csv": days[1]})
    assert project.ingest().set_aside == {}
    assert_holds(project, pd.concat(days))


def test_another_zone_is_refused_while_a_file_that_it_would_move_is_gone(project_of):
    days = [readings(days=1, end=END + pd.Timedelta(days=day)) for day in (0, 5)]
    local = [rows.assign(time=rows["time"].dt.tz_localize(None)) for rows in days]
    project = project_of({"obs0.csv": local[0], "obs1.csv": local[1]}, zone="Asia/Tokyo")
    project.ingest()
    before = project.observations()
    (project.folder / "obs0.csv").unlink()
    mended = with_settings(project, "Asia/Tokyo", "UTC")
    with pytest.raises(InputError, match=r"has moved on: obs0\.csv \(1 in all\)"):
        mended.ingest()
    pd.testing.assert_frame_equal(mended.observations(), before)
    mended.ingest(confirm=True)
    mended.ingest()
    assert_holds(mended, pd.concat([before[:48], days[1]]))
    write(project.folder, {"obs0.csv": local[0]})
    mended.ingest()
    assert_holds(mended, pd.concat(days))


def test_a_process_with_outdated_settings_cannot_write(project_of, tmp_path):
    outdated = project_of({"obs.csv": readings()})
    outdated.ingest()
    elsewhere = shutil.copytree(outdated.folder, tmp_path / "elsewhere", ignore=shutil.ignore_patterns("store"))
    os.symlink(outdated.folder / "store", elsewhere / "store")
    current = with_settings(outdated, '"obs*"', '"obs*"\nstamps = "end"')
    expected = stored(current)
    sequence = current.workspace.store.readings.sequence()
    for write_with_old_settings in (outdated.ingest, lambda: post(outdated, readings(days=1))):
        with pytest.raises(UnavailableError, match="Restart it"):
            write_with_old_settings()
    with pytest.raises(UnavailableError, match="newer settings"):
        Project(elsewhere).ingest()
    assert (stored(current), current.workspace.store.readings.sequence()) == (expected, sequence)


def test_a_replaced_sensor_is_joined_to_its_history(project_of):
    rows = readings(["new"], days=3)
    ids = np.select([rows.index < 20, rows.index < 50], ["first", "second"], "new")
    project = project_of(
        {"obs.csv": pd.concat([rows.assign(segment_id=ids), rows[60:].assign(segment_id="first", volume=0)])}
    )
    project.ingest()
    (project.folder / "obs.csv").unlink()
    joined = with_settings(
        project, "[[observations]]", 'joined_segments = { first = "second", second = "new" }\n[[observations]]'
    )
    assert_holds(joined, rows)
    history = joined.workspace.history(joined.config.task())
    assert history.values(history.grid(history.first, END))[:, 0].tolist() == rows["volume"].tolist()
    joined.exclude("new", end=rows["time"][10], reason="not yet calibrated")
    assert_holds(joined, rows[10:])
    with pytest.raises(InputError, match="leads back to itself"):
        with_settings(joined, '"new"', '"first"')


def test_an_exclusion_holds_for_forecasts_scores_and_exports_until_it_is_undone(project_of, clock, capsys):
    clock.set(END + pd.Timedelta(hours=3))
    rows = readings(IDS, end=END + pd.Timedelta(hours=3))
    project = project_of({"obs.csv": rows[rows["time"] < END]})
    project.ingest(), project.train(max_steps=1)
    forecast = project.forecast()
    api = TestClient(create_app(project), "http://localhost", headers=KEY)
    request = post(project, rows[rows["time"] >= END]).source
    project.monitor()
    scores = project.accuracy().overall()
    assert (scores["scored"], len(api.get("/v1/forecasts").json()["forecasts"])) == (12, 12)

    status, said, _ = cli(capsys, "exclude", "-p", project.folder, "--segment", "b", "--reason", "loop cut")
    assert (status, "Exclusion 1 takes out 240 stored readings" in said) == (0, True)
    assert {row["segment_id"] for row in api.get("/v1/forecasts").json()["forecasts"]} == set("acd")
    assert project.accuracy().overall()["scored"] == 9
    assert_holds(project, rows.query("segment_id != 'b'"))

    reply = api.post("/v1/exclusions", json={"source": request, "reason": "a test feed"}).json()
    assert (reply["number"], reply["readings"], project.accuracy().overall()) == (2, 9, {})
    assert api.get("/v1/sources").json()["sources"][-1]["state"] == "excluded"
    again = project.forecast()
    assert (again["origin"].iloc[0], set(again["segment_id"])) == (END, set("acd"))

    assert TestClient(create_app(project), "http://localhost").delete("/v1/exclusions/2").status_code == 401
    assert api.delete("/v1/exclusions/2").json()["readings"] == 9
    assert api.delete("/v1/exclusions/2").status_code == 404
    project.exclude(undo=1)
    assert project.accuracy().overall() == pytest.approx(scores)
    pd.testing.assert_frame_equal(project.forecast(origin=END), forecast)
    assert [bool(row["undone"]) for row in api.get("/v1/exclusions").json()["exclusions"]] == [True, True]
    assert "loop cut" in cli(capsys, "exclude", "-p", project.folder, "--list")[1]


@pytest.mark.parametrize(
    ("options", "error", "words"),
    [
        ({"reason": "why"}, InputError, "Say what to exclude"),
        ({"segment_ids": "a"}, InputError, "needs a reason"),
        ({"segment_ids": "typo", "reason": "why"}, NotFoundError, "segment 'typo'"),
        ({"source": "obs.cvs", "reason": "why"}, NotFoundError, "Did you mean 'obs.csv'"),
        ({"start": "2024-05-02", "end": "2024-05-01", "reason": "why"}, InputError, "ends before it begins"),
        ({"undo": 1}, NotFoundError, "No exclusion 1"),
    ],
)
def test_a_wrong_exclusion_says_why(project_of, options, error, words):
    project = project_of({"obs.csv": readings(days=1)})
    project.ingest()
    with pytest.raises(error, match=words):
        project.exclude(**options)
    assert project.exclusions().empty


def ingest_files(project, **files):
    write(project.folder, {f"obs-{name}.csv": rows for name, rows in files.items()})
    return project.ingest()


def days(count):
    rows = readings(IDS, days=count)
    return [day for _, day in rows.groupby(rows["time"].dt.day)]


@pytest.mark.parametrize("hours", [6, 24])
@pytest.mark.parametrize("way", [{"flag": "bad"}, {"volume": np.nan}])
def test_rows_that_are_flagged_or_blanked_are_withdrawn_also_at_the_start_of_a_file(project_of, hours, way):
    monday, tuesday = (day.assign(flag="ok") for day in days(2))
    project = project_of({}, 'quality = { column = "flag", reject = ["bad"] }')
    ingest_files(project, monday=monday, tuesday=tuesday)
    is_wrong = tuesday["time"].dt.hour < hours
    report = ingest_files(project, tuesday=pd.concat([tuesday[is_wrong].assign(**way), tuesday[~is_wrong]]))
    assert report.withdrawn == len(IDS) * hours
    assert_holds(project, pd.concat([monday, tuesday[~is_wrong]]))


@pytest.mark.parametrize("days_early", [1, 31])
def test_mending_a_date_that_was_too_early_gives_back_the_day_that_it_hid(project_of, days_early):
    monday, tuesday = days(2)
    project = project_of({})
    ingest_files(project, monday=monday)
    ingest_files(project, tuesday=tuesday.assign(time=tuesday["time"] - pd.Timedelta(days=days_early)))
    ingest_files(project, tuesday=tuesday)
    assert_holds(project, pd.concat([monday, tuesday]))


def test_a_window_that_is_cut_short_once_loses_nothing(project_of):
    first, second, third = days(3)
    project = project_of({})
    for window in (pd.concat([first, second]), second[second["time"].dt.hour < 3], third):
        ingest_files(project, live=window)
    assert_holds(project, pd.concat([first, second, third]))


def test_an_archived_copy_of_a_feeds_file_can_be_mended(project_of):
    monday, tuesday = days(2)
    project = project_of({})
    ingest_files(project, live=monday)
    ingest_files(project, live=tuesday, archive=monday)
    with pytest.raises(InputError, match=r"is a copy, and its rows came from obs-live\.csv"):
        project.exclude(source="obs-archive.csv", reason="why")
    mended = monday[monday["time"].dt.hour != 9]
    ingest_files(project, archive=mended)
    assert_holds(project, pd.concat([mended, tuesday]))


def test_an_earlier_version_of_an_excluded_file_can_be_restored_under_another_name(project_of):
    [good] = days(1)
    project = project_of({})
    ingest_files(project, day=good)
    ingest_files(project, day=good.assign(volume=999))
    project.exclude(source="obs-day.csv", reason="garbled")
    ingest_files(project, restored=good)
    assert_holds(project, good)


def test_a_zone_can_be_corrected_while_a_feeds_file_stays_in_use(project_of):
    monday, tuesday = (day.assign(time=day["time"].dt.tz_localize(None)) for day in days(2))
    project = project_of({}, zone="UTC")
    ingest_files(project, live=monday)
    ingest_files(project, live=tuesday, archive=monday)
    project = with_settings(project, '"UTC"', '"Etc/GMT+3"')
    with pytest.raises(InputError, match="add --to with the time of its first row"):
        project.ingest()
    project.exclude(source="obs-live.csv", end=tuesday["time"].min(), reason="another zone")
    project.ingest()
    both = pd.concat([monday, tuesday])
    assert_holds(project, both.assign(time=both["time"].dt.tz_localize("Etc/GMT+3").dt.tz_convert("UTC")))


def test_a_lost_exclusion_is_found_and_brought_back(project_of):
    project = project_of({"obs.csv": readings(IDS, days=2)})
    project.ingest()
    for segment_id in "cd":
        project.exclude(segment_id, reason="why")
    max(project.folder.glob("store/amendments/_delta_log/*.json")).unlink()
    assert "amendments: it lacks its last commit" in str(Project(project.folder).check())
    assert Project(project.folder).check(repair=True).is_sound
    assert set(Project(project.folder).observations()["segment_id"]) == {"a", "b"}


def test_a_posted_stray_moves_neither_the_status_nor_the_newest_day(project_of):
    project = project_of({"obs.csv": readings(IDS, days=2)})
    project.ingest()
    post(project, rows_of(("a", END + pd.Timedelta(days=46), 20)))
    assert project.status()["last_reading"].item() == END - pd.Timedelta(hours=1)
    shown = TestClient(create_app(project), "http://localhost").get("/v1/observations").json()["observations"]
    assert len(shown) == 24 * len(IDS)

"""Readings whose interval is not the project's step."""

import numpy as np
import pandas as pd
import pytest

from tests.making import cli, post, readings, rows_of, stored, write
from traffic_tfm import InputError, Project

DAY = "2024-05-13"


def steady(name, every, per_hour=400, start=f"{DAY} 00:00", hours=24):
    """Counts at a constant flow."""
    times = pd.date_range(start, periods=pd.Timedelta(hours=hours) // pd.Timedelta(every), freq=every)
    return pd.DataFrame(
        {"segment_id": name, "time": times, "volume": per_hour * (pd.Timedelta(every) / pd.Timedelta("1h"))}
    )


def flows(project):
    """The distinct hourly flows of each segment, and the number of its steps."""
    rows = project.observations()
    rows["flow"] = (rows["volume"] * 3600 / project.config.step).astype(float).round(2)
    return {name: (sorted(set(part["flow"])), len(part)) for name, part in rows.groupby("segment_id")}


@pytest.mark.parametrize("stamps", ["start", "end"])
@pytest.mark.parametrize("step", ["5min", "15min", "1h"])
def test_a_network_may_mix_intervals(project_of, step, stamps):
    parts = [steady(every, every, 720) for every in ("30s", "1min", "5min", "10min", "15min", "20min", "30min", "1h")]
    rows = pd.concat(parts)
    if stamps == "end":
        rows["time"] += pd.to_timedelta(rows["segment_id"])
    project = project_of({"obs.csv": rows}, f'stamps = "{stamps}"', zone="UTC", step=step)
    assert not project.ingest().findings.rejected
    steps = pd.Timedelta("1D") // pd.Timedelta(step)
    assert flows(project) == {name: ([720], steps) for name in sorted(set(rows["segment_id"]))}
    assert project.observations()["time"].min() == pd.Timestamp(DAY, tz="UTC")


@pytest.mark.parametrize(("before", "after"), [("1h", "15min"), ("15min", "1h"), ("15min", "5min"), ("5min", "15min")])
@pytest.mark.parametrize("way", ["file", "requests"])
def test_a_sensor_may_change_its_interval(project_of, before, after, way):
    rows = pd.concat([steady("a", before, 480, hours=4), steady("a", after, 480, f"{DAY} 04:00", 4)])
    project = project_of({"obs.csv": rows}, zone="UTC", step="15min")
    if way == "file":
        project.ingest()
    for place in range(len(rows)) if way == "requests" else ():
        post(project, rows[place : place + 1])
    found, steps = flows(project)["a"]
    assert found == [480]
    assert steps >= (32 if way == "file" else 27)


def test_three_short_counts_add_up_however_they_arrive(project_of):
    project = project_of({"obs.csv": steady("a", "15min", hours=8)}, zone="UTC", step="15min")
    project.ingest()
    rows = rows_of(("b", f"{DAY} 08:00", 30), ("b", f"{DAY} 08:05", 31), ("b", f"{DAY} 08:10", 32))
    post(project, rows)
    for place in (2, 0, 1):
        post(project, rows[place : place + 1].assign(segment_id="c"))
    post(project, rows[:2].assign(segment_id="d"))
    assert [row for row in stored(project) if row[0] != "a"] == [("b", f"{DAY} 08:00", 93), ("c", f"{DAY} 08:00", 93)]


def test_missing_rows_are_not_taken_for_a_longer_interval(project_of):
    rows = readings(ids=[str(number) for number in range(30)], days=10, step="15min")
    rows = rows[np.random.default_rng(0).random(len(rows)) > 0.4]
    project = project_of({"obs.csv": rows}, step="15min")
    project.ingest()
    assert project.observations()["volume"].tolist() == rows.sort_values(["time", "segment_id"])["volume"].tolist()


def test_a_longer_interval_is_left_out_of_a_shorter_task_by_name_and_forecast_by_a_longer_one(project_of, capsys):
    rows = pd.concat([steady(name, every, hours=24 * 12) for name, every in (("fast", "15min"), ("slow", "1h"))])
    hourly = '[[tasks]]\nname = "hourly"\nmeasure = "volume"\nstep = "1h"\nhorizon = "3h"'
    project = project_of({"obs.csv": rows}, step="15min", more=hourly)
    assert 'slow (1 in all). To forecast them, add a task with step = "1h"' in str(project.ingest())
    project.train(max_steps=1)
    medians = project.forecast().groupby(["task", "segment_id"])["q50"].mean().round().to_dict()
    assert medians == {("hourly", "fast"): 400, ("hourly", "slow"): 400, ("task", "fast"): 100}
    assert "Task task leaves out" in cli(capsys, "forecast", "-p", project.folder)[1]


def test_an_hourly_file_and_a_quarter_hourly_one_may_cover_the_same_day(project_of):
    files = {"obs1.csv": steady("a", "1h"), "obs2.csv": steady("a", "15min", 800, f"{DAY} 10:00", 4)}
    project = project_of(files, zone="UTC", step="15min")
    project.ingest()
    assert project.observations()["volume"].tolist() == [100] * 40 + [200] * 16 + [100] * 40
    assert project.observations()["read_every_min"].tolist() == [60] * 40 + [15] * 16 + [60] * 40


def test_a_stated_interval_is_obeyed_and_daily_totals_are_rejected(project_of):
    sampled = project_of({"obs.csv": steady("a", "1h")}, 'interval = "15min"', step="15min")
    assert [value for _, _, value in stored(sampled)] == [400] * 24
    mixed = project_of({"obs.csv": pd.concat([steady("a", "1h"), steady("b", "1D", 100, hours=24 * 20)])})
    assert mixed.ingest().findings.rejected == {"a count over more than an hour": 20}
    assert list(flows(mixed)) == ["a"]


def test_short_speeds_are_averaged_by_volume_and_a_rate_stays_a_rate(project_of):
    rows = steady("a", "30min", hours=1).assign(volume=[100, 300], speed=[80, 40])
    assert stored(project_of({"obs.csv": rows}, zone="UTC"), "speed") == [("a", f"{DAY} 00:00", 50)]
    rates = project_of({"obs.csv": rows}, 'units = { volume = "vehicles/h" }', zone="UTC")
    assert stored(rates) == [("a", f"{DAY} 00:00", 200)]


@pytest.mark.parametrize("seed", range(3))
def test_stamps_that_jitter_keep_every_count_in_its_interval(project_of, seed):
    rows = steady("a", "5min", hours=6).assign(volume=lambda rows: rows.index % 7 + 20)
    late = pd.to_timedelta(np.random.default_rng(seed).integers(-100, 100, len(rows)), unit="s")
    project = project_of({"obs.csv": rows.assign(time=rows["time"] + late)}, zone="UTC", step="5min")
    assert stored(project) == [("a", f"{time:%Y-%m-%d %H:%M}", volume) for _, time, volume in rows.to_numpy()]


def test_running_totals_are_asked_about_and_their_differences_run_across_files(project_of):
    counts = np.random.default_rng(0).integers(40, 90, 48)
    rows = steady("a", "1h", hours=48).assign(volume=counts.cumsum() + 123_456_789)
    with pytest.raises(InputError, match=r"only rise.*cumulative = true"):
        project_of({"obs.csv": rows}).ingest()
    project = project_of({"obs1.csv": rows[:30]}, "cumulative = true", zone="UTC")
    project.ingest()
    write(project.folder, {"obs2.csv": rows[30:47]})
    project.ingest()
    post(project, rows[47:], layout=1)
    assert [value for _, _, value in stored(project)] == counts[1:].tolist()
    assert stored(project)[0][1] == f"{DAY} 00:00"


@pytest.mark.parametrize("together", [True, False])
def test_vehicles_are_counted_across_files_and_a_quiet_interval_is_zero(project_of, together):
    seconds = [5, 899, 900, 1000, 1100, 1200, 3000]
    rows = pd.DataFrame({"segment_id": "a", "time": pd.Timestamp(DAY) + pd.to_timedelta(seconds, unit="s")})
    rows["v"] = [30, 50, 10, 20, 30, 60, 70]
    project = project_of({"obs1.csv": rows[:4]}, 'layout = "row-per-vehicle"\nspeed = "v"', zone="UTC", step="15min")
    if not together:
        project.ingest()
    write(project.folder, {"obs2.csv": rows[4:]})
    assert [value for _, _, value in stored(project)] == [2, 4, 0, 1]
    assert [value for _, _, value in stored(project, "speed")] == [40, 30, 70]


def test_a_class_without_a_row_is_asked_about(project_of):
    cars = steady("a", "1h").assign(lane="car")
    rows = pd.concat([cars, cars[::3].assign(lane="bus", volume=2)])
    with pytest.raises(InputError, match="absent_is_zero = true"):
        project_of({"obs.csv": rows}, 'lane = "lane"').ingest()
    as_zero = project_of({"obs.csv": rows}, 'lane = "lane"\nabsent_is_zero = true')
    assert [value for _, _, value in stored(as_zero)] == [402, 400, 400] * 8
    as_missing = project_of({"obs.csv": rows}, 'lane = "lane"\nabsent_is_zero = false')
    assert [value for _, _, value in stored(as_missing)] == [402] * 8


def test_another_step_or_unit_converts_the_rows_of_a_file_that_is_gone(project_of):
    rows = steady("a", "15min").assign(speed=80.4672)
    project = project_of({"obs.csv": rows}, 'units = { speed = "km/h" }', step="15min")
    project.ingest()
    (project.folder / "obs.csv").unlink()
    settings = project.folder / "traffic.toml"
    settings.write_text(settings.read_text().replace("15min", "1h").replace("km/h", "mph"))
    write(project.folder, {"obs2.csv": steady("a", "1h", start="2024-05-14").assign(speed=50)})
    changed = Project(project.folder)
    assert "Coverage 100.0%" in str(changed.ingest())
    assert changed.observations()[["volume", "speed"]].round(3).drop_duplicates().to_numpy().tolist() == [[400, 50]]


@pytest.mark.parametrize("step", ["15min", "1h"])
def test_a_stretch_in_which_every_other_row_is_missing_keeps_its_counts(project_of, step):
    times = pd.date_range("2024-05-01", "2024-05-20", freq=step, tz="UTC", inclusive="left")
    rows = pd.DataFrame({"segment_id": "a", "time": times, "volume": 40 + 10 * times.hour})
    rows = rows[(times.day != 10) | (rows.index % 2 == 0)]
    project = project_of({"obs.csv": rows}, step=step)
    project.ingest()
    assert project.observations()["volume"].tolist() == rows["volume"].tolist()

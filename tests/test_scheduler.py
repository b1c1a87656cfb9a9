import socket
import threading

import numpy as np
import pandas as pd
import pytest
from traffic_tfm.pipelines.jobs import Job, slot_at
from traffic_tfm.pipelines.timetable import Timetable

from tests.conftest import CITY_END
from tests.making import cli, free_port, readings, write
from traffic_tfm import Project
from traffic_tfm.errors import UnavailableError


@pytest.mark.parametrize("change", ["2025-03-29", "2025-10-25"])
@pytest.mark.parametrize("zone", ["Europe/Berlin", "Asia/Kathmandu"])
def test_slots_are_evenly_spaced_across_clock_changes_and_follow_the_local_hour(change, zone):
    slots = pd.DatetimeIndex(
        [slot_at(time, 3600, zone) for time in pd.date_range(change, periods=300, freq="10min", tz="UTC")]
    ).unique()
    assert set(np.diff(slots)) == {pd.Timedelta(hours=1)}
    assert set(slots.tz_convert(zone).minute) == {0}


def test_a_slot_runs_once_with_two_schedulers_and_none_is_caught_up_after_downtime(project_of, clock):
    folder, done = project_of({"obs.csv": readings()}).folder, []
    schedulers = [(Job("count", 3600, done.append), Project(folder)) for _ in range(2)]
    for now in ("01:00:40", "01:30:00", "02:00:10", "02:00:40", "09:20:00"):
        clock.set(f"2024-10-27T{now}Z")
        threads = [threading.Thread(target=job.run_if_due, args=[project]) for job, project in schedulers]
        [thread.start() for thread in threads], [thread.join() for thread in threads]
    Job("count", 3600, done.append).run_if_due(Project(folder))  # after a restart
    assert [slot.hour for slot in done] == [1, 2, 9]


def test_a_failed_job_is_recorded_and_retried_ever_later(project_of, clock, capsys):
    project, attempts = project_of({"obs.csv": readings()}), []

    def work(_):
        attempts.append(clock.now.second)
        if len(attempts) < 3:
            raise UnavailableError("The feed is down.")

    job = Job("flaky", 3600, work)
    for second in range(0, 60, 5):
        clock.set(f"2024-05-01T00:01:{second:02}Z")
        job.run_if_due(project)
        if second == 20:
            assert (
                "Job flaky: last run 10 s ago, FAILED 2 times: The feed is down."
                in cli(capsys, "status", "-p", project.folder)[1]
            )
    assert attempts == [0, 10, 30]
    assert project.jobs().loc["flaky", ["failures", "last_success"]].tolist() == [
        0,
        pd.Timestamp("2024-05-01T00:01:30Z"),
    ]


def test_a_forecast_comes_from_the_clock_and_is_exported_while_ingest_weather_and_mlflow_fail(
    copied, clock, monkeypatch
):
    nowhere = f"http://127.0.0.1:{free_port()}"
    more = '[schedule]\nexport = "out/{task}-{origin}.csv"\n'
    more += f'[open_meteo]\nforecast_url = "{nowhere}"\narchive_url = "{nowhere}"'
    write(
        copied.folder,
        {
            "data/observations.parquet": "half a file",
            "traffic.toml": (copied.folder / "traffic.toml").read_text() + more,
        },
    )
    monkeypatch.setenv("TRAFFIC_TFM_MLFLOW_URI", nowhere)
    monkeypatch.setattr("traffic_tfm.ingest.context.open_meteo.BACKOFF_S", 0)
    monkeypatch.setattr("traffic_tfm.ingest.unfinished.QUIET_S", 0)
    clock.set(CITY_END + pd.Timedelta("35min"))
    timetable = Timetable(project := Project(copied.folder))
    for lane in ("weather", "upkeep", "forecast"):
        timetable.run_lane(lane)
    assert project.jobs().query("failures > 0").index.tolist() == ["ingest", "report", "weather"]
    rows = pd.read_csv(project.folder / "out" / "speed-20240612T0630Z.csv")
    assert rows["degraded"].str.contains("stale_input").all()
    assert rows["q50"].tolist() == project.stored_forecast("speed")["q50"].tolist()


def test_a_weather_service_that_hangs_holds_up_no_forecast(copied, clock):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        address = f"http://127.0.0.1:{silent.getsockname()[1]}"
        write(
            copied.folder,
            {
                "traffic.toml": (copied.folder / "traffic.toml").read_text()
                + f'[open_meteo]\nforecast_url = "{address}"\narchive_url = "{address}"'
            },
        )
        clock.set(CITY_END + pd.Timedelta("16min"))
        timetable = Timetable(project := Project(copied.folder))
        weather = threading.Thread(target=timetable.run_lane, args=["weather"])
        weather.start()
        with silent.accept()[0]:
            timetable.run_lane("forecast")
            assert weather.is_alive()
    weather.join()
    assert project.status()["forecast_origin"]["speed"] == CITY_END + pd.Timedelta("15min")


def test_no_forecast_is_made_while_another_scheduler_is_still_ingesting(copied):
    with copied.workspace.store.lock("job-ingest"):
        Timetable(copied).run_lane("forecast")
    assert copied.jobs().empty

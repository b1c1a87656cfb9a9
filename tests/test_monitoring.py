import os
import shutil
from dataclasses import replace

import pandas as pd
import pytest
from fastapi.testclient import TestClient
from prometheus_client.parser import text_string_to_metric_families
from traffic_tfm.pipelines.timetable import Timetable
from traffic_tfm.service.app import create_app

from tests.conftest import CITY_END
from tests.making import cli, readings, wait_for, write
from tests.replaying import assert_live_equals_backtest, replay
from traffic_tfm import InputError, NotFoundError, Project
from traffic_tfm.ingest.from_requests import PostedBody, store_posted_observations
from traffic_tfm.live.accuracy import reason_to_retrain
from traffic_tfm.live.model import LiveModel


def post(project, rows):
    store_posted_observations(project.workspace, PostedBody(rows.to_csv(index=False).encode(), ".csv"))


def cut_back(project, city, end):
    shutil.rmtree(project.folder / "store")
    city.observations[city.observations["time"] < end].to_parquet(project.folder / "data" / "observations.parquet")
    project.ingest()
    return Project(project.folder)


def test_a_replayed_feed_gives_one_run_a_step_and_the_backtests_scores(copied, city, clock, capsys):
    start = pd.Timestamp("2024-06-10T22:30Z")  # across midnight, when the calibration is refreshed
    project = cut_back(copied, city, start)
    rows = city.observations[city.observations["time"].between(start, start + pd.Timedelta("2.5h"), "left")]
    origins = replay(project, rows, clock, "volume")
    assert project.jobs()["failures"].to_dict() == dict.fromkeys(
        ["forecast-speed", "forecast-volume", "ingest", "monitor"], 0
    )
    speed, _ = assert_live_equals_backtest(project, "speed", origins)
    project.compact()
    assert project.accuracy("speed").overall() == pytest.approx(speed)
    assert project.accuracy("speed").by("segment_id")["scored"].sum() == speed["scored"]

    client = TestClient(create_app(project), "http://localhost")
    reply = client.get("/v1/accuracy", params={"limit": 3}).json()
    assert (reply["overall"]["mae"], len(reply["by_segment"]), reply["feed_age_s"]) == (
        pytest.approx(speed["mae"]),
        3,
        2760,
    )
    samples = {
        (s.name, *s.labels.values()): s.value
        for m in text_string_to_metric_families(client.get("/metrics").text)
        for s in m.samples
    }
    assert samples["traffic_tfm_live_coverage_80", "speed"] == pytest.approx(speed["coverage_80"])
    assert (samples["traffic_tfm_job_failures", "ingest"], samples["traffic_tfm_http_replies_total", "200"]) == (0, 1)
    assert f"MAE {speed['mae']:.3f}" in cli(capsys, "status", "-p", project.folder)[1]
    assert cli(capsys, "monitor", "-p", project.folder)[0] == 0
    tracker = project.workspace.tracker.client
    [run] = tracker.search_runs(["1"], "tags.monitors = 'speed'")
    assert run.data.metrics["mae"] == pytest.approx(speed["mae"])
    assert_live_equals_backtest(project, "volume", origins)


def test_a_model_held_in_memory_gives_what_a_fresh_one_does_after_every_kind_of_change(copied, city):
    start = CITY_END - pd.Timedelta("20h")
    project = cut_back(copied, city, start)
    [task], rows = project.config.select_tasks("volume"), city.observations
    held, later = LiveModel(project.workspace, task), rows[rows["time"] >= start]
    held.outlook().run()
    changes = [
        later[later["time"] < start + pd.Timedelta("1h")],
        rows[rows["time"] == "2024-06-08T07:00Z"].assign(volume=1),  # a correction that calibration has used
        rows[(rows["segment_id"] == "A1-A2") & rows["time"].between("2024-06-01", start)].assign(segment_id="A0"),
        later,  # past the spare steps
    ]
    for change in changes:
        post(project, change)
        kept, fresh = held.outlook().run(), LiveModel(Project(project.folder).workspace, task).outlook().run()
        pd.testing.assert_frame_equal(kept.rows, fresh.rows, atol=2e-3)
        assert kept.info.data_digest == fresh.info.data_digest


def test_runs_made_with_hindsight_are_not_scored(copied):
    copied.forecast("speed", origin="2024-06-01T08:00")
    assert copied.monitor() == 0
    assert copied.accuracy().overall() == {}


def test_a_lasting_loss_of_skill_or_age_is_a_reason_to_retrain(copied, city):
    [task], workspace = copied.config.select_tasks("speed"), copied.workspace
    assert reason_to_retrain(workspace, task) is None
    for path in (workspace.serving(task).folder / "serving", *workspace.serving(task).copies.registered()):
        os.utime(path, (0, 0))
    assert "has not seen the last 7d" in reason_to_retrain(workspace, task)
    write(
        copied.folder,
        {
            "traffic.toml": (copied.folder / "traffic.toml").read_text()
            + '[schedule]\nretrain_every = "90d"\nretrain_time = "1s"'
        },
    )
    project, reasons = Project(copied.folder), []
    for day in range(3):
        run = LiveModel(project.workspace, task).outlook(CITY_END + pd.Timedelta(days=day)).run()
        project.workspace.store.runs.add(run)
        post(
            project, run.rows[["segment_id", "time"]].assign(speed=run.usual_levels["weekly_profile"] + 0.01)
        )  # the profile wins
        project.monitor()
        reasons.append(reason_to_retrain(project.workspace, task))
    assert reasons[:2] == [None, None]
    assert "for 3 days" in reasons[2]
    [trained] = project.retrain()
    run = project.workspace.tracker.client.get_run(trained.run_id).data
    assert (trained.task, run.params["validation_end"]) == ("speed", "2024-06-14T09:00:00+00:00")
    assert "version 1" in run.tags["init_from"]


def test_rollback_walks_back_and_the_api_follows_an_alias_without_a_failed_request(copied, capsys, monkeypatch):
    monkeypatch.setattr("traffic_tfm.live_project.WATCH_EVERY_S", 0.05)
    tracker = copied.workspace.tracker
    first = tracker.version("speed", "1")
    for _ in range(2):
        tracker.client.create_model_version(first.name, first.source, first.run_id)
    with TestClient(create_app(copied), "http://localhost") as client:

        def serving():
            return client.post("/v1/forecasts", json={"segment_id": "A1-A2"}).raise_for_status().json()["model_version"]

        assert serving() == "1"
        copied.promote(2)
        assert serving() == "2"
        tracker.client.set_registered_model_alias(first.name, "champion", "3")
        wait_for(lambda: serving() == "3")
        assert cli(capsys, "rollback", "-p", copied.folder)[:2] == (0, "Version 2 is the champion of speed again.\n")
        assert (copied.rollback(), serving(), tracker.champion("speed")) == ("1", "1", "1")
    with pytest.raises(InputError, match="first champion"):
        copied.rollback()


def test_runs_expire_a_week_past_their_horizon_but_the_newest_and_the_scores_stay(copied, city, clock):
    project, origins = cut_back(copied, city, first := CITY_END - pd.Timedelta("1h")), []
    for made in (first, first + pd.Timedelta(days=2)):
        clock.set(made)
        origins.append(project.forecast("speed")["origin"][0])
        clock.set(made + pd.Timedelta("1h"))
        post(project, city.observations[city.observations["time"] >= first])
    clock.set(first + pd.Timedelta(days=7))
    project.compact()
    assert len(project.stored_forecast(origin=origins[0]))
    clock.set(first + pd.Timedelta(days=30))
    project.compact()
    with pytest.raises(NotFoundError, match="expired"):
        project.stored_forecast(origin=origins[0])
    assert set(project.stored_forecast()["origin"]) == {CITY_END}
    assert project.accuracy().overall()["scored"] > 50


def test_readings_that_are_read_again_under_new_settings_are_scored_once(copied, city):
    project = cut_back(copied, city, CITY_END - pd.Timedelta("1h"))
    project.forecast("speed")
    city.observations.to_parquet(project.folder / "data" / "later.parquet")
    settings = (project.folder / "traffic.toml").read_text().replace('"data/observations.parquet"', '"data/*.parquet"')
    scores = []
    for text in (settings, settings.replace("units =", 'missing = ["n/a"]\nunits =')):
        write(project.folder, {"traffic.toml": text})
        (project := Project(project.folder)).ingest()
        project.monitor("speed")
        scores.append(project.accuracy().overall())
    assert scores[0]["scored"] > 50
    assert scores[1] == pytest.approx(scores[0])


def small_running_project(project_of, clock, rows):
    project = project_of({"obs.csv": rows})
    clock.set(rows["time"].max() + pd.Timedelta("61min"))
    project.ingest()
    project.train(max_steps=2)
    return project


def test_a_renamed_task_leaves_no_runs_and_no_failing_job_behind(project_of, clock, capsys):
    old = small_running_project(project_of, clock, readings())
    old.forecast()
    for job in ("forecast-task", "retrain-task", "weather"):
        old.live.jobs.record(job, clock.now, clock.now, 1.0, "It failed.")
    old.live.jobs.record("ingest", clock.now, clock.now, 1.0, None)
    settings = (old.folder / "traffic.toml").read_text()
    write(old.folder, {"traffic.toml": settings.replace('name = "task"', 'name = "new"')})
    project = Project(old.folder)

    project.report()
    [run] = project.workspace.tracker.client.search_runs(["1"], "tags.monitors = 'new'")
    assert run.data.metrics["failures/forecast-task"] == 0
    said = cli(capsys, "status", "-p", project.folder)[1]
    metrics = TestClient(create_app(project), "http://localhost").get("/metrics").text

    project.compact()
    assert len(old.stored_forecast()) == 6
    clock.set(clock.now + pd.Timedelta(days=9))
    project.compact()
    assert project.workspace.store.runs.rows.read().empty
    assert ("Job ingest" in said, "FAILED" in said) == (True, False)
    assert ('name="ingest"' in metrics, "forecast-task" in metrics) == (True, False)


@pytest.mark.parametrize("feed_was_ahead_too", [False, True])
def test_a_run_made_with_the_clock_ahead_is_not_fresh_and_hides_no_later_run(project_of, clock, feed_was_ahead_too):
    project = small_running_project(project_of, clock, readings())
    now, ahead = clock.now, clock.now + pd.Timedelta(days=10)
    clock.set(ahead)
    if feed_was_ahead_too:
        post(project, readings(days=1, end=ahead.floor("h")))
    Timetable(project).run_lane("forecast")
    assert project.status()["forecast_origin"]["task"] == ahead.floor("h")

    clock.set(now)
    client = TestClient(create_app(project), "http://localhost")
    assert client.get("/v1/forecasts").json()["stale"]
    assert not project.workspace.store.runs.is_running()
    Timetable(project).run_lane("forecast")
    served = client.get("/v1/forecasts").json()
    assert (pd.Timestamp(served["origin"]), served["stale"]) == (now.floor("h"), False)
    assert set(project.jobs()["ended"]) == {now}

    project.compact()
    clock.set(ahead - pd.Timedelta("1h"))
    Timetable(project).run_lane("forecast")
    clock.set(ahead)
    post(project, readings(days=1, end=ahead.floor("h"), seed=1))
    Timetable(project).run_lane("forecast")
    scored_runs = project.workspace.store.runs.live("task", ahead.floor("h"))
    assert scored_runs["run_id"].tolist() == [project.workspace.store.runs.index.read()["run_id"].iloc[-1]]
    assert len(project.workspace.store.runs.index.read()) == 4


def test_the_last_run_of_an_origin_is_served_whatever_amendments_it_saw(project_of, clock):
    project = small_running_project(project_of, clock, readings())
    run, runs = project.live.compute(project.config.task(), None), project.workspace.store.runs
    for withdrawals in (3, 1):
        runs.add(replace(run, info=replace(run.info, withdrawals=withdrawals)))
    assert [runs.find("task", origin)[1].withdrawals for origin in (run.info.origin, None)] == [1, 1]

import numpy as np
import pandas as pd
import pytest
from fastapi.testclient import TestClient
from traffic_tfm.service.app import create_app

from tests.making import cli, cut, forecast, make_panel, post, random_model, readings

END = pd.Timestamp("2024-05-01T00:00Z")


def before_end(rows, segment, days):
    return (rows["segment_id"] == segment) & (rows["time"] >= END - pd.Timedelta(days=days))


@pytest.fixture
def faulty(project_of):
    rows = readings(("dead", "doubled", "long_dead", "silent", "sound", "stuck", "wild"), days=200)
    rows.loc[before_end(rows, "dead", 3), "volume"] = 0
    rows.loc[before_end(rows, "doubled", 4), "volume"] *= 2
    rows.loc[before_end(rows, "long_dead", 60), "volume"] //= 200
    rows.loc[before_end(rows, "stuck", 2), "volume"] = 555
    rows.loc[before_end(rows, "wild", 0.5) & (rows["time"].dt.hour == 15), "volume"] = 9999
    return project_of({"obs.csv": rows[~before_end(rows, "silent", 11)]})


def test_each_fault_is_named_and_dated(faulty):
    report = str(faulty.ingest())
    rows = faulty.sensors().rows
    days = ((END - rows["since"]) / pd.Timedelta(days=1)).round(1)
    assert rows["state"].tolist() == ["near_zero", "jump", "near_zero", "silent", "ok", "stuck", "ok"]
    assert days[["dead", "doubled", "silent", "stuck"]].tolist() == [3, 4, 11, 2]
    assert rows.index[rows["or_earlier"]].tolist() == ["long_dead"]
    assert rows["factor"]["doubled"] == pytest.approx(2, abs=0.05)
    assert rows.index[rows["wild_days"] > 0].tolist() == ["wild"]
    assert "Stuck on one value: 1 (stuck since 2024-04-29 02:00)" in report
    assert "wild reading, which forecasts ignore if it stands alone: 1 (9999 on wild, 2024-04-30)" in report


def test_forecasts_status_and_metrics_have_the_reports_verdict(faulty, clock, capsys):
    clock.set(END)
    faulty.ingest()
    faulty.train(max_steps=2)
    reasons = faulty.forecast().groupby("segment_id")["degraded"].first().str.replace(",?baseline", "", regex=True)
    suspect = "suspect_sensor"
    assert reasons.tolist() == [suspect, "level_change", suspect, "stale_input", "", suspect, ""]
    metrics = TestClient(create_app(faulty), "http://localhost").get("/metrics").text
    assert 'traffic_tfm_sensors{state="near_zero",task="task"} 2.0' in metrics
    assert f'traffic_tfm_bad_sensor_share{{task="task"}} {4 / 7}' in metrics
    status, out, _ = cli(capsys, "status", "--check", "-p", faulty.folder)
    assert (status, "fresh" in out, "MOST OF THE FEED IS BAD" in out) == (1, True, True)
    assert "stuck" in cli(capsys, "sensors", "-p", faulty.folder, "--out", faulty.folder / "sensors.csv")[1]
    assert len(pd.read_csv(faulty.folder / "sensors.csv")) == 7

    faulty.exclude(["dead", "long_dead"], reason="removed")
    faulty.forecast()
    assert cli(capsys, "status", "--check", "-p", faulty.folder)[0] == 0


@pytest.mark.parametrize("days", [6, 40])
def test_a_feed_that_switches_to_mph_is_noticed(project_of, clock, days):
    clock.set(END)
    rows = readings(tuple("abcd"), days=days).rename(columns={"volume": "speed"})
    rows["speed"] = 60 + rows["speed"] % 17
    is_new = rows["time"] >= END - pd.Timedelta(hours=30)
    project = project_of({"obs.csv": rows[~is_new]}, measure="speed")
    project.ingest()
    assert project.status()["bad_sensor_share"].tolist() == [0]
    post(project, rows[is_new].assign(speed=rows["speed"] / 1.609))
    assert project.status()["bad_sensor_share"].tolist() == [1]
    assert "km/h to mph" in str(project.sensors())
    assert set(project.sensors().rows["since"]) == {END - pd.Timedelta(hours=30)}


def test_a_holiday_is_no_fault(project_of):
    rows = readings(days=40, end="2024-05-01T22:00Z")
    rows.loc[rows["time"] >= "2024-04-30T22:00Z", "volume"] //= 3
    states = {}
    for top in ('country = "DE"', ""):
        project = project_of({"obs.csv": rows}, top=top)
        project.ingest()
        states[top] = set(project.sensors().rows["state"])
    assert list(states.values()) == [{"ok"}, {"jump"}]


def test_a_short_count_that_is_long_over_is_not_a_dead_sensor(project_of):
    counts = readings(("b", "c"), days=2, end="2024-03-01T00:00Z")
    project = project_of({"obs.csv": pd.concat([readings(("a",), days=70), counts])})
    project.ingest()
    assert project.sensors().rows["state"].tolist() == ["ok", "finished", "finished"]
    assert project.sensors().bad_share == 0


def test_small_counts_with_many_zeros_raise_no_alarm():
    rate = np.tile(np.repeat([0.02, 1.0, 3.0, 0.5], 24), 40)[:, None] * np.linspace(0.3, 3, 30)
    panel = make_panel(np.random.default_rng(0).poisson(rate), "2024-02-01T00:00Z", step_s=900)
    model = random_model(panel)
    assert {text for origin in range(3600, 3700, 9) for text in forecast(model, panel, origin)["degraded"]} == {""}


@pytest.mark.parametrize("days", [20, 60])
def test_in_a_long_gap_a_segment_keeps_its_own_scale(days):
    values = np.random.default_rng(0).poisson([1000, 50, 60], (200 * 24, 3)).astype(float)
    values[-days * 24 :, 0] = np.nan
    window = cut(make_panel(values, "2024-02-01T00:00Z"), 199 * 24)
    assert window.mean[0, 0].item() == pytest.approx(1000, rel=0.02)


def test_a_measure_that_stops_while_another_goes_on_is_silent(project_of):
    rows = readings(days=20)
    rows["speed"] = (50 + rows["volume"] % 9).where(rows["time"] < END - pd.Timedelta(days=5))
    project = project_of({"obs.csv": rows}, measure="speed")
    project.ingest()
    assert set(project.sensors().rows["state"]) == {"silent"}

"""What was stored with 0.1.0 opens whole, and the calls that its manual showed still work on it."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from fastapi.testclient import TestClient
from traffic_tfm.service.app import create_app

from tests.making import KEY, cli
from traffic_tfm import Project

ARCHIVE = Path(__file__).with_name("released") / "0.1.0.tar.xz"
END = pd.Timestamp("2024-06-12T06:00Z")
QUANTILES = ["q05", "q10", "q50", "q90", "q95"]
REGISTERED_MODEL = """
import sys, mlflow
from traffic_tfm import Project

project = Project("demo")
mlflow.set_tracking_uri(project.workspace.mlflow.uri)
model = mlflow.pyfunc.load_model("models:/traffic-tfm-speed@champion")
model.predict(project.model_input("speed")).to_csv("rows.csv")
"""


@pytest.fixture
def project(tmp_path, clock, monkeypatch):
    shutil.unpack_archive(ARCHIVE, tmp_path, filter="data")
    monkeypatch.chdir(tmp_path)
    clock.set(END)
    return Project("demo")


def assert_as_released(rows, name="forecast.csv", is_made_anew=False):
    """A forecast that is made anew has other lags after Whit Monday, and is calibrated by the hour."""
    expected = pd.read_csv(Path("demo", "expected", name), dtype={"model_version": str}, keep_default_na=False)
    expected = expected[expected["task"].isin(rows["task"])]
    for column in ("segment_id", "model_version", "unit", "degraded"):
        assert rows[column].tolist() == expected[column].tolist()
    assert pd.to_datetime(rows["time"]).tolist() == pd.to_datetime(expected["time"]).tolist()
    if not is_made_anew:
        np.testing.assert_allclose(rows[QUANTILES], expected[QUANTILES], rtol=0.01, atol=0.002)
    for task, own in rows.groupby("task"):
        released = expected[expected["task"] == task]
        assert np.abs(own["q50"].to_numpy() - released["q50"]).sum() < 0.015 * released["q50"].sum()
        assert (own["q90"] - own["q10"]).mean() == pytest.approx((released["q90"] - released["q10"]).mean(), rel=0.35)


def test_the_store_opens_whole_and_its_files_count_as_read(project, tmp_path):
    report = project.ingest()
    assert (report.files_read, report.added, report.corrected) == (0, 0, 0)
    for kind in ("observations", "segments", "links", "weather", "events", "calendars", "rejected"):
        project.export(kind, tmp_path / "now.csv")
        expected = pd.read_csv(project.folder / "expected" / f"{kind}.csv")
        pd.testing.assert_frame_equal(pd.read_csv(tmp_path / "now.csv"), expected, obj=kind)
    readings = project.observations().set_index(["segment_id", "time"])
    corrected = readings.loc[[("B2-B3", pd.Timestamp("2024-06-12T05:00Z"))]]
    assert corrected["speed"].tolist() == [41.5]
    assert_as_released(project.stored_forecast())
    assert_as_released(project.stored_forecast(origin="2024-06-12T05:00Z"), "first run.csv")
    assert project.monitor() == 0
    scores = json.loads((project.folder / "expected" / "accuracy.json").read_text())
    assert project.accuracy().overall() == pytest.approx(scores)


def test_its_model_and_its_baseline_forecast_what_they_did(project):
    rows = project.forecast()
    assert set(rows["model_version"]) == {"1", "weekly_profile"}
    assert_as_released(rows, is_made_anew=True)
    shutil.rmtree(project.folder / "models" / "speed")
    assert_as_released(Project("demo").forecast("speed"), is_made_anew=True)


def test_its_registered_model_loads_from_the_folder_it_was_moved_to(project):
    subprocess.run([sys.executable, "-c", REGISTERED_MODEL], check=True)
    assert_as_released(pd.read_csv("rows.csv", dtype={"model_version": str}, keep_default_na=False), is_made_anew=True)


def test_its_sequences_train_and_its_results_register(project):
    command = [sys.executable, "-m", "traffic_tfm.training", "demo/sequences.pt", "--out", "new.pt", "--max-steps", "2"]
    subprocess.run([*command, "--init-from", "demo/results.pt"], check=True)
    [old], [new] = project.register("demo/results.pt"), project.register("new.pt")
    assert (old.version, new.version) == ("2", "3")
    assert new.scores.mae() == pytest.approx(old.scores.mae(), rel=0.1)


def test_the_python_calls_of_its_manual_work(project):
    assert "Files: 0 read" in str(project.ingest())
    [trained] = project.train("speed", max_time="1s")
    assert trained.version == "2"
    [result] = project.backtest("speed", every="1h")
    assert result.scores.by_slice.loc["all", "model"]["mae"] > 0
    assert len(result.scores.by_lead.loc["model"]) == 12
    assert project.forecast("speed")["q50"].equals(project.stored_forecast("speed")["q50"])
    assert project.stored_forecast("speed").geometry.notna().all()
    assert project.what_if(rain=4).rows["difference"].notna().all()
    assert len(project.what_if(works={"B2-B3": 0.5}, start=END, end=None, segment_ids=["B2-B3"]).rows) == 12
    assert len(project.what_if(holidays=["2024-06-12"]).rows) == 24 * 12
    assert "recent_traffic" in project.explain("B2-B3").effects
    assert "A1-A2" in project.alerts().ahead.query("kind == 'closed'")["segment_id"].tolist()
    assert 60 < project.route((9.99, 52.593), (10.01, 52.607)).seconds < 1200
    assert project.monitor() == 0
    project.report()
    assert project.accuracy().by("lead")["lead"].tolist() == [1, 2, 3, 4]
    assert project.jobs().empty
    assert project.observations()["segment_id"].nunique() == len(project.segments()) == 24
    assert "precipitation_mm" in project.weather()
    assert project.status().index.tolist() == ["speed", "volume"]
    made = Project.init("roads", "demo/expected/observations.csv", timezone="Europe/Berlin")
    assert made.ingest().added == len(project.observations())


def test_the_commands_of_its_manual_work(project, capsys):
    commands = {
        "run --out forecast.gpkg": "Wrote forecast.gpkg",
        "ingest": "Files: 0 read",
        "train --task speed --max-steps 2 --seed 1 --size small": "Version 2",
        "backtest --task speed --model champion --every 6h --out rows.csv": "weekly profile",
        "forecast --task speed --origin now --out forecast.geojson": "by model 1",
        "export sequences --out sequences.pt": "Wrote",
        "what-if --works B2-B3 --impact 0.5 --close A1-B1": "B2-B3",
        "explain B2-B3": "recent_traffic",
        "alerts": "closed",
        "route --segment B1-B2 --segment B2-B3": "km in",
        "status --check": "fresh",
        "monitor": "MAE",
        "promote 2": "Version 2 is the champion",
        "rollback": "Version 1 is the champion",
        "retrain --task speed": "No model needs retraining",
        "compact": "Merged",
    }
    for command, words in commands.items():
        status, out, err = cli(capsys, *command.split(), "-p", "demo")
        assert (status, words in out) == (0, True), f"{command}: {out}{err}"
    assert {"actual", "persistence", "weekly_profile"} <= set(pd.read_csv("rows.csv"))
    [scores] = json.loads(cli(capsys, "backtest", "-p", "demo", "--task", "speed", "--every", "6h", "--json")[1])
    assert {"mae", "rmse", "wape", "pinball", "coverage_80", "coverage_90", "baselines", "slices", "leads"} <= {*scores}
    assert "[open_meteo]" in cli(capsys, "weather", "-p", "demo")[2]


def test_the_requests_of_its_manual_work(project):
    api = TestClient(create_app(project), "http://localhost", headers=KEY)
    for reply in (api.get("/v1/forecasts?task=speed"), api.post("/v1/forecasts", json={"task": "speed"})):
        assert {"origin", "model_version", "unit", "age_s", "stale"} <= set(reply.json())
        assert {"forecast-origin", "forecast-model-version", "forecast-age-seconds", "forecast-stale"} <= {
            *reply.headers
        }
        assert_as_released(pd.DataFrame(reply.json()["forecasts"]), is_made_anew=reply.request.method == "POST")
    as_csv = api.post("/v1/forecasts", json={"task": "volume", "segment_id": ["B2-B3"], "format": "csv"})
    assert len(as_csv.text.splitlines()) == 25
    paths = [
        "/v1/forecasts?task=speed&segment_id=B2-B3&format=parquet",
        "/v1/forecasts?bbox=9.99,52.59,10.01,52.61&origin=2024-06-12T07:00%2B02:00&format=geojson",
        *("/v1/segments", "/v1/segments/B2-B3", "/v1/observations?segment_id=B2-B3&start=2024-06-11&end=2024-06-12"),
        *("/v1/explanations?segment_id=B2-B3", "/v1/alerts", "/ogc/collections/forecasts/items", "/v1/accuracy"),
        *("/metrics", "/v1/models", "/healthz", "/readyz", "/docs", "/openapi.json"),
    ]
    assert {path: api.get(path).status_code for path in paths} == dict.fromkeys(paths, 200)
    assert api.post("/v1/routes", json={"start": [9.99, 52.593], "end": [10.01, 52.607]}).json()["travel_time_s"] > 60

    reading = [{"segment_id": "B2-B3", "time": "2024-06-12T06:00Z", "speed": 41.5}]
    assert api.post("/v1/observations", json=reading, headers={"idempotency-key": "new"}).json()["added"] == 1
    assert api.post("/v1/observations?layout=1", json=reading).json()["added"] == 0
    assert api.post("/v1/observations", json=reading, headers={"idempotency-key": "correction"}).status_code == 422
    cancelled = {"event_id": "posted", "segment_id": "A1-A2", "start": str(END), "end": None, "impact": 0}
    assert api.post("/v1/events", json=[cancelled]).json()["corrected"] == 1

import os
import shutil
import subprocess
import sys

import geopandas as gpd
import httpx
import numpy as np
import pandas as pd
import pytest
from fastapi.testclient import TestClient
from traffic_tfm.service.app import create_app

from tests.conftest import CITY_END
from tests.making import free_port, running, wait_for
from traffic_tfm import InputError, Project
from traffic_tfm.task import QUANTILE_NAMES

Q = list(QUANTILE_NAMES)
ORIGIN = "2024-06-10T07:15:00+02:00"
LOAD_AND_PREDICT = """
import sys, mlflow, pandas as pd
mlflow.set_tracking_uri(sys.argv[1])
model = mlflow.pyfunc.load_model("models:/traffic-tfm-speed@champion")
assert model.metadata.signature.inputs.input_names()[:3] == ["segment_id", "time", "speed"]
model.predict(pd.read_parquet("in.parquet"), params={"origin": sys.argv[2]}).to_parquet("out.parquet")
model.predict(pd.read_parquet("plain.parquet")).to_parquet("plain-out.parquet")
"""


def test_backtest_batch_api_and_the_mlflow_model_in_a_fresh_process_agree(copied, tmp_path):
    batch = copied.forecast("speed", origin=ORIGIN)
    copied.backtest("speed", start="2024-06-10T05:15", end="2024-06-10T09:00", out=tmp_path / "backtest.parquet")
    backtest = pd.read_parquet(tmp_path / "backtest.parquet")
    backtest = backtest[backtest["origin"] == ORIGIN]
    client, query = TestClient(create_app(copied), "http://localhost"), {"task": "speed", "origin": ORIGIN}
    api = [
        pd.DataFrame(r.json()["forecasts"])
        for r in (client.post("/v1/forecasts", json=query), client.get("/v1/forecasts", params=query))
    ]

    copied.model_input("speed", origin=ORIGIN).to_parquet(tmp_path / "in.parquet")
    day_first = copied.observations().assign(time=lambda rows: rows["time"].dt.strftime("%d.%m.%Y %H:%M"))
    day_first.to_parquet(tmp_path / "plain.parquet")
    shutil.rmtree(copied.folder / "models")
    command = [sys.executable, "-c", LOAD_AND_PREDICT, copied.workspace.mlflow.uri, ORIGIN]
    subprocess.run(command, cwd=tmp_path, check=True, env=os.environ | {"CUDA_VISIBLE_DEVICES": ""})
    assert len(batch) == 24 * 12
    for other in (backtest, *api, pd.read_parquet(tmp_path / "out.parquet")):
        for column in ("segment_id", "degraded", "model_version"):
            assert other[column].tolist() == batch[column].tolist()
        np.testing.assert_allclose(other[Q], batch[Q], atol=2e-3)
    plain = pd.read_parquet(tmp_path / "plain-out.parquet")
    assert set(plain["origin"]) == {CITY_END}
    assert plain["degraded"].str.contains("weather_missing").all()


def test_a_backtest_scores_the_model_and_both_baselines_on_the_same_rows(copied, city, tmp_path):
    [result] = copied.backtest("speed", every="1h", out=tmp_path / "rows.csv")
    rows = pd.read_csv(tmp_path / "rows.csv", parse_dates=["time"], low_memory=False).merge(
        city.observations, how="left"
    )
    np.testing.assert_allclose(rows["actual"], rows["speed"], atol=1e-3)
    for name, column in (("model", "q50"), ("persistence", "persistence"), ("weekly_profile", "weekly_profile")):
        assert result.scores.mae(name) == pytest.approx((rows[column] - rows["speed"]).abs().mean(), abs=1e-3)
        assert result.scores.by_slice["scored"]["all", name] == rows["speed"].count()
    assert result.scores.mae() < 0.8 * result.scores.mae("weekly_profile")
    assert "Observed weather stood in" in str(result)


def test_a_backtest_takes_listed_origins_and_refuses_those_it_trained_on(copied, tmp_path):
    (tmp_path / "probe.csv").write_text("Origin;Segment_ID\n2024-06-10T08:00Z;A1-A2\n2024-06-09T08:00Z;B1-B2\n")
    [result] = copied.backtest("speed", origins=tmp_path / "probe.csv")
    assert result.scores.scored == 24
    with pytest.raises(InputError, match="was trained on readings up to"):
        copied.backtest("speed", start="2024-04-20", out=tmp_path / "never.csv")
    assert not (tmp_path / "never.csv").exists()


def test_a_run_holds_settings_lineage_curves_scores_and_plots(trained):
    tracker = trained.workspace.tracker
    run = tracker.client.get_run(tracker.version("speed", "champion").run_id)
    assert {"seed": "0", "size": "small", "data_sequence": "0"}.items() <= run.data.params.items()
    assert run.inputs.dataset_inputs[0].dataset.digest == run.data.params["data_digest"]
    assert {
        "train_loss",
        "mae",
        "persistence/mae",
        "rain/mae",
        "holidays/weekly_profile/mae",
        "rush_hours/coverage_80",
    } <= set(run.data.metrics)
    assert len(tracker.client.get_metric_history(run.info.run_id, "by_lead/weekly_profile/mae")) == 12
    plots = {item.path for item in tracker.client.list_artifacts(run.info.run_id, "plots")}
    assert plots == {
        f"plots/{name}.png" for name in ("forecast_against_actual", "error_by_lead_time", "interval_coverage")
    }
    assert not list((trained.folder / "mlflow").rglob("*.pkl"))


def test_roads_can_be_added_removed_and_reordered_after_training(copied, city):
    before = copied.stored_forecast("speed")
    rows = city.observations
    shutil.rmtree(copied.folder / "store")
    rows.sample(frac=1, random_state=0).to_parquet(copied.folder / "data" / "observations.parquet")
    city.segments[::-1].to_file(copied.folder / "data" / "segments.geojson")
    pd.testing.assert_frame_equal(copied.run().query("task == 'speed'")[Q], before[Q])

    shutil.rmtree(copied.folder / "store")
    new = rows[(rows["segment_id"] == "A1-A2") & (rows["time"] > CITY_END - pd.Timedelta(days=2))].assign(
        segment_id="new"
    )
    pd.concat([rows[rows["segment_id"] != "B1-B2"], new]).to_parquet(copied.folder / "data" / "observations.parquet")
    assert copied.ingest().not_mappable == ["new"]
    medians = copied.forecast("speed").groupby("segment_id")["q50"].mean()
    assert "B1-B2" not in medians
    assert medians["new"] == pytest.approx(medians["A1-A2"], rel=0.15)


def test_a_late_feed_gives_a_flagged_forecast_from_now_with_wider_intervals(copied, city):
    on_time = copied.stored_forecast("speed")
    shutil.rmtree(copied.folder / "store")
    rows = city.observations
    rows[rows["time"] < CITY_END - pd.Timedelta("30min")].to_parquet(copied.folder / "data" / "observations.parquet")
    copied.ingest()
    late = copied.forecast("speed", origin=CITY_END)
    assert late["degraded"].str.contains("stale_input").all()
    assert (late["q90"] - late["q10"])[::12].mean() > (on_time["q90"] - on_time["q10"])[::12].mean()


@pytest.mark.parametrize("suffix", [".csv", ".parquet", ".geojson", ".gpkg"])
def test_a_forecast_is_stored_and_written_in_each_format(copied, city, tmp_path, suffix):
    path = tmp_path / "out" / f"forecast{suffix}"
    rows = copied.forecast("volume", out=path)
    read = {".csv": pd.read_csv, ".parquet": pd.read_parquet}.get(suffix, gpd.read_file)(path)
    assert set(read) - {"geometry"} == {
        "segment_id",
        "origin",
        "time",
        "measure",
        *Q,
        "unit",
        "task",
        "model_version",
        "degraded",
    }
    assert pd.to_datetime(read["time"]).tolist() == rows["time"].tolist()
    np.testing.assert_equal(read[Q].to_numpy(), rows[Q].to_numpy())
    pd.testing.assert_frame_equal(pd.DataFrame(copied.stored_forecast("volume").drop(columns="geometry")), rows)
    if "geometry" in read:
        assert read.geometry[0].equals(city.segments.set_index("segment_id").geometry[read["segment_id"][0]])


def test_a_forecast_for_an_earlier_origin_does_not_become_the_newest(copied):
    copied.forecast("speed", origin=ORIGIN)
    assert copied.status()["forecast_origin"]["speed"] == CITY_END


def test_a_trial_from_a_later_origin_does_not_hide_the_runs_that_follow(copied):
    copied.forecast("speed", origin=CITY_END + pd.Timedelta(days=9))
    rows = pd.read_parquet(path := copied.folder / "data" / "observations.parquet")
    pd.concat([rows, rows[-20:].assign(time=CITY_END)]).to_parquet(path)
    copied.run()
    assert copied.status()["forecast_origin"]["speed"] == CITY_END + pd.Timedelta("15min")


def test_a_moved_project_trains_and_loads_without_its_old_folder(copied, tmp_path):
    copied.forecast("speed")
    moved = Project(copied.folder.rename(tmp_path / "moved"))
    shutil.rmtree(next(moved.folder.glob("models/speed/1-*")))
    assert moved.ingest().files_read == 0
    assert set(moved.forecast("speed")["model_version"]) == {"1"}
    assert moved.train("speed", max_steps=2)[0].version == "2"
    assert not copied.folder.exists()


def test_a_new_registry_goes_on_numbering_and_leaves_the_champion_in_place(copied):
    before = copied.stored_forecast("speed")["q50"]
    shutil.rmtree(copied.folder / "mlflow")
    project = Project(copied.folder)
    assert project.backtest("speed", every="1d")[0].model_version == "1"
    [weak] = project.train("speed", max_steps=2)
    assert (weak.version, weak.promoted) == ("2", False)
    assert project.forecast("speed")["q50"].equals(before)
    assert project.compare("champion", "latest", every="1d").scores.index.tolist() == ["champion (1)", "latest (2)"]


def test_a_version_that_only_stored_forecasts_remember_is_not_given_again(copied):
    for folder in ("mlflow", "models"):
        shutil.rmtree(copied.folder / folder)
    assert Project(copied.folder).train("speed", max_steps=2)[0].version == "2"


def test_an_alias_moved_in_mlflow_is_taken_up_as_an_override(copied):
    copied.train("speed", max_steps=2)
    tracker = copied.workspace.tracker
    tracker.client.set_registered_model_alias("traffic-tfm-speed", "champion", "2")
    assert set(copied.forecast("speed")["model_version"]) == {"2"}
    assert "alias moved in MLflow" in tracker.version("speed", "2").tags["override"]


def test_forecasts_come_while_mlflow_is_down(copied, monkeypatch):
    (copied.folder / "mlflow" / "mlflow.db").write_text("a damaged database" * 100)
    assert set(copied.forecast("speed")["model_version"]) == {"1"}
    monkeypatch.setenv("TRAFFIC_TFM_MLFLOW_URI", f"http://127.0.0.1:{free_port()}")
    assert set(copied.forecast("speed")["model_version"]) == {"1"}


def test_the_mlflow_command_shows_the_projects_models(copied):
    port = free_port()
    with running("mlflow", "-p", copied.folder, "--port", port):
        address = f"http://127.0.0.1:{port}"
        found = wait_for(lambda: httpx.get(f"{address}/api/2.0/mlflow/registered-models/search").json())
        assert {model["name"] for model in found["registered_models"]} == {"traffic-tfm-speed", "traffic-tfm-volume"}
        query = {
            "run_id": found["registered_models"][0]["latest_versions"][0]["run_id"],
            "path": "plots/interval_coverage.png",
        }
        assert httpx.get(f"{address}/get-artifact", params=query).content.startswith(b"\x89PNG")


def test_rollbacks_retrace_the_champions_even_where_one_served_twice(copied):
    copied.train("speed", max_steps=2)
    copied.promote(2)
    copied.promote(1)
    assert [copied.rollback(), copied.rollback()] == ["2", "1"]
    with pytest.raises(InputError, match="first champion"):
        copied.rollback()


def test_without_local_copies_the_registrys_champion_serves_and_nothing_is_trained(copied):
    for ask in (copied.run, lambda: copied.what_if(rain=1).rows):
        shutil.rmtree(copied.folder / "models")
        assert set(ask()["model_version"]) == {"1"}
    assert str(copied.workspace.tracker.version("speed", "latest").version) == "1"


def test_a_kept_panel_takes_up_corrections_that_came_while_it_held_other_weeks(copied, city):
    copied.forecast("speed")
    copied.forecast("speed", origin="2024-04-10")
    rows = city.observations
    changed = rows["time"].between(CITY_END - pd.Timedelta(days=5), CITY_END - pd.Timedelta(days=2))
    rows.assign(speed=rows["speed"].mask(changed, rows["speed"] / 2)).to_parquet(
        copied.folder / "data" / "observations.parquet"
    )
    copied.ingest()
    pd.testing.assert_frame_equal(copied.forecast("speed"), Project(copied.folder).forecast("speed"))

import io
from urllib.parse import quote

import geopandas as gpd
import httpx
import pandas as pd
import pytest
from fastapi.testclient import TestClient
from traffic_tfm.service.app import create_app

from tests.making import free_port, readings, running, wait_for, write
from traffic_tfm import InputError

ODD_IDS = ["007", "7", "NA", "A/12", "107+13366", "=1+1", "<b>it's ü</b>"]


def client_of(project, host="127.0.0.1"):
    return TestClient(create_app(project, host), "http://localhost")


@pytest.fixture(scope="module")
def client(trained):
    return client_of(trained)


def test_the_stored_run_comes_with_its_origin_version_unit_and_staleness(client):
    reply = client.get("/v1/forecasts", params={"segment_id": "A1-A2"}).json()
    expected = {"task": "speed", "origin": "2024-06-12T06:00:00Z", "model_version": "1", "unit": "km/h", "stale": True}
    assert expected.items() <= reply.items()
    assert reply["age_s"] == pytest.approx(
        (pd.Timestamp.now("UTC") - pd.Timestamp(reply["origin"])).total_seconds(), abs=60
    )
    assert [row["time"] for row in reply["forecasts"]][::11] == ["2024-06-12T06:00:00Z", "2024-06-12T08:45:00Z"]


@pytest.mark.parametrize(
    ("name", "read"), [("csv", pd.read_csv), ("parquet", pd.read_parquet), ("geojson", gpd.read_file)]
)
def test_every_format_holds_the_same_rows(client, trained, name, read):
    reply = client.get("/v1/forecasts", params={"task": "volume", "format": name})
    assert read(io.BytesIO(reply.content))["q50"].tolist() == trained.stored_forecast("volume")["q50"].tolist()
    assert reply.headers["forecast-stale"] == "true"


def test_a_bbox_selects_the_segments_that_touch_it(client, city):
    x, y = city.segments.set_index("segment_id").geometry["A1-A2"].coords[0]
    query = {"bbox": f"{x - 1e-4},{y - 1e-4},{x + 1e-4},{y + 1e-4}"}
    corner = {"A1-A2", "A2-A1", "A1-B1", "B1-A1"}
    assert {row["segment_id"] for row in client.get("/v1/forecasts", params=query).json()["forecasts"]} == corner
    assert {
        f["properties"]["segment_id"] for f in client.get("/v1/segments", params=query).json()["features"]
    } == corner
    assert client.get("/v1/forecasts", params={"bbox": "0,0,1,1", "format": "geojson"}).json()["features"] == []


@pytest.mark.parametrize(
    ("query", "status", "words"),
    [
        ({"segment_id": "nowhere"}, 404, "nowhere"),
        ({"task": "sped"}, 404, "Did you mean 'speed'"),
        ({"origin": "tomorrow"}, 422, "2025-03-31T08:00"),
        ({"bbox": "1,2,3"}, 422, "west,south,east,north"),
        ({"segment": "A1-A2"}, 422, "segment"),
    ],
)
def test_a_wrong_request_gets_a_problem_that_names_the_cause(client, query, status, words):
    for reply in (client.get("/v1/forecasts", params=query), client.post("/v1/forecasts", json=query)):
        assert (reply.status_code, reply.headers["content-type"]) == (status, "application/problem+json")
        assert words in reply.json()["detail"]


def test_models_probes_and_openapi(client):
    assert [(m["task"], m["model_version"], m["is_baseline"]) for m in client.get("/v1/models").json()] == [
        ("speed", "1", False),
        ("volume", "1", False),
    ]
    assert client.get("/healthz").status_code == client.get("/readyz").status_code == 200
    assert "maplibre" in client.get("/").text
    assert set(client.get("/openapi.json").json()["paths"]["/v1/forecasts"]) == {"get", "post"}
    page = client.get("/docs").text
    assert "/v1/segments/{segment_id}" in page
    assert "https://" not in page


def test_before_training_the_api_says_what_to_do_and_then_takes_up_models_runs_and_readings(project_of):
    rows = readings(ODD_IDS, days=12)
    project = project_of({"obs1.csv": rows[: -len(ODD_IDS)].sample(frac=1, random_state=0)})
    project.ingest()
    client = client_of(project)
    assert [client.get("/readyz").status_code, client.get("/v1/forecasts").status_code] == [503, 404]
    assert "traffic-tfm train" in client.post("/v1/forecasts").json()["detail"]
    project.train(max_steps=5)
    project.forecast()
    assert (
        client.post("/v1/forecasts").json()["origin"]
        == client.get("/v1/forecasts").json()["origin"]
        == "2024-04-30T23:00:00Z"
    )
    write(project.folder, {"obs2.csv": rows[-len(ODD_IDS) :]})
    project.run()
    assert (
        client.post("/v1/forecasts").json()["origin"]
        == client.get("/v1/forecasts").json()["origin"]
        == "2024-05-01T00:00:00Z"
    )

    for level, name in enumerate(ODD_IDS, 1):
        first = client.get("/v1/forecasts", params={"segment_id": name}).json()["forecasts"][0]
        assert (first["segment_id"], first["q50"]) == (name, pytest.approx(100 * level, abs=45))
        assert client.get(f"/v1/segments/{quote(name, safe='')}").json()["properties"] == {"segment_id": name}
    sheet = pd.read_csv(io.StringIO(client.get("/v1/forecasts?format=csv").text), dtype=str, keep_default_na=False)
    assert set(sheet["segment_id"]) == {*ODD_IDS, "'=1+1"} - {"=1+1"}


def test_on_loopback_other_hosts_and_origins_get_nothing(client):
    assert client.get("/v1/forecasts", headers={"host": "localhost.example"}).status_code == 400
    assert client.get("/healthz", headers={"host": "[::1]:8000"}).status_code == 200
    assert (
        "access-control-allow-origin" not in client.get("/v1/models", headers={"origin": "http://site.example"}).headers
    )
    assert client.post("/v1/forecasts", content=b" " * 2_000_001).status_code == 413


def test_on_another_address_it_starts_only_with_a_key_and_reads_need_it(trained, monkeypatch):
    monkeypatch.delenv("TRAFFIC_TFM_API_KEY", raising=False)
    with pytest.raises(InputError, match="TRAFFIC_TFM_API_KEY"):
        client_of(trained, "0.0.0.0")
    monkeypatch.setenv("TRAFFIC_TFM_API_KEY", "a long secret")
    client = client_of(trained, "0.0.0.0")
    keys = [{}, {"authorization": "Bearer wrong"}, {"authorization": "Bearer a long secret"}]
    assert [client.get("/v1/forecasts", headers=key).status_code for key in keys] == [401, 401, 200]
    assert client.get("/readyz").status_code == 200


def test_the_command_serves_from_a_folder_that_has_its_own_service_package(trained, tmp_path):
    write(tmp_path, {"service/__init__.py": "raise SystemExit('the wrong package')"})
    port = free_port()
    with running("serve", "-p", trained.folder, "--port", port, cwd=tmp_path):
        assert wait_for(lambda: httpx.get(f"http://127.0.0.1:{port}/v1/forecasts")).json()["model_version"] == "1"


def test_a_segment_from_memory_needs_no_thread(client, monkeypatch):
    query = {"task": "volume", "segment_id": ["B1-B2", "A1-A2", "B1-B2"]}
    routed = client.get("/v1/forecasts", params=query).json() | {"age_s": 0}
    monkeypatch.delattr("traffic_tfm.service.routes.forecasts.run_in_threadpool")
    direct = client.get("/v1/forecasts", params=query).json() | {"age_s": 0}
    assert routed == direct
    assert len(direct["forecasts"]) == 48

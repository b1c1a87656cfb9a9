import os
import re
import stat
import subprocess
import threading
from contextlib import ExitStack

import httpx
import pandas as pd
import pytest
from fastapi.testclient import TestClient
from traffic_tfm.service.app import create_app

from tests import servers
from tests.making import SECRET, free_port, readings, running, wait_for
from traffic_tfm.ingest.from_requests import PostedBody, store_posted_observations
from traffic_tfm.store import locks

pytestmark = pytest.mark.slow


@pytest.fixture
def services(tmp_path):
    subprocess.run(["make", "-s", "-f", servers.ROOT / "Makefile", ".env"], cwd=tmp_path, check=True)
    assert stat.S_IMODE((tmp_path / ".env").stat().st_mode) == 0o600
    return servers.compose_services(tmp_path / ".env")


def test_the_compose_file_has_no_default_password_open_port_or_service_without_a_check(services):
    assert {port["host_ip"] for service in services.values() for port in service.get("ports", [])} == {"127.0.0.1"}
    assert [name for name, service in services.items() if "healthcheck" not in service] == ["trainer"]
    assert len(services["postgres"]["environment"]["POSTGRES_PASSWORD"]) >= 32
    with pytest.raises(subprocess.CalledProcessError):
        servers.compose_services(os.devnull)


def test_the_compose_commands_take_a_project_from_files_to_scored_live_forecasts(services, project_of, tmp_path):
    rows = readings(days=30, end=pd.Timestamp.now("UTC").floor("h"))
    project = project_of({"obs.csv": rows[:-2]}, more='[schedule]\nevery = "3s"\nwait = "0s"\nretrain_time = "2s"')
    ports = {port: str(free_port()) for port in ("5432", "5000", "8000")}
    moves = {"postgres:5432": "127.0.0.1:5432", "mlflow:5000": "127.0.0.1:5000", "0.0.0.0": "127.0.0.1"}
    pattern = "|".join(ports)

    def local(text):
        for name, here in moves.items():
            text = text.replace(name, here)
        return re.sub(rf"\b({pattern})\b", lambda port: ports[port[0]], text).replace(
            "/artifacts", str(tmp_path / "artifacts")
        )

    def surroundings(name):
        environment = {key: local(value) for key, value in services[name]["environment"].items()}
        return {
            "env": {"PATH": servers.PATH, "HOME": str(tmp_path), "OMP_NUM_THREADS": "1"} | environment,
            "cwd": project.folder,
        }

    def healthy(name):
        return (
            subprocess.run(
                list(map(local, services[name]["healthcheck"]["test"][1:])), capture_output=True, **surroundings(name)
            ).returncode
            == 0
        )

    key, database = services["api"]["environment"]["TRAFFIC_TFM_API_KEY"], services["postgres"]["environment"]
    api = httpx.Client(
        base_url=f"http://127.0.0.1:{ports['8000']}", headers={"authorization": f"Bearer {key}"}, timeout=60
    )
    mlflow = httpx.Client(base_url=f"http://127.0.0.1:{ports['5000']}")
    with ExitStack() as stack:
        log = stack.enter_context((tmp_path / "log").open("w"))
        stack.callback(lambda: print((tmp_path / "log").read_text()))
        stack.enter_context(servers.postgres(database["POSTGRES_USER"], database["POSTGRES_PASSWORD"], ports["5432"]))
        started = {}
        for name in ("mlflow", "scheduler", "api"):
            command = list(map(local, services[name]["command"]))
            started[name] = stack.enter_context(servers.process(command, stdout=log, stderr=log, **surroundings(name)))
            wait_for(lambda: mlflow.get("/health").is_success)
        wait_for(lambda: api.get("/v1/forecasts").json().get("model_version") == "1", 120)
        api.post(
            "/v1/observations", content=rows[-2:].to_csv(index=False), headers={"content-type": "text/csv"}
        ).raise_for_status()
        wait_for(lambda: pd.Timestamp(api.get("/v1/forecasts").json()["readings_until"]) > rows["time"].max())
        wait_for(lambda: all(map(healthy, started)))
        runs = mlflow.post("/api/2.0/mlflow/runs/search", json={"experiment_ids": ["1"]}).text
        assert "train task" in runs
        started["mlflow"].terminate()
        started["mlflow"].wait()
        assert api.post("/v1/forecasts").json()["model_version"] == "1"
    assert started["scheduler"].returncode == 0
    assert not (project.folder / "mlflow" / "mlflow.db").exists()
    for secret in (key, database["POSTGRES_PASSWORD"]):
        assert secret not in runs + (tmp_path / "log").read_text()
        assert not any(
            secret.encode() in path.read_bytes() for path in (tmp_path / "artifacts").rglob("*") if path.is_file()
        )


def test_two_machines_share_a_store_on_s3(project_of, tmp_path, monkeypatch):
    rows = readings(days=30)
    with servers.s3(tmp_path) as environment:
        for name, value in environment.items():
            monkeypatch.setenv(name, value)
        one, other = (project_of({"obs.csv": rows[:-8]}, top='store = "s3://traffic/north"') for _ in range(2))
        assert (one.ingest().added, other.ingest().added) == (len(rows) - 8, 0)
        one.train(max_steps=5)
        forecast = one.forecast()

        def send(project, part):
            for _, step in part.groupby("time"):
                store_posted_observations(project.workspace, PostedBody(step.to_csv(index=False).encode(), ".csv"))

        writers = [threading.Thread(target=send, args=[project, rows[-8:]]) for project in (one, other)]
        [writer.start() for writer in writers], other.compact(), [writer.join() for writer in writers]
        assert len(other.workspace.store.readings.table.read()) == len(rows)
        other.monitor()
        assert one.accuracy().overall()["scored"] == 6
        client = TestClient(create_app(other), "http://localhost")
        assert [row["q50"] for row in client.get("/v1/forecasts").json()["forecasts"]] == forecast["q50"].tolist()
        assert not (one.folder / "store").exists()

        monkeypatch.setattr(locks, "LEASE_S", 1.0)
        with one.workspace.store.lock("work"), pytest.raises(locks.BusyError):
            other.workspace.store.lock("work", wait_s=1.5).__enter__()  # renewed meanwhile
        assert locks.Lease("s3://traffic/north", "work")._claim(1.0)  # a holder that dies
        with other.workspace.store.lock("work", wait_s=10):
            pass


def test_schemathesis_finds_no_server_error(copied):
    port = free_port()
    with running("serve", "-p", copied.folder, "--port", port):
        wait_for(lambda: httpx.get(f"http://127.0.0.1:{port}/healthz"))
        command = [
            "schemathesis",
            "run",
            f"http://127.0.0.1:{port}/openapi.json",
            "-H",
            f"Authorization: Bearer {SECRET}",
        ]
        options = [
            "--checks",
            "not_a_server_error",
            "--seed",
            "0",
            "--phases",
            "coverage,fuzzing",
            "-n",
            os.environ.get("EXAMPLES", "15"),
        ]
        with servers.process([*command, *options], cwd=copied.folder) as run:
            assert run.wait() == 0

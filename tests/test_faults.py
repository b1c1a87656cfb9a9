import json
import multiprocessing
import os
import random
import resource
import time
from contextlib import contextmanager

import pandas as pd
import pytest
from deltalake import DeltaTable
from fastapi.testclient import TestClient
from traffic_tfm.service.app import create_app

from tests import crashing
from tests.making import KEY, cli, free_port, readings, wait_for
from traffic_tfm import InputError, Project


def kill_at_random(folder, victims, watcher):
    """Runs the workers of `crashing` with these names, and starts each victim again after it has been killed."""
    chance = random.Random(0)
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["tests.crashing", "traffic_tfm.live.upkeep"])

    def start(name):
        process = context.Process(target=crashing.work, args=[name, folder], daemon=True)
        process.start()
        return process

    workers = {name: start(name) for name in [*victims, watcher]}
    try:
        wait_for(lambda: all(crashing.notes(folder, name) for name in workers) or crashing.notes(folder, "errors"))
        for _ in range(int(os.environ.get("KILLS", 12))):
            time.sleep(chance.uniform(0, 1.2))
            name = chance.choice(victims)
            workers[name].kill(), workers[name].join()
            workers[name] = start(name)
        done = {name: len(crashing.notes(folder, name)) for name in workers}
        wait_for(
            lambda: all(len(crashing.notes(folder, n)) > done[n] for n in workers) or crashing.notes(folder, "errors")
        )
    finally:
        for worker in workers.values():
            worker.kill(), worker.join()
    print("acknowledged:", done)
    assert crashing.notes(folder, "errors") == []


@pytest.mark.slow
def test_readers_see_only_whole_mends_rereads_and_exclusions_across_kills(project_of):
    files = {f"obs-{name}.csv": crashing.batch(name, 0) for name in ("out", "still")}
    project = project_of(files | {"obs-mend.csv": crashing.mended_file(0)})
    project.ingest()
    kill_at_random(project.folder, ["mend", "reread", "exclude", "compact"], "watch")

    # Each look gives the mended file's distinct values, and then the number of rows from each file.
    assert set(crashing.notes(project.folder, "watch")) <= {"1 59 20 20", "1 59 0 20"}
    exclusions = project.exclusions().set_index("number")
    for done, number in map(str.split, crashing.notes(project.folder, "exclude")):
        assert pd.notna(exclusions.loc[int(number), "undone" if done == "undone" else "recorded"])
    project.ingest()
    stored = project.observations().query("segment_id.str.startswith('mend')")
    written = pd.read_csv(project.folder / "obs-mend.csv", parse_dates=["time"])
    assert len(stored.merge(written.astype({"volume": "float32"}))) == len(stored) == len(written)
    assert project.check().is_sound


@pytest.mark.slow
def test_no_acknowledged_row_is_lost_or_doubled_and_no_partial_run_is_served_across_kills(project_of):
    project = project_of({"obs.csv": readings()})
    project.ingest(), project.train(max_steps=2)
    first, folder = project.forecast(), project.folder
    kill_at_random(folder, ["post", "drop", "forecast", "compact"], "read")

    store = project.workspace.store
    raw = store.readings.table.read(f"time >= '{crashing.START.isoformat()}'")
    acknowledged = pd.concat(
        crashing.batch(name, int(n)) for name in ("post", "drop") for n in crashing.notes(folder, name)
    )
    assert len(acknowledged.astype({"volume": "float32"}).merge(raw)) == len(acknowledged)
    assert not raw.duplicated(["segment_id", "time"]).any()
    assert set(raw.groupby("sequence").size() % crashing.ROWS) == {0}

    # A whole run has three rows for each segment that its readings had.
    runs, rows = store.runs.index.read().set_index("run_id"), store.runs.rows.read()
    whole = runs["data_sequence"].map(
        lambda seen: len(first) + 3 * raw["segment_id"][raw["sequence"] <= seen].nunique()
    )
    assert rows["run_id"].value_counts()[runs.index].tolist() == whole.tolist()
    sizes = dict(zip(runs["created"], whole, strict=True))
    for created, size in map(str.split, crashing.notes(folder, "forecast") + crashing.notes(folder, "read")):
        assert sizes[pd.Timestamp(created)] == int(size)

    project.monitor()
    live = rows[rows["run_id"].isin(store.runs.live("task", crashing.START)["run_id"])].merge(
        raw, on=["segment_id", "time"]
    )
    assert project.accuracy(days=3000).overall().get("scored", 0) == len(live)


@contextmanager
def files_limited_to(size):
    """Writes past it fail as they do on a full disk."""
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


@pytest.mark.parametrize("room", [10, 2500])
def test_on_a_full_disk_writes_are_refused_reads_go_on_and_a_retry_works(copied, capsys, room):
    client, runs = TestClient(create_app(copied), "http://localhost", headers=KEY), copied.workspace.store.runs.index
    row, listed = {"segment_id": "A1-A2", "time": "2024-06-12T06:00Z", "speed": 31}, len(runs.read())
    with files_limited_to(room):
        refused, read = client.post("/v1/observations", json=[row]), client.get("/v1/forecasts")
        status, _, said = cli(capsys, "forecast", "-p", copied.folder)
    assert (refused.status_code, read.status_code, status, len(runs.read())) == (503, 200, 1, listed)
    assert "File too large" in said
    assert client.post("/v1/observations", json=[row]).json()["added"] == 1


@pytest.mark.parametrize("file", ["weights.safetensors", "model.json"])
def test_a_baseline_stands_in_for_a_damaged_model_until_mlflow_is_back(copied, monkeypatch, file):
    path = next(copied.folder.glob(f"models/speed/1-*/{file}"))
    path.write_bytes(path.read_bytes()[:-4] + b"\x01" * 4)
    client = TestClient(create_app(copied), "http://localhost")
    with monkeypatch.context() as patch:
        patch.setenv("TRAFFIC_TFM_MLFLOW_URI", f"http://127.0.0.1:{free_port()}")
        assert all("baseline" in row["degraded"] for row in client.post("/v1/forecasts").json()["forecasts"])
        assert client.get("/readyz").status_code == 200
    monkeypatch.setattr("traffic_tfm.tracking.serving.RETRY_CHAMPION_S", 0)
    assert client.post("/v1/forecasts").json()["model_version"] == "1"


def test_a_store_or_model_in_a_later_format_is_refused_and_left_alone(copied):
    card = next(copied.folder.glob("models/speed/1-*/model.json"))
    card.write_text(json.dumps(json.loads(card.read_text()) | {"format": 3}))
    with pytest.raises(InputError, match="has format 3, and this release reads 2"):
        copied.forecast("speed")
    DeltaTable(copied.workspace.store.readings.table.uri).alter.set_table_description("traffic-tfm store, format 3")
    with pytest.raises(InputError, match="Upgrade traffic-tfm"):
        Project(copied.folder).status()

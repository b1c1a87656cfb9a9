import asyncio
import os
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx
import pandas as pd
import pytest
from fastapi.testclient import TestClient
from traffic_tfm.service.app import create_app

from tests.making import KEY, readings, stored, write
from traffic_tfm import InputError
from traffic_tfm.errors import UnavailableError
from traffic_tfm.ingest.feed import ingest_feed

ROW = {"segment_id": "007", "time": "2024-05-01T02:00", "volume": 5}
HEADER = "segment_id,time,volume\n"


@pytest.fixture
def project(project_of):
    project = project_of({"obs1.csv": readings(["007"], days=1)})
    project.ingest()
    return project


@pytest.fixture
def client(project):
    return TestClient(create_app(project), "http://localhost", headers=KEY)


def counts(reply):
    return [reply.json()[name] for name in ("added", "corrected", "rejected")]


def newest(project):
    return project.observations("2024-05-01T00:00Z")["volume"].tolist()


def test_json_and_csv_are_checked_as_files_are_and_a_retry_adds_nothing(project, client):
    rows = [
        ROW,
        ROW | {"time": "2024-05-01T03:00", "volume": -1},
        ROW | {"time": "2099-01-01T00:00"},
        ROW | {"segment_id": "7"},
    ]
    first = client.post("/v1/observations", json=rows)
    assert counts(first) == [2, 0, 2]
    assert [(r["row"], r["reason"]) for r in first.json()["rejections"]] == [
        (2, "negative volume"),
        (3, "time in the future"),
    ]
    assert counts(client.post("/v1/observations", json={"observations": rows}))[:2] == [0, 0]
    csv = "Segment_ID;Time;Volume\n007;2024-05-01 02:00;6\n"
    assert counts(client.post("/v1/observations", content=csv, headers={"content-type": "text/csv"})) == [0, 1, 0]
    assert client.get("/v1/observations", params={"start": "2024-05-01T00:00Z"}).json()["observations"] == [
        {"segment_id": "007", "time": "2024-05-01T00:00:00Z", "volume": 6},
        {"segment_id": "7", "time": "2024-05-01T00:00:00Z", "volume": 5},
    ]
    assert len(project.workspace.store.rejected.read()) >= 2


def test_a_repeated_key_does_not_undo_a_correction_and_refuses_another_body(project, client):
    key = {"idempotency-key": "batch 1"}
    client.post("/v1/observations", json=ROW, headers=key)
    client.post("/v1/observations", json=ROW | {"volume": 9})
    assert client.post("/v1/observations", json=ROW, headers=key).json()["repeated"]
    assert client.post("/v1/observations", json=ROW | {"volume": 1}, headers=key).status_code == 422
    assert newest(project) == [9]


@pytest.mark.parametrize(
    ("request_", "status", "words"),
    [
        ({"json": [ROW], "headers": {"authorization": "Bearer wrong"}}, 401, "API key"),
        ({"json": [{"id": "a", "volume": 1}]}, 422, "the request has no column"),
        ({"json": [ROW | {"volume": -5}]}, 422, "negative volume"),
        ({"content": "[{", "headers": {"content-type": "application/json"}}, 422, "cannot be read"),
        ({"content": "a", "headers": {"content-type": "text/xml"}}, 415, "text/csv"),
        ({"content": HEADER + "a,2024-05-01,1\n" * 200_001, "headers": {"content-type": "text/csv"}}, 413, "more rows"),
        ({"content": iter([b" " * 20_000_001]), "headers": {"content-type": "text/csv"}}, 413, "20,000,000 bytes"),
    ],
)
def test_a_refused_write_names_the_cause_and_stores_nothing(project, client, request_, status, words):
    reply = client.post("/v1/observations", **request_)
    assert (reply.status_code, words in reply.json()["detail"]) == (status, True), reply.text
    assert str(project.folder) not in reply.text
    assert newest(project) == []


def test_without_a_key_on_the_server_nobody_writes(project, monkeypatch):
    monkeypatch.delenv("TRAFFIC_TFM_API_KEY")
    client = TestClient(create_app(project), "http://localhost", headers={"authorization": "Bearer "})
    assert [client.post(path, json=[ROW]).status_code for path in ("/v1/observations", "/v1/events/")] == [403, 403]


def test_posted_events_are_known_from_arrival_can_be_changed_and_outlive_an_ingest(project, client, clock):
    event = {
        "event_id": "w1",
        "segment_id": "007",
        "start": "2024-05-02T08:00Z",
        "end": "2024-05-02T10:00Z",
        "impact": "closed",
    }
    clock.set("2024-05-01T00:00Z")
    assert counts(client.post("/v1/events", json=[event, event | {"event_id": "w2", "segment_id": "x"}])) == [1, 0, 1]
    clock.set("2024-05-01T05:00Z")
    assert counts(client.post("/v1/events", json=[event])) == [0, 0, 0]
    assert counts(client.post("/v1/events", json=[event | {"impact": 0.5}])) == [0, 1, 0]
    project.ingest()
    assert project.workspace.store.all_events()[["impact", "announced"]].to_numpy().tolist() == [
        [0.5, pd.Timestamp("2024-05-01T00:00Z")]
    ]


def test_too_many_computed_forecasts_get_429_while_reads_go_on(trained):
    app = create_app(trained)

    async def crowd():
        async with httpx.AsyncClient(transport=httpx.ASGITransport(app), base_url="http://localhost") as client:
            with app.state.shared.live.cache.outlook(
                app.state.shared.task(None), None
            ):  # stands for a long computation
                posts = [asyncio.create_task(client.post("/v1/forecasts")) for _ in range(9)]
                refused = await next(asyncio.as_completed(posts))
                read = await client.get("/v1/forecasts", params={"segment_id": "A1-A2"})
            return refused, read, await asyncio.gather(*posts)

    refused, read, posts = asyncio.run(crowd())
    assert (refused.status_code, refused.headers["retry-after"], read.status_code) == (429, "1", 200)
    assert sorted(reply.status_code for reply in posts) == [200] * 8 + [429]


def rested(folder, files, seconds=5):
    write(folder, files)
    for name in files:
        os.utime(folder / name, (time.time() - seconds,) * 2)


def test_half_written_files_wait_and_a_bad_one_holds_up_no_other(project):
    rested(
        project.folder,
        {
            "obs1.csv": (project.folder / "obs1.csv").read_text(),
            "obs2.parquet": "PAR1 cut off",
            "obs3.csv": HEADER + "007,2024-05-01T00:00Z,12",
            "obs4.csv": HEADER + "007,2024-05-01T01:00Z,7\n",
            "obs5.csv.part": HEADER + "007,2024-05-01T02:00Z,8\n",
        },
    )
    with pytest.raises(InputError, match=r"obs2\.parquet cannot be read"):
        ingest_feed(project.workspace, print)
    assert newest(project) == [7]
    (project.folder / "obs2.parquet").unlink()
    rested(project.folder, {"obs3.csv": HEADER + "007,2024-05-01T00:00Z,123"}, seconds=200)
    ingest_feed(project.workspace, print)
    assert newest(project) == [123, 7]


def test_a_file_that_grows_while_it_is_watched_waits(project):
    path = project.folder / "obs2.csv"
    path.write_text(HEADER + "007,2024-05-01T00:00Z,1\n")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("traffic_tfm.ingest.unfinished.time.sleep", lambda _: os.utime(path, (time.time() + 1,) * 2))
        ingest_feed(project.workspace, print)
    assert newest(project) == []


def test_a_polled_url_is_read_like_a_file_and_its_secrets_stay_out_of_messages(project_of, monkeypatch):
    answers, asked = (
        [(200, "Site;When;Count\na;2024-05-01T00:00Z;3"), (200, "Site;When;Count\na;2024-05-01T01:00Z;4"), (503, "")],
        [],
    )

    class Feed(BaseHTTPRequestHandler):
        def do_GET(self):
            asked.append(self.headers["authorization"])
            status, text = answers.pop(0)
            self.send_response(status)
            self.end_headers()
            self.wfile.write(text.encode())

    with ThreadingHTTPServer(("127.0.0.1", 0), Feed) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        block = (
            f'[[observations]]\nurl = "http://127.0.0.1:{server.server_port}/now?key=secret"\ntoken_variable = "FEED"\n'
        )
        project = project_of(
            {"obs.csv": readings(["a"], days=1)}, more=block + 'segment_id = "site"\ntime = "when"\nvolume = "count"'
        )
        monkeypatch.setenv("FEED", "token")
        assert stored(project)[-1] == ("a", "2024-05-01 00:00", 3)
        ingest_feed(project.workspace, print)
        rested(project.folder, {"obs2.csv": HEADER + "a,2024-05-01T02:00Z,5\n"})
        with pytest.raises(UnavailableError, match="status 503") as failure:
            ingest_feed(project.workspace, print)
        server.shutdown()
    assert newest(project) == [3, 4, 5]
    assert asked == ["Bearer token"] * 3
    assert "secret" not in str(failure.value)


def test_a_sensor_with_a_reset_or_fast_clock_is_rejected(client, clock):
    clock.set("2024-05-01T01:00Z")
    reply = client.post(
        "/v1/observations",
        json=[ROW, ROW | {"segment_id": "b"}, ROW | {"time": "2000-01-01T01:00"}, ROW | {"time": "2024-05-01T04:00"}],
    )
    assert counts(reply) == [2, 0, 2]


def test_a_log_that_never_rests_is_read_up_to_its_last_whole_line(project):
    rested(project.folder, {"obs2.csv": HEADER + "007,2024-05-01T00:00Z,1\n007,2024-05-01T01:00Z,2"})
    ingest_feed(project.workspace, print)
    assert newest(project) == []
    os.utime(next(project.folder.glob("cache/growing/*/.since")), (time.time() - 200,) * 2)
    ingest_feed(project.workspace, print)
    assert newest(project) == [1]

import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from urllib.parse import parse_qsl, urlsplit

import pandas as pd
import pytest

from tests.making import readings
from traffic_tfm.ingest.context import open_meteo


class OpenMeteo(BaseHTTPRequestHandler):
    """Answers as the service does. The precipitation is the location's longitude, so that places can be told apart."""

    def do_GET(self):
        address = urlsplit(self.path)
        query = dict(parse_qsl(address.query))
        self.server.calls.append((address.path, query))
        if self.server.failures:
            status, reason = self.server.failures.pop(0)
            return self.reply(status, {"error": True, "reason": reason})
        today = pd.Timestamp.now("UTC").tz_localize(None).normalize()
        first = pd.Timestamp(query.get("start_date") or today - pd.Timedelta(days=int(query["past_days"])))
        last = pd.Timestamp(query.get("end_date") or today + pd.Timedelta(days=int(query["forecast_days"]) - 1))
        hours = list(pd.date_range(first, last + pd.Timedelta("23h"), freq="h").strftime("%Y-%m-%dT%H:%M"))
        places = [
            {
                "latitude": float(y) + 0.01 * len(address.path),  # the grid cell, which differs between the services
                "longitude": float(x),
                "utc_offset_seconds": 0,
                "hourly_units": {"time": "iso8601", "temperature_2m": "°C", "precipitation": "mm", "snowfall": "cm"},
                "hourly": {
                    "time": hours,
                    "temperature_2m": [None] * len(hours),
                    "precipitation": [float(x)] * len(hours),
                    "snowfall": [0] * len(hours),
                },
            }
            | ({"location_id": number} if number else {})
            for number, (y, x) in enumerate(
                zip(query["latitude"].split(","), query["longitude"].split(","), strict=True)
            )
        ]
        return self.reply(200, places if len(places) > 1 else places[0])

    def reply(self, status, content):
        self.send_response(status)
        self.end_headers()
        self.wfile.write(json.dumps(content).encode())

    def log_message(self, *_):
        pass


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setattr(open_meteo, "BACKOFF_S", 0.001)
    with HTTPServer(("127.0.0.1", 0), OpenMeteo) as server:
        server.calls, server.failures = [], []
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def project_with(project_of, server):
    def make(settings="locations = [[52.5, 13]]", end="2019-05-01T00:00Z", **files):
        address = f"http://127.0.0.1:{server.server_port}/v1"
        more = f'[open_meteo]\nforecast_url = "{address}/forecast"\narchive_url = "{address}/archive"\n{settings}'
        return project_of({"obs.csv": readings(end=end, days=2), **files}, more=more)

    return make


def test_history_is_fetched_in_batches_in_gmt_and_only_once(project_with, server, monkeypatch):
    monkeypatch.setattr(open_meteo, "BATCH", 2)
    project = project_with("locations = [[52.5, 11], [52.5, 12], [52.5, 13]]")
    project.ingest()
    project.ingest()
    assert [(path, q["longitude"], q["timezone"]) for path, q in server.calls] == [
        ("/v1/archive", "11.0,12.0", "GMT"),
        ("/v1/archive", "13.0", "GMT"),
    ]
    rain = project.weather().groupby("longitude")["precipitation_mm"].agg(["mean", "count"])
    assert rain.to_numpy().tolist() == [[11, 8760], [12, 8760], [13, 8760]]


def test_a_forecast_for_the_segments_area_is_stored_with_its_issue_time(project_with):
    now = pd.Timestamp.now("UTC")
    project = project_with(
        '[[segments]]\npaths = "s.csv"', now.floor("h"), **{"s.csv": "segment_id,latitude,longitude\na,52.52,13.26"}
    )
    project.ingest()
    weather = project.weather()
    assert set(weather["station"]) == {"52.5,13.25"}
    assert weather["issued"][weather["time"] > now].between(now.floor("s"), pd.Timestamp.now("UTC")).all()
    assert weather["issued"][weather["time"] < now - pd.Timedelta("1h")].isna().all()
    assert weather["time"].max() > now + pd.Timedelta("3h")


def test_passing_failures_are_retried(project_with, server):
    server.failures += [(503, "busy"), (429, "Minutely API request limit exceeded")]
    project = project_with()
    assert not project.ingest().findings.notes
    assert (len(server.calls), len(project.weather())) == (3, 8760)


@pytest.mark.parametrize(
    ("failure", "calls"),
    [((400, "Bad key hunter2"), 1), ((429, "Daily API request limit exceeded"), 1), ((500, "down"), 3)],
)
def test_a_lasting_failure_is_noted_without_the_key_and_the_readings_are_kept(
    project_with, server, monkeypatch, failure, calls
):
    monkeypatch.setenv("OPEN_METEO_API_KEY", "hunter2")
    server.failures += [failure] * 5
    report = project_with().ingest()
    assert (report.added, len(server.calls), server.calls[0][1]["apikey"]) == (96, calls, "hunter2")
    assert f"status {failure[0]}" in str(report)
    assert "hunter2" not in str(report)


def test_the_quota_holds_across_ingests(project_with, server):
    # A year of three variables costs 7.8 calls, and an hour allows half of the day's.
    project = project_with("locations = [[52.5, 13]]\ncalls_per_day = 20", "2019-01-02T00:00Z")
    for _ in range(2):
        assert "quota is used up" in str(project.ingest())
    assert [query["start_date"] for _, query in server.calls] == ["2019-01-01"]

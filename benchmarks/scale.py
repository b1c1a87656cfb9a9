"""Times every command, Python call and route on generated networks, and prints a table for each interface."""

import argparse
import json
import re
import secrets
import statistics
import time
from collections.abc import Callable, Iterator
from functools import partial
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory

import httpx
import pandas as pd

from benchmarks.generated import BLOCK, CORNER, side, speeds, write_project
from benchmarks.markdown import markdown
from benchmarks.processes import COMMAND, Cost, apart, listening, measure, memory_gb
from traffic_tfm import Project

SIZES = ["100x35", "1000x365", "10000x365", "10000x35", "100000x35"]
STEP, TRAINING_STEPS = pd.Timedelta("15min"), 400

Costs = Iterator[tuple[str, Cost | str]]


def far_corner(segments: int) -> tuple[float, float]:
    far = BLOCK * (side(segments) - 3)
    return CORNER[0] + far, CORNER[1] + far


def next_origin(folder: Path) -> pd.Timestamp:
    return Project(folder).status()["last_reading"].max() + STEP


def building(folder: Path, segments: int) -> Costs:
    def run(line: str) -> Cost:
        return measure([COMMAND, *line.split()], folder)

    yield "`init`", run("init other --observations readings --segments streets.gpkg --weather weather.csv")
    yield "`ingest`", run("ingest")
    trained = run(f"train --max-steps {TRAINING_STEPS}")
    checks = [(int(step[1]), at) for at, line in trained.said if (step := re.search(r"step (\d+)", line))]
    step_s = (checks[-1][1] - checks[0][1]) / (checks[-1][0] - checks[0][0])
    yield f"`train`, {TRAINING_STEPS} steps, until registered", trained
    yield "of that, start-up", Cost(checks[0][1] - checks[0][0] * step_s)
    yield "a training step", Cost(step_s)


def commands(folder: Path, segments: int) -> Costs:
    origin, points = next_origin(folder), [",".join(map(str, point)) for point in (CORNER, far_corner(segments))]
    lines = {
        "`promote`": "promote 1",
        "`backtest`, 12 origins": f"backtest --from {(origin - pd.Timedelta('25h')).isoformat()} --every 2h",
        "`forecast`": "forecast",
        "`forecast --out` CSV": "forecast --out out/forecast.csv",
        "`forecast --out` GeoPackage": "forecast --out out/forecast.gpkg",
        "`export observations`, Parquet": "export observations --out out/observations.parquet",
        "`export segments`, GeoJSON": "export segments --out out/segments.geojson",
        "`export sequences`": "export sequences --out out/sequences.pt",
        "`what-if`, all segments": "what-if --rain 2",
        "`what-if`, one segment": "what-if --rain 2 --segment S1",
        "`explain`": "explain S1",
        "`alerts`": "alerts",
        "`route`, across the network": f"route --start {points[0]} --end {points[1]}",
        "`ingest`, nothing new": "ingest",
        "`monitor`": "monitor",
        "`compact`": "compact",
        "`status`": "status",
        "`--help`": "--help",
    }
    for name, line in lines.items():
        yield name, measure([COMMAND, *line.split()], folder)


def timed(work: Callable[[], object]) -> float:
    began = time.perf_counter()
    work()
    return time.perf_counter() - began


def calls(folder: Path, segments: int) -> Costs:
    """In turn on one `Project`, with the libraries imported."""
    from traffic_tfm.live import model as forecast  # noqa: F401
    from traffic_tfm.questions import alerts, routes  # noqa: F401

    project, origin = Project(folder), next_origin(folder)
    work = {
        "`forecast()`, the first": project.forecast,
        "`forecast()`, again": project.forecast,
        "`what_if()`, one segment": partial(project.what_if, rain=2, segment_ids=["S1"]),
        "`explain()`": partial(project.explain, "S1"),
        "`stored_forecast()`": project.stored_forecast,
        "`alerts()`": project.alerts,
        "`route()`": partial(project.route, CORNER, far_corner(segments)),
        "`observations()`, a day": partial(project.observations, origin - pd.Timedelta("1d")),
        "`segments()`": project.segments,
        "`weather()`": project.weather,
        "`accuracy().overall()`": lambda: project.accuracy().overall(),
        "`status()`": project.status,
    }
    for name, call in work.items():
        yield name, Cost(timed(call))


def routes(folder: Path, segments: int) -> Costs:
    """The median of three requests. The one before them is in brackets where it was far slower."""
    key, origin, one = secrets.token_hex(16), next_origin(folder), {"segment_id": "S1"}
    rain, numbers = {"scenario": {"weather": {"rain_mm_per_h": 2}}}, count()
    box = f"{CORNER[0]},{CORNER[1]},{CORNER[0] + 5 * BLOCK},{CORNER[1] + 5 * BLOCK}"
    began = time.perf_counter()
    with listening([COMMAND, "serve", "-p", folder], TRAFFIC_TFM_API_KEY=key) as (address, pid):
        yield "`serve`, until it answers", Cost(time.perf_counter() - began)
        client = httpx.Client(base_url=address, timeout=600, headers={"Authorization": f"Bearer {key}"})

        def get(path: str) -> Callable[[], httpx.Response]:
            return partial(client.get, path)

        def post(path: str, body: object) -> Callable[[], httpx.Response]:
            return partial(client.post, path, json=body)

        newest = speeds(pd.DatetimeIndex([origin - STEP]), segments)
        corrections = [newest.assign(speed=newest["speed"] + n).to_csv(index=False) for n in (1, 2, 3, 4)]

        def post_readings() -> httpx.Response:
            return client.post("/v1/observations", content=corrections.pop(), headers={"Content-Type": "text/csv"})

        def post_event() -> httpx.Response:
            event = {"segment_id": f"S{next(numbers)}", "start": origin.isoformat(), "end": None, "impact": 0.5}
            return client.post("/v1/events", json=[event])

        requests = {
            "`GET /v1/forecasts`, one segment": get("/v1/forecasts?segment_id=S1"),
            "`GET /v1/forecasts`, a small box, GeoJSON": get(f"/v1/forecasts?bbox={box}&format=geojson"),
            "`GET /v1/forecasts`, all, JSON": get("/v1/forecasts"),
            "`GET /v1/forecasts`, all, Parquet": get("/v1/forecasts?format=parquet"),
            "`POST /v1/forecasts`, one segment": post("/v1/forecasts", one),
            "`POST /v1/forecasts`, one segment in rain": post("/v1/forecasts", one | rain),
            "`POST /v1/forecasts`, all": post("/v1/forecasts", {}),
            "`GET /v1/explanations`": get("/v1/explanations?segment_id=S1"),
            "`GET /v1/alerts`": get("/v1/alerts"),
            "`POST /v1/routes`, across the network": post("/v1/routes", {"start": CORNER, "end": far_corner(segments)}),
            "`GET /v1/segments`": get("/v1/segments"),
            "`GET /v1/segments/{id}`": get("/v1/segments/S1"),
            "`GET /v1/observations`, one segment's day": get("/v1/observations?segment_id=S1"),
            "`GET /v1/accuracy`": get("/v1/accuracy"),
            "`GET /v1/models`": get("/v1/models"),
            "`GET /ogc/collections`": get("/ogc/collections"),
            "`GET /ogc/.../items`, 1,000 features": get("/ogc/collections/forecasts/items"),
            "`GET /map/run`": get("/map/run"),
            "`GET /map/context`": get("/map/context?segment_id=S1"),
            "`GET /metrics`": get("/metrics"),
            "`GET /readyz`": get("/readyz"),
            "`POST /v1/observations`, every segment": post_readings,
            "`POST /v1/events`": post_event,
        }
        for name, request in requests.items():
            first, *later = (timed(lambda request=request: request().raise_for_status()) for _ in range(4))
            usual = Cost(statistics.median(later))
            yield name, f"{usual} ({Cost(first)})" if first > 2 * usual.seconds + 0.1 else usual
        yield "The server's peak memory", f"{memory_gb('VmHWM', pid):.1f} GB"


PARTS = {"building": building, "commands": commands, "calls": calls, "routes": routes}


def run_part(part: str, folder: Path, segments: int) -> dict[str, str]:
    found = {}
    for name, cost in PARTS[part](folder, segments):
        print(f"{folder.name}: {name}: {cost}", flush=True)
        found[name] = str(cost)
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sizes", nargs="*", default=SIZES, metavar="SEGMENTSxDAYS")
    parser.add_argument("--keep", type=Path, help="a folder that keeps the projects and results for another run")
    parser.add_argument("--parts", nargs="*", default=list(PARTS), choices=PARTS)
    given = parser.parse_args()
    with TemporaryDirectory() as scratch:
        root = given.keep or Path(scratch)
        for size in given.sizes:
            segments, days = map(int, size.split("x"))
            if not (root / size).exists():
                apart(write_project, root / size, segments, days)
            for part in given.parts:
                (root / f"{size}-{part}.json").write_text(json.dumps(apart(run_part, part, root / size, segments)))
        for part in PARTS:
            saved = {size: root / f"{size}-{part}.json" for size in given.sizes}
            table = pd.DataFrame({size: json.loads(path.read_text()) for size, path in saved.items() if path.exists()})
            print("", markdown(table.reset_index(names="").to_dict("records")), sep="\n")


if __name__ == "__main__":
    main()

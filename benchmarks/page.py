"""Times the map, scenarios, explanations, alerts and routes on a generated grid of streets. It needs Chromium."""

import argparse
import math
import random
import time
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory

import geopandas as gpd
import httpx
import pandas as pd
import shapely

from benchmarks.serving import COMMAND, listening, report, volumes
from tests.browsing import chromium
from traffic_tfm import Project

BLOCK = 0.003  # degrees
SETTINGS = """
timezone = "UTC"
step = "15min"
observations = { paths = "readings.parquet", units = { speed = "km/h" } }
segments = { paths = "streets.geojson" }
tasks = { name = "speed", measure = "speed", step = "15min", horizon = "3h" }
"""
SLIDE = """async () => {
  const slider = document.getElementById("slider"), began = performance.now();
  for (let step = 1; step < 12; step++) {
    slider.value = step;
    slider.dispatchEvent(new Event("input"));
    await new Promise(requestAnimationFrame);
  }
  return (performance.now() - began) / 11;
}"""


def generate(folder: Path, side: int) -> None:
    moves = [
        (a, (a[0] + x, a[1] + y)) for a in product(range(side), repeat=2) for x, y in ((0, 1), (1, 0), (0, -1), (-1, 0))
    ]
    lines = [
        shapely.LineString([(10 + BLOCK * x, 45 + BLOCK * y) for x, y in move])
        for move in moves
        if min(move[1]) >= 0 and max(move[1]) < side
    ]
    gpd.GeoDataFrame({"segment_id": [f"S{n}" for n in range(len(lines))]}, geometry=lines, crs=4326).to_file(
        folder / "streets.geojson"
    )
    rows = volumes(pd.date_range(end=pd.Timestamp.now("UTC").floor("15min"), periods=15 * 96, freq="15min"), len(lines))
    rows.assign(speed=rows.pop("volume") / 2).to_parquet(folder / "readings.parquet")
    (folder / "traffic.toml").write_text(SETTINGS)
    project = Project(folder)
    project.ingest()
    project.train(max_steps=100)
    print(f"{len(lines):,} segments, model {project.forecast()['model_version'][0]}")


def time_page(address: str) -> None:
    with chromium() as browser:
        for visit in ("first", "second", "third"):
            page, began, asked = browser.new_page(viewport={"width": 1440, "height": 900}), time.perf_counter(), []
            page.goto(address)
            page.wait_for_selector("body[data-map=drawn]")
            drawn_s = time.perf_counter() - began
            page.on("request", asked.append)
            print(
                f"Map, {visit} visit: drawn in {drawn_s:.1f} s; a frame of the slider "
                f"{page.evaluate(SLIDE):.0f} ms, {len(asked)} requests",
                flush=True,
            )
            page.close()


def time_questions(address: str, side: int) -> None:
    client, draw, far = httpx.Client(base_url=address, timeout=120), random.Random(0), BLOCK * (side - 1)
    scenario = {
        "weather": {"precipitation_mm_per_h": 2},
        "holidays": [client.get("/v1/forecasts?segment_id=S1").json()["origin"][:10]],
    }
    one = {"segment_id": "S1"}
    report(
        "Scenario, one segment",
        lambda: client.post("/v1/forecasts", json=one | {"scenario": scenario}).raise_for_status(),
        11,
    )
    report("Scenario, all", lambda: client.post("/v1/forecasts", json={"scenario": scenario}).raise_for_status(), 3)
    report("Explanation", lambda: client.get("/v1/explanations", params=one).raise_for_status(), 11)
    report("Alerts", lambda: client.get("/v1/alerts").raise_for_status(), 5)

    def anywhere() -> tuple[float, float]:
        return 10 + far * draw.random(), 45 + far * draw.random()

    report(
        "Route, random ends",
        lambda: client.post("/v1/routes", json={"start": anywhere(), "end": anywhere()}).raise_for_status(),
        21,
    )
    report(
        "Route, corner to corner",
        lambda: client.post("/v1/routes", json={"start": (10, 45), "end": (10 + far, 45 + far)}).raise_for_status(),
        11,
    )
    report("OGC, 1,000 features", lambda: client.get("/ogc/collections/forecasts/items").raise_for_status(), 5)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--segments", type=int, default=10_000)
    side = math.ceil(math.sqrt(parser.parse_args().segments / 4) + 0.5)
    with TemporaryDirectory() as scratch:
        generate(Path(scratch), side)
        with listening([COMMAND, "serve", "-p", scratch]) as address:
            time_questions(address, side)
            time_page(address)


if __name__ == "__main__":
    main()

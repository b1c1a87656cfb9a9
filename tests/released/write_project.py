"""Wrote 0.1.0.tar.xz. It runs in a clone of that release, not of today's code:

    python write_project.py /project 0.1.0

The city is generated. MLflow stores the paths of the project and of the clone, so choose ones that say nothing about
your machine, such as /project and /source.
"""

import json
import os
import shutil
import subprocess
import sys
import tarfile
from pathlib import Path

import pandas as pd
from fastapi.testclient import TestClient

from pipelines.city import generate_city
from pipelines.demo import write_project
from service.app import create_app
from traffic_tfm import clock

END = pd.Timestamp("2024-06-12T06:00Z")
STEP = pd.Timedelta("15min")
FILES_END = END - 4 * STEP


def main(folder, name):
    city = generate_city(END, days=42, blocks=3)
    readings = city.observations
    project = write_project(folder, city)
    in_files = readings[readings["time"] < FILES_END]
    in_files.to_parquet(folder / "data" / "observations.parquet", compression="zstd")
    clock.now = lambda: FILES_END
    project.ingest()

    # One model is trained elsewhere and one in place, so that every kind of file is there.
    project.export("sequences", folder / "sequences.pt", "speed")
    train = [sys.executable, "-m", "traffic_tfm.training", "sequences.pt", "--out", "results.pt", "--max-steps", "200"]
    subprocess.run(train, cwd=folder, check=True)
    project.register(folder / "results.pt")
    project.train("volume", max_steps=100)

    os.environ["TRAFFIC_TFM_API_KEY"] = "key"
    api = TestClient(create_app(project), "http://localhost", headers={"authorization": "Bearer key"})

    def post(path, rows, key):
        headers = {"content-type": "text/csv", "idempotency-key": key}
        api.post(path, content=rows.to_csv(index=False), headers=headers).raise_for_status()

    for time in pd.date_range(FILES_END, END, freq=STEP, inclusive="left"):
        project.forecast()
        clock.now = lambda time=time: time + STEP
        post("/v1/observations", readings[readings["time"] == time], f"{time:%H%M}")
    correction = [{"segment_id": "B2-B3", "time": FILES_END, "speed": 41.5}, {"segment_id": "B2-B3", "speed": 1}]
    post("/v1/observations", pd.DataFrame(correction), "correction")
    closure = {"event_id": "posted", "segment_id": "A1-A2", "start": END, "end": END + 4 * STEP, "impact": 1}
    post("/v1/events", pd.DataFrame([closure]), "closure")
    forecast = project.forecast()
    project.monitor()

    expected = folder / "expected"
    for kind in ("observations", "segments", "links", "weather", "events", "calendars", "rejected"):
        project.export(kind, expected / f"{kind}.csv")
    forecast.to_csv(expected / "forecast.csv", index=False)
    project.stored_forecast(origin=FILES_END).drop(columns="geometry").to_csv(expected / "first run.csv", index=False)
    (expected / "accuracy.json").write_text(json.dumps(project.accuracy().overall()))
    shutil.rmtree(folder / "reports")
    with tarfile.open(f"{name}.tar.xz", "w:xz") as archive:
        archive.add(folder, "demo", filter=without_owner)


def without_owner(member):
    member.uid = member.gid = 0
    member.uname = member.gname = ""
    return member


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2])

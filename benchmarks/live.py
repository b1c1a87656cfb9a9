"""Times the live cycle and the API on a generated network, before and after days of 5-minute commits.

The clock is simulated. The load on the API comes from `wrk`, which must be installed.
"""

import argparse
import re
import subprocess
import sys
import time
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
from fastapi import FastAPI
from traffic_tfm.pipelines.timetable import Timetable

from benchmarks.generated import speeds, write_trained_project
from benchmarks.processes import COMMAND, apart, listening, memory_gb
from traffic_tfm import Project, clock
from traffic_tfm.ingest.from_requests import ALL_TIME, PostedBody, store_posted_observations

STEP = pd.Timedelta("5min")

bare = FastAPI()


@bare.get("/v1/forecasts")
async def handler(segment_id: str) -> dict[str, str]:
    return {"segment_id": segment_id}


def load(address: str) -> tuple[float, str]:
    """Requests a second and the 99th percentile, at 16 connections."""
    command = ["wrk", "-t1", "-c16", "--latency", f"{address}/v1/forecasts?segment_id=S1", "-d"]
    subprocess.run([*command, "2s"], check=True, capture_output=True)
    said = subprocess.check_output([*command, "4s"], text=True)
    assert "Non-2xx" not in said
    return float(re.findall(r"Requests/sec:\s+(\S+)", said)[0]), re.findall(r"99%\s+(\S+)", said)[0]


class Feed:
    def __init__(self, project: Project, segments: int) -> None:
        self.project, self.segments, self.timetable = project, segments, Timetable(project)
        self.origin = project.status()["last_reading"].max() + STEP
        clock.now = lambda: self.origin + pd.Timedelta("31s")

    def next_rows(self) -> pd.DataFrame:
        self.origin += STEP
        return speeds(pd.DatetimeIndex([self.origin - STEP]), self.segments)

    def cycle(self) -> tuple[float, float]:
        """Seconds to receive a step's readings and publish its run, and then to score."""
        body, began = self.next_rows().to_csv(index=False).encode(), time.perf_counter()
        store_posted_observations(self.project.workspace, PostedBody(body, ".csv"))
        *publishing, scoring = self.timetable.lanes["forecast"]
        for job in publishing:
            job.run_if_due(self.project)
        published = time.perf_counter()
        scoring.run_if_due(self.project)
        assert not self.project.jobs()["failures"].any()
        return published - began, time.perf_counter() - published

    def pass_time(self, steps: int) -> None:
        """The commits of readings, runs and jobs at every step, and a whole cycle with compaction every two hours.

        The runs between are copies that are not scored.
        """
        store = self.project.workspace.store
        run = store.runs.get("speed")
        for step in range(1, steps + 1):
            if step % 24 == 0:
                self.cycle()
                self.project.compact()
                continue
            store.readings.add([self.next_rows().assign(old=False)], ALL_TIME)
            times = {"origin": self.origin, "readings_until": self.origin, "created": clock.now()}
            rows = run.rows.assign(time=run.rows["time"] + (self.origin - run.info.origin))
            store.runs.add(replace(run, info=replace(run.info, live=False, **times), rows=rows))
            store.jobs.record("ingest", self.origin, clock.now(), 0, None)

    def measure(self, label: str) -> None:
        cycles = np.array([self.cycle() for _ in range(14)])[2:]
        with listening([COMMAND, "serve", "-p", self.project.folder]) as (address, _):
            rate, p99 = load(address)
        with listening([sys.executable, "-m", "uvicorn", "benchmarks.live:bare", "--log-level", "warning"]) as (
            address,
            _,
        ):
            bare_rate, _ = load(address)
        print(
            f"{label}: cycle {np.median(cycles[:, 0]):.2f} s (longest {cycles[:, 0].max():.2f}), scoring "
            f"{np.median(cycles[:, 1]):.2f} s, "
            f"{memory_gb('VmRSS'):.2f} GB; API {rate:,.0f} a second, {rate / bare_rate:.2f} of a bare "
            f"handler, p99 {p99}",
            flush=True,
        )


def run(folder: Path, segments: int, days: float) -> None:
    feed = Feed(Project(folder), segments)
    print(f"First cycle, loading the panel: {feed.cycle()[0]:.1f} s", flush=True)
    feed.measure("At the start")
    feed.pass_time(round(days * 288))
    feed.measure(f"After {days:g} days")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--segments", type=int, default=10_000)
    parser.add_argument("--days", type=float, default=7)
    given = parser.parse_args()
    with TemporaryDirectory() as scratch:
        apart(write_trained_project, Path(scratch), given.segments, 35, "5min")
        run(Path(scratch), given.segments, given.days)


if __name__ == "__main__":
    main()

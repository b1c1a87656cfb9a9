"""Times reads of a generated store, without exclusions and with 10,000 of them."""

import argparse
import shutil
import statistics
import time
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd

from benchmarks.generated import ids, write_project
from traffic_tfm import Project
from traffic_tfm.panel.build import load_panel

REPEATS = 9
READS: dict[str, Callable[[Project], object]] = {
    "the panel, for training": lambda project: load_panel(project.workspace.history(project.config.task())),
    "`export observations`": lambda project: project.export("observations", project.folder / "out.parquet"),
    "`status()`": lambda project: project.status(),
}


def add_exclusions(project: Project, segments: int, count: int) -> None:
    """Each takes out up to four hours of one segment. They land in one commit, since 10,000 calls would take long."""
    random, readings = np.random.default_rng(0), project.workspace.store.readings
    summary = readings.summary()
    hours = pd.date_range(summary["first"].min(), summary["last"].max(), freq="h")
    start = hours[random.integers(len(hours), size=count)]
    end = start + pd.to_timedelta(random.integers(1, 5, count), "h")
    rules = pd.DataFrame({"segment_id": random.choice(ids(segments), count), "start": start, "end": end})
    with project.workspace.store.lock():
        commit = readings.begin()
        commit.amend("excluded", rules.assign(number=rules.index + 1, reason="generated"))
        commit.land()
        readings.save_summary()


def seconds(read: Callable[[Project], object], folder: Path) -> float:
    """Opens the project anew, so that loading the exclusions counts too."""
    began = time.perf_counter()
    read(Project(folder))
    return time.perf_counter() - began


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--segments", type=int, default=1000)
    parser.add_argument("--days", type=int, default=365)
    given = parser.parse_args()
    with TemporaryDirectory() as scratch:
        plain, excluding = Path(scratch, "plain"), Path(scratch, "excluding")
        write_project(plain, given.segments, given.days)
        Project(plain).ingest()
        shutil.copytree(plain, excluding)
        add_exclusions(Project(excluding), given.segments, 10_000)
        for name, read in READS.items():
            pairs = [(seconds(read, plain), seconds(read, excluding)) for _ in range(REPEATS)]
            without, with_them = map(statistics.median, zip(*pairs, strict=True))
            print(f"{name}: {without:.3f} s without, {with_them:.3f} s with, ratio {with_them / without:.2f}")


if __name__ == "__main__":
    main()

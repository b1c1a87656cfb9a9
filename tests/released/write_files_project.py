"""Writes 0.1.0-files.tar.xz: a store that 0.1.0 made from many small files. Run it in a checkout of that release.

Usage: python write_files_project.py ARCHIVE
"""

import shutil
import sys
import tarfile
from pathlib import Path
from tempfile import TemporaryDirectory

import pandas as pd

from traffic_tfm import Project

SETTINGS = """timezone = "UTC"
step = "15min"
[[observations]]
paths = "data"
units = { speed = "km/h" }
[[tasks]]
name = "volume"
measure = "volume"
step = "15min"
horizon = "1h"
"""


def rows(segment_id, first, stop, every="15min", volume=100):
    times = pd.date_range("2024-05-01", periods=stop, freq=every)[first:]
    return pd.DataFrame({"segment_id": segment_id, "time": times, "volume": volume, "speed": 80.4672})


def write(folder):
    def ingest(**files):
        for name, content in files.items():
            content.to_csv(folder / "data" / f"{name}.csv", index=False)
        Project(folder).ingest()

    (folder / "data").mkdir(parents=True)
    (folder / "traffic.toml").write_text(SETTINGS.replace("km/h", "mph"))
    with_hourly = pd.concat([rows("fast", 0, 48), rows("slow", 0, 12, "1h", 400)])
    ingest(north=rows("north", 0, 48), south=rows("south", 0, 48), gone=rows("gone", 0, 48), mixed=with_hourly)
    (folder / "traffic.toml").write_text(SETTINGS)
    ingest()
    ingest(log=rows("log", 0, 16), window=rows("window", 0, 16))
    ingest(correction=rows("log", 3, 4, volume=777))
    ingest(log=rows("log", 0, 48))
    ingest(window=rows("window", 8, 48))
    (folder / "data" / "gone.csv").unlink()
    Project(folder).observations().to_csv(folder / "expected.csv", index=False)
    shutil.rmtree(folder / "reports")


def without_owner(member):
    return member.replace(uid=0, gid=0, uname="", gname="", deep=False)


if __name__ == "__main__":
    with TemporaryDirectory() as scratch, tarfile.open(sys.argv[1], "w:xz") as archive:
        write(Path(scratch, "files"))
        archive.add(Path(scratch, "files"), "files", filter=without_owner)

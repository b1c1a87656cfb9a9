"""Times `traffic-tfm ingest` on a generated CSV with local stamps, beside a plain pandas read of the same file."""

import argparse
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv

from benchmarks.processes import COMMAND, measure

SETTINGS = """timezone = "Europe/Berlin"
step = "5min"
observations = { paths = "readings.csv" }
tasks = { name = "volume", measure = "volume", step = "5min", horizon = "1h" }
"""
PANDAS = """
import pandas as pd
rows = pd.read_csv("readings.csv")
rows["time"] = pd.to_datetime(rows["time"]).dt.tz_localize("Europe/Berlin", ambiguous="NaT")
"""


def generate(path: Path, rows: int, segments: int, by_segment: bool) -> None:
    random = np.random.default_rng(0)
    times = pd.date_range("2023-09-28", periods=rows // segments, freq="5min", tz="Europe/Berlin")
    stamps, ids = pa.array(times.strftime("%Y-%m-%d %H:%M:%S")), pa.array([f"S{n:06}" for n in range(segments)])
    with path.open("wb") as file:
        for start in range(0, rows, 1_000_000):
            row = np.arange(start, min(start + 1_000_000, len(times) * segments))
            segment, step = divmod(row, len(times)) if by_segment else divmod(row, segments)[::-1]
            volume, speed = 1 + random.poisson(80, len(row)), random.normal(70, 10, len(row)).clip(1).round(1)
            table = pa.table(
                {"segment_id": ids.take(segment), "time": stamps.take(step), "volume": volume, "speed": speed}
            )
            pyarrow.csv.write_csv(table, file, pyarrow.csv.WriteOptions(include_header=not start, quoting_style="none"))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=10_000_000)
    parser.add_argument("--segments", type=int, default=1000)
    parser.add_argument("--by-segment", action="store_true", help="order the file by segment, not by time")
    given = parser.parse_args()
    with TemporaryDirectory() as scratch:
        folder = Path(scratch)
        generate(folder / "readings.csv", given.rows, given.segments, given.by_segment)
        (folder / "traffic.toml").write_text(SETTINGS)
        ours, plain = measure([COMMAND, "ingest"], folder), measure([sys.executable, "-c", PANDAS], folder)
        print(f"ingest: {ours}\npandas: {plain}\nratio: {ours.seconds / plain.seconds:.2f}")


if __name__ == "__main__":
    main()

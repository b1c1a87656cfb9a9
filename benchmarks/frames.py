"""Times what `Forecaster` adds to training, and a forecast of every segment, on one tidy set."""

import argparse
import json
import time
from pathlib import Path

import geopandas as gpd
import pandas as pd

from traffic_tfm import Forecaster

TRAINING_S = 20


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="a set with segments and weather, such as berlin")
    folder = parser.parse_args().folder
    facts = json.loads((folder / "dataset.json").read_text())
    readings = pd.read_parquet(folder / "observations.parquet")
    context = {"segments": gpd.read_file(folder / "segments.geojson"), "weather": pd.read_csv(folder / "weather.csv")}
    forecaster = Forecaster(horizon=facts["horizon"], timezone=facts["timezone"], country=facts["country"])
    for attempt in ("first", "second"):
        began = time.perf_counter()
        forecaster.fit(readings, **context, max_time=f"{TRAINING_S}s")
        print(f"{attempt} fit of {len(readings):,} rows: {time.perf_counter() - began - TRAINING_S:.1f} s over")
    began = time.perf_counter()
    rows = forecaster.predict()
    print(f"predict, {rows['segment_id'].nunique()} segments: {time.perf_counter() - began:.2f} s")


if __name__ == "__main__":
    main()

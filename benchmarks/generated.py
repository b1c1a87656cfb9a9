"""A generated network of any size: a grid of streets, with speeds that dip at rush hours and in rain."""

import math
from pathlib import Path

import geopandas as gpd
import numpy as np
import pandas as pd
import shapely

from traffic_tfm import Project

CORNER, BLOCK = (10, 45), 0.003  # longitude and latitude, in degrees
SETTINGS = """timezone = "Europe/Rome"
country = "IT"
future_weather = true
step = "{step}"
observations = {{ paths = "readings", units = {{ speed = "km/h" }} }}
segments = {{ paths = "streets.gpkg" }}
weather = {{ paths = "weather.csv" }}
tasks = {{ name = "speed", measure = "speed", step = "{step}", horizon = "{horizon}" }}
"""


def ids(segments: int) -> list[str]:
    return [f"S{n}" for n in range(segments)]


def side(segments: int) -> int:
    """Crossings along one edge of the grid."""
    return math.ceil(math.sqrt(segments / 4) + 0.5)


def streets(segments: int) -> gpd.GeoDataFrame:
    """Both directions of each street, row by row."""
    y, x, north = np.unravel_index(np.arange(2 * side(segments) ** 2), (side(segments), side(segments), 2))
    ends = np.stack([np.stack([x, y], 1), np.stack([x + 1 - north, y + north], 1)], 1)
    ends = ends[ends.max((1, 2)) < side(segments)]
    lines = np.stack([ends, ends[:, ::-1]], 1).reshape(-1, 2, 2)[:segments]
    return gpd.GeoDataFrame(
        {"segment_id": ids(segments)}, geometry=shapely.linestrings(CORNER + BLOCK * lines), crs=4326
    )


def rain_mm(times: pd.DatetimeIndex) -> np.ndarray:
    hours = times.as_unit("s").asi8 // 3600
    return (4 * (np.sin(hours * 0.11) * np.sin(hours * 0.037) - 0.6)).clip(0).round(1)


def speeds(times: pd.DatetimeIndex, segments: int) -> pd.DataFrame:
    """Tidy rows, of which a fiftieth are missing."""
    free, dip = np.random.default_rng(0).uniform((40, 0.1), (110, 0.6), (segments, 2)).T.astype(np.float32)
    random, local = np.random.default_rng(int(times[0].timestamp())), times.tz_convert("Europe/Rome")
    hour = (local.hour + local.minute / 60).to_numpy()
    rush = (np.exp(-((hour - 8) ** 2) / 2) + np.exp(-((hour - 17) ** 2) / 3)) * (local.day_of_week < 5)
    slowed = (1 - dip * rush[:, None].astype(np.float32)) * (1 - 0.1 * rain_mm(times)[:, None]).astype(np.float32)
    speed = (free * slowed + 3 * random.standard_normal(slowed.shape, np.float32)).clip(1).round(1).ravel()
    codes = np.tile(np.arange(segments, dtype=np.int32), len(times))
    rows = {"segment_id": pd.Categorical.from_codes(codes, ids(segments)), "time": times.repeat(segments)}
    return pd.DataFrame(rows | {"speed": speed})[random.random(len(speed), np.float32) > 0.02]


def write_project(folder: Path, segments: int, days: int, step: str = "15min") -> None:
    """Settings, streets, weather and a Parquet file a day, up to the last whole hour. It forecasts 12 steps ahead."""
    (folder / "readings").mkdir(parents=True)
    end = pd.Timestamp.now("UTC").floor("h")
    for day in pd.date_range(end=end - pd.Timedelta(days=1), periods=days):
        times = pd.date_range(day, day + pd.Timedelta(days=1), freq=step, inclusive="left")
        speeds(times, segments).to_parquet(folder / "readings" / f"{day:%F}.parquet", index=False)
    hours = pd.date_range(end - pd.Timedelta(days=days), end + pd.Timedelta(days=10), freq="h")
    pd.DataFrame({"time": hours, "precipitation_mm": rain_mm(hours)}).to_csv(folder / "weather.csv", index=False)
    streets(segments).to_file(folder / "streets.gpkg")
    horizon = f"{12 * pd.Timedelta(step).seconds // 60}min"
    (folder / "traffic.toml").write_text(SETTINGS.format(step=step, horizon=horizon))


def write_trained_project(folder: Path, segments: int, days: int, step: str = "15min") -> None:
    write_project(folder, segments, days, step)
    project = Project(folder)
    project.ingest()
    project.train(max_steps=200)
    project.forecast()

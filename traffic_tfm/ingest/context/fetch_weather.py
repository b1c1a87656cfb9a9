"""Fetches weather from Open-Meteo for the area of a project's segments."""

import geopandas as gpd
import numpy as np
import pandas as pd
import shapely

from traffic_tfm.errors import InputError
from traffic_tfm.ingest.context.open_meteo import Client
from traffic_tfm.ingest.findings import Findings
from traffic_tfm.workspace import Workspace

MAX_WEATHER_LOCATIONS = 20


def fetch_weather(workspace: Workspace, findings: Findings) -> int:
    """Fetches and stores weather, if the settings have [open_meteo]. Returns the number of rows that changed."""
    config, store = workspace.config, workspace.store
    if not config.open_meteo:
        return 0
    summary = store.readings.summary()
    if summary.empty:
        return 0
    horizon_s = max(task.horizon_s for task in config.select_tasks())
    until = summary["last"].max() + pd.Timedelta(days=1, seconds=horizon_s)
    locations = config.open_meteo.locations or _weather_locations(store.geo_segments())
    client = Client(config.open_meteo, workspace.folder / "cache" / "open-meteo", findings)
    changed = 0
    for rows in client.weather(locations, summary["first"].min().date(), until.date()):
        with store.lock():  # not held while Open-Meteo answers
            changed += store.add_weather(rows)
    return changed


def _weather_locations(segments: gpd.GeoDataFrame) -> list[tuple[float, float]]:
    """Returns the grid points that have segments near them, a quarter of a degree apart, or more on a wide network."""
    points = shapely.get_coordinates(shapely.centroid(segments.geometry.to_numpy()))[:, ::-1]
    if not len(points):
        raise InputError("The segments have no geometry: set `locations = [[latitude, longitude]]` under [open_meteo].")
    spacing = 0.25
    while True:
        grid = np.unique((points / spacing).round() * spacing, axis=0)
        if len(grid) <= MAX_WEATHER_LOCATIONS:
            return [(float(latitude), float(longitude)) for latitude, longitude in grid]
        spacing *= 2

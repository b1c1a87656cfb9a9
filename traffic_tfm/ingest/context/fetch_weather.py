"""Weather from Open-Meteo, for the area of a project's segments."""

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
    """From Open-Meteo, where the settings name it. No lock is held while it answers. Counts the changed rows."""
    config, store, changed = workspace.config, workspace.store, 0
    if config.open_meteo and len(summary := store.readings.summary()):
        until = summary["last"].max() + pd.Timedelta(
            seconds=max(task.horizon_s for task in config.select_tasks()), days=1
        )
        locations = config.open_meteo.locations or _weather_locations(store.geo_segments())
        client = Client(config.open_meteo, workspace.folder / "cache" / "open-meteo", findings)
        for rows in client.weather(locations, summary["first"].min().date(), until.date()):
            with store.lock():
                changed += store.add_weather(rows)
    return changed


def _weather_locations(segments: gpd.GeoDataFrame) -> list[tuple[float, float]]:
    """The points of a grid that have segments near them: a quarter of a degree apart, or more on a wide network."""
    points = shapely.get_coordinates(shapely.centroid(segments.geometry.to_numpy()))[:, ::-1]
    if not len(points):
        raise InputError("The segments have no geometry: set `locations = [[latitude, longitude]]` under [open_meteo].")
    spacing = 0.25
    while len(cells := np.unique((points / spacing).round() * spacing, axis=0)) > MAX_WEATHER_LOCATIONS:
        spacing *= 2
    return [(float(latitude), float(longitude)) for latitude, longitude in cells]

"""The demo: a generated city, taken from its files to a forecast."""

from pathlib import Path

import pandas as pd

from traffic_tfm import InputError, Project
from traffic_tfm.config import CONFIG_NAME
from traffic_tfm.progress import say

from .city import ZONE, City, generate_city

DESCRIPTION = "A generated city. None of its data was measured."
SETTINGS = f"""\
description = "{DESCRIPTION}"
timezone = "{ZONE}"
step = "15min"
future_weather = true

[[observations]]
paths = ["data/observations.parquet"]
units = {{ speed = "km/h" }}

[[segments]]
paths = ["data/segments.geojson"]

[[weather]]
paths = ["data/weather.csv"]

[[events]]
paths = ["data/roadworks.csv"]

[[calendars]]
paths = ["data/holidays.csv"]

[[tasks]]
name = "speed"
measure = "speed"
step = "15min"
horizon = "3h"

[[tasks]]
name = "volume"
measure = "volume"
step = "1h"
horizon = "1d"
"""


def write_project(folder: Path, city: City) -> Project:
    data = folder / "data"
    data.mkdir(parents=True, exist_ok=True)
    city.observations.to_parquet(data / "observations.parquet")
    city.segments.to_file(data / "segments.geojson")
    for name, table in (("weather", city.weather), ("roadworks", city.events), ("holidays", city.holidays)):
        table.to_csv(data / f"{name}.csv", index=False)
    (folder / CONFIG_NAME).write_text(SETTINGS)
    return Project(folder)


def run_demo(folder: Path) -> Project:
    """A folder that already holds the demo is used as it is."""
    if (folder / CONFIG_NAME).exists() and Project(folder).config.description == DESCRIPTION:
        project = Project(folder)
    elif folder.exists() and (folder.is_file() or any(folder.iterdir())):
        raise InputError(f"{folder} is in use. Name a new or empty folder for the demo.")
    else:
        project = write_project(folder, generate_city(pd.Timestamp.now("UTC")))
    say(DESCRIPTION)
    project.run(max_time="20s")
    return project

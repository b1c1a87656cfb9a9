"""A model in a folder with the roads and the calendar that it was trained with, so that it runs without a project.

A registered model and a saved `Forecaster` both hold these files.
"""

import json
from dataclasses import replace
from pathlib import Path

import pandas as pd

from traffic_tfm.forecasting.model import Model
from traffic_tfm.panel.context import Context
from traffic_tfm.panel.days import Calendar
from traffic_tfm.tidy import with_shapes


def save_bundle(folder: Path, model: Model, context: Context) -> None:
    """The context's weather, events and inputs are left out."""
    model.save(folder)
    context.segments.to_wkb().to_parquet(folder / "segments.parquet")
    context.links.to_parquet(folder / "links.parquet")
    context.calendar.special_days.to_parquet(folder / "special_days.parquet")
    place = {"zone": context.zone, "country": context.calendar.country, "has_events": context.has_events}
    (folder / "place.json").write_text(json.dumps(place))


def load_bundle(folder: Path) -> tuple[Model, Context]:
    model, place = Model.load(folder), json.loads((folder / "place.json").read_text())
    calendar = Calendar(place["country"], pd.read_parquet(folder / "special_days.parquet"))
    segments = with_shapes(pd.read_parquet(folder / "segments.parquet"))
    context = Context.of_roads(place["zone"], calendar, segments, pd.read_parquet(folder / "links.parquet"))
    return model, replace(context, has_events=place["has_events"])

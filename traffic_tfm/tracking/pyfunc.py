"""The registered model as `mlflow.pyfunc` runs it: readings in, forecast rows out, with no project around it."""

import json
import warnings
from dataclasses import replace
from importlib.metadata import version
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import mlflow.pyfunc
import numpy as np
import pandas as pd
import torch
from mlflow.models import ModelSignature
from mlflow.pyfunc.model import PythonModel
from mlflow.types import ColSpec, ParamSchema, ParamSpec, Schema
from mlflow.types.schema import AnyType

from traffic_tfm.errors import InputError
from traffic_tfm.forecasting.model import Model
from traffic_tfm.forecasting.predict import Request, predict, to_frame
from traffic_tfm.instants import as_times, parse_time
from traffic_tfm.panel.build import Surroundings, build_panel
from traffic_tfm.panel.days import Calendar
from traffic_tfm.panel.grid import Grid
from traffic_tfm.panel.panel import WEATHER_RATES
from traffic_tfm.panel.weather_and_works import advance
from traffic_tfm.panel.windows import KNOWN, RECENT_STEPS, Windows, history_steps
from traffic_tfm.task import FORECAST_COLUMNS, QUANTILE_NAMES
from traffic_tfm.tidy import EVENTS, WEATHER, with_shapes


def save_pyfunc(folder: Path, model: Model, around: Surroundings) -> None:
    """The model travels with the network and the calendar it was trained with."""
    measure = model.lineage.task.measure
    # MLflow's datetime type refuses times that name their zone, and its double refuses whole counts.
    inputs = [ColSpec("string", "segment_id"), ColSpec(AnyType(), "time"), ColSpec(AnyType(), measure)]
    inputs += [ColSpec("double", name, required=False) for name in (*WEATHER_RATES, "works")]
    kinds = {"origin": "datetime", "time": "datetime"} | dict.fromkeys(QUANTILE_NAMES, "double")
    outputs = [ColSpec(kinds.get(name, "string"), name) for name in FORECAST_COLUMNS]
    with TemporaryDirectory() as scratch, warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*input example")  # one would hold weeks of the user's readings
        files = Path(scratch, "model")
        model.save(files)
        around.segments.to_wkb().to_parquet(files / "segments.parquet")
        around.links.to_parquet(files / "links.parquet")
        around.calendar.special_days.to_parquet(files / "special_days.parquet")
        place = {"zone": around.zone, "country": around.calendar.country, "has_events": around.has_events}
        (files / "place.json").write_text(json.dumps(place))
        mlflow.pyfunc.save_model(
            str(folder),
            python_model=str(Path(__file__).with_name("pyfunc_entry.py")),
            artifacts={"model": str(files)},
            signature=ModelSignature(
                Schema(list(inputs)), Schema(list(outputs)), ParamSchema([ParamSpec("origin", "string", "")])
            ),
            pip_requirements=[f"traffic-tfm=={version('traffic-tfm')}"],
        )


def model_input(windows: Windows, origin: int) -> pd.DataFrame:
    """The rows from which `TrafficModel` gives what the project forecasts for `origin`."""
    panel = windows.panel
    steps, tiles = torch.arange(origin + panel.task.horizon), torch.arange(len(panel.tiles))
    near = steps[-RECENT_STEPS - panel.task.horizon :]
    by_tile = windows.known(torch.full_like(tiles, origin), near.expand(len(tiles), -1), tiles)
    known = torch.zeros(len(steps), len(panel.segment_ids), len(KNOWN))
    known[near[0] :, panel.tiles[panel.core]] = by_tile.transpose(0, 1)[:, panel.core]
    rates = known[..., :2].where(known[..., KNOWN.index("weather_available"), None] > 0, torch.nan)
    columns = {
        panel.task.measure: panel.values[steps].where(steps[:, None] < origin, torch.nan),
        **dict(zip(WEATHER_RATES, rates.unbind(-1), strict=True)),
        "works": known[..., KNOWN.index("works")],
    }
    index = pd.MultiIndex.from_product([as_times(panel.time_s(steps)), panel.segment_ids], names=["time", "segment_id"])
    return pd.DataFrame(
        {name: values.flatten().double().numpy() for name, values in columns.items()}, index
    ).reset_index()


class TrafficModel(PythonModel):
    """Takes rows at the task's step, with times in UTC.

    The origin is the step after the last reading, or a parameter.
    """

    def load_context(self, context: Any) -> None:
        folder = Path(context.artifacts["model"])
        self._model, self._place = Model.load(folder), json.loads((folder / "place.json").read_text())
        segments, links, days = (
            pd.read_parquet(folder / f"{name}.parquet") for name in ("segments", "links", "special_days")
        )
        weather, events = (schema.empty_table().to_pandas() for schema in (WEATHER, EVENTS))
        calendar = Calendar(self._place["country"], days)
        self._around = Surroundings(
            zone=self._place["zone"],
            calendar=calendar,
            segments=with_shapes(segments),
            links=links,
            weather=weather,
            stations=weather.set_index("station"),
            future_weather=False,
            events=events,
            has_events=self._place["has_events"],
        )

    def predict(self, context: Any, model_input: pd.DataFrame, params: dict[str, Any] | None = None) -> pd.DataFrame:
        task = self._model.lineage.task
        rows = model_input.assign(time=pd.to_datetime(model_input["time"], utc=True))
        read = rows["time"][rows[task.measure].notna()]
        given = (params or {}).get("origin")
        origin = parse_time(given, "UTC", "origin") if given else read.max() + pd.Timedelta(seconds=task.step_s)
        if read.empty or ((read - origin).dt.total_seconds() % task.step_s).any():
            raise InputError(
                f"The model needs {task.measure} readings that lie whole steps of {task.step_s} s from the origin."
            )
        before = history_steps(task)
        grid = Grid(int(origin.timestamp()) - before * task.step_s, task.step_s, before + task.horizon)
        ids = pd.Index(rows["segment_id"].unique(), dtype="str").sort_values()
        known = rows.reindex(columns=[task.measure, *WEATHER_RATES, "works"]).assign(
            series=ids.get_indexer(pd.Index(rows["segment_id"])), step=grid.position(rows["time"]), known_from=0
        )
        readings = known[known["step"].between(0, grid.steps - 1) & np.isfinite(known[task.measure].astype(float))]
        values = np.full((grid.steps, len(ids)), np.nan, np.float32)
        values[readings["step"].astype(int), readings["series"]] = readings[task.measure]
        panel = build_panel(task, grid, ids, values, self._around)
        last = grid.steps if self._model.uses_future_weather else before
        weather = known[known["step"].between(0, last - 1) & known[WEATHER_RATES[0]].notna()].fillna(0)
        works = known[known["step"].between(0, grid.steps - 1) & (known["works"] > 0)]
        panel = replace(
            panel,
            weather=advance(np.arange(len(ids)), weather, list(WEATHER_RATES), grid, True),
            works=advance(np.arange(len(ids)), works, ["works"], grid, self._place["has_events"]),
        )
        request = Request.everything(panel, torch.tensor([before]))
        return to_frame(self._model, panel, predict(self._model, Windows(panel, self._model.level), request))

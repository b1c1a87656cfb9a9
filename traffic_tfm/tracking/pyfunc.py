"""The registered model as `mlflow.pyfunc` runs it: readings in, forecast rows out, with no project around it."""

import warnings
from dataclasses import replace
from importlib.metadata import version
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import pandas as pd
import torch
from torch import Tensor

from traffic_tfm import tidy
from traffic_tfm.errors import without_settings
from traffic_tfm.forecasting.bundle import load_bundle, save_bundle
from traffic_tfm.forecasting.model import Model
from traffic_tfm.forecasting.outlook import Outlook
from traffic_tfm.ingest.findings import Findings
from traffic_tfm.ingest.formats.time_columns import parse_instants
from traffic_tfm.ingest.from_frames import Choices, read_readings
from traffic_tfm.instants import as_times, optional_time
from traffic_tfm.panel.archive import Archive
from traffic_tfm.panel.context import Context
from traffic_tfm.panel.frames import FrameHistory
from traffic_tfm.panel.panel import WEATHER_RATES
from traffic_tfm.panel.windows import KNOWN, RECENT_STEPS
from traffic_tfm.task import FORECAST_COLUMNS, HOUR_S, QUANTILE_NAMES
from traffic_tfm.tracking.environment import mlflow_settings

with mlflow_settings():
    import mlflow.pyfunc
    from mlflow.models import ModelSignature
    from mlflow.pyfunc.model import PythonModel
    from mlflow.types import ColSpec, ParamSchema, ParamSpec, Schema
    from mlflow.types.schema import AnyType

OWN = "own."  # starts the name of a column that holds a channel of the user's own inputs


def save_pyfunc(folder: Path, model: Model, context: Context) -> None:
    measure = model.lineage.task.measure
    own = [OWN + channel for channel in model.own_channels]
    # MLflow's datetime type refuses times that name their zone, and its double refuses whole counts.
    inputs = [ColSpec("string", "segment_id"), ColSpec(AnyType(), "time"), ColSpec(AnyType(), measure)]
    inputs += [ColSpec("double", name, required=False) for name in (*WEATHER_RATES, "works", *own)]
    kinds = {"origin": "datetime", "time": "datetime"} | dict.fromkeys(QUANTILE_NAMES, "double")
    outputs = [ColSpec(kinds.get(name, "string"), name) for name in FORECAST_COLUMNS]
    with TemporaryDirectory() as scratch, warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*input example")  # one would hold weeks of the user's readings
        files = Path(scratch, "model")
        save_bundle(files, model, context)
        mlflow.pyfunc.save_model(
            str(folder),
            python_model=str(Path(__file__).with_name("pyfunc_entry.py")),
            artifacts={"model": str(files)},
            signature=ModelSignature(
                Schema(list(inputs)), Schema(list(outputs)), ParamSchema([ParamSpec("origin", "string", "")])
            ),
            pip_requirements=[f"traffic-tfm=={version('traffic-tfm')}"],
        )


def model_input(outlook: Outlook, archive: Archive) -> pd.DataFrame:
    """The rows from which `TrafficModel` gives what the project forecasts. `archive` is the one behind its panel."""
    windows, origin = outlook.windows, outlook.origin_step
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
    for channel in outlook.model.own_channels:
        if channel in panel.own:
            all_segments = torch.arange(len(panel.segment_ids))[None]
            values, is_known = panel.own[channel].look_up(torch.tensor([origin]), steps[None], all_segments)
            columns[OWN + channel] = (values / is_known)[0, ..., 0]  # 0 / 0 is NaN
    recent = _long(as_times(panel.time_s(steps)), panel.segment_ids, columns)
    days = [archive.steps_of(day) for day in sorted(archive.days_read)]
    older = [
        _long(day.times(), panel.segment_ids, {panel.task.measure: torch.tensor(archive.read(day))}) for day in days
    ]
    older = [rows[rows["time"] < recent["time"].iloc[0]].dropna() for rows in older]
    return pd.concat([*older, recent], ignore_index=True).drop_duplicates(["time", "segment_id"], ignore_index=True)


def _long(times: pd.DatetimeIndex, segment_ids: list[str], columns: dict[str, Tensor]) -> pd.DataFrame:
    """Each column is (time, segment)."""
    index = pd.MultiIndex.from_product([times, segment_ids], names=["time", "segment_id"])
    return pd.DataFrame(
        {name: values.flatten().double().numpy() for name, values in columns.items()}, index
    ).reset_index()


class TrafficModel(PythonModel):
    """Takes rows at the task's step, with times in UTC.

    The origin is the step after the last reading, or a parameter.
    """

    def load_context(self, context: Any) -> None:
        self._model, self._context = load_bundle(Path(context.artifacts["model"]))
        self._config = Choices.of(self._model.lineage.task, self._model.unit, self._context).config()

    def predict(self, context: Any, model_input: pd.DataFrame, params: dict[str, Any] | None = None) -> pd.DataFrame:
        task = self._model.lineage.task
        own = [OWN + channel for channel in self._model.own_channels]
        rows = model_input.reindex(columns=["segment_id", "time", task.measure, *WEATHER_RATES, "works", *own])
        with without_settings():
            [rows["time"]] = parse_instants(rows, ["time"], "UTC", "The model's input")
            readings = read_readings(rows[["segment_id", "time", task.measure]], self._config, Findings())
        known_ahead = _with_weather_and_works(self._context, rows, task.step_s)
        known_ahead = replace(known_ahead, inputs=_inputs(rows, own, task.step_s))
        history = FrameHistory.of(self._config, readings, known_ahead, keep_silent=True)
        origin = optional_time((params or {}).get("origin") or None, "UTC", "origin")
        return Outlook.load(self._model, history, origin).rows()


def _with_weather_and_works(context: Context, rows: pd.DataFrame, step_s: int) -> Context:
    """Each segment becomes its own weather station, and each of its steps with works an event."""
    precipitation, snowfall = (rows[rate] * step_s / HOUR_S for rate in WEATHER_RATES)
    weather = rows.assign(
        station=rows["segment_id"], interval_s=step_s, precipitation_mm=precipitation, snowfall_cm=snowfall
    )
    context = context.with_weather(tidy.conform(weather[precipitation.notna()], tidy.WEATHER))
    works = rows[rows["works"] > 0]
    events = works.assign(start=works["time"], end=works["time"] + pd.Timedelta(seconds=step_s), impact=works["works"])
    return replace(context, events=tidy.conform(events, tidy.EVENTS))


def _inputs(rows: pd.DataFrame, columns: list[str], step_s: int) -> pd.DataFrame:
    inputs = rows.melt(["segment_id", "time"], columns, "name").dropna() if columns else rows[:0].assign(name="")
    end = inputs["time"] + pd.Timedelta(seconds=step_s)
    names = inputs["name"].astype("str").str.removeprefix(OWN)
    return tidy.conform(inputs.assign(name=names, start=inputs["time"], end=end), tidy.INPUTS)

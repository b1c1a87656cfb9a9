"""The origins that a backtest or a comparison forecasts from."""

from dataclasses import dataclass
from itertools import compress

import numpy as np
import pandas as pd
import torch

from traffic_tfm.errors import InputError
from traffic_tfm.forecasting.model import Model
from traffic_tfm.forecasting.predict import Request
from traffic_tfm.instants import as_seconds
from traffic_tfm.panel.history import History
from traffic_tfm.panel.panel import Panel
from traffic_tfm.task import format_duration


@dataclass(frozen=True)
class Origins:
    times: pd.DatetimeIndex
    segment_ids: list[str] | None = None  # one for each time; by default, every segment at every time

    @property
    def first(self) -> pd.Timestamp:
        return self.times.min()

    @property
    def last(self) -> pd.Timestamp:
        return self.times.max()

    def request(self, panel: Panel) -> Request:
        steps = torch.tensor((as_seconds(self.times) - panel.start_s) // panel.task.step_s).long()
        if self.segment_ids is None:
            return Request.everything(panel, steps.unique())
        return Request.of(panel, steps, self.segment_ids)

    def in_parts(self, count: int) -> "list[Origins]":
        """Consecutive in time, and with about the same number of times each."""
        seconds, parts = as_seconds(self.times), []
        for part_seconds in np.array_split(np.unique(seconds), count):
            inside = np.isin(seconds, part_seconds)
            parts.append(Origins(self.times[inside], self.segment_ids and list(compress(self.segment_ids, inside))))
        return parts

    def check(self, history: History, model: Model | None = None) -> None:
        off_step = self.times[(self.times - history.floor(self.first)) % history.step != pd.Timedelta(0)]
        if len(off_step):
            history.check_origin(off_step[0])
        if model and self.first < pd.Timestamp(model.lineage.train_end):
            raise InputError(
                f"Model {model.version} was trained on readings up to {model.lineage.train_end}, so it cannot be "
                f"scored from {self.first.isoformat()}. Start at {model.lineage.validation_end} or later."
            )
        if self.last >= history.until:
            raise InputError(
                f"No reading follows the origin {self.last.isoformat()}: they end at {history.until.isoformat()}."
            )


@dataclass(frozen=True)
class WantedOrigins:
    """Every `every_s` in [start, end), or else those that are `listed`."""

    start: pd.Timestamp | None = None
    end: pd.Timestamp | None = None
    every_s: int | None = None
    listed: Origins | None = None

    def __post_init__(self) -> None:
        if self.listed and (self.start or self.end or self.every_s):
            raise InputError("--origins lists the origins, so leave out --from, --to and --every.")

    def find(self, history: History, model: Model) -> Origins:
        """By default, every origin of the model's test span whose whole horizon has passed."""
        if self.listed:
            return self.listed
        task = history.task
        every_s = task.step_s if self.every_s is None else self.every_s
        if not every_s or every_s % task.step_s:
            raise InputError(f"--every must be a multiple of the task's step of {format_duration(task.step_s)}.")
        start = self.start or pd.Timestamp(model.lineage.validation_end)
        history.check_origin(start)
        end = min(self.end or history.until, history.until)
        whole_horizons_end = history.floor(history.until) - (task.horizon - 1) * history.step
        if not self.end and whole_horizons_end > start:
            end = whole_horizons_end
        if end <= start and not (self.start or self.end):
            raise InputError(
                f"Model {model.version} has seen all readings, so it has no test span yet. "
                "Add newer readings, choose another model, or train with an earlier --validation-end."
            )
        if end <= start:
            raise InputError(
                f"There is no origin from {start.isoformat()} to {end.isoformat()}; readings end at "
                f"{history.until.isoformat()}. Correct --from and --to."
            )
        return Origins(pd.date_range(start, end, freq=pd.Timedelta(seconds=every_s), inclusive="left"))

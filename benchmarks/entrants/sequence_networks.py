"""neuralforecast's LSTM and TCN. Earlier days and weeks reach them as covariates, like the calendar and the rain."""

import logging
import math
import time
from datetime import timedelta
from typing import Any

import pandas as pd
import torch
from neuralforecast import NeuralForecast
from neuralforecast.losses.pytorch import MQLoss
from neuralforecast.models import LSTM, TCN
from torch import Tensor

from benchmarks.data_sets import DataSet, Rows
from traffic_tfm.panel.windows import Windows, first_finite
from traffic_tfm.task import QUANTILES

INPUT_STEPS = 48


class DecayByClock(torch.optim.lr_scheduler.LRScheduler):
    def __init__(self, optimizer: torch.optim.Optimizer, seconds: int) -> None:
        self.seconds, self.began = seconds, time.monotonic()
        super().__init__(optimizer)

    def get_lr(self) -> list[Any]:
        return [rate * max(1 - (time.monotonic() - self.began) / self.seconds, 0.01) for rate in self.base_lrs]


class Recurrent:
    network: Any = LSTM

    def train(self, data: DataSet, seconds: int) -> float:
        logging.getLogger("pytorch_lightning").setLevel(logging.WARNING)
        panel, spans = data.panel, data.spans
        # One scale for a segment's readings and its lags. The package's scalers would give each its own.
        self.scale = (
            panel.values[: spans.train_end].nanmean(0).nan_to_num(data.level.mean).clamp_min(data.level.mean / 10)
        )
        self.covariates = _covariates(data, self.scale)
        segments = torch.arange(len(panel.segment_ids))
        frame = self._frame(data, torch.arange(spans.start, spans.train_end).expand(len(segments), -1), segments)
        model = self.network(
            h=data.panel.task.horizon,
            input_size=INPUT_STEPS,
            futr_exog_list=[name for name in frame if name.startswith("x")],
            loss=MQLoss(quantiles=list(QUANTILES)),
            scaler_type="identity",
            encoder_hidden_size=64,
            learning_rate=3e-3,
            lr_scheduler=DecayByClock,
            lr_scheduler_kwargs={"seconds": seconds},
            max_steps=10**9,
            val_check_steps=10**9,
            batch_size=8,
            max_time=timedelta(seconds=seconds),
            logger=False,
            enable_progress_bar=False,
            enable_model_summary=False,
        )
        self.fitted, began = NeuralForecast([model], freq=1), time.perf_counter()
        self.fitted.fit(frame)
        return time.perf_counter() - began

    def forecast(self, data: DataSet, rows: Rows) -> Tensor:
        horizon, parts = data.panel.task.horizon, []
        for part in rows.split(5000):
            frame = self._frame(data, part.origins[:, None] + torch.arange(-INPUT_STEPS, horizon), part.segments)
            past = frame["ds"] < INPUT_STEPS
            future = frame[~past].drop(columns=["y", "available_mask"])
            found = self.fitted.predict(frame[past], futr_df=future, batch_size=1024).drop(columns=["unique_id", "ds"])
            scaled = torch.tensor(found.to_numpy()).view(-1, horizon, len(QUANTILES))
            parts.append(scaled.sort().values * self.scale[part.segments, None, None])
        return torch.cat(parts).clamp_min(0)

    def _frame(self, data: DataSet, steps: Tensor, segments: Tensor) -> pd.DataFrame:
        """A series for each row of `steps`. A missing reading is masked, and filled with its usual value."""
        values = (data.panel.values[steps, segments[:, None]] / self.scale[segments, None]).flatten()
        covariates = self.covariates[steps, segments[:, None]].flatten(0, 1).float()
        series, place = torch.cartesian_prod(*map(torch.arange, steps.shape)).T
        return (
            pd.DataFrame(covariates.numpy())
            .add_prefix("x")
            .assign(
                unique_id=series.numpy(),
                ds=place.numpy(),
                y=first_finite(values, covariates[:, 0]).numpy(),
                available_mask=values.isfinite().float().numpy(),
            )
        )


class Convolutional(Recurrent):
    network = TCN


def _covariates(data: DataSet, scale: Tensor) -> Tensor:
    """Step, segment, covariate.

    Lags are a day old or more, so with a horizon of a day or less they precede the origin.
    """
    panel, horizon = data.panel, data.panel.task.horizon
    windows, parts = Windows(panel, data.level), []
    order = panel.tiles[panel.core].argsort()
    for origins in torch.arange(0, len(panel.values) - horizon, horizon).split(16):
        pairs = torch.cartesian_prod(origins, torch.arange(len(panel.tiles)))
        window = windows.cut(*pairs.T)
        lags = first_finite(window.lags, window.weekly_profile()[..., None])
        by_tile = torch.cat([lags, window.known[..., :2].sqrt()], -1).unflatten(0, (len(origins), -1))
        parts.append(by_tile.transpose(1, 2)[:, :, panel.core][:, :, order].flatten(0, 1))
    own = torch.cat(parts)
    own[..., :-2] /= scale[:, None]
    angle = panel.minute_of_day[:, None] * (2 * math.pi / 1440) * torch.tensor([1, 2])
    shared = torch.cat([angle.sin(), angle.cos(), panel.weekday[:, None] / 6, panel.day_flags[:, :8]], 1)
    return torch.cat([own.half(), shared[: len(own), None].half().expand(-1, own.shape[1], -1)], -1)

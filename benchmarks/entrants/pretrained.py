"""Chronos-2, as published, with no training."""

from functools import cache
from typing import Any

import torch
from chronos import Chronos2Pipeline
from torch import Tensor

from benchmarks.data_sets import DataSet, Rows
from traffic_tfm.panel.panel import LOOKBACK_DAYS
from traffic_tfm.task import QUANTILES

# Its time grows with the context: four weeks of 5-minute steps take more than three times as long as these 8 days.
MAX_CONTEXT = 2304


@cache
def _pipeline() -> Any:
    return Chronos2Pipeline.from_pretrained("amazon/chronos-2", device_map="cpu")


class Chronos:
    def train(self, data: DataSet, seconds: int) -> float:
        return 0.0

    def forecast(self, data: DataSet, rows: Rows) -> Tensor:
        inputs = [
            _input(data, int(origin), segment) for origin, segment in zip(rows.origins, rows.segments, strict=True)
        ]
        horizon = data.panel.task.horizon
        quantiles, _ = _pipeline().predict_quantiles(inputs, horizon, list(QUANTILES), batch_size=12)
        return torch.cat(quantiles).clamp_min(0)


def _input(data: DataSet, origin: int, segment: Tensor) -> dict[str, Any]:
    panel = data.panel
    context = min(LOOKBACK_DAYS * panel.task.steps_per_day, MAX_CONTEXT)
    steps = torch.arange(origin - context, origin + panel.task.horizon)
    target = {"target": panel.values[steps[:context], segment]}
    if panel.weather_ahead == "none":
        return target
    weather, _ = panel.weather.look_up(torch.tensor([origin]), steps[None], segment.view(1, 1))
    known = {"holiday": panel.flag("holiday")[steps].float(), "precipitation": weather[0, :, 0, 0]}
    return target | {
        "past_covariates": {name: values[:context] for name, values in known.items()},
        "future_covariates": {name: values[context:] for name, values in known.items()},
    }

"""The product's windows and scaled features, for peers that take one segment at a time."""

from collections.abc import Callable, Iterator
from dataclasses import replace

import torch
from torch import Tensor

from benchmarks.data_sets import DataSet, Rows
from traffic_tfm.forecasting.parallel import parallel_map
from traffic_tfm.model.config import ModelConfig
from traffic_tfm.panel.windows import Window, Windows
from traffic_tfm.training.data import in_groups


def config_of(data: DataSet) -> ModelConfig:
    return ModelConfig.sized("small", data.panel.task.horizon, data.level.mean, data.level.spread)


def samples(data: DataSet, start: int, stop: int, pairs: int) -> Iterator[tuple[Window, Tensor]]:
    """Endless windows with their targets, drawn from a span in small groups of segments as the product draws them."""
    windows, random = Windows(in_groups(data.panel), data.level), torch.Generator().manual_seed(0)
    origins = (data.panel.readings_per_step[start:stop] > 0).nonzero()[:, 0] + start
    while True:
        chosen = origins[torch.randint(len(origins), (pairs,), generator=random)]
        groups = torch.randint(len(windows.panel.tiles), (pairs,), generator=random)
        yield windows.cut(chosen, groups), windows.targets(chosen, groups, stop)


def by_window(data: DataSet, rows: Rows, forecaster: Callable[[Window], Tensor]) -> Tensor:
    """Row, lead, quantile. Many rows are cut a whole origin at a time, which is the fastest way."""
    count = len(data.panel.segment_ids)
    whole = len(rows.origins) >= len(rows.origins.unique()) * count / 2
    tiles = torch.arange(count)[None] if whole else torch.arange(count)[:, None]
    windows = Windows(replace(data.panel, tiles=tiles, core=tiles >= 0), data.level)
    origins, pair = (
        rows.origins.unique(return_inverse=True) if whole else (rows.origins, torch.arange(len(rows.origins)))
    )
    pairs = torch.stack([origins, torch.zeros_like(origins) if whole else rows.segments], 1)
    parts = parallel_map(lambda part: forecaster(windows.cut(*part.T)), pairs.split(max(1200 // tiles.shape[1], 1)))
    return torch.cat(list(parts))[pair, :, rows.segments * whole].clamp_min(0)

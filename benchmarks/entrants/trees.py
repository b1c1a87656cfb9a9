"""LightGBM on the product's inputs and scaling: a row for each lead time, and a booster for each quantile."""

import time
from typing import Any

import lightgbm
import torch
from torch import Tensor

from benchmarks.data_sets import DataSet, Rows
from benchmarks.entrants.inputs import by_window, config_of, samples
from traffic_tfm.model.features import make_features, scale
from traffic_tfm.panel.windows import Window
from traffic_tfm.task import MEDIAN, QUANTILES

TRAINING_ROWS, VALIDATION_ROWS = 2_000_000, 200_000
LEADS_KEPT = 0.25  # a window's leads are much alike, so more windows with fewer leads teach more
OUTER_SHARE = 0.05
MEDIAN_SETTINGS = {"objective": "l1", "num_leaves": 255, "learning_rate": 0.08}
OUTER_SETTINGS = {"objective": "quantile", "num_leaves": 63, "learning_rate": 0.2}
SHARED = {"feature_fraction": 0.5, "min_data_in_leaf": 100, "max_bin": 127, "verbose": -1, "force_col_wise": True}


class Trees:
    def train(self, data: DataSet, seconds: int) -> float:
        """The median gets the whole budget. Each other quantile gets a little time on top."""
        began, spans = time.perf_counter(), data.spans
        self.config = config_of(data)
        training = self._table(data, spans.start + 1, spans.train_end, TRAINING_ROWS).construct()
        validation = self._table(data, spans.train_end, spans.stopping_end, VALIDATION_ROWS).set_reference(training)

        def boost(settings: dict[str, Any], until: float) -> tuple[lightgbm.Booster, float]:
            """With the time at which it came within 0.1% of its best validation loss."""
            curve: list[tuple[float, float]] = []

            def watch(state: Any) -> None:
                curve.append((state.evaluation_result_list[0][2], time.perf_counter()))
                best = curve.index(min(curve))
                if curve[-1][1] > until or len(curve) - best > 50:
                    raise lightgbm.callback.EarlyStopException(best, state.evaluation_result_list)

            booster = lightgbm.train(SHARED | settings, training, 10_000, [validation], callbacks=[watch])
            return booster, next(at for loss, at in curve if loss <= 1.001 * min(curve)[0])

        median, final = boost(MEDIAN_SETTINGS, began + seconds)
        self.boosters = [
            median
            if level == 0.5
            else boost(OUTER_SETTINGS | {"alpha": level}, time.perf_counter() + OUTER_SHARE * seconds)[0]
            for level in QUANTILES
        ]
        return final - began

    def forecast(self, data: DataSet, rows: Rows) -> Tensor:
        def quantiles(window: Window) -> Tensor:
            columns, usual = self._columns(window)
            table, threads = columns.flatten(0, 2).numpy(), torch.get_num_threads()
            found = torch.stack(
                [torch.tensor(booster.predict(table, num_threads=threads)) for booster in self.boosters], -1
            )
            scaled = found.float().view(*usual.shape, -1) + usual[..., None]
            lower, median, upper = scaled.tensor_split([MEDIAN, MEDIAN + 1], -1)
            ordered = torch.cat([lower.minimum(median), median, upper.maximum(median)], -1).sort().values
            return ordered * window.spread[:, None, :, None] + window.mean[:, None, :, None]

        return by_window(data, rows, quantiles)

    def _table(self, data: DataSet, start: int, stop: int, size: int) -> lightgbm.Dataset:
        parts, drawn = [], samples(data, start, stop, pairs=128)
        torch.manual_seed(0)
        while sum(len(part[0]) for part in parts) < size:
            window, targets = next(drawn)
            columns, usual = self._columns(window)
            kept = targets.isfinite() & (torch.rand_like(targets) < LEADS_KEPT)
            weights = (window.spread / data.level.spread)[:, None].expand_as(targets)
            parts.append((columns[kept], (scale(targets, window) - usual)[kept], weights[kept]))
        table, label, weight = (torch.cat(part).numpy() for part in zip(*parts, strict=True))
        return lightgbm.Dataset(table, label, weight=weight, params=SHARED)

    def _columns(self, window: Window) -> tuple[Tensor, Tensor]:
        """B, H, N, columns; and the usual value, which the trees correct."""
        features, horizon = make_features(window, self.config), self.config.horizon

        def by_step(tokens: Tensor) -> Tensor:
            return tokens.unflatten(3, (self.config.patch, -1)).permute(1, 0, 3, 2, 4).flatten(1, 2)[:, :horizon]

        lead = torch.arange(horizon).expand_as(window.weekday)
        clock = torch.cat([torch.stack([lead, window.minute_of_day, window.weekday], -1), window.day_flags], -1)
        own = torch.cat([*features.past, features.static, features.last[..., None]], -1)
        parts = [by_step(features.ahead), by_step(features.anchors.flatten(3)), own[:, None], clock[:, :, None].float()]
        return torch.cat([part.expand(*window.lag_range.shape, -1) for part in parts], -1), by_step(features.usual)[
            ..., 0
        ]

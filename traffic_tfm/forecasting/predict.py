"""The one forecast path: backtests, batch runs, the API and the MLflow model all go through `predict`.

Axes: R forecast rows (an origin and a segment), H steps ahead, Q quantiles.
"""

from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from traffic_tfm.errors import NotFoundError, TrafficError, some
from traffic_tfm.forecasting import degraded, occasions
from traffic_tfm.forecasting.calibration import calibrate
from traffic_tfm.forecasting.model import Model
from traffic_tfm.forecasting.parallel import parallel_map
from traffic_tfm.forecasting.recent_errors import RecentErrors
from traffic_tfm.instants import as_times
from traffic_tfm.panel.panel import Panel
from traffic_tfm.panel.windows import Window, Windows
from traffic_tfm.task import FORECAST_COLUMNS, QUANTILE_NAMES

BATCH_CELLS = 16_000  # rows times steps ahead; larger batches fall out of the CPU's cache


class InvalidForecastError(TrafficError):
    """A model gave NaN or infinity. Such a forecast is never scored, stored or served."""


@dataclass(frozen=True)
class Request:
    """(origin, tile) pairs, and which places of each tile are wanted. A tile is always computed whole."""

    origins: Tensor
    tiles: Tensor
    wanted: Tensor  # pair, place

    def __getitem__(self, pairs: slice | Tensor) -> "Request":
        return Request(self.origins[pairs], self.tiles[pairs], self.wanted[pairs])

    @classmethod
    def everything(cls, panel: Panel, origins: Tensor, max_rows: int | None = None) -> "Request":
        """Asks for every segment at every origin. With `max_rows`, it takes a fixed random sample of the pairs."""
        pairs = torch.arange(len(origins) * len(panel.tiles))
        if max_rows:
            sample = torch.randperm(len(pairs), generator=torch.Generator().manual_seed(0))
            pairs = sample[: max_rows // panel.tiles.shape[1]].sort().values
        tiles = pairs % len(panel.tiles)
        return cls(origins[pairs // len(panel.tiles)], tiles, panel.core[tiles])

    @classmethod
    def of(cls, panel: Panel, origins: Tensor, segment_ids: Iterable[str]) -> "Request":
        """Asks for the forecast of the i-th segment id from the i-th origin."""
        ids = pd.Index(list(segment_ids), dtype="str")
        segments = pd.Index(panel.segment_ids).get_indexer(ids)
        if (segments < 0).any():
            raise NotFoundError(
                f"No {panel.task.measure} readings for segment {some(map(repr, ids[segments < 0].unique()))}. "
                f"Ids are text, such as {some(map(repr, panel.segment_ids), 3)}. A task also lacks the segments that "
                "are excluded, or that count at a longer interval than its step and so need a task with that step."
            )
        tile_and_place = panel.core.nonzero()[panel.tiles[panel.core].argsort()]  # by segment
        tile, place = tile_and_place[segments].T
        pairs, pair = (origins * len(panel.tiles) + tile).unique(return_inverse=True)
        wanted = torch.zeros(len(pairs), panel.tiles.shape[1], dtype=torch.bool)
        wanted[pair, place] = True
        return cls(pairs // len(panel.tiles), pairs % len(panel.tiles), wanted)


@dataclass(frozen=True)
class Batch:
    model: Model
    request: Request
    window: Window
    origin: Tensor  # R
    segment: Tensor  # R
    quantiles: Tensor  # R, H, Q
    uncalibrated: Tensor  # R, H, Q; they may lie below zero
    degraded: Tensor  # R, H

    def rows(self, by_step: Tensor) -> Tensor:
        """B, H, N, ... -> R, H, ..."""
        return by_step.transpose(1, 2)[self.request.wanted]


def predict(
    model: Model,
    windows: Windows,
    request: Request,
    trusted: Collection[str] = (),
    recent: RecentErrors | None = None,
    alter: Callable[[Window, Tensor], Window] | None = None,
) -> Iterator[Batch]:
    """`trusted` segments are never flagged as suspect. Pass `recent` to calibrate once for several calls.

    `alter` changes a window, given its segments, before the model sees it.
    """
    panel = windows.panel
    is_trusted = torch.zeros(len(panel.segment_ids), dtype=torch.bool)
    if trusted:
        is_trusted = torch.tensor(pd.Index(panel.segment_ids).isin(trusted))
    is_calibrated = model.calibration is not None and len(request.origins) > 0
    if is_calibrated:
        calibrations, day = (recent or RecentErrors(model)).calibrations(windows, request.origins)

    def batch(pairs: slice) -> Batch:
        part = request[pairs]
        window = windows.cut(part.origins, part.tiles)
        members = panel.tiles[part.tiles]
        if alter:
            window = alter(window, members)
        pair, place = part.wanted.nonzero().T
        uncalibrated = model(window)[pair, :, place]
        if not uncalibrated.sum().isfinite():
            raise InvalidForecastError(f"Model {model.version} gave forecasts that are not finite. Train it again.")
        quantiles, factors = uncalibrated, torch.ones_like(uncalibrated)
        if is_calibrated:
            shown, day_of_row = model.conditions(window)[pair, :, place], day[pairs][pair]
            for each in day_of_row.unique():
                factors[day_of_row == each] = calibrations[each].factors(shown[day_of_row == each])
            quantiles = occasions.widened(calibrate(quantiles, factors), model, window, part.wanted)
        quantiles = quantiles.clamp(0, model.ceiling)
        faults = degraded.faults_at(windows, part.origins, part.tiles, is_trusted)
        reasons = degraded.reasons(model, window, faults, panel.time_s(part.origins))[pair, :, place]
        return Batch(model, part, window, part.origins[pair], members[pair, place], quantiles, uncalibrated, reasons)

    size = max(BATCH_CELLS // (panel.task.horizon * panel.tiles.shape[1]), 1)
    return parallel_map(batch, [slice(start, start + size) for start in range(0, len(request.origins), size)])


def to_frame(
    model: Model,
    panel: Panel,
    batches: Iterable[Batch],
    extra: dict[str, Tensor] | None = None,
    with_usual: bool = False,
) -> pd.DataFrame:
    """Forecast rows by origin, segment and time. `extra` columns are (R, H), in the order of the batches."""

    def columns_of(batch: Batch) -> list[Tensor]:
        levels = [batch.window.weekly_profile(), batch.window.usual_ahead()] if with_usual else []
        return [batch.origin, batch.segment, batch.quantiles, batch.degraded, *map(batch.rows, levels)]

    origin, segment, quantiles, flags, *levels = map(torch.cat, zip(*map(columns_of, batches), strict=True))
    extra = (extra or {}) | dict(zip(("weekly_profile", "usual"), levels, strict=False))
    order = (origin * len(panel.segment_ids) + segment).argsort()
    horizon = panel.task.horizon
    numbers = dict(zip(QUANTILE_NAMES, quantiles.unbind(-1), strict=True)) | extra
    reasons = pd.Index([degraded.reasons_text(bits) for bits in range(int(flags.max()) + 1)])
    columns = {
        "segment_id": pd.Index(panel.segment_ids, dtype="str")[segment[order].numpy().repeat(horizon)],
        "origin": as_times(panel.time_s(origin[order]).numpy().repeat(horizon)),
        "time": as_times(panel.time_s(origin[order, None] + torch.arange(horizon)).flatten().numpy()),
        "measure": panel.task.measure,
        "unit": model.unit_label,
        "task": panel.task.name,
        "model_version": model.version,
        "degraded": reasons[flags[order].flatten().numpy()],
    }
    rounded = {name: values[order].flatten().numpy().astype(np.float64).round(3) for name, values in numbers.items()}
    return pd.DataFrame(columns | rounded)[[*FORECAST_COLUMNS, *extra]]

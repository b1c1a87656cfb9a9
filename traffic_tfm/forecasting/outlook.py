"""A model with the readings for one origin: what every forecast and every question starts from."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import pandas as pd
import torch
from torch import Tensor

from traffic_tfm.errors import InputError
from traffic_tfm.forecasting.model import Model
from traffic_tfm.forecasting.predict import Batch, Request, predict, to_frame
from traffic_tfm.forecasting.recent_errors import RecentErrors
from traffic_tfm.panel.build import load_panel
from traffic_tfm.panel.history import History
from traffic_tfm.panel.panel import LOOKBACK_DAYS
from traffic_tfm.panel.windows import Window, Windows


@dataclass(frozen=True)
class Outlook:
    history: History
    windows: Windows
    errors: RecentErrors
    origin: pd.Timestamp

    @staticmethod
    def load(model: Model, history: History, origin: pd.Timestamp | None) -> "Outlook":
        origin = checked_origin(history, origin)
        panel = load_panel(history, origin, origin, model.uses_future_weather)
        if not panel.readings_per_step[: panel.step_at(origin)].any():
            raise no_readings_before(history, origin)
        return Outlook(history, Windows(panel, model.level), RecentErrors(model), origin)

    @property
    def model(self) -> Model:
        return self.errors.model

    @property
    def origin_step(self) -> int:
        return self.windows.panel.step_at(self.origin)

    def request(self, segment_ids: Sequence[str] | None = None) -> Request:
        panel, origins = self.windows.panel, torch.tensor([self.origin_step])
        return Request.of(panel, origins, segment_ids) if segment_ids else Request.everything(panel, origins)

    def predict(self, request: Request, alter: Callable[[Window, Tensor], Window] | None = None) -> Iterator[Batch]:
        return predict(self.model, self.windows, request, self.history.config.trusted_segments, self.errors, alter)

    def rows(self, segment_ids: Sequence[str] | None = None, with_usual: bool = False) -> pd.DataFrame:
        batches = self.predict(self.request(segment_ids))
        return to_frame(self.model, self.windows.panel, batches, with_usual=with_usual)


def checked_origin(history: History, origin: pd.Timestamp | None) -> pd.Timestamp:
    """Without `origin`, the forecast starts after the last reading."""
    origin = origin or history.floor(history.until)
    history.check_origin(origin)
    if not history.first < origin <= history.until + pd.Timedelta(days=LOOKBACK_DAYS):
        raise no_readings_before(history, origin)
    return origin


def no_readings_before(history: History, origin: pd.Timestamp) -> InputError:
    return InputError(
        f"There is no {history.task.measure} reading in the {LOOKBACK_DAYS} days before {origin.isoformat()}. "
        f"Readings run from {history.first.isoformat()} to {history.until.isoformat()}. "
        "Add newer ones, or choose another origin."
    )

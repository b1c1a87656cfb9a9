"""Forecasts for one origin: computed on request, or for every segment and stored."""

import math
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import pandas as pd
import torch

from traffic_tfm import clock
from traffic_tfm.errors import InputError
from traffic_tfm.forecasting.model import Model
from traffic_tfm.forecasting.predict import Batch, Request, predict, to_frame
from traffic_tfm.forecasting.recent_errors import RecentErrors
from traffic_tfm.live.recent import RecentPanel
from traffic_tfm.panel.build import day_columns
from traffic_tfm.panel.days import Calendar
from traffic_tfm.panel.history import History
from traffic_tfm.panel.panel import LOOKBACK_DAYS
from traffic_tfm.panel.windows import Windows, reference_levels
from traffic_tfm.store.runs import STALE_STEPS, Run, RunInfo
from traffic_tfm.task import Task
from traffic_tfm.workspace import BASELINE, Workspace

RETRY_CHAMPION_S = 60  # while a baseline stands in for one whose files are damaged


@dataclass(frozen=True)
class Outlook:
    """A model with the readings for one origin. It holds until its `LiveModel` is asked for the next."""

    model: Model
    recent: RecentPanel
    errors: RecentErrors
    origin: pd.Timestamp
    readings_until: pd.Timestamp

    @property
    def history(self) -> History:
        return self.recent.history

    @property
    def windows(self) -> Windows:
        return self.recent.windows

    def request(self, segment_ids: Sequence[str] | None = None) -> Request:
        panel = self.windows.panel
        origins = torch.tensor([panel.step_at(self.origin)])
        return Request.of(panel, origins, segment_ids) if segment_ids else Request.everything(panel, origins)

    def with_calendar(self, calendar: Calendar) -> Windows:
        return self.windows.with_days(**day_columns(self.recent.grid, self.history.config.timezone, calendar))

    def predict(self, request: Request) -> Iterator[Batch]:
        return predict(self.model, self.windows, request, self.history.config.trusted_segments, self.errors)

    def forecast(self, segment_ids: Sequence[str] | None = None) -> Run:
        history, task, now = self.history, self.history.task, clock.now()
        rows = to_frame(self.model, self.windows.panel, self.predict(self.request(segment_ids)), with_profile=True)
        is_present = self.origin >= history.floor(history.until) or now - self.origin <= STALE_STEPS * history.step
        info = RunInfo(
            task=task.name,
            measure=task.measure,
            unit=rows["unit"].iloc[0],
            model_version=self.model.version,
            origin=self.origin,
            created=now,
            readings_until=self.readings_until,
            data_sequence=history.sequence,
            data_digest=self.recent.digest(self.origin),
            withdrawals=len(history.store.readings.withdrawn()),
            live=is_present and self.origin <= now + history.step,
        )
        segments = torch.tensor(history.segment_ids.get_indexer(pd.Index(rows["segment_id"][:: task.horizon])))
        reference = (
            reference_levels(self.windows.panel, self.windows.panel.step_at(self.origin), segments)
            .double()
            .round(decimals=3)
        )
        beside = pd.DataFrame(
            {"weekly_profile": rows.pop("weekly_profile"), "reference": reference.numpy().repeat(task.horizon)}
        )
        return Run(info, rows, beside)


class LiveModel:
    """One task's model and recent readings. Each call takes up only what has changed since the last.

    It is for one thread at a time.
    """

    def __init__(self, workspace: Workspace, task: Task) -> None:
        self._workspace, self.task = workspace, task
        self._errors: RecentErrors | None = None
        self._recent: RecentPanel | None = None
        self._history: History | None = None
        self._serving_since, self._stands_in_since = -1, math.inf

    def outlook(self, origin: pd.Timestamp | None = None, exactly: bool = True) -> Outlook:
        """Without `origin`, the forecast starts after the last reading.

        Unless `exactly`, it is any time in its step.
        """
        errors, store = self._current_model(), self._workspace.store
        history = self._history = History.of(store, self._workspace.config, self.task, self._history)
        origin = origin if origin and exactly else history.floor(origin or history.until)
        history.check_origin(origin)
        if history.first < origin <= history.until + pd.Timedelta(days=LOOKBACK_DAYS):
            model, held, self._recent = errors.model, self._recent, None  # a failure leaves nothing half updated
            if held and held.future_weather == model.uses_future_weather:
                held.windows = held.windows.with_level(model.level)
                recent, changed_s = held.follow(history, origin)
            else:
                recent, changed_s = RecentPanel.load(history, origin, model.level, model.uses_future_weather), -math.inf
            errors.forget(changed_s)
            self._recent = recent
            if until := recent.readings_until(origin):
                return Outlook(model, recent, errors, origin, until)
        raise InputError(
            f"There is no {self.task.measure} reading in the {LOOKBACK_DAYS} days before {origin.isoformat()}. "
            f"Readings run from {history.first.isoformat()} to {history.until.isoformat()}. "
            "Ingest newer ones, or choose another origin."
        )

    def _current_model(self) -> RecentErrors:
        since = self._workspace.serving_since(self.task)
        if (
            not self._errors
            or since != self._serving_since
            or time.monotonic() - self._stands_in_since > RETRY_CHAMPION_S
        ):
            model = self._workspace.serving_model(self.task)
            stands_in = not model.network and self._workspace.serving(self.task) != BASELINE
            self._errors, self._serving_since = RecentErrors(model), since
            self._stands_in_since = time.monotonic() if stands_in else math.inf
        return self._errors

"""Forecasts from a project's store, by the model that serves."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import pandas as pd
import torch

from traffic_tfm import clock
from traffic_tfm.forecasting.outlook import Outlook, checked_origin, no_readings_before
from traffic_tfm.forecasting.recent_errors import RecentErrors
from traffic_tfm.live.recent import RecentPanel
from traffic_tfm.panel.build import day_columns
from traffic_tfm.panel.days import Calendar
from traffic_tfm.panel.windows import free_flow_or_busy_levels
from traffic_tfm.store.history import StoredHistory
from traffic_tfm.store.runs import STALE_STEPS, Run, RunInfo
from traffic_tfm.task import Task
from traffic_tfm.workspace import Workspace


@dataclass(frozen=True)
class LiveOutlook(Outlook):
    """It is valid until its `LiveModel` is asked for the next."""

    recent: RecentPanel
    readings_until: pd.Timestamp

    def with_calendar(self, calendar: Calendar) -> "LiveOutlook":
        days = day_columns(self.recent.grid, self.history.config.timezone, calendar)
        return replace(self, windows=self.windows.with_days(**days))

    def run(self, segment_ids: Sequence[str] | None = None) -> Run:
        history, task, now = self.recent.history, self.history.task, clock.now()
        rows = self.rows(segment_ids, with_profile=True)
        is_present = self.origin >= history.floor(history.until) or now - self.origin <= STALE_STEPS * history.step
        info = RunInfo(
            task=task.name,
            measure=task.measure,
            unit=self.model.unit_label,
            model_version=self.model.version,
            origin=self.origin,
            created=now,
            readings_until=self.readings_until,
            data_sequence=history.sequence,
            data_digest=self.recent.digest(self.origin),
            withdrawals=history.readings.amendment_count(history.sequence) if is_present else 0,
            live=is_present and self.origin <= now + history.step,
        )
        segments = torch.tensor(history.segment_ids.get_indexer(pd.Index(rows["segment_id"][:: task.horizon])))
        levels = free_flow_or_busy_levels(self.windows.panel, self.origin_step, segments).double().round(decimals=3)
        usual = {"weekly_profile": rows.pop("weekly_profile"), "reference": levels.numpy().repeat(task.horizon)}
        return Run(info, rows, pd.DataFrame(usual))


class LiveModel:
    """One task's model and recent readings, for one thread at a time. Each call takes up only what has changed."""

    def __init__(self, workspace: Workspace, task: Task) -> None:
        self._workspace, self._task = workspace, task
        self._errors: RecentErrors | None = None
        self._recent: RecentPanel | None = None
        self._history: StoredHistory | None = None

    def outlook(self, origin: pd.Timestamp | None = None, exactly: bool = True) -> LiveOutlook:
        """With `exactly=False`, the origin is rounded down to the start of its step."""
        model = self._workspace.serving(self._task).model()
        if not self._errors or self._errors.model is not model:
            self._errors = RecentErrors(model)
        history = StoredHistory.of(self._workspace.store, self._workspace.config, self._task, self._history)
        self._history = history
        origin = checked_origin(history, history.floor(origin) if origin and not exactly else origin)

        recent, self._recent = self._recent, None  # a failure below leaves nothing half updated
        if recent and recent.future_weather == model.uses_future_weather:
            recent.windows = recent.windows.with_level(model.level)
            recent, changed_s = recent.follow(history, origin)
            self._errors.forget(changed_s)
        else:
            recent = RecentPanel.load(history, origin, model.level, model.uses_future_weather)
            self._errors = RecentErrors(model)
        self._recent = recent
        readings_until = recent.readings_until(origin)
        if not readings_until:
            raise no_readings_before(history, origin)
        return LiveOutlook(history, recent.windows, self._errors, origin, recent, readings_until)

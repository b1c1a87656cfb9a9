"""Forecasts from a project's store, by the model that serves."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import pandas as pd
import torch

from traffic_tfm import clock
from traffic_tfm.forecasting.model import Model
from traffic_tfm.forecasting.outlook import Outlook, checked_origin, no_readings_before
from traffic_tfm.forecasting.recent_errors import RecentErrors
from traffic_tfm.live.recent import RecentPanel
from traffic_tfm.panel.build import day_columns
from traffic_tfm.panel.days import Calendar
from traffic_tfm.panel.likes import Likes
from traffic_tfm.panel.own_inputs import own_on_grid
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
        days = day_columns(self.recent.grid, Likes(calendar, self.recent.likes.archive))
        return replace(self, windows=self.windows.with_panel(**days))

    def with_events(self, events: pd.DataFrame) -> "LiveOutlook":
        """Takes all the events of the kinds that are to change."""
        kinds = own_on_grid(events, self.recent.context.inputs[:0], self.history.segment_ids, self.recent.grid)
        return replace(self, windows=self.windows.with_panel(own=self.windows.panel.own | kinds))

    def run(self, segment_ids: Sequence[str] | None = None) -> Run:
        history, task, now = self.recent.history, self.history.task, clock.now()
        rows = self.rows(segment_ids, with_usual=True)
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
        usual = pd.DataFrame({name: rows.pop(name) for name in ("weekly_profile", "usual")})
        return Run(info, rows, usual.assign(reference=levels.numpy().repeat(task.horizon)))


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
        self._history = StoredHistory.of(self._workspace.store, self._workspace.config, self._task, self._history)
        origin = self._history.floor(origin) if origin and not exactly else origin
        return self._outlook(model, self._history, origin)

    def outlook_of(self, run: RunInfo) -> LiveOutlook:
        """With the model, the readings and the weather forecasts that a stored run had."""
        workspace = self._workspace
        model = self._errors.model if self._errors else None
        if not model or model.version != run.model_version:
            model = workspace.serving(self._task).local(run.model_version)
        history = StoredHistory.of(workspace.store, workspace.config, self._task, sequence=run.data_sequence)
        return self._outlook(model, replace(history, known_at=run.created), run.origin)

    def _outlook(self, model: Model, history: StoredHistory, origin: pd.Timestamp | None) -> LiveOutlook:
        if not self._errors or self._errors.model is not model:
            self._errors = RecentErrors(model)
        origin = checked_origin(history, origin)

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

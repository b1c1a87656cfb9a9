"""Forecasts for one origin: computed on request, or for every segment and stored."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import pandas as pd
import torch

from traffic_tfm.errors import InputError
from traffic_tfm.forecasting.model import Model
from traffic_tfm.forecasting.predict import Request, predict, to_frame
from traffic_tfm.forecasting.recent_errors import RecentErrors
from traffic_tfm.sequences.load import History
from traffic_tfm.sequences.panel import LOOKBACK_DAYS
from traffic_tfm.sequences.windows import Windows
from traffic_tfm.store.runs import Run, RunInfo
from traffic_tfm.task import Task
from traffic_tfm.workspace import Workspace


@dataclass(frozen=True)
class Outlook:
    """A model with the recent panel for one origin. A server keeps it until the store or the champion changes."""

    model: Model
    history: History
    windows: Windows
    origin: pd.Timestamp
    readings_until: pd.Timestamp
    recent: RecentErrors

    @classmethod
    def prepare(
        cls, workspace: Workspace, task: Task, origin: pd.Timestamp | None = None, exactly: bool = True
    ) -> "Outlook":
        """Without `origin`, the forecast starts after the last reading.

        Unless `exactly`, it is any time in its step.
        """
        model = workspace.serving_model(task)
        history = History.of(workspace.store, workspace.config, task)
        origin = origin if origin and exactly else history.floor(origin or history.until)
        history.check_origin(origin)
        too_late = origin > history.until + pd.Timedelta(days=LOOKBACK_DAYS)
        if origin > history.first and not too_late:
            panel = history.panel(origin, origin, model.uses_future_weather)
            if len(read := panel.readings_per_step()[: panel.step_at(origin)].nonzero()):
                until = pd.Timestamp(panel.time(int(read[-1]) + 1))
                return cls(model, history, Windows(panel, model.level), origin, until, RecentErrors(model))
        raise InputError(
            f"There is no {task.measure} reading in the {LOOKBACK_DAYS} days before {origin.isoformat()}. Readings run "
            f"from {history.first.isoformat()} to {history.until.isoformat()}. "
            "Ingest newer ones, or choose another origin."
        )

    @cached_property
    def _digest(self) -> str:
        return self.windows.panel.digest(self.windows.panel.step_at(self.origin))

    def forecast(self, segment_ids: Sequence[str] | None = None) -> Run:
        model, panel, task = self.model, self.windows.panel, self.history.task
        origins = torch.tensor([panel.step_at(self.origin)])
        request = Request.of(panel, origins, segment_ids) if segment_ids else Request.everything(panel, origins)
        rows = to_frame(
            model, panel, predict(model, self.windows, request, self.history.config.trusted_segments, self.recent)
        )
        info = RunInfo(
            task=task.name,
            measure=task.measure,
            unit=rows["unit"].iloc[0],
            model_version=model.version,
            origin=self.origin,
            created=pd.Timestamp.now("UTC"),
            readings_until=self.readings_until,
            data_sequence=self.history.sequence,
            data_digest=self._digest,
        )
        return Run(info, rows)

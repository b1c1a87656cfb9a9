"""Rolls the origin through past readings, on the path that serves."""

import json
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from traffic_tfm.display import Parts, Result, in_local_time
from traffic_tfm.errors import InputError, TooLargeError
from traffic_tfm.evaluation.evaluate import WEATHER_NOTE, OnRows, Scores, score
from traffic_tfm.evaluation.gains import Gains, describe
from traffic_tfm.evaluation.origins import Origins
from traffic_tfm.forecasting.model import Model
from traffic_tfm.forecasting.predict import Batch, Request, predict
from traffic_tfm.forecasting.recent_errors import RecentErrors
from traffic_tfm.instants import as_seconds, as_times
from traffic_tfm.panel.build import load_panel
from traffic_tfm.panel.history import History
from traffic_tfm.panel.revisions import Revisions
from traffic_tfm.panel.windows import Windows
from traffic_tfm.progress import bar, say

MANY_FORECASTS = 3_000_000  # over a minute on a laptop
MAX_ROWS = 30_000_000  # in one frame

Split = tuple[Model, Origins]  # a model, and the origins that it is scored from


@dataclass(frozen=True, repr=False)
class Backtest(Result):
    task: str
    model_version: str
    unit: str
    origins: pd.DatetimeIndex
    scores: Scores
    gains: pd.DataFrame  # by optional input: scored, mae, without, gain
    notes: list[str]
    _history: History | None
    _splits: list[Split]
    run_id: str | None = None  # in a project
    report: Path | None = None

    @cached_property
    def rows(self) -> pd.DataFrame:
        """Every forecast row, with `actual`, both baselines and its `split`. They are computed on first use."""
        if not self._history:
            raise InputError("A copied or unpickled backtest has `rows` only if the original was asked for them first.")
        if (count := self.scores.scored) > MAX_ROWS:
            raise TooLargeError(
                f"The backtest has {count:,} rows, and the limit is {MAX_ROWS:,}. Set a longer `every`."
            )
        parts: list[pd.DataFrame] = []
        backtest(self._history, self._splits, on_rows=parts.append)
        rows = pd.concat(parts).sort_values(["origin", "segment_id", "time"], ignore_index=True)
        return rows.assign(split=self._split_of(rows["origin"]))

    def __getstate__(self) -> dict[str, Any]:
        """The readings stay behind, since they are large and a store's tables cannot be pickled."""
        return vars(self) | {"_history": None}

    @property
    def by_split(self) -> pd.DataFrame:
        """For each split: where its model's training ended, its origins, and its error beside the weekly profile's."""
        by_origin = self.scores.by_origin.reset_index()
        splits = self._split_of(by_origin["origin"])
        scored = by_origin["scored"].groupby(splits).sum()
        errors = by_origin[["mae", "weekly_profile"]].mul(by_origin["scored"], axis=0).groupby(splits).sum()
        about = [
            {
                "train_end": pd.Timestamp(model.lineage.train_end),
                "first_origin": origins.first,
                "last_origin": origins.last,
            }
            for model, origins in self._splits
        ]
        table = pd.DataFrame(about, pd.RangeIndex(1, len(about) + 1, name="split"))
        return table.assign(scored=scored).join(errors.div(scored, axis=0))

    def _split_of(self, origins: "pd.Series[pd.Timestamp]") -> Any:
        return pd.DatetimeIndex([own.first for _, own in self._splits]).searchsorted(origins, side="right")

    @property
    def heading(self) -> str:
        span = f"from {self.origins[0]:%Y-%m-%d %H:%M} to {self.origins[-1]:%Y-%m-%d %H:%M} UTC"
        return f"Task {self.task} ({self.unit}), model {self.model_version}, {len(self.origins):,} origins {span}"

    def parts(self) -> Parts:
        splits = [in_local_time(self.by_split.reset_index(), "UTC").round(3)] if len(self._splits) > 1 else []
        report = [f"Report: {self.report}"] if self.report else []
        return [f"{self.heading}:", *self.scores.parts(), *splits, *describe(self.gains), *self.notes, *report]

    def as_dict(self) -> dict[str, Any]:
        return {
            "task": self.task,
            "model_version": self.model_version,
            "unit": self.unit,
            "origins": len(self.origins),
            "first_origin": self.origins[0].isoformat(),
            "last_origin": self.origins[-1].isoformat(),
            **self.scores.as_dict(),
            "gains": json.loads(self.gains.reset_index().to_json(orient="records")),
            "notes": self.notes,
            "run_id": self.run_id,
            "report": self.report and str(self.report),
        }


def backtest(history: History, splits: list[Split], on_rows: OnRows | None = None) -> tuple[Backtest, Windows]:
    """The splits follow each other in time. The windows that were scored come back too, for plots."""
    for model, origins in splits:
        origins.check(history, model)
    first_model = splits[0][0]
    times = as_times(np.unique(np.concatenate([as_seconds(origins.times) for _, origins in splits])))
    panel = load_panel(history, times[0], times[-1], first_model.uses_future_weather)
    windows, revisions = Windows(panel, first_model.level), history.revisions(panel)
    requests = [origins.request(panel) for _, origins in splits]
    forecasts = sum(int(request.wanted.sum()) for request in requests)
    if forecasts > MANY_FORECASTS:
        say(f"That is {forecasts:,} forecasts. For a quicker answer, stop this and set `every`, such as 13h.")

    gains = Gains(windows)

    def batches() -> Iterator[Batch]:
        done = 0
        for (model, _), request in zip(splits, requests, strict=True):
            for batch in _as_known(model, windows.with_level(model.level), request, history, revisions):
                yield batch
                done += len(batch.origin)
                gains.add(batch, done / forecasts)
                show_progress(done / forecasts)

    with bar("Backtest") as show_progress:
        scores = score(batches(), windows, windows.steps, on_rows)
    if not scores.scored:
        raise InputError("No reading follows these origins, so there is nothing to score. Choose others.")

    notes = [WEATHER_NOTE] if panel.weather_ahead == "observed" else []
    if revisions:
        notes.append("Live rows that came late, and corrections, counted as inputs only from their arrival.")
    if times[0] < pd.Timestamp(first_model.lineage.validation_end):
        notes.append("Some origins lie in the validation span, which stopped training and set the intervals.")
    versions = ", ".join(dict.fromkeys(model.version for model, _ in splits))
    unit = first_model.unit_label
    return Backtest(history.task.name, versions, unit, times, scores, gains.table(), notes, history, splits), windows


def _as_known(
    model: Model, final: Windows, request: Request, history: History, revisions: Revisions | None
) -> Iterator[Batch]:
    """With `revisions`, each origin sees the readings as they then were."""
    trusted = history.config.trusted_segments
    if not revisions:
        yield from predict(model, final, request, trusted)
        return
    windows = Windows(replace(final.panel, values=final.panel.values.clone()), final.level)
    errors = RecentErrors(model)
    for positions, changes in revisions.by_origins(request.origins):
        if len(changes.steps):
            windows.write(changes.steps, changes.segments, changes.values)
            errors.forget(float(windows.panel.time_s(changes.steps.min())))
        yield from predict(model, windows, request[positions], trusted, errors)

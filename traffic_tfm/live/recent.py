"""The readings before an origin, held in memory and kept in step with the store."""

import hashlib
import math
import zlib
from dataclasses import dataclass

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray

from traffic_tfm.panel.build import build_panel
from traffic_tfm.panel.days import Calendar
from traffic_tfm.panel.grid import Grid
from traffic_tfm.panel.history import History
from traffic_tfm.panel.load import load_surroundings
from traffic_tfm.panel.windows import Level, Windows, history_steps

SPARE = pd.Timedelta(hours=12)  # origins move this far before the panel is laid out anew


@dataclass
class RecentPanel:
    history: History
    grid: Grid
    windows: Windows
    checksums: NDArray[np.int64]  # by step; 0 where nothing was read
    future_weather: bool
    surroundings: tuple[object, ...]  # the versions of their tables
    calendar: Calendar

    @classmethod
    def load(
        cls,
        history: History,
        origin: pd.Timestamp,
        level: Level,
        future_weather: bool,
        before: "RecentPanel | None" = None,
    ) -> "RecentPanel":
        """Readings that `before` holds are taken from there. It must be up to date with `history`."""
        start = origin - history_steps(history.task) * history.step
        grid = history.grid(start, origin + SPARE + (history.task.horizon + 1) * history.step)
        shift = (grid.start_s - before.grid.start_s) // grid.step_s if before else -1
        if before and 0 <= shift < grid.steps:
            values = np.full((grid.steps, len(history.segment_ids)), np.nan, np.float32)
            kept, known = before.windows.panel.values[shift:].numpy(), pd.Index(before.windows.panel.segment_ids)
            values[
                : len(kept), slice(None) if len(known) == values.shape[1] else history.segment_ids.get_indexer(known)
            ] = kept
            values[len(kept) :] = history.values(grid.part(len(kept), grid.steps))
            if len(known) < values.shape[1]:
                _fill_new_segments(values, history, grid, known)
        else:
            values = history.values(grid)
        versions = _versions(history)
        around = load_surroundings(history, start, future_weather)
        windows = Windows(build_panel(history.task, grid, history.segment_ids, values, around), level)
        return cls(history, grid, windows, _checksums(values), future_weather, versions, around.calendar)

    def follow(self, history: History, origin: pd.Timestamp) -> "tuple[RecentPanel, float]":
        """The panel for `history` and `origin`, which may be this one changed, and from which second on it differs."""
        if history.epoch != self.history.epoch or history.sequence < self.history.sequence:
            return self.load(history, origin, self.windows.level, self.future_weather), -math.inf
        changed_s, readings = math.inf, history.store.readings
        same_ids, after = len(history.segment_ids) == len(self.history.segment_ids), self.history.sequence
        has_closures = False
        if history.sequence > after:
            changed = readings.changed_times(history.columns, after, history.sequence)
            changed_s = history.floor(changed[0]).timestamp() if len(changed) else math.inf  # also off this grid
            for first, stop in self.grid.runs(changed):
                values = history.values(self.grid.part(first, stop), self.history.segment_ids)
                steps, segments = torch.cartesian_prod(torch.arange(first, stop), torch.arange(values.shape[1])).T
                self.windows.write(steps, segments, torch.from_numpy(values).flatten())
                self.checksums[first:stop] = _checksums(values)
            has_closures = (
                history.config.has_events and len(readings.changed_times(["closed"], after, history.sequence)) > 0
            )
        self.history = history
        step = self.windows.panel.step_at(origin) - history_steps(history.task)
        same_inputs = same_ids and _versions(history) == self.surroundings
        if same_inputs and not has_closures and 0 <= step <= SPARE // history.step:
            return self, changed_s
        anew = self.load(history, origin, self.windows.level, self.future_weather, self)
        return anew, changed_s if same_inputs else -math.inf

    def readings_until(self, origin: pd.Timestamp) -> pd.Timestamp | None:
        """The end of the newest interval before `origin` that has a reading."""
        read = np.flatnonzero(self.checksums[: self.windows.panel.step_at(origin)])
        return pd.Timestamp(self.windows.panel.time(int(read[-1]) + 1)) if len(read) else None

    def digest(self, origin: pd.Timestamp) -> str:
        """Names the readings that a forecast from `origin` can see."""
        stop = self.windows.panel.step_at(origin)
        content = hashlib.sha256(repr(self.windows.panel.segment_ids).encode())
        content.update(self.checksums[stop - history_steps(self.history.task) : stop].data)
        return content.hexdigest()[:32]


def _fill_new_segments(values: NDArray[np.float32], history: History, grid: Grid, known: "pd.Index[str]") -> None:
    first = grid.position(history.firsts.drop(known)).min()
    if (start := int(max(first, 0))) < grid.steps:
        values[start:] = history.values(grid.part(start, grid.steps))


def _versions(history: History) -> tuple[object, ...]:
    return tuple(table.stamp(max_age_s=1) for table in history.store.surroundings)


def _checksums(values: NDArray[np.float32]) -> NDArray[np.int64]:
    return np.array([0 if np.isnan(np.fmax.reduce(step)) else zlib.crc32(step) + 1 for step in values], np.int64)

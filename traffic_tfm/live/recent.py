"""The readings before an origin, kept in memory and in step with the store."""

import hashlib
import math
import zlib
from dataclasses import dataclass

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray

from traffic_tfm.panel.archive import GAP
from traffic_tfm.panel.build import build_panel, reader
from traffic_tfm.panel.context import Context
from traffic_tfm.panel.grid import Grid
from traffic_tfm.panel.likes import Likes
from traffic_tfm.panel.windows import Level, Windows, history_steps
from traffic_tfm.store.history import StoredHistory
from traffic_tfm.task import DAY_S, HOUR_S

SPARE = pd.Timedelta(hours=12)  # origins move this far before the panel is laid out anew


@dataclass
class RecentPanel:
    history: StoredHistory
    grid: Grid
    windows: Windows
    checksums: NDArray[np.int64]  # by step; 0 where nothing was read
    future_weather: bool
    context_versions: tuple[object, ...]
    context: Context
    likes: Likes

    @classmethod
    def load(
        cls,
        history: StoredHistory,
        origin: pd.Timestamp,
        level: Level,
        future_weather: bool,
        before: "RecentPanel | None" = None,
        likes: Likes | None = None,
    ) -> "RecentPanel":
        """Readings that `before` has are taken from there. It and `likes` must be up to date with `history`."""
        start = origin - history_steps(history.task) * history.step
        grid = history.grid(start, origin + SPARE + (history.task.horizon + 1) * history.step)
        overlaps = before and 0 <= grid.start_s - before.grid.start_s < grid.steps * grid.step_s
        values = before._values_on(grid, history) if before and overlaps else history.values(grid)
        versions, context = _versions(history), history.context(start)
        if not (likes and likes.calendar.special_days.equals(context.calendar.special_days)):
            likes = Likes(context.calendar, history.archive())
        likes.archive.read = reader(history, grid, values)
        panel = build_panel(history.task, grid, history.segment_ids, values, context, future_weather, likes)
        return cls(history, grid, Windows(panel, level), _checksums(values), future_weather, versions, context, likes)

    def follow(self, history: StoredHistory, origin: pd.Timestamp) -> "tuple[RecentPanel, float]":
        """Returns the panel for `history` and `origin`, and the second from which its inputs differ from this one's.

        Where it can, it changes this panel and returns that.
        """
        earlier = self.history
        if history.epoch != earlier.epoch or history.sequence < earlier.sequence:
            return self.load(history, origin, self.windows.level, self.future_weather), -math.inf
        changed_s, has_new_closures = math.inf, False
        if history.sequence > earlier.sequence:
            changed_s = self._take_up_commits(history)
            if history.config.has_events:
                has_new_closures = not history.readings.changed_times(
                    ["closed"], earlier.sequence, history.sequence
                ).empty
        self.history = history
        same_segments = len(history.segment_ids) == len(earlier.segment_ids)
        archived_until_s = self.grid.span()[1].timestamp() - GAP.total_seconds() + DAY_S + HOUR_S
        same_archive = same_segments and changed_s >= archived_until_s
        same_inputs = same_archive and _versions(history) == self.context_versions
        steps_moved = self.windows.panel.step_at(origin) - history_steps(history.task)
        if same_inputs and not has_new_closures and 0 <= steps_moved <= SPARE // history.step:
            self.likes.archive.read = reader(history, self.grid, self.windows.panel.values.numpy())
            return self, changed_s
        anew = self.load(
            history, origin, self.windows.level, self.future_weather, self, self.likes if same_archive else None
        )
        return anew, changed_s if same_inputs or (same_archive and self._replays_as(anew)) else -math.inf

    def _replays_as(self, other: "RecentPanel") -> bool:
        """Whether the two differ at most in weather and works, which the replays for calibration are not shown."""
        old, new = self.windows.panel, other.windows.panel
        return (
            other.likes is self.likes
            and not (old.own or new.own)
            and torch.equal(old.tiles, new.tiles)
            and torch.equal(old.attributes.nan_to_num(-1), new.attributes.nan_to_num(-1))
        )

    def _take_up_commits(self, history: StoredHistory) -> float:
        """Writes the newer readings into the panel. Returns the second of the oldest, which may lie off the grid."""
        changed = history.readings.changed_times(history.measures, self.history.sequence, history.sequence)
        for first, stop in self.grid.ranges(changed):
            values = history.values(self.grid.part(first, stop), self.history.segment_ids)
            steps, segments = torch.cartesian_prod(torch.arange(first, stop), torch.arange(values.shape[1])).T
            self.windows.write(steps, segments, torch.from_numpy(values).flatten())
            self.checksums[first:stop] = _checksums(values)
        return history.floor(changed[0]).timestamp() if len(changed) else math.inf

    def _values_on(self, grid: Grid, history: StoredHistory) -> NDArray[np.float32]:
        """For a grid that starts within this one. Only later steps, and new segments, are read from the store."""
        kept = self.windows.panel.values[(grid.start_s - self.grid.start_s) // grid.step_s :].numpy()
        known_ids = pd.Index(self.windows.panel.segment_ids)
        values = np.full((grid.steps, len(history.segment_ids)), np.nan, np.float32)
        first_to_read = len(kept)
        if len(known_ids) == len(history.segment_ids):
            values[: len(kept)] = kept
        else:
            values[: len(kept), history.segment_ids.get_indexer(known_ids)] = kept
            first_new = grid.position(history.firsts.drop(known_ids)).min()
            first_to_read = int(np.clip(first_new, 0, first_to_read))
        values[first_to_read:] = history.values(grid.part(first_to_read, grid.steps))
        return values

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


def _versions(history: StoredHistory) -> tuple[object, ...]:
    return history.known_at, *(table.stamp(max_age_s=1) for table in history.store.context_tables)


def _checksums(values: NDArray[np.float32]) -> NDArray[np.int64]:
    return np.array([0 if np.isnan(np.fmax.reduce(step)) else zlib.crc32(step) + 1 for step in values], np.int64)

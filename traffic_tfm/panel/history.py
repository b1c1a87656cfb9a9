"""The readings of one task, wherever they lie. This needs no torch."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from traffic_tfm.config import Config
from traffic_tfm.errors import InputError, TooLargeError
from traffic_tfm.panel.archive import Archive
from traffic_tfm.panel.grid import Grid, coarsened
from traffic_tfm.progress import bar
from traffic_tfm.task import Task, format_duration

if TYPE_CHECKING:
    from traffic_tfm.panel.context import Context
    from traffic_tfm.panel.panel import Panel
    from traffic_tfm.panel.revisions import Revisions

MAX_CELLS = 2_000_000_000  # steps times segments, in one panel
NEWEST_CELLS = 200_000_000  # for retraining
BLOCK_CELLS = 20_000_000  # of readings that are coarsened at once


@dataclass(frozen=True)
class History(ABC):
    """Training, backtests and forecasts read only through this, so a store and a frame give the same numbers."""

    config: Config
    task: Task
    firsts: "pd.Series[pd.Timestamp]"  # each segment's first reading, by sorted id
    until: pd.Timestamp  # the end of the newest reading's interval
    sequence: int  # the store's newest commit that is read; -1 without a store

    @abstractmethod
    def _read(
        self, measure: str, ids: "pd.Index[str]", grid: Grid, count: Callable[[int], None]
    ) -> NDArray[np.float32]:
        """Step, segment, on a grid of the readings' own step. `count` may be told how many rows were read."""

    @abstractmethod
    def _context(self, start: pd.Timestamp) -> "Context":
        """The weather before `start` may be left out."""

    @abstractmethod
    def _closures(self, start: pd.Timestamp) -> pd.DataFrame:
        """The (segment_id, time) rows from `start` on that a status column marked as closed."""

    def revisions(self, panel: "Panel") -> "Revisions | None":
        """None where every reading was known by the end of its step."""
        return None

    def context(self, start: pd.Timestamp) -> "Context":
        """For a panel that begins at `start`."""
        context = self._context(start - pd.Timedelta(days=1))
        # Readings lag the clock, so a forecast from their end knows all that is stored, however lately it came.
        return context.all_known_at(self.floor(self.until)).with_closures(self._closures(start), self.config.step)

    def has_weather_forecasts(self, context: "Context") -> bool:
        """Unless the settings say, weather that has issue times shows that there are."""
        if self.config.future_weather is not None:
            return self.config.future_weather
        return bool(self.config.open_meteo or context.weather["issued"].notna().any())

    @property
    def segment_ids(self) -> "pd.Index[str]":
        return self.firsts.index

    @cached_property
    def first(self) -> pd.Timestamp:
        return self.firsts.min()

    def newest_part(self) -> Self:
        """For retraining, whose memory must not grow with the years.

        The part begins on the first of a month, so that an interrupted run finds the same readings again.
        """
        affordable = NEWEST_CELLS // len(self.firsts) // self.task.steps_per_day
        start = (self.until - pd.Timedelta(days=min(max(affordable, 56), 730))).replace(day=1).floor("D")
        return replace(self, firsts=self.firsts.mask(self.firsts < start, start))

    def known_before(self, time: pd.Timestamp) -> Self:
        """Without the segments that appear later: even their ids would change how the others are tiled."""
        known = self.firsts < time
        return self if known.all() else replace(self, firsts=self.firsts[known])

    @property
    def step(self) -> pd.Timedelta:
        return pd.Timedelta(seconds=self.task.step_s)

    def floor(self, time: pd.Timestamp) -> pd.Timestamp:
        """The start of the step that holds `time`. Steps longer than the readings' follow the local clock."""
        anchor = self.until
        if self.task.step_s != self.config.step:
            anchor = self.until.tz_convert(self.config.timezone).replace(minute=0).tz_convert("UTC")
        return anchor + (time - anchor) // self.step * self.step

    def check_origin(self, origin: pd.Timestamp) -> None:
        if origin != self.floor(origin):
            raise InputError(
                f"The origin {origin.isoformat()} does not start a step of {format_duration(self.task.step_s)}. "
                f"The step that holds it starts at {self.floor(origin).isoformat()}."
            )

    def grid(self, start: pd.Timestamp, stop: pd.Timestamp) -> Grid:
        return Grid(int(start.timestamp()), self.task.step_s, max((stop - start) // self.step, 0))

    def archive(self, read: Callable[[Grid], NDArray[np.float32]] | None = None) -> Archive:
        zone, start = self.config.timezone, self.floor(self.until)
        first = self.first.tz_convert(zone).date()
        return Archive(read or self.values, self.grid(start, start), zone, first, len(self.segment_ids))

    @property
    def measures(self) -> list[str]:
        """Those that make up the task's values. Speeds at a longer step are weighted by volume."""
        weighted = self.task.measure == "speed" and self.task.step_s > self.config.step
        return [self.task.measure, "volume"] if weighted else [self.task.measure]

    def values(self, grid: Grid, segment_ids: "pd.Index[str] | None" = None) -> NDArray[np.float32]:
        """Step, segment; NaN where nothing was read."""
        ids = self.segment_ids if segment_ids is None else segment_ids
        if grid.steps * len(ids) > MAX_CELLS:
            raise TooLargeError(
                f"{len(ids):,} segments over {grid.steps:,} steps pass the limit of {MAX_CELLS:,} cells. "
                "Use a longer step for the task, or split the network into several projects."
            )
        readings_per_step = grid.step_s // self.config.step
        expected = grid.steps * readings_per_step * len(ids) * len(self.measures)
        done = 0

        def count(rows: int) -> None:
            nonlocal done
            done += rows
            show_progress(min(done / expected, 1))

        with bar("Loading readings", is_long=expected > BLOCK_CELLS) as show_progress:
            if readings_per_step == 1:
                return self._read(self.task.measure, ids, grid, count)
            values = np.empty((grid.steps, len(ids)), np.float32)
            block_steps = max(BLOCK_CELLS // (readings_per_step * len(ids)), 1)
            for first in range(0, grid.steps, block_steps):
                block = grid.part(first, min(first + block_steps, grid.steps))
                fine_grid = Grid(block.start_s, self.config.step, block.steps * readings_per_step)
                fine = {measure: self._read(measure, ids, fine_grid, count) for measure in self.measures}
                values[first : first + block_steps] = coarsened(fine, self.task.measure, readings_per_step)
            return values

"""What the store holds for one task. It needs no torch."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from traffic_tfm.config import Config
from traffic_tfm.errors import InputError, TooLargeError
from traffic_tfm.panel.grid import Grid, coarsened
from traffic_tfm.progress import bar
from traffic_tfm.store.store import Store
from traffic_tfm.task import Task, format_duration

MAX_CELLS = 2_000_000_000  # steps times segments, in one panel
NEWEST_CELLS = 200_000_000  # for retraining
BLOCK_CELLS = 20_000_000  # of readings that are coarsened at once


@dataclass(frozen=True)
class History:
    """Segments without any reading of the task's measure are left out."""

    store: Store
    config: Config
    task: Task
    firsts: "pd.Series[pd.Timestamp]"  # each segment's first reading, by id
    until: pd.Timestamp  # the end of the newest reading's interval
    sequence: int  # later commits are not read
    epoch: tuple[int, ...]

    @classmethod
    def of(cls, store: Store, config: Config, task: Task, before: "History | None" = None) -> "History":
        """`before` comes back as it is if the readings are unchanged."""
        sequence, epoch = store.readings.sequence(), store.readings.epoch()
        if before and (before.sequence, before.epoch) == (sequence, epoch):
            return before
        summary = store.readings.summary(task.measure, sequence)
        if summary.empty:
            raise InputError(
                f"The store has no {task.measure} readings for task {task.name!r}. Run `traffic-tfm ingest`."
            )
        until = summary["last"].max() + pd.Timedelta(seconds=config.step)
        return cls(store, config, task, summary["first"], until, sequence, epoch)

    @property
    def segment_ids(self) -> "pd.Index[str]":
        return self.firsts.index

    @cached_property
    def first(self) -> pd.Timestamp:
        return self.firsts.min()

    def newest_part(self) -> "History":
        """For retraining, whose memory must not grow with the years.

        It starts with a month, to stay the same for a while.
        """
        affordable = NEWEST_CELLS // len(self.firsts) // self.task.steps_per_day
        start = (self.until - pd.Timedelta(days=min(max(affordable, 56), 730))).replace(day=1).floor("D")
        return replace(self, firsts=self.firsts.mask(self.firsts < start, start))

    def known_before(self, time: pd.Timestamp) -> "History":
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

    @property
    def columns(self) -> list[str]:
        """Of the store, that make up the task's values."""
        weighted = self.task.measure == "speed" and self.task.step_s > self.config.step
        return [self.task.measure, "volume"] if weighted else [self.task.measure]

    def values(
        self, grid: Grid, segment_ids: "pd.Index[str] | None" = None, as_of: tuple[int, int] | None = None
    ) -> NDArray[np.float32]:
        """Step, segment. `as_of` is an earlier sequence, and how many commits had then been withdrawn."""
        readings = self.store.readings.before_withdrawal(as_of[1]) if as_of else self.store.readings
        ids, up_to = self.segment_ids if segment_ids is None else segment_ids, as_of[0] if as_of else self.sequence
        if grid.steps * len(ids) > MAX_CELLS:
            raise TooLargeError(
                f"{len(ids):,} segments over {grid.steps:,} steps pass the limit of {MAX_CELLS:,} cells. "
                "Use a longer step for the task, or split the network into several projects."
            )
        measure, parts = self.task.measure, grid.step_s // self.config.step
        expected, done = grid.steps * parts * len(ids) * len(self.columns), 0

        def count(rows: int) -> None:
            nonlocal done
            done += rows
            advance(min(done / expected, 1))

        def read(name: str, block: Grid) -> NDArray[np.float32]:
            return readings.on_grid(name, ids, block.start_s, self.config.step, block.steps * parts, up_to, count)

        with bar("Loading readings", is_long=expected > BLOCK_CELLS) as advance:
            if parts == 1:
                return read(measure, grid)
            values, size = np.empty((grid.steps, len(ids)), np.float32), max(BLOCK_CELLS // (parts * len(ids)), 1)
            for first in range(0, grid.steps, size):
                block = grid.part(first, min(first + size, grid.steps))
                fine = {name: read(name, block) for name in self.columns}
                values[first : first + size] = coarsened(fine, measure, parts)
            return values

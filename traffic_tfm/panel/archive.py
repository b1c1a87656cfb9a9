"""Single days from long before the weeks that a panel holds. This needs no torch.

Axes: S steps of a local day, N segments.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import date, timedelta
from functools import lru_cache

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from traffic_tfm.instants import as_seconds
from traffic_tfm.panel.grid import Grid
from traffic_tfm.task import DAY_S, HOUR_S, MAX_HORIZON_S

# Only days this long before a step are read for it, so that they are over at every origin that forecasts it.
GAP = timedelta(seconds=MAX_HORIZON_S, days=2)
PROBE_EVERY_DAYS = 70
PROBES = 5
BLOCK_CELLS, MAX_BLOCK_DAYS = 3_000_000, 28
FIRST_PROBE = date(1970, 1, 7)  # a Wednesday

Array = NDArray[np.float32]


@dataclass
class Archive:
    """It remembers what it has worked out, so it holds only while the segments and the older readings stay the same."""

    read: Callable[[Grid], Array]
    grid: Grid  # any steps of the task
    zone: str
    first: date  # of the readings
    segment_count: int
    days_read: set[date] = field(default_factory=set)
    _means: dict[date, Array] = field(default_factory=dict)

    def steps_of(self, day: date) -> Grid:
        """They cover the local day in any zone, and with any clock change."""
        noon_s = pd.Timestamp(day).replace(hour=12).tz_localize(self.zone).timestamp()
        first = int((noon_s - 13 * HOUR_S - self.grid.start_s) // self.grid.step_s)
        return self.grid.part(first, first + 27 * HOUR_S // self.grid.step_s)

    def by_blocks(self) -> Callable[[date], Array]:
        """Returns a reader of days (S, N) that lie close together. Each call to `read` costs time, however small."""
        steps_per_day = DAY_S // self.grid.step_s
        size = min(max(BLOCK_CELLS // (steps_per_day * self.segment_count), 1), MAX_BLOCK_DAYS)

        @lru_cache(MAX_BLOCK_DAYS // size + 4)
        def block(number: int) -> tuple[Grid, Array]:
            first, last = (self.steps_of(date.fromordinal(number * size + day)) for day in (0, size - 1))
            steps = first.part(0, (last.start_s - first.start_s) // first.step_s + last.steps)
            return steps, self.read(steps)

        return lambda day: self._by_clock(day, *block(day.toordinal() // size))

    def _by_clock(self, day: date, steps: Grid, values: Array) -> Array:
        """S, N, by the local clock."""
        self.days_read.add(day)
        local_s = as_seconds(steps.times().tz_convert(self.zone).tz_localize(None)) - pd.Timestamp(day).timestamp()
        is_inside = (local_s >= 0) & (local_s < DAY_S)
        by_clock = np.full((DAY_S // steps.step_s, self.segment_count), np.nan, np.float32)
        by_clock[(local_s[is_inside] // steps.step_s).astype(int)] = values[is_inside]
        return by_clock

    def former_levels(self, times_s: NDArray[np.int64]) -> tuple[NDArray[np.intp], Array]:
        """What the segments read in the year before each time. Returns a row for each time, and a table (row, N).

        It is the second highest daily mean of five Wednesdays, which neither one wild day nor a long fault moves.
        """
        days_since_first_probe = times_s // DAY_S - (FIRST_PROBE - date(1970, 1, 1)).days - GAP.days
        newest_probes, row = np.unique(days_since_first_probe // PROBE_EVERY_DAYS, return_inverse=True)
        levels = []
        for newest in newest_probes.tolist():
            days = [FIRST_PROBE + timedelta(PROBE_EVERY_DAYS * (newest - back)) for back in range(PROBES)]
            second, highest = np.sort([self._mean_of(day) for day in days], 0)[-2:]
            levels.append(np.where(second < 0, highest, second).clip(0))
        return row, np.stack(levels)

    def _mean_of(self, day: date) -> Array:
        """N. It is -1 for a segment that did not report."""
        if day < self.first:
            return np.full(self.segment_count, -1, np.float32)
        if day not in self._means:
            steps = self.steps_of(day)
            readings = self._by_clock(day, steps, self.read(steps))
            count = np.isfinite(readings).sum(0)
            self._means[day] = np.where(count > 0, np.nansum(readings, 0) / count.clip(1), -1).astype(np.float32)
        return self._means[day]

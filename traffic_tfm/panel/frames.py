"""A history that lies in memory."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from traffic_tfm.config import Config
from traffic_tfm.errors import InputError
from traffic_tfm.instants import as_seconds
from traffic_tfm.panel.context import Context
from traffic_tfm.panel.grid import Grid
from traffic_tfm.panel.history import History
from traffic_tfm.panel.strays import end_of_readings


@dataclass(frozen=True)
class FrameHistory(History):
    readings: pd.DataFrame  # checked and tidy, with categorical ids, and one row at most for each segment and time
    whole_context: Context

    @classmethod
    def of(cls, config: Config, readings: pd.DataFrame, context: Context, keep_silent: bool = False) -> "FrameHistory":
        """With `keep_silent`, ids among the categories that have no reading are forecast too."""
        task = config.task()
        read = readings[readings[task.measure].notna()] if task.measure in readings else readings[:0]
        if read.empty:
            raise InputError(f"The readings hold no {task.measure}. Give them a column of that name, with numbers.")
        lasts = read.groupby("segment_id", observed=True)["time"].max()

        def rows_from(start_s: float) -> pd.DataFrame:
            return pd.DataFrame({"start": as_seconds(read["time"])}).query(f"start >= {start_s}")

        until = end_of_readings(lasts, config.step, rows_from)
        firsts = read.groupby("segment_id", observed=not keep_silent)["time"].min().fillna(until)
        firsts = firsts.set_axis(firsts.index.astype("str")).sort_index()
        return cls(config, task, firsts if keep_silent else firsts[firsts < until], until, -1, readings, context)

    def continued_by(self, readings: pd.DataFrame) -> "FrameHistory":
        """A history of the segments that `readings` name, with this one's readings where they are needed.

        Readings that go on past this history are news, so they add to it and correct it. Readings that end within it
        are a version of the past whose gaps may be meant, so it supplies only the time before each segment's first row.
        """
        ids = self.readings["segment_id"].cat.set_categories(readings["segment_id"].cat.categories)
        known = self.readings.assign(segment_id=ids)[ids.notna()]
        if readings["time"].max() >= self.until:
            rows = pd.concat([known, readings]).drop_duplicates(["segment_id", "time"], keep="last")
        else:
            firsts = readings.groupby("segment_id", observed=False)["time"].min().fillna(readings["time"].min())
            rows = pd.concat([known[known["time"].array < firsts.array[known["segment_id"].cat.codes]], readings])
        return self.of(self.config, rows.reset_index(drop=True), self.whole_context, keep_silent=True)

    def has_weather_forecasts(self, context: Context) -> bool:
        """A frame has no settings, and no time at which it was saved. So weather past its readings counts too."""
        ends = context.weather["time"] + pd.to_timedelta(context.weather["interval_s"], unit="s")
        return super().has_weather_forecasts(context) or bool((ends > self.until + pd.Timedelta(hours=1)).any())

    def _read(
        self, measure: str, ids: "pd.Index[str]", grid: Grid, count: Callable[[int], None]
    ) -> NDArray[np.float32]:
        values = np.full((grid.steps, len(ids)), np.nan, np.float32)
        if measure in self.readings:
            start, stop = grid.span()
            rows = self.readings[self.readings["time"].between(start, stop, inclusive="left")]
            step = ((rows["time"] - start) // pd.Timedelta(seconds=grid.step_s)).to_numpy()
            segment = ids.get_indexer(rows["segment_id"].cat.categories)[rows["segment_id"].cat.codes]
            wanted = segment >= 0
            values[step[wanted], segment[wanted]] = rows[measure].to_numpy()[wanted]
        return values

    def _context(self, start: pd.Timestamp) -> Context:
        weather = self.whole_context.weather
        return replace(
            self.whole_context, weather=weather[weather["time"] >= start], uses_temperature=self.config.use_temperature
        )

    def _closures(self, start: pd.Timestamp) -> pd.DataFrame:
        closed = self.readings[self.readings["closed"] == 1] if "closed" in self.readings else self.readings[:0]
        return closed[closed["time"] >= start]

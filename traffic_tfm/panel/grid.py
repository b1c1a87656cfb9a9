"""Evenly spaced steps, and readings at a longer step than their own."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from traffic_tfm.instants import as_seconds, as_times

MAX_CUTS = 6


@dataclass(frozen=True)
class Grid:
    start_s: int
    step_s: int
    steps: int

    def times(self) -> pd.DatetimeIndex:
        return as_times(self.start_s + np.arange(self.steps) * self.step_s)

    def span(self) -> tuple[pd.Timestamp, pd.Timestamp]:
        start, stop = as_times([self.start_s, self.start_s + self.steps * self.step_s])
        return start, stop

    def part(self, first: int, stop: int) -> "Grid":
        return Grid(self.start_s + first * self.step_s, self.step_s, stop - first)

    def ranges(self, times: pd.DatetimeIndex) -> list[tuple[int, int]]:
        """A few (start, stop) ranges of steps that together hold the ordered `times`, cut at the widest gaps."""
        steps = ((as_seconds(times) - self.start_s) // self.step_s).astype(np.int64)
        steps = steps[(steps >= 0) & (steps < self.steps)]
        gaps = np.diff(steps)
        widest = gaps.argsort()[-MAX_CUTS:]
        parts = np.split(steps, np.sort(widest[gaps[widest] > 1]) + 1)
        return [(int(part[0]), int(part[-1]) + 1) for part in parts if len(part)]

    def position(self, times: "pd.Series[pd.Timestamp]") -> NDArray[np.float64]:
        """The distance of each time from the grid's start, in steps and fractions of a step."""
        return (as_seconds(times) - self.start_s) / self.step_s

    def spread(self, rows: pd.DataFrame, first: NDArray[np.float64], stop: NDArray[np.float64]) -> pd.DataFrame:
        """Repeats each row for every `step` of [first, stop) that lies on the grid."""
        start, end = (np.clip(edge, 0, self.steps).astype(np.int64) for edge in (first, stop))
        counts = np.maximum(end - start, 0)
        steps = np.arange(counts.sum()) + np.repeat(start - (counts.cumsum() - counts), counts)
        return rows.iloc[np.repeat(np.arange(len(rows)), counts)].assign(step=steps)

    def spread_by_middle(
        self, rows: pd.DataFrame, start: NDArray[np.float64], end: NDArray[np.float64]
    ) -> pd.DataFrame:
        """Repeats each row for the steps whose middle it covers. One that is shorter than a step goes to its step."""
        is_short = end - start < 1 - 1e-6
        first = np.where(is_short, np.floor(start), np.ceil(start - 0.5))
        return self.spread(rows, first, np.where(is_short, first + 1, np.ceil(end - 0.5)))

    def first_origin_to_know(self, announced: "pd.Series[pd.Timestamp]") -> NDArray[np.float64]:
        """What has no time of announcement was known all along."""
        return np.asarray(np.nan_to_num(np.ceil(self.position(announced))).clip(0, self.steps))


def coarsened(readings: dict[str, NDArray[np.float32]], measure: str, parts: int) -> NDArray[np.float32]:
    """Merges every `parts` consecutive steps into one. `readings` holds a (step, segment) array for each measure.

    Volumes add up, and only if all are there. Other measures are averaged, speeds by volume where that is known.
    """
    by_part = {name: values.reshape(len(values) // parts, parts, values.shape[1]) for name, values in readings.items()}
    values = by_part[measure]
    if measure == "volume":
        return np.asarray(values.sum(1))
    weights = np.isfinite(values).astype(np.float32)
    if measure == "speed" and "volume" in by_part:
        weights *= np.nan_to_num(by_part["volume"], nan=1)
    with np.errstate(invalid="ignore"):
        return np.asarray(np.nansum(values * weights, 1) / weights.sum(1))

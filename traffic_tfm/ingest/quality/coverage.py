"""Measures how well the stored readings cover each segment and day, and on which days they look faulty."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from traffic_tfm.health.faults import Stretch, is_near_zero, is_stuck
from traffic_tfm.health.wild import wild_days
from traffic_tfm.prefetch import prefetched
from traffic_tfm.store.readings import Readings
from traffic_tfm.task import DAY_S, HOUR_S

MAX_DAYS = 1100  # the newest three years
MAX_CELLS = 40_000_000
LOOKED_AT = 30_000_000  # in a large store, the report covers about this many readings, and all that are new
MIN_DAYS = 3


@dataclass(frozen=True)
class Coverage:
    measure: str
    since: pd.Timestamp  # earlier readings were not looked at
    days: pd.DatetimeIndex  # UTC
    share: NDArray[np.float32]  # segment, day: of the expected readings
    suspect: NDArray[np.bool_]  # segment, day: stuck, or near zero
    wild: pd.DataFrame  # segment_id, day, reading; the newest first
    segments: pd.DataFrame  # by id: first, last, readings, coverage, gaps, longest_gap_h, suspect_days


def measure_coverage(
    readings: Readings, measure: str, step_s: int, changed_from: pd.Timestamp | None
) -> Coverage | None:
    """Returns None if the measure has no readings."""
    summary = readings.summary(measure)
    if summary.empty:
        return None
    first, end = summary["first"].min(), readings.end(measure)
    last = end - pd.Timedelta(seconds=step_s)
    affordable_days = min(max(LOOKED_AT * step_s // (len(summary) * DAY_S), MIN_DAYS), 36_500)
    since = last - pd.Timedelta(days=affordable_days)
    since = max(min(since, changed_from or since).floor("D"), first)
    first_s, last_s = int(since.timestamp()), int(last.timestamp())
    most_days = min(MAX_DAYS, max(MAX_CELLS // len(summary), 35))
    days = np.arange(first_s // DAY_S, last_s // DAY_S + 1)[-most_days:]

    daily = _DailyValues(len(summary), len(days))
    gaps = _Gaps(len(summary), step_s)
    counts = np.zeros(len(summary), np.int64)
    for rows in prefetched(readings.slices([measure], since, end)):
        segment = summary.index.get_indexer(rows["segment_id"].cat.categories).take(rows["segment_id"].cat.codes)
        seconds, values = rows["start"].to_numpy(), rows[measure].to_numpy()
        if segment.min(initial=0) < 0:  # a segment has come since the summary was made
            seconds, values, segment = (column[segment >= 0] for column in (seconds, values, segment))
        gaps.add(segment, seconds)
        counts += np.bincount(segment, minlength=len(summary))
        is_shown = (seconds >= days[0] * DAY_S) & (seconds <= last_s)
        shown = slice(None) if is_shown.all() else is_shown
        daily.add(segment[shown], seconds[shown] // DAY_S - days[0], values[shown])

    suspect = daily.look_dead(DAY_S // step_s)
    segments = (
        summary[["first", "last"]]
        .clip(upper=last)
        .assign(
            readings=counts,
            coverage=counts / ((last_s - first_s) // step_s + 1),
            gaps=gaps.count,
            longest_gap_h=gaps.longest_s / HOUR_S,
            suspect_days=suspect.sum(1),
        )
    )
    expected = (np.minimum((days + 1) * DAY_S, last_s + step_s) - np.maximum(days * DAY_S, first_s)) / step_s
    share = (daily.count / np.ceil(expected)).astype(np.float32)
    dates = pd.to_datetime(days * DAY_S, unit="s", utc=True)
    day, segment = (places[::-1] for places in np.nonzero(wild_days(measure, daily.high.T)))
    wild = pd.DataFrame({"segment_id": summary.index[segment], "day": dates[day], "reading": daily.high[segment, day]})
    return Coverage(measure, since, dates, share, suspect, wild, segments)


class _DailyValues:
    """The count, sum and range of the readings, by segment and day."""

    def __init__(self, segments: int, days: int) -> None:
        self.count = np.zeros((segments, days), np.float32)
        self.total = np.zeros_like(self.count)
        self.low = np.full_like(self.count, np.inf)
        self.high = np.full_like(self.count, -np.inf)

    def add(self, segment: np.ndarray, day: np.ndarray, values: np.ndarray) -> None:
        cell = segment * self.count.shape[1] + day
        np.add.at(self.count.ravel(), cell, np.float32(1))
        np.add.at(self.total.ravel(), cell, values)
        np.minimum.at(self.low.ravel(), cell, values)
        np.maximum.at(self.high.ravel(), cell, values)

    def look_dead(self, steps_per_day: int) -> NDArray[np.bool_]:
        """Marks the days that are stuck, or near zero compared with the segment's earlier days."""
        count, total = self.count, self.total
        share, mean = (np.asarray(values, np.float32) for values in (count / steps_per_day, total / count.clip(1)))
        days = Stretch(share, mean, self.low, self.high)
        earlier_mean = (total.cumsum(1) - total) / np.maximum(count.cumsum(1) - count, 1)
        has_varied = np.logical_or.accumulate(self.low < self.high, axis=1)
        return is_near_zero(days, earlier_mean) | is_stuck(days, has_varied)


class _Gaps:
    """The gaps in each segment's readings. Slices of time must be added oldest first."""

    def __init__(self, segments: int, step_s: int) -> None:
        self._step_s = step_s
        self.count, self.longest_s, self.newest_s = np.zeros((3, segments), np.int64)

    def add(self, segment: np.ndarray, seconds: np.ndarray) -> None:
        # A key holds the segment in its high bits and the time in its low bits, so one sort orders by both.
        # Each segment's newest reading so far joins in, so that a gap across two slices counts.
        seen = np.flatnonzero(self.newest_s)
        keys = np.concatenate([segment << 32 | seconds, seen << 32 | self.newest_s[seen]])
        keys.sort()
        jumps = np.flatnonzero(np.diff(keys) > self._step_s)
        before, after = keys[jumps], keys[jumps + 1]
        is_gap = before >> 32 == after >> 32
        np.add.at(self.count, before[is_gap] >> 32, 1)
        np.maximum.at(self.longest_s, before[is_gap] >> 32, (after - before)[is_gap] - self._step_s)
        newest = np.append(before[~is_gap], keys[-1:])
        self.newest_s[newest >> 32] = newest & 0xFFFFFFFF

"""Turns a table's distinct stamps into the starts of intervals, in UTC."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from traffic_tfm import clock
from traffic_tfm.ingest.formats.times import Stamps
from traffic_tfm.instants import Seconds, as_seconds, as_times, to_utc
from traffic_tfm.task import DAY_S, HOUR_S

EARLIEST_S = 631_152_000  # 1990
MIN_STAMPS = 8  # that show how a file's stamps are spaced


@dataclass(frozen=True)
class Intervals:
    """The start of each stamp's interval."""

    first: Seconds  # NaN where the stamp is rejected
    second: Seconds  # later than `first` only for a clock time that autumn repeats
    late: Seconds  # how far the stamp lies after the edge of the interval that it marks
    reasons: dict[str, NDArray[np.bool_]]  # marks the stamps that each reason rejects


@dataclass(frozen=True)
class Bounds:
    """How far stamps may lie ahead of now, and where the stored readings begin and end."""

    ahead_s: float = HOUR_S
    stored_from_s: float = 0
    stored_until_s: float = 0

    @classmethod
    def of(cls, stored: pd.DataFrame, is_feed: bool) -> "Bounds":
        """`stored` has each segment's `first` and `last` reading.

        A live batch is too small to show its own strays, and one sensor's wrong clock must not move the origin.
        """
        ends = (stored["first"].min().timestamp(), stored["last"].max().timestamp()) if len(stored) else (0, 0)
        return cls(120, *ends) if is_feed else cls(stored_until_s=ends[1])


def jitter_s(step_s: float) -> float:
    """A stamp this close to an interval's edge is taken to lie on it."""
    return min(step_s / 5, 59)


def to_intervals(
    stamps: Stamps, rows: NDArray[np.int64], zone: str, step_s: int, ends: bool, bounds: Bounds, exact: bool
) -> Intervals:
    """`rows` counts the rows that bear each stamp. With `ends`, a stamp marks the end of its interval.

    An `exact` stamp, such as a vehicle's, has no jitter.
    """
    first, second = to_utc(stamps.wall, stamps.offset, zone)
    if ends:
        # At a clock change an interval's end has two names: by the old clock and by the new.
        old_first, old_second = (instant + 1 for instant in to_utc(stamps.wall - 1, stamps.offset, zone))
        # If a file has both names in spring, the row with the new one only pads the day to its usual length.
        is_padding = np.isnan(old_first) & np.isin(first, old_first[np.isnan(first) & (rows > 0)])
        first = np.where(is_padding, np.nan, np.fmin(first, old_first))
        second = np.fmax(second, old_second)
    moment = first
    jitter = 0 if exact else jitter_s(step_s)
    first, second = (_interval_start(instant, zone, step_s, ends, jitter) for instant in (first, second))
    late = moment - first - step_s * ends
    reasons = {
        "time not understood": np.isnan(stamps.wall),
        "a local time that the clock change skips": np.isnan(first) & ~np.isnan(stamps.wall),
        "time in the future": first > clock.now().timestamp() + bounds.ahead_s,
        "time before 1990": first < EARLIEST_S,
    }
    first[np.any(list(reasons.values()), axis=0)] = np.nan
    stray = _strays(first, rows, bounds.stored_from_s)
    reasons["a stray time, over a year from the rest"] = stray
    first[stray] = np.nan
    lone = _lone_last_stamp(first, rows, bounds.stored_until_s)
    reasons["a stray time, over a day after all others"] = lone
    first[lone] = np.nan
    return Intervals(first, second, late, reasons)


def interleaved(by_zone: list[Intervals]) -> Intervals:
    """Joins the intervals that the same stamps have in several zones, ordered by stamp and then by zone."""
    return Intervals(
        np.column_stack([intervals.first for intervals in by_zone]).ravel(),
        np.column_stack([intervals.second for intervals in by_zone]).ravel(),
        np.column_stack([intervals.late for intervals in by_zone]).ravel(),
        {
            reason: np.column_stack([intervals.reasons[reason] for intervals in by_zone]).ravel()
            for reason in by_zone[0].reasons
        },
    )


def _interval_start(instant: Seconds, zone: str, step_s: int, ends: bool, jitter: float) -> Seconds:
    """Intervals follow the local clock, unless the stamps lie exactly on UTC's (they differ at +05:30)."""
    offset = as_seconds(as_times(instant).tz_convert(zone).tz_localize(None)) - instant
    phase = np.where(instant % step_s == 0, 0, -offset % step_s)
    steps = np.ceil((instant - phase - jitter) / step_s) - 1 if ends else (instant - phase + jitter) // step_s
    return np.asarray(steps * step_s + phase)


def _strays(starts: Seconds, rows: NDArray[np.int64], stored_from_s: float) -> NDArray[np.bool_]:
    """Marks stamps that span less than a day and lie far from all others, as a mistyped year does."""
    known = starts[~np.isnan(starts)]
    if not len(known) or max(known.max(), stored_from_s) - known.min() <= 360 * DAY_S:
        return np.zeros(len(starts), bool)
    stamps = pd.DataFrame({"start": starts, "rows": rows}).dropna().sort_values("start")
    groups = stamps.groupby((stamps["start"].diff() > 360 * DAY_S).cumsum())
    brief = groups["start"].transform("max") - groups["start"].transform("min") < DAY_S
    few = groups["rows"].transform("sum") < 0.2 * stamps["rows"].sum()
    stray = brief & (few | (stamps["start"] < stored_from_s - 360 * DAY_S))
    return np.isin(np.arange(len(starts)), stamps.index[stray])


def _lone_last_stamp(starts: Seconds, rows: NDArray[np.int64], stored_until_s: float) -> NDArray[np.bool_]:
    """Marks the last stamp if a mistyped date best explains it. One of today may be a feed that has come back."""
    distinct = np.unique(starts[(rows > 0) & ~np.isnan(starts)])
    if len(distinct) <= MIN_STAMPS or distinct[-1] > clock.now().timestamp() - DAY_S:
        return np.zeros(len(starts), bool)
    gap_s = distinct[-1] - max(distinct[-2], stored_until_s)
    return np.asarray((starts == distinct[-1]) & (gap_s > max(DAY_S, 2 * np.diff(distinct[:-1]).max())))


def table_interval_s(starts: Seconds, step_s: int) -> int:
    """Returns the step, unless all of a table's stamps come steadily at a longer interval."""
    gaps = np.diff(np.unique(starts[~np.isnan(starts)])).astype(np.int64)
    gap_s = int(np.gcd.reduce(gaps))
    is_steady = len(gaps) >= MIN_STAMPS and np.mean(gaps == gap_s) > 0.8
    return gap_s if is_steady and gap_s > step_s and HOUR_S % gap_s == 0 else step_s


def usual_gap_s(instants: Seconds, series: NDArray[np.integer]) -> int | None:
    """Returns the most common gap between the instants of one series, to the minute. `series` labels each instant."""
    frame = pd.DataFrame({"series": series, "instant": instants}).dropna().drop_duplicates()
    gaps = frame.sort_values("instant").groupby("series")["instant"].diff().dropna()
    gaps = gaps.where(gaps < 45, (gaps / 60).round() * 60)
    return int(gaps.mode().min()) if len(gaps) else None

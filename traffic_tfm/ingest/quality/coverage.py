"""How well the stored readings cover each segment and day, and which sensors look dead."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from traffic_tfm.prefetch import prefetched
from traffic_tfm.store.readings import Readings
from traffic_tfm.task import DAY_S

MAX_DAYS = 1100  # the newest three years
MAX_CELLS = 40_000_000
LOOKED_AT, MIN_DAYS = 30_000_000, 3  # of a large store, the report covers about so many readings, and all that is new


@dataclass(frozen=True)
class Coverage:
    measure: str
    since: pd.Timestamp  # earlier readings were not looked at
    days: pd.DatetimeIndex  # UTC
    share: NDArray[np.float32]  # segment, day: of the expected readings
    suspect: NDArray[np.bool_]  # segment, day: frozen, or far below the segment's own past
    segments: pd.DataFrame  # by id: first, last, readings, coverage, gaps, longest_gap_h, suspect_days, state


def measure_coverage(
    readings: Readings, measure: str, step_s: int, changed_from: pd.Timestamp | None
) -> Coverage | None:
    """`state` is `silent` for a day or more at the end of the readings, `suspect` on its last day, else `ok`."""
    summary = readings.summary(measure)
    if summary.empty:
        return None
    affordable = pd.Timedelta(days=min(max(LOOKED_AT * step_s // (len(summary) * DAY_S), MIN_DAYS), 36_500))
    since = summary["last"].max() - affordable
    since = max(min(since, changed_from or since).floor("D"), summary["first"].min())
    first_s, last_s = int(since.timestamp()), int(summary["last"].max().timestamp())
    days = np.arange(first_s // DAY_S, last_s // DAY_S + 1)
    shape = len(summary), min(len(days), MAX_DAYS, max(MAX_CELLS // len(summary), 35))
    days = days[-shape[1] :]
    count, total, low, high = (np.full(shape, fill, np.float32) for fill in (0, 0, np.inf, -np.inf))
    read, gaps, longest, previous = np.zeros((4, len(summary)), np.int64)
    places = None
    for rows in prefetched(readings.slices([measure], since)):
        places = summary.index.get_indexer(rows["segment_id"].cat.categories) if places is None else places
        segment = places[rows["segment_id"].cat.codes]
        seconds, values = rows["time"].dt.as_unit("s").astype("int64").to_numpy(), rows[measure].to_numpy()
        shown = (segment >= 0) & (seconds >= days[0] * DAY_S) & (seconds <= last_s)
        cell = (segment * shape[1] + seconds // DAY_S - days[0])[shown]
        for ufunc, sums, terms in (
            (np.add, count, np.float32(1)),
            (np.add, total, values[shown]),
            (np.minimum, low, values[shown]),
            (np.maximum, high, values[shown]),
        ):
            ufunc.at(sums.ravel(), cell, terms)
        # Each segment's newest reading so far joins in, so that a gap across two slices counts.
        carried = np.flatnonzero(previous)
        keys = np.sort(np.concatenate([(segment << 32 | seconds)[segment >= 0], carried << 32 | previous[carried]]))
        gap = np.flatnonzero((np.diff(keys) > step_s) & (np.diff(keys >> 32) == 0))
        np.add.at(gaps, keys[gap] >> 32, 1)
        np.maximum.at(longest, keys[gap] >> 32, keys[gap + 1] - keys[gap] - step_s)
        np.maximum.at(previous, keys >> 32, keys & 0xFFFFFFFF)
        read += np.bincount(segment[segment >= 0], minlength=len(summary))

    expected = (np.minimum((days + 1) * DAY_S, last_s + step_s) - np.maximum(days * DAY_S, first_s)) / step_s
    suspect = _suspect_days(count, total, low, high, DAY_S // step_s)
    if since > summary["first"].min():  # a sensor that died earlier has no past here to be judged against
        suspect |= (low.min(1) == high.max(1))[:, None] & (count >= DAY_S // step_s / 2)
    last_day = shape[1] - 1 - (count[:, ::-1] >= DAY_S // step_s / 2).argmax(1)
    silent = last_s - previous >= DAY_S
    segments = summary[["first", "last"]].assign(
        readings=read,
        coverage=read / ((last_s - first_s) // step_s + 1),
        gaps=gaps,
        longest_gap_h=longest / 3600,
        suspect_days=suspect.sum(1),
        state=np.where(silent, "silent", np.where(suspect[np.arange(shape[0]), last_day], "suspect", "ok")),
    )
    share = (count / np.ceil(expected)).astype(np.float32)
    return Coverage(measure, since, pd.to_datetime(days * DAY_S, unit="s", utc=True), share, suspect, segments)


def _suspect_days(
    count: NDArray[np.float32],
    total: NDArray[np.float32],
    low: NDArray[np.float32],
    high: NDArray[np.float32],
    per_day: int,
) -> NDArray[np.bool_]:
    """Days with at least half their readings, judged against the mean of the segment's earlier days."""
    earlier = (total.cumsum(1) - total) / np.maximum(count.cumsum(1) - count, 1)
    near_zero = (earlier >= 10) & (total < 0.05 * earlier * count)
    frozen = (low == high) & (high >= 10) & (np.maximum.accumulate(high - low, axis=1) > 0)
    return np.asarray((count >= per_day / 2) & (near_zero | frozen))

"""Finds where the readings end, so that one row with a wrong date moves no forecast."""

from collections.abc import Callable

import numpy as np
import pandas as pd

from traffic_tfm.instants import as_seconds, as_times
from traffic_tfm.task import DAY_S, HOUR_S

APART_S = 3 * HOUR_S
FAR_APART_S = 7 * DAY_S
MIN_SEGMENTS = 3
MOST_STRAYS = 5


def end_of_readings(
    lasts: "pd.Series[pd.Timestamp]", step_s: int, rows_from: Callable[[float], pd.DataFrame]
) -> pd.Timestamp:
    """Returns the end of the newest step that was read, leaving strays aside.

    `lasts` has each segment's last reading. `rows_from` gives the `start` of the readings from a second on.
    Strays lie hours beyond all other readings. They are a few rows, or, after a week, one day of a few segments.
    A sensor that goes on while the others fall silent is not a stray.
    """
    seconds = np.sort(as_seconds(lasts))
    few = int(np.clip(len(seconds) // 10, 1, MOST_STRAYS))
    end_s = seconds[-1]
    if len(seconds) >= MIN_SEGMENTS and end_s - (reached_by_many_s := seconds[-few - 1]) > APART_S:
        rows = rows_from(reached_by_many_s + step_s).sort_values("start")
        gap_s = np.diff(rows["start"], prepend=reached_by_many_s)
        groups = rows.assign(gap_s=gap_s).groupby(np.cumsum(gap_s > APART_S))
        first, last, gap = groups["start"].min(), groups["start"].max(), groups["gap_s"].first()
        is_one_day = (gap > FAR_APART_S) & (last - first < DAY_S) & (len(seconds) >= 10)
        is_stray = (gap > APART_S) & ((groups.size() <= few) | is_one_day)
        end_s = max([reached_by_many_s, *last[~is_stray]])
    return as_times([end_s + step_s])[0]

"""How an occasion, such as Christmas Eve, will differ from the usual: as its like did in earlier years.

The result is a ratio for each time of day and segment. A window multiplies the present usual by it, so that growth
and roadworks since then carry over. Axes: S steps of a local day, N segments.
"""

import warnings
from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import date, timedelta

import numpy as np
import pandas as pd

from traffic_tfm.panel.archive import GAP, Archive, Array
from traffic_tfm.panel.day_flags import LIKE_SATURDAY, LIKE_SUNDAY, WORKING
from traffic_tfm.panel.days import Calendar
from traffic_tfm.panel.panel import LOOKBACK_DAYS

REACH = timedelta(days=3 * 366 + 31)
MOST_LIKES = 4
USUAL_DAYS = 3
OWN_SHARE = 0.7  # of a segment's ratio; the rest is the whole network's
FEW = 10  # so that a few vehicles on a quiet road are never wild
MOST_APART = 1.5  # a segment whose day lay further from the network's had a fault or works, and takes the network's


@dataclass(frozen=True)
class Occasion:
    ratio: Array | None  # S, N; None where nothing is known, and the day is forecast as others of its kind
    has_like: bool


@dataclass
class Likes:
    """It remembers its answers, so it holds only as long as its archive does."""

    calendar: Calendar
    archive: Archive
    _known: dict[date, Occasion] = field(default_factory=dict)

    def of(self, occasions: list[date]) -> list[Occasion]:
        """`occasions` are in order."""
        if new := [day for day in occasions if day not in self._known]:
            days = self.calendar.describe(min(max(self.archive.first, new[0] - REACH), new[0]), new[-1])
            days["weekday"] = [day.weekday() for day in days.index]
            readings = self.archive.by_blocks()
            with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # means of nothing are NaN
                self._known |= {day: _occasion(day, days, readings) for day in new}
        self._known = {day: self._known[day] for day in occasions}
        return list(self._known.values())


def _occasion(day: date, days: pd.DataFrame, readings: Callable[[date], Array]) -> Occasion:
    """`days` is the calendar up to `day`, with `weekday`."""

    def usual(dates: list[date]) -> Array:
        return _median([readings(each) for each in dates])

    own = days.loc[[day]].iloc[0]
    if not _ordinary_days(days, day, own["kind"], own["weekday"]):  # then a window's usual is made of occasions
        return Occasion(None, has_like=False)
    earlier = days[(days.index <= day - GAP) & (days.index >= day - REACH)]
    likes = earlier[(earlier["name"] == own["name"]) & (earlier["kind"] == own["kind"])].tail(MOST_LIKES)
    ratios = [
        _ratio(readings(like), usual(dates))
        for like, weekday in zip(likes.index, likes["weekday"], strict=True)
        if (dates := _ordinary_days_near(earlier, like, own["kind"], weekday))
    ]
    if ratios := [ratio for ratio in ratios if np.isfinite(ratio).mean() > 0.5]:
        return Occasion(np.nan_to_num(np.nanmean(ratios, 0), nan=1), has_like=True)
    by_kind = [_ordinary_days(days, day - GAP, kind, own["weekday"]) for kind in (WORKING, LIKE_SATURDAY, LIKE_SUNDAY)]
    if not (own["off_work"] and all(by_kind)):
        return Occasion(None, has_like=False)
    working_day, saturday, sunday = map(usual, by_kind)
    weekend = np.nan_to_num(_ratio((saturday + sunday) / 2, working_day), nan=1)
    return Occasion(1 + np.float32(own["off_work"]) * (weekend - 1), has_like=False)


def _ordinary_days(days: pd.DataFrame, before: date, kind: int, weekday: int) -> list[date]:
    """The last few of a kind. Working days must also have this weekday."""
    is_near = (days.index < before) & (days.index >= before - timedelta(LOOKBACK_DAYS))
    is_wanted = ~days["occasion"] & (days["kind"] == kind) & ((kind != WORKING) | (days["weekday"] == weekday))
    return list(days.index[is_near & is_wanted][-USUAL_DAYS:])


def _ordinary_days_near(days: pd.DataFrame, day: date, kind: int, weekday: int) -> list[date]:
    """Those before `day`, as a window would take them. At the start of the readings, later ones stand in."""
    return _ordinary_days(days, day, kind, weekday) or _ordinary_days(
        days, day + timedelta(LOOKBACK_DAYS), kind, weekday
    )


def _median(days: list[Array]) -> Array:
    """S, N: of up to three days, skipping NaN. NumPy's own takes twenty times as long."""
    stacked = np.stack(days)
    low, high = np.fmin.reduce(stacked), np.fmax.reduce(stacked)
    middle = stacked.sum(0) - low - high if len(days) == USUAL_DAYS else np.nan
    return np.asarray(np.where(np.isnan(middle), (low + high) / 2, middle))


def _ratio(read: Array, usual: Array) -> Array:
    """S, N. One day is noisy, so each segment leans on the network. It is NaN at the times that nobody read."""
    padded = np.pad(read, ((1, 1), (0, 0)))
    expected = np.fmax(usual, np.fmax(padded[:-2], padded[2:]))
    is_wild = read > np.fmax.reduce(usual) + expected + FEW
    is_pair = np.isfinite(read + usual) & ~is_wild
    read, usual = (_over_an_hour(np.where(is_pair, values, 0)) for values in (read, usual))
    by_day = read.sum(0) / usual.sum(0)
    apart = by_day / np.nanmedian(by_day)
    is_sound = (apart < MOST_APART) & (apart > 1 / MOST_APART)
    network = (read[:, is_sound].sum(1) / usual[:, is_sound].sum(1))[:, None]
    network[np.isinf(network)] = np.nan
    # Small counts say little, so they are topped up with some that follow the network.
    top_up = 0.1 * usual.mean() + 1e-6
    own = (read + top_up * network) / (usual + top_up)
    return np.asarray(network + OWN_SHARE * is_sound * (own - network), np.float32)


def _over_an_hour(values: Array) -> Array:
    """S, N: each step with those up to half an hour on either side."""
    reach = len(values) // 48
    sums = np.pad(values, ((reach + 1, reach), (0, 0))).cumsum(0, dtype=np.float64)
    return np.asarray(sums[2 * reach + 1 :] - sums[: len(values)], np.float32)

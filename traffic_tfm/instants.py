"""Moments as seconds, as pandas times and as arguments."""

from datetime import datetime
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from traffic_tfm.errors import InputError

# Seconds since 1970 as floats, so that NaN can stand for a stamp that was not understood.
Seconds = NDArray[np.float64]
Time = str | datetime | None  # as an argument


def as_times(seconds: Any) -> pd.DatetimeIndex:
    microseconds = np.asarray(seconds) * 1_000_000
    if microseconds.dtype == np.int64:  # needs no copy
        return pd.DatetimeIndex(microseconds, dtype="datetime64[us, UTC]", copy=False)
    return pd.DatetimeIndex(microseconds.astype("datetime64[us]"), tz="UTC")


def as_seconds(times: Any) -> Seconds:
    index = pd.DatetimeIndex(times)
    return np.where(index.isna(), np.nan, index.as_unit("s").astype("int64"))


def to_utc(wall: Seconds, offset: Seconds, zone: str) -> tuple[Seconds, Seconds]:
    """Returns the earlier and the later instant that each local stamp can mean. A stamp with an `offset` has one.

    The two differ in the hour that autumn repeats, and are NaN in the hour that spring skips.
    """
    clock = as_times(wall).tz_localize(None)
    summer, winter = (
        as_seconds(clock.tz_localize(zone, ambiguous=np.full(len(wall), dst), nonexistent="NaT"))
        for dst in (True, False)
    )
    earlier = np.where(np.isnan(offset), np.minimum(summer, winter), wall - offset)
    later = np.where(np.isnan(offset), np.maximum(summer, winter), wall - offset)
    return earlier, later


def parse_time(value: str | datetime, zone: str, what: str) -> pd.Timestamp:
    """A time given as an argument, in ISO 8601. Without an offset it is the project's local time."""
    try:
        time = pd.Timestamp(datetime.fromisoformat(value) if isinstance(value, str) else value)
        time = (time if time.tzinfo else time.tz_localize(zone)).tz_convert("UTC")
    except (ValueError, OverflowError):
        time = None
    if time is None or not 1970 <= time.year < 2200:
        raise InputError(
            f"{what}: {value!r} is not one moment in time. Write it as 2025-03-31T08:00, with an offset such as "
            "+02:00 if the clocks change in that hour."
        )
    return time


def optional_time(value: Time, zone: str, what: str) -> pd.Timestamp | None:
    return None if value is None else parse_time(value, zone, what)

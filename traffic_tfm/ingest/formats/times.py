"""Parses time stamps: by a block's `time_format`, or else as a date in a usual spelling and a clock."""

import re
from dataclasses import dataclass
from datetime import datetime, timedelta
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from traffic_tfm.config import DateOrder, date_order_of
from traffic_tfm.ingest.formats.dates import DATE, parse_dates, with_formats
from traffic_tfm.instants import Seconds
from traffic_tfm.task import DAY_S, HOUR_S

# No library reads clocks such as 24:00 and 25:30, so the clock is split off and added to its date.
_STAMP = (
    rf"^(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,?\s+)?(?P<date>{DATE})[.日]?"
    r"(?:(?:[t_:日]|,?\s+(?:at\s+)?)(?P<hour>\d{1,2}?)(?:[:.h]?(?P<minute>\d{2})(?:[:.]?(?P<second>\d{2}(?:[.,]\d+)?))?)?"
    r"\s*(?:h|uhr)?\s*(?P<half>[ap])?(?:\.?m\.?)?)?"
    r"\s*(?P<zone>[a-z]{1,5})?\s*(?:(?P<sign>[-+])(?P<zone_hours>\d{1,2}?):?(?P<zone_minutes>\d{2})?)?\s*$"
)
_LOCAL_ISO = r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d(:\d\d)?"
_ONLY_DIGITS = r"^((?:19|20)\d\d(?:0[1-9]|1[0-2])[0-3]\d)((?:\d\d){1,3})$"  # a date and a clock, as in 202503310800

Parts = dict[str, pa.Array]


@dataclass(frozen=True)
class Stamps:
    wall: Seconds  # the clock as written
    offset: Seconds  # from UTC; NaN where the stamp gives none
    date_order: DateOrder | None  # where it mattered
    ends_interval: bool  # whether the stamps themselves show that they end their interval


def parse_stamps(
    texts: "pd.Index[str]",
    zone: str,
    where: str,
    date_order: DateOrder | None = None,
    time_format: str | None = None,
    regular: bool = True,
) -> Stamps:
    """Reads one file's distinct stamps together, so that all get one date order. `where` starts any message.

    A stamp that `time_format` does not fit is read as it would be without it, but in the format's date order.
    `regular` says that the stamps are a series. `zone` only tells which abbreviations, such as CEST, are understood.
    """
    fitting = texts if time_format else texts.where(texts.str.fullmatch(_LOCAL_ISO), "")
    wall = with_formats(fitting, [time_format or "ISO8601"])
    offset = np.full(len(texts), 0.0 if re.search("%[zZ]", time_format or "") else np.nan)
    clock = wall % DAY_S
    others = np.isnan(wall) & (texts != "")
    order = None
    if others.any():
        parts = _split(texts[others])
        dates = parts["date"].dictionary_encode()
        days, order = parse_dates(
            dates.dictionary.to_pylist(), where, date_order_of(time_format) or date_order, regular
        )
        clock[others] = _clocks(parts)
        offset[others] = _offsets(parts, zone)
        has_unknown_zone = ~_is(parts["zone"], "") & np.isnan(offset[others])
        wall[others] = np.where(has_unknown_zone, np.nan, days[dates.indices] + clock[others])
        is_read = ~np.isnan(wall)
        if not _run_past_midnight(clock[is_read], texts[is_read]):
            wall[clock > DAY_S] = np.nan
    ends_interval = _end_intervals(clock[~np.isnan(wall)])
    _fill_in_numeric_stamps(texts, wall, offset)
    return Stamps(wall, offset, order, ends_interval)


def _split(texts: "pd.Index[str]") -> Parts:
    """Returns each named part of the stamps. A part that a stamp lacks is empty."""
    tidied = pc.replace_substring_regex(pc.utf8_lower(pa.array(texts.tolist(), pa.string())), "[\u202f\xa0]", " ")
    parts = pc.extract_regex(pc.replace_substring_regex(tidied, _ONLY_DIGITS, r"\1 \2"), _STAMP)
    return {part.name: pc.struct_field(parts, part.name).fill_null("") for part in parts.type}


def _is(part: pa.Array, text: str) -> NDArray[np.bool_]:
    return np.asarray(pc.equal(part, text))


def _number(digits: pa.Array) -> Seconds:
    """An absent part is 0."""
    return np.asarray(pc.replace_substring(pc.ascii_lpad(digits, 1, "0"), ",", ".").cast(pa.float64()))


def _clocks(parts: Parts) -> Seconds:
    """Returns the seconds since midnight, which may reach into the next day."""
    hour, minute, second = (_number(parts[name]) for name in ("hour", "minute", "second"))
    hour = np.where(_is(parts["half"], ""), hour, hour % 12 + 12 * _is(parts["half"], "p"))
    clock = hour * HOUR_S + minute * 60 + np.round(second)
    return np.where((minute < 60) & (second < 61) & (clock < 2 * DAY_S), clock, np.nan)


def _run_past_midnight(clocks: Seconds, texts: "pd.Index[str]") -> bool:
    """Says whether clocks go on through 24:00. A lone 28:00 is a slip, and bare numbers from 0 to 47 are periods."""
    if not (clocks // HOUR_S == 24).any():
        return False
    return bool(np.ptp(clocks) < DAY_S or texts.str.contains(":").all())


def _offsets(parts: Parts, zone: str) -> Seconds:
    """Reads numeric offsets, and UTC's and the zone's abbreviations. Others, such as CST, mean several things."""
    seasons = [datetime(2024, month, 15, tzinfo=ZoneInfo(zone)) for month in (1, 7)]
    by_name = {str(day.tzname()).lower(): (day.utcoffset() or timedelta()).total_seconds() for day in seasons}
    by_name |= {"z": 0, "utc": 0, "gmt": 0}
    named = np.select([_is(parts["zone"], name) for name in by_name], list(by_name.values()), np.nan)
    size = _number(parts["zone_hours"]) * HOUR_S + _number(parts["zone_minutes"]) * 60
    return np.select([_is(parts["sign"], "+"), _is(parts["sign"], "-")], [size, -size], named)


def _end_intervals(clocks: Seconds) -> bool:
    """Says whether clocks run to 24:00 without a 0:00, or fall just before a full interval, as 0:14 and 0:59:59 do."""
    if len(clocks) <= 2:
        return False
    just_before = ((clocks + 60) % 300 < 60) & np.isin(clocks % 60, (0, 59))
    return bool((clocks.max() == DAY_S and clocks.min() > 0) or just_before.mean() > 0.9)


def _fill_in_numeric_stamps(texts: "pd.Index[str]", wall: Seconds, offset: Seconds) -> None:
    """Where `wall` is still NaN, fills in Unix times, in seconds to nanoseconds, and Excel's day numbers."""
    unread = np.flatnonzero(np.isnan(wall))
    number = pd.to_numeric(pd.Series(texts[unread].str.replace(",", ".")), errors="coerce").to_numpy(np.float64)
    for per_second in (1, 1e3, 1e6, 1e9):
        is_unix = (number / per_second > 6e8) & (number / per_second < 4e9)  # 1989 to 2096
        wall[unread[is_unix]] = np.round(number[is_unix] / per_second)
        offset[unread[is_unix]] = 0
    is_excel = (number > 32_000) & (number < 80_000)
    wall[unread[is_excel]] = np.round((number[is_excel] - 25_569) * DAY_S)  # Excel's number for 1 January 1970

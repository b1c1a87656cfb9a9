"""Parses time stamps as people write them."""

from dataclasses import dataclass
from datetime import datetime, timedelta
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from traffic_tfm.config import DateOrder
from traffic_tfm.errors import InputError, NeedsSettingError
from traffic_tfm.instants import Seconds
from traffic_tfm.task import DAY_S, HOUR_S

_MONTHS = (
    "jan|jän|ene|gen",
    "feb|fév|fev",
    "mar|mär|mrz|mrt|maa",
    "apr|avr|abr",
    "may|mai|mag|mei|maj",
    "jun|juin|giu",
    "jul|juil|lug",
    "aug|aoû|aou|ago",
    "sep|set",
    "oct|okt|ott|out",
    "nov",
    "dec|dez|déc|dic",
)
_CLOCK = (
    r"(?:(?:t|,?\s+(?:at\s+)?|_|:)(?P<hour>\d{1,2}?)(?:[:.h]?(?P<minute>\d{2})(?:[:.]?(?P<second>\d{2}(?:[.,]\d+)?))?)?"
    r"\s*(?:h|uhr)?\s*(?P<half>[ap])?(?:\.?m\.?)?)?"
    r"\s*(?P<zone>[a-z]{1,5})?\s*(?:(?P<sign>[-+])(?P<zone_hours>\d{1,2}?):?(?P<zone_minutes>\d{2})?)?$"
)
_STAMP = r"^(?P<a>\d{1,4})(?P<mark>[-/.])\s?(?P<b>\d{1,2})[-/.]\s?(?P<c>\d{4}|\d{1,2})\.?" + _CLOCK


class DateOrderError(NeedsSettingError):
    """The dates can be read day first or month first."""


@dataclass(frozen=True)
class Stamps:
    wall: Seconds  # the clock as written
    offset: Seconds  # from UTC; NaN where the stamp gives none
    date_order: DateOrder | None  # where it mattered
    ends_interval: bool  # whether the stamps themselves show that they end their interval


def parse_stamps(
    texts: "pd.Index[str]", zone: str, where: str, date_order: DateOrder | None = None, regular: bool = True
) -> Stamps:
    """Reads one file's distinct stamps together, so that all get one date order. `where` starts any message.

    In a `regular` series, the order that makes the days consecutive is the right one.
    `zone` only tells which abbreviations, such as CEST, are understood.
    """
    parts = pc.extract_regex(_numeric_dates(pa.array(texts, pa.string())), _STAMP)
    field = {group.name: pc.struct_field(parts, group.name).fill_null("") for group in parts.type}

    def number(name: str, default: float = np.nan) -> Seconds:
        digits = pc.replace_substring(field[name], ",", ".")
        return np.asarray(pc.if_else(pc.equal(digits, ""), str(default), digits).cast(pa.float64()))

    def equals(name: str, value: str) -> NDArray[np.bool_]:
        return np.asarray(pc.equal(field[name], value))

    a, b, c = number("a"), number("b"), number("c")  # the date's three numbers, as written
    year_first = a > 99
    year = np.where(year_first, a, np.where(c > 99, c, c + np.where(c < 70, 2000, 1900)))
    days_by_order: dict[DateOrder, Seconds] = {
        "day-first": _days(year, b, np.where(year_first, c, a)),
        "month-first": _days(year, a, b),
    }
    order_matters = (a <= 31) & (a != b)
    if order_matters.any():
        date_order = _date_order(
            {order: days[order_matters] for order, days in days_by_order.items()},
            texts[order_matters],
            where=where,
            given=date_order,
            dotted=bool(equals("mark", ".")[order_matters].all()),
            regular=regular,
            certain_days=days_by_order["day-first"][a == b],
        )
    days = np.where(year_first, days_by_order["day-first"], days_by_order[date_order or "day-first"])

    hour, minute, second = number("hour", 0), number("minute", 0), number("second", 0)
    hour = np.where(equals("half", ""), hour, hour % 12 + 12 * equals("half", "p"))
    clock = hour * HOUR_S + minute * 60 + np.round(second)
    wall = np.where((minute < 60) & (second < 61) & (clock <= DAY_S), days * DAY_S + clock, np.nan)

    offset = (number("zone_hours") * HOUR_S + number("zone_minutes", 0) * 60) * np.where(equals("sign", "-"), -1, 1)
    abbreviations = pd.Series(field["zone"], dtype="str")
    offset = np.where(np.isnan(offset), abbreviations.map(_zone_offsets(zone)).to_numpy(np.float64), offset)
    wall[(abbreviations != "").to_numpy() & np.isnan(offset)] = np.nan
    _fill_in_numeric_stamps(texts, wall, offset)
    return Stamps(wall, offset, date_order if order_matters.any() else None, _end_intervals(clock[~np.isnan(wall)]))


def _end_intervals(clocks: Seconds) -> bool:
    """Says whether clocks run to 24:00 without a 0:00, or fall just before a full interval, as 0:14 and 0:59:59 do."""
    if len(clocks) <= 2:
        return False
    just_before = ((clocks + 60) % 300 < 60) & np.isin(clocks % 60, (0, 59))
    return bool((clocks.max() == DAY_S and clocks.min() > 0) or just_before.mean() > 0.9)


def _numeric_dates(texts: pa.Array) -> pa.Array:
    """Rewrites dates with month names, and compact dates such as 20250331, as year-month-day."""
    texts = pc.utf8_lower(texts)
    replace = pc.replace_substring_regex
    if pc.any(pc.match_substring_regex(texts, r"[a-zäéû]{3}|\x{202f}|\x{a0}|年")).as_py():
        texts = replace(texts, r"\x{202f}|\x{a0}", " ")
        texts = replace(texts, r"^(\d{4})年(\d+)月(\d+)日\s*", r"\1-\2-\3 ")
        texts = replace(texts, r"^(mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,?\s+", "")
        for month, names in enumerate(_MONTHS, 1):
            name = rf"(?:{names})\pL*\.?"
            day = r"(\d{1,2})(?:st|nd|rd|th)?"
            texts = replace(texts, rf"^{day}\.?[-/ ]?{name},?[-/ ]?(\d{{4}})", rf"\2-{month}-\1")
            texts = replace(texts, rf"^{day}\.?[-/ ]{name}[-/ ](\d{{2}})\b", rf"20\2-{month}-\1")
            texts = replace(texts, rf"^{name}[-/ ]{day},?[-/ ](\d{{4}})", rf"\2-{month}-\1")
            texts = replace(texts, rf"^(\d{{4}})[-/ ]{name}[-/ ]", rf"\1-{month}-")
    # Six digits are yymmdd only where that reading gives consecutive days.
    short = pc.struct_field(pc.extract_regex(texts, r"^(?P<day>\d\d[01]\d[0-3]\d)(?:\s|$)"), "day").drop_null()
    if 1 in np.diff(np.unique(short.cast(pa.int64()))):
        texts = replace(texts, r"^(\d{6})(\s|$)", r"20\1\2")
    date = r"^((?:19|20)\d\d)(0[1-9]|1[0-2])([0-3]\d)"
    texts = replace(texts, date + r"(\d\d|\d{4}|\d{6})$", r"\1-\2-\3 \4")
    return pc.utf8_trim_whitespace(replace(texts, date + r"(\D|$)", r"\1-\2-\3\4"))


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


def _days(year: Seconds, month: Seconds, day: Seconds) -> Seconds:
    """Returns days since 1970, and NaN for a date that does not exist."""
    valid = (month >= 1) & (month <= 12) & (day >= 1) & (day <= 31) & (year >= 1700) & (year <= 2200)
    months = np.where(valid, (year - 1970) * 12 + month - 1, 0).astype(np.int64)
    first, following = (
        m.astype("datetime64[M]").astype("datetime64[D]").astype(np.int64) for m in (months, months + 1)
    )
    return np.where(valid & (day <= following - first), first + day - 1, np.nan)


def _date_order(
    days: dict[DateOrder, Seconds],
    texts: "pd.Index[str]",
    *,
    where: str,
    given: DateOrder | None,
    dotted: bool,
    regular: bool,
    certain_days: Seconds,
) -> DateOrder:
    """Chooses the order of `texts` from the days that each order gives, or raises InputError."""
    exists = ~np.isnan(days["day-first"]) | ~np.isnan(days["month-first"])
    counterexamples = {order: texts[np.isnan(days[order]) & exists] for order in days}
    possible = [order for order in days if counterexamples[order].empty]
    if not possible:
        examples = " and ".join(repr(dates[0]) for dates in counterexamples.values())
        raise InputError(
            f"{where} mixes day-first and month-first dates, such as {examples}. Export it again in one order."
        )
    if given and given not in possible:
        raise InputError(f'{where}: {counterexamples[given][0]!r} is not {given}. Set date_order = "{possible[0]}".')
    if given or len(possible) == 1 or dotted or not exists.any():
        return given or possible[0]
    consecutive = [order for order in days if 1 in np.diff(np.unique(np.r_[days[order], certain_days]))]
    if regular and len(consecutive) == 1:
        return consecutive[0]
    raise DateOrderError(
        f"{where}: {texts[0]!r} could have its day or its month first, and no other row decides.",
        setting='Set date_order = "day-first" or date_order = "month-first".',
        change="Write the dates as 2025-03-31.",
    )


def _zone_offsets(zone: str) -> dict[str, float]:
    """Returns the offsets of UTC's and the zone's abbreviations. Others, such as IST or CST, mean several things."""
    seasons = [datetime(2024, month, 15, tzinfo=ZoneInfo(zone)) for month in (1, 7)]
    offsets = {str(day.tzname()).lower(): (day.utcoffset() or timedelta()).total_seconds() for day in seasons}
    return offsets | {"z": 0.0, "utc": 0.0, "gmt": 0.0}

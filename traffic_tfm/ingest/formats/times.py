"""Time stamps as people write them, read into UTC."""

from dataclasses import dataclass
from datetime import datetime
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
    """Reads one file's distinct stamps together, so that all get one date order.

    In a `regular` series, the order that makes the days consecutive is the right one.
    """
    parts = pc.extract_regex(_numeric_dates(pa.array(texts, pa.string())), _STAMP)
    field = {f.name: pc.struct_field(parts, f.name).fill_null("") for f in parts.type}

    def number(name: str, default: float = np.nan) -> Seconds:
        digits = pc.replace_substring(field[name], ",", ".")
        return np.asarray(pc.if_else(pc.equal(digits, ""), str(default), digits).cast(pa.float64()))

    def equals(name: str, value: str) -> NDArray[np.bool_]:
        return np.asarray(pc.equal(field[name], value))

    a, b, c = number("a"), number("b"), number("c")
    hour, minute, second = number("hour", 0), number("minute", 0), number("second", 0)
    year_first = a > 99
    year = np.where(year_first, a, np.where(c > 99, c, c + np.where(c < 70, 2000, 1900)))
    doubtful = (a <= 31) & (a != b)
    if doubtful.any():
        dotted = bool(equals("mark", ".")[doubtful].all())
        date_order = _date_order(
            year[doubtful],
            a[doubtful],
            b[doubtful],
            texts[doubtful],
            where=where,
            given=date_order,
            dotted=dotted,
            regular=regular,
            certain_days=_days(year, a, a)[a == b],
        )
    month_first = ~year_first & (date_order == "month-first")
    days = _days(year, np.where(month_first, a, b), np.where(year_first, c, np.where(month_first, b, a)))
    hour = np.where(equals("half", ""), hour, hour % 12 + 12 * equals("half", "p"))
    clock = hour * HOUR_S + minute * 60 + np.round(second)
    wall = np.where((minute < 60) & (second < 61) & (clock <= DAY_S), days * DAY_S + clock, np.nan)

    offset = (number("zone_hours") * HOUR_S + number("zone_minutes", 0) * 60) * np.where(equals("sign", "-"), -1, 1)
    named = pd.Series(field["zone"], dtype="str")
    by_name = named.map(_zone_names(zone)).to_numpy(np.float64)
    wall[(named != "").to_numpy() & np.isnan(by_name) & np.isnan(offset)] = np.nan
    offset = np.where(np.isnan(offset), by_name, offset)
    _read_counts(texts, wall, offset)

    clocks = clock[~np.isnan(wall)]
    just_before = (clocks + 60) % 300 < 60  # 0:14:00, 0:59:59
    ends = len(clocks) > 2 and (
        (clocks.max() == DAY_S and clocks.min() > 0) or (just_before & (clocks % 60 % 59 == 0)).mean() > 0.9
    )
    return Stamps(wall, offset, date_order if doubtful.any() else None, bool(ends))


def _numeric_dates(texts: pa.Array) -> pa.Array:
    """Month names and compact dates become year-month-day."""
    texts = pc.utf8_lower(texts)
    replace = pc.replace_substring_regex
    if pc.any(pc.match_substring_regex(texts, r"[a-zäéû]{3}|\x{202f}|\x{a0}|年")).as_py():
        texts = replace(texts, r"\x{202f}|\x{a0}", " ")
        texts = replace(texts, r"^(\d{4})年(\d+)月(\d+)日\s*", r"\1-\2-\3 ")
        texts = replace(texts, r"^(mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,?\s+", "")
        for month, names in enumerate(_MONTHS, 1):
            name, day = rf"(?:{names})\pL*\.?", r"(\d{1,2})(?:st|nd|rd|th)?"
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


def _read_counts(texts: "pd.Index[str]", wall: Seconds, offset: Seconds) -> None:
    """Fills in Unix times, in seconds to nanoseconds, and Excel's day numbers."""
    left = np.flatnonzero(np.isnan(wall))
    count = pd.to_numeric(pd.Series(texts[left].str.replace(",", ".")), errors="coerce").to_numpy(np.float64)
    for scale in (1, 1e3, 1e6, 1e9):
        unix = (count / scale > 6e8) & (count / scale < 4e9)  # 1989 to 2096
        wall[left[unix]], offset[left[unix]] = np.round(count[unix] / scale), 0
    excel = (count > 32_000) & (count < 80_000)
    wall[left[excel]] = np.round((count[excel] - 25_569) * DAY_S)


def _days(year: Seconds, month: Seconds, day: Seconds) -> Seconds:
    """Days since 1970; NaN for a date that does not exist."""
    valid = (month >= 1) & (month <= 12) & (day >= 1) & (day <= 31) & (year >= 1700) & (year <= 2200)
    months = np.where(valid, (year - 1970) * 12 + month - 1, 0).astype(np.int64)
    first, following = (
        m.astype("datetime64[M]").astype("datetime64[D]").astype(np.int64) for m in (months, months + 1)
    )
    return np.where(valid & (day <= following - first), first + day - 1, np.nan)


def _date_order(
    year: Seconds,
    a: Seconds,
    b: Seconds,
    texts: "pd.Index[str]",
    *,
    where: str,
    given: DateOrder | None,
    dotted: bool,
    regular: bool,
    certain_days: Seconds,
) -> DateOrder:
    days: dict[DateOrder, Seconds] = {"day-first": _days(year, b, a), "month-first": _days(year, a, b)}
    exists = ~np.isnan(days["day-first"]) | ~np.isnan(days["month-first"])
    against = {order: texts[np.isnan(days[order]) & exists] for order in days}
    possible = [order for order in days if against[order].empty]
    if not possible:
        examples = " and ".join(repr(found[0]) for found in against.values())
        raise InputError(
            f"{where} mixes day-first and month-first dates, such as {examples}. Export it again in one order."
        )
    if given and given not in possible:
        raise InputError(f'{where}: {against[given][0]!r} is not {given}. Set date_order = "{possible[0]}".')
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


def _zone_names(zone: str) -> dict[str, float]:
    """UTC's names, and the project zone's own. Others, such as IST or CST, mean several things."""
    seasons = [datetime(2024, month, 15, tzinfo=ZoneInfo(zone)) for month in (1, 7)]
    own = {str(t.tzname()).lower(): offset.total_seconds() for t in seasons if (offset := t.utcoffset()) is not None}
    return own | {"z": 0.0, "utc": 0.0, "gmt": 0.0}

"""The usual spellings of a date, and the rule for the order of its numbers."""

import re
from functools import lru_cache

import numpy as np
import pandas as pd

from traffic_tfm.config import DateOrder
from traffic_tfm.errors import InputError, NeedsSettingError
from traffic_tfm.instants import Seconds
from traffic_tfm.task import DAY_S

EPOCH = np.datetime64("1970-01-01")
MAX_S = 230 * 365 * DAY_S  # from 1970; a date beyond that is mistyped

_MONTH = r"[a-zà-ÿ]{3,}\.?"
DATE = (
    r"\d{1,4}[-/.年]\s?\d{1,2}[-/.月]\s?(?:\d{4}|\d{1,2})|\d{8}|\d{6}"
    rf"|\d{{1,4}}(?:st|nd|rd|th)?\.?[-/ ]?{_MONTH},?[-/ ]?(?:\d{{4}}|\d{{1,2}})"
    rf"|{_MONTH}[-/ ]\d{{1,2}}(?:st|nd|rd|th)?,?[-/ ]\d{{4}}"
)
# In these formats a space stands for whatever lies between the parts.
FORMATS: dict[DateOrder | None, list[str]] = {
    None: ["%Y %m %d", "%d %b %Y", "%d %b %y", "%b %d %Y", "%Y %b %d"],
    "day-first": ["%d %m %Y", "%d %m %y"],
    "month-first": ["%m %d %Y", "%m %d %y"],
    "year-first": ["%y %m %d", "%y%m%d"],
}
# How the months' names begin, in English and then in other languages.
_MONTHS = (
    *("jan|jän|ene|gen", "feb|fév|fev", "mar|mär|mrz|mrt|maa", "apr|avr|abr", "may|mai|mag|mei|maj", "jun|juin|giu"),
    *("jul|juil|lug", "aug|aoû|aou|ago", "sep|set", "oct|okt|ott|out", "nov", "dec|dez|déc|dic"),
)


def with_formats(texts: "pd.Index[str]", formats: list[str]) -> Seconds:
    """Parses each text by the first format that fits it. The result is NaN where none does."""
    seconds = np.full(len(texts), np.nan)
    for time_format in formats:
        unread = np.isnan(seconds) & (texts != "")
        if unread.any():
            times = pd.to_datetime(texts[unread], format=time_format, errors="coerce", utc=True, cache=False)
            seconds[unread] = np.round((times.tz_localize(None).to_numpy() - EPOCH) / np.timedelta64(1, "s"))
    return np.where(np.abs(seconds) < MAX_S, seconds, np.nan)


def has_consecutive_days(seconds: Seconds) -> bool:
    return 1 in np.diff(np.unique(seconds // DAY_S))


def parse_dates(
    dates: list[str], where: str, given: DateOrder | None, regular: bool
) -> tuple[Seconds, DateOrder | None]:
    """Returns the midnight that starts each date, and the date order if it mattered."""
    words = tuple(map(_as_words, dates))
    certain = _midnights(words, None)
    if np.isfinite(certain).sum() == sum(map(bool, dates)):
        return certain, None
    days = {order: np.fmin(certain, _midnights(words, order)) for order in FORMATS if order}
    order = _date_order(days, np.array(dates, object), where, given, regular)
    return days[order or "day-first"], order


@lru_cache(maxsize=16)  # a feed's many small files hold the same dates
def _midnights(words: tuple[str, ...], order: DateOrder | None) -> Seconds:
    return with_formats(pd.Index(words, dtype="str"), FORMATS[order])


def _as_words(date: str) -> str:
    """Rewrites a date as three words, with any month's name in English: `13. März 2019` becomes `13 mar 2019`."""
    words = re.findall(r"\d+|[a-zà-ÿ]{3,}", re.sub(r"^(\d{4})(\d\d)(\d\d)$", r"\1 \2 \3", date))
    return " ".join(
        word if word.isdigit() else next((names[:3] for names in _MONTHS if re.match(names, word)), word)
        for word in words
    )


def _date_order(
    days: dict[DateOrder, Seconds], dates: np.ndarray, where: str, given: DateOrder | None, regular: bool
) -> DateOrder | None:
    """Takes the given order, or the only one that reads all dates or that makes a series' days consecutive."""
    consecutive = [order for order in days if has_consecutive_days(days[order])]
    exists = ~np.isnan(days["day-first"]) | ~np.isnan(days["month-first"])
    if consecutive == ["year-first"] and ((regular and not given) or not exists.any()):
        return "year-first"
    unreadable = {order: dates[exists & np.isnan(days[order])] for order in days}
    if given and len(unreadable[given]):
        raise InputError(
            f"{where}: {unreadable[given][0]!r} is not {given}, as the settings say. Correct `time_format` or "
            "`date_order`, or give this file a block with its own."
        )
    possible = [order for order in days if order != "year-first" and not len(unreadable[order])]
    doubtful = dates[exists & (days["day-first"] != days["month-first"])]
    if given or not len(doubtful):
        return given
    if not possible:
        raise InputError(
            f"{where} mixes day-first and month-first dates, such as {unreadable['month-first'][0]!r} and "
            f"{unreadable['day-first'][0]!r}. Export it again in one order."
        )
    if len(possible) == 1 or all("." in date for date in doubtful):
        return possible[0]
    if regular and len(likely := [order for order in possible if order in consecutive]) == 1:
        return likely[0]
    raise NeedsSettingError(
        f"{where}: {doubtful[0]!r} could have its day or its month first, and no other row decides.",
        setting='Set date_order = "day-first" or date_order = "month-first".',
        change="Write the dates as 2025-03-31.",
        likely={"date_order": "day-first"},
    )

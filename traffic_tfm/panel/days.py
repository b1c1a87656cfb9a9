"""What kind of day each local date is."""

from collections import Counter
from dataclasses import dataclass
from datetime import date, timedelta
from functools import cache

import holidays
import numpy as np
import pandas as pd

from traffic_tfm.errors import InputError, suggest
from traffic_tfm.panel.day_flags import DAY_FLAGS

WIDE_SHARE = 0.6  # a holiday is widely kept if more than this share of a country's subdivisions keep it


def country_code(given: str) -> str:
    """An ISO 3166 code with an optional subdivision, spelt as the calendars spell it: `DK`, `DE-BE`, `NL-Noord`."""
    code, _, part = given.strip().partition("-")
    code = code.upper()
    try:
        national = holidays.country_holidays(code)
    except NotImplementedError:
        remedy = "Give an ISO 3166 code, such as DK, FR or DE-BE."
        raise InputError(f"There is no holiday calendar for {given!r}. {remedy}") from None
    if not part:
        return code
    for name in (*national.subdivisions, *national.subdivisions_aliases, *national._deprecated_subdivisions):
        if name.casefold() == part.casefold():
            return f"{code}-{name}"
    choices = [code, *(f"{code}-{name}" for name in national.subdivisions)]
    raise InputError(f"There is no holiday calendar for {given!r}. {suggest(f'{code}-{part}', choices)}")


def public_holidays(country: str, category: str = holidays.PUBLIC) -> holidays.HolidayBase:
    code, _, subdivision = country_code(country).partition("-")
    return holidays.country_holidays(code, subdiv=subdivision or None, categories=(category,))


@cache
def widely_kept(country: str, year: int) -> frozenset[date]:
    """The holidays that most of a country's subdivisions keep. Empty where `country` names one subdivision.

    The national calendars of Britain and Switzerland, among others, lack days such as Easter Monday.
    """
    calendar = public_holidays(country)
    parts = () if calendar.subdiv else calendar.subdivisions
    keeping = Counter(day for part in parts for day in holidays.country_holidays(calendar.country, part, year))
    return frozenset(day for day, count in keeping.items() if count > WIDE_SHARE * len(parts))


def school_holidays(country: str | None) -> holidays.HolidayBase | None:
    if country and holidays.SCHOOL in public_holidays(country).supported_categories:
        return public_holidays(country, holidays.SCHOOL)
    return None


@dataclass(frozen=True)
class Calendar:
    country: str | None
    special_days: pd.DataFrame  # date, kind
    with_holidays: bool = True

    def describe(self, first: date, last: date) -> pd.DataFrame:
        """By date: DAY_FLAGS, and `kind` (0 working, 1 like a Saturday, 2 like a Sunday)."""
        days = pd.Index([first + timedelta(n) for n in range(-7, (last - first).days + 2)])
        public = public_holidays(self.country) if self.country else None
        school = school_holidays(self.country)

        def marked(kind: str, calendar: holidays.HolidayBase | None = None) -> "pd.Series[bool]":
            listed = days.isin(self.special_days["date"][self.special_days["kind"] == kind])
            return pd.Series(listed | np.array([calendar is not None and day in calendar for day in days]), days)

        working = marked("working")
        regional = np.array([bool(self.country and day in widely_kept(self.country, day.year)) for day in days])
        holiday = (marked("holiday", public) | regional) & ~working & self.with_holidays
        usual_weekend = [public.is_weekend(day) if public is not None else day.weekday() >= 5 for day in days]
        weekend = pd.Series(usual_weekend, days)
        # China, among others, makes up for holidays by working on some weekends.
        is_worked = working | np.array([public is not None and day in public.weekend_workdays for day in days])
        rest = holiday | (weekend & ~is_worked)
        rest_before, rest_after = rest.shift(1, fill_value=False), rest.shift(-1, fill_value=False)
        flags = {
            "holiday": holiday,
            "holiday_tomorrow": holiday.shift(-1, fill_value=False),
            "holiday_yesterday": holiday.shift(1, fill_value=False),
            "holiday_a_week_ago": holiday.shift(7, fill_value=False),
            "rest_day": rest,
            "bridge_day": ~rest & rest_before & rest_after,
            "year_end": [(day.month, day.day) >= (12, 24) for day in days],
            "school_holiday": marked("school", school),
            "special_day": marked("special"),
            "calendar_available": public is not None or len(self.special_days) > 0,
        }
        opens_weekend = weekend & weekend.shift(-1, fill_value=False) & ~holiday
        kind = np.where(rest, np.where(opens_weekend, 1, 2), 0)
        described = pd.DataFrame(flags, days)[list(DAY_FLAGS)].assign(kind=kind)
        return described.iloc[7:-1]  # the days around the range were needed only for the shifts

"""What kind of day each local date is."""

from dataclasses import dataclass
from datetime import date, timedelta

import holidays
import numpy as np
import pandas as pd

from traffic_tfm.errors import InputError, suggest
from traffic_tfm.panel.day_flags import DAY_FLAGS


def public_holidays(country: str, category: str = holidays.PUBLIC) -> holidays.HolidayBase:
    """`country` is an ISO 3166 code with an optional subdivision: `DK`, `DE-BE`."""
    code, _, subdivision = country.upper().partition("-")
    try:
        return holidays.country_holidays(code, subdiv=subdivision or None, categories=(category,))
    except NotImplementedError:
        choices = [f"{code}-{part}" for part in holidays.list_supported_countries().get(code, [])]
        remedy = suggest(country.upper(), choices) if choices else "Give an ISO 3166 code, such as DK, FR or DE-BE."
        raise InputError(f"There is no holiday calendar for {country!r}. {remedy}") from None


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
        public, school = public_holidays(self.country) if self.country else None, school_holidays(self.country)

        def marked(kind: str, calendar: holidays.HolidayBase | None = None) -> "pd.Series[bool]":
            own = days.isin(self.special_days["date"][self.special_days["kind"] == kind])
            return pd.Series(own | np.array([calendar is not None and day in calendar for day in days]), days)

        working = marked("working")
        holiday = marked("holiday", public) & ~working & self.with_holidays
        usual_weekend = [public.is_weekend(day) if public is not None else day.weekday() >= 5 for day in days]
        weekend = pd.Series(usual_weekend, days)
        # China, among others, makes up for holidays by working on some weekends.
        works = working | np.array([public is not None and day in public.weekend_workdays for day in days])
        rest = holiday | (weekend & ~works)
        before, after = rest.shift(1, fill_value=False), rest.shift(-1, fill_value=False)
        flags = {
            "holiday": holiday,
            "holiday_tomorrow": holiday.shift(-1, fill_value=False),
            "holiday_yesterday": holiday.shift(1, fill_value=False),
            "holiday_a_week_ago": holiday.shift(7, fill_value=False),
            "rest_day": rest,
            "bridge_day": ~rest & before & after,
            "year_end": [(day.month, day.day) >= (12, 24) for day in days],
            "school_holiday": marked("school", school),
            "special_day": marked("special"),
            "calendar_available": public is not None or len(self.special_days) > 0,
        }
        opens_weekend = weekend & weekend.shift(-1, fill_value=False) & ~holiday
        described = pd.DataFrame(flags, days)[list(DAY_FLAGS)].assign(kind=np.where(rest, 2 - opens_weekend, 0))
        return described.iloc[7:-1]

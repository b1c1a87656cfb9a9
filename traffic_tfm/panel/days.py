"""What kind of day each local date is."""

from collections import Counter
from dataclasses import dataclass
from datetime import date, timedelta
from functools import cache, lru_cache

import holidays
import numpy as np
import pandas as pd

from traffic_tfm.errors import InputError, suggest
from traffic_tfm.panel.day_flags import LIKE_SATURDAY, LIKE_SUNDAY, WORKING

WIDE_SHARE = 0.6  # a holiday is widely kept if more than this share of a country's subdivisions keep it
MARGIN_DAYS = 14  # the days around a range that decide what its own days are
EVES = {(12, 24): "Christmas Eve", (12, 31): "New Year's Eve"}
# These differ from the days around them even where no calendar makes them holidays.
FEASTS = {(12, 25): "25 December", (12, 26): "26 December", (1, 1): "1 January"}


@lru_cache(256)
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
    return holidays.country_holidays(code, subdiv=subdivision or None, categories=(category,), language="en_US")


@cache
def widely_kept(country: str, year: int) -> dict[date, str]:
    """The holidays that most of a country's subdivisions keep. Empty where `country` names one subdivision.

    The national calendars of Britain and Switzerland, among others, lack days such as Easter Monday.
    """
    calendar = public_holidays(country)
    parts = () if calendar.subdiv else calendar.subdivisions
    kept = [holidays.country_holidays(calendar.country, part, year, language="en_US") for part in parts]
    keeping = Counter(day for days in kept for day in days)
    return {day: name for days in kept for day, name in days.items() if keeping[day] > WIDE_SHARE * len(parts)}


def school_holidays(country: str | None) -> holidays.HolidayBase | None:
    if country and holidays.SCHOOL in public_holidays(country).supported_categories:
        return public_holidays(country, holidays.SCHOOL)
    return None


@dataclass(frozen=True)
class Calendar:
    country: str | None
    special_days: pd.DataFrame  # date, kind, name
    with_occasions: bool = True  # without them, every day is an ordinary one

    def describe(self, first: date, last: date) -> pd.DataFrame:
        """By date: the DAY_FLAGS that a calendar decides, the `kind` of day, and the `name` of an occasion.

        `off_work` is a guess at how far an occasion lies from a working day (0) towards the weekend (1).
        """
        days = pd.Index([first + timedelta(n) for n in range(-MARGIN_DAYS, (last - first).days + 1 + MARGIN_DAYS)])
        public = public_holidays(self.country) if self.country else None
        school = school_holidays(self.country)
        working = self._listed("working", days) != ""
        holiday_names = self._holiday_names(days, public).mask(working | (not self.with_occasions), "")
        holiday = holiday_names != ""
        usual_weekend = [public.is_weekend(day) if public is not None else day.weekday() >= 5 for day in days]
        weekend = pd.Series(usual_weekend, days)
        # China, among others, makes up for holidays by working on some weekends.
        is_worked = working | np.array([public is not None and day in public.weekend_workdays for day in days])
        rest = holiday | (weekend & ~is_worked)
        opens_weekend = weekend & weekend.shift(-1, fill_value=False) & ~holiday
        special_names = self._listed("special", days)
        occasions = pd.DataFrame({"name": "", "off_work": 0.0}, days)
        if self.with_occasions:
            occasions = _occasions(holiday_names, special_names, rest, public)
        is_occasion = occasions["name"] != ""
        is_school_holiday = np.array([school is not None and day in school for day in days])
        described = occasions.assign(
            holiday=holiday,
            holiday_tomorrow=holiday.shift(-1, fill_value=False) & ~is_occasion,
            holiday_yesterday=holiday.shift(1, fill_value=False) & ~is_occasion,
            rest_day=rest,
            school_holiday=(self._listed("school", days) != "") | is_school_holiday,
            special_day=(special_names != "") & self.with_occasions,
            calendar_available=public is not None or len(self.special_days) > 0,
            occasion=is_occasion,
            kind=np.where(rest, np.where(opens_weekend, LIKE_SATURDAY, LIKE_SUNDAY), WORKING),
        )
        return described.iloc[MARGIN_DAYS:-MARGIN_DAYS]

    def _listed(self, kind: str, days: "pd.Index[date]") -> "pd.Series[str]":
        """The name of each day that the user's calendars give this kind. It is empty for the other days."""
        listed = self.special_days[self.special_days["kind"] == kind].drop_duplicates("date").set_index("date")
        names = listed["name"].astype("str").fillna("").replace("", f"unnamed {kind}")
        return names.reindex(days).fillna("")

    def _holiday_names(self, days: "pd.Index[date]", public: holidays.HolidayBase | None) -> "pd.Series[str]":
        listed = self._listed("holiday", days)
        if not self.country or public is None:
            return listed
        names = [public.get(day) or widely_kept(self.country, day.year).get(day, "") for day in days]
        built_in = pd.Series(names, days, "str").str.replace(r" \(estimated\)|, estimated| from [\d/]+", "", regex=True)
        return built_in.mask(built_in == "", listed)


def _occasions(
    holiday_names: "pd.Series[str]",
    special_names: "pd.Series[str]",
    rest: "pd.Series[bool]",
    public: holidays.HolidayBase | None,
) -> pd.DataFrame:
    """By date: `name` and `off_work`. Days of the same name and kind are each other's like."""
    days = rest.index
    holiday = holiday_names != ""
    has_christmas = public is not None and date(days[0].year, 12, 25) in public
    has_year_end = public is None or has_christmas or date(days[0].year, 1, 1) in public
    year_end = pd.Series([_year_end_name(day, has_christmas) if has_year_end else "" for day in days], days, "str")
    is_eve = year_end.isin(EVES.values()) & has_christmas
    is_off = rest | is_eve
    is_bridge = ~is_off & is_off.shift(1, fill_value=False) & is_off.shift(-1, fill_value=False)

    name = _numbered(special_names).mask(holiday, _numbered(holiday_names))
    extensions = _extensions(holiday_names, rest)
    name = name.mask(holiday & (extensions != ""), extensions)
    name = name.mask(name == "", year_end)
    name = name.mask(name == "", extensions)
    name = name.mask((name == "") & is_bridge, "bridge day")
    is_half_off = is_bridge | ((year_end != "") & has_christmas)
    return pd.DataFrame({"name": name, "off_work": np.select([rest, is_eve, is_half_off], [0.0, 1.0, 0.5])}, days)


def _extensions(holiday_names: "pd.Series[str]", rest: "pd.Series[bool]") -> "pd.Series[str]":
    """Names the days that prolong a festival after it, such as `Good Friday +1`. It is empty for other days.

    They are the days off in lieu, which move from year to year, and a weekend that more holidays follow.
    """
    is_holiday = holiday_names != ""
    is_festival = is_holiday & ~holiday_names.str.contains(r"\((?:observed|substituted)")
    stretch = (~rest).cumsum()  # one number for each run of days of rest
    festival = holiday_names.where(is_festival).groupby(stretch).ffill()
    days_since = is_festival.groupby(is_festival.cumsum()).cumcount()
    holiday_follows = is_holiday[::-1].groupby(stretch).cummax()[::-1]
    is_extension = festival.notna() & ~is_festival & holiday_follows
    return (festival + " +" + days_since.astype("str")).where(is_extension, "")


def _numbered(names: "pd.Series[str]") -> "pd.Series[str]":
    """Tells apart the days of a festival that all have one name."""
    place = names.groupby((names != names.shift()).cumsum()).cumcount()
    return names.mask((names != "") & (place > 0), names + ", day " + (place + 1).astype("str"))


def _year_end_name(day: date, has_christmas: bool) -> str:
    if name := (EVES | FEASTS).get((day.month, day.day)):
        return name
    if (day.month, day.day) > (12, 24):
        return "between the years"
    is_in_week_of_2_january = day.month == 1 and day.day - day.weekday() <= 2
    return "first week of the year" if has_christmas and is_in_week_of_2_january else ""

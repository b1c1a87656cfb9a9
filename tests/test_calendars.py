from datetime import date

import pytest

from tests.making import make_panel, noise, readings
from traffic_tfm import InputError
from traffic_tfm.panel.days import Calendar
from traffic_tfm.tidy import SPECIAL_DAYS, empty


def days_with(flag, country, first, last, special=None):
    days = Calendar(country, empty(SPECIAL_DAYS) if special is None else special).describe(
        date.fromisoformat(first), date.fromisoformat(last)
    )
    return [day.day for day in days.index[days[flag].astype(bool)]]


@pytest.mark.parametrize(
    ("flag", "country", "first", "last", "expected"),
    [
        ("holiday", "DE-BE", "2019-03-01", "2019-03-31", [8]),
        ("holiday", "DE-BY", "2019-03-01", "2019-03-31", []),
        ("holiday", "GB", "2024-03-25", "2024-04-05", [29, 1]),  # Easter Monday is not kept in Scotland
        ("holiday", "GB-SCT", "2024-03-25", "2024-04-05", [29]),
        ("holiday", "CH", "2024-03-25", "2024-04-05", [29, 1]),
        ("holiday", "DE", "2024-05-27", "2024-06-02", []),  # few states keep Corpus Christi
        ("holiday", "NL-Noord", "2024-04-22", "2024-04-28", [27]),
        ("holiday", "nl-noord", "2024-04-22", "2024-04-28", [27]),
        ("occasion", "DE-BE", "2019-05-27", "2019-06-02", [30, 31]),  # Ascension and its bridge day
        ("occasion", None, "2019-12-20", "2020-01-07", [*range(24, 32), 1]),
        ("occasion", "DE-BE", "2019-12-20", "2020-01-07", [*range(23, 32), 1, 2, 3, 4, 5]),
        ("occasion", "SA", "2019-12-20", "2020-01-07", []),
        ("school_holiday", "DE-BE", "2019-10-05", "2019-10-09", [7, 8, 9]),
        ("rest_day", "CN", "2019-10-11", "2019-10-14", [13]),  # Saturday the 12th made up for the Golden Week
        ("rest_day", "SA", "2019-10-07", "2019-10-13", [11, 12]),
    ],
)
def test_kinds_of_day(flag, country, first, last, expected):
    assert days_with(flag, country, first, last) == expected


def test_a_holiday_covers_the_whole_local_day():
    panel = make_panel(noise(72, 1), "2019-10-02T00:00Z", country="DE")
    steps = panel.flag("holiday").nonzero()[:, 0]
    assert (panel.time(int(steps[0])).isoformat(), len(steps)) == ("2019-10-02T22:00:00+00:00", 24)


@pytest.mark.parametrize(("country", "words"), [("DE-BER", "DE-BE"), ("XX", "no holiday calendar")])
def test_an_unknown_country_gets_a_message(country, words):
    with pytest.raises(InputError, match=words):
        days_with("holiday", country, "2019-01-01", "2019-01-02")


def up_to(stop, start=0):
    return ",".join(map(str, range(start, stop)))


def event(*lines):
    return "\n".join(["BEGIN:VCALENDAR", "BEGIN:VEVENT", "SUMMARY:Fête", *lines, "END:VEVENT", "END:VCALENDAR"])


@pytest.mark.parametrize(
    ("name", "content", "settings", "expected"),
    [
        ("c.ics", event("DTSTART;VALUE=DATE:20240514", "DTEND;VALUE=DATE:20240514"), "", [14]),
        ("c.ics", event("DTSTART;VALUE=DATE:20240514", "DTEND;VALUE=DATE:20240516"), "", [14, 15]),
        ("c.ics", event("DTSTART;VALUE=DATE:20240514 ").replace("\n", "\r"), "", [14]),
        ("c.ics", event("DTSTART:20240513T223000Z", "DURATION:PT1H"), "", [14]),
        ("c.ics", event("DTSTART;VALUE=DATE:20200514", "RRULE:FREQ=YEARLY"), "", [14]),
        ("c.csv", "Date;End\n13/05/2024;15/05/2024\n02/05/2024;", "", [2, 13, 14, 15]),
        ("c.csv", "date,zone_a\n2024-05-13,False\n2024-05-14,True", 'when = "zone_a"', [14]),
        (
            "c.csv",
            "t,holiday\n2024-05-14 00:00,Fair\n2024-05-14 01:00,None\n2024-05-15 00:00,None",
            'date = "t"\nwhen = "holiday"',
            [14],
        ),
    ],
)
def test_the_users_own_special_days(project_of, name, content, settings, expected):
    project = project_of(
        {"obs.csv": readings(days=1), name: content},
        more=f'[[calendars]]\npaths = "{name}"\nkind = "special"\n{settings}',
    )
    project.ingest()
    assert (
        days_with("special_day", None, "2024-05-01", "2024-05-31", project.workspace.store.special_days.read())
        == expected
    )


def test_a_column_that_marks_every_day_as_a_holiday_stops(project_of):
    rows = readings(days=20).assign(day="Regular")
    with pytest.raises(InputError, match="mostly with 'Regular'"):
        project_of({"obs.csv": rows}, more='[[calendars]]\npaths = "obs.csv"\ndate = "time"\nwhen = "day"').ingest()


@pytest.mark.parametrize(
    ("start", "rule", "words"),
    [
        ("20240514", "FREQ=DAILY;INTERVAL=0", "INTERVAL below 1"),
        ("20240514", "FREQ=WEEKLY;INTERVAL=-1", "INTERVAL below 1"),
        ("20240514", f"FREQ=DAILY;BYHOUR={up_to(24)};BYMINUTE={up_to(60)};BYSECOND={up_to(60)}", "more often"),
        ("20240514", "FREQ=DAILY;BYMONTH=2;BYMONTHDAY=30", "never comes"),
        ("20240514", "FREQ=DAILY;INTERVAL=7;BYDAY=MO", "never comes"),  # it starts on a Tuesday
        ("20240514", f"FREQ=DAILY;BYSETPOS={up_to(300, 2)}", "BYSETPOS"),
        ("10000101", "FREQ=DAILY", "more than 200,000 events"),
    ],
)
def test_a_rule_without_bound_is_refused_by_its_events_name(project_of, start, rule, words):
    files = {"obs.csv": readings(days=1), "c.ics": event(f"DTSTART;VALUE=DATE:{start}", f"RRULE:{rule}")}
    with pytest.raises(InputError, match=f"c.ics: Fête .*{words}"):
        project_of(files, more='[[calendars]]\npaths = "c.ics"').ingest()

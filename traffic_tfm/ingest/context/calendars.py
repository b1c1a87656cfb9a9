"""Reads the user's own special days from iCalendar files and tables."""

import math
from collections.abc import Sequence
from datetime import date, datetime, time, timedelta
from itertools import islice, takewhile
from pathlib import Path
from typing import Any, cast, get_args
from zoneinfo import ZoneInfo

import icalendar
import pandas as pd
from dateutil.rrule import rrule, rrulestr

from traffic_tfm import clock
from traffic_tfm.config import CalendarSource, DayKind
from traffic_tfm.errors import InputError, suggest
from traffic_tfm.ingest.formats import cells, files
from traffic_tfm.ingest.formats.opening import open_tables
from traffic_tfm.ingest.formats.tables import Table
from traffic_tfm.ingest.formats.time_columns import parse_instants

CALENDARS = files.TABLES | {".ics"}
KINDS = get_args(DayKind)
FALSE_TEXTS = [
    *cells.BLANKS,
    "0",
    "0.0",
    "false",
    "no",
    "n",
    "f",
    "falsch",
    "faux",
    "nein",
    "non",
    "no holiday",
    "non-holiday",
]
MAX_DAYS = 200_000
MAX_POSITIONS = 31  # in a rule's BYSETPOS, each of which is tried for every day

Period = tuple[date, date, str, str]  # first day, last day, kind, name


def read_special_days(paths: Sequence[Path | Table], source: CalendarSource, zone: str) -> pd.DataFrame:
    """Returns `date`, `kind` and `name` for each day. A day named on any of its rows is special as a whole."""
    periods: list[Period] = []
    for path in paths:
        if isinstance(path, Path) and files.suffix(path.name) == ".ics":
            with files.reading(path):
                periods += _from_icalendar(path, source.kind, zone)
        else:
            tables = open_tables(path, source, [source.date])
            periods += [period for table in tables for period in _from_table(table, source, zone)]
    if sum((last - first).days + 1 for first, last, _, _ in periods) > MAX_DAYS:
        raise InputError(f"{paths[0]} marks more than {MAX_DAYS:,} days. Check its end dates.")
    days = [
        (first + timedelta(n), kind, name)
        for first, last, kind, name in periods
        for n in range(max((last - first).days, 0) + 1)
    ]
    return pd.DataFrame(days, columns=["date", "kind", "name"]).drop_duplicates(["date", "kind"])


def _from_table(table: Table, source: CalendarSource, zone: str) -> list[Period]:
    first = table.column(source.date, "date")
    last = table.optional(source.end, "end")
    name = table.optional(source.name, "name")
    when = table.optional(source.when, "when")
    kind = table.find("kind")
    frame = table.distinct([first, last, name, when, kind])
    # All rows are read before any is left out, since they decide the date order together.
    starts, ends = parse_instants(frame, [first, last], source.timezone or zone, table.label, source.date_order)
    ends = ends.where(ends.notna(), starts)
    rows = pd.DataFrame({"first": starts.tz_convert(zone).date, "last": ends.tz_convert(zone).date}, frame.index)
    rows["kind"] = cells.text(frame, [kind]).str.lower().replace("", source.kind) if kind else source.kind
    rows["name"] = cells.text(frame, [name]) if name else ""
    if when:
        marks = cells.text(frame, [when])
        marked = ~marks.str.lower().isin([*FALSE_TEXTS, *map(str.lower, source.missing)])
        days = rows["first"].dropna()
        marks_most_days = rows["first"][marked].nunique() > max(days.nunique() / 2, 10)
        # A list of holidays marks all its rows too, but lists few of the days that it spans.
        if source.kind == "holiday" and marks_most_days and days.nunique() > (days.max() - days.min()).days / 2:
            raise InputError(
                f"{table.label}: column {when!r} marks most days as holidays, mostly with {marks[marked].mode()[0]!r}. "
                "List that text under `missing`, or change `when`."
            )
        rows = rows[marked]
    for row, text in rows["kind"].drop_duplicates().items():
        if text not in KINDS:
            raise InputError(f"{table.label}, row {row}: {text!r} is not a kind of day. {suggest(text, KINDS)}")
    return list(rows.dropna().drop_duplicates().itertuples(index=False, name=None))


def _from_icalendar(path: Path, kind: str, zone: str) -> list[Period]:
    def local(moment: Any) -> datetime:
        if not isinstance(moment, datetime):
            return datetime.combine(moment, time())
        return moment.astimezone(ZoneInfo(zone)).replace(tzinfo=None) if moment.tzinfo else moment

    with files.members(path)[0].open() as stream:
        lines = stream.read().decode("utf-8-sig").splitlines()
    calendar = icalendar.Calendar.from_ical("\n".join(map(str.rstrip, lines)))
    periods: list[Period] = []
    for event in calendar.walk("VEVENT"):
        if event.get("STATUS") == "CANCELLED":
            continue
        start = local(event.decoded("DTSTART"))
        length = local(event.decoded("DTEND")) - start if "DTEND" in event else event.decoded("DURATION", timedelta())
        starts = [start]
        if rule := event.get("RRULE"):
            repeats = _repeats(rule, start, MAX_DAYS - len(periods), f"{path}: {event.get('SUMMARY')}")
            skipped = {local(moment).date() for moment, _ in event.exdates}  # type: ignore[attr-defined]
            starts = [repeat for repeat in repeats if repeat.date() not in skipped]
        # The end is exclusive, though some publishers make it equal to the start.
        length = max(length - timedelta(seconds=1), timedelta())
        periods += [(first.date(), (first + length).date(), kind, str(event.get("SUMMARY", ""))) for first in starts]
    return periods


def _repeats(rule: Any, start: datetime, limit: int, label: str) -> list[datetime]:
    """The starts of an event until ten years from now. A rule that would take long to expand is an InputError."""
    times_a_day = math.prod(len(rule.get(part, [0])) for part in ("BYHOUR", "BYMINUTE", "BYSECOND"))
    if rule["FREQ"][0] not in ("YEARLY", "MONTHLY", "WEEKLY", "DAILY") or times_a_day > 24:
        raise InputError(f"{label} repeats more often than daily. Remove it.")
    if rule.get("INTERVAL", [1])[0] < 1:
        raise InputError(f"{label} repeats at an INTERVAL below 1. Correct it.")
    if len(rule.get("BYSETPOS", [])) > MAX_POSITIONS:
        raise InputError(f"{label} has more than {MAX_POSITIONS} values in BYSETPOS. Correct it.")
    repeats = cast(rrule, rrulestr(rule.to_ical().decode(), dtstart=start, ignoretz=True))
    # dateutil searches for a first date until the year 9999. The calendar repeats every 400 years, so start late.
    late_start = start.replace(year=start.year + max(9900 - start.year, 0) // 400 * 400)
    if not any(repeats.replace(dtstart=late_start, count=1, until=None)):
        raise InputError(f"{label} repeats on a date that never comes. Correct it.")
    until = datetime(clock.now().year + 10, 1, 1)
    starts = list(islice(takewhile(lambda repeat: repeat <= until, repeats), max(limit, 0) + 1))
    if len(starts) > limit:
        raise InputError(f"{label} brings the file to more than {MAX_DAYS:,} events. Give its rule an end.")
    return starts

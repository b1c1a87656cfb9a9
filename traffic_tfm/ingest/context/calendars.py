"""The user's own special days, from iCalendar files or tables."""

from collections.abc import Sequence
from datetime import date, datetime, time, timedelta
from pathlib import Path
from typing import Any, get_args
from zoneinfo import ZoneInfo

import icalendar
import pandas as pd
from dateutil.rrule import rrulestr

from traffic_tfm import clock
from traffic_tfm.config import CalendarSource, DayKind
from traffic_tfm.errors import InputError, suggest
from traffic_tfm.ingest.formats import cells, files
from traffic_tfm.ingest.formats.opening import open_tables
from traffic_tfm.ingest.formats.tables import Table
from traffic_tfm.ingest.formats.time_columns import parse_instants

CALENDARS = files.TABLES | {".ics"}
KINDS = get_args(DayKind)
NO = [*cells.BLANKS, "0", "0.0", "false", "no", "n", "f", "falsch", "faux", "nein", "non", "no holiday", "non-holiday"]
MAX_DAYS = 200_000

Period = tuple[date, date, str, str]  # first day, last day, kind, name


def read_special_days(paths: Sequence[Path | Table], source: CalendarSource, zone: str) -> pd.DataFrame:
    """date, kind, name. A day named on any of its rows is special as a whole."""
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
    first, last = table.column(source.date, "date"), table.optional(source.end, "end")
    name, when, kind = table.optional(source.name, "name"), table.optional(source.when, "when"), table.find("kind")
    frame = table.distinct([first, last, name, when, kind])
    # All rows are read before any is left out, since they decide the date order together.
    starts, ends = parse_instants(frame, [first, last], source.timezone or zone, table.label, source.date_order)
    rows = pd.DataFrame(
        {"first": starts.tz_convert(zone), "last": ends.where(ends.notna(), starts).tz_convert(zone)}, frame.index
    )
    rows["kind"] = cells.text(frame, [kind]).str.lower().replace("", source.kind) if kind else source.kind
    rows["name"] = cells.text(frame, [name]) if name else ""
    if when:
        marks, days = cells.text(frame, [when]), rows["first"].dt.date
        marked = ~marks.str.lower().isin([*NO, *map(str.lower, source.missing)])
        if (
            source.kind == "holiday"
            and days[marked].nunique() > max(days.nunique() / 2, 10)
            and days.nunique() > (days.dropna().max() - days.dropna().min()).days / 2
        ):
            raise InputError(
                f"{table.label}: column {when!r} marks most days as holidays, mostly with {marks[marked].mode()[0]!r}. "
                "List that text under `missing`, or change `when`."
            )
        rows = rows[marked]
    if len(wrong := rows["kind"][~rows["kind"].isin(KINDS)]):
        row, unknown = wrong.index[0], wrong.iloc[0]
        raise InputError(f"{table.label}, row {row}: {unknown!r} is not a kind of day. {suggest(unknown, KINDS)}")
    return list({(a.date(), b.date(), k, n): None for a, b, k, n in rows.dropna().itertuples(index=False)})


def _from_icalendar(path: Path, kind: str, zone: str) -> list[Period]:
    def local(moment: Any) -> datetime:
        if not isinstance(moment, datetime):
            return datetime.combine(moment, time())
        return moment.astimezone(ZoneInfo(zone)).replace(tzinfo=None) if moment.tzinfo else moment

    with files.members(path)[0].open() as stream:
        lines = stream.read().decode("utf-8-sig").splitlines()
    calendar = icalendar.Calendar.from_ical("\n".join(map(str.rstrip, lines)))
    periods = []
    for event in calendar.walk("VEVENT"):
        if event.get("STATUS") == "CANCELLED":
            continue
        start = local(event.decoded("DTSTART"))
        length = local(event.decoded("DTEND")) - start if "DTEND" in event else event.decoded("DURATION", timedelta())
        starts = [start]
        if rule := event.get("RRULE"):
            if rule["FREQ"][0] not in ("YEARLY", "MONTHLY", "WEEKLY", "DAILY"):
                raise InputError(f"{path}: {event.get('SUMMARY')} repeats more often than daily. Remove it.")
            repeats = rrulestr(rule.to_ical().decode(), dtstart=start, ignoretz=True)
            skipped = {local(moment).date() for moment, _ in event.exdates}  # type: ignore[attr-defined]
            starts = [
                s
                for s in repeats.between(start, datetime(clock.now().year + 10, 1, 1), inc=True)
                if s.date() not in skipped
            ]
        # The end is exclusive, though some publishers make it equal to the start.
        last = max(length - timedelta(seconds=1), timedelta())
        periods += [(s.date(), (s + last).date(), kind, str(event.get("SUMMARY", ""))) for s in starts]
    return periods

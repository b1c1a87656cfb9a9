"""Joins the columns that together give a time into one text, or one moment, for each row."""

import re
from collections.abc import Sequence

import numpy as np
import pandas as pd

from traffic_tfm.config import DateOrder
from traffic_tfm.errors import InputError, some
from traffic_tfm.ingest.formats import cells
from traffic_tfm.ingest.formats.times import parse_stamps
from traffic_tfm.instants import as_times, to_utc
from traffic_tfm.task import HOUR_S

_RANGE = (
    r"^(\d{1,2}(?:[:.]?\d{2})?(?::00)?\s*(?:[ap]m)?)\s*(?:-|–|_|to|"  # noqa: RUF001
    r"bis)\s*\d{1,2}(?:[:.]?\d{2})?(?::\d{2})?\s*(?:[ap]m|h|uhr)?$"
)


def stamp_texts(frame: pd.DataFrame, columns: list[str]) -> cells.Coded:
    """Makes each row's stamp from one column, from date and clock, or from year, month, day, hour and minute."""
    if len(columns) == 1:
        return cells.factorize(frame[columns[0]])
    codes, texts = cells.joined(frame, columns, "\n")
    rows = [text.split("\n") for text in texts]
    rows = [["-".join(row[:3]), *row[3:]] if re.fullmatch(r"\d{4}", row[0]) and len(row) >= 3 else row for row in rows]
    # Beside 100, 115 and 130, a clock of 15 is a quarter past midnight.
    numbers = {int(row[1]) for row in rows if len(row) == 2 and row[1].isdecimal()}
    highest = max(numbers, default=0)
    is_hhmm = highest >= 1000 or (highest > 24 and all(number % 5 == 0 for number in numbers))
    return cells.Coded(codes, pd.Index([_assemble(row, is_hhmm) if row[0] else "" for row in rows], dtype="str"))


def _assemble(parts: list[str], is_hhmm: bool) -> str:
    """Joins a date and what follows it: a clock, or an hour and a minute, and perhaps AM or PM."""
    date = date_text(parts[0])
    clock = parts[1:]
    if not clock:
        return date
    if not clock[0]:
        return f"{date} (no time)"
    am_or_pm = clock.pop() if clock[-1][:1].isalpha() and len(clock) > 1 else ""
    if len(clock) == 2:
        return f"{date} {clock[0]}:{clock[1]:0>2} {am_or_pm}".strip()
    return f"{date} {clock[0].zfill(4) if is_hhmm else clock_text(clock[0])} {am_or_pm}".strip()


def date_text(text: str) -> str:
    """Removes the midnight that exports add to a date."""
    return re.sub(r"[T ]+(00?:00(:00(\.0+)?)?|12:00(:00)? AM)(Z|\+00(:00)?)?$", "", text)


def clock_text(text: str) -> str:
    """Reduces a range such as `08:00-09:00` to its start, and removes Excel's dummy date from a clock."""
    text = re.sub(r"^(1899-12-3[01]|1900-01-00|1970-01-01)[T ]", "", text.strip())
    return re.sub(_RANGE, r"\1", text.lower().replace("1900-01-01 00", "24"))


def instant_texts(frame: pd.DataFrame, column: str | list[str] | None) -> "pd.Series[str]":
    """Returns each row's time as text. A list of columns is a date and a clock, and the clock may be blank."""
    if not column:
        return pd.Series("", frame.index, "str")
    codes, texts = stamp_texts(frame, [column] if isinstance(column, str) else column)
    means_no_end = texts.str.contains(r"(?:^|[-/. ])9999(?:$|[-/. ])")
    return pd.Series(texts.str.removesuffix(" (no time)").where(~means_no_end, "")[codes], frame.index)


def parse_instants(
    frame: pd.DataFrame,
    columns: Sequence[str | list[str] | None],
    zone: str,
    where: str,
    date_order: DateOrder | None = None,
    time_format: str | None = None,
) -> list[pd.DatetimeIndex]:
    """Reads columns of single moments, such as the start and end of roadworks, all in one date order.

    Blanks, the year 9999 and a column that is None give NaT. Anything unreadable raises InputError.
    """
    codes, texts = cells.factorize(pd.concat([instant_texts(frame, column) for column in columns]))
    stamps = parse_stamps(texts, zone, where, date_order, time_format, regular=False)
    wrong = (np.isnan(stamps.wall) & ~texts.str.lower().isin(cells.BLANKS))[codes]
    if wrong.any():
        column, row = divmod(int(wrong.argmax()), len(frame))
        raise InputError(
            f"{where}, row {frame.index[row]}, column {some(np.atleast_1d(columns[column] or ''))!r}: "
            f"{texts[codes[wrong.argmax()]]!r} is not a time. Write it as 2025-03-31 08:00, or leave it blank."
        )
    instants = to_utc(stamps.wall, stamps.offset, zone)[0]
    after_skipped_hour = to_utc(stamps.wall + HOUR_S, stamps.offset, zone)[0]
    seconds = np.where(np.isnan(instants), after_skipped_hour, instants)[codes]
    return [as_times(part) for part in np.split(seconds, len(columns))]

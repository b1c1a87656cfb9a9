"""The columns of a table that together give a time, as one text or one moment for each row."""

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


def stamp_texts(frame: pd.DataFrame, columns: list[str]) -> tuple[cells.Codes, "pd.Index[str]"]:
    """One stamp from one column, from date and clock, or from year, month, day, hour and minute."""
    if len(columns) == 1:
        return cells.factorize(frame[columns[0]])
    codes, texts = cells.joined(frame, columns, "\n")
    rows = [text.split("\n") for text in texts]
    rows = [["-".join(row[:3]), *row[3:]] if re.fullmatch(r"\d{4}", row[0]) and len(row) >= 3 else row for row in rows]
    # Beside 100, 115 and 130, a clock of 15 is a quarter past midnight.
    numbers = {int(row[1]) for row in rows if len(row) == 2 and row[1].isdecimal()}
    highest = max(numbers, default=0)
    is_hhmm = highest >= 1000 or (highest > 24 and all(number % 5 == 0 for number in numbers))
    return codes, pd.Index([_assemble(row, is_hhmm) if row[0] else "" for row in rows], dtype="str")


def _assemble(parts: list[str], is_hhmm: bool) -> str:
    date, *clock = date_text(parts[0]), *parts[1:]
    if not clock:
        return date
    if not clock[0]:
        return f"{date} (no time)"
    half = clock.pop() if clock[-1][:1].isalpha() and len(clock) > 1 else ""
    hhmm = clock[0].zfill(4) if is_hhmm else clock_text(clock[0])
    return f"{date} {f'{clock[0]}:{clock[1]:0>2}' if len(clock) == 2 else hhmm} {half}"


def date_text(text: str) -> str:
    """A date without the midnight that exports add to it."""
    return re.sub(r"[T ]+(00?:00(:00(\.0+)?)?|12:00(:00)? AM)(Z|\+00(:00)?)?$", "", text)


def clock_text(text: str) -> str:
    """The start of a range such as `08:00-09:00`, and a clock without Excel's dummy date."""
    text = re.sub(r"^(1899-12-3[01]|1900-01-00|1970-01-01)[T ]", "", text.strip())
    return re.sub(_RANGE, r"\1", text.lower().replace("1900-01-01 00", "24"))


def instant_texts(frame: pd.DataFrame, column: str | list[str] | None) -> "pd.Series[str]":
    """A list is a date and a clock, which may be blank. The year 9999 stands for "no end", and becomes a blank."""
    if not column:
        return pd.Series("", frame.index, "str")
    codes, texts = stamp_texts(frame, [column] if isinstance(column, str) else column)
    return pd.Series(
        texts.str.removesuffix(" (no time)").where(~texts.str.contains(r"(?:^|[-/. ])9999(?:$|[-/. ])"), "")[codes],
        frame.index,
    )


def parse_instants(
    frame: pd.DataFrame,
    columns: Sequence[str | list[str] | None],
    zone: str,
    where: str,
    date_order: DateOrder | None = None,
) -> list[pd.DatetimeIndex]:
    """Columns of single moments, such as the start and end of roadworks, read in one date order.

    Blanks, and a column that is None, give NaT. Anything unreadable stops.
    """
    codes, texts = cells.factorize(pd.concat([instant_texts(frame, column) for column in columns]))
    stamps = parse_stamps(texts, zone, where, date_order, regular=False)
    wrong = (np.isnan(stamps.wall) & ~texts.str.lower().isin(cells.BLANKS))[codes]
    if wrong.any():
        column, row = divmod(int(wrong.argmax()), len(frame))
        raise InputError(
            f"{where}, row {frame.index[row]}, column {some(np.atleast_1d(columns[column] or ''))!r}: "
            f"{texts[codes[wrong.argmax()]]!r} "
            "is not a time. Write it as 2025-03-31 08:00, or leave it blank."
        )
    instants = to_utc(stamps.wall, stamps.offset, zone)[0]
    after_skipped_hour = to_utc(stamps.wall + HOUR_S, stamps.offset, zone)[0]
    seconds = np.where(np.isnan(instants), after_skipped_hour, instants)[codes]
    return [as_times(part) for part in np.split(seconds, len(columns))]

"""The shapes of observation tables. Each is turned into rows of segment, stamp, lane and measures, still unchecked."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from itertools import chain
from pathlib import Path

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from traffic_tfm.config import DAILY_TOTALS, ObservationSource
from traffic_tfm.errors import InputError, NeedsSettingError, some
from traffic_tfm.ingest.findings import Findings
from traffic_tfm.ingest.formats import cells, times
from traffic_tfm.ingest.formats.cells import Coded
from traffic_tfm.ingest.formats.opening import open_tables
from traffic_tfm.ingest.formats.tables import OVERFLOW, Table, plain
from traffic_tfm.ingest.formats.time_columns import clock_text, date_text, stamp_texts
from traffic_tfm.ingest.readings.garbled import check_not_garbled
from traffic_tfm.ingest.readings.titles import filled_in, is_template, with_title_columns
from traffic_tfm.ingest.readings.unread import narrowed_constants, row_counter
from traffic_tfm.instants import as_times
from traffic_tfm.prefetch import prefetched
from traffic_tfm.task import DAY_S, MEASURES, Measure, format_duration

TOO_MANY_CELLS = "more cells than the header"

Values = NDArray[np.float64]


@dataclass(frozen=True)
class RawRows:
    row: NDArray[np.int64]  # the number in the file
    segment: Coded
    stamp: Coded
    lane: Coded | None
    values: dict[str, list[Values]]  # measures, and `closed`; several where each lane has a column


def expected_columns(source: ObservationSource) -> list[str]:
    measures = [name for names in source.measure_columns.values() for name in names] or list(MEASURES)
    time = [name for name in source.time if not is_template(name)]
    return [*time, *(source.segment_id or ["segment_id"]), *measures]


def open_readings(path: Path, source: ObservationSource) -> list[Table]:
    return open_tables(path, source, expected_columns(source))


def fits(path: Path, source: ObservationSource, step_s: int) -> bool:
    """Says whether a file has the columns that `source` names."""
    try:
        Layout(open_readings(path, source)[0], source, step_s, Findings())
    except InputError:
        return False
    return True


class Layout:
    """A source's settings, matched to one table's columns. A column that the table lacks raises InputError."""

    def __init__(self, table: Table, source: ObservationSource, step_s: int, findings: Findings) -> None:
        self.table = table = with_title_columns(table, source.time)
        self.source = source
        self.findings = findings
        check_not_garbled(table.columns, source, table.label)
        self.time = [table.column(name, "time") for name in source.time]
        needs_id = source.site is None and source.layout != "column-per-segment"
        id_columns = source.segment_id or (["segment_id"] if needs_id else [])
        self._ids = [table.column(name, "segment_id") for name in id_columns]
        self._lane = table.column(source.lane, "lane") if source.lane else None
        self._quality = table.column(source.quality.column, "quality") if source.quality else None
        self._status = table.column(source.status.column, "status") if source.status else None
        self._site = filled_in(source.site, table) if source.site is not None else ""
        self._clocks: list[str] = []  # by column, where each interval has one
        self.stamps = source.stamps
        self.constants: dict[str, str] = {}  # the columns that no setting reads and that hold one value, with it
        if source.layout == "row-per-vehicle":
            self.measures = self._named_columns()
        elif source.layout == "long":
            self.measures = self._long_columns()
        else:
            assert source.measure
            self.measures = {source.measure: self._wide_columns()}
            if source.layout == "column-per-interval":
                self._clocks, are_starts = _interval_clocks(self.measures[source.measure], step_s, table.label)
                self.stamps = "start" if are_starts else source.stamps
        is_tidy = source.layout == "long" and not source.measure_columns
        self._closed_column = table.find("closed") if is_tidy and not self._status else None

    @property
    def unread(self) -> list[str]:
        """The columns that no setting reads."""
        read = {*self.time, *self._ids, self._lane, self._quality, self._status, self._closed_column}
        read.update(*self.measures.values())
        return [column for column in self.table.columns if column not in read]

    def parse_stamps(self, texts: "pd.Index[str]", zone: str) -> times.Stamps:
        """Reads the distinct stamps that `rows` gave."""
        stamps = self._parsed(texts, zone)
        days = stamps.wall[~np.isnan(stamps.wall)]
        if len(days) > 2 and not (days % DAY_S).any() and not texts.str.contains(r"[:T]|\s\d\d?$|^\d{9}").any():
            raise NeedsSettingError(
                f"{self.table.label} has dates without a clock. {DAILY_TOTALS}",
                setting="If the hour has its own column, add it to `time`.",
            )
        return stamps

    def _parsed(self, texts: "pd.Index[str]", zone: str) -> times.Stamps:
        return times.parse_stamps(texts, zone, self.table.label, self.source.date_order, self.source.time_format)

    def rows(self) -> Iterator[RawRows]:
        """Yields the table chunk by chunk. Rows with too many cells, or that fail `quality`, are rejected."""
        unread = self.unread
        if unmentioned := [column for column in unread if not _is_listed(column, self.source.ignore)]:
            self.findings.note(f"These columns beside the readings are not stored with them: {some(unmentioned, 15)}.")
        values_so_far = dict.fromkeys(unread, "")
        for chunk in prefetched(self.table.chunks()):
            if OVERFLOW in chunk and chunk[OVERFLOW].any():
                too_long = chunk[chunk[OVERFLOW]]
                first_cells = np.asarray(too_long.iloc[:, 0])
                self.findings.reject(self.table.label, too_long.index, "", first_cells, TOO_MANY_CELLS)
                chunk = chunk[~chunk[OVERFLOW]]
            failed = self._failing_quality(chunk)
            values_so_far = narrowed_constants(values_so_far, chunk)
            self.constants = {column: value for column, value in values_so_far.items() if value}
            if len(chunk):
                rows = self._raw_rows(chunk, failed)
                yield self._past_midnight(rows) if is_template(self.time[0]) and not self._clocks else rows

    def _raw_rows(self, chunk: pd.DataFrame, failed: NDArray[np.bool_]) -> RawRows:
        """The rows that are marked as `failed` stay, as blank ones, since they take back what they said before."""
        to_rows = self._wide_rows if self.source.is_wide else self._long_rows
        if not failed.any():
            return to_rows(chunk)
        columns = [column for columns in self.measures.values() for column in columns]
        rows = to_rows(chunk.assign(**{column: chunk[column].mask(failed) for column in columns}))
        for values in chain(*rows.values.values()):
            values[failed.repeat(len(rows.row) // len(chunk))] = np.nan
        return rows

    def _past_midnight(self, rows: RawRows) -> RawRows:
        """Under one date in the title, a series reaches the next day each time that its clock falls back."""
        codes, texts = rows.stamp
        wall = pd.Series(self._parsed(texts, "UTC").wall[codes])
        series = [rows.segment.codes, *([rows.lane.codes] if rows.lane else [])]
        falls_back = wall.groupby(series).ffill().groupby(series).diff() < -DAY_S / 2
        days_later = falls_back.groupby(series).cumsum()
        moved = as_times(wall + days_later * DAY_S).strftime("%Y-%m-%d %H:%M:%S")
        return replace(rows, stamp=cells.factorize(pd.Series(texts[codes]).mask(days_later > 0, pd.Series(moved))))

    def _named_columns(self) -> dict[Measure, list[str]]:
        named = self.source.measure_columns
        return {measure: [self.table.column(name, measure) for name in names] for measure, names in named.items()}

    def _long_columns(self) -> dict[Measure, list[str]]:
        columns = self._named_columns()
        columns = columns or {measure: [column] for measure in MEASURES if (column := self.table.find(measure))}
        if not columns:
            raise NeedsSettingError(
                f"{self.table.label} has no column named {', '.join(MEASURES)}. "
                f"Its columns are: {some(self.table.columns, 25)}.",
                setting='Say which holds a measure, such as volume = "count".',
                change="Give one of those names to the column that holds the readings.",
            )
        return columns

    def _wide_columns(self) -> list[str]:
        used = {*self.time, *self._ids, self._lane, self._quality, self._status}
        columns = [c for c in self.table.columns if c not in used and not _is_listed(c, self.source.ignore)]
        if self.source.columns:
            columns = [c for c in columns if _is_listed(c, self.source.columns)]
        elif self.source.layout == "column-per-interval":
            columns = [c for c in columns if is_interval_name(c)]
        if not columns:
            raise InputError(f"{self.table.label} has no column of readings. List them under `columns`.")
        return columns

    def _failing_quality(self, chunk: pd.DataFrame) -> NDArray[np.bool_]:
        quality = self.source.quality
        if not (quality and self._quality):
            return np.zeros(len(chunk), bool)
        failed = _is_one_of(chunk[self._quality], quality.reject)
        if quality.accept:
            failed |= ~_is_one_of(chunk[self._quality], quality.accept)
        if quality.minimum is not None:
            failed |= cells.numbers(chunk[self._quality], self.source, self.table.label).values < quality.minimum
        failed &= ~_is_one_of(chunk[self.time[0]], [""])
        marks = np.asarray(chunk[self._quality][failed])
        self.findings.reject(self.table.label, chunk.index[failed], self._quality, marks, "failed the quality setting")
        return failed

    def _numbers(self, column: cells.Column, name: str, measure: str) -> Values:
        where = f"{self.table.label}, column {name!r}"
        numbers = cells.numbers(column, self.source, where, thousands=measure in ("volume", "travel_time"))
        wrong = column[numbers.unreadable]
        numbers.check_mostly_read(column, where)
        self.findings.reject(self.table.label, wrong.index, name, np.asarray(wrong), "not a number")
        return numbers.values

    def _long_rows(self, chunk: pd.DataFrame) -> RawRows:
        values: dict[str, list[Values]] = {
            measure: [self._numbers(chunk[column], column, measure) for column in columns]
            for measure, columns in self.measures.items()
        }
        if self.source.layout == "row-per-vehicle":
            values["volume"] = [np.ones(len(chunk))]
        lane = cells.factorize(chunk[self._lane]) if self._lane else None
        stamp = stamp_texts(chunk, self.time)
        return RawRows(chunk.index.to_numpy(), self._segments(chunk), stamp, lane, values | self._closed(chunk, 1))

    def _wide_rows(self, chunk: pd.DataFrame) -> RawRows:
        """Makes a row of each cell. The cell's column gives its clock, its segment, or the end of its segment's id."""
        [(measure, columns)] = self.measures.items()
        width = len(columns)
        rows = chunk.index.to_numpy().repeat(width)
        values = self._numbers(pd.Series(chunk[columns].to_numpy().ravel(), rows), some(columns, 2), measure)
        if self.source.layout == "column-per-segment" and not self.source.columns:
            self._check_for_row_numbers(values.reshape(-1, width), columns)

        def repeated(coded: Coded) -> Coded:
            return Coded(coded.codes.repeat(width), coded.texts)

        def with_endings(coded: Coded, separator: str, endings: list[str]) -> Coded:
            codes = (coded.codes.astype(np.int64)[:, None] * width + np.arange(width)).ravel()
            texts = [f"{text}{separator}{ending}" if text else "" for text in coded.texts for ending in endings]
            return Coded(codes, pd.Index(texts, dtype="str"))

        segment = self._segments(chunk)
        stamp = stamp_texts(chunk, self.time)
        if self._clocks:
            days = Coded(stamp.codes, pd.Index([date_text(text) for text in stamp.texts], dtype="str"))
            stamp = with_endings(days, " ", self._clocks)
            segment = repeated(segment)
        else:
            stamp = repeated(stamp)
            if self._ids or self._site:
                segment = with_endings(segment, "_", columns)
            else:
                segment = Coded(np.tile(np.arange(width), len(chunk)), pd.Index(columns))
        lane = repeated(cells.factorize(chunk[self._lane])) if self._lane else None
        return RawRows(rows, segment, stamp, lane, {measure: [values], **self._closed(chunk, width)})

    def _check_for_row_numbers(self, values: Values, columns: list[str]) -> None:
        place = row_counter(values)
        if place is not None:
            raise NeedsSettingError(
                f"{self.table.label}: column {columns[place]!r} rises by one in each row, so it counts the rows.",
                setting="Add it to `ignore`. If it is a segment, list the segments under `columns`.",
                change="Remove that column.",
                likely={"ignore": [*self.source.ignore, columns[place]]},
            )

    def _segments(self, chunk: pd.DataFrame) -> Coded:
        if not self._ids:
            return Coded(np.zeros(len(chunk), np.intp), pd.Index([self._site]))
        codes, ids = cells.ids(chunk, self._ids)
        check_not_garbled(ids, self.source, self.table.label)
        if self._site:
            ids = (f"{self._site}_" + ids).where(ids != "", "")
        return Coded(codes, ids)

    def _closed(self, chunk: pd.DataFrame, width: int) -> dict[str, list[Values]]:
        if self.source.status and self._status:
            return {"closed": [_is_one_of(chunk[self._status], self.source.status.closed).astype(float).repeat(width)]}
        column = self._closed_column
        return {"closed": [_is_one_of(chunk[column], ["1", "true", "yes"]).astype(float)]} if column else {}


def _is_one_of(column: cells.Column, wanted: list[str]) -> NDArray[np.bool_]:
    codes, texts = cells.factorize(column)
    return np.asarray(texts.str.lower().str.replace(r"\.0$", "", regex=True).isin([w.lower() for w in wanted]))[codes]


def _is_listed(name: str, patterns: list[str]) -> bool:
    return any(plain(name) == plain(p) or fnmatchcase(name.lower(), p.lower()) for p in patterns)


def is_interval_name(name: str) -> bool:
    """Says whether a column is named like `08:00`, `8-9`, `7:00-8:00AM`, `H08` or `V32`."""
    clock = r"\d{1,4}([:.]\d\d){0,2}\s*([ap]m|h|uhr)?"
    return bool(re.fullmatch(rf"([a-z]+[ _]?)?{clock}(\s*(-|–|_|to|bis)\s*{clock})?", name.lower()))  # noqa: RUF001


def _interval_clocks(columns: list[str], step_s: int, label: str) -> tuple[list[str], bool]:
    """Returns each column's clock, and whether the clocks are known to start their intervals."""
    names = [re.sub(r"^[a-z_ ]+", "", name.lower()) for name in columns]
    starts = [f"{minute // 60}:{minute % 60:02}" for minute in range(0, 1440, step_s // 60)]
    whole_day = len(names) == len(starts)
    if whole_day and all(name.isdigit() for name in names) and len({int(name) for name in names}) == len(names):
        start_of = dict(zip(sorted(names, key=int), starts, strict=True))
        return [start_of[name] for name in names], True
    clocks = [clock_text(name) for name in names]
    are_ranges = clocks != names
    if are_ranges and whole_day and any("m" in name for name in names):  # `12:00-1:00 AM` names only its end's half
        return starts, True
    if not are_ranges and len(clocks) > 2 and re.fullmatch(r"0?0([:.]00)*|12(:00)?\s*am", clocks[-1]):
        clocks[-1] = "24:00"
    seconds = times.parse_stamps(pd.Index([f"1970-01-01 {clock}" for clock in clocks]), "UTC", label).wall
    if np.isnan(seconds).any() or len(set(seconds % DAY_S)) < len(seconds):
        raise InputError(
            f"{label}: the {len(columns)} columns {some(columns)} are neither distinct clock times nor the "
            f"{len(starts)} numbered intervals of a day at a step of {format_duration(step_s)}. "
            "Set `columns` or `step`."
        )
    return clocks, are_ranges

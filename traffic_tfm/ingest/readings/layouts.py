"""The shapes of observation tables. Each becomes rows of (segment, stamp, lane, measures), still unchecked."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from fnmatch import fnmatchcase
from itertools import pairwise
from pathlib import Path

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from traffic_tfm.config import ObservationSource
from traffic_tfm.errors import InputError, NeedsSettingError, some
from traffic_tfm.ingest.findings import Findings
from traffic_tfm.ingest.formats import cells, times
from traffic_tfm.ingest.formats.opening import open_tables
from traffic_tfm.ingest.formats.tables import OVERFLOW, Table, plain
from traffic_tfm.ingest.formats.time_columns import clock_text, date_text, stamp_texts
from traffic_tfm.prefetch import prefetched
from traffic_tfm.presets import OTHER_SITE_LABELS
from traffic_tfm.task import DAY_S, MEASURES, Measure, format_duration

TOO_MANY_CELLS = "more cells than the header"

Coded = tuple[cells.Codes, "pd.Index[str]"]
Values = NDArray[np.float64]


@dataclass(frozen=True)
class RawRows:
    row: NDArray[np.int64]
    segment: Coded
    stamp: Coded
    lane: Coded | None
    values: dict[str, list[Values]]  # measures, and `closed`; several where each lane has a column


def expected_columns(source: ObservationSource) -> list[str]:
    measures = [name for names in source.measure_columns.values() for name in names] or list(MEASURES)
    return [*source.time, *(source.segment_id or ["segment_id"]), *measures]


def fits(path: Path, source: ObservationSource, step_s: int) -> bool:
    """Whether a file has the columns that `source` names."""
    try:
        Layout(open_tables(path, source, expected_columns(source))[0], source, step_s, Findings())
    except InputError:
        return False
    return True


class Layout:
    """A source's settings, matched to one table's columns."""

    def __init__(self, table: Table, source: ObservationSource, step_s: int, findings: Findings) -> None:
        self.table, self.source, self.findings = table, source, findings
        self.time = [table.column(name, "time") for name in source.time]
        needs_id = source.site is None and source.layout != "column-per-segment"
        id_columns = source.segment_id or (["segment_id"] if needs_id else [])
        self._ids = [table.column(name, "segment_id") for name in id_columns]
        self._lane = table.column(source.lane, "lane") if source.lane else None
        self._quality = table.column(source.quality.column, "quality") if source.quality else None
        self._status = table.column(source.status.column, "status") if source.status else None
        self._site = _site_name(source.site, table) if source.site is not None else ""
        self._clocks: list[str] = []
        self.stamps = source.stamps
        if source.layout == "long":
            self.measures = self._long_columns()
        else:
            assert source.measure
            self.measures = {source.measure: self._wide_columns()}
        if source.layout == "column-per-interval":
            self._clocks, numbered = _interval_clocks(self.measures[source.measure or "volume"], step_s, table.label)
            self.stamps = "start" if numbered else source.stamps

    def rows(self) -> Iterator[RawRows]:
        for chunk in prefetched(self.table.chunks()):
            if OVERFLOW in chunk and (slid := chunk[OVERFLOW].to_numpy()).any():
                first_cells = np.asarray(chunk[slid].iloc[:, 0])
                self.findings.reject(self.table.label, chunk.index[slid], "", first_cells, TOO_MANY_CELLS)
                chunk = chunk[~slid]
            chunk = self._passing_quality(chunk)
            if len(chunk):
                yield self._long(chunk) if self.source.layout == "long" else self._wide(chunk)

    def _long_columns(self) -> dict[Measure, list[str]]:
        named = self.source.measure_columns
        columns = {measure: [self.table.column(name, measure) for name in names] for measure, names in named.items()}
        columns = columns or {measure: [found] for measure in MEASURES if (found := self.table.find(measure))}
        if not columns:
            raise NeedsSettingError(
                f"{self.table.label} has no column named {', '.join(MEASURES)}. "
                f"Its columns are: {some(self.table.columns, 25)}.",
                setting='Say which holds a measure, such as volume = "count".',
                change="Give one of those names to the column that holds the readings.",
            )
        return columns

    def _wide_columns(self) -> list[str]:
        def listed(name: str, patterns: list[str]) -> bool:
            return any(plain(name) == plain(p) or fnmatchcase(name.lower(), p.lower()) for p in patterns)

        used = {*self.time, *self._ids, self._lane, self._quality, self._status}
        columns = [c for c in self.table.columns if c not in used and not listed(c, self.source.ignore)]
        if self.source.columns:
            columns = [c for c in columns if listed(c, self.source.columns)]
        elif self.source.layout == "column-per-interval":
            columns = [c for c in columns if is_interval_name(c)]
        if not columns:
            raise InputError(f"{self.table.label} has no column of readings. List them under `columns`.")
        return columns

    def _passing_quality(self, chunk: pd.DataFrame) -> pd.DataFrame:
        quality = self.source.quality
        if not (quality and self._quality):
            return chunk
        failed = _is_one_of(chunk[self._quality], quality.reject)
        if quality.accept:
            failed |= ~_is_one_of(chunk[self._quality], quality.accept)
        if quality.minimum is not None:
            failed |= cells.numbers(chunk[self._quality], self.source, self.table.label).values < quality.minimum
        failed &= ~_is_one_of(chunk[self.time[0]], [""])
        found = np.asarray(chunk[self._quality][failed])
        self.findings.reject(self.table.label, chunk.index[failed], self._quality, found, "failed the quality setting")
        return chunk[~failed]

    def _numbers(self, column: cells.Column, name: str, measure: str) -> Values:
        where = f"{self.table.label}, column {name!r}"
        read = cells.numbers(column, self.source, where, thousands=measure in ("volume", "travel_time"))
        wrong = column[read.unreadable]
        read.check_mostly_read(column, where)
        self.findings.reject(self.table.label, wrong.index, name, np.asarray(wrong), "not a number")
        return read.values

    def _long(self, chunk: pd.DataFrame) -> RawRows:
        values: dict[str, list[Values]] = {
            m: [self._numbers(chunk[c], c, m) for c in columns] for m, columns in self.measures.items()
        }
        lane = cells.factorize(chunk[self._lane]) if self._lane else None
        stamp = stamp_texts(chunk, self.time)
        return RawRows(chunk.index.to_numpy(), self._segments(chunk), stamp, lane, values | self._closed(chunk, 1))

    def _wide(self, chunk: pd.DataFrame) -> RawRows:
        [(measure, columns)] = self.measures.items()
        width = len(columns)
        rows = chunk.index.to_numpy().repeat(width)
        values = self._numbers(pd.Series(chunk[columns].to_numpy().ravel(), rows), some(columns, 2), measure)

        def repeated(coded: Coded) -> Coded:
            return coded[0].repeat(width), coded[1]

        def crossed(coded: Coded, separator: str, endings: list[str]) -> Coded:
            codes = (coded[0].astype(np.int64)[:, None] * width + np.arange(width)).ravel()
            texts = [f"{text}{separator}{ending}" if text else "" for text in coded[1] for ending in endings]
            return codes, pd.Index(texts, dtype="str")

        segment, stamp = self._segments(chunk), stamp_texts(chunk, self.time)
        if self._clocks:
            days = stamp[0], pd.Index([date_text(text) for text in stamp[1]], dtype="str")
            segment, stamp = repeated(segment), crossed(days, " ", self._clocks)
        elif self._ids or self._site:
            segment, stamp = crossed(segment, "_", columns), repeated(stamp)
        else:
            segment, stamp = (np.tile(np.arange(width), len(chunk)), pd.Index(columns)), repeated(stamp)
        lane = repeated(cells.factorize(chunk[self._lane])) if self._lane else None
        return RawRows(rows, segment, stamp, lane, {measure: [values], **self._closed(chunk, width)})

    def _segments(self, chunk: pd.DataFrame) -> Coded:
        if not self._ids:
            return np.zeros(len(chunk), np.intp), pd.Index([self._site])
        codes, ids = cells.ids(chunk, self._ids)
        return codes, (f"{self._site}_" + ids).where(ids != "", "") if self._site else ids

    def _closed(self, chunk: pd.DataFrame, width: int) -> dict[str, list[Values]]:
        if self.source.status and self._status:
            return {"closed": [_is_one_of(chunk[self._status], self.source.status.closed).astype(float).repeat(width)]}
        if not self.source.measure_columns and self.source.layout == "long" and (tidy := self.table.find("closed")):
            return {"closed": [_is_one_of(chunk[tidy], ["1", "true", "yes"]).astype(float)]}
        return {}


def _is_one_of(column: cells.Column, wanted: list[str]) -> NDArray[np.bool_]:
    codes, texts = cells.factorize(column)
    return np.asarray(texts.str.lower().str.replace(r"\.0$", "", regex=True).isin([w.lower() for w in wanted]))[codes]


def _site_name(template: str, table: Table) -> str:
    """Fills in `{file}`, `{sheet}`, or the `{label}` of a cell above the header."""

    def fill(match: re.Match[str]) -> str:
        label = match[1]
        if label == "file":
            return re.sub(r"\.[a-z]+(\.gz)?$", "", table.name, flags=re.IGNORECASE)
        for candidate in [label, *OTHER_SITE_LABELS.get(label, [])]:
            if value := _title_value(table, candidate):
                return value
        raise InputError(f'{table.label} has no {label!r} above its header. Name the site, such as site = "M25".')

    return re.sub(r"\{([^{}]+)\}", fill, template)


def _title_value(table: Table, label: str) -> str | None:
    """Finds a label in the title rows. Its value is beside it in a row of two cells, and otherwise below it."""
    for row, below in pairwise([*table.title, []]):
        for place, cell in enumerate(row):
            if plain(cell) == plain(label):
                is_pair = place == 0 and sum(map(bool, row)) == 2
                value = row[1:2] if is_pair else below[place : place + 1]
                if any(value):
                    return value[0]
    return None


def is_interval_name(name: str) -> bool:
    """Such as `08:00`, `8-9`, `7:00-8:00AM`, `H08` or `V32`."""
    clock = r"\d{1,4}([:.]\d\d){0,2}\s*([ap]m|h|uhr)?"
    return bool(re.fullmatch(rf"([a-z]+[ _]?)?{clock}(\s*(-|–|_|to|bis)\s*{clock})?", name.lower()))  # noqa: RUF001


def _interval_clocks(columns: list[str], step_s: int, label: str) -> tuple[list[str], bool]:
    """Each column's clock, and whether that is known to be the start of its interval."""
    names = [re.sub(r"^[a-z_ ]+", "", name.lower()) for name in columns]
    starts = [f"{minute // 60}:{minute % 60:02}" for minute in range(0, 1440, step_s // 60)]
    whole_day = len(names) == len(starts)
    if whole_day and all(name.isdigit() for name in names) and len({int(name) for name in names}) == len(names):
        return [starts[rank] for rank in np.argsort(np.argsort([int(name) for name in names]))], True
    clocks = [clock_text(name) for name in names]
    ranges = clocks != names
    if ranges and whole_day and any("m" in name for name in names):  # `12:00-1:00 AM` names only its end's half
        return starts, True
    if not ranges and len(clocks) > 2 and re.fullmatch(r"0?0([:.]00)*|12(:00)?\s*am", clocks[-1]):
        clocks[-1] = "24:00"
    seconds = times.parse_stamps(pd.Index([f"1970-01-01 {clock}" for clock in clocks]), "UTC", label).wall
    if np.isnan(seconds).any() or len(set(seconds % DAY_S)) < len(seconds):
        raise InputError(
            f"{label}: the {len(columns)} columns {some(columns)} are neither distinct clock times nor the "
            f"{len(starts)} numbered intervals of a day at a step of {format_duration(step_s)}. "
            "Set `columns` or `step`."
        )
    return clocks, ranges

"""The first rows of a fair sample of files, and what their values look like."""

from contextlib import suppress
from dataclasses import replace
from functools import cached_property, partial
from itertools import islice
from pathlib import Path

import numpy as np
import pandas as pd

from traffic_tfm.config import Source
from traffic_tfm.errors import InputError
from traffic_tfm.ingest.formats import cells, files, times
from traffic_tfm.ingest.formats.opening import open_tables
from traffic_tfm.ingest.formats.tables import Table
from traffic_tfm.ingest.formats.time_columns import stamp_texts
from traffic_tfm.ingest.proposal.block import Block
from traffic_tfm.ingest.proposal.names import means, named
from traffic_tfm.task import DAY_S

MAX_FILES = 32
MAX_BYTES = 48_000_000  # of text; it makes the sample of large files smaller
MAX_READINGS = 300_000
WIDE_COLUMNS = 60  # a table with more has a reading in each
FILE = "\0file"  # the column that numbers a sample's tables
NO_SETTINGS = Source()
# Helps to tell the header from a title above it.
COMMON_NAMES = (
    *("segment_id", "time", "date", "timestamp", "date_time", "hour", "volume", "speed", "count", "flow", "occupancy"),
    *("measurement_tstamp", "local_date", "local_time", "datum", "stunde", "latitude", "longitude", "start", "end"),
)


def spread(paths: list[Path], count: int) -> list[Path]:
    """Picks about `count` paths from first to last. They come in runs of neighbours, which show the step."""
    if len(paths) <= count:
        return paths
    run = 4 if count >= 8 else 1
    starts = np.linspace(0, len(paths) - run, count // run).astype(int)
    return [paths[start + place] for start in starts for place in range(run)]


def fair_sample(paths: list[Path]) -> list[Path]:
    """Returns all the files, or as many as can be read in about a second."""
    sizes = [path.stat().st_size * (1 if path.suffix in files.TEXT else 6) for path in spread(paths, MAX_FILES)]
    count = int(np.clip(MAX_BYTES / (np.mean(sizes) + 1), 2, MAX_FILES))
    return [path for path in spread(paths, count) if path.stat().st_size] or paths[:1]


def heads(tables: list[Table]) -> list[Table]:
    """Cuts tables down to their first rows, which are then in memory. A later table that is damaged is left out."""

    def head(table: Table) -> Table:
        readings_per_row = len(table.columns) if len(table.columns) > WIDE_COLUMNS else 1
        rows = max(MAX_READINGS // len(tables) // readings_per_row, 100)
        chunks = [chunk.iloc[:rows] for chunk in islice(table.chunks(), 1)]
        return replace(table, _chunks=partial(iter, chunks))

    tables = tables[:MAX_FILES]
    found = [head(tables[0])]
    for table in tables[1:]:
        with suppress(InputError):
            found.append(head(table))
    return found


def sample_of(block: Block, paths: list[Path]) -> "Sample":
    """Opens the files as `block` says so far. A file that cannot be opened is left out, unless it is the first."""
    first, *later = fair_sample(paths)
    tables = block.asking(lambda: open_tables(first, block.opening, COMMON_NAMES))
    for path in later:
        with suppress(InputError):
            tables += open_tables(path, block.opening, COMMON_NAMES)
    return Sample(heads(tables))


class Sample:
    """The rows of those tables that have the first one's columns."""

    def __init__(self, tables: list[Table]) -> None:
        self.tables = tables
        self.table = tables[0]
        self.columns = self.table.columns
        if not self.columns:
            raise InputError(f"{self.table.label} has no columns or attributes. Check that it is the right file.")
        self.alike = [table for table in tables if table.columns == self.columns]
        frames = [next(table.chunks(), pd.DataFrame(columns=self.columns))[self.columns] for table in self.alike]
        frame = pd.concat(frames, ignore_index=True)
        frame = frame.astype({name: "category" for name in self.columns[:50] if frame[name].dtype == "str"}).copy()
        frame[FILE] = np.repeat(np.arange(len(frames)), [len(part) for part in frames])
        self.frame = frame[np.any([self._filled(frame[name]) for name in self.columns[:20]], axis=0)]
        self._distinct: dict[str, pd.Index[str]] = {}
        self._seconds: dict[tuple[str, ...], np.ndarray] = {}

    @staticmethod
    def _filled(column: cells.Column) -> np.ndarray:
        if pd.api.types.is_numeric_dtype(column.dtype):
            return np.asarray(column.notna())
        codes, texts = cells.factorize(column.astype("str") if column.dtype == object else column)
        return np.asarray(texts != "")[codes]

    def distinct(self, name: str) -> "pd.Index[str]":
        """Returns a column's distinct texts, without blanks, and without its name, which a repeated header adds."""
        if name not in self._distinct:
            column = self.frame[name]
            nested = column.dtype == object and any(
                isinstance(cell, dict | list | np.ndarray) for cell in column.head(100)
            )
            codes, texts = cells.factorize(column.astype("str") if nested else column)
            texts = texts[np.unique(codes)].unique()
            self._distinct[name] = texts[~texts.str.lower().isin([*cells.BLANKS, name.lower()])]
        return self._distinct[name]

    def looks_like(self, name: str, pattern: str) -> bool:
        """Says whether nearly all of a column's distinct texts match a regular expression."""
        values = self.distinct(name)
        matches = values[:: len(values) // 500 + 1].str.fullmatch(pattern)
        return bool(matches.any() and (~matches).sum() <= max(0.1 * len(matches), min(2, len(matches) // 3)))

    def is_number(self, name: str) -> bool:
        if self.looks_like(name, r"\d+"):
            return True
        if self.looks_like(name, r"\d\d?\.\d\d?\.\d{2,4}( .*)?"):
            return False
        return self.looks_like(name, "[-+−]?[\\d.,]*\\d[\\d.,' ’\u00a0\u202f]*([eE][-+]?\\d+)?%?")  # noqa: RUF001

    def is_number_or_blank(self, name: str) -> bool:
        return self.is_number(name) or self.distinct(name).empty

    def numbers(self, name: str) -> np.ndarray:
        return cells.numbers(self.frame[name], NO_SETTINGS, self.table.label).values

    def is_all_ones(self, name: str) -> bool:
        return len(self.frame) >= 8 and self.distinct(name).tolist() == ["1"]

    def sum_of_others(self, columns: list[str]) -> list[str]:
        """Returns the one of the columns that nearly always is the sum of the others, or none."""
        if not 2 < len(columns) <= WIDE_COLUMNS:
            return []
        values = np.array([self.numbers(column) for column in columns])
        is_sum = np.isclose(2 * values, values.sum(0)).mean(1) > 0.9
        return [columns[is_sum.argmax()]] if is_sum.any() and np.nansum(values) else []

    def repeats(self, name: str) -> bool:
        return 0 < len(self.distinct(name)) <= max(len(self.frame) / 2, 1)

    def is_serial(self, name: str) -> bool:
        """Says whether a column is named like a row's number, and moves by one in nearly every row."""
        if not means(name, "serial") or means(name, "site") or not self.is_number(name) or len(self.frame) < 3:
            return False
        return bool((np.abs(np.diff(self.numbers(name))) == 1).mean() > 0.7)

    def runs_in_blocks(self, name: str) -> bool:
        """An id stays the same until a site's rows end; a reading, or a code for the kind of day, comes back."""
        rows = self.frame[[FILE, name]]
        return bool(rows.ne(rows.shift()).any(axis=1).sum() <= 2 * len(rows.drop_duplicates()))

    def seconds(self, time: list[str]) -> np.ndarray:
        """Returns each row's time as written, in whichever date order reads it."""
        if tuple(time) not in self._seconds:
            codes, texts = stamp_texts(self.frame, time)
            self._seconds[tuple(time)] = _in_any_order(texts)[codes]
        return self._seconds[tuple(time)]

    def has_uneven_seconds(self, time: list[str]) -> bool:
        """Says whether stamps fall on any second, as they do where each sensor or vehicle brings its own."""
        return pd.Series(self.seconds(time) % 60).nunique() > 6

    @cached_property
    def dates(self) -> list[str]:
        """The columns that hold dates. A bare number counts only under a name that speaks of time."""
        return [
            name
            for name in self.columns[:200]
            if (means(name, "time") or not self.is_number(name)) and self._wall_times(name).size
        ]

    @cached_property
    def dates_in_header(self) -> list[str]:
        """The columns of dates whose name is a date too, which shows that the first row is no header."""
        names = pd.Index(self.columns[:20], dtype="str")
        dates = names[~np.isnan(_in_any_order(names))]
        return [name for name in dates if not self.is_number(name) and self.frame[name].ne("").any()]

    def has_clock(self, name: str) -> bool:
        return len(np.unique(self._wall_times(name) % DAY_S)) > 1

    def _wall_times(self, name: str) -> np.ndarray:
        """Returns some of a column's times as written, in seconds. The result is empty if most cells are no times."""
        values = self.distinct(name)
        values = values[:200].append(values[200 :: len(values) // 300 + 1])
        walls = _in_any_order(values)
        understood = ~np.isnan(walls) | np.asarray(values.str.match(r"\d{4}-\d\d-\d\d"))
        return np.nan_to_num(walls[understood]) if len(values) and understood.mean() > 0.6 else np.empty(0)

    def only_column(self, meaning: str, exactly: bool = False) -> str | None:
        """Returns the column with that meaning, or None if there are none or several."""
        columns = named(self.columns, meaning, exactly)
        return columns[0] if len(columns) == 1 else None


def _in_any_order(texts: "pd.Index[str]") -> np.ndarray:
    for order in (None, "day-first", "month-first"):
        with suppress(InputError):
            return times.parse_stamps(texts, "UTC", "", order).wall
    return np.arange(len(texts), dtype=float)  # dates in mixed orders; reading them names the trouble

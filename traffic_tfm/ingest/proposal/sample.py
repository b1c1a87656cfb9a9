"""The first rows of a table, and what their values look like."""

from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd

from traffic_tfm.config import Source
from traffic_tfm.errors import InputError
from traffic_tfm.ingest.formats import cells, times
from traffic_tfm.ingest.formats.opening import open_tables
from traffic_tfm.ingest.formats.tables import Table
from traffic_tfm.ingest.proposal.names import means, named
from traffic_tfm.task import DAY_S

NO_SETTINGS = Source()
# Helps to tell the header from a title above it.
COMMON_NAMES = (
    *("segment_id", "time", "date", "timestamp", "date_time", "hour", "volume", "speed", "count", "flow", "occupancy"),
    *("measurement_tstamp", "local_date", "local_time", "datum", "stunde", "latitude", "longitude", "start", "end"),
)


def first_table(path: Path) -> Table:
    return open_tables(path, NO_SETTINGS, COMMON_NAMES)[0]


def sample_of(path: Path) -> "Sample":
    return Sample(first_table(path))


class Sample:
    def __init__(self, table: Table) -> None:
        self.table = table
        self.columns = table.columns
        if not table.columns:
            raise InputError(f"{table.label} has no columns or attributes. Check that it is the right file.")
        frame = next(table.chunks(), pd.DataFrame(columns=table.columns))[table.columns]
        self.frame = frame[np.any([self._filled(frame[name]) for name in self.columns[:20]], axis=0)]
        self._distinct: dict[str, pd.Index[str]] = {}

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
        if self.looks_like(name, r"\d\d?\.\d\d?\.\d{2,4}( .*)?"):
            return False
        return self.looks_like(name, "[-+−]?[\\d.,]*\\d[\\d.,' ’\u00a0\u202f]*([eE][-+]?\\d+)?%?")  # noqa: RUF001

    def is_number_or_blank(self, name: str) -> bool:
        return self.is_number(name) or self.distinct(name).empty

    def numbers(self, name: str) -> np.ndarray:
        return cells.numbers(self.frame[name], NO_SETTINGS, self.table.label).values

    @cached_property
    def dates(self) -> list[str]:
        """The columns that hold dates. A bare number counts only under a name that speaks of time."""
        return [
            name
            for name in self.columns[:200]
            if (means(name, "time") or not self.is_number(name)) and self._wall_times(name).size
        ]

    def has_clock(self, name: str) -> bool:
        return len(np.unique(self._wall_times(name) % DAY_S)) > 1

    def _wall_times(self, name: str) -> np.ndarray:
        """Returns some of a column's times as written, in seconds. The result is empty if most cells are no times."""
        values = self.distinct(name)
        values = values[:200].append(values[200 :: len(values) // 300 + 1])
        walls = np.full(len(values), np.nan)
        for order in ("day-first", "month-first"):
            try:
                walls = times.parse_stamps(values, "UTC", "", order).wall
                break
            except InputError:
                walls = np.arange(len(values), dtype=float)  # dates in some order; reading them names the trouble
        understood = ~np.isnan(walls) | np.asarray(values.str.match(r"\d{4}-\d\d-\d\d"))
        return np.nan_to_num(walls[understood]) if len(values) and understood.mean() > 0.6 else np.empty(0)

    def only_column(self, meaning: str, exactly: bool = False) -> str | None:
        """Returns the column with that meaning, or None if there are none or several."""
        columns = named(self.columns, meaning, exactly)
        return columns[0] if len(columns) == 1 else None

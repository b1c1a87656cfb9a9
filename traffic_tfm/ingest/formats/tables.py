"""One kind of table for every format: named columns, read in chunks."""

import json
import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from traffic_tfm.errors import InputError, NeedsSettingError, suggest
from traffic_tfm.ingest.formats.files import reading

MAX_COLUMNS = 20_000
CHUNK_CELLS = 4_000_000
# Marks rows with more cells than the header has names: their cells may have slid.
OVERFLOW = "\0overflow"

Rows = list[list[str]]


@lru_cache(maxsize=100_000)
def plain(name: str) -> str:
    """Removes a name's case, accents and punctuation: `Débit (veh/h)` becomes `debit_veh_h`."""
    spaced = re.sub(r"(?<=[a-z]{2})(?=[A-Z][a-z]|ID\b)", "_", name)
    letters = "".join(c for c in unicodedata.normalize("NFKD", spaced.casefold()) if not unicodedata.combining(c))
    return re.sub(r"[\W_]+", "_", letters).strip("_")


def name_key(name: str) -> str:
    """Returns the form in which column names are compared, so that `Site ID` equals `siteid`."""
    return plain(name).replace("_", "")


@dataclass(frozen=True)
class Table:
    """Chunks are indexed by the row's number in the file, as an editor shows it."""

    label: str  # says in messages where the table is
    name: str  # of its file
    columns: list[str]
    _chunks: Callable[[], Iterator[pd.DataFrame]]
    title: Rows = field(default_factory=list)  # the rows above the header

    def __str__(self) -> str:
        return self.label

    def find(self, name: str) -> str | None:
        """Returns the column of that name, whatever its case and punctuation, or None."""
        matches = [c for c in self.columns if c == name] or [c for c in self.columns if name_key(c) == name_key(name)]
        if len(matches) > 1 or (matches and f"{matches[0]} (2)" in self.columns):
            raise InputError(f"{self.label} has several columns named {name!r}. Rename or remove all but one.")
        return matches[0] if matches else None

    def column(self, name: str, setting: str) -> str:
        """Like `find`, but a missing column raises an error that tells the user to correct `setting`."""
        column = self.find(name)
        if column is None:
            closest = suggest(name, self.columns)
            raise NeedsSettingError(
                f"{self.label} has no column {name!r}.",
                setting=f"Set `{setting}` in traffic.toml, or narrow `paths`. {closest}",
                change=f"Add it to every row, or rename the column that holds it. {closest}",
            )
        return column

    def optional(self, name: str | None, setting: str) -> str | None:
        """Returns the column `name`, which must exist. Without a name, looks for one that is named like the setting."""
        return self.column(name, setting) if name else self.find(setting)

    def optional_columns(self, names: list[str], setting: str) -> list[str]:
        """Like `optional`, for a setting that may name several columns."""
        if names:
            return [self.column(name, setting) for name in names]
        column = self.find(setting)
        return [column] if column else []

    def chunks(self) -> Iterator[pd.DataFrame]:
        with reading(self.label):
            yield from self._chunks()

    def distinct(self, columns: Iterable[str | None]) -> pd.DataFrame:
        """Returns the distinct rows of some columns, since a file of readings may repeat its context on every row."""
        names = list(dict.fromkeys(filter(None, columns)))
        parts = []
        for chunk in self.chunks():
            if OVERFLOW in chunk and chunk[OVERFLOW].any():
                row = chunk[OVERFLOW].idxmax()
                raise InputError(
                    f"{self.label}, row {row}: more cells than the header has. Quote text that holds the separator."
                )
            cells = chunk[names].apply(lambda c: c.map(_hashable) if c.dtype == object else c)
            parts.append(cells.drop_duplicates().astype(object))
        rows = pd.concat(parts).drop_duplicates() if parts else pd.DataFrame(columns=names)
        return without_blank_rows(rows).infer_objects()


def without_blank_rows(rows: pd.DataFrame) -> pd.DataFrame:
    return rows[(rows.notna() & rows.ne("")).any(axis=1)]


def from_arrow(table: pa.Table | pa.RecordBatch) -> pd.DataFrame:
    """Converts to a frame with numbered columns. `to_pandas` is slower on a dictionary of many distinct texts."""
    columns = {}
    for place, column in enumerate(table.columns):
        if pa.types.is_dictionary(column.type):
            coded = column.combine_chunks() if isinstance(column, pa.ChunkedArray) else column
            codes = coded.indices.cast(pa.int32()).fill_null(-1).to_numpy()
            columns[place] = pd.Categorical.from_codes(codes, pd.Index(coded.dictionary.to_pandas()))
        else:
            columns[place] = column.to_pandas(integer_object_nulls=True)
    return pd.DataFrame(columns, copy=False)


def frame_table(label: str, frame: pd.DataFrame, first_row: int = 1) -> Table:
    """Wraps a frame as a table of one chunk, whose rows are numbered from `first_row`."""
    frame = frame.set_axis(unique_names(frame.columns, label), axis=1).set_axis(pd.RangeIndex(len(frame)) + first_row)
    return Table(label, Path(label).name, list(frame.columns), lambda: iter([frame]))


def unique_names(names: Iterable[object], label: str) -> list[str]:
    """Makes column names unique: the second `flow` becomes `flow (2)`, and a blank third name `column 3`."""
    seen: Counter[str] = Counter()
    unique = []
    for place, given in enumerate(names, 1):
        if place > MAX_COLUMNS:
            raise InputError(f"{label} has more than {MAX_COLUMNS:,} columns. Split it, or give a row per reading.")
        name = str(given).strip().lstrip("#").strip() if place == 1 else str(given).strip()
        name = name or f"column {place}"
        seen[name] += 1
        unique.append(name if seen[name] == 1 else f"{name} ({seen[name]})")
    return unique


def cell_text(cell: Any) -> str:
    """Returns a typed cell as it was most likely entered: 7.0 becomes `7`."""
    if cell is None or cell is pd.NaT or cell is pd.NA or (isinstance(cell, float) and cell != cell):
        return ""
    if hasattr(cell, "total_seconds"):  # Excel holds 24:00 as a duration
        minutes, seconds = divmod(round(cell.total_seconds()), 60)
        return f"{minutes // 60}:{minutes % 60:02}:{seconds:02}"
    return str(int(cell)) if isinstance(cell, float) and cell.is_integer() else str(cell).strip()


def _hashable(cell: Any) -> Any:
    return json.dumps(cell, default=np.ndarray.tolist) if isinstance(cell, dict | list | np.ndarray) else cell

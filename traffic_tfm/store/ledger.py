"""The three small tables that say where the readings came from, what was taken out, and which settings held.

A Delta commit is atomic for one table only. So their rows are written first, bearing the sequence of the commit of
readings that is to follow, and they count only once that commit has landed. The next writer drops any that never did.
"""

from collections.abc import Callable
from typing import Generic, TypeVar

import pandas as pd
import pyarrow as pa

from traffic_tfm.store.tables import Table
from traffic_tfm.tidy import COUNT, TEXT, TIME

READ, COPY, RENAMED, SET_ASIDE = "read", "copy", "renamed", "set aside"  # the states of a source

# A row for each time that a file, a request or a frame was looked at. Of one file's rows, the last describes it.
SOURCES = pa.schema(
    {
        "sequence": COUNT,
        "recorded": TIME,
        "source": COUNT,  # stays the same when a file is edited or renamed
        "batch": COUNT,  # numbers the reads; the rows of a later one win
        "kind": TEXT,  # file, request or frame
        "name": TEXT,
        "block": COUNT,  # counts from 0 among the blocks that list this file
        "state": TEXT,
        "reason": TEXT,  # for setting it aside
        "stat": TEXT,  # size and time
        "digest": TEXT,  # of the content
        "settings": TEXT,  # a digest of all that it was read with
        "meaning": TEXT,  # a digest of the settings that give its rows their ids, times and measures
        "zone": TEXT,  # in which its stamps were read; null if they name their own
        "constants": TEXT,  # JSON: the unread columns that hold one value
        "rows": COUNT,
        "first": TIME,
        "last": TIME,
        "since": COUNT,  # rows from this batch on, between `first` and `last`, are those that the file holds
        "has_history": pa.bool_(),  # whether the store has rows of it that the file no longer holds
        "is_shared": pa.bool_(),  # whether its lanes were added to those of another file
    }
)
# `Rules` says what each kind does. A null `source`, `segment_id`, `start` or `end` sets no limit.
AMENDMENTS = pa.schema(
    {
        "sequence": COUNT,
        "recorded": TIME,
        "kind": TEXT,
        "number": COUNT,  # of an exclusion, or of the commit that is emptied
        "source": COUNT,
        "since": COUNT,
        "segment_id": TEXT,
        "start": TIME,
        "end": TIME,
        "source_name": TEXT,
        "reason": TEXT,
    }
)
# A row for each change. It holds for the readings from its sequence on.
SETTINGS = pa.schema(
    {
        "sequence": COUNT,
        "recorded": TIME,
        "digest": TEXT,
        "saved_ns": COUNT,  # the time of traffic.toml
        "step_s": COUNT,
        "speed": TEXT,  # these three are units
        "occupancy": TEXT,
        "travel_time": TEXT,
        "confirmed": TEXT,  # the meanings under which the user chose to keep rows that cannot be read again
    }
)

T = TypeVar("T")


class Confirmed(Generic[T]):
    """What `make` derives from the rows of a ledger's table that count at a sequence. The last result is kept."""

    def __init__(self, table: Table, readings: Table, make: Callable[[pd.DataFrame], T]) -> None:
        self._table = table
        self._readings = readings
        self._make = make
        self._rows: tuple[object, pd.DataFrame] | None = None  # with the table's stamp
        self._result: tuple[object, object, T] | None = None  # with what was asked, and the rows that it came from

    def at(self, sequence: int) -> T:
        asked = sequence, self._readings.generation
        result = self._result
        if result and result[0] == asked:
            return result[2]
        stamp, rows = self.all_rows()
        counts = rows["sequence"] <= sequence
        basis = stamp, int(counts.sum())
        value = result[2] if result and result[1] == basis else self._make(rows[counts])
        self._result = asked, basis, value
        return value

    def all_rows(self) -> tuple[object, pd.DataFrame]:
        """Returns the table's stamp and its rows, including any whose commit has not landed."""
        stamp = self._table.stamp()
        if not self._rows or self._rows[0] != stamp:
            self._rows = stamp, self._table.read()
        return self._rows


class HighestSource:
    """The highest `sequence` and `batch` in the table of sources. A feed's writer knows them without a query."""

    def __init__(self, table: Table) -> None:
        self.table = table
        self._stamp: object = None
        self._highest = {"sequence": -1, "batch": -1}

    def __getitem__(self, column: str) -> int:
        stamp = self.table.stamp()
        if stamp != self._stamp:
            found = self.table.query_frame("SELECT max(sequence) AS sequence, max(batch) AS batch FROM t")
            self._highest = {name: int(max(found[name].dropna(), default=-1)) for name in self._highest}
            self._stamp = stamp
        return self._highest[column]

    def appended(self, rows: pd.DataFrame, after: int) -> None:
        """Takes the rows of the commit that followed the version `after`. The caller still holds the lock."""
        if self._stamp == (after, self.table.generation):
            self._highest = {name: max(highest, int(rows[name].max())) for name, highest in self._highest.items()}
            self._stamp = after + 1, self.table.generation

"""One change to the readings, which lands whole or not at all. `ledger` says how."""

from collections.abc import Iterable, Iterator
from typing import Any

import pandas as pd

from traffic_tfm import clock
from traffic_tfm.instants import as_times
from traffic_tfm.store.ledger import HighestSource
from traffic_tfm.store.rows import StoredRows
from traffic_tfm.store.tables import Table


class Commit:
    def __init__(self, stored: StoredRows, highest: HighestSource) -> None:
        _leave_format_1(stored)
        self._stored = stored
        self._highest = highest
        self._sources = highest.table
        self.sequence = stored.table.version() + 1
        self._versions = {table: table.version() for table in (stored.settings, stored.amendments, self._sources)}
        self._rows: dict[Table, list[pd.DataFrame]] = {table: [] for table in self._versions}
        self._last_batch: int | None = None

    def new_batch(self) -> int:
        """Returns a number above that of every earlier batch. In format 1, a commit's sequence is its batch."""
        if self._last_batch is None:
            self._last_batch = max(self.sequence, self._highest["batch"])
        self._last_batch += 1
        return self._last_batch

    def amend(self, kind: str, rows: pd.DataFrame) -> None:
        if len(rows):
            self._rows[self._stored.amendments].append(rows.assign(kind=kind, recorded=clock.now()))

    def replace_sources(self, rules: pd.DataFrame) -> None:
        """Takes out earlier rows by `source`, `since`, `start` and `end`. Without a `start`, all go."""
        self.amend("replaced", rules)
        whole = rules["source"][rules["start"].isna()]
        if len(whole):
            stored = self._stored.table.query_frame(
                "SELECT DISTINCT sequence, coalesce(source, sequence) AS source FROM t "
                f"WHERE {self._stored.sql_live(self.sequence - 1)}"
            )
            is_emptied = stored["source"].isin(whole).groupby(stored["sequence"]).all()
            self.amend("emptied", pd.DataFrame({"number": is_emptied.index[is_emptied]}))

    def record_sources(self, entries: list[dict[str, Any]]) -> None:
        if entries:
            # This uses the real clock, never a simulated one, because it orders the rows.
            self._rows[self._sources].append(pd.DataFrame(entries).assign(recorded=pd.Timestamp.now("UTC")))

    def record_settings(self, settings: dict[str, Any]) -> None:
        self._rows[self._stored.settings].append(pd.DataFrame([settings]).assign(recorded=pd.Timestamp.now("UTC")))

    def land(self, frames: Iterable[pd.DataFrame] = ()) -> None:
        """Stores rows like those of `StoredRows`. Until `frames` ends, more may be amended and recorded."""
        stored, table = self._stored, self._stored.table
        has_rows = False

        def rows_and_then_the_ledger() -> Iterator[pd.DataFrame]:
            nonlocal has_rows
            for frame in frames:
                has_rows |= len(frame) > 0
                yield frame.assign(sequence=self.sequence, time=as_times(frame["start"].to_numpy()))
            if has_rows:
                self._write_ledger(self.sequence)

        table.append(rows_and_then_the_ledger(), after=self.sequence - 1, relies_on=list(self._rows))
        if has_rows:
            return
        if self.sequence == 0:  # settings hold for readings, and there are none
            self._rows[stored.settings].clear()
        if self._rows[stored.amendments] or self._rows[stored.settings]:
            self._write_ledger(self.sequence)
            table.commit_nothing(after=self.sequence - 1, relies_on=list(self._rows))
        else:  # files were only touched, copied or set aside, which concerns no reader
            self._write_ledger(self.sequence - 1)

    def _write_ledger(self, sequence: int) -> None:
        for table, frames in self._rows.items():
            table.append((frame.assign(sequence=sequence) for frame in frames), after=self._versions[table])
        if recorded := self._rows[self._sources]:
            self._highest.appended(pd.concat(recorded).assign(sequence=sequence), self._versions[self._sources])


def _leave_format_1(stored: StoredRows) -> None:
    """Fixes the step and units of the earlier rows, and shuts earlier releases out. Each step can be repeated."""
    sequence = stored.table.version()
    if sequence >= 0 and stored.has_format_1(sequence):
        if stored.units.all_rows()[1].empty:
            stored.settings.append(stored.units.at(sequence).settings)
        stored.table.upgrade()

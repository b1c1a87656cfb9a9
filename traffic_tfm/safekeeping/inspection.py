"""Finds what is wrong with one table: its log, and each file that the log lists."""

from collections.abc import Iterator
from dataclasses import dataclass

import pandas as pd

from traffic_tfm.progress import tracked
from traffic_tfm.safekeeping.damage import Damage
from traffic_tfm.safekeeping.data_files import Statistics, fault_of
from traffic_tfm.safekeeping.delta_log import Log, read_log
from traffic_tfm.store.failures import DamagedStoreError, translating_failures
from traffic_tfm.store.folders import Folder
from traffic_tfm.store.inventory import LOG, is_lost
from traffic_tfm.store.tables import Table

TIME_COLUMNS = ("time", "start", "origin", "recorded", "ended", "received", "day")  # the first that a table has counts


@dataclass(frozen=True)
class Inspection:
    table: Table
    log: Log
    bad_files: dict[str, str]  # by data file, what is wrong with it
    is_lost: bool  # whether it once had a log and now has none

    @property
    def is_sound(self) -> bool:
        return not (self.is_lost or self.log.faults or self.bad_files)

    @property
    def lacks_commits(self) -> bool:
        return self.is_lost or bool(self.log.lost_commits)

    def highest(self, column: str) -> int:
        """The highest value that the log has noted for a column of whole numbers, or -1."""
        values = (Statistics.of(add).highest.get(column) for add in self.log.files.values())
        return max((value for value in values if isinstance(value, int)), default=-1)

    def damage(self) -> Iterator[Damage]:
        name = self.table.name
        if self.is_lost and not self.log.faults:
            yield Damage(name, "", "the table is missing, or its whole log is")
        for path, problem in self.log.faults.items():
            yield Damage(name, path, problem)
        for path, problem in self.bad_files.items():
            held = Statistics.of(self.log.files[path])
            column = next((column for column in TIME_COLUMNS if column in self.table.schema.names), "")
            yield Damage(name, path, problem, held.rows, _time(held.lowest, column), _time(held.highest, column))


def inspect(root: str, table: Table) -> Inspection:
    """Reads every row. It is safe beside a writer."""
    folder = Folder(table.uri)
    with translating_failures(table.uri):
        log = read_log(folder)
        paths = tracked(list(log.files), f"Checking {table.name}")
        bad_files = {path: fault for path in paths if (fault := fault_of(folder, path, log.files[path]))}
        lost = is_lost(root, table.name)
    try:
        # A new object has nothing cached. This also refuses a table of a later format.
        Table(root, table.name, table.schema).read("false")
    except DamagedStoreError:
        if not (lost or log.faults or bad_files):
            log.faults[LOG] = "unreadable"
    return Inspection(table, log, bad_files, lost)


def _time(bounds: dict[str, object], column: str) -> pd.Timestamp | None:
    time = pd.to_datetime(str(bounds.get(column)), utc=True, errors="coerce")
    return time if pd.notna(time) else None

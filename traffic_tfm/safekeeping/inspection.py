"""Finds what is wrong with one table: its log, and each file that the log lists."""

from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

import pandas as pd
import pyarrow as pa
from deltalake import DeltaTable, QueryBuilder

from traffic_tfm.progress import tracked
from traffic_tfm.safekeeping.damage import Damage
from traffic_tfm.safekeeping.data_files import Statistics, add_action, fault_of
from traffic_tfm.safekeeping.delta_log import Log, read_log, restart_log
from traffic_tfm.store.failures import DamagedStoreError, translating_failures
from traffic_tfm.store.folders import Folder
from traffic_tfm.store.inventory import LOG, is_lost
from traffic_tfm.store.tables import Table, literal

TIMES_IN_A_PROBE = 20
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
    if not _delta_reads(root, table) and not (lost or log.faults or bad_files):
        bad_files = {path: "corrupt" for path in log.files if not _delta_reads_alone(table, path)}
        if not bad_files:
            log.faults[LOG] = "unreadable"
    return Inspection(table, log, bad_files, lost)


def _delta_reads(root: str, like: Table) -> bool:
    """Delta uses parts of a file that Arrow passes over, such as the index of its pages, so it is asked too."""
    table = Table(root, like.name, like.schema)  # a new object has nothing cached
    try:
        if table.query("SELECT * FROM t LIMIT 0") is not None:  # this also refuses a table of a later format
            with translating_failures(table.uri):
                delta = DeltaTable(table.uri)
                delta.to_pyarrow_dataset()  # this parses the statistics
                tables = QueryBuilder().register("t", delta)
                for where in _probes(delta):
                    deque(tables.execute(f"SELECT * FROM t WHERE {where}"), maxlen=0)
    except DamagedStoreError:
        return False
    return True


def _probes(delta: DeltaTable) -> Iterator[str]:
    """Yields conditions. A file's index of pages is read only for one that its statistics do not settle."""
    yield "true"
    files = pa.table(delta.get_add_actions(flatten=True))
    if "min.time" in files.column_names:
        times = files["min.time"].drop_null().unique().to_pylist()
        for start in range(0, len(times), TIMES_IN_A_PROBE):
            yield " OR ".join(f"time = {literal(time)}" for time in times[start : start + TIMES_IN_A_PROBE])


def _delta_reads_alone(table: Table, path: str) -> bool:
    with TemporaryDirectory() as scratch:
        copy = Folder(str(Path(scratch, table.name)))
        Folder(table.uri).copy_out(path, Path(copy.uri, path))
        restart_log(copy, table, 0, [add_action(copy, path)])
        return _delta_reads(scratch, table)


def _time(bounds: dict[str, object], column: str) -> pd.Timestamp | None:
    time = pd.to_datetime(str(bounds.get(column)), utc=True, errors="coerce")
    return time if pd.notna(time) else None

"""Makes a damaged table readable again, from the files that are whole. No file is deleted."""

from dataclasses import dataclass
from pathlib import Path

from traffic_tfm.safekeeping.data_files import Statistics, add_action, fault_of, without_repeats
from traffic_tfm.safekeeping.delta_log import POINTER, Action, checkpoint_path, commit_path, restart_log
from traffic_tfm.safekeeping.inspection import Inspection
from traffic_tfm.store.failures import translating_failures
from traffic_tfm.store.fence import confirm_leases
from traffic_tfm.store.folders import Folder
from traffic_tfm.store.inventory import LOG

# A file that these tables no longer list holds outdated rows. In the others, rows only accumulate.
REWRITTEN = {"segments", "links", "events", "posted_events", "inputs", "special_days", "lanes", "extents", "scores"}
# These columns hold the version of the commit that wrote the row.
VERSION_COLUMNS = {"observations": "sequence", "weather": "sequence", "runs": "number"}


@dataclass(frozen=True)
class Salvaged:
    rows: int  # that the table now has
    files: list[str]  # that are now in use
    found: list[str]  # those of them that the log did not list
    is_complete: bool  # whether it is known to have every row that it had


def salvage(inspection: Inspection, aside: Path, above: int = -1) -> Salvaged:
    """The caller holds the table's lock. What is damaged or unaccounted for moves to the folder `aside`.

    The table goes on from a version higher than any that it had, and than `above`, which other tables refer to.
    """
    table, log = inspection.table, inspection.log
    folder = Folder(table.uri)
    lacks_commits = inspection.lacks_commits or above > log.version
    with translating_failures(table.uri):
        present = {path for path in folder.all_paths() if path.endswith(".parquet") and not path.startswith(LOG)}
        unknown = present - log.files.keys() - log.merged - log.deleted
        files = {path: add for path, add in log.files.items() if path not in inspection.bad_files}
        if log.faults:  # its entries for the files may be damaged too
            files = {path: add_action(folder, path) for path in files}
        if table.name not in REWRITTEN and (inspection.bad_files or lacks_commits):
            # The files that a compaction has merged stay for a day, and may hold the rows of a damaged one.
            spare = (log.merged & present) - log.files.keys() | (unknown if lacks_commits else set())
            whole = {path: add_action(folder, path) for path in sorted(spare) if not fault_of(folder, path)}
            if whole or lacks_commits:
                files = without_repeats(folder, files | whole, table.schema)
        in_rows = [Statistics.of(add).highest.get(VERSION_COLUMNS.get(table.name, "")) for add in files.values()]
        version = max(log.version, above, *(value for value in in_rows if isinstance(value, int))) + 1

        confirm_leases()
        for path in (unknown | inspection.bad_files.keys()) & present - files.keys():
            folder.move_out(path, aside / table.name / path)
        if folder.has(POINTER):
            folder.move_out(POINTER, aside / table.name / POINTER)
        # The new log lands before the old one goes, so the version never falls back, even if this is killed.
        restart_log(folder, table, version, list(files.values()))
        old_log = {f"{LOG}/{name}" for name in folder.names(LOG)} - {checkpoint_path(version), commit_path(version)}
        for path in sorted(old_log):
            folder.move_out(path, aside / table.name / path)
    rows = _row_count(files)
    found = [path for path in files if path not in log.files]
    return Salvaged(rows, list(files), found, is_complete=not lacks_commits and rows >= _row_count(log.files))


def _row_count(files: dict[str, Action]) -> int:
    return sum(Statistics.of(add).rows or 0 for add in files.values())

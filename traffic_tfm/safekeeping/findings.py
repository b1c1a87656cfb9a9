"""Looks at a whole store: at each table, and at whether the tables agree with each other.

Tables can each be whole and still disagree, if they were copied at different moments or one has lost its last commits.
"""

from dataclasses import dataclass, replace
from pathlib import Path

import pandas as pd

from traffic_tfm.live.upkeep import tables_by_lock
from traffic_tfm.safekeeping.damage import Damage
from traffic_tfm.safekeeping.data_files import Statistics
from traffic_tfm.safekeeping.delta_log import Action, Listing
from traffic_tfm.safekeeping.inspection import Inspection, inspect
from traffic_tfm.store.folders import Folder
from traffic_tfm.store.ledger import READ
from traffic_tfm.store.store import Store
from traffic_tfm.store.tables import Table
from traffic_tfm.workspace import Workspace

UNFINISHED = Path("damaged", "repair-unfinished")  # it is there until the source files have been read again
# By table, the columns of other tables that hold one of its versions.
REFERENCES = {
    "observations": {
        **dict.fromkeys(("sources", "amendments", "settings", "files"), "sequence"),
        "runs": "data_sequence",
        "scores": "readings",
    },
    "runs": {"scores": "runs"},
}


@dataclass(frozen=True)
class StoreFindings:
    tables: dict[str, Inspection]
    behind: dict[str, int]  # the tables that lack a version which others refer to, each with the highest such version
    damage: list[Damage]


def look_at_tables(store: Store) -> dict[str, Inspection]:
    """This takes long, and needs no lock."""
    tables = [table for tables in tables_by_lock(store).values() for table in tables]
    return {table.name: inspect(store.root, table) for table in [*tables, store.readings.first_and_last.saved]}


def compare_tables(workspace: Workspace, tables: dict[str, Inspection]) -> StoreFindings:
    """The caller holds the lock of the readings, so that no commit of theirs is half made."""
    store = workspace.store
    readings = tables[store.readings.table.name]
    record = tables[store.readings.sources.name]
    sources = sources_read(store) if record.is_sound else record.table.empty()
    if sources.empty and tables[store.readings.files.name].is_sound:
        sources = _reads_of_format_1(store)
    damage = [_with_sources(found, readings, sources) for table in tables.values() for found in table.damage()]

    behind = {}
    for name, columns in REFERENCES.items():
        referred_to = max(_highest(tables[other], column) for other, column in columns.items())
        version = max(Listing.of(Folder(tables[name].table.uri)).version, tables[name].log.version)
        if referred_to > version:
            behind[name] = referred_to
            unstored = sources[sources["sequence"] > version] if tables[name] is readings else sources[:0]
            damage.append(_missing_commits(name, referred_to - version, unstored))
    for table in (store.readings.stored.amendments, store.readings.stored.settings) if readings.is_sound else ():
        relied_on, version = readings.table.version_relied_on(table), tables[table.name].log.version
        if tables[table.name].is_sound and relied_on > version:
            behind[table.name] = relied_on
            damage.append(_missing_commits(table.name, relied_on - version, sources[:0]))
    if record.is_sound and readings.highest("batch") > _highest(record, "batch"):
        damage.append(Damage(record.table.name, "", "it lacks the record of the newest readings"))
    if tables[store.runs.index.name].is_sound and tables[store.runs.rows.name].is_sound:
        for task in tasks_without_rows(workspace):
            damage.append(Damage(store.runs.rows.name, "", f"it lacks the rows of the newest run of task {task}"))
    if (workspace.folder / UNFINISHED).exists():
        damage.append(Damage("store", "", "a repair has not yet read the source files again"))
    return StoreFindings(tables, behind, damage)


def sources_read(store: Store) -> pd.DataFrame:
    """A row for each time that a source was read, oldest first."""
    return store.readings.sources.read(f"state = '{READ}'").drop_duplicates("batch")


def sources_of(file: Action, sources: pd.DataFrame) -> pd.DataFrame:
    """The reads whose rows may lie in a file of readings, to judge by its statistics."""
    held = Statistics.of(file)
    if "source" not in held.lowest:  # the rows of 0.1.0 have their commit in place of a source
        return sources[sources["source"].between(held.lowest.get("sequence", 0), held.highest.get("sequence", -1))]
    is_in_commits = sources["sequence"].between(held.lowest["sequence"], held.highest["sequence"])
    return sources[is_in_commits & sources["source"].between(held.lowest["source"], held.highest["source"])]


def tasks_without_rows(workspace: Workspace) -> list[str]:
    """The tasks whose newest run is listed but has no rows."""
    return [task.name for task in workspace.config.tasks if workspace.store.runs.newest_lacks_rows(task.name)]


def highest_in(table: Table, column: str) -> int:
    """The highest value in a column of whole numbers, or -1."""
    highest = table.query_frame(f"SELECT max({column}) AS {column} FROM t")[column].dropna()
    return int(highest.iloc[0]) if len(highest) else -1


def _reads_of_format_1(store: Store) -> pd.DataFrame:
    """What a store of 0.1.0 knows of its files, with the columns of the table of sources."""
    reads = store.readings.files.read("kind = 'observations'")
    return store.readings.sources.conform(reads.assign(name=reads["path"], source=reads["sequence"]))


def _missing_commits(table: str, count: int, sources: pd.DataFrame) -> Damage:
    commits = "commit" if count == 1 else f"{count:,} commits"
    problem = f"it lacks its last {commits}, which other tables refer to. A kill or a plain copy can cause this"
    rows = int(sources["rows"].sum()) or None
    first, last = sources["first"].min(), sources["last"].max()
    return Damage(table, "", problem, rows, first, last, tuple(sources["name"].unique()))


def _with_sources(found: Damage, readings: Inspection, sources: pd.DataFrame) -> Damage:
    if found.part != readings.table.name or found.file not in readings.bad_files:
        return found
    return replace(found, sources=tuple(sources_of(readings.log.files[found.file], sources)["name"].unique()))


def _highest(inspection: Inspection, column: str) -> int:
    """A sound table is asked as it is now, since a writer may have dropped rows. A damaged one has only its log."""
    return highest_in(inspection.table, column) if inspection.is_sound else inspection.highest(column)

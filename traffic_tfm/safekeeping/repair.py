"""Gets a damaged project running again. What is damaged moves to `damaged/`, and the source files are read again."""

import secrets
from contextlib import ExitStack
from pathlib import Path

from traffic_tfm import clock
from traffic_tfm.errors import InputError
from traffic_tfm.ingest.from_files import ingest
from traffic_tfm.ingest.record.entries import Entry, record
from traffic_tfm.live.upkeep import tables_by_lock
from traffic_tfm.safekeeping.findings import (
    UNFINISHED,
    StoreFindings,
    compare_tables,
    highest_in,
    look_at_tables,
    tasks_without_rows,
)
from traffic_tfm.safekeeping.losses import LOSSES, lost_readings, reads_that_lost_rows
from traffic_tfm.safekeeping.models import repair_models
from traffic_tfm.safekeeping.salvage import Salvaged, salvage
from traffic_tfm.saving import replacing
from traffic_tfm.store.readings import Readings
from traffic_tfm.workspace import Workspace

# These tables hold nothing that a source file could give again.
NOT_FROM_FILES = {"extents", "receipts", "posted_events", "runs", "forecasts", "scores", "jobs"}


def repair_project(workspace: Workspace) -> list[str]:
    """Returns sentences that say what was done, and what could not be recovered. After a kill, call it again."""
    store, unfinished = workspace.store, workspace.folder / UNFINISHED
    aside = unfinished.parent / f"{clock.now():%Y%m%dT%H%M%SZ}-{secrets.token_hex(2)}"
    with ExitStack() as locks:
        for name in sorted(tables_by_lock(store), reverse=True):  # `ingest` comes last, so that a feed waits least
            locks.enter_context(store.lock(name))
        findings = compare_tables(workspace, look_at_tables(store))
        salvaged = _salvage_tables(workspace, findings, aside)
        incomplete = [name for name, table in salvaged.items() if not table.is_complete]
        readings = salvaged.get(store.readings.table.name)
        reads = reads_that_lost_rows(workspace, findings, readings) if readings and not readings.is_complete else None
        if _unlist_runs_without_rows(workspace, aside):
            incomplete.append("forecasts")
        if _record_unknown_sources(store.readings):
            incomplete.append("sources")
        sequence = store.readings.sequence()
        knows_all_sources = "sources" not in incomplete and not store.readings.stored.has_format_1(sequence)
        if reads is not None and knows_all_sources:
            incomplete.remove(store.readings.table.name)  # `lost_readings` says exactly what is lost
        if unfinished.exists():
            store.readings.files.delete("kind NOT IN ('observations', 'withdrawn')")  # so context is read again too
            if sequence >= 0:
                store.readings.note_loss("A repair moved damaged files aside.")

    said = [f"Repaired the table {name}, and kept {table.rows:,} rows." for name, table in salvaged.items()]
    set_aside = _read_again(workspace, said) if unfinished.exists() else []
    if reads is not None:
        said += lost_readings(workspace, reads, set_aside)
    said += dict.fromkeys(f"Not recovered: {LOSSES[name]}." for name in incomplete if name in LOSSES)
    said += repair_models(workspace, aside)
    if aside.exists():
        said.append(f"Nothing was deleted. What was taken out is in {aside}.")
    return said


def _salvage_tables(workspace: Workspace, findings: StoreFindings, aside: Path) -> dict[str, Salvaged]:
    """A commit of readings that other tables refer to counts as landed, and its rows as lost. So no exclusion goes."""
    salvaged = {}
    for name, inspection in findings.tables.items():
        if inspection.is_sound and name not in findings.behind:
            continue
        may_lack_rows = inspection.bad_files or inspection.lacks_commits or name in findings.behind
        if may_lack_rows and name not in NOT_FROM_FILES:
            with replacing(workspace.folder / UNFINISHED) as note:
                note.write_text("Run `traffic-tfm check --repair`, which removes this file when it is done.\n")
        salvaged[name] = salvage(inspection, aside, findings.behind.get(name, -1))
    return salvaged


def _unlist_runs_without_rows(workspace: Workspace, aside: Path) -> bool:
    """So the newest run that has its rows is served. Returns whether there were any."""
    tasks = tasks_without_rows(workspace)
    if tasks:
        with replacing(aside / "runs.parquet") as copy:
            workspace.store.runs.index.read().to_parquet(copy)
    for task in tasks:
        workspace.store.runs.unlist_those_without_rows(task)
    return bool(tasks)


def _record_unknown_sources(readings: Readings) -> bool:
    """Takes up the numbers of batches whose record is lost, so that new readings outrank them. Returns whether any."""
    batch = highest_in(readings.table, "batch")
    if batch <= highest_in(readings.sources, "batch"):
        return False
    commit = readings.begin()
    record(commit, [Entry("request", "a source whose record was lost", "", source=batch, batch=batch, since=batch)])
    commit.land()
    return True


def _read_again(workspace: Workspace, said: list[str]) -> list[str]:
    """Adds what happened to `said`, and returns the names of the files that could not be read."""
    try:
        report = ingest(workspace, reread=True)
    except InputError as error:
        said.append(f"The source files could not be read again: {error} Then run `traffic-tfm check --repair` again.")
        return []
    (workspace.folder / UNFINISHED).unlink()
    said.append(f"Read {report.files_read:,} source files again, which brought back {report.added:,} readings.")
    return list(report.set_aside)

"""Ingests a project's files. Each is read and checked first, and the good ones then land in one commit."""

import math
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from tempfile import TemporaryDirectory

from traffic_tfm import clock
from traffic_tfm.errors import InputError
from traffic_tfm.ingest.context.update import ContextUpdate
from traffic_tfm.ingest.files_read import FilesRead
from traffic_tfm.ingest.findings import Findings
from traffic_tfm.ingest.listing import source_files
from traffic_tfm.ingest.quality.report import IngestReport
from traffic_tfm.ingest.record import from_format_1
from traffic_tfm.ingest.record.catalog import Key, Listed, name_in_project
from traffic_tfm.ingest.record.file_batch import FileBatch
from traffic_tfm.ingest.unfinished import still_being_written, whole_lines_of_logs
from traffic_tfm.store.readings import BACKFILL
from traffic_tfm.store.tables import literal
from traffic_tfm.workspace import Workspace

SUMMARISE_FROM_ROWS = 1_000_000  # smaller commits wait for `compact`


@dataclass(frozen=True)
class Listing:
    ready: list[Listed]
    present: set[Key]  # including the files that are still being written


def ingest(
    workspace: Workspace, *, unattended: bool = False, reread: bool = False, confirm: bool = False
) -> IngestReport:
    """Reads and stores the new and changed files, or with `reread` all of them.

    A bad file is set aside, and the report's `errors` say why. With `unattended`, or beside a running scheduler, the
    files are a feed: those still being written are left for later, and bad context holds up no readings.
    """
    store, findings, started = workspace.store, Findings(), clock.now()
    is_live = store.runs.is_running()
    is_feed = is_live or unattended
    listing = _list_files(workspace, is_feed, findings)
    wait_s = 15 if unattended else math.inf  # a forecast comes next, and must not wait for someone's long backfill
    with store.lock(wait_s=wait_s), _scratch_folder(workspace) as scratch:
        if from_format_1.is_pending(workspace):
            from_format_1.Migration(workspace, listing.ready, scratch).run()
        batch = FileBatch(workspace, listing.ready, listing.present, findings, reread, confirm)
        if not is_feed:
            _check_paths(workspace, batch)
        files_read = FilesRead(store.readings.files, workspace.folder)
        errors = []
        try:
            context = ContextUpdate.read(workspace, files_read, findings, is_feed)
        except InputError as error:
            if not unattended:
                raise
            context, errors = ContextUpdate(), [error]
        batch.stage(scratch, is_feed)
        context.store_before_readings(workspace)
        counts = batch.store(started - BACKFILL if is_live else None)
        if counts.withdrawn or batch.reads_all or counts.added >= SUMMARISE_FROM_ROWS:
            store.readings.save_summary()
        context.store_after_readings(workspace, files_read, findings)
        keep_rejected(workspace, findings)
    return IngestReport(
        *(batch.files_read, batch.files_unchanged, counts.added, counts.corrected, findings, batch.oldest),
        withdrawn=counts.withdrawn.total(),
        set_aside=batch.set_aside,
        errors=[*batch.errors, *errors],
    )


def migrate(workspace: Workspace) -> None:
    """Gives the rows of an earlier release their sources, unless that is done."""
    if from_format_1.is_pending(workspace):
        with workspace.store.lock(), _scratch_folder(workspace) as scratch:
            if from_format_1.is_pending(workspace):
                from_format_1.Migration(workspace, _list_files(workspace, False, Findings()).ready, scratch).run()


@contextmanager
def _scratch_folder(workspace: Workspace) -> Iterator[Path]:
    with TemporaryDirectory(dir=workspace.folder, prefix=".staging-") as folder:
        yield Path(folder)


def _list_files(workspace: Workspace, is_feed: bool, findings: Findings) -> Listing:
    """A feed's unfinished file is left out, or replaced by its whole lines."""
    root, config = workspace.folder, workspace.config
    by_block = [source_files(root, config, source, may_be_empty=True) for source in config.observations]
    waiting = still_being_written(chain(*by_block), root, findings) if is_feed else set()
    copies = whole_lines_of_logs(waiting, root / "cache" / "growing")
    listing, times_listed = Listing([], set()), Counter[Path]()
    for source, paths in zip(config.observations, by_block, strict=True):
        for path in paths:
            key = name_in_project(path, root), times_listed[path]
            times_listed[path] += 1
            listing.present.add(key)
            if path not in waiting or path in copies:
                listing.ready.append(Listed(copies.get(path, path), key, source))
    return listing


def _check_paths(workspace: Workspace, batch: FileBatch) -> None:
    """A path that leads to no file is a mistake, unless the block's files were read and then moved away."""
    for source in workspace.config.observations:
        if not batch.has_read_with(source):
            source_files(workspace.folder, workspace.config, source)


def keep_rejected(workspace: Workspace, findings: Findings, file: str | None = None) -> None:
    """Stores the rejected rows that the store does not have yet. `file` replaces the name of their file."""
    table = workspace.store.rejected
    rejected = table.conform(findings.rejected_rows())
    if len(rejected):
        rejected = rejected.assign(file=file) if file else rejected
        same_files = f"file IN ({', '.join(map(literal, rejected['file'].unique()))})"
        known = rejected.merge(table.read(same_files).drop_duplicates(), how="left", indicator=True)
        table.append(known[known["_merge"] == "left_only"])

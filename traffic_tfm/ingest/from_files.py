"""Ingests a project's files. Everything is read and checked first, so bad input leaves the store as it was."""

import math
from dataclasses import asdict
from itertools import chain
from pathlib import Path
from tempfile import TemporaryDirectory

import pandas as pd

from traffic_tfm import clock
from traffic_tfm.config import Config, ObservationSource
from traffic_tfm.errors import InputError
from traffic_tfm.ingest.context.update import ContextUpdate
from traffic_tfm.ingest.files_read import NO_COMMIT, FilesRead, FileVersion, digest_of, size_and_time
from traffic_tfm.ingest.findings import Findings
from traffic_tfm.ingest.listing import source_files
from traffic_tfm.ingest.quality.report import IngestReport
from traffic_tfm.ingest.readings.intervals import Bounds
from traffic_tfm.ingest.readings.scratch import Scratch
from traffic_tfm.ingest.readings.staging import Staging
from traffic_tfm.ingest.readings.zones import zones_in_project
from traffic_tfm.ingest.unfinished import still_being_written, whole_lines_of_logs
from traffic_tfm.progress import bar, say
from traffic_tfm.store.readings import BACKFILL
from traffic_tfm.store.tables import literal
from traffic_tfm.task import MEASURES
from traffic_tfm.workspace import Workspace

SUMMARISE_FROM_ROWS = 1_000_000  # smaller commits wait for `compact`


def ingest(
    workspace: Workspace, *, unattended: bool = False, only: list[Path] | None = None, with_context: bool = True
) -> IngestReport:
    """Reads and stores the new and changed files. `only` narrows the files of readings.

    With `unattended`, or beside a running scheduler, the files are a feed: those still being written are left for
    later. A file is recorded as read only after its rows are stored, so the next ingest finishes an interrupted one.
    """
    root, config, store = workspace.folder, workspace.config, workspace.store
    findings = Findings()
    started = clock.now()
    is_live = store.runs.is_running()
    is_feed = is_live or unattended
    listed = _files_by_source(workspace, only, is_feed, findings)
    wait_s = 15 if unattended else math.inf  # a forecast comes next, and must not wait for someone's long backfill
    with store.lock(wait_s=wait_s), TemporaryDirectory(dir=root, prefix=".staging-") as folder:
        # Decide what to read.
        files_read = FilesRead(store.readings.files, root)
        by_source = []
        for source, paths in zip(config.observations, listed, strict=True):
            settings = _settings_digest(config, source)
            by_source.append({path: files_read.version_of(path, settings) for path in paths})
        versions = [version for files in by_source for version in files.values()]
        reread_all = files_read.settings_changed(versions)
        if reread_all and only is not None:
            raise InputError("The settings changed, so every file must be read again. Mend or remove the bad ones.")
        to_read = [
            {path: version for path, version in files.items() if reread_all or not files_read.is_read(version)}
            for files in by_source
        ]
        withdrawn, commits_kept = files_read.replaceable_commits(versions) if reread_all else (None, 0)

        # Read and check it.
        context = ContextUpdate.read(workspace, files_read, findings, is_feed) if with_context else ContextUpdate()
        bounds = None
        if is_feed and not reread_all and any(to_read):
            bounds = Bounds.of_feed(store.readings.summary()["first"].min())
        lanes = None if reread_all else store.readings.lanes.read()
        scratch = Scratch(Path(folder))
        staged = []
        for source, files in zip(config.observations, to_read, strict=True):
            zones = zones_in_project(root, config, source, list(files)) if files else {}
            staging = Staging(source, config, scratch, findings, lanes, bounds, zones)
            staged.append((staging, _stage(staging, files, files_read, withdrawn)))
        if not findings.rows_read and (reread_all or store.readings.sequence() < 0):
            reasons = "".join(f" {count:,} were rejected: {reason}." for reason, count in findings.rejected.items())
            raise InputError(
                f"The observation files hold no readings.{reasons} Check `paths` and the measure columns "
                "in traffic.toml."
            )

        # Store it.
        context.store_before_readings(workspace)
        if reread_all:
            # Rows read under other settings may have other ids and times, so correcting their values is not enough.
            files_read.record("withdrawn", pd.DataFrame({"sequence": withdrawn}))
            findings.note("The settings changed, so the files were read again in place of their earlier rows.")
        if commits_kept:
            findings.note("Rows from files that have since been edited or removed stay as they were read.")
        store.readings.note_lanes([staging.lanes_seen for staging, _ in staged], anew=reread_all)
        live_since = started - BACKFILL if is_live and not reread_all else None
        added = corrected = 0
        for staging, file_records in staged:
            new_rows, corrections = store.readings.add(staging.slices(), live_since)
            added += new_rows
            corrected += corrections
            sequence = store.readings.sequence() if new_rows or corrections else NO_COMMIT
            files_read.record("observations", file_records.assign(sequence=sequence))
        if not reread_all:
            files_read.record_touched(versions)
        if reread_all or added >= SUMMARISE_FROM_ROWS:
            store.readings.save_summary()
        context.store_after_readings(workspace, files_read, findings)
        keep_rejected(workspace, findings)
    read_count = sum(map(len, to_read))
    oldest = min((staging.oldest for staging, _ in staged if staging.oldest), default=None)
    return IngestReport(read_count, len(versions) - read_count, added, corrected, findings, oldest)


def _files_by_source(
    workspace: Workspace, only: list[Path] | None, is_feed: bool, findings: Findings
) -> list[list[Path]]:
    """Lists each source's files of readings. A feed's unfinished file is left out, or replaced by its whole lines."""
    root, config = workspace.folder, workspace.config
    listed = [source_files(root, config, source, may_be_empty=is_feed) for source in config.observations]
    waiting = still_being_written(chain(*listed), root, findings) if is_feed else set()
    copies = whole_lines_of_logs(waiting, root / "cache" / "growing")
    left_out = waiting - copies.keys()
    return [
        [copies.get(path, path) for path in paths if path not in left_out and (only is None or path in only)]
        for paths in listed
    ]


def _settings_digest(config: Config, source: ObservationSource) -> str:
    """Digests all that decides what a file's rows become. When the result changes, every file is read again."""
    settings = source.model_dump_json(exclude={"paths", "exclude", "url", "token_variable"}, exclude_defaults=True)
    stored_units = [config.unit(measure) for measure in MEASURES if getattr(source.units, measure)]
    return digest_of(settings, config.timezone, config.step, stored_units)


def _stage(
    staging: Staging, files: dict[Path, FileVersion], files_read: FilesRead, withdrawn: list[int] | None
) -> pd.DataFrame:
    """Reads the files, those known from before first, and returns the rows to record in `files_read`.

    `withdrawn` lists the commits that are being replaced, and is None unless all files are read again.
    """
    if not files:
        return pd.DataFrame()
    say(f"Reading {next(iter(files)).name}" + (f" and {len(files) - 1:,} more" if len(files) > 1 else ""))
    records: list[dict[str, object]] = []
    with bar("Reading") as show_progress:
        for path in sorted(files, key=lambda path: files_read.reading_order(files[path])):
            show_progress(len(records) / len(files))
            version = files[path]
            is_reread = withdrawn is not None and files_read.was_stored_by(version, withdrawn)
            last_row = staging.read_file(path, rows_seen=math.inf if is_reread else version.rows_seen)
            if size_and_time(path) != version.stat:
                raise InputError(f"{path} changed while it was being read. Ingest again once it is whole.")
            records.append(asdict(version) | {"last_row": last_row})
    staging.settle()
    return pd.DataFrame(records)


def keep_rejected(workspace: Workspace, findings: Findings, file: str | None = None) -> None:
    """Stores the rejected rows that the store does not have yet. `file` replaces the name of their file."""
    table = workspace.store.rejected
    rejected = table.conform(findings.rejected_rows())
    if len(rejected):
        rejected = rejected.assign(file=file) if file else rejected
        same_files = f"file IN ({', '.join(map(literal, rejected['file'].unique()))})"
        known = rejected.merge(table.read(same_files).drop_duplicates(), how="left", indicator=True)
        table.append(known[known["_merge"] == "left_only"])

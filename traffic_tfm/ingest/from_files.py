"""The ETL step. Everything is read and checked first, so bad input leaves the store as it was."""

import math
from dataclasses import asdict, dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

import pandas as pd

from traffic_tfm import clock
from traffic_tfm.config import Config, ObservationSource
from traffic_tfm.errors import InputError
from traffic_tfm.ingest.context.update import Reference
from traffic_tfm.ingest.files_read import Entry, Ledger, digest_of, stat_of
from traffic_tfm.ingest.findings import Findings
from traffic_tfm.ingest.listing import source_files
from traffic_tfm.ingest.quality.report import IngestReport
from traffic_tfm.ingest.readings.intervals import Bounds
from traffic_tfm.ingest.readings.scratch import Scratch
from traffic_tfm.ingest.readings.staging import Staging
from traffic_tfm.ingest.readings.zones import zones_in_project
from traffic_tfm.ingest.unfinished import unfinished, whole_lines_of_logs
from traffic_tfm.progress import bar, say
from traffic_tfm.store.readings import BACKFILL
from traffic_tfm.store.tables import literal
from traffic_tfm.task import MEASURES
from traffic_tfm.workspace import Workspace

SUMMARISE_FROM_ROWS = 1_000_000  # smaller commits wait for `compact`


@dataclass(frozen=True)
class Selection:
    """What one ingest reads. By default, everything."""

    unattended: bool = False
    only: list[Path] | None = None  # of the files with readings
    with_reference: bool = True


def ingest(workspace: Workspace, selection: Selection) -> IngestReport:
    """An interrupted ingest is finished by the next: a file is recorded as read only after its rows are stored."""
    root, config, store = workspace.folder, workspace.config, workspace.store
    findings, now = Findings(), clock.now()
    is_live = store.runs.is_running()
    is_feed = is_live or selection.unattended

    def held_back(paths: list[Path]) -> set[Path]:
        waiting = unfinished(path for path in paths if not path.is_relative_to(root / "cache")) if is_feed else set()
        for path in waiting:
            findings.note(f"{path} is growing or ends inside a line, so it waits for up to two minutes.")
        return waiting

    listed = [source_files(root, config, source, may_be_empty=is_feed) for source in config.observations]
    waiting = held_back([path for paths in listed for path in paths])
    logs = whole_lines_of_logs(waiting, root / "cache" / "growing")
    listed = [
        [
            logs.get(path, path)
            for path in paths
            if (path in logs or path not in waiting) and (selection.only is None or path in selection.only)
        ]
        for paths in listed
    ]
    # A forecast comes next, and must not wait for someone's long backfill.
    with (
        store.lock(wait_s=15 if selection.unattended else math.inf),
        TemporaryDirectory(dir=root, prefix=".staging-") as folder,
    ):
        scratch = Scratch(Path(folder))
        ledger = Ledger(store.readings.files, root)
        settings = [_settings(config, source) for source in config.observations]
        found = [{path: ledger.entry(path, own) for path in paths} for own, paths in zip(settings, listed, strict=True)]
        entries = [entry for files in found for entry in files.values()]
        again = ledger.settings_changed(entries)
        if again and selection.only is not None:
            raise InputError("The settings changed, so every file must be read again. Mend or remove the bad ones.")
        found = [
            {path: entry for path, entry in files.items() if again or not ledger.is_read(entry)} for files in found
        ]
        bounds = (
            Bounds.of_feed(store.readings.summary()["first"].min()) if is_feed and not again and any(found) else None
        )
        reference = Reference.read(workspace, ledger, findings, held_back) if selection.with_reference else Reference()
        withdrawn, kept = ledger.replaceable(entries) if again else ([], 0)
        lanes = None if again else store.readings.lanes.read()
        staged: list[tuple[Staging, pd.DataFrame]] = []
        for source, files in zip(config.observations, found, strict=True):
            zones = zones_in_project(root, config, source, list(files)) if files else {}
            staging = Staging(source, config, scratch, findings, lanes, bounds, zones)
            staged.append((staging, _stage(staging, list(files.items()), ledger, withdrawn if again else None)))
        if not findings.rows_read and (again or store.readings.sequence() < 0):
            reasons = "".join(f" {count:,} were rejected: {reason}." for reason, count in findings.rejected.items())
            raise InputError(
                f"The observation files hold no readings.{reasons} Check `paths` and the measure columns "
                "in traffic.toml."
            )

        reference.store_network(workspace)
        if again:
            # Rows read under other settings may have other ids and times, so correcting their values is not enough.
            ledger.record("withdrawn", pd.DataFrame({"sequence": withdrawn}))
            findings.note("The settings changed, so the files were read again in place of their earlier rows.")
        if kept:
            findings.note("Rows from files that have since been edited or removed stay as they were read.")
        store.readings.note_lanes([staging.lanes_seen for staging, _ in staged], anew=again)
        added = corrected = 0
        for staging, read in staged:
            new_rows, corrections = store.readings.add(
                staging.slices(), now - BACKFILL if is_live and not again else None
            )
            added, corrected = added + new_rows, corrected + corrections
            sequence = store.readings.sequence() if new_rows or corrections else -1
            ledger.record("observations", read.assign(sequence=sequence))
        if not again:
            ledger.record_touched(entries)
        if again or added >= SUMMARISE_FROM_ROWS:
            store.readings.save_summary()
        reference.store_known_inputs(workspace, ledger, findings)
        keep_rejected(workspace, findings)
    files_read = sum(len(read) for _, read in staged)
    oldest = min((staging.oldest for staging, _ in staged if staging.oldest), default=None)
    return IngestReport(files_read, len(entries) - files_read, added, corrected, findings, oldest)


def _settings(config: Config, source: ObservationSource) -> str:
    """Names everything that decides what a file's rows become."""
    converted = [config.unit(measure) for measure in MEASURES if getattr(source.units, measure)]
    return digest_of(
        source.model_dump_json(exclude={"paths", "exclude", "url", "token_variable"}, exclude_defaults=True),
        config.timezone,
        config.step,
        converted,
    )


def _stage(
    staging: Staging, files: list[tuple[Path, Entry]], ledger: Ledger, withdrawn: list[int] | None
) -> pd.DataFrame:
    """Reads the files, those known from before first, and returns their rows for the ledger."""
    read: list[dict[str, object]] = []
    if files:
        say(f"Reading {files[0][0].name}" + (f" and {len(files) - 1:,} more" if len(files) > 1 else ""))
        with bar("Reading") as advance:
            for path, entry in sorted(files, key=lambda file: ledger.arrival(file[1])):
                advance(len(read) / len(files))
                is_again = withdrawn is not None and ledger.is_withdrawn(entry, withdrawn)
                last_row = staging.read(path, math.inf if is_again else entry.rows_seen)
                if stat_of(path) != entry.stat:
                    raise InputError(f"{path} changed while it was being read. Ingest again once it is whole.")
                read.append(asdict(entry) | {"last_row": last_row})
        staging.settle()
    return pd.DataFrame(read)


def keep_rejected(workspace: Workspace, findings: Findings, file: str | None = None) -> None:
    table = workspace.store.rejected
    rejected = table.conform(findings.rejected_rows())
    if len(rejected):
        rejected = rejected.assign(file=file) if file else rejected
        same_files = f"file IN ({', '.join(map(literal, rejected['file'].unique()))})"
        known = rejected.merge(table.read(same_files).drop_duplicates(), how="left", indicator=True)
        table.append(known[known["_merge"] == "left_only"])

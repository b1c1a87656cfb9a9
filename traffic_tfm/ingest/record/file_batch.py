"""The files of readings in one ingest: which to read, which to set aside, and their commit."""

import math
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import pandas as pd

from traffic_tfm.config import ObservationSource
from traffic_tfm.errors import InputError
from traffic_tfm.ingest.findings import Findings
from traffic_tfm.ingest.formats import files
from traffic_tfm.ingest.formats.tables import Table
from traffic_tfm.ingest.readings.layouts import open_readings
from traffic_tfm.ingest.readings.scratch import Scratch
from traffic_tfm.ingest.readings.staging import Staging
from traffic_tfm.ingest.readings.zones import zones_in_project
from traffic_tfm.ingest.record import current_settings, old_meanings, storing
from traffic_tfm.ingest.record.catalog import Catalog, Key, Listed, Version, size_and_time
from traffic_tfm.ingest.record.entries import Read, record
from traffic_tfm.ingest.record.guards import RefusedError
from traffic_tfm.progress import bar, say
from traffic_tfm.store.commit import Commit
from traffic_tfm.store.digests import meaning_digest
from traffic_tfm.store.ledger import SET_ASIDE
from traffic_tfm.workspace import Workspace

MAX_REASON = 2000


class FileBatch:
    """Call `stage` and then `store`, holding the store's lock throughout."""

    def __init__(
        self,
        workspace: Workspace,
        listed: list[Listed],
        present: set[Key],
        findings: Findings,
        reread: bool,
        confirm: bool,
    ) -> None:
        """With `confirm`, files that were set aside are tried again, and the checks that ask for it are passed over."""
        self._workspace = workspace
        self._findings = findings
        self._confirm = confirm
        current_settings.begin(workspace, for_files=True)  # refuses a process with outdated settings before it reads
        readings = workspace.store.readings
        excluded = set(readings.stored.rules.at(readings.sequence()).of_whole_sources["source"])
        self._catalog = Catalog(readings.sources, workspace.config, excluded)
        versions = self._catalog.versions(listed, present)
        self._versions = list(zip((file.source for file in listed), versions, strict=True))
        self._has_new_settings = any(v.has_other_settings and not v.stays_aside for v in versions)
        self.reads_all = reread or self._has_new_settings

        left = old_meanings.left_with_other_meaning(workspace, self._catalog, versions)
        self._keeps_old_rows = bool(left) and not current_settings.keeps_old_rows(workspace)
        if self._keeps_old_rows and not confirm:
            raise old_meanings.refusal(left)
        shared = [entry for entry in self._catalog.by_source.values() if entry.is_shared]
        self._lacks_a_shared_file = any((entry.name, entry.block) not in present for entry in shared)
        self._reads_shared = any(v.before and v.before.is_shared and not v.is_unchanged for v in versions)

        self._staged: list[tuple[Staging, list[Version]]] = []
        self._unreadable: list[tuple[Version, InputError]] = []

    def has_read_with(self, source: ObservationSource) -> bool:
        return meaning_digest(source) in {entry.meaning for entry in self._catalog.by_source.values()}

    def stage(self, scratch_folder: Path, is_feed: bool) -> None:
        workspace, scratch = self._workspace, Scratch(scratch_folder)
        for source in workspace.config.observations:
            versions = [version for block, version in self._versions if block is source and self._is_due(version)]
            if not versions:
                continue
            versions.sort(key=lambda version: version.before.source if version.before else math.inf)
            replaced = [version.before.source for version in versions if version.before and self.reads_all]
            earlier = storing.earlier_readings(workspace, source, is_feed, replaced)
            zones = zones_in_project(workspace.folder, workspace.config, source, [version.path for version in versions])
            staging = Staging(source, workspace.config, scratch, self._findings, earlier, zones)
            self._staged.append((staging, self._read(staging, versions)))
            staging.settle(strict=False, is_confirmed=self._confirm)
        self._check_that_enough_was_read()

    def store(self, live_since: pd.Timestamp | None) -> storing.Counts:
        """Lands the good files, in place of their earlier rows, together with the record of the bad ones."""
        readings = self._workspace.store.readings
        if self.reads_all or any(staging.source.lane for staging, _ in self._staged):
            readings.note_lanes([readings.lanes.empty(), *(s.lanes_seen for s, _ in self._staged)], self.reads_all)
        while True:
            commit = current_settings.begin(self._workspace, for_files=True, keeps_old_rows=self._keeps_old_rows)
            self._record_unread(commit)
            blocks = [(staging, [self._as_read(commit, v) for v in versions]) for staging, versions in self._staged]
            try:
                counts = storing.store(
                    *(self._workspace, commit, blocks, self._findings),
                    entries=self._catalog.by_source,
                    live_since=None if self.reads_all else live_since,
                    is_guarded=not (self._confirm or self._has_new_settings),
                )
            except RefusedError:
                self._check_that_enough_was_read()
                continue
            if self._has_new_settings:
                self._findings.note(
                    "The settings changed, so the files were read again in place of their earlier rows."
                )
            return counts

    @property
    def errors(self) -> list[InputError]:
        """Why each file was set aside in this ingest."""
        return [error for _, error in self._failed()]

    @property
    def set_aside(self) -> dict[str, str]:
        """The reason for each file that is set aside, now or from before."""
        earlier = [v.last for _, v in self._versions if v.stays_aside and not self._is_due(v)]
        reasons = {entry.name: entry.reason or "" for entry in earlier if entry}
        return reasons | {version.entry.name: str(error) for version, error in self._failed()}

    @property
    def files_read(self) -> int:
        return sum(len(versions) - len(staging.problems) for staging, versions in self._staged)

    @property
    def files_unchanged(self) -> int:
        return sum(not (self._is_due(version) or version.stays_aside) for _, version in self._versions)

    @property
    def oldest(self) -> pd.Timestamp | None:
        return min((staging.oldest for staging, _ in self._staged if staging.oldest), default=None)

    def _is_due(self, version: Version) -> bool:
        if version.is_copy:
            return False
        if version.stays_aside:
            return self._confirm or self.reads_all
        is_shared = bool(version.before and version.before.is_shared)
        return self.reads_all or not version.is_unchanged or (is_shared and self._reads_shared)

    def _read(self, staging: Staging, versions: list[Version]) -> list[Version]:
        """Returns the files that could be read."""
        say(f"Reading {versions[0].path.name}" + (f" and {len(versions) - 1:,} more" if len(versions) > 1 else ""))
        read = []
        with bar("Reading") as show_progress:
            for done, version in enumerate(versions):
                show_progress(done / len(versions))
                try:
                    staging.read(self._tables(version, staging.source))
                    read.append(version)
                except InputError as error:
                    self._unreadable.append((version, error))
        return read

    def _tables(self, version: Version, source: ObservationSource) -> Iterator[Table]:
        path = version.path
        if (version.entry.stat or "").startswith("0:"):
            self._findings.note(f"{path} is empty.")
            return
        yield from open_readings(path, source)
        with files.reading(path):
            if size_and_time(path) != version.entry.stat:
                raise InputError(f"{path} changed while it was being read. Ingest again once it is whole.")

    def _failed(self) -> list[tuple[Version, InputError]]:
        refused = [(versions[file], e) for staging, versions in self._staged for file, e in staging.problems.items()]
        return self._unreadable + refused

    def _check_that_enough_was_read(self) -> None:
        """Raises where the settings are at fault: they fail on a file that was read before, or on most files."""
        findings, failed = self._findings, self._failed()
        for version, error in failed:
            if version.has_other_settings and version.holds_earlier_rows:
                raise error
        if self._workspace.store.readings.sequence() < 0 or self._has_new_settings:
            if failed and (len(failed) > self.files_read or not findings.rows_read):
                raise failed[0][1]
            if not findings.rows_read:
                reasons = "".join(f" {count:,} were rejected: {reason}." for reason, count in findings.rejected.items())
                raise InputError(
                    f"The observation files hold no readings.{reasons} Check `paths` and the measure columns "
                    "in traffic.toml."
                )

    def _record_unread(self, commit: Commit) -> None:
        failed = self._failed()
        entries = [replace(version.entry, state=SET_ASIDE, reason=str(error)[:MAX_REASON]) for version, error in failed]
        for _, version in self._versions:
            entries += version.old_name() if self._is_due(version) else version.bookkeeping()
        record(commit, entries)

    def _as_read(self, commit: Commit, version: Version) -> Read:
        how = "edited"
        if version.before and version.before.is_shared and self._lacks_a_shared_file:
            how = "added"
        elif version.holds_earlier_rows:
            how = "again" if self.reads_all else "grown"
        is_polled = version.entry.name.startswith("cache/feeds/")
        return replace(Read.numbered(commit, version.entry, how, version.before, is_polled), archives=version.archives)

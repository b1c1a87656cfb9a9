"""The files that earlier ingests read, which decides what the next one has to read."""

import hashlib
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import pandas as pd

from traffic_tfm.config import Config, ObservationSource
from traffic_tfm.ingest.formats import files
from traffic_tfm.ingest.readings.titles import FROM_PATH
from traffic_tfm.ingest.record.entries import Entry
from traffic_tfm.store.digests import meaning_digest, settings_digest
from traffic_tfm.store.ledger import COPY, READ, RENAMED, SET_ASIDE
from traffic_tfm.store.tables import Table

Key = tuple[str, int]  # a file's name, and which of the blocks that list it is meant


def size_and_time(path: Path) -> str:
    stat = path.stat()
    return f"{stat.st_size}:{stat.st_mtime_ns}"


def name_in_project(path: Path, root: Path) -> str:
    return path.relative_to(root).as_posix() if path.is_relative_to(root) else str(path)


def digests(path: Path, earlier_stat: str | None = None) -> tuple[str, str]:
    """Returns the digests of the file as far as its earlier size, and of all of it."""
    bytes_left = int((earlier_stat or "0").partition(":")[0])
    digest = hashlib.sha256()
    with files.reading(path), path.open("rb") as content:
        while bytes_left and (block := content.read(min(bytes_left, 1 << 24))):
            digest.update(block)
            bytes_left -= len(block)
        return digest.hexdigest()[:32], hashlib.file_digest(content, lambda: digest).hexdigest()[:32]


@dataclass(frozen=True)
class Listed:
    """A file that a block lists. `path` is a copy where the file is a log that never rests."""

    path: Path
    key: Key
    source: ObservationSource


@dataclass(frozen=True)
class Version:
    """A listed file as it is now."""

    path: Path
    entry: Entry  # still without numbers
    last: Entry | None  # what was last recorded under its name
    before: Entry | None  # its last read, perhaps under another name
    holds_earlier_rows: bool  # whether it is unchanged since then, or has only grown
    is_copy: bool = False
    archives: Entry | None = None  # of a file that it was a copy of, the part which that file has since left behind

    @property
    def has_other_settings(self) -> bool:
        return bool(self.before and self.before.settings != self.entry.settings)

    @property
    def is_unchanged(self) -> bool:
        return bool(self.before and self.before.digest == self.entry.digest)

    @property
    def stays_aside(self) -> bool:
        last, entry = self.last, self.entry
        return bool(last and (last.state, last.digest, last.settings) == (SET_ASIDE, entry.digest, entry.settings))

    def bookkeeping(self) -> list[Entry]:
        """What to record of a file that is not read: that it was touched, copied or renamed."""
        entry, last, before = self.entry, self.last, self.before
        if self.stays_aside and last:
            current = replace(last, stat=entry.stat)
        elif before:
            current = replace(before, name=entry.name, block=entry.block, stat=entry.stat)
        else:
            current = replace(entry, state=COPY)
        return [] if current == last else [*self.old_name(), current]

    def old_name(self) -> list[Entry]:
        """The record that frees the name which a renamed file had."""
        before = self.before
        return [replace(before, state=RENAMED)] if before and before.name != self.entry.name else []


class Catalog:
    """A snapshot of the files in the store's table of sources."""

    def __init__(self, table: Table, config: Config, excluded: Collection[int] = ()) -> None:
        """`excluded` has the numbers of the sources that are excluded as a whole."""
        self._config = config
        self._excluded = excluded
        self._last: dict[Key, Entry] = {}
        self._read: dict[Key, Entry] = {}
        self._by_digest: dict[str, list[Entry]] = {}  # every version that was read
        self.by_source: dict[int, Entry] = {}
        for entry in Entry.read(table, "kind = 'file'"):
            key = entry.name, entry.block
            if entry.state == RENAMED:
                self._last.pop(key, None)
                self._read.pop(key, None)
                continue
            self._last[key] = entry
            if entry.state == READ:
                self._read[key] = self.by_source[entry.source] = entry
                self._by_digest.setdefault(entry.digest, []).append(entry)

    def __len__(self) -> int:
        return len(self._last)

    def versions(self, listed: Sequence[Listed], present: set[Key]) -> list[Version]:
        """Hashes the files whose size or time has changed. `present` has every file that is listed, read now or not."""
        digests_by_source = {}
        for source in self._config.observations:
            digests_by_source[id(source)] = settings_digest(self._config, source), meaning_digest(source)
        present = set(present)
        return [self._version(file, *digests_by_source[id(file.source)], present) for file in listed]

    def _version(self, file: Listed, settings: str, meaning: str, present: set[Key]) -> Version:
        last, before, stat = self._last.get(file.key), self._read.get(file.key), size_and_time(file.path)
        if last and last.stat == stat:
            earlier_part = digest = last.digest
        else:
            earlier_part, digest = digests(file.path, before.stat if before else None)
        entry = Entry("file", file.key[0], digest, file.key[1], stat=stat, settings=settings, meaning=meaning)
        if before or any(label in (file.source.site or "") for label in FROM_PATH):
            return Version(file.path, entry, last, before, bool(before and before.digest in (digest, earlier_part)))

        twins = self._by_digest.get(digest, [])
        for twin in (self.by_source[twin.source] for twin in twins):
            key = twin.name, twin.block
            if twin.digest == digest and key not in present and (twin.meaning == meaning or not self._is_used(twin)):
                present.add(key)  # only one file can take its place
                return Version(file.path, entry, last, twin, True)
        if last and last.state == COPY:
            archives = self._left_behind(last.digest)
            if last.digest == digest and not (archives and archives.settings != settings):
                return Version(file.path, entry, last, None, False, is_copy=True)
            if archives and (last.digest == digest or not twins):
                return Version(file.path, entry, last, None, False, archives=archives)
        return Version(file.path, entry, last, None, False, any(self._stands_for(twin, settings) for twin in twins))

    def _stands_for(self, twin: Entry, settings: str) -> bool:
        """Says whether a file with the same content would add nothing. It does if it restores an excluded file."""
        is_restored = twin.source in self._excluded and self.by_source[twin.source].digest != twin.digest
        return twin.settings == settings and not is_restored

    def _left_behind(self, digest: str) -> Entry | None:
        """Returns the read of that content if its file has moved on, with `last` moved to before what it holds now."""
        for twin in self._by_digest.get(digest, []):
            now = self.by_source[twin.source]
            if now.has_history and twin.first and twin.last and now.first and twin.first < now.first:
                return replace(twin, last=min(twin.last, now.first - pd.Timedelta(seconds=1)))
        return None

    def _is_used(self, entry: Entry) -> bool:
        """Says whether a block still gives files the meaning that this one had."""
        return entry.meaning in {meaning_digest(source) for source in self._config.observations}

"""The record of the files that earlier ingests read, which decides what the next one has to read."""

import hashlib
import math
from dataclasses import dataclass, replace
from pathlib import Path

import pandas as pd

from traffic_tfm.ingest.formats import files
from traffic_tfm.store.tables import Table

NO_COMMIT = -1  # the `sequence` of a file that changed no stored row


def digest_of(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:32]


def size_and_time(path: Path) -> str:
    stat = path.stat()
    return f"{stat.st_size}:{stat.st_mtime_ns}"


@dataclass(frozen=True)
class FileVersion:
    """A file as it is now. The fields are named like the columns of the store's table of files."""

    path: str
    stat: str  # its size and time
    digest: str  # of its content
    settings: str  # the digest of the settings that it is read with
    grew_from: str | None = None  # the digest of the version last read, if rows were only added since
    rows_seen: int = 0  # the number of that version's last whole row, if it was read with these settings


class FilesRead:
    """A snapshot of the store's table of files. What is recorded through it shows only in the next snapshot."""

    def __init__(self, table: Table, root: Path) -> None:
        self._table = table
        self._root = root
        self._rows = rows = table.read().sort_values(["recorded", "path"])
        withdrawn = rows["sequence"][rows["kind"] == "withdrawn"]
        self._observations = rows[(rows["kind"] == "observations") & ~rows["sequence"].isin(withdrawn)]
        self._last_read = self._observations.drop_duplicates("path", keep="last").set_index("path").to_dict("index")
        self._order = {path: place for place, path in enumerate(self._observations["path"].unique())}
        self._contents = set(zip(self._observations["digest"], self._observations["settings"], strict=True))

    def _name(self, path: Path) -> str:
        return path.relative_to(self._root).as_posix() if path.is_relative_to(self._root) else str(path)

    def is_untouched(self, path: Path) -> bool:
        """Says whether the file has the size and time that it had when it was read. It is not opened."""
        return path.exists() and self._last_read.get(self._name(path), {}).get("stat") == size_and_time(path)

    def version_of(self, path: Path, settings: str) -> FileVersion:
        """Hashes the file, unless its size and time are unchanged."""
        name = self._name(path)
        stat = size_and_time(path)
        last_read = self._last_read.get(name, {})
        if last_read.get("stat") == stat:
            return FileVersion(name, stat, last_read["digest"], settings)

        # The hash is taken at the file's earlier size too. If it matches there, the file has only grown.
        bytes_left = int(last_read.get("stat", "0").partition(":")[0])
        digest = hashlib.sha256()
        block = b""
        with files.reading(path), path.open("rb") as content:
            while bytes_left and (block := content.read(min(bytes_left, 1 << 24))):
                digest.update(block)
                bytes_left -= len(block)
            has_grown = digest.hexdigest()[:32] == last_read.get("digest")
            version = FileVersion(name, stat, hashlib.file_digest(content, lambda: digest).hexdigest()[:32], settings)
        if not has_grown:
            return version
        last_whole_row = int(last_read["last_row"]) - (0 if block.endswith(b"\n") else 1)
        rows_seen = last_whole_row if last_read["settings"] == settings else 0
        return replace(version, grew_from=last_read["digest"], rows_seen=rows_seen)

    def is_read(self, version: FileVersion) -> bool:
        """A copy under a new name counts as read. A file changed back to earlier content is a correction to read."""
        if last_read := self._last_read.get(version.path):
            return (last_read["digest"], last_read["settings"]) == (version.digest, version.settings)
        return (version.digest, version.settings) in self._contents

    def reading_order(self, version: FileVersion) -> float:
        """A sort key that puts files in the order in which they were first read, and new files last."""
        return self._order.get(version.path, math.inf)

    def settings_changed(self, versions: list[FileVersion]) -> bool:
        """Says whether any of the files was last read with settings that no longer apply to it."""
        current = {(version.path, version.settings) for version in versions}
        known_paths = {version.path for version in versions} & self._last_read.keys()
        return any((path, self._last_read[path]["settings"]) not in current for path in known_paths)

    def replaceable_commits(self, versions: list[FileVersion]) -> tuple[list[int], int]:
        """Returns the commits whose rows are all still in the files, and the number of the other commits."""
        present = {digest for version in versions for digest in (version.digest, version.grew_from)}
        for digest, grew_from in self._observations[["digest", "grew_from"]].to_numpy()[::-1]:
            if digest in present:
                present.add(grew_from)
        is_whole = self._observations["digest"].isin(present).groupby(self._observations["sequence"]).all()
        is_whole = is_whole[is_whole.index > NO_COMMIT]
        return is_whole.index[is_whole].tolist(), int((~is_whole).sum())

    def was_stored_by(self, version: FileVersion, commits: list[int]) -> bool:
        """Says whether the file still holds the rows last read from it, and no other commit stored them."""
        last_read = self._last_read.get(version.path)
        if not last_read or last_read["digest"] not in (version.digest, version.grew_from):
            return False
        return last_read["sequence"] in (NO_COMMIT, *commits)

    def fingerprint(self, kind: str) -> str | None:
        """Returns the fingerprint that `record_context` last noted for a kind of context."""
        digests = self._rows["digest"][(self._rows["kind"] == kind) & self._rows["path"].isna()]
        return str(digests.iloc[-1]) if len(digests) else None

    def record(self, kind: str, rows: pd.DataFrame) -> None:
        # This uses the real clock, never a simulated one, because it orders the rows.
        self._table.append(rows.assign(kind=kind, recorded=pd.Timestamp.now("UTC")))

    def record_touched(self, versions: list[FileVersion]) -> None:
        """Notes the new time of files whose content is unchanged, so that they are not hashed again."""
        rows = []
        for version in versions:
            last_read = self._last_read.get(version.path)
            if last_read and last_read["stat"] != version.stat and self.is_read(version):
                rows.append(last_read | {"path": version.path, "stat": version.stat})
        self.record("observations", pd.DataFrame(rows))

    def record_context(self, kind: str, fingerprint: str, paths: list[Path]) -> None:
        """Notes what a kind of context, such as weather, was read from. The fingerprint is the row without a path."""
        rows = [{"path": self._name(path), "digest": self.version_of(path, "").digest} for path in paths]
        self.record(kind, pd.DataFrame([*rows, {"digest": fingerprint}]))

    def digests(self) -> pd.DataFrame:
        """Returns `kind`, `path` and `digest` of each file of readings as last read, and of the latest context."""
        context = self._rows[~self._rows["kind"].isin(["observations", "withdrawn"])]
        context = context[context["recorded"] == context.groupby("kind")["recorded"].transform("max")]
        observations = self._observations.drop_duplicates("path", keep="last")
        return pd.concat([observations, context.dropna(subset="path")])[["kind", "path", "digest"]]

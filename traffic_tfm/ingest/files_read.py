"""Which files an ingest has to read, from what earlier ones recorded."""

import hashlib
import math
from dataclasses import dataclass, replace
from pathlib import Path

import pandas as pd

from traffic_tfm.ingest.formats import files
from traffic_tfm.store.tables import Table


def digest_of(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:32]


def stat_of(path: Path) -> str:
    stat = path.stat()
    return f"{stat.st_size}:{stat.st_mtime_ns}"


@dataclass(frozen=True)
class Entry:
    path: str
    stat: str
    digest: str
    settings: str
    grew_from: str | None = None  # the digest of the version last read, if rows were only added since
    rows_seen: int = 0  # the number of that version's last whole row, if it was read with these settings


class Ledger:
    def __init__(self, table: Table, root: Path) -> None:
        self._table, self._root = table, root
        self._rows = table.read().sort_values(["recorded", "path"])
        withdrawn = self._rows["sequence"][self._rows["kind"] == "withdrawn"]
        self._read = self._rows[(self._rows["kind"] == "observations") & ~self._rows["sequence"].isin(withdrawn)]
        self._by_path = self._read.drop_duplicates("path", keep="last").set_index("path").to_dict("index")
        self._arrivals = {path: place for place, path in enumerate(self._read["path"].unique())}
        self._contents = set(zip(self._read["digest"], self._read["settings"], strict=True))

    def _name(self, path: Path) -> str:
        return path.relative_to(self._root).as_posix() if path.is_relative_to(self._root) else str(path)

    def is_as_read(self, path: Path) -> bool:
        """By size and time alone, without opening it."""
        return path.exists() and self._by_path.get(self._name(path), {}).get("stat") == stat_of(path)

    def entry(self, path: Path, settings: str) -> Entry:
        name = self._name(path)
        stat, known = stat_of(path), self._by_path.get(name, {})
        if known.get("stat") == stat:
            return Entry(name, stat, known["digest"], settings)
        digest, block, left = hashlib.sha256(), b"", int(known.get("stat", "0").partition(":")[0])
        with files.reading(path), path.open("rb") as content:
            while left and (block := content.read(min(left, 1 << 24))):
                digest.update(block)
                left -= len(block)
            grew = digest.hexdigest()[:32] == known.get("digest")
            entry = Entry(name, stat, hashlib.file_digest(content, lambda: digest).hexdigest()[:32], settings)
        if not grew:
            return entry
        whole_rows = int(known["last_row"]) - (not block.endswith(b"\n"))
        return replace(entry, grew_from=known["digest"], rows_seen=whole_rows if known["settings"] == settings else 0)

    def is_read(self, entry: Entry) -> bool:
        """A copy under a new name counts as read. A file changed back to earlier content does not: it corrects."""
        if known := self._by_path.get(entry.path):
            return (known["digest"], known["settings"]) == (entry.digest, entry.settings)
        return (entry.digest, entry.settings) in self._contents

    def arrival(self, entry: Entry) -> float:
        """Orders files as they were first read, with new ones last."""
        return self._arrivals.get(entry.path, math.inf)

    def settings_changed(self, entries: list[Entry]) -> bool:
        present = {(entry.path, entry.settings) for entry in entries}
        paths = {entry.path for entry in entries}
        return any(path in paths and (path, known["settings"]) not in present for path, known in self._by_path.items())

    def replaceable(self, entries: list[Entry]) -> tuple[list[int], int]:
        """The commits whose rows are all still in the files, to be read again, and the number of other commits."""
        present = {digest for entry in entries for digest in (entry.digest, entry.grew_from)}
        for digest, earlier in self._read[["digest", "grew_from"]].to_numpy()[::-1]:
            if digest in present:
                present.add(earlier)
        whole = self._read["digest"].isin(present).groupby(self._read["sequence"]).all()
        whole = whole[whole.index >= 0]
        return whole.index[whole].tolist(), int((~whole).sum())

    def is_withdrawn(self, entry: Entry, sequences: list[int]) -> bool:
        """Whether the file's rows, as they were last read, go with these commits."""
        known = self._by_path.get(entry.path)
        return bool(
            known and known["digest"] in (entry.digest, entry.grew_from) and known["sequence"] in (-1, *sequences)
        )

    def fingerprint(self, kind: str) -> str | None:
        own = self._rows[(self._rows["kind"] == kind) & self._rows["path"].isna()]
        return next(iter(own["digest"][::-1]), None)

    def record_touched(self, entries: list[Entry]) -> None:
        """Files with a new time and the old content, as after a copy, so that they are not hashed again."""
        known = [(entry, self._by_path[entry.path]) for entry in entries if entry.path in self._by_path]
        rows = [row | {"path": e.path, "stat": e.stat} for e, row in known if self.is_read(e) and row["stat"] != e.stat]
        self.record("observations", pd.DataFrame(rows))

    def record(self, kind: str, rows: pd.DataFrame) -> None:
        # By the real clock, since it orders the rows.
        self._table.append(rows.assign(kind=kind, recorded=pd.Timestamp.now("UTC")))

    def record_context(self, kind: str, fingerprint: str, paths: list[Path]) -> None:
        """Notes what a kind of context, such as weather, was read from. The fingerprint is the row without a path."""
        entries = [self.entry(path, "") for path in paths]
        rows = [{"path": entry.path, "digest": entry.digest} for entry in entries]
        self.record(kind, pd.DataFrame([*rows, {"digest": fingerprint}]))

    def digests(self) -> pd.DataFrame:
        """kind, path, digest: every file of readings as it was last read, and the context's latest files."""
        context = self._rows[~self._rows["kind"].isin(["observations", "withdrawn"])]
        context = context[context["recorded"] == context.groupby("kind")["recorded"].transform("max")]
        readings = self._read.drop_duplicates("path", keep="last")
        return pd.concat([readings, context.dropna(subset="path")])[["kind", "path", "digest"]]

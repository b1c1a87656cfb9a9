"""The record of the files of segments, weather, events and calendars that were last read."""

from pathlib import Path

import pandas as pd

from traffic_tfm.ingest.record.catalog import digests, name_in_project
from traffic_tfm.store.tables import Table


class FilesRead:
    """A snapshot of the store's table of files. What is recorded through it shows only in the next snapshot."""

    def __init__(self, table: Table, root: Path) -> None:
        self._table = table
        self._root = root
        self._rows = table.read("kind NOT IN ('observations', 'withdrawn')").sort_values(["recorded", "path"])

    def fingerprint(self, kind: str) -> str | None:
        """Returns the fingerprint that `record` last noted for a kind of context."""
        found = self._rows["digest"][(self._rows["kind"] == kind) & self._rows["path"].isna()]
        return str(found.iloc[-1]) if len(found) else None

    def record(self, kind: str, fingerprint: str, paths: list[Path]) -> None:
        """Notes what a kind of context, such as weather, was read from. The fingerprint is the row without a path."""
        rows = [{"path": name_in_project(path, self._root), "digest": digests(path)[1]} for path in paths]
        # This uses the real clock, never a simulated one, because it orders the rows.
        recorded = pd.Timestamp.now("UTC")
        self._table.append(pd.DataFrame([*rows, {"digest": fingerprint}]).assign(kind=kind, recorded=recorded))

    def digests(self) -> pd.DataFrame:
        """Returns `kind`, `path` and `digest` of the files that each kind was last read from."""
        rows = self._rows[self._rows["recorded"] == self._rows.groupby("kind")["recorded"].transform("max")]
        return rows.dropna(subset="path")[["kind", "path", "digest"]]

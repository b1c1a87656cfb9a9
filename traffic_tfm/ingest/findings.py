"""What reading the sources turned up: counts, rejected rows and notes for the report."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import pandas as pd

MAX_KEPT = 100_000  # rejected rows kept for each reason in one ingest; all are counted


@dataclass
class Findings:
    rows_read: int = 0
    identical_duplicates: int = 0
    conflicting_duplicates: int = 0
    rejected: Counter[str] = field(default_factory=Counter)
    notes: list[str] = field(default_factory=list)
    _rejected_rows: list[pd.DataFrame] = field(default_factory=list)

    def reject(self, file: Any, rows: Any, column: str, values: Any, reason: str) -> None:
        """Counts the row numbers `rows` as rejected. `file` and `values` are one value, or one for each row."""
        room = max(MAX_KEPT - self.rejected[reason], 0)
        if len(rows):
            self.rejected[reason] += len(rows)
            rejected = pd.DataFrame({"file": file, "row": rows, "column": column, "value": values, "reason": reason})
            self._rejected_rows.append(rejected.head(room).astype({"value": "str"}))

    def note(self, text: str) -> None:
        if text not in self.notes:
            self.notes.append(text)

    @contextmanager
    def all_or_nothing(self) -> Iterator[None]:
        """If the block raises, what it found is forgotten."""
        before = self.rows_read, self.rejected.copy(), len(self.notes), len(self._rejected_rows)
        try:
            yield
        except BaseException:
            self.rows_read, self.rejected, notes, rejections = before
            del self.notes[notes:], self._rejected_rows[rejections:]
            raise

    def rejected_rows(self) -> pd.DataFrame:
        if not self._rejected_rows:
            return pd.DataFrame(columns=["file", "row", "column", "value", "reason"])
        return pd.concat(self._rejected_rows, ignore_index=True)

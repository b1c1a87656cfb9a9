"""Traces staged rows back to their tables, to reject them or to refuse their file."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from traffic_tfm.errors import InputError
from traffic_tfm.ingest.findings import Findings


@dataclass(frozen=True)
class Origins:
    """Rows bear `row`, their number in the table, and `stamp`, a code that belongs to one table."""

    stamps: pd.DataFrame  # by code: `first`, `second` and `late` as in Intervals, `zone`, `table` and `file`
    labels: list[str]  # by table
    ids: "pd.Index[str]"  # by segment code
    findings: Findings
    problems: dict[int, InputError]  # by file, why it cannot be stored

    def field(self, rows: pd.DataFrame, name: str) -> np.ndarray:
        return np.asarray(self.stamps[name].to_numpy().take(rows["stamp"].to_numpy()))

    def label(self, rows: pd.DataFrame) -> str:
        """Of the first row's table."""
        return self.labels[int(self.field(rows[:1], "table")[0])]

    def reject(self, rows: pd.DataFrame, column: str, reason: str) -> None:
        if len(rows):
            files = np.array(self.labels, object)[self.field(rows, "table")]
            self.findings.reject(files, rows["row"].to_numpy(), column, rows[column].to_numpy(), reason)

    def refuse(self, rows: pd.DataFrame, error: InputError) -> None:
        """Refuses each file that the rows come from."""
        for file in np.unique(self.field(rows, "file")):
            self.problems.setdefault(int(file), error)

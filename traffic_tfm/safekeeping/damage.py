"""One thing that `check` has found."""

from dataclasses import dataclass

import pandas as pd

from traffic_tfm.display import local_time
from traffic_tfm.errors import some


@dataclass(frozen=True)
class Damage:
    part: str  # a table's name, `models` or `mlflow`
    file: str  # inside that part; empty where the whole of it is meant
    problem: str
    rows: int | None = None  # this and the rest say what it held, as far as that is known
    first: pd.Timestamp | None = None
    last: pd.Timestamp | None = None
    sources: tuple[str, ...] = ()

    def describe(self, zone: str) -> str:
        text = f"{self.part}/{self.file}: {self.problem}." if self.file else f"{self.part}: {self.problem}."
        if self.rows is not None:
            text += f" It held {self.rows:,} rows"
            if pd.notna(self.first) and pd.notna(self.last):
                text += f", from {local_time(self.first, zone)} to {local_time(self.last, zone)}"
            text += "."
        if self.sources:
            text += f" Sources: {some(self.sources, 10)}."
        return text

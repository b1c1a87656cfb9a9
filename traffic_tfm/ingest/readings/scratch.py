"""Where rows wait between the passes of an ingest."""

from collections.abc import Sequence
from itertools import count
from pathlib import Path

import pandas as pd
import pyarrow as pa
from pyarrow import feather


class Scratch:
    """Numbered tables. They are kept in `folder`, so that memory does not grow with the files, or else in memory."""

    def __init__(self, folder: Path | None = None) -> None:
        self._folder = folder
        self._in_memory: dict[int, pa.Table] = {}
        self._numbers = count()

    def put(self, rows: pd.DataFrame | pa.Table) -> int:
        number = next(self._numbers)
        # As plain arrays, columns need no copy in either direction.
        table = pa.table({name: rows[name].to_numpy() for name in rows}) if isinstance(rows, pd.DataFrame) else rows
        if self._folder:
            feather.write_feather(table, self._folder / str(number), compression="uncompressed")
        else:
            self._in_memory[number] = table
        return number

    def table(self, number: int) -> pa.Table:
        """Maps the table's file into memory. Windows cannot remove the file while the result is in use."""
        if self._folder:
            return feather.read_table(self._folder / str(number), memory_map=True)
        return self._in_memory[number]

    def frame(self, number: int, without: Sequence[str] = ()) -> pd.DataFrame:
        rows: pd.DataFrame = self.table(number).drop_columns(without).to_pandas()
        return rows

    def remove(self, number: int) -> None:
        if self._folder:
            (self._folder / str(number)).unlink()
        else:
            del self._in_memory[number]

"""The rows that a file lists without a reading. A mended file takes back what it said there before."""

from dataclasses import dataclass, field

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from traffic_tfm.ingest.readings.scratch import Scratch


@dataclass
class Blanks:
    """Call `add` for each chunk of a table, and then `finish_table`. The rows wait in the scratch."""

    scratch: Scratch
    _chunks: list[int] = field(default_factory=list)
    _starts: "list[pd.Series[float]]" = field(default_factory=list)  # for each chunk of a finished table, by stamp code

    def add(self, segment: NDArray[np.int32], stamp: NDArray[np.int32]) -> None:
        if len(segment):
            self._chunks.append(self.scratch.put(pd.DataFrame({"segment": segment, "stamp": stamp})))

    def finish_table(self, starts: "pd.Series[float]") -> None:
        """`starts` is indexed by stamp code. Rows whose code it lacks are passed over."""
        self._starts += [starts] * (len(self._chunks) - len(self._starts))

    def cover(self, segment: NDArray[np.intp], start: NDArray[np.int64], step_s: int) -> NDArray[np.bool_]:
        """Marks the places that lie in a step which is blank."""
        # A key holds the segment in its high bits and the time in its low bits, so one search serves all segments.
        parts = [np.zeros(0, np.int64)]
        for chunk, starts in zip(self._chunks, self._starts, strict=True):
            rows = self.scratch.frame(chunk)
            rows = rows.assign(start=rows["stamp"].map(starts)).dropna().astype(np.int64)
            parts.append(rows["segment"].to_numpy() << 34 | rows["start"].to_numpy())
        blank, keys = np.sort(np.concatenate(parts)), segment << 34 | start
        return np.asarray(blank.searchsorted(keys, "right") > blank.searchsorted(keys - step_s, "right"))

"""Tells quickly which readings lie in any of many periods, each of one segment or of all."""

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from traffic_tfm.instants import as_seconds
from traffic_tfm.panel.grid import Grid

END_OF_TIME_S = 1 << 33

Numbers = NDArray[np.int64]


def bounds_s(rules: pd.DataFrame) -> tuple[Numbers, Numbers]:
    """Returns `start` and `end` in seconds. Where one is blank, the period is open on that side."""
    start = np.nan_to_num(as_seconds(rules["start"]), nan=0)
    end = np.nan_to_num(as_seconds(rules["end"]), nan=END_OF_TIME_S)
    return start.astype(np.int64), end.astype(np.int64)


class Periods:
    def __init__(self, rules: pd.DataFrame) -> None:
        """`rules` has `segment_id`, `start` and `end`. A blank id stands for every segment."""
        self._codes, self._ids = pd.factorize(rules["segment_id"])
        self._start, self._end = bounds_s(rules)

    def __len__(self) -> int:
        return len(self._start)

    def cover(self, ids: pd.Categorical, start: Numbers, length_s: NDArray[np.integer] | int) -> NDArray[np.bool_]:
        """Marks the readings that overlap a period. Each begins at `start`, in seconds."""
        covered = np.zeros(len(start), bool)
        if not (len(self) and len(start)):
            return covered
        longest_s = np.max(length_s)
        near = (self._start < start.max() + longest_s) & (self._end > start.min())
        if (of_all := near & (self._codes < 0)).any():
            covered |= _overlap(start, start + length_s, self._start[of_all], self._end[of_all])

        segment = self._positions(ids.categories)
        own = near & (segment >= 0)
        if own.any():
            segment, begins, ends = segment[own], self._start[own], self._end[own]
            # Most readings lie outside the span of all their segment's periods, which is quick to see.
            earliest = np.full(len(ids.categories), END_OF_TIME_S)
            latest = np.zeros_like(earliest)
            np.minimum.at(earliest, segment, begins - longest_s)
            np.maximum.at(latest, segment, ends)
            doubtful = np.flatnonzero((start > earliest.take(ids.codes)) & (start < latest.take(ids.codes)))
            # A key holds the segment in its high bits, so that one search serves all segments.
            keys = ids.codes[doubtful].astype(np.int64) << 34 | start[doubtful]
            lengths = np.broadcast_to(length_s, len(start))[doubtful]
            covered[doubtful] |= _overlap(keys, keys + lengths, segment << 34 | begins, segment << 34 | ends)
        return covered

    def blank(self, values: NDArray[np.float32], grid: Grid, ids: "pd.Index[str]") -> None:
        """Sets the cells of a (step, segment) array that overlap a period to NaN."""
        first = np.clip((self._start - grid.start_s) // grid.step_s, 0, grid.steps)
        stop = np.clip(-((grid.start_s - self._end) // grid.step_s), 0, grid.steps)
        segment = self._positions(ids)
        applies = (first < stop) & ((segment >= 0) | (self._codes < 0))
        for begin, end, column in np.column_stack([first, stop, segment])[applies].tolist():
            values[begin:end, slice(None) if column < 0 else column] = np.nan

    def _positions(self, ids: "pd.Index[str]") -> Numbers:
        """Where each period's segment is among `ids`. That is -1 for other segments, and for a period of all."""
        return np.append(ids.get_indexer(self._ids), -1)[self._codes]


def _overlap(start: Numbers, end: Numbers, period_start: Numbers, period_end: Numbers) -> NDArray[np.bool_]:
    order = period_start.argsort()
    reach = np.append(0, np.maximum.accumulate(period_end[order]))  # the latest end among the first so many periods
    return np.asarray(reach[period_start[order].searchsorted(end)] > start)

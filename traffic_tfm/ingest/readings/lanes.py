"""Tracks which lanes each segment has, so that a count with a lane missing never passes as a low count."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from traffic_tfm.ingest.formats.cells import Codebook
from traffic_tfm.instants import as_seconds, as_times
from traffic_tfm.task import DAY_S

TOTALS = r"(?i)totale?t?|all( lanes)?|sum(me)?|gesamt|alle"
REMEMBERED_S = 7 * DAY_S
SPAN_COLUMNS = ["segment", "lane", "first", "last"]

Values = NDArray[np.float32]


@dataclass
class Lanes:
    """The lanes seen in one ingest. A lane exists from a week before its first row to a week after its last."""

    earlier: pd.DataFrame | None  # from earlier ingests, as `spans` returns them
    total: str | None = None  # a name for all lanes together, besides the usual ones
    names: Codebook = field(default_factory=Codebook)
    _spans: pd.DataFrame = field(default_factory=lambda: pd.DataFrame(columns=SPAN_COLUMNS, dtype=int))

    def add(self, rows: pd.DataFrame) -> None:
        """Takes the codes `segment` and `lane`, and `start` in seconds. Rows without a reading count too."""
        rows = rows.dropna().astype(np.int64)
        self._spans = _joined([self._spans, rows.assign(first=rows["start"], last=rows["start"])])

    def spans(self, segment_ids: "pd.Index[str]") -> pd.DataFrame:
        """Returns `segment_id`, `lane`, and the times of the lane's `first` and `last` row."""
        spans = self._spans
        columns = {"segment_id": segment_ids[spans["segment"]], "lane": self.names.texts[spans["lane"]]}
        return pd.DataFrame(columns).assign(first=as_times(spans["first"]), last=as_times(spans["last"]))

    def counter(self, segment_ids: "pd.Index[str]") -> Callable[[pd.DataFrame], np.ndarray]:
        """Returns a function that says, for rows with `segment` and `start`, how many lanes the segment then had."""
        spans = self._spans
        if self.earlier is not None:
            first, last = (as_seconds(self.earlier[end]).astype(np.int64) for end in ("first", "last"))
            segment = segment_ids.get_indexer(pd.Index(self.earlier["segment_id"]))
            lane = self.names.encode(pd.Index(self.earlier["lane"]))
            known = pd.DataFrame({"segment": segment, "lane": lane, "first": first, "last": last}, dtype=np.int64)
            spans = _joined([spans, known[segment >= 0]])
        # A key holds the segment in its high bits and the time in its low bits, so one search serves all segments.
        begins = np.sort(spans["segment"].to_numpy() << 34 | (spans["first"].to_numpy() - REMEMBERED_S))
        ends = np.sort(spans["segment"].to_numpy() << 34 | (spans["last"].to_numpy() + REMEMBERED_S))
        with_total = self._totals()["segment"]

        def count(rows: pd.DataFrame) -> np.ndarray:
            keys = rows["segment"].to_numpy(np.int64) << 34 | rows["start"].to_numpy()
            existing = begins.searchsorted(keys, "right") - ends.searchsorted(keys)
            return np.where(rows["segment"].isin(with_total), 1, existing)

        return count

    def without_parts_of_totals(self, rows: pd.DataFrame) -> pd.DataFrame:
        """Where a segment has a row for all its lanes together, that row alone counts."""
        totals = self._totals()
        return rows[rows["lane"].isin(totals["lane"]) | ~rows["segment"].isin(totals["segment"])].reset_index(drop=True)

    def _totals(self) -> pd.DataFrame:
        names = self.names.texts
        is_total = names.str.fullmatch(TOTALS) | names.str.casefold().isin([self.total and self.total.casefold()])
        return self._spans[is_total[self._spans["lane"]]]


def _joined(spans: list[pd.DataFrame]) -> pd.DataFrame:
    return pd.concat(spans).groupby(["segment", "lane"], as_index=False).agg({"first": "min", "last": "max"})


def combine_lane_columns(measure: str, lanes: list[Values], volumes: list[Values]) -> Values:
    """Adds up volumes where every lane has one. Other measures are averaged, speeds by volume."""
    if len(lanes) == 1:
        return lanes[0]
    values = np.array(lanes)
    if measure == "volume":
        return np.asarray(values.sum(0))
    weights = np.isfinite(values).astype(np.float32)
    if measure == "speed" and len(volumes) == len(lanes):
        counted = np.nan_to_num(np.array(volumes) * weights)
        weights = np.where(counted.any(0), counted, weights)
    with np.errstate(invalid="ignore"):
        return np.asarray(np.nansum(values * weights, 0) / weights.sum(0))

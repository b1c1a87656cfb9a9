"""Gives each staged reading its interval, in the light of its segment's other readings, stored ones included.

That takes a segment's rows from every slice of time. It is done only for the doubtful segments, which `screen` finds.
"""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from traffic_tfm.config import ObservationSource
from traffic_tfm.errors import NeedsSettingError
from traffic_tfm.ingest.readings import vehicles
from traffic_tfm.ingest.readings.duplicates import OVERWRITTEN
from traffic_tfm.ingest.readings.intervals import Bounds, jitter_s
from traffic_tfm.ingest.readings.origins import Origins
from traffic_tfm.ingest.readings.running_totals import differences
from traffic_tfm.ingest.readings.spacing import CONVINCING_GAPS, INTERVALS_S, TOO_LONG_S, Spacing
from traffic_tfm.instants import as_seconds, as_times
from traffic_tfm.task import DAY_S, HOUR_S, VALUES, format_duration

AROUND_S = (CONVINCING_GAPS + 1) * HOUR_S  # stored readings this close to new ones are looked at
PLACE = ["start", "interval_s", "late_s"]


def highest_volume(interval_s: "int | pd.Series[int]") -> np.ndarray:
    return np.asarray(np.maximum(60_000 * np.asarray(interval_s, float) / HOUR_S, 5000))


@dataclass(frozen=True)
class Earlier:
    """What the store holds already. By default that is nothing."""

    bounds: Bounds = field(default_factory=Bounds)
    lanes: pd.DataFrame | None = None
    summary: pd.DataFrame | None = None  # by segment id: `first`, `last` and the `interval_s` of the last
    rows: "Callable[[pd.Index[str], int, int], pd.DataFrame] | None" = None  # of some segments, between two seconds


class Placer:
    """Call `screen` on every slice, and then `place` on all the rows of the `doubtful` segments."""

    def __init__(
        self, source: ObservationSource, step_s: int, zone: str, ends: bool, origins: Origins, earlier: Earlier
    ) -> None:
        self._source = source
        self._step_s = step_s
        self._zone = zone
        self._ends = ends
        self._origins = origins
        self._earlier = earlier
        self._is_rate = source.units.volume == "vehicles/h"
        segments = len(origins.ids)
        self.row_counts = np.zeros(segments, np.int64)
        self._is_doubtful = np.full(segments, bool(source.cumulative) or source.layout == "row-per-vehicle")
        self._has_neighbours = np.zeros(segments, bool)  # whether it has two readings a step apart
        self._is_inside = np.zeros(segments, bool)  # whether it has a stamp well inside a step
        self._first, self._last = np.full(segments, np.iinfo(np.int64).max), np.zeros(segments, np.int64)
        self._has_counts = False
        self._revised: list[pd.DataFrame] = []

    def screen(self, rows: pd.DataFrame) -> None:
        step_s = self._step_s
        segment, start, late_s = rows["segment"].to_numpy(np.int64), rows["start"].to_numpy(), rows["late_s"].to_numpy()
        counts = np.bincount(segment, minlength=len(self.row_counts))
        self.row_counts += counts
        if "volume" in rows:
            self._has_counts = not self._is_rate
            self._is_doubtful[segment[rows["volume"].to_numpy() > highest_volume(step_s)]] = True
        self._is_doubtful[segment[rows["interval_s"].to_numpy() != step_s]] = True

        keys = segment << 34 | start
        ordered = np.sort(keys)
        seen = np.flatnonzero(counts)
        stops = counts.cumsum()[seen]
        self._first[seen] = np.minimum(self._first[seen], ordered[stops - counts[seen]] % (1 << 34))
        self._last[seen] = np.maximum(self._last[seen], ordered[stops - 1] % (1 << 34))
        gap_s = np.diff(ordered)  # vast between two segments
        is_step = gap_s == step_s
        if is_step.sum() == len(rows) - len(seen):  # no reading is missing or doubled
            self._has_neighbours |= counts > 1
            gap_s, ordered = gap_s[:0], ordered[:0]
        else:
            self._has_neighbours[ordered[1:][is_step] >> 34] = True
        if late_s.any():
            self._is_inside[segment[np.abs(late_s) > jitter_s(step_s) + 1]] = True
            self._is_doubtful[ordered[1:][gap_s == 0] >> 34] = True
        if self._has_counts and "volume" in rows:
            may_be_longer = _runs_that_may_be_longer(ordered, gap_s, pd.Series(rows["volume"].to_numpy(), keys), step_s)
            self._is_doubtful[ordered[may_be_longer] >> 34] = True

    def doubtful(self) -> np.ndarray:
        """Marks the segments whose readings may not simply cover one step each."""
        step_s, several = self._step_s, self.row_counts > 1
        doubtful = self._is_doubtful | (self._has_counts & several & (self._is_inside | ~self._has_neighbours))
        if (summary := self._earlier.summary) is not None:
            stored = summary.reindex(self._origins.ids)
            first, last = as_seconds(stored["first"]), as_seconds(stored["last"])
            doubtful |= (stored["interval_s"].fillna(step_s) != step_s).to_numpy()
            doubtful |= self._is_inside & (self._first <= last)
            if self._has_counts:
                apart_s = np.maximum(self._first - last, first - self._last)
                may_be_interval = np.isin(apart_s, np.concatenate([INTERVALS_S, TOO_LONG_S])) & (apart_s > step_s)
                doubtful |= may_be_interval & ~self._has_neighbours
        return np.asarray(doubtful & (self.row_counts > 0))

    def place(self, rows: pd.DataFrame) -> pd.DataFrame:
        """Returns the rows with their `start`, `interval_s` and `late_s`, less those that are rejected."""
        stored = self._stored_around(rows)
        if self._source.layout == "row-per-vehicle":
            return vehicles.continued(rows, stored).drop(columns="first_s")
        if self._source.cumulative:
            rows = rows.assign(total=rows["volume"], volume=np.float32(np.nan))
        both = pd.concat([stored.assign(is_stored=True), rows.assign(is_stored=False)], ignore_index=True)
        both = both.reindex(columns=both.columns.union(["volume"], sort=False))
        before = both.filter([*PLACE, "volume"])
        is_open = both["is_stored"] | (both["interval_s"] == self._step_s)  # a whole table may have shown its own
        if (is_open & ~both["is_stored"]).any():
            both.loc[is_open, PLACE] = self._found_anew(both[is_open]).astype(before[PLACE].dtypes)
        if self._is_rate:
            was_s = before["interval_s"].where(both["is_stored"], self._step_s)
            both["volume"] *= (both["interval_s"] / was_s).astype(np.float32)
        if self._source.cumulative:
            volume = differences(both).astype(np.float32)
            both["volume"] = volume.where(~both["is_stored"] | (volume >= 0), both["volume"])

        new = both[~both["is_stored"]][rows.columns].astype(rows.dtypes.drop("volume", errors="ignore"))
        self._note_revised(both[both["is_stored"]], before, stored.columns)
        return self._without_impossible(self._without_collisions(new))

    def revised(self) -> pd.DataFrame:
        """The stored rows whose interval the new ones have shown, with the start that they had as `stored_start`."""
        return pd.concat(self._revised, ignore_index=True) if self._revised else pd.DataFrame()

    def _stored_around(self, rows: pd.DataFrame) -> pd.DataFrame:
        """Also gives each segment's last reading, however old, with a `batch` of -1 so that it is not revised."""
        earlier, ids = self._earlier, self._origins.ids
        if earlier.rows is None or earlier.summary is None:
            return rows[:0].filter(["segment", *PLACE, *VALUES]).assign(batch=0)
        wanted = ids[rows["segment"].unique()]
        stored = earlier.rows(wanted, rows["start"].min() - AROUND_S, rows["start"].max() + AROUND_S)
        stored["segment"] = ids.get_indexer(stored["segment_id"].cat.categories)[stored["segment_id"].cat.codes]
        last = earlier.summary.reindex(wanted).query(f"interval_s > {self._step_s}").astype({"interval_s": np.int32})
        start = as_seconds(last["last"]).astype(np.int64) + self._step_s - last["interval_s"]
        lasts = pd.DataFrame({"segment": ids.get_indexer(last.index), "start": start, "interval_s": last["interval_s"]})
        lasts = lasts[~lasts["segment"].isin(stored["segment"])].assign(late_s=np.int32(0), batch=-1)
        return pd.concat([stored.sort_values("batch"), lasts], ignore_index=True)

    def _found_anew(self, rows: pd.DataFrame) -> pd.DataFrame:
        may_vary = not self._source.interval
        spacing = Spacing(self._step_s, self._ends, may_vary, may_vary and self._has_counts)
        found = spacing.placed(rows[["segment", *PLACE, "volume", "is_stored"]])
        is_daily = found["interval_s"] == DAY_S
        if is_daily.any():  # a count at the same hour of each day is no day's total, unless that is midnight
            is_daily &= as_times(found["start"]).tz_convert(self._zone).hour != 0
        # A stored longer interval gives way only at the end of a series, where the sensor may just have changed.
        newest_s = rows["start"].where(rows["is_stored"]).groupby(rows["segment"]).transform("max")
        is_settled = (rows["interval_s"] > self._step_s) & (rows["start"] < newest_s)
        is_same = found["interval_s"] == rows["interval_s"]
        stays = is_daily | (rows["is_stored"] & (is_settled | is_same | (found["interval_s"] > HOUR_S)))
        return found.mask(stays, rows[PLACE], axis=0)

    def _note_revised(self, stored: pd.DataFrame, before: pd.DataFrame, columns: "pd.Index[str]") -> None:
        before = before.loc[stored.index]
        differs = (stored["interval_s"] != before["interval_s"]) | stored["volume"].fillna(-1).ne(
            before["volume"].fillna(-1)
        )
        is_revised = differs & (stored["batch"] >= 0)
        if is_revised.any():
            self._revised.append(stored[columns].assign(stored_start=before["start"])[is_revised])

    def _without_collisions(self, rows: pd.DataFrame) -> pd.DataFrame:
        """Of one file's readings that still share an interval, the last wins. Many mean that a setting is missing."""
        origins, key = self._origins, ["file", "segment", "start"]
        is_shared = rows.duplicated(key, keep=False)
        if not is_shared.any():
            return rows
        measures = [name for name in VALUES if name in rows]
        shared = rows[is_shared].sort_values("row", kind="stable")
        distinct = shared.drop_duplicates([*key, *measures], keep="last")
        lost = distinct[distinct.duplicated(key, keep="last")]
        origins.findings.identical_duplicates += len(shared) - len(distinct)
        origins.findings.conflicting_duplicates += len(lost)
        origins.reject(lost, measures[0], OVERWRITTEN)
        counts = lost.value_counts(["file", "segment"])
        too_many = counts[counts > np.maximum(5, 0.2 * rows.value_counts(["file", "segment"]).reindex(counts.index))]
        for file, segment in too_many.index.to_frame().drop_duplicates("file").to_numpy():
            example = lost[(lost["file"] == file) & (lost["segment"] == segment)]
            error = NeedsSettingError(
                f"{origins.label(example)}, row {example['row'].iloc[0]}: this reading of {origins.ids[segment]!r}, "
                f"like many others, shares an interval of {format_duration(example['interval_s'].iloc[0])} with a "
                "later one.",
                setting='If each row is a vehicle, set layout = "row-per-vehicle". If the rows are of several '
                "detectors, add the column that tells them apart to `segment_id`. Otherwise correct `interval`.",
                change="Give one reading for each segment and interval.",
            )
            origins.refuse(example, error)
        return pd.concat([rows[~is_shared], shared.groupby(key, as_index=False).last()], ignore_index=True)

    def _without_impossible(self, rows: pd.DataFrame) -> pd.DataFrame:
        if "volume" not in rows:
            return rows
        origins = self._origins
        is_too_long = rows["interval_s"] > HOUR_S
        origins.reject(rows[is_too_long], "volume", "a count over more than an hour")
        limit = highest_volume(rows["interval_s"])
        is_too_high = (rows["volume"] > limit) & ~is_too_long
        for passed in np.unique(limit[is_too_high]):
            origins.reject(rows[is_too_high & (limit == passed)], "volume", f"volume above {passed:,.0f}")
        origins.reject(rows[rows["volume"] < 0], "total" if "total" in rows else "volume", "the running total fell")
        rows = rows.assign(volume=rows["volume"].mask(is_too_high | (rows["volume"] < 0)).astype(np.float32))
        says_something = rows.filter([*VALUES, "total"]).notna().any(axis=1) & ~is_too_long
        origins.findings.rows_read -= int((~says_something).sum())
        return rows[says_something]


def _runs_that_may_be_longer(
    ordered: np.ndarray, gap_s: np.ndarray, volumes: "pd.Series[float]", step_s: int
) -> np.ndarray:
    """Returns a place in `ordered`, the sorted keys of `volumes`, for each run of equal gaps that `Spacing` should see.

    Rows that go missing by chance make short runs, whose counts are no higher than the one before.
    """
    second = np.flatnonzero((gap_s[1:] == gap_s[:-1]) & (gap_s[1:] > step_s) & (gap_s[1:] <= DAY_S)) + 1
    begins = np.flatnonzero(np.diff(second, prepend=-1) > 1)
    second, gaps = second[begins], np.diff(begins, append=len(second)) + 1
    is_enough = (gaps >= 4) | (gap_s[second] > 2 * step_s)
    second, gaps = second[is_enough], gaps[is_enough]
    if not len(second):
        return second
    before = np.maximum(second - 2, 0)
    volumes = volumes[volumes.index.isin(ordered[np.append(second, before)])].groupby(level=0).max()
    inside, earlier = (volumes.loc[ordered[places]].to_numpy() for places in (second, before))
    stays_level = (gap_s[before] == step_s) & (inside < 0.6 * earlier * gap_s[second] / step_s)
    return np.asarray(second[~stays_level | (gaps >= CONVINCING_GAPS / 2)])

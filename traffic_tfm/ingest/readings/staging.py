"""Turns tables of readings into checked, tidy rows.

Tables are first coded into compact chunks on disk, and then settled one slice of time after another,
so memory does not grow with their size and nothing is stored until all of them have been read.

In a chunk, `segment`, `lane` and `stamp` are codes. Each distinct stamp of a table is parsed only once.
"""

import math
from collections.abc import Iterator, Mapping
from pathlib import Path

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from traffic_tfm.config import Config, ObservationSource
from traffic_tfm.errors import InputError, NeedsSettingError, TooLargeError
from traffic_tfm.ingest.findings import Findings
from traffic_tfm.ingest.formats.cells import Codebook
from traffic_tfm.ingest.formats.tables import Table
from traffic_tfm.ingest.readings.duplicates import Settler
from traffic_tfm.ingest.readings.intervals import Bounds, interleaved, to_intervals
from traffic_tfm.ingest.readings.lanes import Lanes, combine_lane_columns
from traffic_tfm.ingest.readings.layouts import TOO_MANY_CELLS, Layout, RawRows, open_readings
from traffic_tfm.ingest.readings.scratch import Scratch
from traffic_tfm.ingest.readings.slicing import in_slices, read_slice, slice_numbers
from traffic_tfm.ingest.readings.zones import StampZones
from traffic_tfm.instants import Seconds, as_times
from traffic_tfm.progress import tracked
from traffic_tfm.task import DAY_S, HOUR_S, MEASURES, format_duration

MAX_SEGMENTS = 1_000_000
MAX_ID_LENGTH = 500
NO_ID = "no usable segment id"
# The base units are km/h, % and s.
IN_BASE_UNITS = {"km/h": 1, "mph": 1.609344, "m/s": 3.6, "%": 1, "fraction": 100, "s": 1, "min": 60}
HIGHEST_IN_BASE_UNITS = {"speed": 250, "occupancy": 100, "travel_time": DAY_S}


class Staging:
    """One source's new readings. Call `read_file` or `read_table` for each input, then `settle`, then `slices`."""

    def __init__(
        self,
        source: ObservationSource,
        config: Config,
        scratch: Scratch,
        findings: Findings,
        earlier_lanes: pd.DataFrame | None = None,
        bounds: Bounds | None = None,
        segment_zones: Mapping[str, str] | None = None,
    ) -> None:
        self.source = source
        self.config = config
        self.findings = findings
        self._scratch = scratch
        self._bounds = bounds or Bounds()
        self._zones = StampZones(source, config.timezone, segment_zones or {})
        self._ids = Codebook()
        self._lanes = Lanes(earlier_lanes)
        self._labels: list[str] = []  # by table
        self._stamps: list[pd.DataFrame] = []  # by table, indexed by stamp codes that run on across tables
        # These three hold the numbers of tables in the scratch.
        self._chunks: list[int] = []
        self._lane_chunks: list[int] = []  # each chunk's lanes, including those of rows without a reading
        self._settled: list[int] = []
        # `settle` sets these two.
        self.lanes_seen = pd.DataFrame(columns=["segment_id", "lane", "first", "last"])
        self.oldest: pd.Timestamp | None = None

    def read_file(self, path: Path, rows_seen: float = 0) -> int:
        """Calls `read_table` on each table in the file."""
        if not path.stat().st_size:
            self.findings.note(f"{path} is empty.")
            return 0
        return max(self.read_table(table, rows_seen) for table in open_readings(path, self.source))

    def read_table(self, table: Table, rows_seen: float = 0, max_rows: float = math.inf) -> int:
        """Checks and stages a table, and returns the number of its last row.

        Rows up to number `rows_seen` were read by an earlier ingest, and are marked `old`.
        """
        layout = Layout(table, self.source, self.config.step, self.findings)
        rejected_before = self.findings.rejected.copy()
        first_code = self._stamps[-1].index[-1] + 1 if self._stamps else 0
        first_chunk = len(self._chunks)
        stamp_texts = Codebook()
        counts = {}  # by chunk, the number of rows that bear each stamp
        row_count = last_row = 0
        for raw in layout.rows():
            row_count += len(raw.row)
            if row_count > max_rows:
                raise TooLargeError(f"{table.label} has more rows than are taken at once. Send them in parts.")
            chunk = self._checked_chunk(raw, table.label, self._stamp_codes(raw, stamp_texts) + first_code)
            chunk["old"] = chunk["row"] <= rows_seen
            last_row = int(raw.row[-1])
            self._chunks.append(self._scratch.put(chunk))
            counts[self._chunks[-1]] = np.bincount(chunk["stamp"].to_numpy() - first_code)

        if any(count.any() for count in counts.values()):
            stamps = self._parse_stamps(layout, stamp_texts.texts, first_code, counts)
            self._stamps.append(stamps.assign(table=len(self._labels)).set_axis(stamps.index + first_code))
            self._labels.append(table.label)
        elif {NO_ID, TOO_MANY_CELLS} & set(self.findings.rejected - rejected_before):
            example = self.findings.rejected_rows().iloc[-1]
            raise InputError(
                f"{table.label} has no valid reading. Row {example['row']}: {example['reason']} ({example['value']!r})."
            )
        else:
            # An outage gives a file of impossible values, and must not hold up the files after it.
            del self._chunks[first_chunk:], self._lane_chunks[first_chunk:]
            self.findings.note(f"{table.label} holds no valid readings.")
        return last_row

    def settle(self) -> None:
        """Resolves duplicates and sums lanes, so that one row remains for each segment and interval."""
        if not self._stamps:
            return
        stamps = pd.concat(self._stamps)
        self.oldest = as_times([stamps["first"].min()])[0]
        for lane_rows in map(self._scratch.frame, self._lane_chunks):
            lane_rows["start"] = stamps["first"].to_numpy()[lane_rows.pop("stamp")]
            self._lanes.add(lane_rows)
        count_lanes = self._lanes.counter(self._ids.texts) if self.source.lane else None
        self.lanes_seen = self._lanes.spans(self._ids.texts)
        settler = Settler(stamps, self._labels, count_lanes, self.config.step, self.findings)
        slices = in_slices(self._scratch, self._chunks, slice_numbers(stamps, self.config.timezone))
        for parts in tracked(slices, "Checking"):
            rows = read_slice(self._scratch, parts)
            if self.source.lane:
                rows = self._lanes.without_parts_of_totals(rows)
            self._settled.append(self._scratch.put(settler.settle(rows)))
        for chunk in self._chunks:
            self._scratch.remove(chunk)

    def slices(self) -> Iterator[pd.DataFrame]:
        """Yields the settled rows, oldest slice of time first, with `segment_id`, `time`, `old` and the measures."""
        ids = pd.CategoricalDtype(self._ids.texts)
        for number in tracked(self._settled, "Storing"):
            rows = self._scratch.frame(number)
            rows["segment_id"] = pd.Categorical.from_codes(rows.pop("segment").to_numpy(), dtype=ids)
            rows["time"] = as_times(rows.pop("start").to_numpy())
            yield rows

    def _stamp_codes(self, raw: RawRows, codebook: Codebook) -> NDArray[np.int32]:
        """Gives a stamp one code for each zone, since the same text is another moment in each."""
        codes = codebook.recode(raw.stamp)
        if len(self._zones.names) == 1:
            return codes
        zone_numbers = self._zones.numbers(raw.segment.texts)[raw.segment.codes]
        return codes * np.int32(len(self._zones.names)) + zone_numbers

    def _checked_chunk(self, raw: RawRows, label: str, stamp: NDArray[np.int32]) -> pd.DataFrame:
        """Returns the rows that have an id and a possible reading, in codes and the project's units."""
        by_lane = {
            name: [self._possible_values(name, column, raw.row, label) for column in columns]
            for name, columns in raw.values.items()
        }
        values = {name: combine_lane_columns(name, lanes, by_lane.get("volume", [])) for name, lanes in by_lane.items()}
        if "speed" in values and "volume" in values:
            values["speed"][values["volume"] == 0] = np.nan
        is_filled = [column == 1 if name == "closed" else ~np.isnan(column) for name, column in values.items()]
        has_reading = np.any(is_filled, axis=0)
        self.findings.rows_read += int(has_reading.sum())

        codes, ids = raw.segment
        has_id = np.asarray((ids != "") & (ids.str.len() <= MAX_ID_LENGTH))[codes]
        lost = has_reading & ~has_id
        self.findings.reject(label, raw.row[lost], "segment_id", ids[codes[lost]].str[:40], NO_ID)
        segment = self._ids.recode(raw.segment)
        if len(self._ids.texts) > MAX_SEGMENTS:
            raise InputError(f"{label} has more than {MAX_SEGMENTS:,} segment ids. Check `segment_id`.")
        keep = has_reading & has_id
        if self.source.timezone_per_segment:
            self._zones.check_listed(ids[pd.unique(codes[keep])], label)

        columns: dict[str, np.ndarray] = {"row": raw.row, "segment": segment, "stamp": stamp, **values}
        if raw.lane:
            columns["lane"] = self._lanes.names.recode(raw.lane)
            lane_rows = pd.DataFrame({name: columns[name][has_id] for name in ("segment", "lane", "stamp")})
            self._lane_chunks.append(self._scratch.put(lane_rows))
        if not keep.all():
            columns = {name: column[keep] for name, column in columns.items()}
        return pd.DataFrame(columns, copy=False)

    def _possible_values(
        self, name: str, values: NDArray[np.float64], rows: NDArray[np.int64], label: str
    ) -> NDArray[np.float32]:
        """Converts a measure to the project's unit. Impossible values are rejected and become NaN."""
        if name not in MEASURES:
            return values.astype(np.float32)
        unit = getattr(self.source.units, name)
        if name == "volume":
            factor = self.config.step / HOUR_S if unit == "vehicles/h" else 1
            limit = max(60_000 * self.config.step / HOUR_S, 5000)
        else:
            stored_unit = IN_BASE_UNITS.get(self.config.unit(name) or "", 1)
            factor = IN_BASE_UNITS[unit] / stored_unit if unit else 1
            limit = HIGHEST_IN_BASE_UNITS[name] / stored_unit
        converted = values * factor
        for wrong, reason in ((values < 0, f"negative {name}"), (converted > limit, f"{name} above {limit:,.0f}")):
            self.findings.reject(label, rows[wrong], name, values[wrong], reason)
            converted[wrong] = np.nan
        return converted.astype(np.float32)

    def _parse_stamps(
        self, layout: Layout, texts: "pd.Index[str]", first_code: int, counts: dict[int, np.ndarray]
    ) -> pd.DataFrame:
        """Returns a row for each of a table's stamp codes, and rejects the readings without a usable time.

        `counts` holds, for each of the table's chunks, the number of rows that bear each stamp.
        """
        label = layout.table.label
        step_s = self.config.step
        rows = np.zeros(len(texts) * len(self._zones.names), np.int64)
        for count in counts.values():
            rows[: len(count)] += count
        stamps = layout.parse_stamps(texts, self._zones.names[0])
        ends = layout.stamps == "end" or (layout.stamps is None and stamps.ends_interval and step_s > 60)
        by_zone = rows.reshape(len(texts), -1)  # stamp, zone
        zones = self._zones.to_read_in(by_zone[np.isnan(stamps.offset)].sum(0), label, self.findings)
        intervals = interleaved(
            [to_intervals(stamps, by_zone[:, n], zone, step_s, ends, self._bounds) for n, zone in enumerate(zones)]
        )
        texts = texts.repeat(len(zones))
        wall = stamps.wall.repeat(len(zones))

        rejected = np.isnan(intervals.first) & (rows > 0)
        for number, count in counts.items():
            if rejected[np.flatnonzero(count)].any():
                chunk = self._scratch.table(number)
                codes = chunk["stamp"].to_numpy() - first_code
                for reason, marked in intervals.reasons.items():
                    wrong = marked[codes]
                    row_numbers = chunk["row"].to_numpy()[wrong]
                    self.findings.reject(label, row_numbers, layout.time[0], texts[codes[wrong]], reason)
        if rows[rejected].sum() > rows.sum() / 2 or rows[np.isnan(wall)].sum() > max(rows.sum() / 10, 20):
            example = self.findings.rejected_rows().iloc[-1]
            raise InputError(
                f"{label}, row {example['row']}, column {layout.time[0]!r}: {example['reason']} "
                f"({example['value']!r}). {rows[rejected].sum():,} of {rows.sum():,} rows have no usable time. "
                "Check the clock, `time` and `timezone`; a stamp looks like 2025-03-31 08:00."
            )
        if "volume" in layout.measures and self.source.units.volume != "vehicles/h":
            _check_counting_interval(intervals.first, step_s, label)
        zone = np.arange(len(rows)) % len(zones)
        return pd.DataFrame(
            {"first": intervals.first, "second": intervals.second, "wall": wall, "zone": zone, "rows": rows}
        )


def _check_counting_interval(starts: Seconds, step_s: int, label: str) -> None:
    """Refuses counts that come at a steady interval longer than the step, since each would pass as one step's."""
    gaps = np.diff(np.unique(starts[~np.isnan(starts)])).astype(np.int64)
    gap = np.gcd.reduce(gaps)
    if len(gaps) >= 23 and step_s < gap <= HOUR_S and np.mean(gaps == gap) > 0.8:
        raise NeedsSettingError(
            f"{label} has a count every {format_duration(gap)}, but the readings' step is {format_duration(step_s)}. "
            "Counts over different intervals cannot be mixed.",
            setting="Correct `step`.",
            change=f"Give a count for every {format_duration(step_s)}.",
        )

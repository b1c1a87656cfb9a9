"""Turns tables of readings into checked, tidy rows.

Tables are first coded into compact chunks on disk, and then settled one slice of time after another,
so memory does not grow with their size and nothing is stored until all of them have been read.

In a chunk, `segment`, `lane` and `stamp` are codes. Each distinct stamp of a table is parsed only once.
"""

import math
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from traffic_tfm.config import Config, ObservationSource
from traffic_tfm.errors import InputError, TooLargeError
from traffic_tfm.ingest.findings import Findings
from traffic_tfm.ingest.formats.cells import Codebook, marked_rows
from traffic_tfm.ingest.formats.tables import Table
from traffic_tfm.ingest.readings.blanks import Blanks
from traffic_tfm.ingest.readings.intervals import interleaved, table_interval_s, to_intervals
from traffic_tfm.ingest.readings.lanes import Lanes, combine_lane_columns
from traffic_tfm.ingest.readings.layouts import TOO_MANY_CELLS, Layout, RawRows
from traffic_tfm.ingest.readings.origins import Origins
from traffic_tfm.ingest.readings.placing import Earlier
from traffic_tfm.ingest.readings.scratch import Scratch
from traffic_tfm.ingest.readings.settling import Settler
from traffic_tfm.ingest.readings.zones import StampZones
from traffic_tfm.instants import as_times
from traffic_tfm.task import DAY_S, HOUR_S, IN_BASE_UNITS, MEASURES

MAX_SEGMENTS = 1_000_000
MAX_ID_LENGTH = 500
NO_ID = "no usable segment id"
HIGHEST_IN_BASE_UNITS = {"speed": 250, "occupancy": 100, "travel_time": DAY_S}


@dataclass
class StagedFile:
    """What reading showed of a file, a request or a frame."""

    blanks: Blanks
    constants: dict[str, str] = field(default_factory=dict)  # the columns that nothing reads and that hold one value
    has_local_stamps: bool = False
    is_shared: bool = False  # whether its lanes were added to those of another file


class Staging:
    """One source's new readings. Call `read` for each file, request or frame, then `settle`, then `slices`."""

    def __init__(
        self,
        source: ObservationSource,
        config: Config,
        scratch: Scratch,
        findings: Findings,
        earlier: Earlier | None = None,
        segment_zones: Mapping[str, str] | None = None,
    ) -> None:
        self.source = source
        self.config = config
        self.findings = findings
        self.files: list[StagedFile] = []
        self.problems: dict[int, InputError] = {}  # by file, why it cannot be stored
        self._step_s = source.interval or config.step
        self._scratch = scratch
        self._earlier = earlier or Earlier()
        self._zones = StampZones(source, config.timezone, segment_zones or {})
        self._ids = Codebook()
        self._lanes = Lanes(self._earlier.lanes, source.total_lane)
        self._labels: list[str] = []  # by table
        self._stamps: list[pd.DataFrame] = []  # by table, indexed by stamp codes that run on across tables
        # These two hold the numbers of tables in the scratch.
        self._chunks: list[int] = []
        self._lane_chunks: list[int] = []  # each chunk's lanes, including those of rows without a reading
        # `settle` sets the rest.
        self._settler: Settler | None = None
        self.lanes_seen = pd.DataFrame(columns=["segment_id", "lane", "first", "last"])
        self.oldest: pd.Timestamp | None = None

    def read(self, tables: Iterable[Table], max_rows: float = math.inf) -> None:
        """Checks and stages the tables of one file, which gets the next number. If that fails, none of it stays."""
        lists: list[list[Any]] = [self._labels, self._stamps, self._chunks, self._lane_chunks, self.files]
        lengths = [len(items) for items in lists]
        try:
            with self.findings.all_or_nothing():
                self.files.append(StagedFile(Blanks(self._scratch)))
                for table in tables:
                    self._read_table(table, max_rows)
        except BaseException:
            for items, length in zip(lists, lengths, strict=True):
                del items[length:]
            raise

    def read_table(self, table: Table) -> None:
        self.read([table])

    def settle(self, strict: bool = True, is_confirmed: bool = False) -> None:
        """Leaves one row for each file, segment and interval, and checks the result.

        A file that fails raises if `strict`. Otherwise it is listed in `problems`, and `slices` leaves it out.
        """
        if not self._stamps:
            return
        stamps = pd.concat(self._stamps)
        self.oldest = as_times([stamps["first"].min()])[0]
        for lane_rows in map(self._scratch.frame, self._lane_chunks):
            lane_rows["start"] = stamps["first"].to_numpy()[lane_rows.pop("stamp")]
            self._lanes.add(lane_rows)
        self.lanes_seen = self._lanes.spans(self._ids.texts)
        origins = Origins(stamps, self._labels, self._ids.texts, self.findings, self.problems)
        self._settler = Settler(self.source, self.config, self._scratch, origins, self._earlier, self._lanes)
        self._settler.settle(self._chunks, is_confirmed)
        for file in self._settler.shared_files:
            self.files[file].is_shared = True
        if strict and self.problems:
            raise next(iter(self.problems.values()))

    def slices(self) -> Iterator[pd.DataFrame]:
        """Like `rows`, with the start as `time` too."""
        for rows in self.rows():
            yield rows.assign(time=as_times(rows["start"].to_numpy()))

    def rows(self) -> Iterator[pd.DataFrame]:
        """Yields the settled rows, oldest slice of time first.

        They have `segment_id` (categorical), `start` in seconds, `interval_s`, `late_s`, `file` and the measures.
        """
        ids = pd.CategoricalDtype(self._ids.texts)
        for rows in self._settler.slices() if self._settler else ():
            if self.problems:
                rows = rows[~rows["file"].isin(self.problems)]
            if len(rows):
                rows["segment_id"] = pd.Categorical.from_codes(rows.pop("segment").to_numpy(), dtype=ids)
                yield rows

    @property
    def segment_ids(self) -> "pd.Index[str]":
        return self._ids.texts

    def are_blank(self, file: int, places: pd.DataFrame) -> "pd.Series[bool]":
        """Marks the places, each a `segment_id` and a `start`, whose step the file lists without a reading."""
        segment = self._ids.texts.get_indexer(pd.Index(places["segment_id"]))
        return pd.Series(self.files[file].blanks.cover(segment, places["start"].to_numpy(), self._step_s), places.index)

    def revised(self) -> pd.DataFrame:
        """See `Placer.revised`."""
        return self._settler.placer.revised() if self._settler else pd.DataFrame()

    def _read_table(self, table: Table, max_rows: float) -> None:
        layout = Layout(table, self.source, self._step_s, self.findings)
        rejected_before = self.findings.rejected.copy()
        first_code = self._stamps[-1].index[-1] + 1 if self._stamps else 0
        first_chunk = len(self._chunks)
        stamp_texts = Codebook()
        counts = {}  # by chunk, the number of rows that bear each stamp
        row_count = 0
        for raw in layout.rows():
            row_count += len(raw.row)
            if row_count > max_rows:
                raise TooLargeError(f"{table.label} has more rows than are taken at once. Send them in parts.")
            chunk = self._checked_chunk(raw, table.label, self._stamp_codes(raw, stamp_texts) + first_code)
            self._chunks.append(self._scratch.put(chunk))
            counts[self._chunks[-1]] = np.bincount(chunk["stamp"].to_numpy() - first_code)

        if any(count.any() for count in counts.values()):
            stamps = self._parse_stamps(layout, stamp_texts.texts, first_code, counts)
            stamps = stamps.assign(table=len(self._labels), file=np.int32(len(self.files) - 1))
            self._stamps.append(stamps.set_axis(stamps.index + first_code))
            self._labels.append(table.label)
            self.files[-1].constants |= layout.constants
            self.files[-1].blanks.finish_table(self._stamps[-1]["first"])
        elif {NO_ID, TOO_MANY_CELLS} & set(self.findings.rejected - rejected_before):
            example = self.findings.rejected_rows().iloc[-1]
            raise InputError(
                f"{table.label} has no valid reading. Row {example['row']}: {example['reason']} ({example['value']!r})."
            )
        else:
            # An outage gives a file of impossible values, and must not hold up the files after it.
            del self._chunks[first_chunk:], self._lane_chunks[first_chunk:]
            self.findings.note(f"{table.label} holds no valid readings.")
            starts = pd.Series(dtype=float)
            with suppress(InputError):
                starts = self._parse_stamps(layout, stamp_texts.texts, first_code, {})["first"] if row_count else starts
            self.files[-1].blanks.finish_table(starts.set_axis(starts.index + first_code))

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
        has_id = ~marked_rows(np.asarray((ids == "") | (ids.str.len() > MAX_ID_LENGTH)), codes)
        lost = has_reading & ~has_id
        self.findings.reject(label, raw.row[lost], "segment_id", ids[codes[lost]].str[:40], NO_ID)
        segment = self._ids.recode(raw.segment)
        if len(self._ids.texts) > MAX_SEGMENTS:
            raise InputError(f"{label} has more than {MAX_SEGMENTS:,} segment ids. Check `segment_id`.")
        keep = has_id if self.source.absent_is_zero else has_reading & has_id  # a blank count is not an absent one
        if self.source.timezone_per_segment:
            self._zones.check_listed(ids[pd.unique(codes[keep])], label)

        columns: dict[str, np.ndarray] = {"row": raw.row, "segment": segment, "stamp": stamp, **values}
        if raw.lane:
            columns["lane"] = self._lanes.names.recode(raw.lane)
            lane_rows = pd.DataFrame({name: columns[name][has_id] for name in ("segment", "lane", "stamp")})
            self._lane_chunks.append(self._scratch.put(lane_rows))
        is_blank = has_id & ~has_reading
        self.files[-1].blanks.add(segment[is_blank], stamp[is_blank])
        if not keep.all():
            columns = {name: column[keep] for name, column in columns.items()}
        return pd.DataFrame(columns, copy=False)

    def _possible_values(
        self, name: str, values: NDArray[np.float64], rows: NDArray[np.int64], label: str
    ) -> NDArray[np.floating]:
        """Converts a measure to the project's unit. Impossible values are rejected and become NaN."""
        if name not in MEASURES:
            return values.astype(np.float32)
        unit = getattr(self.source.units, name)
        if name == "volume":
            factor = self._step_s / HOUR_S if unit == "vehicles/h" else 1
            limit = math.inf  # it depends on the interval, so `Placer` checks it
        else:
            stored_unit = IN_BASE_UNITS.get(self.config.unit(name) or "", 1)
            factor = IN_BASE_UNITS[unit] / stored_unit if unit else 1
            limit = HIGHEST_IN_BASE_UNITS[name] / stored_unit
        converted = values * factor
        for wrong, reason in ((values < 0, f"negative {name}"), (converted > limit, f"{name} above {limit:,.0f}")):
            if wrong.any():
                self.findings.reject(label, rows[wrong], name, values[wrong], reason)
                converted[wrong] = np.nan
        is_total = name == "volume" and self.source.cumulative
        return converted if is_total else converted.clip(max=np.finfo(np.float32).max, out=converted).astype(np.float32)

    def _parse_stamps(
        self, layout: Layout, texts: "pd.Index[str]", first_code: int, counts: dict[int, np.ndarray]
    ) -> pd.DataFrame:
        """Returns a row for each of a table's stamp codes, and rejects the readings without a usable time.

        `counts` holds, for each of the table's chunks, the number of rows that bear each stamp.
        """
        label = layout.table.label
        step_s, bounds = self._step_s, self._earlier.bounds
        rows = np.zeros(len(texts) * len(self._zones.names), np.int64)
        for count in counts.values():
            rows[: len(count)] += count
        stamps = layout.parse_stamps(texts, self._zones.names[0])
        by_vehicle = self.source.layout == "row-per-vehicle"
        ends = layout.stamps == "end" or (layout.stamps is None and stamps.ends_interval and step_s > 60)
        ends = (ends or bool(self.source.cumulative)) and not by_vehicle
        self.files[-1].has_local_stamps |= bool((np.isnan(stamps.offset) & ~np.isnan(stamps.wall)).any())
        by_zone = rows.reshape(len(texts), -1)  # stamp, zone
        zones = self._zones.to_read_in(by_zone[np.isnan(stamps.offset)].sum(0), label, self.findings)
        intervals = interleaved(
            [
                to_intervals(stamps, by_zone[:, n], zone, step_s, ends, bounds, by_vehicle)
                for n, zone in enumerate(zones)
            ]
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
        interval_s = step_s
        if "volume" in layout.measures and not (self.source.units.volume == "vehicles/h" or self.source.interval):
            interval_s = table_interval_s(intervals.first[rows > 0], step_s)
        earlier_s = (interval_s - step_s) * ends  # a longer interval that ends at the stamp starts earlier
        return pd.DataFrame(
            {
                "first": intervals.first - earlier_s,
                "second": intervals.second - earlier_s,
                "late": np.nan_to_num(intervals.late).astype(np.int32),
                "interval_s": np.int32(interval_s),
                "ends": ends,
                "zone": np.arange(len(rows)) % len(zones),
                "rows": rows,
            }
        )

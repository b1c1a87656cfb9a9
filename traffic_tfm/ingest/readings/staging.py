"""Observation files become checked, tidy rows.

Files are first coded into compact chunks on disk, and then settled one slice of time after another,
so memory does not grow with their size and nothing is stored until all of them have been read.
"""

import math
from collections.abc import Iterator, Mapping
from pathlib import Path

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from traffic_tfm.config import Config, ObservationSource
from traffic_tfm.errors import InputError, TooLargeError
from traffic_tfm.ingest.findings import Findings
from traffic_tfm.ingest.formats import times
from traffic_tfm.ingest.formats.cells import Codebook
from traffic_tfm.ingest.formats.opening import open_tables
from traffic_tfm.ingest.formats.tables import Table
from traffic_tfm.ingest.readings import duplicates
from traffic_tfm.ingest.readings.intervals import Bounds, interleaved, to_intervals
from traffic_tfm.ingest.readings.lanes import Lanes, across_columns
from traffic_tfm.ingest.readings.layouts import TOO_MANY_CELLS, Coded, Layout, RawRows, expected_columns
from traffic_tfm.ingest.readings.scratch import Scratch
from traffic_tfm.ingest.readings.slicing import in_slices, read_slice, slice_numbers
from traffic_tfm.ingest.readings.zones import StampZones
from traffic_tfm.instants import as_times
from traffic_tfm.progress import tracked
from traffic_tfm.task import DAY_S, HOUR_S, MEASURES, format_duration

MAX_SEGMENTS = 1_000_000
MAX_ID_LENGTH = 500
NO_ID = "no usable segment id"
IN_BASE_UNITS = {"km/h": 1, "mph": 1.609344, "m/s": 3.6, "%": 1, "fraction": 100, "s": 1, "min": 60}


class Staging:
    """One source's new files. Call `read` for each, then `settle`; `slices` then yields the result."""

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
        self._zones = StampZones(source, config.timezone, segment_zones or {})
        self.source, self.config, self._scratch, self.findings = source, config, scratch, findings
        self._ids = Codebook()
        self._lanes, self._bounds = Lanes(earlier_lanes), bounds
        self.lanes_seen = pd.DataFrame(columns=["segment_id", "lane", "first", "last"])
        self._chunks: list[int] = []
        self._stamps: list[pd.DataFrame] = []  # by table; their index runs on across tables
        self._labels: list[str] = []
        self._lane_rows: list[int] = []  # by chunk, with its blank rows too
        self._settled: list[int] = []
        self.oldest: pd.Timestamp | None = None

    def read(self, path: Path, rows_seen: float = 0) -> int:
        """Returns the number of the last row. Rows up to `rows_seen` are marked `old`: an earlier ingest had them."""
        if not path.stat().st_size:
            self.findings.note(f"{path} is empty.")
            return 0
        return max(self.read_table(t, rows_seen) for t in open_tables(path, self.source, expected_columns(self.source)))

    def read_table(self, table: Table, rows_seen: float = 0, max_rows: float = math.inf) -> int:
        layout = Layout(table, self.source, self.config.step, self.findings)
        base = self._stamps[-1].index[-1] + 1 if self._stamps else 0
        rejected_before, last_row = self.findings.rejected.copy(), 0
        codebook, counts, first_chunk = Codebook(), [], len(self._chunks)
        for raw in layout.rows():
            if (max_rows := max_rows - len(raw.row)) < 0:
                raise TooLargeError(f"{table.label} has more rows than are taken at once. Send them in parts.")
            chunk = self._checked(raw, table.label, self._stamp_codes(raw, codebook) + base)
            if self.source.timezone_per_segment:
                self._zones.check_listed(self._ids.texts[chunk["segment"].unique()], table.label)
            chunk["old"], last_row = chunk["row"] <= rows_seen, int(raw.row[-1])
            counts.append(np.bincount(chunk["stamp"].to_numpy() - base))
            self._chunks.append(self._scratch.put(chunk))
        rows = np.zeros(len(codebook.texts) * len(self._zones.names), np.int64)
        for count in counts:
            rows[: len(count)] += count
        if not rows.any():
            # An outage gives a file of impossible values, and must not hold up the files after it.
            if {NO_ID, TOO_MANY_CELLS} & set(self.findings.rejected - rejected_before):
                example = self.findings.rejected_rows().iloc[-1]
                raise InputError(
                    f"{table.label} has no valid reading. "
                    f"Row {example['row']}: {example['reason']} ({example['value']!r})."
                )
            del self._chunks[first_chunk:], self._lane_rows[first_chunk:]
            self.findings.note(f"{table.label} holds no valid readings.")
            return last_row
        chunks = dict(zip(self._chunks[first_chunk:], counts, strict=True))
        stamps = self._read_stamps(layout, codebook.texts, rows, base, chunks)
        self._stamps.append(stamps.assign(table=len(self._labels)).set_axis(stamps.index + base))
        self._labels.append(table.label)
        return last_row

    def settle(self) -> None:
        if not self._stamps:
            return
        stamps = pd.concat(self._stamps)
        self.oldest = as_times([stamps["first"].min()])[0]
        for named in map(self._scratch.frame, self._lane_rows):
            named["start"] = stamps["first"].to_numpy()[named.pop("stamp")]
            self._lanes.saw(named)
        lanes = self._lanes.counter(self._ids.texts) if self.source.lane else None
        self.lanes_seen = self._lanes.seen(self._ids.texts)
        settler = duplicates.Settler(stamps, self._labels, lanes, self.config.step, self.findings)
        slices = in_slices(self._scratch, self._chunks, slice_numbers(stamps, self.config.timezone))
        for parts in tracked(slices, "Checking"):
            rows = read_slice(self._scratch, parts)
            frame = self._lanes.without_parts_of_totals(rows) if self.source.lane else rows
            self._settled.append(self._scratch.put(settler.settle(frame)))
        for chunk in self._chunks:
            self._scratch.remove(chunk)

    def slices(self) -> Iterator[pd.DataFrame]:
        ids = pd.CategoricalDtype(self._ids.texts)
        for number in tracked(self._settled, "Storing"):
            rows = self._scratch.frame(number)
            segment, start = rows.pop("segment").to_numpy(), rows.pop("start").to_numpy()
            yield rows.assign(segment_id=pd.Categorical.from_codes(segment, dtype=ids), time=as_times(start))

    def _stamp_codes(self, raw: RawRows, codebook: Codebook) -> NDArray[np.int32]:
        """Gives a stamp one code for each zone, since the same text is another moment in each."""
        codes = _encode(raw.stamp, codebook)
        if len(self._zones.names) == 1:
            return codes
        segment_codes, segment_ids = raw.segment
        return codes * np.int32(len(self._zones.names)) + self._zones.numbers(segment_ids)[segment_codes]

    def _checked(self, raw: RawRows, label: str, stamp: NDArray[np.int32]) -> pd.DataFrame:
        by_lane = {name: [self._valid(name, c, raw.row, label) for c in lanes] for name, lanes in raw.values.items()}
        values = {name: across_columns(name, lanes, by_lane.get("volume", [])) for name, lanes in by_lane.items()}
        if "speed" in values and "volume" in values:
            values["speed"][values["volume"] == 0] = np.nan
        carries = np.any([~np.isnan(v) if name != "closed" else v == 1 for name, v in values.items()], axis=0)
        codes, ids = raw.segment
        has_id = np.asarray((ids != "") & (ids.str.len() <= MAX_ID_LENGTH))[codes]
        lost = carries & ~has_id
        self.findings.reject(label, raw.row[lost], "segment_id", ids[codes[lost]].str[:40], NO_ID)
        self.findings.rows_read += int(carries.sum())
        columns: dict[str, np.ndarray] = {
            "row": raw.row,
            "segment": _encode(raw.segment, self._ids),
            "stamp": stamp,
            **values,
        }
        if len(self._ids.texts) > MAX_SEGMENTS:
            raise InputError(f"{label} has more than {MAX_SEGMENTS:,} segment ids. Check `segment_id`.")
        if raw.lane:
            columns["lane"] = _encode(raw.lane, self._lanes.names)
            named = pd.DataFrame({name: columns[name][has_id] for name in ("segment", "lane", "stamp")})
            self._lane_rows.append(self._scratch.put(named))
        keep = carries & has_id
        return pd.DataFrame(columns if keep.all() else {name: c[keep] for name, c in columns.items()}, copy=False)

    def _valid(
        self, name: str, values: NDArray[np.float64], rows: NDArray[np.int64], label: str
    ) -> NDArray[np.float32]:
        """In the project's unit, with impossible values rejected."""
        if name not in MEASURES:
            return values.astype(np.float32)
        unit, step_s = getattr(self.source.units, name), self.config.step
        if name == "volume":
            factor, limit = step_s / HOUR_S if unit == "vehicles/h" else 1, max(60_000 * step_s / HOUR_S, 5000)
        else:
            stored = IN_BASE_UNITS.get(self.config.unit(name) or "", 1)
            factor = IN_BASE_UNITS[unit] / stored if unit else 1
            limit = {"speed": 250, "occupancy": 100, "travel_time": DAY_S}[name] / stored
        converted = values * factor
        for wrong, reason in ((values < 0, f"negative {name}"), (converted > limit, f"{name} above {limit:,.0f}")):
            self.findings.reject(label, rows[wrong], name, values[wrong], reason)
            converted[wrong] = np.nan
        return converted.astype(np.float32)

    def _read_stamps(
        self, layout: Layout, texts: "pd.Index[str]", rows: NDArray[np.int64], base: int, chunks: dict[int, np.ndarray]
    ) -> pd.DataFrame:
        """`chunks` counts the rows of each stamp in each of the table's chunks."""
        label, step_s = layout.table.label, self.config.step
        stamps = times.parse_stamps(texts, self._zones.names[0], label, self.source.date_order)
        ends = layout.stamps == "end" or (layout.stamps is None and stamps.ends_interval and step_s > 60)
        by_zone = rows.reshape(len(texts), -1)  # stamp, zone
        zones = self._zones.to_read_in(by_zone[np.isnan(stamps.offset)].sum(0), label, self.findings)
        found = interleaved(
            [to_intervals(stamps, by_zone[:, n], zone, step_s, ends, self._bounds) for n, zone in enumerate(zones)]
        )
        texts, wall = texts.repeat(len(zones)), stamps.wall.repeat(len(zones))
        rejected = np.isnan(found.first) & (rows > 0)
        for number, count in chunks.items():
            if rejected[np.flatnonzero(count)].any():
                chunk = self._scratch.table(number).select(["row", "stamp"]).to_pandas()
                for reason, marked in found.reasons.items():
                    wrong = chunk[marked[chunk["stamp"] - base]]
                    self.findings.reject(
                        label, wrong["row"].to_numpy(), layout.time[0], texts[wrong["stamp"] - base], reason
                    )
        if rows[rejected].sum() > rows.sum() / 2 or rows[np.isnan(wall)].sum() > max(rows.sum() / 10, 20):
            example = self.findings.rejected_rows().iloc[-1]
            raise InputError(
                f"{label}, row {example['row']}, column {layout.time[0]!r}: {example['reason']} "
                f"({example['value']!r}). {rows[rejected].sum():,} of {rows.sum():,} rows have no usable time. "
                "Check the clock, `time` and `timezone`; a stamp looks like 2025-03-31 08:00."
            )
        gaps = np.diff(np.unique(found.first[~np.isnan(found.first)])).astype(np.int64)
        counts = "volume" in layout.measures and self.source.units.volume != "vehicles/h"
        gap = np.gcd.reduce(gaps)
        if counts and len(gaps) >= 23 and step_s < gap <= HOUR_S and np.mean(gaps == gap) > 0.8:
            raise InputError(
                f"{label} has a count every {format_duration(gap)}, but the project's `step` is "
                f"{format_duration(step_s)}. Counts over different intervals cannot be mixed: correct `step`."
            )
        zone = np.arange(len(rows)) % len(zones)
        return pd.DataFrame({"first": found.first, "second": found.second, "wall": wall, "zone": zone, "rows": rows})


def _encode(coded: Coded, codebook: Codebook) -> NDArray[np.int32]:
    codes, texts = coded
    return codebook.encode(texts)[codes]

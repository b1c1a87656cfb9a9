"""The time zone of each segment's stamps.

NPMRDS stamps a reading in its segment's local time, without an offset, and one download can span several zones.
Only the download's TMC_Identification.csv says which segment lies in which.
"""

import re
from collections.abc import Mapping
from datetime import datetime, timedelta
from pathlib import Path
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from traffic_tfm.config import Config, ObservationSource, SegmentSource, check_zone
from traffic_tfm.errors import InputError
from traffic_tfm.ingest.findings import Findings
from traffic_tfm.ingest.formats import cells
from traffic_tfm.ingest.formats.geometry import LOCATED, open_features
from traffic_tfm.ingest.formats.tables import Table, plain
from traffic_tfm.ingest.listing import source_files

ZONES_FILE = re.compile(r"tmc.identification.*\.(csv|csv\.gz|xlsx)", re.IGNORECASE)
COLUMNS = ["tmc", "timezone_name"]


def may_span_zones(source: ObservationSource) -> bool:
    return source.timezone_per_segment or [plain(name) for name in source.segment_id] == ["tmc_code"]


def zones_in_project(root: Path, config: Config, source: ObservationSource, paths: list[Path]) -> dict[str, str]:
    """Returns the zones by segment id, from the project's segment files and the downloads that `paths` belong to."""
    if not may_span_zones(source):
        return {}
    zones: dict[str, str] = {}
    for segments in config.segments:
        for path in source_files(root, config, segments, LOCATED):
            zones |= _zones_in_file(path, segments)
    return zones | zones_in_downloads(paths, source.encoding)


def zones_in_downloads(paths: list[Path], encoding: str | None) -> dict[str, str]:
    """Returns the zones by segment id, from each TMC_Identification.csv that lies beside `paths` or inside them."""
    folders = sorted({path.parent for path in paths})
    beside = [path for folder in folders for path in sorted(folder.iterdir()) if ZONES_FILE.fullmatch(path.name)]
    archives = [path for path in paths if path.suffix.lower() == ".zip" and path.stat().st_size]
    zones: dict[str, str] = {}
    for path in beside + archives:
        zones |= _zones_in_file(path, SegmentSource(encoding=encoding))
    return zones


def _zones_in_file(path: Path, source: SegmentSource) -> dict[str, str]:
    zones: dict[str, str] = {}
    for features in open_features(path, source, COLUMNS):
        zones |= zones_in_table(features.table)
    return zones


def zones_in_table(table: Table) -> dict[str, str]:
    """Returns the zones by segment id. The result is empty if the table lacks `tmc` or `timezone_name`."""
    id_column, zone_column = (table.find(name) for name in COLUMNS)
    if not (id_column and zone_column):
        return {}
    rows = table.distinct([id_column, zone_column])
    zones = cells.text(rows, [zone_column])
    zones = zones[~zones.str.lower().isin([*cells.BLANKS, zone_column.lower()])]
    for row, zone in zones.drop_duplicates().items():
        try:
            check_zone(zone)
        except InputError as error:
            raise InputError(f"{table.label}, row {row}, column {zone_column!r}: {error}") from None
    return dict(zip(cells.text(rows, [id_column]).loc[zones.index], zones, strict=True))


def utc_offsets(zone: str) -> tuple[timedelta | None, ...]:
    """Returns the offsets in January and July. Zones that share them, such as Detroit and New York, share a clock."""
    return tuple(ZoneInfo(zone).utcoffset(datetime(2024, month, 15)) for month in (1, 7))


class StampZones:
    """Numbers the zones of a source's segments. Number 0 is the source's own zone, which unlisted segments get."""

    def __init__(self, source: ObservationSource, project_zone: str, by_segment: Mapping[str, str]) -> None:
        self._source = source
        self._by_segment = by_segment
        self.names = list(dict.fromkeys([source.timezone or project_zone, *by_segment.values()]))

    def numbers(self, segment_ids: "pd.Index[str]") -> NDArray[np.int32]:
        zones = [self._by_segment.get(segment, self.names[0]) for segment in segment_ids]
        return pd.Index(self.names).get_indexer(pd.Index(zones)).astype(np.int32)

    def check_listed(self, segment_ids: "pd.Index[str]", label: str) -> None:
        for segment in segment_ids:
            if segment not in self._by_segment:
                raise InputError(
                    f"{label}: no time zone is listed for segment {segment!r}, and `timezone_per_segment` is set. "
                    "Put the TMC_Identification.csv that lists its `tmc` and `timezone_name` beside the readings, "
                    "or add that file under [[segments]]."
                )

    def to_read_in(self, local_rows: NDArray[np.int64], label: str, findings: Findings) -> list[str]:
        """Returns the zone in which to read the stamps of each zone number.

        `local_rows` counts each number's rows whose stamps give no offset. If some of them belong to another clock
        and the settings do not say what to do, this raises InputError.
        """
        if self._source.timezone_per_segment:
            return self.names
        assumed = self.names[0]
        in_use = [zone for zone, rows in zip(self.names, local_rows, strict=True) if rows]
        others = [zone for zone in in_use if utc_offsets(zone) != utc_offsets(assumed)]
        if others and self._source.timezone != "UTC":
            problem = (
                f"{label} has segments whose `timezone_name` is {', '.join(others)}, but its stamps are read as "
                f"{assumed}. If each stamp is in its segment's local time, set timezone_per_segment = true "
                "under [[observations]]."
            )
            if not self._source.timezone:
                raise InputError(f"{problem} If all are in one zone, set `timezone` there.")
            findings.note(problem)
        return [assumed] * len(self.names)

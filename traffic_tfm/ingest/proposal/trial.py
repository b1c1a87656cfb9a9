"""Reads the first rows with the proposed settings, to find the step and the date order and to show the result."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import islice
from pathlib import Path

import numpy as np
import pandas as pd

from traffic_tfm.config import Config, ObservationSource
from traffic_tfm.ingest.findings import Findings
from traffic_tfm.ingest.formats import times
from traffic_tfm.ingest.formats.tables import Table
from traffic_tfm.ingest.formats.time_columns import stamp_texts
from traffic_tfm.ingest.readings.intervals import usual_gap_s
from traffic_tfm.ingest.readings.layouts import Layout, is_interval_name, open_readings
from traffic_tfm.ingest.readings.scratch import Scratch
from traffic_tfm.ingest.readings.staging import Staging
from traffic_tfm.instants import to_utc
from traffic_tfm.task import DAY_S

FILES_TRIED = 40


def tables(paths: list[Path], source: ObservationSource) -> Iterator[Table]:
    return (table for path in paths[:FILES_TRIED] for table in open_readings(path, source))


def first_stamps(paths: list[Path], source: ObservationSource, zone: str) -> times.Stamps:
    """Parses the first stamps. It reads on, through later rows and files, for as long as the date order is open."""
    seen: pd.Index[str] = pd.Index([], dtype="str")
    failure = None
    for table in tables(paths, source):
        columns = [table.column(name, "time") for name in source.time]
        for chunk in table.chunks():
            seen = seen.append(stamp_texts(chunk, columns)[1]).unique()
            try:
                return times.parse_stamps(seen, zone, table.label, source.date_order)
            except times.DateOrderError as error:
                failure = failure or error
    if failure:
        raise failure
    return times.parse_stamps(seen, zone, "")


def find_step(candidates: Iterable[Table], source: ObservationSource, zone: str) -> int | None:
    """Returns the usual gap between one segment's readings, in seconds, from as few tables as it takes."""
    instants, segments = [], []
    for table in candidates:
        if source.layout == "column-per-interval":
            minutes, rest = divmod(DAY_S // 60, sum(map(is_interval_name, table.columns)))
            return minutes * 60 if not rest and 60 % minutes == 0 else None
        for raw in islice(Layout(table, source, 60, Findings()).rows(), 1):
            stamps = times.parse_stamps(raw.stamp.texts, zone, table.label, source.date_order)
            seconds, _ = to_utc(stamps.wall, stamps.offset, zone)
            instants.append(seconds[raw.stamp.codes])
            segments.append(pd.Series(raw.segment.texts[raw.segment.codes]))
        gap_s = usual_gap_s(np.concatenate(instants), pd.factorize(pd.concat(segments))[0]) if instants else None
        if gap_s:
            return gap_s
    return None


def first_rows(paths: list[Path], source: ObservationSource, config: Config, zones: dict[str, str]) -> pd.DataFrame:
    """Returns the first chunk of the first table as it would be stored."""
    table = next(tables(paths, source))
    first_chunk = list(islice(table.chunks(), 1))
    staging = Staging(source, config, Scratch(), Findings(), segment_zones=zones)
    staging.read_table(replace(table, _chunks=lambda: iter(first_chunk)))
    staging.settle()
    return next(staging.slices(), pd.DataFrame(columns=["segment_id", "time"]))

"""Reads a sample of the files with the proposed settings, to find the step and to check and show the result."""

from collections.abc import Iterable
from contextlib import suppress
from itertools import islice
from pathlib import Path

import numpy as np
import pandas as pd

from traffic_tfm.config import Config, ObservationSource
from traffic_tfm.errors import InputError
from traffic_tfm.ingest.findings import Findings
from traffic_tfm.ingest.formats import times
from traffic_tfm.ingest.formats.tables import Table
from traffic_tfm.ingest.formats.time_columns import stamp_texts
from traffic_tfm.ingest.proposal.sample import fair_sample, heads
from traffic_tfm.ingest.readings.layouts import Layout, is_interval_name, open_readings
from traffic_tfm.ingest.readings.scratch import Scratch
from traffic_tfm.ingest.readings.staging import Staging
from traffic_tfm.ingest.readings.titles import with_title_columns
from traffic_tfm.instants import to_utc
from traffic_tfm.task import DAY_S, HOUR_S, MINUTE_S

VEHICLE_STEP_S = 15 * MINUTE_S
STEPS_S = [step for step in range(MINUTE_S, HOUR_S + 1, MINUTE_S) if HOUR_S % step == 0]


def tables(paths: list[Path], source: ObservationSource) -> list[Table]:
    """Returns the first rows of a fair sample of files. A later file that lacks the columns is left to `ingest`."""
    first, *later = fair_sample(paths)
    found = open_readings(first, source)
    for path in later:
        with suppress(InputError):
            opened = open_readings(path, source)
            if source.layout != "column-per-interval":  # whose columns fit only at the right step
                Layout(opened[0], source, HOUR_S, Findings())
            found += opened
    return heads(found)


def stamps(sample: list[Table], source: ObservationSource) -> "pd.Index[str]":
    """Returns the distinct stamps of all the tables."""
    texts: pd.Index[str] = pd.Index([], dtype="str")
    for table in (with_title_columns(table, source.time) for table in sample):
        columns = [table.column(name, "time") for name in source.time]
        texts = texts.append([stamp_texts(chunk, columns).texts for chunk in table.chunks()])
    return texts.unique()


def find_step(candidates: Iterable[Table], source: ObservationSource, zone: str) -> int | None:
    """Returns the usual interval between one segment's readings, in seconds."""
    if source.layout == "row-per-vehicle":
        return VEHICLE_STEP_S
    parts = []
    for table in candidates:
        if source.layout == "column-per-interval":
            minutes, rest = divmod(DAY_S // 60, sum(map(is_interval_name, table.columns)))
            return minutes * 60 if not rest and 60 % minutes == 0 else None
        for raw in islice(Layout(table, source, 60, Findings()).rows(), 1):
            stamps = times.parse_stamps(raw.stamp.texts, zone, table.label, source.date_order, source.time_format)
            seconds, _ = to_utc(stamps.wall, stamps.offset, zone)
            segment = pd.util.hash_array(raw.segment.texts.to_numpy(object))[raw.segment.codes]
            parts.append(pd.DataFrame({"segment": segment, "second": seconds[raw.stamp.codes]}))
    if not parts:
        return None
    gaps = pd.concat(parts).sort_values("second").groupby("segment")["second"].diff()
    return _usual_interval_s(gaps[gaps > 0])


def _usual_interval_s(gaps: "pd.Series[float]") -> int | None:
    """Takes the most common gap. Where clocks wander, no gap is usual, and the mean of those near it decides."""
    if gaps.empty:
        return None
    rounded = gaps.where(gaps < 45, (gaps / 60).round() * 60)
    commonest = int(rounded.mode().min())
    near = gaps[gaps.between(0.55 * commonest, 1.7 * commonest)]
    if not MINUTE_S <= commonest <= 1.5 * HOUR_S or (near == commonest).mean() > 0.55:
        return max(commonest, MINUTE_S)  # shorter readings add up
    return min(STEPS_S, key=lambda step: abs(np.log(step / near.mean())))


def stored_rows(sample: list[Table], config: Config, zones: dict[str, str]) -> pd.DataFrame:
    """Returns the tables' rows as they would be stored together. What `ingest` would refuse raises InputError."""
    staging = Staging(config.observations[0], config, Scratch(), Findings(), segment_zones=zones)
    for table in sample:
        staging.read_table(table)
    staging.settle()
    return pd.concat(list(staging.slices()) or [pd.DataFrame(columns=["segment_id", "time"])], ignore_index=True)

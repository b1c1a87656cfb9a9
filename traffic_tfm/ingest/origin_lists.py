"""The origins that a backtest is asked for: by a span, or listed in a file or a frame."""

from collections.abc import Iterable
from pathlib import Path

import pandas as pd

from traffic_tfm.config import Source
from traffic_tfm.errors import InputError
from traffic_tfm.evaluation.origins import Origins, WantedOrigins
from traffic_tfm.ingest.formats import cells, files
from traffic_tfm.ingest.formats.geometry import frame_features
from traffic_tfm.ingest.formats.opening import open_tables
from traffic_tfm.ingest.formats.time_columns import parse_instants
from traffic_tfm.instants import Time, optional_time
from traffic_tfm.task import parse_duration

OriginList = str | Path | pd.DataFrame | Iterable[Time] | None


def wanted_origins(zone: str, start: Time, end: Time, every: str | None, listed: OriginList) -> WantedOrigins:
    return WantedOrigins(
        start=optional_time(start, zone, "from"),
        end=optional_time(end, zone, "to"),
        every_s=None if every is None else parse_duration(every),
        listed=None if listed is None else _read(listed, zone),
    )


def _read(listed: OriginList, zone: str) -> Origins:
    if isinstance(listed, str | Path):
        table = open_tables(files.find_files(Path.cwd(), [str(listed)])[0], Source(), ["origin", "segment_id"])[0]
    else:
        frame = listed if isinstance(listed, pd.DataFrame) else pd.DataFrame({"origin": pd.Series(listed)})
        table = frame_features("The list of origins", frame.reset_index(drop="origin" in frame)).table
    column, ids = table.find("origin"), table.find("segment_id")
    if not column:
        raise InputError(f"{table.label} has no column 'origin'. It needs one, and optionally 'segment_id'.")
    rows = table.distinct([column, ids])
    [times] = parse_instants(rows, [column], zone, table.label)
    if times.empty or times.hasnans:
        raise InputError(f"{table.label} needs an origin in every row, and at least one row.")
    return Origins(times, cells.text(rows, [ids]).tolist() if ids else None)

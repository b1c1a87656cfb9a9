"""Frames that are given to a project in place of files."""

import hashlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from itertools import count
from pathlib import Path

import geopandas as gpd
import pandas as pd

from traffic_tfm import clock
from traffic_tfm.config import EventSource, ObservationSource, WeatherSource
from traffic_tfm.errors import InputError, without_settings
from traffic_tfm.ingest.context.events import read_events
from traffic_tfm.ingest.direct import entry_of, store_events, store_readings
from traffic_tfm.ingest.findings import Findings
from traffic_tfm.ingest.formats.tables import Table, cell_text
from traffic_tfm.ingest.from_files import keep_rejected
from traffic_tfm.ingest.from_frames import features, read_weather_frame
from traffic_tfm.ingest.quality.report import IngestReport, assess
from traffic_tfm.ingest.readings.layouts import Layout
from traffic_tfm.saving import replacing
from traffic_tfm.store.readings import BACKFILL
from traffic_tfm.workspace import Workspace


@contextmanager
def saved_as_files(folder: Path, frames: Mapping[str, pd.DataFrame]) -> Iterator[dict[str, Path]]:
    """Saves each frame under a new name in the project's `data/`. If the block raises, the files are removed again."""
    paths = {}
    try:
        for kind, frame in frames.items():
            names = (f"{kind}-{number}.parquet" if number > 1 else f"{kind}.parquet" for number in count(1))
            paths[kind] = next(folder / "data" / name for name in names if not (folder / "data" / name).exists())
            with replacing(paths[kind]) as part:
                _for_parquet(kind, frame).to_parquet(part, index=False)
        yield paths
    except Exception:
        for path in paths.values():
            path.unlink(missing_ok=True)
        raise


def _for_parquet(kind: str, frame: pd.DataFrame) -> pd.DataFrame:
    """A named index becomes columns, and a column of Python objects becomes the text that a CSV file would hold."""
    found = features(kind, frame)
    [rows] = found.table.chunks()
    rows = rows.assign(**{name: rows[name].map(cell_text) for name in rows.columns if rows[name].dtype == object})
    return rows if found.shapes is None else gpd.GeoDataFrame(rows, geometry=found.shapes.set_axis(rows.index))


def ingest_frames(
    workspace: Workspace,
    readings: pd.DataFrame | None,
    weather: pd.DataFrame | None,
    events: pd.DataFrame | None,
    confirm: bool,
) -> IngestReport:
    """A frame is read like the files of the first block whose columns it has, and otherwise in the tidy layout."""
    store, config, findings = workspace.store, workspace.config, Findings()
    added = corrected = 0
    with without_settings(), store.lock():
        # Each frame is read before any is stored, so that a bad one stores nothing.
        if weather is not None:
            source = _weather_source(features("weather", weather).table, config.weather)
            weather = read_weather_frame(weather, source, config.timezone, findings)
        if events is not None:
            read_events([features("events", events)], EventSource(), config.timezone, Findings())
        if readings is not None:
            table = features("readings", readings).table
            fitting = (block for block in config.observations if _fits(table, block, config.step))
            live_since = clock.now() - BACKFILL if store.runs.is_running() else None
            block, entry = next(fitting, config.tidy_source()), entry_of("frame", _digest(table))
            added, corrected = store_readings(
                workspace, entry, [table], block, findings, live_since=live_since, confirm=confirm
            )
        if weather is not None:
            findings.note(f"Weather: {store.add_weather(weather):,} rows are new or changed.")
        if events is not None:
            changed = sum(store_events(workspace, features("events", events), findings))
            findings.note(f"Events: {changed:,} are new or changed.")
        keep_rejected(workspace, findings, f"a frame at {clock.now():%Y-%m-%dT%H:%M:%SZ}")
    return assess(workspace, IngestReport(0, 0, added, corrected, findings))


def _digest(table: Table) -> str:
    [rows] = table.chunks()
    rows = rows.astype(dict.fromkeys(rows.columns[rows.dtypes == "object"], "str"))
    digest = hashlib.sha256(repr(table.columns).encode())
    digest.update(pd.util.hash_pandas_object(rows, index=False).to_numpy().tobytes())
    return digest.hexdigest()


def _fits(table: Table, source: ObservationSource, step_s: int) -> bool:
    """A frame has no file name or title to take ids from. One that has a `segment_id` must keep those ids."""
    makes_its_own_ids = source.site is not None or source.layout == "column-per-segment"
    if "{" in (source.site or "") or (makes_its_own_ids and table.find("segment_id")):
        return False
    try:
        Layout(table, source, step_s, Findings())
    except InputError:
        return False
    return True


def _weather_source(table: Table, sources: list[WeatherSource]) -> WeatherSource:
    for source in sources:
        named = [*source.time, *source.station, source.temperature, source.precipitation, source.snowfall]
        if all(table.find(name) for name in named if name):
            return source
    return WeatherSource()

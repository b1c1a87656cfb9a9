"""The project's tables."""

import math
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING

import pandas as pd
import pyarrow as pa

from traffic_tfm.config import Config
from traffic_tfm.errors import InputError
from traffic_tfm.store.jobs import Jobs
from traffic_tfm.store.locks import locked
from traffic_tfm.store.newest import newest_rows
from traffic_tfm.store.readings import Readings
from traffic_tfm.store.runs import Runs
from traffic_tfm.store.scores import LiveScores
from traffic_tfm.store.tables import Table, literal
from traffic_tfm.tidy import (
    COUNT,
    EVENTS,
    INPUTS,
    LINKS,
    SEGMENTS,
    SPECIAL_DAYS,
    TEXT,
    TIME,
    WEATHER,
    WEATHER_KEY,
    with_shapes,
)

if TYPE_CHECKING:
    import geopandas as gpd

STORED_WEATHER = WEATHER.append(pa.field("sequence", COUNT))
LISTED_EVENTS = EVENTS.append(pa.field("from_feed", pa.bool_()))
REJECTED = pa.schema({"file": TEXT, "row": COUNT, "column": TEXT, "value": TEXT, "reason": TEXT})
RECEIPTS = pa.schema({"key": TEXT, "content": TEXT, "reply": TEXT, "received": TIME})  # the first two as digests


class Store:
    def __init__(self, root: str, config: Config) -> None:
        """`root` is a folder or an s3:// address."""
        if "[" in root or "]" in root:
            raise InputError(f"Delta tables cannot lie in a path with square brackets. Rename or move {root}.")
        self.root = root
        self.readings = Readings(root, config)
        self.runs = Runs(root)
        self.scores = LiveScores(root)
        self.jobs = Jobs(root)
        self.segments = Table(root, "segments", SEGMENTS, ["segment_id"])
        self.links = Table(root, "links", LINKS, ["from_id", "to_id"])
        self.events = Table(root, "events", LISTED_EVENTS, ["start", "event_id", "segment_id"])
        self.posted_events = Table(root, "posted_events", EVENTS, ["start", "event_id", "segment_id"])
        self.inputs = Table(root, "inputs", INPUTS, ["name", "segment_id", "start", "announced"])
        self.special_days = Table(root, "special_days", SPECIAL_DAYS, ["date", "kind"])
        self.rejected = Table(root, "rejected", REJECTED, ["file", "row"])
        self.receipts = Table(root, "receipts", RECEIPTS)
        self._weather = Table(root, "weather", STORED_WEATHER)
        self.context_tables = (
            self.segments,
            self.links,
            self.events,
            self.posted_events,
            self.inputs,
            self.special_days,
            self._weather,
        )

    def lock(self, name: str = "ingest", wait_s: float = math.inf) -> AbstractContextManager[None]:
        """Every write of input holds `ingest`, so that nothing is stored between its comparison and its commit."""
        return locked(self.root, name, wait_s)

    def all_events(self) -> pd.DataFrame:
        """The events from files and from requests. A posted event replaces one from a file with the same id."""
        listed, posted = self.events.read()[EVENTS.names], self.posted_events.read()
        return pd.concat([listed[~listed["event_id"].isin(posted["event_id"])], posted], ignore_index=True)

    def geo_segments(self) -> "gpd.GeoDataFrame":
        """The segments that a file described, by id. Ids known only from readings are not among them."""
        return with_shapes(self.segments.read())

    def weather(self, start: pd.Timestamp | None = None) -> pd.DataFrame:
        """The newest value of each column, by station, time and issue time."""
        rows = self._weather.read(f"time >= {literal(start)}" if start else "true")
        keys = rows.groupby(WEATHER_KEY, dropna=False).ngroup().to_numpy()
        columns = [name for name in WEATHER.names if name not in WEATHER_KEY]
        newest = newest_rows(rows, keys, columns, "sequence").drop(columns="sequence")
        return newest.sort_values(WEATHER_KEY, ignore_index=True)

    def weather_stations(self) -> pd.DataFrame:
        """The position of each station that has precipitation, by name."""
        stations = self._weather.query_frame(
            "SELECT station, max(longitude) AS longitude, max(latitude) AS latitude FROM t "
            "WHERE precipitation_mm IS NOT NULL GROUP BY station"
        )
        return stations.set_index("station").sort_index()

    def add_weather(self, rows: pd.DataFrame) -> int:
        """Appends the rows that are new or changed, and counts them."""
        if rows.empty:
            return 0
        rows = self._weather.conform(rows).drop(columns="sequence")
        stored = rows[WEATHER_KEY].merge(self.weather(rows["time"].min()), how="left")[rows.columns]
        changed = rows[(rows.notna() & (rows != stored)).any(axis=1)]
        self._weather.append(changed.assign(sequence=self._weather.version() + 1))
        return len(changed)

"""The part of an ingest that is not readings: segments, links, calendars, weather and events."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import geopandas as gpd
import numpy as np
import pandas as pd
import shapely

from traffic_tfm.config import Source
from traffic_tfm.errors import InputError
from traffic_tfm.network.links import find_links
from traffic_tfm.network.snapping import snap
from traffic_tfm.sources import files
from traffic_tfm.sources.calendars import CALENDARS, read_special_days
from traffic_tfm.sources.events import read_events
from traffic_tfm.sources.findings import Findings
from traffic_tfm.sources.geometry import LOCATED
from traffic_tfm.sources.open_meteo import Client
from traffic_tfm.sources.segments import read_links, read_segments
from traffic_tfm.sources.weather import read_weather
from traffic_tfm.store.store import with_shapes
from traffic_tfm.workflows.ledger import Ledger, digest_of, source_files, stat_of
from traffic_tfm.workspace import Workspace

MAX_WEATHER_LOCATIONS = 20

HeldBack = Callable[[list[Path]], set[Path]]  # those of the files that are not to be read yet


@dataclass(frozen=True)
class Reference:
    """What the files say now. A part is None where its files and settings are as at the last ingest."""

    fingerprints: dict[str, str] = field(default_factory=dict)
    segments: pd.DataFrame | None = None
    links: pd.DataFrame | None = None
    special_days: pd.DataFrame | None = None
    weather: pd.DataFrame | None = None
    events: pd.DataFrame | None = None

    @classmethod
    def read(cls, workspace: Workspace, ledger: Ledger, findings: Findings, held_back: HeldBack) -> "Reference":
        config, store, zone = workspace.config, workspace.store, workspace.config.timezone
        fingerprints: dict[str, str] = {}

        def paths(source: Source, suffixes: set[str] = files.TABLES) -> list[Path]:
            return source_files(workspace.folder, config, source, suffixes)

        def changed(kind: str, sources: Sequence[Source]) -> bool:
            found = [paths(source, LOCATED | CALENDARS) for source in sources]
            if not all(found) or held_back([path for own in found for path in own]):  # a URL has yet to answer
                return False
            stats = [stat_of(path) for own in found for path in own]
            if (fingerprint := digest_of(zone, [s.model_dump_json() for s in sources], stats)) != ledger.fingerprint(
                kind
            ):
                fingerprints[kind] = fingerprint
            return kind in fingerprints

        segments = links = special_days = weather = events = None
        if changed("network", [*config.segments, *config.links]):
            read = [
                read_segments(paths(source, LOCATED), source, zone, findings).to_wkb() for source in config.segments
            ]
            # A segment that the files no longer list keeps its place on the map, as it keeps its readings.
            newest = (
                pd.concat([store.segments.read().iloc[:0], *map(store.segments.conform, read)])
                .groupby("segment_id", as_index=False)
                .last()
            )
            segments = (
                pd.concat([store.segments.read(), newest])
                .drop_duplicates("segment_id", keep="last")
                .reset_index(drop=True)
            )
            listed = [read_links(paths(source), source) for source in config.links]
            links = find_links(with_shapes(segments), pd.concat(listed) if listed else None)
        if changed("calendars", config.calendars):
            days = [read_special_days(paths(source, CALENDARS), source, zone) for source in config.calendars]
            special_days = pd.concat([store.special_days.read().iloc[:0], *days]).drop_duplicates(["date", "kind"])
            if counts := special_days["kind"].value_counts().to_dict():
                findings.note(
                    "Days from calendar files: " + ", ".join(f"{n:,} {kind}" for kind, n in counts.items()) + "."
                )
        if changed("weather", config.weather) and config.weather:
            rows = pd.concat([read_weather(paths(source), source, zone, findings) for source in config.weather])
            weather = rows.groupby(["station", "time", "issued"], dropna=False, as_index=False).last()
        if changed("events", [*config.events, *config.segments]):
            listing = [read_events(paths(source, LOCATED), source, zone, findings) for source in config.events]
            network = store.geo_segments() if segments is None else with_shapes(segments)
            events = pd.concat(
                [store.events.read().iloc[:0], *(store.events.conform(on_segments(e, network)) for e in listing)],
                ignore_index=True,
            )
        return cls(fingerprints, segments, links, special_days, weather, events)

    def store_network(self, workspace: Workspace) -> None:
        """Comes before the readings, which refer to it."""
        store = workspace.store
        for table, rows in (
            (store.segments, self.segments),
            (store.links, self.links),
            (store.special_days, self.special_days),
        ):
            if rows is not None:
                table.replace(rows)

    def store_known_inputs(self, workspace: Workspace, ledger: Ledger, findings: Findings) -> None:
        store = workspace.store
        if self.weather is not None:
            store.add_weather(self.weather)
        if self.events is not None:
            if lost := self.events["segment_id"].isna().sum():
                findings.note(f"{lost:,} of {self.events['event_id'].nunique():,} events lie on no segment.")
            stored = store.events.read()
            if len(self.events) or len(stored):
                now = store.readings.summary()["last"].max() + pd.Timedelta(seconds=workspace.config.step)
                store.events.replace(
                    _merged_events(stored if workspace.config.events else stored.iloc[:0], self.events, now)
                )
        ledger.record_fingerprints(self.fingerprints)


def on_segments(events: gpd.GeoDataFrame, segments: gpd.GeoDataFrame) -> pd.DataFrame:
    """A row for each event and segment. One that lies on none keeps a row, without a segment."""
    unplaced = events["segment_id"] == ""
    snapped = events[unplaced].drop(columns="segment_id").join(snap(events[unplaced], segments).rename("segment_id"))
    return pd.DataFrame(pd.concat([events[~unplaced], snapped]))


def _merged_events(stored: pd.DataFrame, listed: pd.DataFrame, now: pd.Timestamp) -> pd.DataFrame:
    """`now` is the end of the readings.

    A feed drops what is over, so unlisted events that ended before all listed ones are kept as history; other
    unlisted ones were cancelled. An event still to come that has no announcement time is known from now on.
    """
    unlisted = stored[~stored["event_id"].isin(listed["event_id"])]
    history = unlisted[unlisted["end"] <= pd.Series([now, *listed["end"].dropna()]).min()]
    seen = stored.drop_duplicates("event_id").set_index("event_id")["announced"]
    first_seen = pd.Series(seen.reindex(listed["event_id"]).array, listed.index)
    first_seen = first_seen.mask(~listed["event_id"].isin(seen.index) & (listed["start"] > now), now)
    return pd.concat([history, listed.assign(announced=listed["announced"].fillna(first_seen))])


def fetch_weather(workspace: Workspace, findings: Findings) -> int:
    """From Open-Meteo, where the settings name it. No lock is held while it answers. Counts the changed rows."""
    config, store, changed = workspace.config, workspace.store, 0
    if config.open_meteo and len(summary := store.readings.summary()):
        until = summary["last"].max() + pd.Timedelta(seconds=max(task.horizon for task in config.tasks), days=1)
        locations = config.open_meteo.locations or _weather_locations(store.geo_segments())
        client = Client(config.open_meteo, workspace.folder / "cache" / "open-meteo", findings)
        for rows in client.weather(locations, summary["first"].min().date(), until.date()):
            with store.lock():
                changed += store.add_weather(rows)
    return changed


def _weather_locations(segments: gpd.GeoDataFrame) -> list[tuple[float, float]]:
    """The points of a grid that have segments near them: a quarter of a degree apart, or more on a wide network."""
    points = shapely.get_coordinates(shapely.centroid(segments.geometry.to_numpy()))[:, ::-1]
    if not len(points):
        raise InputError("The segments have no geometry: set `locations = [[latitude, longitude]]` under [open_meteo].")
    spacing = 0.25
    while len(cells := np.unique((points / spacing).round() * spacing, axis=0)) > MAX_WEATHER_LOCATIONS:
        spacing *= 2
    return [(float(latitude), float(longitude)) for latitude, longitude in cells]

"""The part of an ingest that is not readings: segments, links, calendars, weather, events and inputs."""

import glob
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path

import geopandas as gpd
import pandas as pd

from traffic_tfm.config import Source
from traffic_tfm.errors import some
from traffic_tfm.ingest.context.calendars import CALENDARS, read_special_days
from traffic_tfm.ingest.context.event_kinds import check_kinds
from traffic_tfm.ingest.context.events import on_segments, read_events
from traffic_tfm.ingest.context.inputs import check_columns, continued, read_inputs
from traffic_tfm.ingest.context.segments import read_links, read_segments
from traffic_tfm.ingest.context.weather import read_weather
from traffic_tfm.ingest.files_read import FilesRead
from traffic_tfm.ingest.findings import Findings
from traffic_tfm.ingest.formats import files
from traffic_tfm.ingest.formats.geometry import LOCATED
from traffic_tfm.ingest.formats.tables import plain
from traffic_tfm.ingest.listing import source_files
from traffic_tfm.ingest.record.catalog import size_and_time
from traffic_tfm.ingest.unfinished import still_being_written
from traffic_tfm.roads.links import find_links
from traffic_tfm.store.digests import digest_of
from traffic_tfm.store.tables import Table
from traffic_tfm.task import EVERYWHERE
from traffic_tfm.tidy import WEATHER_KEY, with_shapes
from traffic_tfm.workspace import Workspace


@dataclass(frozen=True)
class ContextUpdate:
    """What the context's files say now. A part is None if its files and settings are as at the last ingest."""

    fingerprints: dict[str, tuple[str, list[Path]]] = field(default_factory=dict)
    segments: pd.DataFrame | None = None
    links: pd.DataFrame | None = None
    special_days: pd.DataFrame | None = None
    weather: pd.DataFrame | None = None
    events: pd.DataFrame | None = None
    inputs: pd.DataFrame | None = None

    @classmethod
    def read(cls, workspace: Workspace, files_read: FilesRead, findings: Findings, is_feed: bool) -> "ContextUpdate":
        """Reads the parts that changed, and stores nothing. In a feed, a part waits while its files are written."""
        config, store, zone = workspace.config, workspace.store, workspace.config.timezone
        fingerprints: dict[str, tuple[str, list[Path]]] = {}

        def paths(source: Source, suffixes: set[str] = files.TABLES) -> list[Path]:
            return source_files(workspace.folder, config, source, suffixes)

        def changed(kind: str, sources: Sequence[Source]) -> bool:
            by_source = [paths(source, LOCATED | CALENDARS) for source in sources]
            if not all(by_source):  # a URL has yet to answer
                return False
            if is_feed and still_being_written(chain(*by_source), workspace.folder, findings):
                return False
            parts = [part for path in chain(*by_source) for part in _with_sidecars(path)]
            stats = [(part.name, size_and_time(part)) for part in parts]
            fingerprint = digest_of(zone, [source.model_dump_json() for source in sources], stats)
            if fingerprint != files_read.fingerprint(kind):
                fingerprints[kind] = fingerprint, parts
            return kind in fingerprints

        segments = links = special_days = weather = events = inputs = None
        if changed("network", [*config.segments, *config.links]):
            listed = [read_segments(paths(source, LOCATED), source, zone, findings) for source in config.segments]
            segments = _merged_segments(store.segments, listed)
            edge_lists = [read_links(paths(source), source) for source in config.links]
            links = find_links(with_shapes(segments), pd.concat(edge_lists) if edge_lists else None)
        if changed("calendars", config.calendars):
            days = [read_special_days(paths(source, CALENDARS), source, zone) for source in config.calendars]
            special_days = pd.concat([store.special_days.empty(), *days]).drop_duplicates(["date", "kind"])
            counts = [f"{count:,} {kind}" for kind, count in special_days["kind"].value_counts().items()]
            if counts:
                findings.note(f"Days from calendar files: {', '.join(counts)}.")
        if changed("weather", config.weather) and config.weather:
            rows = pd.concat([read_weather(paths(source), source, zone, findings) for source in config.weather])
            weather = rows.groupby(WEATHER_KEY, dropna=False, as_index=False).last()
        if changed("events", [*config.events, *config.segments]):
            unplaced = [read_events(paths(source, LOCATED), source, zone, findings) for source in config.events]
            network = store.geo_segments() if segments is None else with_shapes(segments)
            placed = [store.events.conform(on_segments(rows, network, findings)) for rows in unplaced]
            events = pd.concat([store.events.empty(), *placed], ignore_index=True)
            check_kinds(events, store.posted_events.read())
        if (config.inputs or store.inputs.version() >= 0) and changed("inputs", config.inputs):
            measured = set(map(plain, config.reading_columns))
            columns = [read_inputs(paths(source), source, zone, measured, findings) for source in config.inputs]
            inputs = pd.concat([store.inputs.empty(), *columns], ignore_index=True)
            check_columns(inputs)
        return cls(fingerprints, segments, links, special_days, weather, events, inputs)

    def store_before_readings(self, workspace: Workspace) -> None:
        """Stores the segments, links and special days."""
        if self.segments is not None:
            workspace.store.segments.replace(self.segments)
        if self.links is not None:
            workspace.store.links.replace(self.links)
        if self.special_days is not None:
            workspace.store.special_days.replace(self.special_days)

    def store_after_readings(self, workspace: Workspace, files_read: FilesRead, findings: Findings) -> None:
        """Stores the weather, events and inputs, which depend on where the readings end. Records all parts as read."""
        store = workspace.store
        if self.weather is not None:
            store.add_weather(self.weather)
        if self.events is not None:
            lost = self.events["segment_id"].isna().sum()
            if lost:
                findings.note(f"{lost:,} of {self.events['event_id'].nunique():,} events lie on no segment.")
            stored = store.events.read()
            if len(self.events) or len(stored):
                now = store.readings.newest() + pd.Timedelta(seconds=workspace.config.step)
                stored = stored if workspace.config.events else store.events.empty()
                store.events.replace(_merged_events(stored, self.events, now))
        if self.inputs is not None:
            store.inputs.replace(continued(store.inputs.read(), self.inputs, workspace.config.inputs))
        for kind, rows in (("Events", self.events), ("Inputs", self.inputs)):
            named = pd.Index([] if rows is None else rows["segment_id"].dropna().unique(), dtype="str")
            known = (
                [EVERYWHERE, *store.readings.summary().index, *store.segments.read()["segment_id"]]
                if len(named)
                else []
            )
            if len(unknown := named.difference(known)):
                findings.note(f"{kind} name {len(unknown):,} segments that are not known: {some(unknown)}.")
        for kind, (fingerprint, paths) in self.fingerprints.items():
            files_read.record(kind, fingerprint, paths)


def _with_sidecars(path: Path) -> list[Path]:
    """A Shapefile keeps its attributes and its projection in other files."""
    return sorted(path.parent.glob(f"{glob.escape(path.stem)}.*")) if path.suffix.lower() == ".shp" else [path]


def _merged_segments(stored: Table, by_source: list[gpd.GeoDataFrame]) -> pd.DataFrame:
    """A segment that the files no longer list keeps its place on the map, as it keeps its readings."""
    listed = pd.concat([stored.empty(), *(stored.conform(segments.to_wkb()) for segments in by_source)])
    newest = listed.groupby("segment_id", as_index=False).last()
    return pd.concat([stored.read(), newest]).drop_duplicates("segment_id", keep="last", ignore_index=True)


def _merged_events(stored: pd.DataFrame, listed: pd.DataFrame, now: pd.Timestamp) -> pd.DataFrame:
    """Returns the listed events, and the stored ones that are history and not cancelled. `now` ends the readings."""
    unlisted = stored[~stored["event_id"].isin(listed["event_id"])]
    from_feed = unlisted["from_feed"].astype(bool)

    # A feed drops what is over, so an event that had begun took place, and has ended by now.
    ended = unlisted[from_feed & (unlisted["start"] < now)]
    ended = ended.assign(end=ended["end"].where(ended["end"] <= now, now))

    # A person clears out the oldest events of a file. Removing any other cancels it.
    ends_in_files = listed["end"][~listed["from_feed"].astype(bool)].dropna()
    cleared_out = unlisted[~from_feed & (unlisted["end"] <= pd.Series([now, *ends_in_files]).min())]

    # A new event that lies ahead, and does not say when it was announced, is known from now on.
    announced = stored.drop_duplicates("event_id").set_index("event_id")["announced"]
    first_seen = pd.Series(announced.reindex(listed["event_id"]).array, listed.index)
    first_seen = first_seen.mask(~listed["event_id"].isin(announced.index) & (listed["start"] > now), now)
    return pd.concat([ended, cleared_out, listed.assign(announced=listed["announced"].fillna(first_seen))])

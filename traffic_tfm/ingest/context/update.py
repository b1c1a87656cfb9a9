"""The part of an ingest that is not readings: segments, links, calendars, weather and events."""

import glob
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import geopandas as gpd
import pandas as pd

from traffic_tfm.config import Source
from traffic_tfm.ingest.context.calendars import CALENDARS, read_special_days
from traffic_tfm.ingest.context.events import on_segments, read_events
from traffic_tfm.ingest.context.segments import read_links, read_segments
from traffic_tfm.ingest.context.weather import read_weather
from traffic_tfm.ingest.files_read import Ledger, digest_of, stat_of
from traffic_tfm.ingest.findings import Findings
from traffic_tfm.ingest.formats import files
from traffic_tfm.ingest.formats.geometry import LOCATED
from traffic_tfm.ingest.listing import source_files
from traffic_tfm.roads.links import find_links
from traffic_tfm.store.tables import Table
from traffic_tfm.tidy import WEATHER_KEY, with_shapes
from traffic_tfm.workspace import Workspace

HeldBack = Callable[[list[Path]], set[Path]]  # those of the files that are not to be read yet


@dataclass(frozen=True)
class Reference:
    """What the files say now. A part is None where its files and settings are as at the last ingest."""

    fingerprints: dict[str, tuple[str, list[Path]]] = field(default_factory=dict)
    segments: pd.DataFrame | None = None
    links: pd.DataFrame | None = None
    special_days: pd.DataFrame | None = None
    weather: pd.DataFrame | None = None
    events: pd.DataFrame | None = None

    @classmethod
    def read(cls, workspace: Workspace, ledger: Ledger, findings: Findings, held_back: HeldBack) -> "Reference":
        config, store, zone = workspace.config, workspace.store, workspace.config.timezone
        fingerprints: dict[str, tuple[str, list[Path]]] = {}

        def paths(source: Source, suffixes: set[str] = files.TABLES) -> list[Path]:
            return source_files(workspace.folder, config, source, suffixes)

        def changed(kind: str, sources: Sequence[Source]) -> bool:
            found = [paths(source, LOCATED | CALENDARS) for source in sources]
            if not all(found) or held_back([path for own in found for path in own]):  # a URL has yet to answer
                return False
            parts = [part for own in found for path in own for part in _with_sidecars(path)]
            stats = [(part.name, stat_of(part)) for part in parts]
            fingerprint = digest_of(zone, [source.model_dump_json() for source in sources], stats)
            if fingerprint != ledger.fingerprint(kind):
                fingerprints[kind] = fingerprint, parts
            return kind in fingerprints

        segments = links = special_days = weather = events = None
        if changed("network", [*config.segments, *config.links]):
            read = [read_segments(paths(source, LOCATED), source, zone, findings) for source in config.segments]
            segments = _merged_segments(store.segments, read)
            listed = [read_links(paths(source), source) for source in config.links]
            links = find_links(with_shapes(segments), pd.concat(listed) if listed else None)
        if changed("calendars", config.calendars):
            days = [read_special_days(paths(source, CALENDARS), source, zone) for source in config.calendars]
            special_days = pd.concat([store.special_days.empty(), *days]).drop_duplicates(["date", "kind"])
            if counts := [f"{count:,} {kind}" for kind, count in special_days["kind"].value_counts().items()]:
                findings.note(f"Days from calendar files: {', '.join(counts)}.")
        if changed("weather", config.weather) and config.weather:
            rows = pd.concat([read_weather(paths(source), source, zone, findings) for source in config.weather])
            weather = rows.groupby(WEATHER_KEY, dropna=False, as_index=False).last()
        if changed("events", [*config.events, *config.segments]):
            listing = [read_events(paths(source, LOCATED), source, zone, findings) for source in config.events]
            network = store.geo_segments() if segments is None else with_shapes(segments)
            placed = [store.events.conform(on_segments(own, network)) for own in listing]
            events = pd.concat([store.events.empty(), *placed], ignore_index=True)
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
                stored = stored if workspace.config.events else store.events.empty()
                store.events.replace(_merged_events(stored, self.events, now))
        for kind, (fingerprint, paths) in self.fingerprints.items():
            ledger.record_context(kind, fingerprint, paths)


def _with_sidecars(path: Path) -> list[Path]:
    """A Shapefile keeps its attributes and its projection in other files."""
    return sorted(path.parent.glob(f"{glob.escape(path.stem)}.*")) if path.suffix.lower() == ".shp" else [path]


def _merged_segments(table: Table, read: list[gpd.GeoDataFrame]) -> pd.DataFrame:
    """A segment that the files no longer list keeps its place on the map, as it keeps its readings."""
    listed = pd.concat([table.empty(), *(table.conform(own.to_wkb()) for own in read)])
    newest = listed.groupby("segment_id", as_index=False).last()
    return pd.concat([table.read(), newest]).drop_duplicates("segment_id", keep="last", ignore_index=True)


def _merged_events(stored: pd.DataFrame, listed: pd.DataFrame, now: pd.Timestamp) -> pd.DataFrame:
    """`now` is the end of the readings.

    A feed drops what is over, so an unlisted event that had begun is history. From a file that a person edits, only
    one that ended before all listed ones is. An event still to come that has no announcement time is known from now on.
    """
    unlisted = stored[~stored["event_id"].isin(listed["event_id"])]
    from_feed = unlisted["from_feed"].astype(bool)
    begun = unlisted[from_feed & (unlisted["start"] < now)]
    first_end = pd.Series([now, *listed["end"][~listed["from_feed"].astype(bool)].dropna()]).min()
    history = [
        begun.assign(end=begun["end"].where(begun["end"] <= now, now)),
        unlisted[~from_feed & (unlisted["end"] <= first_end)],
    ]
    seen = stored.drop_duplicates("event_id").set_index("event_id")["announced"]
    first_seen = pd.Series(seen.reindex(listed["event_id"]).array, listed.index)
    first_seen = first_seen.mask(~listed["event_id"].isin(seen.index) & (listed["start"] > now), now)
    return pd.concat([*history, listed.assign(announced=listed["announced"].fillna(first_seen))])

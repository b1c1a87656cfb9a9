"""Reads roadworks, closures and the user's own kinds of event from a table, a vector file or a WZDx feed."""

import hashlib
import re
from collections.abc import Sequence
from pathlib import Path

import geopandas as gpd
import pandas as pd
import shapely

from traffic_tfm.config import EventSource
from traffic_tfm.errors import NeedsSettingError, TooLargeError
from traffic_tfm.ingest.context.event_kinds import MAX_REACH_M, amounts, with_defaults
from traffic_tfm.ingest.context.wzdx import read_wzdx
from traffic_tfm.ingest.findings import Findings
from traffic_tfm.ingest.formats import cells
from traffic_tfm.ingest.formats.geometry import WGS84, Features, open_features
from traffic_tfm.ingest.formats.tables import plain
from traffic_tfm.ingest.formats.time_columns import instant_texts, parse_instants
from traffic_tfm.roads.reach import within_reach
from traffic_tfm.roads.snapping import snap

UNKNOWN_IMPACT = 0.3
IMPACTS = (
    dict.fromkeys(("closed", "closure", "full_closure", "road_closure", "road_closed", "all_lanes_closed"), 1.0)
    | dict.fromkeys(("lane_closure", "lane_closed", "lanes_closed", "some_lanes_closed", "alternating_one_way"), 0.5)
    | dict.fromkeys(("flagging", "temporary_traffic_signal"), 0.5)
    | dict.fromkeys(("all_lanes_open", "shoulder_closed", "no_closure"), 0.1)
    | dict.fromkeys(("works", "roadworks", "unknown"), UNKNOWN_IMPACT)
)
# A kind with one of these words means roadworks, as a blank does.
WORDS_FOR_WORKS = (
    r"^$|closure|closed|(?:road|_|^)works?(?:$|_)|construction|maintenance|repair|surfacing|paving|sperrung|baustelle"
)
MAX_PLACED = 5_000_000  # events times the segments that they reach


def read_events(
    inputs: Sequence[Path | Features], source: EventSource, zone: str, findings: Findings
) -> gpd.GeoDataFrame:
    """Returns the columns of tidy events, with `from_feed` and the `row` in the file.

    An event whose `segment_id` is empty has a `geometry` and a `direction`, by which `on_segments` places it.
    """
    parts = []
    for place, given in enumerate(inputs):
        feed = read_wzdx(given) if isinstance(given, Path) else None
        if feed:
            tables = [_rows(feed, EventSource(), zone, findings, is_wzdx=True)]
        else:
            expected = [*source.start, *source.end]
            tables = [_rows(features, source, zone, findings) for features in open_features(given, source, expected)]
        parts += [rows.assign(file=place, from_feed=bool(feed or source.url)) for rows in tables]
    # A later file replaces an event. Within one, an id may have several periods, as nightly works do.
    events = pd.concat(parts, ignore_index=True)
    events = events[events["file"] == events.groupby(["event_id", "segment_id"])["file"].transform("max")]
    events = events.drop_duplicates(["event_id", "segment_id", "start"], keep="last", ignore_index=True)
    return gpd.GeoDataFrame(events, geometry="geometry", crs=WGS84)


def on_segments(events: gpd.GeoDataFrame, segments: gpd.GeoDataFrame, findings: Findings) -> pd.DataFrame:
    """Returns a row for each event and segment. An event that lies on none keeps one row, without a segment."""
    own_shapes = segments.set_index("segment_id").geometry.reindex(events["segment_id"]).set_axis(events.index)
    places = events.geometry.where(events["segment_id"] == "", own_shapes)
    reaches = (events["reach_m"] > 0) & places.notna()
    if unreaching := ((events["reach_m"] > 0) & places.isna()).sum():
        findings.note(
            f"{unreaching:,} events count for their own segment alone, since it has no geometry to reach from."
        )
    if reaches.sum() * len(segments) > MAX_PLACED and _cells_reached(events[reaches], segments) > MAX_PLACED:
        raise TooLargeError(f"These events reach over {MAX_PLACED:,} segments in all. Give them a smaller `reach_m`.")
    unplaced = (events["segment_id"] == "") & ~reaches
    without_ids = events.drop(columns="segment_id")
    snapped = without_ids[unplaced].join(snap(events[unplaced], segments).rename("segment_id"))
    reached = (
        without_ids[reaches]
        .drop(columns="nearness")
        .join(within_reach(places[reaches], events["reach_m"][reaches], segments))
    )
    return pd.DataFrame(pd.concat([events[~unplaced & ~reaches], snapped, reached]))


def _cells_reached(events: gpd.GeoDataFrame, segments: gpd.GeoDataFrame) -> float:
    """An estimate, for segments that are spread evenly."""
    west, south, east, north = segments.to_crs(segments.estimate_utm_crs()).total_bounds
    shares = (3 * events["reach_m"] ** 2 / max((east - west) * (north - south), 1)).clip(upper=1)
    return float(shares.sum()) * len(segments)


def _rows(
    features: Features, source: EventSource, zone: str, findings: Findings, is_wzdx: bool = False
) -> pd.DataFrame:
    table = features.table
    local_zone = source.timezone or zone
    start = [table.column(name, "start") for name in source.start]
    end = [table.column(name, "end") for name in source.end]
    settings = ("event_id", "impact", "direction", "announced", "kind", "size", "reach_m")
    optional = [table.optional(getattr(source, name), name) for name in settings]
    event_id, impact, direction, announced, kind, size, reach_m = optional
    ids = table.optional_columns(source.segment_id, "segment_id")
    nearness = table.find("nearness")
    frame, shapes = features.locate([*start, *end, *optional, nearness, *ids], source, zone)
    frame = frame.mask(frame.isin(source.missing))

    def text(*columns: str | None) -> "pd.Series[str]":
        return cells.text(frame, [c for c in columns if c]) if any(columns) else pd.Series("", frame.index, "str")

    kinds = text(kind).map(plain).astype("str")
    names_impact = kinds.isin([*IMPACTS, *map(plain, source.impacts)])
    is_works = names_impact | kinds.str.contains(WORDS_FOR_WORKS)
    if is_works.any() and not (ids or is_wzdx) and shapely.is_missing(shapes).all():
        raise NeedsSettingError(
            f"{table.label} does not say where its events are.",
            setting="Set `segment_id`, `geometry`, or `latitude` and `longitude`.",
            change="Give each a `segment_id`, a `geometry`, or a `latitude` and a `longitude`.",
        )

    moments = parse_instants(
        frame, [start, end, announced], local_zone, table.label, source.date_order, source.time_format
    )
    events = pd.DataFrame(dict(zip(("start", "end", "announced"), moments, strict=True)), frame.index)
    events["end"] = including_last_day(events["end"], instant_texts(frame, end), local_zone)
    events["segment_id"] = text(*ids)
    events["direction"] = text(direction)
    events["geometry"] = pd.Series(shapes, frame.index, object)
    # A kind that is a word such as `closure` says the impact too. Other kinds take no road unless they say so.
    impacts = text(impact).mask((text(impact) == "") & names_impact, kinds)
    impacts = impacts.mask(impacts.str.lower().isin(cells.BLANKS) & ~is_works, "0")
    events["impact"] = [_impact(cell, source, f"{table.label}, row {row}") for row, cell in impacts.items()]
    events["kind"] = kinds.mask(is_works)
    events["size"] = pd.Series(amounts(frame[~is_works], size, source, table.label, 1e15), frame.index[~is_works])
    events["reach_m"] = amounts(frame, reach_m, source, table.label, MAX_REACH_M)
    events["nearness"] = amounts(frame, nearness, source, table.label, 1)  # as `export events` writes it
    events = with_defaults(events, table.label, findings)

    # An event without an id is named by its content, so that it keeps that name in the next version of the file.
    what = events["kind"].astype(object).fillna(events["impact"])
    content = zip(events["segment_id"], events["start"], shapes, events["direction"], what, strict=True)
    digests = [hashlib.sha256(" ".join(map(str, row)).encode()).hexdigest()[:16] for row in content]
    names = pd.Series(digests, frame.index, "str")
    twin = names.groupby(names).cumcount().where(~is_works, 0)  # such as two matches that start together
    events["event_id"] = text(event_id).replace("", None).fillna(names.mask(twin > 0, names + "-" + twin.astype("str")))

    wrong = events["start"].isna() | (events["end"] <= events["start"])
    wrong_starts = text(*start)[wrong].to_numpy()
    findings.reject(table.label, frame.index[wrong], start[0], wrong_starts, "event has no start before its end")
    return events.assign(row=frame.index)[~wrong]


def including_last_day(
    ends: "pd.Series[pd.Timestamp]", texts: "pd.Series[str]", zone: str
) -> "pd.Series[pd.Timestamp]":
    """Moves each end whose text is a date without a clock to the following midnight."""
    local = ends.dt.tz_convert(zone).dt.tz_localize(None)
    is_date = (local == local.dt.normalize()) & ~texts.str.contains(r"\d:\d|\d[T ]\d\d?\b|^\d{9}")
    next_day = local + pd.Timedelta(days=1)
    return ends.mask(is_date, next_day.dt.tz_localize(zone, ambiguous="NaT", nonexistent="shift_forward"))


def _impact(cell: str, source: EventSource, where: str) -> float:
    """Returns the share of the road that is taken, from a word, a fraction or a percentage."""
    if cell.lower() in cells.BLANKS:
        return UNKNOWN_IMPACT
    meanings = IMPACTS | {plain(name): share for name, share in source.impacts.items()}
    for word in (plain(cell), re.sub(r"(_(left|right|merge|shift|split))+$", "", plain(cell))):
        if word in meanings:
            return meanings[word]
    share = pd.to_numeric(cell.replace(",", ".").removesuffix("%"), errors="coerce") / (100 if "%" in cell else 1)
    if not 0 <= share <= 1:
        raise NeedsSettingError(
            f"{where}: {cell!r} is not an impact.",
            setting="Give the share of the road taken, from 0 to 1, or say what the word means: "
            f'impacts = {{ "{cell}" = 0.5 }}.',
            change="Give the share of the road taken, from 0 to 1.",
        )
    return float(share)
